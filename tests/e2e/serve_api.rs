//! Tackroom's own API.

use std::fs;

use crate::builtin::Rig;
use crate::support::model::{Api, Reply};
use crate::support::server::{completion, with};
use crate::support::{Room, Value, json};

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

fn write(path: &str) -> Value {
    json!({ "tool": "write", "args": { "path": path, "content": "x" } })
}

#[test]
fn a_client_that_reconnects_picks_up_a_running_turn_where_it_left_off() {
    let room = Room::new().with_probe();
    let server = room.serve(&[]);
    let turn = server.start("probe", "s", "await go");
    let mut first = server.follow(&turn);
    let (seen, _) =
        std::iter::from_fn(|| first.event()).find(|(_, it)| it["type"] == "text").unwrap();
    drop(first);
    assert_eq!(server.get("/api/turns?session=s").is(200)["turns"][0]["state"], "running");
    let resume = |id: u64| {
        let mut connection = server.connect();
        let header = format!("last-event-id: {id}");
        (connection.call(&format!("GET {turn}/events"), &[&header], "").status, connection)
    };
    let (_, mut second) = resume(seen.unwrap());
    room.write("go", "");
    let rest = second.events();
    let text: String = rest
        .iter()
        .filter(|it| it["type"] == "text")
        .map(|it| it["text"].as_str().unwrap())
        .collect();
    assert_eq!(text.trim(), "released");
    assert_eq!(rest.last().unwrap()["text"], "waiting, released");
    assert!(turn.ends_with(rest.last().unwrap()["run"].as_str().unwrap()));
    assert_eq!(resume(seen.unwrap() + rest.len() as u64).0, 204);
    assert_eq!(resume(999).0, 400);
}

#[test]
fn approvals_and_questions_wait_for_their_answers_and_take_one_each() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let choices = json!([{ "label": "red" }, { "label": "blue" }]);
    let ask = json!({ "ask": [{ "id": "c", "question": "Colour?", "options": choices }] });
    let turn = server.start("script", "s", json!([write("yes"), write("no"), ask, ask]));
    let mut events = server.follow(&turn);
    let answer = |request: u64, body| server.post(&format!("{turn}/requests/{request}"), body);
    assert_eq!(events.until("approval")["tool"], "write");
    assert_eq!(server.get(&turn).is(200)["requests"][0]["request"], 1);
    answer(1, json!({ "text": "yes" })).fails(400, "invalid_request");
    answer(1, json!({ "approved": true })).is(204);
    answer(1, json!({ "approved": false })).fails(404, "request_not_found");
    events.until("approval");
    answer(2, json!({ "approved": false })).is(204);
    events.until("question");
    answer(3, json!({ "answers": { "c": "green" } })).fails(400, "invalid_request");
    answer(3, json!({ "answers": { "c": "RED" } })).is(204);
    events.until("question");
    answer(4, json!({ "text": "2" })).is(204);
    let text = events.until("result")["text"].as_str().unwrap().to_owned();
    assert!(text.ends_with(r#"{"c":"red"}{"c":"blue"}"#), "{text}");
    assert_eq!((room.read("yes").is_some(), room.read("no")), (true, None));
}

#[test]
fn a_turn_can_be_cancelled_while_it_waits_in_the_queue_or_for_an_answer() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let (asking, queued) =
        (server.start("script", "s", json!([write("a")])), server.start("script", "s", "never"));
    server.follow(&asking).until("approval");
    server.post(&format!("{queued}/steer"), json!({ "text": "x" })).fails(409, "cannot_steer");
    for turn in [&queued, &asking] {
        server.post(&format!("{turn}/cancel"), json!({})).is(204);
        assert_eq!(server.result(turn)["status"], "cancelled");
    }
    assert_eq!(server.get("/api/sessions/s").is(200)["session"]["turns"], 1);
    server
        .post(&format!("{asking}/requests/1"), json!({ "approved": true }))
        .fails(404, "request_not_found");
    server.post("/api/turns/none/cancel", json!({})).fails(404, "turn_not_found");
}

#[test]
fn steering_reaches_the_model() {
    let call = Reply::call("write", json!({ "path": "c", "content": "x" }));
    let rig = Rig::new(Api::Chat, [call, Reply::text("done")]);
    let server = rig.room.serve(&[]);
    let turn = server.start_with(json!({ "message": "go" }));
    server.follow(&turn).until("approval");
    server.post(&format!("{turn}/steer"), json!({ "text": "in French" })).is(204);
    server.post(&format!("{turn}/requests/1"), json!({ "approved": true })).is(204);
    assert_eq!(server.result(&turn)["status"], "ok");
    assert!(rig.server.requests()[1].mentions("in French"));
}

