//! A store with its delivered files as one tar archive, and back.
//!
//! The archive has `media/FOLDER/FILE` for each delivered file, and then `sessions.db`. Because the
//! database comes last, an archive that was cut short cannot pass for a whole one.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write as _};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use jiff::Timestamp;
use rusqlite::Connection;
use serde::Serialize;
use tempfile::{NamedTempFile, TempDir};

use super::database::{Database, make_private};
use super::delivered::{self, is_intact, is_plain, unless_gone};
use super::growing_file::GrowingFile;
use super::{audit, rows, tokens};
use crate::store::columns::Columns as _;
use crate::store::{Result, StoreError, TokenQuery};
use crate::system::home::{Home, create_private_dir};
use crate::types::SessionKey;
use crate::types::audit::{AuditAction, AuditEvent};
use crate::types::token::actor;

const DATABASE: &str = "sessions.db";
const MEDIA: &str = "media";
/// How many instructions SQLite runs between two looks at the size of its copy.
const PROGRESS_INSTRUCTIONS: i32 = 1000;

/// What a backup holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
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
    /// After a restore, the active tokens that only the backup knew. Any of them may have been
    /// revoked since the backup.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restored_tokens: Vec<String>,
}

/// Writes the store as it is at one moment. Turns go on meanwhile. It blocks, and gives `None` if
/// nothing was ever stored.
pub(crate) fn write(home: &Home, path: &Path) -> Result<Option<Backup>> {
    let (database, failure) =
        (Database::new(home.clone()), |error| StoreError::failure(path, error));
    let Some(db) = database.open()? else { return Ok(None) };
    let folder = path.parent().unwrap_or(path);
    let scratch = TempDir::with_prefix_in(".tackroom-", folder).map_err(failure)?;
    let copy = scratch.path().join(DATABASE);
    copy_database(db, &copy, path)?;
    let keys = Connection::open(&copy)
        .and_then(|copy| session_keys(&copy))
        .map_err(|error| StoreError::sql(path, &error))?;

    let archive = NamedTempFile::new_in(scratch.path()).map_err(failure)?;
    let files = pack(archive.as_file(), home, &keys, &copy).map_err(failure)?;
    archive.persist_noclobber(path).map_err(|failed| failure(failed.error))?;
    let (path, sessions) = (path.to_owned(), keys.len());
    Ok(Some(Backup { path, sessions, files, replaced: None, restored_tokens: Vec::new() }))
}

/// Copies the database to the new file `copy`. An error names `backup`, the file that was asked for.
fn copy_database(mut db: Connection, copy: &Path, backup: &Path) -> Result<()> {
    let failure = |error| StoreError::failure(backup, error);
    let mut file = GrowingFile::new(File::create(copy).map_err(failure)?);
    // The copy must be private before it has any content.
    make_private(copy).map_err(failure)?;
    let (report, sync_errors) = mpsc::channel();
    let must_stop = move || file.sync_if_grown().map_err(|error| report.send(error)).is_err();
    let copied = db
        .progress_handler(PROGRESS_INSTRUCTIONS, Some(must_stop))
        .and_then(|()| db.execute("VACUUM INTO ?", [copy.to_string_lossy()]));
    if let Ok(error) = sync_errors.try_recv() {
        return Err(failure(error));
    }
    copied.map(drop).map_err(|error| StoreError::sql(backup, &error))
}

fn session_keys(db: &Connection) -> rusqlite::Result<Vec<SessionKey>> {
    rows::all(db, "SELECT key FROM sessions WHERE key IS NOT NULL", [], |row| row.key())
}

