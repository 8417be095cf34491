//! Runs turns on Codex, through `codex app-server`.

mod app_server;
mod approvals;
mod attempt;
mod connection;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod harness;
mod held_calls;
mod host_tools;
mod items;
mod messages;
mod models;
mod native_tools;
mod requests;
mod seed;
mod settings;
mod stream;
mod thread;

use std::sync::Arc;

use tackroom_plugin_api::agent::{Pool, Program};
use tackroom_plugin_api::{Failure, PluginApi, Provider, define_plugin_entry};

use crate::app_server::AppServers;
use crate::harness::Codex;

/// The id of the harness and of the provider.
const ID: &str = "codex";

/// Registers the harness and its provider.
pub fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let program = api.config::<Program>()?.with_default_command("codex");
    let (pool, host_version) = (Pool::unbounded(), api.host_version().to_owned());
    api.register_provider(Provider {
        models: models::registered(),
        login_harness: Some(ID.to_owned()),
        ..Provider::new(ID, "Codex")
    });
    let servers = Arc::new(AppServers { program, pool: pool.clone(), host_version });
    api.register_agent_harness(Codex::new(Arc::clone(&servers)));
    api.on_list_models(ID, move || models::live(Arc::clone(&servers)));
    api.on_shutdown(async move { pool.close().await });
    Ok(())
}

define_plugin_entry! {
    register: register,
    id: "codex",
    name: "Codex",
    description: "Runs turns on OpenAI's Codex, with its login or a key.",
    harnesses: &["codex"],
    providers: &["codex", "openai"],
    any_provider_when_named: true,
    config_schema: r#"{
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "command": {
                "description": "The program: a path, or a name on PATH.",
                "type": "string",
                "minLength": 1
            },
            "env": {
                "description": "Variables for the program, beside the ordinary ones.",
                "type": "object",
                "additionalProperties": { "type": "string" }
            },
            "idleTimeoutSeconds": {
                "description": "How long Codex may be quiet while it waits for nothing.",
                "type": "number",
                "exclusiveMinimum": 0,
                "maximum": 31536000
            }
        }
    }"#,
}
