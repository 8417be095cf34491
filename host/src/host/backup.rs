//! Backing the store up, and restoring it.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Host;
use crate::store::sqlite::backup::{self, Backup};
use crate::system::home::create_private_dir;
use crate::types::Error;

/// A backup that is written into a folder is named `tackroom-TIME.tar`.
const PREFIX: &str = "tackroom-";
const SUFFIX: &str = ".tar";

impl Host {
    /// Writes the store and its delivered files to a new file, while turns go on. If `path` is a
    /// folder or ends with a slash, the file gets a name with the time in it. It blocks.
    ///
    /// Like [`restore`](Self::restore), it fails if the configuration has `store.url`.
    pub fn backup(&self, path: &Path) -> Result<Backup, Error> {
        self.require_sqlite("back it up with `pg_dump`")?;
        if path.to_string_lossy().ends_with(std::path::is_separator) {
            create_private_dir(path)
                .map_err(|cause| Error::path("the backup's folder", path, cause))?;
        }
        let mut path = absolute(path)?;
        if path.is_dir() {
            path.push(format!(
                "{PREFIX}{}{SUFFIX}",
                Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f")
            ));
        }
        if path.exists() {
            let path = path.display();
            return Err(Error::usage(format_args!(
                "{path} exists already; name a new file, or a folder"
            )));
        }
        let folder = path.parent().unwrap_or(&path);
        folder.metadata().map_err(|cause| Error::path("the backup's folder", folder, cause))?;
        let home = &self.setup().home;
        backup::write(home, &path)?.ok_or_else(|| {
            let home = home.root().display();
            Error::usage(format_args!(
                "{home} has no store to back up; set TACKROOM_HOME to the server's home"
            ))
        })
    }

    /// Replaces the store with a backup, or with the newest one in a folder. The earlier database is
    /// moved aside. It fails while any host has the store open, this one included. It blocks.
    pub fn restore(&self, path: &Path) -> Result<Backup, Error> {
        self.require_sqlite("restore it with `pg_restore`")?;
        let path = absolute(path)?;
        let is_backup = |name: &String| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        let newest =
            entries.flat_map(|entry| entry.file_name().into_string()).filter(is_backup).max();
        if newest.is_none() && path.is_dir() {
            let folder = path.display();
            return Err(Error::usage(format_args!(
                "{folder} has no backup named {PREFIX}*{SUFFIX}; name the file itself"
            )));
        }
        Ok(backup::restore(
            &self.setup().home,
            &newest.map_or(path.clone(), |name| path.join(name)),
        )?)
    }

    /// With `store.url`, a SQLite file in the home is stale, and no host reads it.
    fn require_sqlite(&self, remedy: &str) -> Result<(), Error> {
        self.setup().config().store.database.as_ref().map_or(Ok(()), |url| {
            Err(Error::usage(format_args!(
                "`backup` and `restore` work on a SQLite store, and `store.url` keeps the sessions \
                 in the PostgreSQL database {}; {remedy}, as docs/reference/deployment.md describes",
                url.place()
            )))
        })
    }
}

fn absolute(path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(|cause| Error::path("a backup", path, cause))
}
