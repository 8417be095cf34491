//! The deployment guide and its example files, used as an operator would use them.

mod backup;
mod drain;
mod proxy;

use std::fs;

use crate::support::postgres::Database;
use crate::support::{Room, Value, checkout, json, nginx};

/// The guide's one block of code in this language that has `text`.
#[track_caller]
fn block(language: &str, text: &str) -> String {
    let guide = fs::read_to_string(checkout().join("docs/reference/deployment.md")).unwrap();
    let blocks = guide.split("```").filter_map(|it| it.strip_prefix(language)?.strip_prefix('\n'));
    let found: Vec<_> = blocks.filter(|block| block.contains(text)).collect();
    assert_eq!(found.len(), 1, "{found:#?}");
    found[0].to_owned()
}

/// A machine with the script harness, whose sessions are in `database`.
fn machine(database: &Database) -> Room {
    let room = Room::scripted();
    crate::hosts::configure(&room, database, json!({ "tools": { "approval": "allow" } }));
    room
}

/// A step of the script harness that lasts until the workspace has the file `go`.
fn wait_for_go() -> Value {
    let command = "echo ran >> ran; until [ -e go ]; do /bin/sleep 0.05; done";
    json!({ "tool": "exec", "args": { "command": command }, "quiet": true })
}

/// The text that these chunks of a streamed completion add up to.
fn text_of(chunks: &[Value]) -> String {
    chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect()
}

#[test]
fn the_guide_shows_the_proxy_configuration_that_is_tested() {
    assert_eq!(block("nginx", ""), nginx::example());
}

#[test]
fn systemd_waits_for_the_whole_drain() {
    let unit = fs::read_to_string(checkout().join("examples/systemd/tackroom.service")).unwrap();
    for text in [unit, block("ini", "--drain")] {
        let number_after = |name| -> u64 {
            let mut settings = text.lines().filter(|line| !line.starts_with('#'));
            let rest = settings.find_map(|line| line.split_once(name)).unwrap().1;
            rest.split(' ').next().unwrap().parse().unwrap()
        };
        // Clients, hooks and plugins get 16 seconds after the drain.
        assert!(number_after("TimeoutStopSec=") > number_after("--drain ") + 16, "{text}");
    }
}
