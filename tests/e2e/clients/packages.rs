//! The real client libraries, with their default settings.

use std::fs;
use std::process::Command;

use super::forecaster;
use crate::support::http::TOKEN;
use crate::support::{Running, checkout};

/// Runs a program of `tests/clients` from the folder that has the packages.
fn run(interpreter: &str, options: &[&str], program: &str) {
    let (rig, tools) = (forecaster(), checkout().join(".tools"));
    let server = rig.room.serve(&[]);
    let mut command = Command::new(tools.join(interpreter));
    command.args(options).current_dir(tools.join("clients")).env_clear();
    command.env("OPENAI_BASE_URL", format!("http://{}/v1", server.address));
    command.env("OPENAI_API_KEY", TOKEN).env("HOME", rig.room.scratch.path());
    let text = fs::read_to_string(checkout().join("tests/clients").join(program)).unwrap();
    Running::start(command).feed(text).wait().ok();
    // No client's habits made a turn start again, or left one waiting.
    let metrics = server.get("/metrics").body;
    let turns: Vec<_> =
        metrics.lines().filter(|it| it.starts_with("tackroom_turns_total")).collect();
    assert!(matches!(turns[..], [only] if only.contains(r#"outcome="ok""#)), "{turns:?}");
    server.counts("tackroom_turns_running 0");
}

#[test]
#[ignore = "needs scripts/install-clients"]
fn openai_for_python_runs_tools_on_both_apis() {
    run("clients/python/bin/python", &["-"], "openai_tools.py");
}

#[test]
#[ignore = "needs scripts/install-clients"]
fn a_langchain_agent_runs_tools_on_both_apis() {
    run("clients/python/bin/python", &["-"], "langchain_agent.py");
}

#[test]
#[ignore = "needs scripts/install-clients"]
fn the_vercel_ai_sdk_runs_tools_and_conversations_on_both_apis() {
    run("node/bin/node", &["--input-type=module"], "vercel_ai.mjs");
}
