//! A host for a plugin's unit tests, which needs neither a built library nor the command.
//!
//! ```
//! use tackroom_plugin_api::testing::TestHost;
//! use tackroom_plugin_api::*;
//!
//! struct Cat;
//!
//! #[async_trait]
//! impl AgentHarness for Cat {
//! #   fn info(&self) -> HarnessInfo { HarnessInfo::new("cat", "Cat") }
//! #   async fn supports(&self, _: &ModelQuery) -> Result<Support, Failure> {
//! #       Ok(Support::claim())
//! #   }
//!     async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
//!         let call = ToolCall::new("read", serde_json::json!({ "path": attempt.prompt }));
//!         turn.emit_text(&turn.call_tool(&call).await?.text);
//!         Ok(Outcome::Completed)
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Failure> {
//! let host = TestHost::new(|api| Ok(api.register_agent_harness(Cat)))?
//!     .tool("read", |_| ToolResult::text("milk"));
//! let run = host.run("cat/any", "list.txt").await?;
//! assert_eq!(run.text, "milk");
//! assert_eq!(run.tool_calls[0].args["path"], "list.txt");
//! # Ok(()) }
//! ```
//!
//! It keeps one session in memory, and runs everything on the test's own tokio runtime. It follows
//! the real host's rules for guards, prompt hooks, steering and native tools, but words its errors
//! differently. It has none of the other policies:
//!
//! - No schema is checked, and nothing has a time limit.
//! - A tool needs approval only if a guard demands it.
//! - Every runtime gets the middleware, and middleware does not restrict a turn.
//! - History is plain text and never cut, and a binding is kept however its attempt ended.
//! - Tools are normalised to themselves, and only a bare `NO_REPLY` is silent.
//!
//! `tackroom plugins check` tries the built library.

mod attempts;
mod guards;
mod handle;
mod prompt_hooks;
mod recorder;
mod session;
#[cfg(test)]
mod tests;
mod tools;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    AgentEnd, Answers, ApprovalRequest, Attempt, Binding, CancellationToken, CompletionRequest,
    Diagnosis, Event, Failure, Message, NativeCall, Outcome, PluginApi, PluginInfo, PromptDecision,
    PromptEvent, ProviderModel, Question, Reset, Support, ToolCall, ToolCheck, ToolGuard,
    ToolPolicy, ToolResult,
};
use handle::Handle;
use recorder::Recorder;
use session::Session;
use tools::{Caller, Tools, caught};

const SESSION: &str = "test";
/// The model and the harness of a call that the test makes outside an attempt.
const ANY_MODEL: &str = "test/any";
const ANY_HARNESS: &str = "builtin";

/// One instance of a plugin, with a user, tools and a session that the test decides on.
pub struct TestHost {
    api: PluginApi,
    tools: Tools,
    handle: Handle,
    approves: bool,
    is_named: bool,
    is_restricted: bool,
    answers: Answers,
    session: Arc<Mutex<Session>>,
    /// The attempts that are running, by [`Attempt::run`].
    running: Mutex<HashMap<String, Weak<Recorder>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Answer,
    Compact,
}

/// What a harness did in one attempt.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Run {
    /// How the attempt ended. A panic is a failure.
    pub outcome: Result<Outcome, Failure>,
    /// The reply, without superseded text and with an empty line between its messages.
    pub text: String,
    /// Every event in order, each piece of the reply included.
    pub events: Vec<Event>,
    /// The host tools that it called.
    pub tool_calls: Vec<ToolCall>,
    /// The calls of its own tools that it showed the guards.
    pub checks: Vec<NativeCall>,
    /// The approvals that it or a guard asked for.
    pub approvals: Vec<ApprovalRequest>,
    /// The questions that it put to the user.
    pub questions: Vec<Question>,
    /// The steering texts that its model got, which the session now holds.
    pub steering: Vec<String>,
    /// The steering texts that it accepted and never reported as consumed. The real host would
    /// deliver them again.
    pub unconsumed_steering: Vec<String>,
}

