//! Minisign keys and signatures.

use std::fs::{self, File};
use std::io::{Read, Seek, Write as _};
use std::path::{Path, PathBuf};

use minisign::{KeyAlgorithm, SecretKey, SecretKeyBox, SignatureBox};
use serde::Serialize;

use super::{PackageError, Result};
use crate::config::PublicKey;

/// A key pair that has been written.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KeyPair {
    /// What operators put into `plugins.sources`.
    pub public_key: PublicKey,
    /// The file that only its owner can read.
    pub secret_key_file: PathBuf,
    /// That file's path with `.pub` added.
    pub public_key_file: PathBuf,
}

impl KeyPair {
    /// Writes a new secret key to `file`, and its public key beside it. It overwrites neither.
    pub fn generate(file: &Path, password: Option<String>) -> Result<Self> {
        let public_key_file = file.with_added_extension("pub");
        if let Some(taken) =
            [file, &public_key_file].iter().find(|it| it.symlink_metadata().is_ok())
        {
            let why = format!("{} exists already, and a key is never overwritten", taken.display());
            return Err(PackageError::Usage(why));
        }
        let generate = || {
            let minisign::KeyPair { pk, sk } = match password {
                Some(_) => {
                    minisign::KeyPair::generate_encrypted_keypair(KeyAlgorithm::Ed25519, password)
                }
                None => minisign::KeyPair::generate_unencrypted_keypair(KeyAlgorithm::Ed25519),
            }?;
            Ok((
                sk.to_box(Some("minisign secret key"))?.into_string(),
                pk.to_box()?.into_string(),
                pk,
            ))
        };
        let (secret, public, key) =
            generate().map_err(|error: minisign::PError| PackageError::Usage(error.to_string()))?;
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let write = || {
            fs::create_dir_all(file.parent().unwrap_or(file))?;
            let mut secret_file = options.write(true).create_new(true).open(file)?;
            secret_file.write_all(secret.as_bytes()).and_then(|()| secret_file.sync_all())?;
            fs::write(&public_key_file, public)
        };
        write().map_err(PackageError::io(file))?;
        Ok(Self { public_key: PublicKey(key), secret_key_file: file.to_owned(), public_key_file })
    }
}

/// A secret key that is ready to sign.
pub struct SigningKey {
    secret: SecretKey,
    pub(super) public: PublicKey,
    /// The key as its file spells it, which no package may hold.
    pub(super) spelling: String,
}

impl SigningKey {
    /// Reads a key that `plugins keygen` or `minisign -G` wrote. `password` is called if the key has one.
    pub fn read(file: &Path, password: impl FnOnce() -> Option<String>) -> Result<Self> {
        let unusable = |problem: &dyn std::fmt::Display| {
            PackageError::Usage(format!("cannot use {} as a secret key: {problem}", file.display()))
        };
        if !file.exists() {
            // The value is not quoted, because it may be the secret key itself.
            return Err(PackageError::Usage(
                "--key must name the file with the secret key, and there is no such file".into(),
            ));
        }
        let text = fs::read_to_string(file).map_err(|error| unusable(&error))?;
        let spelling = text.trim().lines().last().unwrap_or_default().trim().to_owned();
        if spelling.parse::<PublicKey>().is_ok() {
            return Err(unusable(&"it is the public key; give the file without `.pub`"));
        }
        let boxed = || SecretKeyBox::from(format!("untrusted comment:\n{spelling}"));
        let secret = match SecretKey::from_unencrypted_box(boxed()) {
            Err(error) if error.to_string().contains("encrypted") => {
                let why = "it has a password; put that in the variable TACKROOM_KEY_PASSWORD";
                SecretKey::from_box(boxed(), Some(password().ok_or_else(|| unusable(&why))?))
            }
            read => read,
        };
        let secret = secret.map_err(|error| unusable(&error))?;
        let public = minisign::PublicKey::from_secret_key(&secret).map_err(|it| unusable(&it))?;
        Ok(Self { secret, public: PublicKey(public), spelling })
    }

    /// The text of a `.minisig` file. `minisign -V` prints the comment.
    pub(super) fn sign(&self, content: impl Read, comment: &str) -> Result<String> {
        let signed =
            minisign::sign(Some(&self.public.0), &self.secret, content, Some(comment), None);
        signed
            .map(SignatureBox::into_string)
            .map_err(|it| PackageError::Usage(format!("cannot sign: {it}")))
    }
}

/// Gives the one of the `keys` that has signed the content of `file`.
pub(super) fn verify<'a>(
    keys: &'a [PublicKey],
    signature: &[u8],
    content: impl Read + Seek,
    file: &dyn std::fmt::Display,
) -> Result<&'a PublicKey> {
    let bad = |cause: minisign::PError| PackageError::BadSignature {
        file: file.to_string(),
        cause: cause.to_string(),
    };
    let text = String::from_utf8_lossy(signature);
    let signature = SignatureBox::from_string(text.trim_start_matches('\u{feff}')).map_err(bad)?;
    let Some(key) = keys.iter().find(|key| key.0.keynum() == signature.keynum()) else {
        let expected = Vec::from_iter(keys.iter().map(ToString::to_string)).join(" or ");
        return Err(PackageError::WrongKey {
            file: file.to_string(),
            expected,
            found: key_id(signature.keynum()),
        });
    };
    minisign::verify(&key.0, &signature, content, true, false, false).map_err(bad)?;
    Ok(key)
}

/// A key's id as `minisign` prints it.
fn key_id(bytes: &[u8]) -> String {
    hex::encode_upper(Vec::from_iter(bytes.iter().rev().copied()))
}
