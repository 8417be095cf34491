//! The safe, async SDK for Tackroom plugins.

mod agent_end;
mod ask;
mod attempt;
pub mod bridge;
mod event;
mod harness;
mod history;
mod media;
mod middleware;
mod model;
mod outcome;
mod tool;
mod turn;

pub use agent_end::*;
pub use ask::*;
pub use async_trait::async_trait;
pub use attempt::*;
pub use event::*;
pub use harness::*;
pub use history::*;
pub use media::*;
pub use middleware::*;
pub use model::*;
pub use outcome::*;
pub use tokio_util::sync::CancellationToken;
pub use tool::*;
pub use turn::*;
pub use {serde_json, tokio, tracing};
