use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tackroom_abi::{Status, TACKROOM_CANCELLED, TACKROOM_FAILED, TACKROOM_GONE, TACKROOM_OK};

pub use crate::ffi::view::{lend, lend_media, with_payload};
use crate::middleware::ResultFields;
use crate::{Event, Failure, FailureKind, Media, ToolResult};

pub trait TurnHost: Send + Sync + 'static {
    fn emit(&self, event: Event);

    fn emit_text(&self, text: &str);

    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply>;
}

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
}

impl Service {
    pub const ALL: [Self; 11] = {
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
        ]
    };
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    pub status: Status,
    pub text: String,
    pub json: String,
    pub media: Vec<Media>,
}

impl Reply {
    pub fn status(status: Status) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn json(value: &impl Serialize) -> Self {
        match serde_json::to_string(value) {
            Ok(json) => Self { json, ..Self::default() },
            Err(error) => Failure::from(error).into(),
        }
    }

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

    pub fn into_value<T: DeserializeOwned>(self) -> Result<T, Failure> {
        self.ok()?.fields()
    }

    pub fn into_tool_result(self) -> Result<ToolResult, Failure> {
        let reply = self.ok()?;
        let ResultFields { is_error, details } = reply.fields()?;
        Ok(ToolResult { text: reply.text, is_error, details, media: reply.media })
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

impl<T: Into<Reply>> From<Result<T, Failure>> for Reply {
    fn from(result: Result<T, Failure>) -> Self {
        result.map_or_else(Into::into, Into::into)
    }
}

pub fn tool_result_json(is_error: bool, details: &Value) -> String {
    format!(r#"{{"isError":{is_error},"details":{details}}}"#)
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "documented on `Support::Claim`")]
pub struct Claim {
    pub priority: i64,
    pub note: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finished {
    pub outcome: crate::Outcome,
}
