//! The OpenAI-compatible API.

mod models;
mod reply;
mod request;
mod response;

use axum::extract::State;
use axum::response::Response;
use http::HeaderMap;

pub(super) use self::models::{model, models};
use self::reply::Reply;
use self::request::Completion;
pub(super) use self::response::{ChatCompletion, StreamEvent};
use super::Shared;
use super::auth::Caller;
use super::error::ApiError;
use super::input::{Body, session_key};
use crate::ErrorCode;
use crate::{SessionChoice, SessionKey};

pub(super) const SESSION: &str = "x-tackroom-session";
pub(super) const REQUEST_ID: &str = "x-request-id";
/// The provider whose models are the agents.
const AGENTS: &str = "tackroom";

pub(super) async fn complete(
    State(app): Shared,
    Caller(caller): Caller,
    headers: HeaderMap,
    Body(completion, body): Body<Completion>,
) -> Result<Response, ApiError> {
    let (model, streaming) = (completion.model.clone(), completion.streaming());
    let mut request = completion.into_turn()?;
    request.session = session(&headers)?.map_or(SessionChoice::New, SessionChoice::Key);
    // A session that exists has its own history, which the client's messages only repeat.
    request.history_only_if_new = true;
    Ok(Reply::new(app.start(&caller, request, body)?, model, streaming).respond().await)
}

fn session(headers: &HeaderMap) -> Result<Option<SessionKey>, ApiError> {
    let refuse =
        |why| ApiError::new(ErrorCode::InvalidSession, format_args!("the header {SESSION} {why}"));
    let mut given = headers.get_all(SESSION).iter();
    match (given.next(), given.next()) {
        (None, _) => Ok(None),
        (Some(key), None) => {
            session_key(str::from_utf8(key.as_bytes()).map_err(|_| refuse("is not UTF-8"))?)
                .map(Some)
        }
        _ => Err(refuse("is given twice")),
    }
}

/// The agent that a model's name stands for.
fn agent_in(model: &str) -> Option<&str> {
    let (provider, agent) = model.split_once('/')?;
    provider.trim().eq_ignore_ascii_case(AGENTS).then_some(agent)
}
