//! JSON-RPC errors. Each has Tackroom's message, and Tackroom's error code in its `data`.

use std::fmt::Display;

use agent_client_protocol_schema::v1 as acp;
use serde_json::json;
use tackroom_plugin_api::TurnError;

use crate::{Error, ErrorCode};

/// An error of the host's, as the editor gets it.
///
/// A missing key or login is not reported as "authentication required". An editor answers that
/// code by offering the agent's login methods, and Tackroom has none to offer.
pub(super) fn host_error(error: Error) -> acp::Error {
    let code = match error.code() {
        ErrorCode::SessionNotFound => acp::ErrorCode::ResourceNotFound,
        code if code.blames_the_caller() => acp::ErrorCode::InvalidParams,
        _ => acp::ErrorCode::InternalError,
    };
    with_code(code, error)
}

pub(super) fn invalid_params(problem: impl Display) -> acp::Error {
    host_error(Error::usage(problem))
}

/// An error that JSON-RPC has a code of its own for.
pub(super) fn protocol_error(
    code: acp::ErrorCode,
    own: ErrorCode,
    problem: impl Display,
) -> acp::Error {
    with_code(code, Error::new(own, problem))
}

fn with_code(code: acp::ErrorCode, error: Error) -> acp::Error {
    let TurnError { code: own, message, retry_after_ms } = error.into();
    let data = match retry_after_ms {
        Some(wait) => json!({ "code": own, "retryAfterMs": wait }),
        None => json!({ "code": own }),
    };
    acp::Error::new(code.into(), message).data(data)
}
