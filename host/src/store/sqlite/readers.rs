//! The connections that read, off the async threads.

use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use super::database::Database;
use crate::store::{Result, StoreError};

/// Each kind of reading has its own limit on connections, so slow reads never hold up a turn.
#[derive(Debug, Clone, Copy)]
pub(super) enum Lane {
    /// What a turn waits for.
    Turn,
    /// Lists, transcripts and exports.
    Browse,
    /// Searching and erasing.
    Slow,
}

pub(super) struct Readers {
    database: Arc<Database>,
    idle: Arc<Mutex<Vec<Connection>>>,
    lanes: [Arc<Semaphore>; 3],
}

impl Readers {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self { database, idle: Arc::default(), lanes: [4, 2, 2].map(Semaphore::new).map(Arc::new) }
    }

    /// Runs `work` on one snapshot. If nothing was ever stored, it gives the default.
    pub(super) async fn read<T: Default + Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = Arc::clone(&self.database);
        self.with_connection(lane, move |db| {
            let found = db.unchecked_transaction().and_then(|snapshot| work(&snapshot));
            found.map_err(|error| database.error(error))
        })
        .await
    }

    /// Like [`read`](Self::read), for work on a few rows. If a connection is free, it runs on the
    /// calling thread, because a change of threads would take longer than the work. A reader of a
    /// write-ahead log waits for no writer.
    pub(super) async fn peek<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let free = self.idle.lock().pop();
        let Some(db) = free else { return self.read(Lane::Turn, work).await };
        let found = work(&db).map_err(|error| self.database.error(error));
        self.idle.lock().push(db);
        found
    }

    /// Like [`read`](Self::read), but each statement of `work` sees the store as it is then.
    pub(super) async fn with_connection<T: Default + Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = Arc::clone(&self.lanes[lane as usize]).acquire_owned().await;
        let (database, idle) = (Arc::clone(&self.database), Arc::clone(&self.idle));
        let task = tokio::task::spawn_blocking(move || {
            let (_permit, reused) = (permit, idle.lock().pop());
            let Some(db) = reused.map_or_else(|| database.open(), |db| Ok(Some(db)))? else {
                return Ok(T::default());
            };
            let found = work(&db);
            idle.lock().push(db);
            found
        });
        task.await.map_err(|error| StoreError::failure(&self.database.path, error))?
    }

    pub(super) fn close(&self) {
        self.idle.lock().clear();
    }
}
