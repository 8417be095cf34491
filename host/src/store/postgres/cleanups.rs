//! The rows of `cleanups`, and erasing what is no longer needed.

use super::PostgresStore;
use super::database::{Lane, Params};
use super::rows::{Columns as _, each, without_nul};
use crate::store::{Cleanup, Leftover, Result, columns};
use crate::types::SessionKey;

/// Each statement is a transaction of its own. An abandoned turn is kept for long, because its row
/// is what stops a frozen host from running it.
const STALE_ROWS: [&str; 5] = [
    "DELETE FROM relayed_events e WHERE run = ANY (ARRAY(
         SELECT run FROM (SELECT DISTINCT run FROM relayed_events) relayed
         WHERE NOT EXISTS (SELECT FROM turn_states WHERE run = relayed.run AND status = 'running')
         AND NOT EXISTS (SELECT FROM unstored_turns WHERE run = relayed.run AND until > now())
     ))",
    "DELETE FROM unstored_turns
     WHERE until < now() - CASE WHEN error IS NULL THEN interval '1 day' ELSE interval '5 minutes' END",
    "DELETE FROM commands WHERE expires < now()",
    "DELETE FROM idempotency_keys WHERE key = ANY (ARRAY(
         SELECT key FROM idempotency_keys WHERE expires <= now() FOR UPDATE SKIP LOCKED
     ))",
    "DELETE FROM leases WHERE key = ANY (ARRAY(
         SELECT key FROM leases WHERE expires <= now() FOR UPDATE SKIP LOCKED
     ))",
];

impl PostgresStore {
    pub(super) async fn list_cleanups(&self, key: Option<&SessionKey>) -> Result<Vec<Cleanup>> {
        // The concatenation keeps the index on `machine` from being used.
        let condition = match key {
            Some(_) => "machine || '' = $1 AND key = $2",
            None => "machine = $1 AND $2::text IS NULL",
        };
        let sql = format!("SELECT * FROM cleanups WHERE {condition} ORDER BY id");
        let params: &Params = &[&self.leases.machine, &key.map(SessionKey::as_str)];
        each(self.database.all(Lane::Turn, &sql, params).await?, columns::cleanup)
    }

    pub(super) async fn insert_cleanup(&self, key: &str, leftover: Leftover) -> Result<()> {
        let (harness, binding, delete) = leftover.columns();
        let sql = "INSERT INTO cleanups (key, machine, harness, binding, is_delete)
                   VALUES ($1, $2, $3, $4, $5)";
        let params: &Params =
            &[&key, &self.leases.machine, &harness.map(without_nul), &binding, &delete];
        self.database.execute(Lane::Turn, sql, params).await
    }

    pub(super) async fn notify_machines(&self, key: &SessionKey) -> Result<Vec<String>> {
        // The other machines need the lease for their cleanups.
        self.leases.finish_releases(Some(key)).await?;
        let sql = "SELECT machine, bool_or(is_awaited) AS is_awaited,
                       pg_notify('tackroom', 'cleanups ' || machine)
                   FROM cleanups WHERE key = $1 AND machine <> $2 GROUP BY machine ORDER BY machine";
        let mut machines = Vec::new();
        for row in
            self.database.all(Lane::Turn, sql, &[&key.as_str(), &self.leases.machine]).await?
        {
            if row.flag("is_awaited")? {
                machines.push(row.text("machine")?);
            }
        }
        Ok(machines)
    }

    pub(super) async fn erase(&self) -> Result<()> {
        let db = self.database.connect(Lane::Browse).await?;
        while db.one("SELECT erase_some() AS had_any", &[]).await?.flag("had_any")? {}
        for sql in STALE_ROWS {
            db.all(sql, &[]).await?;
        }
        Ok(())
    }
}
