//! OpenAI Chat Completions, which many other servers imitate.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tackroom_plugin_api::{FailureKind, Media, Message, Role, Usage};

use super::{
    Answer, CachedTokens, Call, Decoder, Draft, Field, Request, Stop, call_for_replay, decode,
    stored_state,
};
use crate::builtin::fault::Fault;

const STATE_KEY: &str = "chat";
const CONTENT_FIELD: &str = "delta.content";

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
    let state: State = stored_state(message, STATE_KEY);
    let mut wire = json!(state.message.unwrap_or_default());
    wire["role"] = "assistant".into();
    wire["content"] = Some(message.text.as_str()).filter(|text| !text.is_empty()).into();
    let calls = message.tool_calls.iter().enumerate().map(|(position, call)| {
        let (name, args) = call_for_replay(call);
        let function = json!({"name": name, "arguments": args.to_string()});
        let mut wire = json!({"id": call.id, "type": "function", "function": function});
        if let Some(extra @ Value::Object(_)) = state.calls.get(position) {
            wire["extra_content"] = extra.clone();
        }
        wire
    });
    if !message.tool_calls.is_empty() {
        wire["tool_calls"] = calls.collect();
    }
    wire
}

/// What goes back to the model with an assistant message.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    message: Option<Reasoning>,
    /// The `extra_content` of each call, or null.
    calls: Vec<Value>,
}

/// A message's reasoning, under the names that the server gave it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Reasoning {
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasoning_details: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    choices: Field<Vec<Field<Choice>>>,
    usage: Field<TokenCounts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    delta: Field<Delta>,
    finish_reason: Field<String>,
    error: Field<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    /// Some servers send a list of parts instead, each with a `text`.
    content: Field<String>,
    refusal: Field<String>,
    reasoning_content: Field<String>,
    reasoning: Field<String>,
    reasoning_details: Field<Vec<Value>>,
    tool_calls: Field<Vec<Field<CallFragment>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CallFragment {
    index: Field<u64>,
    id: Field<String>,
    function: Field<Function>,
    extra_content: Field<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Function {
    name: Field<String>,
    /// A piece of JSON text. Some servers send the whole object instead.
    arguments: Field<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenCounts {
    prompt_tokens: Field<u64>,
    prompt_tokens_details: Field<CachedTokens>,
    prompt_cache_hit_tokens: Field<u64>,
    completion_tokens: Field<u64>,
}

impl TokenCounts {
    fn into_usage(self) -> Option<Usage> {
        let cached = self.prompt_tokens_details.known().map(|details| details.cached_tokens);
        Some(Usage {
            input_tokens: self.prompt_tokens.known()?,
            cached_input_tokens: cached.or(self.prompt_cache_hit_tokens.known()).unwrap_or(0),
            output_tokens: self.completion_tokens.known().unwrap_or(0),
            ..Usage::default()
        })
    }
}

#[derive(Default)]
pub(super) struct Stream {
    reasoning: Option<Reasoning>,
}

impl Decoder for Stream {
    fn event(&mut self, event: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let Chunk { choices, usage } = decode(event)?;
        draft.answer.usage = usage.known().and_then(TokenCounts::into_usage).or(draft.answer.usage);
        let Some(choice) = choices.items().next() else { return Ok(()) };
        self.delta(choice.delta.known().unwrap_or_default(), draft);
        draft.answer.stop = match choice.finish_reason.non_empty() {
            None => draft.answer.stop,
            Some("length") => Some(Stop::OutOfTokens),
            Some("content_filter") => Some(Stop::Filtered),
            Some("error") => {
                return Err(match choice.error.known() {
                    Some(error) => Fault::streamed(&json!({"error": error})),
                    None => Fault::new(FailureKind::ModelError, "ended with an error"),
                });
            }
            Some(_) => Some(Stop::Finished),
        };
        Ok(())
    }

    fn finish(&mut self, answer: &mut Answer) {
        // Some servers name a call once more after its last argument.
        answer.calls.dedup_by(|next, call| {
            next.arguments.is_empty()
                && (next.index, &next.id, &next.name) == (call.index, &call.id, &call.name)
        });
        // A reply that consists of calls or of a refusal needs no content.
        if !answer.calls.is_empty() || !answer.text.is_empty() {
            answer.content_fields.remove(CONTENT_FIELD);
        }
        // Servers want reasoning back on a message with calls, and some refuse it on any other.
        let calls: Vec<_> = answer.calls.iter().map(|call| call.state.clone()).collect();
        if calls.iter().any(|state| state.is_object() || self.reasoning.is_some()) {
            answer.state =
                Some(json!({STATE_KEY: State { message: self.reasoning.take(), calls }}));
        }
    }
}

impl Stream {
    fn delta(&mut self, delta: Delta, draft: &mut Draft<'_>) {
        if let Some(piece) = delta.reasoning_content.non_empty() {
            draft.reasoning(piece);
            self.reasoning.get_or_insert_default().reasoning_content += piece;
        } else if let Some(piece) = delta.reasoning.non_empty() {
            draft.reasoning(piece);
            self.reasoning.get_or_insert_default().reasoning += piece;
        }
        for detail in delta.reasoning_details.known().into_iter().flatten() {
            draft.count_json(&detail);
            self.reasoning.get_or_insert_default().reasoning_details.push(detail);
        }
        let content = match delta.content {
            Field::Other(Value::Array(parts)) => {
                Field::Known(parts.iter().filter_map(|part| part["text"].as_str()).collect())
            }
            text => text,
        };
        let text = draft.content(CONTENT_FIELD, content);
        draft.text(&text);
        delta.refusal.get().into_iter().for_each(|refusal| draft.text(refusal));
        delta.tool_calls.items().for_each(|fragment| add_fragment(draft, fragment));
    }
}

/// Adds a fragment to the call that it continues, or starts a new call. Servers omit or repeat
/// indices, ids and names, so none of those alone identifies a call.
fn add_fragment(draft: &mut Draft<'_>, fragment: CallFragment) {
    let Function { name, arguments } = fragment.function.known().unwrap_or_default();
    let (index, id) = (fragment.index.known(), fragment.id.non_empty().unwrap_or_default());
    let name = &*draft.content("function.name", name);
    let arguments = match arguments {
        Field::Other(whole @ Value::Object(_)) => Field::Known(whole.to_string()),
        piece => piece,
    };
    let arguments = draft.content("function.arguments", arguments);
    draft.count(arguments.len());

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
    if let Some(extra) = fragment.extra_content.known() {
        call.state = extra.into();
    }
    if call.name.is_empty() {
        call.name = name.to_owned();
        draft.count(name.len());
    }
}

fn is_complete(arguments: &str) -> bool {
    arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(arguments).is_ok()
}
