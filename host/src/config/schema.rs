//! The shape of the configuration file.
//!
//! The file is checked against the schema that these types derive, so a field added here is a
//! known key everywhere. After loading, ids are normalised and paths are absolute.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tackroom_plugin_api::{ModelApi, SandboxMode, Secret, ThinkingLevel};

/// The whole configuration. The default is what applies without a file.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[allow(missing_docs, reason = "the sections' types say it")]
pub struct Config {
    pub models: ModelsConfig,
    pub agents: AgentsConfig,
    pub plugins: PluginsConfig,
    pub tools: ToolsConfig,
    pub mcp: McpConfig,
    pub store: StoreConfig,
}

/// Where sessions are kept. By default that is a SQLite file in the home.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StoreConfig {
    /// A PostgreSQL database, which any number of hosts can share.
    #[schemars(with = "Option<String>")]
    pub url: Option<Secret>,
    /// The most connections that one host opens to it.
    #[schemars(range(min = 5, max = 1000))]
    pub connections: usize,
    /// What `url` says.
    #[serde(skip)]
    pub database: Option<super::DatabaseUrl>,
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self { url: None, connections: 16, database: None }
    }
}

/// Where models are served.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModelsConfig {
    /// By provider id.
    pub providers: BTreeMap<String, ProviderConfig>,
}

/// A new provider, or changes to an existing one.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderConfig {
    /// The endpoint.
    pub base_url: Option<String>,
    /// The key.
    #[schemars(with = "Option<String>")]
    pub api_key: Option<Secret>,
    /// Extra request headers.
    #[schemars(with = "BTreeMap<String, String>")]
    pub headers: BTreeMap<String, Secret>,
    /// The protocol spoken at the endpoint.
    #[schemars(with = "Option<String>")]
    #[schemars(extend("enum" = ["openai-completions", "openai-responses", "anthropic-messages"]))]
    pub api: Option<ModelApi>,
    /// How long a request may go without progress.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub timeout_seconds: Option<u64>,
    /// The runtime policy for all of its models.
    pub agent_runtime: AgentRuntime,
    /// What is known about its models. Others are accepted too.
    pub models: Vec<ModelConfig>,
    /// The index of each id in `models`.
    #[serde(skip)]
    pub model_indices: BTreeMap<String, usize>,
    /// The unset environment variables that the key or a header names. Those values are left out.
    #[serde(skip)]
    pub unset_variables: Vec<String>,
}

/// A model in a provider's list.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelConfig {
    /// The second half of a model reference.
    pub id: String,
    /// A name for people.
    pub name: Option<String>,
    /// The context window in tokens.
    #[schemars(range(min = 1))]
    pub context_window: Option<u64>,
    /// The most tokens that one reply can have.
    #[schemars(range(min = 1))]
    pub max_tokens: Option<u64>,
    /// Whether it can think before it answers.
    pub reasoning: Option<bool>,
    /// What it can be given.
    pub input: Option<Vec<InputKind>>,
    /// Its prices.
    pub cost: Option<Cost>,
    /// The runtime policy for this model.
    #[serde(default)]
    pub agent_runtime: AgentRuntime,
}

/// A kind of input that a model takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names are the kinds")]
pub enum InputKind {
    Text,
    Image,
    Audio,
    Video,
}

/// Prices in US dollars per million tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[allow(missing_docs, reason = "the names are the kinds of token")]
pub struct Cost {
    pub input: Option<f64>,
    pub output: Option<f64>,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

/// A runtime policy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AgentRuntime {
    /// `auto`, `builtin` or a harness's id, as written; empty for no policy.
    pub id: String,
}

/// The agents.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AgentsConfig {
    /// What applies to every agent.
    pub defaults: AgentSettings,
    /// The named agents. Without any there is one, `main`.
    pub list: Vec<AgentEntry>,
}

/// A named agent.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
pub struct AgentEntry {
    /// What `--agent` calls it.
    pub id: String,
    /// Whether it runs when no agent is named. If none says so, the first does.
    #[serde(default)]
    pub default: bool,
    /// The settings that override the defaults.
    #[serde(flatten)]
    pub settings: AgentSettings,
}

