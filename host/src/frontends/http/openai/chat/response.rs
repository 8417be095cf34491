//! The JSON of a chat completion and of its chunks.

use schemars::JsonSchema;
use serde::Serialize;
use tackroom_plugin_api::Usage;

use crate::frontends::http::error::ErrorBody;
use crate::frontends::http::openai::ids;
use crate::frontends::http::openai::output::{Extras, Output};

/// What a completion and each of its chunks begin with.
#[derive(Serialize, JsonSchema)]
pub(super) struct Head<'a, Object> {
    /// `chatcmpl-` and the turn's id, with a number if the turn has handed over calls before.
    pub id: String,
    pub object: Object,
    /// When the turn arrived, in seconds since 1970.
    pub created: u64,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    tackroom: Option<Extras<'a>>,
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
    /// The reply. It is empty if the model chose to be silent, and null if there are only calls.
    content: Option<&'a str>,
    refusal: (),
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ChatToolCall<'a>>,
}

/// A call of one of the client's tools.
#[derive(Serialize, JsonSchema)]
pub(super) struct ChatToolCall<'a> {
    /// Its place among the calls, in a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<u8>,
    id: String,
    #[schemars(extend("const" = "function"))]
    r#type: &'static str,
    function: CalledFunction<'a>,
}

#[derive(Serialize, JsonSchema)]
struct CalledFunction<'a> {
    name: &'a str,
    /// A JSON object, as text.
    arguments: &'a str,
}

pub(super) fn tool_calls(output: &Output, is_streamed: bool) -> Vec<ChatToolCall<'_>> {
    let calls = output.calls.iter().map(|call| ChatToolCall {
        index: is_streamed.then_some(call.id.index),
        id: call.id.with_prefix(ids::CALL),
        r#type: "function",
        function: CalledFunction { name: &call.name, arguments: &call.arguments },
    });
    calls.collect()
}

impl<'a> ChatCompletion<'a> {
    pub(super) fn new(head: Head<'a, CompletionObject>, output: &'a Output) -> Self {
        let content =
            Some(&*output.text).filter(|text| !text.is_empty() || output.calls.is_empty());
        let tool_calls = tool_calls(output, false);
        let message = ChoiceMessage { role: "assistant", content, refusal: (), tool_calls };
        let choice = Choice { index: 0, message, logprobs: (), finish_reason: output.into() };
        Self { head, choices: [choice], usage: output.usage.into(), tackroom: output.extras() }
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
    pub(super) choices: Vec<ChunkChoice<'a>>,
    /// It comes in a last chunk, if `stream_options` asks for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) usage: Option<TokenCounts>,
    /// It comes in the chunk that has the `finish_reason`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tackroom: Option<Extras<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ChunkChoice<'a> {
    pub index: u32,
    pub delta: Delta<'a>,
    pub finish_reason: Option<FinishReason>,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Delta<'a> {
    /// `assistant`, in the first chunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<&'static str>,
    /// More of the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<&'a str>,
    /// More of the model's reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<&'a str>,
    /// One whole call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ChatToolCall<'a>>,
}

/// `length` means that the model ran out of output tokens.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum FinishReason {
    Stop,
    Length,
    ToolCalls,
}

impl From<&Output> for FinishReason {
    fn from(output: &Output) -> Self {
        match output.result {
            None => Self::ToolCalls,
            Some(_) if output.is_truncated() => Self::Length,
            Some(_) => Self::Stop,
        }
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

impl From<Usage> for TokenCounts {
    fn from(usage: Usage) -> Self {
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
