//! A harness that wraps a daemon with conversations of its own. `README.md` is the guide to it.

mod connection;
mod daemon;
mod harness;
#[cfg(test)]
mod tests;

use tackroom_plugin_api::*;

define_plugin_entry! {
    register: register,
    id: "daemon",
    name: "Daemon",
    description: "Runs turns on Scribe, a small daemon that remembers what it is told.",
    harnesses: &["daemon"],
    providers: &["daemon"],
    config_schema: include_str!("config.schema.json"),
}

/// Starts nothing, so that a missing daemon is a problem for `diagnose` to explain and not a
/// plugin that fails to load.
fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let daemon = daemon::Daemon::new(api)?;
    api.on_shutdown(daemon.clone().stop());
    api.register_provider(Provider::new("daemon", "Scribe"));
    api.register_agent_harness(harness::Scribe::new(daemon));
    Ok(())
}
