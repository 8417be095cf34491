//! An agent that misbehaves costs one turn.

use super::rig::*;
use crate::support::*;

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_fault_names_the_agent_and_quotes_it_and_the_next_turn_works() {
    let rig = Rig::fake("mine", "none");
    let server = rig.serve(&[]);
    let wrong_update = json!({ "sessionUpdate": "agent_message_chunk" });
    let crash = json!({ "error": { "code": -32603, "message": "KeyError: 'x'" } });
    for (fault, told) in [
        (json!(["print", "Debug: hello", "stdout"]), "Debug: hello"),
        (json!(["exit", 3]), "exit status: 3"),
        (json!(["flood", "{}\n"]), "more than 500000 messages"),
        (json!(["flood", "x".repeat(100)]), "a line of more than 64 MiB"),
        (json!(["update", wrong_update]), "missing field `content`"),
        (json!(["end", crash]), "KeyError"),
        (json!(["end", { "result": {} }]), "missing field `stopReason`"),
        (json!(["end", { "result": { "stopReason": "cancelled" } }]), "by itself"),
    ] {
        let turn = server.start("mine", "s", json!([["print", "LAST-WORDS", "stderr"], fault]));
        let error = &server.result(&turn)["error"];
        let message = error["message"].as_str().unwrap();
        assert_eq!(error["code"], "harness_failure", "{message}");
        assert!(["`mine`", told, "LAST-WORDS"].iter().all(|it| message.contains(it)), "{message}");
        assert_eq!(server.result(&server.start("mine", "s", "Hi"))["text"], "ok");
    }
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn an_agent_that_hangs_is_ended_at_the_idle_limit() {
    let mut rig = Rig::fake("mine", "none");
    rig.set("plugins/entries/acp/config/idleTimeoutSeconds", json!(5));
    let message =
        rig.say(json!([["say", "LAST-WORDS"], ["hang"]]), &[]).fails_with("harness_failure");
    assert!(["`mine` stalled", "LAST-WORDS"].iter().all(|it| message.contains(it)), "{message}");
}

#[test]
fn a_script_that_is_named_from_the_workspace_does_not_run_and_the_error_says_why() {
    let room = Room::new();
    room.write("agent.sh", "exit 7");
    let agent = json!({ "command": "/bin/sh", "args": ["agent.sh"], "nativeTools": "none" });
    room.entry("acp", json!({ "config": { "agents": { "mine": agent } } }));
    let message = room.prompt("mine", "Hi").fails_with("harness_failure");
    assert!(
        !message.contains("status: 7") && message.contains("`agent.sh` as a full path"),
        "{message}"
    );
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn unknown_requests_are_refused_and_unknown_updates_ignored() {
    let rig = Rig::fake("mine", "none");
    for method in ["craft/drainMidTurnQueue", "fs/write_text_file", "terminal/create"] {
        let steps = json!([["update", { "sessionUpdate": "weather" }], ["show_answer", method]]);
        let answer: Value = serde_json::from_str(&rig.say(steps, &[]).text()).unwrap();
        assert_eq!(answer["error"]["code"], -32601);
    }
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn each_way_to_end_a_prompt_has_its_outcome() {
    let mut rig = Rig::fake("mine", "none");
    let end = |answer: Value| rig.say(json!([["say", "So far."], ["end", answer]]), &[]);
    let stop = |reason| end(json!({ "result": { "stopReason": reason } }));
    assert_eq!(stop("max_tokens").json()["truncated"], true);
    stop("max_turn_requests").fails_with("tool_loop");
    stop("refusal").fails_with("model_error");
    end(json!({ "error": { "code": -32000, "message": "Log in" } })).fails_with("auth");
    end(json!({ "error": { "code": -32603, "message": "HTTP 529" } })).fails_with("overloaded");

    rig.room.set_env("KIMI_API_KEY", "made-up-login-key");
    rig.set(
        "plugins/entries/acp/config/agents/kimi-code/command",
        json!(checkout().join("tests/agents/fake-acp.py")),
    );
    let echo =
        json!([["end", { "error": { "code": 401, "message": "made-up-login-key is wrong" } }]]);
    let message = rig.say(echo, &["-m", "kimi-code/default"]).fails_with("auth");
    assert!(message.contains("[REDACTED] is wrong. Run `kimi login`"), "{message}");

    rig.set_agent("env/GREETING", json!(r#"{"protocolVersion": 2}"#));
    assert!(rig.say("Hi", &[]).fails_with("harness_failure").contains("speaks version 2"));
}
