//! What clients send, read within limits.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use futures_util::StreamExt as _;
use http::request::Parts;
use hyper::body::Body as _;
use serde::de::DeserializeOwned;
use tackroom_plugin_api::Media;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::App;
use super::error::ApiError;
use crate::ErrorCode;
use crate::SessionKey;
use crate::types::json;

/// The most bytes of request bodies that are in memory at once: those that are arriving, and those
/// of the turns that run or wait.
const MAX_BYTES_IN_MEMORY: usize = 512 << 20;
/// This much of each body does not count, so that large uploads cannot keep an answer out.
const UNCOUNTED_BYTES: usize = 64 << 10;

/// The address that a request came from. Behind a proxy it is the proxy's.
#[derive(Clone, Copy)]
pub(super) struct Peer(pub IpAddr);

/// The bytes of bodies that may still enter memory.
pub(super) struct BodyBudget(Arc<Semaphore>);

/// One body's share of the budget, which returns when this is dropped.
pub(super) struct BodyMemory(OwnedSemaphorePermit);

impl Default for BodyBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_BYTES_IN_MEMORY)))
    }
}

impl BodyBudget {
    fn take(&self, bytes: usize) -> Result<BodyMemory, ApiError> {
        Arc::clone(&self.0).try_acquire_many_owned(bytes as u32).map(BodyMemory).map_err(|_| {
            let limit = MAX_BYTES_IN_MEMORY >> 20;
            let why = format_args!("the requests in hand would pass {limit} MiB; try again later");
            ApiError::new(ErrorCode::TooManyTurns, why)
        })
    }
}

/// A JSON body, whatever its stated type. A route may set a lower limit than the server's.
pub(super) struct Body<T, const MAX_BYTES: u64 = { u64::MAX }>(pub T, pub BodyMemory);

impl<T: DeserializeOwned, const MAX_BYTES: u64> FromRequest<Arc<App>> for Body<T, MAX_BYTES> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, ApiError> {
        let limit = app.options.client_timeout;
        let (bytes, memory) =
            tokio::time::timeout(limit, read(request, app, MAX_BYTES)).await.map_err(|_| {
                let why = format_args!("the body did not arrive in {limit:?}");
                ApiError::new(ErrorCode::RequestTimeout, why)
            })??;
        Ok(Self(parse(&bytes)?, memory))
    }
}

async fn read(
    request: Request,
    app: &App,
    of_route: u64,
) -> Result<(Vec<u8>, BodyMemory), ApiError> {
    let mebibytes = app.options.max_body;
    let fits = |size: u64| {
        let limit = if size > of_route {
            format!("{of_route} bytes")
        } else if size > u64::from(mebibytes) << 20 {
            format!("{mebibytes} MiB (--max-body)")
        } else {
            return Ok(());
        };
        Err(ApiError::new(
            ErrorCode::BodyTooLarge,
            format_args!("the body is larger than the limit of {limit}"),
        ))
    };
    fits(request.body().size_hint().lower())?;
    let (mut pieces, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
    let mut memory = app.body_budget.take(0)?;
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|error| ApiError::new(ErrorCode::InvalidRequest, error))?;
        let size = bytes.len() + piece.len();
        fits(size as u64)?;
        let more = size.saturating_sub(UNCOUNTED_BYTES) - memory.0.num_permits();
        memory.0.merge(app.body_budget.take(more)?.0);
        bytes.extend_from_slice(&piece);
    }
    Ok((bytes, memory))
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let malformed = |why: &dyn std::fmt::Display| {
        ApiError::new(ErrorCode::InvalidJson, format_args!("the body is not usable JSON: {why}"))
    };
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    json::check_limits(bytes).map_err(|why| malformed(&why))?;
    let object: serde_json::Map<_, _> =
        serde_json::from_slice(bytes).map_err(|error| malformed(&error))?;
    serde_path_to_error::deserialize(object).map_err(|error| match error.path().iter().next() {
        Some(_) => ApiError::invalid(
            &error.path().to_string(),
            format_args!("is wrong: {}", error.inner()),
        ),
        None => ApiError::new(ErrorCode::InvalidRequest, error.inner()),
    })
}

/// The parameters in a path, or a refusal in our shape.
pub(super) struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        Ok(Self(axum::extract::Path::from_request_parts(parts, state).await?.0))
    }
}

/// The query, or a refusal in our shape.
pub(super) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(axum::extract::Query::try_from_uri(&parts.uri)?.0))
    }
}

/// The key of a turn's session. The store takes any text, but clients and proxies rewrite the URL
/// of a key that reads as a way through folders, so that session could not be reached again.
pub(super) fn session_key(text: &str) -> Result<SessionKey, ApiError> {
    let key = SessionKey::parse(text)?;
    if text.starts_with(['/', '\\'])
        || text.split(['/', '\\']).any(|part| matches!(part, "." | ".."))
    {
        let why = "the session key reads as a path; it cannot begin with a slash, or have `.` or \
                   `..` between slashes";
        return Err(ApiError::new(ErrorCode::InvalidSession, why));
    }
    Ok(key)
}

/// An image from a `data:` URL. Its type is taken from its content.
pub(super) fn image(url: &str, param: &str) -> Result<Media, ApiError> {
    if !url.starts_with("data:") {
        let why =
            format!("`{param}` must be a `data:` URL; the server fetches nothing for a client");
        return Err(ApiError::new(ErrorCode::UnsupportedParameter, why).about(param));
    }
    let media =
        Media::from_data_url(url).ok_or_else(|| ApiError::invalid(param, "is not base64"))?;
    let mime = crate::image_type(&media.data);
    let mime =
        mime.ok_or_else(|| ApiError::invalid(param, "is not a PNG, JPEG, GIF or WebP image"))?;
    Ok(Media::new(mime, media.data))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn no_text_in_a_string_counts_as_structure(text in r#"[\[\]{},"\\é]*"#, depth in 0..9_usize) {
            let value = (0..depth).fold(json!(text), |inner, _| json!({ &text: inner }));
            prop_assert_eq!(crate::types::json::measure(value.to_string().as_bytes()), (depth, depth + 1));
        }
    }
}
