//! Reading a whole store that gives way to a PostgreSQL database.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags, Params, Row};
use tackroom_plugin_api::Media;

use super::database::Database;
use super::lock::LockFile;
use super::{entries, rows};
use crate::store::columns::Columns as _;
use crate::store::{Result, StoreError};
use crate::system::home::Home;

/// A store of the current version that nobody else can open. Every method blocks.
pub(in crate::store) struct Export {
    db: Connection,
    database: Database,
    /// It is released after the connection has been closed.
    _lock: LockFile,
}

impl Export {
    /// Migrates the store if need be. It gives `None` if nothing was ever stored.
    pub(in crate::store) fn open(home: &Home) -> Result<Option<Self>> {
        let database = Database::new(home.clone());
        if database.open()?.is_none() {
            return Ok(None);
        }
        // A restore holds this lock while it replaces the file.
        let _migrations = database.lock_migrations()?;
        let (db, _lock) = database.reserve_for_copy()?;
        Ok(Some(Self { db, database, _lock }))
    }

    pub(in crate::store) fn path(&self) -> &Path {
        &self.database.path
    }

    pub(in crate::store) fn error(&self, error: rusqlite::Error) -> StoreError {
        self.database.error(error)
    }

    /// Hands the rows of a query to `visit` one at a time, and says whether `visit` broke off.
    pub(in crate::store) fn each(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let failed = |error| self.error(error);
        let mut statement = self.db.prepare_cached(sql).map_err(failed)?;
        let mut rows = statement.query(params).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            if visit(row)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// How many rows a query has.
    pub(in crate::store) fn count(&self, sql: &str) -> Result<u64> {
        count(&self.db, sql).map_err(|error| self.error(error))
    }

    /// The highest id that a table has ever given out, or 0.
    pub(in crate::store) fn last_id(&self, table: &str) -> Result<i64> {
        let sql = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?";
        rows::one(&self.db, sql, [table], |row| row.get(0)).map_err(|error| self.error(error))
    }

    pub(in crate::store) fn images(&self, entry: i64) -> rusqlite::Result<Vec<Media>> {
        entries::images(&self.db, entry)
    }
}

/// The home's database file with the number of its sessions, if there are any. It migrates nothing,
/// and it blocks.
pub(crate) fn sessions_left(home: &Home) -> Result<Option<(PathBuf, u64)>> {
    let database = Database::new(home.clone());
    if !database.path.exists() {
        return Ok(None);
    }
    let sessions = match database.connect(OpenFlags::empty())? {
        (_, 0) => 0,
        (db, _) => count(&db, "SELECT 1 FROM sessions WHERE key IS NOT NULL")
            .map_err(|error| database.error(error))?,
    };
    Ok((sessions > 0).then_some((database.path, sessions)))
}

fn count(db: &Connection, sql: &str) -> rusqlite::Result<u64> {
    rows::one(db, &format!("SELECT count(*) AS count FROM ({sql})"), [], |row| row.number("count"))
}
