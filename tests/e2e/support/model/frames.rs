//! A reply as the events of each protocol.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::reply::{Call, Ending, Reply, frame};
use super::{Api, Request};

/// The frames to write. A reply that does not complete stops at its last delta.
pub(super) fn of(reply: &Reply, request: &Request) -> Vec<String> {
    if let Some(frames) = &reply.frames {
        return frames.clone();
    }
    let (mut events, ending) = match request.api {
        Api::Chat => chat(reply, &request.body),
        Api::Responses => responses(reply, &request.body),
        Api::Messages => messages(reply, &request.body),
    };
    if reply.ending == Ending::Complete {
        events.extend(ending);
    } else {
        let closes = |kind: &str| kind.ends_with(".done") || kind.ends_with("_stop");
        while events.pop_if(|event| event["type"].as_str().is_some_and(closes)).is_some() {}
    }
    if request.api == Api::Responses {
        events.iter_mut().zip(0..).for_each(|(event, n)| event["sequence_number"] = json!(n));
    }
    events.iter().map(frame).collect()
}

fn new_id(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    format!("{prefix}_{:024}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A call's id, and its arguments in two pieces, so that clients have to join them.
fn parts<'a>(call: &'a Call, prefix: &str) -> (String, [&'a str; 2]) {
    let middle = call.arguments.floor_char_boundary(call.arguments.len() / 2);
    (call.id.clone().unwrap_or_else(|| new_id(prefix)), call.arguments.split_at(middle).into())
}

fn usage(reply: &Reply) -> Option<[u64; 3]> {
    (!reply.no_usage).then(|| reply.usage.unwrap_or([10, 0, 5]))
}

fn with(mut object: Value, fields: Value) -> Value {
    for (name, value) in fields.as_object().into_iter().flatten() {
        object[name] = value.clone();
    }
    object
}

fn chat(reply: &Reply, body: &Value) -> (Vec<Value>, Vec<Value>) {
    let head = json!({
        "id": new_id("chatcmpl"), "object": "chat.completion.chunk", "created": 0,
        "model": body["model"], "choices": [],
    });
    let chunk = |delta: Value, finish: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
        with(head.clone(), json!({"choices": [choice]}))
    };
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    deltas.extend(reply.reasoning.iter().map(|piece| json!({"reasoning_content": piece})));
    deltas.extend(reply.text.iter().map(|piece| json!({"content": piece})));
    for (index, call) in reply.calls.iter().enumerate() {
        let (id, pieces) = parts(call, "call");
        let function = json!({"name": call.name, "arguments": ""});
        let opening = json!({"index": index, "id": id, "type": "function", "function": function});
        let rest = pieces.map(|piece| json!({"index": index, "function": {"arguments": piece}}));
        deltas.extend([opening].into_iter().chain(rest).map(|call| json!({"tool_calls": [call]})));
    }
    let finish = match reply {
        Reply { out_of_tokens: true, .. } => "length",
        _ if reply.calls.is_empty() => "stop",
        _ => "tool_calls",
    };
    let mut ending = vec![chunk(json!({}), Some(finish))];
    if let Some([input, cached, output]) = usage(reply)
        && body["stream_options"]["include_usage"] == true
    {
        let usage = json!({
            "prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output,
            "prompt_tokens_details": {"cached_tokens": cached},
        });
        ending.push(with(head.clone(), json!({"usage": usage})));
    }
    ending.push(json!("[DONE]"));
    (deltas.into_iter().map(|delta| chunk(delta, None)).collect(), ending)
}

fn responses(reply: &Reply, body: &Value) -> (Vec<Value>, Vec<Value>) {
    let mut response = json!({
        "id": new_id("resp"), "object": "response", "created_at": 0, "model": body["model"],
        "status": "in_progress", "output": [],
    });
    let mut events = vec![json!({"type": "response.created", "response": response})];
    let mut output = Vec::new();
    let mut add = |item: Value, inside: Vec<(&str, Value)>, finished: Value| {
        let at = |kind| json!({"type": format!("response.{kind}"), "output_index": output.len()});
        events.push(with(at("output_item.added"), json!({"item": item})));
        for (kind, fields) in inside {
            events.push(with(with(at(kind), json!({"item_id": item["id"]})), fields));
        }
        let item = with(item, finished);
        events.push(with(at("output_item.done"), json!({"item": item})));
        output.push(item);
    };
    let streamed = |pieces: &[String], part: &Value, index: &str, names: [&'static str; 4]| {
        let empty = with(part.clone(), json!({"text": ""}));
        let mut inside = vec![(names[0], json!({index: 0, "part": empty}))];
        inside.extend(pieces.iter().map(|piece| (names[1], json!({index: 0, "delta": piece}))));
        inside.push((names[2], json!({index: 0, "text": part["text"]})));
        inside.push((names[3], json!({index: 0, "part": part})));
        inside
    };
    if !reply.reasoning.is_empty() {
        let part = json!({"type": "summary_text", "text": reply.reasoning.concat()});
        let names = [
            "reasoning_summary_part.added",
            "reasoning_summary_text.delta",
            "reasoning_summary_text.done",
            "reasoning_summary_part.done",
        ];
        add(
            json!({"type": "reasoning", "id": new_id("rs"), "summary": []}),
            streamed(&reply.reasoning, &part, "summary_index", names),
            json!({"summary": [part], "encrypted_content": Reply::SIGNATURE}),
        );
    }
    if !reply.text.is_empty() {
        let part = json!({"type": "output_text", "text": reply.text.concat(), "annotations": []});
        let names =
            ["content_part.added", "output_text.delta", "output_text.done", "content_part.done"];
        add(
            json!({
                "type": "message", "id": new_id("msg"), "role": "assistant", "content": [],
                "status": "in_progress",
            }),
            streamed(&reply.text, &part, "content_index", names),
            json!({"status": "completed", "content": [part]}),
        );
    }
    for call in &reply.calls {
        let (id, pieces) = parts(call, "call");
        let deltas = pieces.map(|piece| ("function_call_arguments.delta", json!({"delta": piece})));
        let done = ("function_call_arguments.done", json!({"arguments": call.arguments}));
        add(
            json!({
                "type": "function_call", "id": new_id("fc"), "call_id": id, "name": call.name,
                "arguments": "", "status": "in_progress",
            }),
            deltas.into_iter().chain([done]).collect(),
            json!({"status": "completed", "arguments": call.arguments}),
        );
    }
    for item in &reply.items {
        add(item.clone(), Vec::new(), json!({}));
    }
    let status = if reply.out_of_tokens { "incomplete" } else { "completed" };
    response = with(response, json!({"status": status, "output": output}));
    if reply.out_of_tokens {
        response["incomplete_details"] = json!({"reason": "max_output_tokens"});
    }
    if let Some([input, cached, output]) = usage(reply) {
        response["usage"] = json!({
            "input_tokens": input, "output_tokens": output, "total_tokens": input + output,
            "input_tokens_details": {"cached_tokens": cached},
            "output_tokens_details": {"reasoning_tokens": 0},
        });
    }
    (events, vec![json!({"type": format!("response.{status}"), "response": response})])
}

fn messages(reply: &Reply, body: &Value) -> (Vec<Value>, Vec<Value>) {
    let mut message = json!({
        "id": new_id("msg"), "type": "message", "role": "assistant", "content": [],
        "model": body["model"], "stop_reason": null, "stop_sequence": null,
    });
    let stop = match reply {
        Reply { out_of_tokens: true, .. } => "max_tokens",
        _ if reply.calls.is_empty() => "end_turn",
        _ => "tool_use",
    };
    let mut last =
        json!({"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": null}});
    if let Some([input, cached, output]) = usage(reply) {
        message["usage"] = json!({
            "input_tokens": input - cached, "output_tokens": 1,
            "cache_read_input_tokens": cached, "cache_creation_input_tokens": 0,
        });
        last["usage"] = json!({"output_tokens": output});
    }
    let mut blocks: Vec<(Value, Vec<Value>)> = Vec::new();
    if !reply.reasoning.is_empty() {
        let thoughts = reply
            .reasoning
            .iter()
            .map(|piece| json!({"type": "thinking_delta", "thinking": piece}));
        let signature = json!({"type": "signature_delta", "signature": Reply::SIGNATURE});
        let block = json!({"type": "thinking", "thinking": "", "signature": ""});
        blocks.push((block, thoughts.chain([signature]).collect()));
    }
    if !reply.text.is_empty() {
        let deltas = reply.text.iter().map(|piece| json!({"type": "text_delta", "text": piece}));
        blocks.push((json!({"type": "text", "text": ""}), deltas.collect()));
    }
    for call in &reply.calls {
        let (id, pieces) = parts(call, "toolu");
        let deltas = pieces.map(|piece| json!({"type": "input_json_delta", "partial_json": piece}));
        let block = json!({"type": "tool_use", "id": id, "name": call.name, "input": {}});
        blocks.push((block, deltas.into()));
    }
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        let delta = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.extend(deltas.into_iter().map(delta));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    (events, vec![last, json!({"type": "message_stop"})])
}
