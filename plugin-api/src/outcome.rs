//! How a call into a plugin ends.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// How an attempt that did not fail ended. The host judges from the events whether it answered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The model ran out of output tokens in the middle of its reply.
    Truncated,
    /// The runtime finished the turn.
    #[default]
    #[serde(other)]
    Completed,
}

/// Why something failed. The host acts on the kind alone and never reads the message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// The provider wants fewer requests.
    RateLimit,
    /// The provider is down or too busy.
    #[serde(alias = "overload")]
    Overloaded,
    /// The key or login is missing, wrong or expired.
    Auth,
    /// The account has no credit left.
    Billing,
    /// The model did not answer in time.
    #[serde(alias = "timeout")]
    ModelTimeout,
    /// The request does not fit the model's context.
    ContextOverflow,
    /// The provider refused the request or broke off its answer for another reason.
    ModelError,
    /// The model kept calling tools without getting anywhere.
    ToolLoop,
    /// The host asked for the work to stop, or the turn is over.
    Cancelled,
    /// The plugin or its runtime is at fault. A kind that the host does not know reads as this.
    #[default]
    #[serde(other)]
    HarnessFailure,
}

impl FailureKind {
    /// The kind's code in JSON.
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

/// A typed error with a message for people.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(default, rename_all = "camelCase")]
#[error("{message}")]
pub struct Failure {
    /// What the host acts on.
    pub kind: FailureKind,
    /// What happened and what to do about it.
    #[serde(skip)]
    pub message: String,
    /// How long the provider asked to be left alone.
    pub retry_after_ms: Option<u64>,
}

impl Failure {
    /// A failure of the given kind.
    pub fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), retry_after_ms: None }
    }

    /// A fault of the plugin or its runtime. It fits `map_err`.
    pub fn harness(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::HarnessFailure, message)
    }

    /// The end of work that the host asked to stop.
    pub fn cancelled() -> Self {
        Self::new(FailureKind::Cancelled, "the turn was cancelled")
    }

    /// Sets [`retry_after_ms`](Self::retry_after_ms) from the time at which a limit resets, in
    /// seconds since 1970. A time that has passed changes nothing.
    pub fn set_reset_time(&mut self, seconds: u64) {
        let reset = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds));
        if let Some(wait) = reset.and_then(|reset| reset.duration_since(SystemTime::now()).ok()) {
            self.retry_after_ms = Some(wait.as_millis().try_into().unwrap_or(u64::MAX));
        }
    }

    /// The failure that stands for a caught panic.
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
