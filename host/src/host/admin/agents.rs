//! The configured agents, and the folders that they may work in.

use std::path::{Path, PathBuf};

use crate::config::{Agent, Config};
use crate::host::Host;
use crate::turn::real_folder;
use crate::types::Error;

/// An agent, with the defaults applied to it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AgentInfo {
    /// Its id, as the configuration spells it.
    pub id: String,
    /// Its model as written, which may lack the provider.
    pub model: Option<String>,
    /// The models to try next, as written.
    pub fallbacks: Vec<String>,
    /// The absolute path of its workspace, if it names one.
    pub workspace: Option<PathBuf>,
}

impl AgentInfo {
    fn new(Agent { id, model, fallbacks, workspace, .. }: Agent) -> Self {
        Self { id, model, fallbacks, workspace }
    }
}

impl Host {
    /// Every agent, in the order of the configuration.
    pub fn agents(&self) -> Vec<AgentInfo> {
        all(self.setup().config()).map(AgentInfo::new).collect()
    }

    /// The agent with this id, in any letter case. `None` gives the default agent.
    pub fn agent(&self, id: Option<&str>) -> Result<AgentInfo, Error> {
        Ok(AgentInfo::new(self.setup().config().agent(id)?))
    }

    /// Checks that tools can work in this folder, and returns the folder's real path.
    ///
    /// The folder must exist. If it is the home, or lies in the plugins or the store, the error's
    /// code is `unsafe_workspace`. It may hold those, and tools then keep out of them.
    pub fn check_workspace(&self, folder: &Path) -> Result<PathBuf, Error> {
        let real = real_folder(folder)?;
        self.setup().require_outside(&real).map(|()| real)
    }

    /// Checks that a server may run turns in this folder, and returns the folder's real path.
    ///
    /// The folder must exist. If it overlaps the configuration, the token, the plugins or the
    /// store, the error's code is `unsafe_workspace`.
    pub fn check_server_workspace(&self, folder: &Path) -> Result<PathBuf, Error> {
        let real = dunce::canonicalize(folder);
        let real = real.map_err(|cause| Error::path("a workspace", folder, cause))?;
        self.setup().require_apart(&real).map(|()| real)
    }
}

pub(super) fn all(config: &Config) -> impl Iterator<Item = Agent> {
    config.agent_ids().into_iter().flat_map(|id| config.agent(Some(id)))
}
