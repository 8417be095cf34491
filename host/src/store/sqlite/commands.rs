//! Commands between processes, as rows that the sender and the receiver poll.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;

use super::Shared;
use super::readers::Lane;
use super::rows::{self, Columns as _, execute, now, signed, to_json};
use super::writer::Durability;
use crate::store::{CommandReply, Result, SentCommand, columns};
use crate::types::ask::Decision;
use crate::types::{Answer, Command};

const REPLY_POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Shared {
    pub(super) async fn send(
        self: &Arc<Self>,
        run: String,
        command: Command,
        limit: Duration,
    ) -> Result<Option<CommandReply>> {
        let has_text = !matches!(
            command,
            Command::Cancel
                | Command::CancelSession
                | Command::DecideConfined { .. }
                | Command::Answer {
                    answer: Answer::Decision(Decision::Allow | Decision::AllowForSession),
                    ..
                }
        );
        let expires = now().saturating_add(signed(limit.as_millis()));
        let post = move |db: &Connection| {
            let sql = "INSERT INTO commands (run, expires, command) VALUES (?, ?, ?)";
            execute(db, sql, (run, expires, to_json(Some(&command))?))?;
            Ok(db.last_insert_rowid())
        };
        let id = self.writer.write(Durability::Written, post).await?;
        let reply = tokio::time::timeout(limit, self.wait_for_reply(id)).await.ok();
        let remove = move |db: &Connection| execute(db, "DELETE FROM commands WHERE id = ?", [id]);
        self.writer.write(Durability::Written, remove).await?;
        // Steering and answers have not been masked yet, and an answer may be a secret.
        if has_text {
            self.empty_log(Vec::new()).await;
        }
        reply.transpose()
    }

    /// Erases the commands whose senders died while they waited.
    pub(super) async fn remove_abandoned_commands(self: &Arc<Self>) -> Result<()> {
        let any = |db: &Connection| {
            db.prepare_cached("SELECT 1 FROM commands WHERE expires < ?")?.exists([now()])
        };
        if self.readers.read(Lane::Browse, any).await? {
            let remove =
                |db: &Connection| execute(db, "DELETE FROM commands WHERE expires < ?", [now()]);
            self.writer.write(Durability::Written, remove).await?;
            self.empty_log(Vec::new()).await;
        }
        Ok(())
    }

    async fn wait_for_reply(&self, id: i64) -> Result<CommandReply> {
        loop {
            tokio::time::sleep(REPLY_POLL_INTERVAL).await;
            let sql = "SELECT reply FROM commands WHERE id = ?";
            let read = move |db: &Connection| rows::first(db, sql, [id], |row| row.json("reply"));
            if let Some(Some(reply)) = self.readers.read(Lane::Turn, read).await? {
                return Ok(reply);
            }
        }
    }
}

pub(super) fn unanswered(db: &Connection) -> rusqlite::Result<Vec<SentCommand>> {
    let sql = "SELECT * FROM commands WHERE reply IS NULL AND expires >= ? ORDER BY id";
    let sent: Vec<_> = rows::all(db, sql, [now()], |row| columns::sent_command(row))?;
    Ok(sent.into_iter().flatten().collect())
}

pub(super) fn reply(db: &Connection, id: u64, reply: &CommandReply) -> rusqlite::Result<()> {
    let sql = "UPDATE commands SET reply = ?, command = 'null' WHERE id = ?";
    execute(db, sql, (to_json(Some(reply))?, signed(id))).map(drop)
}
