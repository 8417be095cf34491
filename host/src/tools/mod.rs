//! The host's tools, and the one gateway through which every harness calls them.

mod arguments;
mod files;
mod gateway;
mod line;
mod middleware;
mod policy;
mod secrets;
mod shorten;
#[cfg(test)]
mod tests;

pub use files::image_type;
pub use gateway::{Gateway, GatewaySetup};
pub use policy::restriction;
pub use secrets::{Scrubber, Secrets};
