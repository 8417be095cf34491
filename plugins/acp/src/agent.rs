//! One agent, as the operator or a plugin's manifest describes it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tackroom_plugin_api::agent::Program;
use tackroom_plugin_api::{Endpoint, NativeTools};

use crate::error::Error;
use crate::profile::Profile;

pub struct Agent {
    /// The id of its harness and of its provider.
    pub id: String,
    pub label: String,
    pub profile: Profile,
    pub program: Program,
    pub args: Vec<String>,
    pub native_tools: NativeTools,
    /// Whether it is declared to ask permission before each call of its own tools.
    pub asks_before_tools: bool,
    /// Whether it is declared to read the workspace's `AGENTS.md` or `CLAUDE.md` by itself.
    pub reads_workspace_instructions: bool,
    /// The folder of the plugin that brought it, in which its program runs.
    pub plugin_folder: Option<PathBuf>,
    /// The variables that tell such a program about its plugin.
    pub plugin_env: BTreeMap<&'static str, String>,
    /// The place for its files.
    pub data: PathBuf,
    /// What to do if its program is missing.
    pub install_hint: String,
    pub host: HostFacts,
}

/// What all agents of an instance share.
#[derive(Clone)]
pub struct HostFacts {
    pub version: String,
    pub relay_program: Option<PathBuf>,
    /// A random password, for a server that an agent opens on its own.
    pub password: String,
}

impl Agent {
    /// Whether a profile controls its settings. It then runs in a private folder.
    pub fn has_profile(&self) -> bool {
        self.profile.command.is_some()
    }

    /// Whether this is the agent's own provider. An operator's provider of that id has an address.
    pub fn is_own_provider(&self, provider: &str, endpoint: &Endpoint) -> bool {
        provider == self.id && endpoint.base_url.is_none()
    }

    pub fn locate(&self) -> Result<PathBuf, Error> {
        self.program.locate().map_err(|missing| Error::Missing(missing, self.install_hint.clone()))
    }
}
