//! The native harnesses under `plugins check`, with the real programs and the checker's own model.

use std::net::TcpListener;

use crate::check::assert_passes;
use crate::support::*;

fn conforms(id: &str, config: Value) -> Value {
    let mut room = Room::new();
    // `diagnose` starts the program with no endpoint of ours, and it must reach no other.
    let dead_end = TcpListener::bind("127.0.0.1:0").unwrap();
    room.set_env("HTTPS_PROXY", &format!("http://{}", dead_end.local_addr().unwrap()));
    std::thread::spawn(move || dead_end.incoming().for_each(drop));

    // The checker has deadlines of its own, and all its checks together may outlast a test's.
    let options = ["--json", "--strict", "--timeout=180", &format!("--plugin-config={config}")];
    let mut command = room.command(&["plugins", "check", built(id).to_str().unwrap()]);
    let report: Value =
        serde_json::from_slice(&command.args(options).output().unwrap().stdout).unwrap();
    assert_eq!([&report["failed"], &report["cannotRun"]], [0, 0], "{report:#}");
    let wanted = [
        "streaming",
        "cancel-during",
        "tool-errors",
        "service-failures",
        "cancel-stops-work",
        "bindings",
        "history",
        "history-catch-up",
        "reset",
        "reset-forgets",
        "steering-delivered",
        "older-host",
        "leaked-children",
    ];
    assert_passes(&report, &wanted);
    report
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_codex_harness_passes() {
    // After a service that fails, it is the idle limit that ends the attempt.
    let config = json!({ "command": agents::codex("0.177.4"), "idleTimeoutSeconds": 10 });
    let report = conforms("codex", config);
    assert_passes(&report, &["compact", "steer"]);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_claude_harness_passes() {
    let config = json!({ "command": agents::claude() });
    assert_passes(&conforms("claude-cli", config), &["denied-approval"]);
}
