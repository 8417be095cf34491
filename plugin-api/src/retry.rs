//! Reads the kind of a provider's error, and how long it asks to wait. Needs the feature `retry`.

use std::time::Duration;

use jiff::SignedDuration;

use crate::FailureKind::{self, *};

/// What some providers write, in lower case, where others have a status or a code.
const WORDINGS: [(FailureKind, &[&str]); 4] = [
    (
        Billing,
        &[
            "credit balance",
            "usage limits",
            "spending limit",
            "insufficient balance",
            "insufficient credits",
            "billing hard limit",
            "enable billing",
        ],
    ),
    (
        Auth,
        &[
            "api key not valid",
            "api key expired",
            "api_key_invalid",
            "incorrect api key",
            "invalid api key",
            "valid api key",
            "invalid x-api-key",
            "organization has been disabled",
        ],
    ),
    (RateLimit, &["rate limit", "rate-limit", "too many requests", "tokens per minute"]),
    (
        ContextOverflow,
        &[
            "prompt is too long",
            "prompt too long",
            "input is too long",
            "context length",
            "context window",
            "context size",
            "context limit",
            "maximum prompt length",
            "maximum model length",
            "input token count",
            "too many tokens",
            "model token limit",
            "reduce the length",
        ],
    ),
];

/// The kind of failure that an HTTP status stands for.
pub fn kind_of_status(status: u64) -> FailureKind {
    match status {
        401 | 403 => Auth,
        402 => Billing,
        408 => ModelTimeout,
        413 => ContextOverflow,
        429 => RateLimit,
        500 | 502..=504 | 520..=599 => Overloaded,
        _ => ModelError,
    }
}

/// The kind of failure that a message names in words that providers use, such as "rate limit".
pub fn kind_of_wording(message: &str) -> Option<FailureKind> {
    let message = message.to_lowercase();
    let found = WORDINGS.iter().find(|(_, words)| words.iter().any(|it| message.contains(it)));
    found.map(|(kind, _)| *kind)
}

/// The wait that an error message asks for in words, such as "Please try again in 1m2.5s".
///
/// An agent program often passes a provider's message on without its `Retry-After` header.
pub fn stated_wait(message: &str) -> Option<Duration> {
    let message = message.to_lowercase();
    let leads = ["again in ", "again after ", "retry in ", "retry after "];
    let (_, rest) = leads.iter().find_map(|lead| message.split_once(lead))?;
    let words: Vec<_> = rest.split_whitespace().take(4).collect();
    (1..=words.len()).rev().find_map(|count| {
        let phrase = words[..count].join(" ");
        let phrase = phrase.trim_end_matches(|c: char| !c.is_alphabetic());
        phrase.parse::<SignedDuration>().ok()?.try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_in_any_unit() {
        for (wait, expected) in [
            ("11.054s.", Some(11_054)),
            ("20ms.", Some(20)),
            ("3 seconds", Some(3000)),
            ("1m2.5s. Visit our site.", Some(62_500)),
            ("a while", None),
        ] {
            let found = stated_wait(&format!("Please try again in {wait}"));
            assert_eq!(found, expected.map(Duration::from_millis), "{wait}");
        }
    }
}
