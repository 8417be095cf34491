//! The real client `acpx`.

use std::process::Command;

use crate::support::acp::{assert_all_valid, installed, path_with_node};
use crate::support::*;

/// Runs `acpx` on `tackroom acp`, with the room's environment and nothing else.
fn acpx(room: &Room, arguments: &[&str]) -> Ran {
    let tackroom = room.command(&[]);
    let agent = format!("'{}' acp", tackroom.get_program().to_str().unwrap());
    let mut command = Command::new(installed(".bin/acpx"));
    command.env_clear().envs(tackroom.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("PATH", path_with_node()).current_dir(&room.workspace);
    command.args(["--agent", &agent, "--format", "json"]).args(arguments);
    Running::start(command).wait()
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn acpx_chooses_a_dropped_in_harness_answers_its_permission_request_and_lists_the_session() {
    let room = Room::scripted();
    let steps = json!([{ "tool": "write", "args": { "path": "a.txt", "content": "new" } }]);
    let exec = ["--model", "script/default", "exec", &steps.to_string()];
    acpx(&room, &[&["--deny-all"], &exec[..]].concat());
    assert_eq!(room.read("a.txt"), None);
    let frames = acpx(&room, &[&["--approve-all"], &exec[..]].concat()).ok().lines();
    assert_eq!(room.read("a.txt").unwrap(), "new");
    assert_eq!(frames.last().unwrap()["result"]["stopReason"], "end_turn");

    // It prints the frames of both sides.
    let is_ours = |frame: &Value| match frame["method"].as_str() {
        Some(method) => ["session/update", "session/request_permission"].contains(&method),
        None => frame["result"].get("outcome").is_none(),
    };
    let (ours, its): (Vec<_>, Vec<_>) = frames.into_iter().partition(is_ours);
    assert!(ours.iter().any(|frame| frame["method"] == "session/request_permission"));
    assert_all_valid(&ours, &its);

    let listed = acpx(&room, &["sessions", "list", "--filter-cwd", "."]).ok().json();
    let outcome = |index: usize| {
        let session = room.session(listed["sessions"][index]["sessionId"].as_str().unwrap());
        session["turns"][0]["approvals"][0]["outcome"].clone()
    };
    assert_eq!([outcome(0), outcome(1)], ["approved", "denied"]);
}
