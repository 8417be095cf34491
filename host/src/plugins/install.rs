//! Changes which plugins are installed and enabled. A change that fails is undone.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jiff::Timestamp;
use semver::Version;
use serde::Serialize;
use serde_json::json;
use tempfile::TempDir;

use super::abi::threads::for_each_in_parallel;
use super::library::Os;
use super::packages::{Lock, Locked, Package, PackageError, Provenance, Purpose, Shelf};
use super::plugin::Plugin;
use super::{Bundled, Plugins, Refusal, Snapshot, admit, copies, discover, files, manifest};
use crate::config::edit::{self, EditError};
use crate::config::{Loaded, PluginsConfig, fold_id, key_path};
use crate::system::home::{Home, create_private_dir};
use crate::system::transient::is_disk_full;
use crate::types::{ErrorCode, into_error};

/// How many files are written at once. Their waits for the disk then overlap, which matters for the
/// thousands of files in a `node_modules`.
const MAX_PARALLEL_COPIES: usize = 16;

/// Why nothing was changed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ChangeError {
    #[error("there is no plugin {0:?}; `tackroom plugins list` shows them all")]
    NotFound(String),
    #[error(
        "the plugin {id:?} is {place}, and `remove` deletes from the home's plugin folder alone; \
         run `tackroom plugins disable {id}`"
    )]
    NotInstalled { id: String, place: String },
    #[error("nothing was changed, because the host would refuse the plugin {id:?}: {refusal}")]
    WouldBeRefused { id: String, refusal: Box<Refusal> },
    #[error(
        "nothing was changed, because that would delete {}, which holds {holds}; move the folder \
         out of the plugin folder first",
        folder.display()
    )]
    WouldDelete { folder: PathBuf, holds: &'static str },
    #[error("cannot change {}: {cause}", folder.display())]
    Io { folder: PathBuf, cause: io::Error },
    #[error(transparent)]
    Config(#[from] EditError),
    #[error(transparent)]
    Package(#[from] PackageError),
}

into_error!(ChangeError);

impl ChangeError {
    fn refused(id: &str) -> impl Fn(Refusal) -> Self + Copy {
        move |refusal| Self::WouldBeRefused { id: id.to_owned(), refusal: Box::new(refusal) }
    }

    /// The stable code for programs.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::NotFound(_) => ErrorCode::PluginNotFound,
            Self::NotInstalled { .. } => ErrorCode::PluginNotInstalled,
            Self::WouldBeRefused { refusal, .. } => refusal.code(),
            Self::Io { cause, .. } if is_disk_full(cause) => ErrorCode::DiskFull,
            Self::Package(error) => error.code(),
            Self::WouldDelete { .. } | Self::Io { .. } => ErrorCode::InstallFailure,
            Self::Config(error) => error.code(),
        }
    }
}

/// A file or folder in the plugin folder.
#[derive(Debug, Serialize)]
pub struct Installed {
    /// The plugin's id.
    pub id: String,
    /// Its version, if its manifest gives one.
    pub version: Option<Version>,
    /// The path of the file or folder.
    pub file: String,
    #[serde(skip)]
    path: PathBuf,
}

impl Installed {
    fn new(id: &str, version: Option<Version>, path: PathBuf) -> Self {
        Self { id: id.to_owned(), version, file: path.display().to_string(), path }
    }

    /// Refuses to delete a Git checkout, or a folder that holds `origin`, the real path of the
    /// plugin that is being installed. Deleting a link loses nothing.
    fn check_deletable(&self, origin: Option<&Path>) -> Result<(), ChangeError> {
        let real = self.path.canonicalize().ok();
        let holds = if self.path.is_symlink() {
            return Ok(());
        } else if self.path.join(".git").symlink_metadata().is_ok() {
            "a `.git`"
        } else if origin.zip(real).is_some_and(|(origin, real)| origin.starts_with(real)) {
            "the files to install"
        } else {
            return Ok(());
        };
        Err(ChangeError::WouldDelete { folder: self.path.clone(), holds })
    }
}

