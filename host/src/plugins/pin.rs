//! The hash that a `sha256` in the configuration pins, which covers every file of a plugin.

use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::Refusal;

/// The hashes of one plugin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hashes {
    /// The SHA-256 of its library, or of an ACP plugin's manifest.
    pub(super) library: String,
    /// The value that `sha256` must have. For a single file it equals `library`. For a folder it is
    /// a hash of all the files.
    pub pin: String,
}

impl Hashes {
    /// Refuses the plugin unless it is the pinned one.
    pub(super) fn check(&self, pinned: Option<&str>) -> Result<(), Refusal> {
        let found = self.pin.clone();
        match pinned {
            Some(pinned) if pinned == found => Ok(()),
            Some(pinned) if pinned == self.library => Err(Refusal::PinOfLibraryAlone(found)),
            Some(pinned) => Err(Refusal::HashMismatch { pinned: pinned.to_owned(), found }),
            None => Ok(()),
        }
    }
}

/// What stands in place of a file's SHA-256 for a link that remains a link. No file has this hash.
pub(super) fn of_link(target: &Path) -> String {
    format!("link:{}", hex::encode(Sha256::digest(target.as_os_str().as_encoded_bytes())))
}

/// The pin of a folder, from the path within it and the SHA-256 of each file. It is the SHA-256 of
/// what `sha256sum --zero` prints for those files in byte order, so anyone can compute it.
pub(super) fn of_folder(files: &[(&Path, String)]) -> String {
    let spell = |(path, hash): &(&Path, String)| {
        let parts = path.iter().flat_map(|part| [b"/", part.as_encoded_bytes()]);
        (parts.collect::<Vec<_>>().concat(), hash.clone())
    };
    let mut files: Vec<_> = files.iter().map(spell).collect();
    files.sort();
    let mut listing = Sha256::new();
    for (path, hash) in files {
        listing.update([hash.as_bytes(), b"  .", &path, b"\0"].concat());
    }
    hex::encode(listing.finalize())
}
