use sha2::{Digest, Sha256};

use super::*;

#[test]
fn a_denied_or_disabled_plugins_code_never_runs() {
    let fixture = Fixture::new();
    fixture.plugin("plugins/a.so", json!({"id": "a"}), "HARNESS(a)");
    for (config, code) in [
        (json!({"allow": ["a"], "deny": ["A"]}), "denied"),
        (json!({"allow": []}), "not_allowed"),
        (json!({"allow": ["b"]}), "not_allowed"),
        (json!({"enabled": false}), "plugins_disabled"),
        (json!({"entries": {"a": {"enabled": false}}}), "disabled"),
    ] {
        let plugins = fixture.open(config);
        let row = plugins.inspect("a").unwrap().status;
        assert_eq!(
            (row.state, row.code.map(crate::types::ErrorCode::as_str)),
            (PluginState::Disabled, Some(code))
        );
        assert_eq!(plugins.explain_harness("a"), Some(HarnessAbsence::NotLoaded(row)));
        assert_eq!(plugins.refusals(), []);
    }
    assert_eq!(fixture.marks("a"), "");
    assert_eq!(rows(&fixture.open(json!({"allow": ["a"]}))), ["a loaded"]);
}

#[test]
fn of_two_files_with_one_id_the_higher_version_wins_and_both_are_named() {
    let fixture = Fixture::new();
    let old =
        fixture.plugin("plugins/a.so", json!({"id": "x", "version": "1.9.0"}), "HARNESS(old)");
    let new =
        fixture.plugin("plugins/b.so", json!({"id": "x", "version": "1.10.0"}), "HARNESS(new)");
    let plugins = fixture.open(json!({}));
    assert_eq!(rows(&plugins), ["x loaded", "x duplicate_id"]);
    assert_eq!(harnesses(&plugins.registry(Scope::All)), ["x/new"]);
    let reason = reason(&plugins, "x");
    assert!([old, new].iter().all(|file| reason.contains(file.to_str().unwrap())), "{reason}");
    assert_eq!(fixture.marks("x"), "le");
}

#[test]
fn a_pin_admits_those_bytes_alone() {
    let fixture = Fixture::new();
    let file = fixture.plugin("plugins/a.so", json!({"id": "a"}), "HARNESS(a)");
    let pinned = |hash: &str| fixture.open(json!({"entries": {"a": {"sha256": hash}}}));
    let hash = hex::encode(Sha256::digest(fs::read(file).unwrap()));
    let wrong = pinned(&"0".repeat(64));
    assert_eq!(rows(&wrong), ["a hash_mismatch"]);
    assert_eq!(wrong.inspect("a").unwrap().sha256.as_ref(), Some(&hash));
    assert_eq!(fixture.marks("a"), "");
    assert_eq!(rows(&pinned(&hash)), ["a loaded"]);
}

#[test]
fn a_configuration_that_does_not_fit_is_refused_by_key_without_its_value() {
    let fixture = Fixture::new();
    let keys = json!({"keys": {"items": {"type": "integer"}}});
    let schema = json!({"type": "object", "required": ["keys"], "properties": keys});
    fixture.plugin("plugins/a.so", json!({"id": "a", "configSchema": schema}), "HARNESS(a)");
    let configured = |config| fixture.open(json!({"entries": {"a": {"config": config}}}));
    assert_eq!(rows(&fixture.open(json!({}))), ["a bad_config"]);
    let reason = reason(&configured(json!({"keys": [1, "hunter2"]})), "a");
    assert!(reason.contains("plugins.entries.a.config.keys.1: "), "{reason}");
    assert!(!reason.contains("hunter2"), "{reason}");
    assert_eq!(fixture.marks("a"), "");
    assert_eq!(rows(&configured(json!({"keys": [1]}))), ["a loaded"]);
}

#[test]
fn a_schema_cannot_refer_to_anything_outside_itself() {
    let fixture = Fixture::new();
    fs::write(fixture.path("schema.json"), "{}").unwrap();
    let schema = json!({"$ref": format!("file://{}", fixture.path("schema.json").display())});
    fixture.plugin("plugins/a.so", json!({"id": "a", "configSchema": schema}), "HARNESS(a)");
    assert_eq!(rows(&fixture.open(json!({}))), ["a bad_manifest"]);
}

