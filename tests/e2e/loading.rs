//! Which libraries load, and what the operator is told about the rest.

#[cfg(target_os = "linux")]
mod folders;
#[cfg(target_os = "linux")]
mod mounts;

use std::fs;

use sha2::{Digest as _, Sha256};

use crate::support::*;

#[track_caller]
fn assert_refused(row: &Value, code: &str, mentions: &[&str]) {
    assert_eq!([&row["state"], &row["code"]], ["refused", code], "{row:#}");
    for word in mentions {
        assert!(row["reason"].as_str().unwrap().contains(word), "no {word:?} in {row:#}");
    }
}

#[test]
fn each_bad_file_is_refused_by_name_with_its_own_reason_and_the_good_plugin_serves() {
    let room = Room::new();
    let mut alien = fs::read(room.drill("good.so", &["ID=good", "ABI=1.7"])).unwrap();
    // The ELF header's machine becomes S/390.
    alien[18..20].copy_from_slice(&22u16.to_le_bytes());
    fs::write(room.home.join("plugins/alien.so"), alien).unwrap();
    fs::write(room.home.join("plugins/text.so"), "some notes").unwrap();
    compile_c("tests/plugins/helper.c", &room.home.join("plugins/plain.so"), &[]);
    room.drill("entryless.so", &["ID=a", "NO_ENTRY"]);
    room.drill("needy.so", &["ID=b", "IMPORTS"]);
    room.drill("garbled.so", &["ID=c", "VERSION=one"]);
    room.drill("future.so", &["ID=d", "ABI=2.0"]);

    for (file, code, mentions) in [
        ("text.so", "not_a_library", &[][..]),
        ("alien.so", "wrong_architecture", &[]),
        ("plain.so", "no_manifest", &[]),
        ("entryless.so", "missing_entry", &["tackroom_entry_drill"]),
        ("needy.so", "load_failed", &["drill_word"]),
        ("garbled.so", "bad_manifest", &["version"]),
        ("future.so", "abi_mismatch", &["ABI 2.0", "ABI 1.1"]),
    ] {
        assert_refused(&room.listed(file), code, mentions);
    }
    assert_eq!(room.prompt("good", "hi").text(), "good 1.0.0");
}

#[test]
fn the_higher_version_wins_a_harness_id_in_any_order_and_both_files_are_named() {
    for (old, new) in [("a.so", "z.so"), ("z.so", "a.so")] {
        let room = Room::new();
        room.drill(old, &["ID=old", "NAME=shared"]);
        room.drill(new, &["ID=new", "NAME=shared", "VERSION=1.1.0"]);
        assert_eq!(room.prompt("shared", "hi").text(), "new 1.1.0");
        assert_refused(&room.listed(old), "conflict", &[old, new]);
    }
}

#[test]
fn a_renamed_plugin_keeps_its_id_and_a_backup_is_not_loaded() {
    let room = Room::new();
    let library = room.drill("x.so", &["ID=mine"]);
    room.drill("x.so.bak", &["ID=mine", "VERSION=9.0.0", "MARK"]);
    assert_eq!(room.prompt("mine", "hi").text(), "mine 1.0.0");
    fs::rename(&library, library.with_file_name("y.so")).unwrap();
    assert_eq!(room.listed("y.so")["id"], "mine");
    assert_eq!(room.prompt("mine", "hi").text(), "mine 1.0.0");
    assert_eq!(room.read("loaded-mine"), None);
}

#[test]
fn a_plugin_that_is_shut_out_never_runs_its_constructor() {
    let room = Room::new();
    room.drill("x.so", &["ID=x", "MARK"]);
    for plugins in [
        json!({ "deny": ["x"], "allow": ["x"] }),
        json!({ "allow": ["redact"] }),
        json!({ "enabled": false }),
        json!({ "entries": { "x": { "enabled": false } } }),
    ] {
        room.configure(json!({ "plugins": plugins }));
        assert_eq!(room.listed("x.so")["state"], "disabled");
        room.tackroom(&["plugins", "inspect", "x"]).ok();
        room.prompt("x", "hi").fails_with("unknown_provider");
        assert_eq!(room.read("loaded-x"), None, "{plugins}");
    }
    room.configure(json!({}));
    room.prompt("x", "hi").ok();
    assert!(room.read("loaded-x").is_some());
}

#[test]
fn a_pin_lets_those_bytes_run_and_no_others() {
    let room = Room::new();
    let pin = hex::encode(Sha256::digest(fs::read(room.drill("x.so", &["ID=x"])).unwrap()));
    room.entry("x", json!({ "sha256": pin }));
    assert_eq!(room.prompt("x", "hi").text(), "x 1.0.0");
    room.drill("x.so", &["ID=x", "MARK"]);
    assert_refused(&room.listed("x.so"), "hash_mismatch", &[&pin]);
    assert_eq!(room.read("loaded-x"), None);
}

