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

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tackroom_plugin_api::testing::TestHost;

    use super::*;

    fn host(config: Value) -> Result<TestHost, Failure> {
        Ok(TestHost::with_config(register, config)?.tool("exec", |_| ToolResult::text("ran")))
    }

    #[tokio::test]
    async fn a_call_that_matches_is_denied_even_if_the_user_would_approve() -> Result<(), Failure> {
        let host = host(json!({ "deny": [r"rm\s+-rf"] }))?.approving();
        assert_eq!(host.call_tool("exec", json!({ "command": "ls" })).await.text, "ran");
        for args in [json!({ "command": "rm -rf x" }), json!({ "steps": [{ "run": "rm\t-rf" }] })] {
            let result = host.call_tool("exec", args).await;
            assert!(result.is_error && result.text.contains(r"match `rm\s+-rf`"), "{result:?}");
        }
        Ok(())
    }

    #[tokio::test]
    async fn a_harnesss_own_tools_are_guarded_too() -> Result<(), Failure> {
        let host = host(json!({ "deny": ["^sudo "] }))?;
        for (command, allowed) in [("sudo ls", false), ("man sudo ", true)] {
            let call = ToolCall::new("Bash", json!({ "command": command }));
            let check = host.check_tool_call(&NativeCall { call, ..Default::default() }).await;
            assert_eq!(check.allowed, allowed, "{command}");
        }
        Ok(())
    }

    #[tokio::test]
    async fn the_context_is_added_if_there_is_any() -> Result<(), Failure> {
        let added = host(json!({ "context": "Be brief." }))?.before_prompt("Hi").await?;
        assert_eq!(added, ["Be brief."]);
        assert!(host(json!({}))?.before_prompt("Hi").await?.is_empty());
        Ok(())
    }

    #[test]
    fn a_bad_pattern_refuses_the_plugin() {
        let failure = host(json!({ "deny": ["("] })).err().unwrap();
        assert!(failure.message.starts_with(r#""(" in `deny`"#), "{failure}");
    }
}
