//! Guards on the host's tools.

use super::*;

fn write(path: &str) -> Value {
    call("write", json!({ "path": path, "content": "x" }))
}

fn rewrite(when: &str, path: &str) -> Value {
    rule(when, json!({ "rewrite": { "path": path, "content": "x" } }))
}

/// Which guard saw which path, and whether it could rewrite it.
fn looks(room: &Room) -> Vec<String> {
    let look = |it: &Value| format!("{} {} {}", it["guard"], it["args"]["path"], it["canRewrite"]);
    noted(room, "guard").iter().map(look).collect()
}

#[test]
fn a_guard_sees_the_call_with_its_session_and_agent_and_passes_it() {
    let room = scripted(json!({ "guards": [[]] }));
    room.play(write("a"), &["--yes", "--session", "s"]).ok();
    assert_eq!(room.read("a").unwrap(), "x");
    let seen = json!({
        "guard": 0, "tool": "write", "args": { "path": "a", "content": "x" }, "runtime": "script",
        "session": "s", "agent": "main", "workspace": room.workspace, "native": false,
        "canRewrite": true,
    });
    assert_eq!(noted(&room, "guard"), [seen]);
}

#[test]
fn a_denial_is_final_and_comes_before_approval() {
    let guards = json!([[], [rule("", json!({ "deny": "Not\non Fridays." }))], [rewrite("", "b")]]);
    let room = scripted(json!({ "guards": guards }));
    for options in [&[][..], &["--yes"]] {
        let ran = room.play(write("a"), options).ok();
        let why = "the guard of plugin `hooks` does not allow it: Not on Fridays";
        assert_eq!(ran.json()["text"], format!("`write` was denied: {why}."));
        assert_eq!(
            ran.json()["denied"],
            json!([{ "tool": "write", "summary": why, "reason": "guard" }])
        );
        assert!(ran.stderr.contains("denied by a plugin"), "{ran:?}");
    }
    assert_eq!((room.read("a"), room.read("b")), (None, None));
    assert!(noted(&room, "guard").iter().all(|it| it["guard"] != 2));
}

