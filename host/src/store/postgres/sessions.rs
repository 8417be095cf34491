//! The rows of `sessions` and `turns`.

use super::database::{Lane, Params};
use super::rows::{Columns as _, each, get, signed, without_nul};
use super::{PostgresStore, arguments, entries};
use crate::store::{
    Extent, Result, SessionJournal, SessionQuery, SessionUpdate, TurnInfo, TurnQuery, columns,
};
use crate::types::SessionKey;
use crate::types::audit::{AuditAction, AuditEvent};
use crate::types::records::SessionInfo;

/// The first comparison lets the index be used.
const IN_WORKSPACE: &str = "hashtext(workspace) = hashtext($1) AND workspace = $1";
const PAGE: &str = "last_turn < $2 ORDER BY last_turn DESC LIMIT $3";

impl PostgresStore {
    pub(super) async fn find_sessions(&self, query: SessionQuery) -> Result<Vec<SessionInfo>> {
        let end = |before: Option<u64>| before.map_or(i64::MAX, signed);
        match query {
            SessionQuery::Key(key) => {
                self.select_sessions(Lane::Turn, "key = $1", &[&key.as_str()]).await
            }
            SessionQuery::Page { owner, limit, before } => {
                let whose = if owner.is_some() { "owner = $1" } else { "$1::text IS NULL" };
                let params: &Params = &[&owner, &end(before), &signed(limit)];
                self.select_sessions(Lane::Browse, &format!("{whose} AND {PAGE}"), params).await
            }
            SessionQuery::Lasting { workspace, limit, before } => {
                let place = match workspace {
                    Some(_) => IN_WORKSPACE,
                    None => "$1::text IS NULL AND workspace IS NOT NULL",
                };
                let condition = format!("{place} AND expires IS NULL AND {PAGE}");
                let params: &Params = &[&workspace, &end(before), &signed(limit)];
                self.select_sessions(Lane::Browse, &condition, params).await
            }
            SessionQuery::Latest { agent, workspace } => {
                let place = if workspace.is_some() { IN_WORKSPACE } else { "$1::text IS NULL" };
                let condition = format!(
                    "{place} AND expires IS NULL AND agent = coalesce($2, agent)
                     ORDER BY last_turn DESC LIMIT 1"
                );
                self.select_sessions(Lane::Browse, &condition, &[&workspace, &agent]).await
            }
            SessionQuery::Expired(now) => {
                self.select_sessions(Lane::Browse, "expires <= $1 ORDER BY expires", &[&now]).await
            }
            SessionQuery::UnusedSince(time) => {
                self.select_sessions(Lane::Browse, "updated < $1 ORDER BY last_turn", &[&time])
                    .await
            }
        }
    }

    async fn select_sessions(
        &self,
        lane: Lane,
        condition: &str,
        params: &Params<'_>,
    ) -> Result<Vec<SessionInfo>> {
        let sql = format!("SELECT * FROM session_states WHERE {condition}");
        each(self.database.all(lane, &sql, params).await?, columns::session)
    }

    pub(super) async fn update_session(&self, key: &str, update: SessionUpdate) -> Result<bool> {
        let db = self.database.connect(Lane::Turn).await?;
        let row = match update {
            SessionUpdate::ChooseModel(model) => {
                let sql = "UPDATE sessions SET chosen_model = $2 WHERE key = $1 RETURNING true AS existed";
                db.first(sql, &[&key, &model.as_deref().map(without_nul)]).await?
            }
            SessionUpdate::Reset => {
                db.first("SELECT reset_session($1) AS existed", &[&key]).await?
            }
            SessionUpdate::Delete { by } => {
                let event = by.map(|by| AuditEvent::new(&by, AuditAction::SessionDeleted, key));
                let params: &Params =
                    &[&key, &self.leases.machine, &arguments::audit_events(event)];
                db.first("SELECT delete_session($1, $2, $3) AS existed", params).await?
            }
        };
        row.map_or(Ok(false), |row| row.flag("existed"))
    }

