//! What a package says about itself, and the index that lists a source's packages.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use semver::{Version, VersionReq};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{PackageError, Result, platform};
use crate::plugins::manifest;

pub(super) const INDEX_FILE: &str = "index.json";
/// The version of the index, of `package.json` and of the lock. Unknown fields are ignored, so a
/// new field needs no new version.
pub(super) const FORMAT: u64 = 1;

/// One version of a plugin, as a package's `package.json` describes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Release {
    /// The plugin's id.
    pub id: String,
    /// Its version.
    pub version: Version,
    /// Its name for people.
    pub name: String,
    /// What it does.
    pub description: String,
    /// Its builds by platform, such as `linux-x86_64`. Each is a folder of the archive.
    pub platforms: BTreeMap<String, Build>,
}

/// A plugin's files for one platform.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Build {
    /// The hash that pins them.
    pub sha256: String,
    /// The library's name, if the plugin is one file. Otherwise the plugin is the whole folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The ABI in its manifest. An ACP plugin has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abi: Option<String>,
    /// The host versions in its manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<VersionReq>,
    /// The tables that its manifest requires.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
    /// The oldest glibc that it runs on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glibc: Option<String>,
    /// The libraries or the program that it needs and does not bring.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub needs: BTreeSet<String>,
}

impl Release {
    /// The build for this machine with its platform, or why this host can load none.
    pub fn build_for_host(&self) -> Result<(&str, &Build), String> {
        let wanted = platform::of_host();
        let (name, build) =
            wanted.iter().find_map(|it| self.platforms.get_key_value(it)).ok_or_else(|| {
                let built = Vec::from_iter(self.platforms.keys().map(String::as_str)).join(", ");
                format!("it is built for {built}, and this machine is {}", wanted[0])
            })?;
        let fits = build.abi.as_deref().map_or(Ok(()), manifest::check_abi);
        let fits = fits.and_then(|()| manifest::check_host(&build.requires, build.host.as_ref()));
        fits.map_err(|refusal| refusal.to_string())?;
        build.glibc.as_deref().and_then(platform::lacks_glibc).map_or(Ok((name, build)), Err)
    }

    /// Its id and its files' names become parts of paths.
    pub(super) fn has_plain_names(&self) -> bool {
        let mut files = self.platforms.values().filter_map(|build| build.file.as_deref());
        manifest::id("id", &self.id).is_ok_and(|id| id == self.id) && files.all(is_file_name)
    }
}

fn is_file_name(text: &str) -> bool {
    Path::new(text).file_name().is_some_and(|name| name == text)
}

/// A package in an index.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listed {
    /// What the package says about itself.
    #[serde(flatten)]
    pub release: Release,
    /// The name of its archive, which lies beside the index.
    pub archive: String,
    /// The archive's length in bytes.
    pub size: u64,
    /// The archive's SHA-256.
    pub sha256: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    pub packages: Vec<Listed>,
}

impl Index {
    pub(super) fn parse(bytes: &[u8], file: impl ToString) -> Result<Self> {
        let index: Self = from_json(bytes)
            .map_err(|problem| PackageError::malformed(file.to_string(), problem))?;
        match index
            .packages
            .iter()
            .all(|it| it.release.has_plain_names() && is_file_name(&it.archive))
        {
            true => Ok(index),
            false => Err(PackageError::malformed(file, "an id or a file's name in it is invalid")),
        }
    }

    /// The plugin's versions, the newest first.
    pub(crate) fn versions(&self, id: &str) -> Vec<&Listed> {
        let mut all = Vec::from_iter(self.packages.iter().filter(|it| it.release.id == id));
        all.sort_by(|a, b| b.release.version.cmp(&a.release.version));
        all
    }

    /// The newest version in the range that this host can load. Without a range, that is no
    /// pre-release.
    pub(crate) fn newest(&self, id: &str, range: Option<&VersionReq>) -> Result<&Listed> {
        let (all, range) = (self.versions(id), range.cloned().unwrap_or(VersionReq::STAR));
        let mut wanted =
            all.iter().copied().filter(|it| range.matches(&it.release.version)).peekable();
        let reason = match wanted.peek() {
            Some(Listed { release, .. }) => {
                let why = release.build_for_host().err().unwrap_or_default();
                format!("the newest is {}, but {why}", release.version)
            }
            None => {
                let known =
                    Vec::from_iter(all.iter().take(10).map(|it| it.release.version.to_string()));
                format!("the range is `{range}`, and the source has {}", known.join(", "))
            }
        };
        let fitting = wanted.find(|it| it.release.build_for_host().is_ok());
        fitting.ok_or_else(|| PackageError::NoFittingVersion { id: id.to_owned(), reason })
    }
}

/// A document of ours, which begins with its format.
#[derive(Serialize, Deserialize)]
struct Document<T> {
    format: u64,
    #[serde(flatten)]
    content: T,
}

pub(super) fn to_json(content: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string_pretty(&Document { format: FORMAT, content });
    (json.expect("these documents hold only text, numbers and maps with text as keys") + "\n")
        .into_bytes()
}

pub(super) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    // Another format may shape everything else differently, so it is looked at first.
    let Document::<serde_json::Value> { format, content } =
        serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    if format != FORMAT {
        return Err(format!(
            "it has the format {format}, and this Tackroom reads {FORMAT}; upgrade Tackroom"
        ));
    }
    serde_json::from_value(content).map_err(|error| error.to_string())
}
