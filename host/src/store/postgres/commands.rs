//! Commands between hosts. Each is a row, with a notification for it and another for its reply.

use std::time::Duration;

use futures_util::StreamExt as _;

use super::database::Lane;
use super::rows::{Columns as _, each, get, signed, to_json};
use super::{LOOK_AGAIN, PostgresStore};
use crate::store::{CommandReply, Result, SentCommand, columns};
use crate::types::Command;

impl PostgresStore {
    pub(super) async fn send_command(
        &self,
        run: &str,
        command: Command,
        limit: Duration,
    ) -> Result<Option<CommandReply>> {
        let mut replies = self.listener.subscribe(format!("reply {run}"), LOOK_AGAIN);
        let sql = "INSERT INTO commands (run, expires, command)
                   VALUES ($1, now() + make_interval(secs => $2), $3)
                   RETURNING id, pg_notify('tackroom', 'commands')";
        let (seconds, command) = (limit.as_secs_f64(), to_json(&command)?);
        let id: i64 =
            get(&self.database.one(Lane::Turn, sql, &[&run, &seconds, &command]).await?, "id")?;
        let replied = async {
            loop {
                replies.next().await;
                let sql =
                    "DELETE FROM commands WHERE id = $1 AND reply IS NOT NULL RETURNING reply";
                if let Some(row) = self.database.first(Lane::Turn, sql, &[&id]).await? {
                    return row.json("reply");
                }
            }
        };
        if let Ok(reply) = tokio::time::timeout(limit, replied).await {
            return reply;
        }
        let sql = "DELETE FROM commands WHERE id = $1 RETURNING reply";
        self.database
            .first(Lane::Turn, sql, &[&id])
            .await?
            .map_or(Ok(None), |row| row.json("reply"))
    }

    pub(super) async fn unanswered_commands(&self) -> Result<Vec<SentCommand>> {
        let sql = "SELECT * FROM commands WHERE reply IS NULL AND expires >= now() ORDER BY id";
        let sent = each(self.database.all(Lane::Turn, sql, &[]).await?, columns::sent_command)?;
        Ok(sent.into_iter().flatten().collect())
    }

    pub(super) async fn reply_to_command(&self, id: u64, reply: CommandReply) -> Result<()> {
        let sql = "UPDATE commands SET reply = $2, command = 'null' WHERE id = $1
                   RETURNING pg_notify('tackroom', 'reply ' || run)";
        self.database.execute(Lane::Turn, sql, &[&signed(id), &to_json(&reply)?]).await
    }
}
