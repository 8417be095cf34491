//! The header `Idempotency-Key`.

use std::sync::Arc;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use axum::extract::{FromRequest, Request};
use futures_util::TryStreamExt as _;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use sha2::{Digest as _, Sha256};

use super::App;
use super::error::ApiError;
use super::input::Body;
use super::openai::SESSION;
use super::openapi::DescribeOperation as _;
use crate::ErrorCode;
use crate::idempotency::Keyed;

const HEADER: &str = "Idempotency-Key";
const MAX_KEY_BYTES: usize = 255;
/// The header that marks the answer to a request that had been sent before.
pub(super) const REPLAYED: &str = "idempotent-replayed";

/// A body, with the request's key if it has one.
pub(super) struct KeyedBody<T>(pub Body<T>, pub Option<Keyed>);

/// Printable ASCII without spaces.
#[derive(JsonSchema)]
#[schemars(inline)]
struct Key(#[schemars(pattern("^[!-~]+$"), length(min = 1, max = MAX_KEY_BYTES))] String);

impl Key {
    fn of(request: &Request) -> Result<Option<Self>, ApiError> {
        let mut given = request.headers().get_all(HEADER).iter();
        let Some(value) = given.next() else { return Ok(None) };
        let is_valid = |key: &&str| {
            (1..=MAX_KEY_BYTES).contains(&key.len()) && key.bytes().all(|it| it.is_ascii_graphic())
        };
        let key = value.to_str().ok().filter(is_valid).filter(|_| given.next().is_none());
        key.map(|key| Some(Self(key.to_owned()))).ok_or_else(|| {
            let rule = "printable ASCII characters without spaces";
            ApiError::invalid(
                HEADER,
                format_args!("must come once, with 1 to {MAX_KEY_BYTES} {rule}"),
            )
        })
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<App>> for KeyedBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, ApiError> {
        let Some(Key(key)) = Key::of(&request)? else {
            return Ok(Self(Body::from_request(request, app).await?, None));
        };
        let session = request.headers().get(SESSION).map_or(&[][..], |value| value.as_bytes());
        let head = [request.uri().path().as_bytes(), b"\n", session, b"\n"].concat();
        let hasher = Arc::new(Mutex::new(Sha256::new_with_prefix(head)));
        let shared = Arc::clone(&hasher);
        let request = request.map(|body| {
            let pieces =
                body.into_data_stream().inspect_ok(move |piece| shared.lock().update(piece));
            axum::body::Body::from_stream(pieces)
        });
        let body = Body::from_request(request, app).await?;
        let request = hasher.lock().finalize_reset().into();
        let lifetime = app.options.expire_after;
        Ok(Self(
            body,
            Some(Keyed { key: key.into_bytes(), request, lifetime, takes_unstored_turn: false }),
        ))
    }
}

impl<T: JsonSchema> OperationInput for KeyedBody<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Body::<T>::operation_input(context, operation);
    }
}

/// Adds the header to the description of a route that takes a [`KeyedBody`].
pub(super) fn describe(operation: &mut Operation) -> &mut Operation {
    operation.reads_header::<Key>(HEADER, "The same request with the same key gets the same turn.")
}

/// Does all of `work` even if the client goes away, since its retry counts on that.
pub(super) async fn despite_disconnect<T: Send + 'static>(
    work: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::spawn(work).await.map_err(|error| ApiError::new(ErrorCode::HostFailure, error))?
}
