//! Reads and writes one path through the workspace's folder handle, which nothing leads out of.

use std::io::{self, Read as _, Write as _};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, File, Metadata, OpenOptions};

use super::FileError;

/// The largest file that is read or edited.
pub(super) const MAX_FILE_BYTES: u64 = 64 << 20;

/// A place in the workspace, which need not exist.
pub(super) struct Target {
    workspace: Dir,
    path: PathBuf,
}

impl Target {
    pub(super) fn new(workspace: Dir, path: &Path) -> Self {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        Self { workspace, path: path.to_owned() }
    }

    /// The path from the workspace, without links.
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn is_folder(&self) -> bool {
        self.workspace.is_dir(&self.path)
    }

    /// The folder's entries, one a line, each folder with a slash.
    pub(super) fn list(&self) -> io::Result<String> {
        let mut lines = Vec::new();
        for entry in self.workspace.read_dir(&self.path)? {
            let entry = entry?;
            let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
            lines.push(format!("{}{slash}\n", entry.file_name().display()));
        }
        lines.sort_unstable();
        Ok(format!("The folder holds {} entries.\n{}", lines.len(), lines.concat()))
    }

    pub(super) fn read(&self) -> Result<Vec<u8>, FileError> {
        // Merely opening a device can have effects, so the kind is checked before as well as after.
        regular(self.workspace.metadata(&self.path)?)?;
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        cap_std::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
        let file = self.workspace.open_with(&self.path, options.read(true))?;
        let size = regular(file.metadata()?)?.len();
        if size > MAX_FILE_BYTES {
            return Err(FileError::TooLarge);
        }
        let mut content = Vec::with_capacity(size as usize);
        let size = file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
        if size as u64 > MAX_FILE_BYTES { Err(FileError::TooLarge) } else { Ok(content) }
    }

    /// The file that a write would replace, if it may; `None` if there is none yet.
    pub(super) fn writable(&self) -> Result<Option<Metadata>, FileError> {
        let old = match self.workspace.metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            old => regular(old?)?,
        };
        // A rename asks only the folder's permission, so the file's own is checked here.
        if old.permissions().readonly() { Err(FileError::ReadOnly) } else { Ok(Some(old)) }
    }

    /// Replaces the content in one step: after any failure, the old file is whole.
    pub(super) fn write(&self, content: &[u8]) -> Result<(), FileError> {
        let old = self.writable()?;
        if let Some(parent) = self.path.parent() {
            self.workspace.create_dir_all(parent)?;
        }
        let draft =
            self.path.with_file_name(format!(".tackroom-{}", uuid::Uuid::new_v4().simple()));
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        if old.is_some() {
            cap_std::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let file = self.workspace.open_with(&draft, options.write(true).create_new(true))?;
        let written = fill(file, content, old.as_ref())
            .and_then(|()| self.workspace.rename(&draft, &self.workspace, &self.path));
        if written.is_err() {
            let _ = self.workspace.remove_file(&draft);
        }
        Ok(written?)
    }
}

fn fill(mut file: File, content: &[u8], old: Option<&Metadata>) -> io::Result<()> {
    file.write_all(content)?;
    if let Some(old) = old {
        #[cfg(unix)]
        {
            use cap_std::fs::MetadataExt as _;
            use std::os::unix::fs::fchown;
            // Only root can give a file away, and only a member can keep its group.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(&file, None, Some(old.gid())));
        }
        file.set_permissions(old.permissions())?;
    }
    file.sync_all()
}

fn regular(metadata: Metadata) -> Result<Metadata, FileError> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(metadata),
        kind if kind.is_dir() => Err(FileError::Folder),
        _ => Err(FileError::Special),
    }
}
