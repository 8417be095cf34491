//! Runs turns on Claude Code, through `claude -p` and its stream of JSON lines.

mod attempt;
mod exchange;
mod fault;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod harness;
mod launch;
mod native;
mod pool;
mod program;
mod requests;
mod seed;
mod session;
mod stream;

use std::sync::Arc;

use tackroom_plugin_api::{Failure, PluginApi, define_plugin_entry};

use crate::harness::Claude;
use crate::pool::Pool;
use crate::program::Program;

fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let program = api.config::<Program>()?;
    let pool = Arc::new(Pool::new(program.warm_processes, program.warm_limit()));
    api.register_agent_harness(Claude::new(program, Arc::clone(&pool)));
    api.on_shutdown(async move { pool.close().await });
    Ok(())
}

define_plugin_entry! {
    register: register,
    id: "claude-cli",
    name: "Claude Code",
    description: "Runs turns on Anthropic's Claude Code, with its login or a key.",
    harnesses: &["claude-cli"],
    providers: &["anthropic"],
    any_provider_when_named: true,
    config_schema: include_str!("config.schema.json"),
}
