//! `plugins new` in Python and in TypeScript, with the packages of `scripts/install-scaffold-packages`.

use std::env;

use super::*;
use crate::support::projects::succeed;

/// Runs a new project's CI script offline, and then installs the project and uses it.
fn passes_its_own_ci_and_calls_a_host_tool(language: &str) {
    let packages = checkout().join(".tools/scaffolds");
    assert!(packages.join("installed").exists(), "run scripts/install-scaffold-packages first");
    let mut room = Room::new();
    let project = room.new_project("My Agent", language);

    // The packages fit the pinned Node, and the Python that downloaded them.
    let tackroom = Path::new(env!("CARGO_BIN_EXE_tackroom")).parent().unwrap().display();
    let node = checkout().join(".tools/node/bin");
    let path = format!("{tackroom}:{}:{}", node.display(), env::var("PATH").unwrap());
    room.set_env("PATH", &path);
    let mut ci = room.builder(&project, "sh");
    ci.arg("ci.sh").env("PATH", path);
    ci.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", packages.join("wheels"));
    ci.env("npm_config_offline", "true").env("npm_config_cache", packages.join("npm"));
    ci.env("npm_config_update_notifier", "false");
    let log = succeed(&mut ci);
    assert!(log.contains("pass  attempt-completes") && log.contains(" 0 failed"), "{log}");
    assert!(project.join("check.xml").is_file());

    // `plugins install` would repeat the checks that have just passed.
    let snapshot = tackroom::admin::PluginSnapshot::take(&project).unwrap();
    room.embedded().build().unwrap().install_plugin(&snapshot).unwrap();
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
