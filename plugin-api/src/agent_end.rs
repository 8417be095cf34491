//! The record of a finished turn.

use serde::{Deserialize, Serialize};

use crate::{Message, TurnHandle, Usage};

/// How a turn ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TurnStatus {
    /// It was answered.
    Ok,
    /// The model chose not to reply, which is a success.
    Silent,
    /// The user stopped it.
    Cancelled,
    /// It ended with an error. A status that this SDK does not know reads as this one.
    #[default]
    #[serde(other)]
    Failed,
}

impl TurnStatus {
    /// The status's name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Silent => "silent",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
        }
    }
}

/// Why a turn failed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct TurnError {
    /// A stable code for programs, such as `rate_limit`.
    pub code: String,
    /// What happened and what to do, for people.
    pub message: String,
    /// How many milliseconds the provider asked to wait before another try, if it said so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
}

/// A stored turn, as [`on_agent_end`](crate::PluginApi::on_agent_end) hooks get it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentEnd {
    /// The session's key.
    pub session: String,
    /// The turn's id.
    pub run: String,
    /// The agent's id.
    pub agent: String,
    /// The `provider/model` of the last attempt.
    pub model: String,
    /// The harness of the last attempt.
    pub harness: String,
    /// How the turn ended.
    pub status: TurnStatus,
    /// Why it failed, if it did.
    pub error: Option<TurnError>,
    /// The reply.
    pub text: String,
    /// The turn's messages as stored, from the prompt on. Tool results have passed middleware.
    pub messages: Vec<Message>,
    /// The sum over the turn's model requests; absent if none reported any.
    pub usage: Option<Usage>,
    /// When the turn began, in milliseconds since the Unix epoch.
    pub started_ms: u64,
    /// How long it took.
    pub duration_ms: u64,
    /// The turn, for side completions. Nobody is watching it any more, so a notice is only logged.
    #[serde(skip)]
    pub turn: TurnHandle,
}
