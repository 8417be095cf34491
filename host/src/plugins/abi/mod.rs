//! The host's side of the C ABI: starts a plugin's code and presents what it registers as the
//! traits that a turn uses.

mod adapters;
mod error;
mod functions;
mod in_process;
mod link;
mod log;
mod masker;
mod registrations;
pub mod threads;
mod trace;
pub mod worker;

use std::path::Path;
use std::sync::Arc;

use tackroom_plugin_api::{LinkedPlugin, PluginInfo};

#[cfg(test)]
pub use error::Phase;
pub use error::StartError;
pub use functions::{Function, OwnedArguments};
pub use in_process::is_loaded;
pub use in_process::observed::{ObservedInstance, load_only};
pub use in_process::observer::{JsonKind, Observer, Rule};
pub use link::TurnPeer;
pub use masker::Masker;
pub use registrations::MiddlewareInfo;
pub use worker::Probe;

use crate::system::signals;
use crate::types::TimeLimits;
use crate::types::registry::Registry;
use registrations::Registrations;

/// Where a plugin's code is.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    /// Compiled into this program.
    Linked {
        /// The id in the linked plugin's own manifest, by which a worker finds it.
        id: &'a str,
        /// Its entry.
        linked: &'static LinkedPlugin,
    },
    /// In a library that has been admitted.
    Library {
        /// The private copy.
        path: &'a Path,
        /// The whole name of the entry symbol.
        entry: &'a str,
    },
}

/// Everything that is needed to start an instance.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    /// The plugin's id.
    pub plugin: &'a str,
    /// Its code.
    pub code: Code<'a>,
    /// Its checked `config`.
    pub config: &'a serde_json::Value,
    /// The folder for the plugin's own files.
    pub data_dir: &'a Path,
    /// The folder of its library, if it has one.
    pub plugin_dir: Option<&'a Path>,
    /// The program that joins an agent's MCP client to the plugin.
    pub relay: Option<&'a Path>,
    /// How long the host waits for the plugin and its worker.
    pub limits: &'a TimeLimits,
    /// Masks what the host quotes of the plugin.
    pub masker: &'a Masker,
}

/// A started plugin. It shuts down once this value and all its registrations have been dropped.
#[derive(Clone)]
pub struct Instance(Arc<dyn link::Link>);

impl Instance {
    /// Shuts the plugin down now. It waits for the plugin up to `plugin_shutdown`.
    pub fn shutdown(&self) {
        self.0.shutdown();
    }

    /// How often its worker has been started again.
    pub fn restarts(&self) -> u64 {
        self.0.restarts()
    }

    /// Why it cannot take calls, if its worker has ended and no other could be started.
    pub fn fault(&self) -> Option<String> {
        self.0.fault()
    }

    /// Begins to replace a worker that has ended, without waiting for a call to need it.
    pub fn revive(&self) {
        self.0.revive();
    }
}

impl Launch<'_> {
    /// Runs the plugin's entry and blocks until it returns. With `worker`, the plugin runs in a
    /// process of that program. If any registration is invalid, the plugin is shut down again.
    pub fn start(self, worker: Option<&Path>) -> Result<(Instance, Registry), StartError> {
        fn shared<L: link::Link + 'static>(
            (link, registrations): (L, Registrations),
        ) -> (Arc<dyn link::Link>, Registrations) {
            (Arc::new(link), registrations)
        }
        self.masker.add_config(self.config);
        let entry = || {
            let (link, registrations) = match worker {
                Some(program) => shared(worker::WorkerLink::start(self.worker(program))?),
                None => shared(in_process::InProcessLink::start(
                    self.plugin,
                    self.code,
                    &self.info(),
                    self.limits.plugin_shutdown,
                )?),
            };
            self.masker.add_providers(&registrations.providers);
            Ok((link, registrations))
        };
        let (link, registrations) = trace::start(self.plugin, self.config, self.masker, entry)?;
        // A plugin in this process may have told the system to discard exit statuses.
        signals::keep_exit_statuses();
        let registry = registrations.into_registry(self.plugin, &link)?;
        Ok((Instance(link), registry))
    }

    /// Makes a probe, which tries the plugin in a temporary worker.
    pub fn probe(self, worker: &Path) -> Probe {
        self.masker.add_config(self.config);
        let mut options = self.worker(worker);
        // A probe logs nothing, so that the plugin's start-up messages appear only once.
        options.start_request.log_level = 0;
        Probe::new(options)
    }

    fn info(self) -> PluginInfo {
        PluginInfo {
            config: self.config.clone(),
            data_dir: self.data_dir.to_string_lossy().into_owned().into(),
            plugin_dir: self.plugin_dir.map(|it| it.to_string_lossy().into_owned().into()),
            host_version: env!("CARGO_PKG_VERSION").to_owned(),
            relay_program: self.relay.map(Path::to_owned),
        }
    }

    fn worker(self, program: &Path) -> worker::WorkerOptions {
        worker::WorkerOptions {
            program: program.to_owned(),
            start_request: self.start_request(),
            limits: *self.limits,
            masker: self.masker.clone(),
        }
    }

    fn start_request(self) -> worker::StartRequest {
        let (library, linked) = match self.code {
            Code::Linked { id, .. } => (None, Some(id.to_owned())),
            Code::Library { path, entry } => (Some((path.to_owned(), entry.to_owned())), None),
        };
        worker::StartRequest {
            plugin: self.plugin.to_owned(),
            library,
            linked,
            info: self.info(),
            log_level: log::max_level(),
            shutdown_limit: self.limits.plugin_shutdown,
        }
    }
}