/// The settings of one agent, or of all.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentSettings {
    /// The model, and those to try after it.
    pub model: Option<ModelChoice>,
    /// By `provider/model` or `provider/*`.
    pub models: BTreeMap<String, ModelSettings>,
    /// The folder that the agent works in.
    pub workspace: Option<PathBuf>,
    /// What the model is told before the conversation.
    pub instructions: Option<String>,
    /// Whether the model also gets the workspace's `AGENTS.md` or `CLAUDE.md`.
    pub workspace_instructions: Option<bool>,
    /// The thinking level of a turn that names none.
    #[schemars(with = "Option<String>", extend("enum" = ThinkingLevel::ALL))]
    pub thinking_default: Option<ThinkingLevel>,
    /// The time limit of a turn, without the time in which it waits for a person.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub timeout_seconds: Option<u64>,
    /// How long a turn may wait for approvals and answers, in all.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub wait_timeout_seconds: Option<u64>,
    /// What commands may change.
    pub sandbox: SandboxConfig,
    /// What differs from the top-level `tools`.
    pub tools: AgentTools,
    /// Settings that may still change.
    pub experimental: ExperimentalConfig,
    /// Accepted with a warning: a policy for a whole agent has no effect.
    pub agent_runtime: Option<serde_json::Value>,
}

/// An agent's `model`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ModelChoice {
    /// That model alone.
    One(String),
    /// A model and those to try after it.
    Chain {
        /// The first to try.
        primary: Option<String>,
        /// The others, in order.
        #[serde(default)]
        fallbacks: Vec<String>,
    },
}

/// An entry of an agent's `models`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelSettings {
    /// The runtime policy.
    pub agent_runtime: AgentRuntime,
}

/// An agent's `sandbox`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SandboxConfig {
    /// What commands may change.
    #[schemars(with = "Option<String>", extend("enum" = ["workspace-write", "read-only", "off"]))]
    pub mode: Option<SandboxMode>,
    /// Whether commands may use the network.
    pub network: Option<bool>,
    /// Paths that commands may read although the sandbox would close them.
    pub readable: Option<Vec<PathBuf>>,
    /// Paths outside the workspace that commands may change.
    pub writable: Option<Vec<PathBuf>>,
    /// The names of further environment variables that commands inherit.
    pub env: Option<Vec<String>>,
}

/// An agent's `experimental`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExperimentalConfig {
    /// Whether to use the defaults that suit a small local model.
    pub local_model_lean: Option<bool>,
}

/// Which plugins load, and how. Plugin ids are trimmed and in lower case.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PluginsConfig {
    /// When false, no plugin loads.
    pub enabled: bool,
    /// If present, the only plugins that may load.
    pub allow: Option<Vec<String>>,
    /// Plugins that never load.
    pub deny: Vec<String>,
    /// Where to look, beside the plugin folder.
    pub load: LoadConfig,
    /// By plugin id.
    pub entries: BTreeMap<String, PluginEntry>,
    /// Where packages are published, by a name of the operator's choice.
    pub sources: BTreeMap<String, SourceConfig>,
    /// Whether an installed plugin loads only if it comes from a signed package.
    pub require_signature: bool,
    /// What `sources` says.
    #[serde(skip)]
    pub package_sources: BTreeMap<String, super::PackageSource>,
}

/// A folder of packages with their index.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceConfig {
    /// The folder's URL or path.
    pub url: String,
    /// The minisign key of whoever publishes there.
    pub public_key: String,
}

impl Default for PluginsConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            allow: None,
            deny: Vec::new(),
            load: LoadConfig::default(),
            entries: BTreeMap::new(),
            sources: BTreeMap::new(),
            require_signature: false,
            package_sources: BTreeMap::new(),
        }
    }
}

/// `plugins.load`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoadConfig {
    /// Plugins, or folders of them.
    pub paths: Vec<PathBuf>,
}

