//! Reads a reply of Anthropic Messages.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tackroom_plugin_api::Usage;

use crate::builtin::api::{self, Answer, Call, Decoder, Draft, Field, Stop, UnknownFields, decode};
use crate::builtin::fault::Fault;

/// A content block. It serialises to the JSON that it was read from.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(in crate::builtin::api) enum Block {
    Text(Text),
    Thinking(Thinking),
    RedactedThinking(Thinking),
    ToolUse(ToolUse),
    #[serde(untagged)]
    Unknown(Value),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::builtin::api) struct Text {
    #[serde(skip_serializing_if = "Field::is_absent")]
    text: Field<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::builtin::api) struct Thinking {
    #[serde(skip_serializing_if = "Field::is_absent")]
    thinking: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    signature: Field<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::builtin::api) struct ToolUse {
    #[serde(skip_serializing_if = "Field::is_absent")]
    id: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    name: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    input: Field<Value>,
    #[serde(flatten)]
    unknown: UnknownFields,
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
    citation: Field<Value>,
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
    #[serde(rename = "citations_delta")]
    Citation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenCounts {
    input_tokens: Field<u64>,
    cache_creation_input_tokens: Field<u64>,
    cache_read_input_tokens: Field<u64>,
    output_tokens: Field<u64>,
    output_tokens_details: Field<OutputDetails>,
}

#[derive(Deserialize)]
struct OutputDetails {
    thinking_tokens: u64,
}

/// A block while it streams.
struct OpenBlock {
    index: Option<u64>,
    block: Block,
    /// The input of a tool that the provider runs itself, as JSON text.
    input: String,
}

#[derive(Default)]
pub(in crate::builtin::api) struct Stream {
    blocks: Vec<OpenBlock>,
    /// The tokens of new input, cache writes, cache reads, output and thinking. Events give running
    /// totals.
    tokens: [u64; 5],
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
        let mut calls = answer.calls.iter_mut();
        for OpenBlock { mut block, input, .. } in self.blocks.drain(..) {
            match &mut block {
                // The API refuses blank text, and thinking that was cut off before its signature.
                Block::Text(text) if text.text.get().is_none_or(|it| it.trim().is_empty()) => {
                    continue;
                }
                Block::Thinking(thinking)
                    if answer.stop == Some(Stop::OutOfTokens)
                        && thinking.signature.non_empty().is_none() =>
                {
                    continue;
                }
                Block::ToolUse(tool) => {
                    let Some(call) = calls.next() else { continue };
                    // The input of the block's start counts only if no deltas followed.
                    if call.arguments.is_empty() {
                        call.arguments = json!(tool.input).to_string();
                    }
                    tool.input =
                        Field::Known(serde_json::from_str(&call.arguments).unwrap_or_default());
                    (tool.id, tool.name) =
                        (Field::Known(call.id.clone()), Field::Known(call.name.clone()));
                }
                Block::Unknown(Value::Object(members)) if !input.is_empty() => {
                    members
                        .insert("input".into(), serde_json::from_str(&input).unwrap_or_default());
                }
                _ => {}
            }
            answer.parts.push(json!(block));
        }
    }
}

impl Stream {
    fn start(&mut self, index: Option<u64>, block: Field<Block>, draft: &mut Draft<'_>) {
        draft.count_json(&block);
        draft.thinking = api::Thinking::No;
        let Some(mut block) = block.known() else { return };
        match &mut block {
            Block::Text(block) => block.text.get().into_iter().for_each(|text| draft.text(text)),
            Block::Thinking(block) | Block::RedactedThinking(block) => {
                draft.thinking = api::Thinking::Yes;
                block.thinking.get().into_iter().for_each(|text| draft.reasoning(text));
            }
            Block::ToolUse(block) => {
                let id = block.id.get().cloned().unwrap_or_default();
                let name = draft.content("tool_use.name", std::mem::take(&mut block.name));
                draft.answer.calls.push(Call { index, id, name, ..Call::default() });
            }
            Block::Unknown(Value::Object(_)) => {}
            Block::Unknown(_) => return,
        }
        self.blocks.push(OpenBlock { index, block, input: String::new() });
    }

    fn delta(&mut self, index: Option<u64>, delta: Delta, draft: &mut Draft<'_>) {
        let open = self.blocks.iter_mut().rfind(|open| open.index == index);
        match (delta.r#type.known(), open) {
            (Some(DeltaType::Text), open) => {
                let piece = draft.content("text_delta.text", delta.text);
                draft.text(&piece);
                if let Some(OpenBlock { block: Block::Text(block), .. }) = open {
                    block.text.push_str(&piece);
                } else {
                    // Some servers do not announce a block of text.
                    let block = Block::Text(Text { text: Field::Known(piece), ..Text::default() });
                    self.blocks.push(OpenBlock { index, block, input: String::new() });
                }
            }
            (Some(DeltaType::Thinking), open) => {
                let piece = draft.content("thinking_delta.thinking", delta.thinking);
                draft.reasoning(&piece);
                if let Some(OpenBlock { block: Block::Thinking(block), .. }) = open {
                    block.thinking.push_str(&piece);
                }
            }
            (Some(DeltaType::Signature), Some(OpenBlock { block: Block::Thinking(block), .. })) => {
                let piece = draft.content("signature_delta.signature", delta.signature);
                draft.count(piece.len());
                block.signature.push_str(&piece);
            }
            (Some(DeltaType::InputJson), open) => {
                let piece = draft.content("input_json_delta.partial_json", delta.partial_json);
                if let Some(OpenBlock { block: Block::Unknown(_), input, .. }) = open {
                    draft.count(piece.len());
                    input.push_str(&piece);
                } else {
                    draft.add_arguments(index, &piece);
                }
            }
            (Some(DeltaType::Citation), Some(OpenBlock { block: Block::Text(block), .. })) => {
                draft.count_json(&delta.citation);
                match block.unknown.entry("citations").or_insert(Value::Null) {
                    Value::Array(citations) => citations.push(json!(delta.citation)),
                    none => *none = json!([delta.citation]),
                }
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
            counts.output_tokens_details.known().map(|details| details.thinking_tokens),
        ];
        if counts.iter().any(Option::is_some) {
            for (total, count) in self.tokens.iter_mut().zip(counts) {
                *total = count.unwrap_or(*total);
            }
            let [new, written, read, output_tokens, reasoning_tokens] = self.tokens;
            draft.answer.usage = Some(Usage {
                input_tokens: new.saturating_add(written).saturating_add(read),
                cached_input_tokens: read,
                cache_write_tokens: written,
                output_tokens,
                reasoning_tokens,
            });
        }
    }
}
