//! Finds Git's repositories, hooks and settings. It reads files and never runs Git.

pub(super) mod config;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod index;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::paths::{entries, is_hidden, is_present, links_in, read_settings, real};
use super::{Access, Rules, User};

/// The entries of a Git directory that decide what Git runs. `commondir` says where Git looks for
/// the other three.
pub(super) const SETTINGS: [&str; 4] = ["config", "config.worktree", "hooks", "commondir"];

/// How many levels below a writable folder are searched for repositories.
const SEARCH_DEPTH: usize = 2;
/// Folders that are too large to search, and hold no repository of the user's.
const NOT_SEARCHED: [&str; 2] = ["node_modules", "target"];
/// How deep the name of a submodule can go, counted in slashes.
const MAX_MODULE_DEPTH: usize = 8;

/// The repository that a folder belongs to.
#[derive(Debug, PartialEq)]
pub(super) struct Enclosing {
    /// The folder that holds its `.git`.
    pub(super) worktree: PathBuf,
    /// The Git directory with its objects. It holds those of its linked worktrees too.
    pub(super) common_dir: PathBuf,
}

impl Enclosing {
    /// Anyone can write a `.git` file that names any folder. Such a file is therefore trusted only
    /// if the folder confirms it: a linked worktree's Git directory points back to the file, and a
    /// submodule's lies inside its parent's.
    pub(super) fn of(folder: &Path) -> Option<Self> {
        let worktree = folder.ancestors().find(|it| is_present(&it.join(".git")))?;
        let entry = worktree.join(".git");
        let dir = git_dir(&entry)?;
        let common_dir = if dir == entry {
            dir
        } else if read_path(&dir.join("gitdir"), "").is_some_and(|back| back == entry) {
            dir.parent().filter(|folder| folder.ends_with("worktrees"))?.parent()?.to_owned()
        } else {
            let parent = Self::of(worktree.parent()?)?.common_dir;
            let inside = dir.strip_prefix(parent).ok()?;
            inside.iter().any(|name| name == "modules").then(|| dir.clone())?
        };
        Some(Self { worktree: worktree.to_owned(), common_dir })
    }
}

/// The Git directory that a `.git` folder, link or file stands for.
fn git_dir(entry: &Path) -> Option<PathBuf> {
    let dir = if entry.is_dir() { real(entry) } else { read_path(entry, "gitdir:")? };
    dir.is_dir().then_some(dir)
}

/// The real path that a file names after `prefix`, from the file's own folder.
fn read_path(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_settings(file)?;
    Some(real(&file.with_file_name(text.strip_prefix(prefix)?.trim())))
}

/// The user's own Git settings, with the files that they name.
pub(super) fn user_settings(user: &User) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for folder in user.places("XDG_CONFIG_HOME", ".config") {
        found.extend(["git/ignore", "git/attributes"].map(|name| folder.join(name)));
    }
    for file in user_config_files(user) {
        let named = config::References::of(&file, user);
        let absolute = named.hook_folders.into_iter().filter(|path| path.is_absolute());
        found.extend(named.files.into_iter().chain(named.read_only).chain(absolute));
    }
    found
}

fn user_config_files(user: &User) -> impl Iterator<Item = PathBuf> {
    let shared = user.places("XDG_CONFIG_HOME", ".config").into_iter();
    let own = user.homes.first().map(|home| home.join(".gitconfig"));
    shared.map(|folder| folder.join("git/config")).chain(own)
}

/// The Git directories and settings in the places that a command can write to.
#[derive(Debug, Default)]
pub(super) struct Inventory {
    /// The Git directories.
    pub(super) dirs: BTreeSet<PathBuf>,
    /// The Git directories that another repository's index names.
    pub(super) embedded: BTreeSet<PathBuf>,
    /// Hooks and settings outside the Git directories: `.git` files, `core.hooksPath` and included
    /// files.
    pub(super) files: BTreeSet<PathBuf>,
    /// The worktree that the workspace belongs to.
    pub(super) enclosing: Option<PathBuf>,
}

impl Inventory {
    pub(super) fn scan(rules: &Rules, enclosing: Option<PathBuf>) -> Self {
        let roots = rules.with(Access::Write).filter(|root| !root.ends_with(".git"));
        let worktrees = roots.flat_map(|root| nearby_folders(root, rules)).chain(enclosing.clone());
        let user_settings: Vec<_> = user_config_files(&rules.user)
            .map(|file| config::References::of(&file, &rules.user))
            .collect();
        let mut inventory = Self { enclosing, ..Self::default() };
        user_settings.iter().for_each(|named| inventory.add_named(named, None));
        let is_worktree = |folder: &PathBuf| is_present(&folder.join(".git"));
        let mut waiting: Vec<_> = worktrees.filter(is_worktree).collect();
        let mut seen = BTreeSet::new();
        while let Some(worktree) = waiting.pop() {
            let entry = worktree.join(".git");
            if !seen.insert(real(&worktree)) {
                continue;
            }
            if entry.is_file() {
                inventory.files.insert(real(&entry));
            }
            if let Some(dir) = git_dir(&entry) {
                let named = index::embedded_repositories(&dir).into_iter();
                for inner in named.map(|path| worktree.join(path)).filter(is_worktree) {
                    inventory.embedded.extend(git_dir(&inner.join(".git")));
                    waiting.push(inner);
                }
                inventory.add_dir(dir, Some(&worktree), rules);
            }
            user_settings.iter().for_each(|named| inventory.add_named(named, Some(&worktree)));
        }
        // A hook is often a link to a script in the worktree.
        let hook_folders = inventory.dirs.iter().map(|dir| dir.join("hooks"));
        let hook_folders: Vec<_> = hook_folders.chain(inventory.files.clone()).collect();
        let links = hook_folders.iter().flat_map(|folder| links_in(folder));
        let links = links.chain(inventory.settings().filter(|path| path.is_symlink()));
        inventory.files.extend(links.map(|link| real(&link)).collect::<Vec<_>>());
        // `core.hooksPath` can be the whole worktree, which has to stay writable.
        inventory
            .files
            .retain(|file| rules.is_in_writable_place(file) && !rules.workspace.starts_with(file));
        inventory
    }

