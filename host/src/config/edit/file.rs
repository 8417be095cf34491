//! Replaces a configuration file whole or not at all.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{Document, EditError};
use crate::config::{Config, process_env};
use crate::home::create_private_dir;

/// Edits the file at `path`, which need not exist, and returns the backup if one was made.
///
/// Nothing is written unless the text changes and the result loads. The file keeps its mode and
/// its owner, and a symbolic link stays one.
pub fn update(
    path: &Path,
    edit: impl FnOnce(&mut Document) -> Result<(), EditError>,
) -> Result<Option<PathBuf>, EditError> {
    let failed = |cause| EditError::Io { path: path.to_owned(), cause };
    let old = read(path).map_err(failed)?;
    let mut document = Document::parse(old.clone().unwrap_or_default())?;
    edit(&mut document)?;
    if document.text() == old.as_deref().unwrap_or_default() {
        return Ok(None);
    }
    Config::parse(document.text(), path, &process_env)?;
    let written = std::path::absolute(path).and_then(|path| match &old {
        Some(old) => replace(&path, old, document.text()).map(Some),
        None => create(&path, document.text()).map(|()| None),
    });
    written.map_err(failed)
}

/// The backups of a configuration file, which hold the same keys as it does.
pub fn backups(path: &Path) -> Vec<PathBuf> {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let prefix = backup_name(&path, 0);
    let siblings = fs::read_dir(folder(&path)).into_iter().flatten().flatten();
    siblings
        .filter(|file| file.file_name().as_encoded_bytes().starts_with(prefix.as_encoded_bytes()))
        .map(|file| file.path())
        .collect()
}

fn backup_name(path: &Path, number: u32) -> OsString {
    let mut name = path.file_name().unwrap_or_default().to_owned();
    name.push(if number == 0 { ".bak".to_owned() } else { format!(".bak.{number}") });
    name
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    create_private_dir(folder(path))?;
    Ok(stage(path, text, None)?.persist_noclobber(path).map(drop)?)
}

fn replace(path: &Path, old: &str, new: &str) -> io::Result<PathBuf> {
    let target = dunce::canonicalize(path)?;
    let like = target.metadata()?;
    let (staged, mut copy) = (stage(&target, new, Some(&like))?, stage(path, old, Some(&like))?);
    if read(&target)?.as_deref() != Some(old) {
        return Err(io::Error::other("something else has just changed it; try again"));
    }
    let mut number = 0;
    let backup = loop {
        let backup = path.with_file_name(backup_name(path, number));
        match copy.persist_noclobber(&backup) {
            Ok(_) => break backup,
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => copy = taken.file,
            Err(failure) => return Err(failure.error),
        }
        number += 1;
    };
    staged.persist(&target)?;
    Ok(backup)
}

/// A file beside `path` with `text` on the disk. It is private unless it is `like` another.
fn stage(path: &Path, text: &str, like: Option<&Metadata>) -> io::Result<NamedTempFile> {
    let mut staged = NamedTempFile::new_in(folder(path))?;
    staged.write_all(text.as_bytes())?;
    if let Some(like) = like {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt as _, fchown};
            fchown(staged.as_file(), Some(like.uid()), Some(like.gid()))?;
        }
        staged.as_file().set_permissions(like.permissions())?;
    }
    staged.as_file().sync_all()?;
    Ok(staged)
}
