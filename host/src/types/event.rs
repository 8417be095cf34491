//! What a client sees of a running turn.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tackroom_plugin_api::{Question, ToolCall, Usage};

use super::{MediaFile, Rewrite, json};

/// One thing that happened in a turn. In JSON it is a line of `run --events`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants' comments cover their fields")]
pub enum TurnEvent {
    /// The prompt has been stored in this session.
    Start { session: String, run: String },
    /// A model is being tried on a harness.
    Attempt { model: String, harness: String },
    /// That model gave no answer, and the next is tried.
    Fallback { model: String, outcome: String, message: String },
    /// More of the reply.
    Text { text: String },
    /// The reply so far ends with `withdrawn`, which no longer belongs to it.
    Supersede { withdrawn: String },
    /// More of the model's reasoning.
    Reasoning { text: String },
    /// More of the model's plan.
    Plan { text: String },
    /// A remark on what the agent is doing.
    Progress { text: String },
    /// Something from a plugin that the user must see in full, such as the address of a login.
    Notice { text: String },
    /// A tool was called; `native` if it is the runtime's own.
    ToolStart { id: String, name: String, args: Value, native: bool },
    /// A guard replaced the arguments of a call.
    ToolRewrite(Rewrite),
    /// A call has its result, which has passed middleware.
    ToolEnd { id: String, name: String, text: String, is_error: bool },
    /// A file from a tool has been saved.
    Media(MediaFile),
    /// One model request was paid for.
    Usage(Usage),
    /// The runtime shortened its context.
    Compaction,
    /// The model refused a request, and accepted it without what `text` names.
    Repair { model: String, text: String },
    /// The session's previous turn worked in the folder `from`, and this turn works in `to`.
    WorkspaceChanged { from: String, to: String },
    /// The turn waits until the action is approved or denied. With `needs_admin`, the sandbox does
    /// not confine the action, so a user's token can only deny it. `for_session` says what an
    /// approval for the rest of the session would cover, if that is offered.
    Approval {
        request: u64,
        tool: String,
        summary: String,
        details: Value,
        needs_admin: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        for_session: Option<String>,
    },
    /// The turn waits for answers. `text` has the questions in a form for people.
    Question { request: u64, questions: Vec<Question>, text: String },
    /// The turn waits until its caller has run these calls of its own tools.
    ClientCalls { request: u64, calls: Vec<ToolCall> },
    /// That request was answered or withdrawn.
    Closed { request: u64, answered: bool },
}

impl TurnEvent {
    /// About how much memory it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text { text }
                | Self::Reasoning { text }
                | Self::Plan { text }
                | Self::ToolEnd { text, .. } => text.len(),
                other => json::size(other),
            }
    }

    /// Appends the text of `next` if both events are pieces of one stream, and says whether it did.
    pub(crate) fn merge(&mut self, next: &Self) -> bool {
        use TurnEvent::{Plan, Reasoning, Text};
        match (self, next) {
            // Where a checklist begins, it replaces the one before it.
            (Plan { .. }, Plan { text: more }) if more.starts_with("- [") => false,
            (Text { text }, Text { text: more })
            | (Reasoning { text }, Reasoning { text: more })
            | (Plan { text }, Plan { text: more }) => {
                text.push_str(more);
                true
            }
            _ => false,
        }
    }
}
