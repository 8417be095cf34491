//! Decides what may be done with each path.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tackroom_plugin_api::SandboxMode;

use super::paths::{self, TreeCover, entries, is_hidden, is_present, links_in, real};
use super::{User, git, toolchains};
use crate::config::SandboxSettings;

/// Hidden folders whose entries are often links into a visible folder of dotfiles.
const LINKED_SETTINGS: [&str; 6] = [".config", ".ssh", ".aws", ".gnupg", ".kube", ".docker"];
/// A hidden link into one of these, such as `~/.bash_history` to `/dev/null`, leads to no secret.
const SYSTEM_TREES: &str = "/dev /proc /sys /usr /etc /nix /bin /sbin /lib /lib64";
/// Nor does a link to one of these folders as a whole, which many programs share.
const SHARED_FOLDERS: &str = "/tmp /var /var/tmp /run /opt /mnt /media /srv";
/// What programs need beside the system's trees and `/tmp`.
const PROGRAM_FOLDERS: &str = "/lib32 /libx32 /opt /snap /gnu /run";
/// What lies in those and holds people's data.
const DATA_FOLDERS: &str = "/run/user /run/media /run/secrets /run/credentials";

/// What may be done with a path and with all below it that has no rule of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// No access, because it is one of Tackroom's own files.
    Protected,
    /// No access, because it may hold the user's credentials.
    Hidden,
    /// The real folder is closed. A command gets an empty one of its own in its place.
    Private,
    /// It may be read.
    Read,
    /// It may be read. What a command writes there is gone when the command ends.
    Cache,
    /// It may be read. It lies in a writable place, but Git runs it or takes settings from it.
    GitSetting,
    /// It may be read and changed.
    Write,
}

impl Access {
    /// Whether the real content may be read.
    pub fn is_readable(self) -> bool {
        !matches!(self, Self::Protected | Self::Hidden | Self::Private)
    }
}

/// What the rules are made from. Creating this value touches no file.
#[derive(Debug)]
pub struct RuleInputs {
    /// The folder that the agent works in.
    pub workspace: PathBuf,
    /// The agent's `sandbox`.
    pub settings: SandboxSettings,
    /// Tackroom's home. It is protected, except for a workspace that has a folder of its own there.
    pub tackroom_home: PathBuf,
    /// Tackroom's other files.
    pub protected: Vec<PathBuf>,
    /// `None` stands for the user who runs this process.
    pub user: Option<Arc<User>>,
}

impl RuleInputs {
    /// The real places that `readable` and `writable` name.
    fn named_places(&self) -> Vec<PathBuf> {
        self.settings.readable.iter().chain(&self.settings.writable).map(|it| real(it)).collect()
    }
}

/// The rules for the file system as it is at one moment. All paths are real paths.
#[derive(Debug)]
pub struct Rules {
    /// The workspace.
    pub workspace: PathBuf,
    /// The most specific rule applies. A path that no rule covers may be read.
    pub(super) by_path: BTreeMap<PathBuf, Access>,
    /// The folders whose hidden entries are closed, also those that do not exist yet.
    pub(super) homes: Vec<PathBuf>,
    /// The links that lead to an open path. They must stay visible inside a closed folder.
    pub(super) open_links: BTreeSet<PathBuf>,
    /// The links that lead to Tackroom's files. By replacing one, a command could choose what
    /// Tackroom loads next.
    pub(super) protected_links: BTreeSet<PathBuf>,
    /// The repositories that a command can write to.
    pub(super) git: git::Inventory,
    pub(super) tackroom_home: PathBuf,
    pub(super) user: Arc<User>,
}

impl Rules {
    /// The rules for a command, which can go anywhere.
    pub fn for_commands(inputs: &RuleInputs) -> Self {
        let mut rules = Self::new(inputs);
        if inputs.settings.mode != SandboxMode::Off {
            rules.by_path.entry(real(Path::new("/tmp"))).or_insert(Access::Private);
            if inputs.settings.reads_only_system {
                rules.close_all_but_system();
            }
            rules.close_homes(inputs);
            rules.open_exceptions(inputs);
            rules.add_git(inputs);
        }
        rules.protect(inputs);
        rules
    }

    /// The same rules, but valid only for paths in the workspace. They are quicker to make.
    pub fn for_workspace(inputs: &RuleInputs) -> Self {
        let mut rules = Self::without_git(inputs);
        if inputs.settings.mode != SandboxMode::Off {
            rules.add_git(inputs);
        }
        rules.protect(inputs);
        rules
    }

