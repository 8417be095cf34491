//! A host for agent harnesses that ship as native libraries.
//!
//! A [`Host`] selects a harness for each turn, and owns the tools, the middleware, the transcript
//! and the delivery of the reply.
//!
//! ```no_run
//! # async fn example() -> Result<(), tackroom::Error> {
//! let host = tackroom::Host::builder().plugin_dir("plugins").build()?;
//! let result = host.run(tackroom::TurnRequest::new("Hello").model("echo/any")).await;
//! println!("{}", result.text);
//! host.shutdown().await;
//! # Ok(())
//! # }
//! ```

#![cfg_attr(
    not(feature = "server"),
    allow(dead_code, unused_imports, reason = "the full build finds what nothing uses")
)]

mod builtin;
mod config;
#[cfg(feature = "cli")]
mod frontends;
mod host;
mod models;
mod plugins;
mod secrets;
mod session;
mod store;
mod system;
mod tools;
mod turn;
mod types;

pub use config::{ConfigError, McpServer, UnknownAgent};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use frontends::cli;
#[cfg(feature = "server")]
pub(crate) use host::idempotency;
pub use host::status::{NativeToolsStatus, Status, StatusRequest};
pub use host::{Host, HostBuilder, admin};
pub use models::{Auth, ModelError};
pub use plugins::PluginUnavailable;
pub use session::{Load, QueueLimits, RunningTurn, TurnControl, Turns};
pub use tackroom_plugin_api as api;
pub(crate) use tools::image_type;
pub use turn::selection::{Selection, SelectionError};
pub use types::ask::Asker;
#[cfg(feature = "cli")]
pub(crate) use types::nearest;
pub use types::records::{TurnProgress, TurnSummary, TurnUpdate};
pub use types::{
    Answer, AttemptRecord, ClientTools, Command, DefaultWorkspace, Denial, DenialReason, Error,
    ErrorCode, MAX_PROMPT_BYTES, McpServers, MediaFile, Rewrite, SessionChoice, SessionKey,
    TimeLimits, TurnEvent, TurnObserver, TurnRequest, TurnResult, ask,
};
// The command's child processes: a check, a plugin's worker and a script.
#[cfg(feature = "cli")]
pub(crate) use {host::check, plugins::abi::worker, tools::search::script};

/// Stored sessions, as [`Host::sessions`] gives them.
pub mod sessions {
    pub use crate::session::{Pruned, Sessions};
    pub use crate::store::StoreError;
    pub use crate::store::postgres::copy::{CopyProgress, CopyStage, StoreCopy};
    pub use crate::store::sqlite::backup::Backup;
    pub use crate::types::SessionKey;
    pub use crate::types::records::{
        RequestOutcome, SearchHit, SessionInfo, StoredApproval, StoredMessage, StoredTurn, Summary,
        Transcript, TurnState,
    };
}

/// What a team needs: named tokens, the host as each of them sees it, usage and the audit record.
pub mod access {
    pub use crate::host::access::Access;
    pub use crate::host::tokens::Tokens;
    pub use crate::types::audit::{AuditAction, AuditEvent, AuditQuery, AuditRecord};
    pub use crate::types::token::{BudgetPeriod, Spent, Token, TokenLimits, TokenRole, actor};
    pub use crate::types::usage::{UsageGroup, UsageQuery, UsageReport, UsageRow, UsageTotals};
}

/// The parts that the benchmarks and the end-to-end tests reach into. They may change at any time.
#[doc(hidden)]
pub mod internals {
    pub use crate::config::{Config, Isolation, ToolSearch, ToolSearchMode};
    pub use crate::plugins::{Placement, Plugins, Scope};
    pub use crate::system::home::Home;
    pub use crate::tools::search::Catalogue;
    #[cfg(feature = "fuzzing")]
    pub use crate::types::fuzzing::FuzzTarget;
    pub use crate::types::registry::{GuardedCall, Registry, ToolOutput};
}
