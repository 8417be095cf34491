//! What stands behind a [`Turn`](crate::Turn). Hosts and test hosts implement this; harnesses
//! never need it.

mod hooks;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tackroom_abi::{Status, TACKROOM_CANCELLED, TACKROOM_FAILED, TACKROOM_GONE, TACKROOM_OK};

pub use self::hooks::{CallFacts, GuardOrder};
pub use crate::ffi::view::{lend, lend_media, with_payload};
use crate::middleware::ResultFields;
use crate::{Event, Failure, FailureKind, Media, ProviderModel, SideCompletion, ToolResult};

/// The deepest JSON that a host takes as tool arguments or stores. Parsers refuse 128 levels, and
/// each message that carries such a value adds some of its own.
pub const MAX_JSON_DEPTH: usize = 100;

/// How many arrays and objects enclose the most deeply nested part of a value.
pub fn json_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(json_depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(json_depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The host's side of one attempt, or of another call that belongs to a turn.
pub trait TurnHost: Send + Sync + 'static {
    /// Takes one event. It never blocks.
    fn emit(&self, event: Event);

    /// Takes reply text, as [`Event::Text`] would.
    fn emit_text(&self, text: &str);

    /// Starts a service with its JSON argument. The request takes its place among the events
    /// now, and dropping the future withdraws it.
    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply>;
}

/// The services in the host's tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is documented as a method of `Turn` or `RuntimePlan`")]
pub enum Service {
    CallTool,
    RequestApproval,
    AskUser,
    ReadHistory,
    SaveBinding,
    NormalizeTools,
    LogToolDiagnostics,
    ResolveTranscriptPolicy,
    IsSilentPayload,
    ClassifyRunResult,
    Observability,
    CheckToolCall,
    SideCompletion,
}

impl Service {
    /// Each, at the index that is its number.
    pub const ALL: [Self; 13] = {
        use Service::*;
        [
            CallTool,
            RequestApproval,
            AskUser,
            ReadHistory,
            SaveBinding,
            NormalizeTools,
            LogToolDiagnostics,
            ResolveTranscriptPolicy,
            IsSilentPayload,
            ClassifyRunResult,
            Observability,
            CheckToolCall,
            Self::SideCompletion,
        ]
    };
}

/// A status with its payload: the owned form of every completion, in both directions.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    /// One of the ABI's statuses.
    pub status: Status,
    /// Bulk text, or a failure's message.
    pub text: String,
    /// Structure. Empty stands for `{}`.
    pub json: String,
    /// Bulk bytes.
    pub media: Vec<Media>,
}

impl Reply {
    /// A status with nothing more to say.
    pub fn status(status: Status) -> Self {
        Self { status, ..Self::default() }
    }

    /// A success that carries `value`.
    pub fn json(value: &impl Serialize) -> Self {
        match serde_json::to_string(value) {
            Ok(json) => Self { json, ..Self::default() },
            Err(error) => Failure::from(error).into(),
        }
    }

    /// The reply itself if it is a success, else the failure that it describes.
    pub fn ok(self) -> Result<Self, Failure> {
        match self.status {
            TACKROOM_OK => Ok(self),
            TACKROOM_CANCELLED | TACKROOM_GONE => Err(Failure::cancelled()),
            TACKROOM_FAILED if !self.text.is_empty() => {
                Err(Failure { message: self.text.clone(), ..self.fields()? })
            }
            TACKROOM_FAILED => {
                let failure: Failure = self.fields()?;
                let message = format!("failed as {} and gave no reason", failure.kind.as_str());
                Err(Failure { message, ..failure })
            }
            other if self.text.is_empty() => {
                Err(Failure::harness(format_args!("answered with the unexpected status {other}")))
            }
            _ => Err(Failure::harness(self.text)),
        }
    }

    /// The value that a success carries.
    pub fn into_value<T: DeserializeOwned>(self) -> Result<T, Failure> {
        self.ok()?.fields()
    }

    /// The tool result that a success carries.
    pub fn into_tool_result(self) -> Result<ToolResult, Failure> {
        let reply = self.ok()?;
        let ResultFields { is_error, details } = reply.fields()?;
        Ok(ToolResult { text: reply.text, is_error, details, media: reply.media })
    }

    /// The side completion that a success carries.
    pub fn into_side_completion(self) -> Result<SideCompletion, Failure> {
        let reply = self.ok()?;
        let fields = reply.fields()?;
        Ok(SideCompletion { text: reply.text, ..fields })
    }

    fn fields<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let json = if self.json.is_empty() { "{}" } else { &self.json };
        serde_json::from_str(json)
            .map_err(|error| Failure::harness(format_args!("answered with bad JSON: {error}")))
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        let cancelled = failure.kind == FailureKind::Cancelled;
        Self {
            status: if cancelled { TACKROOM_CANCELLED } else { TACKROOM_FAILED },
            json: json!(failure).to_string(),
            text: failure.message,
            media: Vec::new(),
        }
    }
}

impl From<ToolResult> for Reply {
    fn from(result: ToolResult) -> Self {
        let json = tool_result_json(result.is_error, &result.details);
        Self { status: TACKROOM_OK, text: result.text, json, media: result.media }
    }
}

impl From<SideCompletion> for Reply {
    fn from(completion: SideCompletion) -> Self {
        let fields = Self::json(&completion);
        Self { text: completion.text, ..fields }
    }
}

impl<T: Into<Reply>> From<Result<T, Failure>> for Reply {
    fn from(result: Result<T, Failure>) -> Self {
        result.map_or_else(Into::into, Into::into)
    }
}

/// The JSON half of a tool result's payload.
pub fn tool_result_json(is_error: bool, details: &Value) -> String {
    format!(r#"{{"isError":{is_error},"details":{details}}}"#)
}

/// The JSON of a claim in `supports`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "documented on `Support::Claim`")]
pub struct Claim {
    pub priority: i64,
    pub note: String,
}

/// The JSON of a successful attempt.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finished {
    /// How the attempt ended.
    pub outcome: crate::Outcome,
}

/// The JSON of a live model list.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ListedModels {
    /// The models.
    pub models: Vec<ProviderModel>,
}
