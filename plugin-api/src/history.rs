//! The transcript as a harness reads it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Media, ToolCall};

/// Who a message is from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The person or program that started the turn.
    #[default]
    User,
    /// The model.
    Assistant,
    /// A tool's result.
    Tool,
}

/// One message of a session.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Message {
    /// Grows with each stored message and is never used again; 0 for one that is not stored.
    pub id: u64,
    /// Who it is from.
    pub role: Role,
    /// What it says. An assistant message that only calls tools has no text.
    pub text: String,
    /// The images of a prompt or a tool result.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Media>,
    /// The tools that an assistant message calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool message answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// The tool that a tool message comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_name: Option<String>,
    /// Whether a tool message reports a failure.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    /// What a `ProviderState` event attached, if this attempt's model wrote the message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_state: Option<Value>,
}

impl Message {
    /// A message that is only text.
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self { role, text: text.into(), ..Self::default() }
    }
}

/// Which part of the history to read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HistoryQuery {
    /// Only messages with a higher id. Pass a binding's cursor to catch a native thread up.
    pub after: u64,
    /// Keep only the newest whole turns that fit this many tokens, by the host's estimate.
    pub max_tokens: Option<u64>,
    /// The messages as stored. By default they are repaired, so that each call has exactly one
    /// result, straight after it.
    pub raw: bool,
}

/// The session before the running turn.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    /// What stands for the messages before these, if the session was compacted.
    pub summary: Option<String>,
    /// The messages, oldest first.
    pub messages: Vec<Message>,
    /// Whether older messages were left out to fit [`HistoryQuery::max_tokens`].
    pub truncated: bool,
    /// The repairs that were made for this attempt's model, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<StoredRepair>,
}

/// A change that a runtime made to a refused request, after which the model accepted it.
///
/// It changes nothing in the transcript. The host gives it back in [`History::repairs`], to the same
/// model only, so that the runtime can make the same change without another refusal.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Repair {
    /// Tells the user what was left out. It is empty if nothing was.
    pub note: String,
    /// The runtime's own description of the change.
    pub data: Value,
    /// A summary that stands for the messages up to `through`, when this model reads the history.
    pub summary: Option<String>,
    /// The id of the last message that the summary covers.
    pub through: u64,
}

/// A [`Repair`] as the history has it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredRepair {
    /// The messages that existed when the repair was made have lower ids than this.
    pub id: u64,
    /// Its [`Repair::data`].
    pub data: Value,
}
