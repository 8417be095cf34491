//! The ways in which a provider departs from the API that it imitates.

use serde::{Deserialize, Serialize};

/// A change to the form of every request, which loses nothing of its content.
///
/// The table of providers lists the quirks that are known. The built-in runtime finds others when a
/// request is refused, and stores them by these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Quirk {
    /// The key also goes in the header `api-key`.
    ApiKeyHeader,
    /// User and assistant must take turns, and a user message may not follow a tool's result.
    AlternateRoles,
    /// A call id must be nine letters or digits.
    ShortCallIds,
    /// Every assistant message needs `reasoning_content`, even if that is empty.
    ReasoningOnEveryMessage,
    /// The first call of an assistant message needs a thought signature, or the placeholder for one.
    SignedCalls,
    /// The prompt is cached only up to marks of `cache_control`.
    CacheMarks,
    /// Chat Completions takes a `prompt_cache_key`.
    CacheKey,
    /// The output limit is called `max_completion_tokens`.
    MaxCompletionTokens,
    /// The seed is called `random_seed`.
    RandomSeed,
    /// Usage comes unasked, and `stream_options` is not a field.
    NoStreamOptions,
    /// Thinking is turned off with `thinking.type`, and not with a level.
    ThinkingSwitch,
}
