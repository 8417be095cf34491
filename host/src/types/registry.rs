//! Everything that plugins and embedders have registered, in the form that a turn uses.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tackroom_plugin_api::{
    AgentEnd, AgentHarness, Failure, HarnessInfo, PromptDecision, PromptEvent, Provider,
    ProviderModel, Tool, ToolDecision, ToolResult, ToolSpec, TurnHandle, Verdict,
};

/// The id of the built-in runtime.
pub const BUILTIN: &str = "builtin";

/// The one spelling of a runtime id: trimmed, in lower case, with the built-in runtime's aliases
/// resolved.
pub fn runtime_id(spelling: &str) -> String {
    let id = spelling.trim().to_lowercase();
    if matches!(id.as_str(), "openclaw" | "pi") { BUILTIN.to_owned() } else { id }
}

/// Registrations, each with the id of the plugin that made it.
#[derive(Clone, Default)]
pub struct Registry {
    /// The harnesses; ids are unique and in their one spelling.
    pub harnesses: Vec<HarnessEntry>,
    /// The providers; ids are unique and in lower case.
    pub providers: Vec<ProviderEntry>,
    /// The active middleware, in order of plugin id.
    pub middleware: Vec<MiddlewareEntry>,
    /// The tools; names are unique.
    pub tools: Vec<ToolEntry>,
    /// The active guards, in order of plugin id.
    pub guards: Vec<HookEntry<Arc<GuardedCall>, ToolDecision>>,
    /// The active prompt hooks, in order of plugin id.
    pub prompt_hooks: Vec<HookEntry<PromptEvent, PromptDecision>>,
    /// The hooks for finished turns.
    pub end_hooks: Vec<HookEntry<AgentEnd, ()>>,
}

impl Registry {
    /// Adds the registrations of one plugin.
    pub fn extend(&mut self, other: Self) {
        let Self { harnesses, providers, middleware, tools, guards, prompt_hooks, end_hooks } =
            other;
        self.harnesses.extend(harnesses);
        self.providers.extend(providers);
        self.middleware.extend(middleware);
        self.tools.extend(tools);
        self.guards.extend(guards);
        self.prompt_hooks.extend(prompt_hooks);
        self.end_hooks.extend(end_hooks);
    }

    /// Puts what runs in a stated order into that order: by plugin id, and then as it was registered.
    pub fn sort(&mut self) {
        self.middleware.sort_by(|a, b| a.plugin.cmp(&b.plugin));
        self.guards.sort_by(|a, b| a.plugin.cmp(&b.plugin));
        self.prompt_hooks.sort_by(|a, b| a.plugin.cmp(&b.plugin));
    }

    /// Whether it has a guard or a prompt hook.
    pub fn has_blocking_hooks(&self) -> bool {
        !self.guards.is_empty() || !self.prompt_hooks.is_empty()
    }

    /// The harness with this id, given in its one spelling.
    pub fn harness(&self, id: &str) -> Option<&HarnessEntry> {
        self.harnesses.iter().find(|entry| entry.info.id == id)
    }
}

/// A registered harness.
#[derive(Clone)]
pub struct HarnessEntry {
    /// The plugin that brought it.
    pub plugin: String,
    /// What it declared.
    pub info: HarnessInfo,
    /// The only providers that it is asked about, if its manifest lists any.
    pub providers: Option<Vec<String>>,
    /// The harness. A plugin's never blocks the caller, and dropping a future cancels the call.
    pub harness: Arc<dyn AgentHarness>,
}

/// A registered provider.
#[derive(Clone)]
pub struct ProviderEntry {
    /// The plugin that brought it.
    pub plugin: String,
    /// What it declared.
    pub provider: Provider,
    /// Asks the plugin for the provider's current models, if it can say.
    pub list_models: Option<Arc<Hook<(), Vec<ProviderModel>>>>,
}

/// Registered middleware.
#[derive(Clone)]
pub struct MiddlewareEntry {
    /// The plugin that brought it.
    pub plugin: String,
    /// The runtimes that its manifest lists, each in its one spelling, or `*`.
    pub runtimes: Vec<String>,
    /// The names of the tools that it sees; `None` for all.
    pub tools: Option<globset::GlobSet>,
    /// The middleware.
    pub filter: Arc<dyn Filter>,
}

impl MiddlewareEntry {
    /// Whether it runs for turns on this runtime.
    pub fn targets(&self, runtime: &str) -> bool {
        self.runtimes.iter().any(|listed| listed == "*" || listed == runtime)
    }
}

/// Middleware as the host calls it.
pub trait Filter: Send + Sync {
    /// Starts the decision on one result. An in-process plugin runs inside this call, so that
    /// "unchanged" costs no thread hand-over, and may block it for ever: call it on a thread that
    /// can be given up. Dropping the future cancels the call.
    fn apply(&self, output: &Arc<ToolOutput>) -> BoxFuture<'static, Result<Verdict, Failure>>;
}

/// A tool's result with the call that it answers. Middleware borrows it in place.
#[derive(Debug, Clone, Default)]
pub struct ToolOutput {
    /// The tool's name.
    pub tool: String,
    /// The id of the harness that runs the turn.
    pub runtime: String,
    /// The session's key.
    pub session: String,
    /// The turn's id.
    pub run: String,
    /// The call's id within the session.
    pub call_id: String,
    /// The arguments that the tool ran with, as JSON.
    pub args_json: String,
    /// The result.
    pub result: ToolResult,
}

/// A registered tool.
#[derive(Clone)]
pub struct ToolEntry {
    /// The plugin that brought it.
    pub plugin: String,
    /// What it declared.
    pub spec: ToolSpec,
    /// The tool. A plugin's never blocks the caller, and dropping a future cancels the call.
    pub tool: Arc<dyn Tool>,
}

/// A tool call as a guard sees it. The guard borrows it in place.
#[derive(Debug, Clone, Default)]
pub struct GuardedCall {
    /// The tool's name.
    pub tool: String,
    /// The id of the harness that runs the turn.
    pub runtime: String,
    /// The session's key.
    pub session: String,
    /// The agent's id.
    pub agent: String,
    /// The turn's id.
    pub run: String,
    /// The call's id.
    pub call_id: String,
    /// The arguments, as JSON.
    pub args_json: String,
    /// [`CallFacts`](tackroom_plugin_api::bridge::CallFacts) as JSON.
    pub facts_json: String,
    /// What the guard can do in the turn.
    pub turn: TurnHandle,
}

/// A registered guard or hook.
pub struct HookEntry<In, Out> {
    /// The plugin that brought it.
    pub plugin: String,
    /// The hook. A guard may block its caller, as a [`Filter`] may. No other hook does.
    pub hook: Arc<Hook<In, Out>>,
}

impl<In, Out> Clone for HookEntry<In, Out> {
    fn clone(&self) -> Self {
        Self { plugin: self.plugin.clone(), hook: Arc::clone(&self.hook) }
    }
}

/// A function of a plugin. Dropping its future cancels the call.
pub type Hook<In, Out> = dyn Fn(&In) -> BoxFuture<'static, Result<Out, Failure>> + Send + Sync;
