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

use crate::bridge::{Reply, Service, TurnHost};
use crate::{
    Answers, Approval, ApprovalRequest, Event, Failure, History, HistoryQuery, Question, ToolCall,
    ToolResult,
};

pub const CANCEL_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Turn {
    host: Arc<dyn TurnHost>,
    cancel: CancellationToken,
    winds_down: Arc<AtomicBool>,
}

impl Turn {
    pub fn emit_text(&self, text: &str) {
        self.host.emit_text(text);
    }

    pub fn emit(&self, event: Event) {
        self.host.emit(event);
    }

    pub fn call_tool(
        &self,
        call: &ToolCall,
    ) -> impl Future<Output = Result<ToolResult, Failure>> + Send + use<> {
        self.request(Service::CallTool, call).map(Reply::into_tool_result)
    }

    pub fn request_approval(
        &self,
        request: &ApprovalRequest,
    ) -> impl Future<Output = Result<Approval, Failure>> + Send + use<> {
        self.value(Service::RequestApproval, &json!(request))
    }

    pub fn ask_user(
        &self,
        questions: &[Question],
    ) -> impl Future<Output = Result<Answers, Failure>> + Send + use<> {
        self.value(Service::AskUser, &json!({ "questions": questions }))
    }

    pub fn read_history(
        &self,
        query: &HistoryQuery,
    ) -> impl Future<Output = Result<History, Failure>> + Send + use<> {
        self.value(Service::ReadHistory, &json!(query))
    }

    pub fn save_binding(
        &self,
        data: &Value,
    ) -> impl Future<Output = Result<(), Failure>> + Send + use<> {
        self.request(Service::SaveBinding, data).map(|reply| reply.ok().map(drop))
    }

    pub fn runtime_plan(&self) -> crate::RuntimePlan<'_> {
        crate::RuntimePlan(self)
    }

    pub fn cancellation(&self) -> CancellationToken {
        self.winds_down.store(true, Ordering::Release);
        self.cancel.child_token()
    }

    pub fn new(host: Arc<dyn TurnHost>, cancel: CancellationToken) -> Self {
        Self { host, cancel, winds_down: Arc::default() }
    }

    pub fn host(&self) -> &Arc<dyn TurnHost> {
        &self.host
    }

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