#[test]
fn a_client_chooses_the_workspace_or_lifts_approvals_only_where_the_operator_allows() {
    let room = Room::scripted();
    room.configure(
        json!({ "agents": { "list": [{ "id": "main" }, { "id": "quick", "timeoutSeconds": 1 }] } }),
    );
    let offered = room.scratch.path().join("offered");
    fs::create_dir_all(offered.join("one")).unwrap();
    std::os::unix::fs::symlink(&room.workspace, offered.join("link")).unwrap();
    let base = json!({ "model": "script/any", "message": json!([write("a")]).to_string() });
    let turn = |more| with(base.clone(), more);

    let strict = room.serve(&[]);
    strict.post("/api/turns", turn(json!({ "yes": true }))).fails(403, "forbidden");
    strict.post("/api/turns", turn(json!({ "workspace": offered }))).fails(403, "forbidden");
    strict.post("/api/turns", turn(json!({ "model": "nobody/m" }))).fails(404, "unknown_provider");
    assert!(
        strict
            .post("/api/turns", turn(json!({ "sandbox": "off" })))
            .fails(400, "invalid_request")
            .contains("sandbox")
    );
    strict.result(&strict.start_with(turn(json!({ "unattended": true }))));
    assert!(strict.say("script", json!([write("a")])).text().contains("denied"));
    assert_eq!(room.read("a"), None);
    let sleep = json!([{ "sleepMs": 600_000 }]).to_string();
    let long = json!({ "agent": "quick", "timeoutSeconds": 9999, "message": sleep });
    let long = strict.start_with(turn(long));
    assert_eq!(strict.result(&long)["error"]["code"], "timeout");

    let open = room.serve(&["--allow-yes", "--allow-workspace", offered.to_str().unwrap()]);
    for outside in ["..", "link", "missing", room.home.to_str().unwrap()] {
        open.post("/api/turns", turn(json!({ "workspace": outside }))).fails(403, "forbidden");
    }
    open.result(&open.start_with(turn(json!({ "yes": true, "workspace": "one" }))));
    assert!(offered.join("one/a").exists());
}

#[test]
fn sessions_are_listed_searched_reset_and_deleted_with_their_files() {
    let room = Room::scripted();
    room.configure(json!({ "tools": { "approval": "allow" } }));
    room.write("note.txt", "delivered");
    let server = room.serve(&[]);
    server.say_in("a", "a needle").is(200);
    let send = json!([{ "tool": "message", "args": { "text": "Here.", "media": ["note.txt"] } }]);
    let turn = server.start("script", "b/c", send);
    let result = server.result(&turn);
    let name = result["media"][0]["path"].as_str().unwrap().rsplit('/').next().unwrap();
    let file = format!("/api/sessions/b%2Fc/media/{name}");
    assert_eq!(server.get(&file).body, "delivered");
    server.get("/api/sessions/b%2Fc/media/..%2F..%2Ftackroom.json").fails(404, "media_not_found");

    let page = server.get("/api/sessions?limit=1").is(200);
    let rest = server.get(&format!("/api/sessions?before={}", page["next"])).is(200);
    assert_eq!([&page["sessions"][0]["key"], &rest["sessions"][0]["key"]], ["b/c", "a"]);
    assert_eq!(server.get("/api/search?q=NEEDLE").is(200)["hits"][0]["session"], "a");
    server.get("/api/sessions?limit=0").fails(400, "invalid_request");
    server.post("/api/sessions/a/reset", json!({})).is(204);
    assert_eq!(server.get("/api/sessions/a").is(200)["messages"], json!([]));
    server.connect().call("DELETE /api/sessions/b%2Fc", &[], "").is(204);
    assert_eq!(["/api/sessions/b%2Fc", &file, &turn].map(|path| server.get(path).status), [404; 3]);
}

/// Checks a value against the content of this media type in a described request or response.
#[track_caller]
fn assert_fits(description: &Value, described: &Value, media_type: &str, value: &Value) {
    let schema = &described["content"][media_type]["schema"];
    assert!(schema.is_object(), "{media_type} is missing from {described}");
    let schema = with(schema.clone(), json!({ "components": description["components"] }));
    jsonschema::validate(&schema, value).unwrap_or_else(|error| panic!("{value}: {error}"));
}

