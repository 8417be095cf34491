//! What can go wrong with an agent, and the host's failure for each.

use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use tackroom_plugin_api::agent::{Malformed, NotFound};
use tackroom_plugin_api::process::{Cause, Stall};
use tackroom_plugin_api::retry::{kind_of_status, kind_of_wording, stated_wait};
use tackroom_plugin_api::{Failure, FailureKind};

use crate::agent::Agent;
use crate::template::text_of;

/// ACP's code for a missing login.
const AUTH_REQUIRED: i64 = -32000;
/// The most characters of an agent's own words that a message quotes.
const MAX_QUOTED_CHARS: usize = 600;
/// The HTTP statuses that count as such where they stand in a message.
const STATUSES: [u64; 13] = [400, 401, 402, 403, 404, 408, 413, 429, 500, 502, 503, 504, 529];

/// Each text continues a sentence that starts with the agent's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot be started: {0}. {1}")]
    Missing(NotFound, String),
    #[error("cannot be started: {0}")]
    Start(io::Error),
    #[error("cannot be started: {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error("cannot be started: the settings in its environment are not JSON: {0}")]
    SettingsVariable(io::Error),
    #[error("has a faulty profile: {0}")]
    Profile(serde_json::Error),
    #[error(
        "cannot be given the host's tools. The program that embeds the host must name the \
         `tackroom` program with `HostBuilder::worker_program`"
    )]
    NoRelay,
    #[error(
        "has `nativeTools: \"always\"`, and no sandbox holds its own tools. It therefore runs only \
         with `sandbox.mode: \"off\"` in `agents.defaults` or in the agent's entry"
    )]
    Sandboxed,
    #[error("speaks version {0} of the Agent Client Protocol, and this plugin speaks version 1")]
    Version(String),
    #[error(transparent)]
    Ended(Cause),
    #[error("{0} (the limit is `idleTimeoutSeconds`)")]
    Stalled(Stall),
    #[error("flooded its output with more than {0} {1}")]
    Flood(usize, &'static str),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("used its own tool `{0}`, although its own tools must be off")]
    ForbiddenTool(String),
    #[error("answered `{0}` with an error: {1}")]
    Refused(&'static str, RpcError),
    #[error("got an error from the model: {0}")]
    Model(String),
    #[error("does not offer the model `{0}`. It offers: {1}")]
    UnknownModel(String, String),
    #[error("reported that the model refused to answer")]
    Refusal,
    #[error("did not send the request, because it would not fit the model's context")]
    Overflow,
    #[error("reached its limit of model requests in one turn")]
    TooManyRequests,
    #[error("cancelled the turn by itself")]
    CancelledItself,
    /// The host's own failure, such as a cancel.
    #[error(transparent)]
    Host(#[from] Failure),
}

/// A JSON-RPC error of the agent's.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct RpcError {
    code: i64,
    message: String,
    data: Value,
}

impl std::fmt::Display for RpcError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.data.get("details").unwrap_or(&self.data) {
            // An agent lists its ways to log in there, which are not the host's.
            more if more.is_null() || self.code == AUTH_REQUIRED => {
                f.write_str(&quote(&self.message))
            }
            more => f.write_str(&quote(&format!("{} ({})", self.message, text_of(more)))),
        }
    }
}

