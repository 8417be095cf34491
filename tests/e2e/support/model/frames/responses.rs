//! A reply as the events of Responses.

use serde_json::{Value, json};

use super::super::Request;
use super::super::reply::{Part, Reply, Usage, halves};
use super::super::signatures::{Signatures, Signed};
use super::{PAUSE, new_id, with};

/// An event inside an item: its type without `response.`, and its fields.
type Inner = (&'static str, Value);

const SUMMARY_EVENTS: [&str; 4] = [
    "reasoning_summary_part.added",
    "reasoning_summary_text.delta",
    "reasoning_summary_text.done",
    "reasoning_summary_part.done",
];
const TEXT_EVENTS: [&str; 4] =
    ["content_part.added", "output_text.delta", "output_text.done", "content_part.done"];

/// The events up to the last item, and the one that ends the reply.
pub(super) fn events(
    reply: &Reply,
    request: &Request,
    signatures: &mut Signatures,
) -> (Vec<Value>, Vec<Value>) {
    let mut response = json!({
        "id": new_id("resp_"), "object": "response", "created_at": 0, "model": request.model(),
        "status": "in_progress", "output": [],
    });
    let mut events = vec![json!({"type": "response.created", "response": response})];
    let mut output = Vec::new();
    let mut items = reply.parts.iter().filter_map(item).peekable();
    while let Some(Item { opening, inside, mut finished, encrypted }) = items.next() {
        if encrypted {
            let id = |item: &Value| item["id"].as_str().map(str::to_owned);
            let next = items.peek().and_then(|next| id(&next.opening));
            let signed = Signed { id: id(&opening).unwrap_or_default(), next, ..Signed::default() };
            finished["encrypted_content"] = signatures.sign(signed).into();
        }
        let at = |kind| json!({"type": format!("response.{kind}"), "output_index": output.len()});
        events.push(with(at("output_item.added"), json!({"item": opening})));
        events.extend(inside.into_iter().map(|(kind, fields)| match fields {
            PAUSE => PAUSE,
            _ => with(with(at(kind), json!({"item_id": opening["id"]})), fields),
        }));
        let item = with(opening, finished);
        events.push(with(at("output_item.done"), json!({"item": item})));
        output.push(item);
    }
    let status = if reply.out_of_tokens { "incomplete" } else { "completed" };
    response = with(response, json!({"status": status, "output": output}));
    if reply.out_of_tokens {
        response["incomplete_details"] = json!({"reason": "max_output_tokens"});
    }
    if !reply.no_usage {
        let Usage { input, cached, written, output, reasoning } = reply.usage;
        response["usage"] = json!({
            "input_tokens": input, "output_tokens": output, "total_tokens": input + output,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
            "output_tokens_details": {"reasoning_tokens": reasoning},
        });
    }
    (events, vec![json!({"type": format!("response.{status}"), "response": response})])
}

#[derive(Default)]
struct Item {
    opening: Value,
    inside: Vec<Inner>,
    /// The fields that have changed when the item is done.
    finished: Value,
    encrypted: bool,
}

fn item(part: &Part) -> Option<Item> {
    let reasoning = || Item {
        opening: json!({"type": "reasoning", "id": new_id("rs_"), "summary": []}),
        encrypted: true,
        ..Item::default()
    };
    Some(match part {
        Part::Thinking { pieces, gate } => {
            let mut item = reasoning();
            if !pieces.is_empty() {
                let part = json!({"type": "summary_text", "text": pieces.concat()});
                item.inside = streamed(pieces, &part, "summary_index", SUMMARY_EVENTS);
                item.finished = json!({"summary": [part]});
            }
            item.inside.extend(gate.as_ref().map(|_| ("", PAUSE)));
            item
        }
        Part::Redacted => reasoning(),
        Part::Text { pieces, id, phase } => {
            let part = json!({"type": "output_text", "text": pieces.concat(), "annotations": []});
            let mut opening = json!({
                "type": "message", "id": id.clone().unwrap_or_else(|| new_id("msg_")),
                "role": "assistant", "content": [], "status": "in_progress",
            });
            if let Some(phase) = phase {
                opening["phase"] = json!(phase);
            }
            let inside = streamed(pieces, &part, "content_index", TEXT_EVENTS);
            let finished = json!({"status": "completed", "content": [part]});
            Item { opening, inside, finished, encrypted: false }
        }
        Part::Call(call) => {
            let opening = json!({
                "type": "function_call", "id": new_id("fc_"),
                "call_id": call.id.clone().unwrap_or_else(|| new_id("call_")),
                "name": call.name, "arguments": "", "status": "in_progress",
            });
            let delta = |piece| ("function_call_arguments.delta", json!({"delta": piece}));
            let mut inside = Vec::from(halves(&call.arguments).map(delta));
            inside.push(("function_call_arguments.done", json!({"arguments": call.arguments})));
            let finished = json!({"status": "completed", "arguments": call.arguments});
            Item { opening, inside, finished, encrypted: false }
        }
        Part::Item(item) => Item { opening: item.clone(), ..Item::default() },
        Part::Block(_) => return None,
    })
}

fn streamed(pieces: &[String], part: &Value, index: &str, names: [&'static str; 4]) -> Vec<Inner> {
    let empty = with(part.clone(), json!({"text": ""}));
    let mut inside = vec![(names[0], json!({index: 0, "part": empty}))];
    inside.extend(pieces.iter().map(|piece| (names[1], json!({index: 0, "delta": piece}))));
    inside.push((names[2], json!({index: 0, "text": part["text"]})));
    inside.push((names[3], json!({index: 0, "part": part})));
    inside
}
