//! Opening, checking and creating the database file.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use rusqlite::config::DbConfig::{SQLITE_DBCONFIG_ENABLE_QPSG, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE};
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::lock::{LockFile, Locks};
use super::migrations::{self, VERSION};
use crate::store::{Result, StoreError};
use crate::system::home::{Home, create_private_dir};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Tack");
/// How many times a busy store is tried, a millisecond apart.
const BUSY_TRIES: i32 = 30_000;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How long a migration waits for other programs to close the store.
const UNUSED_WAIT: Duration = Duration::from_secs(5);
/// A write-ahead log above this size is emptied before a process first writes.
const MAX_LEFTOVER_LOG_BYTES: u64 = 1 << 20;
/// The lock that is held while the store is copied to another database.
const COPY_LOCK: &str = "copy";

/// The files of a store.
#[derive(Debug)]
pub(super) struct Database {
    pub home: Home,
    pub path: PathBuf,
    pub locks: Locks,
}

impl Database {
    pub(super) fn new(home: Home) -> Self {
        let folder = home.sessions();
        Self { path: folder.join("sessions.db"), locks: Locks(folder.join("locks")), home }
    }

    pub(super) fn error(&self, error: rusqlite::Error) -> StoreError {
        StoreError::sql(&self.path, &error)
    }

    /// Connects for reading, or gives `None` if nothing was ever stored.
    pub(super) fn open(&self) -> Result<Option<Connection>> {
        if !self.path.try_exists().map_err(|error| StoreError::failure(&self.path, error))? {
            return Ok(None);
        }
        let (db, version) = self.connect_upgraded(OpenFlags::empty())?;
        Ok((version > 0).then_some(db))
    }

    /// Connects for writing, and creates the store if there is none.
    pub(super) fn open_or_create(&self) -> Result<Connection> {
        let failure = |error: io::Error| StoreError::failure(&self.path, error);
        create_private_dir(&self.home.sessions()).map_err(failure)?;
        let (mut db, version) = self.connect_upgraded(OpenFlags::SQLITE_OPEN_CREATE)?;
        if version == 0 {
            make_private(&self.path).map_err(failure)?;
        }
        use_wal(&db).map_err(|error| self.error(error))?;
        if version == 0 {
            let _lock = self.lock_migrations()?;
            self.migrate(&mut db)?;
        }
        self.for_writing(db)
    }

    /// Connects for writing, unless the store would first have to be created or migrated.
    pub(super) fn open_if_current(&self) -> Option<Connection> {
        let (db, _) = self.connect(OpenFlags::empty()).ok().filter(|(_, it)| *it == VERSION)?;
        use_wal(&db).ok()?;
        self.for_writing(db).ok()
    }

    fn for_writing(&self, mut db: Connection) -> Result<Connection> {
        db.execute_batch("PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 8388608;")
            .map_err(|error| self.error(error))?;
        // SQLite forgets how much of the log it has copied when its last user dies. Short runs that
        // end without closing the store would therefore grow the log for ever.
        let log = fs::metadata(self.path.with_extension("db-wal"));
        if log.is_ok_and(|log| log.len() > MAX_LEFTOVER_LOG_BYTES) {
            empty_log(&mut db, Duration::ZERO).map_err(|error| self.error(error))?;
        }
        Ok(db)
    }

    /// Like [`connect`](Self::connect), but a store of an earlier version is migrated first.
    fn connect_upgraded(&self, flags: OpenFlags) -> Result<(Connection, usize)> {
        let is_old = |version| (1..VERSION).contains(&version);
        // No connection stays open during the wait, so that only older programs have one.
        if let Some(current) = Some(self.connect(flags)?).filter(|(_, version)| !is_old(*version)) {
            return Ok(current);
        }
        let _lock = self.lock_migrations()?;
        if is_old(self.connect(flags)?.1) {
            self.require_unused()?;
            self.migrate(&mut self.connect(flags)?.0)?;
        }
        self.connect(flags)
    }

    /// Waits for any other process that is migrating the store.
    pub(super) fn lock_migrations(&self) -> Result<LockFile> {
        loop {
            match self.locks.try_take("migration")? {
                Some(lock) => return Ok(lock),
                None => thread::sleep(LOCK_POLL_INTERVAL),
            }
        }
    }

    /// A Tackroom that still ran would lose its turns to a migration or a restore. Nobody can use
    /// a file that is missing or is no database.
    pub(super) fn require_unused(&self) -> Result<()> {
        let locked = self.connect_alone().map(drop);
        match locked.as_ref().err().and_then(rusqlite::Error::sqlite_error_code) {
            Some(ErrorCode::DatabaseBusy) => Err(StoreError::InUse { path: self.path.clone() }),
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => Ok(()),
            _ if !self.path.exists() => Ok(()),
            _ => locked.map_err(|error| self.error(error)),
        }
    }

