//! Turns an attempt's endpoint, tools and limits into Codex's settings.

use serde_json::{Map, Value, json};
use tackroom_plugin_api::agent::Program;
use tackroom_plugin_api::{Attempt, Endpoint, SandboxMode};

use crate::app_server::{AppServer, Credentials};
use crate::connection::LoadedThread;
use crate::error::Error;
use crate::messages::{OperatorConfig, WithConfig};
use crate::native_tools::NativeToolMode;

/// The name that the attempt's provider has in Codex's settings.
const PROVIDER: &str = "tackroom";
const KEY_VARIABLE: &str = "TACKROOM_CODEX_KEY";
const OFFICIAL_URL: &str = "https://api.openai.com/v1";
/// Codex cuts a tool's result to one token for this many of the context window. That is a little
/// more than the host leaves of a result, so the results of host tools stay whole.
const WINDOW_PER_RESULT_TOKEN: u64 = 3;
/// A little more than the longest result of a host tool, whatever the window.
const MAX_RESULT_TOKENS: u64 = 130_000;

/// Whether a provider is OpenAI's own service, which Codex's login is good for.
pub fn is_official(provider: &str, endpoint: &Endpoint) -> bool {
    matches!(provider, "openai" | crate::ID) && !endpoint.custom
}

/// Whether Codex reaches the model by its own settings and login.
pub fn uses_login(attempt: &Attempt) -> bool {
    attempt.api_key.is_none() && is_official(&attempt.provider, &attempt.endpoint)
}

pub fn credentials(attempt: &Attempt) -> Credentials {
    let key = attempt.api_key.iter().map(|key| (KEY_VARIABLE.to_owned(), key.clone()));
    let headers = attempt.endpoint.headers.values().cloned().enumerate();
    key.chain(headers.map(|(index, value)| (header_variable(index), value))).collect()
}

fn header_variable(index: usize) -> String {
    format!("TACKROOM_CODEX_HEADER_{index}")
}

/// The parameters that `thread/start` and `thread/resume` share. Codex does not store them.
pub async fn for_thread(
    server: &AppServer,
    program: &Program,
    attempt: &Attempt,
    tools: &NativeToolMode,
) -> Result<Value, Error> {
    let is_unsandboxed = matches!(tools, NativeToolMode::Unsandboxed { .. });
    let official = is_official(&attempt.provider, &attempt.endpoint);
    let operator = if !is_unsandboxed
        || attempt.tool_policy.guarded
        || program.has_variables()
        || (official && !uses_login(attempt))
    {
        let place = json!({ "cwd": attempt.workspace.to_string_lossy(), "includeLayers": false });
        server.connection.call::<WithConfig>("config/read", place).await?.config
    } else {
        OperatorConfig::default()
    };

    let mut params = json!({
        "model": attempt.model,
        "cwd": attempt.workspace.to_string_lossy(),
        // With a wider sandbox here, Codex may mark the workspace as trusted in the operator's
        // settings, and run the workspace's servers and hooks. Each turn sets the real permissions.
        "sandbox": "read-only",
        "approvalPolicy": approval_policy(attempt, tools),
        "approvalsReviewer": "user",
        // The host has put the workspace's `AGENTS.md` into the instructions.
        "config": { "features.default_mode_request_user_input": true, "project_doc_max_bytes": 0 },
    });
    if !uses_login(attempt) {
        params["modelProvider"] = PROVIDER.into();
        params["config"][format!("model_providers.{PROVIDER}")] = provider(attempt, &operator);
    }
    let config = &mut params["config"];
    if !official {
        config["model_context_window"] = attempt.context_window.into();
    }
    config["tool_output_token_limit"] =
        (attempt.context_window / WINDOW_PER_RESULT_TOKEN).min(MAX_RESULT_TOKENS).into();
    // An attempt that is to have no tools at all, such as a side completion, asks no questions.
    if tools.is_off() && attempt.tools.is_empty() {
        config["tools.experimental_request_user_input.enabled"] = false.into();
    }
    hide_keys(config, &server.credentials, &operator);
    tools.configure(config, attempt, server, &operator);
    Ok(params)
}

