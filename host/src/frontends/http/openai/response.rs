//! The JSON of a chat completion and of its chunks.

use schemars::JsonSchema;
use serde::Serialize;
use tackroom_plugin_api::{TurnStatus, Usage};

use crate::frontends::http::error::ErrorBody;
use crate::{AttemptRecord, Denial, MediaFile, TurnResult};

/// What a completion and each of its chunks begin with.
#[derive(Serialize, JsonSchema)]
pub(super) struct Head<'a, Object> {
    /// `chatcmpl-` and the turn's id.
    pub id: String,
    pub object: Object,
    /// When the request arrived, in seconds since 1970.
    pub created: i64,
    /// The request's `model`.
    pub model: &'a str,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) enum CompletionObject {
    #[default]
    #[serde(rename = "chat.completion")]
    Completion,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) enum ChunkObject {
    #[default]
    #[serde(rename = "chat.completion.chunk")]
    Chunk,
}

/// A whole reply.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct ChatCompletion<'a> {
    #[serde(flatten)]
    head: Head<'a, CompletionObject>,
    choices: [Choice<'a>; 1],
    usage: TokenCounts,
    tackroom: Extras<'a>,
}

#[derive(Serialize, JsonSchema)]
struct Choice<'a> {
    index: u32,
    message: ChoiceMessage<'a>,
    logprobs: (),
    finish_reason: FinishReason,
}

#[derive(Serialize, JsonSchema)]
struct ChoiceMessage<'a> {
    #[schemars(extend("const" = "assistant"))]
    role: &'static str,
    /// The reply. It is empty if the model chose to be silent.
    content: &'a str,
    refusal: (),
}

impl<'a> ChatCompletion<'a> {
    pub(super) fn new(head: Head<'a, CompletionObject>, result: &'a TurnResult) -> Self {
        let message = ChoiceMessage { role: "assistant", content: &result.text, refusal: () };
        let choice = Choice { index: 0, message, logprobs: (), finish_reason: result.into() };
        Self { head, choices: [choice], usage: result.into(), tackroom: result.into() }
    }
}

/// The data of one event in a stream.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(in crate::frontends::http) enum StreamEvent<'a> {
    Chunk(&'a Chunk<'a>),
    /// A failure ends the stream, and no `[DONE]` follows it.
    Failure(ErrorBody),
}

/// A part of a streamed reply.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct Chunk<'a> {
    #[serde(flatten)]
    pub(super) head: Head<'a, ChunkObject>,
    /// One choice, or none in the chunk that has `usage`.
    pub(super) choices: Vec<ChunkChoice>,
    /// It comes in a last chunk, if `stream_options` asks for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) usage: Option<TokenCounts>,
    /// It comes in the chunk that has the `finish_reason`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tackroom: Option<Extras<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ChunkChoice {
    pub index: u32,
    pub delta: Delta,
    pub finish_reason: Option<FinishReason>,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Delta {
    /// `assistant`, in the first chunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<&'static str>,
    /// More of the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// More of the model's reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
}

/// `length` means that the model ran out of output tokens.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum FinishReason {
    Stop,
    Length,
}

impl From<&TurnResult> for FinishReason {
    fn from(result: &TurnResult) -> Self {
        if result.truncated { Self::Length } else { Self::Stop }
    }
}

/// Clients expect numbers, so usage that is unknown reads as zero. `tackroom.usage` is then null.
#[derive(Serialize, JsonSchema)]
pub(super) struct TokenCounts {
    prompt_tokens: u64,
    completion_tokens: u64,
    total_tokens: u64,
    prompt_tokens_details: PromptTokenCounts,
    completion_tokens_details: CompletionTokenCounts,
}

#[derive(Serialize, JsonSchema)]
struct CompletionTokenCounts {
    reasoning_tokens: u64,
}

#[derive(Serialize, JsonSchema)]
struct PromptTokenCounts {
    cached_tokens: u64,
}

impl From<&TurnResult> for TokenCounts {
    fn from(result: &TurnResult) -> Self {
        let usage = result.usage.unwrap_or_default();
        Self {
            prompt_tokens: usage.input_tokens,
            completion_tokens: usage.output_tokens,
            total_tokens: usage.input_tokens.saturating_add(usage.output_tokens),
            prompt_tokens_details: PromptTokenCounts { cached_tokens: usage.cached_input_tokens },
            completion_tokens_details: CompletionTokenCounts {
                reasoning_tokens: usage.reasoning_tokens,
            },
        }
    }
}

/// The fields of a turn's result that OpenAI's shape has no place for.
#[derive(Serialize, JsonSchema)]
pub(super) struct Extras<'a> {
    status: &'a TurnStatus,
    session: &'a Option<String>,
    model: &'a Option<String>,
    harness: &'a Option<String>,
    attempts: &'a [AttemptRecord],
    media: &'a [MediaFile],
    usage: &'a Option<Usage>,
    cost: Option<f64>,
    denied: &'a [Denial],
    repairs: &'a [String],
}

impl<'a> From<&'a TurnResult> for Extras<'a> {
    fn from(result: &'a TurnResult) -> Self {
        let TurnResult { status, session, model, harness, attempts, media, usage, denied, .. } =
            result;
        Self {
            status,
            session,
            model,
            harness,
            attempts,
            media,
            usage,
            cost: result.cost,
            denied,
            repairs: &result.repairs,
        }
    }
}
