//! `plugins install`, `remove`, `enable` and `disable`.

use std::fs;

use crate::check::{broken, fault, ids};
use crate::support::*;

fn plugins(room: &Room, arguments: &[&str]) -> Ran {
    room.tackroom(&[&["plugins", "--json"], arguments].concat())
}

/// Everything in the plugin folder, hidden names too.
fn folder(room: &Room) -> Vec<String> {
    let entries = fs::read_dir(room.home.join("plugins")).unwrap().flatten();
    let mut names: Vec<_> = entries.map(|it| it.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn version(room: &Room, file: &str, version: &str) {
    fs::create_dir_all(room.workspace.join(file).parent().unwrap()).unwrap();
    broken(room, file, &[&format!("VERSION=\"{version}\"")]);
}

#[test]
fn an_installed_harness_runs_at_once_in_a_new_home_and_can_be_removed() {
    let room = Room::new();
    fs::remove_dir_all(&room.home).unwrap();
    compile_c("examples/c/harness.c", &room.workspace.join("download"), &[]);
    let installed = plugins(&room, &["install", "download"]).ok().json();
    assert_eq!(
        (&installed["id"], folder(&room)),
        (&json!("c-harness"), vec!["c-harness.so".into()])
    );
    assert_eq!(room.prompt("c", "hello").text(), "HELLO");

    plugins(&room, &["remove", "C-Harness"]).ok();
    assert_eq!(folder(&room), [""; 0]);
    plugins(&room, &["remove", "c-harness"]).exits(1).fails_with("plugin_not_found");
}

#[test]
fn a_new_version_replaces_all_with_its_id_whatever_their_names_and_no_other() {
    let room = Room::new();
    version(&room, "libold.so", "1.0.0");
    let old = room.install(&room.workspace.join("libold.so"));
    fs::hard_link(&old, old.with_file_name("libtwin.so")).unwrap();
    room.drill("libnew.so", &[]);

    version(&room, "libnew.so", "2.0.0");
    let installed = plugins(&room, &["install", "libnew.so"]).ok().json();
    assert_eq!(installed["replaced"].as_array().unwrap().len(), 2);
    assert!(installed["notes"][0].as_str().unwrap().contains("plugins enable broken"));
    assert_eq!(folder(&room), ["broken.so", "libnew.so"]);

    for (number, data) in [("3.0.0", "first"), ("4.0.0", "second")] {
        version(&room, "vendor/libv.so", number);
        room.write(&format!("vendor/{data}"), data);
        plugins(&room, &["install", "vendor/"]).ok();
        fs::remove_dir_all(room.workspace.join("vendor")).unwrap();
        assert_eq!(folder(&room), ["libnew.so", "vendor"]);
        assert_eq!(fs::read_dir(room.home.join("plugins/vendor")).unwrap().count(), 2);
        assert_eq!(room.listed("vendor/libv.so")["version"], number);
    }
}

#[test]
fn an_install_that_fails_leaves_the_old_version_as_it_was() {
    let room = Room::new();
    version(&room, "libbroken.so", "1.0.0");
    let old = room.install(&room.workspace.join("libbroken.so"));
    let bytes = fs::read(&old).unwrap();

    broken(&room, "libbroken.so", &["VERSION=\"2.0.0\"", "FAULT=\"entry\""]);
    let message = plugins(&room, &["install", "libbroken.so"]).exits(1).fails_with("check_failed");
    assert!(message.contains("entry; nothing was installed"), "{message}");

    broken(&room, "libbroken.so", &["VERSION=\"2.0.0\"", r#"SCHEMA="{\"required\": [\"url\"]}""#]);
    room.entry("broken", json!({ "sha256": "0".repeat(64) }));
    plugins(&room, &["install", "libbroken.so"]).exits(1).fails_with("hash_mismatch");
    room.entry("broken", json!({ "config": { "address": "x" } }));
    plugins(&room, &["install", "libbroken.so"]).exits(1).fails_with("bad_config");
    assert_eq!(
        (folder(&room), fs::read(&old).unwrap() == bytes),
        (vec!["libbroken.so".into()], true)
    );

    room.configure(json!({}));
    let installed = plugins(&room, &["install", "libbroken.so"]).ok().json();
    assert!(installed["notes"].to_string().contains("needs a configuration"), "{installed:#}");
}

#[test]
fn an_install_runs_no_turn_tool_or_hook_unless_it_is_asked_to() {
    let room = Room::new();
    broken(&room, "libbroken.so", &[]);
    let crashes = fault("any-use");
    let install =
        |more: &[&str]| plugins(&room, &[&["install", "libbroken.so", &crashes], more].concat());

    let installed = install(&[]).ok().json();
    let checks = installed["checks"].as_array().unwrap();
    let streaming = checks.iter().find(|check| check["id"] == "streaming").unwrap();
    assert_eq!(streaming["skipKind"], "not_requested");
    for option in ["--run-turns", "--prompt=Hello", "--model=broken/any"] {
        let uses = ["attempt-completes", "steer", "middleware-verdict", "tool-calls", "agent-end"];
        assert_eq!(ids(&install(&[option]).exits(1).json(), "fail"), uses, "{option}");
    }
}

#[test]
fn enable_disable_and_remove_keep_the_comments_and_the_config() {
    let room = Room::new();
    compile_c("examples/c/middleware.c", &room.home.join("plugins/libdigits.so"), &[]);
    let file = room.home.join("tackroom.json");
    let text = "// mine\r\n{ plugins: { entries: { 'C-Middleware': { /* why */ config: { a: 1 }, }, }, }, }\r\n";
    fs::write(&file, text).unwrap();
    for (command, state) in [("enable", "loaded"), ("disable", "disabled"), ("enable", "loaded")] {
        plugins(&room, &[command, "c-middleware"]).ok();
        assert_eq!(room.listed("libdigits.so")["state"], state);
    }
    plugins(&room, &["remove", "c-middleware"]).ok();
    let left = fs::read_to_string(&file).unwrap();
    assert!(["// mine\r\n", "/* why */", "a: 1"].iter().all(|part| left.contains(part)), "{left}");
    assert!(!left.contains("enabled"), "{left}");
}

#[test]
fn a_removal_is_undone_if_the_configuration_cannot_be_changed() {
    let room = Room::new();
    compile_c("examples/c/middleware.c", &room.home.join("plugins/libdigits.so"), &[]);
    // The longest name that a file can have leaves no room for that of its backup.
    let name = "c".repeat(255);
    room.write(&name, "{ plugins: { entries: { 'c-middleware': { enabled: true } } } }");
    plugins(&room, &["remove", "c-middleware", "--config", &name])
        .fails_with("config_write_failure");
    assert_eq!(folder(&room), ["libdigits.so"]);
}

#[test]
fn what_cannot_be_changed_is_refused_with_the_remedy() {
    let room = Room::new();
    plugins(&room, &["enable", "redcat"]).exits(1).fails_with("plugin_not_found");
    let message = plugins(&room, &["remove", "redact"]).exits(1).fails_with("plugin_not_installed");
    assert!(message.contains("plugins disable redact"), "{message}");
    assert!(!room.home.join("tackroom.json").exists());

    room.configure(json!({ "plugins": { "deny": ["redact"] } }));
    assert!(plugins(&room, &["enable", "redact"]).fails_with("invalid_config").contains("deny"));
    room.entry("gone", json!({ "enabled": true }));
    plugins(&room, &["disable", "gone"]).ok();

    fs::write(room.home.join("plugins/junk.so"), "junk").unwrap();
    plugins(&room, &["enable", "junk.so"]).exits(1).fails_with("not_a_library");
    plugins(&room, &["remove", "junk.so"]).ok();
    assert_eq!(folder(&room), [""; 0]);
}

#[test]
fn a_line_break_in_a_note_starts_no_line_of_its_own() {
    let room = Room::new();
    let schema = json!({ "properties": { "a": { "const": 1 } }, "required": ["a\nInstalled it"] });
    let schema = format!("SCHEMA={:?}", schema.to_string());
    broken(&room, "lib\nInstalled it.so", &[&schema]);
    let printed = room.tackroom(&["plugins", "install", "lib\nInstalled it.so"]).ok().stdout;
    assert!(printed.contains("It needs a configuration"), "{printed}");
    assert!(!printed.contains("\nInstalled it"), "{printed}");
}