impl Run {
    /// A run in which nothing happened but its end.
    fn ended(outcome: Result<Outcome, Failure>) -> Self {
        Self {
            outcome,
            text: String::new(),
            events: Vec::new(),
            tool_calls: Vec::new(),
            checks: Vec::new(),
            approvals: Vec::new(),
            questions: Vec::new(),
            steering: Vec::new(),
            unconsumed_steering: Vec::new(),
        }
    }
}

impl TestHost {
    /// Starts the plugin with an empty `config`.
    pub fn new(
        register: impl FnOnce(&mut PluginApi) -> Result<(), Failure>,
    ) -> Result<Self, Failure> {
        Self::with_config(register, json!({}))
    }

    /// Starts the plugin with the operator's `config`.
    pub fn with_config(
        register: impl FnOnce(&mut PluginApi) -> Result<(), Failure>,
        config: Value,
    ) -> Result<Self, Failure> {
        Self::with_info(register, PluginInfo { config, ..PluginInfo::default() })
    }

    /// Starts the plugin with all that a host tells it. One that writes files needs this, to be
    /// given a `data_dir`, which is otherwise the working directory.
    pub fn with_info(
        register: impl FnOnce(&mut PluginApi) -> Result<(), Failure>,
        info: PluginInfo,
    ) -> Result<Self, Failure> {
        let mut api = PluginApi::new(info);
        register(&mut api)?;
        let tools = Tools::of(&api);
        let (handle, answers, session, running) = Default::default();
        let (approves, is_named, is_restricted) = (false, false, false);
        Ok(Self {
            api,
            tools,
            handle,
            approves,
            is_named,
            is_restricted,
            answers,
            session,
            running,
        })
    }

    /// Offers a host tool, whose result `answer` makes from the arguments.
    pub fn tool(
        mut self,
        name: &str,
        answer: impl Fn(&Value) -> ToolResult + Send + Sync + 'static,
    ) -> Self {
        self.tools.stub(name, answer);
        self
    }

    /// Adds a guard after the plugin's own, as another plugin would. Turns are then guarded, so a
    /// harness that does not declare `asks_before_tools` must turn its own tools off.
    pub fn guard(mut self, guard: impl ToolGuard) -> Self {
        self.tools.guards.push(Arc::new(guard));
        self
    }

    /// Adds this text to each turn, as another plugin's prompt hook would.
    pub fn context(mut self, text: &str) -> Self {
        let added = PromptDecision::AddContext(text.to_owned());
        self.api.before_prompt(move |_| std::future::ready(Ok(added.clone())));
        self
    }

    /// Makes every turn restricted. An attempt then fails if it reports a tool of its own.
    pub fn restricted(mut self) -> Self {
        self.is_restricted = true;
        self
    }

    /// Answers side completions with the text that `answer` makes. Without this, each fails.
    pub fn completing(
        mut self,
        answer: impl Fn(&CompletionRequest) -> Result<String, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.handle.answer = Some(Arc::new(answer));
        self
    }

    /// Says yes to every request for approval, a guard's too. Without this, each is denied.
    pub fn approving(mut self) -> Self {
        self.approves = true;
        self
    }

    /// Asks `supports` as if `agentRuntime` named the harness. Without this, it is in auto mode.
    pub fn named_by_policy(mut self) -> Self {
        self.is_named = true;
        self
    }

    /// Answers the question with this id. Others go unanswered.
    pub fn answer(mut self, id: &str, answer: &str) -> Self {
        self.answers.insert(id.to_owned(), Some(answer.to_owned()));
        self
    }

    /// Adds messages to the session, as turns on another harness would.
    pub fn history(self, messages: impl IntoIterator<Item = Message>) -> Self {
        messages.into_iter().for_each(|message| self.session.lock().push(message));
        self
    }

    /// What the harness last saved for the session.
    pub fn binding(&self) -> Option<Binding> {
        self.session.lock().binding.clone()
    }

