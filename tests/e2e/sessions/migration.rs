//! A store of version 1 under today's command.

use std::fs::{self, File};
use std::io::{BufRead as _, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, UNIX_EPOCH};

use rusqlite::Connection;

use super::threads::ledger_notes;
use super::workspaces::folder_name;
use crate::frozen_abi::c_ledger;
use crate::frozen_files::{assert_exports_are_kept, with_store};
use crate::support::*;

/// How many copies of each frozen session a large store has.
const COPIES: usize = 1000;
const PROGRESS: &str = "migrating the session store";

fn change(store: &Path, sql: &str) {
    Connection::open(store).unwrap().execute_batch(sql).unwrap();
}

/// A room with the frozen store, in which copy `n` of a session has the key `KEY-n`.
fn large_store() -> Room {
    let room = Room::scripted();
    let sql = format!(
        "BEGIN;
         CREATE TEMP TABLE copies AS
             WITH RECURSIVE up(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM up WHERE n < {COPIES})
             SELECT n, n * 100 AS shift FROM up;
         INSERT INTO sessions SELECT id + shift, key || '-' || n, generation, turns,
             last_turn + shift, agent, chosen_model, created, expires FROM sessions, copies;
         INSERT INTO turns SELECT id + shift, session + shift, generation, run || '-' || n, agent,
             model, harness, status, started, ended, syncs, error, usage, attempts FROM turns, copies;
         INSERT INTO messages SELECT id + shift, session + shift, generation, turn + shift, created,
             role, partial, model, harness, images, is_error, tool_call_id, tool_name, tool_calls,
             provider_state, text FROM messages, copies;
         INSERT INTO images SELECT message + shift, position, mime, data FROM images, copies;
         INSERT INTO bindings SELECT session + shift, harness, turn + shift, cursor + shift, data
             FROM bindings, copies;
         INSERT INTO summaries SELECT id + shift, session + shift, generation, through + shift, text
             FROM summaries, copies;
         COMMIT;"
    );
    change(&with_store(&room, 1), &sql);
    room
}

/// Asserts that a large store has all its rows, and gives the exports of some copies.
#[track_caller]
fn whole_exports(room: &Room) -> Vec<Value> {
    assert_exports_are_kept(room, 1);
    let store = Connection::open(room.home.join("sessions/sessions.db")).unwrap();
    // The entries are the 28 messages and the one summary.
    for (table, rows) in
        [("sessions", 4), ("turns", 11), ("entries", 29), ("images", 2), ("threads", 2)]
    {
        let sql = format!("SELECT count(*) FROM {table}");
        let found: u32 = store.query_row(&sql, [], |row| row.get(0)).unwrap();
        assert_eq!(found as usize, rows * (COPIES + 1), "{table}");
    }
    let keys = [("rich", 1), ("bound", COPIES / 2), ("rich", COPIES), ("killed", COPIES)];
    let export = |(key, copy)| room.tackroom(&["sessions", "export", &format!("{key}-{copy}")]);
    keys.map(|key| export(key).ok().json()).to_vec()
}

const LIST: &[&str] = &["sessions", "list", "--limit", "1", "--json"];

#[test]
fn the_files_that_version_1_delivered_are_shown_and_exported_with_their_turns() {
    let room = Room::new();
    with_store(&room, 1);
    let folder = room.home.join("media").join(folder_name("rich"));
    fs::create_dir_all(&folder).unwrap();
    // The times lie in the session's first and third turns. A crash left the last file behind.
    let (first, third) = (1_798_707_778_720, 1_798_707_778_900);
    for (name, written) in [("0a.png", first), ("0b.txt", third), (".tmpA1b2", third)] {
        let time = UNIX_EPOCH + Duration::from_millis(written);
        File::create(folder.join(name)).unwrap().set_modified(time).unwrap();
    }
    let (picture, text) = (folder.join("0a.png"), folder.join("0b.txt"));
    let expected = [
        json!([{ "path": picture, "mime": "image/png" }]),
        json!([]),
        json!([{ "path": text, "mime": "text/plain" }]),
        json!([]),
    ];
    for view in [room.session("rich"), room.tackroom(&["sessions", "export", "rich"]).ok().json()] {
        let turns = view["turns"].as_array().unwrap();
        assert_eq!(Vec::from_iter(turns.iter().map(|turn| turn["media"].clone())), expected);
    }
    let shown = room.tackroom(&["sessions", "show", "rich"]).ok().stdout;
    assert!([picture, text].iter().all(|path| shown.contains(path.to_str().unwrap())), "{shown}");
    assert_exports_are_kept(&room, 1);
}