/// The settings of one plugin.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PluginEntry {
    /// Absent when the plugin's own default applies.
    pub enabled: Option<bool>,
    /// What the plugin is given, once it fits the plugin's schema.
    pub config: Option<serde_json::Value>,
    /// The hash that its library must have: 64 hexadecimal digits in lower case.
    pub sha256: Option<String>,
    /// Where it runs.
    pub isolation: Option<Isolation>,
}

/// Where a plugin runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    /// In the host's process.
    #[default]
    InProcess,
    /// In a process of its own.
    Worker,
}

/// Which tools a model gets, and when a call needs approval.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolsConfig {
    /// If present, globs and groups for the only tools that are offered.
    pub allow: Option<Vec<String>>,
    /// Globs and groups for tools that are never offered.
    pub deny: Vec<String>,
    /// Whether changes need approval.
    pub approval: ApprovalMode,
    /// Which calls run unasked, always need a person's approval, or are denied.
    pub rules: Vec<ToolRule>,
    /// Absent when the agent's default applies.
    pub tool_search: Option<ToolSearch>,
}

/// An agent's `tools`. Its `deny` and `rules` add to the top-level ones, and each other key replaces
/// that key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentTools {
    /// If present, globs and groups for the only tools that are offered.
    pub allow: Option<Vec<String>>,
    /// Globs and groups for further tools that are never offered.
    pub deny: Vec<String>,
    /// Whether changes need approval.
    pub approval: Option<ApprovalMode>,
    /// Further rules for calls.
    pub rules: Vec<ToolRule>,
    /// Whether and how the model searches for tools.
    pub tool_search: Option<ToolSearch>,
}

/// An entry of `tools.rules`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct ToolRule {
    /// A name, glob or group for the tools that it is about.
    pub tool: String,
    /// A glob for one command of a command line.
    pub command: Option<String>,
    /// A glob for a path, as `.gitignore` would have it.
    pub path: Option<String>,
    /// What happens to a call that matches.
    pub action: RuleAction,
}

/// What a rule does with a call. The order is from the most lenient to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RuleAction {
    /// The call runs without approval.
    Allow,
    /// A person must approve the call each time.
    Ask,
    /// The call never runs.
    Deny,
}

/// Whether a tool that can change something needs approval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalMode {
    /// The tool needs approval.
    #[default]
    Ask,
    /// The tool runs without approval.
    Allow,
}

/// `tools.toolSearch`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ToolSearch {
    /// Written `false`: the model sees every tool.
    Off(#[schemars(extend("const" = false))] bool),
    /// The model searches for tools.
    On {
        /// How the model searches.
        mode: ToolSearchMode,
    },
}

/// How a model finds tools that it is not shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ToolSearchMode {
    /// With tools that search, describe and call.
    Tools,
    /// With the same tools, plus a list of names and the likely schemas.
    Directory,
    /// With JavaScript.
    Code,
}

/// MCP servers as sources of tools.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct McpConfig {
    /// By name.
    pub servers: BTreeMap<String, McpServer>,
}

/// An MCP server. It has either a `command` or a `url`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct McpServer {
    /// When false, it is not started and offers no tools.
    pub enabled: Option<bool>,
    /// The program, which speaks over its standard input and output.
    pub command: Option<String>,
    /// The program's arguments.
    pub args: Vec<String>,
    /// The program's environment.
    #[schemars(with = "BTreeMap<String, String>")]
    pub env: BTreeMap<String, Secret>,
    /// The folder that the program runs in; the configuration file's by default.
    pub cwd: Option<PathBuf>,
    /// The address of a server that speaks HTTP.
    pub url: Option<String>,
    /// Headers for each request to that address.
    #[schemars(with = "BTreeMap<String, String>")]
    pub headers: BTreeMap<String, Secret>,
    /// How long it may take to start and list its tools.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub start_timeout_seconds: Option<u64>,
    /// How long a call may take.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub timeout_seconds: Option<u64>,
    /// Whether the tools that the server marks as read-only run without approval.
    pub trust_read_only_hints: bool,
}

impl McpServer {
    /// The folder that its program runs in.
    pub fn folder(&self) -> &Path {
        self.cwd.as_deref().unwrap_or(Path::new("."))
    }
}
