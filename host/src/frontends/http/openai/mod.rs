//! The OpenAI-compatible APIs: chat completions and responses.
//!
//! Each reads its request into an [`Exchange`]. [`start`] finds the turn that answers it, and
//! [`reply`] writes one part of that turn in the API's [`Format`].

mod chat;
mod exchange;
mod feed;
mod fields;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod ids;
mod models;
mod output;
mod reply;
mod responses;
mod start;
mod stored;
mod tools;

use std::sync::Arc;

use axum::response::Response;
use http::HeaderMap;

pub(super) use self::chat::{ChatCompletion, StreamEvent, complete};
use self::exchange::Exchange;
use self::ids::Id;
pub(super) use self::models::{model, models};
use self::reply::{Format, Reply};
pub(super) use self::responses::{ResponseEvent, ResponseObject, create_response, get_response};
use self::start::Starter;
use self::tools::Mode;
use super::App;
use super::error::ApiError;
use super::input::{BodyMemory, session_key};
use crate::access::Access;
use crate::idempotency::Keyed;
use crate::{ErrorCode, SessionKey};

pub(super) const SESSION: &str = "x-tackroom-session";
pub(super) const REQUEST_ID: &str = "x-request-id";
/// The provider whose models are the agents.
const AGENTS: &str = "tackroom";

/// What a request has beside its fields.
struct Envelope {
    app: Arc<App>,
    caller: Access,
    body: BodyMemory,
    keyed: Option<Keyed>,
}

impl Envelope {
    async fn answer<F: Format>(
        self,
        exchange: Exchange,
        is_streamed: bool,
        format: impl FnOnce(Id) -> F,
    ) -> Result<Response, ApiError> {
        let Self { app, caller, body, keyed } = self;
        let must_call = exchange.offer.mode == Mode::Required;
        let under_way = app.replies.token();
        let feed = Starter { app, caller, exchange, body: Arc::new(body) }.start(keyed).await?;
        let format = format(feed.id);
        Ok(Reply::new(feed, format, must_call, under_way).respond(is_streamed).await)
    }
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
