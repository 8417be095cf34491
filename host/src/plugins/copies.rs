//! Private, content-addressed copies of installed plugins.
//!
//! ```text
//! lock              shared to take a copy into use, exclusive to add or remove one
//! <sha256>/lock     shared by every process that uses the copy
//! <sha256>/files/   the plugin
//! <sha256>/<kind>-<hash>   how starting it in a worker went, under one configuration
//! <sha256>/signed-<hash>   that one key has signed one kept package with these files
//! <sha256>.2/       another copy, made because the first was changed while it was in use
//! start-failed-<hash>      the hangs of a bundled plugin, which has no copy
//! <hash>.json       what one source path held when it was last hashed
//! ```

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::dependencies::library_name;
use super::discover::Source;
use super::listing::{Item, list, relative_link, size, stamp};
use super::pin::{self, Hashes};
use super::{Refusal, files};
use crate::system::home::create_private_dir;
use crate::system::transient::{is_disk_full, is_transient};

pub(super) const MAX_BYTES: u64 = 1 << 30;

/// The folder of copies.
pub(super) struct Copies {
    root: PathBuf,
    grew: AtomicBool,
}

/// A copy that no process removes while this value lives.
#[derive(Debug)]
pub(super) struct PrivateCopy {
    /// The library, or an ACP plugin's manifest.
    pub file: PathBuf,
    /// The hashes of the bytes in the copy.
    pub hashes: Hashes,
    /// The folder that is removed with it.
    pub folder: PathBuf,
    /// The other libraries in the copy, by their path within it, each with its SHA-256.
    bundled: Vec<(PathBuf, String)>,
    _lock: File,
}

impl PrivateCopy {
    /// A name that all copies of the same content share.
    pub fn content_name(&self) -> PathBuf {
        self.folder.with_extension("")
    }

