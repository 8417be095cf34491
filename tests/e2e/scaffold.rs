//! `plugins new` and `plugins sdk`.

use std::fs;

use crate::support::projects::succeed;
use crate::support::workflow::Workflow;
use crate::support::*;

#[test]
fn a_new_rust_project_passes_its_own_ci_inside_another_workspace_and_runs_a_turn() {
    let room = Room::new();
    room.write("Cargo.toml", "[workspace]\nmembers = []\n");
    let project = room.new_project("My Agent", "rust");

    let workflow = Workflow::of(&room, &project);
    let log = workflow.push("v0.1.0").unwrap();
    assert!(log.contains("2 passed"), "{log}");
    workflow.install("my-agent");
    room.assert_replies("my-agent", "my-agent", "Hello wörld", "Hello wörld");
}

#[test]
fn a_new_c_project_builds_into_its_own_folder_and_passes_its_own_ci() {
    let room = Room::new();
    let project = room.new_project("deep/3D.print", "c");
    succeed(room.builder(&project, "make").arg("CFLAGS=-Wall -Wextra -pedantic -Werror"));
    let run = ["run", "Hi there", "--model", "3d.print/any", "--plugin-dir", "deep/3D.print"];
    assert_eq!(room.tackroom(&run).ok().stdout, "Hi there\n");

    let log = succeed(room.builder(&project, "sh").arg("ci.sh"));
    assert!(log.contains("test result: ok"), "{log}");
    assert!(project.join("check.xml").is_file());
}

#[test]
fn each_tag_adds_its_version_to_the_source_and_a_wrong_tag_publishes_nothing() {
    let room = Room::new();
    let workflow = Workflow::of(&room, &room.new_project("notes", "c"));
    assert!(workflow.push("v0.2.0").unwrap_err().contains("the plugin has another version"));
    assert_eq!(fs::read_dir(room.workspace.join("github/release")).unwrap().count(), 0);
    workflow.push("v0.1.0").unwrap();
    room.write("notes/plugin.c", room.read("notes/plugin.c").unwrap().replace("0.1.0", "0.2.0"));
    workflow.push("v0.2.0").unwrap();
    assert_eq!(workflow.install("notes")["version"], "0.2.0");
    room.tackroom(&["plugins", "install", "acme/notes@0.1"]).ok();
    room.assert_replies("notes", "notes", "Hello", "Hello");

    fs::remove_file(room.workspace.join("github/release/index.json")).unwrap();
    assert!(workflow.push("v0.2.0").unwrap_err().contains("lost its index"));
}

#[test]
#[ignore = "needs scripts/install-toolchains"]
fn actionlint_passes_each_new_projects_workflow_and_tackrooms_own() {
    let room = Room::new();
    let projects = ["rust", "c", "python", "typescript"].map(|it| room.new_project(it, it));
    let folders = projects.into_iter().chain([checkout().to_owned()]);
    let files = folders.flat_map(|it| fs::read_dir(it.join(".github/workflows")).unwrap());
    let tools = checkout().join(".tools/actionlint/bin");
    let mut actionlint = room.builder(&room.workspace, tools.join("actionlint"));
    actionlint.arg("-shellcheck").arg(tools.join("shellcheck")).arg("-pyflakes=");
    assert_eq!(succeed(actionlint.args(files.map(|it| it.unwrap().path()))), "");
}

#[test]
fn the_folder_gives_the_id_and_a_package_that_cargo_accepts() {
    let room = Room::new();
    for (folder, id) in [
        ("Reviewer", "reviewer"),
        ("my_agent/", "my_agent"),
        (" It's \"mine\" (2)", "it-s-mine-2"),
        ("4o.mini", "4o.mini"),
        ("tackroom-abi", "tackroom-abi"),
        ("tokio", "tokio"),
    ] {
        assert_eq!(room.tackroom(&["plugins", "new", folder, "--json"]).ok().json()["id"], id);
        succeed(room.builder(&room.workspace.join(folder), "cargo").arg("tree"));
    }
}

#[test]
fn a_name_that_cannot_work_is_refused_before_anything_is_written() {
    let room = Room::new();
    for folder in
        ["Builtin", "openai", "redact", "opencode", "tackroom", "(!)", "café", &"x".repeat(65)]
    {
        let refused = room.tackroom(&["plugins", "new", folder, "--json"]).exits(2);
        assert!(refused.fails_with("invalid_request").contains("--id"), "{folder}");
    }
    assert_eq!(fs::read_dir(&room.workspace).unwrap().count(), 0);
    let named = room.tackroom(&["plugins", "new", "café", "--id", "cafe", "--json"]);
    assert_eq!(named.ok().json()["id"], "cafe");
}

#[test]
fn a_fresh_repository_is_filled_and_anything_else_is_left_alone() {
    let room = Room::new();
    fs::create_dir(room.workspace.join(".git")).unwrap();
    let here = ["plugins", "new", ".", "--lang", "c", "--json"];
    assert_eq!(room.tackroom(&here).ok().json()["id"], "workspace");

    room.write("plugin.c", "mine");
    for taken in [".", "plugin.c"] {
        let refused = room.tackroom(&["plugins", "new", taken, "--json"]).exits(2);
        assert!(refused.fails_with("invalid_request").contains("not an empty folder"));
    }
    room.tackroom(&["plugins", "new", "plugin.c/below", "--json"]).fails_with("write_failure");
    assert_eq!((room.read("plugin.c").unwrap(), room.read("Cargo.toml")), ("mine".into(), None));
}

#[test]
fn the_sdk_alone_is_a_crate_with_the_header() {
    let room = Room::new();
    room.tackroom(&["plugins", "sdk", "sdk"]).ok();
    let header = fs::read_to_string(checkout().join("plugin-api/include/tackroom.h"));
    assert_eq!(room.read("sdk/include/tackroom.h"), header.ok());
    let tree = succeed(room.builder(&room.workspace.join("sdk"), "cargo").arg("tree"));
    assert!(tree.contains("sdk/abi"), "{tree}");
}
