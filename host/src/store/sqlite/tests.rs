//! What only a store in files has to get right.

use std::fs;
use std::path::Path;

use rusqlite::Connection;
use tempfile::TempDir;

use super::*;
use crate::store::tests::*;

fn open(home: &Path) -> SqliteStore {
    SqliteStore::new(Home::new(home).unwrap())
}

fn store() -> (TempDir, SqliteStore) {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    (home, store)
}

fn files(folder: impl AsRef<Path>) -> Vec<std::path::PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Whether any file of the store holds the text.
fn holds(home: &TempDir, text: &str) -> bool {
    let contents = files(home.path().join("sessions")).into_iter().flat_map(fs::read);
    contents.into_iter().any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

async fn delete(store: &SqliteStore, session: &str) {
    store.update(&key(session), SessionUpdate::Delete { by: None }).await.unwrap();
    for cleanup in store.cleanups(None).await.unwrap() {
        store.finish_cleanup(cleanup.id).await.unwrap();
    }
    store.erase_deleted().await.unwrap();
}

#[tokio::test]
async fn reading_a_home_without_a_store_creates_nothing() {
    let (home, store) = store();
    assert_eq!(
        store.sessions(SessionQuery::Page { owner: None, limit: 9, before: None }).await.unwrap(),
        []
    );
    assert_eq!(store.search("text", None, 9).await.unwrap(), []);
    assert!(!store.update(&key("s"), SessionUpdate::Delete { by: None }).await.unwrap());
    store.erase_deleted().await.unwrap();
    store.close().await;
    assert_eq!(files(home.path()).len(), 0);
}

#[tokio::test]
async fn a_closed_store_is_one_file_that_another_home_can_use() {
    let (home, store) = store();
    turn(&store, "s", "q", "a").await;
    store.close().await;
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir(copy.path().join("sessions")).unwrap();
    fs::copy(home.path().join("sessions/sessions.db"), copy.path().join("sessions/sessions.db"))
        .unwrap();
    assert_eq!(stored_texts(&open(copy.path()), "s", Extent::SinceReset).await, ["q", "a"]);
}

#[cfg(unix)]
#[tokio::test]
async fn every_file_is_private_to_its_owner() {
    use std::os::unix::fs::PermissionsExt;
    let (home, store) = store();
    let _turn = Turn::begin(&store, "s", "query").await;
    store.search("query", None, 1).await.unwrap();
    let folder = home.path().join("sessions");
    let paths = [files(&folder), files(folder.join("locks")), vec![folder]].concat();
    assert_eq!(paths.len(), 7);
    for path in paths {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[tokio::test]
async fn a_newer_foreign_or_damaged_store_is_refused_untouched() {
    let (home, store) = store();
    turn(&store, "s", "q", "a").await;
    store.close().await;
    let path = home.path().join("sessions/sessions.db");
    let refusal = async || {
        let before = fs::read(&path).unwrap();
        let code = open(home.path()).cleanups(None).await.unwrap_err().code();
        assert_eq!(open(home.path()).finish_cleanup(1).await.unwrap_err().code(), code);
        assert!(fs::read(&path).unwrap() == before, "{code} changed the file");
        code
    };
    let run = |sql| Connection::open(&path).unwrap().execute_batch(sql).unwrap();
    run("PRAGMA user_version = 3");
    assert_eq!(refusal().await, "store_too_new");
    run("PRAGMA user_version = 0; PRAGMA application_id = 0");
    assert_eq!(refusal().await, "store_corrupt");
    run("PRAGMA journal_mode = DELETE");
    fs::write(&path, "These are somebody's notes, not a database.").unwrap();
    assert_eq!(refusal().await, "store_corrupt");
}

#[tokio::test(flavor = "multi_thread")]
async fn handles_that_create_and_write_one_store_at_once_lose_nothing() {
    for _ in 0..5 {
        let home = tempfile::tempdir().unwrap();
        let tasks = [0, 1, 2, 3].map(|n| {
            let store = open(home.path());
            tokio::spawn(async move {
                turn(&store, &n.to_string(), "q", "a").await;
                turn(&store, "shared", "q", "a").await;
            })
        });
        futures_util::future::try_join_all(tasks).await.unwrap();
        let store = open(home.path());
        assert_eq!(
            store
                .sessions(SessionQuery::Page { owner: None, limit: 9, before: None })
                .await
                .unwrap()
                .len(),
            5
        );
        assert_eq!(stored_texts(&store, "shared", Extent::SinceReset).await, ["q", "a"].repeat(4));
        assert_eq!(statuses(&store, "shared").await, ["ok"; 4]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn separate_handles_never_hold_one_session_together_and_leave_no_lock_file() {
    let (home, held) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
    let locks = home.path().join("sessions/locks");
    fs::create_dir_all(&locks).unwrap();
    fs::write(locks.join("of-a-host-that-died"), "").unwrap();
    let tasks = [(); 4].map(|()| {
        let (store, held) = (open(home.path()), held.clone());
        tokio::spawn(async move {
            for _ in 0..1000 {
                let Some(_lease) = store
                    .acquire(&key("s"), LeaseRequest { is_new: true, token: None })
                    .await
                    .unwrap()
                else {
                    continue;
                };
                assert!(!held.swap(true, Ordering::SeqCst));
                tokio::task::yield_now().await;
                held.store(false, Ordering::SeqCst);
            }
        })
    });
    futures_util::future::try_join_all(tasks).await.unwrap();
    assert_eq!(files(locks).len(), 0);
}

#[tokio::test]
async fn the_log_stays_bounded_while_the_store_is_open() {
    let ((home, store), large) = (store(), "x".repeat(1 << 20));
    for _ in 0..20 {
        turn(&store, "s", "q", &large).await;
    }
    assert!(fs::metadata(home.path().join("sessions/sessions.db-wal")).unwrap().len() <= 8 << 20);
}

#[tokio::test]
async fn a_write_that_finds_the_disk_full_changes_nothing_and_the_next_one_works() {
    let (_home, store) = store();
    let running = Turn::begin(&store, "s", "q1").await;
    let limit = |db: &Connection| db.pragma_update(None, "max_page_count", 100);
    store.0.writer.write(Durability::Written, limit).await.unwrap();
    let error = running.append([reply("small"), reply(&"x".repeat(1 << 20))]).await.unwrap_err();
    assert!(
        error.code() == "store_failure" && error.to_string().contains("disk is full"),
        "{error}"
    );
    running.append([ended()]).await.unwrap();
    assert_eq!(stored_texts(&store, "s", Extent::SinceReset).await, ["q1"]);
}

#[tokio::test]
async fn a_deleted_sessions_text_is_in_no_file_and_other_sessions_are_still_found() {
    for padding in [0, 300_000] {
        let (home, store) = store();
        turn(&store, "kept", "q", "a needle").await;
        turn(&store, "doomed", "the word is 秘密鍵", &"x ".repeat(padding)).await;
        assert_eq!(store.search("秘密鍵", None, 9).await.unwrap().len(), 1);
        delete(&store, "doomed").await;
        assert!(!holds(&home, "密鍵") && !holds(&home, "doomed"), "{padding}");
        assert!(!holds(&home, "x x x"), "{padding}");
        assert_eq!(store.search("秘密鍵", None, 9).await.unwrap(), []);
        assert_eq!(store.search("needle", None, 9).await.unwrap()[0].session, key("kept"));
    }
}

#[tokio::test]
async fn a_delete_during_a_backup_lets_turns_go_on_and_is_erased_when_the_backup_ends() {
    let (home, store) = store();
    turn(&store, "doomed", "private words", "a").await;
    let backup = Connection::open(home.path().join("sessions/sessions.db")).unwrap();
    backup.execute_batch("BEGIN; SELECT count(*) FROM entries;").unwrap();
    tokio::join!(delete(&store, "doomed"), turn(&store, "other", "q", "a"));
    assert!(holds(&home, "private words"));
    drop(backup);
    while holds(&home, "private words") {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

#[tokio::test]
async fn a_search_index_that_is_damaged_or_newer_than_a_restored_store_is_made_again() {
    let (home, store) = store();
    let (path, backup) = (home.path().join("sessions/sessions.db"), home.path().join("backup"));
    turn(&store, "s", "an apple", "a").await;
    store.close().await;
    fs::copy(&path, &backup).unwrap();

    let store = open(home.path());
    turn(&store, "s", "a banana", "a").await;
    assert_eq!(store.search("banana", None, 9).await.unwrap().len(), 1);
    store.close().await;
    fs::copy(&backup, &path).unwrap();

    let store = open(home.path());
    turn(&store, "s", "a cherry", "a").await;
    assert_eq!(store.search("cherry", None, 9).await.unwrap().len(), 1);
    assert!(!holds(&home, "banana"));
    fs::write(path.with_file_name("search.db"), "not a database ".repeat(99)).unwrap();
    assert_eq!(store.search("apple", None, 9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_entry_that_cannot_be_read_does_not_make_its_session_unreadable() {
    let (_home, store) = store();
    turn(&store, "s", "q", "a").await;
    let damage =
        |db: &Connection| db.execute("UPDATE entries SET data = '{\"later\"' WHERE text = 'a'", []);
    store.0.writer.write(Durability::Written, damage).await.unwrap();
    assert_eq!(texts(&Turn::begin(&store, "s", "next").await.history().await), ["q"]);
}
