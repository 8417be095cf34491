//! Tool search: which of an attempt's tools the model is shown, and how it reaches the rest.

mod catalogue;
mod directory;
mod index;
mod meta_tools;
pub(crate) mod script;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use serde_json::json;
use tackroom_plugin_api::{
    Message, NormalizedTools, ToolCall, ToolDiagnostic, ToolResult, ToolSpec,
};

pub use catalogue::Catalogue;
use meta_tools::MetaTool;

use crate::config::{Agent, ToolSearch, ToolSearchMode};
use crate::models::plan::{Plan, ToolFit};
use crate::tools::Toolbox;

/// The tool that replies to the user, which a model must never have to look for.
pub(crate) const REPLY_TOOL: &str = "message";

/// An agent's settings for tool search.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct SearchSettings {
    /// `None` shows every tool.
    pub(crate) mode: Option<ToolSearchMode>,
    /// How many tools a search finds unless it asks for another number.
    hits: usize,
    /// The most tools that directory mode shows in full, and the most bytes that they may take.
    likely: (usize, usize),
    directory_bytes: usize,
}

impl SearchSettings {
    pub(crate) fn new(agent: &Agent) -> Self {
        let mode = match agent.tools.tool_search {
            Some(ToolSearch::On { mode }) => Some(mode),
            Some(ToolSearch::Off(_)) => None,
            None => agent.local_model_lean.then_some(ToolSearchMode::Tools),
        };
        if agent.local_model_lean {
            Self { mode, hits: 5, likely: (3, 6 << 10), directory_bytes: 2 << 10 }
        } else {
            Self { mode, hits: 10, likely: (5, 24 << 10), directory_bytes: 8 << 10 }
        }
    }
}

/// What goes into the model's request.
pub(crate) struct VisibleTools {
    /// The tools, under the names that the model knows them by.
    pub(crate) tools: Vec<ToolSpec>,
    /// The list of hidden tools' names, for the instructions. It is empty except in directory mode.
    pub(crate) directory: String,
}

/// How a model's call is handled.
pub(crate) enum Action {
    /// It goes to the gateway.
    Run,
    /// The host answers it directly, and no tool runs.
    Answer(BoxFuture<'static, ToolResult>),
    /// It is JavaScript to run.
    Script(String),
}

/// A toolbox as one kind of model takes it. Attempts share it.
pub(crate) struct Fitted {
    /// The tools that every attempt shows first: all of them, or else the meta-tools.
    listed: Vec<ToolSpec>,
    /// Maps the model's name for a tool to the host's name, where the two differ.
    renamed: BTreeMap<String, String>,
    /// Empty when every tool is shown.
    pub(crate) catalogue: Arc<Catalogue>,
    /// The host's names for the tools in the catalogue that are always visible too.
    always_shown: Vec<String>,
    directory: String,
    /// The tools that the policy denies. Their calls go to the gateway, which explains the denial.
    denied: HashSet<String>,
    pub(crate) left_out: Vec<ToolDiagnostic>,
}

/// The ways in which one toolbox has been fitted. There is at most one for each API, vendor and
/// mode of search.
#[derive(Default)]
pub(super) struct FittedCache(Mutex<Vec<(ToolFit, SearchSettings, Arc<Fitted>)>>);

impl Fitted {
    fn of(toolbox: &Toolbox, plan: &Plan, search: SearchSettings) -> Arc<Self> {
        let (fit, mut known) = (plan.tool_fit(), toolbox.fitted.0.lock());
        if let Some((.., fitted)) = known.iter().find(|it| it.0 == fit && it.1 == search) {
            return Arc::clone(fitted);
        }
        let fitted = Arc::new(Self::new(toolbox, plan, search));
        known.push((fit, search, Arc::clone(&fitted)));
        fitted
    }