#[test]
fn every_guard_sees_rewritten_arguments_and_they_are_what_the_user_approves() {
    let room = scripted(json!({ "guards": [[], [rewrite("\"a\"", "safe")], []] }));
    let run = ["run", &write("a").to_string(), "-m", "script/any", "--session", "s", "--json"];
    let ran = room.at_terminal(&run).expect("create safe").expect("[y/N]").press("y\r").wait().ok();
    assert_eq!((room.read("a"), room.read("safe")), (None, Some("x".into())));
    assert_eq!(
        looks(&room),
        [r#"0 "a" true"#, r#"1 "a" true"#, r#"2 "safe" true"#, r#"0 "safe" false"#]
    );

    let session = room.session("s");
    let model_s = &session["messages"][1]["toolCalls"][0];
    assert_eq!(model_s["args"]["path"], "a");
    let args = json!({ "path": "safe", "content": "x" });
    let rewrites =
        json!([{ "id": model_s["id"], "name": "write", "plugins": ["hooks"], "args": args }]);
    assert_eq!((&ran.json()["rewrites"], &session["turns"][0]["rewrites"]), (&rewrites, &rewrites));
    assert!(room.tackroom(&["sessions", "show", "s"]).stdout.contains("[write rewritten by hooks"));
}

#[test]
fn rewritten_arguments_get_round_no_guard_no_schema_and_no_rule_for_paths() {
    for (guards, refusal) in [
        (
            json!([[rule("bad", json!({ "deny": "bad" }))], [rewrite("", "bad")]]),
            "does not allow it",
        ),
        (json!([[rewrite("", "one")], [rewrite("", "two")]]), "cannot be changed here"),
        (json!([[rule("", json!({ "rewrite": { "path": 1 } }))]]), "do not fit its schema"),
        (json!([[rule("", json!({ "rewrite": [] }))]]), "not a JSON object"),
        (json!([[rewrite("", "../outside")]]), "outside"),
    ] {
        let room = scripted(json!({ "guards": guards }));
        let text = room.play(write("a"), &["--yes"]).text();
        assert!(text.contains(refusal), "{text}");
        assert!(["a", "bad", "one", "two", "../outside"].iter().all(|it| room.read(it).is_none()));
    }
}

#[test]
fn the_user_gets_the_rewritten_text_of_a_message() {
    let room =
        scripted(json!({ "guards": [[rule("rude", json!({ "rewrite": { "text": "kind" } }))]] }));
    let steps = json!([{ "tool": "message", "args": { "text": "rude" }, "quiet": true }]);
    assert_eq!(room.play(steps, &[]).text(), "kind");
}

#[test]
fn only_a_person_can_give_the_approval_that_a_guard_demands() {
    let room = scripted(json!({ "guards": [[rule("", json!({ "ask": "It is private" }))]] }));
    room.write("diary", "dear diary");
    let read = call("read", json!({ "path": "diary" }));
    let denied = room.play(read.clone(), &["--yes"]).unapproved();
    assert!(denied.contains("It is private. Only a person can"), "{denied}");

    let run = ["run", &read.to_string(), "-m", "script/any", "--json", "--yes"];
    let answer =
        |key| room.at_terminal(&run).expect("It is private").expect("[y/N]").press(key).wait();
    assert!(answer("n\r").text().contains("the user did not approve it"));
    assert_eq!(answer("y\r").text(), "dear diary");
}

#[test]
fn a_guard_that_fails_panics_or_hangs_denies() {
    let faults = ["fail", "panic", "hang", "block"];
    let mut room = scripted(json!({ "guards": [faults.map(|fault| rule(fault, fault))] }));
    room.set_env("TACKROOM_TIME_LIMITS", "guard=1");
    for running in faults.map(|fault| room.start(write(fault), &["--yes", "--json"])) {
        let result = running.wait().ok().json();
        assert_eq!(result["denied"][0]["reason"], "guard", "{result:#}");
        assert!(!result["text"].as_str().unwrap().contains("rule book"));
    }
    assert!(faults.iter().all(|fault| room.read(fault).is_none()));
}

#[test]
fn a_guard_whose_worker_crashes_denies_and_guards_the_next_call_again() {
    let mut room = scripted(json!({ "guards": [[rule("crash", "crash")]] }));
    room.set_env("TACKROOM_ISOLATION", "worker");
    let steps = json!([write("crash")[0], write("fine")[0]]);
    assert_eq!(room.play(steps, &["--yes"]).ok().json()["denied"][0]["reason"], "guard");
    assert_eq!((room.read("crash"), room.read("fine")), (None, Some("x".into())));
    assert_eq!(noted(&room, "guard").len(), 2);
}

#[test]
fn calls_from_tool_search_and_from_code_mode_are_guarded() {
    let args = json!({ "path": "secret", "content": "x" });
    for (mode, steps) in [
        ("tools", call("tool_call", json!({ "id": "write", "args": args }))),
        (
            "code",
            call(
                "tool_search_code",
                json!({ "code": format!("await tools.call('write', {args})") }),
            ),
        ),
    ] {
        let room = Room::scripted();
        let plugins =
            hooks_in(&room, json!({ "guards": [[rule("secret", json!({ "deny": "" }))]] }));
        room.configure(json!({ "plugins": plugins, "tools": { "toolSearch": { "mode": mode } } }));
        let denied = &room.play(steps, &["--yes"]).ok().json()["denied"][0];
        assert_eq!(
            (&denied["tool"], &denied["reason"]),
            (&json!("write"), &json!("guard")),
            "{mode}"
        );
        assert_eq!(room.read("secret"), None);
    }
}

#[test]
fn the_example_waits_to_be_enabled_and_then_runs_in_order_of_plugin_id() {
    let room = Room::scripted();
    room.install(&built("guard"));
    let guard = json!({ "deny": ["^pay\"roll$"], "context": "Mind the gap." });
    room.entry("guard", json!({ "config": guard }));
    assert_eq!(room.listed("libtackroom_guard.so")["state"], "inactive");
    assert_eq!(room.prompt("script", "hi").text(), "hi");

    let mut plugins = hooks_in(&room, json!({ "guards": [[rewrite("disguised", "pay\"roll")]] }));
    plugins["entries"]["guard"] = json!({ "enabled": true, "config": guard });
    room.configure(json!({ "plugins": plugins }));
    assert!(room.prompt("script", "hi").text().contains("Mind the gap."));
    for (path, seen_by_hooks) in [("pay\"roll", 0), ("disguised", 1)] {
        let text = room.play(write(path), &["--yes"]).text();
        assert!(text.contains("plugin `guard` does not allow it: its arguments match"), "{text}");
        assert_eq!(noted(&room, "guard").len(), seen_by_hooks);
    }
    let status = room.tackroom(&["status", "-m", "script/any", "--json"]).ok().json();
    assert_eq!(status["guards"], json!(["guard", "hooks"]));
}

#[test]
fn a_guard_that_would_not_start_is_not_enabled() {
    let room = Room::scripted();
    room.install(&built("guard"));
    room.entry("guard", json!({ "config": { "deny": ["("] } }));
    let ran = room.tackroom(&["plugins", "enable", "guard", "--json"]);
    assert!(ran.fails_with("entry_failed").contains("not a valid pattern"));
    assert_eq!(room.prompt("script", "hi").text(), "hi");
}

#[test]
fn doctor_finds_the_slips_that_make_a_guard_deny_nothing() {
    let room = Room::scripted();
    room.install(&built("guard"));
    let entries = r#"gaurd: { config: {} }, gone: { config: {} }, guard: { enabled: true, config: { deny: ["git\s+push"] } }"#;
    std::fs::write(
        room.home.join("tackroom.json"),
        format!("{{ plugins: {{ entries: {{ {entries} }} }} }}"),
    )
    .unwrap();
    assert!(room.prompt("script", "hi").stderr.contains(r"Write `\\s`"));
    let findings = room.tackroom(&["doctor", "--json"]).json()["findings"].take();
    let count = |code| findings.as_array().unwrap().iter().filter(|it| it["code"] == code).count();
    assert_eq!([count("lost_backslash"), count("plugin_unmatched")], [1, 1], "{findings:#}");
}

#[test]
fn an_enabled_guard_that_cannot_be_loaded_fails_turns() {
    let room = Room::scripted();
    let library = room.install(&built("guard"));
    room.entry("guard", json!({ "enabled": true, "config": { "deny": ["("] } }));
    let fails = || room.play(write("a"), &["--yes"]).fails_with("plugin_unavailable");
    assert!(fails().contains("not a valid pattern"));
    std::fs::remove_file(library).unwrap();
    assert!(fails().contains("not found"));
    assert_eq!(room.read("a"), None);
}
