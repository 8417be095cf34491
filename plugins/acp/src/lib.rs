//! Runs turns on any program that speaks version 1 of the Agent Client Protocol.

mod agent;
mod attempt;
mod bridge;
mod calls;
mod choice;
mod config;
mod connection;
mod diagnose;
mod error;
mod exchange;
mod folder;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod harness;
mod launch;
mod log;
mod permission;
mod process;
mod profile;
mod prompt;
mod session;
mod stream;
mod template;

use agent_client_protocol_schema::v1 as acp;
use tackroom_plugin_api::agent::PoolConfig;
use tackroom_plugin_api::{Failure, PluginApi, Provider, ProviderModel, define_plugin_entry};

use crate::harness::Harness;

/// The model id that leaves the choice to the agent.
const DEFAULT_MODEL: &str = "default";

/// Registers a harness and a provider for each agent.
pub fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let pool = api.config::<PoolConfig>()?.pool();
    for agent in config::agents(api)? {
        let default = ProviderModel { id: DEFAULT_MODEL.to_owned(), ..ProviderModel::default() };
        api.register_provider(Provider {
            models: vec![default],
            login_harness: agent.has_profile().then(|| agent.id.clone()),
            ..Provider::new(&agent.id, &agent.label)
        });
        api.register_agent_harness(Harness { agent, pool: pool.clone() });
    }
    api.on_shutdown(async move { pool.close().await });
    Ok(())
}

define_plugin_entry! {
    register: register,
    id: "acp",
    name: "Agent Client Protocol",
    description: "Runs turns on opencode, Gemini CLI, Qwen Code, Kimi Code and any other ACP agent.",
    harnesses: profile::IDS,
    providers: profile::IDS,
    any_provider_when_named: true,
    ids_from_config: "agents",
    config_schema: include_str!("config.schema.json"),
}