/// The parameters of `turn/start`.
pub fn for_turn(
    server: &AppServer,
    attempt: &Attempt,
    tools: &NativeToolMode,
    thread: &str,
    effort: Option<String>,
) -> Value {
    let images =
        attempt.images.iter().map(|it| json!({ "type": "image", "url": it.to_data_url() }));
    let text = (!attempt.prompt.is_empty()).then(|| text_input(&attempt.prompt));
    let mut params = json!({
        "model": attempt.model,
        "cwd": attempt.workspace.to_string_lossy(),
        "approvalPolicy": approval_policy(attempt, tools),
    });
    match (tools.profile_name(), tools) {
        (Some(name), _) => params["permissions"] = name.into(),
        (None, NativeToolMode::Off) => params["sandboxPolicy"] = json!({ "type": "readOnly" }),
        (None, _) => params["sandboxPolicy"] = json!({ "type": "dangerFullAccess" }),
    }
    if let Some(effort) = effort {
        params["effort"] = effort.into();
    }
    // A loaded thread keeps its settings, and sending them again slows the turn down.
    let remember = |it: &mut LoadedThread| std::mem::replace(&mut it.turn_settings, params.clone());
    if server.connection.update_thread(thread, remember) == params {
        params = json!({});
    }
    params["threadId"] = thread.into();
    params["input"] = text.into_iter().chain(images).collect();
    if tools.is_off() {
        // Some models keep `apply_patch` even when it is turned off. This hides all files from it.
        params["environments"] = json!([]);
    }
    params
}

pub fn text_input(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

/// Codex may run an approved command outside its sandbox. We therefore let it ask only when a
/// person will answer, or when there is no sandbox to leave.
pub fn may_ask(Attempt { sandbox, tool_policy, .. }: &Attempt) -> bool {
    match sandbox {
        SandboxMode::Off => true,
        SandboxMode::WorkspaceWrite => !tool_policy.pre_approved,
        _ => false,
    }
}

/// Codex also asks when native tools are off, so that the plugin can refuse.
fn approval_policy(attempt: &Attempt, tools: &NativeToolMode) -> &'static str {
    let needs_answer = attempt.tool_policy.guarded || !attempt.tool_policy.pre_approved;
    if tools.is_off() || needs_answer && may_ask(attempt) { "untrusted" } else { "never" }
}

/// Defines a separate provider for the host's key, so that Codex's login is not touched.
fn provider(attempt: &Attempt, operator: &OperatorConfig) -> Value {
    let Endpoint { base_url, headers, timeout_ms, .. } = &attempt.endpoint;
    // Codex uses OpenAI's own features, such as its compaction, only for a provider named `OpenAI`.
    let (name, url) = match base_url {
        Some(url) if !is_official(&attempt.provider, &attempt.endpoint) => ("Tackroom", &**url),
        _ => ("OpenAI", operator.openai_base_url.as_deref().unwrap_or(OFFICIAL_URL)),
    };
    let headers = headers.keys().enumerate();
    let headers: Map<_, _> =
        headers.map(|(index, name)| (name.clone(), header_variable(index).into())).collect();
    let mut provider = json!({
        "name": name,
        "base_url": url,
        "wire_api": "responses",
        "env_http_headers": headers,
        // Each retry of a stream has its own retries of the request, so these two multiply.
        "request_max_retries": 1,
        "stream_max_retries": 2,
    });
    if attempt.api_key.is_some() {
        provider["env_key"] = KEY_VARIABLE.into();
    }
    if let Some(timeout) = timeout_ms {
        provider["stream_idle_timeout_ms"] = (*timeout).into();
    }
    provider
}

/// Hides keys from Codex's commands by setting their variables to nothing. An `exclude` list would
/// replace the operator's own list, whereas Codex merges this table with the operator's.
fn hide_keys(config: &mut Value, credentials: &Credentials, operator: &OperatorConfig) {
    let providers = operator.model_providers.iter().flatten();
    let configured = providers.flat_map(|(_, provider)| {
        let headers = provider.env_http_headers.iter().flatten().map(|(_, variable)| variable);
        headers.chain(&provider.env_key)
    });
    let names = credentials.keys().chain(configured);
    let emptied: Map<_, _> = names.map(|name| (name.to_owned(), "".into())).collect();
    if !emptied.is_empty() {
        config["shell_environment_policy.set"] = emptied.into();
        // A shell snapshot would write the keys to a file that every command reads first.
        config["features.shell_snapshot"] = false.into();
    }
}
