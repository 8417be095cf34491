//! The folder that an attempt's tools work in, and the sandbox's rules as they apply there.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use tackroom_plugin_api::files::{Refusal, is_in_git_dir};
use tackroom_plugin_api::{SandboxMode, ToolPolicy};

use super::hard_links::HardLinks;
use super::target::Target;
use super::{FileError, names};
use crate::config::SandboxSettings;
use crate::system::home::Home;
use crate::tools::exec::RunningCommands;
use crate::tools::sandbox::{Access, RuleInputs, Rules, resolve};

/// What a file tool is about to do with a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Read,
    Write,
}

/// Why the sandbox's rules keep a file tool from a path.
#[derive(Debug, thiserror::Error)]
pub(super) enum Forbidden {
    #[error("it is protected: Tackroom's own configuration, plugins and store are off limits")]
    Protected,
    #[error(
        "it is protected: the hidden files of the user's home can hold credentials. The user can \
         open one with sandbox.readable or sandbox.writable"
    )]
    Hidden,
    #[error("the sandbox lets it be read but not changed")]
    ReadOnly,
    #[error("{}", Refusal::GitSetting)]
    GitSetting,
}

/// The folder that the agent works in.
pub struct Workspace {
    pub(in crate::tools) inputs: Arc<RuleInputs>,
    commands: OnceLock<RunningCommands>,
}

impl Workspace {
    pub(in crate::tools) fn new(
        root: PathBuf,
        home: &Home,
        mut protected: Vec<PathBuf>,
        settings: SandboxSettings,
    ) -> Self {
        protected.retain(|path| path != home.root());
        // The parts are named as well, since each can be a link to elsewhere or hold the workspace.
        protected.extend([
            home.config_file(),
            home.plugins(),
            home.plugin_cache(),
            home.plugin_data(""),
            home.sessions(),
            home.token_file(),
        ]);
        let tackroom_home = home.root().to_owned();
        let inputs = RuleInputs { workspace: root, settings, tackroom_home, protected, user: None };
        Self { inputs: Arc::new(inputs), commands: OnceLock::new() }
    }

    pub(in crate::tools) fn root(&self) -> &Path {
        &self.inputs.workspace
    }

    pub(in crate::tools) fn commands(&self) -> &RunningCommands {
        self.commands.get_or_init(RunningCommands::default)
    }

    /// Ends the commands that still run, and waits until their sandboxes are cleaned up.
    pub async fn end_commands(&self, ran_native_tool: bool) {
        if let Some(commands) = self.commands.get() {
            commands.end(ran_native_tool).await;
        }
    }

    /// Passes the rules to a harness for its native tools. If the harness has its own sandbox, the
    /// changes to Git's settings that it cannot prevent are undone when the attempt ends. It
    /// blocks.
    pub fn limit_native_tools(&self, policy: &mut ToolPolicy, has_own_sandbox: bool) {
        // JSON cannot carry a path that is not UTF-8.
        let as_text = |path: &Path| PathBuf::from(path.to_string_lossy().as_ref());
        let rules = Rules::for_commands(&self.inputs);
        policy.protected_paths = rules.closed_trees().iter().map(|path| as_text(path)).collect();
        policy.read_only_paths = rules.read_only_places().map(as_text).collect();
        policy.writable_paths = rules.with(Access::Write).map(as_text).collect();
        policy.keys_on_disk = self.inputs.settings.mode != SandboxMode::Off;
        policy.network = self.inputs.settings.network;
        if has_own_sandbox && self.inputs.settings.mode != SandboxMode::Off {
            self.commands().native.watch(rules);
        }
    }

    /// The real path that a file tool would use for `path`, whether or not it may.
    pub(in crate::tools) fn real_path(&self, path: &str) -> PathBuf {
        let found = names::find(self, path, Intent::Read);
        let given = self.root().join(found.as_ref().map_or(Path::new(path), |it| it.target.path()));
        resolve(&given).unwrap_or(given)
    }

    /// Resolves `path`, if the tools may use it. Links are resolved here so that absolute links
    /// work. If a link changes afterwards, the target's folder handle still keeps it inside the
    /// workspace.
    pub(super) fn locate(&self, path: &str, intent: Intent) -> Result<Target, FileError> {
        // Taken literally, this would make a folder named `~`.
        if path.starts_with("~/") {
            return Err(FileError::Outside);
        }
        let rules = match intent {
            Intent::Read => Rules::for_reading(&self.inputs),
            Intent::Write => Rules::for_workspace(&self.inputs),
        };
        let real = resolve(&rules.workspace.join(path))?;
        let relative = real.strip_prefix(&rules.workspace).map_err(|_| FileError::Outside)?;
        let is_confined = self.inputs.settings.mode != SandboxMode::Off;
        let forbidden = match (rules.access(&real), intent) {
            (Access::Protected, _) => Some(Forbidden::Protected),
            (Access::Hidden | Access::Private, _) => Some(Forbidden::Hidden),
            _ if HardLinks::default().is_protected(&real, &rules) => Some(Forbidden::Protected),
            (_, Intent::Read) => None,
            (Access::Read | Access::Cache, _) => Some(Forbidden::ReadOnly),
            (Access::GitSetting, _) => Some(Forbidden::GitSetting),
            (Access::Write, _) => {
                (is_confined && is_in_git_dir(relative)).then_some(Forbidden::GitSetting)
            }
        };
        if let Some(forbidden) = forbidden {
            return Err(forbidden.into());
        }
        if path.ends_with(std::path::is_separator) && !real.is_dir() {
            return Err(FileError::Folder);
        }
        let folder = Dir::open_ambient_dir(&rules.workspace, ambient_authority())?;
        Ok(Target::new(folder, relative))
    }
}
