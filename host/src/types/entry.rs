//! The entries of a session's journal. Everything that is known of a turn comes from these.
//!
//! Stores keep entries in their JSON form, so the names here are part of the store's format.

use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use tackroom_plugin_api::bridge::MAX_JSON_DEPTH;
use tackroom_plugin_api::{
    ApprovalRequest, Message, PromptContext, Question, Role, ToolCall, TurnError, TurnStatus,
};

use super::ask::PendingApproval;
use super::grant::Grant;
use super::records::RequestOutcome;
use super::{AttemptRecord, Denial, MediaFile, ModelUsage, PricedUsage, Rewrite, json};

/// One fact about a turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Entry {
    /// A prompt, steering, a model's response with its call, or a tool's result.
    Message(MessageEntry),
    /// The session's previous turn worked in another folder.
    WorkspaceChanged {
        from: String,
        to: String,
    },
    /// What the workspace holds now, if it has any files. Only a shared store records this.
    WorkspaceSeen {
        files: Option<WorkspaceFiles>,
    },
    /// Instructions that the caller wants back when it goes on from this turn.
    InstructionsKept {
        text: String,
    },
    /// It is recorded for a turn that has its caller's tools.
    RequestDigests(super::RequestDigests),
    /// A model is tried on a harness. That harness's native thread is uncertain until the attempt ends.
    AttemptStarted {
        model: String,
        harness: String,
    },
    AttemptEnded(AttemptEnd),
    /// A host tool has passed policy and approval, and is about to run.
    ToolStarted {
        id: String,
    },
    /// A guard replaced the arguments of a call. The call's message keeps the model's own.
    ToolRewritten(Rewrite),
    /// A plugin had something to tell the user.
    Notice {
        text: String,
    },
    /// Text that the `message` tool added to the reply. The transcript has it in the tool's call.
    ReplySent {
        text: String,
        separator: Separator,
    },
    /// The harness took steering. The text becomes a message when a model gets it.
    SteeringAccepted {
        text: String,
    },
    RequestOpened {
        id: u64,
        request: UserRequest,
    },
    RequestClosed {
        id: u64,
        outcome: RequestOutcome,
        by: Option<String>,
        /// What was approved or denied. It is for the audit record, and is not stored in the entry.
        #[serde(skip)]
        action: Option<Action>,
    },
    /// The user has approved kinds of action for the rest of the session.
    Granted(Grant),
    /// A tool's file has been saved for the user.
    Delivered(MediaFile),
    /// One model request.
    Usage(ModelUsage),
    /// The runtime shortened its context. A summary stands for the messages up to `through`.
    Compacted {
        summary: Option<String>,
        through: u64,
        /// The one `provider/model` that reads the summary, if the others keep the messages.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        only_for: Option<String>,
    },
    /// A model accepted a request after the runtime had changed it as `data` describes.
    Repaired {
        model: String,
        note: String,
        data: Value,
    },
    /// A harness saved its binding. Null clears it.
    BindingSaved {
        harness: String,
        data: Value,
    },
    /// The host will never offer this harness's binding again, and its thread is to be removed.
    ThreadRetired {
        harness: String,
    },
    Ended(TurnEnd),
}

impl Entry {
    /// Whether the entry must survive a power cut before the turn goes on. A tool must never run
    /// without a record of it, and a turn that was reported finished must never be lost.
    pub fn needs_sync(&self) -> bool {
        matches!(self, Self::ToolStarted { .. } | Self::Ended(_))
    }

    /// Whether a tool of this turn's starts or ends with it.
    pub fn concerns_tool(&self) -> bool {
        match self {
            Self::Message(MessageEntry { origin: Origin::Attempt, message, .. }) => {
                message.role == Role::Tool
            }
            Self::Message(MessageEntry { origin, .. }) => *origin == Origin::NativeTool,
            other => matches!(other, Self::ToolStarted { .. }),
        }
    }

    /// The text that it adds to the reply, with what joins that text to the reply so far.
    pub fn reply_text(&self) -> Option<(&str, Separator)> {
        match self {
            Self::Message(MessageEntry { message, reply, .. }) => Some((&message.text, (*reply)?)),
            Self::ReplySent { text, separator } => Some((text, *separator)),
            _ => None,
        }
    }

    pub fn into_grant(self) -> Option<Grant> {
        if let Self::Granted(grant) = self { Some(grant) } else { None }
    }

    /// About how many bytes it takes in the store, without images.
    pub fn size(&self) -> usize {
        match self {
            Self::Message(MessageEntry { message, .. }) => {
                let Message { text, tool_calls, provider_state, .. } = message;
                size_of::<Self>() + text.len() + json::size(&(tool_calls, provider_state))
            }
            other => size_of::<Self>() + json::size(other),
        }
    }
}