impl Error {
    pub fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::File(path.to_owned(), error)
    }

    pub fn kind(&self) -> FailureKind {
        match self {
            Self::Refused(_, RpcError { code: AUTH_REQUIRED, .. }) => FailureKind::Auth,
            Self::Refused(method, error) => {
                let status = u64::try_from(error.code).ok().filter(|it| (400..600).contains(it));
                let kind = model_failure(status, &error.to_string());
                // Only a prompt reaches the model, but a missing key shows earlier.
                kind.filter(|kind| *method == "session/prompt" || *kind == FailureKind::Auth)
                    .unwrap_or_default()
            }
            Self::Model(message) => model_failure(None, message).unwrap_or(FailureKind::ModelError),
            Self::UnknownModel(..) | Self::Refusal => FailureKind::ModelError,
            Self::TooManyRequests => FailureKind::ToolLoop,
            Self::Overflow => FailureKind::ContextOverflow,
            Self::Host(failure) => failure.kind,
            _ => FailureKind::HarnessFailure,
        }
    }

    /// The failure for the host. It names the agent, and quotes `last_output` if the agent is at fault.
    pub fn into_failure(self, agent: &Agent, uses_login: bool, last_output: &str) -> Failure {
        let kind = self.kind();
        let mut message = match self {
            Self::Host(failure) => return failure,
            error if agent.label == agent.id => format!("the agent `{}` {error}", agent.id),
            error => format!("{} (`{}`) {error}", agent.label, agent.id),
        };
        let retry_after_ms = stated_wait(&message).and_then(|it| it.as_millis().try_into().ok());
        if kind == FailureKind::Auth {
            message.truncate(message.trim_end_matches('.').len());
        }
        match (kind, &agent.profile.login) {
            (FailureKind::Auth, _) if !uses_login => message += ". Check the provider's key",
            (FailureKind::Auth, Some(login)) => {
                let key = format!("plugins.entries.acp.config.agents.{}.env", agent.id);
                message += &format!(". Run `{login}` to log in, or pass its key in `{key}`");
            }
            (FailureKind::HarnessFailure, _) if !last_output.is_empty() => {
                message += &format!("; it last said: {last_output}");
            }
            _ => {}
        }
        Failure { kind, message, retry_after_ms }
    }
}

/// The start of an agent's words. No word is cut in two, because half a key would not be masked.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => {
            let is_in_word = |c: char| !c.is_whitespace() && !matches!(c, '"' | '\'');
            format!("{}…", text[..end].trim_end_matches(is_in_word))
        }
        None => text.to_owned(),
    }
}

/// Agents pass a provider's error on as text, with or without its status.
fn model_failure(status: Option<u64>, message: &str) -> Option<FailureKind> {
    let lower = message.to_lowercase();
    let is_joined = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-' | '_' | '/');
    let words: Vec<_> = lower.split(|c| !is_joined(c)).filter(|it| !it.is_empty()).collect();
    let in_text = words.iter().enumerate().find_map(|(at, word)| {
        let is_line_number = at > 0 && words[at - 1] == "line";
        word.trim_end_matches('.')
            .parse()
            .ok()
            .filter(|it| STATUSES.contains(it) && !is_line_number)
    });
    let names_status = |phrases: &[&str]| phrases.iter().any(|it| lower.contains(it));
    let in_words = match () {
        () if names_status(&["insufficient_quota", "check your plan and billing"]) => Some(402),
        () if names_status(&["unauthorized", "authentication", "api key is missing"]) => Some(401),
        () if names_status(&["overloaded", "internal server error", "service unavailable"]) => {
            Some(503)
        }
        () if names_status(&["bad gateway", "cannot connect", "connection error"]) => Some(502),
        () => None,
    };
    let of_status = status.or(in_text).or(in_words).map(kind_of_status);
    match (of_status, kind_of_wording(message)) {
        // A provider may answer an empty account with the status of a rate limit.
        _ if in_words == Some(402) && !lower.contains("retry in") => Some(FailureKind::Billing),
        (_, worded @ Some(FailureKind::Billing)) => worded,
        (Some(FailureKind::ModelError) | None, worded @ Some(_)) => worded,
        (kind, _) => kind,
    }
}

#[cfg(test)]
mod tests {
    use FailureKind::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_of_a_prompt_has_the_kind_of_its_code_its_status_or_its_words() {
        for (code, message, data, kind) in [
            (-32000, "Authentication required", Value::Null, Auth),
            (429, "slow down", Value::Null, RateLimit),
            (-32603, "Internal error", json!({ "details": "503 try later" }), Overloaded),
            (-32603, "Internal error: Incorrect API key provided", Value::Null, Auth),
            (-32603, "429 Please check your plan and billing details", Value::Null, Billing),
            (400, "prompt is too long", Value::Null, ContextOverflow),
            (-32603, "HTTP 400.", Value::Null, ModelError),
            (-32603, "KeyError in agent.py, line 429", Value::Null, HarnessFailure),
            (-32603, "cannot open run-500.log", Value::Null, HarnessFailure),
        ] {
            let error = RpcError { code, message: message.to_owned(), data };
            assert_eq!(Error::Refused("session/prompt", error).kind(), kind, "{message}");
        }
    }
}
