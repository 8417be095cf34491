//! Plugins that are a folder: their own libraries, and their pins.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest as _, Sha256};

use super::assert_refused;
use crate::support::*;

/// Builds a library named `name` in `folder`, whose word is `word`.
fn engine(folder: &Path, name: &str, word: &str) -> PathBuf {
    fs::create_dir_all(folder).unwrap();
    let flags = [format!("-DWORD={word:?}"), format!("-Wl,-soname,{name}")];
    compile_c("tests/plugins/helper.c", &folder.join(name), &[&flags[0], &flags[1]]);
    folder.join(name)
}

/// Builds the plugin `id`, which replies with the word of `engine` and looks for it in `search`.
fn linked(library: &Path, id: &str, engine: &Path, search: &str) {
    let (id, search) = (format!("-DID={id}"), format!("-Wl,-rpath,{search}"));
    let flags = [id.as_str(), "-DIMPORTS", engine.to_str().unwrap(), &search];
    compile_c("tests/plugins/drill.c", library, &flags);
}

/// Installs the folder plugin `id` with an engine of its own, whose word is `id`.
fn bundle(room: &Room, id: &str, engine_name: &str) -> PathBuf {
    let folder = room.home.join("plugins").join(id);
    let engine = engine(&folder.join("lib"), engine_name, id);
    linked(&folder.join("plugin.so"), id, &engine, "$ORIGIN/lib");
    folder
}

fn inspect(room: &Room, id: &str) -> Value {
    room.tackroom(&["plugins", "inspect", id, "--json"]).ok().json()
}

#[test]
fn plugins_whose_libraries_share_a_name_each_run_their_own() {
    let room = Room::new();
    bundle(&room, "first", "libengine.so.1");
    bundle(&room, "second", "libengine.so.1");
    let outside = room.scratch.path().join("opt");
    let engine = engine(&outside, "libengine.so.1", "third");
    linked(&room.home.join("plugins/third.so"), "third", &engine, outside.to_str().unwrap());
    bundle(&room, "apart", "libother.so.1");

    let ids = ["first", "second", "third", "apart"];
    let entries = ids.map(|id| (id.to_owned(), json!({ "isolation": "in-process" })));
    room.configure(json!({ "plugins": { "entries": Value::from_iter(entries) } }));
    for id in ids {
        assert_eq!(room.prompt(id, "hi").text(), id);
    }
    assert_eq!(inspect(&room, "apart")["isolation"], "in-process");
}

#[test]
fn a_plugin_that_needs_the_systems_library_never_gets_another_plugins() {
    let mut room = Room::new();
    bundle(&room, "bundling", "libengine.so.1");
    let system = room.scratch.path().join("system");
    let engine = engine(&system, "libengine.so.1", "the system's");
    linked(&room.home.join("plugins/plain.so"), "plain", &engine, "/nowhere");
    // The old kind of search path comes before the variable, as a bundled library needs.
    let folder = room.home.join("plugins/bundling");
    let own = folder.join("lib/libengine.so.1");
    linked(&folder.join("plugin.so"), "bundling", &own, "$ORIGIN/lib,--disable-new-dtags");
    room.set_env("LD_LIBRARY_PATH", system.to_str().unwrap());
    assert_eq!(room.prompt("plain", "hi").text(), "the system's");
    assert_eq!(room.prompt("bundling", "hi").text(), "bundling");
}

#[tokio::test]
async fn without_a_worker_program_the_second_plugin_with_a_librarys_name_is_refused() {
    let room = Room::new();
    for id in ["first", "second"] {
        bundle(&room, id, "libcontested.so.1");
    }
    let host = tackroom::Host::builder().home(&room.home).build().unwrap();
    let problems = host.reload().await;
    assert!(problems.len() == 1 && problems[0].contains("libcontested.so.1"), "{problems:?}");
    let winner = if problems[0].starts_with("plugin \"first\"") { "second" } else { "first" };
    assert_eq!(host.run(room.request(winner, "s", "hi")).await.text, winner);
    host.shutdown().await;
}

#[tokio::test]
async fn plugins_that_find_the_same_file_on_their_search_paths_share_it_in_process() {
    let room = Room::new();
    let outside = room.scratch.path().join("opt");
    let engine = engine(&outside, "libshared.so.1", "shared");
    for id in ["first", "second"] {
        let library = room.home.join(format!("plugins/{id}.so"));
        linked(&library, id, &engine, outside.to_str().unwrap());
    }
    let host = tackroom::Host::builder().home(&room.home).build().unwrap();
    assert_eq!(host.reload().await, [""; 0]);
    assert_eq!(host.run(room.request("second", "s", "hi")).await.text, "shared");
    host.shutdown().await;
}

