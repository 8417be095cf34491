//! Writing a turn.

use std::sync::atomic::Ordering;

use tackroom_plugin_api::{Binding, HistoryQuery};
use tokio_postgres::Row;

use super::arguments::{self, AuditEvent, Charge, NewEntry, TurnEnd};
use super::database::{Lane, Params};
use super::rows::{Columns as _, signed, to_json, without_nul};
use super::{PostgresStore, entries};
use crate::store::{
    Account, Appended, Begun, HistoryRequest, Lease, NewTurn, Result, Thread, accounting,
};
use crate::types::{self, ModelUsage, NumberedEntry, PricedUsage};

const BEGIN: &str = "SELECT * FROM begin_turn($1, $2, $3, $4, $5)";
/// The history of a turn that has just begun, whose last message is its prompt.
const FIRST_HISTORY: &str = "
    SELECT h.id, kind, data, text, image_types, image_data
    FROM (SELECT turns AS t FROM turns WHERE run = $1 ORDER BY id DESC LIMIT 1) begun,
    read_history(t, $2, 0, (
        SELECT max(id) - 1 FROM entries WHERE turn = (t).id AND kind IN ('message', 'hidden')
    ), NULL) h";

/// Entries with what they add to the usage figures and to the audit record.
struct Batch {
    entries: Vec<NewEntry>,
    charges: Vec<Charge>,
    events: Vec<AuditEvent>,
}

impl Batch {
    /// The database names the turn in each event.
    fn new(
        lease: &Lease,
        approval: Option<types::audit::AuditEvent>,
        entries: Vec<NumberedEntry>,
    ) -> Result<Self> {
        let decisions = accounting::decisions(&lease.key, "", &entries);
        Ok(Self {
            charges: arguments::charges(accounting::charges(&entries)),
            events: arguments::audit_events(approval.into_iter().chain(decisions)),
            entries: entries.into_iter().map(NewEntry::new).collect::<Result<_>>()?,
        })
    }
}

impl PostgresStore {
    pub(super) async fn begin_turn(
        &self,
        lease: &Lease,
        turn: NewTurn,
        entries: Vec<NumberedEntry>,
    ) -> Result<Begun> {
        let Batch { entries, charges, events } =
            Batch::new(lease, accounting::advance_approval(&lease.key, &turn), entries)?;
        let new = arguments::NewTurn::new(&lease.key, &turn);
        let written = self.leases.write(lease, |held| async move {
            let db = self.database.connect(Lane::Turn).await?;
            let params: &Params = &[&held.holder, &new, &entries, &charges, &events];
            if !turn.reads_history {
                return Ok((db.one(BEGIN, params).await?, None));
            }
            // In one statement, a host that stopped reading a long history would keep its locks.
            let both =
                db.pipeline((BEGIN, params), (FIRST_HISTORY, &[&new.run, &new.model])).await?;
            Ok((both.0, Some(both.1)))
        });
        let (row, history) = written.await?;
        let (id, through) = (row.number("turn")?, row.number("history_cursor")?);
        let request =
            HistoryRequest { turn: id, through, query: HistoryQuery::default(), model: turn.model };
        Ok(Begun {
            turn: id,
            history_cursor: through,
            threads: threads(&row)?.collect(),
            has_cleanups: row.flag("has_cleanups")?,
            history: history.map(|rows| entries::history(&request, &rows)).transpose()?,
        })
    }

    pub(super) async fn append_entries(
        &self,
        lease: &Lease,
        turn: u64,
        entries: Vec<NumberedEntry>,
    ) -> Result<Appended> {
        let end = TurnEnd::among(&entries)?;
        let Batch { entries, charges, events } = Batch::new(lease, None, entries)?;
        let written = self.leases.write(lease, |held| async move {
            let releases = end.is_some() && !held.has_failed_write.load(Ordering::Relaxed);
            let sql = "SELECT * FROM append_entries($1, $2, $3, $4, $5, $6, $7)";
            let params: &Params =
                &[&held.holder, &signed(turn), &entries, &charges, &events, &end, &releases];
            let was_reset = self.database.one(Lane::Turn, sql, params).await?.flag("was_reset")?;
            held.is_released.store(releases && !was_reset, Ordering::Relaxed);
            Ok(Appended { was_reset })
        });
        written.await
    }

    pub(super) async fn add_late_usage(
        &self,
        turn: i64,
        Account { token, agent }: Account,
        more: &[ModelUsage],
    ) -> Result<()> {
        let db = self.database.connect(Lane::Turn).await?;
        let charges = arguments::charges(accounting::charges_for(more));
        db.all("SELECT add_charges($1, $2, $3)", &[&token, &without_nul(&agent), &charges]).await?;
        // Another hook of the turn may add its own between the two statements.
        while let Some(row) = db.first("SELECT usage FROM turns WHERE id = $1", &[&turn]).await? {
            let stored: Option<PricedUsage> = row.json("usage")?;
            let sum = to_json(&more.iter().fold(stored, |sum, it| Some(it.usage.plus(sum))))?;
            let sql = "UPDATE turns SET usage = $2 WHERE id = $1 AND usage IS NOT DISTINCT FROM $3
                       RETURNING id";
            if db.first(sql, &[&turn, &sum, &row.optional_text("usage")?]).await?.is_some() {
                break;
            }
        }
        Ok(())
    }
}

fn threads(row: &Row) -> Result<impl Iterator<Item = (String, Thread)>> {
    let listed: Vec<(String, u64, bool, String)> = row.json("old_threads")?;
    Ok(listed.into_iter().map(|(harness, cursor, uncertain, binding)| {
        // A binding that cannot be read is null, and its thread is then seeded again.
        let data = serde_json::from_str(&binding).unwrap_or_default();
        (harness, Thread { binding: Binding { data, cursor }, uncertain })
    }))
}