/// What an installation did to the plugin folder.
pub enum Outcome {
    /// The plugin was copied there, in place of these.
    Copied { replaced: Vec<Installed> },
    /// The plugin's own path is the installed one, so nothing was changed.
    Unchanged,
}

/// An upgrade must not swap a plugin that works for one that this configuration refuses.
fn check_entry(new: &Snapshot, loaded: &Loaded) -> Result<(), ChangeError> {
    let id = &new.manifest.id;
    let refused = ChangeError::refused(id);
    let Some(entry) = loaded.config.plugins.entries.get(id) else { return Ok(()) };
    new.hashes.check(entry.sha256.as_deref()).map_err(refused)?;
    let config = entry.config.clone().filter(|config| !config.is_null());
    if config.is_some() || entry.enabled == Some(true) {
        new.manifest.check_config(&config.unwrap_or(json!({}))).map_err(refused)?;
    }
    Ok(())
}

impl Plugins {
    /// Puts a plugin in the home's folder. It returns the installed plugin, and what was done.
    pub fn install(
        &self,
        new: &Snapshot,
        provenance: &Provenance,
        loaded: &Loaded,
    ) -> Result<(Installed, Outcome), ChangeError> {
        let (id, folder) = (&new.manifest.id, self.home.plugins());
        let refused = ChangeError::refused(id);
        provenance.check(new)?;
        self.check_may_install(provenance.package())?;
        check_entry(new, loaded)?;
        let failed = |cause| ChangeError::Io { folder: folder.clone(), cause };
        let mut change = Change::begin(&self.home).map_err(failed)?;
        files::trusted(&folder).map_err(refused)?;
        let installed = |path| Installed::new(id, Some(new.manifest.version.clone()), path);
        let (old, origin) = (installed_as(id, &folder), new.origin.canonicalize().ok());
        let is_origin =
            |old: &&Installed| origin.is_some() && old.path.canonicalize().ok() == origin;
        let (mut lock, shelf) = (Lock::read(&self.home)?, Shelf::of(&self.home, id));
        let locked = provenance.locked().cloned().unwrap_or_else(|| Locked::unpackaged(new));
        if let Some(Installed { path, .. }) = old.iter().find(is_origin) {
            if copies::pin_of(&discover::one(path).source).as_ref() != Some(&new.hashes.pin) {
                return Err(refused(Refusal::Changed));
            }
            if lock.plugins.get(id).and_then(Locked::pin) != locked.pin() {
                lock.plugins.insert(id.clone(), locked);
                lock.stage(&self.home)?.commit()?;
            }
            return Ok((installed(path.clone()), Outcome::Unchanged));
        }
        let is_older = |old: &Installed| old.version.as_ref() < Some(&locked.version);
        let is_update = provenance.package().is_some_and(|it| it.purpose == Purpose::Update);
        if is_update && (old.is_empty() || !old.iter().all(is_older)) {
            return Err(PackageError::NoUpdate { id: id.clone(), version: locked.version }.into());
        }
        old.iter().try_for_each(|old| old.check_deletable(origin.as_deref()))?;
        let prepared = shelf.prepare(provenance)?;
        lock.plugins.insert(id.clone(), locked);
        let lock = lock.stage(&self.home)?;
        let target = change.install(new, &old).map_err(failed)?;
        lock.commit()?;
        shelf.finish(provenance, prepared);
        change.commit();
        Ok((installed(target), Outcome::Copied { replaced: old }))
    }

    /// The refusals of [`install`](Self::install) that can be known beforehand.
    pub fn check_fits(&self, new: &Snapshot, loaded: &Loaded) -> Result<(), ChangeError> {
        check_entry(new, loaded)?;
        let old = installed_as(&new.manifest.id, &self.home.plugins());
        old.iter().try_for_each(|old| old.check_deletable(None))
    }