    /// The libraries that the plugin's folder holds beside its own, each with its SHA-256.
    pub fn bundled_libraries(&self) -> impl Iterator<Item = (PathBuf, &str)> {
        self.bundled.iter().map(|(name, hash)| (self.folder.join("files").join(name), &**hash))
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    source: PathBuf,
    /// It is `None` if the source had changed so recently that another change might keep the same
    /// stamp.
    source_stamp: Option<String>,
    /// The name of the copy's folder.
    key: String,
    copy_stamp: String,
    hashes: Hashes,
    bundled: Vec<(PathBuf, String)>,
}

enum CopyError {
    Source(Refusal),
    Cache(io::Error),
}

impl From<Refusal> for CopyError {
    fn from(refusal: Refusal) -> Self {
        Self::Source(refusal)
    }
}

impl From<io::Error> for CopyError {
    fn from(error: io::Error) -> Self {
        Self::Cache(error)
    }
}

impl Copies {
    pub fn new(root: PathBuf) -> Self {
        Self { root, grew: AtomicBool::new(false) }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns a copy of the current content of `source`. `is_admitted` says whether a copied
    /// library or manifest is the admitted one. A cached copy that fails this test is made again.
    pub fn get(
        &self,
        id: &str,
        source: &Source,
        is_admitted: impl Fn(&Path) -> bool,
    ) -> Result<PrivateCopy, Refusal> {
        let now = SystemTime::now();
        let (name, items) = match &source.folder {
            Some(folder) => {
                (source.file.file_name().unwrap_or_default().into(), list(folder, source.layout)?)
            }
            // Named by its content alone, so that a renamed file finds the same copy.
            None => {
                let name = PathBuf::from(format!("{id}{}", std::env::consts::DLL_SUFFIX));
                let metadata = files::trusted(&source.file)?;
                (name.clone(), vec![Item { path: source.file.clone(), name, metadata, link: None }])
            }
        };
        if size(&items) > MAX_BYTES {
            return Err(Refusal::TooLarge("1 GiB"));
        }
        let fetch = || -> Result<PrivateCopy, CopyError> {
            create_private_dir(&self.root)?;
            files::trusted(&self.root)?;
            let lock = lock_file(&self.root)?;
            lock.lock_shared()?;
            if let Some(copy) =
                self.find_cached(source, &items, &name).filter(|copy| is_admitted(&copy.file))
            {
                return Ok(copy);
            }
            drop(lock);
            let lock = lock_file(&self.root)?;
            lock.lock()?;
            let copy = self.make(source, &items, &name, now)?;
            if is_admitted(&copy.file) { Ok(copy) } else { Err(Refusal::Changed.into()) }
        };
        fetch().map_err(|error| match error {
            CopyError::Source(refusal) => refusal,
            CopyError::Cache(error) => Refusal::CopyFailed {
                cache: self.root.clone(),
                cause: error.to_string(),
                transient: is_transient(&error),
                is_disk_full: is_disk_full(&error),
            },
        })
    }

    fn find_cached(&self, source: &Source, items: &[Item], name: &Path) -> Option<PrivateCopy> {
        let record = read_record(&self.record_path(source))?;
        let folder = self.root.join(&record.key);
        let unchanged = *record.source_stamp.as_ref()? == stamp(items)
            && record.copy_stamp == stamp(&list_copy(&folder, source).ok()?);
        unchanged.then(|| lock_copy(&folder, name, record).ok())?
    }

    /// Makes the copy. It hashes the bytes as it writes them, so the key and the pin describe
    /// exactly what gets loaded.
    fn make(
        &self,
        source: &Source,
        items: &[Item],
        name: &Path,
        listed_at: SystemTime,
    ) -> Result<PrivateCopy, CopyError> {
        self.grew.store(true, Ordering::Relaxed);
        let staging = tempfile::tempdir_in(&self.root)?;
        let (mut tree, mut hashes) = (Sha256::new(), Vec::new());
        for item in items {
            let (hash, executable) = copy_item(item, &staging.path().join("files"))?;
            tree.update(item.name.as_os_str().as_encoded_bytes());
            tree.update(format!("\0{hash} {executable}\0"));
            hashes.push((item.name.as_path(), hash));
        }
        let library = hashes.iter().find(|(file, _)| *file == name).ok_or(Refusal::Changed)?;
        let library = library.1.clone();
        let (key, pin) = match source.folder {
            Some(_) => (hex::encode(tree.finalize()), pin::of_folder(&hashes)),
            None => (library.clone(), library.clone()),
        };

        // The stamp comes from the listing that was compared. A second listing could include a file
        // that a running program has added since.
        let intact = |folder: PathBuf| {
            let held = list_copy(&folder, source).ok().filter(|held| matches(held, &hashes))?;
            Some((folder, held))
        };
        let mut earlier = files::children(&self.root)?;
        earlier.retain(|path| path.file_stem().is_some_and(|stem| *stem == *key));
        let (folder, held) = match earlier.into_iter().find_map(intact) {
            Some(found) => found,
            None => {
                let folder = self.vacate(&key)?;
                fs::rename(staging.path(), &folder)?;
                let held = list_copy(&folder, source)?;
                (folder, held)
            }
        };
        let has_reliable_stamp =
            items.iter().all(|item| files::has_reliable_stamp(&item.metadata, listed_at));
        let bundled =
            hashes.iter().filter(|(file, _)| *file != name && library_name(file).is_some());
        let record = Record {
            source: source.root().to_owned(),
            source_stamp: has_reliable_stamp.then(|| stamp(items)),
            key: folder.file_name().unwrap_or_default().display().to_string(),
            copy_stamp: stamp(&held),
            hashes: Hashes { library, pin },
            bundled: bundled.map(|(file, hash)| (file.to_path_buf(), hash.clone())).collect(),
        };
        // A record that is missing or torn only costs another hashing.
        if let Ok(json) = serde_json::to_vec(&record) {
            fs::write(self.record_path(source), json).ok();
        }
        Ok(lock_copy(&folder, name, record)?)
    }

    /// Returns a free path for a copy with this key. It may remove a copy that no process uses.
    fn vacate(&self, key: &str) -> io::Result<PathBuf> {
        let (mut folder, mut number) = (self.root.join(key), 1);
        while is_in_use(&folder) {
            number += 1;
            folder.set_extension(number.to_string());
        }
        if folder.symlink_metadata().is_ok() {
            remove(&folder)?;
        }
        Ok(folder)
    }

    fn record_path(&self, source: &Source) -> PathBuf {
        let hash = Sha256::digest(source.root().as_os_str().as_encoded_bytes());
        self.root.join(hex::encode(hash)).with_extension("json")
    }

    /// Prunes if a copy was made since the last time, so that an ordinary start pays nothing.
    pub fn prune_if_grown(&self) {
        if self.grew.swap(false, Ordering::Relaxed) {
            self.prune();
        }
    }

    /// Removes the copies that no process uses and that belong to no installed file. A copy that
    /// cannot be removed now is left for the next time.
    pub fn prune(&self) {
        let Some(_lock) = lock_file(&self.root).ok().filter(|lock| lock.try_lock().is_ok()) else {
            return;
        };
        let paths = files::children(&self.root).unwrap_or_default();
        let mut wanted = HashSet::from([self.root.join("lock")]);
        for path in paths.iter().filter(|path| path.extension().is_some_and(|ext| ext == "json")) {
            if let Some(record) = read_record(path).filter(|record| record.source.exists()) {
                wanted.extend([path.clone(), self.root.join(record.key)]);
            }
        }
        for path in paths.iter().filter(|path| !wanted.contains(*path)) {
            if !is_in_use(path) {
                remove(path).ok();
            }
        }
    }
}

/// Copies one item into the folder `root`. It returns the item's hash, and whether it is executable.
fn copy_item(item: &Item, root: &Path) -> Result<(String, bool), CopyError> {
    let path = root.join(&item.name);
    create_private_dir(path.parent().unwrap_or(root))?;
    if let Some(target) = &item.link {
        // An empty folder has no item of its own, and the link must still lead somewhere.
        if item.metadata.is_dir() {
            create_private_dir(&root.join(target))?;
        }
        files::link(&relative_link(&item.name, target), &path)?;
        return Ok((pin::of_link(target), false));
    }
    let (file, metadata) = files::open(&item.path)?;
    files::check(&item.path, &metadata)?;
    let mut copy = File::create_new(&path)?;
    let hash = copy_and_hash((&file).take(item.metadata.len()), &mut copy)?;
    if files::stamp(&file.metadata()?) != files::stamp(&item.metadata) {
        return Err(Refusal::Changed.into());
    }
    Ok((hash, files::make_read_only(&copy, &metadata)?))
}

/// Every item of the copy in `folder`, which was made from `source`.
fn list_copy(folder: &Path, source: &Source) -> Result<Vec<Item>, Refusal> {
    list(&folder.join("files"), source.layout.of_copy())
}

/// Whether the items are exactly those with these names and hashes.
fn matches(items: &[Item], hashes: &[(&Path, String)]) -> bool {
    let same = |(item, (name, hash)): (&Item, &(&Path, String))| {
        item.name == *name && hash_of(item).as_ref() == Some(hash)
    };
    items.len() == hashes.len() && items.iter().zip(hashes).all(same)
}

/// The pin of what `source` holds now, if that is small enough to be a plugin.
pub(super) fn pin_of(source: &Source) -> Option<String> {
    let Some(folder) = &source.folder else { return sha256(&source.file) };
    let items = list(folder, source.layout).ok().filter(|items| size(items) <= MAX_BYTES)?;
    let hashes = items.iter().map(|item| Some((item.name.as_path(), hash_of(item)?)));
    Some(pin::of_folder(&hashes.collect::<Option<Vec<_>>>()?))
}

fn hash_of(item: &Item) -> Option<String> {
    item.link.as_deref().map(pin::of_link).or_else(|| sha256(&item.path))
}

/// The SHA-256 of a file that is small enough to be a plugin.
fn sha256(path: &Path) -> Option<String> {
    let (file, _) = files::open(path).ok().filter(|(_, metadata)| metadata.len() <= MAX_BYTES)?;
    copy_and_hash(file, &mut io::sink()).ok()
}

/// Copies the bytes and returns their SHA-256.
pub(super) fn copy_and_hash(mut from: impl Read, to: &mut impl Write) -> io::Result<String> {
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 64 * 1024]);
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return Ok(hex::encode(hash.finalize()));
        }
        hash.update(&buffer[..length]);
        to.write_all(&buffer[..length])?;
    }
}

fn lock_copy(folder: &Path, name: &Path, record: Record) -> io::Result<PrivateCopy> {
    let lock = lock_file(folder)?;
    lock.lock_shared()?;
    Ok(PrivateCopy {
        file: folder.join("files").join(name),
        hashes: record.hashes,
        bundled: record.bundled,
        folder: folder.to_owned(),
        _lock: lock,
    })
}

/// Whether a process uses the copy in `folder`. The caller holds the exclusive lock of all copies.
fn is_in_use(folder: &Path) -> bool {
    match File::options().read(true).write(true).open(folder.join("lock")) {
        Ok(lock) => lock.try_lock().is_err(),
        Err(error) => is_transient(&error) && folder.exists(),
    }
}

fn lock_file(folder: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(folder.join("lock"))
}

fn read_record(path: &Path) -> Option<Record> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}
