//! `tackroom store copy`.

use std::fs;

use rusqlite::Connection;
use rustix::process::Signal;
use tackroom::sessions::CopyStage;

use super::{configure, machine};
use crate::frozen_abi::c_ledger;
use crate::frozen_files::{assert_exports_are_kept, with_store};
use crate::support::postgres::{Database, PASSWORD};
use crate::support::*;

fn start_copy(room: &Room, database: &Database) -> Running {
    room.spawn(&["store", "copy", "--to", &database.url(), "--json"])
}

fn copy(room: &Room, database: &Database) -> Ran {
    start_copy(room, database).wait()
}

/// Adds the database to the room's configuration.
fn switch(room: &Room, database: &Database) {
    let settings = fs::read_to_string(room.home.join("tackroom.json")).unwrap_or("{}".into());
    configure(room, database, serde_json::from_str(&settings).unwrap());
}

fn sqlite(room: &Room) -> Connection {
    Connection::open(room.home.join("sessions/sessions.db")).unwrap()
}

fn ask(room: &Room, command: &str) -> Value {
    room.tackroom(&Vec::from_iter(command.split(' ').chain(["--json"]))).ok().json()
}

/// All that the commands say about the store.
fn everything(room: &Room) -> Vec<Value> {
    let listed = ask(room, "sessions list");
    let export = |it: &Value| format!("sessions export {}", it["key"].as_str().unwrap());
    let exports = listed.as_array().unwrap().iter().map(export);
    let others = ["usage --by day", "usage", "audit", "tokens list", "sessions search e"];
    let commands = exports.chain(others.map(str::to_owned));
    commands.map(|command| ask(room, &command)).chain([listed.clone()]).collect()
}

#[track_caller]
fn assert_same(before: &[Value], after: &[Value]) {
    assert_eq!(before.len(), after.len());
    before.iter().zip(after).for_each(|(before, after)| assert_eq!(before, after));
}

