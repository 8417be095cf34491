//! Classifies a provider's errors.

use std::fmt::Display;
use std::time::Duration;

use jiff::SignedDuration;
use reqwest::header::HeaderMap;
use serde_json::Value;
use tackroom_plugin_api::FailureKind::{self, *};
use tackroom_plugin_api::retry::{kind_of_status, kind_of_wording, stated_wait};

/// How much of a message is searched for a wording. The rest may quote the request.
const SEARCHED_BYTES: usize = 600;
/// How many gateways may have wrapped an error.
const MAX_WRAPPINGS: usize = 3;

/// Words in the code or the message of a refusal under a content policy.
const POLICY_WORDS: [&str; 12] = [
    "content_filter",
    "content filter",
    "content_policy",
    "content policy",
    "usage policy",
    "usage policies",
    "management policy",
    "invalid_prompt",
    "prohibited_content",
    "moderation",
    "safety",
    "content exists risk",
];

/// Further words that mean a content policy only in a code.
const POLICY_CODE_WORDS: [&str; 2] = ["policy", "inspection"];

/// Why one request failed.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) kind: FailureKind,
    /// The rest of a sentence that starts with the model's name, such as "answered HTTP 500".
    pub(super) message: String,
    pub(super) retry_after: Option<Duration>,
    /// Whether a content policy forbids the request.
    pub(super) is_policy: bool,
    /// It is absent if no change to the request may be tried.
    pub(super) refusal: Option<Refusal>,
}

/// An error that something in the request may have caused.
#[derive(Debug, Clone)]
pub(super) struct Refusal {
    /// The parameter that the provider names, and the start of its message, in lower case.
    words: String,
    pub(super) is_overflow: bool,
    /// Whether the provider counted bytes and not tokens.
    pub(super) is_too_large: bool,
    /// Whether the status or the code alone blames the request. If not, only the wording can.
    pub(super) blames_request: bool,
}

impl Refusal {
    pub(super) fn mentions(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.words.contains(word))
    }

    /// Whether the provider names this field of the request.
    pub(super) fn blames_field(&self, field: &str) -> bool {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        self.words.match_indices(field).any(|(at, _)| {
            (at == 0 || self.words[..at].ends_with(['`', '\'', '"', '\n']))
                && !self.words[at + field.len()..].starts_with(is_word)
        })
    }
}

impl Fault {
    pub(super) fn new(kind: FailureKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            retry_after: None,
            is_policy: false,
            refusal: None,
        }
    }

    /// An HTTP error.
    pub(super) fn refused(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let mut fault = Self::read(Some(status), &parse(body));
        fault.message = format!("answered HTTP {status}: {}", fault.message);
        fault.retry_after = retry_after(headers, jiff::Timestamp::now()).or(fault.retry_after);
        fault
    }

    /// An error that came inside a stream.
    pub(super) fn streamed(event: &Value) -> Self {
        let fault = Self::read(None, event);
        Self { message: format!("sent an error: {}", fault.message), ..fault }
    }

    /// Whether the same request may succeed later.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self.kind, RateLimit | Overloaded)
    }

    fn read(status: Option<u16>, body: &Value) -> Self {
        let (error, message) = unwrap(body);
        // An error in a stream has no status, but a gateway gives one as its code.
        let status = status.filter(|status| *status >= 300).map(u64::from);
        let status = status.or(error["code"].as_u64().filter(|code| (400..600).contains(code)));
        let searched = message[..message.floor_char_boundary(SEARCHED_BYTES)].to_lowercase();
        let is_worded = |words: &[&str]| words.iter().any(|word| searched.contains(word));
        let worded = kind_of_wording(&searched);
        let coded = kind_of_code(&error);
        let kind = match (status.map(kind_of_status), coded, worded) {
            (_, Some(Billing), _) | (_, _, Some(Billing)) => Billing,
            (Some(kind @ (Auth | Billing | RateLimit | ModelTimeout)), ..) => kind,
            // Some servers call every error an `api_error`, so that code decides only in a stream.
            (_, Some(kind @ (Auth | RateLimit | ContextOverflow)), _) | (_, _, Some(kind)) => kind,
            (Some(kind), ..) | (None, Some(kind), _) => kind,
            (None, None, None) => ModelError,
        };

        let codes = format!("{} {}", error["code"], error["type"]).to_lowercase();
        let is_policy = is_worded(&POLICY_WORDS)
            || POLICY_WORDS.iter().chain(&POLICY_CODE_WORDS).any(|it| codes.contains(it));
        // Local servers refuse with a 500. One that is not JSON is the error page of a proxy.
        let may_be_repaired = matches!(kind, ModelError | ContextOverflow)
            || (status == Some(500) && !body.is_string());
        let refusal = (may_be_repaired && !is_policy).then(|| Refusal {
            words: format!("{}\n{searched}", error["param"].as_str().unwrap_or_default()),
            is_overflow: kind == ContextOverflow,
            is_too_large: status == Some(413),
            blames_request: status.map_or(codes.contains("invalid"), |status| {
                matches!(status, 400 | 413 | 415 | 422)
            }),
        });
        Self {
            retry_after: wait_in(&error, &message),
            is_policy,
            refusal,
            ..Self::new(kind, message)
        }
    }
}

