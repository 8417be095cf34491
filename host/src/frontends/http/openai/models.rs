//! `GET /v1/models`, which lists the agents and the models that can run.

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AGENTS, agent_in};
use crate::access::TokenLimits;
use crate::frontends::http::Shared;
use crate::frontends::http::auth::Caller;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::input::Path;
use crate::{ErrorCode, Host};

/// The agents, and then the models.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct ModelList {
    #[schemars(extend("const" = "list"))]
    object: &'static str,
    data: Vec<Model>,
}

/// An agent or a model.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct Model {
    /// What a request's `model` can be.
    id: String,
    #[schemars(extend("const" = "model"))]
    object: &'static str,
    /// It is always 0.
    created: u64,
    /// The provider, or `tackroom` for an agent.
    owned_by: String,
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::frontends::http) struct ModelPath {
    /// `provider/model` or `tackroom/<agent>`.
    id: String,
}

pub(in crate::frontends::http) async fn models(
    State(app): Shared,
    Caller(caller): Caller,
) -> Result<Json<ModelList>, ApiError> {
    let (listed, limits) = (app.host.recent_models().await?, &caller.token().limits);
    let agents = listed.agents.iter().map(|agent| entry(AGENTS, agent));
    let models = listed.models.iter().map(|it| &it.listing).filter(|it| it.available);
    let models = models.map(|it| entry(&it.model.provider, &it.model.model));
    let data = agents.chain(models).filter(|it| it.is_within(limits, &app.host)).collect();
    Ok(Json(ModelList { object: "list", data }))
}

pub(in crate::frontends::http) async fn model(
    State(app): Shared,
    Caller(caller): Caller,
    Path(ModelPath { id }): Path<ModelPath>,
) -> Result<Json<Model>, ApiError> {
    let found = match agent_in(&id) {
        Some(agent) => entry(AGENTS, &app.host.agent(Some(agent))?.id),
        None => app.host.model(&id).await.map(|it| entry(&it.provider, &it.model))?,
    };
    if !found.is_within(&caller.token().limits, &app.host) {
        let why = format_args!("this token may not use {}; /v1/models lists what it may", found.id);
        return Err(ApiError::new(ErrorCode::Forbidden, why));
    }
    Ok(Json(found))
}

impl Model {
    /// A model that is named by itself runs under the default agent.
    fn is_within(&self, limits: &TokenLimits, host: &Host) -> bool {
        let named = agent_in(&self.id);
        host.agent(named).is_ok_and(|agent| {
            // Only a turn can tell what an agent's model is if the provider is left out.
            let may_run = |model: &String| !model.contains('/') || limits.allows_model(model);
            let has_model = match named {
                Some(_) => agent.model.iter().all(may_run) || agent.fallbacks.iter().any(may_run),
                None => limits.allows_model(&self.id),
            };
            has_model && limits.allows_agent(&agent.id)
        })
    }
}

fn entry(provider: &str, model: &str) -> Model {
    let id = format!("{provider}/{model}");
    Model { id, object: "model", created: 0, owned_by: provider.to_owned() }
}
