//! `plugins.lock`, which says what is installed and where it came from.

use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::index::{from_json, to_json};
use super::{PackageError, Result, platform};
use crate::config::PublicKey;
use crate::plugins::{Snapshot, manifest};
use crate::system::home::Home;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lock {
    pub plugins: BTreeMap<String, Locked>,
}

/// One plugin in `plugins.lock`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Locked {
    /// Its version.
    pub version: Version,
    /// The name of its source, if it came from one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The versions that an update may take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<VersionReq>,
    /// The URL or the path that it came from.
    pub from: String,
    /// The SHA-256 of its archive. A plugin that was installed from a library or a folder has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// The key that signed its archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_key: Option<PublicKey>,
    /// The hash that pins its files, for each platform.
    pub platforms: BTreeMap<String, String>,
}

impl Locked {
    pub(crate) fn unpackaged(Snapshot { manifest, hashes, origin, .. }: &Snapshot) -> Self {
        let platform = if manifest.acp.is_some() {
            platform::ANY.into()
        } else {
            platform::of_host().remove(0)
        };
        let (source, range, sha256, public_key) = Default::default();
        let (from, platforms) =
            (origin.display().to_string(), [(platform, hashes.pin.clone())].into());
        Self {
            version: manifest.version.clone(),
            source,
            range,
            from,
            sha256,
            public_key,
            platforms,
        }
    }

    /// The hash of its files on this machine.
    pub fn pin(&self) -> Option<&str> {
        platform::of_host().iter().find_map(|it| self.platforms.get(it)).map(String::as_str)
    }

    /// The hash becomes part of a file's name.
    pub(super) fn is_valid(&self) -> bool {
        self.sha256
            .as_ref()
            .is_none_or(|hash| hash.len() == 64 && hash.bytes().all(|it| it.is_ascii_hexdigit()))
    }
}

impl Lock {
    /// A file that is missing or empty lists nothing.
    pub(crate) fn read(home: &Home) -> Result<Self> {
        Ok(Self::read_if_written(home)?.unwrap_or_default())
    }

    pub(crate) fn read_if_written(home: &Home) -> Result<Option<Self>> {
        let path = home.plugin_lock();
        let bad = |problem: String| PackageError::BadLock { path: path.clone(), problem };
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| bad(error.to_string()))?,
        };
        let Some(json) = crate::config::parse_json5(&text).map_err(bad)? else { return Ok(None) };
        let lock: Self = from_json(json.to_string().as_bytes()).map_err(bad)?;
        let is_valid = |(id, locked): &(&String, &Locked)| {
            manifest::id("id", id).is_ok_and(|it| it == **id) && locked.is_valid()
        };
        match lock.plugins.iter().find(|entry| !is_valid(entry)) {
            Some((id, _)) => Err(bad(format!("the id or the `sha256` of {id:?} is invalid"))),
            None => Ok(Some(lock)),
        }
    }

    /// Writes it beside its place, so that only a rename is left to fail.
    pub(crate) fn stage(&self, home: &Home) -> Result<Staged> {
        Staged::new(&home.plugin_lock(), &to_json(self))
    }
}

/// A file that takes its place when it is committed.
pub(crate) struct Staged(NamedTempFile, PathBuf);

impl Staged {
    /// If the place is a link, as into a repository, the link stays.
    pub(super) fn new(path: &Path, content: &[u8]) -> Result<Self> {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let write = || {
            let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            file.write_all(content).and_then(|()| file.as_file().sync_data()).map(|()| file)
        };
        let file = write().map_err(PackageError::io(&path))?;
        Ok(Self(file, path))
    }

    pub(crate) fn commit(self) -> Result<()> {
        self.0.persist(&self.1).map(drop).map_err(|failed| PackageError::io(&self.1)(failed.error))
    }
}
