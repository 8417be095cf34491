//! The handshake, and messages that break the protocol.

use super::{Editor, error_code};
use crate::support::*;

#[test]
#[ignore = "needs scripts/install-acp"]
fn initialize_comes_first_and_answers_version_1_to_a_newer_editor() {
    let room = Room::new();
    let mut editor = Editor::connect(&room, &[]);
    assert_eq!(error_code(&editor.call("session/list", json!({}))), (-32600, "invalid_request"));
    let result = editor.ok("initialize", json!({ "protocolVersion": 7 }));
    assert_eq!(
        (&result["protocolVersion"], &result["agentInfo"]["name"]),
        (&json!(1), &json!("tackroom"))
    );
    let can = &result["agentCapabilities"];
    let prompts = &can["promptCapabilities"];
    let flags = [
        &can["loadSession"],
        &can["mcpCapabilities"]["http"],
        &prompts["image"],
        &prompts["embeddedContext"],
    ];
    assert_eq!(flags, [true; 4]);
    for method in ["list", "resume", "close", "delete"] {
        assert_eq!(can["sessionCapabilities"][method], json!({}));
    }
    assert_eq!(editor.ok("session/list", json!({})), json!({ "sessions": [] }));
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_malformed_line_gets_an_error_and_the_connection_goes_on() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let deep = format!(
        r#"{{"jsonrpc":"2.0","id":"deep","method":"session/list","params":{{"a":{}{}}}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let cases: [(&[u8], _, _); 11] = [
        (b"not JSON", json!(null), -32700),
        (b"{\"jsonrpc\":\"2.0\",\"id\":\"\xff\"}", json!(null), -32700),
        (br#"{"jsonrpc":"2.0","id":1"#, json!(null), -32700),
        (b"7", json!(null), -32600),
        (br#"[{"jsonrpc":"2.0","id":"batch","method":"session/list"}]"#, json!(null), -32600),
        (br#"{"jsonrpc":"2.0","id":{},"method":"session/list"}"#, json!(null), -32600),
        (br#"{"id":"old","method":"session/list"}"#, json!("old"), -32600),
        (br#"{"jsonrpc":"2.0","id":"number","method":5}"#, json!("number"), -32600),
        (br#"{"jsonrpc":"2.0","id":"new","method":"session/dance"}"#, json!("new"), -32601),
        (
            br#"{"jsonrpc":"2.0","id":"list","method":"session/list","params":[]}"#,
            json!("list"),
            -32602,
        ),
        (deep.as_bytes(), json!("deep"), -32602),
    ];
    for (line, id, code) in cases {
        editor.write_line(line);
        assert_eq!(error_code(&editor.answer_to(id)).0, code, "{}", line.escape_ascii());
    }
    let wrong = editor.call("session/prompt", json!({ "sessionId": session, "prompt": "text" }));
    assert_eq!(error_code(&wrong), (-32602, "invalid_request"));
    assert!(wrong["error"]["message"].as_str().unwrap().contains("prompt: invalid type"));
    assert_eq!(error_code(&editor.say("nobody", "Hello")), (-32002, "session_not_found"));

    // None of these may be answered.
    let before = editor.process.stdout().matches(r#""error""#).count();
    editor.write_line("  ");
    editor.notify("session/cancel", json!({ "sessionId": 5 }));
    editor.notify("_editor/custom", json!({}));
    editor.respond(&json!({ "id": 99 }), json!({ "result": null }));
    editor.say(&session, "Still here");
    assert_eq!(editor.reply(), "Still here");
    assert_eq!(editor.process.stdout().matches(r#""error""#).count(), before);
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_line_past_the_limit_is_refused_with_its_id_before_it_ends() {
    let room = Room::new();
    let mut editor = Editor::start(&room, &[], json!({}));
    editor
        .process
        .write(r#"{"jsonrpc":"2.0","id":"big","method":"session/prompt","params":{"a":""#);
    editor.process.write(vec![b'a'; 64 << 20]);
    let refusal = editor.answer_to("big");
    assert_eq!(error_code(&refusal), (-32600, "body_too_large"));
    assert!(refusal["error"]["message"].as_str().unwrap().contains("64 MiB"));
    editor.write_line(r#""}}"#);
    editor.ok("session/list", json!({}));
    assert_eq!(editor.process.stdout().lines().count(), 3);
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_bad_option_is_reported_on_standard_error_or_to_the_editor() {
    let room = Room::new();
    let ran = room.tackroom(&["acp", "--agent", "nobody"]).exits(2);
    assert!(ran.stdout.is_empty() && ran.stderr.contains("unknown_agent"), "{ran:?}");

    let mut editor = Editor::start(&room, &["--model", "nowhere/m"], json!({}));
    let refused = editor.call("session/new", json!({ "cwd": room.workspace, "mcpServers": [] }));
    assert_eq!(error_code(&refused), (-32602, "unknown_provider"));
    editor.finish();
}
