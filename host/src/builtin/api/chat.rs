//! OpenAI Chat Completions, as OpenAI and the many servers that imitate it speak it.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tackroom_plugin_api::{FailureKind, Media, Message, Role, Usage};

use super::{Answer, Call, Decoder, Draft, Request, Stop, append, list, replayed, state, text};
use crate::builtin::fault::Fault;

const STATE: &str = "chat";

pub(super) fn encode(request: &Request<'_>) -> Value {
    let Request { attempt, sampling, .. } = request;
    let mut messages = vec![json!({"role": "system", "content": request.system})];
    for group in request.messages.chunk_by(|a, b| (a.role, b.role) == (Role::Tool, Role::Tool)) {
        messages.extend(group.iter().map(|message| match message.role {
            Role::User => user(&message.text, message.images.iter()),
            Role::Assistant => assistant(message),
            Role::Tool => {
                json!({"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text})
            }
        }));
        // A tool message cannot hold images, and nothing may come between a round's results.
        let mut images = group.iter().flat_map(|message| &message.images).peekable();
        if group[0].role == Role::Tool && images.peek().is_some() {
            messages.push(user("[The images from the tool results above]", images));
        }
    }
    let tools = request.tools.iter().map(|tool| {
        json!({"type": "function", "function": {
            "name": tool.name, "description": tool.description, "parameters": tool.input_schema,
        }})
    });
    let official = attempt.provider == "openai" && !attempt.endpoint.custom;
    let limit = if official { "max_completion_tokens" } else { "max_tokens" };
    let mut body = json!({
        "model": attempt.model,
        "stream": true,
        "stream_options": {"include_usage": true},
        limit: request.max_tokens(),
        "reasoning_effort": request.effort(),
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "frequency_penalty": sampling.frequency_penalty,
        "presence_penalty": sampling.presence_penalty,
        "seed": sampling.seed,
        "stop": sampling.stop,
        "prompt_cache_key": official.then(|| request.cache_key()),
    });
    body["tools"] = tools.collect();
    body["messages"] = messages.into();
    body
}

fn user<'a>(text: &str, images: impl Iterator<Item = &'a Media>) -> Value {
    let image =
        |file: &Media| json!({"type": "image_url", "image_url": {"url": file.to_data_url()}});
    let mut parts: Vec<_> = images.map(image).collect();
    let mut message = json!({"role": "user", "content": text});
    if !parts.is_empty() {
        if !text.is_empty() {
            parts.insert(0, json!({"type": "text", "text": text}));
        }
        message["content"] = parts.into();
    }
    message
}

fn assistant(message: &Message) -> Value {
    let state = state(message, STATE);
    let mut wire = Value::Object(state["message"].as_object().cloned().unwrap_or_default());
    wire["role"] = "assistant".into();
    wire["content"] = Some(message.text.as_str()).filter(|text| !text.is_empty()).into();
    let calls = message.tool_calls.iter().enumerate().map(|(position, call)| {
        let (name, args) = replayed(call);
        let function = json!({"name": name, "arguments": args.to_string()});
        let mut wire = json!({"id": call.id, "type": "function", "function": function});
        if let extra @ Value::Object(_) = &state["calls"][position] {
            wire["extra_content"] = extra.clone();
        }
        wire
    });
    if !message.tool_calls.is_empty() {
        wire["tool_calls"] = calls.collect();
    }
    wire
}

#[derive(Default)]
pub(super) struct Stream {
    /// The reasoning, under the names that the server gave it.
    reasoning: Value,
    details: Vec<Value>,
}

impl Decoder for Stream {
    fn event(&mut self, event: &Value, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let usage = &event["usage"];
        if let Some(input_tokens) = usage["prompt_tokens"].as_u64() {
            let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64();
            let cached = cached.or(usage["prompt_cache_hit_tokens"].as_u64());
            draft.answer.usage = Some(Usage {
                input_tokens,
                cached_input_tokens: cached.unwrap_or(0),
                output_tokens: usage["completion_tokens"].as_u64().unwrap_or(0),
            });
        }
        let choice = &event["choices"][0];
        let delta = &choice["delta"];
        let mut thoughts = ["reasoning_content", "reasoning"].into_iter();
        if let Some(field) = thoughts.find(|field| !text(&delta[field]).is_empty()) {
            draft.reasoning(text(&delta[field]));
            append(&mut self.reasoning, field, text(&delta[field]));
        }
        for detail in list(&delta["reasoning_details"]) {
            draft.count(&detail.to_string());
            self.details.push(detail.clone());
        }
        draft.text(text(&delta["content"]));
        list(&delta["content"]).iter().for_each(|part| draft.text(text(&part["text"])));
        draft.text(text(&delta["refusal"]));
        list(&delta["tool_calls"]).iter().for_each(|fragment| add_fragment(draft, fragment));

        draft.answer.stop = match text(&choice["finish_reason"]) {
            "" => draft.answer.stop,
            "length" => Some(Stop::OutOfTokens),
            "content_filter" => Some(Stop::Filtered),
            "error" if choice["error"].is_object() => return Err(Fault::streamed(choice)),
            "error" => return Err(Fault::new(FailureKind::ModelError, "ended with an error")),
            _ => Some(Stop::Finished),
        };
        Ok(())
    }

    fn finish(&mut self, answer: &mut Answer) {
        // Some servers name a call once more after its last argument.
        answer.calls.dedup_by(|next, call| {
            next.arguments.is_empty()
                && (next.index, &next.id, &next.name) == (call.index, &call.id, &call.name)
        });
        if !self.details.is_empty() {
            self.reasoning["reasoning_details"] = std::mem::take(&mut self.details).into();
        }
        let calls: Vec<_> = answer.calls.iter().map(|call| &call.state).collect();
        // Servers want reasoning back with its calls, and some refuse it on other messages.
        if calls.iter().any(|state| !state.is_null() || !self.reasoning.is_null()) {
            answer.state = Some(json!({STATE: {"message": self.reasoning, "calls": calls}}));
        }
    }
}

/// Servers leave out or repeat indices, ids and names, so none of them alone tells calls apart.
fn add_fragment(draft: &mut Draft<'_>, fragment: &Value) {
    let (index, id) = (fragment["index"].as_u64(), text(&fragment["id"]));
    let name = text(&fragment["function"]["name"]);
    let arguments = match &fragment["function"]["arguments"] {
        whole @ Value::Object(_) => whole.to_string(),
        piece => text(piece).to_owned(),
    };
    draft.count(&arguments);

    let calls = &mut draft.answer.calls;
    let in_place = |call: &Call| index.is_none() || call.index.is_none() || call.index == index;
    let by_id = calls.iter().rposition(|call| in_place(call) && !id.is_empty() && call.id == id);
    let continued = by_id.or_else(|| calls.iter().rposition(in_place)).filter(|&at| {
        let call = &calls[at];
        let other_id = !id.is_empty() && !call.id.is_empty() && call.id != id;
        match (name, call.name.as_str()) {
            ("", _) => !(other_id && is_complete(&call.arguments)),
            (_, "") => !other_id,
            _ => !other_id && name == call.name && !is_complete(&call.arguments),
        }
    });
    if continued.is_none() && [id, name, &arguments] == [""; 3] {
        return;
    }
    let at = continued.unwrap_or_else(|| {
        calls.push(Call { index, ..Call::default() });
        calls.len() - 1
    });
    let call = &mut calls[at];
    call.arguments.push_str(&arguments);
    if call.id.is_empty() {
        call.id = id.to_owned();
    }
    if let extra @ Value::Object(_) = &fragment["extra_content"] {
        call.state = extra.clone();
    }
    if call.name.is_empty() {
        call.name = name.to_owned();
        draft.count(name);
    }
}

fn is_complete(arguments: &str) -> bool {
    arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(arguments).is_ok()
}
