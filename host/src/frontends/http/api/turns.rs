//! Starting, following and controlling turns.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse as _, NoContent, Response};
use futures_util::StreamExt as _;
use futures_util::future::OptionFuture;
use http::{HeaderMap, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tackroom_plugin_api::{Answers, Sampling, ThinkingLevel};

use crate::ask::Decision;
use crate::frontends::http::auth::Caller;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::idempotency::{KeyedBody, REPLAYED};
use crate::frontends::http::input::{Body, Path, Query, image, session_key};
use crate::frontends::http::{App, Shared, sse};
use crate::idempotency::{Claim, Claimed, Keyed};
use crate::{
    Answer, Error, ErrorCode, SessionChoice, SessionKey, StatusRequest, TurnRequest, TurnResult,
    TurnSummary, TurnUpdate,
};

pub(in crate::frontends::http) const LAST_EVENT_ID: &str = "Last-Event-ID";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(in crate::frontends::http) struct NewTurn {
    /// The prompt.
    message: String,
    /// PNG, JPEG, GIF or WebP images, each as a `data:` URL.
    images: Vec<String>,
    /// A `provider/model` in place of the agent's.
    model: Option<String>,
    /// An agent in place of the default one.
    agent: Option<String>,
    /// The key of a session, which is created if need be. Without it, a new session expires later.
    session: Option<String>,
    /// Instructions after the agent's own.
    instructions: Option<String>,
    thinking: Option<ThinkingLevel>,
    sampling: Sampling,
    /// It can only shorten the agent's time limit.
    timeout_seconds: Option<NonZeroU32>,
    /// Whether nobody will answer, so that approvals are denied and questions skipped at once.
    unattended: bool,
    /// The folder to work in. It needs a server that was started with `--allow-workspace`.
    workspace: Option<PathBuf>,
    /// Whether to approve every action. It needs a server that was started with `--allow-yes`.
    /// For a user, it covers only the actions that stay inside the sandbox.
    yes: bool,
}

impl NewTurn {
    fn into_request(self, app: &App) -> Result<TurnRequest, ApiError> {
        if self.yes && !app.options.allow_yes {
            let why = "`yes` needs a server that was started with --allow-yes";
            return Err(ApiError::new(ErrorCode::Forbidden, why).about("yes"));
        }
        let images = self.images.iter().enumerate();
        let images = images.map(|(index, url)| image(url, &format!("images[{index}]")));
        let session = self.session.as_deref().map(session_key).transpose()?;
        Ok(TurnRequest {
            prompt: self.message,
            images: images.collect::<Result<_, _>>()?,
            model: self.model,
            agent: self.agent,
            session: session.map_or(SessionChoice::New, SessionChoice::Key),
            workspace: self.workspace.map(|path| app.workspaces.choose(&path)).transpose()?,
            instructions: self.instructions,
            thinking: self.thinking,
            sampling: self.sampling,
            timeout: self.timeout_seconds.map(|limit| Duration::from_secs(limit.get().into())),
            pre_approved: self.yes,
            waits_for_answers: !self.unattended,
            ..TurnRequest::default()
        })
    }
}

pub(in crate::frontends::http) async fn start(
    State(app): Shared,
    Caller(caller): Caller,
    KeyedBody(Body(new, body), keyed): KeyedBody<NewTurn>,
) -> Result<Response, ApiError> {
    let mut request = new.into_request(&app)?;
    let claiming = keyed.map(|keyed| caller.claim(Keyed { takes_unstored_turn: true, ..keyed }));
    let claim = match OptionFuture::from(claiming).await.transpose()? {
        Some(Claimed::Repeated { run, .. }) => {
            let turn = Json(caller.turn(&run).await?.0);
            return Ok((StatusCode::ACCEPTED, [(REPLAYED, "true")], turn).into_response());
        }
        Some(Claimed::First(claim)) => Some(claim),
        None => None,
    };
    request.id = claim.as_ref().map(|claim| claim.run.clone());
    let TurnRequest { model, agent, session, .. } = &request;
    let session = if let SessionChoice::Key(key) = session { Some(key.clone()) } else { None };
    let status = StatusRequest { model: model.clone(), agent: agent.clone(), session };
    // The response does not wait for the turn, so whatever would refuse it is found out first. With
    // other hosts it waits until they can find the turn, which mostly makes this read needless.
    if !app.host.has_shared_store() {
        caller.status(&status).await?;
    }

    let turn = match app.start(&caller, request, body.into()).await {
        Ok(turn) => turn,
        Err(refusal) => {
            OptionFuture::from(claim.map(Claim::free)).await;
            return Err(refusal);
        }
    };
    let id = turn.id().to_owned();
    turn.detach();
    claim.into_iter().for_each(|claim| claim.settle(&id, 0));
    Ok((StatusCode::ACCEPTED, Json(caller.until_findable(&id, &status).await?)).into_response())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::frontends::http) struct Filter {
    /// Only the turns of the session with this key.
    session: Option<String>,
    /// Whether to leave out the turns that have ended.
    #[serde(default)]
    active: bool,
}

/// The turns, oldest first.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct TurnList {
    turns: Vec<TurnSummary>,
}

