//! Rules, approvals for a session, the workspace's instructions and the wait for a person.

mod agents;
mod chat;

use crate::support::model::{Api, ModelServer, Reply};
use crate::support::*;

fn exec(command: &str) -> Value {
    json!({ "tool": "exec", "args": { "command": command } })
}

/// A room whose default model is this one, on the built-in runtime. `config` has the rest.
fn with_model(model: &ModelServer, mut config: Value) -> Room {
    let (room, mut provider) = (Room::new(), model.provider(Api::Chat));
    provider["models"] = json!([{ "id": "large", "cost": { "input": 2, "output": 10 } }]);
    config["models"]["providers"]["acme"] = provider;
    config["agents"]["defaults"]["model"] = json!("acme/large");
    room.configure(config);
    room
}

#[test]
fn an_agents_rules_add_to_the_others_and_a_mistake_in_one_is_named() {
    let room = Room::scripted();
    let rule = |command: &str, action: &str| json!({ "tool": "exec", "command": command, "action": action });
    room.configure(json!({
        "tools": { "rules": [rule("touch *", "allow")] },
        "agents": { "defaults": { "tools": { "rules": [rule("touch b*", "deny")] } } },
    }));
    let ran = room.play(json!([exec("touch a"), exec("touch b"), exec("touch c; mkdir d")]), &[]);
    let reasons = Vec::from_iter(
        ran.exits(3).json()["denied"].as_array().unwrap().iter().map(|it| it["reason"].clone()),
    );
    assert_eq!(reasons, ["policy", "unattended"]);
    assert_eq!(["a", "b", "c"].map(|file| room.read(file).is_some()), [true, false, false]);

    for (rule, said) in [
        (rule("a[", "allow"), "tools.rules[0].command"),
        (rule("a", "permit"), "tools.rules[0].action"),
        (json!({ "tool": "exec", "path": "a", "action": "deny" }), "can match no call"),
        (json!({ "tool": "exec", "comand": "a", "action": "allow" }), "comand"),
    ] {
        room.configure(json!({ "tools": { "rules": [rule] } }));
        let message = room.play(json!([]), &[]).fails_with("invalid_config");
        assert!(message.contains(said), "{message}");
    }
    room.configure(json!({ "tools": { "rules": [{ "tool": "exce", "action": "deny" }] } }));
    assert!(room.play(json!([]), &[]).stderr.contains(r#"perhaps to "exec""#));
}

#[test]
fn an_approval_for_the_session_outlasts_the_process_and_ends_with_a_reset() {
    let room = Room::scripted();
    let steps = json!([exec("touch a"), exec("touch b"), exec("mkdir c")]).to_string();
    let mut run = room.at_terminal(&["run", &steps, "-m", "script/any", "--session", "s"]);
    run.expect("a allows all `touch` commands").expect("[y/N] ").press("a\r");
    run.expect("exec mkdir c")
        .expect("[y/N] ")
        .press("Yes please\r")
        .expect("type y to allow it")
        .press("Use touch.\r")
        .expect("and said: Use touch.")
        .wait()
        .ok();
    assert!(room.read("b").is_some() && !room.workspace.join("c").exists());

    let touch = |session| room.play(json!([exec("touch d")]), &["--session", session]);
    touch("other").exits(3);
    touch("s").ok();
    room.tackroom(&["sessions", "reset", "s"]).ok();
    touch("s").exits(3);
    assert!(room.tackroom(&["audit"]).stdout.contains("for the session, all `touch` commands"));
}

#[test]
fn the_api_takes_an_approval_for_the_session_or_a_reason_and_a_user_gets_neither_past_the_sandbox()
{
    let room = Room::scripted();
    let (token, server) = (room.token("ann", "user", &[]), room.serve(&[]));
    let ann = server.client(token);
    let outside =
        json!({ "tool": "exec", "args": { "command": "touch c", "outsideSandbox": true } });
    let turn = ann.start("script", "s", json!([exec("touch a"), exec("touch b"), outside]));
    let (mut events, path) = (ann.follow(&turn), |id: u64| format!("{turn}/requests/{id}"));
    assert_eq!(events.until("approval")["forSession"], "all `touch` commands");
    ann.post(&path(1), json!({ "approved": false, "forSession": true }))
        .fails(400, "invalid_request");
    let always = json!({ "approved": true, "forSession": true });
    ann.post(&path(1), always.clone()).is(204);
    assert_eq!(events.until("approval")["forSession"], Value::Null);
    ann.post(&path(2), always.clone()).fails(403, "forbidden");
    server.post(&path(2), always).fails(400, "invalid_request");
    ann.post(&path(2), json!({ "approved": false, "reason": "Stay inside." })).is(204);
    assert!(ann.result(&turn)["text"].as_str().unwrap().ends_with("and said: Stay inside."));
}

#[test]
fn a_wait_for_a_person_outlasts_the_turns_limit_and_ends_at_its_own() {
    let room = Room::scripted();
    room.configure(
        json!({ "agents": { "defaults": { "timeoutSeconds": 6, "waitTimeoutSeconds": 7 } } }),
    );
    let server = room.serve(&[]);
    let turn = server.start("script", "s", json!([exec("true")]));
    let error = server.result(&turn)["error"].take();
    assert_eq!(error["code"], "timeout");
    assert!(error["message"].as_str().unwrap().contains("has waited 7s"), "{error}");
}

#[test]
fn the_model_gets_the_workspaces_instructions_once_and_as_read_would_show_them() {
    let model = ModelServer::answering(|_| Reply::text("Done."));
    let room =
        with_model(&model, json!({ "plugins": { "entries": { "redact": { "enabled": true } } } }));
    let say = || {
        let ran = room.tackroom(&["run", "Hi", "--session", "s"]).ok();
        (model.requests().pop().unwrap().body.to_string(), ran.stderr)
    };
    room.write("CLAUDE.md", "Use tabs.");
    assert_eq!(say().0.matches("Use tabs.").count(), 1);
    room.write("Agents.md", "\u{feff}Use spaces.\r\nDATABASE_PASSWORD=made-up-1234\r\n");
    let (sent, _) = say();
    assert_eq!(sent.matches(r"\n\nUse spaces.\nDATABASE_PASSWORD=[REDACTED]").count(), 1, "{sent}");
    assert!(!sent.contains("Use tabs."));

    std::os::unix::fs::symlink(room.home.join("tackroom.json"), room.workspace.join("AGENTS.md"))
        .unwrap();
    let (sent, warning) = say();
    assert!(!sent.contains("baseUrl") && warning.contains("was not given AGENTS.md"), "{warning}");

    let off = json!({ "agents": { "defaults": { "workspaceInstructions": false } } });
    let denied =
        json!({ "tools": { "rules": [{ "tool": "read", "path": ".env", "action": "deny" }] } });
    for room in [off, denied].map(|config| with_model(&model, config)) {
        room.write(".env", "Use spaces.");
        std::os::unix::fs::symlink(".env", room.workspace.join("AGENTS.md")).unwrap();
        room.tackroom(&["run", "Hi"]).ok();
        assert!(!model.requests().pop().unwrap().mentions("Use spaces."));
    }
}
