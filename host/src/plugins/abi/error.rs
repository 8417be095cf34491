//! Why a plugin's code could not be started.

use std::time::Duration;

use crate::types::ErrorCode;

/// Why a plugin's code could not be started. The caller adds the plugin's id and file to the
/// message.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum StartError {
    /// The dynamic linker refused the library.
    #[error(
        "the system cannot load it: {0}; put the libraries it needs in its folder, or rebuild it \
         for this system"
    )]
    Load(String),
    /// The dynamic linker failed while the process lacked something, such as descriptors.
    #[error("the system cannot load it at the moment: {0}")]
    Shortage(String),
    /// The private copy is on this mount, which does not allow execution.
    #[error(
        "the system cannot load it, because its private copy lies on {0}, which is mounted \
         `noexec`; mount that with `exec`, or make `cache` in Tackroom's home a link to a folder \
         on another mount (for `plugins check` and `plugins install`, set TMPDIR to such a folder)"
    )]
    NoExec(String),
    /// The entry failed, or refused with a reason of its own.
    #[error("it refused to start: {0}")]
    Entry(String),
    /// One of its registrations is malformed or incomplete.
    #[error("its registration is not valid: {0}; this is for the plugin's author to fix")]
    Registration(String),
    /// A Rust plugin's types differ from the host's.
    #[error(
        "its `{table}` has another layout than this host's ({detail}); rebuild it with an \
         unchanged tackroom-abi 1.x"
    )]
    Layout {
        /// The name of the table.
        table: String,
        /// What differs.
        detail: String,
    },
    /// The plugin crashed its worker.
    #[error(
        "while it was {when}, its worker process {how}; this is for the plugin's author to fix{output}"
    )]
    Crashed {
        /// What the plugin was doing.
        when: Phase,
        /// What became of the process.
        how: String,
        /// A clause that quotes what it printed last, or nothing.
        #[serde(default)]
        output: String,
    },
    /// Its constructors, its entry or its `shutdown` did not return in time.
    #[error("it did not finish {when} within {} seconds; it is tried again after a pause", limit.as_secs_f64())]
    Hung {
        /// What the plugin was doing.
        when: Phase,
        /// The time limit that it passed.
        limit: Duration,
    },
    /// No worker could be started, or the worker ended through no fault of the plugin.
    #[error("no worker process can run it: {0}")]
    Worker(String),
}

/// What a plugin was doing when it crashed or hung.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Phase {
    /// Its constructors or its entry were running.
    Starting,
    /// Its `shutdown` was running.
    ShuttingDown,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Starting => "starting",
            Self::ShuttingDown => "shutting down",
        })
    }
}

impl StartError {
    /// The stable code for programs.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Load(_) | Self::Shortage(_) | Self::NoExec(_) => ErrorCode::LoadFailed,
            Self::Entry(_) => ErrorCode::EntryFailed,
            Self::Registration(_) => ErrorCode::BadRegistration,
            Self::Layout { .. } => ErrorCode::LayoutMismatch,
            Self::Crashed { .. } => ErrorCode::StartCrashed,
            Self::Hung { .. } => ErrorCode::StartTimeout,
            Self::Worker(_) => ErrorCode::WorkerUnavailable,
        }
    }
}
