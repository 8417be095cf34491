//! The MCP servers that an editor brings for a session.

use super::{Editor, error_code};
use crate::mcp::{self, call, is_gone, logged};
use crate::support::*;

/// The fake server, as an editor describes it. It logs to the workspace's file of the same name.
pub fn fake(room: &Room, name: &str) -> Value {
    let server = mcp::fake(room, name, &["--drills"]);
    let env = json!([
        { "name": "PATH", "value": server["env"]["PATH"] },
        { "name": "API_TOKEN", "value": "made-up-editor-key" },
    ]);
    json!({ "name": name, "command": server["command"], "args": server["args"], "env": env })
}

fn approving(room: &Room) -> Editor {
    Editor::start(room, &["--model", "script/any", "--yes"], json!({}))
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_server_belongs_to_its_session_and_its_keys_are_masked_and_never_stored() {
    let room = Room::scripted();
    let mut editor = approving(&room);
    let (with, without) =
        (editor.new_session(json!([fake(&room, "a")])), editor.new_session(json!([])));
    editor.play(&with, call("a__environment", json!({})));
    let seen: Value = serde_json::from_str(&editor.reply()).unwrap();
    assert_eq!((&seen["API_TOKEN"], &seen["cwd"]), (&json!("[REDACTED]"), &json!(room.workspace)));
    room.write("key.txt", "It is made-up-editor-key.");
    editor.play(&with, call("read", json!({ "path": "key.txt" })));
    assert_eq!(editor.reply(), "It is [REDACTED].");
    editor.play(&without, call("a__environment", json!({})));
    assert!(editor.reply().starts_with("Unknown tool"));

    let started = logged(&room, "a", "start");
    assert_eq!(started.len(), 1, "one process serves all turns of the session");
    editor.ok("session/close", json!({ "sessionId": with }));
    wait_until("the server ends with its session", || is_gone(&started[0]));
    editor.reopen("session/resume", &with);
    editor.play(&with, call("a__environment", json!({})));
    assert!(editor.reply().starts_with("Unknown tool"));
    editor.finish();
    assert!(!room.stores("made-up-editor-key") && !room.stores("fake-mcp.py"));
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn its_tools_pass_policy_approval_and_middleware() {
    let room = Room::scripted();
    room.configure(json!({
        "tools": { "deny": ["a__crash", "barred__*"] },
        "mcp": { "servers": { "taken": mcp::fake(&room, "configured", &["1"]) } },
        "plugins": { "entries": { "redact": { "enabled": true, "config": { "patterns": ["chattered"] } } } },
    }));
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!(["a", "barred", "taken"].map(|it| fake(&room, it))));
    editor.play(&session, call("a__crash", json!({})));
    assert!(editor.reply().contains("the tool policy does not allow it"));

    let prompt = editor.start_playing(&session, call("a__chatter", json!({})));
    let request = editor.expect("session/request_permission");
    assert_eq!(logged(&room, "a", "tools/call"), [""; 0]);
    let allow = json!({ "outcome": "selected", "optionId": "allow" });
    editor.respond(&request, json!({ "result": { "outcome": allow } }));
    editor.answer_to(prompt);
    assert_eq!(editor.reply(), "[REDACTED]");

    assert!(editor.finish().contains("a configured server has its name"));
    assert_eq!([room.read("barred"), room.read("taken")], [None, None]);
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn an_http_server_gets_its_headers_and_no_output_has_them() {
    let mut command = std::process::Command::new(checkout().join("tests/agents/fake-mcp.py"));
    command.args(["1", "--http", "made-up-right"]);
    let server = Running::start(command);
    let url = format!("http://127.0.0.1:{}/mcp", server.line_ending_in(" is the port"));
    let room = Room::scripted();
    let mut editor = approving(&room);
    for (key, reply) in [("right", "list_issue_0 {"), ("wrong", "Unknown tool")] {
        let headers =
            json!([{ "name": "Authorization", "value": format!("Bearer made-up-{key}") }]);
        let servers = json!([{ "type": "http", "name": "a", "url": url, "headers": headers }]);
        let session = editor.new_session(servers);
        editor.play(&session, call("a__list_issue_0", json!({ "id": "7" })));
        assert!(editor.reply().starts_with(reply), "{}", editor.reply());
    }
    let shown = editor.process.stdout() + &editor.finish();
    assert!(
        shown.contains("[REDACTED] is not the token") && !shown.contains("made-up-"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_list_of_servers_that_cannot_work_is_refused() {
    let room = Room::scripted();
    let mut editor = approving(&room);
    let many = Vec::from_iter((0..257).map(|number| fake(&room, &format!("s{number}"))));
    for (servers, problem) in [
        (json!([fake(&room, "a"), fake(&room, "a")]), "the name of an earlier server"),
        (json!([fake(&room, " ")]), "the name of an MCP server must be"),
        (
            json!([{ "type": "sse", "name": "a", "url": "", "headers": [] }]),
            "a transport that Tackroom lacks",
        ),
        (
            json!([{ "name": "a", "command": "", "args": [], "env": [] }]),
            "either a `command` or a `url`",
        ),
        (json!([{ "name": "a" }]), "mcpServers[0]"),
        (json!(many), "the limit of 256"),
    ] {
        let refused =
            editor.call("session/new", json!({ "cwd": room.workspace, "mcpServers": servers }));
        assert_eq!(error_code(&refused), (-32602, "invalid_request"));
        assert!(refused["error"]["message"].as_str().unwrap().contains(problem), "{refused}");
    }
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_server_that_cannot_start_is_a_notice_and_the_turn_goes_on() {
    let room = Room::scripted();
    let notices = json!({ "session": { "notices": {} } });
    let mut editor = Editor::start(&room, &["--model", "script/any"], notices);
    let command = room.workspace.join("absent");
    let session =
        editor.new_session(json!([{ "name": "a", "command": command, "args": [], "env": [] }]));
    editor.say(&session, "Hello");
    assert_eq!(editor.reply(), "Hello");
    let notice = editor.updates("notice").remove(0);
    let expected = r#"the tools of the MCP server "a" are left out"#;
    assert!(notice["title"].as_str().unwrap().contains(expected), "{notice}");
    assert!(editor.finish().contains(expected));
}
