//! The host's tools, and the one gateway through which every harness calls them.

mod approval;
mod arguments;
mod call_queue;
mod chain;
mod exec;
mod files;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod gateway;
mod guards;
mod kind;
pub(crate) mod mcp;
mod message;
mod middleware;
mod policy;
mod policy_check;
mod restriction;
mod rules;
pub(crate) mod sandbox;
pub(crate) mod search;
mod shorten;
#[cfg(test)]
mod tests;
mod toolbox;

pub(crate) use approval::{PreApproval, SessionGrants};
pub use files::image_type;
pub use gateway::{Gateway, GatewaySetup};
pub(crate) use middleware::ResultFilter;
pub use policy::denies_all_under;
pub(crate) use policy_check::{KnownTools, UncheckedEntries};
pub use restriction::{restricting_plugins, restriction};
pub(crate) use shorten::excerpt;
pub(crate) use toolbox::Toolboxes;
pub use toolbox::{Definition, ToolSources, Toolbox};