    pub(super) async fn find_turns(&self, query: TurnQuery) -> Result<Vec<TurnInfo>> {
        match query {
            TurnQuery::Run(run) => {
                self.select_turns(Lane::Turn, "run = $1", &[&without_nul(&run)]).await
            }
            TurnQuery::Unfinished(key) => {
                let condition =
                    "id = (SELECT last_turn FROM sessions WHERE key = $1) AND status = 'running'";
                self.select_turns(Lane::Turn, condition, &[&key.as_str()]).await
            }
            TurnQuery::Recent { session, since, limit } => {
                let (leased, recent) = match session {
                    Some(_) => ("key = $3", "session = (SELECT id FROM sessions WHERE key = $3)"),
                    None => ("$3::text IS NULL", "true"),
                };
                let condition = format!(
                    "id = ANY (ARRAY(
                         SELECT last_turn FROM leases JOIN sessions USING (key) WHERE {leased}
                         UNION SELECT id FROM (
                             SELECT * FROM turns WHERE {recent} ORDER BY id DESC LIMIT $2
                         ) latest
                     )) AND (status = 'running' OR coalesce(ended, started) >= $1)"
                );
                let key = session.as_ref().map(SessionKey::as_str);
                self.select_turns(Lane::Browse, &condition, &[&since, &signed(limit), &key]).await
            }
        }
    }

    async fn select_turns(
        &self,
        lane: Lane,
        condition: &str,
        params: &Params<'_>,
    ) -> Result<Vec<TurnInfo>> {
        self.leases.finish_releases(None).await?;
        let sql = format!("SELECT * FROM turn_states WHERE has_events AND {condition} ORDER BY id");
        each(self.database.all(lane, &sql, params).await?, columns::turn_info)
    }

    pub(super) async fn read_journal(
        &self,
        key: &SessionKey,
        extent: Extent,
    ) -> Result<Option<SessionJournal>> {
        self.leases.finish_releases(Some(key)).await?;
        let db = self.database.connect(Lane::Browse).await?;
        db.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let Some(row) =
            db.first("SELECT * FROM session_states WHERE key = $1", &[&key.as_str()]).await?
        else {
            return db.commit().await.map(|()| None);
        };
        let (id, session): (i64, _) = (get(&row, "id")?, columns::session(&row)?);
        let (generation, count, before) = match extent {
            Extent::SinceReset | Extent::SinceResetWithImages => {
                (session.generation, usize::MAX, None)
            }
            Extent::AllText | Extent::Everything => (0, usize::MAX, None),
            Extent::Page { turns, before } => (0, turns, before),
        };
        let sql = "SELECT * FROM turn_states WHERE session = $1 AND generation >= $2 AND id < $3
                   ORDER BY id DESC LIMIT $4";
        let params: &Params =
            &[&id, &signed(generation), &before.map_or(i64::MAX, signed), &signed(count)];
        let mut turns = each(db.all(sql, params).await?, columns::turn)?;
        turns.reverse();
        let ids: Vec<_> = turns.iter().map(|turn| signed(turn.id)).collect();
        let with_images = matches!(extent, Extent::SinceResetWithImages | Extent::Everything);
        let sql = format!(
            "SELECT {} FROM entries e WHERE turn = ANY ($1) ORDER BY turn, id",
            entries::columns(with_images)
        );
        let rows = db.all(&sql, &[&ids]).await?;
        db.commit().await?;
        Ok(Some(SessionJournal { session, turns, entries: self.stored_entries(key, &rows)? }))
    }

    pub(super) async fn read_first_messages(
        &self,
        keys: &[SessionKey],
        max_chars: usize,
    ) -> Result<Vec<Option<String>>> {
        let sql = "SELECT (
                       SELECT substring(text FOR $2) FROM entries WHERE session = s.id
                       AND generation = s.generation AND kind = 'message' ORDER BY id LIMIT 1
                   ) AS text
                   FROM unnest($1::text[]) WITH ORDINALITY AS wanted (key, place)
                   LEFT JOIN sessions s USING (key) ORDER BY place";
        let keys = Vec::from_iter(keys.iter().map(SessionKey::as_str));
        let max_bytes =
            i32::try_from(max_chars.saturating_mul(char::MAX_LEN_UTF8)).unwrap_or(i32::MAX);
        let rows = self.database.all(Lane::Browse, sql, &[&keys, &max_bytes]).await?;
        let start = |text| String::from_utf8_lossy(text).chars().take(max_chars).collect();
        rows.iter().map(|row| Ok(get::<Option<&[u8]>>(row, "text")?.map(start))).collect()
    }
}
