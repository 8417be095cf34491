//! Middleware from real libraries, and the rules that keep a result from going round it.

use crate::support::*;

const SECRET: &str = "raw-output";

fn read(path: &str) -> Value {
    json!([{ "tool": "read", "args": { "path": path } }])
}

/// Reads a file for each fault, whose first word makes `plugin`'s middleware commit it.
fn assert_withheld(room: &Room, plugin: &str, faults: &[&str]) {
    let start = |fault: &&str| {
        room.write(fault, format!("{fault} {SECRET}"));
        room.spawn(&["run", &read(fault).to_string(), "--model", "script/any", "--events"])
    };
    for running in faults.iter().map(start).collect::<Vec<_>>() {
        let ran = running.wait().ok();
        assert!(ran.stdout.contains(&format!("withheld: the middleware of plugin `{plugin}`")));
        assert!(!ran.stdout.contains(SECRET) && !ran.stderr.contains(SECRET), "{ran:#?}");
    }
    assert!(!room.stores(SECRET));
}

#[test]
fn middleware_that_fails_panics_or_hangs_gives_an_error_and_never_the_output() {
    let mut room = Room::scripted().with_probe();
    room.set_env("TACKROOM_TIME_LIMITS", "middleware=2");
    let faults = ["fail", "panic", "panic-later", "panic-quoting", "hang", "block"];
    assert_withheld(&room, "probe", &faults);
}

#[test]
fn middleware_that_answers_with_a_malformed_value_gives_an_error_and_never_the_output() {
    let room = Room::scripted();
    room.drill("x.so", &["ID=x", "FILTERS=script"]);
    room.entry("x", json!({ "enabled": true }));
    assert_withheld(&room, "x", &["utf8", "json", "null", "nothing", "status"]);
}

#[test]
fn a_large_and_unusual_result_passes_unchanged_middleware_untouched() {
    let room = Room::scripted().with_probe();
    let content = "<\0\u{1b}[0m\r\n\u{2028}\u{feff}\"\\ 🐎 e\u{301}>".repeat(1500);
    room.write("odd", &content);
    assert!(room.play(read("odd"), &[]).text() == content);
    assert_eq!(room.journal()[0]["bytes"], content.len());
}

#[test]
fn middleware_masks_each_result_once_under_every_harness_and_leaves_the_arguments_alone() {
    let args = json!({ "text": "2retnuh" });
    let steps = json!([{ "tool": "mirror", "args": args }]).to_string();
    let call = json!({ "name": "mirror", "args": args }).to_string();
    for (harness, prompt) in [("script", &*steps), ("probe", "tool 2retnuh"), ("threaded", &call)] {
        let room = Room::scripted().with_probe();
        if harness == "threaded" {
            compile_c("tests/plugins/threaded.c", &room.home.join("plugins/threaded.so"), &[]);
        }
        let result = room.prompt(harness, prompt).ok().json();
        assert!(result["text"].as_str().unwrap().contains("***"), "{result:#}");

        let journal = room.journal();
        let filtered: Vec<_> = journal.iter().filter_map(|line| line.get("filtered")).collect();
        let call_id = &room.session("s")["messages"][2]["toolCallId"];
        assert_eq!(filtered, [&json!([harness, "s", result["run"], call_id])]);
        assert_eq!(journal[0], json!({ "executed": args }));
        assert!(room.stores("2retnuh") && !room.stores("hunter2"));
    }
}

#[test]
fn installed_middleware_runs_only_once_it_is_enabled_and_only_for_its_runtimes() {
    let room = Room::scripted();
    room.write("file", "status");
    room.drill("x.so", &["ID=x", "FILTERS=script"]);
    let row = room.listed("x.so");
    assert_eq!(row["state"], "inactive");
    assert!(row["reason"].as_str().unwrap().contains("tackroom plugins enable x"));
    assert_eq!(room.play(read("file"), &[]).text(), "status");

    room.entry("x", json!({ "enabled": true }));
    assert!(room.play(read("file"), &[]).text().contains("withheld"));
    room.drill("x.so", &["ID=x", "FILTERS=codex"]);
    assert_eq!(room.play(read("file"), &[]).text(), "status");
}

#[test]
fn an_enabled_plugin_that_is_unavailable_fails_turns_unless_it_is_known_to_filter_none() {
    let room = Room::scripted();
    room.entry("x", json!({ "enabled": true }));
    let fails =
        || assert!(room.prompt("script", "hi").fails_with("plugin_unavailable").contains("\"x\""));
    fails();
    std::fs::write(room.home.join("plugins/x.so"), "damaged").unwrap();
    fails();
    for broken in ["REFUSES", "IMPORTS", "ABI=2.0"] {
        room.drill("x.so", &["ID=x", "FILTERS=script", broken]);
        fails();
    }
    for harmless in [&["ID=x", "REFUSES"][..], &["ID=x", "REFUSES", "FILTERS=codex"]] {
        room.drill("x.so", harmless);
        assert_eq!(room.prompt("script", "hi").text(), "hi");
    }
}

/// Leaves the probe's turns unrestricted, and then restricts them in each way.
fn with_each_restriction(native_tools: &str, check: impl Fn(&Room, bool)) {
    let room = Room::new().with_probe();
    let config = json!({ "nativeTools": native_tools });
    for (entry, tools, restricted) in [
        (json!({ "config": config }), json!({}), false),
        (json!({ "config": config, "enabled": true }), json!({}), true),
        (json!({ "config": config }), json!({ "deny": ["write"] }), true),
        (json!({ "config": config }), json!({ "allow": ["read"] }), true),
    ] {
        room.configure(json!({ "plugins": { "entries": { "probe": entry } }, "tools": tools }));
        check(&room, restricted);
    }
}

#[test]
fn a_harness_that_cannot_turn_its_tools_off_is_refused_a_restricted_turn() {
    with_each_restriction("always", |room, restricted| {
        let ran = room.prompt("probe", "native");
        if restricted {
            assert!(
                ran.fails_with("harness_unsupported").contains("cannot turn its own tools off")
            );
            assert_eq!(ran.json()["attempts"], json!([]));
        } else {
            assert_eq!(ran.text(), "unfiltered");
        }
    });
}

#[test]
fn a_switchable_harness_is_told_to_turn_its_tools_off_in_a_restricted_turn() {
    with_each_restriction("switchable", |room, restricted| {
        assert_eq!(room.prompt("probe", "native-allowed").text(), (!restricted).to_string());
    });
}

#[test]
fn a_harness_that_runs_its_own_tool_all_the_same_fails_and_the_output_goes_nowhere() {
    let room = Room::new().with_probe();
    room.enable_probe(json!({ "nativeTools": "switchable" }));
    let ran = room.prompt("probe", "native");
    assert!(ran.fails_with("harness_failure").contains("shell"));
    assert!(!ran.stdout.contains("unfiltered") && !room.stores("unfiltered"));
}
