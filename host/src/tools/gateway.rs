//! The way of every tool call: policy, arguments, guards, approval, record, execution, middleware.

mod answer;
mod checks;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tackroom_plugin_api::{
    Approval, ApprovalRequest, SandboxMode, Tool, ToolCall, ToolInvocation, ToolResult, ToolSpec,
    TurnHandle,
};

use self::answer::Answer;
use self::checks::{Guarded, Runner};
use super::approval::{Approver, PreApproval, Reach};
use super::arguments::{self, Schema};
use super::call_queue::{CallPermit, CallQueue};
use super::files::{CallContext, Output, Reservation, Workspace};
use super::guards::Guards;
use super::kind::{ParsedCall, ToolKind};
use super::middleware::ResultFilter;
use super::policy::Policy;
use super::shorten::{self, excerpt};
use crate::config::{ApprovalMode, SandboxSettings, ToolsConfig};
use crate::secrets::Secrets;
use crate::system::home::Home;
use crate::types::ask::Asker;
use crate::types::registry::{Registry, ToolOutput};
use crate::types::{Denial, DenialReason, Rewrite, TimeLimits};

/// The [`source`](Definition::source) of a tool that the turn's caller runs. No plugin has this id.
const CLIENT: &str = "(client)";

/// What a [`Gateway`] is made from.
pub struct GatewaySetup<'a> {
    /// The plugins' tools, guards and middleware.
    pub registry: &'a Registry,
    /// The tools of MCP servers, whose names are unique.
    pub mcp: &'a [Arc<Definition>],
    /// The tools that the turn's caller runs. Each replaces any other tool of its name.
    pub client: &'a [Arc<Definition>],
    /// The operator's policy.
    pub config: &'a ToolsConfig,
    /// The id of the harness that runs the attempt, in its one spelling.
    pub runtime: &'a str,
    /// The session's key.
    pub session: &'a str,
    /// The agent's id.
    pub agent: &'a str,
    /// The turn's id.
    pub run: &'a str,
    /// The absolute path of the folder that the agent works in.
    pub workspace: PathBuf,
    /// What commands may read, change and reach. The file tools keep to the same rules.
    pub sandbox: &'a SandboxSettings,
    /// Tools keep out of it, except for a workspace that has a folder of its own there.
    pub home: &'a Home,
    /// What else tools keep out of: the configuration file and the plugin paths.
    pub protected: Vec<PathBuf>,
    /// Who answers for the user, if anybody can.
    pub asker: Option<Arc<dyn Asker>>,
    /// What the user has said yes to in advance.
    pub pre_approval: PreApproval,
    /// The keys that no result may hold.
    pub secrets: Secrets,
    /// The model's context window in tokens, which limits the size of a result.
    pub context_window: u64,
    /// How long guards and middleware may take.
    pub limits: &'a TimeLimits,
    /// What guards and the plugins' tools can do in the turn.
    pub turn: TurnHandle,
    /// Is told of each call whose arguments a guard has replaced.
    pub record_rewrite: Box<dyn Fn(Rewrite) + Send + Sync>,
}

/// The tools of one attempt.
pub struct Gateway {
    tools: Vec<Entry>,
    pub(super) filter: ResultFilter,
    guards: Guards,
    pub(super) limits: TimeLimits,
    turn: TurnHandle,
    record_rewrite: Box<dyn Fn(Rewrite) + Send + Sync>,
    runtime: String,
    session: String,
    agent: String,
    run: String,
    workspace: Arc<Workspace>,
    approver: Approver,
    secrets: Secrets,
    result_limit: usize,
    queue: CallQueue,
}

/// A tool with what runs it. Turns that share one share its schema, compiled at the first call.
pub struct Definition {
    /// What it declared.
    pub spec: ToolSpec,
    /// The plugin that brought it, or `mcp:<server>`; `None` for the host's own.
    pub source: Option<String>,
    kind: ToolKind,
}

struct Entry {
    tool: Arc<Definition>,
    /// Why the tool is neither listed nor run.
    denied: Option<&'static str>,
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

    /// Checks that a tool's schema is valid JSON Schema. The error says where it is not.
    pub fn check_schema(schema: &Value) -> Result<(), String> {
        arguments::check_schema(schema)
    }

    /// Gives each argument the type that `schema` asks for, where the model's meaning is plain.
    pub fn coerce(schema: &Value, args: &mut Value) {
        arguments::coerce(schema, args);
    }

