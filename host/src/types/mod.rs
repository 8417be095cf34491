//! The data that every layer shares. Nothing here reads or writes a file, a socket or a process.

pub mod ask;
pub mod audit;
mod client_tools;
mod command;
mod cost;
mod entry;
mod error;
mod error_code;
mod event;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub(crate) mod grant;
pub(crate) mod json;
pub(crate) mod json_schema;
mod media_file;
mod part;
pub(crate) mod placeholders;
mod quirk;
pub mod records;
pub(crate) mod registry;
mod request;
mod result;
mod session_key;
mod spelling;
mod time_limits;
pub mod token;
pub(crate) mod tool_name;
pub mod usage;

pub use client_tools::ClientTools;
pub(crate) use client_tools::{MAX_CLIENT_CALLS, RequestDigests};
pub use command::{Answer, Command};
pub(crate) use cost::{ModelUsage, PricedUsage, round_cost};
pub(crate) use entry::*;
pub use error::Error;
pub(crate) use error::into_error;
pub use error_code::ErrorCode;
pub use event::TurnEvent;
pub use media_file::MediaFile;
pub(crate) use part::{PartEnd, StoredParts, TurnPart};
pub(crate) use quirk::Quirk;
pub use request::{
    DefaultWorkspace, MAX_IMAGE_BYTES, MAX_PROMPT_BYTES, McpServers, SessionChoice, TurnObserver,
    TurnRequest,
};
pub(crate) use request::{Task, new_turn_id};
pub use result::{AttemptRecord, Denial, DenialReason, Rewrite, TurnResult};
pub use session_key::SessionKey;
pub(crate) use spelling::nearest;
pub use time_limits::TimeLimits;

/// The text that the transcript has for a reply that delivered nothing.
pub(crate) const SILENT_REPLY: &str = "NO_REPLY";

/// The settings of a property test that makes the same cases in every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
