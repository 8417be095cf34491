//! The way of every tool call: policy, arguments, guards, rules, approval, record, execution, middleware.

mod answer;
mod checks;
mod clearance;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tackroom_plugin_api::{SandboxMode, ToolCall, ToolInvocation, ToolResult, TurnHandle};

use self::answer::Answer;
use self::checks::{Guarded, Runner};
use super::approval::{Approver, GrantScope, PreApproval, Reach, SessionGrants};
use super::arguments;
use super::call_queue::{CallPermit, CallQueue};
use super::files::{
    CallContext, Output, PathFilter, Reservation, Workspace, workspace_instructions,
};
use super::guards::Guards;
use super::kind::ParsedCall;
use super::middleware::ResultFilter;
use super::shorten::{self, excerpt};
use super::toolbox::{Definition, Toolbox};
use crate::config::{ApprovalMode, SandboxSettings};
use crate::secrets::Secrets;
use crate::system::home::Home;
use crate::types::ask::Asker;
use crate::types::registry::{Registry, ToolOutput};
use crate::types::{Denial, DenialReason, Rewrite, TimeLimits};

/// What a [`Gateway`] is made from.
pub struct GatewaySetup<'a> {
    /// The plugins' guards and middleware.
    pub registry: &'a Registry,
    /// The tools, with the operator's policy and rules.
    pub toolbox: Arc<Toolbox>,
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
    /// What the user has approved for the rest of the session.
    pub grants: Arc<dyn SessionGrants>,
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
    toolbox: Arc<Toolbox>,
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

impl Gateway {
    /// It touches no file.
    pub fn new(setup: GatewaySetup<'_>) -> Arc<Self> {
        let GatewaySetup { registry, runtime, .. } = setup;
        let is_allowed = setup.toolbox.config.approval == ApprovalMode::Allow;
        let pre_approval = if is_allowed { PreApproval::Everything } else { setup.pre_approval };
        let scope = GrantScope {
            workspace: setup.workspace.to_string_lossy().into_owned(),
            is_sandboxed: setup.sandbox.mode != SandboxMode::Off,
        };
        let approver =
            Approver::new(setup.asker, pre_approval, setup.grants, scope, setup.secrets.clone());
        Arc::new(Self {
            toolbox: setup.toolbox,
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
            approver,
            secrets: setup.secrets,
            result_limit: shorten::limit(setup.context_window),
            queue: CallQueue::default(),
        })
    }

    pub fn toolbox(&self) -> &Toolbox {
        &self.toolbox
    }

    /// The workspace's `AGENTS.md` or `CLAUDE.md`, for the model. The error is for the user.
    pub async fn workspace_instructions(&self) -> Result<Option<String>, String> {
        let context = self.context("", self.queue.enqueue(false));
        workspace_instructions(&context, self.result_limit, |name| {
            async move { self.may_read_unasked(&name).await }.boxed()
        })
        .await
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
        let admitted =
            self.find(&call.name).map(|tool| (self.queue.enqueue(tool.runs_alone()), tool));
        let gateway = Arc::clone(self);
        Box::pin(async move {
            let answered = match admitted {
                Ok((permit, tool)) => gateway.answer(&tool, call, permit, recorded).await,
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

    fn find(&self, name: &str) -> Result<Arc<Definition>, String> {
        match self.toolbox.tools().find(|(tool, _)| tool.spec.name == name) {
            Some((tool, None)) => Ok(Arc::clone(tool)),
            Some((_, Some(reason))) => Err(self.deny(name, reason, DenialReason::Policy)),
            None => {
                let names: Vec<_> = self.toolbox.allowed().map(|spec| spec.name.as_str()).collect();
                let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
                Err(format!("Unknown tool `{name}`. Available tools: {}.", excerpt(&names, 4096)))
            }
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
        let approved = self.clear(tool, &parsed, &invocation.args, demand, &context).await?;
        recorded.await.map_err(|error| {
            format!("`{}` was not run, because the call could not be recorded: {error}", spec.name)
        })?;
        let is_searchable = self.path_filter(&spec.name, &parsed);
        let Output { result, path, memory } =
            parsed.run(&invocation, &context, approved, is_searchable).await;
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

    /// What the rules let a search by `tool` look at.
    fn path_filter(&self, tool: &str, call: &ParsedCall) -> PathFilter {
        let (ParsedCall::Search(search), false) = (call, self.toolbox.rules.is_empty()) else {
            return Box::new(|_| true);
        };
        let (toolbox, workspace) = (Arc::clone(&self.toolbox), Arc::clone(&self.workspace));
        let (tool, given, start) = (tool.to_owned(), search.path().to_owned(), OnceLock::new());
        Box::new(move |path| {
            let start = start.get_or_init(|| workspace.real_path(&given));
            !toolbox.rules.hides(&tool, path, start, workspace.root())
        })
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
