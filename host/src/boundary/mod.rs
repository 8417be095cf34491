//! The host's side of the C ABI: starts a plugin's code and presents what it registers as the
//! traits that a turn uses.

mod adapters;
mod error;
mod link;
mod native;
mod offer;

use std::path::Path;
use std::sync::Arc;

use tackroom_plugin_api::{LinkedPlugin, PluginInfo};

pub use error::StartError;

use crate::registry::Registry;

/// Where a plugin's code is.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    /// Compiled into this program.
    Linked(&'static LinkedPlugin),
    /// In a library that has been admitted.
    Library {
        /// The private copy.
        path: &'a Path,
        /// The whole name of the entry symbol.
        entry: &'a str,
    },
}

/// What it takes to start an instance.
pub struct Launch<'a> {
    /// The plugin's id.
    pub plugin: &'a str,
    /// Its code.
    pub code: Code<'a>,
    /// Its checked `config`.
    pub config: &'a serde_json::Value,
    /// The place for its files.
    pub data_dir: &'a Path,
}

/// A started plugin. It shuts down when this and all that it registered have been dropped.
#[derive(Clone)]
pub struct Instance(Arc<dyn link::Link>);

impl Instance {
    /// Shuts the plugin down now. It blocks for three seconds at most.
    pub fn shutdown(&self) {
        self.0.shutdown();
    }
}

/// Runs a plugin's entry, and blocks until it returns. Either all its registrations come back,
/// or the plugin is shut down again.
pub fn start(launch: Launch<'_>) -> Result<(Instance, Registry), StartError> {
    let info = PluginInfo {
        config: launch.config.clone(),
        data_dir: launch.data_dir.to_string_lossy().into_owned().into(),
        host_version: env!("CARGO_PKG_VERSION").to_owned(),
    };
    let (link, offer) = native::NativeLink::start(launch.plugin, launch.code, &info)?;
    let link: Arc<dyn link::Link> = Arc::new(link);
    let registry = offer.into_registry(launch.plugin, &link)?;
    Ok((Instance(link), registry))
}
