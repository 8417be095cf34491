//! The one thread that writes. It shares each commit among all the jobs that are waiting.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{iter, thread};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::database::{self, Database};
use super::rows::execute;
use crate::store::{Result, StoreError};

/// This bounds how long one commit keeps other processes waiting.
const MAX_BATCH: usize = 256;
/// How long emptying the log may wait for readers. Every turn waits meanwhile.
const EMPTY_LOG_WAIT: Duration = Duration::from_millis(5);

/// What a job's changes have survived when the job is reported done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Durability {
    /// The death of the process.
    Written,
    /// A power cut, together with everything before them.
    Synced,
}

/// Tells a job's caller whether the batch was committed.
type Report = Box<dyn FnOnce(Result<()>) + Send>;

/// Does a job's work, and gives its report and whether its changes are to be kept.
type Write = Box<dyn FnOnce(Result<&Connection>) -> (Report, bool) + Send>;

enum Job {
    Write { durability: Durability, run: Write },
    EmptyLog(oneshot::Sender<bool>),
    Connect,
}

/// The queue to the thread, which starts with the first job.
pub(super) struct Writer {
    database: Arc<Database>,
    running: Mutex<Option<(mpsc::Sender<Job>, thread::JoinHandle<()>)>>,
}

impl Writer {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self { database, running: Mutex::default() }
    }

    /// Queues `work`, whose changes are kept whole or not at all. It runs even if the future is
    /// dropped.
    pub(super) fn write<T, W>(
        &self,
        durability: Durability,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    {
        let ((reply, replied), database) = (oneshot::channel(), Arc::clone(&self.database));
        let run = move |db: Result<&Connection>| {
            let done = db.and_then(|db| work(db).map_err(|error| database.error(error)));
            let keep = done.is_ok();
            let report = move |committed: Result<()>| {
                drop(reply.send(done.and_then(|value| committed.map(|()| value))));
            };
            (Box::new(report) as Report, keep)
        };
        let queued = self.queue(Job::Write { durability, run: Box::new(run) });
        let database = Arc::clone(&self.database);
        async move {
            queued?;
            replied.await.map_err(|_| StoreError::failure(&database.path, "its writer stopped"))?
        }
    }

    /// Connects while the first turn is still being prepared, if the store is ready for that.
    pub(super) fn connect_early(&self) {
        if self.running.lock().is_none() {
            // The first write tries again, and reports a failure.
            let _ = self.queue(Job::Connect);
        }
    }

    /// Tries once to empty the write-ahead log, and says whether that worked.
    pub(super) async fn empty_log(&self) -> bool {
        let (reply, replied) = oneshot::channel();
        self.queue(Job::EmptyLog(reply)).is_ok() && replied.await.unwrap_or(false)
    }

    /// Blocks until the queue is written and the connection is closed.
    pub(super) fn stop(&self) {
        if let Some((queue, thread)) = self.running.lock().take() {
            drop(queue);
            // A panic of the thread has been printed already.
            let _ = thread.join();
        }
    }

    fn queue(&self, job: Job) -> Result<()> {
        let mut running = self.running.lock();
        let (queue, _) = match &mut *running {
            Some(running) => running,
            None => {
                let ((queue, jobs), database) = (mpsc::channel(), Arc::clone(&self.database));
                let thread = thread::Builder::new()
                    .name("tackroom-store".into())
                    .spawn(move || serve(&database, &jobs))
                    .map_err(|error| StoreError::failure(&self.database.path, error))?;
                running.insert((queue, thread))
            }
        };
        // If the thread is gone, the job is dropped and its caller learns that.
        let _ = queue.send(job);
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop();
    }
}

fn serve(database: &Database, jobs: &mpsc::Receiver<Job>) {
    let mut connection = None;
    while let Ok(first) = jobs.recv() {
        if matches!(first, Job::Connect) {
            connection = connection.or_else(|| database.open_if_current());
            continue;
        }
        let opened = connection.take().map_or_else(|| database.open_or_create(), Ok);
        let db = opened.map(|db| connection.insert(db));
        let (mut writes, mut log_waiters, mut most) = (Vec::new(), Vec::new(), Durability::Written);
        for job in iter::once(first).chain(jobs.try_iter()).take(MAX_BATCH) {
            match job {
                Job::Write { durability, run } => {
                    most = most.max(durability);
                    writes.push(run);
                }
                Job::EmptyLog(reply) => log_waiters.push(reply),
                Job::Connect => {}
            }
        }
        if !writes.is_empty() {
            commit(database, db.as_deref().map_err(Clone::clone), most, writes);
        }
        if !log_waiters.is_empty() {
            let emptied = db.is_ok_and(|db| database::empty_log(db, EMPTY_LOG_WAIT) == Ok(true));
            for reply in log_waiters {
                // The caller may have stopped waiting.
                let _ = reply.send(emptied);
            }
        }
    }
}

fn commit(
    database: &Database,
    db: Result<&Connection>,
    durability: Durability,
    writes: Vec<Write>,
) {
    fn then<'a>(
        database: &Database,
        state: Result<&'a Connection>,
        sql: &str,
    ) -> Result<&'a Connection> {
        state.and_then(|db| execute(db, sql, []).map(|_| db).map_err(|error| database.error(error)))
    }

    // This pragma acts when it is prepared, so it cannot be a cached statement.
    let pragma = match durability {
        Durability::Written => "PRAGMA synchronous = NORMAL",
        Durability::Synced => "PRAGMA synchronous = FULL",
    };
    let set = |db: &Connection| db.execute_batch(pragma).map_err(|error| database.error(error));
    let mut state =
        then(database, db.clone().and_then(|db| set(db).map(|()| db)), "BEGIN IMMEDIATE");
    let mut reports = Vec::with_capacity(writes.len());
    for run in writes {
        state = then(database, state, "SAVEPOINT job");
        let (report, keep) = run(state.clone());
        reports.push(report);
        if !keep {
            state = then(database, state, "ROLLBACK TO job");
        }
        state = then(database, state, "RELEASE job");
    }
    let committed = then(database, state, "COMMIT").map(drop);
    if let (Err(_), Ok(db)) = (&committed, db) {
        // After some errors SQLite has rolled back already, and this fails.
        let _ = db.execute_batch("ROLLBACK");
    }
    reports.into_iter().for_each(|report| report(committed.clone()));
}
