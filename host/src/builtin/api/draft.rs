//! A reply while it streams.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use tackroom_plugin_api::{Event, FailureKind, Turn, Usage};

use super::{Field, UnknownFields, decode};
use crate::builtin::fault::Fault;

const MAX_CALLS: usize = 256;
/// No real reply has this many bytes for each token of the model's window.
const MAX_BYTES_PER_TOKEN: u64 = 16;

/// One reply of the model.
#[derive(Debug, Default)]
pub(in crate::builtin) struct Answer {
    pub text: String,
    pub calls: Vec<Call>,
    /// The reply as the model wrote it. It has one call for each of `calls`, in their order.
    pub parts: Vec<Value>,
    pub usage: Option<Usage>,
    pub stop: Option<Stop>,
    /// Each field that should have carried content, and whether any event had it.
    pub(super) content_fields: BTreeMap<&'static str, bool>,
}

impl Answer {
    /// The content fields that every event lacked. The server may have renamed them.
    pub fn missing_fields(&self) -> impl Iterator<Item = &'static str> {
        self.content_fields.iter().filter(|(_, seen)| !**seen).map(|(name, _)| *name)
    }
}

/// A tool call as the model wrote it.
#[derive(Debug, Default, PartialEq)]
pub(in crate::builtin) struct Call {
    /// The index by which the stream's fragments refer to the call.
    pub index: Option<u64>,
    pub id: String,
    pub name: String,
    pub arguments: String,
    /// The call's other fields, such as an item id or a signature.
    pub(super) unknown: UnknownFields,
}

/// Whether the model is thinking, which it may do for minutes without showing anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::builtin) enum Thinking {
    No,
    /// The model can think, and has not begun its answer.
    Possibly,
    /// The stream has announced reasoning that has not ended.
    Yes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::builtin) enum Stop {
    Finished,
    OutOfTokens,
    Filtered,
}

/// Reads one API's events into a draft.
pub(in crate::builtin) trait Decoder: Send {
    /// Reads one event, which is the text of a JSON object.
    fn event(&mut self, event: &str, draft: &mut Draft<'_>) -> Result<(), Fault>;

    /// Completes the answer after the stream has ended without an error.
    fn finish(&mut self, answer: &mut Answer);
}

pub(in crate::builtin) struct Draft<'a> {
    pub answer: Answer,
    /// Whether the stream's last event has come.
    pub done: bool,
    pub thinking: Thinking,
    /// The turn to which text and reasoning are streamed, if any.
    turn: Option<&'a Turn>,
    size: u64,
    max_size: u64,
}

impl<'a> Draft<'a> {
    pub fn new(turn: Option<&'a Turn>, context_window: u64) -> Self {
        let max_size = context_window.saturating_mul(MAX_BYTES_PER_TOKEN).clamp(4 << 20, 16 << 20);
        Self {
            answer: Answer::default(),
            done: false,
            thinking: Thinking::No,
            turn,
            size: 0,
            max_size,
        }
    }

    /// The bytes of content so far. An event counts as progress only if this grows.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Takes the data of one event.
    pub fn read(&mut self, decoder: &mut dyn Decoder, data: &str) -> Result<(), Fault> {
        let fail = |message: String| Err(Fault::new(FailureKind::ModelError, message));
        match data.trim() {
            "" => {}
            "[DONE]" => self.done = true,
            // Nearly every event takes this path, which builds no `Value`.
            data if data.starts_with('{') && !data.contains("error") => {
                decoder.event(data, self)?
            }
            data => match decode::<Value>(data)? {
                event if is_error(&event) => return Err(Fault::streamed(&event)),
                Value::Object(_) => decoder.event(data, self)?,
                _ => {}
            },
        }
        if self.size > self.max_size {
            return fail(format!("was still answering after {} MiB", self.max_size >> 20));
        } else if self.answer.calls.len() > MAX_CALLS {
            return fail(format!("made more than {MAX_CALLS} tool calls in one reply"));
        }
        Ok(())
    }

    pub(super) fn text(&mut self, piece: &str) {
        self.count(piece.len());
        self.answer.text.push_str(piece);
        if !piece.is_empty() {
            self.thinking = Thinking::No;
        }
        if let Some(turn) = self.turn.filter(|_| !piece.is_empty()) {
            turn.emit_text(piece);
        }
    }

    pub(super) fn reasoning(&mut self, piece: &str) {
        self.count(piece.len());
        if let Some(turn) = self.turn.filter(|_| !piece.is_empty()) {
            turn.emit(Event::Reasoning { text: piece.to_owned() });
        }
    }

    /// Reads a field that carries content. Some servers omit an empty string, so a field counts as
    /// missing only if no event of the reply has it.
    pub(super) fn content<T: Default>(&mut self, name: &'static str, field: Field<T>) -> T {
        *self.answer.content_fields.entry(name).or_default() |= field.get().is_some();
        field.known().unwrap_or_default()
    }

    /// Counts bytes of content that a decoder stores outside the text.
    pub(super) fn count(&mut self, bytes: usize) {
        self.size += bytes as u64;
    }

    pub(super) fn count_json(&mut self, content: &impl Serialize) {
        self.count(serde_json::to_vec(content).map_or(0, |json| json.len()));
    }

    /// Appends to the arguments of the latest call with this index.
    pub(super) fn add_arguments(&mut self, index: Option<u64>, piece: &str) {
        self.count(piece.len());
        if let Some(call) = self.answer.calls.iter_mut().rfind(|call| call.index == index) {
            call.arguments.push_str(piece);
        }
    }
}

/// All three APIs report an error inside a stream in one of these two ways.
fn is_error(event: &Value) -> bool {
    event.get("type").is_some_and(|kind| kind == "error")
        || event.get("error").is_some_and(|error| !error.is_null())
}
