//! The harness as the host sees it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tackroom_plugin_api::tokio::sync::{mpsc, oneshot};
use tackroom_plugin_api::{
    AgentHarness, Attempt, Diagnosis, Failure, HarnessInfo, ModelApi, ModelQuery, NativeTools,
    Outcome, Reset, Support, Turn, async_trait,
};

use crate::attempt::{self, Task};
use crate::exchange::Steering;
use crate::pool::Pool;
use crate::program::{INSTALL, Program};
use crate::session::Session;

const SHELL_NOTE: &str = "its own shell is off, with the host's `exec` in its place, while it is \
                          given a key or `sandbox.mode` is not `off`";

pub struct Claude {
    program: Program,
    pool: Arc<Pool>,
    /// The attempts that can be steered, by their run.
    runs: Mutex<HashMap<String, mpsc::UnboundedSender<Steering>>>,
}

impl Claude {
    pub fn new(program: Program, pool: Arc<Pool>) -> Self {
        Self { program, pool, runs: Mutex::default() }
    }
}

#[async_trait]
impl AgentHarness for Claude {
    fn info(&self) -> HarnessInfo {
        HarnessInfo {
            native_tools: NativeTools::Switchable,
            can_compact: true,
            can_steer: true,
            ..HarnessInfo::new("claude-cli", "Claude Code")
        }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        let ModelQuery { endpoint, explicit, model, .. } = query;
        Ok(if !explicit {
            Support::decline("it takes a model only when `agentRuntime` names it")
        } else if endpoint.base_url.is_none() || endpoint.api != Some(ModelApi::AnthropicMessages) {
            Support::decline("Claude Code needs a provider whose `api` is `anthropic-messages`")
        } else if model.starts_with('-') {
            Support::decline("Claude Code would read this model id as an option")
        } else if let Err(missing) = self.program.locate() {
            Support::decline(format!("{missing}. {INSTALL}"))
        } else {
            Support::Claim { priority: 0, note: SHELL_NOTE.to_owned() }
        })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let (sender, steering) = mpsc::unbounded_channel();
        {
            let mut runs = self.runs.lock();
            runs.retain(|_, sender| !sender.is_closed());
            runs.insert(attempt.run.clone(), sender);
        }
        attempt::run(&self.program, &self.pool, Task::Answer(steering), attempt, turn).await
    }

    async fn compact(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        attempt::run(&self.program, &self.pool, Task::Compact, attempt, turn).await
    }

    async fn steer(&self, run: &str, text: &str) -> Result<(), Failure> {
        let (taken, answer) = oneshot::channel();
        let steering = Steering { text: text.to_owned(), taken };
        drop(self.runs.lock().get(run).map(|sender| sender.send(steering)));
        answer.await.map_err(|_| Failure::harness("Claude Code is not answering in that turn"))
    }

    /// A reset deletes the native session too: without its binding, nothing could find it later.
    async fn reset(&self, reset: &Reset) -> Result<(), Failure> {
        if let Some(agent) = self.pool.take(&reset.session) {
            agent.retire().await;
        }
        match Session::read(&reset.binding) {
            Some(session) => session.delete().await,
            None => Ok(()),
        }
    }

    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        Ok(self.program.diagnose().await)
    }
}