    /// The session's messages, with those that a summary stands for.
    pub fn messages(&self) -> Vec<Message> {
        self.session.lock().messages.clone()
    }

    /// Every notice so far, from harnesses, tools and hooks.
    pub fn notices(&self) -> Vec<String> {
        self.handle.notices.lock().clone()
    }

    /// Every side completion that has been asked for.
    pub fn completion_requests(&self) -> Vec<CompletionRequest> {
        self.handle.requests.lock().clone()
    }

    /// The answer about `provider/model`: the winning claim, or else a refusal.
    pub async fn supports(&self, model: &str) -> Result<Support, Failure> {
        Ok(self.select(&self.attempt(model, "")).await?.0)
    }

    /// Runs a turn of the session on `provider/model`. It fails if the attempt does.
    pub async fn run(&self, model: &str, prompt: &str) -> Result<Run, Failure> {
        let run = self.run_attempt(&self.attempt(model, prompt), CancellationToken::new()).await;
        run.outcome.clone().map(|_| run)
    }

    /// The attempt that [`run`](Self::run) would make, to change for
    /// [`run_attempt`](Self::run_attempt).
    pub fn attempt(&self, model: &str, prompt: &str) -> Attempt {
        let (provider, model) = model.split_once('/').unwrap_or((model, ""));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut session = self.session.lock();
        session.runs += 1;
        Attempt {
            prompt: prompt.to_owned(),
            provider: provider.trim().to_lowercase(),
            model: model.to_owned(),
            session: SESSION.to_owned(),
            run: format!("run-{}", session.runs),
            workspace: std::env::temp_dir(),
            agent: "main".to_owned(),
            context_window: 128_000,
            tools: self.tools.specs(),
            tool_policy: ToolPolicy {
                native_tools: !self.is_restricted,
                guarded: !self.tools.guards.is_empty(),
                pre_approved: self.approves,
                ..ToolPolicy::default()
            },
            deadline_ms: (now + Duration::from_secs(600)).as_millis() as u64,
            binding: session.binding.clone(),
            history_cursor: session.messages.last().map_or(0, |message| message.id),
            ..Attempt::default()
        }
    }

    /// Runs the prompt hooks and then an attempt that `cancel` can stop. It keeps what happened even
    /// if the attempt fails.
    ///
    /// An attempt with [`is_side_completion`](Attempt::is_side_completion) fires no hook, has no
    /// tools and leaves the session alone. Its harness is then told to delete the thread.
    pub async fn run_attempt(&self, attempt: &Attempt, cancel: CancellationToken) -> Run {
        let run = self.perform(Task::Answer, attempt.clone(), cancel).await;
        run.unwrap_or_else(|failure| Run::ended(Err(failure)))
    }

    /// Has the harness of `provider/model` compact the session. `advice` says what to keep. A
    /// summary then stands for the older messages whenever the history is read.
    pub async fn compact(&self, model: &str, advice: &str) -> Result<Run, Failure> {
        let attempt = self.attempt(model, advice);
        let run = self.perform(Task::Compact, attempt, CancellationToken::new()).await?;
        run.outcome.clone().map(|_| run)
    }

    /// Steers the running attempt whose [`Attempt::run`] is `run`. It fails if no harness accepts.
    /// The harness is asked even if that attempt is over, and must then refuse.
    pub async fn steer(&self, run: &str, text: &str) -> Result<(), Failure> {
        let offer = async {
            let mut answer = Err(Failure::harness("the plugin has no harness that can be steered"));
            for harness in self.api.harnesses.iter().filter(|harness| harness.info().can_steer) {
                answer = caught(harness.steer(run, text)).await;
                if answer.is_ok() {
                    break;
                }
            }
            answer
        };
        let recorder = self.running.lock().get(run).and_then(Weak::upgrade);
        match recorder {
            Some(recorder) => recorder.steer(text, offer).await,
            None => offer.await,
        }
    }

