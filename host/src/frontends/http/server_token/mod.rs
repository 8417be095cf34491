//! The server's own token, which is an admin's.

mod strength;

use std::ffi::OsString;
use std::io::{self, Write as _};
use std::net::SocketAddr;
use std::path::Path;

use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq as _;

use crate::Error;
use crate::system::home::{Home, create_private_dir};
use crate::types::token::random_secret;

pub(crate) struct ServerToken {
    text: String,
    /// Digests are compared, so that the time does not tell the length either.
    digest: [u8; 32],
}

impl ServerToken {
    /// The value of `TACKROOM_TOKEN` unless that is blank, else the home's file, made if need be.
    pub(crate) fn obtain(given: Option<OsString>, home: &Home) -> Result<Self, Error> {
        let given = given.map(|given| given.to_string_lossy().into_owned());
        if let Some(given) = given.filter(|given| !given.trim().is_empty()) {
            return Self::parse(&given)
                .map_err(|why| Error::usage(format!("TACKROOM_TOKEN: {why}")));
        }
        let path = home.token_file();
        tracing::info!(target: "serve", file = %path.display(), "the token is in a file");
        let read = generate(home, &path).and_then(|()| Self::parse(&read_private(&path)?));
        read.map_err(|cause| Error::path("the token file", &path, cause))
    }

    pub(super) fn parse(text: &str) -> io::Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(io::Error::other("a token is one line of printable ASCII"));
        }
        Ok(Self { text: text.to_owned(), digest: Sha256::digest(text).into() })
    }

    /// Refuses to guard an address beyond loopback with a token that could be guessed.
    pub(super) fn check_for(&self, address: SocketAddr) -> Result<(), Error> {
        let exposed = !address.ip().to_canonical().is_loopback();
        strength::weakness(&self.text).filter(|_| exposed).map_or(Ok(()), |weakness| {
            Err(Error::usage(format!(
                "the token could be guessed, because {weakness}, and other machines can reach \
                 {address}. Set TACKROOM_TOKEN to the output of `openssl rand -hex 32`. Or unset \
                 it and delete the file `token` in the home, and a token is generated"
            )))
        })
    }

    pub(crate) fn expose(&self) -> &str {
        &self.text
    }

    pub(super) fn is(&self, offered: &[u8]) -> bool {
        Sha256::digest(offered)[..].ct_eq(&self.digest).into()
    }
}

/// The file appears whole and private, and of two servers that start together one wins.
fn generate(home: &Home, path: &Path) -> io::Result<()> {
    if path.try_exists()? {
        return Ok(());
    }
    create_private_dir(home.root())?;
    let mut file = tempfile::NamedTempFile::new_in(home.root())?;
    writeln!(file, "{}", random_secret())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

fn read_private(path: &Path) -> io::Result<String> {
    let file = std::fs::File::open(path)?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&file.metadata()?) & 0o077 != 0 {
        return Err(io::Error::other(
            "other users have access to it; delete it or run `chmod 600`",
        ));
    }
    io::read_to_string(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_takes_a_weak_token_and_a_generated_one_is_strong() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path()).unwrap();
        let [weak, generated] =
            [Some("a".into()), None].map(|it| ServerToken::obtain(it, &home).unwrap());
        for (address, is_loopback) in [
            ("127.0.0.1:1", true),
            ("[::1]:1", true),
            ("[::ffff:127.0.0.1]:1", true),
            ("0.0.0.0:1", false),
            ("[::]:1", false),
        ] {
            assert_eq!(weak.check_for(address.parse().unwrap()).is_ok(), is_loopback, "{address}");
            generated.check_for(address.parse().unwrap()).unwrap();
        }
    }
}
