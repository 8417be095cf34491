//! The SDK behaves alike in a loaded library and in a plugin that is linked into its host.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use tackroom::Host;

use crate::support::*;

/// This process's log.
static LOG: LazyLock<PathBuf> = LazyLock::new(|| {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("e2e.log");
    tracing_subscriber::fmt().with_writer(Arc::new(File::create(&file).unwrap())).init();
    file
});

async fn uses_the_whole_sdk(room: &Room, host: Host, name: &str) {
    let say = async |session: &str, prompt: &str| {
        let result = host.run(room.request("probe", session, prompt)).await;
        assert_eq!(result.error, None, "{prompt}");
        result.text
    };
    assert_eq!(say("a", "tokio").await, "relayed");
    assert_eq!(say("a", "tool 2retnuh si ti").await, "it is ***");
    assert_eq!(say("b", "remember one").await, "[null,[]]");
    let remembered = json!(["one", ["remember one", "[null,[]]"]]);
    assert_eq!(say("b", "remember two").await, remembered.to_string());
    say("a", &format!("log hello from {name}")).await;
    let log = std::fs::read_to_string(&*LOG).unwrap();
    assert_eq!(log.matches(&format!("hello from {name} answer=42")).count(), 1, "{log}");

    host.shutdown().await;
    let journal = room.journal();
    assert_eq!(journal.iter().filter(|line| line["ended"].is_string()).count(), 5);
    assert!(journal.contains(&json!({ "ended": "relayed" })));
    assert_eq!(journal.last().unwrap(), "shut down");
}

#[tokio::test]
async fn tokio_tracing_and_every_registration_work_in_a_loaded_plugin() {
    LazyLock::force(&LOG);
    let room = Room::new().with_probe();
    uses_the_whole_sdk(&room, room.embedded().build().unwrap(), "a library").await;
}

#[tokio::test]
async fn tokio_tracing_and_every_registration_work_in_a_linked_plugin() {
    LazyLock::force(&LOG);
    let room = Room::new();
    room.enable_probe(json!({}));
    let host = room.embedded().link(&tackroom_probe::PLUGIN).build().unwrap();
    uses_the_whole_sdk(&room, host, "the program").await;
}

#[test]
fn the_command_logs_for_a_plugin_under_its_id() {
    let room = Room::new().with_probe();
    let log = room.prompt("probe", "log hello").ok().stderr;
    assert!(log.contains("hello answer=42") && log.contains("plugin=probe"), "{log}");
}

#[test]
fn shutdown_work_runs_even_if_other_shutdown_work_panics() {
    let room = Room::new().with_probe();
    room.enable_probe(json!({ "panicIn": "shutdown" }));
    room.prompt("probe", "hi").ok();
    assert_eq!(room.journal(), [json!({ "ended": "hi" }), json!("shut down")]);
}

#[test]
fn a_plugin_with_a_function_that_never_returns_is_not_shut_down_and_the_log_says_so() {
    let mut room = Room::new().with_probe();
    room.set_env("TACKROOM_TIME_LIMITS", "supports=2");
    let ran = room.tackroom(&["run", "hi", "--model", "probe/block"]).exits(1);
    assert!(ran.stderr.contains("was not shut down"), "{ran:#?}");
    assert!(!room.journal().contains(&json!("shut down")));
}

#[test]
fn the_sdk_refuses_to_build_where_a_panic_aborts() {
    // Without its dependencies the crate fails either way, but only after this check has spoken.
    let objects = |strategy: &str| {
        let scratch = tempfile::tempdir().unwrap();
        let compiled = Command::new("rustc")
            .args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "-C", strategy])
            .arg(checkout().join("plugin-api/src/lib.rs"))
            .arg("--out-dir")
            .arg(scratch.path())
            .output();
        String::from_utf8_lossy(&compiled.unwrap().stderr).contains("error: a Tackroom plugin must")
    };
    assert!(objects("panic=abort"));
    assert!(!objects("panic=unwind"));
}
