//! Turns an attempt's endpoint, tools and limits into Claude Code's arguments and environment.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Map, Value, json};
use tackroom_plugin_api::agent::{McpServer, NO_KEY, Program, credentials, mask_credentials};
use tackroom_plugin_api::tokio::process::Command;
use tackroom_plugin_api::{Attempt, Endpoint, Failure, Secret, ThinkingLevel, ToolSpec};

use crate::program::{self, Environment, LOGIN_VARIABLE};
use crate::{login, native_tools};

const ARGUMENTS: &str = "
    -p --input-format stream-json --output-format stream-json --verbose --include-partial-messages
    --permission-prompt-tool stdio --strict-mcp-config --system-prompt-snapshot off
";

/// Variables that the host's guarantees rest on. The operator's `env` cannot replace them.
const FIXED_VARIABLES: [(&str, &str); 5] = [
    // The host has a tool search of its own.
    ("ENABLE_TOOL_SEARCH", "false"),
    // No work may go on after its turn has ended, or start a turn by itself.
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
    // These would show the model files that no tool was allowed to read.
    ("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1"),
    ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
    ("CLAUDE_CODE_DISABLE_CLAUDE_MDS", "1"),
];

/// Claude Code's limits on MCP tools. They are lifted, because the host has limits of its own.
const LIMIT_VARIABLES: [&str; 4] = [
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH",
    "MCP_TOOL_TIMEOUT",
    "CLAUDE_CODE_SDK_MCP_TOOL_IDLE_TIMEOUT",
    "MAX_MCP_OUTPUT_TOKENS",
];

/// All that a process cannot change once it has started.
#[derive(PartialEq)]
pub struct Launch {
    /// The key of the host's session.
    pub session_key: String,
    path: PathBuf,
    workspace: PathBuf,
    arguments: Vec<String>,
    deny_rules: DenyRules,
    env: Environment,
    /// The settings that its login needs.
    login_settings: Map<String, Value>,
    instructions: String,
    /// The host's tools, in order of name. Claude Code lists them only once.
    host_tools: Vec<ToolSpec>,
    pub native_tools: Vec<&'static str>,
}

/// These always compare as equal, so that a new hidden file in the user's home does not end a warm
/// process. The rules only back up the hook, which always has the current list.
struct DenyRules(Vec<String>);

impl PartialEq for DenyRules {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Launch {
    pub fn new(program: &Program, attempt: &Attempt) -> Result<Self, Failure> {
        let path = program::locate(program)?;
        let (mut env, login_settings) = match (is_official(attempt), configured_key(attempt)) {
            (true, None) if attempt.endpoint.headers.is_empty() => {
                login::own(program, Some(&attempt.workspace))?
            }
            _ => (program::environment(program, &[]), Map::new()),
        };
        add_endpoint(&mut env, attempt);
        let native_tools = native_tools::offered(attempt, credentials(&env).next().is_some());
        add_limits(&mut env, attempt);

        let tools = native_tools.join(",");
        let valued = ["--setting-sources", "", "--tools", &tools];
        let mut arguments: Vec<_> =
            ARGUMENTS.split_whitespace().chain(valued).map(str::to_owned).collect();
        arguments.extend(["--model".to_owned(), attempt.model.clone()]);
        if let Some(level) = attempt.thinking {
            // A model takes either an effort or a budget.
            let (effort, budget) = match level {
                ThinkingLevel::Off => (None, 0),
                ThinkingLevel::Minimal => (Some("low"), 1024),
                ThinkingLevel::Low => (Some("low"), 4096),
                ThinkingLevel::Medium => (Some("medium"), 10_240),
                ThinkingLevel::High => (Some("high"), 20_480),
                _ => (Some("xhigh"), 31_999),
            };
            arguments.extend(effort.into_iter().flat_map(|it| ["--effort", it]).map(str::to_owned));
            set(&mut env, "MAX_THINKING_TOKENS", budget);
        }
        let mut host_tools = attempt.tools.clone();
        host_tools.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self {
            session_key: attempt.session.clone(),
            path,
            workspace: attempt.workspace.clone(),
            arguments,
            deny_rules: DenyRules(native_tools::deny_rules(attempt)),
            env,
            login_settings,
            instructions: attempt.instructions.clone(),
            host_tools,
            native_tools,
        })
    }