#[test]
fn a_config_that_does_not_fit_the_schema_is_refused_by_key() {
    let room = Room::new().with_probe();
    room.enable_probe(json!({ "nativeTools": "private-value" }));
    let message = room.prompt("probe", "hi").fails_with("plugin_unavailable");
    assert!(message.contains("nativeTools") && !message.contains("private-value"), "{message}");
}

#[test]
fn a_plugin_whose_start_fails_keeps_none_of_its_registrations() {
    let room = Room::new();
    room.drill("refuses.so", &["ID=refuses", "REFUSES"]);
    room.drill("sloppy.so", &["ID=sloppy", "BAD_TOOL"]);
    let probe = room.install(&built("probe"));
    room.entry("probe", json!({ "config": { "panicIn": "register" } }));

    assert_refused(&room.listed("refuses.so"), "entry_failed", &["no licence"]);
    assert_refused(&room.listed("sloppy.so"), "bad_registration", &["register_tool", "UTF-8"]);
    assert_refused(&room.listed(probe.to_str().unwrap()), "entry_failed", &["the probe panics"]);
    for provider in ["refuses", "sloppy", "probe"] {
        room.prompt(provider, "hi").fails_with("unknown_provider");
    }
}

#[test]
fn a_rust_plugin_whose_table_has_a_changed_signature_is_refused() {
    let room = Room::new();
    let library = room.install(&built("foreign"));
    assert_eq!(room.listed(library.to_str().unwrap())["state"], "loaded");
    room.entry("foreign", json!({ "config": { "changed": true } }));
    assert_refused(&room.listed(library.to_str().unwrap()), "layout_mismatch", &["cancel/1"]);
}

#[test]
fn a_folder_plugin_finds_its_own_libraries_through_origin() {
    let room = Room::new();
    let folder = room.home.join("plugins/vendor");
    fs::create_dir_all(folder.join("lib")).unwrap();
    compile_c("tests/plugins/helper.c", &folder.join("lib/libhelper.so"), &[]);
    let search = format!("-L{}", folder.join("lib").display());
    let flags = ["-DID=vendor", "-DIMPORTS", &search, "-lhelper", "-Wl,-rpath,$ORIGIN/lib"];
    compile_c("tests/plugins/drill.c", &folder.join("vendor.so"), &flags);
    assert_eq!(room.prompt("vendor", "hi").text(), "from the helper");

    fs::remove_file(folder.join("lib/libhelper.so")).unwrap();
    assert_refused(&room.listed("vendor.so"), "load_failed", &["libhelper.so"]);
}

#[test]
fn a_turn_ends_on_the_old_code_when_its_library_is_overwritten_and_the_next_runs_the_new() {
    let room = Room::new();
    let library = room.install(&built("probe"));
    let running = room.spawn(&["run", "await go", "--model", "probe/any"]);
    running.expect("waiting,");
    let newer = room.drill("newer.tmp", &["ID=probe", "VERSION=2.0.0"]);
    fs::write(library, fs::read(newer).unwrap()).unwrap();
    assert_eq!(room.prompt("probe", "hi").text(), "probe 2.0.0");
    room.write("go", "");
    assert_eq!(running.wait().ok().stdout.trim(), "waiting, released");
}

#[test]
fn list_and_inspect_describe_a_plugin_as_json() {
    let room = Room::new().with_probe();
    let details = room.tackroom(&["plugins", "inspect", "PROBE", "--json"]).ok().json();
    let file = details["file"].as_str().unwrap();
    assert_eq!(
        room.listed(file),
        json!({
            "id": "probe", "file": file, "version": env!("CARGO_PKG_VERSION"), "state": "loaded",
            "reason": null, "code": null,
        })
    );
    assert_eq!(details["sha256"], hex::encode(Sha256::digest(fs::read(file).unwrap())));
    assert_eq!(details["manifest"]["contracts"], json!({ "agentToolResultMiddleware": ["*"] }));
    assert_eq!(
        details["registrations"],
        json!({
            "harnesses": ["probe"], "providers": ["probe"], "tools": ["mirror"], "middleware": 1,
            "guards": 0, "promptHooks": 0, "hooks": 1,
        })
    );
    room.tackroom(&["plugins", "inspect", "absent", "--json"]).fails_with("plugin_not_found");
}

#[test]
fn a_manifest_cannot_steer_the_terminal_or_forge_a_line() {
    let room = Room::new();
    room.drill("x.so", &["ID=x", r#"DESCRIPTION="\\u001b[2Jhello\\nsha256  forged""#]);
    let shown = room.tackroom(&["plugins", "inspect", "x"]).ok().stdout;
    assert!(shown.contains("hello") && !shown.contains('\u{1b}'), "{shown:?}");
    assert_eq!(shown.lines().filter(|line| line.starts_with("sha256")).count(), 1, "{shown}");
}
