//! Reads a reply of Chat Completions.

use std::mem;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use tackroom_plugin_api::{FailureKind, Usage};

use super::pieces;
use crate::builtin::api::{
    Answer, Call, Decoder, Draft, Field, Stop, Thinking, TokenDetails, UnknownFields, decode,
};
use crate::builtin::fault::Fault;

const CONTENT_FIELD: &str = "delta.content";
/// Servers give reasoning many names. A field whose name has one of these words is streamed.
const REASONING_WORDS: [&str; 3] = ["reason", "think", "thought"];
/// Reasoning under a name with one of these words is not for people.
const OPAQUE_WORDS: [&str; 3] = ["signature", "opaque", "encrypted"];
/// These fields of a delta describe the stream or the answer, and are no part of a request.
const OUTPUT_ONLY_FIELDS: [&str; 8] = [
    "role",
    "index",
    "channel",
    "logprobs",
    "token_id",
    "token_ids",
    "annotations",
    "executed_tools",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    choices: Field<Vec<Field<Choice>>>,
    usage: Field<TokenCounts>,
    x_groq: Field<Extension>,
}

#[derive(Deserialize)]
struct Extension {
    usage: TokenCounts,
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
    /// Some servers send a list of parts instead, with text or with reasoning.
    content: Field<String>,
    refusal: Field<String>,
    tool_calls: Field<Vec<Field<CallFragment>>>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CallFragment {
    index: Field<u64>,
    id: Field<String>,
    #[serde(rename = "type")]
    _type: Field<String>,
    function: Field<Function>,
    #[serde(flatten)]
    unknown: UnknownFields,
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
    prompt_tokens_details: Field<TokenDetails>,
    prompt_cache_hit_tokens: Field<u64>,
    completion_tokens: Field<u64>,
    completion_tokens_details: Field<TokenDetails>,
    total_tokens: Field<u64>,
}

impl TokenCounts {
    fn into_usage(self) -> Option<Usage> {
        let input_tokens = self.prompt_tokens.known()?;
        let input = self.prompt_tokens_details.known().unwrap_or_default();
        let output = self.completion_tokens_details.known().unwrap_or_default();
        let completion = self.completion_tokens.known().unwrap_or(0);
        // Some servers count reasoning in the total, and not in the completion.
        let rest = self.total_tokens.known().unwrap_or(0).saturating_sub(input_tokens);
        Some(Usage {
            input_tokens,
            cached_input_tokens: input
                .cached_tokens
                .known()
                .or(self.prompt_cache_hit_tokens.known())
                .unwrap_or(0),
            cache_write_tokens: input.cache_write_tokens.known().unwrap_or(0),
            output_tokens: completion.max(rest),
            reasoning_tokens: output
                .reasoning_tokens
                .known()
                .unwrap_or(rest.saturating_sub(completion)),
        })
    }
}

#[derive(Default)]
pub(in crate::builtin::api) struct Stream {
    /// The content, if some of it came as parts other than text. Otherwise this is empty.
    content: Vec<Value>,
    /// The message's other fields, such as its reasoning.
    unknown: UnknownFields,
}

impl Decoder for Stream {
    fn event(&mut self, event: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let Chunk { choices, usage, x_groq } = decode(event)?;
        let usage = usage.known().or(x_groq.known().map(|extension| extension.usage));
        draft.answer.usage = usage.and_then(TokenCounts::into_usage).or(draft.answer.usage);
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
        let content = match (&self.content[..], answer.text.as_str()) {
            ([], "") => Value::Null,
            ([], text) => text.into(),
            _ => mem::take(&mut self.content).into(),
        };
        let mut message =
            Map::from_iter([("role".into(), "assistant".into()), ("content".into(), content)]);
        message.append(&mut self.unknown);
        let calls = answer.calls.iter_mut().map(|call| {
            let function = json!({"name": call.name, "arguments": call.arguments});
            let known = [
                ("id", call.id.as_str().into()),
                ("type", "function".into()),
                ("function", function),
            ];
            let known = known.map(|(name, value)| (name.to_owned(), value));
            Value::from_iter(known.into_iter().chain(mem::take(&mut call.unknown)))
        });
        let calls: Vec<_> = calls.collect();
        if !calls.is_empty() {
            message.insert("tool_calls".into(), calls.into());
        }
        answer.parts = vec![message.into()];
    }
}

impl Stream {
    fn delta(&mut self, delta: Delta, draft: &mut Draft<'_>) {
        let mut has_shown_reasoning = false;
        for (name, piece) in delta.unknown {
            if piece.is_null() || OUTPUT_ONLY_FIELDS.contains(&name.as_str()) {
                continue;
            }
            if !REASONING_WORDS.iter().any(|word| name.contains(word)) {
                draft.count(set(&mut self.unknown, name, piece));
                continue;
            }
            // A server may send the same reasoning under several names.
            let is_readable =
                !has_shown_reasoning && !OPAQUE_WORDS.iter().any(|it| name.contains(it));
            match pieces::text(&piece) {
                text if is_readable && !text.is_empty() => {
                    has_shown_reasoning = true;
                    draft.reasoning(&text);
                }
                text if text.is_empty() && piece != "" && piece != json!([]) => {
                    draft.count_json(&piece)
                }
                text => draft.count(text.len()),
            }
            match (self.unknown.entry(name).or_insert(Value::Null), piece) {
                (Value::String(whole), Value::String(piece)) => whole.push_str(&piece),
                (Value::Array(list), Value::Array(more)) => {
                    more.into_iter().for_each(|piece| pieces::add(list, piece));
                }
                (whole, Value::Array(list)) => *whole = pieces::joined(list).into(),
                (whole, piece) => *whole = piece,
            }
        }
        match delta.content {
            Field::Other(Value::Array(parts)) => {
                draft.content(CONTENT_FIELD, Field::Known(()));
                parts.into_iter().for_each(|part| self.part(part, draft));
            }
            text => {
                let text = draft.content(CONTENT_FIELD, text);
                self.text(&text, draft);
            }
        }
        delta.refusal.get().into_iter().for_each(|refusal| self.text(refusal, draft));
        delta.tool_calls.items().for_each(|fragment| add_fragment(draft, fragment));
    }

