//! An agent's settings, merged over the defaults.

use std::path::PathBuf;
use std::time::Duration;

use tackroom_plugin_api::{SandboxMode, ThinkingLevel};

use super::{
    AgentSettings, AgentTools, AgentsConfig, Config, KeyPath, ModelChoice, SandboxConfig, ToolRule,
    ToolsConfig, fold_id, key_path,
};
use crate::types::{ErrorCode, into_error};

/// The agent that exists when none is listed.
const MAIN: &str = "main";
const DEFAULT_TIMEOUT_SECONDS: u64 = 600;
const DEFAULT_WAIT_TIMEOUT_SECONDS: u64 = 3600;

/// The settings that an agent's turns run with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Agent {
    /// Its id, as the configuration spells it.
    pub id: String,
    /// Its model as written, which may lack the provider.
    pub model: Option<String>,
    /// The models to try next, as written.
    pub fallbacks: Vec<String>,
    /// The absolute path of its workspace, if it has one.
    pub workspace: Option<PathBuf>,
    /// Its instructions; empty if it has none.
    pub instructions: String,
    /// Whether the model also gets the workspace's `AGENTS.md` or `CLAUDE.md`.
    pub workspace_instructions: bool,
    /// Absent when the runtime's own default applies.
    pub thinking: Option<ThinkingLevel>,
    /// The time limit of a turn.
    pub timeout: Duration,
    /// How long a turn may wait for approvals and answers, in all.
    pub wait_timeout: Duration,
    /// What commands may read, change and reach.
    pub sandbox: SandboxSettings,
    /// Which tools it gets, and when a call needs approval.
    pub tools: ToolsConfig,
    /// Whether to use the defaults that suit a small local model.
    pub local_model_lean: bool,
    /// Its index in `agents.list`.
    index: Option<usize>,
}

/// An agent's `sandbox`. Each key that the agent sets replaces the same key of the defaults.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SandboxSettings {
    /// What commands may change.
    pub mode: SandboxMode,
    /// Whether commands may use the network.
    pub network: bool,
    /// Absolute paths that commands may read although the sandbox would close them.
    pub readable: Vec<PathBuf>,
    /// Absolute paths outside the workspace that commands may change.
    pub writable: Vec<PathBuf>,
    /// The names of further environment variables that commands inherit.
    pub env: Vec<String>,
    /// Whether commands may read only the system's folders, toolchains and the places above. It is
    /// set for the turns of a user's token.
    pub reads_only_system: bool,
}

impl SandboxSettings {
    fn merge(own: &SandboxConfig, defaults: &SandboxConfig) -> Self {
        fn list<T: Clone>(own: &Option<Vec<T>>, defaults: &Option<Vec<T>>) -> Vec<T> {
            own.as_ref().or(defaults.as_ref()).cloned().unwrap_or_default()
        }
        Self {
            mode: own.mode.or(defaults.mode).unwrap_or_default(),
            network: own.network.or(defaults.network).unwrap_or(false),
            readable: list(&own.readable, &defaults.readable),
            writable: list(&own.writable, &defaults.writable),
            env: list(&own.env, &defaults.env),
            reads_only_system: false,
        }
    }
}

impl ToolsConfig {
    /// No agent can get a tool back that an outer `deny` has taken away.
    fn changed_by(self, own: &AgentTools) -> Self {
        Self {
            allow: own.allow.clone().or(self.allow),
            deny: [self.deny, own.deny.clone()].concat(),
            rules: [self.rules, own.rules.clone()].concat(),
            approval: own.approval.unwrap_or(self.approval),
            tool_search: own.tool_search.or(self.tool_search),
        }
    }
}

/// An agent id that the configuration does not list.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("there is no agent {id:?}. Name one of: {}; or add it to `agents.list`", known.join(", "))]
pub struct UnknownAgent {
    /// What was asked for.
    pub id: String,
    /// The agents that exist.
    pub known: Vec<String>,
}

into_error!(UnknownAgent);

impl UnknownAgent {
    /// The error's code in JSON.
    pub fn code(&self) -> ErrorCode {
        ErrorCode::UnknownAgent
    }
}

impl AgentsConfig {
    /// The defaults and then each agent's own settings, with their keys.
    pub fn all(&self) -> impl Iterator<Item = (KeyPath, &AgentSettings)> {
        let listed = (0..self.list.len()).filter_map(|index| self.agent_layer(index));
        std::iter::once(self.defaults_layer()).chain(listed)
    }

    /// An agent's own settings and then the defaults, with their keys.
    pub fn layers(&self, agent: &Agent) -> impl Iterator<Item = (KeyPath, &AgentSettings)> {
        agent
            .index
            .and_then(|index| self.agent_layer(index))
            .into_iter()
            .chain([self.defaults_layer()])
    }

