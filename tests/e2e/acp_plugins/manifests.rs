//! `tackroom-plugin.json` as people write and save it.

use super::*;

#[test]
fn a_manifest_is_read_however_an_editor_saved_it() {
    let (room, folder) = room_with(json!({}));
    fs::remove_file(folder.join(MANIFEST)).unwrap();
    let text = "\u{feff}// Notes\r\n{\r\n  \"$schema\": \"x\", id: \"Notes\", \"name\": \"N\",\r\n  \
        \"version\": \"1.0.0\", \"description\": \"\", \"harnesses\": [\"notes\"], /* how */\r\n  \
        \"acp\": {\"command\": \"agent.py\", \"args\": [], \"nativeTools\": \"none\",},\r\n}\r\n";
    fs::write(folder.join("Tackroom-Plugin.JSON"), text).unwrap();
    assert_eq!(room.prompt("notes", "hi").text(), "hi");
}

#[test]
fn a_wrong_manifest_is_refused_with_what_to_change() {
    let acp = |more| json!({ "acp": with(manifest(json!({}))["acp"].take(), more) });
    let wrong_fields = [
        (json!({ "abi": "1.0" }), "`abi` is only for a plugin that is a library"),
        (json!({ "acp": null }), "`acp` must say how to start"),
        (json!({ "args": [] }), "`args` belongs inside `acp`"),
        (json!({ "contracts": { "agentToolResultMiddleware": ["*"] } }), "only a library"),
        (json!({ "harnesses": ["other"] }), "only the plugin's own id"),
        (json!({ "providers": ["notes", "openai"] }), "only the plugin's own id"),
        (json!({ "id": "../up" }), "is not an id"),
        (json!({ "description": "x".repeat(300_000) }), "256 KiB"),
        (acp(json!({ "command": ["python3", "agent.py"] })), "`acp.command` must be a string"),
        (acp(json!({ "args": "agent.py" })), "`acp.args` must be a list"),
        (acp(json!({ "command": "../agent.py" })), "`..` can lead out"),
        (acp(json!({ "command": "bin/../../agent.py" })), "`..` can lead out"),
        (acp(json!({ "args": ["../agent.py"] })), "`acp.args` has the path"),
        (acp(json!({ "args": ["--import=../agent.js"] })), "`..` can lead out"),
        (acp(json!({ "command": "./.venv/bin/python" })), "`vendor/`"),
        (acp(json!({ "args": ["app/__pycache__/agent.pyc"] })), "is never copied"),
        (acp(json!({ "nativeTools": null })), "`acp.nativeTools` must be"),
        (acp(json!({ "nativeTools": "optional" })), "`acp.nativeTools` must be"),
        (acp(json!({ "asksBeforeTools": "yes" })), "must be true or false"),
        (acp(json!({ "asksBeforeTools": true })), "is only for a program"),
        (acp(json!({ "env": {} })), "unknown key \"env\""),
    ];
    let utf16 = "{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let wrong_texts = [
        (Vec::new(), "empty"),
        (utf16, "save it as UTF-8"),
        (b"[]".to_vec(), "one JSON object"),
        (b"{\n  id: 'a'\n  name: 'b' }".to_vec(), "line 3"),
        (b"{ id: 'a', id: 'b' }".to_vec(), "`id` is written twice"),
        (b"[".repeat(100_000), "64 levels"),
    ];
    let as_text = |(more, words)| (manifest(more).to_string().into_bytes(), words);
    let (room, folder) = room_with(json!({}));
    for (text, words) in wrong_fields.map(as_text).into_iter().chain(wrong_texts) {
        fs::write(folder.join(MANIFEST), text).unwrap();
        assert_refused(&room.listed(MANIFEST), "bad_manifest", words);
    }
    // Without an id, the plugin goes by its folder's name.
    room.tackroom(&["plugins", "remove", "dropped"]).ok();
    assert!(!folder.exists());
}

#[test]
fn the_hosts_version_and_names_are_respected() {
    let (room, folder) = room_with(json!({ "host": ">=99", "acp": { "fromTheFuture": 1 } }));
    assert_refused(&room.listed(MANIFEST), "host_mismatch", ">=99");
    write_plugin(folder, json!({ "id": "builtin" }));
    assert_refused(&room.listed(MANIFEST), "reserved_name", "builtin");
}

#[test]
fn a_manifest_needs_a_folder_of_its_own() {
    let room = Room::scripted();
    write_plugin(room.home.join("plugins"), json!({}));
    assert_refused(&room.listed(MANIFEST), "bad_manifest", "a folder of its own");
    assert_eq!(
        room.listed(built("script").file_name().unwrap().to_str().unwrap())["state"],
        "loaded"
    );
}

#[test]
fn a_stray_manifest_hides_no_plugin_below_a_named_folder() {
    let room = Room::new();
    let many = room.scratch.path().join("many");
    write_plugin(many.join("notes"), json!({}));
    fs::create_dir(many.join("echo")).unwrap();
    fs::copy(built("echo"), many.join("echo/echo.so")).unwrap();
    room.configure(json!({ "plugins": { "load": { "paths": [many] } } }));
    for stray in ["{}", "{"] {
        fs::write(many.join(MANIFEST), stray).unwrap();
        assert_eq!(inspect(&room)["state"], "loaded");
        assert_eq!(room.listed("echo.so")["state"], "loaded");
        assert_refused(&room.listed("many/tackroom-plugin.json"), "bad_manifest", "of its own");
    }
}

#[test]
fn a_folder_is_one_plugin_and_a_librarys_data_file_stays_data() {
    let (room, folder) = room_with(json!({}));
    fs::write(folder.join("_native_module.so"), "no plugin").unwrap();
    assert_eq!(room.prompt("notes", "hi").text(), "hi");

    fs::copy(built("echo"), folder.join("echo.so")).unwrap();
    assert_refused(&room.listed("dropped"), "several_manifests", "echo.so, tackroom-plugin.json");
    fs::write(folder.join(MANIFEST), r#"{"notes": "of the library's author"}"#).unwrap();
    assert_eq!(room.listed("echo.so")["state"], "loaded");
}
