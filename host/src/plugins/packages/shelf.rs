//! The packages of one plugin that this machine keeps: the installed one and a few before it.
//!
//! ```text
//! <sha256>.tar.gz           an archive
//! <sha256>.tar.gz.minisig   its signature, if it has one
//! key.pub                   the last key that the operator gave for this plugin's archive
//! history.json              the lock's entries as they were installed here, the oldest first
//! ```

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::fetch::{Provenance, Purpose};
use super::index::{from_json, to_json};
use super::lock::{Locked, Staged};
use super::{PackageError, Result};
use crate::config::PublicKey;
use crate::plugins::{Refusal, files};
use crate::system::home::{Home, create_private_dir};

/// How many times a plugin can be rolled back.
const MAX_EARLIER: usize = 3;
const HISTORY_FILE: &str = "history.json";
const KEY_FILE: &str = "key.pub";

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

    /// It fails only for a passing cause. A folder that cannot be read otherwise has no archives.
    pub(super) fn archives(&self) -> Result<Vec<PathBuf>, Refusal> {
        let mut all = match files::children(&self.0) {
            Err(refusal) if refusal.is_transient() => return Err(refusal),
            listed => listed.unwrap_or_default(),
        };
        all.retain(|path| path.extension().is_some_and(|it| it == "gz"));
        Ok(all)
    }

    /// It is kept here and not in the lock, so that a lock from elsewhere cannot add a signer.
    pub(super) fn given_key(&self) -> Option<PublicKey> {
        fs::read_to_string(self.0.join(KEY_FILE)).ok()?.parse().ok()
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

    /// Keeps the package that is about to be installed. A host that finds the new files then finds
    /// their signature too.
    pub(crate) fn prepare(&self, provenance: &Provenance) -> Result<Prepared> {
        let mut prepared = Prepared::default();
        let Some(package) = provenance.package() else { return Ok(prepared) };
        let kept = self.archive(package.sha256());
        create_private_dir(&self.0).map_err(PackageError::io(&self.0))?;
        if let Some(signature) = &package.signature {
            prepared.write(kept.with_added_extension("minisig"), signature)?;
        }
        if let Some(key) = package.given_key() {
            prepared.write(self.0.join(KEY_FILE), format!("{key}\n").as_bytes())?;
        }
        let is_new = !kept.exists();
        match fs::rename(package.archive(), &kept) {
            // An earlier installation of this very `Package` has moved it.
            Err(error) if error.kind() == ErrorKind::NotFound && !is_new => {}
            moved => moved.map_err(PackageError::io(&kept))?,
        }
        prepared.moved = is_new.then(|| (kept, package.archive()));
        Ok(prepared)
    }

    /// Notes what has been installed, and removes the archives that are no longer needed. The plugin
    /// is in place by then, so a failure is only logged.
    pub(crate) fn finish(&self, provenance: &Provenance, mut prepared: Prepared) {
        (prepared.written, prepared.moved) = Default::default();
        let Some(package) = provenance.package() else { return };
        let mut installed = self.history();
        let is_it = |locked: &Locked| locked.sha256 == package.locked.sha256;
        match installed.iter().position(is_it) {
            Some(place) if package.purpose == Purpose::Rollback => installed.truncate(place),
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
        for archive in self.archives().into_iter().flatten().filter(|it| !needed.contains(it)) {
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

/// What [`Shelf::prepare`] has changed. Dropping it undoes that.
#[derive(Default)]
pub(crate) struct Prepared {
    /// Each file that was written, with its earlier content ready to take its place again.
    written: Vec<(PathBuf, Option<Staged>)>,
    /// Where a new archive is, and where it was.
    moved: Option<(PathBuf, PathBuf)>,
}

impl Prepared {
    fn write(&mut self, path: PathBuf, content: &[u8]) -> Result<()> {
        let earlier = fs::read(&path).ok().map(|it| Staged::new(&path, &it)).transpose()?;
        Staged::new(&path, content)?.commit()?;
        self.written.push((path, earlier));
        Ok(())
    }
}

impl Drop for Prepared {
    /// The error that has led here is the one to report.
    fn drop(&mut self) {
        self.moved.iter().for_each(|(kept, fetched)| drop(fs::rename(kept, fetched)));
        for (path, earlier) in self.written.drain(..) {
            match earlier {
                Some(earlier) => drop(earlier.commit()),
                None => drop(fs::remove_file(path)),
            }
        }
    }
}
