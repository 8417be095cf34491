//! Anthropic Messages.

use serde_json::{Value, json};
use tackroom_plugin_api::{Media, Message, Role, ThinkingLevel, Usage};

use super::{Answer, Call, Decoder, Draft, Request, Stop, append, list, replayed, state, text};
use crate::builtin::fault::Fault;

const STATE: &str = "messages";
/// The lowest thinking budget that the API accepts.
const MIN_BUDGET: u64 = 1024;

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
    // One mark keeps the tools and the system prompt for all sessions, one this conversation.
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
    // Models that think take no sampling settings, and some of the others only one of these two.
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

/// Sets the thinking level, and the output limit, which the API requires and thinking counts in.
fn set_thinking(body: &mut Value, request: &Request<'_>) {
    let (effort, budget) = match request.thinking {
        None | Some(ThinkingLevel::Off) => ("", 0),
        Some(ThinkingLevel::Minimal) => ("low", MIN_BUDGET),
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
    } else if budget > 0 && limit > MIN_BUDGET {
        let budget = budget.min(limit - limit / 4).max(MIN_BUDGET);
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
                let (name, input) = replayed(call);
                json!({"type": "tool_use", "id": call.id, "name": name, "input": input})
            });
            list(state(message, STATE)).iter().cloned().chain(content).chain(calls).collect()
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

#[derive(Default)]
pub(super) struct Stream {
    thinking: Vec<Value>,
    /// Fresh input, cache writes, cache reads and output. Later events give new totals.
    tokens: [u64; 4],
}

impl Decoder for Stream {
    fn event(&mut self, event: &Value, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let (index, delta) = (event["index"].as_u64(), &event["delta"]);
        match text(&event["type"]) {
            "message_start" => self.usage(&event["message"]["usage"], draft),
            "content_block_start" => self.start(index, &event["content_block"], draft),
            "content_block_delta" => self.delta(index, delta, draft),
            "message_delta" => {
                self.usage(&event["usage"], draft);
                draft.answer.stop = match text(&delta["stop_reason"]) {
                    "" => draft.answer.stop,
                    "max_tokens" | "model_context_window_exceeded" => Some(Stop::OutOfTokens),
                    "refusal" => Some(Stop::Filtered),
                    _ => Some(Stop::Finished),
                };
            }
            "message_stop" => draft.done = true,
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, answer: &mut Answer) {
        for call in answer.calls.iter_mut().filter(|call| call.arguments.is_empty()) {
            call.arguments = call.state.to_string();
        }
        // The API refuses thinking that it did not get to sign.
        if answer.stop == Some(Stop::OutOfTokens) {
            self.thinking.retain(|block| block["signature"] != "");
        }
        answer.state = (!self.thinking.is_empty()).then(|| json!({STATE: self.thinking}));
    }
}

impl Stream {
    fn start(&mut self, index: Option<u64>, block: &Value, draft: &mut Draft<'_>) {
        draft.count(&block.to_string());
        match text(&block["type"]) {
            "text" => draft.text(text(&block["text"])),
            "thinking" | "redacted_thinking" => {
                draft.reasoning(text(&block["thinking"]));
                self.thinking.push(block.clone());
            }
            "tool_use" => draft.answer.calls.push(Call {
                index,
                id: text(&block["id"]).to_owned(),
                name: text(&block["name"]).to_owned(),
                arguments: String::new(),
                // It stands unless deltas follow.
                state: block["input"].clone(),
            }),
            _ => {}
        }
    }

    fn delta(&mut self, index: Option<u64>, delta: &Value, draft: &mut Draft<'_>) {
        match (text(&delta["type"]), self.thinking.last_mut()) {
            ("text_delta", _) => draft.text(text(&delta["text"])),
            ("thinking_delta", block) => {
                draft.reasoning(text(&delta["thinking"]));
                block.into_iter().for_each(|b| append(b, "thinking", text(&delta["thinking"])));
            }
            ("signature_delta", Some(block)) => {
                draft.count(text(&delta["signature"]));
                append(block, "signature", text(&delta["signature"]));
            }
            ("input_json_delta", _) => {
                draft.count(text(&delta["partial_json"]));
                if let Some(call) = draft.call_at(index) {
                    call.arguments.push_str(text(&delta["partial_json"]));
                }
            }
            _ => {}
        }
    }

    fn usage(&mut self, usage: &Value, draft: &mut Draft<'_>) {
        let fields = [
            "input_tokens",
            "cache_creation_input_tokens",
            "cache_read_input_tokens",
            "output_tokens",
        ];
        if fields.iter().any(|field| usage[field].is_u64()) {
            for (count, field) in self.tokens.iter_mut().zip(fields) {
                *count = usage[field].as_u64().unwrap_or(*count);
            }
            let [fresh, written, read, output_tokens] = self.tokens;
            let input_tokens = fresh.saturating_add(written).saturating_add(read);
            draft.answer.usage =
                Some(Usage { input_tokens, cached_input_tokens: read, output_tokens });
        }
    }
}
