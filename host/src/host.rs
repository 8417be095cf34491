//! The host as a library.

pub(crate) mod access;
pub mod admin;
mod backup;
#[cfg(feature = "cli")]
pub(crate) mod check;
mod copy;
pub(crate) mod idempotency;
mod records;
mod reload;
pub(crate) mod status;
pub(crate) mod tokens;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tackroom_plugin_api::{AgentHarness, LinkedPlugin, Provider, Tool};

use self::reload::{ConfigSource, HostOptions, Reloader};
use self::status::{Status, StatusRequest};
use crate::builtin::Builtin;
use crate::config::{ConfigPart, McpServer, fold_id, key_variable, quirks};
use crate::plugins::abi::threads;
use crate::plugins::{Bundled, Placement};
use crate::secrets::Credentials;
use crate::session::{QueueLimits, Runners, RunningTurn, Sessions, Turns};
use crate::store::Store;
use crate::store::postgres::PostgresStore;
use crate::store::sqlite::SqliteStore;
use crate::system::home::Home;
use crate::system::signals;
use crate::turn::named_folder;
use crate::turn::setup::{CurrentSetup, Setup};
use crate::types::registry::{
    BUILTIN, HarnessEntry, ProviderEntry, Registry, ToolEntry, runtime_id,
};
use crate::types::{Error, McpServers, SessionKey, Task, TimeLimits, TurnRequest, TurnResult};

/// The plugin id under which an embedder's own registrations are listed.
const EMBEDDER: &str = "embedder";

/// Runs turns. Clones share everything. Its async methods need a tokio runtime.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    runners: Arc<Runners>,
    reloader: Reloader,
    recent_models: tokio::sync::Mutex<Option<admin::RecentModels>>,
}

/// Collects what a [`Host`] is made from.
#[derive(Default)]
pub struct HostBuilder {
    home: Option<PathBuf>,
    config: ConfigSource,
    config_part: ConfigPart,
    plugin_dirs: Vec<PathBuf>,
    linked: Vec<Bundled>,
    placement: Placement,
    own: Registry,
    secrets: Vec<String>,
    limits: TimeLimits,
    queue_limits: QueueLimits,
    store: Option<Arc<dyn Store>>,
}

impl HostBuilder {
    /// The folder for plugins and sessions; `TACKROOM_HOME` or `~/.tackroom` by default.
    pub fn home(mut self, path: impl Into<PathBuf>) -> Self {
        self.home = Some(path.into());
        self
    }

