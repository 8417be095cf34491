//! The delivered files, which this store keeps in the home beside its database.

use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::store::media;
use crate::system::home::Home;
use crate::types::SessionKey;

/// What the session's folder holds. A session that has no folder has no files.
pub(in crate::store) fn list(home: &Home, key: &SessionKey) -> io::Result<Vec<DirEntry>> {
    unless_gone(fs::read_dir(home.session_media(key)))?.into_iter().flatten().collect()
}

/// The file's content, or `None` if it is gone or is not as a tool delivered it.
pub(in crate::store) fn read(file: &DirEntry) -> io::Result<Option<Vec<u8>>> {
    let path = file.path();
    let Some(content) = unless_gone(fs::read(&path))? else { return Ok(None) };
    if !is_intact(&path, &content) {
        let file = path.display().to_string();
        tracing::warn!(target: "sessions", file, "a file that is not as a tool delivered it is left out");
        return Ok(None);
    }
    Ok(Some(content))
}

/// A delivered file is named after its content.
pub(super) fn is_intact(path: &Path, content: &[u8]) -> bool {
    path.file_name().and_then(|name| name.to_str()).is_some_and(is_plain)
        && path.file_stem() == Some(media::stem(content).as_ref())
}

/// Whether the host could have given a file or a folder this name.
pub(super) fn is_plain(name: &str) -> bool {
    !name.starts_with('.') && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'.')
}

pub(super) fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
