//! `POST /v1/chat/completions`.

mod chunks;
pub(super) mod request;
mod response;

use axum::extract::State;
use axum::response::Response;
use http::HeaderMap;

use self::chunks::Chunks;
use self::request::Completion;
pub(in crate::frontends::http) use self::response::{ChatCompletion, StreamEvent};
use super::Envelope;
use crate::frontends::http::Shared;
use crate::frontends::http::auth::Caller;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::idempotency::KeyedBody;
use crate::frontends::http::input::Body;

pub(in crate::frontends::http) async fn complete(
    State(app): Shared,
    Caller(caller): Caller,
    headers: HeaderMap,
    KeyedBody(Body(completion, body), keyed): KeyedBody<Completion>,
) -> Result<Response, ApiError> {
    let (model, streaming) = (completion.model.clone(), completion.streaming());
    let exchange = completion.into_exchange(super::session(&headers)?)?;
    let includes_usage = streaming.is_some_and(|asked| asked.include_usage == Some(true));
    let format = |id| Chunks { id, model, includes_usage };
    Envelope { app, caller, body, keyed }.answer(exchange, streaming.is_some(), format).await
}
