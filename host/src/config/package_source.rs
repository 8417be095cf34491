//! Where packages come from, and whose signature they must have.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::system::http_client::is_local;

/// A minisign public key, which is one line of Base64.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey(pub(crate) minisign::PublicKey);

/// It also takes the whole text of a `.pub` file.
impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let line = text.trim_start_matches('\u{feff}').trim().lines().last().unwrap_or_default();
        minisign::PublicKey::from_base64(line.trim()).map(Self).or(Err("not a minisign public key"))
    }
}

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.0.to_base64()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_base64())
    }
}

/// A file or a folder that packages may be fetched from. It is shown without its login and its query.
#[derive(Clone, PartialEq, Eq)]
pub struct PackageUrl(Url);

impl PackageUrl {
    /// Takes a URL, or a path that starts at `folder`.
    pub(crate) fn parse(text: &str, folder: &Path) -> Result<Self, &'static str> {
        if text.contains("://") {
            return Self::new(Url::parse(text.trim()).or(Err("not a valid URL"))?);
        }
        let path = std::path::absolute(folder.join(text)).or(Err("not a valid path"))?;
        Url::from_file_path(path).map(Self).or(Err("not a valid path"))
    }

    pub(crate) fn new(url: Url) -> Result<Self, &'static str> {
        match url.scheme() {
            "https" => Ok(Self(url)),
            "http" if is_local(&url) => Ok(Self(url)),
            "http" => Err("plain HTTP is accepted only on loopback"),
            "file" if url.to_file_path().is_ok() => Ok(Self(url)),
            _ => Err("neither an `https` URL nor a path"),
        }
    }

    pub(crate) fn url(&self) -> &Url {
        &self.0
    }

    pub(crate) fn local_path(&self) -> Option<PathBuf> {
        self.0.to_file_path().ok().filter(|_| self.0.scheme() == "file")
    }

    /// The file with this name in the folder that this is.
    pub(crate) fn join(&self, name: &str) -> Self {
        let mut url = self.0.clone();
        url.path_segments_mut().iter_mut().for_each(|path| {
            path.pop_if_empty().push(name);
        });
        Self(url)
    }

    /// Where the signature of this file is.
    pub(crate) fn signature(&self) -> Self {
        let mut url = self.0.clone();
        url.set_path(&format!("{}.minisig", self.0.path()));
        Self(url)
    }
}

impl fmt::Display for PackageUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.local_path() {
            return path.display().fmt(f);
        }
        write!(f, "{}{}", self.0.origin().ascii_serialization(), self.0.path())
    }
}

impl fmt::Debug for PackageUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An entry of `plugins.sources` that has been checked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PackageSource {
    /// The folder with the index.
    pub url: PackageUrl,
    /// The key that the index and every package must be signed with.
    pub key: PublicKey,
}
