//! Code mode: runs a model's JavaScript in a process of its own, and its tool calls here.
//!
//! QuickJS can overflow its stack, and cannot be interrupted inside a built-in function. The host
//! therefore does not trust it, and kills its process when the script or the turn ends.

mod confine;
mod engine;
mod frame;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod process;
mod supervisor;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tackroom_plugin_api::{ToolCall, ToolResult};

use super::Catalogue;
pub(crate) use engine::serve;

/// The first argument of the command line of a script's process.
pub(crate) const ARGUMENT: &str = "__script";

/// What one script may use.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// Its running time, which excludes waiting for tool calls.
    pub(super) time: Duration,
    pub(super) memory: usize,
    pub(super) calls: usize,
    /// The bytes of all its calls' arguments.
    pub(super) arguments: usize,
    /// The number of JSON values in those arguments. Each takes far more of the host's memory than
    /// its text does.
    pub(super) values: usize,
    /// The bytes that it logs and returns.
    pub(super) output: usize,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self {
        time: Duration::from_secs(10),
        memory: 64 << 20,
        calls: 256,
        arguments: 32 << 20,
        values: 1_000_000,
        output: 1 << 20,
    };
}

/// A model's code, with what it can search.
pub(crate) struct Script {
    pub(crate) code: String,
    pub(crate) catalogue: Arc<Catalogue>,
    /// How many tools a search finds by default.
    pub(crate) hits: usize,
    pub(crate) limits: Limits,
    /// The `tackroom` program that runs it. Without one, a second copy of this program does.
    pub(crate) worker: Option<PathBuf>,
}

impl Script {
    /// Runs it to its end, with `call` for each of its tool calls. Dropping the future stops both.
    pub(crate) async fn run(
        self,
        call: impl FnMut(ToolCall) -> BoxFuture<'static, ToolResult>,
    ) -> ToolResult {
        let mut lines = Vec::new();
        let ended = supervisor::supervise(self, call, &mut lines).await;
        let is_error = ended.is_err();
        lines.extend(ended.err());
        if lines.is_empty() {
            lines.push("The script returned and logged nothing.".to_owned());
        }
        ToolResult { is_error, ..ToolResult::text(lines.join("\n")) }
    }
}

fn stopped(limit: std::fmt::Arguments<'_>) -> String {
    format!("The script was stopped at {limit}. Calls that had finished keep their effects.")
}
