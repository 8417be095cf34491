//! Getting at the files that tools have delivered.

use std::path::PathBuf;

use super::stored::Sessions;
use crate::store::media::write_whole;
use crate::types::records::Transcript;
use crate::types::{Error, ErrorCode, SessionKey};

impl Sessions {
    /// Where a delivered file is, by the last part of its path. One that was delivered on another
    /// machine is fetched first.
    pub async fn media_path(&self, key: &SessionKey, name: &str) -> Result<PathBuf, Error> {
        let missing = || {
            Error::new(ErrorCode::MediaNotFound, format_args!("the session has no file {name:?}"))
        };
        let is_word =
            |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_alphanumeric());
        name.split_once('.')
            .filter(|(hash, kind)| is_word(hash) && is_word(kind))
            .ok_or_else(missing)?;
        let path = self.0.setup.get().home.session_media(key).join(name);
        let Some(shared) = self.0.store.shared() else {
            return path.is_file().then_some(path).ok_or_else(missing);
        };
        if !path.is_file() {
            let content = shared.fetch_file(key, name).await?.ok_or_else(missing)?;
            let target = path.clone();
            let written = tokio::task::spawn_blocking(move || write_whole(&target, &content)).await;
            written.map_err(std::io::Error::other).flatten().map_err(|error| {
                let why = format_args!("cannot save the file as {}: {error}", path.display());
                Error::new(ErrorCode::DeliveryFailure, why)
            })?;
        }
        // Another machine may have deleted the session, even while the file was being fetched.
        if !shared.has_file(key, name).await? {
            drop(tokio::fs::remove_file(&path).await);
            return Err(missing());
        }
        Ok(path)
    }

    /// Fetches the transcript's files that were delivered on other machines, so that each of its
    /// paths can be opened here.
    pub async fn fetch_media(&self, transcript: &Transcript) -> Result<(), Error> {
        let files = transcript.turns.iter().flat_map(|turn| &turn.media);
        for file in files.filter(|file| !file.path.is_file()) {
            let name = file.path.file_name().unwrap_or_default().to_string_lossy();
            match self.media_path(&transcript.session.key, &name).await {
                Err(error) if error.code() != ErrorCode::MediaNotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
