//! `sessions prune`, `backup` and `restore`.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{column, question, write};
use crate::support::server::with;
use crate::support::{Room, Value, json};

fn keys(room: &Room) -> String {
    column(&room.tackroom(&["sessions", "list", "--json"]).ok().json(), "key").join(" ")
}

fn deliver(content: &str) -> Value {
    json!([write("report.txt", content), { "tool": "message", "args": { "media": ["report.txt"] } }])
}

#[test]
fn prune_erases_old_sessions_with_their_files_and_spares_newer_ones_and_those_in_use() {
    let room = Room::scripted();
    room.play(deliver("marmalade"), &["--session", "old", "--yes"]).ok();
    let server = room.serve(&[]);
    let busy = server.start("script", "busy", json!([question()]));
    server.follow(&busy).until("question");
    server.say_in("new", "hello").is(200);
    let cutoff = room.session("new")["session"]["updated"].clone();
    let prune = |more: &[&str]| {
        room.tackroom(&[&["sessions", "prune", "--json", "--older-than"], more].concat())
    };

    assert_eq!(prune(&["1d"]).ok().json(), json!({ "deleted": [], "inUse": [] }));
    for unclear in ["30", "6M", "9000-01-01"] {
        prune(&[unclear]).fails_with("invalid_request");
    }
    let cutoff = cutoff.as_str().unwrap();
    assert_eq!(prune(&[cutoff, "--dry-run"]).ok().json()["wouldDelete"], json!(["old"]));
    assert_eq!(keys(&room), "new busy old");
    assert_eq!(prune(&[cutoff]).ok().json()["deleted"], json!(["old"]));
    assert!(!room.stores("marmalade"));
    assert_eq!(prune(&["0s"]).ok().json(), json!({ "deleted": ["new"], "inUse": ["busy"] }));
    assert_eq!(server.get(&busy).is(200)["state"], "running");
    assert_eq!(room.audit().last().unwrap(), "(local) session_deleted new");
    assert_eq!(room.tackroom(&["usage", "--json"]).ok().json()["total"]["turns"], 2);
}

#[test]
fn a_backup_of_a_busy_store_gives_another_home_its_sessions_files_and_tokens() {
    let room = Room::scripted();
    room.configure(json!({ "tools": { "approval": "allow" } }));
    let server = room.serve(&[]);
    let ann = server.client(room.token("ann", "user", &[]));
    let reply = ann.say_in("s", deliver("marmalade")).is(200);
    let name = reply["tackroom"]["media"][0]["path"].as_str().unwrap().rsplit('/').next().unwrap();
    ann.follow(&ann.start("script", "waits", json!([question()]))).until("question");
    let delivered = std::path::Path::new(reply["tackroom"]["media"][0]["path"].as_str().unwrap());
    fs::write(delivered.with_file_name("Thumbs.db"), "stray").unwrap();
    let (folder, is_done) = (room.workspace.to_str().unwrap(), AtomicBool::new(false));
    let written = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                server.say_in("busy", "hello").is(200);
            }
        });
        let written = room.tackroom(&["backup", folder, "--json"]);
        is_done.store(true, Ordering::Relaxed);
        written.ok().json()
    });
    assert_eq!(written["files"], 1);
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(
            &fs::metadata(written["path"].as_str().unwrap()).unwrap()
        ) & 0o077,
        0
    );
    room.tackroom(&["backup", written["path"].as_str().unwrap(), "--json"])
        .fails_with("invalid_request");

    let other = Room::scripted();
    assert!(
        other
            .tackroom(&["backup", folder, "--json"])
            .fails_with("invalid_request")
            .contains("has no store")
    );
    other.tackroom(&["restore", ".", "--json"]).fails_with("invalid_request");
    let written = with(written, json!({ "restoredTokens": ["ann"] }));
    assert_eq!(other.tackroom(&["sessions", "restore", folder, "--json"]).ok().json(), written);
    let restored = other.serve(&[]);
    let ann = restored.client(ann.token);
    assert_eq!(ann.get(&format!("/api/sessions/s/media/{name}")).body, "marmalade");
    assert_eq!(ann.get("/api/sessions/waits").is(200)["turns"][0]["status"], "interrupted");
    assert_eq!(ann.get("/api/search?q=marmalade").is(200)["hits"][0]["session"], "s");
    assert_eq!(ann.say_in("waits", "again").text(), "again");
}

#[test]
fn a_restore_waits_for_the_server_keeps_the_old_store_and_revives_no_revoked_token() {
    let room = Room::scripted();
    let secret = room.token("ann", "user", &[]);
    room.play(json!("one"), &["--session", "before"]).ok();
    room.tackroom(&["backup", "b.tar"]).ok();
    room.play(json!("two"), &["--session", "after"]).ok();
    room.tackroom(&["tokens", "revoke", "ann"]).ok();

    let server = room.serve(&[]);
    let refusal = room.tackroom(&["restore", "b.tar", "--json"]).fails_with("store_failure");
    assert!(refusal.contains("has it open"), "{refusal}");
    server.stop();
    let restored = room.tackroom(&["restore", "b.tar", "--json"]).ok().json();
    assert_eq!(keys(&room), "before");
    room.serve(&[]).client(secret).get("/api/me").is(401);
    let audit = room.audit();
    assert_eq!(audit[..2], ["(local) token_created ann", "(local) token_revoked ann"]);
    assert!(audit[2].starts_with("(local) store_restored") && restored["restoredTokens"].is_null());
    assert_eq!(room.tackroom(&["usage", "--json"]).ok().json()["total"]["turns"], 2);

    let store = room.home.join("sessions/sessions.db");
    let earlier = Room::new();
    fs::create_dir(earlier.home.join("sessions")).unwrap();
    fs::copy(restored["replaced"].as_str().unwrap(), earlier.home.join("sessions/sessions.db"))
        .unwrap();
    assert_eq!(keys(&earlier), "after before");
    drop(fs::remove_file(store.with_extension("db-wal")));
    fs::write(&store, [b'x'; 8192]).unwrap();
    room.tackroom(&["restore", "b.tar"]).ok();
    assert_eq!(keys(&room), "before");
}

#[test]
fn a_file_that_is_not_a_whole_backup_changes_nothing() {
    let room = Room::scripted();
    room.play(deliver("marmalade"), &["--session", "kept", "--yes"]).ok();
    room.tackroom(&["backup", "b.tar"]).ok();
    room.play(json!("two"), &["--session", "later"]).ok();
    let whole = fs::read(room.workspace.join("b.tar")).unwrap();
    // The delivered file takes two blocks, and the database's header another.
    let (mut spoilt, mut altered) = (whole.clone(), whole.clone());
    spoilt[1536 + 4096..1536 + 40960].fill(0xFF);
    altered[512] = b'M';
    let mut escaping = tar::Builder::new(Vec::new());
    let mut link = tar::Header::new_gnu();
    link.set_entry_type(tar::EntryType::Symlink);
    link.set_size(0);
    escaping.append_link(&mut link, "sessions.db", "../../token").unwrap();
    let escaping = escaping.into_inner().unwrap();
    for bad in
        [&b""[..], b"text", &whole[..1024], &whole[..whole.len() / 2], &spoilt, &altered, &escaping]
    {
        room.write("bad.tar", bad);
        room.tackroom(&["restore", "bad.tar", "--json"]).fails_with("bad_backup");
    }
    room.tackroom(&["restore", "missing.tar", "--json"]).fails_with("bad_backup");
    assert_eq!(keys(&room), "later kept");
}
