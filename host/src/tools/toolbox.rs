//! The tools that an agent has, with its policy applied. Turns share them for as long as nothing
//! changes, so that thousands of tools are sorted, fitted and indexed only once.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::Value;
use tackroom_plugin_api::{SandboxMode, Tool, ToolSpec};

use super::arguments::{self, Schema};
use super::kind::ToolKind;
use super::policy::{Origin, Policy, own_tools};
use super::rules::ToolRules;
use super::search::FittedCache;
use crate::config::{SandboxSettings, ToolsConfig};
use crate::types::registry::Registry;

/// The [`source`](Definition::source) of a tool that the turn's caller runs. No plugin has this id.
const CLIENT: &str = "(client)";

/// A tool with what runs it. Turns that share one share its schema, compiled at the first call.
pub struct Definition {
    /// What it declared.
    pub spec: ToolSpec,
    /// The plugin that brought it, or `mcp:<server>`; `None` for the host's own.
    pub source: Option<String>,
    pub(super) kind: ToolKind,
}

impl Definition {
    /// The host's own tools, whose descriptions depend on the sandbox's mode and network.
    fn own(sandbox: &SandboxSettings) -> &'static [Arc<Self>] {
        type Tools = OnceLock<Vec<Arc<Definition>>>;
        static BY_MODE: [[Tools; 2]; 3] = [const { [const { OnceLock::new() }; 2] }; 3];
        let define = |(spec, kind)| Arc::new(Self { spec, source: None, kind });
        BY_MODE[sandbox.mode as usize][usize::from(sandbox.network)]
            .get_or_init(|| ToolKind::own(sandbox).into_iter().map(define).collect())
    }

    /// A tool that is not the host's own.
    pub fn foreign(source: String, spec: ToolSpec, tool: Arc<dyn Tool>) -> Arc<Self> {
        let kind = ToolKind::Plugin(tool, Schema::default());
        Arc::new(Self { spec, source: Some(source), kind })
    }

    /// A tool that the turn's caller runs. It changes nothing in the host, so it counts as read-only.
    pub fn of_client(tool: Arc<dyn Tool>) -> Arc<Self> {
        Self::foreign(CLIENT.to_owned(), ToolSpec { read_only: true, ..tool.spec() }, tool)
    }

    pub(super) fn is_clients(&self) -> bool {
        self.source.as_deref() == Some(CLIENT)
    }

    pub(super) fn origin(&self) -> Origin {
        if self.source.is_none() { Origin::Host } else { Origin::Other }
    }

    /// Checks that a tool's schema is valid JSON Schema. The error says where it is not.
    pub fn check_schema(schema: &Value) -> Result<(), String> {
        arguments::check_schema(schema)
    }

    /// Gives each argument the type that `schema` asks for, where the model's meaning is plain.
    pub fn coerce(schema: &Value, args: &mut Value) {
        arguments::coerce(schema, args);
    }

    /// Whether a call has the line to itself. Messages must reach the user in their order.
    pub(super) fn runs_alone(&self) -> bool {
        !self.spec.read_only || matches!(self.kind, ToolKind::Message)
    }
}

/// Adds those of `more` whose names are free.
fn add_tools(tools: &mut Vec<Arc<Definition>>, more: impl Iterator<Item = Arc<Definition>>) {
    let taken: HashSet<_> = tools.iter().map(|tool| tool.spec.name.as_str()).collect();
    let (clashing, mut free): (Vec<_>, Vec<_>) =
        more.partition(|tool| taken.contains(tool.spec.name.as_str()));
    for clash in clashing {
        let (plugin, tool) = (clash.source.as_deref(), &clash.spec.name);
        tracing::warn!(plugin, tool, "a tool is left out because an earlier one has its name");
    }
    tools.append(&mut free);
}

/// What a [`Toolbox`] is made from.
#[derive(Clone, Copy)]
pub struct ToolSources<'a> {
    /// The plugins' tools.
    pub registry: &'a Registry,
    /// The tools of MCP servers, whose names are unique.
    pub mcp: &'a [Arc<Definition>],
    /// The tools that the turn's caller runs. Each replaces any other tool of its name.
    pub client: &'a [Arc<Definition>],
    /// The operator's policy.
    pub config: &'a ToolsConfig,
    /// What commands may read, change and reach.
    pub sandbox: &'a SandboxSettings,
}

