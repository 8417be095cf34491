//! A store with its delivered files as one tar archive, and back.
//!
//! The archive has `media/FOLDER/FILE` for each delivered file, and then `sessions.db`. Because the
//! database comes last, an archive that was cut short cannot pass for a whole one.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::Connection;
use serde::Serialize;
use tempfile::{NamedTempFile, TempDir};

use super::database::{Database, make_private};
use super::{audit, rows};
use crate::store::{Result, StoreError, media};
use crate::system::home::{Home, create_private_dir};
use crate::types::SessionKey;
use crate::types::audit::{AuditAction, AuditEvent};
use crate::types::token::actor;

const DATABASE: &str = "sessions.db";
const MEDIA: &str = "media";

/// What a backup holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Backup {
    /// The archive.
    pub path: PathBuf,
    /// How many sessions it has.
    pub sessions: usize,
    /// How many delivered files it has.
    pub files: usize,
    /// After a restore, where the earlier database was moved to, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced: Option<PathBuf>,
}

/// Writes the store as it is at one moment. No turn waits for this. It blocks.
pub(crate) fn write(home: &Home, path: &Path) -> Result<Backup> {
    let (database, failure) =
        (Database::new(home.clone()), |error| StoreError::failure(path, error));
    let db = database.open_or_create()?;
    let folder = path.parent().unwrap_or(path);
    let scratch = TempDir::with_prefix_in(".tackroom-", folder).map_err(failure)?;
    let copy = scratch.path().join(DATABASE);
    // The copy must be private before it has any content.
    File::create(&copy).and_then(|_| make_private(&copy)).map_err(failure)?;
    let keys = db
        .execute("VACUUM INTO ?", [copy.to_string_lossy()])
        .and_then(|_| session_keys(&Connection::open(&copy)?))
        .map_err(|error| StoreError::sql(path, &error))?;

    let archive = NamedTempFile::new_in(scratch.path()).map_err(failure)?;
    let files = pack(archive.as_file(), home, &keys, &copy).map_err(failure)?;
    archive.persist_noclobber(path).map_err(|failed| failure(failed.error))?;
    Ok(Backup { path: path.to_owned(), sessions: keys.len(), files, replaced: None })
}

fn session_keys(db: &Connection) -> rusqlite::Result<Vec<SessionKey>> {
    rows::all(db, "SELECT key FROM sessions WHERE key IS NOT NULL", [], rows::key)
}

/// Gives the number of delivered files. Those of a session that is deleted meanwhile are left out.
fn pack(archive: &File, home: &Home, keys: &[SessionKey], database: &Path) -> io::Result<usize> {
    let (mut tar, mut count) = (tar::Builder::new(BufWriter::new(archive)), 0);
    for key in keys {
        for entry in unless_gone(fs::read_dir(home.session_media(key)))?.into_iter().flatten() {
            let entry = entry?;
            let name = Path::new(MEDIA).join(key.file_name()).join(entry.file_name());
            if is_delivered_file(&name)
                && let Some(mut file) = unless_gone(File::open(entry.path()))?
            {
                tar.append_file(name, &mut file)?;
                count += 1;
            }
        }
    }
    tar.append_path_with_name(database, DATABASE)?;
    tar.into_inner()?.into_inner()?.sync_all()?;
    Ok(count)
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Whether this is `media/FOLDER/FILE` with names that the host gives.
fn is_delivered_file(path: &Path) -> bool {
    let is_plain = |name: &str| {
        !name.starts_with('.') && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'.')
    };
    let parts: Option<Vec<_>> = path.iter().map(|part| part.to_str()).collect();
    matches!(parts.as_deref(), Some([MEDIA, folder, file]) if is_plain(folder) && is_plain(file))
}

