//! The C guard and the daemon of `examples`, through the real command.

use std::fs;
use std::path::PathBuf;

use tackroom::TurnEvent;
use tackroom::api::TurnStatus;

use crate::support::projects::succeed;
use crate::support::*;

/// A room with the C guard installed, and the path of its library.
pub(crate) fn with_c_guard() -> (Room, PathBuf) {
    let room = Room::scripted();
    let mut make = room.builder(&checkout().join("examples/c"), "make");
    succeed(make.env("OUT", &room.workspace));
    let file = format!("libc_guard{}", std::env::consts::DLL_SUFFIX);
    let library = room.install(&room.workspace.join(file));
    (room, library)
}

#[test]
fn the_c_guard_allows_only_reading_and_says_so_to_the_model() {
    let (room, library) = with_c_guard();
    room.write("note", "milk");
    for isolation in ["in-process", "worker"] {
        room.entry("c-guard", json!({ "enabled": true, "isolation": isolation }));
        let steps = json!([
            { "tool": "write", "args": { "path": "note", "content": "eggs" } },
            { "tool": "read", "args": { "path": "note" } },
        ]);
        let said = room.play(steps, &["--yes"]).json()["text"].to_string();
        assert!(said.contains("this agent may only read") && said.ends_with("milk\""), "{said}");
        let prompt = room.prompt("script", "Hi").text();
        assert!(prompt.contains("You can read files, but not change them."), "{prompt}");
    }
    succeed(room.command(&["plugins", "check", "--strict"]).arg(library));
}

/// A room with the daemon's folder installed, and the path of that folder.
fn with_daemon() -> (Room, PathBuf) {
    let mut room = Room::scripted();
    room.set_env("PATH", &std::env::var("PATH").unwrap());
    let folder = room.home.join("plugins/daemon");
    fs::create_dir(&folder).unwrap();
    for file in [built("daemon"), checkout().join("examples/daemon/scribe.py")] {
        fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
    }
    (room, folder)
}

fn threads(room: &Room) -> Vec<PathBuf> {
    let files = fs::read_dir(room.home.join("data/daemon/threads")).unwrap();
    files.map(|file| file.unwrap().path()).collect()
}

#[test]
fn the_daemon_keeps_its_thread_across_another_harness_and_a_compaction_until_a_reset() {
    let (room, _) = with_daemon();
    assert_eq!(room.prompt("daemon", "milk").text(), "Noted: milk");
    let first = threads(&room);
    room.prompt("script", "eggs").ok();
    assert_eq!(room.prompt("daemon", "recall").text(), "You said: milk; eggs");

    let chat = room.spawn(&["chat", "--session", "s", "--model", "daemon/any", "--json"]);
    let lines = chat.feed("/compact\nrecall\n").wait().ok().lines();
    assert_eq!(lines[1]["text"], "You said: milk; eggs; recall");
    assert_eq!(threads(&room), first);
    assert!(!fs::read_to_string(&first[0]).unwrap().contains("Noted"));

    room.tackroom(&["sessions", "reset", "s"]).ok();
    assert!(threads(&room).is_empty());
    assert_eq!(room.prompt("daemon", "recall").text(), "You said:");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_daemon_is_steered_and_cancelled_and_its_thread_stays_true_to_the_transcript() {
    let (room, _) = with_daemon();
    let host = room.embedded().build().unwrap();
    for (prompt, status) in [("count 9999", TurnStatus::Ok), ("count 9998", TurnStatus::Cancelled)]
    {
        let mut turn = host.start(room.request("daemon", "s", prompt));
        while !matches!(turn.next_event().await.unwrap(), TurnEvent::Text { .. }) {}
        match status {
            TurnStatus::Ok => turn.control().steer("milk").await.unwrap(),
            _ => turn.control().cancel(),
        }
        assert_eq!(turn.result().await.status, status);
    }
    let recalled = host.run(room.request("daemon", "s", "recall")).await.text;
    assert_eq!(recalled, "You said: count 9999; milk; count 9998");
    host.shutdown().await;
    assert_eq!(room.transcript("s")[2..4], ["user: milk", "assistant: Noted: milk"]);
}

#[test]
fn doctor_explains_a_missing_daemon() {
    let (room, folder) = with_daemon();
    room.configure(json!({ "agents": { "defaults": { "model": "daemon/any" } } }));
    fs::remove_file(folder.join("scribe.py")).unwrap();
    let report = room.tackroom(&["doctor", "--json"]).exits(1).stdout;
    for part in ["harness_problem", "`scribe.py` is not in", "install that folder"] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn the_daemon_passes_the_checks_of_all_that_it_declares() {
    let (room, folder) = with_daemon();
    let report = succeed(room.command(&["plugins", "check", "--strict", "--json"]).arg(folder));
    let report: Value = serde_json::from_str(&report).unwrap();
    for id in ["bindings", "reset", "compact", "steer", "diagnose", "cancel-during"] {
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["id"] == id);
        assert_eq!(check.unwrap()["result"], "pass", "{report:#}");
    }
}
