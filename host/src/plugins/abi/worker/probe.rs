//! Tries a plugin in a temporary worker.

use std::time::Duration;

use super::WorkerOptions;
use super::connection::{Connection, EXIT_GRACE};
use crate::plugins::abi::StartError;

/// A trial start of one plugin. It can be run any number of times, and each run blocks.
#[derive(Clone)]
pub struct Probe(WorkerOptions);

impl Probe {
    pub(in crate::plugins::abi) fn new(options: WorkerOptions) -> Self {
        Self(options)
    }

    /// An upper bound on how long either kind of probe takes.
    pub fn max_duration(&self) -> Duration {
        let limits = &self.0.limits;
        limits.plugin_start.saturating_add(limits.plugin_shutdown).saturating_add(2 * EXIT_GRACE)
    }

    /// Whether the plugin starts and shuts down, so that it is safe to load in-process.
    pub fn start_and_shut_down(&self) -> Result<(), StartError> {
        Connection::start(&self.0)?.0.shut_down()
    }

    /// Whether the plugin starts. That is enough for a plugin that will run in a worker.
    pub fn start(&self) -> Result<(), StartError> {
        Connection::start(&self.0).map(|(worker, _)| drop(worker.shut_down()))
    }
}
