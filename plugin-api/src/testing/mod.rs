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
//! It keeps one session in memory, and runs everything on the test's own tokio runtime. It has
//! none of the real host's policies: no schema is checked, tools need no approval, every runtime
//! gets the middleware, history is plain text and never cut, tools are normalised to themselves,
//! a binding is kept however its attempt ended, and only a bare `NO_REPLY` is silent.
//! `tackroom plugins check` tries the built library.

mod recorder;
#[cfg(test)]
mod tests;
mod tools;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    AgentEnd, AgentHarness, Answers, ApprovalRequest, Attempt, Binding, CancellationToken, Event,
    Failure, Message, ModelQuery, Outcome, PluginApi, PluginInfo, Question, Reset, Role, Support,
    ToolCall, ToolPolicy, ToolResult, Turn,
};
use recorder::Recorder;
use tools::Tools;

const SESSION: &str = "test";

/// One instance of a plugin, with a user, tools and a session that the test decides on.
pub struct TestHost {
    api: PluginApi,
    tools: Tools,
    approves: bool,
    is_named: bool,
    answers: Answers,
    session: Arc<Mutex<Session>>,
}

#[derive(Default)]
struct Session {
    messages: Vec<Message>,
    binding: Option<Binding>,
    /// The last message's id. It outlives a reset, because ids are never used again.
    last_id: u64,
    runs: u64,
}

impl Session {
    fn push(&mut self, message: Message) {
        self.last_id += 1;
        self.messages.push(Message { id: self.last_id, ..message });
    }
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
    /// The approvals that it asked for.
    pub approvals: Vec<ApprovalRequest>,
    /// The questions that it put to the user.
    pub questions: Vec<Question>,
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
        let (answers, session) = Default::default();
        Ok(Self { api, tools, approves: false, is_named: false, answers, session })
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

    /// Says yes to every request for approval. Without this, each is denied.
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
                native_tools: true,
                pre_approved: self.approves,
                ..ToolPolicy::default()
            },
            deadline_ms: (now + Duration::from_secs(600)).as_millis() as u64,
            binding: session.binding.clone(),
            history_cursor: session.messages.last().map_or(0, |message| message.id),
            ..Attempt::default()
        }
    }

    /// Runs an attempt that `cancel` can stop, and keeps what happened even if it fails.
    pub async fn run_attempt(&self, attempt: &Attempt, cancel: CancellationToken) -> Run {
        let harness = self.select(attempt).await.and_then(|selected| match selected {
            (Support::Claim { .. }, harness) => Ok(harness),
            (Support::Decline { reason }, _) => {
                Err(Failure::harness(format_args!("the harness declines the model: {reason}")))
            }
        });
        let id = harness.as_ref().map(|harness| harness.info().id).unwrap_or_default();
        let recorder = Arc::new(Recorder::new(self, attempt, id));
        let turn = Turn::new(recorder.clone(), cancel);
        let outcome = turn.drive(async { harness?.run_attempt(attempt, &turn).await }).await;
        let (run, saved) = recorder.finish(outcome);

        let mut session = self.session.lock();
        session.push(Message::new(Role::User, &attempt.prompt));
        if !run.text.is_empty() {
            session.push(Message::new(Role::Assistant, &run.text));
        }
        if let Some(data) = saved {
            session.binding =
                (!data.is_null()).then_some(Binding { data, cursor: session.last_id });
        }
        run
    }

    /// Steers the running attempt whose [`Attempt::run`] is `run`. It fails if no harness accepts.
    pub async fn steer(&self, run: &str, text: &str) -> Result<(), Failure> {
        let mut outcome = Err(Failure::harness("the plugin has no harness that can be steered"));
        for harness in self.api.harnesses.iter().filter(|harness| harness.info().can_steer) {
            outcome = harness.steer(run, text).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Calls one of the plugin's tools, or one from [`tool`](Self::tool), as a harness would.
    /// The result has passed the plugin's middleware; if that fails, it is an error result.
    pub async fn call_tool(&self, name: &str, args: Value) -> ToolResult {
        let attempt = self.attempt("test/any", "");
        self.tools.call(&ToolCall::new(name, args), &attempt, "builtin").await
    }

    /// Resets the session, and tells each harness.
    pub async fn reset(&self) -> Result<(), Failure> {
        let binding = {
            let mut session = self.session.lock();
            session.messages.clear();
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
        for hook in &self.api.end_hooks {
            hook(end.clone()).await?;
        }
        Ok(())
    }

    /// Runs the plugin's shutdown work, and drops what it registered.
    pub async fn shutdown(self) {
        futures_util::future::join_all(self.api.shutdown).await;
    }

    /// The highest priority wins, then the smallest id.
    async fn select(&self, attempt: &Attempt) -> Result<(Support, &dyn AgentHarness), Failure> {
        let query = ModelQuery {
            provider: attempt.provider.clone(),
            model: attempt.model.clone(),
            endpoint: crate::Endpoint { headers: Default::default(), ..attempt.endpoint.clone() },
            has_api_key: attempt.api_key.is_some(),
            explicit: self.is_named,
        };
        let mut answers = Vec::new();
        for harness in &self.api.harnesses {
            answers.push((harness.supports(&query).await?, &**harness));
        }
        let best = answers.into_iter().max_by_key(|(support, harness)| {
            let priority = match support {
                Support::Claim { priority, .. } => Some(*priority),
                Support::Decline { .. } => None,
            };
            (priority, std::cmp::Reverse(harness.info().id))
        });
        best.ok_or_else(|| Failure::harness("the plugin registered no harness"))
    }
}
