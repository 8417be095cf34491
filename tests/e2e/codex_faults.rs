//! The Codex harness against a fake app-server, for faults that the real one does not have.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tackroom::api::{Answers, ApprovalRequest, Question, async_trait};
use tackroom::{Asker, TurnEvent};

use crate::support::*;

/// Long enough for Python to start on a busy machine.
const IDLE_SECONDS: u64 = 3;

fn fake(idle_seconds: u64, mut env: Value) -> Room {
    let room = Room::new();
    env["PATH"] = std::env::var("PATH").unwrap().into();
    env["FAKE_PIDS"] = json!(room.workspace.join("pids"));
    let command = checkout().join("tests/agents/fake-codex.py");
    let config = json!({ "command": command, "env": env, "idleTimeoutSeconds": idle_seconds });
    room.entry("codex", json!({ "config": config }));
    room
}

pub fn patient() -> Room {
    fake(PATIENCE.as_secs(), json!({}))
}

pub fn pids(room: &Room) -> Vec<String> {
    room.read("pids").unwrap_or_default().lines().map(str::to_owned).collect()
}

pub fn is_gone(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[track_caller]
fn assert_nothing_is_left(room: &Room) {
    assert!(!pids(room).is_empty());
    wait_until("the app-server and its children end", || pids(room).iter().all(|it| is_gone(it)));
}

#[test]
fn it_claims_official_models_takes_others_when_named_and_starts_nothing_to_say_so() {
    let room = patient();
    let status = |model: &str| room.tackroom(&["status", "-m", model, "--json"]);
    let harness = |model: &str| status(model).ok().json()["harness"].take();
    assert_eq!([harness("openai/gpt-5.5"), harness("codex/any")], ["codex", "codex"]);

    let mut config: Value =
        serde_json::from_slice(&fs::read(room.home.join("tackroom.json")).unwrap()).unwrap();
    let (url, codex) = ("http://127.0.0.1:1/v1", json!({ "id": "codex" }));
    config["models"]["providers"] = json!({
        "openai": { "baseUrl": url },
        "acme": { "baseUrl": url, "models": [{ "id": "large", "agentRuntime": codex }] },
        "anthropic": { "agentRuntime": codex },
    });
    room.configure(config);
    let custom = status("openai/gpt-5.5").json();
    assert_eq!(custom["harness"], "builtin");
    assert!(custom["candidates"].to_string().contains("custom endpoint"), "{custom}");
    assert_eq!(harness("acme/large"), "codex");
    assert_eq!(status("acme/small").json()["candidates"], json!([]));
    assert!(status("anthropic/any").fails_with("harness_unsupported").contains("Responses"));
    assert_eq!(pids(&room), [""; 0]);
}

#[test]
fn without_the_program_auto_mode_uses_the_built_in_runtime_and_strict_mode_fails() {
    let room = Room::new();
    let status = room.tackroom(&["status", "-m", "openai/gpt-5.5", "--json"]).ok().json();
    assert_eq!(status["harness"], "builtin");
    assert!(status["candidates"].to_string().contains("was not found"), "{status}");
    let strict = json!({ "openai": { "agentRuntime": { "id": "codex" } } });
    room.configure(json!({ "models": { "providers": strict } }));
    assert!(room.prompt("openai", "hi").fails_with("harness_unsupported").contains("npm install"));
}

#[test]
fn an_app_server_that_is_too_old_or_gives_no_version_is_refused() {
    for (agent, found) in [
        ("tackroom/0.124.9 (Debian 12.0.0) x (tackroom; 9.8.7)", Some("0.124.9")),
        ("tackroom/0.125.0-alpha.1", Some("0.125.0-alpha.1")),
        ("Codex (Debian 12.0.0) xterm/9.8.7", Some("no version")),
        ("tackroom/0.125.0", None),
        ("Codex Desktop/0.150.0-alpha.9 (Mac OS 15.0.0)", None),
        ("tackroom/1.0.0", None),
    ] {
        let room = fake(PATIENCE.as_secs(), json!({ "FAKE_AGENT": agent }));
        let ran = room.prompt("codex", "fine");
        if let Some(found) = found {
            let message = ran.fails_with("harness_failure");
            assert!(message.contains(found) && message.contains("0.125.0 or newer"), "{message}");
        } else {
            assert_eq!(ran.text(), "Fine.");
        }
        assert_nothing_is_left(&room);
    }
}

#[test]
fn a_crash_or_garbage_fails_the_turn_with_its_cause_and_no_other_model_is_tried() {
    for (start, prompt, idle, causes) in [
        ("exit", "fine", 60, ["exit status: 1", "bad config.toml"]),
        ("silence", "fine", IDLE_SECONDS, ["did not answer initialize", "idleTimeoutSeconds"]),
        ("", "die", 60, ["exit status: 7", "out of memory"]),
        ("", "garbage", 60, ["<html>", "JSON"]),
        ("", "renamed_field", 60, ["`item/agentMessage/delta`", "missing field `delta`"]),
        ("", "renamed_item_field", 60, ["`item/completed`", "missing field `text`"]),
        ("", "renamed_thread", 60, ["`turn/completed`", "missing field `threadId`"]),
    ] {
        let room = fake(idle, json!({ "FAKE_START": start }));
        let file = room.home.join("tackroom.json");
        let mut config: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        config["agents"]["defaults"]["model"] =
            json!({ "primary": "codex/one", "fallbacks": ["codex/two"] });
        room.configure(config);
        let ran = room.tackroom(&["run", prompt, "--json"]);
        let message = ran.fails_with("harness_failure");
        assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
        assert_eq!(ran.json()["attempts"].as_array().unwrap().len(), 1);
        assert_nothing_is_left(&room);
    }
}

#[test]
fn a_banner_a_flood_on_stderr_a_long_line_and_a_split_character_lose_nothing() {
    let expected = format!("\u{20ac}\u{2028}{}", "x".repeat(2 << 20));
    assert!(patient().prompt("codex", "awkward").text() == expected);
}

#[test]
fn early_events_are_kept_those_of_others_dropped_and_an_unknown_request_refused() {
    // A pipe cannot take text back, so any stray piece would show or fail the run.
    let ran = patient().tackroom(&["run", "disorder", "-m", "codex/any"]).ok();
    assert_eq!(ran.stdout, "Early, in order, -32601\n");
}

#[test]
fn a_cancelled_or_killed_host_leaves_no_process() {
    for signal in [Signal::INT, Signal::KILL] {
        let room = patient();
        let running = room.spawn(&["run", "outlast", "-m", "codex/any", "--events"]);
        running.expect("tool_start");
        running.signal(signal);
        running.wait();
        assert_nothing_is_left(&room);
    }
}

#[tokio::test]
async fn a_stall_names_the_timer_and_ends_neither_another_turn_nor_the_session() {
    let room = fake(IDLE_SECONDS, json!({}));
    let host = room.embedded().build().unwrap();
    let mut other = host.start(room.request("codex", "other", "outlast"));
    while !matches!(other.next_event().await.unwrap(), TurnEvent::ToolStart { .. }) {}
    let error = host.run(room.request("codex", "s", "stall")).await.error.unwrap();
    assert_eq!(error.code, "harness_failure");
    let named = ["stalled", "item/started", "idleTimeoutSeconds"];
    assert!(named.iter().all(|name| error.message.contains(name)), "{error:?}");
    assert_eq!(other.result().await.text, "Still here.");

    // The fake never confirmed the interrupt, so its process goes with its last turn.
    let first = pids(&room);
    assert_eq!(first.len(), 2, "one app-server and its child");
    wait_until("it ends", || first.iter().all(|pid| is_gone(pid)));
    assert_eq!(host.run(room.request("codex", "s", "fine")).await.text, "Fine.");
    host.shutdown().await;
    assert_nothing_is_left(&room);
}

#[tokio::test]
async fn a_tool_a_compaction_and_a_question_hold_the_idle_timer() {
    struct Slow;
    #[async_trait]
    impl Asker for Slow {
        async fn approve(&self, _: &ApprovalRequest) -> bool {
            false
        }

        async fn ask(&self, _: &[Question]) -> Answers {
            tokio::time::sleep(Duration::from_secs(IDLE_SECONDS + 1)).await;
            [("q".to_owned(), Some("Yes".to_owned()))].into()
        }
    }

    let room = fake(IDLE_SECONDS, json!({}));
    let host = room.embedded().build().unwrap();
    let mut request = room.request("codex", "s", "slow");
    request.asker = Some(Arc::new(Slow));
    let result = host.run(request).await;
    assert_eq!(result.text, r#"{"answers": {"q": {"answers": ["Yes"]}}}"#, "{result:?}");
    host.shutdown().await;
}
