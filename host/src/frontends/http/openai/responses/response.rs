//! The JSON of a response and of its items.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};
use tackroom_plugin_api::{TurnError, Usage};

use crate::ErrorCode;
use crate::frontends::http::openai::ids::{self, Id};
use crate::frontends::http::openai::output::{Call, Extras, Output};
use crate::frontends::http::openai::tools::RepeatedToolFields;

/// The fields of the request that a response repeats. They are not stored, so a response that is
/// read again has the model that answered, and defaults for the others.
#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Repeated {
    pub model: String,
    pub instructions: Option<String>,
    pub previous_response_id: Option<String>,
    pub store: bool,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_output_tokens: Option<u64>,
    pub metadata: Map<String, Value>,
    #[serde(flatten)]
    pub tools: RepeatedToolFields,
}

/// A response of the Responses API.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct ResponseObject<'a> {
    id: String,
    #[schemars(extend("const" = "response"))]
    object: &'static str,
    /// When its turn arrived, in seconds since 1970.
    created_at: u64,
    pub(super) status: ResponseStatus,
    error: Option<ResponseError>,
    incomplete_details: Option<IncompleteDetails>,
    pub(super) output: Vec<OutputItem<'a>>,
    usage: Option<ResponseUsage>,
    #[serde(flatten)]
    repeated: &'a Repeated,
    #[serde(skip_serializing_if = "Option::is_none")]
    tackroom: Option<Extras<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum ResponseStatus {
    InProgress,
    Completed,
    /// The model ran out of output tokens.
    Incomplete,
    Failed,
}

#[derive(Serialize, JsonSchema)]
struct ResponseError {
    /// `rate_limit_exceeded` or `server_error`, since clients take only OpenAI's codes here.
    code: &'static str,
    message: String,
}

#[derive(Serialize, JsonSchema)]
struct IncompleteDetails {
    #[schemars(extend("const" = "max_output_tokens"))]
    reason: &'static str,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum OutputItem<'a> {
    /// What the model thought before its first text. Only a stream has it.
    Reasoning {
        id: String,
        summary: Vec<OutputPart<'a>>,
    },
    Message {
        id: String,
        role: &'static str,
        status: ResponseStatus,
        content: Vec<OutputPart<'a>>,
    },
    FunctionCall {
        id: String,
        call_id: String,
        name: &'a str,
        arguments: &'a str,
        status: ResponseStatus,
    },
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum OutputPart<'a> {
    OutputText { text: &'a str, annotations: [(); 0], logprobs: [(); 0] },
    SummaryText { text: &'a str },
}

/// What this response has used. It is zero if no harness reported it.
#[derive(Serialize, JsonSchema)]
struct ResponseUsage {
    input_tokens: u64,
    input_tokens_details: InputTokenCounts,
    output_tokens: u64,
    output_tokens_details: OutputTokenCounts,
    total_tokens: u64,
}

#[derive(Serialize, JsonSchema)]
struct InputTokenCounts {
    cached_tokens: u64,
    cache_write_tokens: u64,
}

#[derive(Serialize, JsonSchema)]
struct OutputTokenCounts {
    reasoning_tokens: u64,
}

impl From<Usage> for ResponseUsage {
    fn from(usage: Usage) -> Self {
        let Usage { input_tokens, output_tokens, cache_write_tokens, reasoning_tokens, .. } = usage;
        let cached_tokens = usage.cached_input_tokens;
        Self {
            input_tokens,
            input_tokens_details: InputTokenCounts { cached_tokens, cache_write_tokens },
            output_tokens,
            output_tokens_details: OutputTokenCounts { reasoning_tokens },
            total_tokens: input_tokens.saturating_add(output_tokens),
        }
    }
}

impl<'a> OutputPart<'a> {
    pub(super) fn text(text: &'a str) -> Self {
        Self::OutputText { text, annotations: [], logprobs: [] }
    }
}

impl<'a> OutputItem<'a> {
    /// Without `text`, it has only begun.
    pub(super) fn reasoning(response: Id, text: Option<&'a str>) -> Self {
        let summary = Vec::from_iter(text.map(|text| OutputPart::SummaryText { text }));
        Self::Reasoning { id: response.with_prefix(ids::REASONING), summary }
    }

    pub(super) fn message(response: Id, status: ResponseStatus, text: Option<&'a str>) -> Self {
        let (id, content) = (response.with_prefix(ids::MESSAGE), text.map(OutputPart::text));
        Self::Message { id, role: "assistant", status, content: Vec::from_iter(content) }
    }

    pub(super) fn call(call: &'a Call, status: ResponseStatus) -> Self {
        Self::FunctionCall {
            id: call.id.with_prefix(ids::CALL_ITEM),
            call_id: call.id.with_prefix(ids::CALL),
            name: &call.name,
            arguments: if status == ResponseStatus::InProgress { "" } else { &call.arguments },
            status,
        }
    }
}

impl<'a> ResponseObject<'a> {
    /// A response that has no output yet.
    pub(super) fn begun(id: Id, repeated: &'a Repeated) -> Self {
        Self {
            id: id.with_prefix(ids::RESPONSE),
            object: "response",
            created_at: id.created(),
            status: ResponseStatus::InProgress,
            error: None,
            incomplete_details: None,
            output: Vec::new(),
            usage: None,
            repeated,
            tackroom: None,
        }
    }

    pub(super) fn new(id: Id, repeated: &'a Repeated, output: &'a Output) -> Self {
        let status = match &output.result {
            None if output.calls.is_empty() => ResponseStatus::InProgress,
            _ if output.is_truncated() => ResponseStatus::Incomplete,
            _ => ResponseStatus::Completed,
        };
        let has_message = !output.text.is_empty() || output.result.is_some();
        let message = has_message.then(|| OutputItem::message(id, status, Some(&output.text)));
        let calls = output.calls.iter().map(|call| OutputItem::call(call, status));
        let reason = "max_output_tokens";
        let response = Self {
            status,
            incomplete_details: output.is_truncated().then_some(IncompleteDetails { reason }),
            output: message.into_iter().chain(calls).collect(),
            usage: Some(output.usage.into()),
            tackroom: output.extras(),
            ..Self::begun(id, repeated)
        };
        match output.result.as_ref().and_then(|result| result.error.as_ref()) {
            Some(error) => response.failed(error),
            None => response,
        }
    }

    pub(super) fn failed(self, error: &TurnError) -> Self {
        let is_limit = ErrorCode::of(error) == ErrorCode::RateLimit;
        let code = if is_limit { "rate_limit_exceeded" } else { "server_error" };
        let error = ResponseError { code, message: format!("{}: {}", error.code, error.message) };
        Self { status: ResponseStatus::Failed, error: Some(error), ..self }
    }
}