    /// Deletes a plugin from the home's folder. Its `config` and its data stay.
    pub fn remove(
        &self,
        id: &str,
        loaded: &Loaded,
        bundled: &[Bundled],
    ) -> Result<Vec<Installed>, ChangeError> {
        let (id, folder) = (fold_id(id), self.home.plugins());
        let old = installed_as(&id, &folder);
        old.iter().try_for_each(|old| old.check_deletable(None))?;
        if old.is_empty() {
            let place = match self.named(&id)?.file() {
                Some(file) => format!("at {}", file.display()),
                None => "bundled".to_owned(),
            };
            return Err(ChangeError::NotInstalled { id, place });
        }
        let failed = |cause| ChangeError::Io { folder: folder.clone(), cause };
        let mut change = Change::begin(&self.home).map_err(failed)?;
        let mut lock = Lock::read(&self.home)?;
        let lock = lock.plugins.remove(&id).map(|_| lock.stage(&self.home)).transpose()?;
        let removed = change.move_to_staging(&id, None).map_err(failed)?;

        let is_it = |text| manifest::identity(text).0.as_ref() == Some(&id);
        let elsewhere = |plugin: &Plugin| plugin.file().is_some_and(|it| !it.starts_with(&folder));
        let has_file = self.plugins.iter().any(|it| it.id.as_ref() == Some(&id) && elsewhere(it));
        let remains = has_file || bundled.iter().any(|it| is_it(it.plugin.manifest()));
        // Without the plugin, `enabled: true` would fail every turn, and a pin would refuse a
        // bundled plugin with the same id.
        if let Some(entry) = loaded.config.plugins.entries.get(&id) {
            let required = entry.enabled == Some(true);
            edit::update(loaded.file(), |document| {
                let key = key_path!("plugins", "entries", &id);
                if required && !remains {
                    document.remove(&key.join("enabled"))?;
                }
                if !has_file {
                    document.remove(&key.join("sha256"))?;
                }
                Ok(())
            })?;
        }
        lock.into_iter().try_for_each(|lock| lock.commit())?;
        Shelf::of(&self.home, &id).clear();
        change.commit();
        Ok(removed)
    }

    /// Refuses what could not load, because it lacks a signature that the configuration requires.
    /// `package` is `None` for a library or a folder.
    pub fn check_may_install(&self, package: Option<&Package>) -> Result<(), PackageError> {
        match &self.signers {
            Some(signers) if !package.is_some_and(|it| signers.accepts(it)) => {
                Err(PackageError::Unsigned)
            }
            _ => Ok(()),
        }
    }

    /// What the home's folder holds, each with its pin if its files can be read.
    pub fn installed(&self) -> Vec<(Installed, Option<String>)> {
        let pinned = |it: Installed| {
            let pin = copies::pin_of(&discover::one(&it.path).source);
            (it, pin)
        };
        all_installed(&self.home.plugins()).into_iter().map(pinned).collect()
    }

