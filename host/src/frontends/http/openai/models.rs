//! `GET /v1/models`, which lists the agents and the models that can run.

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AGENTS, agent_in};
use crate::frontends::http::Shared;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::input::Path;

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
) -> Result<Json<ModelList>, ApiError> {
    let listed = app.host.recent_models().await?;
    let agents = listed.agents.iter().map(|agent| entry(AGENTS, agent));
    let models = listed.models.iter().map(|it| &it.listing).filter(|it| it.available);
    let models = models.map(|it| entry(&it.model.provider, &it.model.model));
    Ok(Json(ModelList { object: "list", data: agents.chain(models).collect() }))
}

pub(in crate::frontends::http) async fn model(
    State(app): Shared,
    Path(ModelPath { id }): Path<ModelPath>,
) -> Result<Json<Model>, ApiError> {
    if let Some(agent) = agent_in(&id) {
        return Ok(Json(entry(AGENTS, &app.host.agent(Some(agent))?.id)));
    }
    let model = app.host.model(&id).await?;
    Ok(Json(entry(&model.provider, &model.model)))
}

fn entry(provider: &str, model: &str) -> Model {
    let id = format!("{provider}/{model}");
    Model { id, object: "model", created: 0, owned_by: provider.to_owned() }
}
