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

pub mod ask;
#[doc(hidden)]
pub mod boundary;
mod builtin;
#[cfg(feature = "cli")]
mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod delivery;
pub mod doctor;
mod error;
mod forget;
#[doc(hidden)]
pub mod home;
mod host;
mod http_client;
mod mcp;
#[doc(hidden)]
pub mod models;
mod plan;
#[cfg(feature = "cli")]
mod platform;
#[doc(hidden)]
pub mod plugins;
#[doc(hidden)]
pub mod registry;
mod reload;
#[cfg(feature = "cli")]
mod scaffold;
#[doc(hidden)]
pub mod selection;
#[cfg(feature = "server")]
mod server;
pub mod sessions;
mod setup;
mod status;
#[doc(hidden)]
pub mod surface;
#[doc(hidden)]
pub mod tools;
mod turn;

pub use ask::Asker;
pub use delivery::MediaFile;
pub use error::{Error, blames_the_caller};
pub use host::{Host, HostBuilder};
pub use sessions::SessionKey;
pub use status::{NativeToolsStatus, Status, StatusRequest};
pub use tackroom_plugin_api as api;
pub use turn::{
    AttemptRecord, RunningTurn, SessionChoice, TurnControl, TurnEvent, TurnRequest, TurnResult,
};
