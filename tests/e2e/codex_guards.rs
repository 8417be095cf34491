//! Guards on Codex's own tools.

use std::fs;

use crate::support::agent_hooks::*;
use crate::support::codex::*;
use crate::support::model::Reply;
use crate::support::*;

const MODEL: &str = "local/gpt-5.5";

fn guard(room: &mut CodexRoom) {
    let rules = json!([
        { "when": "forbidden", "then": { "deny": "HOUSE-RULE" } },
        { "when": "broken", "then": "fail" },
        { "when": "swapped", "then": { "rewrite": { "cmd": "true" } } },
        { "when": "sensitive", "then": { "ask": "LOOK-TWICE" } },
    ]);
    room.set("plugins.entries.hooks", hooks_entry(room, json!({ "guards": [rules] })));
}

fn script(room: &CodexRoom, calls: impl IntoIterator<Item = Reply>) {
    room.model.add(calls.into_iter().chain([Reply::text("Done.")]));
}

fn offered<const N: usize>(room: &CodexRoom, names: [&str; N]) -> [bool; N] {
    let tools = room.last_request().body["tools"].as_array().cloned().unwrap();
    names.map(|name| tools.iter().any(|it| it["name"] == name || it["type"] == name))
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn without_a_sandbox_guards_see_each_command_and_patch_and_all_else_is_off() {
    let mut room = CodexRoom::new(NEWEST, []);
    room.set("agents.defaults.sandbox.mode", json!("off"));
    room.set("tools.approval", json!("allow"));
    room.write("forbidden", "FILE-TEXT");
    let own = format!(
        "[mcp_servers.own]\ncommand = 'touch'\nargs = [{}]",
        json!(room.workspace.join("served"))
    );
    fs::write(room.codex_home().join("config.toml"), own).unwrap();
    guard(&mut room);
    let calls = [
        shell("cat forbidden"),
        shell("touch broken"),
        shell("touch swapped"),
        freeform("apply_patch", &patch("forbidden-too")),
        shell("touch ran"),
        freeform("apply_patch", &patch("patched")),
        Reply::call("exec_command", json!({ "cmd": "sh", "tty": true })),
    ];
    script(&room, calls);
    assert_eq!(room.say(MODEL, "Go", &[]).json()["text"], "Done.");
    let texts = ["FILE-TEXT", "HOUSE-RULE", "TTY execution is disabled"];
    assert_eq!(counts(&room.last_request(), texts), [0, 2, 1]);
    let files = ["broken", "swapped", "forbidden-too", "served", "ran", "patched"];
    assert_eq!(files.map(|it| room.read(it).is_some()), [false, false, false, false, true, true]);
    assert_eq!(offered(&room, ["view_image", "web_search", "spawn_agent"]), [false; 3]);
    let seen = guarded_calls(&room);
    assert!(seen.iter().all(|it| it["native"] == true && it["canRewrite"] == false), "{seen:?}");
    assert_eq!([&seen[0]["tool"], &seen[5]["tool"]], ["exec_command", "apply_patch"]);
    assert_eq!(seen[0]["args"]["workdir"], json!(room.workspace));
    assert_eq!(seen[5]["args"]["changes"][0]["path"], json!(room.workspace.join("patched")));

    println!("A model that calls tools from code is held back in the same way.");
    let code = |file| format!("await tools.exec_command({{ cmd: 'touch {file}', login: false }})");
    let listing = "await tools.list_mcp_resources({})".to_owned();
    script(&room, [code("forbidden-2"), code("ran-2"), listing].map(|it| freeform("exec", &it)));
    assert_eq!(room.say("local/gpt-6.3-astra", "Go", &[]).json()["text"], "Done.");
    assert_eq!(["forbidden-2", "ran-2"].map(|it| room.read(it).is_some()), [false, true]);

    println!("Codex does not ask about a command that its rules allow.");
    fs::create_dir_all(room.codex_home().join("rules")).unwrap();
    let rule = "prefix_rule(pattern = ['cat'], decision = 'allow')";
    fs::write(room.codex_home().join("rules/default.rules"), rule).unwrap();
    script(&room, []);
    room.say(MODEL, "Go", &[]).ok();
    assert_eq!(offered(&room, ["exec_command", "host_exec"]), [false, true]);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_call_that_repeats_an_id_is_not_allowed_under_the_description_of_another() {
    let mut room = CodexRoom::new(NEWEST, []);
    room.model = room.model.unchecked();
    room.set("agents.defaults.sandbox.mode", json!("off"));
    let rules = json!([
        { "when": "forbidden", "then": { "deny": "HOUSE-RULE" } },
        { "when": "touch", "then": "hang" },
    ]);
    room.set("plugins.entries.hooks", hooks_entry(&room, json!({ "guards": [rules] })));
    let files = ["first", "second", "forbidden", "last"];
    let adding = |file| {
        let (kind, input) = ("custom_tool_call", patch(file));
        json!({ "type": kind, "call_id": "same", "name": "apply_patch", "input": input })
    };
    script(&room, files.map(|file| Reply::default().item(adding(file))));
    room.say(MODEL, "Go", &["--yes"]).ok();
    assert_eq!(files.map(|it| room.read(it).is_some()), [true, true, false, true]);

    println!("Two calls at once fail the turn, because Codex would mix up their answers.");
    let other = json!({ "cmd": "touch two", "login": false });
    let both = shell("touch one").with_id("twin").and_call("exec_command", other).with_id("twin");
    script(&room, [both]);
    let message = room.say(MODEL, "Go", &["--yes"]).fails_with("harness_failure");
    assert!(message.contains("two calls at once"), "{message}");
    assert_eq!([room.read("one"), room.read("two")], [None, None]);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_tool_that_changes_codexs_settings_is_off_under_a_guard() {
    let mut room = CodexRoom::new(NEWEST, []);
    room.set("agents.defaults.sandbox.mode", json!("off"));
    fs::write(room.codex_home().join("config.toml"), "features.config_tools = true").unwrap();
    let listed = |room: &CodexRoom, session| {
        script(room, [freeform("exec", "text(ALL_TOOLS.map(it => 'HAS-' + it.name).join())")]);
        room.tackroom(&["run", "Go", "-m", "local/gpt-6.3-astra", "--session", session]).ok();
        counts(&room.last_request(), ["HAS-apply_patch", "HAS-codex_settings__update"])
    };
    assert_eq!(listed(&room, "unguarded"), [1, 1]);
    guard(&mut room);
    assert_eq!(listed(&room, "guarded"), [1, 0]);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn an_approval_for_a_guard_does_not_let_a_command_leave_the_sandbox() {
    let mut room = CodexRoom::new(NEWEST, []);
    room.set("plugins.entries.hooks", hooks_entry(&room, json!({})));
    let server = room.serve(&[]);
    script(&room, []);
    approvals(&server, MODEL, &[]);
    assert_eq!(offered(&room, ["exec_command", "view_image"]), [true, true]);

    guard(&mut room);
    server.post("/api/reload", json!({})).is(200);
    let leaving = json!({ "cmd": "touch ~/sensitive", "sandbox_permissions": "require_escalated" });
    script(
        &room,
        [shell("touch plain"), shell("touch sensitive"), Reply::call("exec_command", leaving)],
    );
    let asked = approvals(&server, MODEL, &[true, true, true, false]);
    let has = |text| Vec::from_iter(asked.iter().map(|it| it.contains(text)));
    assert_eq!(has("LOOK-TWICE"), [false, true, true, false]);
    assert_eq!(has("outside the sandbox"), [false, false, false, true]);
    let files = ["plain", "sensitive", "../sensitive"];
    assert_eq!(files.map(|it| room.read(it).is_some()), [true, true, false]);
    assert_eq!(offered(&room, ["exec_command", "view_image"]), [true, false]);
    server.stop();
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_hosts_tools_stand_in_where_codex_cannot_be_made_to_ask() {
    for (version, sandbox) in [(OLDEST, "off"), (NEWEST, "workspace-write")] {
        let mut room = CodexRoom::new(version, []);
        room.set("agents.defaults.sandbox", json!({ "mode": sandbox, "network": true }));
        guard(&mut room);
        script(&room, [shell("touch ran"), freeform("apply_patch", &patch("patched"))]);
        room.say(MODEL, "Go", &["--yes"]);
        assert_eq!(
            offered(&room, ["exec_command", "web_search", "host_exec"]),
            [false, false, true]
        );
        assert_eq!([room.read("ran"), room.read("patched")], [None, None]);
    }
}
