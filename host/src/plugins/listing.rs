//! Which files of a folder belong to its plugin.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{Refusal, files};

const MAX_DEPTH: usize = 32;

/// What development tools keep in a project's folder. `.lock` is uv's, and everyone can write to it.
const TOOL_FILES: [&str; 6] =
    [".git", ".lock", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"];

/// The usual name of a Python virtual environment.
pub(super) const VENV: &str = ".venv";

/// How long a watcher reuses a folder's stamp for each full thousand of its files.
const REUSE_PER_THOUSAND_FILES: Duration = Duration::from_millis(250);

/// The kind of a folder, which decides how it is listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// A library with its files. Every link is followed.
    Library,
    /// An ACP plugin as its author keeps it. A link that stays within the folder remains a link,
    /// because Node finds a package's dependencies from where the package really is.
    Acp { uses_venv: bool },
    /// The private copy of an ACP plugin. Nothing is left out, so any added file is noticed.
    AcpCopy,
}

impl Layout {
    /// The layout of such a folder's private copy.
    pub fn of_copy(self) -> Self {
        if self == Self::Library { self } else { Self::AcpCopy }
    }

    fn leaves_out(self, name: &OsStr) -> bool {
        match self {
            Self::Library => name == ".git",
            Self::Acp { uses_venv } => {
                TOOL_FILES.iter().any(|it| name == *it) || name == VENV && !uses_venv
            }
            Self::AcpCopy => false,
        }
    }

    fn check_count(self, count: usize) -> Result<(), Refusal> {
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

/// Every file and kept link below `folder`, in a fixed order.
pub(super) fn list(folder: &Path, layout: Layout) -> Result<Vec<Item>, Refusal> {
    let (mut items, mut pending, mut count) = (Vec::new(), vec![PathBuf::new()], 0);
    files::trusted(folder)?;
    let root = folder.canonicalize().map_err(Refusal::unreadable(folder))?;
    while let Some(within) = pending.pop() {
        if within.components().count() > MAX_DEPTH {
            return Err(Refusal::TooLarge("32 levels of folders (is a link circular?)"));
        }
        for path in files::children(&folder.join(&within))? {
            let own_name = path.file_name().unwrap_or_default();
            let is_link = path.is_symlink();
            if layout.leaves_out(own_name) || is_link && !path.exists() {
                continue;
            }
            count += 1;
            layout.check_count(count)?;
            let (name, metadata) = (within.join(own_name), files::trusted(&path)?);
            let link = is_link.then(|| layout.kept_link(&path, &root)).flatten();
            if metadata.is_dir() && link.is_none() {
                pending.push(name);
            } else if metadata.is_dir() || metadata.is_file() {
                items.push(Item { path, name, metadata, link });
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

/// The stamps of folders that a server polls. A large folder is listed less often, so that a
/// `node_modules` does not keep a processor busy.
#[derive(Default)]
pub(super) struct WatchedFolders(Mutex<HashMap<PathBuf, RecentStamp>>);

struct RecentStamp {
    stamp: String,
    reuse_until: Instant,
}

impl WatchedFolders {
    /// Text that changes soon after any file of the folder does.
    pub fn stamp(&self, folder: &Path, layout: Layout) -> Option<String> {
        let mut recent = self.0.lock();
        if let Some(known) = recent.get(folder).filter(|it| Instant::now() < it.reuse_until) {
            return Some(known.stamp.clone());
        }
        let items = list(folder, layout).ok()?;
        let reuse_until = Instant::now() + REUSE_PER_THOUSAND_FILES * (items.len() / 1000) as u32;
        let stamp = stamp(&items);
        recent.insert(folder.to_owned(), RecentStamp { stamp: stamp.clone(), reuse_until });
        Some(stamp)
    }
}
