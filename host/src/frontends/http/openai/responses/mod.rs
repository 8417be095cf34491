//! `POST /v1/responses` and `GET /v1/responses/{id}`.

mod events;
pub(super) mod request;
mod response;

use axum::extract::State;
use axum::response::Response;
use http::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;

use self::events::Events;
pub(in crate::frontends::http) use self::events::ResponseEvent;
use self::request::NewResponse;
use self::response::Repeated;
pub(in crate::frontends::http) use self::response::ResponseObject;
use super::Envelope;
use super::output::Output;
use super::reply::Format as _;
use super::stored::StoredResponse;
use crate::ErrorCode;
use crate::frontends::http::Shared;
use crate::frontends::http::auth::Caller;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::idempotency::KeyedBody;
use crate::frontends::http::input::{Body, Path};

pub(in crate::frontends::http) async fn create_response(
    State(app): Shared,
    Caller(caller): Caller,
    headers: HeaderMap,
    KeyedBody(Body(new, body), keyed): KeyedBody<NewResponse>,
) -> Result<Response, ApiError> {
    let (repeated, is_streamed) = (new.repeated(), new.stream == Some(true));
    let exchange = new.into_exchange(super::session(&headers)?)?;
    let format = |id| Events::new(id, repeated);
    Envelope { app, caller, body, keyed }.answer(exchange, is_streamed, format).await
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::frontends::http) struct ResponsePath {
    /// The response's id.
    id: String,
}

pub(in crate::frontends::http) async fn get_response(
    Caller(caller): Caller,
    Path(ResponsePath { id }): Path<ResponsePath>,
) -> Result<Response, ApiError> {
    let found = StoredResponse::named(&caller, &id).await?;
    let StoredResponse { id, part, turn } = found.ok_or_else(|| {
        let why = "it has expired, was deleted or was not stored";
        ApiError::new(
            ErrorCode::ResponseNotFound,
            format_args!("there is no response {id:?}: {why}"),
        )
    })?;
    let repeated = Repeated { model: turn.model, store: true, ..Repeated::default() };
    Ok(Events::new(id, repeated).whole(&Output::new(id, part)))
}