    fn new(toolbox: &Toolbox, plan: &Plan, search: SearchSettings) -> Self {
        let meta_tools = search.mode.map(MetaTool::of).unwrap_or_default();
        // The meta-tools go first, so that no other tool can take one of their names.
        let specs = meta_tools.iter().map(|it| it.spec()).chain(toolbox.allowed().cloned());
        let mut tools = plan.fit_tools(specs.collect());
        if search.mode.is_none() {
            plan.cap_tools(&mut tools);
        }
        let (catalogue, always_shown, directory, denied) = Default::default();
        let NormalizedTools { tools: listed, renamed, diagnostics: left_out } = tools;
        let mut fitted =
            Self { listed, renamed, catalogue, always_shown, directory, denied, left_out };
        if search.mode.is_some() {
            fitted.hide(meta_tools.len(), toolbox, search);
        }
        fitted
    }

    /// Moves every tool after the first `meta_tools` into the catalogue.
    fn hide(&mut self, meta_tools: usize, toolbox: &Toolbox, search: SearchSettings) {
        let mut hidden = self.listed.split_off(meta_tools);
        for spec in &mut hidden {
            self.renamed.get(&spec.name).inspect(|own| spec.name.clone_from(own));
        }
        let catalogue = Catalogue::new(hidden);
        let of_client = toolbox.tools().filter(|(tool, _)| tool.is_clients());
        let names = of_client.map(|(tool, _)| tool.spec.name.as_str());
        let names = names.filter(|name| *name != REPLY_TOOL).chain([REPLY_TOOL]);
        self.always_shown =
            names.filter(|name| catalogue.get(name).is_some()).map(str::to_owned).collect();
        if self.always_shown.len() == catalogue.tools().len() {
            // There is nothing to find.
            self.listed.clear();
        } else if search.mode == Some(ToolSearchMode::Directory) {
            self.directory = directory::names(catalogue.tools(), search.directory_bytes);
        }
        let denied = toolbox.tools().filter(|(_, why)| why.is_some());
        self.denied = denied.map(|(tool, _)| tool.spec.name.clone()).collect();
        self.catalogue = Arc::new(catalogue);
    }
}

/// The tools that one attempt offers its model, both visible and hidden.
pub(crate) struct OfferedTools {
    search: SearchSettings,
    pub(crate) fitted: Arc<Fitted>,
    /// The host's names for those tools in the catalogue that are also visible.
    pub(crate) shown: HashSet<String>,
    /// The `tackroom` program, which runs the model's scripts.
    pub(crate) worker: Option<PathBuf>,
}

impl OfferedTools {
    /// Fits the tools to the model. `prompt` decides which are likely, and `worker` runs its scripts.
    pub(crate) fn new(
        toolbox: &Toolbox,
        plan: &Plan,
        search: SearchSettings,
        prompt: &str,
        worker: Option<&Path>,
    ) -> (Self, VisibleTools) {
        let (fitted, worker) = (Fitted::of(toolbox, plan, search), worker.map(Path::to_owned));
        let Fitted { listed, catalogue, always_shown, directory, .. } = &*fitted;
        let mut visible = VisibleTools { tools: listed.clone(), directory: directory.clone() };
        let mut shown = Vec::from_iter(always_shown.iter().filter_map(|name| catalogue.get(name)));
        if !directory.is_empty() {
            shown.extend(directory::likely(catalogue, prompt, search.likely));
        }
        let mut offered =
            Self { search, fitted: Arc::clone(&fitted), shown: HashSet::new(), worker };
        for spec in shown {
            let name = offered.wire_name(&spec.name).unwrap_or_else(|| spec.name.clone());
            if offered.shown.insert(spec.name.clone()) {
                visible.tools.push(ToolSpec { name, ..spec.clone() });
            }
        }
        (offered, visible)
    }

    /// Turns the name in a model's call into the tool's own.
    pub(crate) fn restore_name(&self, name: &mut String) {
        self.fitted.renamed.get(name).inspect(|own| name.clone_from(own));
    }

    /// The model's name for a tool, if that is not the tool's own.
    pub(crate) fn wire_name(&self, own: &str) -> Option<String> {
        self.fitted.renamed.iter().find(|(_, name)| *name == own).map(|(wire, _)| wire.clone())
    }