#[test]
fn a_library_that_is_needed_through_another_is_never_another_plugins() {
    let mut room = Room::new();
    let folder = bundle(&room, "first", "libengine.so.1");
    let own = folder.join("lib/libengine.so.1");
    linked(&folder.join("plugin.so"), "first", &own, "$ORIGIN/lib,--disable-new-dtags");
    let system = room.scratch.path().join("system");
    let (engine, middle) =
        (engine(&system, "libengine.so.1", "system"), system.join("libmid.so.1"));
    let needs_engine = ["-Wl,--no-as-needed", engine.to_str().unwrap()];
    let flags = [["-Ddrill_word=unused", "-Wl,-soname,libmid.so.1"], needs_engine].concat();
    compile_c("tests/plugins/helper.c", &middle, &flags);
    let flags = ["-DID=plain", "-DIMPORTS", "-Wl,--no-as-needed", middle.to_str().unwrap()];
    compile_c("tests/plugins/drill.c", &room.home.join("plugins/plain.so"), &flags);
    room.set_env("LD_LIBRARY_PATH", system.to_str().unwrap());

    let in_process = json!({ "isolation": "in-process" });
    let entries = json!({ "first": in_process, "plain": in_process });
    room.configure(json!({ "plugins": { "entries": entries } }));
    assert_eq!(room.prompt("plain", "hi").text(), "system");
    assert_eq!(room.prompt("first", "hi").text(), "first");
}

#[tokio::test]
async fn a_plugin_that_failed_to_load_does_not_clash_with_itself_once_it_is_repaired() {
    let room = Room::new();
    let folder = bundle(&room, "mended", "libmended.so.1");
    let flags = ["-Ddrill_word=misnamed", "-Wl,-soname,libmended.so.1"];
    compile_c("tests/plugins/helper.c", &folder.join("lib/libmended.so.1"), &flags);
    let host = tackroom::Host::builder().home(&room.home).build().unwrap();
    assert!(host.reload().await[0].contains("drill_word"));

    engine(&folder.join("lib"), "libmended.so.1", "repaired");
    assert_eq!(host.reload().await, [""; 0]);
    assert_eq!(host.run(room.request("mended", "s", "hi")).await.text, "repaired");
    host.shutdown().await;
}

#[tokio::test]
async fn plugins_that_bundle_the_same_bytes_share_them_in_process() {
    let room = Room::new();
    let [first, second] = ["first", "second"].map(|id| bundle(&room, id, "libtwin.so.1"));
    fs::copy(first.join("lib/libtwin.so.1"), second.join("lib/libtwin.so.1")).unwrap();
    let host = tackroom::Host::builder().home(&room.home).build().unwrap();
    assert_eq!(host.reload().await, [""; 0]);
    assert_eq!(host.run(room.request("second", "s", "hi")).await.text, "first");
    host.shutdown().await;
}

#[test]
fn a_folders_pin_covers_every_file() {
    let room = Room::new();
    let folder = bundle(&room, "vendor", "libengine.so.1");
    let script = folder.join("lib.py");
    fs::write(&script, "print(1)").unwrap();
    let pin = inspect(&room, "vendor")["sha256"].clone();
    room.entry("vendor", json!({ "sha256": pin }));
    assert_eq!(room.prompt("vendor", "hi").text(), "vendor");

    let changes: [&dyn Fn(); 4] = [
        &|| fs::write(&script, "print(2)").unwrap(),
        &|| fs::remove_file(&script).unwrap(),
        &|| fs::rename(&script, folder.join("lib/lib.py")).unwrap(),
        &|| drop(engine(&folder.join("lib"), "libengine.so.1", "changed")),
    ];
    for change in changes {
        assert_eq!(room.listed("plugin.so")["state"], "loaded");
        change();
        assert_refused(&room.listed("plugin.so"), "hash_mismatch", &[pin.as_str().unwrap()]);
        let _ = fs::remove_file(folder.join("lib/lib.py"));
        fs::write(&script, "print(1)").unwrap();
    }
}

#[test]
fn a_pin_of_a_folders_library_alone_is_refused_with_the_value_that_the_manual_computes() {
    let room = Room::new();
    let folder = bundle(&room, "vendor", "libengine.so.1");
    fs::create_dir(folder.join(".git")).unwrap();
    for name in ["lib.py", "lib-2", "Zebra", "two\nlines", ".hidden", ".git/HEAD"] {
        fs::write(folder.join(name), name).unwrap();
    }
    let manual = fs::read_to_string(checkout().join("docs/reference/plugins.md")).unwrap();
    let recipe = manual.lines().find(|line| line.starts_with("find -L")).unwrap();
    let printed = Command::new("sh").args(["-c", recipe]).current_dir(&folder).output().unwrap();
    let pin = String::from_utf8(printed.stdout[..64].to_vec()).unwrap();

    let earlier = hex::encode(Sha256::digest(fs::read(folder.join("plugin.so")).unwrap()));
    room.entry("vendor", json!({ "sha256": earlier }));
    let paste = format!("sha256: \"{pin}\"");
    assert_refused(&room.listed("plugin.so"), "hash_mismatch", &[&paste]);
    assert_eq!(inspect(&room, "vendor")["sha256"], pin);
    let install = ["plugins", "install", folder.to_str().unwrap(), "--json"];
    assert!(room.tackroom(&install).fails_with("hash_mismatch").contains(&paste));

    room.entry("vendor", json!({ "sha256": pin }));
    assert_eq!(room.tackroom(&install).ok().json()["sha256"], pin);
    assert_eq!(room.prompt("vendor", "hi").text(), "vendor");
}
