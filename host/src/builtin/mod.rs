//! The built-in runtime: a model-and-tool loop over HTTP. Like a plugin, it knows the host only
//! through [`Attempt`] and [`Turn`]. It also uses the host's HTTP client, which MCP shares.

mod api;
mod context;
mod fault;
mod http;
mod loops;
mod model;
mod rounds;
mod steering;
mod summary;
#[cfg(test)]
mod tests;

use tackroom_plugin_api::{
    AgentHarness, Attempt, Endpoint, Failure, HarnessInfo, ModelQuery, Outcome, Support, Turn,
    async_trait,
};

use context::Context;
use model::Model;

use crate::types::Quirk;

/// Gives the known quirks of a provider, its endpoint and a model.
pub(crate) type QuirksOf = fn(&str, &Endpoint, &str) -> Vec<Quirk>;

/// Gives the variable that usually holds the key, if a provider needs one at this endpoint.
pub(crate) type KeyVariableOf = fn(&str, &Endpoint) -> Option<&'static str>;

pub(crate) struct Builtin {
    id: &'static str,
    key_variable: KeyVariableOf,
    quirks: QuirksOf,
    clients: http::Clients,
    inboxes: steering::Inboxes,
}

impl Builtin {
    /// The runtime with this harness id.
    pub(crate) fn new(id: &'static str, key_variable: KeyVariableOf, quirks: QuirksOf) -> Self {
        Self { id, key_variable, quirks, clients: Default::default(), inboxes: Default::default() }
    }

    async fn target(&self, attempt: &Attempt) -> Result<http::Target, Failure> {
        let key_variable = (self.key_variable)(&attempt.provider, &attempt.endpoint);
        http::Target::new(&self.clients, attempt, key_variable).await
    }
}

#[async_trait]
impl AgentHarness for Builtin {
    fn info(&self) -> HarnessInfo {
        HarnessInfo {
            can_compact: true,
            can_steer: true,
            reports_steering: true,
            ignores_workspace: true,
            ..HarnessInfo::new(self.id, "Built-in")
        }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        let reachable = query.endpoint.base_url.is_some();
        Ok(if reachable { Support::claim() } else { Support::decline("it has no `baseUrl`") })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let inbox = self.inboxes.open(&attempt.run);
        let model = Model::new(self.target(attempt).await?, attempt, turn);
        rounds::run(model, Context::read(attempt, turn).await?, &inbox).await
    }

    async fn compact(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let mut model = Model::new(self.target(attempt).await?, attempt, turn);
        Context::read(attempt, turn).await?.compact_all(&mut model, &attempt.prompt).await?;
        Ok(Outcome::Completed)
    }

    async fn steer(&self, run: &str, text: &str) -> Result<(), Failure> {
        self.inboxes.deliver(run, text)
    }
}
