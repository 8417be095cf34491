//! The search index, which is the file `search.db`.
//!
//! Adding text to a trigram index and erasing it are slow. In a file of its own, neither takes the
//! lock that turns write under. A search first indexes what was stored since the last search, so
//! turns never pay for the index.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use rusqlite::{Connection, OpenFlags, Row};
use sha2::{Digest as _, Sha256};
use tackroom_plugin_api::CancellationToken;
use tokio::runtime::Handle;

use super::entries::Images;
use super::readers::Lane;
use super::rows::{self, execute};
use super::writer::Durability;
use super::{Shared, database, entries};
use crate::store::search_text::{fold, snippet, words};
use crate::store::{Result, StoreError, columns};
use crate::types::records::SearchHit;

/// How much text one transaction adds to the index.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Erasing rewrites a page for each trigram. For a session with more text than this, emptying the
/// index is quicker, and the next search fills it again.
const MAX_ERASED_BYTES: i64 = 256 << 10;
/// The pause between two steps of emptying the index.
const SHRINK_PAUSE: Duration = Duration::from_millis(10);
/// A word with fewer characters has no trigram, so it is looked for in the messages themselves.
const MIN_INDEXED_CHARS: usize = 3;

/// Takes the index's lock. The index holds the messages up to the entry `through`.
const BEGIN: &str =
    "BEGIN IMMEDIATE; CREATE TABLE IF NOT EXISTS progress (through INTEGER, revision TEXT)";
/// Trigrams find text in scripts that put no spaces between words.
const EMPTY_INDEX: &str = "
    DROP TABLE IF EXISTS search;
    CREATE VIRTUAL TABLE search USING fts5 (text, owner, tokenize = 'trigram', columnsize = 0);
    INSERT INTO search (search, rank) VALUES ('secure-delete', 1);
    DELETE FROM progress;
    INSERT INTO progress VALUES (0, '');";
const MATCHES: &str = "SELECT rowid FROM search WHERE search MATCH ? ORDER BY rowid DESC";
const MESSAGES: &str = "SELECT id FROM entries WHERE text != '' ORDER BY id DESC";
const MESSAGES_OF_OWNER: &str = "SELECT e.id FROM sessions s CROSS JOIN entries e ON session = s.id
                                 WHERE owner = ? ORDER BY e.id DESC";

/// An owner's name as one trigram, so that the index can pass over other users' messages. Two names
/// may share a mark, which costs only time.
fn owner_mark(owner: &str) -> String {
    let ideograph = |byte: &u8| char::from_u32(0x4E00 + u32::from(*byte));
    Sha256::digest(owner)[..MIN_INDEXED_CHARS].iter().filter_map(ideograph).collect()
}

impl Shared {
    pub(super) async fn search(
        self: &Arc<Self>,
        text: &str,
        owner: Option<String>,
        limit: usize,
    ) -> Result<Vec<SearchHit>> {
        let words: Vec<_> = words(text).map(str::to_owned).collect();
        if words.is_empty() {
            return Ok(Vec::new());
        }
        // Dropping this future stops the work at its next message.
        let abandoned = CancellationToken::new();
        let _guard = abandoned.clone().drop_guard();
        let store = Arc::clone(self);
        let search = move |db: &Connection| {
            let long = words.iter().filter(|word| word.chars().count() >= MIN_INDEXED_CHARS);
            let quoted: Vec<_> =
                long.map(|it| format!("\"{}\"", it.replace('"', "\"\""))).collect();
            let words = words.iter().map(|it| fold(it)).collect();
            let finder = Finder { db, words, owner, limit, abandoned };
            if quoted.is_empty() {
                let all = if finder.owner.is_some() { MESSAGES_OF_OWNER } else { MESSAGES };
                return finder
                    .find(db, all, finder.owner.clone())
                    .map_err(|error| store.database.error(error));
            }
            let mut pattern = format!("text: ({})", quoted.join(" "));
            pattern.extend(
                finder.owner.as_deref().map(|it| format!(" AND owner: \"{}\"", owner_mark(it))),
            );
            store.with_index(|index| {
                let newest =
                    rows::one(db, "SELECT coalesce(max(id), 0) FROM entries", [], |row| {
                        row.get(0)
                    })?;
                let mut hits = None;
                while hits.is_none() && !finder.abandoned.is_cancelled() {
                    store.change_index(db, index, |through| {
                        let was_behind = add_batch(db, index, through, newest)?;
                        // This is done under the lock, because a delete may empty the index.
                        if !was_behind {
                            hits = Some(finder.find(index, MATCHES, Some(pattern.clone()))?);
                        }
                        Ok(was_behind)
                    })?;
                }
                Ok(hits.unwrap_or_default())
            })
        };
        self.readers.with_connection(Lane::Slow, search).await
    }

