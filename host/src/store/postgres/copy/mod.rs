//! Copying a home's SQLite store into an unused database.
//!
//! Nobody else can open the store or write to the database meanwhile. The rows are streamed in one
//! transaction, read back, and compared with what the store gave, before that transaction commits.

mod cell;
mod source;
mod tables;
mod target;

use std::collections::BTreeMap;
use std::mem;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::mpsc::{self, Sender};

use self::cell::{Cell, Tally};
use self::source::{Column, Source};
use self::tables::{NUMBERED, TABLES, Table};
use self::target::Target;
use super::database::Database;
use crate::config::{DatabaseUrl, StoreConfig};
use crate::store::{Result, StoreError};
use crate::system::home::Home;

/// Rows are handed to the database as soon as they take this much memory.
const BATCH_BYTES: usize = 256 << 10;

/// What [`Host::copy_store`](crate::Host::copy_store) has copied.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StoreCopy {
    /// The SQLite file, which stays where it is.
    pub from: PathBuf,
    /// The server and the database's name, without any credential.
    pub to: String,
    /// How many rows each of the database's tables got, by its name.
    pub rows: BTreeMap<&'static str, u64>,
}

/// How far a copy has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyProgress {
    /// What it is doing.
    pub stage: CopyStage,
    /// How many rows this stage has dealt with.
    pub done: u64,
    /// How many rows this stage has at most.
    pub total: u64,
}

/// The stages of a copy, in their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CopyStage {
    /// The rows are written.
    Writing,
    /// The rows are read back and compared.
    Verifying,
    /// The tables are analysed, and the transaction commits.
    Committing,
}

/// It gives `None` if the home has no store.
pub(crate) async fn copy(
    home: &Home,
    url: &DatabaseUrl,
    mut report: impl FnMut(CopyProgress) + Send,
) -> Result<Option<StoreCopy>> {
    let database = Database::new(url, StoreConfig::default().connections)?;
    let home = home.clone();
    let Some(source) = blocking(move || Source::open(home)).await? else { return Ok(None) };
    let (from, to) = (source.store.path().to_owned(), url.place());
    let source = SharedSource(Arc::new(Mutex::new(source)));
    let total = source.with(|source| TABLES.iter().map(|it| source.count(it)).sum()).await?;

    let target = Target::begin(&database).await?;
    for table in NUMBERED {
        target.reserve_ids(table, source.with(|it| it.store.last_id(table)).await?).await?;
    }

    let mut progress = CopyProgress { stage: CopyStage::Writing, done: 0, total };
    report(progress);
    let (mut rows, mut written) = (BTreeMap::new(), Vec::new());
    for table in &TABLES {
        let columns = target.columns(table).await?;
        // A server that has run no turn may have left audit records, logins and idempotency keys.
        let earlier = target.tally(table, &columns, || ()).await?;
        let ((sender, batches), wanted) = (mpsc::channel(2), columns.clone());
        let (copied, sent) = tokio::join!(
            source.with(move |source| send_rows(source, table, &wanted, &sender)),
            target.write(table, &columns, batches, |count| {
                progress.done += count;
                report(progress);
            }),
        );
        let copied = sent.and(copied)?;
        rows.insert(table.name, copied.rows);
        written.push((table, columns, earlier.plus(copied)));
    }

    let total = written.iter().map(|(.., tally)| tally.rows).sum();
    let mut progress = CopyProgress { stage: CopyStage::Verifying, done: 0, total };
    report(progress);
    for (table, columns, expected) in written {
        let reading = target.tally(table, &columns, || {
            progress.done += 1;
            report(progress);
        });
        let found = reading.await?;
        if found != expected {
            let (expected, found) = (expected.to_string(), found.to_string());
            return Err(StoreError::CopyDiffers { place: to, table: table.name, expected, found });
        }
    }

    report(CopyProgress { stage: CopyStage::Committing, ..progress });
    target.commit().await?;
    Ok(Some(StoreCopy { from, to, rows }))
}

/// Sends a table's rows in batches, and tallies them. It stops early if the receiver has failed.
fn send_rows(
    source: &Source,
    table: &Table,
    columns: &[Column],
    batches: &Sender<Vec<Vec<Cell>>>,
) -> Result<Tally> {
    let (mut tally, mut batch, mut bytes) = (Tally::default(), Vec::new(), 0);
    let flow = source.read(table, columns, |row| {
        tally.add(&row);
        bytes += row.iter().map(Cell::size).sum::<usize>();
        batch.push(row);
        if bytes >= BATCH_BYTES {
            bytes = 0;
            if batches.blocking_send(mem::take(&mut batch)).is_err() {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    })?;
    if flow.is_continue() {
        // The receiver reports its own failure.
        drop(batches.blocking_send(batch));
    }
    Ok(tally)
}

/// The source, for use from async code.
struct SharedSource(Arc<Mutex<Source>>);

impl SharedSource {
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Source) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let source = Arc::clone(&self.0);
        blocking(move || work(&source.lock())).await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