/// Gives the number of delivered files. Those of a session that is deleted meanwhile are left out.
fn pack(archive: &File, home: &Home, keys: &[SessionKey], database: &Path) -> io::Result<usize> {
    let writer = BufWriter::new(GrowingFile::new(archive.try_clone()?));
    let (mut tar, mut count) = (tar::Builder::new(writer), 0);
    for key in keys {
        for file in delivered::list(home, key)? {
            let Some(content) = delivered::read(&file)? else { continue };
            let name = Path::new(MEDIA).join(key.file_name()).join(file.file_name());
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o600);
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, name, &content[..])?;
            count += 1;
        }
    }
    tar.append_path_with_name(database, DATABASE)?;
    tar.into_inner()?.flush()?;
    archive.sync_all()?;
    Ok(count)
}

/// Whether this is `media/FOLDER/FILE` with names that the host gives.
fn is_delivered_file(path: &Path) -> bool {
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
    for file in &files {
        place(&staged.home.root().join(file), &home.root().join(file)).map_err(failure)?;
    }
    // A server may have started while the files were copied.
    current.require_unused()?;
    let is_readable = matches!(current.open(), Ok(Some(_)));
    let (sessions, restored_tokens) = adapt(&db, is_readable.then_some(&current.path), path)
        .map_err(|error| staged.error(error))?;
    drop(db);
    let replaced = replace(&current.path, &staged.path).map_err(failure)?;
    Ok(Backup { path: path.to_owned(), sessions, files: files.len(), replaced, restored_tokens })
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
            if !is_intact(&name, &fs::read(&target)?) {
                return Err(io::Error::other(format!("its file {name:?} is damaged")));
            }
            files.push(name);
        }
    }
    Ok(files)
}

/// Fits a backup's database to the present. It gives the number of sessions, and the active tokens
/// that the `current` database does not know.
fn adapt(
    db: &Connection,
    current: Option<&Path>,
    archive: &Path,
) -> rusqlite::Result<(usize, Vec<String>)> {
    // A native thread may have had turns since the backup, so each is seeded again.
    db.execute_batch("UPDATE threads SET uncertain = 1; DELETE FROM commands; DELETE FROM logins")?;
    let mut restored = tokens::find(db, &TokenQuery::All)?;
    // A damaged database must not prevent the restore that replaces it.
    let known = current.map(|current| keep_newer_records(db, current)).transpose().unwrap_or_else(|error| {
        tracing::warn!(target: "sessions", "the earlier store's tokens, usage and audit record are not kept: {error}");
        None
    });
    restored.retain(|token| {
        token.is_active() && !known.iter().flatten().any(|name| *name == token.name)
    });
    let restored: Vec<_> = restored.into_iter().map(|token| token.name).collect();
    let event =
        AuditEvent::new(actor::LOCAL, AuditAction::StoreRestored, archive.to_string_lossy());
    let details =
        (!restored.is_empty()).then(|| format!("tokens from the backup: {}", restored.join(", ")));
    audit::add(db, [AuditEvent { details, ..event }])?;
    Ok((session_keys(db)?.len(), restored))
}

/// A restore must not undo a revocation, refill a budget or shorten the audit record. It gives the
/// names of the tokens in `current`.
fn keep_newer_records(db: &Connection, current: &Path) -> rusqlite::Result<Vec<String>> {
    db.execute("ATTACH ? AS current", [current.to_string_lossy()])?;
    let copying = db.unchecked_transaction()?;
    copying.execute_batch(
        "REPLACE INTO main.tokens SELECT * FROM current.tokens;
         INSERT INTO main.usage SELECT * FROM current.usage WHERE true ON CONFLICT DO UPDATE SET
             (turns, input, cached_input, cache_write, output, reasoning, cost, unpriced) = (
                 excluded.turns, excluded.input, excluded.cached_input, excluded.cache_write,
                 excluded.output, excluded.reasoning, excluded.cost, excluded.unpriced
             ) WHERE excluded.turns >= turns;
         INSERT INTO main.audit SELECT NULL, time, actor, action, subject, details, session, run
             FROM current.audit WHERE time > (SELECT coalesce(max(time), 0) FROM main.audit) ORDER BY id",
    )?;
    let names = rows::all(&copying, "SELECT name FROM current.tokens", [], |row| row.get(0))?;
    copying.commit().map(|()| names)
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
