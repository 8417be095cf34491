//! What each role may do.

use super::{exec, write};
use crate::support::server::completion;
use crate::support::{Room, Value, json};

const ROLES: [&str; 3] = ["admin", "user", "monitor"];

/// The roles that may use each operation. A new route fails the test until it has a row here.
fn allowed(operation: &str) -> &'static [&'static str] {
    match operation {
        "getConsole" | "getConsoleFile" => &["admin", "user", "monitor", "nobody"],
        "getHealth" | "signIn" | "signOut" => &["admin", "user", "monitor", "nobody"],
        "getReadiness" | "getMetrics" => &["admin", "monitor"],
        "listPlugins" | "getPlugin" | "reload" | "listAudit" => &["admin"],
        "createChatCompletion" | "listModels" | "getModel" => &["admin", "user"],
        "createResponse" | "getResponse" => &["admin", "user"],
        "startTurn" | "listTurns" | "getTurn" | "followTurn" => &["admin", "user"],
        "cancelTurn" | "steerTurn" | "answerRequest" => &["admin", "user"],
        "listSessions" | "getSession" | "deleteSession" | "resetSession" => &["admin", "user"],
        "getMedia" | "searchSessions" | "getStatus" | "getDescription" => &["admin", "user"],
        "getCaller" | "getUsage" => &["admin", "user"],
        _ => panic!("decide which roles may use {operation}, and add it here"),
    }
}

#[test]
fn every_route_lets_in_exactly_its_roles() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let tokens = ROLES.map(|role| (role, Some(room.token(role, role, &[]))));
    let strangers = [("nobody", None), ("nobody", Some("tackroom_wrong".to_owned()))];
    let status = |token: &Option<String>, request: &str| {
        let mut connection = server.connect();
        connection.token = token.clone();
        connection.call(request, &[], "").status
    };
    let description = server.get("/openapi.json").is(200);
    for (template, item) in description["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let request = format!("{} {}", method.to_uppercase(), template.replace(['{', '}'], ""));
            let roles = allowed(operation["operationId"].as_str().unwrap());
            let described = if roles.contains(&"nobody") { Value::Null } else { json!(roles) };
            assert_eq!(operation["x-roles"], described, "{request}");
            for (role, token) in tokens.iter().chain(&strangers) {
                let refusal = if *role == "nobody" { 401 } else { 403 };
                let refused = Some(status(token, &request)).filter(|it| [401, 403].contains(it));
                assert_eq!(
                    refused,
                    (!roles.contains(role)).then_some(refusal),
                    "{role}: {request}"
                );
            }
        }
    }
    for (request, expected) in
        [("GET /nothing", [404, 404, 403]), ("PUT /api/audit", [405, 405, 403])]
    {
        assert_eq!(tokens.each_ref().map(|(_, token)| status(token, request)), expected);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn only_an_admin_can_approve_what_leaves_the_sandbox() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let [ann, boss] = [("ann", "user"), ("boss", "admin")]
        .map(|(name, role)| server.client(room.token(name, role, &[])));
    let outside =
        json!({ "tool": "exec", "args": { "command": "echo out", "outsideSandbox": true } });
    let turn = ann.start("script", "s", json!([exec("echo in"), outside, outside]));
    let (mut events, yes) = (ann.follow(&turn), || json!({ "approved": true }));
    let request = |number: u64| format!("{turn}/requests/{number}");

    assert_eq!(events.until("approval")["needsAdmin"], false);
    ann.post(&request(2), yes()).fails(404, "request_not_found");
    ann.post(&request(1), yes()).is(204);
    assert_eq!(events.until("approval")["needsAdmin"], true);
    ann.post(&request(2), yes()).fails(403, "forbidden");
    boss.post(&request(2), yes()).is(204);
    events.until("approval");
    ann.post(&request(3), json!({ "approved": false })).is(204);
    events.until("result");

    let approvals = &ann.get("/api/sessions/s").is(200)["turns"][0]["approvals"];
    assert_eq!(super::column(approvals, "by"), ["ann", "boss", "ann"]);
    let records = &boss.get("/api/audit?action=approved").is(200)["records"];
    assert_eq!(super::column(records, "details"), ["outside the sandbox: echo out", "echo in"]);
}

#[test]
fn a_users_yes_in_advance_does_not_cover_a_tool_that_the_sandbox_cannot_confine() {
    let room = Room::scripted();
    room.configure(
        json!({ "mcp": { "servers": { "fake": crate::mcp::fake(&room, "log", &["2"]) } } }),
    );
    let server = room.serve(&["--allow-yes"]);
    let steps =
        json!([write("a", "x"), { "tool": "fake__create_invoice_1", "args": { "id": "1" } }]);
    let request = json!({ "model": "script/any", "message": steps.to_string(), "yes": true, "unattended": true });
    for (role, denied) in [("user", &["fake__create_invoice_1"][..]), ("admin", &[])] {
        let client = server.client(room.token(role, role, &[]));
        let result = client.result(&client.start_with(request.clone()));
        assert_eq!(super::column(&result["denied"], "tool"), denied, "{result}");
    }
}

#[test]
fn a_user_can_follow_or_cancel_an_admins_turn_in_her_session_but_not_direct_it() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let ann = server.client(room.token("ann", "user", &[]));
    let turn = server.start("script", "token:ann:s", json!([write("a", "x")]));
    ann.follow(&turn).until("approval");
    ann.post(&format!("{turn}/steer"), json!({ "text": "also" })).fails(403, "forbidden");
    ann.post(&format!("{turn}/requests/1"), json!({ "approved": true })).fails(403, "forbidden");
    ann.post(&format!("{turn}/cancel"), json!({})).is(204);
    assert_eq!(ann.result(&turn)["status"], "cancelled");
}

#[test]
fn a_harness_that_cannot_turn_its_own_tools_off_runs_for_an_admin_and_not_for_a_user() {
    let room = Room::new().with_probe();
    // Without `enabled`, its middleware stays off, and so restricts nothing.
    room.entry("probe", json!({ "config": { "nativeTools": "always" } }));
    let server = room.serve(&[]);
    server.complete(completion("probe/any", "hello")).is(200);
    let ann = server.client(room.token("ann", "user", &[]));
    let refusal = ann.complete(completion("probe/any", "hello")).fails(503, "harness_unsupported");
    assert!(refusal.contains("has the role `user`"), "{refusal}");
}
