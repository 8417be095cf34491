//! Installing from a source, updating, rolling back, and the lock.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::support::server::with;

#[test]
fn install_takes_the_newest_version_in_the_range_that_fits_this_host() {
    let author = Author::new();
    for version in ["1.2.0", "1.10.0", "1.2.1", "2.0.0-rc.1"] {
        author.publish(version);
    }
    author.pack(&[&author.for_arm(&author.build("3.0.0", &[]))]).ok();
    author.pack(&[&author.build("4.0.0", &[r#"DESCRIPTION="Later.\", \"host\": \">=99""#])]).ok();
    let operator = author.operator();
    for (range, version) in [
        ("", "1.10.0"),
        ("@1.2.0", "1.2.0"),
        ("@1.2", "1.2.1"),
        ("@^1.2", "1.10.0"),
        ("@2.0.0-rc.1", "2.0.0-rc.1"),
    ] {
        let ran = plugins(&operator, &["install", &format!("ACME/Tool{range}")]).ok();
        assert_eq!(running(&operator), format!("tool {version}"));
        assert!(
            ran.stderr.contains(&format!("Downloading tool-{version}.tar.gz: 100% of")),
            "{ran:?}"
        );
    }
    for (plugin, code, said) in [
        ("acme/tool@3", "no_fitting_version", "built for linux-aarch64"),
        ("acme/tool@4", "no_fitting_version", "needs a host of version >=99"),
        ("acme/tool@5", "no_fitting_version", "has 4.0.0, 3.0.0"),
        ("acme/tool@new", "invalid_request", "no range"),
        ("acme/other", "plugin_not_found", "plugins search"),
        ("acne/tool", "unknown_source", "one of these: acme"),
    ] {
        let message = plugins(&operator, &["install", plugin]).fails_with(code);
        assert!(message.contains(said), "{message}");
    }
    let found = plugins(&operator, &["search", "DRILL"]).ok().json();
    assert_eq!([&found[0]["version"], &found[0]["installed"]], ["1.10.0", "2.0.0-rc.1"]);
    assert_eq!(plugins(&operator, &["search", "drill", "absent"]).ok().json(), json!([]));
}

#[test]
fn an_update_keeps_to_its_range_and_a_rollback_needs_no_source() {
    let author = Author::new();
    author.publish("1.0.0");
    let old_index = ["index.json", "index.json.minisig"]
        .map(|name| (name, fs::read(author.dist(name)).unwrap()));
    let operator = author.operator();
    plugins(&operator, &["install", "acme/tool@1"]).ok();
    plugins(&operator, &["rollback", "tool"]).fails_with("no_earlier_version");
    author.publish("2.0.0");
    for version in ["1.1.0", "1.2.0"] {
        author.publish(version);
        let outdated = plugins(&operator, &["outdated"]).ok().json();
        assert_eq!([&outdated[0]["wanted"], &outdated[0]["latest"]], [version, "2.0.0"]);
        assert_eq!(plugins(&operator, &["update"]).ok().json()["updated"][0]["version"], version);
    }
    assert!(
        operator.tackroom(&["plugins", "update", "tool"]).ok().stdout.contains("2.0.0 is outside")
    );

    author.pack(&[&author.build("1.3.0", &["NO_ENTRY"])]).fails_with("missing_entry");
    author.pack(&[&author.build("1.3.0", &["IMPORTS"])]).ok();
    assert!(
        plugins(&operator, &["update"])
            .fails_with("check_failed")
            .starts_with("tool stays at 1.2.0")
    );
    old_index.iter().for_each(|(name, content)| fs::write(author.dist(name), content).unwrap());
    assert_eq!(plugins(&operator, &["update"]).ok().json()["updated"], json!([]));
    assert_eq!(running(&operator), "tool 1.2.0");

    fs::remove_dir_all(author.dist("")).unwrap();
    plugins(&operator, &["outdated"]).fails_with("download_failed");
    for version in ["1.1.0", "1.0.0"] {
        plugins(&operator, &["rollback", "tool"]).ok();
        assert_eq!(running(&operator), format!("tool {version}"));
        assert_eq!(lock(&operator)["plugins"]["tool"]["version"], version);
    }
    plugins(&operator, &["rollback", "tool"]).fails_with("no_earlier_version");
    plugins(&operator, &["remove", "tool"]).ok();
    assert_eq!(lock(&operator)["plugins"], json!({}));
    assert!(!operator.home.join("packages/tool").exists());
}

#[test]
fn an_archive_is_installed_by_its_path_or_url_with_a_key_or_a_hash() {
    let author = Author::new();
    let hash = author.publish("1.0.0")["sha256"].as_str().unwrap().to_uppercase();
    let (path, url) =
        (author.dist("tool-1.0.0.tar.gz"), author.web.url("to/tool-1.0.0.tar.gz?token=made-up"));
    let key_file = author.room.workspace.join("key.pub");
    for arguments in [
        [text(&path), "--key", &author.key],
        [&url, "--key", text(&key_file)],
        [&url, "--sha256", &hash],
    ] {
        let operator = Room::new();
        plugins(&operator, &[&["install"], &arguments[..]].concat()).ok();
        assert_eq!(running(&operator), "tool 1.0.0");
        assert!(!operator.stores("made-up"));
    }
    let operator = Room::new();
    assert!(plugins(&operator, &["install", &url]).fails_with("invalid_request").contains("--key"));
    plugins(&operator, &["install", &url, "--sha256", &"0".repeat(64)]).fails_with("hash_mismatch");
    assert_eq!(
        plugins(&author.operator(), &["install", &url]).ok().json()["package"]["source"],
        "acme"
    );
}

#[test]
fn sync_gives_another_machine_exactly_the_plugins_of_the_lock() {
    let author = Author::new();
    let library = author.build("1.0.0", &[]);
    let packed = author.pack(&[&library, &author.for_arm(&library)]).ok().json();
    let (first, second) = (author.operator(), author.operator());
    // The released host left an empty file of this name.
    fs::write(first.home.join("plugins.lock"), "").unwrap();
    plugins(&first, &["sync"]).fails_with("invalid_request");
    plugins(&first, &["install", "acme/tool"]).ok();
    let locked = lock(&first)["plugins"]["tool"].take();
    assert_eq!([&locked["source"], &locked["sha256"]], [&json!("acme"), &packed["sha256"]]);
    for platform in ["linux-aarch64", "linux-x86_64"] {
        assert_eq!(locked["platforms"][platform], packed["platforms"][platform]["sha256"]);
    }
    let own = author.build("1.0.0", &["ID=own"]);
    let own_path = own.with_file_name("libown.so");
    fs::rename(own, &own_path).unwrap();
    plugins(&first, &["install", text(&own_path)]).ok();

    author.publish("2.0.0");
    plugins(&second, &["install", "acme/tool"]).ok();
    second.drill("libstray.so", &["ID=stray"]);
    let saved = format!("\u{feff}// From the first machine.\r\n{:#}", lock(&first));
    fs::write(second.home.join("plugins.lock"), saved).unwrap();
    let synced = plugins(&second, &["sync"]).ok().json();
    assert_eq!(
        (running(&second), second.prompt("own", "hi").text()),
        ("tool 1.0.0".into(), "own 1.0.0".into())
    );
    second.prompt("stray", "hi").exits(2);
    assert!(Path::new(synced["removed"][0]["file"].as_str().unwrap()).is_file());
    assert_eq!(lock(&second), lock(&first));
    assert_eq!(plugins(&second, &["sync"]).ok().json()["unchanged"], json!(["own", "tool"]));

    // Nothing changes unless all of the lock can be had.
    let third = Room::new();
    fs::copy(first.home.join("plugins.lock"), third.home.join("plugins.lock")).unwrap();
    fs::rename(author.build("1.0.1", &["ID=own"]), &own_path).unwrap();
    plugins(&third, &["sync"]).fails_with("hash_mismatch");
    assert_eq!(fs::read_dir(third.home.join("plugins")).unwrap().count(), 0);
}

#[test]
fn sync_takes_a_package_from_where_it_first_came_if_the_source_has_dropped_it() {
    let (author, mirror) = (Author::new(), Author::new());
    author.publish("1.0.0");
    let (first, second) = (author.operator(), Room::new());
    plugins(&first, &["install", "acme/tool"]).ok();
    let source = json!({ "url": mirror.web.url(""), "publicKey": author.key });
    second.configure(json!({ "plugins": { "sources": { "acme": source } } }));
    fs::copy(first.home.join("plugins.lock"), second.home.join("plugins.lock")).unwrap();
    plugins(&second, &["sync"]).ok();
    assert_eq!(running(&second), "tool 1.0.0");
}

#[test]
fn under_serve_an_update_and_a_rollback_fail_no_turn() {
    let author = Author::new();
    author.publish("1.0.0");
    let operator = author.operator();
    operator.configure(
        json!({ "plugins": with(author.source(), json!({ "requireSignature": true })) }),
    );
    plugins(&operator, &["install", "acme/tool"]).ok();
    // The new version is a folder, so it has another name too.
    let folder = author.room.workspace.join("plugin");
    fs::create_dir(&folder).unwrap();
    fs::rename(author.build("2.0.0", &[]), folder.join("libtool.so")).unwrap();
    author.pack(&[&folder]).ok();

    let (server, is_done) = (operator.serve(&[]), AtomicBool::new(false));
    let client = server.client(server.token.clone());
    let answer = || client.say("tool", "hi").text();
    std::thread::scope(|threads| {
        let load = threads.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                assert!(answer().starts_with("tool"));
            }
        });
        let changes = threads.spawn(|| {
            for (command, version) in [("update", "tool 2.0.0"), ("rollback", "tool 1.0.0")] {
                plugins(&operator, &[command, "tool"]).ok();
                wait_until(version, || answer() == version);
            }
        });
        let changed = changes.join();
        is_done.store(true, Ordering::Relaxed);
        changed.and(load.join()).unwrap();
    });
}

#[test]
fn a_newer_file_in_the_folder_is_not_updated_away_and_can_be_added_to_the_lock() {
    let author = Author::new();
    author.publish("1.0.0");
    let operator = author.operator();
    plugins(&operator, &["install", "acme/tool"]).ok();
    author.publish("2.0.0");
    let newer = operator.install(&author.build("3.0.0", &[]));
    assert!(
        plugins(&operator, &["update"]).fails_with("invalid_request").contains("older version")
    );
    assert_eq!(running(&operator), "tool 3.0.0");
    assert_eq!(plugins(&operator, &["install", text(&newer)]).ok().json()["unchanged"], true);
    assert_eq!(lock(&operator)["plugins"]["tool"]["version"], "3.0.0");
}

#[test]
fn sync_installs_nothing_if_the_configuration_pins_one_plugin_to_other_files() {
    let author = Author::new();
    author.publish("1.0.0");
    author.pack(&[&author.build("1.0.0", &["ID=aid"])]).ok();
    let (first, second) = (author.operator(), Room::new());
    for plugin in ["acme/aid", "acme/tool"] {
        plugins(&first, &["install", plugin]).ok();
    }
    let pinned = json!({ "entries": { "tool": { "sha256": "0".repeat(64) } } });
    second.configure(json!({ "plugins": pinned }));
    fs::copy(first.home.join("plugins.lock"), second.home.join("plugins.lock")).unwrap();
    plugins(&second, &["sync"]).fails_with("hash_mismatch");
    assert_eq!(fs::read_dir(second.home.join("plugins")).unwrap().count(), 0);
}
