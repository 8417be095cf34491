//! File locks between processes. A session's lease is one of them, so it ends when its host dies.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::store::{Result, StoreError};
use crate::system::home::create_private_dir;

/// A folder of lock files.
#[derive(Debug)]
pub(super) struct Locks(pub PathBuf);

impl Locks {
    /// Takes the lock with this name, unless somebody has it.
    pub(super) fn try_take(&self, name: &str) -> Result<Option<LockFile>> {
        let path = self.0.join(name);
        let taken = match LockFile::take(&path, true) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                create_private_dir(&self.0).and_then(|()| LockFile::take(&path, true))
            }
            taken => taken,
        };
        taken.map_err(|error| StoreError::failure(&path, error))
    }

    /// Whether nobody has the lock with this name.
    pub(super) fn is_free(&self, name: &str) -> bool {
        match LockFile::take(&self.0.join(name), false) {
            Ok(file) => file.is_some(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    /// Whether somebody certainly has the lock with this name.
    pub(super) fn is_held(&self, name: &str) -> bool {
        matches!(LockFile::take(&self.0.join(name), false), Ok(None))
    }

    /// Removes the files of holders that have died, by taking and releasing each free lock.
    pub(super) fn remove_abandoned(&self) {
        for file in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            drop(LockFile::take(&file.path(), false));
        }
    }
}

/// A locked file, which is removed on release. Like every `File`, it is closed in child programs.
#[derive(Debug)]
pub(super) struct LockFile {
    file: Option<File>,
    path: PathBuf,
}

impl LockFile {
    /// `None` if someone else has it, or had it a moment ago.
    fn take(path: &Path, create: bool) -> io::Result<Option<Self>> {
        let Some(file) = platform::open(path, File::options().write(true).create(create))? else {
            return Ok(None);
        };
        match file.try_lock() {
            Ok(()) if platform::is_at(&file, path)? => {
                Ok(Some(Self { file: Some(file), path: path.into() }))
            }
            Ok(()) | Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        if let Some(file) = self.file.take() {
            platform::release(file, &self.path);
        }
    }
}

/// The holder unlinks the file before it unlocks, so whoever locks checks that it is still there.
#[cfg(unix)]
mod platform {
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

    use super::{File, Path, fs, io};

    pub(super) fn open(path: &Path, options: &mut fs::OpenOptions) -> io::Result<Option<File>> {
        options.mode(0o600).open(path).map(Some)
    }

    pub(super) fn is_at(file: &File, path: &Path) -> io::Result<bool> {
        let held = file.metadata()?;
        Ok(fs::metadata(path).is_ok_and(|now| (now.dev(), now.ino()) == (held.dev(), held.ino())))
    }

    pub(super) fn release(file: File, path: &Path) {
        let _ = fs::remove_file(path);
        // Closing alone would leave it locked while a child between fork and exec has a copy.
        let _ = file.unlock();
    }
}

/// The file is opened without delete sharing, so removing it succeeds only while nobody has it open.
#[cfg(windows)]
mod platform {
    use std::os::windows::fs::OpenOptionsExt;

    use super::{File, Path, fs, io};

    const SHARE_READ_WRITE: u32 = 0x1 | 0x2;
    const ERROR_SHARING_VIOLATION: i32 = 32;

    pub(super) fn open(path: &Path, options: &mut fs::OpenOptions) -> io::Result<Option<File>> {
        match options.share_mode(SHARE_READ_WRITE).open(path) {
            Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub(super) fn is_at(_: &File, _: &Path) -> io::Result<bool> {
        Ok(true)
    }

    pub(super) fn release(file: File, path: &Path) {
        let _ = file.unlock();
        drop(file);
        let _ = fs::remove_file(path);
    }
}
