//! OpenAI Responses. The provider stores nothing, so reasoning travels encrypted.

use serde_json::{Value, json};
use tackroom_plugin_api::{Media, Message, Role, ThinkingLevel, Usage};

use super::{Answer, Call, Decoder, Draft, Request, Stop, list, replayed, state, text};
use crate::builtin::fault::Fault;

const STATE: &str = "responses";
/// The lowest output limit that the API accepts.
const MIN_OUTPUT: u64 = 16;

pub(super) fn encode(request: &Request<'_>) -> Value {
    let mut input = Vec::new();
    for message in &request.messages {
        match message.role {
            Role::User => {
                input.push(json!({"type": "message", "role": "user", "content": parts(message)}));
            }
            Role::Assistant => assistant(message, &mut input),
            Role::Tool => input.push(json!({
                "type": "function_call_output",
                "call_id": message.tool_call_id,
                "output": if message.images.is_empty() { json!(message.text) } else { parts(message) },
            })),
        }
    }
    // A strict schema would make every optional argument required.
    let tools = request.tools.iter().map(|tool| {
        json!({
            "type": "function", "name": tool.name, "description": tool.description,
            "parameters": tool.input_schema, "strict": false,
        })
    });
    let mut body = json!({
        "model": request.attempt.model,
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "instructions": request.system,
        "max_output_tokens": request.max_tokens().map(|limit| limit.max(MIN_OUTPUT)),
        "reasoning": request.thinking.map(|level| match level {
            ThinkingLevel::Off => json!({"effort": request.effort()}),
            _ => json!({"effort": request.effort(), "summary": "auto"}),
        }),
        "temperature": request.sampling.temperature,
        "top_p": request.sampling.top_p,
        "prompt_cache_key": request.cache_key(),
    });
    body["tools"] = tools.collect();
    body["input"] = input.into();
    body
}

fn parts(message: &Message) -> Value {
    let image = |url| json!({"type": "input_image", "image_url": url, "detail": "auto"});
    let text = Some(&message.text).filter(|text| !text.is_empty());
    let text = text.map(|text| json!({"type": "input_text", "text": text}));
    text.into_iter().chain(message.images.iter().map(Media::to_data_url).map(image)).collect()
}

/// The API pairs a reasoning item with the items after it by their ids, so those go back with it
/// and never without it.
fn assistant(message: &Message, input: &mut Vec<Value>) {
    let state = state(message, STATE);
    let reasoning = list(&state["reasoning"]);
    let identify = |mut item: Value, id: &Value| {
        if id.is_string() && !reasoning.is_empty() {
            item["id"] = id.clone();
        }
        item
    };
    input.extend_from_slice(reasoning);
    if !message.text.trim().is_empty() {
        let mut item = json!({
            "type": "message", "role": "assistant", "status": "completed",
            "content": [{"type": "output_text", "text": message.text, "annotations": []}],
        });
        if state["phase"].is_string() {
            item["phase"] = state["phase"].clone();
        }
        input.push(identify(item, &state["message"]));
    }
    input.extend(message.tool_calls.iter().enumerate().map(|(position, call)| {
        let (name, args) = replayed(call);
        let item = json!({
            "type": "function_call", "call_id": call.id, "name": name, "arguments": args.to_string(),
        });
        identify(item, &state["calls"][position])
    }));
}

#[derive(Default)]
pub(super) struct Stream {
    reasoning: Vec<Value>,
    message_id: Value,
    phase: Value,
    /// Whether the open message's text has come as deltas.
    streamed: bool,
    /// How many calls are done.
    closed: usize,
    any_item_done: bool,
}

