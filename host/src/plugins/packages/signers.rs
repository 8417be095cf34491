//! The check at each load that a plugin's files come from a signed package.

use std::fs::{self, File};
use std::path::Path;

use sha2::{Digest as _, Sha256};

use super::fetch::Package;
use super::shelf::Shelf;
use super::{archive, keys};
use crate::config::{PluginsConfig, PublicKey};
use crate::plugins::copies::PrivateCopy;
use crate::plugins::{Manifest, Refusal, files};
use crate::system::home::Home;

/// Whose signatures a host accepts: those of its sources, and for one plugin the key that the
/// operator gave when she installed its archive.
pub(in crate::plugins) struct Signers {
    home: Home,
    of_sources: Vec<PublicKey>,
}

impl Signers {
    pub fn required_by(config: &PluginsConfig, home: &Home) -> Option<Self> {
        let of_sources = config.package_sources.values().map(|source| source.key.clone());
        config
            .require_signature
            .then(|| Self { home: home.clone(), of_sources: of_sources.collect() })
    }

    /// The keys that may sign the plugin `id`.
    fn keys(&self, id: &str) -> Vec<PublicKey> {
        self.of_sources.iter().cloned().chain(Shelf::of(&self.home, id).given_key()).collect()
    }

    pub fn trusts(&self, id: &str, key: &PublicKey) -> bool {
        self.keys(id).contains(key)
    }

    /// Whether the package will load once it is installed.
    pub fn accepts(&self, package: &Package) -> bool {
        let signer = package.locked.public_key.as_ref();
        package.given_key().is_some()
            || signer.is_some_and(|it| self.trusts(&package.release.id, it))
    }

    /// Gives the trusted key that has signed a kept package with exactly the copy's files.
    ///
    /// A success is noted beside the copy. That note counts for as long as the key is trusted and
    /// neither the archive nor its signature has changed.
    pub fn check(&self, manifest: &Manifest, copy: &PrivateCopy) -> Result<PublicKey, Refusal> {
        let archives = Shelf::of(&self.home, &manifest.id).archives()?;
        if archives.is_empty() {
            return Err(Refusal::SignatureRequired("it was not installed from a package"));
        }
        let note = |archive: &Path, key: &PublicKey| {
            let stamps = [archive, &archive.with_added_extension("minisig")]
                .map(|file| file.metadata().ok().as_ref().map(files::stamp));
            let digest = Sha256::digest(format!("{key} {} {stamps:?}", copy.hashes.pin));
            copy.folder.join(format!("signed-{}", hex::encode(digest)))
        };
        let keys = self.keys(&manifest.id);
        if let Some(key) = keys.iter().find(|key| archives.iter().any(|it| note(it, key).exists()))
        {
            return Ok(key.clone());
        }

        let mut problem = "no trusted key has signed its package";
        for path in &archives {
            let notes = Vec::from_iter(keys.iter().map(|key| (key, note(path, key))));
            let Some((key, archive)) = verified(path, &keys)? else { continue };
            let release = archive::read(archive, None, "").ok().filter(|it| it.id == manifest.id);
            if release.is_some_and(|it| {
                it.platforms.values().any(|build| build.sha256 == copy.hashes.pin)
            }) {
                // Without the note, the next load verifies again.
                notes
                    .iter()
                    .filter(|(noted, _)| *noted == key)
                    .for_each(|(_, note)| drop(File::create(note)));
                return Ok(key.clone());
            }
            problem = "its files are not those of the signed package";
        }
        Err(Refusal::SignatureRequired(problem))
    }
}

/// The key that has signed the archive, with the very file that was verified.
fn verified<'a>(
    path: &Path,
    keys: &'a [PublicKey],
) -> Result<Option<(&'a PublicKey, File)>, Refusal> {
    let read = || Ok((fs::read(path.with_added_extension("minisig"))?, File::open(path)?));
    let (signature, mut archive) = match read().map_err(Refusal::unreadable(path)) {
        Err(refusal) if refusal.is_transient() => return Err(refusal),
        Err(_) => return Ok(None),
        Ok(read) => read,
    };
    let key = keys::verify(keys, &signature, &archive, &"").ok();
    Ok(key.filter(|_| std::io::Seek::rewind(&mut archive).is_ok()).map(|key| (key, archive)))
}
