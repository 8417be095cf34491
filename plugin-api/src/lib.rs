//! The safe, async SDK for Tackroom plugins.
//!
//! A plugin is a `cdylib` crate that calls [`define_plugin_entry!`] once. This is a whole one:
//!
//! ```
//! use tackroom_plugin_api::*;
//!
//! struct Shout;
//!
//! #[async_trait]
//! impl AgentHarness for Shout {
//!     fn info(&self) -> HarnessInfo {
//!         HarnessInfo::new("shout", "Shout")
//!     }
//!
//!     async fn supports(&self, _: &ModelQuery) -> Result<Support, Failure> {
//!         Ok(Support::claim())
//!     }
//!
//!     async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
//!         turn.emit_text(&attempt.prompt.to_uppercase());
//!         Ok(Outcome::Completed)
//!     }
//! }
//!
//! define_plugin_entry! {
//!     register: |api| {
//!         api.register_provider(Provider::new("shout", "Shout"));
//!         api.register_agent_harness(Shout);
//!         Ok(())
//!     },
//!     id: "shout",
//!     name: "Shout",
//!     description: "Repeats the prompt, louder.",
//!     providers: &["shout"],
//! }
//! ```
//!
//! Each instance has a tokio runtime of its own, so timers, tasks, processes and sockets work as
//! in any program, and `tracing` events go to the host's log.
//!
//! # What later versions may change
//!
//! - Structs gain fields. Build one with its constructor, or end the literal in
//!   `..Default::default()`, and end a pattern in `..`.
//! - An enum that is `#[non_exhaustive]` gains variants. Any other never does, and no variant
//!   gains a field.
//! - Traits gain only methods that have a default.
//! - [`bridge`], and whatever is marked "for hosts", may change in any way.

#[cfg(feature = "agent")]
pub mod agent;
mod agent_end;
mod ask;
mod attempt;
pub mod bridge;
#[cfg(feature = "diff")]
pub mod diff;
mod event;
mod ffi;
#[cfg(feature = "files")]
pub mod files;
mod guard;
mod harness;
mod history;
mod key_digest;
mod manifest;
mod media;
mod middleware;
mod model;
mod outcome;
mod plan;
mod plugin;
#[cfg(feature = "process")]
pub mod process;
mod prompt_hook;
#[cfg(feature = "retry")]
pub mod retry;
mod side_completion;
pub mod testing;
pub mod tokens;
mod tool;
mod turn;
mod turn_handle;

pub use agent_end::*;
pub use ask::*;
pub use async_trait::async_trait;
pub use attempt::*;
pub use event::*;
pub use ffi::{LinkedPlugin, enter};
pub use guard::*;
pub use harness::*;
pub use history::*;
pub use key_digest::*;
pub use manifest::*;
pub use media::*;
pub use middleware::*;
pub use model::*;
pub use outcome::*;
pub use plan::*;
pub use plugin::*;
pub use prompt_hook::*;
pub use side_completion::*;
#[doc(hidden)]
pub use tackroom_abi as abi;
pub use tokio_util::sync::CancellationToken;
pub use tool::*;
pub use turn::*;
pub use turn_handle::*;
pub use {serde_json, tokio, tracing};