#[test]
fn installed_middleware_waits_to_be_enabled_while_the_rest_of_its_plugin_works() {
    let fixture = Fixture::new();
    fixture.plugin("plugins/1.so", filter("b", "PI"), "MIDDLEWARE; HARNESS(h)");
    fixture.plugin("plugins/2.so", filter("a", "*"), "MIDDLEWARE");
    let plugins = fixture.open(json!({}));
    assert_eq!(plugins.list()[1].state, PluginState::Inactive);
    assert!(reason(&plugins, "b").contains("tackroom plugins enable b"));
    assert_eq!(harnesses(&plugins.registry(Scope::All)), ["b/h"]);
    assert!(plugins.registry(Scope::All).middleware.is_empty());

    let plugins =
        fixture.open(json!({"entries": {"a": {"enabled": true}, "b": {"enabled": true}}}));
    let registry = plugins.registry(Scope::Provider("any"));
    let active = registry.middleware.iter().map(|entry| (&*entry.plugin, &*entry.runtimes[0]));
    assert_eq!(active.collect::<Vec<_>>(), [("a", "*"), ("b", "builtin")]);
    assert_eq!(plugins.unavailable(Some("builtin")), None);
}

#[test]
fn an_enabled_plugin_that_may_be_a_filter_fails_closed() {
    let fixture = Fixture::new();
    let blocked = || {
        let plugins = fixture.open(json!({"entries": {"f": {"enabled": true}}}));
        [None, Some("codex"), Some("builtin")].map(|runtime| plugins.unavailable(runtime).is_some())
    };
    assert_eq!(blocked(), [true; 3], "missing");
    for (fields, expected) in [
        (filter("f", "*"), [true; 3]),
        (filter("f", "codex"), [false, true, false]),
        (json!({"id": "f"}), [false; 3]),
        (json!({"id": "f", "abi": "2.0"}), [true; 3]),
    ] {
        fixture.plugin("plugins/f.so", fields.clone(), "return 4");
        assert_eq!(blocked(), expected, "{fields}");
    }
    fs::write(fixture.path("plugins/f.so"), "half a downloa").unwrap();
    let error =
        fixture.open(json!({"entries": {"f": {"enabled": true}}})).unavailable(None).unwrap();
    assert!(error.to_string().contains("plugins/f.so"), "{error}");
}

#[test]
fn a_bundled_plugin_follows_its_default_until_a_file_replaces_it() {
    let fixture = Fixture::new();
    let open = |on_by_default, entry: Value| {
        let bundled = [Bundled { plugin: &tackroom_echo::PLUGIN, on_by_default }];
        fixture.open_with(json!({"entries": {"echo": entry}}), &bundled, Registry::default())
    };
    let row = json!({
        "id": "echo", "file": null, "version": env!("CARGO_PKG_VERSION"),
        "state": "loaded", "reason": null, "code": null,
    });
    assert_eq!(json!(open(true, json!({})).list()), json!([row]));
    assert_eq!(rows(&open(false, json!({}))), ["echo disabled"]);
    assert_eq!(rows(&open(false, json!({"enabled": true}))), ["echo loaded"]);
    assert_eq!(rows(&open(true, json!({"sha256": "0".repeat(64)}))), ["echo hash_mismatch"]);

    fixture.plugin("plugins/a.so", json!({"id": "echo", "version": "0.0.1"}), "HARNESS(mine)");
    assert_eq!(harnesses(&open(true, json!({})).registry(Scope::All)), ["echo/mine"]);
    fixture.plugin("plugins/a.so", json!({"id": "echo", "abi": "2.0"}), "HARNESS(mine)");
    assert_eq!(rows(&open(true, json!({}))), ["echo abi_mismatch"]);
}

#[test]
fn an_acp_plugin_is_refused_by_a_host_that_lacks_the_driver() {
    let fixture = Fixture::new();
    let manifest = json!({
        "id": "a", "name": "A", "version": "1.0.0", "description": "",
        "acp": { "command": "agent", "nativeTools": "none" },
    });
    fs::create_dir(fixture.path("plugins/a")).unwrap();
    fs::write(fixture.path("plugins/a/tackroom-plugin.json"), manifest.to_string()).unwrap();
    let config = PluginsConfig::default();
    let plugins = Plugins::open(&config, &fixture.home, &[], &[], Registry::default());
    assert_eq!(plugins.list()[0].reason, Some(Refusal::NoAcpDriver.to_string()));
}
