//! MCP servers that a caller brings for its own turns, as an editor does for each of its sessions.

use std::collections::BTreeMap;
use std::sync::Arc;

use tackroom_plugin_api::Secret;

use super::{Lost, MAX_WARNINGS, McpTools, Servers};
use crate::config::{Loaded, McpServer};
use crate::secrets::{Credentials, Secrets};
use crate::system::home::Home;
use crate::types::{Error, McpServers, TurnRequest};

const MAX_SERVERS: usize = 256;
const MAX_NAME_BYTES: usize = 256;

/// What an [`McpServers`] handle holds. The handle lies in a lower layer, so it cannot name this.
pub(crate) struct CallerServers {
    pub(super) servers: Servers,
    credentials: Credentials,
}

impl CallerServers {
    /// The servers that a request brings.
    pub(crate) fn of(request: &TurnRequest) -> Option<&Self> {
        request.mcp_servers.as_ref()?.0.downcast_ref()
    }

    /// What went wrong with these servers. The caller may not see the host's log.
    pub(crate) fn faults<'a>(&'a self, found: &'a McpTools) -> impl Iterator<Item = &'a Lost> {
        let is_own =
            |lost: &&Lost| self.servers.servers.iter().any(|it| it.launch.name == lost.server);
        found.faults().filter(is_own).take(MAX_WARNINGS)
    }

    /// Has `secrets` mask the credentials in the servers' settings too.
    pub(crate) fn add_credentials_to(&self, secrets: &Secrets) {
        secrets.add(self.credentials.values.iter().map(Secret::expose));
    }
}

impl Servers {
    /// A caller's servers, which a shutdown of `self` also ends. It starts no server.
    pub(crate) fn for_caller(
        &self,
        home: &Home,
        loaded: &Loaded,
        configs: &BTreeMap<String, McpServer>,
    ) -> Result<McpServers, Error> {
        if configs.len() > MAX_SERVERS {
            let count = configs.len();
            let why = format!("{count} MCP servers are more than the limit of {MAX_SERVERS}");
            return Err(Error::usage(why));
        }
        let mut credentials = Credentials::default();
        for (name, config) in configs {
            check(name, config)?;
            config.add_credentials_to(&mut credentials);
        }
        let all = loaded.secrets().values.iter().chain(&credentials.values);
        let secrets = Secrets::new(all.map(Secret::expose));
        let servers = self.with_configs(home, loaded, configs, &secrets);
        Ok(McpServers(Arc::new(CallerServers { servers, credentials })))
    }
}

/// A bad address or header is found when the server starts, and costs only that server's tools.
fn check(name: &str, config: &McpServer) -> Result<(), Error> {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(Error::usage(format_args!(
            "the name of an MCP server must be 1 to {MAX_NAME_BYTES} bytes of text without \
             control characters"
        )));
    }
    match (&config.command, &config.url) {
        (Some(place), None) | (None, Some(place)) if !place.trim().is_empty() => Ok(()),
        _ => Err(Error::usage(format_args!(
            "the MCP server {name:?} must have either a `command` or a `url`"
        ))),
    }
}