    /// Quicker still, and valid only for reading in the workspace. Git's settings may be read.
    pub fn for_reading(inputs: &RuleInputs) -> Self {
        let mut rules = Self::without_git(inputs);
        rules.protect(inputs);
        rules
    }

    fn without_git(inputs: &RuleInputs) -> Self {
        let mut rules = Self::new(inputs);
        if inputs.settings.mode != SandboxMode::Off && rules.holds_a_home(&rules.workspace) {
            rules.close_homes(inputs);
            rules.open_exceptions(inputs);
        }
        rules
    }

    /// What may be done with the real path `path`.
    pub fn access(&self, path: &Path) -> Access {
        self.rule_for(path).map_or(Access::Read, |(_, access)| access)
    }

    /// The paths whose own rule is `wanted`.
    pub fn with(&self, wanted: Access) -> impl Iterator<Item = &Path> {
        let matching = self.by_path.iter().filter(move |(_, access)| **access == wanted);
        matching.map(|(path, _)| path.as_path())
    }

    /// Everything that is closed, as whole trees without exceptions in them.
    pub fn closed_trees(&self) -> Vec<PathBuf> {
        let (open, closed): (Vec<_>, Vec<_>) =
            self.by_path.iter().partition(|(_, access)| access.is_readable());
        let open: Vec<_> = open.into_iter().map(|(path, _)| path.as_path()).collect();
        let temporary = real(Path::new("/tmp"));
        let is_listed = |(path, access): &(&PathBuf, &Access)| match access {
            // Other programs' temporary files change too often to be named one by one.
            _ if **path == temporary => !open.iter().any(|it| it.starts_with(path)),
            Access::Private => is_present(path),
            _ => !path.is_symlink(),
        };
        closed
            .into_iter()
            .filter(is_listed)
            .flat_map(|it| TreeCover::of(it.0, &open).trees)
            .collect()
    }

    /// The places that may be read but not changed, although they lie in a writable one.
    pub fn read_only_places(&self) -> impl Iterator<Item = &Path> {
        let is_in_writable = |path: &Path| self.with(Access::Write).any(|it| path.starts_with(it));
        let read_only =
            self.by_path.iter().filter(|(_, it)| it.is_readable() && **it != Access::Write);
        read_only.map(|(path, _)| path.as_path()).filter(move |path| is_in_writable(path))
    }

    /// Whether a command can change `path`, even if the change is undone afterwards.
    pub(super) fn is_in_writable_place(&self, path: &Path) -> bool {
        matches!(self.access(path), Access::Write | Access::GitSetting)
    }

