//! A reply as the events of Messages.

use serde_json::{Value, json};

use super::super::Request;
use super::super::reply::{Part, Reply, Usage, halves};
use super::super::rules::{Claude, History};
use super::super::signatures::{Signatures, Signed};
use super::{PAUSE, has_calls, new_id};

/// The events up to the last block, and those that end the reply.
pub(super) fn events(
    reply: &Reply,
    request: &Request,
    signatures: &mut Signatures,
) -> (Vec<Value>, Vec<Value>) {
    let id = new_id("msg_");
    let mut message = json!({
        "id": id, "type": "message", "role": "assistant", "content": [],
        "model": request.model(), "stop_reason": null, "stop_sequence": null,
    });
    let stop = match reply {
        Reply { out_of_tokens: true, .. } => "max_tokens",
        _ if has_calls(reply) => "tool_use",
        _ => "end_turn",
    };
    let mut last =
        json!({"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": null}});
    if !reply.no_usage {
        let Usage { input, cached, written, output, reasoning } = reply.usage;
        message["usage"] = json!({
            "input_tokens": input - cached - written, "output_tokens": 1,
            "cache_read_input_tokens": cached, "cache_creation_input_tokens": written,
        });
        last["usage"] = json!({"output_tokens": output, "output_tokens_details": {"thinking_tokens": reasoning}});
    }
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (block, deltas)) in blocks(reply, request, &id, signatures).into_iter().enumerate()
    {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.extend(deltas.into_iter().map(|delta| match delta {
            PAUSE => PAUSE,
            _ => json!({"type": "content_block_delta", "index": index, "delta": delta}),
        }));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    (events, vec![last, json!({"type": "message_stop"})])
}

/// Each block as it starts, with its deltas.
fn blocks(
    reply: &Reply,
    request: &Request,
    id: &str,
    signatures: &mut Signatures,
) -> Vec<(Value, Vec<Value>)> {
    let (claude, thinking) = (Claude::of(request.model()), &request.body["thinking"]);
    let is_thinking = |part: &Part| matches!(part, Part::Thinking { .. } | Part::Redacted);
    let scripted = reply.parts.iter().any(is_thinking);
    let unasked = (!scripted && !reply.parts.is_empty())
        && claude.is_some_and(|claude| claude.always_signs(thinking));
    let unasked = unasked.then_some(Part::Thinking { pieces: Vec::new(), gate: None });
    let hidden = claude.is_some_and(|claude| claude.hides_thinking(thinking));
    // Reading the history costs time, and only a signature needs it.
    let mut history = match scripted || unasked.is_some() {
        true => History::read(request, signatures).unwrap_or_default(),
        false => History::default(),
    };

    let mut blocks = Vec::new();
    for part in unasked.iter().chain(&reply.parts) {
        let mut sign = |text| {
            let (model, place) = (request.model().to_owned(), history.place());
            let signature =
                signatures.sign(Signed { model, text, id: id.into(), place, next: None });
            history.add_thinking(&signature);
            signature
        };
        blocks.push(match part {
            Part::Thinking { pieces, gate } => {
                let shown = if hidden { &[] } else { &pieces[..] };
                let delta = |piece| json!({"type": "thinking_delta", "thinking": piece});
                let mut deltas: Vec<_> = shown.iter().map(delta).collect();
                deltas.extend(gate.as_ref().map(|_| PAUSE));
                deltas.push(json!({"type": "signature_delta", "signature": sign(shown.concat())}));
                (json!({"type": "thinking", "thinking": "", "signature": ""}), deltas)
            }
            Part::Redacted => {
                (json!({"type": "redacted_thinking", "data": sign(String::new())}), Vec::new())
            }
            Part::Text { pieces, .. } => {
                history.add("assistant", &json!({"type": "text", "text": pieces.concat()}));
                let deltas = pieces.iter().map(|piece| json!({"type": "text_delta", "text": piece}));
                (json!({"type": "text", "text": ""}), deltas.collect())
            }
            Part::Call(call) => {
                let id = call.id.clone().unwrap_or_else(|| new_id("toolu_"));
                let block =
                    |input| json!({"type": "tool_use", "id": id, "name": call.name, "input": input});
                let input = serde_json::from_str(&call.arguments).unwrap_or(json!({}));
                history.add("assistant", &block(input));
                let delta = |piece| json!({"type": "input_json_delta", "partial_json": piece});
                (block(json!({})), halves(&call.arguments).map(delta).into())
            }
            Part::Block(block) => {
                history.add("assistant", block);
                (block.clone(), Vec::new())
            }
            Part::Item(_) => continue,
        });
    }
    blocks
}
