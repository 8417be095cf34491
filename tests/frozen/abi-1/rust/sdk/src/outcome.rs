use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    Truncated,
    #[default]
    #[serde(other)]
    Completed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    RateLimit,
    #[serde(alias = "overload")]
    Overloaded,
    Auth,
    Billing,
    #[serde(alias = "timeout")]
    ModelTimeout,
    ContextOverflow,
    ModelError,
    ToolLoop,
    Cancelled,
    #[default]
    #[serde(other)]
    HarnessFailure,
}

impl FailureKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RateLimit => "rate_limit",
            Self::Overloaded => "overloaded",
            Self::Auth => "auth",
            Self::Billing => "billing",
            Self::ModelTimeout => "model_timeout",
            Self::ContextOverflow => "context_overflow",
            Self::ModelError => "model_error",
            Self::ToolLoop => "tool_loop",
            Self::Cancelled => "cancelled",
            Self::HarnessFailure => "harness_failure",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(default, rename_all = "camelCase")]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    #[serde(skip)]
    pub message: String,
    pub retry_after_ms: Option<u64>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), retry_after_ms: None }
    }

    pub fn harness(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::HarnessFailure, message)
    }

    pub fn cancelled() -> Self {
        Self::new(FailureKind::Cancelled, "the turn was cancelled")
    }

    pub fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Self::harness(format_args!("panicked: {}", text.unwrap_or("(no message)")))
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::harness(error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::harness(error)
    }
}
