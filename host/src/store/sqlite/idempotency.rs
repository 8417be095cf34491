//! The rows of `idempotency_keys`.

use rusqlite::{Connection, Result};

use super::rows::{self, execute, now, signed};
use crate::store::{KeySwap, KeyedRequest, columns};

pub(super) fn swap(db: &Connection, swap: KeySwap) -> Result<Option<KeyedRequest>> {
    let KeySwap { key, expected, new } = swap;
    execute(db, "DELETE FROM idempotency_keys WHERE expires <= ?", [now()])?;
    let found = rows::first(db, "SELECT * FROM idempotency_keys WHERE key = ?", [key], |row| {
        columns::keyed_request(row)
    })?;
    if found == expected {
        execute(db, "DELETE FROM idempotency_keys WHERE key = ?", [key])?;
        if let Some(KeyedRequest { request, run, after, held_until, expires }) = new {
            let held_until = held_until.map(|time| time.as_millisecond());
            let row = (key, request, run, signed(after), held_until, expires.as_millisecond());
            execute(db, "INSERT INTO idempotency_keys VALUES (?, ?, ?, ?, ?, ?)", row)?;
        }
    }
    Ok(found)
}
