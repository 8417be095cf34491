//! What a worker printed before it crashed.

use tackroom::Host;

use super::{failure, isolated, wrecker};
use crate::support::*;

const KEY: &str = "made-up-key-4f9a7c21";

#[test]
fn a_failed_call_quotes_the_last_output_masked_and_that_output_still_appears() {
    let mut room = Room::scripted();
    room.set_env("TACKROOM_ISOLATION", "worker");
    room.set_env("ACME_TOKEN", "made-up-token-93d1e07b");
    room.configure(json!({ "models": { "providers": { "script": { "apiKey": KEY } } } }));
    let printed = format!("sent {KEY} and made-up-token-93d1e07b\x1b[2J!");
    let ran = room.play(json!([{ "print": printed }, { "abort": true }]), &[]);
    let message = ran.fails_with("harness_failure");
    let quoted = r#"; its last output: "sent [REDACTED] and [REDACTED]\u001b[2J!""#;
    assert!(message.contains("SIGABRT") && message.contains(quoted), "{message}");
    assert!(ran.stderr.contains(&printed), "{ran:#?}");
}

#[test]
fn a_failed_start_quotes_what_c_printed_without_flushing() {
    let room = wrecker(&[r#"ENTRY=printf("no licence file!"),abort()"#]);
    for isolation in ["in-process", "worker"] {
        room.entry("wrecker", json!({ "isolation": isolation }));
        let row = room.listed("wrecker.so");
        let reason = row["reason"].as_str().unwrap();
        assert!(reason.contains(r#"its last output: "no licence file!""#), "{row}");
    }
}

#[test]
fn no_error_quotes_a_worker_that_has_run_a_guard() {
    let room = Room::new();
    room.install(&built("hooks"));
    // The guard's panic prints its message, and the prompt hook of the next turn crashes.
    let config = json!({ "guards": [[{ "then": "panic" }]], "prompt": [{ "when": "now", "then": "crash" }] });
    room.entry("hooks", json!({ "enabled": true, "isolation": "worker", "config": config }));
    let chat = room.spawn(&["chat", "--model", "asking/any", "--json"]);
    let ran = chat.feed("{\"shell\": {}}\nnow\n").wait();
    let message = ran.lines()[1]["error"]["message"].to_string();
    assert!(message.contains("its last output is on the host's standard error"), "{message}");
    assert!(!ran.stdout.contains("on fire"), "{ran:#?}");
}

/// The error of a turn in which the script prints this text and crashes.
async fn crash(host: &Host, room: &Room, session: &str, text: &str) -> String {
    let script = json!([{ "print": text }, { "abort": true }]).to_string();
    failure(&host.run(room.request("script", session, &script)).await)
}

#[tokio::test]
async fn an_error_quotes_the_earlier_turns_of_its_own_session_and_never_those_of_another() {
    let room = Room::scripted();
    let host = isolated(&room);
    let print = r#"[{"print": "a's diary\n"}, {"text": "Done."}]"#;
    for (session, is_quoted) in [("a", true), ("b", false)] {
        assert_eq!(host.run(room.request("script", "a", print)).await.text, "Done.");
        let said = crash(&host, &room, session, "Oops.\n").await;
        assert!(said.contains("its last output") && said.contains("diary") == is_quoted, "{said}");
    }
    host.shutdown().await;
}

#[tokio::test]
async fn the_credentials_of_a_callers_mcp_server_are_masked_in_the_quote() {
    let room = Room::scripted();
    let host = isolated(&room);
    let servers = json!({ "own": { "command": "unused", "env": { "API_KEY": KEY } } });
    host.mcp_servers(&serde_json::from_value(servers).unwrap()).unwrap();
    let said = crash(&host, &room, "s", &format!("sent {KEY}\n")).await;
    assert!(said.contains(r#""sent [REDACTED]""#), "{said}");
    host.shutdown().await;
}
