//! What a worker printed before it crashed.

use super::wrecker;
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
fn no_error_quotes_a_worker_that_has_seen_a_call_or_a_result_before_the_filters() {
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
