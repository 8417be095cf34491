//! `requires`, `pluginDir`, a schema's defaults and live model lists.

use super::*;

/// Builds the C plugin `x`, which refuses to start and quotes its `info`, with more in its manifest.
fn informer(room: &Room, file: &str, fields: Value, flags: &[&str]) {
    let base =
        json!({ "abi": "1.1", "id": "x", "name": "X", "version": "1.0.0", "description": "X" });
    let manifest = format!("-DMANIFEST={}", json!(server::with(base, fields).to_string()));
    let library = room.home.join("plugins").join(file);
    std::fs::create_dir_all(library.parent().unwrap()).unwrap();
    compile_c("tests/plugins/informer.c", &library, &[&[&*manifest], flags].concat());
}

fn info(room: &Room) -> Value {
    let reason = room.listed("x.so")["reason"].take();
    let quoted = reason.as_str().unwrap().strip_prefix("it refused to start: ");
    serde_json::from_str(quoted.unwrap_or_else(|| panic!("{reason}"))).unwrap()
}

#[test]
fn a_plugin_that_requires_a_table_the_host_lacks_is_refused_by_its_name() {
    let room = Room::new();
    informer(&room, "x.so", json!({ "requires": ["turn/1", "teleport/2"] }), &[]);
    let row = room.listed("x.so");
    assert_eq!(row["code"], "missing_table");
    assert!(row["reason"].as_str().unwrap().contains("\"teleport/2\""));
}

#[test]
fn hooks_must_be_declared_in_the_way_that_makes_the_released_host_fail_closed() {
    let room = Room::new();
    let middleware = |runtime| json!({ "agentToolResultMiddleware": [runtime] });
    for (fields, code) in [
        (json!({}), json!("manifest_mismatch")),
        (json!({ "requires": ["hooks/1"] }), json!("bad_manifest")),
        (
            json!({ "requires": ["hooks/1"], "contracts": middleware("codex") }),
            json!("bad_manifest"),
        ),
        (
            json!({ "requires": ["hooks/1"], "contracts": middleware("*") }),
            json!("middleware_not_enabled"),
        ),
    ] {
        informer(&room, "x.so", fields.clone(), &["-DGUARDS"]);
        assert_eq!(room.listed("x.so")["code"], code, "{fields}");
    }
}

#[test]
fn an_enabled_guard_fails_closed_whatever_its_manifest_gets_wrong() {
    let room = Room::scripted();
    room.entry("x", json!({ "enabled": true }));
    for requires in [json!([]), json!(["hooks/1"]), json!(["hooks/2"])] {
        informer(&room, "x.so", json!({ "requires": requires }), &["-DGUARDS"]);
        room.prompt("script", "hi").fails_with("plugin_unavailable");
    }
    informer(&room, "x.so", json!({ "requires": ["teleport/1"], "providers": ["x"] }), &[]);
    assert_eq!(room.prompt("script", "hi").text(), "hi");
}

#[test]
fn a_plugin_is_told_the_folder_that_holds_its_files() {
    let room = Room::new();
    informer(&room, "x/x.so", json!({}), &[]);
    std::fs::write(room.home.join("plugins/x/words.txt"), "saddle").unwrap();
    let folder = std::path::PathBuf::from(info(&room)["pluginDir"].as_str().unwrap());
    assert_eq!(std::fs::read_to_string(folder.join("words.txt")).unwrap(), "saddle");
}

#[test]
fn a_plugin_gets_its_schemas_defaults_where_the_operator_gives_no_value() {
    let room = Room::new();
    let schema = json!({
        "type": "object",
        "properties": {
            "port": { "type": "integer", "default": 80 },
            "name": { "type": "string", "default": null },
            "mode": { "enum": ["fast", "safe"], "default": "whichever fits" },
            "retry": { "$ref": "#/$defs/retry", "default": {} },
            "peers": { "type": "array", "items": { "$ref": "#/$defs/retry" } },
        },
        "$defs": { "retry": { "type": "object", "properties": { "times": { "default": 3 } } } },
    });
    informer(&room, "x.so", json!({ "configSchema": schema }), &[]);
    assert_eq!(info(&room)["config"], json!({ "port": 80, "retry": { "times": 3 } }));
    room.entry("x", json!({ "config": { "port": 0, "peers": [{}, { "times": 1 }] } }));
    let peers = json!([{ "times": 3 }, { "times": 1 }]);
    assert_eq!(
        info(&room)["config"],
        json!({ "port": 0, "peers": peers, "retry": { "times": 3 } })
    );
}

#[test]
fn a_default_that_breaks_the_schema_never_refuses_a_valid_configuration() {
    let room = Room::new();
    let schema = json!({ "maxProperties": 1, "properties": { "a": { "default": 1 }, "b": {} } });
    informer(&room, "x.so", json!({ "configSchema": schema }), &[]);
    room.entry("x", json!({ "config": { "b": 2 } }));
    assert_eq!(info(&room)["config"], json!({ "b": 2 }));
}

#[test]
fn a_live_list_replaces_the_registered_models_unless_it_fails() {
    let listed = |models: Value| {
        let ran = scripted(json!({ "models": models })).tackroom(&["models", "--json"]).ok();
        let all = ran.json()["models"].as_array().unwrap().clone();
        let own = all.iter().filter(|it| it["model"].as_str().unwrap().starts_with("asking/"));
        (Value::from_iter(own.map(|it| json!([it["model"], it["contextWindow"]]))), ran.stderr)
    };
    assert_eq!(
        listed(json!([{ "id": "new", "contextWindow": 9000 }])).0,
        json!([["asking/new", 9000]])
    );
    let (models, log) = listed(json!([]));
    assert_eq!(models, json!([["asking/registered", 128_000]]));
    assert!(log.contains("the list is lost"), "{log}");
}
