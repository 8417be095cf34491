//! A session store and a configuration of the first release, in today's host.

use std::fs;
use std::path::PathBuf;

use crate::frozen_abi::c_ledger;
use crate::support::*;

fn frozen(file: &str) -> PathBuf {
    checkout().join("tests/frozen").join(file)
}

fn with_store(room: &Room) -> PathBuf {
    let store = room.home.join("sessions/sessions.db");
    fs::create_dir(store.parent().unwrap()).unwrap();
    fs::write(&store, fs::read(frozen("store-1/sessions.db")).unwrap()).unwrap();
    store
}

/// Whether `today` says all that `then` did. It may have more fields.
fn keeps(today: &Value, then: &Value) -> bool {
    match (today, then) {
        (Value::Object(_), Value::Object(then)) => {
            then.iter().all(|(key, value)| keeps(&today[key], value))
        }
        (Value::Array(today), Value::Array(then)) => {
            today.len() == then.len() && today.iter().zip(then).all(|(a, b)| keeps(a, b))
        }
        _ => today == then,
    }
}

#[test]
fn the_first_store_is_read_whole() {
    let room = Room::new();
    with_store(&room);
    let exports = fs::read_to_string(frozen("store-1/exports.jsonl")).unwrap();
    let listed = room.tackroom(&["sessions", "list", "--json"]).ok().json();
    assert_eq!((listed.as_array().unwrap().len(), exports.lines().count()), (4, 4));
    for line in exports.lines() {
        let then: Value = serde_json::from_str(line).unwrap();
        let key = then["session"].as_str().or(then["session"]["key"].as_str()).unwrap();
        let today = room.tackroom(&["sessions", "export", key]).ok().json();
        assert!(keeps(&today, &then), "it was {then:#}\nand is {today:#}");
    }
    // The first was indexed by the host that wrote the store, and the second was not.
    for (word, session) in [("Lisbon", "rich"), ("marmalade", "killed")] {
        let found = room.tackroom(&["sessions", "search", word, "--json"]).ok().json();
        assert_eq!(found[0]["session"], session);
    }
}

#[test]
fn the_sessions_of_the_first_store_go_on() {
    let room = c_ledger();
    with_store(&room);
    let history = |key| {
        room.tackroom(&["run", "history", "-m", "ledger/any", "--session", key, "--json"]).text()
    };
    assert_eq!(
        history("bound"),
        "3. carried forward|user:after the summary|assistant:2. after the summary"
    );
    let rich = history("rich");
    assert!(rich.contains("|tool:Lisbon|") && !rich.contains("|assistant:Half"), "{rich}");
    let killed = history("killed");
    assert!(killed.contains("marmalade") && killed.contains("unknown"), "{killed}");

    room.tackroom(&["sessions", "delete", "rich"]).ok();
    assert_eq!(room.tackroom(&["sessions", "search", "Lisbon", "--json"]).ok().json(), json!([]));
}

#[test]
fn a_store_of_a_later_version_is_refused_and_keeps_every_byte() {
    let room = Room::scripted();
    let store = with_store(&room);
    let mut bytes = fs::read(&store).unwrap();
    // SQLite keeps `user_version` here.
    bytes[60..64].copy_from_slice(&1000_u32.to_be_bytes());
    fs::write(&store, &bytes).unwrap();

    room.prompt("script", "hello").fails_with("store_too_new");
    for action in [&["list"][..], &["search", "Lisbon"], &["reset", "rich"], &["delete", "rich"]] {
        room.tackroom(&[&["sessions"], action, &["--json"]].concat()).fails_with("store_too_new");
    }
    room.tackroom(&["doctor", "--fix"]);
    assert!(fs::read(&store).unwrap() == bytes);
    assert_eq!(fs::read(store.with_extension("db-wal")).unwrap_or_default(), b"");
}

#[test]
fn the_first_configuration_keeps_its_meaning() {
    use tackroom::api::{ModelApi, SandboxMode, ThinkingLevel};
    use tackroom::internals::{Config, Isolation, ToolSearch, ToolSearchMode};

    let env = |name: &str| (name == "ACME_KEY").then(|| "made-up-key".to_owned());
    let loaded = Config::load(&frozen("config-1/tackroom.json"), true, &env).unwrap();
    // The one warning is for the runtime pin, which is accepted and ignored.
    assert_eq!(loaded.warnings.len(), 1, "{:?}", loaded.warnings);
    let Config { models, agents, plugins, tools, mcp, .. } = &loaded.config;

    let acme = &models.providers["acme"];
    assert_eq!(acme.api_key.as_ref().unwrap().expose(), "made-up-key");
    assert_eq!(
        (acme.api, acme.models[0].context_window),
        (Some(ModelApi::OpenAiResponses), Some(64_000))
    );
    assert_eq!(agents.defaults.thinking_default, Some(ThinkingLevel::XHigh));
    assert_eq!(agents.defaults.instructions.as_deref(), Some("Write ${NAME} as it stands."));
    assert_eq!(agents.list[1].settings.sandbox.mode, Some(SandboxMode::ReadOnly));
    assert_eq!(plugins.load.paths, [frozen("config-1/more")]);
    assert_eq!(plugins.entries["ledger"].isolation, Some(Isolation::Worker));
    assert_eq!(tools.tool_search, Some(ToolSearch::On { mode: ToolSearchMode::Directory }));
    assert!(mcp.servers["local"].trust_read_only_hints && mcp.servers["remote"].url.is_some());
}
