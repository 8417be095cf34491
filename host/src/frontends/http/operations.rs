//! Health, metrics, plugins and selection.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse as _, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::auth::Caller;
use super::error::ApiError;
use super::input::{Path, Query};
use crate::admin::{Health, PluginDetails, PluginStatus};
use crate::{ErrorCode, SessionKey, Status, StatusRequest};

/// The process answers.
#[derive(Serialize, JsonSchema)]
pub(super) struct Liveness {
    #[schemars(extend("const" = "ok"))]
    status: &'static str,
}

pub(super) async fn health() -> Json<Liveness> {
    Json(Liveness { status: "ok" })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Readiness {
    /// Whether turns can run.
    ready: bool,
    /// Whether the server is shutting down and refuses new turns.
    draining: bool,
    /// The required plugins that are missing or refused, and those that cannot start a worker.
    unavailable: Vec<String>,
    /// Why the database cannot take turns, if it cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    store: Option<String>,
    /// What is not running as the files say.
    problems: Vec<String>,
}

pub(super) async fn ready(State(app): Shared) -> (StatusCode, Json<Readiness>) {
    let Health { unavailable_plugins: unavailable, problems, .. } = app.host.health();
    let draining = app.host.turns().load().is_draining;
    let store = app.host.check_store().await.err().map(|error| error.to_string());
    let ready = unavailable.is_empty() && !draining && store.is_none();
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(Readiness { ready, draining, unavailable, store, problems }))
}

pub(super) async fn metrics(State(app): Shared) -> Response {
    let text = app.metrics.render(&app.host.health(), app.host.turns().load());
    let media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, media_type)], text).into_response()
}

/// Every plugin, in order of id.
#[derive(Serialize, JsonSchema)]
pub(super) struct PluginList {
    plugins: Vec<PluginStatus>,
    /// What is not running as the files say.
    problems: Vec<String>,
}

pub(super) async fn plugins(State(app): Shared) -> Json<PluginList> {
    Json(PluginList { plugins: app.host.plugins().await, problems: app.host.health().problems })
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct PluginPath {
    /// The plugin's id.
    id: String,
}

pub(super) async fn plugin(
    State(app): Shared,
    Path(PluginPath { id }): Path<PluginPath>,
) -> Result<Json<PluginDetails>, ApiError> {
    app.host.plugin(&id).await.map(Json).ok_or_else(|| {
        ApiError::new(ErrorCode::PluginNotFound, format_args!("there is no plugin {id:?}"))
    })
}

/// The outcome of a reload.
#[derive(Serialize, JsonSchema)]
pub(super) struct Reloaded {
    /// What is not running as the files say.
    problems: Vec<String>,
}

pub(super) async fn reload(State(app): Shared) -> Json<Reloaded> {
    Json(Reloaded { problems: app.host.reload().await })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StatusQuery {
    /// A `provider/model` in place of the agent's.
    model: Option<String>,
    /// An agent in place of the default one.
    agent: Option<String>,
    /// A session, whose agent and saved model apply.
    session: Option<String>,
}

pub(super) async fn status(
    Caller(caller): Caller,
    Query(query): Query<StatusQuery>,
) -> Result<Json<Status>, ApiError> {
    let StatusQuery { model, agent, session } = query;
    let session = session.as_deref().map(SessionKey::parse).transpose()?;
    Ok(Json(caller.status(&StatusRequest { model, agent, session }).await?))
}
