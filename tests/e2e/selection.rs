//! Which harness gets a turn, and how the operator learns why.

use tackroom::{Host, SessionKey};

use crate::support::*;

/// The `plugins` section that makes the script plugin register `harnesses`.
fn script_with(harnesses: &Value) -> Value {
    json!({ "entries": { "script": { "config": { "harnesses": harnesses } } } })
}

#[test]
fn status_selects_as_every_recorded_case_expects() {
    let room = Room::scripted();
    let cases = cases("selection");
    assert_eq!(cases.len(), 200);
    for case in cases {
        let mut config = case["config"].clone();
        config["plugins"] = script_with(&case["harnesses"]);
        room.configure(config);
        let mut arguments = vec!["status", "--json", "--model", case["model"].as_str().unwrap()];
        arguments.extend(case["agent"].as_str().into_iter().flat_map(|id| ["--agent", id]));
        let ran = room.tackroom(&arguments);
        let found = match ran.code {
            Some(0) => json!({ "harness": ran.json()["harness"] }),
            _ => json!({ "error": ran.json()["error"]["code"] }),
        };
        assert_eq!(found, case["expect"], "{case}");
    }
}

#[test]
fn a_named_harness_that_is_absent_broken_or_unwilling_fails_the_turn_and_nothing_steps_in() {
    let room = Room::scripted();
    room.install(&built("echo"));
    for (harness, echo, code, cause) in [
        ("absent", json!({}), "harness_not_registered", "not registered."),
        ("echo", json!({ "sha256": "0".repeat(64) }), "harness_not_registered", "refused"),
        ("script", json!({}), "harness_unsupported", "does not support"),
    ] {
        room.configure(json!({
            "plugins": { "entries": { "echo": echo } },
            "models": { "providers": { "echo": {} } },
            "agents": { "defaults": {
                "model": { "primary": "echo/first", "fallbacks": ["script/second"] },
                "models": { "echo/first": { "agentRuntime": { "id": harness } } },
            } },
        }));
        let run = room.tackroom(&["run", "hi", "--json"]).exits(1);
        assert!(run.fails_with(code).contains(cause), "{run:?}");
        assert_eq!(run.json()["attempts"], json!([]));
        let status = room.tackroom(&["status", "--json"]).exits(1);
        assert_eq!(status.fails_with(code), run.fails_with(code));
    }
    assert_eq!(room.tackroom(&["sessions", "list", "--json"]).json(), json!([]));
}

#[tokio::test]
async fn a_sessions_bare_model_is_completed_before_its_policy_is_found() {
    let room = Room::scripted();
    let claims = |id| json!({ "id": id, "providers": ["p"] });
    room.configure(json!({
        "plugins": script_with(&json!(["exact", "wide", "pin"].map(claims))),
        "models": { "providers": { "p": { "agentRuntime": { "id": "wide" } } } },
        "agents": { "defaults": {
            "agentRuntime": { "id": "pin" },
            "models": { "p/m": { "agentRuntime": { "id": "exact" } } },
        } },
    }));
    room.play(json!([{ "text": "hi" }]), &["--session", "s"]).ok();
    let store = Host::builder().home(&room.home).build().unwrap().sessions().unwrap();
    store.set_model(&SessionKey::parse("s").unwrap(), Some("m")).await.unwrap();

    let status = room.tackroom(&["status", "--session", "s", "--json"]).ok();
    assert_eq!(status.json()["rule"], r#"agents.defaults.models["p/m"].agentRuntime"#);
    assert!(status.stderr.contains("agents.defaults.agentRuntime"), "{status:?}");
    for chosen in [status, room.tackroom(&["run", "hi", "--session", "s", "--json"]).ok()] {
        assert_eq!([&chosen.json()["model"], &chosen.json()["harness"]], ["p/m", "exact"]);
    }
}

#[test]
fn each_selection_is_logged_with_every_candidates_answer() {
    let mut room = Room::scripted();
    let keen = json!([{ "id": "keen", "providers": ["script"], "priority": 5 }, { "id": "shy" }]);
    room.configure(json!({ "plugins": script_with(&keen) }));
    assert_eq!(room.play(json!([{ "text": "hi" }]), &[]).ok().stderr, "");

    room.set_env("TACKROOM_LOG", "agents/harness=debug");
    let log = room.play(json!([{ "text": "hi" }]), &[]).ok().stderr;
    assert_eq!(log.lines().count(), 1, "{log}");
    let record = ["DEBUG agents/harness: agent harness selected", "harness=keen", "reason="];
    let answers = ["policy=auto", r#""id":"script""#, r#""id":"shy""#, r#""supported":false"#];
    for part in record.into_iter().chain(answers) {
        assert!(log.contains(part), "no {part} in {log}");
    }
}

#[test]
fn models_lists_a_plugins_provider_and_models_with_their_harness() {
    let room = Room::scripted();
    let script = json!({ "config": { "models": { "greeter": [{ "text": "Hello." }] } } });
    room.configure(json!({ "plugins": { "entries": { "script": script } } }));
    let listing = room.tackroom(&["models", "--json"]).ok().json();
    let providers = listing["providers"].as_array().unwrap().iter();
    let providers =
        providers.filter(|p| ["anthropic", "openai", "script"].map(Value::from).contains(&p["id"]));
    let providers: Value =
        providers.map(|p| json!([p["id"], p["available"], p["harness"]])).collect();
    assert_eq!(
        providers,
        json!([
            ["anthropic", false, "builtin"],
            ["openai", false, "builtin"],
            ["script", true, "script"]
        ])
    );
    let mut models = listing["models"].as_array().unwrap().iter();
    assert_eq!(models.find(|m| m["model"] == "script/greeter").unwrap()["harness"], "script");
    assert_eq!(room.tackroom(&["run", "hi", "-m", "greeter", "--json"]).text(), "Hello.");
}
