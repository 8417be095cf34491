//! What an ACP plugin's folder holds, and what of it is copied and pinned.

use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::process::Command;

use super::*;
use crate::support::projects::succeed;

fn put(folder: &Path, name: &str, text: &str) {
    let file = folder.join(name);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
}

#[test]
fn the_pin_covers_every_file_that_is_copied_and_the_files_of_tools_stay_behind() {
    let (room, folder) = room_with(json!({}));
    put(&folder, "vendor/deep/module.py", "one");
    put(&folder, ".env", "one");
    let pin = inspect(&room)["sha256"].clone();
    room.entry("notes", json!({ "sha256": pin }));

    for name in [".git/HEAD", "__pycache__/agent.pyc", "vendor/__pycache__/x.pyc", ".venv/x"] {
        put(&folder, name, "left out");
    }
    assert_eq!(room.prompt("notes", "files").text(), format!(".env agent.py {MANIFEST} vendor"));
    for name in ["vendor/deep/module.py", ".env"] {
        put(&folder, name, "two");
        assert_refused(&inspect(&room), "hash_mismatch", pin.as_str().unwrap());
        put(&folder, name, "one");
    }
    assert_eq!(inspect(&room)["state"], "loaded");
}

#[test]
fn a_copy_to_which_anything_was_added_is_made_again() {
    let (room, _) = room_with(json!({}));
    let copy = room.prompt("notes", "variable TACKROOM_PLUGIN_DIR").text();
    put(Path::new(&copy), "__pycache__/json.pyc", "planted");
    assert_eq!(room.prompt("notes", "files").text(), format!("agent.py {MANIFEST}"));
    symlink("absent", Path::new(&copy).join("json.py")).unwrap();
    assert_eq!(room.prompt("notes", "files").text(), format!("agent.py {MANIFEST}"));
}

#[test]
fn a_copy_that_its_agent_wrote_to_stays_for_its_turn_and_no_other_host_uses_it() {
    let (room, folder) = room_with(json!({}));
    put(&folder, "data.txt", "data");
    edit_agent(
        &folder,
        "while not Path(signal)",
        "Path('agent.log').touch()\n            while not Path(signal)",
    );
    let server = room.serve(&[]);
    let copy = PathBuf::from(server.say("notes", "variable TACKROOM_PLUGIN_DIR").text());
    let hold = format!("hold {}", room.workspace.join("go").display());
    let mut running = server.follow(&server.start("notes", "held", hold));
    wait_until("the agent has written", || copy.join("agent.log").exists());

    assert_eq!(room.prompt("notes", "files").text(), format!("agent.py data.txt {MANIFEST}"));
    room.tackroom(&["plugins", "list"]).ok();
    assert!(copy.join("agent.log").exists());
    room.write("go", "");
    assert_eq!(running.until("result")["text"], "one then data");

    server.stop();
    room.tackroom(&["plugins", "list"]).ok();
    assert!(!copy.exists());
}

#[test]
fn a_file_that_everyone_can_change_refuses_the_plugin() {
    let (room, folder) = room_with(json!({}));
    put(&folder, "vendor/module.py", "");
    let open = fs::Permissions::from_mode(0o666);
    fs::set_permissions(folder.join("vendor/module.py"), open).unwrap();
    assert_refused(&inspect(&room), "world_writable", "vendor/module.py");
}

#[test]
fn an_interpreter_may_be_in_a_virtual_environment_at_an_absolute_path() {
    let (room, folder) = room_with(json!({}));
    let venv = room.scratch.path().join(".venv");
    succeed(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&venv));
    let args = ["agent.py", "--skip", ".git", "1..2", "--from=file:///a/../b"];
    let acp = json!({ "command": venv.join("bin/python"), "args": args, "nativeTools": "none" });
    put(&folder, ".venv/x", "left out");
    write_plugin(folder, json!({ "acp": acp }));
    assert_eq!(room.prompt("notes", "files").text(), format!("agent.py {MANIFEST}"));
}

