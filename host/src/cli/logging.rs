//! The log on standard error.

use tracing::Level;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use super::terminal;

pub(super) fn start() {
    let quiet = || Targets::new().with_default(Level::WARN);
    let asked = std::env::var("TACKROOM_LOG").ok().filter(|filter| !filter.trim().is_empty());
    let filter = match asked.map(|filter| filter.trim().parse::<Targets>()) {
        Some(Ok(filter)) if filter.default_level().is_some() => filter,
        Some(Ok(filter)) => filter.with_default(Level::WARN),
        Some(Err(error)) => {
            terminal::complain("warning", format_args!("TACKROOM_LOG is ignored: {error}"));
            quiet()
        }
        None => quiet(),
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    // The MCP library logs what servers send, keys included.
    let own = filter_fn(|event| !event.target().starts_with("rmcp"));
    tracing_subscriber::registry().with(lines).with(own).with(filter).init();
}
