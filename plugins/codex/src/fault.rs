//! What goes wrong with Codex, in the host's terms.

use std::path::PathBuf;
use std::time::Duration;

use semver::Version;
use serde_json::Value;
use tackroom_plugin_api::process::{Ended, Stall};
use tackroom_plugin_api::{Failure, FailureKind};

use crate::program::OLDEST;

pub const INSTALL: &str = "install it with `npm install -g @openai/codex`, or name it in \
                           `plugins.entries.codex.config.command`";
pub const LOG_IN: &str = "run `codex login`, or give the provider an `apiKey`";
const TIMER: &str = "the limit is `plugins.entries.codex.config.idleTimeoutSeconds`";

#[derive(Debug, Clone, thiserror::Error)]
pub enum Fault {
    #[error("the Codex program {0:?} was not found, or is not executable")]
    Missing(PathBuf),
    #[error("{0:?} could not be started: {1}")]
    Unstartable(PathBuf, String),
    #[error("the Codex app-server is version {0}, and {OLDEST} or newer is needed")]
    TooOld(Version),
    #[error("the Codex app-server gave no version in {0:?}, and {OLDEST} or newer is needed")]
    NoVersion(String),
    #[error("Codex {0}")]
    Ended(Ended),
    #[error("Codex refused {method}: {message}")]
    Refused { method: &'static str, message: String },
    #[error("Codex answered {0} without an id for what it started")]
    NoId(&'static str),
    #[error("Codex stalled: it did not answer {0} within {1:?}; {TIMER}")]
    Unanswered(&'static str, Duration),
    #[error("Codex {0}; {TIMER}")]
    Stalled(Stall),
}

impl Fault {
    pub fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::Missing(_) | Self::Unstartable(..) => Some(INSTALL),
            Self::TooOld(_) | Self::NoVersion(_) => {
                Some("update it with `npm install -g @openai/codex`")
            }
            _ => None,
        }
    }

    /// The fault with its remedy.
    pub fn explain(&self) -> String {
        self.remedy().map_or_else(|| self.to_string(), |remedy| format!("{self}; {remedy}"))
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::harness(fault.explain())
    }
}

/// Types a turn's `error` by its code and HTTP status. `earlier` is the last error that Codex
/// retried, which older versions type better than the final one.
pub fn of_turn(error: &Value, earlier: &Value, uses_login: bool) -> Failure {
    let kind = kind(error).or_else(|| kind(earlier)).unwrap_or(FailureKind::ModelError);
    let mut message = error["message"].as_str().unwrap_or("it gave no reason").to_owned();
    if let Some(details) = error["additionalDetails"].as_str() {
        message = format!("{message} ({details})");
    }
    match kind {
        FailureKind::Auth if uses_login => Failure::new(
            kind,
            format_args!("Codex's login is missing or expired; {LOG_IN}: {message}"),
        ),
        _ => Failure::new(kind, format_args!("Codex failed: {message}")),
    }
}

fn kind(error: &Value) -> Option<FailureKind> {
    let info = &error["codexErrorInfo"];
    let status = info.as_object().and_then(|it| it.values().next()?["httpStatusCode"].as_u64());
    Some(match (info.as_str().unwrap_or_default(), status.unwrap_or_default()) {
        ("unauthorized", _) | (_, 401 | 403) => FailureKind::Auth,
        ("usageLimitExceeded" | "rateLimitExceeded", _) | (_, 429) => FailureKind::RateLimit,
        (code, status) if code.ends_with("SpendLimitExceeded") || status == 402 => {
            FailureKind::Billing
        }
        (_, 408 | 504) => FailureKind::ModelTimeout,
        ("serverOverloaded" | "internalServerError" | "flexUnavailable", _) | (_, 500..) => {
            FailureKind::Overloaded
        }
        ("contextWindowExceeded", _) => FailureKind::ContextOverflow,
        ("sandboxError", _) => FailureKind::HarnessFailure,
        _ => return None,
    })
}