    /// Erases the text of deleted sessions from the index. Their entries must still be stored.
    pub(super) async fn remove_from_index(self: &Arc<Self>, sessions: Vec<i64>) -> Result<()> {
        let store = Arc::clone(self);
        let remove = move |db: &Connection| {
            if !store.index_path().exists() {
                return Ok(());
            }
            store.with_index(|index| {
                let remove_all = |through| {
                    sessions.iter().try_for_each(|session| remove(db, index, *session, through))?;
                    Ok(true)
                };
                store.change_index(db, index, remove_all)
            })
        };
        self.readers.with_connection(Lane::Slow, remove).await
    }

    fn index_path(&self) -> PathBuf {
        self.database.path.with_file_name("search.db")
    }

    /// The index can always be made again, so one that is damaged is replaced.
    fn with_index<T>(&self, work: impl Fn(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let path = self.index_path();
        let attempt = || {
            let sql = |error| StoreError::sql(&path, &error);
            let index = database::connect(&path, OpenFlags::SQLITE_OPEN_CREATE).map_err(sql)?;
            database::make_private(&path).map_err(|error| StoreError::failure(&path, error))?;
            if fs::metadata(&path).is_ok_and(|file| file.len() == 0) {
                index.execute_batch("PRAGMA auto_vacuum = INCREMENTAL").map_err(sql)?;
            }
            let setup = "PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL";
            index.execute_batch(setup).and_then(|()| work(&index)).map_err(sql)
        };
        match attempt() {
            Err(StoreError::Corrupt { .. }) if fs::remove_file(&path).is_ok() => attempt(),
            done => done,
        }
    }

    /// Runs `change` under the index's lock. It gets the id of the last indexed entry, and says
    /// whether it has changed anything.
    ///
    /// Each change gives the index and the store one new revision. Different revisions mean that a
    /// backup was restored or a change was cut short, and the index is then emptied.
    fn change_index(
        &self,
        db: &Connection,
        index: &Connection,
        change: impl FnOnce(i64) -> rusqlite::Result<bool>,
    ) -> rusqlite::Result<()> {
        // Closing the connection after an error rolls this back.
        index.execute_batch(BEGIN)?;
        let revision: String =
            rows::one(db, "SELECT revision FROM search_index", [], |row| row.get(0))?;
        let sql = "SELECT through FROM progress WHERE revision = ? AND revision != ''";
        let through = rows::first(index, sql, [revision], |row| row.get(0))?;
        if through.is_none() {
            empty(index)?;
        }
        if change(through.unwrap_or(0))? {
            let revision = uuid::Uuid::new_v4().to_string();
            execute(index, "UPDATE progress SET revision = ?", [&revision])?;
            let save =
                |db: &Connection| execute(db, "UPDATE search_index SET revision = ?", [revision]);
            Handle::current()
                .block_on(self.writer.write(Durability::Written, save))
                .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        }
        index.execute_batch("COMMIT")
    }
}

/// Starts the open transaction again, with an empty index.
///
/// The old pages are cut off the file in small steps. Overwriting or freeing all of a large file at
/// once would keep turns waiting for the disk.
fn empty(index: &Connection) -> rusqlite::Result<()> {
    index.execute_batch(
        "PRAGMA secure_delete = OFF; DROP TABLE IF EXISTS search; PRAGMA secure_delete = ON;
         DELETE FROM progress; COMMIT",
    )?;
    // The pragma gives a row for each page that it has cut off.
    let cut = || rows::all::<_, Vec<()>>(index, "PRAGMA incremental_vacuum(1024)", [], |_| Ok(()));
    while !cut()?.is_empty() {
        thread::sleep(SHRINK_PAUSE);
    }
    index.execute_batch(BEGIN)?;
    index.execute_batch(EMPTY_INDEX)
}

/// Indexes the next messages up to `newest`, and says whether the index was behind.
fn add_batch(
    db: &Connection,
    index: &Connection,
    through: i64,
    newest: i64,
) -> rusqlite::Result<bool> {
    let mut statement = db.prepare_cached(
        "SELECT e.id, text, owner FROM entries e CROSS JOIN sessions s ON s.id = session
         WHERE e.id > ? AND e.id <= ? AND text != '' AND key IS NOT NULL ORDER BY e.id",
    )?;
    let (mut messages, mut bytes, mut last) = (statement.query((through, newest))?, 0, newest);
    while let Some(row) = messages.next()? {
        let (id, text) = (row.get(0)?, row.get_ref(1)?.as_str()?);
        let owner = row.get_ref(2)?.as_str_or_null()?.map(owner_mark);
        execute(
            index,
            "INSERT INTO search (rowid, text, owner) VALUES (?, ?, ?)",
            (id, text, owner),
        )?;
        bytes += text.len();
        if bytes >= MAX_BATCH_BYTES {
            last = id;
            break;
        }
    }
    Ok(execute(index, "UPDATE progress SET through = ?1 WHERE through < ?1", [last])? > 0)
}

fn remove(db: &Connection, index: &Connection, session: i64, through: i64) -> rusqlite::Result<()> {
    let sql =
        "SELECT id, octet_length(text) FROM entries WHERE session = ? AND id <= ? AND text != ''";
    let indexed: Vec<(i64, i64)> = rows::all(db, sql, (session, through), |row| row.try_into())?;
    if indexed.iter().map(|(_, bytes)| bytes).sum::<i64>() > MAX_ERASED_BYTES {
        return empty(index);
    }
    indexed.iter().try_for_each(|(id, _)| {
        execute(index, "DELETE FROM search WHERE rowid = ?", [id]).map(drop)
    })
}

/// Checks candidates against the messages themselves.
struct Finder<'a> {
    db: &'a Connection,
    words: Vec<String>,
    owner: Option<String>,
    limit: usize,
    abandoned: CancellationToken,
}

