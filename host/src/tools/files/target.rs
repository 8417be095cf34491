//! Reads and writes one path through the workspace's folder handle, which no path can escape.

use std::io::{self, ErrorKind, Read as _, Seek as _, SeekFrom, Write as _};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, File, Metadata, OpenOptions, ReadDir};
use cap_std::time::SystemTime;

use super::FileError;

/// The largest file that is read or edited.
pub(super) const MAX_FILE_BYTES: u64 = 64 << 20;

/// A file's size and times, which show whether it has changed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileVersion {
    pub(super) size: u64,
    modified: Option<SystemTime>,
    created: Option<SystemTime>,
}

impl FileVersion {
    fn of(file: &Metadata) -> Self {
        Self { size: file.len(), modified: file.modified().ok(), created: file.created().ok() }
    }
}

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

    /// Another place in the same workspace.
    pub(super) fn at(&self, path: &Path) -> io::Result<Self> {
        Ok(Self::new(self.workspace.try_clone()?, path))
    }

    pub(super) fn is_folder(&self) -> io::Result<bool> {
        Ok(self.workspace.metadata(&self.path)?.is_dir())
    }

    pub(super) fn entries(&self) -> io::Result<ReadDir> {
        self.workspace.read_dir(&self.path)
    }

    pub(super) fn exists(&self) -> bool {
        self.workspace.exists(&self.path)
    }

    /// The folder's entries, one a line, each folder with a slash.
    pub(super) fn list(&self) -> io::Result<String> {
        let mut lines = Vec::new();
        for entry in self.entries()? {
            let entry = entry?;
            let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
            lines.push(format!("{}{slash}\n", entry.file_name().display()));
        }
        lines.sort_unstable();
        Ok(format!("The folder holds {} entries.\n{}", lines.len(), lines.concat()))
    }

    /// The names in the folder, except those that are not Unicode.
    pub(super) fn names(&self) -> impl Iterator<Item = String> + use<> {
        let entries = self.entries().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// The size of a file that may be read.
    pub(super) fn size(&self) -> Result<u64, FileError> {
        readable_size(self.workspace.metadata(&self.path)?)
    }

    /// The file's content. If it has more than `allowance` bytes, the error is `Changed`.
    pub(super) fn read(&self, allowance: u64) -> Result<Vec<u8>, FileError> {
        // Opening a device can have side effects, so the file's type is checked before the open
        // too.
        self.size()?;
        let file = self.open(OpenOptions::new().read(true))?;
        let size = readable_size(file.metadata()?)?;
        let allowance = allowance.min(MAX_FILE_BYTES);
        if size > allowance {
            return Err(FileError::Changed);
        }
        let mut content = Vec::with_capacity(size as usize);
        match file.take(allowance + 1).read_to_end(&mut content)? as u64 {
            size if size > MAX_FILE_BYTES => Err(FileError::TooLarge),
            size if size > allowance => Err(FileError::Changed),
            _ => Ok(content),
        }
    }

    /// Opens the file without blocking, which a named pipe would otherwise cause.
    fn open(&self, options: &mut OpenOptions) -> io::Result<File> {
        #[cfg(unix)]
        cap_std::fs::OpenOptionsExt::custom_flags(options, libc::O_NONBLOCK);
        self.workspace.open_with(&self.path, options)
    }

    /// The folder that holds the file, as a path from the workspace.
    pub(super) fn folder(&self) -> &Path {
        self.path.parent().filter(|path| !path.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    pub(super) fn create_folder(&self) -> io::Result<()> {
        self.workspace.create_dir_all(self.folder())
    }

    /// The handle that every process locks before it changes a file in this folder.
    pub(super) fn folder_handle(&self) -> Option<std::fs::File> {
        if cfg!(unix) {
            return self.workspace.open(self.folder()).ok().map(File::into_std);
        }
        // Windows cannot lock a folder, so one temporary file is the lock for all folders.
        std::fs::File::create(std::env::temp_dir().join("tackroom-files.lock")).ok()
    }

    /// The metadata of the file that a write would replace; `None` if there is no file yet. It
    /// fails if the file is read-only.
    pub(super) fn writable(&self) -> Result<Option<Metadata>, FileError> {
        let old = match self.workspace.metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            old => regular(old?)?,
        };
        // A rename checks only the folder's permissions, so the file's are checked here.
        if old.permissions().readonly() { Err(FileError::ReadOnly) } else { Ok(Some(old)) }
    }

    /// The state of the file that a write would replace; `None` if there is none yet.
    pub(super) fn version(&self) -> Result<Option<FileVersion>, FileError> {
        Ok(self.writable()?.as_ref().map(FileVersion::of))
    }

    /// Replaces the file's content, if the file still has the `expected` version. Where the system
    /// allows, the replacement is atomic, so a failure leaves the old file whole.
    pub(super) fn write(
        &self,
        content: &[u8],
        expected: Option<FileVersion>,
    ) -> Result<(), FileError> {
        let old = self.writable()?;
        match (self.write_by_rename(content, old.as_ref(), expected), &old) {
            (Err(FileError::Io(error)), Some(old)) if needs_writing_in_place(&error, old) => {
                self.expect(expected)?;
                self.write_in_place(content)
            }
            (written, _) => written,
        }
    }

    fn expect(&self, expected: Option<FileVersion>) -> Result<(), FileError> {
        if self.version()? == expected { Ok(()) } else { Err(FileError::Changed) }
    }

    fn write_by_rename(
        &self,
        content: &[u8],
        old: Option<&Metadata>,
        expected: Option<FileVersion>,
    ) -> Result<(), FileError> {
        let draft =
            self.path.with_file_name(format!(".tackroom-{}", uuid::Uuid::new_v4().simple()));
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        if old.is_some() {
            cap_std::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let file = self.workspace.open_with(&draft, options.write(true).create_new(true))?;
        let written = (fill(file, content, old).map_err(FileError::from))
            .and_then(|()| self.expect(expected))
            .and_then(|()| Ok(self.workspace.rename(&draft, &self.workspace, &self.path)?));
        if written.is_err() {
            let _ = self.workspace.remove_file(&draft);
        }
        written
    }

    /// Writes the part that extends the file first, so that a full disk destroys no old content.
    fn write_in_place(&self, content: &[u8]) -> Result<(), FileError> {
        let mut file = self.open(OpenOptions::new().write(true))?;
        let old_size = regular(file.metadata()?)?.len();
        let (start, growth) = content.split_at(old_size.min(content.len() as u64) as usize);
        file.seek(SeekFrom::Start(old_size))?;
        if let Err(error) = file.write_all(growth).and_then(|()| file.sync_data()) {
            let _ = file.set_len(old_size);
            return Err(error.into());
        }
        file.rewind()?;
        file.write_all(start)?;
        file.set_len(content.len() as u64)?;
        Ok(file.sync_all()?)
    }
}

/// Whether a file can only be written where it is: it is mounted by itself, or its folder takes no
/// new file.
fn needs_writing_in_place(error: &io::Error, file: &Metadata) -> bool {
    match error.kind() {
        ErrorKind::ResourceBusy | ErrorKind::CrossesDevices => true,
        // Writing in place to a hard link would also change the file under its other name.
        ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => has_one_name(file),
        _ => false,
    }
}

#[cfg(unix)]
fn has_one_name(file: &Metadata) -> bool {
    cap_std::fs::MetadataExt::nlink(file) == 1
}

#[cfg(not(unix))]
fn has_one_name(_: &Metadata) -> bool {
    false
}

fn readable_size(metadata: Metadata) -> Result<u64, FileError> {
    Some(regular(metadata)?.len()).filter(|&size| size <= MAX_FILE_BYTES).ok_or(FileError::TooLarge)
}

fn fill(mut file: File, content: &[u8], old: Option<&Metadata>) -> io::Result<()> {
    file.write_all(content)?;
    if let Some(old) = old {
        #[cfg(unix)]
        {
            use cap_std::fs::MetadataExt as _;
            use std::os::unix::fs::fchown;
            // Only root can set another owner, and only a member of a group can set that group.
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
