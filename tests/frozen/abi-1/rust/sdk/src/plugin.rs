use std::future::Future;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AgentEnd, AgentHarness, Failure, Provider, Tool, ToolResultMiddleware};

#[macro_export]
macro_rules! define_plugin_entry {
    (register: $register:expr, $($field:ident: $value:expr),+ $(,)?) => {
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

pub type Register = fn(&mut PluginApi) -> Result<(), Failure>;

pub(crate) type Hook = dyn Fn(AgentEnd) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PluginInfo {
    pub config: Value,
    pub data_dir: PathBuf,
    pub host_version: String,
}

#[derive(Default)]
pub struct PluginApi {
    info: PluginInfo,
    pub(crate) harnesses: Vec<Arc<dyn AgentHarness>>,
    pub(crate) providers: Vec<Provider>,
    pub(crate) middleware: Vec<Arc<dyn ToolResultMiddleware>>,
    pub(crate) tools: Vec<Arc<dyn Tool>>,
    pub(crate) hooks: Vec<Arc<Hook>>,
    pub(crate) shutdown: Vec<BoxFuture<'static, ()>>,
}

impl PluginApi {
    pub(crate) fn new(info: PluginInfo) -> Self {
        Self { info, ..Self::default() }
    }

    pub fn config<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        T::deserialize(&self.info.config)
            .map_err(|error| Failure::harness(format_args!("its config is not valid: {error}")))
    }

    pub fn data_dir(&self) -> &Path {
        &self.info.data_dir
    }

    pub fn host_version(&self) -> &str {
        &self.info.host_version
    }

    pub fn register_agent_harness(&mut self, harness: impl AgentHarness) {
        self.harnesses.push(Arc::new(harness));
    }

    pub fn register_provider(&mut self, provider: Provider) {
        self.providers.push(provider);
    }

    pub fn register_agent_tool_result_middleware(&mut self, middleware: impl ToolResultMiddleware) {
        self.middleware.push(Arc::new(middleware));
    }

    pub fn register_tool(&mut self, tool: impl Tool) {
        self.tools.push(Arc::new(tool));
    }

    pub fn on_agent_end<F>(&mut self, hook: impl Fn(AgentEnd) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.hooks.push(Arc::new(move |end| hook(end).boxed()));
    }

    pub fn on_shutdown(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.shutdown.push(work.boxed());
    }
}
