//! A reply as its model wrote it, which is stored with its message and goes back unchanged.
//!
//! A reply is a list of *parts*: the content blocks of Messages, the output items of Responses, or
//! the one message of Chat Completions. The provider state holds them under the API's name.

use std::borrow::Cow;

use serde_json::{Value, json};
use tackroom_plugin_api::bridge::{MAX_JSON_DEPTH, json_depth};
use tackroom_plugin_api::{Message, ToolCall};

use super::Api;
use crate::types::tool_name::{MAX_NAME_LEN, is_name_char};

/// The levels of JSON around a call's arguments in a provider state.
const STATE_DEPTH: usize = 3;

/// How one API writes a reply.
pub(super) struct Format {
    pub state_key: &'static str,
    /// JSON pointers from a call to its id, its name and its arguments.
    pub call_fields: [&'static str; 3],
    /// The calls among the parts, in order.
    pub calls: fn(&mut [Value]) -> Vec<&mut Value>,
    /// Writes the parts for a message that another model wrote.
    pub compose: fn(&Message) -> Vec<Value>,
    /// Removes all but the text and the calls.
    pub remove_reasoning: fn(&mut Vec<Value>),
    /// Version 1 of the store has only a reply's reasoning, under this key.
    pub reasoning_key: &'static str,
    /// Adds such reasoning to composed parts.
    pub add_reasoning: fn(&mut Vec<Value>, &Value),
}

impl Api {
    /// The provider state for a reply whose calls were registered as `calls`.
    ///
    /// Servers refuse a history with a repeated id, an invalid name or invalid arguments, even if
    /// their own model wrote it. Those alone are replaced. The call's result reports the mistake.
    pub(in crate::builtin) fn state(self, mut parts: Vec<Value>, calls: &[ToolCall]) -> Value {
        let Format { state_key, call_fields: [id, name, arguments], .. } = self.format();
        for (written, call) in (self.format().calls)(&mut parts).into_iter().zip(calls) {
            let mut set = |field, value: Value| written.pointer_mut(field).map(|it| *it = value);
            set(id, call.id.as_str().into());
            set(name, valid_name(&call.name).into());
            if !is_valid_arguments(&call.args) {
                let (_, args) = valid_call(call);
                set(arguments, if self == Self::Messages { args } else { args.to_string().into() });
            }
        }
        Value::from_iter([(*state_key, parts)])
    }

    /// Makes stored messages agree with what their model wrote. The host has fitted the ids of all
    /// calls, and this model's own are restored. State that does not fit its message is dropped.
    pub(in crate::builtin) fn restore(self, messages: &mut [Message]) {
        for at in 0..messages.len() {
            let Some(ids) = self.written_ids(&mut messages[at]) else {
                messages[at].provider_state = None;
                continue;
            };
            // Each call's result follows the message, in the order of the calls.
            for (position, id) in ids.into_iter().enumerate() {
                if let Some(result) = messages.get_mut(at + 1 + position) {
                    result.tool_call_id = Some(id.clone());
                }
                messages[at].tool_calls[position].id = id;
            }
        }
    }

    fn written_ids(self, message: &mut Message) -> Option<Vec<String>> {
        let format = self.format();
        if let Some(reasoning) = message.provider_state.as_ref()?.get(format.reasoning_key) {
            let mut parts = (format.compose)(message);
            (format.add_reasoning)(&mut parts, reasoning);
            message.provider_state = Some(Value::from_iter([(format.state_key, parts)]));
        }
        let count = message.tool_calls.len();
        let calls = (format.calls)(self.written_mut(message)?).into_iter();
        let ids = calls.map(|call| Some(call.pointer(format.call_fields[0])?.as_str()?.to_owned()));
        // A crash can come between the storing of two calls.
        ids.collect::<Option<Vec<_>>>().filter(|ids| ids.len() == count)
    }

    /// Removes a reply's reasoning and its other opaque parts, and returns whether it had any.
    pub(in crate::builtin) fn remove_reasoning(self, message: &mut Message) -> bool {
        self.written_mut(message).is_some_and(|parts| {
            let before = parts.clone();
            (self.format().remove_reasoning)(parts);
            *parts != before
        })
    }

    /// Whether the model signed a call of this reply, as Gemini does on Chat Completions.
    pub(in crate::builtin) fn has_signed_calls(self, message: &Message) -> bool {
        self.parts(message).any(|part| part["tool_calls"][0]["extra_content"].is_object())
    }

    /// The parts that stand for an assistant message in a request.
    pub(super) fn parts(self, message: &Message) -> impl Iterator<Item = Cow<'_, Value>> {
        let state = message.provider_state.as_ref();
        let written = state.and_then(|state| state.get(self.format().state_key)?.as_array());
        let composed = written.is_none().then(|| (self.format().compose)(message));
        let written = written.into_iter().flatten().map(Cow::Borrowed);
        written.chain(composed.into_iter().flatten().map(Cow::Owned))
    }

    fn written_mut(self, message: &mut Message) -> Option<&mut Vec<Value>> {
        message.provider_state.as_mut()?.get_mut(self.format().state_key)?.as_array_mut()
    }
}

/// The parts whose `type` is `kind`.
pub(super) fn of_type<'a>(parts: &'a mut [Value], kind: &str) -> Vec<&'a mut Value> {
    parts.iter_mut().filter(|part| part["type"] == kind).collect()
}

/// Removes the other fields of an object.
pub(super) fn keep_fields(object: &mut Value, names: &[&str]) {
    if let Value::Object(members) = object {
        members.retain(|name, _| names.contains(&name.as_str()));
    }
}

/// The name and the arguments of another model's call, in a form that every API accepts.
pub(super) fn valid_call(call: &ToolCall) -> (String, Value) {
    let args = match &call.args {
        Value::String(text) => serde_json::from_str(text).unwrap_or_default(),
        args => args.clone(),
    };
    (valid_name(&call.name), if is_valid_arguments(&args) { args } else { json!({}) })
}

fn valid_name(name: &str) -> String {
    let name: String = name.chars().filter(|c| is_name_char(*c)).take(MAX_NAME_LEN).collect();
    if name.is_empty() { "unnamed".to_owned() } else { name }
}

fn is_valid_arguments(args: &Value) -> bool {
    args.is_object() && json_depth(args) + STATE_DEPTH <= MAX_JSON_DEPTH
}