    /// Gives the only connection to the store, and a lock that makes other processes refuse to open
    /// it. If they waited instead, they would write to the store after it had been copied.
    pub(super) fn reserve_for_copy(&self) -> Result<(Connection, LockFile)> {
        let in_use = || StoreError::InUse { path: self.path.clone() };
        let lock = self.locks.try_take(COPY_LOCK)?.ok_or_else(in_use)?;
        match self.connect_alone() {
            Ok(db) => Ok((db, lock)),
            Err(error) if is_busy(&error) => Err(in_use()),
            Err(error) => Err(self.error(error)),
        }
    }

    /// SQLite grants an exclusive lock only if no other connection is open. The connection keeps it.
    fn connect_alone(&self) -> rusqlite::Result<Connection> {
        let db = connect(&self.path, OpenFlags::empty())?;
        db.busy_timeout(UNUSED_WAIT)?;
        db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")?;
        Ok(db)
    }

    fn migrate(&self, db: &mut Connection) -> Result<()> {
        db.set_transaction_behavior(TransactionBehavior::Immediate);
        migrations::run(db, &self.path, &self.home)?;
        db.set_transaction_behavior(TransactionBehavior::Deferred);
        Ok(())
    }

    /// Gives the connection and the store's version, which is 0 if it has no schema yet.
    pub(super) fn connect(&self, flags: OpenFlags) -> Result<(Connection, usize)> {
        let (sql, path) = (|error| self.error(error), self.path.clone());
        let mut db = connect(&path, flags).map_err(sql)?;
        // Closing must not write to a file that is refused.
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(sql)?;
        let version = match self.identify_unless_copied(&mut db)? {
            (0, 0, false) => 0,
            (APPLICATION_ID, found @ 1.., _) => found as usize,
            _ => {
                let reason = "it is another program's database".into();
                return Err(StoreError::Corrupt { path, reason });
            }
        };
        if version > VERSION {
            return Err(StoreError::TooNew { path, found: version, supported: VERSION });
        }
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(sql)?;
        // A plain fsync on macOS leaves the data in the drive's cache.
        db.execute_batch(
            "PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = ON;",
        )
        .map_err(sql)?;
        Ok((db, version))
    }

    /// A copy may begin while this waits for the store, so it looks for one before each try.
    fn identify_unless_copied(&self, db: &mut Connection) -> Result<(i32, i32, bool)> {
        let (sql, mut tries) = (|error| self.error(error), 0);
        db.busy_timeout(Duration::ZERO).map_err(sql)?;
        let identity = loop {
            if self.locks.is_held(COPY_LOCK) {
                return Err(StoreError::BeingCopied { path: self.path.clone() });
            }
            match identify(db) {
                Err(error) if is_busy(&error) && wait_while_busy(tries) => tries += 1,
                done => break done.map_err(sql)?,
            }
        };
        db.busy_handler(Some(wait_while_busy)).map_err(sql)?;
        Ok(identity)
    }
}

/// A connection that waits for other processes' locks.
pub(super) fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut db = Connection::open_with_flags(path, flags)?;
    db.busy_handler(Some(wait_while_busy))?;
    db.set_prepared_statement_cache_capacity(64);
    // Without this, SQLite compiles a statement on a table with a partial index again for each
    // new parameter value.
    db.set_db_config(SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(db)
}

/// SQLite gives its log files the mode of the database. This goes by the path, because closing a
/// descriptor of our own would drop SQLite's locks.
pub(super) fn make_private(_path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    fs::set_permissions(_path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    Ok(())
}

/// Moves the write-ahead log into the database and truncates it. It gives false if others go on
/// using the log for longer than `wait`.
pub(super) fn empty_log(db: &mut Connection, wait: Duration) -> rusqlite::Result<bool> {
    db.busy_timeout(wait)?;
    let was_busy = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    db.busy_handler(Some(wait_while_busy))?;
    // A full disk fails a checkpoint too, and the next write will report that.
    Ok(was_busy.is_ok_and(|was_busy| !was_busy))
}

/// The application id, the version, and whether there is any table, from one snapshot.
fn identify(db: &Connection) -> rusqlite::Result<(i32, i32, bool)> {
    db.query_row(
        "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )
}

fn use_wal(db: &Connection) -> rusqlite::Result<()> {
    // When two processes switch at once, one is told "busy" without its handler being asked.
    let mut tries = 0;
    loop {
        match db.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(())) {
            Err(error) if is_busy(&error) && wait_while_busy(tries) => tries += 1,
            done => return done,
        }
    }
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

/// SQLite's own handler backs off to 100 ms, and then rarely finds a busy server's gaps.
fn wait_while_busy(tries: i32) -> bool {
    thread::sleep(Duration::from_millis(1));
    tries < BUSY_TRIES
}