    /// The Git directories of the workspace's own repository, where a command can write to them.
    pub(super) fn own_dirs(&self) -> Vec<PathBuf> {
        let own = self.enclosing.as_ref().and_then(|worktree| git_dir(&worktree.join(".git")));
        let common = own.as_ref().and_then(|dir| read_path(&dir.join("commondir"), ""));
        own.into_iter().chain(common).filter(|dir| self.dirs.contains(dir)).collect()
    }

    /// The settings of other repositories and worktrees. They get no read-only mount, because a
    /// command could then not delete a clone that it has made. Changes to them are undone instead.
    pub(super) fn unmounted_settings(&self) -> BTreeSet<PathBuf> {
        let (own, entry) = (self.own_dirs(), self.enclosing.as_ref().map(|it| it.join(".git")));
        let others = self.dirs.iter().filter(|dir| !own.contains(dir));
        let pointers =
            self.files.iter().filter(|it| it.ends_with(".git") && Some(*it) != entry.as_ref());
        others
            .flat_map(|dir| SETTINGS.map(|name| dir.join(name)))
            .chain(pointers.cloned())
            .collect()
    }

    /// Every path that must not change, whether or not it exists.
    pub(super) fn settings(&self) -> impl Iterator<Item = PathBuf> {
        let inside = self.dirs.iter().flat_map(|dir| SETTINGS.map(|name| dir.join(name)));
        inside.chain(self.files.iter().cloned())
    }

    fn add_dir(&mut self, dir: PathBuf, worktree: Option<&Path>, rules: &Rules) {
        if !rules.is_in_writable_place(&dir) || is_inaccessible(&dir) {
            return;
        }
        let common_dir = read_path(&dir.join("commondir"), "").filter(|it| it.is_dir());
        let files =
            [common_dir.as_ref().unwrap_or(&dir).join("config"), dir.join("config.worktree")];
        for named in files.map(|file| config::References::of(&file, &rules.user)) {
            // A submodule's settings say where it is checked out, however deep that is.
            let stated = named.worktree.as_ref().map(|path| real(&dir.join(path)));
            self.files.extend(stated.iter().map(|it| it.join(".git")).filter(|it| it.is_file()));
            self.add_named(&named, worktree.or(stated.as_deref()));
        }
        if self.dirs.insert(dir.clone()) {
            let linked = subfolders(&dir.join("worktrees"));
            let modules = module_dirs(&dir.join("modules"), MAX_MODULE_DEPTH);
            for other in common_dir.into_iter().chain(linked).chain(modules) {
                self.add_dir(other, None, rules);
            }
        }
    }

    fn add_named(&mut self, named: &config::References, worktree: Option<&Path>) {
        self.files.extend(named.files.iter().map(|file| real(file)));
        for folder in &named.hook_folders {
            let from_worktree = worktree.map(|worktree| worktree.join(folder));
            let Some(folder) = from_worktree.or(folder.is_absolute().then(|| folder.clone()))
            else {
                continue;
            };
            // Husky points Git at `.husky/_`, whose scripts run those in the folder above.
            let above = folder.parent().filter(|_| folder.ends_with("_"));
            self.files.insert(real(above.unwrap_or(&folder)));
        }
    }
}

/// Whether a folder is another user's and cannot be entered. No command can change it either.
fn is_inaccessible(folder: &Path) -> bool {
    #[cfg(unix)]
    return !is_present(&folder.join("."))
        && folder.metadata().is_ok_and(|found| {
            std::os::unix::fs::MetadataExt::uid(&found) != rustix::process::geteuid().as_raw()
        });
    #[cfg(not(unix))]
    return folder.read_dir().is_err();
}

/// `root` and the folders near it, nearest first.
fn nearby_folders(root: &Path, rules: &Rules) -> Vec<PathBuf> {
    let mut found = vec![root.to_owned()];
    let mut level = 0..1;
    for _ in 0..SEARCH_DEPTH {
        let is_searched = |folder: &&PathBuf| {
            *folder == root
                || !is_hidden(folder) && !NOT_SEARCHED.iter().any(|name| folder.ends_with(name))
        };
        let parents = found[level.clone()].iter().filter(is_searched);
        let parents = parents.filter(|folder| rules.is_in_writable_place(folder));
        let next: Vec<_> = parents.flat_map(|folder| subfolders(folder)).collect();
        found.extend(next);
        level = level.end..found.len();
    }
    found
}

fn module_dirs(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let inside = |it: PathBuf| match it.join("HEAD").exists() {
        true => vec![it],
        false if depth > 0 => module_dirs(&it, depth - 1),
        false => Vec::new(),
    };
    subfolders(folder).flat_map(inside).collect()
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_real = !folder.is_symlink();
    entries(folder).filter(move |(_, kind)| is_real && kind.is_dir()).map(|(path, _)| path)
}