#[test]
fn responses_fit_the_openapi_description_which_says_where_a_token_is_needed() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let turn = server.start("script", "s", "hello");
    server.result(&turn);
    let description = server.get("/openapi.json").is(200);
    let stored = server.post("/v1/responses", json!({ "model": "script/any", "input": "hi" }));
    let stored = format!("responses/{}", stored.is(200)["id"].as_str().unwrap());
    let mut checked = 0;
    for (template, item) in description["paths"].as_object().unwrap() {
        let path = (template.replace("/api/turns/{id}", &turn).replace("{key}", "s"))
            .replace("plugins/{id}", "plugins/script")
            .replace("responses/{id}", &stored)
            .replace("{id}", "script/any")
            .replace(['{', '}'], "");
        for (method, operation) in item.as_object().unwrap() {
            let mut stranger = server.connect();
            stranger.token = None;
            let status =
                stranger.call(&format!("{} {path}", method.to_uppercase()), &[], "").status;
            assert_eq!(operation["security"] == json!([{}]), status != 401, "{path}");

            let responses = operation["responses"].as_object().unwrap();
            assert!(responses.keys().any(|status| status.starts_with('2')), "{path}");
            assert_eq!(responses["default"]["$ref"], "#/components/responses/Error");
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let named = parameters.filter(|it| it["in"] == "path").map(|it| &it["name"]);
            let in_template = template.split(['{', '}']).skip(1).step_by(2);
            assert_eq!(Vec::from_iter(named.cloned()), Vec::from_iter(in_template), "{path}");
        }
        let response = &item["get"]["responses"]["200"];
        if response["content"][JSON].is_object() {
            let query = match path.as_str() {
                "/api/search" => "?q=hello",
                "/api/status" => "?model=script/any",
                _ => "",
            };
            let body = server.get(&format!("{path}{query}")).is(200);
            assert_fits(&description, response, JSON, &body);
            checked += 1;
        }
    }
    assert_eq!(checked, 17);
}

#[test]
fn request_bodies_streams_and_failures_fit_the_openapi_description() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let description = server.get("/openapi.json").is(200);
    let fits = |described: &Value, media_type, value: &Value| {
        assert_fits(&description, described, media_type, value);
    };
    let paths = &description["paths"];

    let start = &paths["/api/turns"]["post"];
    let request = json!({ "model": "script/any", "message": json!([write("a")]).to_string() });
    fits(&start["requestBody"], JSON, &request);
    let started = server.post("/api/turns", request).is(202);
    fits(&start["responses"]["202"], JSON, &started);
    let turn = format!("/api/turns/{}", started["id"].as_str().unwrap());
    server.follow(&turn).until("approval");
    let answer = json!({ "approved": false });
    fits(&paths["/api/turns/{id}/requests/{request}"]["post"]["requestBody"], JSON, &answer);
    server.post(&format!("{turn}/requests/1"), answer).is(204);
    let events = server.follow(&turn).events();
    assert_eq!(events.last().unwrap()["denied"][0]["tool"], "write");
    for event in &events {
        fits(&paths["/api/turns/{id}/events"]["get"]["responses"]["200"], EVENTS, event);
    }

    let chat = &paths["/v1/chat/completions"]["post"];
    let request = completion("script/any", "hello");
    fits(&chat["responses"]["200"], JSON, &server.complete(request.clone()).is(200));
    let request = with(request, json!({ "stream_options": { "include_usage": true } }));
    fits(&chat["requestBody"], JSON, &request);
    let mut chunks = server.stream(request).events();
    assert_eq!(chunks.pop().unwrap(), "[DONE]");
    assert!(chunks.last().unwrap()["usage"].is_object());
    chunks.iter().for_each(|chunk| fits(&chat["responses"]["200"], EVENTS, chunk));

    let steps = json!([{ "reasoning": "Hm.", "text": "Wait.", "tool": "look" }]).to_string();
    let tools = json!({ "tools": [{ "type": "function", "name": "look" }] });
    let fails = json!([{ "text": "Half." }, { "error": "auth" }]).to_string();
    let response = |input| json!({ "model": "script/any", "input": input });
    for (path, request, is_whole) in [
        ("/v1/chat/completions", completion("script/any", &steps), true),
        ("/v1/responses", response(&steps), true),
        ("/v1/responses", response(&fails), false),
    ] {
        let (route, request) = (&paths[path]["post"], with(request, tools.clone()));
        fits(&route["requestBody"], JSON, &request);
        if is_whole {
            fits(&route["responses"]["200"], JSON, &server.post(path, request.clone()).is(200));
        }
        let (mut stream, request) = (server.connect(), with(request, json!({ "stream": true })));
        stream.call(&format!("POST {path}"), &[], &request.to_string()).is(200);
        let events = stream.events().into_iter().filter(|event| event != "[DONE]");
        events.for_each(|event| fits(&route["responses"]["200"], EVENTS, &event));
    }

    let reloaded = server.post("/api/reload", json!({})).is(200);
    fits(&paths["/api/reload"]["post"]["responses"]["200"], JSON, &reloaded);
    let failure = server.get("/api/turns/none").is(404);
    fits(&description["components"]["responses"]["Error"], JSON, &failure);
}

#[test]
fn the_openapi_description_requires_nullable_fields_and_has_no_links_to_rust_items() {
    let room = Room::new();
    let description = room.serve(&[]).get("/openapi.json").is(200);
    let schemas = &description["components"]["schemas"];
    assert_eq!(schemas["SessionList"]["required"], json!(["sessions", "next"]));
    assert_eq!(schemas["ErrorCode"]["enum"], json!(tackroom::ErrorCode::ALL));
    let text = description.to_string();
    assert_eq!(text.split_once("[`").map(|(_, link)| link.split(']').next()), None);
}
