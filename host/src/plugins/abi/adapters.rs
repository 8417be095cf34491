//! Implements the host's traits by calling a plugin's functions.

use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde_json::json;
use tackroom_abi::{TACKROOM_OK, TACKROOM_UNCHANGED, TACKROOM_UNSUPPORTED};
use tackroom_plugin_api::bridge::{Claim, Finished, ListedModels, Reply, tool_result_json};
use tackroom_plugin_api::{
    AgentEnd, AgentHarness, Attempt, Diagnosis, Failure, HarnessInfo, Media, ModelQuery, Outcome,
    PromptDecision, PromptEvent, ProviderModel, Reset, Support, Tool, ToolDecision, ToolInvocation,
    ToolResult, ToolSpec, Turn, TurnHandle, Verdict, async_trait,
};

use super::functions::{Arguments, Function, MAX_TEXTS, OwnedArguments};
use super::link::{Link, Request, TurnPeer};
use crate::types::registry::{Filter, GuardedCall, ToolOutput};

/// One registration of an instance.
pub(super) struct Object {
    pub(super) link: Arc<dyn Link>,
    pub(super) index: usize,
}

impl Object {
    fn call(&self, function: Function, texts: impl Into<Vec<String>>) -> BoxFuture<'static, Reply> {
        self.call_with(function, OwnedArguments::texts_only(texts), None)
    }

    fn call_with(
        &self,
        function: Function,
        arguments: impl Arguments + 'static,
        peer: Option<TurnPeer>,
    ) -> BoxFuture<'static, Reply> {
        let arguments = Box::new(arguments);
        self.link.call(Request { function, object: self.index, arguments, peer })
    }

    fn call_in_turn(
        &self,
        function: Function,
        arguments: impl Arguments + 'static,
        turn: &TurnHandle,
    ) -> BoxFuture<'static, Reply> {
        let peer = turn.host().map(|host| TurnPeer { host: Arc::clone(host), cancel: None });
        self.call_with(function, arguments, peer)
    }

    pub(super) fn before_tool_call(&self, call: &Arc<GuardedCall>) -> Answer<ToolDecision> {
        let reply = self.call_in_turn(Function::BeforeToolCall, Arc::clone(call), &call.turn);
        reply.map(Reply::into_tool_decision).boxed()
    }

    pub(super) fn before_prompt(&self, event: &PromptEvent) -> Answer<PromptDecision> {
        let texts = OwnedArguments::texts_only([event.prompt.clone(), json!(event).to_string()]);
        let reply = self.call_in_turn(Function::BeforePrompt, texts, &event.turn);
        reply.map(Reply::into_prompt_decision).boxed()
    }

    pub(super) fn agent_end(&self, end: &AgentEnd) -> Answer<()> {
        let texts = OwnedArguments::texts_only([json!(end).to_string()]);
        let reply = self.call_in_turn(Function::AgentEnd, texts, &end.turn);
        reply.map(|reply| reply.ok().map(drop)).boxed()
    }

    pub(super) fn list_models(&self) -> Answer<Vec<ProviderModel>> {
        let reply = self.call(Function::ListModels, []);
        reply.map(|reply| Ok(reply.into_value::<ListedModels>()?.models)).boxed()
    }
}

pub(super) type Answer<T> = BoxFuture<'static, Result<T, Failure>>;

impl Arguments for Arc<GuardedCall> {
    fn texts(&self) -> [&str; MAX_TEXTS] {
        let GuardedCall {
            tool, runtime, session, agent, run, call_id, args_json, facts_json, ..
        } = &**self;
        [tool, runtime, session, agent, run, call_id, args_json, facts_json].map(String::as_str)
    }

    fn media(&self) -> &[Media] {
        &[]
    }
}

pub(super) struct PluginHarness(pub(super) Object, pub(super) HarnessInfo);

impl PluginHarness {
    async fn attempt(
        &self,
        function: Function,
        attempt: &Attempt,
        turn: &Turn,
    ) -> Result<Outcome, Failure> {
        let arguments = OwnedArguments::attempt(attempt, serde_json::to_string(attempt)?);
        let peer = TurnPeer { host: Arc::clone(turn.host()), cancel: Some(turn.cancellation()) };
        let reply = self.0.call_with(function, arguments, Some(peer)).await;
        Ok(reply.into_value::<Finished>()?.outcome)
    }
}

#[async_trait]
impl AgentHarness for PluginHarness {
    fn info(&self) -> HarnessInfo {
        self.1.clone()
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        let arguments = OwnedArguments::query(query, serde_json::to_string(query)?);
        let reply = self.0.call_with(Function::Supports, arguments, None).await;
        if reply.status == TACKROOM_UNSUPPORTED {
            let reason = if reply.text.is_empty() { "it gave no reason" } else { &reply.text };
            return Ok(Support::decline(reason));
        }
        reply.into_value().map(|Claim { priority, note }| Support::Claim { priority, note })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        self.attempt(Function::RunAttempt, attempt, turn).await
    }

    async fn compact(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        self.attempt(Function::Compact, attempt, turn).await
    }

    async fn reset(&self, reset: &Reset) -> Result<(), Failure> {
        self.0.call(Function::Reset, [serde_json::to_string(reset)?]).await.ok().map(drop)
    }

    async fn steer(&self, run: &str, text: &str) -> Result<(), Failure> {
        self.0.call(Function::Steer, [run.to_owned(), text.to_owned()]).await.ok().map(drop)
    }

    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        self.0.call(Function::Diagnose, []).await.into_value()
    }
}

pub(super) struct PluginTool(pub(super) Object, pub(super) ToolSpec);

#[async_trait]
impl Tool for PluginTool {
    fn spec(&self) -> ToolSpec {
        self.1.clone()
    }

    async fn execute(&self, call: &ToolInvocation) -> Result<ToolResult, Failure> {
        let texts = [call.args.to_string(), serde_json::to_string(call)?];
        self.0
            .call_in_turn(Function::Execute, OwnedArguments::texts_only(texts), &call.turn)
            .await
            .into_tool_result()
    }
}

impl Filter for Object {
    fn apply(&self, output: &Arc<ToolOutput>) -> BoxFuture<'static, Result<Verdict, Failure>> {
        let ToolResult { is_error, details, .. } = &output.result;
        let plain = !is_error && details.is_null();
        let json = if plain { String::new() } else { tool_result_json(*is_error, details) };
        let arguments = SharedOutput { output: Arc::clone(output), json };
        let verdict = |reply: Reply| match reply.status {
            TACKROOM_UNCHANGED => Ok(Verdict::Unchanged),
            TACKROOM_OK if reply.json.is_empty() => Ok(Verdict::Text(reply.text)),
            _ => reply.into_tool_result().map(Verdict::Result),
        };
        self.call_with(Function::Transform, arguments, None).map(verdict).boxed()
    }
}

/// Lends a tool's output to middleware without copying it.
struct SharedOutput {
    output: Arc<ToolOutput>,
    json: String,
}

impl Arguments for SharedOutput {
    fn texts(&self) -> [&str; MAX_TEXTS] {
        let ToolOutput { tool, runtime, session, run, call_id, args_json, result } = &*self.output;
        [tool, runtime, session, run, call_id, args_json, &result.text, &self.json]
            .map(String::as_str)
    }

    fn media(&self) -> &[Media] {
        &self.output.result.media
    }
}
