//! What a token's role and limits change in a turn. A turn without a token keeps everything.

use tackroom_plugin_api::SandboxMode;

use super::setup::Route;
use crate::config::Agent;
use crate::models::ModelRef;
use crate::tools::PreApproval;
use crate::types::token::Token;
use crate::types::{Error, ErrorCode, TurnRequest};

/// A user's turn always has a sandbox, and a narrower one than the operator's own turns. Its commands
/// could otherwise read other users' files, or a backup of them.
pub(crate) fn agent(token: Option<&Token>, mut agent: Agent) -> Result<Agent, Error> {
    let Some(token) = token else { return Ok(agent) };
    if !token.limits.allows_agent(&agent.id) {
        let what = format_args!("the agent {:?}", agent.id);
        return Err(not_among(token, what, &token.limits.agents));
    }
    if token.owner().is_some() {
        agent.sandbox.reads_only_system = true;
        if agent.sandbox.mode == SandboxMode::Off {
            agent.sandbox.mode = SandboxMode::WorkspaceWrite;
        }
    }
    Ok(agent)
}

/// Leaves out the models that the token may not use. At least one remains.
pub(crate) fn chain(token: Option<&Token>, chain: Vec<ModelRef>) -> Result<Vec<ModelRef>, Error> {
    let Some(token) = token.filter(|token| !token.limits.models.is_empty()) else {
        return Ok(chain);
    };
    let is_allowed = |model: &&ModelRef| token.limits.allows_model(&model.to_string());
    let allowed: Vec<_> = chain.iter().filter(is_allowed).cloned().collect();
    if allowed.is_empty() {
        let what = format_args!("the model {}", chain[0]);
        return Err(not_among(token, what, &token.limits.models));
    }
    Ok(allowed)
}

/// A user's turn has no native tools, because the host cannot keep those to one workspace.
pub(crate) fn route(token: Option<&Token>, mut route: Route) -> Result<Route, Error> {
    let Some(token @ Token { name, limits, .. }) = token else { return Ok(route) };
    let counts_only_dollars = limits.budget.is_some() && limits.budget_tokens.is_none();
    if counts_only_dollars && route.model.prices_on(&route.selection.harness).is_none() {
        let why = format!(
            "the token {name:?} has a budget in dollars, and the price of {} is not known. The \
             operator can give the model a `cost`, or give the token a --budget-tokens too",
            route.model.reference
        );
        return Err(Error::new(ErrorCode::Forbidden, why));
    }
    if token.owner().is_some() {
        let earlier = route.restriction.take().map(|reason| reason + " and ").unwrap_or_default();
        route.restriction = Some(format!("{earlier}the token {name:?} has the role `user`"));
    }
    Ok(route)
}

pub(super) fn pre_approval(request: &TurnRequest) -> PreApproval {
    match request.token.as_deref().and_then(Token::owner) {
        _ if !request.pre_approved => PreApproval::Nothing,
        Some(_) => PreApproval::Confined,
        None => PreApproval::Everything,
    }
}

fn not_among(Token { name, .. }: &Token, what: std::fmt::Arguments, allowed: &[String]) -> Error {
    let why = format!("the token {name:?} may not use {what}; choose from: {}", allowed.join(", "));
    Error::new(ErrorCode::Forbidden, why)
}
