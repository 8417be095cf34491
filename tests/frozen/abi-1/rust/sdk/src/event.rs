use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ToolCall, ToolResult, Usage};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    Text {
        text: String,
    },
    Supersede,
    MessageEnd,
    Reasoning {
        text: String,
    },
    Plan {
        text: String,
    },
    Progress {
        text: String,
    },
    ToolStart(ToolCall),
    ToolEnd {
        id: String,
        #[serde(default)]
        result: ToolResult,
    },
    Usage(Usage),
    Compaction {
        #[serde(default)]
        summary: Option<String>,
        #[serde(default)]
        through: u64,
    },
    ProviderState {
        state: Value,
    },
    #[serde(other)]
    Unknown,
}
