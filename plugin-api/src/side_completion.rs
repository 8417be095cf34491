//! One model call beside a turn, for a title, a summary or a judgement.

use serde::{Deserialize, Serialize};

use crate::Usage;

/// What to ask in a [side completion](crate::TurnHandle::side_completion).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CompletionRequest {
    /// The one message that the model gets.
    pub prompt: String,
    /// The system prompt. The agent's own instructions are not used.
    pub instructions: String,
    /// A `provider/model` in place of the turn's.
    pub model: Option<String>,
    /// The most tokens that the answer may have.
    pub max_tokens: Option<u64>,
}

impl CompletionRequest {
    /// A request to the turn's own model.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }
}

/// A model's answer to a [`CompletionRequest`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SideCompletion {
    /// The answer, without reasoning.
    #[serde(skip)]
    pub text: String,
    /// The `provider/model` that gave it.
    pub model: String,
    /// The tokens that it took. The host has added them to the turn already.
    pub usage: Option<Usage>,
    /// Whether the model ran out of output tokens.
    pub truncated: bool,
}