pub struct Toolbox {
    /// The caller's tools, the host's, the plugins' and then the MCP servers'. Each comes with the
    /// reason why it is neither listed nor run, if there is one.
    pub(super) tools: Vec<(Arc<Definition>, Option<&'static str>)>,
    pub(super) config: ToolsConfig,
    pub(super) rules: ToolRules,
    pub(super) fitted: FittedCache,
}

impl Toolbox {
    /// It touches no file and compiles no schema.
    pub fn new(
        ToolSources { registry, mcp, client, config, sandbox }: ToolSources<'_>,
    ) -> Arc<Self> {
        let mut tools = Definition::own(sandbox).to_vec();
        tools.retain(|tool| own_tools(registry).any(|name| name == tool.spec.name));
        let plugins = registry.tools.iter().cloned();
        add_tools(&mut tools, plugins.map(|it| Definition::foreign(it.plugin, it.spec, it.tool)));
        add_tools(&mut tools, mcp.iter().cloned());
        tools.retain(|tool| client.iter().all(|own| own.spec.name != tool.spec.name));
        let policy = Policy::new(config);
        // The caller's tools go first, so that a vendor's limit on their number spares them.
        let tools = client.iter().cloned().chain(tools).map(|tool| {
            let Definition { spec, kind, .. } = &*tool;
            let changes_files = matches!(kind, ToolKind::File(_)) && !spec.read_only;
            let denied = if !tool.is_clients() && !policy.permits(&spec.name, tool.origin()) {
                Some("the tool policy does not allow it")
            } else if changes_files && sandbox.mode == SandboxMode::ReadOnly {
                Some("the sandbox is read-only")
            } else {
                None
            };
            (tool, denied)
        });
        let (config, rules) = (config.clone(), ToolRules::new(&config.rules));
        Arc::new(Self { tools: tools.collect(), config, rules, fitted: FittedCache::default() })
    }

    /// Every tool in order, and why it is denied if it is.
    pub fn tools(&self) -> impl Iterator<Item = (&Arc<Definition>, Option<&'static str>)> {
        self.tools.iter().map(|(tool, denied)| (tool, *denied))
    }

    /// The tools that the model may call.
    pub fn allowed(&self) -> impl Iterator<Item = &ToolSpec> {
        self.tools().filter(|(_, denied)| denied.is_none()).map(|(tool, _)| &tool.spec)
    }

    /// The [`source`](Definition::source) of a tool.
    pub fn source(&self, name: &str) -> Option<&str> {
        self.tools().find(|(tool, _)| tool.spec.name == name)?.0.source.as_deref()
    }
}

/// The latest toolbox for each policy and sandbox of one configuration.
#[derive(Default)]
pub(crate) struct Toolboxes(Mutex<Vec<Kept>>);

struct Kept {
    toolbox: Arc<Toolbox>,
    sandbox: (SandboxMode, bool),
    of_plugins: Vec<Arc<dyn Tool>>,
    of_servers: Vec<Arc<Definition>>,
}

impl Toolboxes {
    pub(crate) fn get(&self, sources: ToolSources<'_>) -> Arc<Toolbox> {
        let ToolSources { registry, mcp, client, config, sandbox } = sources;
        if !client.is_empty() {
            return Toolbox::new(sources);
        }
        let (sandbox, of_plugins) =
            ((sandbox.mode, sandbox.network), registry.tools.iter().map(|it| &it.tool));
        let is_its_place = |kept: &Kept| kept.sandbox == sandbox && kept.toolbox.config == *config;
        let is_current = |kept: &&Kept| {
            is_same(&kept.of_plugins, of_plugins.clone()) && is_same(&kept.of_servers, mcp.iter())
        };
        let mut all = self.0.lock();
        if let Some(kept) = all.iter().find(|kept| is_its_place(kept)).filter(is_current) {
            return Arc::clone(&kept.toolbox);
        }
        let toolbox = Toolbox::new(sources);
        let outdated = Vec::from_iter(all.extract_if(.., |kept| is_its_place(kept)));
        all.push(Kept {
            toolbox: Arc::clone(&toolbox),
            sandbox,
            of_plugins: of_plugins.cloned().collect(),
            of_servers: mcp.to_vec(),
        });
        // Dropping a tool may end its plugin, which must not happen under the lock.
        drop((all, outdated));
        toolbox
    }
}

fn is_same<'a, T: ?Sized + 'a>(
    kept: &[Arc<T>],
    current: impl ExactSizeIterator<Item = &'a Arc<T>>,
) -> bool {
    kept.len() == current.len()
        && kept.iter().zip(current).all(|(one, other)| Arc::ptr_eq(one, other))
}
