//! `agent_end` hooks, and the `capture` plugin.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

use rustix::process::Signal;

use crate::support::*;

fn captured(file: &Path) -> Vec<Value> {
    let text = fs::read_to_string(file).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn capture_is_off_until_enabled_and_then_gets_each_turn_once_however_it_ended() {
    let room = Room::scripted();
    room.play(json!([{ "text": "unseen" }]), &[]).ok();
    room.entry("capture", json!({ "enabled": true }));
    let run = room.play(json!([{ "text": "hi" }]), &[]).ok().json()["run"].clone();
    room.play(json!([{ "text": "NO_REPLY" }]), &[]).ok();
    room.play(json!([{ "error": "rate_limit" }]), &[]).exits(1);
    let running = room.start(json!([{ "text": "Begun.", "sleepMs": 600_000 }]), &[]);
    running.expect("Begun.");
    running.signal(Signal::INT);
    running.wait().exits(130);

    let file = room.home.join("data/capture/turns.jsonl");
    let turns = captured(&file);
    let statuses: Value = turns.iter().map(|turn| turn["status"].clone()).collect();
    assert_eq!(statuses, json!(["ok", "silent", "failed", "cancelled"]));
    assert_eq!((&turns[0]["run"], &turns[0]["messages"][1]["text"]), (&run, &json!("hi")));
    assert_eq!(turns[2]["error"]["code"], "rate_limit");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn several_processes_append_whole_lines_even_after_an_unfinished_one() {
    let room = Room::scripted();
    room.install(&built("capture"));
    let file = room.scratch.path().join("turns.jsonl");
    fs::write(&file, "{}").unwrap();
    room.entry("capture", json!({ "enabled": true, "config": { "path": "~/turns.jsonl" } }));
    let prompts = ["a", "b", "c", "d"].map(|letter| letter.repeat(100_000));
    let start = |prompt: &String| room.spawn(&["run", prompt, "-m", "script/any"]);
    for running in prompts.each_ref().map(start) {
        running.wait().ok();
    }
    let mut texts: Vec<_> = captured(&file)[1..].iter().map(|turn| turn["text"].clone()).collect();
    texts.sort_by_key(ToString::to_string);
    assert!(texts == prompts);
}

#[test]
fn a_hook_that_fails_or_hangs_is_named_and_leaves_the_result_alone() {
    let room = Room::new().with_probe();
    for (hook, logged) in
        [("fail", "the hook fails"), ("panic", "hook failed"), ("hang", "in time")]
    {
        room.enable_probe(json!({ "hook": hook }));
        let ran = room.prompt("probe", "hello");
        let named = |line: &str| line.contains(logged) && line.contains("plugin=probe");
        assert!(ran.stderr.lines().any(named), "{ran:#?}");
        assert_eq!(ran.text(), "hello");
    }
}

#[test]
fn replies_do_not_wait_for_a_hook() {
    let room = Room::scripted();
    let file = room.workspace.join("turns.jsonl");
    room.entry("capture", json!({ "enabled": true, "config": { "path": file } }));
    let holder = fs::File::create(&file).unwrap();
    holder.lock().unwrap();
    let chat = room.spawn(&["chat", "-m", "script/any"]).feed("one\ntwo\n");
    chat.expect("one\ntwo\n");
    let run = room.start(json!([{ "text": "three" }]), &["--json"]);
    run.expect("\"ok\"");
    assert!(captured(&file).is_empty());
    holder.unlock().unwrap();
    run.wait().ok();
    chat.wait().ok();
    assert_eq!(captured(&file).len(), 3);
}