impl Finder<'_> {
    /// `candidates` is a query for entry ids on `source`, the newest first.
    fn find(
        &self,
        source: &Connection,
        candidates: &str,
        pattern: Option<String>,
    ) -> rusqlite::Result<Vec<SearchHit>> {
        let mut message = self.db.prepare_cached(
            "SELECT e.id, images, data, text, key, turn, e.generation, e.created FROM entries e
             CROSS JOIN sessions s ON s.id = session WHERE e.id = ?1 AND key IS NOT NULL
             AND (?2 IS NULL OR owner = ?2)",
        )?;
        let mut candidates = source.prepare(candidates)?;
        let hits = candidates.query_map(rusqlite::params_from_iter(pattern), |candidate| {
            let mut found = message.query((candidate.get::<_, i64>(0)?, &self.owner))?;
            found.next()?.map_or(Ok(None), |row| self.hit(row))
        })?;
        let wanted = hits.take_while(|_| !self.abandoned.is_cancelled());
        wanted.filter_map(Result::transpose).take(self.limit).collect()
    }

    fn hit(&self, row: &Row) -> rusqlite::Result<Option<SearchHit>> {
        let Some(snippet) = snippet(row.get_ref(3)?.as_str()?, &self.words) else {
            return Ok(None);
        };
        columns::search_hit(row, entries::entry(self.db, row, Images::Skip)?, snippet)
    }
}
