//! The header `Idempotency-Key`, and the one by which a proxy gives a key to a request without it.

use std::sync::Arc;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use axum::extract::{FromRequest, Request};
use axum::middleware::Next;
use axum::response::{IntoResponse as _, Response};
use futures_util::TryStreamExt as _;
use http::Method;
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
const PROXY_HEADER: &str = "X-Tackroom-Proxy-Key";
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
    fn of(request: &Request, header: &str) -> Result<Option<Self>, ApiError> {
        let mut given = request.headers().get_all(header).iter();
        let Some(value) = given.next() else { return Ok(None) };
        let is_valid = |key: &&str| {
            (1..=MAX_KEY_BYTES).contains(&key.len()) && key.bytes().all(|it| it.is_ascii_graphic())
        };
        let key = value.to_str().ok().filter(is_valid).filter(|_| given.next().is_none());
        key.map(|key| Some(Self(key.to_owned()))).ok_or_else(|| {
            let rule = "printable ASCII characters without spaces";
            ApiError::invalid(
                header,
                format_args!("must come once, with 1 to {MAX_KEY_BYTES} {rule}"),
            )
        })
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<App>> for KeyedBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, ApiError> {
        let own = Key::of(&request, HEADER)?;
        let is_from_proxy = own.is_none();
        let Some(Key(key)) = own.or(Key::of(&request, PROXY_HEADER)?) else {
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
        // Another host may have run the request, and the client's own retry would get a new key.
        let body = Body::from_request(request, app).await.map_err(|error| {
            let is_doubtful = is_from_proxy && ErrorCode::of(error.cause()).is_transient();
            if is_doubtful { error.after_side_effects(true) } else { error }
        })?;
        let request = hasher.lock().finalize_reset().into();
        let (key, lifetime) = (key.into_bytes(), app.options.expire_after);
        let keyed = Keyed { key, request, lifetime, takes_unstored_turn: false, is_from_proxy };
        Ok(Self(body, Some(keyed)))
    }
}

impl<T: JsonSchema> OperationInput for KeyedBody<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Body::<T>::operation_input(context, operation);
    }
}

/// Adds the headers to the description of a route that takes a [`KeyedBody`].
pub(super) fn describe(operation: &mut Operation) -> &mut Operation {
    operation
        .reads_header::<Key>(HEADER, "The same request with the same key gets the same turn.")
        .reads_header::<Key>(PROXY_HEADER, "A proxy's key, for a request that has none of its own.")
}

/// A host without its database cannot tell whether the proxy has had the request run elsewhere. The
/// client's own retry would get a new key, so the failure must not call that retry safe.
pub(super) async fn warn_of_earlier_tries(request: Request, next: Next) -> Response {
    let [has_proxy_key, has_own_key] =
        [PROXY_HEADER, HEADER].map(|it| request.headers().contains_key(it));
    let may_be_retry = request.method() == Method::POST && has_proxy_key && !has_own_key;
    let mut response = next.run(request).await;
    let error = response.extensions_mut().remove::<ApiError>();
    match error
        .filter(|it| may_be_retry && ErrorCode::of(it.cause()) == ErrorCode::StoreUnavailable)
    {
        Some(error) => {
            let (warning, body) = error.after_side_effects(true).into_response().into_parts();
            response.headers_mut().extend(warning.headers);
            response.map(|_| body)
        }
        None => response,
    }
}

/// Does all of `work` even if the client goes away, since its retry counts on that.
pub(super) async fn despite_disconnect<T: Send + 'static>(
    work: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::spawn(work).await.map_err(|error| ApiError::new(ErrorCode::HostFailure, error))?
}
