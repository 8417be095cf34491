//! A reply as chunks of Chat Completions, in each vendor's dialect.

use serde_json::{Value, json};

use super::super::reply::{Call, Part, Reply, Usage, halves};
use super::super::signatures::{Signatures, Signed};
use super::super::{Request, Vendor};
use super::{PAUSE, has_calls, new_id, next_number, with};

/// The chunks up to the last delta, and those that end the reply.
pub(super) fn events(
    reply: &Reply,
    request: &Request,
    vendor: Vendor,
    signatures: &mut Signatures,
) -> (Vec<Value>, Vec<Value>) {
    let head = json!({
        "id": new_id("chatcmpl_"), "object": "chat.completion.chunk", "created": 0,
        "model": request.model(), "choices": [],
    });
    let chunk = |delta: Value, finish: Option<&str>| match delta {
        PAUSE => PAUSE,
        _ => {
            let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
            with(head.clone(), json!({"choices": [choice]}))
        }
    };
    let finish = match reply {
        Reply { out_of_tokens: true, .. } => "length",
        _ if has_calls(reply) && vendor != Vendor::Gemini => "tool_calls",
        _ => "stop",
    };
    let mut ending = vec![chunk(json!({}), Some(finish))];
    if !reply.no_usage {
        let usage = usage(reply.usage, request, vendor);
        match vendor {
            Vendor::Groq => ending[0]["x_groq"] = json!({"id": new_id("req_"), "usage": usage}),
            Vendor::Mistral | Vendor::DeepSeek => ending[0]["usage"] = usage,
            _ if vendor == Vendor::OpenRouter
                || request.body["stream_options"]["include_usage"] == true =>
            {
                ending.push(with(head.clone(), json!({"usage": usage})));
            }
            _ => {}
        }
    }
    ending.push(json!("[DONE]"));
    let deltas = deltas(reply, vendor, signatures);
    (deltas.into_iter().map(|delta| chunk(delta, None)).collect(), ending)
}

fn deltas(reply: &Reply, vendor: Vendor, signatures: &mut Signatures) -> Vec<Value> {
    let mut sign = |text| signatures.sign(Signed { text, ..Signed::default() });
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    let (mut calls, mut thoughts) = (0, 0);
    for part in &reply.parts {
        let detail = |fields| {
            let detail = json!({"format": "anthropic-claude-v1", "index": thoughts});
            json!({"reasoning_details": [with(fields, detail)]})
        };
        match part {
            Part::Text { pieces, .. } => {
                deltas.extend(pieces.iter().map(|piece| json!({"content": piece})));
            }
            Part::Thinking { pieces, gate } => {
                deltas.extend(pieces.iter().map(|piece| match vendor {
                    Vendor::OpenRouter => with(
                        json!({"content": "", "reasoning": piece}),
                        detail(json!({"type": "reasoning.text", "text": piece})),
                    ),
                    Vendor::Mistral => json!({"content": [
                        {"type": "thinking", "thinking": [{"type": "text", "text": piece}]},
                    ]}),
                    Vendor::Groq => json!({"reasoning": piece}),
                    _ => json!({"reasoning_content": piece}),
                }));
                deltas.extend(gate.as_ref().map(|_| PAUSE));
                if vendor == Vendor::OpenRouter {
                    let signature = sign(pieces.concat());
                    deltas.push(detail(json!({"type": "reasoning.text", "signature": signature})));
                }
                thoughts += 1;
            }
            Part::Redacted if vendor == Vendor::OpenRouter => {
                let data = sign(String::new());
                deltas.push(detail(json!({"type": "reasoning.encrypted", "data": data})));
                thoughts += 1;
            }
            Part::Call(call) => {
                let mut fragments = fragments(call, calls, vendor);
                if vendor == Vendor::Gemini && calls == 0 {
                    let google = json!({"thought_signature": sign(String::new())});
                    fragments[0]["extra_content"] = json!({"google": google});
                }
                deltas.extend(fragments.into_iter().map(|call| json!({"tool_calls": [call]})));
                calls += 1;
            }
            Part::Redacted | Part::Item(_) | Part::Block(_) => {}
        }
    }
    deltas
}

fn fragments(call: &Call, index: usize, vendor: Vendor) -> Vec<Value> {
    let id = call.id.clone().unwrap_or_else(|| match vendor {
        Vendor::Mistral => format!("c{:08}", next_number()),
        _ => new_id("call_"),
    });
    let opening = |arguments: &str| json!({"id": id, "type": "function", "function": {"name": call.name, "arguments": arguments}});
    let indexed = |fragment| with(json!({"index": index}), fragment);
    match vendor {
        Vendor::Gemini => vec![opening(&call.arguments)],
        Vendor::Mistral | Vendor::Groq | Vendor::Xai => vec![indexed(opening(&call.arguments))],
        _ => {
            let rest = halves(&call.arguments).map(|it| json!({"function": {"arguments": it}}));
            [opening("")].into_iter().chain(rest).map(indexed).collect()
        }
    }
}

fn usage(mut usage: Usage, request: &Request, vendor: Vendor) -> Value {
    let needs_marks = vendor == Vendor::OpenRouter && request.model().contains("claude");
    if needs_marks && !request.mentions(r#""cache_control":"#) {
        (usage.cached, usage.written) = (0, 0);
    }
    let Usage { input, cached, written, output, reasoning } = usage;
    let counts = json!({
        "prompt_tokens": input,
        "completion_tokens": if vendor == Vendor::Xai { output - reasoning } else { output },
        "total_tokens": input + output,
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    });
    let cache = match vendor {
        Vendor::DeepSeek => {
            json!({"prompt_cache_hit_tokens": cached, "prompt_cache_miss_tokens": input - cached})
        }
        _ => {
            json!({"prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written}})
        }
    };
    with(counts, cache)
}