fn parse(body: &str) -> Value {
    serde_json::from_str(body).unwrap_or_else(|_| Value::from(body))
}

/// The error in a body, with its message. A gateway puts the real cause under `metadata.raw`.
fn unwrap(body: &Value) -> (Value, String) {
    let error_in = |body: &Value| {
        let body = body.get(0).unwrap_or(body);
        body.get("error").filter(|error| !error.is_null()).unwrap_or(body).clone()
    };
    let mut error = error_in(body);
    let mut text = message(&error);
    for _ in 0..MAX_WRAPPINGS {
        let mut cause = match &error["metadata"]["raw"] {
            Value::String(raw) => error_in(&parse(raw)),
            Value::Null => break,
            raw => error_in(raw),
        };
        text = format!("{text}: {}", message(&cause));
        if !cause.is_object() {
            break;
        } else if cause["code"].is_null() {
            cause["code"] = error["code"].take();
        }
        error = cause;
    }
    (error, text)
}

fn message(error: &Value) -> String {
    // Servers that validate with Pydantic list their complaints, each with the input that it is about.
    let complaints = error["detail"].as_array().or(error["message"]["detail"].as_array());
    if let Some(complaints) = complaints.filter(|list| list.iter().all(|it| it["msg"].is_string()))
    {
        let complaints = complaints.iter().map(|it| format!("{} at {}", it["msg"], it["loc"]));
        return complaints.collect::<Vec<_>>().join("; ");
    }
    let text = error.as_str().or(error["message"].as_str());
    text.map_or_else(|| error.to_string(), str::to_owned)
}

fn kind_of_code(error: &Value) -> Option<FailureKind> {
    ["code", "type"].into_iter().find_map(|field| match error[field].as_str()? {
        "insufficient_quota" | "billing_error" | "billing_hard_limit_reached" => Some(Billing),
        "context_length_exceeded" | "exceed_context_size_error" | "request_too_large" => {
            Some(ContextOverflow)
        }
        "rate_limit_error" | "rate_limit_exceeded" => Some(RateLimit),
        "overloaded_error" | "server_is_overloaded" | "api_error" | "server_error" => {
            Some(Overloaded)
        }
        "authentication_error" | "permission_error" | "invalid_api_key" => Some(Auth),
        "timeout_error" => Some(ModelTimeout),
        _ => None,
    })
}

pub(super) fn retry_after(headers: &HeaderMap, now: jiff::Timestamp) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let number = |name, per_second: f64| {
        Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? / per_second).ok()
    };
    number("retry-after-ms", 1000.0).or(number("retry-after", 1.0)).or_else(|| {
        let parser = jiff::fmt::rfc2822::DateTimeParser::new();
        let date = parser.parse_timestamp(header("retry-after")?).ok()?;
        Some(date.duration_since(now).try_into().unwrap_or_default())
    })
}

/// The wait that an error asks for, in a field or in words such as "try again in 1m2.5s".
fn wait_in(error: &Value, message: &str) -> Option<Duration> {
    let delay = |detail: &Value| detail["retryDelay"].as_str()?.parse::<SignedDuration>().ok();
    let field = error["details"].as_array().into_iter().flatten().find_map(delay);
    field.and_then(|delay| delay.try_into().ok()).or_else(|| stated_wait(message))
}
