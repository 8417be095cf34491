//! Claude Code's errors as the host's kinds.

use serde_json::Value;
use tackroom_plugin_api::process::Stall;
use tackroom_plugin_api::{Failure, FailureKind, Outcome};

use crate::stream::list;

pub const LOG_IN: &str = "Run `claude auth login`, or set the provider's `apiKey`";
/// The longest wait for a retry. A usage limit may ask for hours.
const MAX_RETRY_WAIT_MS: u64 = 60_000;

/// What a result says.
pub fn text(result: &Value) -> String {
    let parts = [&result["result"]].into_iter().chain(list(&result["errors"]));
    let said: Vec<_> = parts.filter_map(Value::as_str).filter(|it| !it.is_empty()).collect();
    match said.is_empty() {
        true => result["subtype"].as_str().unwrap_or("it gave no reason").to_owned(),
        false => said.join("; "),
    }
}

/// How a turn ended. `error` is the name that Claude Code gave the API's last error.
pub fn outcome(result: &Value, error: Option<&str>) -> Result<Outcome, Failure> {
    // A failure of the API has the subtype `success` too.
    let failed = result["is_error"] == true
        || result["subtype"].as_str().is_some_and(|subtype| subtype.starts_with("error"));
    if error == Some("max_output_tokens") && failed || result["stop_reason"] == "max_tokens" {
        return Ok(Outcome::Truncated);
    } else if !failed {
        return Ok(Outcome::Completed);
    }
    let said = text(result);
    let kind = match result["terminal_reason"].as_str() {
        Some("prompt_too_long" | "blocking_limit") => FailureKind::ContextOverflow,
        reason => kind(result["api_error_status"].as_u64(), error).unwrap_or_else(|| {
            // A subscription's limit can come with nothing but its notice.
            let notice = said.to_lowercase();
            if notice.contains(" limit")
                && ["usage", "hit your", "reached"].iter().any(|it| notice.contains(it))
            {
                FailureKind::RateLimit
            } else if reason == Some("api_error") {
                FailureKind::ModelError
            } else {
                FailureKind::HarnessFailure
            }
        }),
    };
    let remedy = if kind == FailureKind::Auth { format!(". {LOG_IN}") } else { String::new() };
    Err(Failure::new(kind, format_args!("Claude Code: {said}{remedy}")))
}

/// A remark on a retry that is announced, or the failure if it is not worth the wait.
pub fn retry(notice: &Value) -> Result<String, Failure> {
    let (status, error) = (notice["error_status"].as_u64(), notice["error"].as_str());
    let wait = notice["retry_delay_ms"].as_f64().unwrap_or_default() as u64;
    let cause = status.map_or("a broken request".to_owned(), |status| format!("HTTP {status}"));
    let remark = format!("Claude Code would try again in {} s, after {cause}", wait.div_ceil(1000));
    if wait <= MAX_RETRY_WAIT_MS {
        return Ok(remark.replace("would", "will"));
    }
    let kind = kind(status, error).unwrap_or(FailureKind::ModelError);
    Err(Failure { retry_after_ms: Some(wait), ..Failure::new(kind, remark) })
}

pub fn stalled(stall: &Stall, remarks: &str) -> Failure {
    let said =
        if remarks.is_empty() { String::new() } else { format!("; it last said: {remarks}") };
    Failure::harness(format_args!("Claude Code {stall} (the limit is `idleTimeoutSeconds`){said}"))
}

fn kind(status: Option<u64>, error: Option<&str>) -> Option<FailureKind> {
    Some(match (status, error) {
        (Some(402), _) | (_, Some("billing_error")) => FailureKind::Billing,
        (Some(401 | 403), _) | (_, Some("authentication_failed")) => FailureKind::Auth,
        (Some(429), _) | (_, Some("rate_limit")) => FailureKind::RateLimit,
        (Some(408), _) => FailureKind::ModelTimeout,
        (Some(413), _) => FailureKind::ContextOverflow,
        (Some(500..), _) | (_, Some("overloaded" | "server_error")) => FailureKind::Overloaded,
        (Some(_), _) => FailureKind::ModelError,
        (None, _) => return None,
    })
}