impl Decoder for Stream {
    fn event(&mut self, event: &Value, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let (index, delta) = (event["output_index"].as_u64(), text(&event["delta"]));
        let (item, response) = (&event["item"], &event["response"]);
        match text(&event["type"]).strip_prefix("response.").unwrap_or_default() {
            "output_text.delta" | "refusal.delta" => self.text(draft, delta),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => draft.reasoning(delta),
            "reasoning_summary_part.added" if event["summary_index"] != 0 => {
                draft.reasoning("\n\n");
            }
            "function_call_arguments.delta" => {
                draft.count(delta);
                if let Some(call) = draft.call_at(index) {
                    call.arguments.push_str(delta);
                }
            }
            "output_item.added" => {
                draft.count(text(&item["type"]));
                if item["type"] == "function_call" {
                    draft.answer.calls.push(call(index, item));
                }
            }
            "output_item.done" => {
                self.any_item_done = true;
                self.item(draft, index, item);
            }
            ending @ ("completed" | "incomplete" | "failed") => {
                draft.answer.usage = usage(&response["usage"]);
                if ending == "failed" {
                    return Err(Fault::streamed(&response["error"]));
                }
                for (index, item) in (0..).zip(list(&response["output"])) {
                    if !self.any_item_done {
                        self.item(draft, Some(index), item);
                    }
                }
                draft.done = true;
                draft.answer.stop = Some(match text(&response["incomplete_details"]["reason"]) {
                    "content_filter" => Stop::Filtered,
                    "" if ending == "completed" => Stop::Finished,
                    _ => Stop::OutOfTokens,
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, answer: &mut Answer) {
        let Self { reasoning, message_id, phase, .. } = self;
        let calls: Vec<_> = answer.calls.iter().map(|call| &call.state).collect();
        answer.state = (!reasoning.is_empty() || phase.is_string()).then(|| {
            json!({STATE: {
                "reasoning": reasoning, "message": message_id, "phase": phase, "calls": calls,
            }})
        });
    }
}

impl Stream {
    fn text(&mut self, draft: &mut Draft<'_>, piece: &str) {
        if !piece.is_empty() {
            if !std::mem::replace(&mut self.streamed, true) && !draft.answer.text.is_empty() {
                draft.text("\n\n");
            }
            draft.text(piece);
        }
    }

    fn item(&mut self, draft: &mut Draft<'_>, index: Option<u64>, item: &Value) {
        match text(&item["type"]) {
            "message" => {
                if !self.streamed {
                    let parts = list(&item["content"]).iter();
                    parts.for_each(|part| self.text(draft, text(&part["text"])));
                }
                self.streamed = false;
                self.phase = item["phase"].clone();
                if self.message_id.is_null() {
                    self.message_id = item["id"].clone();
                }
            }
            "function_call" => {
                let mut done = call(index, item);
                let open = &mut draft.answer.calls[self.closed..];
                let same = |call: &Call| call.index == index && call.state == done.state;
                match open.iter().position(same).or((open.len() == 1).then_some(0)) {
                    Some(at) => {
                        if done.arguments.is_empty() {
                            done.arguments = std::mem::take(&mut open[at].arguments);
                        }
                        open[at] = done;
                        self.closed += usize::from(at == 0);
                    }
                    None => {
                        self.closed += usize::from(open.is_empty());
                        draft.count(&done.arguments);
                        draft.answer.calls.push(done);
                    }
                }
            }
            // An item with nothing but its id refers to what the provider was told not to store.
            "reasoning"
                if item["encrypted_content"].is_string() || item["content"][0].is_object() =>
            {
                draft.count(&item.to_string());
                self.reasoning.push(item.clone());
            }
            _ => {}
        }
    }
}

fn call(index: Option<u64>, item: &Value) -> Call {
    let field = |name: &str| text(&item[name]).to_owned();
    let (id, name, arguments) = (field("call_id"), field("name"), field("arguments"));
    Call { index, id, name, arguments, state: item["id"].clone() }
}

fn usage(usage: &Value) -> Option<Usage> {
    Some(Usage {
        input_tokens: usage["input_tokens"].as_u64()?,
        cached_input_tokens: usage["input_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0),
        output_tokens: usage["output_tokens"].as_u64().unwrap_or(0),
    })
}
