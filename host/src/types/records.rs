//! What the host tells of sessions and turns.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use tackroom_plugin_api::{Message, PromptContext, Role, TurnError, TurnStatus, Usage};

use super::{AttemptRecord, MediaFile, Rewrite, SessionKey, TurnEvent, TurnResult};

/// A session, without its messages.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionInfo {
    /// Its name.
    pub key: SessionKey,
    /// The agent of its last turn.
    pub agent: String,
    /// The `provider/model` of its last attempt.
    pub model: String,
    /// The harness of its last attempt.
    pub harness: String,
    /// The `provider/model` that was chosen for its later turns.
    pub chosen_model: Option<String>,
    /// The folder that its last turn worked in. Version 1 of the store did not record it.
    pub workspace: Option<String>,
    /// How often it was reset.
    pub generation: u64,
    /// The number of turns since the last reset.
    pub turns: u64,
    /// When its first turn began.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub created: Timestamp,
    /// When its last turn ended, or else began.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub updated: Timestamp,
    /// When it is due for deletion, if ever.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub expires: Option<Timestamp>,
    /// Its place in the list of sessions. Pass it as `before` for the next page.
    pub position: u64,
}

/// A session with its turns and messages, oldest first.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Transcript {
    /// The session.
    pub session: SessionInfo,
    /// Its turns.
    pub turns: Vec<StoredTurn>,
    /// Its messages.
    pub messages: Vec<StoredMessage>,
    /// What compaction wrote.
    pub summaries: Vec<Summary>,
}

/// Where a stored turn stands. In JSON it is one word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TurnState {
    /// It has not ended.
    Running,
    /// Its host went away, or could not store its end.
    Interrupted,
    /// It ended.
    Ended(TurnStatus),
}

impl TurnState {
    /// The state's name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Ended(status) => status.as_str(),
        }
    }
}

impl Serialize for TurnState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// One turn of a session.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct StoredTurn {
    /// What a message's `turn` refers to.
    pub id: u64,
    /// The id that harnesses and clients saw.
    pub run: String,
    /// The number of resets before it.
    pub generation: u64,
    /// The name of the token that started it, or `(local)`.
    pub token: String,
    /// The agent's id.
    pub agent: String,
    /// The `provider/model` of its last attempt.
    pub model: String,
    /// The harness of its last attempt.
    pub harness: String,
    /// Where it stands: `running`, `interrupted`, or the status that it ended with.
    #[schemars(with = "String")]
    pub status: TurnState,
    /// Why it failed, if it did.
    pub error: Option<TurnError>,
    /// The tokens it spent, if any were reported. They include those of its `agent_end` hooks.
    pub usage: Option<Usage>,
    /// What they cost at the time, in US dollars, if the prices were known.
    pub cost: Option<f64>,
    /// Each model that was tried; absent until the turn ends.
    pub attempts: Option<Vec<AttemptRecord>>,
    /// When it began.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started: Timestamp,
    /// When it ended.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub ended: Option<Timestamp>,
    /// The files that its tools delivered.
    pub media: Vec<MediaFile>,
    /// What was left out of its requests so that the model accepted them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<String>,
    /// What plugins had to tell the user.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    /// The calls whose arguments a guard replaced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rewrites: Vec<Rewrite>,
    /// The approvals that it asked for.
    pub approvals: Vec<StoredApproval>,
}

/// An approval that a turn asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct StoredApproval {
    /// The tool that wanted to act.
    pub tool: String,
    /// What it would do.
    pub summary: String,
    /// What became of the request; absent if it has not been closed.
    pub outcome: Option<RequestOutcome>,
    /// Who answered.
    pub by: Option<String>,
}

/// What became of an approval or a question.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RequestOutcome {
    /// The action was approved.
    Approved,
    /// The action was denied.
    Denied,
    /// The questions were answered, or the calls got their results.
    Answered,
    /// The turn stopped waiting.
    Withdrawn,
}

/// A message with where it came from.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredMessage {
    /// The message. Only an export has its images and provider state.
    #[serde(flatten)]
    pub message: Message,
    /// What hooks added to a prompt. Models read it before the message's text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub context: Vec<PromptContext>,
    /// How many images it has.
    pub image_count: u64,
    /// Whether only people see it, as with the unfinished text of an attempt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// The id of its turn.
    pub turn: u64,
    /// The `provider/model` of its attempt.
    pub model: String,
    /// The harness of its attempt.
    pub harness: String,
    /// When it was stored.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub created: Timestamp,
}

/// Text that stands for the earlier messages of a generation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Summary {
    /// The number of resets before it.
    pub generation: u64,
    /// The id of the last message that it covers.
    pub through: u64,
    /// The summary.
    pub text: String,
}

/// A message that a search found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct SearchHit {
    /// Its session.
    pub session: SessionKey,
    /// Its id.
    pub message: u64,
    /// The id of its turn.
    pub turn: u64,
    /// The number of resets before it.
    pub generation: u64,
    /// Who it is from.
    pub role: Role,
    /// When it was stored.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub created: Timestamp,
    /// The text around the first word of the search, on one line.
    pub snippet: String,
}

/// A turn that waits, runs or has ended, on this host or on another.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TurnSummary {
    /// The turn's id.
    pub id: String,
    /// Its session.
    pub session: SessionKey,
    /// The name of the token that started it, or `(local)`.
    pub token: String,
    /// How far it has come.
    pub state: TurnProgress,
    /// The id of its latest event.
    pub last_event_id: u64,
    /// The events of the approvals, questions and client calls that wait for an answer.
    pub requests: Vec<TurnEvent>,
}

/// How far a turn has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TurnProgress {
    /// It waits for its session, or for a place among the running turns.
    Queued,
    /// It runs.
    Running,
    /// It has its result.
    Ended,
}

/// What a follower of a turn gets next. Each update has an id, after which following can resume.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TurnUpdate {
    /// Some events are no longer kept. The result has the whole reply.
    Gap {
        /// How many events the follower did not get.
        missed: u64,
    },
    /// The last update of a turn.
    Result(Box<TurnResult>),
    /// An event.
    #[serde(untagged)]
    Event(TurnEvent),
}
