//! Failures in OpenAI's shape, which Tackroom's own API shares.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::response::{IntoResponse, Response};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;
use tackroom_plugin_api::TurnError;

use crate::{Error, ErrorCode};

/// A message may quote what the client sent, which may be megabytes.
const MAX_MESSAGE: usize = 4096;
/// The official clients obey this header before they look at the status.
pub(super) const SHOULD_RETRY: &str = "x-should-retry";

/// Its response carries it as an extension, for middleware to read.
#[derive(Debug, Clone)]
pub(super) struct ApiError {
    error: TurnError,
    /// The field of the request that is at fault.
    param: Option<String>,
    side_effects: bool,
}

/// The body of a response that reports a failure.
#[derive(Serialize, JsonSchema)]
pub(super) struct ErrorBody {
    error: ErrorDetails,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ErrorDetails {
    /// What happened and what to do, for people.
    message: String,
    /// OpenAI's name for errors with this status.
    r#type: &'static str,
    /// The field of the request that is at fault.
    param: Option<String>,
    #[schemars(with = "ErrorCode")]
    code: String,
    /// Whether sending the request again could repeat something.
    side_effects: bool,
    /// How many milliseconds the provider asked to wait before another try, if it said so.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
}

impl ApiError {
    pub(super) fn new(code: ErrorCode, message: impl ToString) -> Self {
        Error::new(code, message.to_string()).into()
    }

    pub(super) fn invalid(param: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(ErrorCode::InvalidRequest, format_args!("`{param}` {problem}")).about(param)
    }

    pub(super) fn about(self, param: &str) -> Self {
        Self { param: Some(shorten(param.to_owned())), ..self }
    }

    pub(super) fn after_side_effects(self, side_effects: bool) -> Self {
        Self { side_effects, ..self }
    }

    pub(super) fn cause(&self) -> &TurnError {
        &self.error
    }

    pub(super) fn body(&self) -> ErrorBody {
        let TurnError { code, message, retry_after_ms } = self.error.clone();
        let r#type = match self.status().as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let (param, side_effects) = (self.param.clone(), self.side_effects);
        ErrorBody {
            error: ErrorDetails { message, r#type, param, code, side_effects, retry_after_ms },
        }
    }

    fn status(&self) -> StatusCode {
        StatusCode::from_u16(ErrorCode::of(&self.error).http_status())
            .unwrap_or(StatusCode::BAD_GATEWAY)
    }

    /// Whether the same request may succeed soon, and would repeat nothing.
    fn is_worth_retrying(&self) -> bool {
        !self.side_effects && ErrorCode::of(&self.error).is_transient()
    }
}

fn shorten(mut text: String) -> String {
    if text.len() > MAX_MESSAGE {
        let half = MAX_MESSAGE / 2;
        let middle = text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half);
        text.replace_range(middle, "…");
    }
    text
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status(), Json(self.body())).into_response();
        let headers = response.headers_mut();
        let retry = if self.is_worth_retrying() { "true" } else { "false" };
        headers.insert(SHOULD_RETRY, HeaderValue::from_static(retry));
        match ErrorCode::of(&self.error) {
            ErrorCode::Unauthorized => {
                headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            ErrorCode::TooManyTurns | ErrorCode::ConcurrencyLimit => {
                headers.insert(RETRY_AFTER, HeaderValue::from(1))
            }
            _ => self
                .error
                .retry_after_ms
                .and_then(|wait| headers.insert(RETRY_AFTER, wait.div_ceil(1000).into())),
        };
        response.extensions_mut().insert(self);
        response
    }
}

impl From<TurnError> for ApiError {
    fn from(error: TurnError) -> Self {
        let error = TurnError { message: shorten(error.message), ..error };
        Self { error, param: None, side_effects: false }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        TurnError::from(error).into()
    }
}

impl From<PathRejection> for ApiError {
    fn from(rejection: PathRejection) -> Self {
        Self::new(ErrorCode::InvalidRequest, rejection.body_text())
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::new(ErrorCode::InvalidRequest, rejection.body_text())
    }
}
