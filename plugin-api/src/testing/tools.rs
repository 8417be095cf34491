//! The test host's tools, with the guards before them and the middleware after them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt as _;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::guards::{self, Runner};
use super::handle::Handle;
use crate::bridge::tool_result_json;
use crate::{
    Approval, ApprovalRequest, Attempt, Failure, NativeCall, PluginApi, Tool, ToolCall, ToolCheck,
    ToolGuard, ToolInvocation, ToolResult, ToolResultEvent, ToolResultMiddleware, ToolSpec,
    Verdict,
};

/// The attempt that calls a tool, and its user.
pub(super) struct Caller {
    pub attempt: Attempt,
    /// The harness's id.
    pub runtime: String,
    pub handle: Handle,
    pub approves: bool,
    pub approvals: Mutex<Vec<ApprovalRequest>>,
}

impl Caller {
    pub(super) fn approve(&self, request: ApprovalRequest) -> Approval {
        self.approvals.lock().push(request);
        let reason = if self.approves { "" } else { "the user said no" };
        Approval { approved: self.approves, reason: reason.to_owned() }
    }
}

#[derive(Clone, Default)]
pub(super) struct Tools {
    pub guards: Vec<Arc<dyn ToolGuard>>,
    tools: Vec<Arc<dyn Tool>>,
    middleware: Vec<Arc<dyn ToolResultMiddleware>>,
}

impl Tools {
    pub(super) fn of(api: &PluginApi) -> Self {
        Self {
            guards: api.guards.clone(),
            tools: api.tools.clone(),
            middleware: api.middleware.clone(),
        }
    }

    pub(super) fn stub(
        &mut self,
        name: &str,
        answer: impl Fn(&Value) -> ToolResult + Send + Sync + 'static,
    ) {
        self.tools.retain(|tool| tool.spec().name != name);
        self.tools.push(Arc::new(Stub(name.to_owned(), answer)));
    }

    pub(super) fn specs(&self) -> Vec<ToolSpec> {
        self.tools.iter().map(|tool| tool.spec()).collect()
    }

    pub(super) async fn check_native(&self, native: &NativeCall, caller: &Caller) -> ToolCheck {
        let runner = Runner::Harness { can_rewrite: native.can_rewrite };
        guards::check(&self.guards, &native.call, runner, caller).await
    }

    pub(super) async fn call(&self, call: &ToolCall, caller: &Caller) -> ToolResult {
        let Caller { attempt, runtime, handle, .. } = caller;
        let Some(tool) = self.tools.iter().find(|tool| tool.spec().name == call.name) else {
            return ToolResult::error(format!("there is no tool {:?}", call.name));
        };
        let check = guards::check(&self.guards, call, Runner::Host, caller).await;
        if !check.allowed {
            return ToolResult::error(check.reason);
        }
        let invocation = ToolInvocation {
            args: check.args.unwrap_or_else(|| call.args.clone()),
            call_id: call.id.clone(),
            session: attempt.session.clone(),
            run: attempt.run.clone(),
            workspace: attempt.workspace.clone(),
            turn: handle.turn(),
        };
        let executed = caught(tool.execute(&invocation)).await;
        let mut result = executed.unwrap_or_else(|failure| ToolResult::error(failure.message));
        for middleware in &self.middleware {
            let globs = middleware.tools();
            if !globs.is_empty() && !globs.iter().any(|glob| matches(glob, &call.name)) {
                continue;
            }
            let event = ToolResultEvent {
                tool: &call.name,
                runtime,
                session: &attempt.session,
                run: &attempt.run,
                call_id: &call.id,
                args_json: &invocation.args.to_string(),
                text: &result.text,
                result_json: &tool_result_json(result.is_error, &result.details),
                media: result.media.iter().map(|media| (&*media.mime, &*media.data)).collect(),
            };
            match caught(middleware.transform(&event)).await {
                Ok(Verdict::Unchanged) => {}
                Ok(Verdict::Text(text)) => (result.text, result.details) = (text, Value::Null),
                Ok(Verdict::Result(replaced)) => result = replaced,
                Err(failure) => return ToolResult::error(format!("middleware failed: {failure}")),
            }
        }
        result
    }
}

pub(super) async fn caught<T>(
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let ended = AssertUnwindSafe(work).catch_unwind().await;
    ended.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic)))
}

/// A glob crate would be a dependency of every plugin, so this knows the common form alone.
fn matches(glob: &str, name: &str) -> bool {
    assert!(!glob.contains(['?', '[', '{']), "the test host knows only `*` in a glob: {glob:?}");
    match glob.split_once('*') {
        None => glob.eq_ignore_ascii_case(name),
        Some((head, tail)) => {
            name.get(..head.len()).is_some_and(|start| start.eq_ignore_ascii_case(head))
                && (head.len()..=name.len())
                    .any(|at| name.get(at..).is_some_and(|rest| matches(tail, rest)))
        }
    }
}

struct Stub<F>(String, F);

#[async_trait]
impl<F: Fn(&Value) -> ToolResult + Send + Sync + 'static> Tool for Stub<F> {
    fn spec(&self) -> ToolSpec {
        let input_schema = json!({ "type": "object", "properties": {} });
        ToolSpec { name: self.0.clone(), input_schema, ..ToolSpec::default() }
    }

    async fn execute(&self, call: &ToolInvocation) -> Result<ToolResult, Failure> {
        Ok(self.1(&call.args))
    }
}
