//! The rows of `cleanups`.

use rusqlite::{Connection, Result, params_from_iter};

use super::rows::{self, execute};
use crate::store::{Cleanup, Leftover, columns};
use crate::types::SessionKey;

pub(super) fn add(db: &Connection, key: &SessionKey, leftover: &Leftover) -> Result<()> {
    let (harness, binding, delete) = leftover.columns();
    let sql = "INSERT INTO cleanups (key, harness, binding, is_delete) VALUES (?, ?, ?, ?)";
    execute(db, sql, (key.as_str(), harness, binding, delete)).map(drop)
}

/// Turns one harness's thread into a cleanup, or all of the session's threads.
pub(super) fn retire_threads(
    db: &Connection,
    session: i64,
    harness: Option<&str>,
    delete: bool,
) -> Result<()> {
    let sql = "INSERT INTO cleanups (key, harness, binding, is_delete)
               SELECT key, harness, binding, ? FROM threads JOIN sessions s ON s.id = session
               WHERE session = ? AND harness = coalesce(?, harness)";
    execute(db, sql, (delete, session, harness))?;
    let sql = "DELETE FROM threads WHERE session = ? AND harness = coalesce(?, harness)";
    execute(db, sql, (session, harness)).map(drop)
}

pub(super) fn finish(db: &Connection, id: i64) -> Result<()> {
    let sql = "UPDATE threads SET uncertain = 1 WHERE (session, harness) = (
                   SELECT s.id, harness FROM cleanups c JOIN sessions s USING (key) WHERE c.id = ?
               )";
    execute(db, sql, [id])?;
    execute(db, "DELETE FROM cleanups WHERE id = ?", [id]).map(drop)
}

pub(super) fn list(db: &Connection, key: Option<&SessionKey>) -> Result<Vec<Cleanup>> {
    let sql = match key {
        Some(_) => "SELECT * FROM cleanups WHERE key = ? ORDER BY id",
        None => "SELECT * FROM cleanups ORDER BY id",
    };
    rows::all(db, sql, params_from_iter(key.map(SessionKey::as_str)), |row| columns::cleanup(row))
}
