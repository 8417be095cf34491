//! A harness's handle on the running turn.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt as _;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::bridge::{MAX_JSON_DEPTH, Reply, Service, TurnHost, json_depth};
use crate::{
    Answers, Approval, ApprovalRequest, CompletionRequest, EquivalentCall, Event, Failure, History,
    HistoryQuery, NativeCall, Question, SideCompletion, ToolCall, ToolCheck, ToolResult,
    TurnHandle,
};

/// How long a harness that took [`Turn::cancellation`] has to wind down.
pub const CANCEL_GRACE: Duration = Duration::from_secs(2);

/// Events go to the host through this, and services come from it.
///
/// Clones are cheap and may move to other tasks or threads. Once the attempt has ended, events
/// are ignored and services fail as cancelled. A service starts when its method is called, in
/// order with the events around it; dropping its future withdraws it.
#[derive(Clone)]
pub struct Turn {
    host: Arc<dyn TurnHost>,
    cancel: CancellationToken,
    winds_down: Arc<AtomicBool>,
}

impl Turn {
    /// Streams a piece of the reply.
    pub fn emit_text(&self, text: &str) {
        self.host.emit_text(text);
    }

    /// Reports anything else that happened. It never blocks.
    pub fn emit(&self, event: Event) {
        self.host.emit(event);
    }

    /// Runs a host tool, with policy, approval and middleware, and records it. A denied or
    /// failed call is an error *result*, to be shown to the model.
    pub fn call_tool(
        &self,
        call: &ToolCall,
    ) -> impl Future<Output = Result<ToolResult, Failure>> + Send + use<> {
        // A request that nests too deeply cannot be parsed, which would fail the whole attempt.
        let as_text = (json_depth(&call.args) > MAX_JSON_DEPTH)
            .then(|| ToolCall { args: call.args.to_string().into(), ..call.clone() });
        self.request(Service::CallTool, as_text.as_ref().unwrap_or(call))
            .map(Reply::into_tool_result)
    }

    /// Shows the guards a call of one of the runtime's own tools, before it runs. A failure is a no.
    ///
    /// A harness that declares [`asks_before_tools`](crate::HarnessInfo::asks_before_tools) must do
    /// this for every such call while [`ToolPolicy::guarded`](crate::ToolPolicy::guarded) is set.
    pub fn check_tool_call(
        &self,
        call: &NativeCall,
    ) -> impl Future<Output = Result<ToolCheck, Failure>> + Send + use<> {
        self.value(Service::CheckToolCall, &json!(call))
    }

    /// Asks whether one of the runtime's own tools may act.
    pub fn request_approval(
        &self,
        request: &ApprovalRequest,
    ) -> impl Future<Output = Result<Approval, Failure>> + Send + use<> {
        self.value(Service::RequestApproval, &json!(request))
    }

    /// The same for an action that stays within the attempt's sandbox, and does no more than
    /// `equivalents` would. The host may then approve it by a rule, without asking anybody.
    pub fn request_approval_as(
        &self,
        request: &ApprovalRequest,
        equivalents: &[EquivalentCall],
    ) -> impl Future<Output = Result<Approval, Failure>> + Send + use<> {
        let mut request = json!(request);
        request["equivalents"] = json!(equivalents);
        self.value(Service::RequestApproval, &request)
    }

    /// Asks the user one or more questions.
    pub fn ask_user(
        &self,
        questions: &[Question],
    ) -> impl Future<Output = Result<Answers, Failure>> + Send + use<> {
        self.value(Service::AskUser, &json!({ "questions": questions }))
    }

    /// Reads the session as it was before this turn.
    pub fn read_history(
        &self,
        query: &HistoryQuery,
    ) -> impl Future<Output = Result<History, Failure>> + Send + use<> {
        self.value(Service::ReadHistory, &json!(query))
    }

    /// Stores what the next attempt gets as [`Attempt::binding`](crate::Attempt::binding); null
    /// clears it.
    ///
    /// Save it in every attempt that uses the native thread, as soon as the thread exists. The host
    /// can then have the thread removed even after a crash. Saving still works while a cancelled
    /// attempt winds down.
    ///
    /// The host offers a binding only with a cursor that is true of its thread:
    ///
    /// - The cursor moves to the attempt's last stored message if the attempt saved the binding and
    ///   then completed, failed because of the model, or was cancelled after some output.
    /// - The cursor stays if the attempt completed without saving.
    /// - After any other end, the host calls [`reset`](crate::AgentHarness::reset) with the binding
    ///   and offers none. That is a crash, a `harness_failure`, a cancel before any output, or a
    ///   failure without saving. The host does the same if an earlier attempt of a fallback chain
    ///   has given the thread this turn's prompt.
    pub fn save_binding(
        &self,
        data: &Value,
    ) -> impl Future<Output = Result<(), Failure>> + Send + use<> {
        self.request(Service::SaveBinding, data).map(|reply| reply.ok().map(drop))
    }

    /// Asks a model once, without tools or history. See [`TurnHandle::side_completion`].
    pub fn side_completion(
        &self,
        request: &CompletionRequest,
    ) -> impl Future<Output = Result<SideCompletion, Failure>> + Send + use<> {
        TurnHandle::new(Arc::clone(&self.host)).side_completion(request)
    }

    /// The host's policies for this attempt's model.
    pub fn runtime_plan(&self) -> crate::RuntimePlan<'_> {
        crate::RuntimePlan(self)
    }

    /// A token that fires when the turn is cancelled or out of time.
    ///
    /// Taking it is a promise to watch it: the attempt's future is then not dropped at once, but
    /// has [`CANCEL_GRACE`] to interrupt its runtime and return.
    pub fn cancellation(&self) -> CancellationToken {
        self.winds_down.store(true, Ordering::Release);
        self.cancel.child_token()
    }

    /// For hosts: a turn that `host` serves and `cancel` stops.
    pub fn new(host: Arc<dyn TurnHost>, cancel: CancellationToken) -> Self {
        Self { host, cancel, winds_down: Arc::default() }
    }

    /// For hosts: what stands behind this turn.
    pub fn host(&self) -> &Arc<dyn TurnHost> {
        &self.host
    }

    /// For hosts: runs a harness's future under the rules for cancels and panics.
    pub async fn drive<T>(
        &self,
        attempt: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let mut attempt = pin!(AssertUnwindSafe(attempt).catch_unwind());
        let ended = match self.cancel.run_until_cancelled(&mut attempt).await {
            Some(ended) => ended,
            None if self.winds_down.load(Ordering::Acquire) => {
                let late = tokio::time::timeout(CANCEL_GRACE, attempt).await;
                late.map_err(|_| Failure::cancelled())?
            }
            None => return Err(Failure::cancelled()),
        };
        ended.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic)))
    }

    pub(crate) fn request(
        &self,
        service: Service,
        argument: &impl Serialize,
    ) -> futures_util::future::BoxFuture<'static, Reply> {
        self.host.request(service, &json!(argument).to_string())
    }

    pub(crate) fn value<T: DeserializeOwned>(
        &self,
        service: Service,
        argument: &Value,
    ) -> impl Future<Output = Result<T, Failure>> + Send + use<T> {
        self.request(service, argument).map(Reply::into_value)
    }
}
