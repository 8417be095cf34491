//! What a plugin does when it is loaded: register what it brings.

use std::future::Future;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    AgentEnd, AgentHarness, Failure, PromptDecision, PromptEvent, Provider, ProviderModel, Tool,
    ToolGuard, ToolResultMiddleware,
};

/// Writes a plugin's two exports, the manifest and the entry.
///
/// It takes `register`, a `fn(&mut PluginApi) -> Result<(), Failure>`, and then the fields of
/// [`Manifest`](crate::Manifest) in any order. It also defines `pub static PLUGIN`, a
/// [`LinkedPlugin`](crate::LinkedPlugin) by which a host links the same code in.
///
/// `register` runs once for each instance, inside the instance's tokio runtime. If it fails, the
/// plugin is refused with its message and nothing that it registered is kept.
#[macro_export]
macro_rules! define_plugin_entry {
    (register: $register:expr, $($field:ident: $value:expr),+ $(,)?) => {
        /// This plugin, for a host that links it in.
        pub static PLUGIN: $crate::LinkedPlugin = {
            #[allow(clippy::needless_update)]
            const FIELDS: $crate::Manifest = $crate::Manifest {
                $($field: $value,)+
                ..$crate::Manifest::new(env!("CARGO_PKG_VERSION"))
            };
            const REGISTER: $crate::Register = $register;

            #[unsafe(export_name = concat!("tackroom_manifest_", env!("CARGO_CRATE_NAME")))]
            static MANIFEST: [u8; FIELDS.json_len()] = FIELDS.to_json();

            #[unsafe(export_name = concat!("tackroom_entry_", env!("CARGO_CRATE_NAME")))]
            unsafe extern "C" fn entry(
                host: *const $crate::abi::Host,
                plugin: *mut $crate::abi::Plugin,
            ) -> $crate::abi::Status {
                // SAFETY: this is the entry, so its caller keeps the entry's contract.
                unsafe { $crate::enter(host, plugin, REGISTER) }
            }

            $crate::LinkedPlugin::new(&MANIFEST, entry)
        };
    };
}

/// The function that [`define_plugin_entry!`] takes as `register`.
pub type Register = fn(&mut PluginApi) -> Result<(), Failure>;

type Callback<In, Out> = dyn Fn(In) -> BoxFuture<'static, Result<Out, Failure>> + Send + Sync;
pub(crate) type EndHook = Callback<AgentEnd, ()>;
pub(crate) type PromptHook = Callback<PromptEvent, PromptDecision>;
pub(crate) type ModelList = Callback<(), Vec<ProviderModel>>;

/// What the host tells an instance.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PluginInfo {
    /// The operator's `config`, checked against the manifest's schema and with its defaults.
    pub config: Value,
    /// A private place for the plugin's files. It may not exist yet.
    pub data_dir: PathBuf,
    /// See [`PluginApi::plugin_dir`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin_dir: Option<PathBuf>,
    /// The host's version.
    pub host_version: String,
    /// See [`PluginApi::relay_program`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relay_program: Option<PathBuf>,
}

/// The variable that tells the [relay program](PluginApi::relay_program) where to connect.
pub const RELAY_VARIABLE: &str = "TACKROOM_RELAY";

/// Takes an instance's registrations.
#[derive(Default)]
pub struct PluginApi {
    info: PluginInfo,
    pub(crate) harnesses: Vec<Arc<dyn AgentHarness>>,
    pub(crate) providers: Vec<Provider>,
    pub(crate) middleware: Vec<Arc<dyn ToolResultMiddleware>>,
    pub(crate) tools: Vec<Arc<dyn Tool>>,
    pub(crate) guards: Vec<Arc<dyn ToolGuard>>,
    pub(crate) prompt_hooks: Vec<Arc<PromptHook>>,
    pub(crate) end_hooks: Vec<Arc<EndHook>>,
    /// Each with the id of its provider.
    pub(crate) model_lists: Vec<(String, Arc<ModelList>)>,
    pub(crate) shutdown: Vec<BoxFuture<'static, ()>>,
}

