//! MCP servers as sources of tools.

mod caller;
mod catalogue;
mod connection;
mod content;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod http;
mod instructions;
mod monitored;
mod server;
mod stdio;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use sha2::{Digest as _, Sha256};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::caller::CallerServers;
use self::instructions::Instructions;
use self::server::Server;
use crate::config::{Loaded, McpServer};
use crate::secrets::Secrets;
use crate::system::failure_record::FailureRecord;
use crate::system::home::Home;
use crate::tools::{Definition, denies_all_under};

/// The largest message from a server, in bytes. Images travel inside messages.
const MAX_MESSAGE: usize = tackroom_plugin_api::process::MAX_LINE;
/// How long each step of a shutdown may take.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// How many warnings about missing tools a turn logs. The rest are only counted.
const MAX_WARNINGS: usize = 20;

/// What the servers give one turn.
#[derive(Default)]
pub(crate) struct McpTools {
    /// The tools in order of server name, and then in the server's own order. The `Arc`s stay the
    /// same until a server lists its tools again.
    pub(crate) tools: Vec<Arc<Definition>>,
    pub(crate) lost: Vec<Lost>,
    instructions: Vec<Arc<Instructions>>,
}

/// A tool that is left out, or a server whose tools are all left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Lost {
    pub(crate) server: String,
    /// The tool's full name; `None` for the whole server.
    pub(crate) tool: Option<String>,
    /// Why it is left out, as part of a sentence. Secrets are masked.
    pub(crate) reason: String,
    /// Whether the operator's configuration asks for this.
    pub(crate) is_expected: bool,
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, reason, .. } = self;
        match &self.tool {
            Some(tool) => write!(f, "the tool {tool:?} of the MCP server {server:?} is")?,
            None => write!(f, "the tools of the MCP server {server:?} are")?,
        }
        write!(f, " left out: {reason}")
    }
}

impl McpTools {
    /// What is known before any server has been asked.
    pub(crate) fn unasked(loaded: &Loaded) -> Self {
        let unasked = |server: &String| Lost {
            server: server.clone(),
            tool: None,
            reason: "it has not been started".to_owned(),
            is_expected: true,
        };
        Self { lost: loaded.config.mcp.servers.keys().map(unasked).collect(), ..Self::default() }
    }

    /// The name of every tool that a server listed, usable or not.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let lost = self.lost.iter().filter_map(|lost| lost.tool.as_deref());
        self.tools.iter().map(|tool| tool.spec.name.as_str()).chain(lost)
    }

    /// The prefix of the tool names of each server that has not listed its tools.
    pub(crate) fn unlisted_prefixes(&self) -> impl Iterator<Item = String> {
        self.lost.iter().filter(|lost| lost.tool.is_none()).map(|lost| full_name(&lost.server, ""))
    }

    /// What went wrong, as opposed to what the policy left out.
    pub(crate) fn faults(&self) -> impl Iterator<Item = &Lost> {
        self.lost.iter().filter(|lost| !lost.is_expected)
    }

    pub(crate) fn log_faults(&self) {
        let mut faults = self.faults();
        faults.by_ref().take(MAX_WARNINGS).for_each(|lost| tracing::warn!(target: "mcp", "{lost}"));
        if let more @ 1.. = faults.count() {
            tracing::warn!(target: "mcp", "{more} more are left out; `tackroom doctor` lists them");
        }
    }
}

/// The servers of one configuration. Each runs from its first use until the last configuration
/// that has it is dropped.
#[derive(Default)]
pub(crate) struct Servers {
    servers: Vec<Arc<Server>>,
    denied: Vec<Lost>,
    shutdown: Shutdown,
}

/// The shutdown state that all of a host's servers share. It is kept across reloads, so that a
/// shutdown also reaches the servers that a reload removed.
#[derive(Clone, Default)]
struct Shutdown {
    requested: CancellationToken,
    /// Cancellations on their way to a server.
    cancellations: TaskTracker,
    /// The tasks that end when a server's program or session has ended.
    sessions: TaskTracker,
}

/// Everything that is needed to start or reach one server.
struct Launch {
    name: String,
    config: McpServer,
    secrets: Secrets,
    /// The record of the server's last hang, in this process or another.
    hang: FailureRecord<()>,
    shutdown: Shutdown,
}

impl Servers {
    /// The servers of `loaded`. Those whose settings are unchanged are shared with `self`. It
    /// starts no server.
    pub(crate) fn next(&self, home: &Home, loaded: &Loaded) -> Self {
        self.with_configs(home, loaded, &loaded.config.mcp.servers, &loaded.secrets().masker())
    }

