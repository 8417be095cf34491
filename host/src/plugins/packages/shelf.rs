//! The packages of one plugin that this machine keeps: the installed one and a few before it.
//!
//! ```text
//! <sha256>.tar.gz           an archive
//! <sha256>.tar.gz.minisig   its signature, if it has one
//! history.json              the lock's entries as they were installed here, the oldest first
//! ```

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::fetch::Provenance;
use super::index::{from_json, to_json};
use super::lock::{Locked, Staged};
use super::{PackageError, Result};
use crate::plugins::files;
use crate::system::home::{Home, create_private_dir};

/// How many times a plugin can be rolled back.
const MAX_EARLIER: usize = 3;
const HISTORY_FILE: &str = "history.json";

pub(crate) struct Shelf(PathBuf);

#[derive(Default, Serialize, Deserialize)]
struct History {
    installed: Vec<Locked>,
}

impl Shelf {
    pub(crate) fn of(home: &Home, id: &str) -> Self {
        Self(home.packages().join(id))
    }

    pub(super) fn archive(&self, sha256: &str) -> PathBuf {
        self.0.join(format!("{sha256}.tar.gz"))
    }

    pub(super) fn archives(&self) -> Vec<PathBuf> {
        let mut all = files::children(&self.0).unwrap_or_default();
        all.retain(|path| path.extension().is_some_and(|it| it == "gz"));
        all
    }

    /// A history that cannot be read costs only the rollback.
    fn history(&self) -> Vec<Locked> {
        let json = fs::read(self.0.join(HISTORY_FILE)).unwrap_or_default();
        from_json::<History>(&json)
            .unwrap_or_default()
            .installed
            .into_iter()
            .filter(Locked::is_valid)
            .collect()
    }

    /// The package that was installed before the `current` entry of the lock.
    pub(crate) fn before(&self, current: &Locked) -> Option<Locked> {
        self.history().into_iter().rfind(|it| it.sha256 != current.sha256)
    }

    /// Whether it has the archive and the signature that the entry names.
    pub(crate) fn has(&self, locked: &Locked) -> bool {
        locked.sha256.as_deref().map(|hash| self.archive(hash)).is_none_or(|archive| {
            archive.exists()
                && (locked.public_key.is_none() || archive.with_added_extension("minisig").exists())
        })
    }

    /// Keeps the package that is about to be installed. A host that finds the new files then finds
    /// their signature too.
    pub(crate) fn prepare(&self, provenance: &Provenance) -> Result<()> {
        let Provenance::Package(package) = provenance else { return Ok(()) };
        let kept = self.archive(package.sha256());
        create_private_dir(&self.0).map_err(PackageError::io(&self.0))?;
        if let Some(signature) = &package.signature {
            Staged::new(&kept.with_added_extension("minisig"), signature)?.commit()?;
        }
        match fs::rename(package.archive(), &kept) {
            // An earlier try has moved it.
            Err(error) if error.kind() == ErrorKind::NotFound && kept.exists() => Ok(()),
            moved => moved.map_err(PackageError::io(&kept)),
        }
    }

    /// Notes what has been installed, and removes the archives that are no longer needed. The plugin
    /// is in place by then, so a failure is only logged.
    pub(crate) fn finish(&self, provenance: &Provenance) {
        let Provenance::Package(package) = provenance else { return };
        let mut installed = self.history();
        let is_it = |locked: &Locked| locked.sha256 == package.locked.sha256;
        match installed.iter().position(is_it) {
            Some(place) if package.is_rollback => installed.truncate(place),
            _ => installed.retain(|locked| !is_it(locked)),
        }
        installed.drain(..installed.len().saturating_sub(MAX_EARLIER));
        installed.push(package.locked.clone());
        let needed =
            Vec::from_iter(installed.iter().flat_map(|it| &it.sha256).map(|it| self.archive(it)));
        let written = Staged::new(&self.0.join(HISTORY_FILE), &to_json(&History { installed }));
        if let Err(error) = written.and_then(Staged::commit) {
            return tracing::warn!(target: "plugins", "a rollback may skip this version: {error}");
        }
        for archive in self.archives().into_iter().filter(|it| !needed.contains(it)) {
            drop((
                fs::remove_file(archive.with_added_extension("minisig")),
                fs::remove_file(archive),
            ));
        }
    }

    pub(crate) fn clear(&self) {
        // Most plugins have no folder here.
        drop(fs::remove_dir_all(&self.0));
    }
}
