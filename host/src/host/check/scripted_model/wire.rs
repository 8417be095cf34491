//! A reply in the forms of the three model APIs.

use serde_json::{Value, json};
use tackroom_plugin_api::ToolCall;

pub(super) enum ModelReply {
    Text(String),
    Call(ToolCall),
}

#[derive(Clone, Copy)]
pub(super) enum Api {
    Chat,
    Responses,
    Messages,
}

impl Api {
    pub fn at(path: &str) -> Option<Self> {
        match path.rsplit('/').next()? {
            "completions" => Some(Self::Chat),
            "responses" => Some(Self::Responses),
            "messages" => Some(Self::Messages),
            _ => None,
        }
    }
}

/// The answer to a request that does not stream.
pub(super) fn whole(api: Api, reply: &ModelReply) -> Value {
    match api {
        Api::Chat => chat_completion(reply),
        Api::Responses => response(reply),
        Api::Messages => message(reply),
    }
}

/// The answer as server-sent events.
pub(super) fn stream(api: Api, reply: &ModelReply) -> String {
    let whole = whole(api, reply);
    let named = |event: &Value| {
        format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default())
    };
    match api {
        Api::Chat => {
            chat_chunks(&whole).map(|chunk| format!("data: {chunk}\n\n")).concat()
                + "data: [DONE]\n\n"
        }
        Api::Responses => response_events(&whole).iter().map(named).collect(),
        Api::Messages => message_events(&whole).iter().map(named).collect(),
    }
}

/// Runtimes merge or drop messages that have the same id.
fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}

/// `object` with the members of `changes`.
fn with(object: &Value, changes: Value) -> Value {
    let members = [object, &changes].into_iter().filter_map(Value::as_object).flatten();
    Value::Object(members.map(|(name, value)| (name.clone(), value.clone())).collect())
}

fn chat_completion(reply: &ModelReply) -> Value {
    let (message, reason) = match reply {
        ModelReply::Text(text) => (json!({ "role": "assistant", "content": text }), "stop"),
        ModelReply::Call(ToolCall { id, name, args }) => {
            let function = json!({ "name": name, "arguments": args.to_string() });
            let call = json!({ "index": 0, "id": id, "type": "function", "function": function });
            (json!({ "role": "assistant", "content": null, "tool_calls": [call] }), "tool_calls")
        }
    };
    json!({
        "id": new_id("chatcmpl"), "object": "chat.completion", "created": 0, "model": "check",
        "choices": [{ "index": 0, "message": message, "finish_reason": reason }],
        "usage": { "prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11 },
    })
}

fn chat_chunks(whole: &Value) -> [Value; 2] {
    let chunk = |delta: &Value, reason: &Value, usage: &Value| {
        let choices = json!([{ "index": 0, "delta": delta, "finish_reason": reason }]);
        with(
            whole,
            json!({ "object": "chat.completion.chunk", "choices": choices, "usage": usage }),
        )
    };
    let choice = &whole["choices"][0];
    [
        chunk(&choice["message"], &Value::Null, &Value::Null),
        chunk(&json!({}), &choice["finish_reason"], &whole["usage"]),
    ]
}

fn response(reply: &ModelReply) -> Value {
    let item = match reply {
        ModelReply::Text(text) => json!({
            "type": "message", "id": new_id("msg"), "status": "completed", "role": "assistant",
            "content": [{ "type": "output_text", "text": text, "annotations": [] }],
        }),
        ModelReply::Call(ToolCall { id, name, args }) => json!({
            "type": "function_call", "id": new_id("fc"), "status": "completed", "call_id": id,
            "name": name, "arguments": args.to_string(),
        }),
    };
    json!({
        "id": new_id("resp"), "object": "response", "created_at": 0, "model": "check",
        "status": "completed", "output": [item],
        "usage": {
            "input_tokens": 10, "input_tokens_details": { "cached_tokens": 0 },
            "output_tokens": 1, "output_tokens_details": { "reasoning_tokens": 0 },
            "total_tokens": 11,
        },
    })
}

fn response_events(whole: &Value) -> Vec<Value> {
    let item = &whole["output"][0];
    let event = |kind: &str, fields| {
        let place = json!({ "output_index": 0, "content_index": 0, "item_id": item["id"] });
        with(&with(&json!({ "type": format!("response.{kind}") }), place), fields)
    };
    let (empty, pieces) = match &item["content"][0] {
        Value::Null => {
            let arguments = &item["arguments"];
            let pieces = vec![
                event("function_call_arguments.delta", json!({ "delta": arguments })),
                event("function_call_arguments.done", json!({ "arguments": arguments })),
            ];
            (json!({ "status": "in_progress", "arguments": "" }), pieces)
        }
        part => {
            let pieces = vec![
                event("content_part.added", json!({ "part": with(part, json!({ "text": "" })) })),
                event("output_text.delta", json!({ "delta": part["text"] })),
                event("output_text.done", json!({ "text": part["text"] })),
                event("content_part.done", json!({ "part": part })),
            ];
            (json!({ "status": "in_progress", "content": [] }), pieces)
        }
    };
    let begun = with(whole, json!({ "status": "in_progress", "output": [], "usage": null }));
    let opening = [
        json!({ "type": "response.created", "response": begun }),
        event("output_item.added", json!({ "item": with(item, empty) })),
    ];
    let closing = [
        event("output_item.done", json!({ "item": item })),
        json!({ "type": "response.completed", "response": whole }),
    ];
    let events = opening.into_iter().chain(pieces).chain(closing).enumerate();
    events.map(|(number, event)| with(&event, json!({ "sequence_number": number }))).collect()
}

fn message(reply: &ModelReply) -> Value {
    let (block, reason) = match reply {
        ModelReply::Text(text) => (json!({ "type": "text", "text": text }), "end_turn"),
        ModelReply::Call(ToolCall { id, name, args }) => {
            (json!({ "type": "tool_use", "id": id, "name": name, "input": args }), "tool_use")
        }
    };
    json!({
        "id": new_id("msg"), "type": "message", "role": "assistant", "model": "check",
        "content": [block], "stop_reason": reason, "stop_sequence": null,
        "usage": { "input_tokens": 10, "output_tokens": 1 },
    })
}

fn message_events(whole: &Value) -> [Value; 6] {
    let block = &whole["content"][0];
    let (empty, delta) = match block.get("input") {
        Some(input) => (
            json!({ "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
        ),
        None => (json!({ "text": "" }), json!({ "type": "text_delta", "text": block["text"] })),
    };
    let begun = with(whole, json!({ "content": [], "stop_reason": null }));
    let stop = json!({ "stop_reason": whole["stop_reason"], "stop_sequence": null });
    [
        json!({ "type": "message_start", "message": begun }),
        json!({ "type": "content_block_start", "index": 0, "content_block": with(block, empty) }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": stop, "usage": whole["usage"] }),
        json!({ "type": "message_stop" }),
    ]
}
