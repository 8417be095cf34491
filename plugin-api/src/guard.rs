//! Guards, which see each tool call before it runs.

use std::path::PathBuf;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Failure, ToolCall, TurnHandle};

/// Decides on tool calls, on every harness. The manifest needs `requires: &["hooks/1"]`.
#[async_trait]
pub trait ToolGuard: Send + Sync + 'static {
    /// Decides on one call. If this fails, panics or hangs, the call is denied.
    ///
    /// If a later guard rewrites the arguments, this is called again with the new ones.
    async fn before_tool_call(&self, call: &ToolCallEvent<'_>) -> Result<ToolDecision, Failure>;
}

/// What a guard decided.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum ToolDecision {
    /// The call goes on to the next guard, and then to the usual approval.
    Pass,
    /// The call does not run, and the model reads this reason.
    Deny(String),
    /// The call goes on with these arguments. If [`ToolCallEvent::can_rewrite`] is false, it is
    /// denied.
    Rewrite(Value),
    /// A person must approve the call, and reads this reason. Approval in advance does not count.
    Ask(String),
}

/// A tool call that has not run yet, borrowed from the host.
#[derive(Debug, Clone, Default)]
pub struct ToolCallEvent<'a> {
    /// The tool's name. A harness's own tool has the name that its runtime gives it.
    pub tool: &'a str,
    /// The id of the harness that runs the turn.
    pub runtime: &'a str,
    /// The session's key.
    pub session: &'a str,
    /// The agent's id.
    pub agent: &'a str,
    /// The turn's id.
    pub run: &'a str,
    /// The call's id.
    pub call_id: &'a str,
    /// The arguments, as JSON. To search their text, use [`args`](Self::args), which has no escapes.
    pub args_json: &'a str,
    /// The absolute path of the folder that the agent works in.
    pub workspace: PathBuf,
    /// Whether the tool is the harness's own.
    pub native: bool,
    /// Whether [`ToolDecision::Rewrite`] is possible. It is not if the harness cannot change this
    /// call, or if the guard is seeing the call for the second time.
    pub can_rewrite: bool,
    /// The turn, for notices and side completions.
    pub turn: TurnHandle,
}

impl ToolCallEvent<'_> {
    /// The arguments.
    pub fn args(&self) -> Result<Value, Failure> {
        Ok(serde_json::from_str(self.args_json)?)
    }
}

/// A call of a harness's own tool, for [`Turn::check_tool_call`](crate::Turn::check_tool_call).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NativeCall {
    /// The call, with the id of its [`Event::ToolStart`](crate::Event::ToolStart).
    #[serde(flatten)]
    pub call: ToolCall,
    /// Whether the harness can run the tool with other arguments.
    pub can_rewrite: bool,
}

/// What the guards made of a [`NativeCall`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCheck {
    /// Whether the call may go on. It still needs the approval that it would need without guards.
    pub allowed: bool,
    /// Why not, in words for the model.
    pub reason: String,
    /// The arguments that the tool must run with, if a guard rewrote them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    /// Whether a person has just approved this call, so that the harness need not ask again.
    pub approved: bool,
}
