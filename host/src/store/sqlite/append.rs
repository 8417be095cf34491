//! Writing a turn: the check of its lease, its entries, and what they change in other tables.
//!
//! The inner result of `begin` and `append` is a refusal, for which nothing was written.

use jiff::Timestamp;
use rusqlite::{Connection, Result};
use serde_json::Value;
use tackroom_plugin_api::Binding;

use super::entries::{self, EntryRow};
use super::rows::{self, Columns as _, execute, now, signed, to_json};
use super::{audit, cleanups, usage};
use crate::store::{Account, Appended, Begun, Leftover, NewTurn, StoreError, Thread, accounting};
use crate::types::usage::today;
use crate::types::{
    Entry, MessageEntry, ModelUsage, NumberedEntry, Origin, PricedUsage, SessionKey, ThreadState,
    TurnEnd,
};

/// The rows that a turn's entries belong to.
struct TurnRows<'a> {
    db: &'a Connection,
    key: &'a SessionKey,
    session: i64,
    generation: i64,
    turn: i64,
    was_reset: bool,
}

pub(super) fn begin(
    db: &Connection,
    (key, epoch): (&SessionKey, i64),
    new: &NewTurn,
    entries: Vec<NumberedEntry>,
) -> Result<Result<Begun, StoreError>> {
    let sql = "SELECT id, generation, last_turn, epoch FROM sessions WHERE key = ?";
    let found = rows::first(db, sql, [key.as_str()], |row| <(i64, i64, i64, i64)>::try_from(row))?;
    if found.is_some_and(|(.., latest)| latest > epoch) {
        return Ok(Err(StoreError::LeaseLost(key.clone())));
    }
    let sql = "SELECT 1 FROM turns WHERE run = ? AND after_entry IS NOT NULL";
    if new.id_may_be_taken && db.prepare_cached(sql)?.exists([&new.run])? {
        return Ok(Err(StoreError::TurnGivenUp));
    }
    let expires = new.expires.map(Timestamp::as_millisecond);
    let (session, generation, last_turn, _) = match found {
        Some(found) => found,
        None => {
            let sql = "INSERT INTO sessions (key, owner, created, expires) VALUES (?, ?, ?, ?)";
            execute(db, sql, (key.as_str(), key.owner(), now(), expires))?;
            (db.last_insert_rowid(), 0, 0, 0)
        }
    };
    let sql = "UPDATE turns SET status = 'interrupted' WHERE id = ? AND status = 'running'";
    execute(db, sql, [last_turn])?;
    execute(
        db,
        "INSERT INTO turns (session, generation, run, token, agent, model, harness, started,
         after_entry) VALUES (?, ?, ?, ?, ?, ?, ?, ?, (SELECT coalesce(max(id), 0) FROM entries))",
        (session, generation, &new.run, &new.token, &new.agent, &new.model, &new.harness, now()),
    )?;
    let turn = db.last_insert_rowid();
    execute(
        db,
        "UPDATE sessions SET epoch = ?, turns = turns + 1, last_turn = ?, agent = ?, workspace = ?,
         expires = ? WHERE id = ?",
        (epoch, turn, &new.agent, &new.workspace, expires, session),
    )?;

    let sql = "SELECT harness, cursor, uncertain, binding FROM threads WHERE session = ?";
    let threads = rows::all(db, sql, [session], |row| {
        let binding = Binding { data: row.json("binding")?, cursor: row.number("cursor")? };
        Ok((row.get("harness")?, Thread { binding, uncertain: row.get("uncertain")? }))
    })?;
    let sql = "SELECT 1 FROM cleanups WHERE key = ?";
    let has_cleanups = db.prepare_cached(sql)?.exists([key.as_str()])?;
    let mut begun = Begun { turn: turn.unsigned_abs(), threads, has_cleanups, ..Begun::default() };
    let target = TurnRows { db, key, session, generation, turn, was_reset: false };
    audit::add(db, accounting::advance_approval(key, new))?;
    target.account_for(&entries)?;
    for numbered in entries {
        if let Entry::Message(MessageEntry { origin: Origin::Prompt, .. }) = numbered.entry {
            begun.history_cursor = entries::last_message(db, session, generation)?.unsigned_abs();
        }
        target.add(numbered)?;
    }
    Ok(Ok(begun))
}