    /// A configuration file, which must exist, in place of the home's `tackroom.json`.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config = ConfigSource::File(path.into());
        self
    }

    /// A configuration as JSON5 text, in place of the home's `tackroom.json`.
    pub fn config_text(mut self, text: impl Into<String>) -> Self {
        self.config = ConfigSource::Text(text.into());
        self
    }

    /// Reads only the `store` section of the configuration, so that no other mistake matters.
    pub(crate) fn store_config_only(mut self) -> Self {
        self.config_part = ConfigPart::Store;
        self
    }

    /// One more folder of plugins.
    pub fn plugin_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.plugin_dirs.push(path.into());
        self
    }

    /// Names the `tackroom` program, of this library's version, as the worker. New plugin files
    /// are then probed in it, and `isolation: "worker"` works. **Without one, every plugin is
    /// loaded into this process unprobed**, and one that crashes or hangs as it loads does so here.
    pub fn worker_program(mut self, path: impl Into<PathBuf>) -> Self {
        self.placement.worker = Some(path.into());
        self
    }

    /// Whether installed plugins run in workers unless their `isolation` says otherwise.
    pub fn isolate_installed(mut self, isolate: bool) -> Self {
        self.placement.isolate_installed = isolate;
        self
    }

    /// Treats a secret of the program like a provider's key: it is masked in replies, tool results
    /// and the transcript.
    pub fn secret(mut self, value: impl Into<String>) -> Self {
        self.secrets.push(value.into());
        self
    }

    /// Replaces the limits on how long the host waits for plugins and for other hosts.
    pub fn time_limits(mut self, limits: TimeLimits) -> Self {
        self.limits = limits;
        self
    }

    /// Limits how many turns run and wait at once.
    pub fn queue_limits(mut self, limits: QueueLimits) -> Self {
        self.queue_limits = limits;
        self
    }

    /// Links a plugin in, as the `PLUGIN` of its crate. It is on unless the configuration turns
    /// it off, and an installed plugin with its id replaces it.
    pub fn link(mut self, plugin: &'static LinkedPlugin) -> Self {
        self.linked.push(Bundled { plugin, on_by_default: true });
        self
    }

    /// Adds a harness of the program's own.
    pub fn harness(mut self, harness: impl AgentHarness) -> Self {
        let mut info = harness.info();
        info.id = runtime_id(&info.id);
        self.own.harnesses.retain(|entry| entry.info.id != info.id);
        let (plugin, harness) = (EMBEDDER.to_owned(), Arc::new(harness));
        self.own.harnesses.push(HarnessEntry { plugin, info, providers: None, harness });
        self
    }

    /// Adds a provider of the program's own.
    pub fn provider(mut self, mut provider: Provider) -> Self {
        provider.id = fold_id(&provider.id);
        self.own.providers.retain(|entry| entry.provider.id != provider.id);
        let plugin = EMBEDDER.to_owned();
        self.own.providers.push(ProviderEntry { plugin, provider, list_models: None });
        self
    }

    /// Adds a tool of the program's own.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        let spec = tool.spec();
        self.own.tools.retain(|entry| entry.spec.name != spec.name);
        self.own.tools.push(ToolEntry { plugin: EMBEDDER.to_owned(), spec, tool: Arc::new(tool) });
        self
    }

    /// Reads the configuration and finds the plugins. Their code runs when a turn first needs it.
    ///
    /// If the process ignores `SIGCHLD`, this restores the default, because the host must learn how
    /// its workers and commands end.
    pub fn build(mut self) -> Result<Host, Error> {
        signals::keep_exit_statuses();
        let home = match &self.home {
            Some(path) => Home::new(path),
            None => Home::from_env(),
        };
        let home = home.map_err(|error| Error::usage(error.to_string()))?;
        self.linked.extend(bundled());
        self.placement.limits = self.limits;
        let harness = Arc::new(Builtin::new(BUILTIN, key_variable, quirks));
        let (plugin, info) = (BUILTIN.to_owned(), harness.info());
        self.own.harnesses.push(HarnessEntry { plugin, info, providers: None, harness });
        let Self { config, plugin_dirs, linked, placement, own, secrets, limits, .. } = self;
        let options = HostOptions {
            home,
            config,
            config_part: self.config_part,
            plugin_dirs,
            linked,
            placement,
            own,
            secrets,
            limits,
            masker: Default::default(),
        };
        let setup = options.first()?;
        let store = self.store.map_or_else(|| open_store(&setup), Ok)?;
        let runners = Runners::new(store, CurrentSetup::new(setup), self.queue_limits);
        Ok(Host(Arc::new(Shared {
            runners,
            reloader: Reloader::new(options),
            recent_models: Default::default(),
        })))
    }

    /// Keeps sessions in this store, and not in the home.
    #[cfg(test)]
    pub(crate) fn store(mut self, store: Arc<dyn Store>) -> Self {
        self.store = Some(store);
        self
    }
}

fn open_store(setup: &Setup) -> Result<Arc<dyn Store>, Error> {
    let (home, store) = (setup.home.clone(), &setup.config().store);
    Ok(match &store.database {
        Some(url) => {
            Arc::new(PostgresStore::new(home, url, store.connections, setup.limits.lease)?)
        }
        None => Arc::new(SqliteStore::new(home)),
    })
}

pub(crate) fn bundled() -> Vec<Bundled> {
    vec![
        #[cfg(feature = "bundled")]
        Bundled { plugin: &tackroom_acp::PLUGIN, on_by_default: true },
        #[cfg(feature = "bundled")]
        Bundled { plugin: &tackroom_capture::PLUGIN, on_by_default: false },
        #[cfg(feature = "bundled")]
        Bundled { plugin: &tackroom_claude_cli::PLUGIN, on_by_default: true },
        #[cfg(feature = "bundled")]
        Bundled { plugin: &tackroom_codex::PLUGIN, on_by_default: true },
        #[cfg(feature = "bundled")]
        Bundled { plugin: &tackroom_redact::PLUGIN, on_by_default: false },
    ]
}

