//! Providers, models and the settings that travel with them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A credential. Its `Debug` form hides the value, so that logging an attempt leaks nothing.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// Wraps a credential.
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    /// The credential itself. Keep it out of logs, command lines and tools' environments.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// The wire protocol of a model endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ModelApi {
    /// OpenAI Chat Completions, which most local servers speak too.
    #[serde(rename = "openai-completions")]
    OpenAiCompletions,
    /// OpenAI Responses.
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    /// Anthropic Messages.
    #[serde(rename = "anthropic-messages")]
    AnthropicMessages,
    /// A protocol that a newer host knows.
    #[serde(other, rename = "unknown")]
    Unknown,
}

/// Where a model is served.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    /// Absent for a provider that only a harness knows how to reach.
    pub base_url: Option<String>,
    /// The protocol spoken at `base_url`.
    pub api: Option<ModelApi>,
    /// Whether the operator pointed the provider somewhere other than its official address.
    pub custom: bool,
    /// Extra request headers. They may hold credentials, so [`ModelQuery`] leaves them out.
    pub headers: BTreeMap<String, Secret>,
    /// How long a request may go without progress, if the operator has said.
    pub timeout_ms: Option<u64>,
}

/// The model that a harness is asked about in [`supports`](crate::AgentHarness::supports).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelQuery {
    /// The provider id, trimmed and in lower case.
    #[serde(skip)]
    pub provider: String,
    /// The model id, exactly as the user wrote it.
    #[serde(skip)]
    pub model: String,
    /// Where the model is served.
    pub endpoint: Endpoint,
    /// Whether an attempt would carry an API key.
    pub has_api_key: bool,
    /// Whether the operator's policy names this harness, as opposed to auto mode.
    pub explicit: bool,
}

/// How much a model should think before it answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names are the levels")]
#[non_exhaustive]
pub enum ThinkingLevel {
    Off,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
}

impl ThinkingLevel {
    /// For hosts: every level, from the least thinking to the most.
    pub const ALL: [Self; 6] =
        [Self::Off, Self::Minimal, Self::Low, Self::Medium, Self::High, Self::XHigh];

    /// The offered level that is nearest to this one, or the higher of two that are as near. Only
    /// `Off` can become `Off`. With none on offer, the level stays as it is.
    ///
    /// ```
    /// use tackroom_plugin_api::ThinkingLevel::*;
    ///
    /// assert_eq!(Medium.nearest(&[Low, High]), High);
    /// assert_eq!(Minimal.nearest(&[Off, Medium]), Medium);
    /// assert_eq!(Off.nearest(&[Low, High]), Low);
    /// assert_eq!(XHigh.nearest(&[]), XHigh);
    /// ```
    #[must_use]
    pub fn nearest(self, offered: &[Self]) -> Self {
        let allowed = offered.iter().copied().filter(|it| *it == self || *it != Self::Off);
        allowed.min_by_key(|it| ((*it as u8).abs_diff(self as u8), Reverse(*it))).unwrap_or(self)
    }

    /// The level's name in configuration and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Minimal => "minimal",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::XHigh => "xhigh",
        }
    }
}

/// Sampling settings from the caller. They are advice: a harness applies those its runtime has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
#[allow(missing_docs, reason = "the names are those of the model APIs")]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: Option<u64>,
    pub frequency_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
    pub seed: Option<i64>,
    pub stop: Vec<String>,
}

/// Tokens spent on one model request. The host adds the requests of a turn up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// All input tokens, the cached ones included.
    pub input_tokens: u64,
    /// The part of `input_tokens` that was read from a prompt cache.
    pub cached_input_tokens: u64,
    /// The part of `input_tokens` that was written to a prompt cache. JSON leaves out a zero.
    #[serde(skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// All output tokens, reasoning included.
    pub output_tokens: u64,
    /// The part of `output_tokens` that was spent on reasoning. JSON leaves out a zero.
    #[serde(skip_serializing_if = "is_zero")]
    pub reasoning_tokens: u64,
}

impl Usage {
    /// Combines each count with the same count of `other`, for example by `u64::saturating_add`.
    pub fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: by(self.input_tokens, other.input_tokens),
            cached_input_tokens: by(self.cached_input_tokens, other.cached_input_tokens),
            cache_write_tokens: by(self.cache_write_tokens, other.cache_write_tokens),
            output_tokens: by(self.output_tokens, other.output_tokens),
            reasoning_tokens: by(self.reasoning_tokens, other.reasoning_tokens),
        }
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// A provider that a plugin adds to the host's catalogue.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provider {
    /// The first half of a model reference.
    pub id: String,
    /// A name for people.
    pub label: String,
    /// The models to list. Any other model id is accepted too.
    pub models: Vec<ProviderModel>,
    /// The endpoint, if the built-in runtime can serve this provider.
    pub base_url: Option<String>,
    /// The protocol spoken at `base_url`.
    pub api: Option<ModelApi>,
    /// The environment variable that holds the key, if the provider needs one.
    pub api_key_env: Option<String>,
    /// The harness whose own login stands in for a key.
    pub login_harness: Option<String>,
}

impl Provider {
    /// A provider that takes any model id and needs no key.
    pub fn new(id: impl Into<String>, label: impl Into<String>) -> Self {
        Self { id: id.into(), label: label.into(), ..Self::default() }
    }
}

/// A model that a [`Provider`] lists.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderModel {
    /// The second half of a model reference.
    pub id: String,
    /// A name for people.
    pub name: Option<String>,
    /// The context window in tokens.
    pub context_window: Option<u64>,
    /// The most tokens that one reply can have.
    pub max_tokens: Option<u64>,
}
