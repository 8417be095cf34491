//! Plugins in a process of their own. The worker is the `tackroom` program, which loads one plugin
//! as the host would and relays every call of the ABI as frames.

mod audience;
#[cfg(feature = "cli")]
mod child;
#[cfg(feature = "cli")]
mod child_log;
mod connection;
mod frame;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod output;
mod probe;
mod process;
mod supervisor;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tackroom_plugin_api::PluginInfo;

#[cfg(feature = "cli")]
pub use child::serve;
pub use probe::Probe;
pub(super) use supervisor::WorkerLink;

use super::Masker;
use crate::types::TimeLimits;

/// The first argument of a worker's command line. The second is the plugin's id, for `ps`.
pub const ARGUMENT: &str = "__worker";

/// The exit status of a worker that lost its connection while the host was still running.
const CONNECTION_LOST: i32 = 113;

/// All that the host needs to start a worker, as often as it likes.
#[derive(Clone)]
pub(super) struct WorkerOptions {
    pub program: PathBuf,
    pub start_request: StartRequest,
    pub limits: TimeLimits,
    pub masker: Masker,
}

/// What a worker is told to start.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StartRequest {
    pub plugin: String,
    /// The private copy and its entry symbol; `None` for a plugin that is bundled.
    pub library: Option<(PathBuf, String)>,
    /// The id of the linked code to start. It differs from `plugin` for an ACP plugin.
    pub linked: Option<String>,
    /// Its `host_version` must equal the worker's, because the frame format can change between
    /// versions.
    pub info: PluginInfo,
    pub log_level: u32,
    /// How long the worker waits for its plugin to shut down, even if the host is gone.
    pub shutdown_limit: Duration,
}
