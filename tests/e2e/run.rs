//! `tackroom run`, from the prompt to the stored turn.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_dropped_in_harness_reads_a_file_whose_secret_is_masked_and_the_turn_is_stored() {
    let room = Room::scripted();
    room.configure(json!({ "plugins": { "entries": { "redact": { "enabled": true } } } }));
    let secret = ["ghp", &"a1B2".repeat(9)].join("_");
    room.write("notes.txt", format!("token {secret}"));

    let steps =
        json!([{ "text": "It says: " }, { "tool": "read", "args": { "path": "notes.txt" } }]);
    let result = room.play(steps.clone(), &["--session", "s"]).ok().json();

    assert_eq!(result["text"], "It says: token [REDACTED]");
    assert_eq!(
        result["attempts"],
        json!([{ "model": "script/any", "harness": "script", "outcome": "ok" }])
    );
    assert_eq!(
        room.transcript("s"),
        [
            &format!("user: {steps}"),
            "assistant: It says: ",
            "tool: token [REDACTED]",
            "assistant: token [REDACTED]"
        ]
    );
    assert!(!room.stores(&secret));
}

#[test]
fn the_reply_streams_before_the_turn_ends_and_ctrl_c_cancels_it() {
    let room = Room::scripted();
    let steps = json!([{ "text": "Working." }, { "sleepMs": 600_000 }]).to_string();
    let running = room.spawn(&["run", &steps, "--model", "script/any", "--session", "s"]);
    running.expect("Working.");
    running.signal(Signal::INT);
    running.wait().exits(130);
    assert_eq!(room.session("s")["turns"][0]["status"], "cancelled");
}

#[test]
fn the_c_examples_run_a_turn_and_filter_a_result() {
    let room = Room::scripted();
    compile_c("examples/c/harness.c", &room.home.join("plugins/shout.so"), &[]);
    compile_c("examples/c/middleware.c", &room.home.join("plugins/digits.so"), &[]);
    room.configure(json!({ "plugins": { "entries": { "c-middleware": { "enabled": true } } } }));

    let prompt = "grüße ".repeat(200);
    let shouted = room.spawn(&["run", "-", "--model", "c/any", "--json"]).feed(&prompt).wait();
    assert_eq!(shouted.text(), "GRüßE ".repeat(200));

    room.write("account", "room 12, account 1234567890");
    let read = room.play(json!([{ "tool": "read", "args": { "path": "account" } }]), &[]);
    assert_eq!(read.text(), "room 12, account ##########");
}
