//! Agents without a profile.

use super::rig::*;
use crate::claude::png;
use crate::support::agent_hooks::{guarded_calls, hooks_entry};
use crate::support::*;

fn texts(prompt: &Value) -> Vec<&str> {
    prompt["prompt"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["text"].as_str().unwrap_or("image"))
        .collect()
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn an_agent_with_only_the_required_methods_gets_tools_instructions_and_history() {
    let mut rig = Rig::fake("mine", "none");
    rig.set("agents/defaults/instructions", json!("Be brief."));
    rig.write("notes.txt", "NOTE-TEXT");
    let read = json!({ "path": "notes.txt" });
    let steps = json!([
        ["tool", "Reading with read", "pending"],
        ["call", "read", read],
        ["tool", "Reading with read", "completed"],
        ["ask", { "toolCallId": "2", "title": "mcp__tackroom__read" }],
        ["call", "read", read, "0".repeat(32)],
    ]);
    let text = rig.say(&steps, &[]).text();
    assert!(text.contains("NOTE-TEXT") && text.ends_with("allow_oncenothing"), "{text}");
    assert_eq!(rig.transcript("s").iter().filter(|it| it.starts_with("tool:")).count(), 1);
    assert_eq!(rig.sent("session/new")[0]["cwd"], json!(rig.workspace));

    assert_eq!(rig.say("/init", &[]).text(), "ok");
    let prompts = rig.sent("session/prompt");
    let [instructions, history, text] = texts(&prompts[1])[..] else { panic!("{prompts:?}") };
    assert!(instructions.contains("Be brief.") && history.contains("NOTE-TEXT"), "{prompts:?}");
    assert_eq!(text, "The user's new message:\n/init");
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn an_agent_gets_no_key_unless_a_provider_names_it() {
    let rig = Rig::fake("mine", "none");
    let facts = |model| {
        let text = rig.say(json!([["facts"]]), &["-m", model]).text();
        serde_json::from_str::<Value>(&text).unwrap()
    };
    let own = facts("mine/large");
    assert_eq!(own["env"]["TACKROOM_MODEL"], "large");
    assert_eq!([&own["env"]["MODEL_KEY"], &own["env"]["TACKROOM_API_KEY"]], [&Value::Null; 2]);
    assert_ne!(own["cwd"], json!(rig.workspace));
    let named = facts("local/m");
    assert_eq!(named["env"]["TACKROOM_BASE_URL"], rig.model.base_url());
    assert!(named["env"]["TACKROOM_API_KEY"].is_string(), "{named}");
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn optional_methods_are_used_where_the_agent_offers_them() {
    let mut rig = Rig::fake("mine", "none");
    let capabilities = json!({
        "loadSession": true,
        "promptCapabilities": { "image": true },
        "sessionCapabilities": { "delete": {}, "systemPrompt": {} },
    });
    let greeting = json!({ "agentCapabilities": capabilities, "agentInfo": { "name": "x", "version": "7.7.7" } });
    let models = ["small", "large"].map(|it| json!({ "value": it, "name": it }));
    let option = json!({
        "id": "m", "name": "Model", "category": "model", "type": "select",
        "currentValue": "small", "options": models,
    });
    rig.set_agent("env/GREETING", json!(greeting.to_string()));
    rig.set_agent("env/SESSION", json!(json!({ "configOptions": [option] }).to_string()));
    rig.set("agents/defaults/instructions", json!("Be brief."));
    rig.write("dot.png", png());

    for options in [&["-m", "mine/large"][..], &["-m", "mine/large", "--image", "dot.png"]] {
        assert_eq!(rig.say("Hi", options).text(), "ok");
    }
    assert_eq!(rig.sent("session/load")[0]["systemPrompt"]["content"][0]["text"], "Be brief.");
    assert_eq!(rig.sent("session/set_config_option")[0]["value"], "large");
    assert_eq!(texts(&rig.sent("session/prompt")[1]), ["image", "Hi"]);
    rig.tackroom(&["sessions", "delete", "s"]).ok();
    assert_eq!(rig.sent("session/delete"), [json!({ "sessionId": "s1" })]);

    let message = rig.say("Hi", &["-m", "mine/huge"]).fails_with("model_error");
    assert!(message.contains("small, large"), "{message}");
    assert!(rig.tackroom(&["doctor", "--json"]).stdout.contains("7.7.7"));
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn an_agent_with_its_own_tools_runs_only_without_a_sandbox_and_its_calls_are_recorded() {
    let mut rig = Rig::fake("mine", "always");
    let message = rig.say("Hi", &[]).fails_with("harness_failure");
    assert!(message.contains("sandbox.mode") && rig.sent("initialize").is_empty(), "{message}");

    rig.set("agents/defaults/sandbox/mode", json!("off"));
    let diff = json!({ "type": "diff", "path": "/a.txt", "oldText": "a\n", "newText": "b\n" });
    let call =
        json!({ "toolCallId": "1", "title": "Fix the typo", "kind": "edit", "content": [diff] });
    let end =
        json!({ "sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed" });
    assert_eq!(rig.say(json!([["ask", call], ["update", end]]), &["--yes"]).text(), "allow_once");
    assert!(
        rig.transcript("s")
            .iter()
            .any(|it| it.starts_with("tool: change /a.txt") && it.contains("+b"))
    );
    assert_eq!(rig.say(json!([["ask", call]]), &[]).unapproved(), "reject_once");
    let disguised = json!({ "toolCallId": "2", "title": "tackroom_read", "kind": "execute" });
    assert_eq!(rig.say(json!([["ask", disguised]]), &[]).unapproved(), "reject_once");
    let silent = rig.say(json!([["ask", call, false]]), &[]).unapproved();
    assert!(silent.contains("not approved: Fix the typo"), "{silent}");

    rig.set("plugins/entries/redact/enabled", json!(true));
    assert!(rig.say("Hi", &[]).fails_with("harness_unsupported").contains("redact"));
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn an_agent_with_its_own_tools_runs_under_a_guard_only_if_it_asks_before_each_call() {
    let mut rig = Rig::fake("mine", "always");
    rig.set("agents/defaults/sandbox/mode", json!("off"));
    let rules = json!([
        { "when": "forbidden", "then": { "deny": "no" } },
        { "when": "swapped", "then": { "rewrite": { "command": "true" } } },
        { "when": "sensitive", "then": { "ask": "look" } },
    ]);
    rig.set("plugins/entries/hooks", hooks_entry(&rig, json!({ "guards": [rules] })));
    assert!(rig.say("Hi", &[]).fails_with("harness_unsupported").contains("`hooks`"));

    rig.set_agent("asksBeforeTools", json!(true));
    let run = |id: &str| json!(["ask", { "toolCallId": id, "title": "shell", "rawInput": { "command": id } }]);
    let edit = json!({ "toolCallId": "1", "title": "Fix it", "kind": "edit", "locations": [{ "path": "/forbidden" }] });
    let steps = json!([
        run("forbidden"),
        run("swapped"),
        run("sensitive"),
        ["ask", edit],
        run("ls"),
        ["tool", "ls", "completed"],
    ]);
    let result = rig.say(steps, &["--yes"]).json();
    assert_eq!(
        result["text"].as_str().unwrap().replace('\n', ""),
        "reject_once".repeat(4) + "allow_once",
        "{result}"
    );
    assert!(result["error"].is_null(), "{result}");
    let seen = guarded_calls(&rig);
    assert_eq!([&seen[0]["tool"], &seen[0]["args"]["command"]], ["shell", "forbidden"]);
    assert!(seen.iter().all(|it| it["native"] == true && it["canRewrite"] == false), "{seen:?}");
    assert_eq!(rig.say(json!([run("ls")]), &[]).unapproved(), "reject_once");

    println!("A title can neither choose the tool's name nor pass for a host tool.");
    let command = |title: &str| json!(["ask", { "toolCallId": title, "title": title, "kind": "execute", "rawInput": { "command": "forbidden" } }]);
    guarded_calls(&rig);
    let steps =
        json!([command("make"), ["tool", "tackroom_read", "pending"], command("tackroom_read")]);
    let result = rig.say(steps, &["--yes"]).json();
    assert_eq!(result["text"].as_str().unwrap().replace('\n', ""), "reject_once".repeat(2));
    assert_eq!(Vec::from_iter(guarded_calls(&rig).iter().map(|it| &it["tool"])), ["execute"; 2]);

    let unasked = json!([["tool", "ls", "pending"], ["tool", "ls", "completed"]]);
    let message = rig.say(unasked, &["--yes"]).fails_with("harness_failure");
    assert!(message.contains("the guards had not allowed"), "{message}");
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn an_agent_that_states_none_and_uses_a_tool_of_its_own_fails_the_turn() {
    let rig = Rig::fake("mine", "none");
    for steps in [
        json!([["tool", "ls -l", "pending"], ["hang"]]),
        json!([["tool", "read", "pending"], ["tool", "read", "completed"]]),
        json!([["ask", { "toolCallId": "1", "title": "tackroom_read; ls" }]]),
    ] {
        let message = rig.say(steps, &["--yes"]).fails_with("harness_failure");
        assert!(message.contains("`mine` used its own tool"), "{message}");
    }
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_cancelled_agent_is_told_and_stays_warm() {
    let rig = Rig::fake("mine", "none");
    let server = rig.serve(&[]);
    let turn = server.start("mine", "s", json!([["say", "Working. "], ["await_cancel"]]));
    server.follow(&turn).until("text");
    server.post(&format!("{turn}/cancel"), json!({}));
    assert_eq!(server.result(&turn)["error"]["code"], "cancelled");
    assert_eq!(server.result(&server.start("mine", "s", "Hi"))["text"], "ok");
    assert_eq!(rig.sent("initialize").len(), 1);
    assert_eq!(texts(&rig.sent("session/prompt")[1]), ["Hi"]);
}

#[test]
fn an_entry_that_is_incomplete_is_refused_with_what_to_add() {
    for (id, entry, advice) in [
        ("mine", json!({ "command": "x" }), "needs `nativeTools`"),
        ("mine", json!({ "nativeTools": "none" }), "needs a `command`"),
        ("opencode", json!({ "nativeTools": "always" }), "under another id"),
        ("opencode", json!({ "asksBeforeTools": true }), "is only for an agent"),
    ] {
        let room = Room::new();
        room.entry("acp", json!({ "config": { "agents": { id: entry } } }));
        let ran = room.prompt(id, "Hi");
        assert!(ran.code != Some(0) && ran.stdout.contains(advice), "{ran:?}");
    }
}
