//! OpenAI Responses. This file writes its requests.
//!
//! The provider stores nothing, so reasoning is sent back encrypted.

mod stream;

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};
use tackroom_plugin_api::{Message, Role, ThinkingLevel};

#[cfg(test)]
pub(super) use self::stream::Item;
pub(super) use self::stream::Stream;
use super::conversation::Conversation;
use super::replay::{Format, keep_fields, of_type, valid_call};
use super::{Api, Request};

/// The lowest output limit that the API accepts.
const MIN_OUTPUT_TOKENS: u64 = 16;

pub(super) const FORMAT: Format = Format {
    state_key: "openai-responses",
    call_fields: ["/call_id", "/name", "/arguments"],
    calls: |parts| of_type(parts, "function_call"),
    compose,
    remove_reasoning,
    reasoning_key: "responses",
    add_reasoning,
};

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    settings: Value,
    instructions: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    input: Vec<Input<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Tool<'a> {
    Function { name: &'a str, description: &'a str, parameters: &'a Value, strict: bool },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Input<'a> {
    Message {
        role: Role,
        content: Vec<InputPart<'a>>,
    },
    FunctionCallOutput {
        call_id: Option<&'a str>,
        output: Output<'a>,
    },
    #[serde(untagged)]
    Reply(Cow<'a, Value>),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Output<'a> {
    Text(&'a str),
    Parts(Vec<InputPart<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum InputPart<'a> {
    InputText { text: &'a str },
    InputImage { image_url: String, detail: &'static str },
}

pub(super) fn settings(request: &Request<'_>) -> Value {
    json!({
        "model": request.attempt.model,
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": request.max_tokens(None).map(|limit| limit.max(MIN_OUTPUT_TOKENS)),
        "reasoning": request.thinking.map(|level| match level {
            ThinkingLevel::Off => json!({"effort": request.effort()}),
            _ => json!({"effort": request.effort(), "summary": "auto"}),
        }),
        "temperature": request.sampling.temperature,
        "top_p": request.sampling.top_p,
        "prompt_cache_key": request.cache_key(),
    })
}

pub(super) fn encode(
    settings: Value,
    request: &Request<'_>,
    conversation: &Conversation<'_>,
) -> serde_json::Result<Vec<u8>> {
    let mut input = Vec::with_capacity(conversation.len());
    for message in conversation {
        match message.role {
            Role::User => input.push(Input::Message { role: Role::User, content: parts(message) }),
            Role::Assistant => input.extend(Api::Responses.parts(message).map(Input::Reply)),
            Role::Tool => input.push(Input::FunctionCallOutput {
                call_id: message.tool_call_id.as_deref(),
                output: match message.images[..] {
                    [] => Output::Text(&message.text),
                    _ => Output::Parts(parts(message)),
                },
            }),
        }
    }
    let tools = request.tools.iter().map(|tool| Tool::Function {
        name: &tool.name,
        description: &tool.description,
        parameters: &tool.input_schema,
        // A strict schema would make every optional argument required.
        strict: false,
    });
    serde_json::to_vec(&Body {
        settings,
        instructions: request.system,
        tools: tools.collect(),
        input,
    })
}

fn parts(message: &Message) -> Vec<InputPart<'_>> {
    let text = Some(message.text.as_str()).filter(|text| !text.is_empty());
    let images = message.images.iter();
    let images =
        images.map(|it| InputPart::InputImage { image_url: it.to_data_url(), detail: "auto" });
    text.map(|text| InputPart::InputText { text }).into_iter().chain(images).collect()
}

/// A message item without an id. The API takes only plain text in such an item.
fn text_item(text: &str) -> Value {
    json!({"type": "message", "role": "assistant", "content": text})
}

fn compose(message: &Message) -> Vec<Value> {
    let text = Some(message.text.as_str()).filter(|text| !text.trim().is_empty());
    let calls = message.tool_calls.iter().map(|call| {
        let (name, args) = valid_call(call);
        json!({
            "type": "function_call", "call_id": call.id, "name": name, "arguments": args.to_string(),
        })
    });
    text.map(text_item).into_iter().chain(calls).collect()
}

/// The API links a reasoning item to the items after it by their ids, so those ids go with it.
fn remove_reasoning(items: &mut Vec<Value>) {
    items.retain(|item| item["type"] == "message" || item["type"] == "function_call");
    items.iter_mut().for_each(remove_id);
}

/// Without its id, an item may have only the fields of an input, and plain text.
fn remove_id(item: &mut Value) {
    keep_fields(item, &["type", "role", "content", "phase", "call_id", "name", "arguments"]);
    if let Some(parts) = item["content"].as_array() {
        let texts =
            parts.iter().filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()));
        item["content"] = texts.collect::<String>().into();
    }
}

fn add_reasoning(items: &mut Vec<Value>, stored: &Value) {
    let reasoning = stored["reasoning"].as_array().cloned().unwrap_or_default();
    let mut call_ids = stored["calls"].as_array().into_iter().flatten();
    for item in items.iter_mut() {
        let is_message = item["type"] == "message";
        if is_message && stored["phase"].is_string() {
            item["phase"] = stored["phase"].clone();
        }
        let id = if is_message { Some(&stored["message"]) } else { call_ids.next() };
        if let Some(id) = id.filter(|id| id.is_string() && !reasoning.is_empty()) {
            (item["id"], item["status"]) = (id.clone(), "completed".into());
            if let Some(text) = item.get_mut("content") {
                *text = json!([{"type": "output_text", "text": text.take(), "annotations": []}]);
            }
        }
    }
    items.splice(..0, reasoning);
}
