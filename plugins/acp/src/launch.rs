//! Turns an attempt's endpoint and limits into the agent's command and settings.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tackroom_plugin_api::agent::NO_KEY;
use tackroom_plugin_api::tokio::process::Command;
use tackroom_plugin_api::{Attempt, Secret, ThinkingLevel, ToolSpec};

use crate::agent::Agent;
use crate::error::Error;
use crate::profile::Settings;
use crate::template::{Variables, text_of};
use crate::{DEFAULT_MODEL, folder, prompt};

/// The output limit for an agent that needs one, if none is stated. Nearly every model accepts it.
const DEFAULT_OUTPUT_LIMIT: u64 = 16_000;
/// The endings of a base URL that a vendor's own client adds by itself.
const API_PATHS: [&str; 3] = ["/v1beta/openai", "/v1beta", "/v1"];

/// All that a process cannot change once it has started.
#[derive(PartialEq)]
pub struct Launch {
    path: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
    pub settings: Settings,
    /// The private folder, if the agent has a profile.
    pub folder: Option<PathBuf>,
    /// The working folder of the agent's session.
    pub cwd: PathBuf,
    /// The host's tools, in order of name. An agent lists them only once.
    pub host_tools: Vec<ToolSpec>,
}

/// How often a failed model request is tried again.
pub fn retries(attempt: &Attempt) -> u32 {
    if attempt.fallbacks > 0 { 0 } else { 2 }
}

impl Launch {
    /// `session` is the plugin's own id for the native session.
    pub fn new(agent: &Agent, attempt: &Attempt, session: &str) -> Result<Self, Error> {
        let path = agent.locate()?;
        let folder = agent.has_profile().then(|| folder::path(agent, session));
        let visible = environment(agent, &["*"]);
        let mut variables = Variables::new(named_values(agent, attempt), visible);
        let home = variables.get("env:HOME");
        let home = if home.is_null() { json!(std::env::home_dir()) } else { home };
        variables.set("home", home);
        variables.set("folder", folder.as_deref().and_then(Path::to_str).into());
        let settings = agent.profile.settings(variables).map_err(Error::Profile)?;

        let inherit: Vec<_> = settings.inherit.iter().map(String::as_str).collect();
        let mut env = environment(agent, &inherit);
        // The host's promises rest on these, so they replace the operator's.
        env.extend(settings.env.iter().map(|(name, it)| (name.into(), text_of(it).into())));
        env.retain(|_, value| !value.is_empty());
        env.extend(agent.plugin_env.iter().map(|(name, it)| (name.into(), it.into())));
        let headers = attempt.endpoint.headers.values().enumerate();
        env.extend(headers.map(|(at, it)| (header_variable(at).into(), it.expose().into())));
        env.extend(folder.iter().map(|it| ("GIT_CEILING_DIRECTORIES".into(), it.into())));

        let mut host_tools = attempt.tools.clone();
        host_tools.sort_by(|a, b| a.name.cmp(&b.name));
        let cwd = folder.as_ref().map_or(attempt.workspace.clone(), |it| it.join(folder::WORK));
        Ok(Self { path, env, settings, folder, cwd, host_tools })
    }

    /// The launch of a process that runs no turn, for the agent's own provider.
    pub fn without_turn(agent: &Agent, session: &str) -> Result<Self, Error> {
        let attempt = Attempt {
            provider: agent.id.clone(),
            model: DEFAULT_MODEL.to_owned(),
            workspace: agent.data.clone(),
            ..Attempt::default()
        };
        Self::new(agent, &attempt, session)
    }

    /// The command that starts the agent as an ACP server.
    pub fn command(&self, agent: &Agent) -> Command {
        let own = agent.profile.argument.iter().filter(|it| !agent.args.contains(it));
        self.command_with(agent, agent.args.iter().chain(own))
    }

    /// The command that prints the version of an agent with a profile.
    pub fn version_command(&self, agent: &Agent) -> Command {
        let others = agent.args.iter().filter(|it| agent.profile.argument.as_ref() != Some(it));
        self.command_with(agent, others.map(String::as_str).chain(["--version"]))
    }

    fn command_with(&self, agent: &Agent, args: impl Iterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.path);
        // In the workspace, `python -m agent` or `npx agent` could run code that a model wrote.
        let private = self.folder.as_ref().map(|_| &self.cwd);
        let start = private.or(agent.plugin_folder.as_ref()).unwrap_or(&agent.data);
        command.args(args).current_dir(start).env_clear().envs(&self.env);
        command
    }
}

/// The ordinary variables, those named in `inherit` and the operator's. An empty value removes one.
fn environment(agent: &Agent, inherit: &[&str]) -> BTreeMap<OsString, OsString> {
    let mut env = BTreeMap::from_iter(agent.program.environment(inherit, &[]));
    env.retain(|_, value| !value.is_empty());
    env
}

fn header_variable(index: usize) -> String {
    format!("TACKROOM_HEADER_{index}")
}

fn named_values(agent: &Agent, attempt: &Attempt) -> Value {
    let Attempt { endpoint, model, .. } = attempt;
    let base_url = endpoint.base_url.as_deref().map(|url| url.trim_end_matches('/'));
    let root_url =
        base_url.map(|url| API_PATHS.iter().find_map(|it| url.strip_suffix(it)).unwrap_or(url));
    let headers = &endpoint.headers;
    let lines: Vec<_> =
        headers.iter().map(|(name, it)| format!("{name}: {}", it.expose())).collect();
    let reference = |(at, name): (usize, &String)| {
        (name.clone(), format!("${{{}}}", header_variable(at)).into())
    };
    let references: Map<_, _> = headers.keys().enumerate().map(reference).collect();
    let has_headers = !headers.is_empty();
    let max_tokens = attempt.sampling.max_tokens.or(attempt.max_tokens);
    let effort = attempt.thinking.filter(|level| *level != ThinkingLevel::Off);
    json!({
        "login": agent.is_own_provider(&attempt.provider, endpoint),
        "plans": attempt.tool_policy.native_tools,
        "instructions": agent.profile.takes_instructions.then(|| prompt::instructions(agent, attempt)),
        "cache": agent.data.join("cache").to_str(),
        "password": agent.host.password,
        "modelId": model,
        "model": (model != DEFAULT_MODEL).then_some(model),
        "api": endpoint.api,
        "baseUrl": base_url,
        "rootUrl": root_url,
        "key": attempt.api_key.as_ref().map_or(NO_KEY, Secret::expose),
        "headers": has_headers.then_some(headers),
        "headerLines": has_headers.then(|| lines.join("\n")),
        "headerList": has_headers.then(|| lines.join(", ")),
        "headerVariables": has_headers.then_some(references),
        "contextWindow": attempt.context_window,
        "maxTokens": max_tokens,
        "outputLimit": max_tokens.unwrap_or(DEFAULT_OUTPUT_LIMIT.min(attempt.context_window / 4)),
        "thinking": attempt.thinking,
        "thinks": effort.is_some(),
        "effort": effort,
        "attempts": retries(attempt) + 1,
    })
}
