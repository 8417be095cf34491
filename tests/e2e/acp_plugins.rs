//! ACP plugins: folders with a `tackroom-plugin.json`, from discovery to reload.

mod files;
mod manifests;
mod scaffolds;

use std::fs;
use std::path::{Path, PathBuf};

use crate::check::{assert_passes, check, ids};
use crate::support::agent_hooks::hooks_entry;
use crate::support::server::with;
use crate::support::*;

const MANIFEST: &str = "tackroom-plugin.json";

/// The manifest of the plugin `notes`, with more fields.
fn manifest(more: Value) -> Value {
    let usual = json!({
        "id": "notes", "name": "Notes", "version": "1.0.0", "description": "Takes notes.",
        "acp": { "command": "./agent.py", "nativeTools": "none" },
    });
    with(usual, more)
}

/// Writes the plugin `notes` into `folder`.
fn write_plugin(folder: PathBuf, more: Value) -> PathBuf {
    fs::create_dir_all(&folder).unwrap();
    fs::copy(checkout().join("tests/plugins/folder/agent.py"), folder.join("agent.py")).unwrap();
    fs::write(folder.join(MANIFEST), manifest(more).to_string()).unwrap();
    folder
}

/// A room in whose plugin folder `notes` lies.
fn room_with(more: Value) -> (Room, PathBuf) {
    let room = Room::new();
    let folder = write_plugin(room.home.join("plugins/dropped"), more);
    (room, folder)
}

fn edit_agent(folder: &Path, old: &str, new: &str) {
    let text = fs::read_to_string(folder.join("agent.py")).unwrap();
    assert!(text.contains(old));
    fs::write(folder.join("agent.py"), text.replace(old, new)).unwrap();
}

fn inspect(room: &Room) -> Value {
    room.tackroom(&["plugins", "inspect", "notes", "--json"]).ok().json()
}

#[track_caller]
fn assert_refused(row: &Value, code: &str, words: &str) {
    assert_eq!([&row["state"], &row["code"]], ["refused", code], "{row}");
    assert!(row["reason"].as_str().unwrap().contains(words), "{row}");
}

#[test]
fn a_dropped_in_folder_is_a_harness_and_a_provider_that_runs_from_its_private_copy() {
    let (room, folder) = room_with(json!({}));
    assert_eq!(inspect(&room)["isolation"], "in-process");
    room.assert_replies("notes", "notes", "Hello wörld", "Hello wörld");
    let copy = room.prompt("notes", "variable TACKROOM_PLUGIN_DIR").text();
    assert!(Path::new(&copy).starts_with(room.home.join("cache")), "{copy}");

    let details = inspect(&room);
    assert_eq!(details["folder"], json!(folder));
    assert_eq!(details["registrations"]["harnesses"], json!(["notes"]));
    assert_eq!(details["registrations"]["providers"], json!(["notes"]));
    assert_eq!(details["manifest"]["acp"]["command"], "./agent.py");
    assert_eq!(details["manifest"].get("abi"), None);
    assert!(room.tackroom(&["plugins", "inspect", "notes"]).ok().stdout.contains("./agent.py"));
}

#[test]
fn an_agent_that_reads_the_workspaces_instructions_is_not_sent_them() {
    for (reads, times) in [(false, 1), (true, 0)] {
        let acp = json!({ "command": "./agent.py", "nativeTools": "none", "readsWorkspaceInstructions": reads });
        let (room, folder) = room_with(json!({ "acp": acp }));
        edit_agent(&folder, "texts[-1]", "str(texts)");
        room.write("AGENTS.md", "Use tabs.");
        assert_eq!(room.prompt("notes", "Hi").text().matches("Use tabs.").count(), times);
    }
}

#[test]
fn its_driver_runs_in_a_worker_if_the_entry_says_so() {
    let (room, _) = room_with(json!({}));
    room.entry("notes", json!({ "isolation": "worker" }));
    assert_eq!(inspect(&room)["isolation"], "worker");
    assert_eq!(room.prompt("notes", "hi").text(), "hi");
}

#[test]
fn a_named_path_may_be_the_folder_its_manifest_or_the_folder_above() {
    let room = Room::new();
    let folder = write_plugin(room.scratch.path().join("above/notes"), json!({}));
    for path in [folder.join(MANIFEST), folder.join(".."), folder] {
        let run = ["run", "hi", "--model", "notes/default", "--plugin-dir", path.to_str().unwrap()];
        assert_eq!(room.tackroom(&run).ok().stdout, "hi\n");
    }
}