pub(super) fn append(
    db: &Connection,
    (key, epoch): (&SessionKey, i64),
    turn: i64,
    entries: Vec<NumberedEntry>,
) -> Result<Result<Appended, StoreError>> {
    let sql = "SELECT s.id, t.generation, t.generation < s.generation, epoch FROM turns t
               JOIN sessions s ON s.id = session WHERE t.id = ? AND key = ? AND epoch <= ?";
    let found = rows::first(db, sql, (turn, key.as_str(), epoch), |row| row.try_into())?;
    let Some((session, generation, was_reset, latest)): Option<(_, _, _, i64)> = found else {
        return Ok(Err(StoreError::LeaseLost(key.clone())));
    };
    if latest < epoch {
        execute(db, "UPDATE sessions SET epoch = ? WHERE id = ?", (epoch, session))?;
    }
    let target = TurnRows { db, key, session, generation, turn, was_reset };
    target.account_for(&entries)?;
    entries.into_iter().try_for_each(|numbered| target.add(numbered))?;
    Ok(Ok(Appended { was_reset }))
}

pub(super) fn add_usage(
    db: &Connection,
    turn: i64,
    account: &Account,
    more: &[ModelUsage],
) -> Result<()> {
    usage::add(db, today(), account, accounting::charges_for(more))?;
    let sql = "SELECT usage FROM turns WHERE id = ?";
    let stored = rows::first(db, sql, [turn], |row| row.json::<Option<PricedUsage>>("usage"))?;
    let sum = more.iter().fold(stored.flatten(), |sum, it| Some(it.usage.plus(sum)));
    execute(db, "UPDATE turns SET usage = ? WHERE id = ?", (to_json(sum.as_ref())?, turn)).map(drop)
}

impl TurnRows<'_> {
    fn account_for(&self, entries: &[NumberedEntry]) -> Result<()> {
        if !accounting::concerns(entries) {
            return Ok(());
        }
        let sql = "SELECT run, token, agent FROM turns WHERE id = ?";
        let (run, token, agent): (String, _, _) =
            rows::one(self.db, sql, [self.turn], |row| row.try_into())?;
        usage::add(self.db, today(), &Account { token, agent }, accounting::charges(entries))?;
        audit::add(self.db, accounting::decisions(self.key, &run, entries))
    }

    fn add(&self, numbered: NumberedEntry) -> Result<()> {
        let Self { db, session, generation, turn, .. } = *self;
        match &numbered.entry {
            Entry::AttemptStarted { model, harness } => {
                let sql = "UPDATE turns SET model = ?1, harness = ?2
                           WHERE id = ?3 AND (model, harness) != (?1, ?2)";
                execute(db, sql, (model, harness, turn))?;
                let sql = "UPDATE threads SET uncertain = 1 WHERE session = ? AND harness = ?";
                execute(db, sql, (session, harness))?;
            }
            Entry::AttemptEnded(end) => self.release_thread(&end.record.harness, end.thread)?,
            Entry::BindingSaved { harness, data } => self.save_binding(harness, data)?,
            Entry::ThreadRetired { harness } => {
                cleanups::retire_threads(db, session, Some(harness), false)?;
            }
            Entry::Ended(end) => self.end(end, numbered.event)?,
            _ => {}
        }
        let row = EntryRow { id: None, session, generation, turn, created: now(), numbered };
        entries::insert(db, row).map(drop)
    }

    fn save_binding(&self, harness: &str, data: &Value) -> Result<()> {
        let Self { db, session, .. } = *self;
        if data.is_null() {
            execute(
                db,
                "DELETE FROM threads WHERE session = ? AND harness = ?",
                (session, harness),
            )?;
        } else if self.was_reset {
            let (harness, binding) = (harness.to_owned(), data.clone());
            cleanups::add(db, self.key, &Leftover::Thread { harness, binding, delete: false })?;
        } else {
            let sql =
                "INSERT INTO threads (session, harness, uncertain, binding) VALUES (?, ?, 1, ?)
                       ON CONFLICT DO UPDATE SET uncertain = 1, binding = excluded.binding";
            execute(db, sql, (session, harness, data.to_string()))?;
        }
        Ok(())
    }

    fn release_thread(&self, harness: &str, state: ThreadState) -> Result<()> {
        let Self { db, session, generation, .. } = *self;
        let cursor = match state {
            ThreadState::Unknown => return Ok(()),
            ThreadState::Unchanged => None,
            ThreadState::Current => Some(entries::last_message(db, session, generation)?),
        };
        let sql = "UPDATE threads SET uncertain = 0, cursor = coalesce(?, cursor)
                   WHERE session = ? AND harness = ?";
        execute(db, sql, (cursor, session, harness)).map(drop)
    }

    fn end(&self, end: &TurnEnd, last_event: u64) -> Result<()> {
        let sql = "UPDATE turns SET status = ?, ended = ?, last_event = ?, error = ?, usage = ?,
                   attempts = ? WHERE id = ?";
        let (error, usage) = (to_json(end.error.as_ref())?, to_json(end.usage.as_ref())?);
        let (status, attempts) = (end.status.as_str(), to_json(Some(&end.attempts))?);
        execute(
            self.db,
            sql,
            (status, now(), signed(last_event), error, usage, attempts, self.turn),
        )
        .map(drop)
    }
}
