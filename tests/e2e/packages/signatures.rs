//! `plugins.requireSignature`.

use super::*;
use crate::support::server::with;

fn require(room: &Room, settings: Value) {
    room.configure(json!({ "plugins": with(settings, json!({ "requireSignature": true })) }));
}

#[track_caller]
fn is_refused(room: &Room, because: &str) {
    let details = plugins(room, &["inspect", "tool"]).ok().json();
    assert_eq!(details["code"], "signature_required", "{details}");
    assert!(details["reason"].as_str().unwrap().contains(because), "{details}");
    assert!(room.read("loaded-tool").is_none());
}

#[test]
fn copying_a_file_into_the_folder_is_no_way_round() {
    let author = Author::new();
    let (operator, hash) = (author.operator(), author.publish("1.0.0")["sha256"].take());
    let forged = author.build("1.0.0", &["MARK"]);
    require(&operator, author.source());
    let installed = operator.install(&forged);
    is_refused(&operator, "not installed from a package");
    plugins(&operator, &["install", text(&forged)]).fails_with("signature_required");
    let by_hash =
        ["install", &author.web.url("tool-1.0.0.tar.gz"), "--sha256", hash.as_str().unwrap()];
    let stranger = Room::new();
    stranger.configure(json!({ "plugins": { "requireSignature": true } }));
    plugins(&stranger, &by_hash).fails_with("signature_required");
    require(&stranger, Author::new().source());
    plugins(&stranger, &by_hash).fails_with("wrong_key");

    plugins(&operator, &["install", "acme/tool"]).ok();
    assert_eq!([running(&operator), running(&operator)], ["tool 1.0.0"; 2]);
    fs::copy(&forged, &installed).unwrap();
    is_refused(&operator, "its files are not those of the signed package");
    plugins(&operator, &["sync"]).ok();
    assert_eq!(running(&operator), "tool 1.0.0");

    operator.configure(json!({}));
    fs::copy(&forged, &installed).unwrap();
    assert!(running(&operator) == "tool 1.0.0" && operator.read("loaded-tool").is_some());
}

#[test]
fn a_plugin_loads_only_while_its_signer_is_trusted_and_its_package_is_intact() {
    let (author, other) = (Author::new(), Author::new());
    let hash = author.publish("1.0.0")["sha256"].take();
    let operator = author.operator();
    require(&operator, author.source());
    plugins(&operator, &["install", "acme/tool"]).ok();
    assert_eq!(running(&operator), "tool 1.0.0");
    require(&operator, other.source());
    is_refused(&operator, "no trusted key");

    plugins(&operator, &["install", text(&author.dist("tool-1.0.0.tar.gz")), "--key", &author.key])
        .ok();
    assert_eq!(running(&operator), "tool 1.0.0");
    let kept = operator.home.join(format!("packages/tool/{}.tar.gz", hash.as_str().unwrap()));
    fs::write(&kept, [fs::read(&kept).unwrap(), vec![0]].concat()).unwrap();
    is_refused(&operator, "no trusted key");
    plugins(&operator, &["sync"]).ok();
    assert_eq!(running(&operator), "tool 1.0.0");

    // The lock names the key, but this machine's operator has never done so.
    let second = Room::new();
    require(&second, json!({}));
    fs::copy(operator.home.join("plugins.lock"), second.home.join("plugins.lock")).unwrap();
    plugins(&second, &["sync"]).fails_with("signature_required");
}

#[test]
fn a_plugin_in_the_servers_process_goes_on_after_a_rollback_has_removed_its_archive() {
    let author = Author::new();
    let operator = author.operator();
    let in_process = json!({ "entries": { "tool": { "isolation": "in-process" } } });
    require(&operator, with(author.source(), in_process));
    for version in ["1.0.0", "2.0.0"] {
        author.publish(version);
        plugins(&operator, &["install", "acme/tool"]).ok();
    }
    let server = operator.serve(&[]);
    assert_eq!(server.say("tool", "hi").text(), "tool 2.0.0");
    plugins(&operator, &["rollback", "tool"]).ok();
    assert!(server.post("/api/reload", json!({})).body.contains("restart"));
    assert_eq!(server.say("tool", "hi").text(), "tool 2.0.0");
}

#[test]
fn a_server_drops_an_unsigned_plugin_when_signatures_become_required() {
    let operator = Room::new();
    operator.drill("libtool.so", &["ID=tool"]);
    let server = operator.serve(&[]);
    assert_eq!(server.say("tool", "hi").text(), "tool 1.0.0");
    require(&operator, json!({}));
    assert!(server.post("/api/reload", json!({})).body.contains("requireSignature"));
    server.say("tool", "hi").fails(404, "unknown_provider");
}
