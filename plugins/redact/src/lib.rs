//! Middleware that masks secrets in tool results, for every runtime.

mod assignments;
mod contexts;
mod detect;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hints;
mod kubernetes;
mod literals;
mod names;
mod pattern;
mod private_keys;
mod redactor;
mod sections;
#[cfg(test)]
mod tests;
mod tokens;
mod values;

use serde::Deserialize;
use tackroom_plugin_api::define_plugin_entry;

use crate::redactor::Redactor;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    patterns: Vec<String>,
}

const CONFIG_SCHEMA: &str = r#"{
    "type": "object",
    "additionalProperties": false,
    "properties": {
        "patterns": {
            "description": "Regular expressions to mask, beside the built-in ones.",
            "type": "array",
            "items": { "type": "string" }
        }
    }
}"#;

define_plugin_entry! {
    register: |api| {
        let config: Config = api.config()?;
        api.register_agent_tool_result_middleware(Redactor::new(&config.patterns)?);
        Ok(())
    },
    id: "redact",
    name: "Redact",
    description: "Masks keys, tokens, passwords and private keys in tool results.",
    middleware: &["*"],
    config_schema: CONFIG_SCHEMA,
}