impl Host {
    /// Begins to describe a host.
    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }

    /// Starts a turn, whose events can be followed. Dropping the handle cancels it.
    pub fn start(&self, request: TurnRequest) -> RunningTurn {
        self.0.runners.start(Task::Answer, request)
    }

    /// Starts a turn in which the harness shortens the session's context. The prompt is advice on
    /// what to keep, and may be empty.
    pub fn compact(&self, request: TurnRequest) -> RunningTurn {
        self.0.runners.start(Task::Compact, request)
    }

    /// Runs a turn to its end. A failure is a result too.
    pub async fn run(&self, request: TurnRequest) -> TurnResult {
        self.start(request).result().await
    }

    /// Lists, follows and commands turns, whoever started them.
    pub fn turns(&self) -> Turns {
        Turns(Arc::clone(&self.0.runners))
    }

    /// The stored sessions. The store is opened when one of their methods first needs it.
    pub fn sessions(&self) -> Result<Sessions, Error> {
        Ok(Sessions(Arc::clone(&self.0.runners)))
    }

    /// The same as [`Sessions::reset`].
    pub async fn reset_session(&self, key: &SessionKey) -> Result<(), Error> {
        self.sessions()?.reset(key).await
    }

    /// The same as [`Sessions::delete`].
    pub async fn delete_session(&self, key: &SessionKey) -> Result<(), Error> {
        self.sessions()?.delete(key).await
    }

    /// Refuses a request whose agent or workspace a turn would refuse, without starting a turn.
    pub fn validate(&self, request: &TurnRequest) -> Result<(), Error> {
        let agent = self.setup().agent(request.agent.as_deref(), None)?;
        named_folder(request, &agent).map(drop)
    }

    /// Takes the caller's own MCP servers by name, for [`TurnRequest::mcp_servers`]. It starts none.
    ///
    /// Their settings are taken as they stand, without variables, and are never stored. The turns
    /// that use them mask their credentials. A configured server wins a clash of names.
    pub fn mcp_servers(&self, servers: &BTreeMap<String, McpServer>) -> Result<McpServers, Error> {
        let setup = self.setup();
        let mut found = Credentials::default();
        servers.values().for_each(|server| server.add_credentials_to(&mut found));
        setup.plugins.masker().add_found(&found);
        setup.mcp.for_caller(&setup.home, &setup.loaded, servers)
    }

    /// Says which harness a turn would get, and why. It makes no request to any model.
    pub async fn status(&self, request: &StatusRequest) -> Result<Status, Error> {
        status::status(self, request, None).await
    }

    /// The text with the keys of the configuration and of the program masked.
    pub fn mask_secrets(&self, text: &str) -> String {
        let setup = self.setup();
        setup.secrets(&setup.catalog(&Registry::default())).scrub(text).into_owned()
    }

    /// The file of lines that a chat recalls. Deleting a session takes its prompts out of it.
    pub fn chat_history_file(&self) -> PathBuf {
        self.setup().home.chat_history()
    }

    /// Waits up to five seconds for `agent_end` hooks, then shuts the plugins and MCP servers down
    /// and closes the store. Turns that still run on a plugin fail.
    pub async fn shutdown(&self) {
        let (Runners { hooks, store, .. }, setup) = (&*self.0.runners, self.setup());
        hooks.finish(setup.limits.hooks_at_shutdown).await;
        let stopping = Arc::clone(&setup);
        // It fails only by a panic, which has been printed.
        let stopping = threads::spawn(move || stopping.plugins.shutdown());
        let _ = tokio::join!(store.close(), stopping, setup.mcp.shutdown());
    }

    /// Whether the hosts of other machines may use this host's store.
    pub fn has_shared_store(&self) -> bool {
        self.store().shared().is_some()
    }

    fn store(&self) -> &dyn Store {
        &*self.0.runners.store
    }

    fn setup(&self) -> Arc<Setup> {
        self.0.runners.setup.get()
    }
}
