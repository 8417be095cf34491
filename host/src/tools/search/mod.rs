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
use serde_json::json;
use tackroom_plugin_api::{Message, ToolCall, ToolDiagnostic, ToolResult, ToolSpec};

pub use catalogue::Catalogue;
use meta_tools::MetaTool;

use crate::config::{Agent, ToolSearch, ToolSearchMode};
use crate::models::plan::Plan;
use crate::tools::Gateway;

/// The tool that replies to the user, which a model must never have to look for.
pub(crate) const REPLY_TOOL: &str = "message";

/// An agent's settings for tool search.
#[derive(Debug, Clone, Copy)]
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

/// The tools that one attempt offers its model, both visible and hidden.
pub(crate) struct OfferedTools {
    search: SearchSettings,
    /// Maps the model's name for a tool to the host's name, where the two differ.
    renamed: BTreeMap<String, String>,
    /// Empty when every tool is shown.
    pub(crate) catalogue: Arc<Catalogue>,
    /// The host's names for those tools in the catalogue that are also visible.
    pub(crate) shown: HashSet<String>,
    /// The tools that the policy denies. Their calls go to the gateway, which explains the denial.
    denied: HashSet<String>,
    pub(crate) left_out: Vec<ToolDiagnostic>,
    /// The `tackroom` program, which runs the model's scripts.
    pub(crate) worker: Option<PathBuf>,
}

impl OfferedTools {
    /// Fits the gateway's tools to the model. `prompt` decides which are likely, and `worker` runs
    /// its scripts.
    pub(crate) fn new(
        gateway: &Gateway,
        plan: &Plan,
        search: SearchSettings,
        prompt: &str,
        worker: Option<&Path>,
    ) -> (Self, VisibleTools) {
        let meta_tools = search.mode.map(MetaTool::of).unwrap_or_default();
        // The meta-tools go first, so that no other tool can take one of their names.
        let specs = meta_tools.iter().map(|meta_tool| meta_tool.spec()).chain(gateway.specs());
        let mut fitted = plan.fit_tools(specs.collect());
        if search.mode.is_none() {
            plan.cap_tools(&mut fitted);
        }
        let mut visible = VisibleTools { tools: fitted.tools, directory: String::new() };
        let mut offered = Self {
            search,
            renamed: fitted.renamed,
            catalogue: Arc::default(),
            shown: HashSet::new(),
            denied: HashSet::new(),
            left_out: fitted.diagnostics,
            worker: worker.map(Path::to_owned),
        };
        if search.mode.is_some() {
            let denied = gateway.tools().filter(|(_, why)| why.is_some());
            offered.denied = denied.map(|(tool, _)| tool.spec.name.clone()).collect();
            offered.hide(&mut visible, meta_tools.len(), prompt, gateway);
        }
        (offered, visible)
    }

    /// Moves every tool after the first `meta_tools` into the catalogue. The reply tool, the
    /// caller's tools and the likely tools stay visible too.
    fn hide(
        &mut self,
        visible: &mut VisibleTools,
        meta_tools: usize,
        prompt: &str,
        gateway: &Gateway,
    ) {
        let mut hidden = visible.tools.split_off(meta_tools);
        hidden.iter_mut().for_each(|spec| self.restore_name(&mut spec.name));
        let catalogue = Catalogue::new(hidden);
        let of_client = gateway.tools().filter(|(tool, _)| tool.is_clients());
        let names = of_client.map(|(tool, _)| tool.spec.name.as_str());
        let names = names.filter(|name| *name != REPLY_TOOL).chain([REPLY_TOOL]);
        let mut shown = Vec::from_iter(names.filter_map(|name| catalogue.get(name)));
        if shown.len() == catalogue.tools().len() {
            // There is nothing to find.
            visible.tools.clear();
        } else if self.search.mode == Some(ToolSearchMode::Directory) {
            visible.directory = directory::names(catalogue.tools(), self.search.directory_bytes);
            shown.extend(directory::likely(&catalogue, prompt, self.search.likely));
        }
        for spec in shown {
            let name = self.wire_name(&spec.name).unwrap_or_else(|| spec.name.clone());
            if self.shown.insert(spec.name.clone()) {
                visible.tools.push(ToolSpec { name, ..spec.clone() });
            }
        }
        self.catalogue = Arc::new(catalogue);
    }

    /// Turns the name in a model's call into the tool's own.
    pub(crate) fn restore_name(&self, name: &mut String) {
        self.renamed.get(name).inspect(|own| name.clone_from(own));
    }

    /// The model's name for a tool, if that is not the tool's own.
    pub(crate) fn wire_name(&self, own: &str) -> Option<String> {
        self.renamed.iter().find(|(_, name)| *name == own).map(|(wire, _)| wire.clone())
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
        let catalogue = Arc::clone(&self.catalogue);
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
        if let Some(ToolDiagnostic { reason, .. }) = self.left_out.iter().find(|it| it.tool == name)
        {
            refuse(format!("`{name}` is not available: {reason}."))
        } else if self.search.mode.is_none() || self.knows(&name) {
            Action::Run
        } else {
            let catalogue = Arc::clone(&self.catalogue);
            look_up(move || ToolResult::error(catalogue.unknown(&name)))
        }
    }

    fn knows(&self, name: &str) -> bool {
        self.catalogue.get(name).is_some() || self.denied.contains(name)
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