    fn rule_for<'a>(&self, path: &'a Path) -> Option<(&'a Path, Access)> {
        path.ancestors().find_map(|place| {
            let mut rule = self.by_path.get(place);
            if cfg!(any(windows, target_os = "macos")) {
                rule = self.by_path.iter().find(|it| paths::is_same(it.0, place)).map(|it| it.1);
            }
            let hidden = self.is_hidden_in_home(place).then_some(Access::Hidden);
            Some((place, rule.copied().or(hidden)?))
        })
    }

    fn is_hidden_in_home(&self, path: &Path) -> bool {
        let is_home = |folder| self.homes.iter().any(|home| paths::is_same(home, folder));
        is_hidden(path) && path.parent().is_some_and(is_home)
    }

    fn holds_a_home(&self, folder: &Path) -> bool {
        self.homes.iter().any(|home| home.starts_with(folder))
    }

    /// Starts with the places that the operator chose: the workspace, `writable` and `readable`.
    fn new(inputs: &RuleInputs) -> Self {
        let user = inputs.user.clone().unwrap_or_else(User::current);
        let is_off = inputs.settings.mode == SandboxMode::Off;
        let homes = user.homes.iter().filter(|_| !is_off).map(|home| real(home)).collect();
        let granted = match inputs.settings.mode {
            SandboxMode::Off | SandboxMode::WorkspaceWrite => Access::Write,
            _ => Access::Read,
        };
        let workspace = real(&inputs.workspace);
        let mut rules = Self {
            by_path: [(workspace.clone(), granted)].into(),
            workspace,
            homes,
            open_links: BTreeSet::new(),
            protected_links: BTreeSet::new(),
            git: git::Inventory::default(),
            tackroom_home: inputs.tackroom_home.clone(),
            user,
        };
        for (named, access) in
            [(&inputs.settings.writable, granted), (&inputs.settings.readable, Access::Read)]
        {
            for path in named {
                if let Some(path) = rules.follow(path)
                    && rules.access(&path) != Access::Write
                {
                    rules.by_path.insert(path, access);
                }
            }
        }
        rules
    }

    /// Resolves a path that a rule is about to open. The result is `None` if nothing is there. It
    /// is also `None` if a command could have created one of the links, because that command would
    /// choose what is opened.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let target = path.exists().then(|| real(path))?;
        let links = if target == path { Vec::new() } else { paths::links_followed(path) };
        if links.iter().any(|link| self.may_be_planted(link)) {
            return None;
        }
        self.open_links.extend(links);
        Some(target)
    }

    /// Whether a command could have made `path`, now or in an earlier turn with another mode.
    fn may_be_planted(&self, path: &Path) -> bool {
        self.access(path) == Access::Write || self.is_named_by_operator(path)
    }

    /// Whether `path` lies in the workspace or in another writable place that the operator named. A
    /// folder that holds a whole home does not count, because naming it says nothing about the
    /// home's hidden files.
    fn is_named_by_operator(&self, path: &Path) -> bool {
        self.rule_for(path).is_some_and(|(place, access)| {
            (access == Access::Write || place == self.workspace) && !self.holds_a_home(place)
        })
    }

    fn close_all_but_system(&mut self) {
        let is_system = |path: &Path| {
            SYSTEM_TREES
                .split(' ')
                .chain(PROGRAM_FOLDERS.split(' '))
                .any(|it| path == Path::new(it))
        };
        let others =
            entries(Path::new("/")).filter(|(path, kind)| !kind.is_symlink() && !is_system(path));
        let data = DATA_FOLDERS.split(' ').map(PathBuf::from).chain(self.homes.clone());
        let data =
            data.filter(|path| path.parent().is_some() && path.is_dir() && real(path) == *path);
        for path in others.map(|(path, _)| path).chain(data) {
            // The operator may have opened a folder that holds this one.
            if self.rule_for(&path).is_none() {
                self.by_path.insert(path, Access::Hidden);
            }
        }
    }

    fn close_homes(&mut self, inputs: &RuleInputs) {
        let user = Arc::clone(&self.user);
        for folder in toolchains::tool_homes(&user) {
            let missing = || Some(real(&folder)).filter(|it| self.is_hidden_in_home(it));
            let place = if folder.exists() { self.follow(&folder) } else { missing() };
            if let Some(place) =
                place.filter(|it| !self.is_named_by_operator(it) && !self.holds_a_home(it))
            {
                self.by_path.entry(place).or_insert(Access::Private);
            }
        }
        for named in &user.homes {
            let home = self.follow(named).unwrap_or_else(|| real(named));
            // A home may lie in `/tmp`, whose other content a command does not see.
            if !inputs.settings.reads_only_system
                && home.exists()
                && !self.access(&home).is_readable()
            {
                self.by_path.entry(home.clone()).or_insert(Access::Read);
            }
            // `.ssh` is listed even if it is missing, so that every mechanism treats the home as
            // having closed entries.
            let mut closed = vec![home.join(".ssh")];
            let mut links: Vec<_> =
                LINKED_SETTINGS.iter().flat_map(|name| links_in(&home.join(name))).collect();
            for (path, kind) in entries(&home).filter(|(path, _)| is_hidden(path)) {
                if kind.is_symlink() { links.push(path) } else { closed.push(path) }
            }
            let targets = links.iter().filter_map(|link| dunce::canonicalize(link).ok());
            // Only a named place that was reached through a trusted link is exempt.
            let mut named = inputs.named_places();
            named.retain(|place| self.open_links.iter().any(|link| real(link) == *place));
            closed.extend(targets.filter(|it| self.may_hold_settings(it) && !named.contains(it)));
            for path in closed {
                self.by_path.entry(path).or_insert(Access::Hidden);
            }
        }
    }

    /// Whether the target of a hidden link should be closed like the link itself.
    fn may_hold_settings(&self, target: &Path) -> bool {
        let is_system = SYSTEM_TREES.split(' ').any(|tree| target.starts_with(tree))
            || SHARED_FOLDERS.split(' ').any(|folder| target == Path::new(folder));
        !is_system && !self.is_named_by_operator(target) && !self.holds_a_home(target)
    }

    fn open_exceptions(&mut self, inputs: &RuleInputs) {
        let user = Arc::clone(&self.user);
        let git_settings = git::user_settings(&user).into_iter().map(|path| (path, Access::Read));
        let toolchains = toolchains::places(&user, |folder| self.may_be_planted(folder));
        for (path, access) in toolchains.into_iter().chain(git_settings) {
            let Some(path) = self.follow(&path) else { continue };
            let is_needed = access == Access::Cache || !self.access(&path).is_readable();
            let is_private = self.by_path.get(&path) == Some(&Access::Private);
            if is_needed
                && !is_private
                && !self.is_named_by_operator(&path)
                && !self.holds_a_home(&path)
            {
                self.by_path.insert(path, access);
            }
        }
        let named = inputs.named_places();
        for file in toolchains::credentials(&user).iter().filter(|file| file.exists()) {
            let file = real(file);
            let is_in_workspace =
                file.starts_with(&self.workspace) && self.is_named_by_operator(&file);
            if !is_in_workspace && !named.contains(&file) {
                self.by_path.insert(file, Access::Hidden);
            }
        }
    }

    /// Opens the repository around the workspace, and keeps all Git settings from being changed.
    fn add_git(&mut self, inputs: &RuleInputs) {
        let granted = self.access(&self.workspace);
        let enclosing = git::Enclosing::of(&self.workspace).filter(|it| self.may_open(it, inputs));
        if let Some(repository) = &enclosing {
            // Git would take the files that it cannot see for deleted, and commit that.
            if !self.access(&repository.worktree).is_readable() {
                self.by_path.insert(repository.worktree.clone(), Access::Read);
            }
            // It is named even inside the workspace, because Codex closes a `.git` that is not.
            self.by_path.insert(repository.common_dir.clone(), granted);
        }
        self.git = git::Inventory::scan(self, enclosing.map(|it| it.worktree));
        let settings: Vec<_> = self.git.settings().collect();
        self.by_path.extend(settings.into_iter().map(|path| (path, Access::GitSetting)));
    }

    /// Whether the enclosing repository may be opened. A repository of the whole home or of a
    /// closed folder may not, because its objects hold the closed files. Nor may one with a closed
    /// file outside the workspace, because Git would commit that file as deleted.
    fn may_open(&self, repository: &git::Enclosing, inputs: &RuleInputs) -> bool {
        let git::Enclosing { worktree, common_dir } = repository;
        let is_closed = self.rule_for(worktree).is_some_and(|(place, access)| match access {
            Access::Private => place == worktree || self.is_hidden_in_home(place),
            access => !access.is_readable(),
        });
        let is_ours =
            *worktree != self.workspace && worktree.starts_with(real(&inputs.tackroom_home));
        let has_closed_files = *worktree != self.workspace
            && self.with(Access::Hidden).any(|path| path.starts_with(worktree));
        !is_closed && !has_closed_files && !is_ours && !self.is_hidden_in_home(common_dir)
    }

    /// Closes Tackroom's own files, whatever else has opened them.
    fn protect(&mut self, inputs: &RuleInputs) {
        // A plugin is often installed as a link to where it is built.
        let links = inputs.protected.iter().flat_map(|folder| links_in(folder));
        let named: Vec<_> = inputs.protected.iter().cloned().chain(links).collect();
        for path in [&inputs.tackroom_home].into_iter().chain(&named) {
            let place = real(path);
            if place != *path {
                self.protected_links.extend(paths::links_followed(path));
            }
            let holds_workspace = *path == inputs.tackroom_home
                && self.workspace != place
                && self.workspace.starts_with(&place);
            let is_spared = |it: &Path| holds_workspace && it.starts_with(&self.workspace);
            self.by_path.retain(|it, _| !it.starts_with(&place) || is_spared(it));
            if self.access(&place) != Access::Protected {
                self.by_path.insert(place, Access::Protected);
            }
        }
    }

    /// The writable folders in which a command could create or replace one of Tackroom's files.
    /// Nothing may be created, renamed or deleted directly in them.
    pub(super) fn frozen_folders(&self) -> BTreeSet<PathBuf> {
        let missing = self.with(Access::Protected).filter(|path| !is_present(path));
        let paths = missing.chain(self.protected_links.iter().map(PathBuf::as_path));
        let folders = paths.filter_map(|path| path.ancestors().skip(1).find(|it| it.is_dir()));
        folders.filter(|folder| self.access(folder) == Access::Write).map(Path::to_owned).collect()
    }
}
