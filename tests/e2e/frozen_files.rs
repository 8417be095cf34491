//! The session stores and the configuration of earlier releases, in today's host.

use std::fs;
use std::path::{Path, PathBuf};

use crate::frozen_abi::c_ledger;
use crate::support::*;

/// Each frozen version of the store, with the number of its sessions.
const STORES: [(u32, usize); 2] = [(1, 4), (2, 9)];
/// The folder that each store since version 2 was written in.
const FIXTURE: &str = "/tmp/tackroom-fixture";

fn frozen(file: &str) -> PathBuf {
    checkout().join("tests/frozen").join(file)
}

/// Copies a frozen store and its delivered files into the room, and gives the database's path.
pub fn with_store(room: &Room, version: u32) -> PathBuf {
    let copy = |from: &Path, to: &Path| {
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::write(to, fs::read(from).unwrap()).unwrap();
    };
    let folder = frozen(&format!("store-{version}"));
    let media = format!("{}/media/*/*", glob::Pattern::escape(folder.to_str().unwrap()));
    for file in glob::glob(&media).unwrap().flatten() {
        copy(&file, &room.home.join(file.strip_prefix(&folder).unwrap()));
    }
    let store = room.home.join("sessions/sessions.db");
    copy(&folder.join("sessions.db"), &store);
    store
}

/// Asserts that each session of a frozen store exports all that it did when the store was written.
/// It gives the number of those sessions.
#[track_caller]
pub fn assert_exports_are_kept(room: &Room, version: u32) -> usize {
    let exports = fs::read_to_string(frozen(&format!("store-{version}/exports.jsonl"))).unwrap();
    // The paths of delivered files follow the home.
    let media = room.home.join("media");
    for line in exports.replace(&format!("{FIXTURE}/home/media"), media.to_str().unwrap()).lines() {
        let then: Value = serde_json::from_str(line).unwrap();
        let key = then["session"]["key"].as_str().unwrap();
        let today = room.tackroom(&["sessions", "export", key]).ok().json();
        assert!(keeps(&today, &then), "in version {version} it was {then:#}\nand is {today:#}");
    }
    exports.lines().count()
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
fn every_version_of_the_store_up_to_todays_is_frozen() {
    let version_of = |store: PathBuf| {
        let db = rusqlite::Connection::open(store).unwrap();
        db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).unwrap()
    };
    let room = Room::scripted();
    room.prompt("script", "hello").ok();
    let today = version_of(room.home.join("sessions/sessions.db"));
    let found = STORES.map(|(version, _)| {
        let room = Room::new();
        version_of(with_store(&room, version))
    });
    assert_eq!(found.to_vec(), Vec::from_iter(1..=today));
}

#[test]
fn every_frozen_store_is_read_whole() {
    for (version, sessions) in STORES {
        let room = Room::new();
        with_store(&room, version);
        let listed = room.tackroom(&["sessions", "list", "--json"]).ok().json();
        assert_eq!(listed.as_array().unwrap().len(), sessions);
        assert_eq!(assert_exports_are_kept(&room, version), sessions);
        // The first was indexed by the host that wrote the store, and the second was not.
        for (word, session) in [("Lisbon", "rich"), ("marmalade", "killed")] {
            let found = room.tackroom(&["sessions", "search", word, "--json"]).ok().json();
            assert_eq!(found[0]["session"], session, "version {version}");
        }
    }
}

#[test]
fn the_sessions_of_every_frozen_store_go_on() {
    for (version, _) in STORES {
        println!("Version {version}");
        let room = c_ledger();
        with_store(&room, version);
        let history = |key| {
            room.tackroom(&["run", "history", "-m", "ledger/any", "--session", key, "--json"])
                .text()
        };
        let bound = history("bound");
        // A store that records workspaces adds the note that the session has moved to this room.
        let moved = bound.split_once("|user:[The workspace has changed.");
        assert_eq!(moved.is_some(), version >= 2, "{bound}");
        assert_eq!(
            moved.map_or(bound.as_str(), |(before, _)| before),
            "3. carried forward|user:after the summary|assistant:2. after the summary"
        );
        let rich = history("rich");
        assert!(rich.contains("|tool:Lisbon|") && !rich.contains("|assistant:Half"), "{rich}");
        let killed = history("killed");
        assert!(killed.contains("marmalade") && killed.contains("unknown"), "{killed}");

        room.tackroom(&["sessions", "delete", "rich"]).ok();
        let found = room.tackroom(&["sessions", "search", "Lisbon", "--json"]).ok().json();
        assert_eq!(found, json!([]));
    }
}

#[test]
fn the_files_approvals_steering_workspaces_and_cleanups_of_a_frozen_store_stay_in_use() {
    // Version 1 recorded none of these.
    for (version, _) in &STORES[1..] {
        let room = c_ledger();
        with_store(&room, *version);
        let turn = &room.session("delivered")["turns"][0];
        assert_eq!(fs::read(turn["media"][0]["path"].as_str().unwrap()).unwrap(), b"The report");
        assert_eq!(turn["approvals"][0]["by"], "(server)");

        let run = ["run", "history", "-m", "ledger/any", "--session", "steered", "--json"];
        let result = room.tackroom(&run).ok().json();
        assert!(result["text"].as_str().unwrap().contains("|user:but keep the logs"), "{result}");
        assert!(result["previousWorkspace"].as_str().unwrap().starts_with(FIXTURE));

        room.tackroom(&["sessions", "delete", "half-deleted"]).ok();
        assert!(room.read("journal").unwrap().lines().any(|line| line == "delete 1"));
    }
}

#[test]
fn the_tokens_usage_and_audit_record_of_a_frozen_store_stay_in_use() {
    for (version, _) in &STORES[1..] {
        let room = Room::scripted();
        with_store(&room, *version);
        let read = |name| fs::read_to_string(frozen(&format!("store-{version}/{name}"))).unwrap();
        let commands = [&["tokens", "list"][..], &["usage", "--by", "token"], &["audit"]];
        for (command, then) in commands.into_iter().zip(read("team.jsonl").lines()) {
            let now = room.tackroom(&[command, &["--json"]].concat()).ok().json();
            assert_eq!(now, serde_json::from_str::<Value>(then).unwrap());
        }
        let server = room.serve(&[]);
        let ann = server.client(read("secret-of-ann").trim_end().to_owned());
        assert_eq!(ann.get("/api/sessions/own").is(200)["turns"][0]["token"], "ann");
    }
}

#[test]
fn the_turns_of_a_first_store_count_in_the_usage_figures() {
    let room = Room::new();
    with_store(&room, 1);
    let rows = &room.tackroom(&["usage", "--json"]).ok().json()["rows"];
    assert_eq!((&rows[0]["name"], &rows[0]["unpricedTokens"]), (&json!("(local)"), &json!(55)));
}

#[test]
fn a_store_of_a_later_version_is_refused_and_keeps_every_byte() {
    let room = Room::scripted();
    let store = with_store(&room, 1);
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