    /// How many tools a search finds by default.
    pub(crate) fn hits(&self) -> usize {
        self.search.hits
    }

    pub(crate) fn meta_tools(&self) -> &'static [MetaTool] {
        self.search.mode.map(MetaTool::of).unwrap_or_default()
    }

    /// Decides how to handle a model's call. A `tool_call` is rewritten into the call that it
    /// carries, so that later steps and the transcript treat it as a direct call.
    pub(crate) fn route(&self, call: &mut ToolCall) -> Action {
        let Some(meta_tool) = self.meta_tools().iter().find(|it| it.name() == call.name) else {
            return self.route_to_tool(call);
        };
        let catalogue = Arc::clone(&self.fitted.catalogue);
        match meta_tool.parse(&call.args) {
            Err(problem) => refuse(problem),
            Ok(meta_tools::Request::Search { query, limit }) => {
                let limit = limit.unwrap_or(self.search.hits);
                look_up(move || meta_tools::found(&catalogue, &query, limit))
            }
            Ok(meta_tools::Request::Describe { mut id }) => {
                self.restore_name(&mut id);
                look_up(move || match catalogue.describe(&id) {
                    Ok(tool) => ToolResult::text(tool.to_string()),
                    Err(unknown) => ToolResult::error(unknown),
                })
            }
            Ok(meta_tools::Request::Call { id, args }) => {
                let mut carried = ToolCall { id: call.id.clone(), name: id, args };
                let action = self.route_to_tool(&mut carried);
                if matches!(action, Action::Run) {
                    *call = carried;
                }
                action
            }
            Ok(meta_tools::Request::Script { code }) => Action::Script(code),
        }
    }

    /// Decides how to handle a call that is not to a meta-tool.
    pub(crate) fn route_to_tool(&self, call: &mut ToolCall) -> Action {
        self.restore_name(&mut call.name);
        let name = call.name.clone();
        if let Some(ToolDiagnostic { reason, .. }) =
            self.fitted.left_out.iter().find(|it| it.tool == name)
        {
            refuse(format!("`{name}` is not available: {reason}."))
        } else if self.search.mode.is_none() || self.knows(&name) {
            Action::Run
        } else {
            let catalogue = Arc::clone(&self.fitted.catalogue);
            look_up(move || ToolResult::error(catalogue.unknown(&name)))
        }
    }

    fn knows(&self, name: &str) -> bool {
        self.fitted.catalogue.get(name).is_some() || self.fitted.denied.contains(name)
    }

    /// Puts earlier calls of hidden tools back into `tool_call`. A model imitates its history, and
    /// a native agent refuses a direct call of a tool that it was not given.
    pub(crate) fn wrap_hidden_calls(&self, messages: &mut [Message]) {
        if !self.meta_tools().contains(&MetaTool::Call) {
            return;
        }
        let is_hidden = |name: &str| self.knows(name) && !self.shown.contains(name);
        for message in messages {
            for call in message.tool_calls.iter_mut().filter(|call| is_hidden(&call.name)) {
                call.args = json!({ "id": call.name, "args": call.args.take() });
                MetaTool::Call.name().clone_into(&mut call.name);
            }
            if let Some(name) = message.tool_name.as_mut().filter(|name| is_hidden(name)) {
                MetaTool::Call.name().clone_into(name);
            }
        }
    }
}

fn refuse(why: String) -> Action {
    Action::Answer(ready(ToolResult::error(why)).boxed())
}

/// The first search builds the index, which is too much work for an async thread.
fn look_up(work: impl FnOnce() -> ToolResult + Send + 'static) -> Action {
    Action::Answer(Box::pin(async move {
        let done = tokio::task::spawn_blocking(work).await;
        done.unwrap_or_else(|error| ToolResult::error(format!("The search failed: {error}")))
    }))
}

/// The bytes that a tool takes in a request, without the API's own wrapping.
pub(crate) fn size(spec: &ToolSpec) -> usize {
    spec.name.len() + spec.description.len() + spec.input_schema.to_string().len()
}
