//! Approvals and questions, which a harness puts to the user through the host.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An action that needs the user's yes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ApprovalRequest {
    /// The tool that wants to act.
    pub tool: String,
    /// What it would do, such as the command line.
    pub summary: String,
    /// Everything else that the user may want to see; null if there is nothing.
    pub details: Value,
}

/// A call of a host tool that would do what one of the runtime's own tools is about to do.
///
/// It lets the operator's rules, and the user's approvals for a whole session, cover that tool.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EquivalentCall {
    /// `exec`, `write` or `edit`. If no host tool does the same, it is the tool's own name.
    pub tool: String,
    /// The command line of an `exec`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The file of a `write` or an `edit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

impl EquivalentCall {
    /// A call that only its tool's name describes.
    pub fn of(tool: impl Into<String>) -> Self {
        Self { tool: tool.into(), ..Self::default() }
    }

    /// A call that runs a command line.
    pub fn exec(command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..Self::of("exec") }
    }

    /// A call of `write` or `edit`.
    pub fn on_file(tool: &str, path: impl Into<String>) -> Self {
        Self { path: Some(path.into()), ..Self::of(tool) }
    }
}

/// The answer to an [`ApprovalRequest`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Approval {
    /// Whether the action may go ahead.
    pub approved: bool,
    /// Why not, in words for the model.
    pub reason: String,
}

/// One question for the user.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Question {
    /// The key of its answer.
    pub id: String,
    /// A word or two that name the topic.
    pub header: String,
    /// The question itself.
    pub question: String,
    /// The choices. Without any, the answer is free text.
    pub options: Vec<QuestionOption>,
    /// Whether free text is accepted beside the choices.
    pub is_other: bool,
    /// Whether the answer must be neither shown nor stored.
    pub is_secret: bool,
}

/// One choice of a question.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct QuestionOption {
    /// The choice, which is also its answer.
    pub label: String,
    /// What choosing it means.
    pub description: String,
}

/// Each question's answer by its id; `None` where the user gave none, or nobody could be asked.
pub type Answers = BTreeMap<String, Option<String>>;