/// Puts a backup in the store's place. Nothing changes unless all of the backup is sound. It blocks.
pub(crate) fn restore(home: &Home, path: &Path) -> Result<Backup> {
    let current = Database::new(home.clone());
    let failure = |error| StoreError::failure(&current.path, error);
    let unusable = |reason: &dyn ToString| StoreError::BadBackup {
        path: path.into(),
        reason: reason.to_string(),
    };
    create_private_dir(&home.sessions()).map_err(failure)?;
    let scratch = TempDir::with_prefix_in("restore-", home.sessions()).map_err(failure)?;
    let staged = Database::new(Home::new(scratch.path()).map_err(failure)?);
    let files = unpack(path, &staged).map_err(|error| match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => failure(error),
        _ => unusable(&error),
    })?;
    let db = match staged.open() {
        Ok(db) => db.ok_or_else(|| unusable(&"it has no database"))?,
        Err(StoreError::TooNew { found, supported, .. }) => {
            return Err(StoreError::TooNew { path: path.into(), found, supported });
        }
        Err(StoreError::Corrupt { reason, .. }) => return Err(unusable(&reason)),
        Err(other) => return Err(other),
    };
    let verdict: String = rows::one(&db, "PRAGMA integrity_check(1)", [], |row| row.get(0))
        .map_err(|error| unusable(&error))?;
    if verdict != "ok" {
        return Err(unusable(&verdict));
    }

    let _migrations = current.lock_migrations()?;
    current.require_unused()?;
    let sessions = adapt(&db, &current, path).map_err(|error| staged.error(error))?;
    drop(db);
    for file in &files {
        place(&staged.home.root().join(file), &home.root().join(file)).map_err(failure)?;
    }
    let replaced = replace(&current.path, &staged.path).map_err(failure)?;
    Ok(Backup { path: path.to_owned(), sessions, files: files.len(), replaced })
}

/// Unpacks an archive into the home of `staged`, and gives the paths of the delivered files in it.
fn unpack(archive: &Path, staged: &Database) -> io::Result<Vec<PathBuf>> {
    let (mut archive, mut files) = (tar::Archive::new(File::open(archive)?), Vec::new());
    let not_ours = |_| io::Error::other("it is not a tar archive, or it is damaged");
    for entry in archive.entries()? {
        let mut entry = entry.map_err(not_ours)?;
        let name = entry.path()?.into_owned();
        let target = match entry.header().entry_type().is_file() {
            true if name == Path::new(DATABASE) => staged.path.clone(),
            true if is_delivered_file(&name) => staged.home.root().join(&name),
            _ => return Err(io::Error::other(format!("it holds {name:?}, which no backup does"))),
        };
        create_private_dir(target.parent().unwrap_or(&target))?;
        let mut file = File::create(&target)?;
        make_private(&target)?;
        if io::copy(&mut entry, &mut file)? < entry.size() {
            return Err(io::Error::other("it was cut short"));
        }
        file.sync_data()?;
        if target != staged.path {
            if name.file_stem() != Some(media::stem(&fs::read(&target)?).as_ref()) {
                return Err(io::Error::other(format!("its file {name:?} is damaged")));
            }
            files.push(name);
        }
    }
    Ok(files)
}

/// Fits a backup's database to the present, and gives its number of sessions.
fn adapt(db: &Connection, current: &Database, archive: &Path) -> rusqlite::Result<usize> {
    // A native thread may have had turns since the backup, so each is seeded again.
    db.execute_batch("UPDATE threads SET uncertain = 1; DELETE FROM commands; DELETE FROM logins")?;
    // A token that has been revoked or limited since must stay so.
    let keep_tokens = || {
        db.execute("ATTACH ? AS current", [current.path.to_string_lossy()])?;
        db.execute_batch("REPLACE INTO main.tokens SELECT * FROM current.tokens")
    };
    let tokens = match current.path.exists() && keep_tokens().is_ok() {
        true => "the tokens of the replaced store were kept",
        false => "the tokens are those of the backup",
    };
    let event =
        AuditEvent::new(actor::LOCAL, AuditAction::StoreRestored, archive.to_string_lossy());
    audit::add(db, [event.details(tokens)])?;
    Ok(session_keys(db)?.len())
}

/// The folder of delivered files may be on another disk than the store.
fn place(from: &Path, to: &Path) -> io::Result<()> {
    let folder = to.parent().unwrap_or(to);
    create_private_dir(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    io::copy(&mut File::open(from)?, &mut file)?;
    file.as_file().sync_data()?;
    Ok(file.persist(to).map(drop)?)
}

/// Moves the `current` database aside with its log, and says where to.
fn replace(current: &Path, new: &Path) -> io::Result<Option<PathBuf>> {
    let stamp = Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f");
    let aside = current.with_file_name(format!("replaced-{stamp}.db"));
    let existed = current.exists();
    for extension in ["db", "db-wal", "db-shm"] {
        unless_gone(fs::rename(
            current.with_extension(extension),
            aside.with_extension(extension),
        ))?;
    }
    unless_gone(fs::remove_file(current.with_file_name("search.db")))?;
    fs::rename(new, current)?;
    Ok(existed.then_some(aside))
}
