//! What a harness tells the host while a turn runs.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Repair, ToolCall, ToolResult, Usage};

/// One thing that happened in an attempt. From these alone the host writes the transcript,
/// streams the reply and classifies the end of the turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// More of the current reply message.
    Text {
        /// The new piece.
        text: String,
    },
    /// The current message is withdrawn and starts again, as after a retry.
    Supersede,
    /// The current message is complete; further text is a new paragraph of the reply.
    MessageEnd,
    /// More of the model's reasoning, which is never part of the reply.
    Reasoning {
        /// The new piece.
        text: String,
    },
    /// More of the model's plan, which is never part of the reply. Use [`Event::checklist`] for a
    /// list of steps, which an editor can show.
    Plan {
        /// The new piece.
        text: String,
    },
    /// A remark for whoever is watching. It is not stored.
    Progress {
        /// The whole remark.
        text: String,
    },
    /// Something that the user must read, such as the address of a device login. It is shown in
    /// full, stays on the screen and is stored. It is no part of the reply, and no model gets it.
    Notice {
        /// The whole notice.
        text: String,
    },
    /// The runtime began to run a tool of its own. Host tools need no event.
    ToolStart(ToolCall),
    /// A tool announced with [`Event::ToolStart`] ended.
    ToolEnd {
        /// The id that the call was announced with.
        id: String,
        /// What it gave back.
        #[serde(default)]
        result: ToolResult,
    },
    /// One model request was paid for.
    Usage(Usage),
    /// The runtime shortened its context.
    Compaction {
        /// A summary that stands for all messages up to `through` whenever history is read.
        /// Absent when the runtime keeps its summary to itself.
        #[serde(default)]
        summary: Option<String>,
        /// The id of the last message that the summary covers.
        #[serde(default)]
        through: u64,
    },
    /// Opaque data of the current message, such as a reasoning signature. History gives it back
    /// as [`Message::provider_state`](crate::Message::provider_state), to the same model only.
    ProviderState {
        /// The data.
        state: Value,
    },
    /// The model accepted a request after the runtime had changed it. Emit this before the reply
    /// ends.
    Repair(Repair),
    /// The current message ends with calls that the runtime does not run, for example because the
    /// output limit cut them off. The host records each with an error result.
    CallsNotRun {
        /// The calls.
        calls: Vec<ToolCall>,
        /// The text of each result.
        reason: String,
    },
    /// The model has now been given the next steering text. Emit it once for each accepted text,
    /// in order. The host stores the text at this point of the transcript, and delivers a text
    /// again if it is never consumed. See [`HarnessInfo::reports_steering`](crate::HarnessInfo).
    SteeringConsumed,
    /// An event from a newer plugin, which the host ignores.
    #[serde(other)]
    Unknown,
}

impl Event {
    /// A plan event with the whole list of steps, which replaces any earlier list.
    ///
    /// ```
    /// use tackroom_plugin_api::{Event, StepStatus::*};
    ///
    /// let event = Event::checklist([(Completed, "Look"), (InProgress, "Fix\nit")]);
    /// assert_eq!(event, Event::Plan { text: "- [x] Look\n- [>] Fix it\n".into() });
    /// ```
    pub fn checklist(steps: impl IntoIterator<Item = (StepStatus, impl AsRef<str>)>) -> Self {
        let mut text = String::new();
        for (status, step) in steps {
            let mark = match status {
                StepStatus::Pending => ' ',
                StepStatus::InProgress => '>',
                StepStatus::Completed => 'x',
            };
            text += &format!("- [{mark}] {}\n", step.as_ref().replace(['\r', '\n'], " "));
        }
        Self::Plan { text }
    }
}

/// Where a step of an [`Event::checklist`] stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepStatus {
    /// The work has not begun.
    #[default]
    Pending,
    /// The work is under way.
    InProgress,
    /// The work is done.
    Completed,
}

impl StepStatus {
    /// Reads the names that agents use: `completed`, and `in_progress` or `inProgress`. Any other
    /// name means that the step is pending.
    pub fn from_name(name: &str) -> Self {
        match name {
            "completed" => Self::Completed,
            "in_progress" | "inProgress" => Self::InProgress,
            _ => Self::Pending,
        }
    }
}
