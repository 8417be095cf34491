//! Codex's errors, and how they become the host's failures.

use std::path::PathBuf;
use std::time::Duration;

use tackroom_plugin_api::agent::{Malformed, NotFound, Version};
use tackroom_plugin_api::process::{Ended, Stall};
use tackroom_plugin_api::retry::stated_wait;
use tackroom_plugin_api::{Failure, FailureKind};

use crate::app_server::OLDEST_VERSION;
use crate::messages::{ErrorInfo, TurnError};

const INSTALL_HINT: &str = "install it with `npm install -g @openai/codex`, or name it in \
                            `plugins.entries.codex.config.command`";
pub const LOGIN_HINT: &str = "run `codex login`, or give the provider an `apiKey`";
const IDLE_LIMIT_HINT: &str = "the limit is `plugins.entries.codex.config.idleTimeoutSeconds`";

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the Codex program {0}")]
    NotFound(#[from] NotFound),
    #[error("{0:?} could not be started: {1}")]
    CannotStart(PathBuf, String),
    #[error("the Codex app-server is version {0}, and {OLDEST_VERSION} or newer is needed")]
    TooOld(Version),
    #[error(
        "the Codex app-server gave no version in {0:?}, and {OLDEST_VERSION} or newer is needed"
    )]
    NoVersion(String),
    #[error("Codex {0}")]
    Ended(#[from] Ended),
    #[error("Codex {0}")]
    Malformed(#[from] Malformed),
    #[error("Codex refused {method}: {message}")]
    Refused { method: &'static str, message: String },
    #[error("Codex stalled: it did not answer {0} within {1:?}; {IDLE_LIMIT_HINT}")]
    Unanswered(&'static str, Duration),
    #[error("Codex {0}; {IDLE_LIMIT_HINT}")]
    Stalled(Stall),
    #[error(
        "the model made two calls at once with the id {0:?}, so Codex could take the guards' answer \
         for the wrong one"
    )]
    SharedCallId(String),
}

impl Error {
    pub fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::NotFound(_) | Self::CannotStart(..) => Some(INSTALL_HINT),
            Self::TooOld(_) | Self::NoVersion(_) => {
                Some("update it with `npm install -g @openai/codex`")
            }
            Self::Malformed(_) => Some("update Tackroom, or install an earlier Codex"),
            _ => None,
        }
    }

    pub fn with_remedy(&self) -> String {
        self.remedy().map_or_else(|| self.to_string(), |remedy| format!("{self}; {remedy}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::harness(error.with_remedy())
    }
}

/// The failure for a turn that Codex ended with `error`.
///
/// `retried` is the last error that Codex retried. Older versions give it a better code than they
/// give the final error.
pub fn turn_failure(
    error: Option<&TurnError>,
    retried: Option<&TurnError>,
    uses_login: bool,
) -> Failure {
    let kind = error.into_iter().chain(retried).find_map(kind).unwrap_or(FailureKind::ModelError);
    let mut message = error.map_or("it gave no reason", |error| &error.message).to_owned();
    if let Some(details) = error.and_then(|error| error.additional_details.as_ref()) {
        message = format!("{message} ({details})");
    }
    match kind {
        FailureKind::Auth if uses_login => Failure::new(
            kind,
            format_args!("Codex's login is missing or expired; {LOGIN_HINT}: {message}"),
        ),
        _ => Failure {
            retry_after_ms: stated_wait(&message).and_then(|wait| wait.as_millis().try_into().ok()),
            ..Failure::new(kind, format_args!("Codex failed: {message}"))
        },
    }
}

fn kind(error: &TurnError) -> Option<FailureKind> {
    let (code, status) = match error.codex_error_info.as_ref()? {
        ErrorInfo::Code(code) => (code.as_str(), 0),
        ErrorInfo::Http(codes) => ("", codes.values().next()?.http_status_code?),
        ErrorInfo::Unknown(_) => return None,
    };
    Some(match (code, status) {
        ("unauthorized", _) | (_, 401 | 403) => FailureKind::Auth,
        ("usageLimitExceeded" | "rateLimitExceeded", _) | (_, 429) => FailureKind::RateLimit,
        _ if code.ends_with("SpendLimitExceeded") || status == 402 => FailureKind::Billing,
        (_, 408 | 504) => FailureKind::ModelTimeout,
        ("serverOverloaded" | "internalServerError" | "flexUnavailable", _) | (_, 500..) => {
            FailureKind::Overloaded
        }
        ("contextWindowExceeded", _) => FailureKind::ContextOverflow,
        ("sandboxError", _) => FailureKind::HarnessFailure,
        _ => return None,
    })
}
