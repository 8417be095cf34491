//! The harness as the host sees it.

use tackroom_plugin_api::agent::{Pool, Pooled as _, Program, SteerableRuns};
use tackroom_plugin_api::{
    AgentHarness, Attempt, Diagnosis, Failure, HarnessInfo, ModelApi, ModelQuery, NativeTools,
    Outcome, Reset, Support, Turn, async_trait,
};

use crate::attempt::{self, Task};
use crate::process::Process;
use crate::session::NativeSession;
use crate::{launch, program};

const SHELL_NOTE: &str = "its own shell is off, with the host's `exec` in its place, while it is \
                          given a key or `sandbox.mode` is not `off`";

pub struct Claude {
    program: Program,
    pool: Pool<Process>,
    runs: SteerableRuns,
}

impl Claude {
    pub fn new(program: Program, pool: Pool<Process>) -> Self {
        Self { program, pool, runs: SteerableRuns::default() }
    }
}

#[async_trait]
impl AgentHarness for Claude {
    fn info(&self) -> HarnessInfo {
        HarnessInfo {
            native_tools: NativeTools::Switchable,
            asks_before_tools: true,
            can_compact: true,
            can_steer: true,
            reports_steering: true,
            ..HarnessInfo::new(crate::ID, "Claude Code")
        }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        let ModelQuery { provider, endpoint, explicit, model, .. } = query;
        let is_own = launch::is_own_provider(provider, endpoint);
        let speaks_messages =
            endpoint.base_url.is_some() && endpoint.api == Some(ModelApi::AnthropicMessages);
        Ok(if !is_own && !explicit {
            Support::decline("it takes another provider's model only when `agentRuntime` names it")
        } else if !is_own && !speaks_messages {
            Support::decline("Claude Code needs a provider whose `api` is `anthropic-messages`")
        } else if model.starts_with('-') {
            Support::decline("Claude Code would read this model id as an option")
        } else if let Err(missing) = program::locate(&self.program) {
            Support::decline(missing.message)
        } else {
            Support::Claim { priority: 0, note: SHELL_NOTE.to_owned() }
        })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let steering = self.runs.open(&attempt.run);
        attempt::run(&self.program, &self.pool, Task::Answer(steering), attempt, turn).await
    }

    async fn compact(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        attempt::run(&self.program, &self.pool, Task::Compact, attempt, turn).await
    }

    async fn steer(&self, run: &str, text: &str) -> Result<(), Failure> {
        self.runs.steer(run, text).await
    }

    /// Every reset deletes the native session, because nothing could find it later without its
    /// binding.
    async fn reset(&self, reset: &Reset) -> Result<(), Failure> {
        if let Some(warm) = self.pool.take(|warm| warm.launch.session_key == reset.session) {
            warm.close().await;
        }
        match NativeSession::from_binding(&reset.binding) {
            Some(session) => session.delete().await,
            None => Ok(()),
        }
    }

    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        Ok(program::diagnose(&self.program).await)
    }
}