    /// Whether a call has the line to itself. Messages must reach the user in their order.
    fn runs_alone(&self) -> bool {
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

impl Gateway {
    /// Prepares the tools. It touches no file and compiles no schema.
    pub fn new(setup: GatewaySetup<'_>) -> Arc<Self> {
        let GatewaySetup { registry, config, runtime, .. } = setup;
        let policy = Policy::new(config);
        let mut tools = Definition::own(setup.sandbox).to_vec();
        let plugins = registry.tools.iter().cloned();
        let plugins =
            plugins.map(|entry| Definition::foreign(entry.plugin, entry.spec, entry.tool));
        add_tools(&mut tools, plugins);
        add_tools(&mut tools, setup.mcp.iter().cloned());
        tools.retain(|tool| setup.client.iter().all(|own| own.spec.name != tool.spec.name));
        // The caller's tools go first, so that a vendor's limit on their number spares them.
        let tools = setup.client.iter().cloned().chain(tools).map(|tool| {
            let Definition { spec, kind, .. } = &*tool;
            let changes_files = matches!(kind, ToolKind::File(_)) && !spec.read_only;
            let denied = if !tool.is_clients() && !policy.permits(&spec.name) {
                Some("the tool policy does not allow it")
            } else if changes_files && setup.sandbox.mode == SandboxMode::ReadOnly {
                Some("the sandbox is read-only")
            } else {
                None
            };
            Entry { tool, denied }
        });
        let is_allowed = config.approval == ApprovalMode::Allow;
        let pre_approval = if is_allowed { PreApproval::Everything } else { setup.pre_approval };
        Arc::new(Self {
            tools: tools.collect(),
            filter: ResultFilter::new(
                registry,
                runtime,
                setup.secrets.clone(),
                setup.limits.middleware,
            ),
            guards: registry.guards.as_slice().into(),
            limits: *setup.limits,
            turn: setup.turn,
            record_rewrite: setup.record_rewrite,
            agent: setup.agent.to_owned(),
            runtime: runtime.to_owned(),
            session: setup.session.to_owned(),
            run: setup.run.to_owned(),
            workspace: Arc::new(Workspace::new(
                setup.workspace,
                setup.home,
                setup.protected,
                setup.sandbox.clone(),
            )),
            approver: Approver::new(setup.asker, pre_approval, setup.secrets.clone()),
            secrets: setup.secrets,
            result_limit: shorten::limit(setup.context_window),
            queue: CallQueue::default(),
        })
    }

    /// The tools that the model may call: the caller's, the host's, the plugins', then the MCP servers'.
    pub fn specs(&self) -> Vec<ToolSpec> {
        self.allowed().cloned().collect()
    }

    /// Every tool in that order, without a copy, and why it is denied if it is.
    pub fn tools(&self) -> impl Iterator<Item = (&Arc<Definition>, Option<&'static str>)> {
        self.tools.iter().map(|entry| (&entry.tool, entry.denied))
    }

    /// The [`source`](Definition::source) of a tool.
    pub fn source(&self, name: &str) -> Option<&str> {
        self.tools.iter().find(|entry| entry.tool.spec.name == name)?.tool.source.as_deref()
    }

    /// Makes the result of a harness's own tool fit to be stored and shown. Middleware has no part
    /// in it: middleware that could see such a result turns native tools off.
    pub fn admit_native(&self, result: &mut ToolResult) {
        self.secrets.scrub_result(result);
        shorten::shorten(result, self.result_limit);
    }

    /// The folder that the tools work in, with the rules that bind them.
    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    /// The actions that were denied so far, in order.
    pub fn denials(&self) -> Vec<Denial> {
        self.approver.denials()
    }

    /// Whether every action has its yes in advance, from the command line or `tools.approval`.
    pub fn is_pre_approved(&self) -> bool {
        self.approver.is_pre_approved(Reach::Unlimited)
    }

    /// Gets the user's yes for an action, a native tool's too. One request is shown at a time.
    pub async fn approve(&self, request: &ApprovalRequest) -> Approval {
        self.approver.approve(request, Reach::Unlimited, None).await
    }

    /// Runs one call to its result, which has passed middleware.
    ///
    /// The call takes its place in the queue now, not when the future is first polled: one that can
    /// change something waits for all earlier calls, any other for the earlier ones that can.
    /// `recorded` is awaited just before the tool runs, and never for a call that is refused.
    /// Dropping the future cancels the call.
    pub fn call(
        self: &Arc<Self>,
        call: ToolCall,
        recorded: BoxFuture<'static, Result<(), String>>,
    ) -> BoxFuture<'static, Answer> {
        let admitted = (self.find(&call.name))
            .map(|index| (index, self.queue.enqueue(self.tools[index].tool.runs_alone())));
        let gateway = Arc::clone(self);
        Box::pin(async move {
            let answered = match admitted {
                Ok((index, permit)) => {
                    gateway.answer(&gateway.tools[index].tool, call, permit, recorded).await
                }
                Err(refusal) => Err(refusal),
            };
            answered.unwrap_or_else(|refusal| Answer {
                result: ToolResult::error(gateway.secrets.scrub(&refusal)),
                lacks_middle: false,
                limit: gateway.result_limit,
                memory: Reservation::default(),
                message: None,
            })
        })
    }

    /// The tools of [`specs`](Self::specs), without a copy.
    pub fn allowed(&self) -> impl Iterator<Item = &ToolSpec> {
        self.tools.iter().filter(|entry| entry.denied.is_none()).map(|entry| &entry.tool.spec)
    }

    fn find(&self, name: &str) -> Result<usize, String> {
        let Some(index) = self.tools.iter().position(|entry| entry.tool.spec.name == name) else {
            let names: Vec<_> = self.allowed().map(|spec| spec.name.as_str()).collect();
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            let names = excerpt(&names, 4096);
            return Err(format!("Unknown tool `{name}`. Available tools: {names}."));
        };
        match self.tools[index].denied {
            Some(reason) => {
                self.approver.record_denial(name, reason, DenialReason::Policy);
                Err(format!("`{name}` was denied: {reason}."))
            }
            None => Ok(index),
        }
    }

    /// The filtered result, or the host's own words for why the tool did not run.
    async fn answer(
        &self,
        tool: &Definition,
        call: ToolCall,
        permit: CallPermit,
        recorded: BoxFuture<'static, Result<(), String>>,
    ) -> Result<Answer, String> {
        let Definition { spec, kind, .. } = tool;
        let mut args =
            arguments::object(call.args).map_err(|problem| arguments::invalid(spec, &problem))?;
        arguments::coerce(&spec.input_schema, &mut args);
        let mut parsed = kind.parse(spec, &args)?;
        permit.ready().await;
        let guarded = self.guard(ToolCall { args, ..call }, Runner::Host).await?;
        if guarded.was_rewritten {
            parsed = (kind.parse(spec, &guarded.call.args))
                .map_err(|problem| self.deny_rewritten(&spec.name, &problem))?;
        }
        let Guarded { call, demand, .. } = guarded;
        let mut invocation = self.invocation(call.id, call.args);
        let context = self.context(&invocation.call_id, permit);
        let mut approved = None;
        let has_yes = self.approver.is_pre_approved(self.reach(&parsed));
        let is_risky = !spec.read_only && (!has_yes || parsed.unconfined().is_some());
        if is_risky || demand.is_some() {
            let (args, demand) = (&invocation.args, demand.as_deref());
            approved = self.seek_approval(spec, &parsed, args, demand, &context).await?;
        }
        recorded.await.map_err(|error| {
            format!("`{}` was not run, because the call could not be recorded: {error}", spec.name)
        })?;
        let Output { result, path, memory } = parsed.run(&invocation, &context, approved).await;
        // Middleware takes its time, in which the next message must not overtake this one.
        let _message_permit = matches!(parsed, ParsedCall::Message(_)).then_some(context);
        if let Some(path) = path {
            // Middleware that goes by a file's name must see the name that the file really has.
            invocation.args["path"] = path.into();
        }
        let lacks_middle =
            matches!(parsed, ParsedCall::Exec(_)) && answer::lacks_middle(&result.text);
        let message = match &parsed {
            ParsedCall::Message(call) => Some(call.text.clone()),
            _ => None,
        };
        let result = match (self.filter(&spec.name, invocation, result).await, parsed) {
            (result, ParsedCall::File(file)) => file.select_lines(result),
            (result, _) => result,
        };
        Ok(Answer { result, lacks_middle, limit: self.result_limit, memory, message })
    }

    fn reach(&self, call: &ParsedCall) -> Reach {
        let is_confined = self.workspace.inputs.settings.mode != SandboxMode::Off
            && !matches!(call, ParsedCall::Plugin(_))
            && call.unconfined().is_none();
        if is_confined { Reach::Confined } else { Reach::Unlimited }
    }

    fn invocation(&self, call_id: String, args: Value) -> ToolInvocation {
        let (session, run, turn) = (self.session.clone(), self.run.clone(), self.turn.clone());
        let workspace = self.workspace.root().to_owned();
        ToolInvocation { args, call_id, session, run, workspace, turn }
    }

    fn context(&self, call_id: &str, permit: CallPermit) -> CallContext<'_> {
        let call_id = call_id.to_owned();
        let filter = move |path: &str, text| {
            let read = self.invocation(call_id.clone(), json!({ "path": path }));
            self.filter("read", read, ToolResult::text(text)).boxed()
        };
        let (workspace, secrets) = (&self.workspace, &self.secrets);
        CallContext { workspace, secrets, permit: Arc::new(permit), filter: Box::new(filter) }
    }

    async fn filter(&self, tool: &str, call: ToolInvocation, result: ToolResult) -> ToolResult {
        let describe = |result| ToolOutput {
            tool: tool.to_owned(),
            runtime: self.runtime.clone(),
            session: call.session,
            run: call.run,
            call_id: call.call_id,
            args_json: call.args.to_string(),
            result,
        };
        self.filter.apply(tool, result, describe).await
    }
}