    /// Asks the harness with this id about its program, as `tackroom doctor` does.
    pub async fn diagnose(&self, harness: &str) -> Result<Diagnosis, Failure> {
        let found = self.api.harnesses.iter().find(|it| it.info().id.eq_ignore_ascii_case(harness));
        let missing = || Failure::harness(format_args!("the plugin has no harness {harness:?}"));
        caught(found.ok_or_else(missing)?.diagnose()).await
    }

    /// Asks for a provider's live model list, as `tackroom models` does.
    pub async fn list_models(&self, provider: &str) -> Result<Vec<ProviderModel>, Failure> {
        let found = self.api.model_lists.iter().find(|(id, _)| id.eq_ignore_ascii_case(provider));
        let missing = || Failure::harness(format_args!("{provider:?} has no live model list"));
        let (_, list) = found.ok_or_else(missing)?;
        caught(async { list(()).await }).await
    }

    /// Calls one of the plugin's tools, or one from [`tool`](Self::tool), as a harness would. The
    /// call passes the guards, and its result the middleware. A denial or a failure of either is an
    /// error result.
    pub async fn call_tool(&self, name: &str, args: Value) -> ToolResult {
        let caller = self.caller(self.attempt(ANY_MODEL, ""), ANY_HARNESS);
        self.tools.call(&ToolCall::new(name, args), &caller).await
    }

    /// Shows the guards a call of a harness's own tool, as that harness would.
    pub async fn check_tool_call(&self, call: &NativeCall) -> ToolCheck {
        let caller = self.caller(self.attempt(ANY_MODEL, ""), ANY_HARNESS);
        self.tools.check_native(call, &caller).await
    }

    /// Shows the prompt hooks a prompt, and returns the texts that they add. It fails if a hook
    /// fails or refuses the turn. The plugin needs no harness for this.
    pub async fn before_prompt(&self, prompt: &str) -> Result<Vec<String>, Failure> {
        self.before_prompt_with(prompt, |_| {}).await
    }

    /// As [`before_prompt`](Self::before_prompt), after `change` has edited the event. Use it to add
    /// the `history` and `instructions` that a client of the OpenAI API would send.
    pub async fn before_prompt_with(
        &self,
        prompt: &str,
        change: impl FnOnce(&mut PromptEvent),
    ) -> Result<Vec<String>, Failure> {
        let mut event = self.prompt_event(&self.attempt(ANY_MODEL, prompt), ANY_HARNESS);
        change(&mut event);
        let added = self.ask_prompt_hooks(event).await?;
        Ok(added.into_iter().map(|context| context.text).collect())
    }

    /// Resets the session, and tells each harness.
    pub async fn reset(&self) -> Result<(), Failure> {
        let binding = {
            let mut session = self.session.lock();
            (session.messages, session.summary) = Default::default();
            session.binding.take().unwrap_or_default().data
        };
        let reset = Reset { session: SESSION.to_owned(), binding, delete: false };
        for harness in &self.api.harnesses {
            harness.reset(&reset).await?;
        }
        Ok(())
    }

    /// Gives a finished turn to each of the plugin's hooks.
    pub async fn agent_end(&self, end: &AgentEnd) -> Result<(), Failure> {
        let turn = self.handle.on(&end.model).turn();
        for hook in &self.api.end_hooks {
            hook(AgentEnd { turn: turn.clone(), ..end.clone() }).await?;
        }
        Ok(())
    }

    /// Runs the plugin's shutdown work, and drops what it registered.
    pub async fn shutdown(self) {
        futures_util::future::join_all(self.api.shutdown).await;
    }

    fn caller(&self, attempt: Attempt, runtime: &str) -> Caller {
        Caller {
            handle: self.handle.on(format!("{}/{}", attempt.provider, attempt.model)),
            attempt,
            runtime: runtime.to_owned(),
            approves: self.approves,
            approvals: Mutex::default(),
        }
    }
}
