//! A guard that denies tool calls by their arguments, and a hook that adds a text to each turn.
//!
//! A pattern catches mistakes. It is no sandbox, because a command can be spelled in many ways.

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use tackroom_plugin_api::*;

define_plugin_entry! {
    register: register,
    id: "guard",
    name: "Guard",
    description: "Denies tool calls whose arguments match a pattern, and adds a text to each turn.",
    requires: &["hooks/1"],
    config_schema: include_str!("config.schema.json"),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    deny: Vec<String>,
    context: String,
}

fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let Config { deny, context } = api.config()?;
    let compile = |pattern: &String| {
        Regex::new(pattern).map_err(|error| {
            Failure::harness(format_args!("{pattern:?} in `deny` is not a valid pattern: {error}"))
        })
    };
    api.before_tool_call(Patterns(deny.iter().map(compile).collect::<Result<_, _>>()?));
    api.before_prompt(move |_| std::future::ready(Ok(PromptDecision::AddContext(context.clone()))));
    Ok(())
}

struct Patterns(Vec<Regex>);

#[async_trait]
impl ToolGuard for Patterns {
    async fn before_tool_call(&self, call: &ToolCallEvent<'_>) -> Result<ToolDecision, Failure> {
        let args = call.args()?;
        // JSON escapes quotes and line breaks, so each string is also searched by itself.
        let matches = |pattern: &&Regex| pattern.is_match(call.args_json) || finds(pattern, &args);
        Ok(match self.0.iter().find(matches) {
            Some(pattern) => ToolDecision::Deny(format!("its arguments match `{pattern}`")),
            None => ToolDecision::Pass,
        })
    }
}

/// Whether the pattern matches any string inside `value`.
fn finds(pattern: &Regex, value: &Value) -> bool {
    match value {
        Value::String(text) => pattern.is_match(text),
        Value::Array(items) => items.iter().any(|item| finds(pattern, item)),
        Value::Object(members) => members.values().any(|member| finds(pattern, member)),
        _ => false,
    }
}
