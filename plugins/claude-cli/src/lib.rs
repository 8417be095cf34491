//! Runs turns on Claude Code, through `claude -p` and its stream of JSON lines.

mod attempt;
mod draft;
mod error;
mod exchange;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod harness;
mod launch;
mod login;
mod messages;
mod native_tools;
mod permission;
mod process;
mod program;
mod requests;
mod seed;
mod session;
mod stream;
mod tasks;

use tackroom_plugin_api::agent::{PoolConfig, Program};
use tackroom_plugin_api::{Failure, PluginApi, Provider, ProviderModel, define_plugin_entry};

use crate::harness::Claude;

/// The id of the harness and of the provider.
const ID: &str = "claude-cli";

/// Registers the harness and its provider.
pub fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let program = api.config::<Program>()?.with_default_command("claude");
    let pool = api.config::<PoolConfig>()?.pool();
    api.register_provider(Provider {
        // Claude Code reads this id as the model that it would choose itself.
        models: vec![ProviderModel { id: "default".to_owned(), ..ProviderModel::default() }],
        login_harness: Some(ID.to_owned()),
        ..Provider::new(ID, "Claude Code")
    });
    api.register_agent_harness(Claude::new(program, pool.clone()));
    api.on_shutdown(async move { pool.close().await });
    Ok(())
}

define_plugin_entry! {
    register: register,
    id: "claude-cli",
    name: "Claude Code",
    description: "Runs turns on Anthropic's Claude Code, with its login or a key.",
    harnesses: &["claude-cli"],
    providers: &["anthropic", "claude-cli"],
    any_provider_when_named: true,
    config_schema: include_str!("config.schema.json"),
}