    pub fn command(&self, session: &str, resume: bool) -> Command {
        let mut settings = json!({
            // Claude Code would run `git status`, and with it any program in the Git settings.
            "includeGitInstructions": false,
            // After a compaction, Claude Code reads files again without calling the hook.
            "permissions": { "deny": self.deny_rules.0 },
        });
        self.login_settings.iter().for_each(|(key, value)| settings[key] = value.clone());
        let mut command = Command::new(&self.path);
        command
            .args(&self.arguments)
            .args(["--settings", &settings.to_string()])
            .args([if resume { "--resume" } else { "--session-id" }, session]);
        command.current_dir(&self.workspace).env_clear().envs(&self.env);
        command
    }

    pub fn mask(&self, mut failure: Failure) -> Failure {
        mask_credentials(&self.env, &mut failure.message);
        failure
    }

    /// The first request. The hook sees every tool call, also those that Claude Code would not ask
    /// about, and a call is refused if the hook fails.
    pub fn handshake(&self) -> Value {
        let mut request = json!({
            "subtype": "initialize",
            "sdkMcpServers": [McpServer::NAME],
            "hooks": {
                "PreToolUse": [{ "hookCallbackIds": ["gate"], "onFailure": "block" }],
                "PostToolUse": [{ "matcher": native_tools::SEARCH, "hookCallbackIds": ["keys"] }],
            },
        });
        if !self.instructions.is_empty() {
            request["appendSystemPrompt"] = self.instructions.as_str().into();
        }
        request
    }
}

fn set(env: &mut Environment, name: &str, value: impl ToString) {
    env.insert(name.into(), value.to_string().into());
}

/// Sets a variable unless the operator has.
fn set_default(env: &mut Environment, name: &str, value: impl ToString) {
    env.entry(name.into()).or_insert_with(|| value.to_string().into());
}

/// Whether the provider is one that Claude Code's own login is good for.
fn is_official(Attempt { provider, endpoint, .. }: &Attempt) -> bool {
    provider == "anthropic" && !endpoint.custom || is_own_provider(provider, endpoint)
}

/// Whether this is the plugin's provider. An operator's provider of the same id has an address.
pub fn is_own_provider(provider: &str, endpoint: &Endpoint) -> bool {
    provider == crate::ID && endpoint.base_url.is_none()
}

fn configured_key(attempt: &Attempt) -> Option<&Secret> {
    attempt.api_key.as_ref().filter(|_| !attempt.api_key_is_ambient)
}

fn add_endpoint(env: &mut Environment, attempt: &Attempt) {
    let (endpoint, is_official, key) =
        (&attempt.endpoint, is_official(attempt), configured_key(attempt));
    if let Some(key) = key {
        set(env, "ANTHROPIC_API_KEY", key.expose());
    }
    if let Some(url) = endpoint.base_url.as_deref().filter(|_| !is_official) {
        // Claude Code adds the `/v1` itself.
        let url = url.trim_end_matches('/');
        set(env, "ANTHROPIC_BASE_URL", url.strip_suffix("/v1").unwrap_or(url));
        set_default(env, "ANTHROPIC_API_KEY", NO_KEY);
        set_default(env, "CLAUDE_CODE_MAX_CONTEXT_TOKENS", attempt.context_window);
    }
    if key.is_some() || !is_official {
        env.remove(&OsString::from(LOGIN_VARIABLE));
    }
    if !endpoint.headers.is_empty() {
        let lines = endpoint.headers.iter().map(|(name, it)| format!("{name}: {}", it.expose()));
        set(env, "ANTHROPIC_CUSTOM_HEADERS", lines.collect::<Vec<_>>().join("\n"));
    }
}

fn add_limits(env: &mut Environment, attempt: &Attempt) {
    FIXED_VARIABLES.iter().for_each(|(name, value)| set(env, name, value));
    LIMIT_VARIABLES.iter().for_each(|name| set_default(env, name, i32::MAX));
    // Claude Code's default of ten retries takes minutes, even for an expired login.
    set_default(env, "CLAUDE_CODE_MAX_RETRIES", if attempt.fallbacks > 0 { 0 } else { 2 });
    // A request that is not streamed looks like a stall.
    set_default(env, "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK", 1);
    if let Some(tokens) = attempt.sampling.max_tokens.or(attempt.max_tokens) {
        set(env, "CLAUDE_CODE_MAX_OUTPUT_TOKENS", tokens);
    }
    if let Some(limit) = attempt.endpoint.timeout_ms {
        set(env, "API_TIMEOUT_MS", limit);
    }
}
