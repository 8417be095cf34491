//! What an agent's model would see of the tools, found the way that a turn finds it.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;
use tackroom_plugin_api::ToolSpec;

use crate::config::ToolSearchMode;
use crate::host::Host;
use crate::models::plan::Plan;
use crate::tools::search::{OfferedTools, REPLY_TOOL, SearchSettings, size};
use crate::tools::{ToolSources, Toolbox};
use crate::types::Error;

/// The turn that [`Host::tools`] is asked about.
#[derive(Debug, Clone, Default)]
pub struct ToolsRequest {
    /// A model in place of the agent's.
    pub model: Option<String>,
    /// An agent in place of the default one.
    pub agent: Option<String>,
    /// The prompt. In directory mode it decides which tools are shown in full.
    pub prompt: String,
}

/// The tools of a turn, with those that its model would not get.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolListing {
    /// The agent's id.
    pub agent: String,
    /// The `provider/model`.
    pub model: String,
    /// The harness that would run the turn.
    pub harness: String,
    /// The mode of tool search: `off`, `tools`, `directory` or `code`.
    pub mode: &'static str,
    /// The bytes that the visible tools and the directory take in each request.
    pub visible_bytes: usize,
    /// The bytes that the hidden tools would take.
    pub hidden_bytes: usize,
    /// Every tool, the visible ones first.
    pub tools: Vec<ListedTool>,
    /// A sentence for each MCP server that gives no tools at all.
    pub diagnostics: Vec<String>,
}

/// One tool in a [`ToolListing`].
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ListedTool {
    /// The name by which the host and the tool policy know it.
    pub name: String,
    /// What the model calls it, if that differs.
    pub shown_as: Option<String>,
    /// `host`, a plugin's id, or `mcp:` and a server's name.
    pub source: String,
    /// Whether the model gets it.
    pub state: ToolState,
    /// Why it is in that state.
    pub reason: Option<String>,
    /// The bytes that it takes in a request.
    pub bytes: usize,
    /// Whether it changes nothing.
    pub read_only: bool,
    /// Its description for the model.
    pub description: String,
}

/// Whether a model gets a tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ToolState {
    /// It is in each request.
    Visible,
    /// The model can find it through tool search.
    Hidden,
    /// The configuration forbids it.
    Denied,
    /// Its definition is invalid, or the model's API cannot take it.
    Unfit,
}

impl fmt::Display for ToolState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Host {
    /// Lists the tools that a turn would have, as `tackroom tools list` does. It starts the MCP servers.
    pub async fn tools(&self, request: &ToolsRequest) -> Result<ToolListing, Error> {
        let setup = self.setup();
        let agent = setup.agent(request.agent.as_deref(), None)?;
        let chain = setup.chain(&agent, request.model.as_deref(), None).await?;
        let route = setup.route(&agent, &chain[0]).await?;
        let harness = route.harness()?.info.id.clone();
        let mcp = setup.mcp_tools(agent.timeout / 2).await;
        let toolbox = Toolbox::new(ToolSources {
            registry: &route.registry,
            mcp: &mcp.tools,
            client: &[],
            config: &agent.tools,
            sandbox: &agent.sandbox,
        });
        let sources: HashMap<_, _> = (toolbox.tools())
            .filter_map(|(tool, _)| Some((&tool.spec.name, tool.source.as_deref()?)))
            .collect();
        let search = SearchSettings::new(&agent);
        let (offered, visible) = OfferedTools::new(
            &toolbox,
            &Plan::new(&route.model, &harness),
            search,
            &request.prompt,
            None,
        );

        let row = |spec: &ToolSpec, state, reason: Option<&str>| {
            let mut name = spec.name.clone();
            offered.restore_name(&mut name);
            ListedTool {
                shown_as: (name != spec.name).then(|| spec.name.clone()),
                source: sources.get(&name).copied().unwrap_or("host").to_owned(),
                name,
                state,
                reason: reason.map(|reason| route.secrets.scrub(reason).into_owned()),
                bytes: size(spec),
                read_only: spec.read_only,
                description: route.secrets.scrub(&spec.description).into_owned(),
            }
        };
        let mut tools = Vec::new();
        for spec in &visible.tools {
            let reason = match search.mode {
                None => None,
                Some(_) if spec.name == REPLY_TOOL => Some("it replies to the user"),
                Some(_) if offered.meta_tools().iter().any(|it| it.name() == spec.name) => {
                    Some("it reaches the hidden tools")
                }
                Some(_) => Some("the prompt makes it likely"),
            };
            tools.push(row(spec, ToolState::Visible, reason));
        }
        let cause = if agent.tools.tool_search.is_some() {
            "tools.toolSearch"
        } else {
            "experimental.localModelLean"
        };
        let hidden =
            offered.fitted.catalogue.tools().iter().filter(|it| !offered.shown.contains(&it.name));
        tools.extend(
            hidden.map(|spec| row(spec, ToolState::Hidden, Some(&format!("{cause} is set")))),
        );

        let left_out: HashMap<_, _> =
            offered.fitted.left_out.iter().map(|it| (&it.tool, &*it.reason)).collect();
        for (tool, denied) in toolbox.tools() {
            let unfit = left_out.get(&tool.spec.name).map(|reason| (ToolState::Unfit, *reason));
            let missing = denied.map(|reason| (ToolState::Denied, reason)).or(unfit);
            tools.extend(missing.map(|(state, reason)| row(&tool.spec, state, Some(reason))));
        }
        let mut diagnostics = Vec::new();
        for lost in &mcp.lost {
            let Some(name) = lost.tool.clone() else {
                diagnostics.push(lost.to_string());
                continue;
            };
            let state = if lost.is_expected { ToolState::Denied } else { ToolState::Unfit };
            let row = row(&ToolSpec { name, ..ToolSpec::default() }, state, Some(&lost.reason));
            tools.push(ListedTool { source: format!("mcp:{}", lost.server), bytes: 0, ..row });
        }

        let bytes =
            |state| tools.iter().filter(|it| it.state == state).map(|it| it.bytes).sum::<usize>();
        Ok(ToolListing {
            agent: agent.id.clone(),
            model: chain[0].to_string(),
            harness,
            mode: match search.mode {
                None => "off",
                Some(ToolSearchMode::Tools) => "tools",
                Some(ToolSearchMode::Directory) => "directory",
                Some(ToolSearchMode::Code) => "code",
            },
            visible_bytes: bytes(ToolState::Visible) + visible.directory.len(),
            hidden_bytes: bytes(ToolState::Hidden),
            tools,
            diagnostics,
        })
    }
}
