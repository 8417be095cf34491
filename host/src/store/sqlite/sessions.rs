//! The rows of `sessions` and `turns`.

use rusqlite::{Connection, Params, Result};

use super::entries::Images;
use super::rows::{self, Columns as _, execute, signed};
use super::{audit, cleanups, entries};
use crate::store::{
    Extent, Leftover, SessionJournal, SessionQuery, SessionUpdate, StoredEntry, TurnInfo,
    TurnQuery, columns,
};
use crate::system::home::Home;
use crate::types::SessionKey;
use crate::types::audit::{AuditAction, AuditEvent};
use crate::types::records::{SessionInfo, StoredTurn};

// In SQLite, `CROSS JOIN` fixes the order of a join, and `+column` keeps an index from being used.
const SESSIONS: &str = "SELECT s.*, model, harness, status, coalesce(ended, started) AS updated
                        FROM sessions s CROSS JOIN turns ON turns.id = last_turn";

/// What a new lease needs to know of its session.
#[derive(Default)]
pub(super) struct LeaseFacts {
    pub session: Option<SessionInfo>,
    pub epoch: u64,
    pub unfinished_turn: Option<u64>,
}

pub(super) fn lease_facts(db: &Connection, key: &SessionKey) -> Result<LeaseFacts> {
    let facts = rows::first(db, &format!("{SESSIONS} WHERE key = ?"), [key.as_str()], |row| {
        let (session, is_running) =
            (columns::session(row)?, row.get_ref("status")?.as_str()? == "running");
        let unfinished_turn = is_running.then_some(session.position);
        Ok(LeaseFacts { session: Some(session), epoch: row.number("epoch")?, unfinished_turn })
    });
    Ok(facts?.unwrap_or_default())
}

pub(super) fn find(db: &Connection, query: &SessionQuery) -> Result<Vec<SessionInfo>> {
    fn select(db: &Connection, condition: &str, params: impl Params) -> Result<Vec<SessionInfo>> {
        rows::all(
            db,
            &format!("{SESSIONS} WHERE +key IS NOT NULL AND {condition}"),
            params,
            |row| columns::session(row),
        )
    }

    const PAGE: &str = "last_turn < ?2 ORDER BY last_turn DESC LIMIT ?3";
    const LATEST: &str =
        "expires IS NULL AND s.agent = coalesce(?, s.agent) ORDER BY last_turn DESC LIMIT 1";
    match query {
        SessionQuery::Key(key) => select(db, "key = ?", [key.as_str()]),
        SessionQuery::Page { owner, limit, before } => {
            let whose = if owner.is_some() { "owner = ?1" } else { "?1 IS NULL" };
            let params = (owner, before.map_or(i64::MAX, signed), signed(*limit));
            select(db, &format!("{whose} AND {PAGE}"), params)
        }
        SessionQuery::Lasting { workspace, limit, before } => {
            let place = match workspace {
                Some(_) => "workspace = ?1",
                None => "?1 IS NULL AND +workspace IS NOT NULL",
            };
            let params = (workspace, before.map_or(i64::MAX, signed), signed(*limit));
            select(db, &format!("{place} AND expires IS NULL AND {PAGE}"), params)
        }
        SessionQuery::Latest { agent, workspace: None } => select(db, LATEST, [agent]),
        SessionQuery::Latest { agent, workspace } => {
            select(db, &format!("workspace = ? AND {LATEST}"), [workspace, agent])
        }
        SessionQuery::Expired(now) => {
            select(db, "expires <= ? ORDER BY expires", [now.as_millisecond()])
        }
        SessionQuery::UnusedSince(time) => {
            select(db, "updated < ? ORDER BY last_turn", [time.as_millisecond()])
        }
    }
}

pub(super) fn update(db: &Connection, key: &SessionKey, update: SessionUpdate) -> Result<bool> {
    let Some(id) = row_id(db, key)? else { return Ok(false) };
    match update {
        SessionUpdate::ChooseModel(model) => {
            execute(db, "UPDATE sessions SET chosen_model = ? WHERE id = ?", (model, id))?;
        }
        SessionUpdate::Reset => {
            cleanups::retire_threads(db, id, None, false)?;
            let sql = "UPDATE sessions SET generation = generation + 1, turns = 0 WHERE id = ?";
            execute(db, sql, [id])?;
        }
        SessionUpdate::Delete { by } => {
            audit::add(
                db,
                by.map(|by| AuditEvent::new(&by, AuditAction::SessionDeleted, key.as_str())),
            )?;
            execute(db, "UPDATE cleanups SET is_delete = 1 WHERE key = ?", [key.as_str()])?;
            cleanups::retire_threads(db, id, None, true)?;
            cleanups::add(db, key, &Leftover::Files)?;
            let sql =
                "UPDATE sessions SET key = NULL, owner = NULL, agent = '', chosen_model = NULL,
                       workspace = NULL, expires = NULL WHERE id = ?";
            execute(db, sql, [id])?;
        }
    }
    Ok(true)
}