    /// The servers of `configs` under the policy of `loaded`, which end with those of `self`.
    fn with_configs(
        &self,
        home: &Home,
        loaded: &Loaded,
        configs: &BTreeMap<String, McpServer>,
        secrets: &Secrets,
    ) -> Self {
        let mut next = Self { shutdown: self.shutdown.clone(), ..Self::default() };
        for (name, config) in configs {
            let unwanted = if config.enabled == Some(false) {
                Some("it has `enabled: false`")
            } else {
                (loaded.config.tool_policies())
                    .all(|policy| denies_all_under(&policy, &full_name(name, "")))
                    .then_some("the tool policy allows none of them")
            };
            if let Some(reason) = unwanted.map(str::to_owned) {
                next.denied.push(Lost {
                    server: name.clone(),
                    tool: None,
                    reason,
                    is_expected: true,
                });
                continue;
            }
            let kept = (self.servers.iter())
                .find(|server| server.launch.name == *name && server.launch.config == *config);
            next.servers.push(kept.cloned().unwrap_or_else(|| {
                Server::new(Launch {
                    name: name.clone(),
                    config: config.clone(),
                    hang: hang_record(home, name, config),
                    secrets: secrets.clone(),
                    shutdown: self.shutdown.clone(),
                })
            }));
        }
        next
    }

    /// Starts the servers that are not running, in parallel, and waits for them up to `max_wait`.
    /// The servers of the `caller` come after the configured ones.
    pub(crate) async fn tools(
        &self,
        caller: Option<&CallerServers>,
        max_wait: Duration,
    ) -> McpTools {
        let mut found = McpTools { lost: self.denied.clone(), ..McpTools::default() };
        let mut servers = Vec::from_iter(&self.servers);
        for server in caller.into_iter().flat_map(|caller| &caller.servers.servers) {
            if self.servers.iter().any(|configured| configured.launch.name == server.launch.name) {
                found.lost.push(server.launch.lost(None, "a configured server has its name"));
            } else {
                servers.push(server);
            }
        }
        let answers = join_all(servers.iter().map(|server| server.ready_within(max_wait))).await;
        // The server `a` with the tool `b__c` and the server `a__b` with `c` give the same full
        // name.
        let mut names = HashSet::new();
        for (server, answer) in servers.into_iter().zip(&answers) {
            let launch = &server.launch;
            match answer {
                Ok(ready) => {
                    found.lost.extend_from_slice(&ready.catalogue.lost);
                    found.instructions.extend(ready.catalogue.instructions.clone());
                    for tool in &ready.catalogue.tools {
                        let name = &tool.spec.name;
                        if names.insert(name) {
                            found.tools.push(Arc::clone(tool));
                        } else {
                            found
                                .lost
                                .push(launch.lost(Some(name), "an earlier tool has its name"));
                        }
                    }
                }
                Err(reason) => found.lost.push(launch.lost(None, reason)),
            }
        }
        found
    }

    /// Gives the servers that hung recently their full time again.
    pub(crate) fn forget_hangs(&self) {
        self.servers.iter().for_each(|server| server.launch.hang.clear());
    }

    /// Ends every server of this host, and waits for that.
    pub(crate) async fn shutdown(&self) {
        let Shutdown { requested, cancellations, sessions } = &self.shutdown;
        cancellations.close();
        let _ = timeout(SHUTDOWN_GRACE, cancellations.wait()).await;
        requested.cancel();
        sessions.close();
        let _ = timeout(SHUTDOWN_GRACE, sessions.wait()).await;
    }
}

impl Launch {
    fn lost(&self, tool: Option<&str>, reason: &str) -> Lost {
        let (tool, reason) = (tool.map(|name| self.sanitize(name)), self.sanitize(reason));
        Lost { server: self.name.clone(), tool, reason, is_expected: false }
    }

    /// Makes text that may quote the server safe to log: masked, on one line, and short.
    fn sanitize(&self, text: &str) -> String {
        let text = self.secrets.scrub(text).replace(char::is_control, " ");
        crate::tools::excerpt(&text, 4096)
    }
}

/// A server with other settings has another record. The `Debug` form of the settings holds no value
/// of `env` or `headers`.
fn hang_record(home: &Home, name: &str, config: &McpServer) -> FailureRecord<()> {
    let key = Sha256::digest(format!("{name:?} {config:?}"));
    FailureRecord::new(home.mcp_cache().join(hex::encode(key)))
}

/// The [`source`](Definition::source) of a server's tools.
fn source_name(server: &str) -> String {
    format!("mcp:{server}")
}

fn full_name(server: &str, tool: &str) -> String {
    format!("{server}__{tool}")
}