#[test]
fn it_gets_a_config_that_fits_its_own_schema() {
    let schema = json!({ "properties": { "tone": { "type": "string" } } });
    let (room, _) = room_with(json!({ "configSchema": schema }));
    room.entry("notes", json!({ "config": { "tone": "dry" } }));
    let given = room.prompt("notes", "variable TACKROOM_PLUGIN_CONFIG").text();
    assert_eq!(given, r#"{"tone":"dry"}"#);
    room.entry("notes", json!({ "config": { "tone": 7 } }));
    assert_refused(&inspect(&room), "bad_config", "plugins.entries.notes.config.tone");
}

#[test]
fn it_is_admitted_by_its_own_id_and_not_by_the_drivers() {
    let (room, _) = room_with(json!({}));
    for plugins in
        [json!({ "allow": ["notes"] }), json!({ "entries": { "acp": { "enabled": false } } })]
    {
        room.configure(json!({ "plugins": plugins }));
        assert_eq!(room.prompt("notes", "hi").text(), "hi");
    }
    room.tackroom(&["plugins", "disable", "notes"]).ok();
    assert!(room.prompt("notes", "hi").fails_with("unknown_provider").contains("is disabled"));
    room.tackroom(&["plugins", "enable", "notes"]).ok();
    assert_eq!(room.prompt("notes", "hi").text(), "hi");
}

#[test]
fn it_is_not_even_copied_for_another_provider_until_a_policy_names_it() {
    let (room, _) = room_with(json!({}));
    room.install(&built("echo"));
    room.prompt("echo", "hi").ok();
    let copies = format!("{}/cache/plugins/*/files/{MANIFEST}", room.home.display());
    assert_eq!(glob::glob(&copies).unwrap().count(), 0);

    let acme = json!({ "baseUrl": local::no_server(), "apiKey": "made-up-key", "agentRuntime": { "id": "notes" } });
    room.configure(json!({ "models": { "providers": { "acme": acme } } }));
    assert_eq!(room.prompt("acme", "hi").ok().json()["harness"], "notes");
    assert_eq!(glob::glob(&copies).unwrap().count(), 1);
}

#[test]
fn a_program_with_its_own_tools_runs_under_a_guard_only_if_its_manifest_says_that_it_asks() {
    let acp =
        |asks| json!({ "command": "./agent.py", "nativeTools": "always", "asksBeforeTools": asks });
    let (room, folder) = room_with(json!({ "acp": acp(false) }));
    room.configure(json!({
        "agents": { "defaults": { "sandbox": { "mode": "off" } } },
        "plugins": { "entries": { "hooks": hooks_entry(&room, json!({ "guards": [[]] })) } },
    }));
    room.prompt("notes", "hi").fails_with("harness_unsupported");
    write_plugin(folder, json!({ "acp": acp(true) }));
    assert_eq!(room.prompt("notes", "hi").text(), "hi");
}

#[test]
fn a_missing_program_is_named_by_doctor_and_by_the_turn() {
    let acp = json!({ "command": "bin/absent", "nativeTools": "none" });
    let (room, _) = room_with(json!({ "acp": acp }));
    assert!(room.tackroom(&["doctor"]).stdout.contains("bin/absent"));
    assert!(room.prompt("notes", "hi").exits(1).stdout.contains("bin/absent"));
}

#[test]
fn it_is_checked_installed_replaced_and_removed_without_what_its_checks_wrote() {
    let room = Room::new();
    let folder = write_plugin(room.workspace.join("project"), json!({}));
    edit_agent(&folder, "VERSION = ", "Path('litter.log').touch()\nVERSION = ");
    let old = write_plugin(room.home.join("plugins/older"), json!({ "version": "0.9.0" }));

    let installed =
        room.tackroom(&["plugins", "install", "project", "--run-turns", "--json"]).ok().json();
    assert_passes(&installed, &["manifest", "streaming", "concurrent-attempts", "leaked-children"]);
    assert_eq!(ids(&installed, "skip").iter().find(|id| *id == "library"), None);
    assert_eq!(installed["notes"], json!([]));
    assert_eq!(installed["replaced"][0]["file"], json!(old));
    assert_eq!(fs::read_dir(room.home.join("plugins/project")).unwrap().count(), 2);
    room.entry("notes", json!({ "sha256": installed["sha256"] }));
    assert_eq!(room.prompt("notes", "hi").text(), "hi");

    room.tackroom(&["plugins", "remove", "notes"]).ok();
    assert_eq!(fs::read_dir(room.home.join("plugins")).unwrap().count(), 0);
}

#[test]
fn the_checker_blames_a_broken_manifest_or_program_and_skips_what_is_for_libraries() {
    let (room, folder) = room_with(json!({ "abi": "1.0" }));
    assert_eq!(ids(&check(&room, &folder, &[]).exits(1).json(), "fail"), ["manifest"]);

    let acp = json!({ "command": "./agent.py", "nativeTools": "always" });
    write_plugin(folder.clone(), json!({ "acp": acp }));
    let report = check(&room, &folder, &["--only=symbols", "--only=streaming"]).ok().json();
    assert_eq!([ids(&report, "skip"), ids(&report, "pass")], [["symbols"], ["streaming"]]);

    edit_agent(&folder, "import uuid", "import absent_dependency");
    let report = check(&room, &folder, &["--only=attempt-completes"]).exits(1).json();
    assert!(
        report["checks"][0]["detail"].as_str().unwrap().contains("absent_dependency"),
        "{report}"
    );
}

#[test]
fn a_server_takes_up_an_edit_while_a_running_turn_keeps_the_old_copy() {
    let room = Room::new();
    let server = room.serve(&[]);
    let folder = write_plugin(room.home.join("plugins/notes"), json!({}));
    wait_until("it serves", || server.say("notes", "hi").status == 200);
    fs::write(folder.join("data.txt"), "old data").unwrap();
    wait_until("it has the file", || server.say("notes", "files").text().contains("data.txt"));
    server.post("/api/reload", json!({})).is(200);

    let hold = format!("hold {}", room.workspace.join("go").display());
    let mut running = server.follow(&server.start("notes", "s", hold));
    running.until("text");
    fs::write(folder.join("data.txt"), "new data").unwrap();
    edit_agent(&folder, r#""one""#, r#""two""#);
    wait_until("the edit serves", || server.say("notes", "version").text() == "two");
    // Listing removes every copy that nothing uses.
    server.get("/api/plugins").is(200);
    room.write("go", "");
    assert_eq!(running.until("result")["text"], "one then old data");

    fs::write(folder.join(MANIFEST), r#"{"id": "no"#).unwrap();
    let said = server.post("/api/reload", json!({})).is(200).to_string();
    assert!(said.contains("its replacement is refused"), "{said}");
    assert_eq!(server.say("notes", "version").text(), "two");
    server.stop();
}