fn ledger_history(room: &Room, key: &str) -> String {
    let history = ask(room, &format!("run history -m ledger/any --session {key}"));
    history["text"].as_str().unwrap().replace(room.workspace.to_str().unwrap(), "")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_frozen_store_reads_the_same_after_the_copy_and_its_sessions_go_on() {
    for version in [1, 2] {
        let (room, twin, database) = (c_ledger(), c_ledger(), Database::new());
        with_store(&room, version);
        with_store(&twin, version);
        // The copy is the first to open the store, so it must migrate version 1 itself.
        let copied = copy(&room, &database).ok().json();
        let before = everything(&room);
        assert_eq!(copied["rows"]["sessions"], before.last().unwrap().as_array().unwrap().len());
        let turns_with_events = database.sql("SELECT bool_or(has_events) FROM turns");
        assert_eq!(turns_with_events == "t", version == 2);
        assert_ne!(database.sql("SELECT count(*) FROM pg_stats WHERE tablename = 'entries'"), "0");

        switch(&room, &database);
        fs::remove_file(room.home.join("sessions/sessions.db")).unwrap();
        assert_same(&before, &everything(&room));
        assert_exports_are_kept(&room, version);
        for key in ["bound", "rich", "killed"] {
            assert_eq!(ledger_history(&room, key), ledger_history(&twin, key), "{key}");
        }
        // The new turns and messages have the ids that SQLite gives them.
        let ids = |room: &Room| {
            let session = room.session("killed");
            let turns = session["turns"].as_array().unwrap().iter();
            Vec::from_iter(turns.map(|turn| (turn["id"].clone(), turn["status"].clone())))
        };
        assert_eq!(ids(&room), ids(&twin));

        if version == 2 {
            room.tackroom(&["sessions", "delete", "half-deleted"]).ok();
            assert!(room.read("journal").unwrap().lines().any(|line| line == "delete 1"));
            let other = machine(&database);
            let file = &other.session("delivered")["turns"][0]["media"][0]["path"];
            assert_eq!(fs::read(file.as_str().unwrap()).unwrap(), b"The report");
            let secret = fs::read_to_string(checkout().join("tests/frozen/store-2/secret-of-ann"));
            let server = other.serve(&[]);
            server.client(secret.unwrap().trim_end().into()).get("/api/sessions/own").is(200);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn odd_rows_go_over_and_deleted_sessions_stay_behind() {
    let (mut room, database) = (Room::scripted(), Database::new());
    room.play(json!([{ "text": "\0left\0right" }]), &["--session", "odd"]).ok();
    room.play(json!([{ "text": "forgotten" }]), &["--session", "deleted"]).ok();
    room.token("ann", "user", &["--budget", "1e16"]);
    let damage = "
        UPDATE sessions SET key = NULL WHERE key = 'deleted';
        INSERT INTO entries VALUES (NULL, 1, 0, 1, 0, 0, 0, 'message', 0, '{\"later\": 1}', 'unread');
        INSERT INTO logins VALUES (zeroblob(32), NULL, 9000000000001);
        INSERT INTO idempotency_keys VALUES (zeroblob(32), zeroblob(32), 'run', 3, NULL, 9000000000001)";
    sqlite(&room).execute_batch(damage).unwrap();
    let before = everything(&room);

    // The configuration has the database already, and its server has recorded a failed login.
    switch(&room, &database);
    let other = machine(&database);
    let server = other.serve(&[]);
    server.client("wrong".into()).get("/api/sessions").fails(401, "unauthorized");
    wait_until("the login is recorded", || database.sql("SELECT count(*) FROM audit") == "1");

    room.set_env("PGPASSWORD", PASSWORD);
    let url = database.url().replace(&format!(":{PASSWORD}"), "");
    let ran = room.tackroom(&["store", "copy", "--to", &url]).ok();
    for part in ["sessions: 1,", "Set `store.url`", "sessions.db. Later deletes do not reach it"] {
        assert!(ran.stdout.contains(part), "{ran:#?}");
    }
    for part in ["Copying: 0% of", "Copying: 100%", "Verifying: 100%", "Committing\n"] {
        assert!(ran.stderr.contains(part), "{ran:#?}");
    }

    let mut after = everything(&room);
    let failed_login = after[3].as_array_mut().unwrap().remove(0);
    assert_eq!(failed_login["action"], "login_failed");
    assert_same(&before, &after);
    assert_eq!(room.transcript("odd")[1], "assistant: \0left\0right");
    assert!(database.holds("unread") && !database.holds("forgotten"));
    let sql = "SELECT l.expires = k.expires, after FROM logins l, idempotency_keys k";
    assert_eq!(database.sql(sql), "t|3");
    // No id is given out again, not even one of the deleted session.
    server.say_in("new", "hello").is(200);
    assert_eq!(database.sql("SELECT id, last_turn FROM sessions WHERE key = 'new'"), "3|3");
    room.tackroom(&["tokens", "revoke", "ann"]).ok();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copied_session_is_refused_on_a_machine_that_cannot_see_its_files() {
    let (room, database) = (Room::scripted(), Database::new());
    let write = json!([{ "tool": "write", "args": { "path": "a.txt", "content": "a" } }]);
    room.configure(json!({ "tools": { "approval": "allow" } }));
    room.play(write.clone(), &["--session", "named"]).ok();
    room.play(json!([{ "text": "No tools." }]), &["--session", "talk"]).ok();
    let server = room.serve_apart(&[]);
    server.say_in("own", &write).is(200);
    server.say_in("empty", "hello").is(200);
    server.stop();
    copy(&room, &database).ok();
    switch(&room, &database);

    let other = machine(&database);
    let hidden = room.workspace.with_extension("unmounted");
    fs::rename(&room.workspace, &hidden).unwrap();
    let go_on = |room: &Room, key| room.play(json!([{ "text": "Yes." }]), &["--session", key]);
    go_on(&other, "named").fails_with("workspace_unavailable");
    go_on(&other, "talk").ok();
    fs::rename(&hidden, &room.workspace).unwrap();
    go_on(&room, "named").ok();
    let server = other.serve_apart(&[]);
    assert!(server.say_in("own", "hello").body.contains("workspace_unavailable"));
    server.say_in("empty", "hello").is(200);
    room.serve_apart(&[]).say_in("own", "hello").is(200);

    other.tackroom(&["sessions", "delete", "own"]).ok();
    let sql = "SELECT count(*) FROM sessions WHERE key = 'empty' AND cardinality(machines) > 0";
    assert_eq!(database.sql(sql), "0");
    let report = other.tackroom(&["doctor"]).stdout;
    let first_machine = fs::read_to_string(room.home.join("sessions/machine")).unwrap();
    assert!(report.contains("info[cleanups_waiting]"), "{report}");
    assert!(report.contains(&format!("/{} (1)", first_machine.trim())), "{report}");
}

/// Has the database run `body` for each audit record that is added, which is a copy's last write.
fn on_audit_record(database: &Database, body: &str) {
    database.sql(&format!(
        "CREATE OR REPLACE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN {body}; RETURN NEW; END $$;
         CREATE OR REPLACE TRIGGER meddle BEFORE INSERT ON audit FOR EACH ROW EXECUTE FUNCTION meddle()"
    ));
}

#[track_caller]
fn wait_for_backend(database: &Database, event: &str) {
    let sql = format!(
        "SELECT count(*) FROM pg_stat_activity
         WHERE datname = current_database() AND wait_event = '{event}'"
    );
    wait_until(event, || database.sql(&sql) != "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copy_that_is_altered_or_killed_leaves_nothing_and_nobody_writes_beside_it() {
    let (room, database) = (Room::scripted(), Database::new());
    room.prompt("script", "first").ok();
    room.token("ann", "user", &[]);
    let other = machine(&database);
    other.tackroom(&["sessions", "list"]).ok();

    on_audit_record(&database, "NEW.subject := 'bob'");
    assert!(copy(&room, &database).fails_with("store_failure").contains("`audit`"));
    assert_eq!(database.sql("SELECT count(*) FROM sessions"), "0");

    database.sql("CREATE TABLE gate AS SELECT; GRANT SELECT ON gate TO tackroom");
    on_audit_record(
        &database,
        "WHILE EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP",
    );
    let copying = start_copy(&room, &database);
    wait_for_backend(&database, "PgSleep");
    assert!(room.prompt("script", "lost").fails_with("store_failure").contains("being copied"));
    copying.signal(Signal::KILL);
    copying.wait();
    database.sql("DELETE FROM gate");
    // The lock is granted once the killed copy's transaction has ended.
    assert_eq!(database.sql("LOCK sessions; SELECT count(*) FROM sessions"), "0");
    room.prompt("script", "second").ok();

    // A host's turn waits for the copy, and then goes on from the copied session.
    database.sql("INSERT INTO gate DEFAULT VALUES");
    let copying = start_copy(&room, &database);
    wait_for_backend(&database, "PgSleep");
    let turn = other.start(json!([{ "text": "third" }]), &["--session", "s"]);
    wait_for_backend(&database, "relation");
    database.sql("DELETE FROM gate");
    copying.wait().ok();
    turn.wait().ok();
    let replies = other.transcript("s").into_iter().filter(|it| it.starts_with("assistant"));
    assert_eq!(
        Vec::from_iter(replies),
        ["first", "second", "third"].map(|it| format!("assistant: {it}"))
    );

    let refusal = copy(&room, &database).fails_with("invalid_request");
    assert!(refusal.contains("already has sessions, tokens, usage"), "{refusal}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_that_is_missing_or_open_is_not_copied() {
    let (room, database) = (Room::scripted(), Database::new());
    assert!(copy(&room, &database).fails_with("invalid_request").contains("no SQLite store"));
    let server = room.serve(&[]);
    server.say_in("s", "hello").is(200);
    assert!(copy(&room, &database).fails_with("store_failure").contains("has it open"));
    server.say_in("s", "again").is(200);
    server.stop();

    let (host, mut stages) = (room.embedded().build().unwrap(), Vec::new());
    let (url, runtime) = (database.url(), tokio::runtime::Runtime::new().unwrap());
    let copied = runtime.block_on(host.copy_store(&url, |progress| stages.push(progress.stage)));
    assert_eq!(copied.unwrap().rows["turns"], 2);
    stages.dedup();
    assert_eq!(stages, [CopyStage::Writing, CopyStage::Verifying, CopyStage::Committing]);
}

#[test]
fn no_usage_error_shows_the_password() {
    let room = Room::new();
    let url = format!("postgres://ann:{PASSWORD}@127.0.0.1:1/db");
    let (pairs, as_value) =
        (format!("host=127.0.0.1 password={PASSWORD}"), format!("--json={url}"));
    for arguments in [
        &["store", "copy", &url, "--json"][..],
        &["store", &url],
        &["store", "copy", "--to", &url, &url],
        &["store", "copy", &pairs],
        &["store", "copy", &as_value],
        &["store", "copy", "--to", &pairs],
        &["store", "copy", "--to", &format!("{url}?colour=red")],
    ] {
        let ran = room.tackroom(arguments).exits(2);
        assert!(
            ran.stderr.starts_with("error") && !format!("{ran:?}").contains(PASSWORD),
            "{ran:#?}"
        );
    }
}
