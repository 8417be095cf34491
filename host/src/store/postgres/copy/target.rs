//! The one transaction in which the database takes a store.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt as _;
use postgres_types::Type;
use tokio::sync::mpsc::Receiver;
use tokio_postgres::binary_copy::{BinaryCopyInWriter, BinaryCopyOutStream};

use super::cell::{Cell, Tally};
use super::source::Column;
use super::tables::{TABLES, Table};
use crate::store::postgres::database::{Connection, Database, Lane};
use crate::store::{Result, StoreError};

/// How long one step may take. The commit of a large store can wait for a standby to catch up.
const STEP_LIMIT: Duration = Duration::from_secs(3600);

/// Dropping it before the [`commit`](Self::commit) leaves the database as it was.
pub(super) struct Target<'a>(Connection<'a>);

impl<'a> Target<'a> {
    /// Makes the writes of every host wait, and fails unless the database is still unused.
    pub(super) async fn begin(database: &'a Database) -> Result<Self> {
        let mut db = database.connect(Lane::Browse).await?;
        let names = Vec::from_iter(TABLES.iter().map(|table| table.name)).join(", ");
        db.begin(&format!(
            "BEGIN; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '60s';
             LOCK leases, {names} IN EXCLUSIVE MODE"
        ))
        .await?;
        let mut found = Vec::new();
        for name in ["sessions", "tokens", "usage", "cleanups"] {
            if db.first(&format!("SELECT FROM {name} LIMIT 1"), &[]).await?.is_some() {
                found.push(name);
            }
        }
        // That turn has looked its session up already, and would go on without the copied one.
        if db.first("SELECT FROM leases WHERE expires > now() LIMIT 1", &[]).await?.is_some() {
            found.push("a running turn");
        }
        if !found.is_empty() {
            let (place, found) = (db.place().to_owned(), found.join(", "));
            return Err(StoreError::NotEmpty { place, found });
        }
        db.limit = STEP_LIMIT;
        Ok(Self(db))
    }

    /// Keeps the ids up to `last_id` free for the copy. The table's earlier rows move behind them.
    pub(super) async fn reserve_ids(&self, table: &str, last_id: i64) -> Result<()> {
        self.0
            .script(&format!(
                "UPDATE {table} SET id = id + (SELECT greatest(max(id), {last_id}) FROM {table});
                 SELECT setval(name, greatest(nextval(name), {last_id}, (SELECT max(id) FROM {table})))
                 FROM pg_get_serial_sequence('{table}', 'id') name"
            ))
            .await
    }

    pub(super) async fn columns(&self, Table { name, columns, .. }: &Table) -> Result<Vec<Column>> {
        let sql = format!("SELECT {columns} FROM {name}");
        let statement = self.0.watch(self.0.client().prepare(&sql)).await?;
        Ok(statement.columns().iter().map(|it| (it.name().into(), it.type_().clone())).collect())
    }

    /// Writes the batches until there are no more, and tells `written` the size of each.
    pub(super) async fn write(
        &self,
        table: &Table,
        columns: &[Column],
        mut batches: Receiver<Vec<Vec<Cell>>>,
        mut written: impl FnMut(u64),
    ) -> Result<()> {
        let sql = format!("COPY {} ({}) FROM STDIN BINARY", table.name, table.columns);
        let sink = self.0.watch(self.0.client().copy_in(&sql)).await?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, &types(columns)));
        while let Some(batch) = batches.recv().await {
            let writing = async {
                for row in &batch {
                    writer.as_mut().write_raw(row).await?;
                }
                Ok(())
            };
            self.0.watch(writing).await?;
            written(batch.len() as u64);
        }
        self.0.watch(writer.finish()).await.map(drop)
    }

    /// Reads the whole table, and calls `read` after each row.
    pub(super) async fn tally(
        &self,
        table: &Table,
        columns: &[Column],
        mut read: impl FnMut(),
    ) -> Result<Tally> {
        let sql = format!("COPY {} ({}) TO STDOUT BINARY", table.name, table.columns);
        let stream = self.0.watch(self.0.client().copy_out(&sql)).await?;
        let mut rows = pin!(BinaryCopyOutStream::new(stream, &types(columns)));
        let mut tally = Tally::default();
        loop {
            let next = async {
                let Some(row) = rows.try_next().await? else { return Ok(None) };
                (0..columns.len())
                    .map(|index| row.try_get(index))
                    .collect::<Result<_, _>>()
                    .map(Some)
            };
            let Some(row): Option<Vec<Cell>> = self.0.watch(next).await? else { return Ok(tally) };
            tally.add(&row);
            read();
        }
    }

    /// Gives the planner its statistics, and tells running hosts of the tokens.
    pub(super) async fn commit(self) -> Result<()> {
        let names = Vec::from_iter(TABLES.iter().map(|table| table.name)).join(", ");
        self.0.script(&format!("ANALYZE {names}; NOTIFY tackroom, 'tokens'")).await?;
        self.0.commit().await
    }
}

fn types(columns: &[Column]) -> Vec<Type> {
    columns.iter().map(|(_, kind)| kind.clone()).collect()
}