    /// Moves every plugin whose id is not in the lock into a new hidden folder within the
    /// home's folder. Nothing is deleted, because such a plugin may have no other copy.
    pub fn set_aside_unlisted(&self) -> Result<Vec<Installed>, ChangeError> {
        let folder = self.home.plugins();
        let failed = |cause| ChangeError::Io { folder: folder.clone(), cause };
        let mut change = Change::begin(&self.home).map_err(failed)?;
        let (lock, mut unlisted) = (Lock::read(&self.home)?, all_installed(&folder));
        unlisted.retain(|it| !lock.plugins.contains_key(&it.id));
        // Discovery skips it for its leading dot.
        let aside =
            folder.join(format!(".removed-{}", Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f")));
        for plugin in &mut unlisted {
            let target = aside.join(plugin.path.file_name().unwrap_or_default());
            create_private_dir(&aside).map_err(failed)?;
            change.rename(plugin.path.clone(), target.clone()).map_err(failed)?;
            *plugin = Installed::new(&plugin.id, plugin.version.take(), target);
        }
        change.commit();
        Ok(unlisted)
    }

    /// Sets `plugins.entries.<id>.enabled`, and returns the normalized id.
    pub fn set_enabled(&self, id: &str, on: bool, loaded: &Loaded) -> Result<String, ChangeError> {
        let id = fold_id(id);
        // Disabling is also the remedy for an enabled plugin that has gone missing.
        if on || !loaded.config.plugins.entries.contains_key(&id) {
            // A file without an id cannot be named in an entry.
            if self.named(&id)?.id.is_none() || on {
                self.check_runs(&id)?;
            }
        }
        let key = key_path!("plugins", "entries", &id, "enabled");
        edit::update(loaded.file(), |document| document.set(&key, &json!(on)))?;
        Ok(id)
    }

    /// Fails if the plugin is known not to run, unless the configuration asks for that.
    pub fn check_runs(&self, id: &str) -> Result<(), ChangeError> {
        let plugin = self.named(id)?;
        let broken = plugin.refusal().filter(|it| plugin.id.is_none() || !it.is_chosen());
        broken.cloned().map(ChangeError::refused(id)).map_or(Ok(()), Err)
    }

    /// Why the host would refuse the plugin that is now installed in the home's folder under this
    /// id.
    pub fn obstacle(
        &self,
        config: &PluginsConfig,
        id: &str,
        bundled: &[Bundled],
    ) -> Option<Refusal> {
        let folder = self.home.plugins();
        let all = admit::admit(config, discover::discover(&folder, &self.named), bundled);
        let installed = |plugin: &Plugin| plugin.file().is_some_and(|it| it.starts_with(&folder));
        all.into_iter().find(|it| it.id.as_deref() == Some(id) && installed(it))?.admission.err()
    }

    fn named(&self, id: &str) -> Result<&Plugin, ChangeError> {
        let plugin = self.plugins.iter().find(|plugin| fold_id(&plugin.label()) == id);
        plugin.ok_or_else(|| ChangeError::NotFound(id.to_owned()))
    }
}

/// The plugins in `folder` that have this id. A file without an id matches by its name, as in
/// `plugins list`.
fn installed_as(id: &str, folder: &Path) -> Vec<Installed> {
    all_installed(folder).into_iter().filter(|it| it.id == id).collect()
}

fn all_installed(folder: &Path) -> Vec<Installed> {
    let identify = |found: discover::Found| {
        let text = found.content.map(|content| content.text()).unwrap_or_default();
        let (own, version) = manifest::identity(&text);
        let root = found.source.root();
        let id = own.unwrap_or_else(|| fold_id(&found.source.name()));
        (root != folder).then(|| Installed::new(&id, version, root.to_owned()))
    };
    // Read each path separately, because discovery would report only one of several links to a
    // file.
    let visible =
        |path: &PathBuf| is_visible(path) && (path.is_dir() || Os::of_name(path).is_some());
    let paths = files::children(folder).unwrap_or_default().into_iter().filter(visible);
    paths.map(|path| discover::one(&path)).filter_map(identify).collect()
}

fn is_visible(path: &Path) -> bool {
    path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
}

/// Renames in the plugin folder, which are undone unless they are committed.
struct Change {
    folder: PathBuf,
    /// A folder inside the plugin folder, so that renames work. Discovery skips it for its leading
    /// dot.
    staging: TempDir,
    done: Vec<Step>,
    _lock: File,
}

enum Step {
    Moved(PathBuf, PathBuf),
    Swapped(PathBuf, PathBuf),
}

impl Change {
    fn begin(home: &Home) -> io::Result<Self> {
        let folder = &home.plugins();
        create_private_dir(folder)?;
        create_private_dir(&home.packages())?;
        // No id begins with a dot.
        let lock = File::create(home.packages().join(".changing"))?;
        lock.lock()?;
        let staging = TempDir::with_prefix_in(".change-", folder)?;
        Ok(Self { folder: folder.to_owned(), staging, done: Vec::new(), _lock: lock })
    }

    /// Puts the new version in place before it removes an old one, so that a host always finds one.
    fn install(&mut self, new: &Snapshot, old: &[Installed]) -> io::Result<PathBuf> {
        let (id, staged) = (&new.manifest.id, self.staging.path().join("new"));
        copy(new.file.parent().filter(|_| new.is_folder).unwrap_or(&new.file), &staged)?;

        let suffix = if new.is_folder { "" } else { std::env::consts::DLL_SUFFIX };
        let own = new.origin.file_name().map(|name| self.folder.join(name));
        let own = own.filter(|it| is_visible(it) && (new.is_folder || Os::of_name(it).is_some()));
        let numbered = (2..).map(|number| format!("{id}-{number}{suffix}"));
        let made_up = [format!("{id}{suffix}")].into_iter().chain(numbered);
        let is_old = |path: &PathBuf| old.iter().any(|old| old.path == *path);
        let target = (own.into_iter().chain(made_up.map(|name| self.folder.join(name))))
            .find(|path| is_old(path) || path.symlink_metadata().is_err())
            .expect("the names have no end");

        if is_old(&target) {
            swap(&staged, &target)?;
            self.done.push(Step::Swapped(staged, target.clone()));
        } else {
            self.rename(staged, target.clone())?;
        }
        self.move_to_staging(id, Some(&target))?;
        Ok(target)
    }

    /// Moves every plugin with this id to the staging folder, except `keep`.
    fn move_to_staging(&mut self, id: &str, keep: Option<&Path>) -> io::Result<Vec<Installed>> {
        let mut all = installed_as(id, &self.folder);
        all.retain(|old| Some(old.path.as_path()) != keep);
        for (index, old) in all.iter().enumerate() {
            self.rename(old.path.clone(), self.staging.path().join(format!("old-{index}")))?;
        }
        Ok(all)
    }

    fn rename(&mut self, from: PathBuf, to: PathBuf) -> io::Result<()> {
        fs::rename(&from, &to).map(|()| self.done.push(Step::Moved(from, to)))
    }

    fn commit(mut self) {
        self.done.clear();
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        while let Some(step) = self.done.pop() {
            let undone = match step {
                Step::Moved(from, to) => fs::rename(to, from),
                Step::Swapped(one, other) => swap(&one, &other),
            };
            if let Err(error) = undone {
                self.staging.disable_cleanup(true);
                let kept = self.staging.path().display();
                tracing::error!(target: "plugins", %error, %kept, "cannot put a plugin back");
            }
        }
    }
}

/// Exchanges two paths, in one step where the file system can.
fn swap(staged: &Path, target: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, staged, CWD, target, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
    }
    // Keep the old version beside the target. If it cannot be moved back, it then survives the
    // removal of the staging folder.
    let mut name = std::ffi::OsString::from(".old-");
    name.push(target.file_name().unwrap_or_default());
    let between = target.with_file_name(name);
    fs::rename(target, &between)?;
    fs::rename(staged, target).inspect_err(|_| drop(fs::rename(&between, target)))?;
    fs::rename(between, staged)
}

/// Copies a snapshot, and waits until its files are on the disk.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let mut files = Vec::new();
    copy_folders_and_links(from, to, &mut files)?;
    let failure = OnceLock::new();
    for_each_in_parallel(&files, MAX_PARALLEL_COPIES, |(from, to)| {
        if let Err(error) = copy_file(from, to) {
            failure.get_or_init(|| error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Copies all but the regular files, whose old and new paths it adds to `files`. The links of a
/// snapshot are relative and stay within it.
fn copy_folders_and_links(
    from: &Path,
    to: &Path,
    files: &mut Vec<(PathBuf, PathBuf)>,
) -> io::Result<()> {
    if from.is_symlink() {
        files::link(&fs::read_link(from)?, to)?;
    } else if from.is_dir() {
        create_private_dir(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            copy_folders_and_links(&entry.path(), &to.join(entry.file_name()), files)?;
        }
    } else {
        files.push((from.to_owned(), to.to_owned()));
    }
    Ok(())
}

fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let (mut source, mut options) = (File::open(from)?, File::options());
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
        options.mode(source.metadata()?.mode() & 0o700 | 0o200);
    }
    let mut file = options.write(true).create_new(true).open(to)?;
    io::copy(&mut source, &mut file)?;
    file.sync_all()
}
