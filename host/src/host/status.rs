//! What a turn would run on, found by the turn's own selection.

use schemars::JsonSchema;
use serde::Serialize;
use tackroom_plugin_api::{NativeTools, SandboxMode};

use super::Host;
use crate::config::ApprovalMode;
use crate::models::Auth;
use crate::tools::sandbox;
use crate::turn::selection::Selection;
use crate::turn::token_limits;
use crate::types::token::Token;
use crate::types::{Error, SessionKey, TurnRequest};

/// The turn that [`Host::status`] is asked about.
#[derive(Debug, Clone, Default)]
pub struct StatusRequest {
    /// A model in place of the agent's.
    pub model: Option<String>,
    /// An agent in place of the default one.
    pub agent: Option<String>,
    /// A session, whose agent and saved model apply.
    pub session: Option<SessionKey>,
}

/// What a turn would run on.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// The agent's id.
    pub agent: String,
    /// The `provider/model`.
    pub model: String,
    /// Why that model is used, if it is a provider's default model that nobody chose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_reason: Option<String>,
    /// The models that may be tried after it.
    pub fallbacks: Vec<String>,
    /// The harness and why it was chosen.
    #[serde(flatten)]
    pub selection: Selection,
    /// Whether the provider can authenticate.
    pub auth: Auth,
    /// What commands may change.
    #[schemars(with = "String")]
    pub sandbox: SandboxMode,
    /// Whether commands in the sandbox may use the network.
    pub network: bool,
    /// Whether changes need approval.
    pub approval: ApprovalMode,
    /// How many entries of `tools.rules` apply.
    pub rules: usize,
    /// The plugins whose middleware runs, in order.
    pub middleware: Vec<String>,
    /// The plugins whose guards run, in order.
    pub guards: Vec<String>,
    /// The plugins whose prompt hooks run, in order.
    pub prompt_hooks: Vec<String>,
    /// Whether the harness's own tools run; absent if it has none.
    pub native_tools: Option<NativeToolsStatus>,
}

impl Status {
    /// Why this system cannot enforce a sandbox, if it cannot. The first call tries one.
    pub fn sandbox_problem(&self) -> Option<&'static str> {
        (self.sandbox != SandboxMode::Off).then(sandbox::unavailable)?
    }
}

/// Whether a harness's own tools run.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct NativeToolsStatus {
    /// Whether they do.
    pub enabled: bool,
    /// Why they do not.
    pub reason: Option<String>,
}

pub(crate) async fn status(
    host: &Host,
    request: &StatusRequest,
    token: Option<&Token>,
) -> Result<Status, Error> {
    let StatusRequest { model, agent, .. } = request.clone();
    TurnRequest { model, agent, ..TurnRequest::default() }.check_sizes()?;
    let setup = host.setup();
    let session = match &request.session {
        Some(key) => host.sessions()?.session(key).await?,
        None => None,
    };
    let agent =
        token_limits::agent(token, setup.agent(request.agent.as_deref(), session.as_ref())?)?;
    let chain = setup.chain(&agent, request.model.as_deref(), session.as_ref()).await?;
    let chain = token_limits::chain(token, chain)?;
    let route = token_limits::route(token, setup.route(&agent, &chain[0]).await?)?;
    let has_native_tools = route.harness()?.info.native_tools != NativeTools::None;
    let active =
        route.registry.middleware.iter().filter(|entry| entry.targets(&route.selection.harness));
    let middleware = once_each(active.map(|entry| &entry.plugin));
    let is_chosen = request.model.is_some() || agent.model.is_some() || session.is_some();
    let default =
        if is_chosen { None } else { setup.catalog(&*setup.registry(None).await).default_model() };
    Ok(Status {
        default_reason: default.map(|(_, reason)| reason),
        sandbox: agent.sandbox.mode,
        network: agent.sandbox.network,
        approval: agent.tools.approval,
        rules: agent.tools.rules.len(),
        agent: agent.id,
        model: chain[0].to_string(),
        fallbacks: chain[1..].iter().map(ToString::to_string).collect(),
        selection: route.selection,
        auth: route.model.auth,
        middleware,
        guards: once_each(route.registry.guards.iter().map(|entry| &entry.plugin)),
        prompt_hooks: once_each(route.registry.prompt_hooks.iter().map(|entry| &entry.plugin)),
        native_tools: has_native_tools.then(|| NativeToolsStatus {
            enabled: route.restriction.is_none(),
            reason: route.restriction,
        }),
    })
}

fn once_each<'a>(sorted: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut plugins: Vec<_> = sorted.cloned().collect();
    plugins.dedup();
    plugins
}
