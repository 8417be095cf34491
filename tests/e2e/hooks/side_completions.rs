//! Model calls that plugins ask for beside a turn.

use super::*;

fn complete(prompt: &str) -> Value {
    json!([rule("", json!({ "complete": { "prompt": prompt } }))])
}

fn spending(text: &str, input: u64) -> Reply {
    Reply::text(text).usage(input, 0, 1)
}

fn sessions(room: &Room) -> usize {
    room.tackroom(&["sessions", "list", "--json"]).ok().json().as_array().unwrap().len()
}

#[test]
fn a_tool_gets_one_model_call_without_tools_history_or_hooks_and_the_turn_pays() {
    for api in Api::ALL {
        let request = json!({ "prompt": "Name it", "instructions": "One word.", "maxTokens": 77 });
        let replies = [
            Reply::call("complete", request).usage(100, 0, 1),
            spending("<think>Hmm</think>Saddle", 20),
            spending("Done.", 3),
        ];
        let rig = with_model(api, json!({}), replies)
            .with("models", json!([{ "id": "m", "cost": { "input": 1e6, "output": 0 } }]))
            .with_section("tools", json!({ "toolSearch": { "mode": "directory" } }));
        let result = rig.say("complete").ok().json();
        assert_eq!(
            (&result["usage"]["inputTokens"], &result["cost"]),
            (&json!(123), &json!(123.0))
        );
        assert_eq!(result["text"], "Done.");

        let side = &rig.server.requests()[1];
        assert_eq!(side.conversation(), ["user: Name it"]);
        assert!(side.mentions("One word.") && side.mentions("77") && !side.mentions("Be brief."));
        assert!(!side.mentions("workspace"));
        assert_eq!(side.body.get("tools"), None);
        assert!(rig.last().conversation().contains(&"result: Saddle from acme/m".to_owned()));
        assert_eq!([noted(&rig.room, "prompt").len(), noted(&rig.room, "end").len()], [1, 1]);
        assert_eq!(sessions(&rig.room), 1);
    }
}

#[test]
fn each_kind_of_hook_can_ask_and_the_stored_turn_has_all_the_usage() {
    let config = json!({ "prompt": complete("Recall"), "guards": [complete("Judge")], "end": complete("Title") });
    let replies = [
        spending("A memory", 1),
        Reply::call("read", json!({ "path": "a.txt" })).usage(10, 0, 1),
        spending("Too nosy", 100),
        spending("Done.", 1000),
        spending("A title", 10_000),
    ];
    let rig = with_model(Api::Chat, config, replies);
    let result = rig.say("hi").ok().json();
    assert!(rig.server.requests()[1].mentions("A memory"));
    assert!(result["denied"][0]["summary"].as_str().unwrap().ends_with("Too nosy"));
    assert_eq!(noted(&rig.room, "end")[0]["title"], "A title");
    assert_eq!(result["usage"]["inputTokens"], 1111);
    assert_eq!(rig.room.session("s")["turns"][0]["usage"]["inputTokens"], 11_111);
}

#[test]
fn a_harness_can_ask_another_model() {
    let rig = with_model(Api::Responses, json!({}), [spending("Saddle", 20)]);
    let prompt = json!({ "complete": { "prompt": "Name it", "model": "acme/m" } }).to_string();
    let result = rig.room.prompt("asking", &prompt).ok().json();
    assert_eq!((&result["text"], &result["usage"]["inputTokens"]), (&json!("Saddle"), &json!(27)));
}

#[test]
fn a_harness_runs_it_restricted_and_its_thread_is_deleted() {
    let room = scripted(json!({}));
    let steps = call("complete", json!({ "prompt": "echo", "model": "asking/any" }));
    let result = room.play(steps, &[]).ok().json();
    assert_eq!(
        (&result["text"], &result["usage"]["inputTokens"]),
        (&json!("echo from asking/any"), &json!(7))
    );
    let attempt = &noted(&room, "attempt")[0];
    assert_eq!((&attempt["nativeTools"], &attempt["tools"]), (&json!(false), &json!(0)));
    assert_eq!(noted(&room, "reset"), [json!({ "reset": attempt["attempt"], "delete": true })]);
    assert_eq!(sessions(&room), 1);
}

#[test]
fn a_failure_reaches_the_plugin_with_its_kind_and_the_turn_goes_on() {
    let nested = json!({ "complete": { "prompt": "again" } }).to_string();
    for (request, expected) in [
        (json!({ "prompt": r#"[{"error": "rate_limit"}]"# }), "rate_limit: "),
        (json!({ "prompt": "x", "model": "nobody/m" }), "nobody"),
        (json!({ "prompt": " " }), "is empty"),
        (json!({ "prompt": nested, "model": "asking/any" }), "cannot ask for another"),
        (json!({ "prompt": call("read", json!({ "path": "journal" })).to_string() }), "was denied"),
    ] {
        let text = scripted(json!({})).play(call("complete", request), &[]).text();
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn cancelling_the_turn_stops_a_side_completion_and_stores_no_prompt_for_later_models() {
    let rig = with_model(
        Api::Chat,
        json!({ "prompt": [rule("wait", json!({ "complete": { "prompt": "x" } }))] }),
        [Reply::text("").hang()],
    );
    let running = rig.room.spawn(&["run", "wait", "--session", "s", "--json", "--no-stdin"]);
    rig.server.wait_for(1);
    running.signal(rustix::process::Signal::INT);
    running.wait().exits(130);
    assert_eq!(rig.goes_on(), ["user: next"]);
}

#[test]
fn a_guard_that_blocks_on_a_stalled_model_does_not_hold_the_turn() {
    let guards =
        json!([[rule("", json!({ "completeBlocking": { "prompt": "x", "model": "acme/m" } }))]]);
    let mut rig = with_model(Api::Chat, json!({ "guards": guards }), [Reply::text("").hang()]);
    rig.room.install(&built("script"));
    rig.room.set_env("TACKROOM_TIME_LIMITS", "guard=1");
    let steps = call("read", json!({ "path": "a.txt" })).to_string();
    assert!(rig.room.prompt("script", &steps).text().contains("did not answer within 1s"));
}