/// A message with where it came from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MessageEntry {
    pub message: Message,
    pub origin: Origin,
    /// Whether only people see it. Models see neither unfinished text, nor the calls that a script
    /// made, nor a command such as `/compact`, nor a prompt that a hook refused.
    #[serde(skip_serializing_if = "Not::not")]
    pub hidden: bool,
    /// What joins its text to the reply, if that text is part of the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<Separator>,
    /// How many bytes of that text each event streamed, from its first text event to its last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pieces: Vec<usize>,
    /// What hooks added to a prompt. Models read it before the message's text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub context: Vec<PromptContext>,
    /// The `provider/model` of its attempt. The journal fills this in.
    pub model: String,
    /// The harness of its attempt. The journal fills this in.
    pub harness: String,
}

impl MessageEntry {
    /// An entry that can always be read again. Arguments that nest too deeply are kept as JSON
    /// text under the key `json`, and provider state that does so is left out.
    pub fn new(origin: Origin, mut message: Message) -> Self {
        let is_too_deep = |value: &Value| json::depth(value) > MAX_JSON_DEPTH;
        for call in message.tool_calls.iter_mut().filter(|call| is_too_deep(&call.args)) {
            call.args = json!({ "json": call.args.to_string() });
        }
        message.provider_state.take_if(|state| is_too_deep(state));
        Self { message, origin, ..Self::default() }
    }
}

/// How a message came into the journal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// It comes before the prompt: a caller's own history, or a note from the host. Messages from
    /// version 1 of the store have this origin too.
    #[default]
    Context,
    Prompt,
    Steering,
    /// It is a model's response, or a host tool's result.
    Attempt,
    /// It is the call or the result of one of the harness's own tools.
    NativeTool,
}

/// What stands between a piece of the reply and the text before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Separator {
    #[default]
    Nothing,
    Paragraph,
}

impl Separator {
    /// The text with this separator before it.
    pub fn before(self, text: &str) -> String {
        match self {
            Self::Nothing => text.to_owned(),
            Self::Paragraph => format!("\n\n{text}"),
        }
    }
}

/// What lets a host tell whether it sees the files that a session's turns have worked on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkspaceFiles {
    pub machine: String,
    pub folder: String,
    /// A few of the names in the folder. There may be none while a tool is at work in it.
    pub names: Vec<String>,
    /// The folder's inode, or 0 on a system that has none.
    pub inode: u64,
    /// When the folder was made, on a file system that records that.
    pub created: Option<Timestamp>,
    pub modified: Timestamp,
}

impl WorkspaceFiles {
    /// Whether this is the very folder that was seen `earlier`, whatever it holds now.
    pub fn is_same_folder(&self, earlier: &Self) -> bool {
        (self.inode, self.created) == (earlier.inode, earlier.created)
            && self.modified >= earlier.modified
    }
}

/// Something that a turn asks of the user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UserRequest {
    Approval(PendingApproval),
    Questions(Vec<Question>),
    ClientCalls(Vec<ToolCall>),
}

/// What a tool wanted to do.
#[derive(Debug, Clone, PartialEq)]
pub struct Action {
    pub tool: String,
    pub summary: String,
}

impl Action {
    /// The request for a command has warnings and the model's reason before the command itself. The
    /// record needs the command first.
    pub fn of(PendingApproval { request, needs_admin, for_session }: PendingApproval) -> Self {
        let ApprovalRequest { tool, summary, details } = request;
        let place = if needs_admin { "outside the sandbox: " } else { "" };
        let command = details["command"].as_str().filter(|_| tool == "exec");
        let summary = command.map_or(summary, |command| format!("{place}{command}"));
        let more =
            for_session.map(|kinds| format!("for the session, {kinds}: ")).unwrap_or_default();
        Self { summary: more + &summary, tool }
    }
}

/// How an attempt ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttemptEnd {
    pub record: AttemptRecord,
    pub side_effects: bool,
    pub truncated: bool,
    pub denied: Vec<Denial>,
    /// Whether the next model is tried.
    pub falls_back: bool,
    pub thread: ThreadState,
}

/// What a harness's native thread holds after an attempt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ThreadState {
    /// The same messages as before the attempt.
    Unchanged,
    /// Every message of the session so far.
    Current,
    /// Nobody can tell, so the thread must not be resumed.
    #[default]
    Unknown,
}

/// How a turn ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnEnd {
    pub status: TurnStatus,
    pub error: Option<TurnError>,
    /// The last model that was considered. It may have been refused before any attempt.
    pub model: Option<String>,
    /// The harness that was selected for that model, if one was.
    pub harness: Option<String>,
    /// The turn's usage and attempts, repeated here for the store's list of turns.
    pub usage: Option<PricedUsage>,
    pub attempts: Vec<AttemptRecord>,
}

/// An entry with its place among the events of its turn. That place lets a client resume an event
/// stream on a host that has only the journal.
#[derive(Debug, Clone, PartialEq)]
pub struct NumberedEntry {
    /// The id of the entry's own event, or else of the last event before it.
    pub event: u64,
    /// For a piece of the reply, the id of the first event that streamed its text. Otherwise 0.
    pub first_text_event: u64,
    pub entry: Entry,
}