#[test]
fn a_binding_whose_turn_never_ended_in_version_1_is_not_offered() {
    // Turn 8 is the last of the session `bound`. In the last case it died before it saved a binding.
    for (status, saved_in) in [("running", 8), ("interrupted", 8), ("running", 7)] {
        let room = c_ledger();
        let sql = format!(
            "UPDATE turns SET status = '{status}', ended = NULL WHERE id = 8;
             UPDATE bindings SET turn = {saved_in} WHERE turn = 8;"
        );
        change(&with_store(&room, 1), &sql);
        let ran = room.tackroom(&["run", "again", "--session", "bound", "--json"]);
        assert_eq!(ran.text(), "1. again", "{status}, saved in turn {saved_in}");
        assert_eq!(ledger_notes(&room)[0], "reset 2");
    }
}

#[test]
fn a_migration_reports_its_progress_and_survives_a_kill_at_any_point() {
    let undisturbed = large_store();
    let first = undisturbed.tackroom(LIST).ok();
    assert_eq!(first.json().as_array().unwrap().len(), 1);
    assert_eq!(
        first.stderr.lines().filter(|line| line.contains(PROGRESS)).count(),
        10,
        "{first:#?}"
    );
    assert_eq!(undisturbed.tackroom(LIST).ok().stderr, "");
    let expected = whole_exports(&undisturbed);

    let mut started_again = 0;
    for point in [" 0%", " 40%", " 90%"] {
        let room = large_store();
        let mut command = room.command(LIST);
        let mut killed = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(killed.stderr.take().unwrap()).lines();
        let has_reached = lines.any(|line| line.unwrap().contains(point));
        killed.kill().unwrap();
        killed.wait().unwrap();
        assert!(has_reached, "no progress line has {point:?}");

        started_again += usize::from(room.tackroom(LIST).ok().stderr.contains(PROGRESS));
        assert_eq!(whole_exports(&room), expected, "after a kill at{point}");
    }
    // On a busy machine a late kill can come after the commit.
    assert!(started_again > 0, "no kill came before the end of its migration");
}

#[test]
fn two_commands_that_start_at_once_both_succeed_and_one_of_them_migrates() {
    let room = large_store();
    let both = [room.spawn(LIST), room.start(json!([{ "text": "Hi" }]), &["--session", "new"])];
    let [list, turn] = both.map(|running| running.wait().ok());
    assert_eq!((list.json().as_array().unwrap().len(), &*turn.stdout), (1, "Hi\n"));
    assert_ne!(list.stderr.contains(PROGRESS), turn.stderr.contains(PROGRESS));
    room.tackroom(&["sessions", "delete", "new"]).ok();
    whole_exports(&room);
}

#[test]
fn a_store_that_an_older_program_has_open_is_not_migrated_until_that_has_ended() {
    let room = Room::scripted();
    let older = Connection::open(with_store(&room, 1)).unwrap();
    older.execute_batch("PRAGMA journal_mode = WAL").unwrap();
    let write = || older.execute("UPDATE messages SET text = text", []).unwrap();
    assert_eq!(write(), 28);
    assert!(room.tackroom(LIST).fails_with("store_failure").contains("stop every other Tackroom"));
    assert_eq!(write(), 28);
    drop(older);
    assert_exports_are_kept(&room, 1);
}
