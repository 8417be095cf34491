//! What can go wrong in a store.

use std::path::{Path, PathBuf};

use crate::types::{ErrorCode, SessionKey, into_error};

/// Why the store refused or failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// A write came under a lease that has ended.
    #[error(
        "the session {:?} was deleted, or another host took it over, while this turn ran",
        .0.as_str()
    )]
    LeaseLost(SessionKey),
    /// The same, from a part of the store that does not know the session.
    #[error("the session was deleted, or another host took it over, while this turn ran")]
    Fenced,
    /// The database could not be reached for so long that the lease is about to run out.
    #[error(
        "this host could not renew its lease on the session {:?} in time, so another may take the \
         session over; check the host's connection to the database",
        .0.as_str()
    )]
    LeaseExpired(SessionKey),
    /// A turn that had not begun was given up or given to another host.
    #[error("this host was out of touch for too long before the turn began, so it did not run it")]
    TurnGivenUp,
    /// The database server is down, unreachable or too busy.
    #[error(
        "the database {place} is unavailable: {reason}; try again when it is back, or check its URL"
    )]
    Unavailable {
        /// The server and the database's name.
        place: String,
        /// What happened.
        reason: String,
    },
    /// The database server refused a connection or a statement.
    #[error("the database {place} cannot be used: {reason}")]
    Database {
        /// The server and the database's name.
        place: String,
        /// What happened, and what to do.
        reason: String,
    },
    /// A later Tackroom made the database's schema.
    #[error(
        "the database {place} has version {found} of the schema, and this Tackroom reads up to \
         version {supported}; upgrade Tackroom"
    )]
    SchemaTooNew {
        /// The server and the database's name.
        place: String,
        /// The schema's version.
        found: u64,
        /// The newest version that this host knows.
        supported: u64,
    },
    /// A value in the database is not one that Tackroom writes.
    #[error("the database has an invalid `{column}` ({reason}); restore it from a backup")]
    InvalidValue {
        /// The column.
        column: String,
        /// What was found.
        reason: String,
    },
    /// A later Tackroom wrote the store.
    #[error(
        "the session store {} has version {found}, and this Tackroom reads up to version \
         {supported}; upgrade Tackroom or use another TACKROOM_HOME",
        path.display()
    )]
    TooNew {
        /// The database file.
        path: PathBuf,
        /// Its schema version.
        found: usize,
        /// The newest version that this host knows.
        supported: usize,
    },
    /// The store must be migrated, copied or replaced, and another program has it open.
    #[error(
        "this needs the session store {} to itself, but another program has it open; stop every \
         other Tackroom and try again",
        path.display()
    )]
    InUse {
        /// The database file.
        path: PathBuf,
    },
    /// Another process is copying the store to a database.
    #[error(
        "the session store {} is being copied to PostgreSQL; wait for `tackroom store copy` to \
         end, and then set `store.url`",
        path.display()
    )]
    BeingCopied {
        /// The database file.
        path: PathBuf,
    },
    /// The database that a store was to be copied to is in use already.
    #[error(
        "the database {place} already has {found}, so nothing was copied. An earlier copy may be \
         complete. Otherwise name a new database, or drop this one's schema `tackroom` if you need \
         nothing in it"
    )]
    NotEmpty {
        /// The server and the database's name.
        place: String,
        /// What it has.
        found: String,
    },
    /// The database gave back other rows than were copied to it.
    #[error(
        "the table `{table}` of the database {place} differs from what was written to it (expected \
         {expected}, found {found}), so nothing was copied; look for triggers or row security on \
         it, and try again"
    )]
    CopyDiffers {
        /// The server and the database's name.
        place: String,
        /// The table.
        table: &'static str,
        /// The number and the digest of the rows that were written.
        expected: String,
        /// The same of the rows that were read back.
        found: String,
    },
    /// The file is damaged or belongs to another program.
    #[error(
        "{} is not a usable session store ({reason}); restore it from a backup, or move it away \
         to start with no sessions",
        path.display()
    )]
    Corrupt {
        /// The database file.
        path: PathBuf,
        /// What was found.
        reason: String,
    },
    /// The file that was to be restored is not a whole backup.
    #[error(
        "{} is not a usable backup ({reason}); nothing was changed. Give a file that `tackroom \
         backup` wrote",
        path.display()
    )]
    BadBackup {
        /// The file.
        path: PathBuf,
        /// What was found.
        reason: String,
    },
    /// Reading or writing failed, as on a full disk.
    #[error(
        "the session store failed at {}: {reason}; check the disk's free space and the folder's \
         permissions",
        path.display()
    )]
    Failure {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        reason: String,
    },
}

into_error!(StoreError);

impl StoreError {
    /// The stable code for programs.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::LeaseLost(_) | Self::Fenced | Self::LeaseExpired(_) | Self::TurnGivenUp => {
                ErrorCode::LeaseLost
            }
            Self::Unavailable { .. } => ErrorCode::StoreUnavailable,
            Self::TooNew { .. } | Self::SchemaTooNew { .. } => ErrorCode::StoreTooNew,
            Self::Corrupt { .. } | Self::InvalidValue { .. } => ErrorCode::StoreCorrupt,
            Self::BadBackup { .. } => ErrorCode::BadBackup,
            Self::NotEmpty { .. } => ErrorCode::InvalidRequest,
            Self::InUse { .. }
            | Self::BeingCopied { .. }
            | Self::CopyDiffers { .. }
            | Self::Database { .. }
            | Self::Failure { .. } => ErrorCode::StoreFailure,
        }
    }

    pub(super) fn failure(path: &Path, reason: impl ToString) -> Self {
        Self::Failure { path: path.into(), reason: reason.to_string() }
    }

    pub(super) fn sql(path: &Path, error: &rusqlite::Error) -> Self {
        use rusqlite::ffi::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match error.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) => {
                Self::Corrupt { path: path.into(), reason: error.to_string() }
            }
            _ => Self::failure(path, error),
        }
    }
}
