//! Anthropic Messages.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tackroom_plugin_api::{Media, Message, Role, ThinkingLevel, Usage};

use super::{
    Answer, Call, Decoder, Draft, Field, Request, Stop, UnknownFields, call_for_replay, decode,
    stored_state,
};
use crate::builtin::fault::Fault;

const STATE_KEY: &str = "messages";
/// The lowest thinking budget that the API accepts.
const MIN_THINKING_BUDGET: u64 = 1024;

pub(super) fn encode(request: &Request<'_>) -> Value {
    let Request { attempt, sampling, .. } = request;
    let cache = json!({"type": "ephemeral"});
    let is_model = |message: &Message| message.role == Role::Assistant;
    let mut messages = Vec::new();
    for group in request.messages.chunk_by(|a, b| is_model(a) == is_model(b)) {
        let mut message = json!({"role": if is_model(group[0]) { "assistant" } else { "user" }});
        message["content"] = group.iter().flat_map(|message| blocks(message)).collect();
        messages.push(message);
    }
    // This mark caches the conversation. The mark on `system` caches the tools and the system
    // prompt for all sessions.
    let last = messages.last_mut().and_then(|last| last["content"].as_array_mut()?.last_mut());
    if let Some(block) = last {
        block["cache_control"] = cache.clone();
    }
    let tools = request.tools.iter().map(|tool| {
        json!({"name": tool.name, "description": tool.description, "input_schema": tool.input_schema})
    });
    let mut body = json!({
        "model": attempt.model,
        "stream": true,
        "system": [{"type": "text", "text": request.system, "cache_control": cache}],
        "stop_sequences": sampling.stop,
    });
    set_thinking(&mut body, request);
    // Thinking models refuse sampling settings. Some other models refuse both of these together.
    if body["thinking"].is_null() && !is_adaptive(&attempt.model) {
        body["temperature"] = sampling.temperature.map(|value| value.min(1.0)).into();
        body["top_p"] = sampling.top_p.filter(|_| sampling.temperature.is_none()).into();
    }
    body["tools"] = tools.collect();
    body["messages"] = messages.into();
    body
}

/// Claude models since 4.6 choose how long to think. Older ones, and other makers' models behind
/// this API, take a budget of tokens.
fn is_adaptive(model: &str) -> bool {
    let Some((_, name)) = model.split_once("claude-") else { return false };
    let mut version = name.split(['-', '.', '@']).filter_map(|part| part.parse::<u8>().ok());
    version.next().is_none_or(|major| (major, version.next().unwrap_or(0)) >= (4, 6))
}