pub(super) fn journal(
    db: &Connection,
    home: &Home,
    key: &SessionKey,
    extent: Extent,
) -> Result<Option<SessionJournal>> {
    let found = row_id(db, key)?.zip(find(db, &SessionQuery::Key(key.clone()))?.pop());
    let Some((id, session)) = found else { return Ok(None) };
    let (range, images) = match extent {
        Extent::SinceReset => ((id, signed(session.generation)), Images::Skip),
        Extent::SinceResetWithImages => ((id, signed(session.generation)), Images::Read),
        Extent::AllText => ((id, 0), Images::Skip),
        Extent::Everything => ((id, 0), Images::Read),
        Extent::Page { turns, before } => {
            let (turns, entries) =
                page(db, (home, key), id, turns, before.map_or(i64::MAX, signed))?;
            return Ok(Some(SessionJournal { session, turns, entries }));
        }
    };
    let condition = "session = ? AND generation >= ? ORDER BY generation, id";
    let turns = rows::all(db, &format!("SELECT * FROM turns WHERE {condition}"), range, |row| {
        columns::turn(row)
    })?;
    let entries = entries::select(db, (home, key), images, condition, range)?;
    Ok(Some(SessionJournal { session, turns, entries }))
}

fn page(
    db: &Connection,
    place: (&Home, &SessionKey),
    session: i64,
    count: usize,
    before: i64,
) -> Result<(Vec<StoredTurn>, Vec<StoredEntry>)> {
    let sql = "SELECT * FROM turns WHERE session = ? AND id < ? ORDER BY generation DESC, id DESC LIMIT ?";
    let mut turns: Vec<_> =
        rows::all(db, sql, (session, before, signed(count)), |row| columns::turn(row))?;
    turns.reverse();
    // The bounds on `id` only shorten the search. Turns from version 1 have none.
    let condition = "session = ?1 AND generation = ?2 AND turn BETWEEN ?3 AND ?4
        AND id > coalesce((SELECT after_entry FROM turns WHERE id = ?3), 0)
        AND id <= coalesce((
            SELECT after_entry FROM turns WHERE session = ?1 AND generation = ?2 AND id > ?4
            ORDER BY id LIMIT 1
        ), ?5) ORDER BY turn, id";
    let mut all = Vec::new();
    for run in turns.chunk_by(|one, next| one.generation == next.generation) {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let range =
            (session, signed(first.generation), signed(first.id), signed(last.id), i64::MAX);
        all.extend(entries::select(db, place, Images::Skip, condition, range)?);
    }
    Ok((turns, all))
}

pub(super) fn first_message(
    db: &Connection,
    key: &SessionKey,
    max_chars: usize,
) -> Result<Option<String>> {
    let sql = "SELECT substr(text, 1, ?) FROM sessions s CROSS JOIN entries e
               ON e.session = s.id AND e.generation = s.generation
               WHERE key = ? AND kind = 'message' ORDER BY e.id LIMIT 1";
    rows::first(db, sql, (signed(max_chars), key.as_str()), |row| row.get(0))
}

pub(super) fn turns(db: &Connection, query: &TurnQuery) -> Result<Vec<TurnInfo>> {
    fn select(db: &Connection, condition: &str, params: impl Params) -> Result<Vec<TurnInfo>> {
        let sql = format!(
            "SELECT t.*, key FROM turns t JOIN sessions s ON s.id = t.session
             WHERE key IS NOT NULL AND after_entry IS NOT NULL AND {condition} ORDER BY t.id"
        );
        rows::all(db, &sql, params, |row| columns::turn_info(row))
    }

    let (session, since, limit) = match query {
        TurnQuery::Run(run) => return select(db, "run = ?", [run]),
        TurnQuery::Unfinished(key) => {
            return select(
                db,
                "key = ? AND t.id = last_turn AND status = 'running'",
                [key.as_str()],
            );
        }
        TurnQuery::Recent { session, since, limit } => (session, since, signed(*limit)),
    };
    let of_session = match session {
        Some(_) => "session = (SELECT id FROM sessions WHERE key = ?3)",
        None => "?3 IS NULL",
    };
    let condition = format!(
        "t.id IN (
             SELECT id FROM turns WHERE status = 'running' AND {of_session}
             UNION SELECT id FROM (SELECT * FROM turns WHERE {of_session} ORDER BY id DESC LIMIT ?2)
             WHERE coalesce(ended, started) >= ?1
         )"
    );
    select(
        db,
        &condition,
        (since.as_millisecond(), limit, session.as_ref().map(SessionKey::as_str)),
    )
}

fn row_id(db: &Connection, key: &SessionKey) -> Result<Option<i64>> {
    rows::first(db, "SELECT id FROM sessions WHERE key = ?", [key.as_str()], |row| row.get(0))
}
