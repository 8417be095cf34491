use serde::{Deserialize, Serialize};

use crate::{Message, Usage};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TurnStatus {
    Ok,
    Silent,
    Cancelled,
    #[default]
    #[serde(other)]
    Failed,
}

impl TurnStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Silent => "silent",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnError {
    pub code: String,
    pub message: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentEnd {
    pub session: String,
    pub run: String,
    pub agent: String,
    pub model: String,
    pub harness: String,
    pub status: TurnStatus,
    pub error: Option<TurnError>,
    pub text: String,
    pub messages: Vec<Message>,
    pub usage: Option<Usage>,
    pub started_ms: u64,
    pub duration_ms: u64,
}