#[test]
fn installing_a_plugin_over_itself_changes_nothing_and_a_checkout_is_never_deleted() {
    let (room, folder) = room_with(json!({}));
    put(&folder, ".venv/x", "kept");
    let host = room.embedded().build().unwrap();
    let take = |path: &Path| tackroom::admin::PluginSnapshot::take(path).unwrap();
    let refusal = |snapshot| host.install_plugin(&snapshot).unwrap_err().to_string();

    let printed = room.tackroom(&["plugins", "install", folder.to_str().unwrap()]).ok().stdout;
    assert!(
        printed.starts_with("Nothing was changed") && !printed.contains("Replaced"),
        "{printed}"
    );
    assert!(host.install_plugin(&take(&folder.join("../dropped/."))).unwrap().unchanged);
    let before_the_edit = take(&folder);
    let inner = write_plugin(folder.join("dist"), json!({}));
    assert!(refusal(before_the_edit).contains("changed after it was checked"));
    assert!(refusal(take(&inner)).contains("holds the files to install"));

    put(&folder, ".git/HEAD", "kept");
    let other = write_plugin(room.workspace.join("other"), json!({}));
    assert!(refusal(take(&other)).contains("holds a `.git`"));
    room.tackroom(&["plugins", "remove", "notes", "--json"]).fails_with("install_failure");
    assert!(folder.join(".venv/x").exists() && folder.join(".git/HEAD").exists());

    // Removing a link to a checkout deletes only the link.
    let moved = room.workspace.join("moved");
    fs::rename(&folder, &moved).unwrap();
    symlink(&moved, &folder).unwrap();
    room.tackroom(&["plugins", "remove", "notes"]).ok();
    assert!(moved.join(".git/HEAD").exists() && !folder.exists());
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn node_finds_its_packages_through_the_links_of_an_installed_folder() {
    let mut room = Room::new();
    room.set_env("PATH", &acp::path_with_node());
    let acp =
        json!({ "command": "node", "args": ["node_modules/.bin/start"], "nativeTools": "none" });
    let folder = write_plugin(room.workspace.join("project"), json!({ "acp": acp }));
    // This is pnpm's layout. A package finds its dependency beside its real place only.
    let start = "require('node:child_process').spawnSync(require('name'), { stdio: 'inherit' })";
    put(&folder, "node_modules/.store/node_modules/start/cli.js", start);
    put(&folder, "node_modules/.store/node_modules/name/index.js", "module.exports = './agent.py'");
    ["node_modules/.bin", "empty"].iter().for_each(|it| fs::create_dir(folder.join(it)).unwrap());
    let cli = folder.join("node_modules/start/cli.js");
    for (link, target) in [
        ("node_modules/start", ".store/node_modules/start"),
        ("node_modules/.bin/start", cli.to_str().unwrap()),
        ("node_modules/itself", ".."),
        ("node_modules/hollow", "../empty"),
        ("node_modules/dangling", "absent"),
    ] {
        symlink(target, folder.join(link)).unwrap();
    }

    let host = room.embedded().build().unwrap();
    let snapshot = tackroom::admin::PluginSnapshot::take(&folder).unwrap();
    host.install_plugin(&snapshot).unwrap();
    fs::remove_dir_all(&folder).unwrap();
    room.entry("notes", json!({ "sha256": snapshot.sha256() }));
    assert_eq!(room.prompt("notes", "hi").text(), "hi");

    let link = room.home.join("plugins/project/node_modules/hollow");
    fs::remove_file(&link).unwrap();
    symlink("start", &link).unwrap();
    assert_refused(&inspect(&room), "hash_mismatch", snapshot.sha256());
}

#[test]
fn it_may_hold_more_files_than_a_librarys_folder() {
    let (room, folder) = room_with(json!({}));
    // Links cost the least to make and to copy.
    (0..10_001).for_each(|index| symlink("agent.py", folder.join(index.to_string())).unwrap());
    assert_eq!(inspect(&room)["state"], "loaded");
}
