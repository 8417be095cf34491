//! `tackroom acp`, as an editor drives it. Every frame that it sends is checked against the schema.

mod acpx;
mod client;
mod content;
mod hooks;
mod mcp;
mod permissions;
mod protocol;
mod sessions;

use self::client::{Editor, error_code};
use crate::claude_rig::{MODEL, Rig};
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::*;

/// A room in which the provider `acme` is the scripted model.
fn with_model(script: impl IntoIterator<Item = Reply>) -> (Room, ModelServer) {
    let (room, model) = (Room::new(), ModelServer::start(script));
    room.configure(json!({ "models": { "providers": { "acme": model.provider(Api::Chat) } } }));
    (room, model)
}

/// Steps that say `text` and then wait for longer than any test.
fn stalling(text: &str) -> Value {
    json!([{ "text": text }, { "sleepMs": 600_000 }])
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_turn_streams_its_reasoning_plan_and_text_and_a_plugins_print_stays_out() {
    let room = Room::scripted();
    for isolation in ["worker", "in-process"] {
        room.entry("script", json!({ "isolation": isolation }));
        let mut editor = Editor::scripted(&room);
        let session = editor.new_session(json!([]));
        let steps = json!([
            { "reasoning": "Hmm.", "plan": "- [>] Look\n- [ ] Fix\n", "print": "stray words\n" },
            { "text": "Looked. " },
            { "plan": "- [x] Look\n- [>] Fix\n", "text": "Fixed." },
        ]);
        assert_eq!(editor.play(&session, steps)["result"]["stopReason"], "end_turn");
        assert_eq!(editor.text("agent_thought_chunk"), "Hmm.");
        assert_eq!(editor.reply(), "Looked. Fixed.");
        let step =
            |text, status| json!({ "content": text, "priority": "medium", "status": status });
        let plans: Vec<_> = editor.updates("plan").iter().map(|it| it["entries"].clone()).collect();
        let first = json!([step("Look", "in_progress"), step("Fix", "pending")]);
        assert_eq!(plans, [first, json!([step("Look", "completed"), step("Fix", "in_progress")])]);
        assert!(editor.finish().contains("stray words"));
    }
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_checklist_replaces_the_plan_and_other_text_adds_to_it() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let pieces = |texts: &[&str]| texts.iter().map(|it| json!({ "plan": it })).collect::<Value>();
    let (first, second) = ("- [ ] a\n- [ ] b\n", "- [>] c\n- [ ] d\n");
    for (steps, expected) in [
        (pieces(&[first, second]), &["in_progress c", "pending d"][..]),
        (pieces(&[first, "- [x] a\n", "- [>] b\n"]), &["completed a", "in_progress b"]),
        (pieces(&["Why\n1. Re", "ad\n2) Fix\nDone."]), &["pending Read", "pending Fix"]),
        (pieces(&["Look ", "first\n\n", "Then fix"]), &["pending Look first", "pending Then fix"]),
    ] {
        editor.play(&session, steps);
        assert_eq!(editor.plan(), expected);
    }
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp and scripts/install-agents"]
fn a_change_to_one_of_claude_codes_tasks_in_a_later_prompt_keeps_the_others() {
    let create = |name| Reply::call("TaskCreate", json!({ "subject": name, "description": name }));
    let update = |id, status| Reply::call("TaskUpdate", json!({ "taskId": id, "status": status }));
    let rig = Rig::new([create("a"), create("b"), create("c"), Reply::text("Planned.")]);
    let mut editor = Editor::start(&rig.room, &["--model", MODEL], json!({}));
    let session = editor.new_session(json!([]));
    editor.say(&session, "Plan");
    assert_eq!(editor.plan(), ["pending a", "pending b", "pending c"]);
    rig.server.add([update("1", "deleted"), update("2", "in_progress"), Reply::text("Begun.")]);
    editor.say(&session, "Go on");
    assert_eq!(editor.plan(), ["in_progress b", "pending c"]);
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn withdrawn_text_is_marked_unless_the_retry_repeats_it() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    for (retry, shown) in
        [("Hello there", "Hello there"), ("Help", "Hello\n\n[That message was withdrawn.]\n\nHelp")]
    {
        let withdraw = json!({ "text": "Hello", "event": { "type": "supersede" } });
        editor.play(&session, json!([withdraw, { "text": retry }]));
        assert_eq!(editor.reply(), shown);
    }
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_truncated_reply_ends_with_max_tokens_and_has_its_usage() {
    let (room, _model) = with_model([Reply::text("Once upon").usage(10, 4, 3).out_of_tokens()]);
    let mut editor = Editor::start(&room, &["--model", "acme/m"], json!({}));
    let session = editor.new_session(json!([]));
    let result = editor.say(&session, "A story, please")["result"].take();
    assert_eq!(
        (&result["stopReason"], editor.reply().as_str()),
        (&json!("max_tokens"), "Once upon")
    );
    assert_eq!([&result["usage"]["totalTokens"], &result["usage"]["cachedReadTokens"]], [13, 4]);
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_failure_or_a_crash_costs_one_turn_and_has_tackrooms_code() {
    let room = Room::scripted();
    room.entry("script", json!({ "isolation": "worker" }));
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let failed = editor.play(&session, json!([{ "error": "auth" }]));
    assert_eq!(error_code(&failed), (-32603, "auth"));
    assert!(failed["error"]["message"].as_str().unwrap().contains("the script ends with auth"));
    let crashed = editor.play(&session, json!([{ "abort": true }]));
    assert_eq!(error_code(&crashed), (-32603, "harness_failure"));
    assert_eq!(editor.say(&session, "Still here")["result"]["stopReason"], "end_turn");
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_fallback_is_a_notice_for_an_editor_that_shows_them_and_else_a_line_of_the_log() {
    let room = Room::scripted();
    room.configure(json!({
        "agents": { "defaults": { "model": { "primary": "script/busy", "fallbacks": ["script/any"] } } },
        "plugins": { "entries": { "script": { "config": { "models": { "busy": [{ "error": "overloaded" }] } } } } },
    }));
    for shows_notices in [true, false] {
        let notices = if shows_notices { json!({}) } else { Value::Null };
        let mut editor = Editor::start(&room, &[], json!({ "session": { "notices": notices } }));
        let session = editor.new_session(json!([]));
        editor.say(&session, "Hello");
        assert_eq!(editor.reply(), "Hello");
        let told = json!(editor.updates("notice")).to_string();
        assert_eq!(told.contains("script/busy gave no answer"), shows_notices);
        assert_eq!(editor.finish().contains("acp: script/busy gave no answer"), !shows_notices);
    }
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_cancel_ends_the_running_and_the_waiting_prompts_of_its_session_alone() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let [one, other] = [(); 2].map(|()| editor.new_session(json!([])));
    let running = editor.start_playing(&one, stalling("First."));
    editor.wait_for_text("First.");
    let waiting = editor.start_playing(&one, json!([{ "text": "Never." }]));
    let beside = editor.start_playing(&other, stalling("Second."));
    editor.wait_for_text("Second.");

    editor.notify("session/cancel", json!({ "sessionId": one }));
    for prompt in [running, waiting] {
        assert_eq!(editor.answer_to(prompt)["result"]["stopReason"], "cancelled");
    }
    assert_eq!(room.session(&other)["turns"][0]["status"], "running");
    editor.notify("$/cancel_request", json!({ "requestId": beside }));
    assert_eq!(editor.answer_to(beside)["result"]["stopReason"], "cancelled");

    assert_eq!(editor.say(&one, "Again")["result"]["stopReason"], "end_turn");
    assert!(!room.stores("Never."));
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn the_end_of_input_cancels_turns_and_ends_every_child() {
    let room = Room::scripted();
    let mut editor = Editor::start(&room, &["--model", "script/any", "--yes"], json!({}));
    let session = editor.new_session(json!([mcp::fake(&room, "a")]));
    let steps = json!([{ "tool": "a__fork" }, { "sleepMs": 600_000 }]);
    let prompt = editor.start_playing(&session, steps);
    editor.wait_for_text("forked");
    editor.close_input();
    assert_eq!(editor.answer_to(prompt)["result"]["stopReason"], "cancelled");
    editor.finish();
    assert_eq!(room.session(&session)["turns"][0]["status"], "cancelled");
    for process in ["start", "child"] {
        let pid = crate::mcp::logged(&room, "a", process).remove(0);
        wait_until("the server and its child have ended", || crate::mcp::is_gone(&pid));
    }
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_signal_ends_the_connection_as_the_end_of_input_does() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let prompt = editor.start_playing(&session, stalling("Working."));
    editor.wait_for_text("Working.");
    editor.process.signal(rustix::process::Signal::TERM);
    assert_eq!(editor.answer_to(prompt)["result"]["stopReason"], "cancelled");
    editor.finish();
}
