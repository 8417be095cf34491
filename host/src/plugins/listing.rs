//! Which files of a folder belong to its plugin.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{Refusal, files};

pub(super) const MAX_DEPTH: usize = 32;

/// What development tools keep in a project's folder. `.lock` is uv's, and everyone can write to it.
const TOOL_FILES: [&str; 7] =
    [".git", ".lock", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".venv", "__pycache__"];

/// How long a watcher waits between two listings of a folder, for each full thousand of its files.
const PAUSE_PER_THOUSAND_FILES: Duration = Duration::from_millis(250);

/// How long a watcher waits for a folder to stop changing. A file that is written all the time must
/// not hide edits to the others for ever.
const MAX_SETTLING_TIME: Duration = Duration::from_secs(60);

/// The kind of a folder, which decides how it is listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// A library with its files. Every link is followed.
    Library,
    /// An ACP plugin as its author keeps it. A link that stays within the folder remains a link,
    /// because Node finds a package's dependencies from where the package really is.
    Acp,
    /// The private copy of an ACP plugin. Nothing is left out, so any added file is noticed.
    AcpCopy,
}

impl Layout {
    /// The layout of such a folder's private copy.
    pub fn of_copy(self) -> Self {
        if self == Self::Library { self } else { Self::AcpCopy }
    }

    /// Whether a file or folder with this name stays out of the private copy.
    pub fn leaves_out(self, name: &OsStr) -> bool {
        match self {
            Self::Library => name == ".git",
            Self::Acp => TOOL_FILES.iter().any(|it| name == *it),
            Self::AcpCopy => false,
        }
    }

    pub(super) fn check_count(self, count: u32) -> Result<(), Refusal> {
        match self {
            Self::Library if count > 10_000 => Err(Refusal::TooLarge("10,000 files and folders")),
            _ if count > 100_000 => Err(Refusal::TooLarge("100,000 files and folders")),
            _ => Ok(()),
        }
    }

    /// Where the link at `path` leads within the real folder `root`, if it remains a link.
    fn kept_link(self, path: &Path, root: &Path) -> Option<PathBuf> {
        if self == Self::Library || cfg!(not(unix)) {
            return None;
        }
        let target = path.canonicalize().ok()?.strip_prefix(root).ok()?.to_owned();
        (!target.iter().any(|name| self.leaves_out(name))).then_some(target)
    }
}

/// One file or link of a plugin.
pub(super) struct Item {
    pub path: PathBuf,
    /// Its path within the copy.
    pub name: PathBuf,
    /// That of the file or folder at the end of any link.
    pub metadata: Metadata,
    /// For a link that remains one, the path of its target within the copy.
    pub link: Option<PathBuf>,
}

/// What the link `name` holds in order to lead to `target`. Both are paths within the plugin's folder.
pub(super) fn relative_link(name: &Path, target: &Path) -> PathBuf {
    let up = name.iter().skip(1).map(|_| "..".as_ref());
    [".".as_ref()].into_iter().chain(up).chain(target).collect()
}

/// Every file and kept link below `folder`, in a fixed order.
pub(super) fn list(folder: &Path, layout: Layout) -> Result<Vec<Item>, Refusal> {
    list_and_count(folder, layout, &mut 0)
}

/// As [`list`]. `count` tells how many files and folders were visited, also after a failure.
fn list_and_count(folder: &Path, layout: Layout, count: &mut u32) -> Result<Vec<Item>, Refusal> {
    let (mut items, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    files::trusted(folder)?;
    let root = folder.canonicalize().map_err(Refusal::unreadable(folder))?;
    while let Some(within) = pending.pop() {
        if within.components().count() > MAX_DEPTH {
            return Err(Refusal::TooLarge("32 levels of folders (is a link circular?)"));
        }
        for path in files::children(&folder.join(&within))? {
            let own_name = path.file_name().unwrap_or_default();
            let is_link = path.is_symlink();
            // A link that leads nowhere is never copied, so in a copy it is an error.
            let is_skipped_link = is_link && layout != Layout::AcpCopy && !path.exists();
            if layout.leaves_out(own_name) || is_skipped_link {
                continue;
            }
            *count += 1;
            layout.check_count(*count)?;
            let (name, metadata) = (within.join(own_name), files::trusted(&path)?);
            let link = is_link.then(|| layout.kept_link(&path, &root)).flatten();
            if metadata.is_dir() && link.is_none() {
                pending.push(name);
            } else if metadata.is_dir() || metadata.is_file() {
                items.push(Item { path, name, metadata, link });
            } else if layout == Layout::AcpCopy {
                return Err(Refusal::Changed);
            }
        }
    }
    Ok(items)
}

/// Text that changes whenever one of the items does.
pub(super) fn stamp(items: &[Item]) -> String {
    let mut hash = Sha256::new();
    for item in items {
        hash.update(item.name.as_os_str().as_encoded_bytes());
        let state = match &item.link {
            Some(target) => format!("{target:?}"),
            None => files::stamp(&item.metadata),
        };
        hash.update(format!("\0{state}\0"));
    }
    hex::encode(hash.finalize())
}

/// The bytes in all the files.
pub(super) fn size(items: &[Item]) -> u64 {
    items.iter().filter(|item| item.link.is_none()).map(|item| item.metadata.len()).sum()
}

/// The folders that a server polls. A large folder is listed less often, so that a `node_modules`
/// does not keep a processor busy.
#[derive(Default)]
pub(super) struct WatchedFolders(Mutex<HashMap<PathBuf, WatchedFolder>>);

#[derive(Default)]
struct WatchedFolder {
    /// The stamp of the last listing, or why that failed.
    last: Option<Result<String, Refusal>>,
    next_listing: Option<Instant>,
    /// When a change was first seen that `revision` does not count yet.
    changing_since: Option<Instant>,
    revision: u64,
}

impl WatchedFolders {
    /// A number that grows once the folder's files have changed and two listings in a row agree. A
    /// package manager that is still writing therefore causes no reload.
    pub fn revision(&self, folder: &Path, layout: Layout, now: Instant) -> u64 {
        let mut folders = self.0.lock();
        let watched = folders.entry(folder.to_owned()).or_default();
        if watched.next_listing.is_some_and(|due| now < due) {
            return watched.revision;
        }
        let mut count = 0;
        let listing = list_and_count(folder, layout, &mut count).map(|items| stamp(&items));
        watched.next_listing = Some(now + PAUSE_PER_THOUSAND_FILES * (count / 1000));
        let changed = watched.last.replace(listing.clone()).is_some_and(|last| last != listing);
        if changed {
            watched.changing_since.get_or_insert(now);
        }
        let is_due = |since: &mut Instant| !changed || now - *since >= MAX_SETTLING_TIME;
        if watched.changing_since.take_if(is_due).is_some() {
            watched.revision += 1;
        }
        watched.revision
    }
}