    fn text(&mut self, piece: &str, draft: &mut Draft<'_>) {
        if !self.content.is_empty() && !piece.is_empty() {
            pieces::add(&mut self.content, json!({"type": "text", "text": piece}));
        }
        draft.text(piece);
    }

    fn part(&mut self, part: Value, draft: &mut Draft<'_>) {
        match (part["type"].as_str(), part["text"].as_str()) {
            (None | Some("text" | "output_text"), text) => {
                self.text(text.unwrap_or_default(), draft)
            }
            _ => {
                if self.content.is_empty() && !draft.answer.text.is_empty() {
                    self.content.push(json!({"type": "text", "text": draft.answer.text}));
                }
                match pieces::text(&part) {
                    text if text.is_empty() => draft.count_json(&part),
                    text => draft.reasoning(&text),
                }
                pieces::add(&mut self.content, part);
            }
        }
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
    let unknown = fragment.unknown.into_iter().filter(|(_, value)| !value.is_null());
    let mut bytes: usize = unknown.map(|(name, value)| set(&mut call.unknown, name, value)).sum();
    if call.name.is_empty() {
        call.name = name.to_owned();
        bytes += name.len();
    }
    draft.count(bytes);
    draft.thinking = Thinking::No;
}

/// Sets a field that a stream may repeat, and returns its size if its value is new.
fn set(fields: &mut UnknownFields, name: String, value: Value) -> usize {
    let is_new = fields.get(&name) != Some(&value);
    let bytes = if is_new { name.len() + value.to_string().len() } else { 0 };
    fields.insert(name, value);
    bytes
}

fn is_complete(arguments: &str) -> bool {
    arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(arguments).is_ok()
}