impl PluginApi {
    pub(crate) fn new(info: PluginInfo) -> Self {
        Self { info, ..Self::default() }
    }

    /// The operator's `plugins.entries.<id>.config`, or `{}` if there is none. Keys that it leaves
    /// out have the `default` of the manifest's schema, unless the host has only ABI 1.0.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        T::deserialize(&self.info.config)
            .map_err(|error| Failure::harness(format_args!("its config is not valid: {error}")))
    }

    /// A private place for the plugin's files. Create it before use.
    pub fn data_dir(&self) -> &Path {
        &self.info.data_dir
    }

    /// The folder of the plugin's library, with the files that came with it. It is the host's
    /// private copy, so only read it. It is `None` for a linked plugin, and on a host of ABI 1.0.
    pub fn plugin_dir(&self) -> Option<&Path> {
        self.info.plugin_dir.as_deref()
    }

    /// The host's version.
    pub fn host_version(&self) -> &str {
        &self.info.host_version
    }

    /// A program that an agent can start as its MCP server, in order to talk to the plugin.
    ///
    /// With [`RELAY_VARIABLE`] set to `127.0.0.1:4000 secret`, it connects to that address, sends
    /// `secret` as a line, and then joins its standard input and output to the connection.
    pub fn relay_program(&self) -> Option<&Path> {
        self.info.relay_program.as_deref()
    }

    /// Adds a harness.
    pub fn register_agent_harness(&mut self, harness: impl AgentHarness) {
        self.harnesses.push(Arc::new(harness));
    }

    /// Adds a provider, so that `<id>/<model>` is a valid model reference.
    pub fn register_provider(&mut self, provider: Provider) {
        self.providers.push(provider);
    }

    /// Calls `list` whenever somebody lists the models of `provider`, which this plugin registers.
    /// It may start a program or ask a server, and no turn waits for it.
    pub fn on_list_models<F>(
        &mut self,
        provider: impl Into<String>,
        list: impl Fn() -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<Vec<ProviderModel>, Failure>> + Send + 'static,
    {
        self.model_lists.push((provider.into(), Arc::new(move |()| list().boxed())));
    }

    /// Adds middleware, for the runtimes in the manifest's `middleware`.
    pub fn register_agent_tool_result_middleware(&mut self, middleware: impl ToolResultMiddleware) {
        self.middleware.push(Arc::new(middleware));
    }

    /// Adds a tool, which every harness is then offered.
    pub fn register_tool(&mut self, tool: impl Tool) {
        self.tools.push(Arc::new(tool));
    }

    /// Adds a guard, which sees each tool call before it runs. The manifest needs
    /// `requires: &["hooks/1"]`.
    pub fn before_tool_call(&mut self, guard: impl ToolGuard) {
        self.guards.push(Arc::new(guard));
    }

    /// Calls `hook` once per turn, before any model gets the prompt. If it fails, so does the turn.
    /// The manifest needs `requires: &["hooks/1"]`.
    pub fn before_prompt<F>(&mut self, hook: impl Fn(PromptEvent) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<PromptDecision, Failure>> + Send + 'static,
    {
        self.prompt_hooks.push(Arc::new(move |event| hook(event).boxed()));
    }

    /// Calls `hook` once per turn, after the turn is stored. Its failure is only logged.
    pub fn on_agent_end<F>(&mut self, hook: impl Fn(AgentEnd) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.end_hooks.push(Arc::new(move |end| hook(end).boxed()));
    }

    /// Runs `work` when the instance ends, for two seconds at most. After that the instance's
    /// tasks and everything it registered are dropped, which is all that most plugins need.
    pub fn on_shutdown(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.shutdown.push(work.boxed());
    }
}
