//! Tools, their calls and their results.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Failure, Media, TurnHandle};

/// A tool as a model sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolSpec {
    /// The name that calls use.
    pub name: String,
    /// What the tool does, written for the model.
    pub description: String,
    /// A JSON Schema for the arguments. The host checks each call against it.
    pub input_schema: Value,
    /// Whether the tool changes nothing. Any other tool needs approval.
    pub read_only: bool,
}

impl ToolSpec {
    /// A tool that needs approval.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        Self { name: name.into(), description: description.into(), input_schema, read_only: false }
    }
}

/// A model's request to run a tool.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ToolCall {
    /// The runtime's id for the call. The host makes one up if it is empty or taken.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments, an object.
    pub args: Value,
}

impl ToolCall {
    /// A call without an id of its own.
    pub fn new(name: impl Into<String>, args: Value) -> Self {
        Self { id: String::new(), name: name.into(), args }
    }
}

/// What a tool gave back. A denied or failed call is a result too, for the model to read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolResult {
    /// What the model reads.
    pub text: String,
    /// Whether the call failed.
    pub is_error: bool,
    /// Structured data for programs; null if there is none.
    pub details: Value,
    /// Files for the user, which the host delivers.
    pub media: Vec<Media>,
}

impl ToolResult {
    /// A successful result.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A failed result.
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }
}

/// One call of a plugin's tool, after policy and approval.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolInvocation {
    /// The arguments, which fit the tool's schema.
    #[serde(skip)]
    pub args: Value,
    /// The call's id within the session.
    pub call_id: String,
    /// The session's key.
    pub session: String,
    /// The turn's id.
    pub run: String,
    /// The absolute path of the folder that the agent works in.
    pub workspace: std::path::PathBuf,
    /// The turn, for notices and side completions.
    #[serde(skip)]
    pub turn: TurnHandle,
}

/// A tool that a plugin offers to every harness.
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// Describes the tool. Called once, at registration.
    fn spec(&self) -> ToolSpec;

    /// Runs one call. The model reads a failure as an error result. The future is dropped when
    /// the turn is cancelled.
    async fn execute(&self, call: &ToolInvocation) -> Result<ToolResult, Failure>;
}