pub(in crate::frontends::http) async fn list(
    Caller(caller): Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<TurnList>, ApiError> {
    let session = filter.session.as_deref().map(SessionKey::parse).transpose()?;
    let turns = match filter.active {
        true => caller.active_turns(session.as_ref()).await?,
        false => caller.turns(session.as_ref()).await?,
    };
    Ok(Json(TurnList { turns }))
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::frontends::http) struct TurnPath {
    /// The turn's id.
    id: String,
}

/// A turn with its result.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct TurnDetails {
    #[serde(flatten)]
    summary: TurnSummary,
    /// It is null until the turn has ended.
    result: Option<TurnResult>,
}

pub(in crate::frontends::http) async fn show(
    Caller(caller): Caller,
    Path(TurnPath { id }): Path<TurnPath>,
) -> Result<Json<TurnDetails>, ApiError> {
    let (summary, result) = caller.turn(&id).await?;
    Ok(Json(TurnDetails { summary, result }))
}

pub(in crate::frontends::http) async fn events(
    Caller(caller): Caller,
    Path(TurnPath { id }): Path<TurnPath>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let seen = headers.get(LAST_EVENT_ID).filter(|id| !id.is_empty());
    let seen = seen.map_or(Some(0), |id| id.to_str().ok()?.parse().ok());
    let seen = seen.ok_or_else(|| ApiError::invalid(LAST_EVENT_ID, "is no event of this turn"))?;
    Ok(match caller.follow(&id, seen).await.map_err(blame(LAST_EVENT_ID))? {
        Some(updates) => sse::respond(updates.map(|(id, update)| frame(id, &update).into())),
        // This is what stops an `EventSource` from connecting again.
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

fn frame(id: u64, update: &TurnUpdate) -> String {
    // Only a path that is not UTF-8 can fail.
    let data = serde_json::to_string(update).unwrap_or_else(|error| {
        json!({ "type": "progress", "text": format!("an event is lost: {error}") }).to_string()
    });
    format!("id: {id}\ndata: {data}\n\n")
}

pub(in crate::frontends::http) async fn cancel(
    Caller(caller): Caller,
    Path(TurnPath { id }): Path<TurnPath>,
) -> Result<NoContent, ApiError> {
    caller.cancel(&id).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::frontends::http) struct Steering {
    /// What to tell the agent.
    text: String,
}

pub(in crate::frontends::http) async fn steer(
    Caller(caller): Caller,
    Path(TurnPath { id }): Path<TurnPath>,
    Body(Steering { text }, _body): Body<Steering>,
) -> Result<NoContent, ApiError> {
    caller.steer(&id, text).await.map_err(blame("text"))?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::frontends::http) struct RequestPath {
    /// The turn's id.
    id: String,
    /// The `request` of an `approval` or `question` event.
    request: u64,
}

/// An answer has exactly one of `approved`, `answers` and `text`.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 2))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(in crate::frontends::http) struct AnswerBody {
    /// Whether the action may run.
    approved: Option<bool>,
    /// With `approved: true`, whether to allow all that the event's `forSession` names.
    for_session: Option<bool>,
    /// With `approved: false`, what to tell the model.
    reason: Option<String>,
    /// The answers by question id.
    answers: Option<Answers>,
    /// All the answers as a user typed them.
    text: Option<String>,
}

pub(in crate::frontends::http) async fn answer(
    Caller(caller): Caller,
    Path(RequestPath { id, request }): Path<RequestPath>,
    Body(AnswerBody { approved, for_session, reason, answers, text }, _body): Body<AnswerBody>,
) -> Result<NoContent, ApiError> {
    let decision = match (approved, for_session.unwrap_or(false), reason) {
        (Some(true), true, None) => Some(("forSession", Decision::AllowForSession)),
        (Some(true), false, None) => Some(("approved", Decision::Allow)),
        (Some(false), false, reason) => {
            Some(("approved", Decision::Deny(reason.unwrap_or_default())))
        }
        (None, false, None) => None,
        (Some(false) | None, true, _) => {
            return Err(ApiError::invalid("forSession", "needs `approved: true`"));
        }
        (Some(true) | None, _, Some(_)) => {
            return Err(ApiError::invalid("reason", "needs `approved: false`"));
        }
    };
    let (field, answer) = match (decision, answers, text) {
        (Some((field, decision)), None, None) => (field, Answer::Decision(decision)),
        (None, Some(answers), None) => ("answers", Answer::Answers(answers)),
        (None, None, Some(text)) => ("text", Answer::Text(text)),
        _ => {
            let why = "an answer has exactly one of `approved`, `answers` and `text`";
            return Err(ApiError::new(ErrorCode::InvalidRequest, why));
        }
    };
    caller.answer(&id, request, answer).await.map_err(blame(field))?;
    Ok(NoContent)
}

/// Names `param` in an error that the request is to blame for.
fn blame(param: &str) -> impl FnOnce(Error) -> ApiError {
    move |error| match error.code() {
        ErrorCode::InvalidRequest => ApiError::from(error).about(param),
        _ => error.into(),
    }
}
