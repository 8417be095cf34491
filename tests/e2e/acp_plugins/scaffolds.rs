//! `plugins new` in Python and in TypeScript, with the packages of `scripts/install-scaffold-packages`.

use std::env;

use super::*;
use crate::support::workflow::Workflow;

/// Runs a new project's workflow offline, and then installs what it has published and uses it.
fn passes_its_own_ci_and_calls_a_host_tool(language: &str) {
    let packages = checkout().join(".tools/scaffolds");
    assert!(packages.join("installed").exists(), "run scripts/install-scaffold-packages first");
    let mut room = Room::new();
    let project = room.new_project("My Agent", language);

    // The packages fit the pinned Node, and the Python that downloaded them.
    let node = checkout().join(".tools/node/bin");
    let path = format!("{}:{}", node.display(), env::var("PATH").unwrap());
    room.set_env("PATH", &path);
    let mut workflow = Workflow::of(&room, &project);
    let [wheels, npm] = ["wheels", "npm"].map(|it| packages.join(it).display().to_string());
    let env = [
        ("PATH", &*path),
        ("PIP_NO_INDEX", "1"),
        ("PIP_FIND_LINKS", &wheels),
        ("npm_config_offline", "true"),
        ("npm_config_cache", &npm),
        ("npm_config_update_notifier", "false"),
    ];
    workflow.env.extend(env.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let log = workflow.push("v0.1.0").unwrap();
    assert!(log.contains("pass  attempt-completes") && log.contains(" 0 failed"), "{log}");

    workflow.install("my-agent");
    fs::remove_dir_all(project).unwrap();
    room.entry("my-agent", json!({ "config": { "prefix": "> " } }));
    room.write("notes.txt", "Oats at nöön");
    let reply = room.prompt("my-agent", "read notes.txt").text();
    assert!(reply.starts_with("> ") && reply.contains("Oats at nöön"), "{reply}");
    let roles = room.transcript("s");
    assert_eq!(roles.iter().filter(|line| line.starts_with("tool")).count(), 1, "{roles:?}");
}

#[test]
#[ignore = "needs scripts/install-scaffold-packages"]
fn a_new_python_project_passes_its_own_ci_and_calls_a_host_tool() {
    passes_its_own_ci_and_calls_a_host_tool("python");
}

#[test]
#[ignore = "needs scripts/install-scaffold-packages"]
fn a_new_typescript_project_passes_its_own_ci_and_calls_a_host_tool() {
    passes_its_own_ci_and_calls_a_host_tool("typescript");
}
