//! What hosts on different machines need from each other: unstored turns, live events and files.

use std::time::Duration;

use tackroom_plugin_api::{TurnError, async_trait};
use tokio_postgres::Row;

use super::PostgresStore;
use super::database::{Lane, Params};
use super::rows::{Columns as _, each, get, signed, to_json, without_nul};
use crate::store::{
    Lease, RelayedEvent, Result, SharedStore, Unstored, UnstoredQuery, UnstoredTurn,
};
use crate::types::SessionKey;

const CHECK_LIMIT: Duration = Duration::from_secs(2);

#[async_trait]
impl SharedStore for PostgresStore {
    fn machine(&self) -> &str {
        &self.leases.machine
    }

    async fn check(&self) -> Result<()> {
        // Only a server that takes writes can lock a row.
        let sql = "SELECT FROM leases WHERE false FOR UPDATE";
        self.database.within(CHECK_LIMIT, self.database.execute(Lane::Heartbeat, sql, &[])).await?
    }

    async fn announce(
        &self,
        UnstoredTurn { run, session, token, state }: &UnstoredTurn,
    ) -> Result<()> {
        let (seconds, error, result_id) = match state {
            Unstored::Ended { error, result_id } => {
                (0.0, Some(to_json(error)?), Some(signed(*result_id)))
            }
            _ => (self.leases.length.as_secs_f64(), None, None),
        };
        // A host cannot take back that its turn was abandoned. Another may start that turn anew.
        let sql = "INSERT INTO unstored_turns AS old
                   VALUES ($1, $2, $3, $4, clock_timestamp() + make_interval(secs => $5), $6, $7)
                   ON CONFLICT (run) DO UPDATE SET (key, host, until, error, result_id) =
                       (excluded.key, excluded.host, excluded.until, excluded.error, excluded.result_id)
                   WHERE CASE old.host = $4
                       WHEN true THEN old.error IS NOT NULL OR old.until > clock_timestamp()
                       ELSE $6 IS NULL
                   END";
        let params: &Params =
            &[run, &session.as_str(), token, &self.leases.host, &seconds, &error, &result_id];
        self.database.execute(Lane::Turn, sql, params).await
    }

    async fn withdraw(&self, run: &str) -> Result<()> {
        self.database
            .execute(Lane::Turn, "DELETE FROM unstored_turns WHERE run = $1", &[&run])
            .await
    }

    async fn unstored_turns(&self, query: UnstoredQuery) -> Result<Vec<UnstoredTurn>> {
        let select = |condition: &str| {
            format!(
                "SELECT *, until > now() AS is_alive FROM unstored_turns u
                 WHERE {condition} AND NOT EXISTS (SELECT FROM turns WHERE run = u.run)"
            )
        };
        match query {
            UnstoredQuery::Run(run) => {
                let db = self.database.connect(Lane::Turn).await?;
                let (sql, params): (_, &Params) = (select("run = $1"), &[&without_nul(&run)]);
                let turns = each(db.all(&sql, params).await?, unstored_turn)?;
                if turns.iter().all(|turn| turn.state != Unstored::Abandoned) {
                    return Ok(turns);
                }
                // A beginning or a renewal that came just in time may not have committed yet.
                db.all("SELECT FROM unstored_turns WHERE run = $1 FOR SHARE", params).await?;
                each(db.all(&sql, params).await?, unstored_turn)
            }
            UnstoredQuery::Recent { session, since } => {
                let sql = select("key = coalesce($1, key) AND until >= least($2, now())");
                let key = session.as_ref().map(SessionKey::as_str);
                each(self.database.all(Lane::Browse, &sql, &[&key, &since]).await?, unstored_turn)
            }
        }
    }

    async fn relay(&self, run: &str, events: &[RelayedEvent]) -> Result<()> {
        let ids: Vec<_> = events.iter().map(|relayed| signed(relayed.id)).collect();
        let json = events.iter().map(|relayed| relayed.event.as_ref().map(to_json).transpose());
        let sql = "WITH added AS (
                       INSERT INTO relayed_events SELECT $1, * FROM unnest($2::bigint[], $3::text[])
                       ON CONFLICT DO NOTHING
                   ) SELECT pg_notify('tackroom', 'turn ' || $1)";
        self.database
            .execute(Lane::Turn, sql, &[&run, &ids, &json.collect::<Result<Vec<_>>>()?])
            .await
    }

    async fn relayed(&self, run: &str, after: u64) -> Result<Vec<RelayedEvent>> {
        let db = self.database.connect(Lane::Turn).await?;
        let sql = "SELECT id, event FROM relayed_events WHERE run = $1 AND id > $2 ORDER BY id";
        let rows = db.all(sql, &[&run, &signed(after)]).await?;
        if rows.is_empty() {
            let sql = "SELECT pg_notify('tackroom', 'followed ' || $1)
                       WHERE NOT EXISTS (SELECT FROM relayed_events WHERE run = $1)";
            db.all(sql, &[&run]).await?;
        }
        let relayed = each(rows, |row| {
            let (id, event) = (row.number("id")?, row.json::<Option<_>>("event")?);
            // An event that only a later host knows is left out, and must not pass for the end.
            let is_known = event.is_some() || row.optional_text("event")?.is_none();
            Ok(is_known.then_some(RelayedEvent { id, event }))
        });
        Ok(relayed?.into_iter().flatten().collect())
    }

    async fn save_file(&self, lease: &Lease, name: &str, content: &[u8]) -> Result<()> {
        let saved = self.leases.write(lease, |held| async move {
            let params: &Params = &[&held.holder, &name, &content];
            self.database.execute(Lane::Turn, "SELECT save_file($1, $2, $3)", params).await
        });
        saved.await
    }

    async fn has_file(&self, key: &SessionKey, name: &str) -> Result<bool> {
        let sql =
            "SELECT FROM files JOIN sessions s ON s.id = session WHERE key = $1 AND name = $2";
        Ok(self.database.first(Lane::Turn, sql, &[&key.as_str(), &name]).await?.is_some())
    }

    async fn fetch_file(&self, key: &SessionKey, name: &str) -> Result<Option<Vec<u8>>> {
        let (db, key) = (self.database.connect(Lane::Browse).await?, key.as_str());
        let sql = "UPDATE files SET machines = including(machines, $3)
                   WHERE session = (SELECT id FROM sessions WHERE key = $1) AND name = $2";
        db.all(sql, &[&key, &name, &self.leases.machine]).await?;
        // In one statement, a host that stopped reading a large file would keep that row locked.
        let sql = "SELECT content FROM files JOIN sessions s ON s.id = session
                   WHERE key = $1 AND name = $2";
        db.first(sql, &[&key, &name]).await?.map(|row| get(&row, "content")).transpose()
    }

    async fn request_cleanups(&self, key: &SessionKey) -> Result<Vec<String>> {
        self.notify_machines(key).await
    }

    async fn update_search_index(&self) -> Result<()> {
        self.index_new_messages().await
    }
}

fn unstored_turn(row: &Row) -> Result<UnstoredTurn> {
    let state = match row.json::<Option<TurnError>>("error")? {
        Some(error) => Unstored::Ended { error, result_id: row.number("result_id")? },
        None if row.flag("is_alive")? => Unstored::Waiting,
        None => Unstored::Abandoned,
    };
    Ok(UnstoredTurn {
        run: row.text("run")?,
        session: row.key()?,
        token: row.text("token")?,
        state,
    })
}