/// Sets the thinking level and the output limit. The API requires a limit, which includes thinking.
fn set_thinking(body: &mut Value, request: &Request<'_>) {
    let (effort, budget) = match request.thinking {
        None | Some(ThinkingLevel::Off) => ("", 0),
        Some(ThinkingLevel::Minimal) => ("low", MIN_THINKING_BUDGET),
        Some(ThinkingLevel::Low) => ("low", 2048),
        Some(ThinkingLevel::Medium) => ("medium", 8192),
        Some(ThinkingLevel::High) => ("high", 16_384),
        Some(_) => ("xhigh", 23_808),
    };
    let adaptive = is_adaptive(&request.attempt.model);
    let usual = if adaptive { 32_000 } else { 8192 + budget };
    let limit = request.max_tokens().unwrap_or_else(|| request.within_window(usual));
    body["max_tokens"] = limit.into();
    if adaptive && request.thinking == Some(ThinkingLevel::Off) {
        body["thinking"] = json!({"type": "disabled"});
    } else if adaptive && budget > 0 {
        body["thinking"] = json!({"type": "adaptive", "display": "summarized"});
        body["output_config"] = json!({"effort": effort});
    } else if budget > 0 && limit > MIN_THINKING_BUDGET {
        let budget = budget.min(limit - limit / 4).max(MIN_THINKING_BUDGET);
        body["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
    }
}

fn blocks(message: &Message) -> Vec<Value> {
    let image = |file: &Media| {
        let source = json!({"type": "base64", "media_type": file.mime, "data": file.to_base64()});
        json!({"type": "image", "source": source})
    };
    let text = Some(&message.text).filter(|text| !text.trim().is_empty());
    let text = text.map(|text| json!({"type": "text", "text": text}));
    let content = text.into_iter().chain(message.images.iter().map(image));
    match message.role {
        Role::User => content.collect(),
        Role::Assistant => {
            let calls = message.tool_calls.iter().map(|call| {
                let (name, input) = call_for_replay(call);
                json!({"type": "tool_use", "id": call.id, "name": name, "input": input})
            });
            let thinking: Vec<Block> = stored_state(message, STATE_KEY);
            thinking.iter().map(|block| json!(block)).chain(content).chain(calls).collect()
        }
        Role::Tool => {
            let mut result = json!({"type": "tool_result", "tool_use_id": message.tool_call_id});
            result["content"] = content.collect();
            if message.is_error {
                result["is_error"] = true.into();
            }
            vec![result]
        }
    }
}

/// A content block. It serialises to the JSON that it was read from.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Block {
    Text(Text),
    Thinking(Thinking),
    RedactedThinking(Thinking),
    ToolUse(ToolUse),
    #[serde(untagged)]
    Unknown(Value),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Text {
    #[serde(skip_serializing_if = "Field::is_absent")]
    text: Field<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Thinking {
    #[serde(skip_serializing_if = "Field::is_absent")]
    thinking: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    signature: Field<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ToolUse {
    #[serde(skip_serializing_if = "Field::is_absent")]
    id: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    name: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    input: Field<Value>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl Block {
    fn as_thinking(&mut self) -> Option<&mut Thinking> {
        match self {
            Self::Thinking(block) | Self::RedactedThinking(block) => Some(block),
            _ => None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: Field<EventType>,
    index: Field<u64>,
    message: Field<MessageStart>,
    content_block: Field<Block>,
    delta: Field<Delta>,
    usage: Field<TokenCounts>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum EventType {
    MessageStart,
    ContentBlockStart,
    ContentBlockDelta,
    MessageDelta,
    MessageStop,
}

#[derive(Deserialize)]
struct MessageStart {
    usage: TokenCounts,
}

/// A piece of a content block, or a change to the whole message.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    r#type: Field<DeltaType>,
    text: Field<String>,
    thinking: Field<String>,
    signature: Field<String>,
    partial_json: Field<String>,
    stop_reason: Field<String>,
}

#[derive(Deserialize)]
enum DeltaType {
    #[serde(rename = "text_delta")]
    Text,
    #[serde(rename = "thinking_delta")]
    Thinking,
    #[serde(rename = "signature_delta")]
    Signature,
    #[serde(rename = "input_json_delta")]
    InputJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenCounts {
    input_tokens: Field<u64>,
    cache_creation_input_tokens: Field<u64>,
    cache_read_input_tokens: Field<u64>,
    output_tokens: Field<u64>,
}

#[derive(Default)]
pub(super) struct Stream {
    thinking: Vec<Block>,
    /// The tokens of new input, cache writes, cache reads and output. Events give running totals.
    tokens: [u64; 4],
}

impl Decoder for Stream {
    fn event(&mut self, event: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let event: Event = decode(event)?;
        let (index, delta) = (event.index.known(), event.delta.known().unwrap_or_default());
        match event.r#type.known() {
            Some(EventType::MessageStart) => {
                self.usage(event.message.known().map(|message| message.usage), draft);
            }
            Some(EventType::ContentBlockStart) => self.start(index, event.content_block, draft),
            Some(EventType::ContentBlockDelta) => self.delta(index, delta, draft),
            Some(EventType::MessageDelta) => {
                self.usage(event.usage.known(), draft);
                draft.answer.stop = match delta.stop_reason.non_empty() {
                    None => draft.answer.stop,
                    Some("max_tokens" | "model_context_window_exceeded") => Some(Stop::OutOfTokens),
                    Some("refusal") => Some(Stop::Filtered),
                    Some(_) => Some(Stop::Finished),
                };
            }
            Some(EventType::MessageStop) => draft.done = true,
            None => {}
        }
        Ok(())
    }

    fn finish(&mut self, answer: &mut Answer) {
        for call in answer.calls.iter_mut().filter(|call| call.arguments.is_empty()) {
            call.arguments = call.state.to_string();
        }
        // The API refuses a thinking block that was cut off before its signature.
        if answer.stop == Some(Stop::OutOfTokens) {
            let is_unsigned = |it: &mut Thinking| it.signature.get().is_some_and(String::is_empty);
            self.thinking.retain_mut(|block| !block.as_thinking().is_some_and(is_unsigned));
        }
        answer.state = (!self.thinking.is_empty()).then(|| json!({STATE_KEY: self.thinking}));
    }
}

impl Stream {
    fn start(&mut self, index: Option<u64>, block: Field<Block>, draft: &mut Draft<'_>) {
        draft.count_json(&block);
        let Some(block) = block.known() else { return };
        match block {
            Block::Text(block) => block.text.get().into_iter().for_each(|text| draft.text(text)),
            Block::Thinking(ref start) | Block::RedactedThinking(ref start) => {
                start.thinking.get().into_iter().for_each(|text| draft.reasoning(text));
                self.thinking.push(block);
            }
            Block::ToolUse(block) => {
                let call = Call {
                    index,
                    id: block.id.known().unwrap_or_default(),
                    name: draft.content("tool_use.name", block.name),
                    arguments: String::new(),
                    // This input is used only if no deltas follow.
                    state: block.input.known().unwrap_or_default(),
                };
                draft.answer.calls.push(call);
            }
            Block::Unknown(_) => {}
        }
    }

    fn delta(&mut self, index: Option<u64>, delta: Delta, draft: &mut Draft<'_>) {
        match (delta.r#type.known(), self.thinking.last_mut().and_then(Block::as_thinking)) {
            (Some(DeltaType::Text), _) => {
                let piece = draft.content("text_delta.text", delta.text);
                draft.text(&piece);
            }
            (Some(DeltaType::Thinking), block) => {
                let piece = draft.content("thinking_delta.thinking", delta.thinking);
                draft.reasoning(&piece);
                block.into_iter().for_each(|block| block.thinking.push_str(&piece));
            }
            (Some(DeltaType::Signature), Some(block)) => {
                let piece = draft.content("signature_delta.signature", delta.signature);
                draft.count(piece.len());
                block.signature.push_str(&piece);
            }
            (Some(DeltaType::InputJson), _) => {
                let piece = draft.content("input_json_delta.partial_json", delta.partial_json);
                draft.add_arguments(index, &piece);
            }
            _ => {}
        }
    }

    fn usage(&mut self, counts: Option<TokenCounts>, draft: &mut Draft<'_>) {
        let counts = counts.unwrap_or_default();
        let counts = [
            counts.input_tokens.known(),
            counts.cache_creation_input_tokens.known(),
            counts.cache_read_input_tokens.known(),
            counts.output_tokens.known(),
        ];
        if counts.iter().any(Option::is_some) {
            for (total, count) in self.tokens.iter_mut().zip(counts) {
                *total = count.unwrap_or(*total);
            }
            let [new, written, read, output_tokens] = self.tokens;
            let input_tokens = new.saturating_add(written).saturating_add(read);
            draft.answer.usage = Some(Usage {
                input_tokens,
                cached_input_tokens: read,
                output_tokens,
                ..Usage::default()
            });
        }
    }
}