    fn defaults_layer(&self) -> (KeyPath, &AgentSettings) {
        (key_path!("agents", "defaults"), &self.defaults)
    }

    fn agent_layer(&self, index: usize) -> Option<(KeyPath, &AgentSettings)> {
        Some((key_path!("agents", "list", index), &self.list.get(index)?.settings))
    }
}

impl ModelChoice {
    /// The first model to try.
    pub fn primary(&self) -> Option<&String> {
        match self {
            Self::One(model) => Some(model),
            Self::Chain { primary, .. } => primary.as_ref(),
        }
    }

    /// The models to try after it.
    pub fn fallbacks(&self) -> &[String] {
        match self {
            Self::One(_) => &[],
            Self::Chain { fallbacks, .. } => fallbacks,
        }
    }
}

impl Config {
    /// The ids of the agents.
    pub fn agent_ids(&self) -> Vec<&str> {
        match &self.agents.list[..] {
            [] => vec![MAIN],
            list => list.iter().map(|agent| agent.id.as_str()).collect(),
        }
    }

    /// The tool policy of each agent.
    pub fn tool_policies(&self) -> impl Iterator<Item = ToolsConfig> {
        self.agent_ids().into_iter().flat_map(|id| self.agent(Some(id))).map(|agent| agent.tools)
    }

    /// Every `allow` and `deny` list with its key.
    pub fn tool_lists(&self) -> impl Iterator<Item = (KeyPath, &[String])> {
        let of_agents = self.agents.all().map(|(key, AgentSettings { tools, .. })| {
            (key.join("tools"), &tools.allow, &tools.deny)
        });
        let all = [(key_path!("tools"), &self.tools.allow, &self.tools.deny)]
            .into_iter()
            .chain(of_agents);
        all.flat_map(|(key, allow, deny)| {
            [(key.join("allow"), allow.as_deref().unwrap_or_default()), (key.join("deny"), deny)]
        })
    }

    /// Every entry of a list of `rules`, with its key.
    pub fn tool_rules(&self) -> impl Iterator<Item = (KeyPath, &ToolRule)> {
        let of_agents = self.agents.all().map(|(key, it)| (key.join("tools"), &it.tools.rules));
        let all = [(key_path!("tools"), &self.tools.rules)].into_iter().chain(of_agents);
        all.flat_map(|(key, rules)| {
            rules.iter().enumerate().map(move |(index, rule)| (key.join("rules").join(index), rule))
        })
    }

    /// The agent with this id, in any letter case, or else the default agent.
    pub fn agent(&self, id: Option<&str>) -> Result<Agent, UnknownAgent> {
        let (list, defaults) = (&self.agents.list, &self.agents.defaults);
        let ids = self.agent_ids();
        let index = match id {
            None => list.iter().position(|agent| agent.default).unwrap_or(0),
            Some(id) => {
                ids.iter().position(|known| fold_id(known) == fold_id(id)).ok_or_else(|| {
                    UnknownAgent {
                        id: id.to_owned(),
                        known: ids.iter().map(|&id| id.into()).collect(),
                    }
                })?
            }
        };
        let own = list.get(index).map_or(defaults, |agent| &agent.settings);
        // An agent that names its own model does not inherit the default fallbacks. Its model may
        // be local on purpose.
        let choice = own.model.as_ref().or(defaults.model.as_ref());
        let primary = choice.and_then(ModelChoice::primary);
        let seconds = own.timeout_seconds.or(defaults.timeout_seconds);
        let wait_seconds = own.wait_timeout_seconds.or(defaults.wait_timeout_seconds);
        let reads_workspace = own.workspace_instructions.or(defaults.workspace_instructions);
        let lean = own.experimental.local_model_lean.or(defaults.experimental.local_model_lean);
        Ok(Agent {
            id: ids[index].to_owned(),
            model: primary.or_else(|| defaults.model.as_ref()?.primary()).cloned(),
            fallbacks: choice.map(ModelChoice::fallbacks).unwrap_or_default().to_vec(),
            workspace: own.workspace.as_ref().or(defaults.workspace.as_ref()).cloned(),
            instructions: (own.instructions.as_ref().or(defaults.instructions.as_ref()))
                .cloned()
                .unwrap_or_default(),
            workspace_instructions: reads_workspace.unwrap_or(true),
            thinking: own.thinking_default.or(defaults.thinking_default),
            timeout: Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS)),
            wait_timeout: Duration::from_secs(wait_seconds.unwrap_or(DEFAULT_WAIT_TIMEOUT_SECONDS)),
            sandbox: SandboxSettings::merge(&own.sandbox, &defaults.sandbox),
            tools: self.tools.clone().changed_by(&defaults.tools).changed_by(&own.tools),
            local_model_lean: lean.unwrap_or(false),
            index: (index < list.len()).then_some(index),
        })
    }
}
