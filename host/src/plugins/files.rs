//! What the file system says about a plugin's files: who can change them, and whether they changed.

use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};

pub(super) use platform::{
    Identity, check, has_reliable_stamp, identity, is_executable, make_read_only, stamp,
};

use super::Refusal;

/// Opens a regular file. A FIFO in its place is refused without waiting for a writer.
pub(super) fn open(path: &Path) -> Result<(File, Metadata), Refusal> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
    let file = options.read(true).open(path).map_err(Refusal::unreadable(path))?;
    let metadata = file.metadata().map_err(Refusal::unreadable(path))?;
    if !metadata.is_file() {
        return Err(Refusal::NotALibrary("it is not a regular file"));
    }
    Ok((file, metadata))
}

/// Makes a symbolic link at `path`.
pub(super) fn link(target: &Path, path: &Path) -> std::io::Result<()> {
    cfg_select! {
        unix => std::os::unix::fs::symlink(target, path),
        _ => Err(std::io::Error::other(format!("cannot link {path:?} to {target:?}"))),
    }
}

/// The paths in a folder, sorted.
pub(super) fn children(folder: &Path) -> Result<Vec<PathBuf>, Refusal> {
    let entries = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut paths = entries.map_err(Refusal::unreadable(folder))?;
    paths.sort();
    Ok(paths)
}

/// Checks that no other user can change what is at `path`, and returns its metadata. For a link,
/// both the link and its target are checked.
pub(super) fn trusted(path: &Path) -> Result<Metadata, Refusal> {
    let metadata = fs::symlink_metadata(path).map_err(Refusal::unreadable(path))?;
    check(path, &metadata)?;
    if !metadata.is_symlink() {
        return Ok(metadata);
    }
    let target = fs::canonicalize(path).map_err(Refusal::unreadable(path))?;
    trusted_in_place(&target)
}

/// As [`trusted`], but also checks that no other user can replace the file. A sticky folder such as
/// `/tmp` prevents that. Folders further up do not matter: a file that another user swaps in
/// belongs to that user, and ownership is checked again on the open file when it is copied.
pub(super) fn trusted_in_place(path: &Path) -> Result<Metadata, Refusal> {
    let metadata = trusted(path)?;
    if let Some(parent) = path.parent().filter(|_| metadata.is_file())
        && platform::lets_anyone_replace(&parent.metadata().map_err(Refusal::unreadable(parent))?)
    {
        return Err(Refusal::WorldWritable(parent.to_owned()));
    }
    Ok(metadata)
}

#[cfg(unix)]
mod platform {
    use std::fs::{File, Metadata, Permissions};
    use std::io;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::path::Path;
    use std::time::{Duration, SystemTime};

    use super::Refusal;

    /// Equal for all the names of one file.
    pub type Identity = (u64, u64);

    pub fn identity(path: &Path) -> Option<Identity> {
        path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
    }

    /// Checks the owner and the mode.
    pub fn check(path: &Path, metadata: &Metadata) -> Result<(), Refusal> {
        let owner = metadata.uid();
        if owner != 0 && owner != rustix::process::geteuid().as_raw() {
            Err(Refusal::ForeignOwner { path: path.to_owned(), owner })
        } else if metadata.mode() & 0o002 != 0 && !metadata.is_symlink() {
            Err(Refusal::WorldWritable(path.to_owned()))
        } else {
            Ok(())
        }
    }

    pub fn lets_anyone_replace(folder: &Metadata) -> bool {
        folder.mode() & 0o1002 == 0o002
    }

    /// Text that changes whenever the file does.
    pub fn stamp(m: &Metadata) -> String {
        let times = [m.mtime(), m.mtime_nsec(), m.ctime(), m.ctime_nsec()];
        format!("{} {} {} {times:?}", m.dev(), m.ino(), m.size())
    }

    /// Whether a change after `now` is sure to give another stamp. File times move in ticks: a few
    /// milliseconds on most file systems, and up to two seconds on those that keep no fractions.
    pub fn has_reliable_stamp(metadata: &Metadata, now: SystemTime) -> bool {
        let margin = Duration::from_millis(if metadata.ctime_nsec() == 0 { 2100 } else { 100 });
        let changed = Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32);
        now.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|now| now > changed + margin)
    }

    pub fn is_executable(metadata: &Metadata) -> bool {
        metadata.mode() & 0o111 != 0
    }

    /// Makes a copy read-only. The copy is executable if its source is, and the result says which.
    pub fn make_read_only(copy: &File, source: &Metadata) -> io::Result<bool> {
        let executable = is_executable(source);
        copy.set_permissions(Permissions::from_mode(if executable { 0o500 } else { 0o400 }))?;
        Ok(executable)
    }
}

/// Windows has access lists in place of owners and modes, and the host does not read them.
#[cfg(not(unix))]
mod platform {
    use std::fs::{File, Metadata};
    use std::io;
    use std::path::{Path, PathBuf};
    use std::time::SystemTime;

    use super::Refusal;

    pub type Identity = PathBuf;

    pub fn identity(path: &Path) -> Option<Identity> {
        path.canonicalize().ok()
    }

    pub fn check(_: &Path, _: &Metadata) -> Result<(), Refusal> {
        Ok(())
    }

    pub fn lets_anyone_replace(_: &Metadata) -> bool {
        false
    }

    pub fn stamp(m: &Metadata) -> String {
        format!("{} {:?} {:?}", m.len(), m.created().ok(), m.modified().ok())
    }

    /// On Windows a copied file keeps its times, so times never prove that a file is unchanged.
    pub fn has_reliable_stamp(_: &Metadata, _: SystemTime) -> bool {
        false
    }

    pub fn is_executable(_: &Metadata) -> bool {
        false
    }

    pub fn make_read_only(_: &File, _: &Metadata) -> io::Result<bool> {
        Ok(false)
    }
}
