//! Turns Claude Code's errors into the host's failures.

use tackroom_plugin_api::process::Stall;
use tackroom_plugin_api::{Failure, FailureKind, Outcome};

use crate::messages::{Account, Retry, TurnResult};

pub const LOGIN_HINT: &str = "Run `claude auth login`, or set the provider's `apiKey`";
/// The longest wait for a retry. A usage limit may ask for hours.
const MAX_RETRY_WAIT_MS: u64 = 60_000;

/// The text of a result and of its errors.
pub fn text(result: &TurnResult) -> String {
    let parts = result.result.iter().chain(&result.errors).map(String::as_str);
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { result.subtype.clone() } else { parts.join("; ") }
}

/// How a turn ended. `error` is the name that Claude Code gave the API's last error.
pub fn outcome(result: &TurnResult, error: Option<&str>) -> Result<Outcome, Failure> {
    // A failure of the API has the subtype `success`, so the subtype alone is not enough.
    let failed = result.is_error || result.subtype.starts_with("error");
    let is_out_of_tokens = result.stop_reason.as_deref() == Some("max_tokens");
    if error == Some("max_output_tokens") && failed || is_out_of_tokens {
        return Ok(Outcome::Truncated);
    } else if !failed {
        return Ok(Outcome::Completed);
    }
    let said = text(result);
    let kind = match result.terminal_reason.as_deref() {
        Some("prompt_too_long" | "blocking_limit") => FailureKind::ContextOverflow,
        reason => kind(result.api_error_status, error).unwrap_or_else(|| {
            // A subscription's usage limit may come as text alone, without a status.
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
    Err(Failure::new(kind, format_args!("Claude Code: {said}")))
}

/// Says which credentials to check. Logging in helps only if Claude Code uses no others.
pub fn add_login_advice(message: &mut String, account: &Account) {
    let Account { api_provider, token_source, api_key_source } = account;
    let cloud = api_provider.as_deref().filter(|it| !["firstParty", "gateway"].contains(it));
    let mut sources = token_source.iter().chain(api_key_source).map(String::as_str);
    let key = sources.find(|it| *it == "apiKeyHelper" || it.starts_with("ANTHROPIC_"));
    let advice = match (cloud, key) {
        (Some(cloud), _) => format!("Check the credentials that Claude Code has for {cloud}"),
        (None, Some("ANTHROPIC_API_KEY")) => "Check the provider's key".to_owned(),
        (None, Some(source)) => format!("Check the key that `{source}` gives Claude Code"),
        (None, None) => LOGIN_HINT.to_owned(),
    };
    // Claude Code's own advice names a command of its terminal interface.
    let parts: Vec<_> = message.split(" · ").filter(|part| *part != "Please run /login").collect();
    *message = format!("{}. {advice}", parts.join(" · ").trim_end_matches('.'));
}

/// A progress remark for a retry that Claude Code announces, or a failure if the wait is too long.
pub fn retry(notice: &Retry) -> Result<String, Failure> {
    let (status, error) = (notice.error_status, notice.error.as_deref());
    let wait = notice.retry_delay_ms as u64;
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
        (Some(401 | 403), _)
        | (_, Some("authentication_failed" | "cloud_credential_error" | "oauth_org_not_allowed")) => {
            FailureKind::Auth
        }
        (Some(429), _) | (_, Some("rate_limit")) => FailureKind::RateLimit,
        (Some(408), _) => FailureKind::ModelTimeout,
        (Some(413), _) => FailureKind::ContextOverflow,
        (Some(500..), _) | (_, Some("overloaded" | "server_error")) => FailureKind::Overloaded,
        (Some(_), _) => FailureKind::ModelError,
        (None, _) => return None,
    })
}
