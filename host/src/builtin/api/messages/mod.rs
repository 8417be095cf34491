//! Anthropic Messages. This file writes its requests.

mod stream;

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};
use tackroom_plugin_api::{Message, Role, ThinkingLevel};

#[cfg(test)]
pub(super) use self::stream::Block;
pub(super) use self::stream::Stream;
use super::conversation::Conversation;
use super::replay::{Format, keep_fields, of_type, valid_call};
use super::{Api, Request, cache_mark};

/// The lowest thinking budget that the API accepts.
const MIN_THINKING_BUDGET: u64 = 1024;
/// The output limits to fall back on when a model has refused a higher one.
const LOWER_OUTPUT_LIMITS: [u64; 3] = [8192, 4096, 1024];

pub(super) const FORMAT: Format = Format {
    state_key: "anthropic-messages",
    call_fields: ["/id", "/name", "/input"],
    calls: |parts| of_type(parts, "tool_use"),
    compose,
    remove_reasoning,
    reasoning_key: "messages",
    add_reasoning: |parts, stored| {
        parts.splice(..0, stored.as_array().into_iter().flatten().cloned());
    },
};

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    settings: Value,
    system: [Marked<'a>; 1],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: Vec<Input<'a>>,
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Value,
}

#[derive(Serialize)]
#[serde(tag = "role", content = "content", rename_all = "lowercase")]
enum Input<'a> {
    User(Vec<Marked<'a>>),
    Assistant(Vec<Cow<'a, Value>>),
}

#[derive(Serialize)]
struct Marked<'a> {
    #[serde(flatten)]
    block: InputBlock<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum InputBlock<'a> {
    Text {
        text: &'a str,
    },
    Image {
        source: Value,
    },
    ToolResult {
        tool_use_id: Option<&'a str>,
        content: Vec<Self>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
}

pub(super) fn settings(request: &Request<'_>) -> Value {
    let Request { attempt, sampling, .. } = request;
    let mut settings =
        json!({"model": attempt.model, "stream": true, "stop_sequences": sampling.stop});
    set_thinking(&mut settings, request);
    // Thinking models refuse sampling settings. Some other models refuse both of these together.
    if settings["thinking"].is_null() && !is_adaptive(&attempt.model) {
        settings["temperature"] = sampling.temperature.map(|value| value.min(1.0)).into();
        settings["top_p"] = sampling.top_p.filter(|_| sampling.temperature.is_none()).into();
    }
    settings
}

pub(super) fn encode(
    settings: Value,
    request: &Request<'_>,
    conversation: &Conversation<'_>,
) -> serde_json::Result<Vec<u8>> {
    // The API itself joins user messages that follow each other. Joining them here would change a
    // message that an earlier request has sent.
    let groups = conversation.chunk_by(|a, b| a.role == b.role && a.role != Role::User);
    let mut messages = Vec::from_iter(groups.map(|group| match group[0].role {
        Role::Assistant => {
            Input::Assistant(group.iter().flat_map(|reply| Api::Messages.parts(reply)).collect())
        }
        Role::User | Role::Tool => {
            let blocks = group.iter().flat_map(|message| blocks(message));
            Input::User(blocks.map(|block| Marked { block, cache_control: None }).collect())
        }
    }));
    // This mark caches the conversation. The mark on `system` caches the tools and the system
    // prompt for all sessions.
    if let Some(Input::User(blocks)) = messages.last_mut()
        && let Some(last) = blocks.last_mut()
    {
        last.cache_control = cache_mark(request);
    }
    let block = InputBlock::Text { text: request.system };
    let system = [Marked { block, cache_control: cache_mark(request) }];
    let tools = request.tools.iter().map(|tool| Tool {
        name: &tool.name,
        description: &tool.description,
        input_schema: &tool.input_schema,
    });
    serde_json::to_vec(&Body { settings, system, tools: tools.collect(), messages })
}

/// Claude models since 4.6 choose how long to think. Older ones, and other makers' models behind
/// this API, take a budget of tokens.
fn is_adaptive(model: &str) -> bool {
    let Some((_, name)) = model.split_once("claude-") else { return false };
    let mut version = name.split(['-', '.', '@']).filter_map(|part| part.parse::<u8>().ok());
    version.next().is_none_or(|major| (major, version.next().unwrap_or(0)) >= (4, 6))
}

/// Sets the thinking level and the output limit. The API requires a limit, which includes thinking.
fn set_thinking(settings: &mut Value, request: &Request<'_>) {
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
    let limit = request.max_tokens(Some(usual)).unwrap_or_else(|| {
        let is_lower = |limit: &u64| Some(*limit) < request.adjustments.refused_output_limit;
        request.within_window(LOWER_OUTPUT_LIMITS.into_iter().find(is_lower).unwrap_or(256))
    });
    settings["max_tokens"] = limit.into();
    if adaptive && request.thinking == Some(ThinkingLevel::Off) {
        settings["thinking"] = json!({"type": "disabled"});
    } else if adaptive && budget > 0 {
        settings["thinking"] = json!({"type": "adaptive", "display": "summarized"});
        settings["output_config"] = json!({"effort": effort});
    } else if budget > 0 && limit > MIN_THINKING_BUDGET && can_begin_thinking(request) {
        let budget = budget.min(limit - limit / 4).max(MIN_THINKING_BUDGET);
        settings["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
    }
}

/// With a budget, the reply that began the running rounds of calls must begin with its thinking.
fn can_begin_thinking(request: &Request<'_>) -> bool {
    let rounds = request.messages.iter().rev().take_while(|message| message.role != Role::User);
    rounds.last().is_none_or(|first| {
        let block = Api::Messages.parts(first).next();
        block.is_some_and(|it| it["type"] == "thinking" || it["type"] == "redacted_thinking")
    })
}

/// The blocks of a user's message or of a tool's result.
fn blocks(message: &Message) -> Vec<InputBlock<'_>> {
    let text = Some(message.text.as_str()).filter(|text| !text.trim().is_empty());
    let images = message.images.iter().map(|file| InputBlock::Image {
        source: json!({"type": "base64", "media_type": file.mime, "data": file.to_base64()}),
    });
    let content = text.map(|text| InputBlock::Text { text }).into_iter().chain(images).collect();
    if message.role != Role::Tool {
        return content;
    }
    let (tool_use_id, is_error) = (message.tool_call_id.as_deref(), message.is_error);
    vec![InputBlock::ToolResult { tool_use_id, content, is_error }]
}

fn compose(message: &Message) -> Vec<Value> {
    let text = Some(&message.text).filter(|text| !text.trim().is_empty());
    let calls = message.tool_calls.iter().map(|call| {
        let (name, input) = valid_call(call);
        json!({"type": "tool_use", "id": call.id, "name": name, "input": input})
    });
    text.map(|text| json!({"type": "text", "text": text})).into_iter().chain(calls).collect()
}

fn remove_reasoning(blocks: &mut Vec<Value>) {
    blocks.retain(|block| block["type"] == "text" || block["type"] == "tool_use");
    for block in blocks {
        keep_fields(block, &["type", "text", "id", "name", "input"]);
    }
}
