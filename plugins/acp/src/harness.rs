//! One agent's harness, as the host sees it.

use tackroom_plugin_api::agent::{Pool, Pooled as _};
use tackroom_plugin_api::{
    AgentHarness, Attempt, Diagnosis, Failure, HarnessInfo, ModelQuery, NativeTools, Outcome,
    Reset, Support, Turn, async_trait,
};

use crate::agent::Agent;
use crate::error::Error;
use crate::process::Process;
use crate::session::NativeSession;
use crate::{attempt, diagnose};

pub struct Harness {
    pub agent: Agent,
    /// The warm processes of all the plugin's agents.
    pub pool: Pool<Process>,
}

#[async_trait]
impl AgentHarness for Harness {
    fn info(&self) -> HarnessInfo {
        HarnessInfo {
            native_tools: self.agent.native_tools,
            asks_before_tools: self.agent.asks_before_tools,
            reads_workspace_instructions: self.agent.reads_workspace_instructions,
            ignores_workspace: self.agent.has_profile(),
            ..HarnessInfo::new(&self.agent.id, &self.agent.label)
        }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        let (ModelQuery { provider, endpoint, explicit, model, .. }, agent) = (query, &self.agent);
        let is_own = agent.is_own_provider(provider, endpoint);
        let speaks_api = endpoint.api.is_some_and(|api| agent.profile.apis.contains(&api));
        // In their settings, agents replace `$NAME` with a variable and `{file:NAME}` with a file.
        let is_plain = !model.contains(|c: char| matches!(c, '$' | '{' | '}') || c.is_control());
        Ok(if !is_own && !explicit {
            Support::decline("it takes another provider's model only when `agentRuntime` names it")
        } else if !is_own && endpoint.base_url.is_none() {
            Support::decline("the provider has no `baseUrl`")
        } else if !is_own && !speaks_api {
            Support::decline(format!("{} does not speak the provider's `api`", agent.label))
        } else if !is_plain && agent.has_profile() {
            Support::decline("the model id must hold no `$`, brace or control character")
        } else if let Err(missing) = agent.locate() {
            Support::decline(format!("{} {missing}", agent.label))
        } else if agent.native_tools == NativeTools::Always {
            Support::Claim { priority: 0, note: format!("it {}", Error::Sandboxed) }
        } else {
            Support::claim()
        })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        attempt::run(&self.agent, &self.pool, attempt, turn).await
    }

    /// Every reset deletes the native session, because nothing could find it later without its
    /// binding.
    async fn reset(&self, reset: &Reset) -> Result<(), Failure> {
        if let Some(warm) = self.pool.take(|warm| warm.belongs_to(&self.agent, &reset.session)) {
            warm.close().await;
        }
        let Some(session) = NativeSession::from_binding(&reset.binding) else { return Ok(()) };
        session.delete(&self.agent).await.map_err(|error| error.into_failure(&self.agent, true, ""))
    }

    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        Ok(diagnose::diagnose(&self.agent).await)
    }
}
