//! The home, the configuration file and the keys in it.

mod policy;
mod secrets;

use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use crate::support::*;

#[test]
fn all_mistakes_come_at_once_with_file_place_and_remedy() {
    let room = Room::new();
    for instructions in ["plain", "a\u{2028}b\u{2029}c"] {
        let text = format!(
            "\u{feff}{{ // notes\r\n  agents: {{ defaults: {{ instructions: '{instructions}',\r\n    \
             modle: 'a/b' }} }},\r\n  tools: {{ approval: 'never' }},\r\n}}"
        );
        room.write("mine.json", text);
        let json = room.tackroom(&["run", "hi", "--config", "mine.json", "--json"]).exits(2);
        let message = json.fails_with("invalid_config");
        for part in ["mine.json:3:5: agents.defaults.modle", "`model`", "mine.json:4:12", "allow"] {
            assert!(message.contains(part), "no {part} in {message}");
        }
        let plain = room.tackroom(&["status", "--config", "mine.json"]).exits(2);
        assert!(plain.stdout.is_empty() && plain.stderr.contains(&message), "{plain:?}");
    }
}

#[test]
fn a_named_configuration_must_exist() {
    let ran = Room::new().tackroom(&["models", "--config", "absent.json", "--json"]);
    assert!(ran.exits(2).fails_with("invalid_config").contains("absent.json"));
}

#[test]
fn the_first_turn_creates_a_private_home() {
    let mut room = Room::scripted();
    room.set_env("TACKROOM_HOME", "");
    let plugins = room.home.join("plugins");
    room.play(json!([{ "text": "hi" }]), &["--plugin-dir", plugins.to_str().unwrap()]).ok();
    for path in [".tackroom", ".tackroom/sessions", ".tackroom/sessions/sessions.db"] {
        let mode = fs::metadata(room.scratch.path().join(path)).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{path}");
    }
}

#[test]
fn a_configured_key_appears_in_no_output_log_or_stored_file() {
    let keys = ["made-up-literal-key", "made-up-variable-key", "made-up-default-key"];
    let mut room = Room::scripted();
    room.set_env("TACKROOM_LOG", "trace");
    room.set_env("ACME_KEY", keys[1]);
    room.set_env("OPENAI_API_KEY", keys[2]);
    room.configure(json!({ "models": { "providers": {
        "script": { "apiKey": keys[0] },
        "acme": { "headers": { "x-key": "${ACME_KEY}" } },
    } } }));
    room.write(".env", keys.join(" "));
    let steps = json!([
        { "tool": "read", "args": { "path": ".env" } },
        { "tool": "read", "args": { "path": keys[1] }, "quiet": true },
        { "reasoning": keys[2] },
        { "text": " made-up-lit" },
        { "text": "eral-key" },
    ]);

    let turn = room.start(steps, &["--events", "--session", "s"]).wait().ok();
    assert_eq!(turn.lines().last().unwrap()["text"], ["[REDACTED]"; 4].join(" "));
    let others = [&["status", "-m", "script/any"][..], &["models"], &["sessions", "show", "s"]];
    let others = others.map(|arguments| room.tackroom(&[arguments, &["--json"]].concat()).ok());
    let shown = format!("{turn:?}{others:?}");
    assert!(room.stores("[REDACTED]"));
    for key in keys {
        assert!(!shown.contains(key) && !room.stores(key), "{key}: {shown}");
    }
}

#[test]
fn a_server_entry_from_another_programs_file_reads_its_variables() {
    let mut room = Room::scripted();
    room.set_env("GIVEN", "north");
    let mut server = crate::mcp::fake(&room, "log", &["--drills"]);
    server["env"]["REGION"] = "${env:GIVEN}-${ABSENT:-by}-${GIVEN:-south}".into();
    room.configure(crate::mcp::allowing(json!({ "a": server })));
    let told = room.play(crate::mcp::call("a__environment", json!({})), &[]).text();
    assert_eq!(serde_json::from_str::<Value>(&told).unwrap()["REGION"], "north-by-north");
}

#[test]
fn each_of_three_thousand_models_is_listed_with_its_own_policy() {
    let room = Room::scripted();
    let runtime = |index| if index % 2 == 0 { "builtin" } else { "" };
    let model =
        |index| json!({ "id": format!("m{index:04}"), "agentRuntime": { "id": runtime(index) } });
    let models: Vec<_> = (0..3000).rev().map(model).collect();
    room.configure(json!({ "models": { "providers": { "script": { "models": models } } } }));
    let report = room.tackroom(&["models", "--all", "--json"]).ok().json();
    let listed = report["models"].as_array().unwrap().iter();
    let listed = listed.filter(|it| it["model"].as_str().unwrap().starts_with("script/m"));
    let harnesses: Vec<_> = listed.map(|it| it["harness"].as_str().unwrap()).collect();
    assert_eq!(harnesses, ["builtin", "script"].repeat(1500));
}
