//! The rows of `audit`.

use jiff::Timestamp;
use rusqlite::{Connection, Result};

use super::rows::{self, execute, now, signed};
use crate::store::columns;
use crate::types::SessionKey;
use crate::types::audit::{AuditEvent, AuditQuery, AuditRecord};

pub(super) fn add(db: &Connection, events: impl IntoIterator<Item = AuditEvent>) -> Result<()> {
    events.into_iter().try_for_each(
        |AuditEvent { actor, action, subject, details, session, run }| {
            let values = (now(), actor, action.to_string(), subject, details, session, run);
            execute(db, "INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values).map(drop)
        },
    )
}

pub(super) fn find(db: &Connection, query: &AuditQuery) -> Result<Vec<AuditRecord>> {
    let sql = "SELECT * FROM audit WHERE id < ? AND time >= ? AND actor = coalesce(?, actor)
               AND action = coalesce(?, action) ORDER BY id DESC LIMIT ?";
    let filters = (
        query.before.map_or(i64::MAX, signed),
        query.since.map_or(0, Timestamp::as_millisecond),
        &query.actor,
        query.action.map(|action| action.to_string()),
        query.limit.map_or(i64::MAX, signed),
    );
    rows::all(db, sql, filters, |row| columns::audit_record(row))
}

pub(super) fn has_details(db: &Connection, key: &SessionKey) -> Result<bool> {
    let sql = "SELECT 1 FROM audit WHERE session = ? AND details IS NOT NULL";
    db.prepare_cached(sql)?.exists([key.as_str()])
}

pub(super) fn erase_details(db: &Connection, key: &SessionKey) -> Result<()> {
    let sql = "UPDATE audit SET details = NULL WHERE session = ? AND details IS NOT NULL";
    execute(db, sql, [key.as_str()]).map(drop)
}
