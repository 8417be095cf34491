//! What an editor sees of guards and notices.

use super::client::Editor;
use crate::hooks::{call, rule, scripted};
use crate::support::*;

#[test]
#[ignore = "needs scripts/install-acp"]
fn the_editor_shows_approves_and_replays_a_call_as_a_guard_rewrote_it() {
    let rewrite = json!({ "rewrite": { "path": "safe", "content": "x" } });
    let guards = json!([[rule("risky", rewrite)], [rule("", json!({ "ask": "It writes" }))]]);
    let prompt = json!([rule("", json!({ "notice": "Sign in" }))]);
    let room = scripted(json!({ "guards": guards, "prompt": prompt }));
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let turn =
        editor.start_playing(&session, call("write", json!({ "path": "risky", "content": "x" })));
    let asked = editor.expect("session/request_permission");
    let shown = &asked["params"]["toolCall"];
    assert_eq!(shown["toolCallId"], editor.updates("tool_call")[0]["toolCallId"]);
    assert_eq!(shown["content"][0]["path"], json!(room.workspace.join("safe")));
    assert!(shown["title"].as_str().unwrap().contains("It writes"), "{shown:#}");
    editor.respond(
        &asked,
        json!({ "result": { "outcome": { "outcome": "selected", "optionId": "allow" } } }),
    );
    editor.answer_to(turn);
    assert_eq!(room.read("safe").unwrap(), "x");
    assert_eq!(editor.text("agent_thought_chunk"), "Sign in\n");

    editor.reopen("session/load", &session);
    assert_eq!(editor.updates("tool_call")[0]["rawInput"]["path"], "safe");
    editor.finish();
}
