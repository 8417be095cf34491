//! OpenAI Chat Completions, which many other servers imitate. This file writes its requests.

mod pieces;
mod stream;

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};
use tackroom_plugin_api::{Message, Role, ThinkingLevel};

pub(super) use self::stream::Stream;
use super::conversation::{Conversation, short_id};
use super::replay::{Format, keep_fields, valid_call};
use super::{Api, Request, cache_mark};
use crate::types::Quirk;

/// What Gemini takes in place of the signature of a call that it did not make.
const SIGNATURE_PLACEHOLDER: &str = "skip_thought_signature_validator";

pub(super) const FORMAT: Format = Format {
    state_key: "openai-completions",
    call_fields: ["/id", "/function/name", "/function/arguments"],
    calls: |parts| parts.iter_mut().flat_map(calls).collect(),
    compose,
    remove_reasoning: |parts| parts.iter_mut().for_each(remove_reasoning),
    reasoning_key: "chat",
    add_reasoning: |parts, stored| add_reasoning(&mut parts[0], stored),
};

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    settings: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: Vec<Input<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "function", rename_all = "lowercase")]
enum Tool<'a> {
    Function { name: &'a str, description: &'a str, parameters: &'a Value },
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Input<'a> {
    System {
        content: Content<'a>,
    },
    User {
        content: Content<'a>,
    },
    Tool {
        tool_call_id: Cow<'a, str>,
        content: Content<'a>,
    },
    #[serde(untagged)]
    Assistant(Cow<'a, Value>),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(&'a str),
    Parts(Vec<Value>),
}

pub(super) fn settings(request: &Request<'_>) -> Value {
    let sampling = request.sampling;
    let named = |quirk, special, usual| if request.has(quirk) { special } else { usual };
    let limit = named(Quirk::MaxCompletionTokens, "max_completion_tokens", "max_tokens");
    let seed = named(Quirk::RandomSeed, "random_seed", "seed");
    let switches_off =
        request.has(Quirk::ThinkingSwitch) && request.thinking == Some(ThinkingLevel::Off);
    json!({
        "model": request.attempt.model,
        "stream": true,
        "stream_options":
            (!request.has(Quirk::NoStreamOptions)).then(|| json!({"include_usage": true})),
        limit: request.max_tokens(None),
        "reasoning_effort": request.effort().filter(|_| !switches_off),
        "thinking": switches_off.then(|| json!({"type": "disabled"})),
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "frequency_penalty": sampling.frequency_penalty,
        "presence_penalty": sampling.presence_penalty,
        seed: sampling.seed,
        "stop": sampling.stop,
        "prompt_cache_key": request.has(Quirk::CacheKey).then(|| request.cache_key()),
    })
}

pub(super) fn encode(
    settings: Value,
    request: &Request<'_>,
    conversation: &Conversation<'_>,
) -> serde_json::Result<Vec<u8>> {
    let mark = cache_mark(request).filter(|_| request.has(Quirk::CacheMarks));
    // A mark needs a list of parts. All messages get one, so that none changes when the mark moves.
    let content = |text, mut parts: Vec<Value>, is_marked: bool| {
        if parts.is_empty() && mark.is_none() {
            return Content::Text(text);
        }
        if !text.is_empty() {
            parts.insert(0, json!({"type": "text", "text": text}));
            if let Some(mark) = mark.clone().filter(|_| is_marked) {
                parts[0]["cache_control"] = mark;
            }
        }
        Content::Parts(parts)
    };
    let mut messages = vec![Input::System { content: content(request.system, Vec::new(), true) }];
    for (position, message) in conversation.iter().enumerate() {
        let is_last = position + 1 == conversation.len();
        match message.role {
            Role::User => {
                let image = |url| json!({"type": "image_url", "image_url": {"url": url}});
                let images = message.images.iter().map(|file| image(file.to_data_url()));
                messages.push(Input::User {
                    content: content(&message.text, images.collect(), is_last),
                });
            }
            Role::Assistant => messages.extend(
                Api::Chat.parts(message).map(|reply| Input::Assistant(with_quirks(reply, request))),
            ),
            Role::Tool => {
                let id = message.tool_call_id.as_deref().unwrap_or_default();
                messages.push(Input::Tool {
                    tool_call_id: if request.has(Quirk::ShortCallIds) {
                        short_id(id)
                    } else {
                        id.into()
                    },
                    content: content(&message.text, Vec::new(), is_last),
                });
            }
        }
    }
    let tools = request.tools.iter().map(|tool| Tool::Function {
        name: &tool.name,
        description: &tool.description,
        parameters: &tool.input_schema,
    });
    serde_json::to_vec(&Body { settings, tools: tools.collect(), messages })
}

/// Gives an assistant message what the provider demands of each one, whoever wrote it.
fn with_quirks<'a>(mut reply: Cow<'a, Value>, request: &Request<'_>) -> Cow<'a, Value> {
    if request.has(Quirk::ReasoningOnEveryMessage)
        && reply.is_object()
        && !reply["reasoning_content"].is_string()
    {
        reply.to_mut()["reasoning_content"] = "".into();
    }
    if request.has(Quirk::ShortCallIds) && reply["tool_calls"].is_array() {
        for call in calls(reply.to_mut()) {
            call["id"] = short_id(call["id"].as_str().unwrap_or_default()).into();
        }
    }
    if request.has(Quirk::SignedCalls)
        && reply["tool_calls"][0].is_object()
        && reply["tool_calls"][0]["extra_content"].is_null()
    {
        reply.to_mut()["tool_calls"][0]["extra_content"] =
            json!({"google": {"thought_signature": SIGNATURE_PLACEHOLDER}});
    }
    reply
}

fn calls(reply: &mut Value) -> impl Iterator<Item = &mut Value> {
    let calls = reply.get_mut("tool_calls").and_then(Value::as_array_mut);
    calls.into_iter().flatten().filter(|call| call.is_object())
}

fn compose(message: &Message) -> Vec<Value> {
    let text = Some(&message.text).filter(|text| !text.is_empty());
    let mut reply = json!({"role": "assistant", "content": text});
    let calls = message.tool_calls.iter().map(|call| {
        let (name, args) = valid_call(call);
        let function = json!({"name": name, "arguments": args.to_string()});
        json!({"id": call.id, "type": "function", "function": function})
    });
    if !message.tool_calls.is_empty() {
        reply["tool_calls"] = calls.collect();
    }
    vec![reply]
}

fn remove_reasoning(reply: &mut Value) {
    keep_fields(reply, &["role", "content", "tool_calls"]);
    calls(reply).for_each(|call| keep_fields(call, &["id", "type", "function"]));
    if let Some(parts) = reply["content"].as_array() {
        let text: String = parts.iter().filter_map(|part| part["text"].as_str()).collect();
        reply["content"] = Some(text).filter(|text| !text.is_empty()).into();
    }
}

fn add_reasoning(reply: &mut Value, stored: &Value) {
    for (name, value) in stored["message"].as_object().into_iter().flatten() {
        reply[name] = match value.as_array() {
            Some(list) => pieces::joined(list.iter().cloned()).into(),
            None => value.clone(),
        };
    }
    let extras = stored["calls"].as_array().into_iter().flatten();
    for (call, extra) in calls(reply).zip(extras).filter(|(_, extra)| extra.is_object()) {
        call["extra_content"] = extra.clone();
    }
}
