//! One scripted reply, in no protocol's terms.

use serde_json::{Value, json};

use super::{Gate, Refusal, Rule};

/// What the model answers. The default is a complete reply with nothing in it.
#[derive(Debug, Clone, Default)]
pub struct Reply {
    pub(super) parts: Vec<Part>,
    pub(super) usage: Usage,
    pub(super) no_usage: bool,
    pub(super) out_of_tokens: bool,
    pub(super) frames: Option<Vec<String>>,
    /// An error that still has to be put in the vendor's shape.
    pub(super) refusal: Option<Refusal>,
    pub(super) http: Option<(u16, String)>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) ending: Ending,
}

#[derive(Debug, Clone)]
pub(super) enum Part {
    Text {
        pieces: Vec<String>,
        id: Option<String>,
        phase: Option<String>,
    },
    /// The signature comes only when the gate, if there is one, is released.
    Thinking {
        pieces: Vec<String>,
        gate: Option<Gate>,
    },
    Redacted,
    Call(Call),
    /// An output item of Responses.
    Item(Value),
    /// A content block of Messages.
    Block(Value),
}

#[derive(Debug, Clone)]
pub(super) struct Call {
    pub(super) id: Option<String>,
    pub(super) name: String,
    pub(super) arguments: String,
}

/// `input` includes `cached` and `written`, and `output` includes `reasoning`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Usage {
    pub(super) input: u64,
    pub(super) cached: u64,
    pub(super) written: u64,
    pub(super) output: u64,
    pub(super) reasoning: u64,
}

impl Default for Usage {
    fn default() -> Self {
        Self { input: 10, cached: 0, written: 0, output: 5, reasoning: 0 }
    }
}

/// What follows the last delta.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Ending {
    #[default]
    Complete,
    Cut,
    Hang,
    Last(String),
    Endless(String),
}

impl Reply {
    /// A reply of one piece of text.
    pub fn text(text: &str) -> Self {
        Self::pieces([text])
    }

    /// A reply of text that is streamed in these pieces.
    pub fn pieces<S: Into<String>>(pieces: impl IntoIterator<Item = S>) -> Self {
        let pieces = pieces.into_iter().map(Into::into).collect();
        Self::default().and(Part::Text { pieces, id: None, phase: None })
    }

    /// A reply of one tool call. A JSON string as `arguments` is sent as it is, spacing and all.
    pub fn call(name: &str, arguments: Value) -> Self {
        Self::default().and_call(name, arguments)
    }

    /// An HTTP error in the shape that both vendors' clients read.
    pub fn status(status: u16) -> Self {
        Self::error(status, json!({}))
    }

    /// An HTTP error whose `error` object has these fields too.
    pub fn error(status: u16, fields: Value) -> Self {
        let kind = match status {
            400 => "invalid_request_error",
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            529 => "overloaded_error",
            _ => "api_error",
        };
        let mut error = json!({"type": kind, "message": format!("scripted {status}")});
        for (name, value) in fields.as_object().into_iter().flatten() {
            error[name] = value.clone();
        }
        Self::http(status, &json!({"type": "error", "error": error}).to_string())
    }

    /// An HTTP error in the shape of the server's vendor.
    pub fn vendor_error(status: u16, message: &str) -> Self {
        Self { refusal: Some(Rule::Custom.broken(message).status(status)), ..Self::default() }
    }

    /// Any status with any body.
    pub fn http(status: u16, body: &str) -> Self {
        Self { http: Some((status, body.to_owned())), ..Self::default() }
    }

    /// A stream of just these events.
    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        Self::raw(events.into_iter().map(|event| frame(&event)))
    }

    /// A stream of just these pieces, each written as it is.
    pub fn raw<S: Into<String>>(frames: impl IntoIterator<Item = S>) -> Self {
        Self { frames: Some(frames.into_iter().map(Into::into).collect()), ..Self::default() }
    }

    fn and(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }

    /// Appends text, as a block or a message of its own.
    pub fn and_text(self, text: &str) -> Self {
        self.and(Part::Text { pieces: vec![text.to_owned()], id: None, phase: None })
    }

    pub fn and_call(self, name: &str, arguments: Value) -> Self {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        self.and(Part::Call(Call { id: None, name: name.to_owned(), arguments }))
    }

    /// Appends signed reasoning, which is streamed in two pieces.
    pub fn and_thinking(self, text: &str) -> Self {
        self.and(Part::Thinking { pieces: halves(text).map(str::to_owned).into(), gate: None })
    }

    /// Appends reasoning that has no text. Only pings or comments flow until `gate` is released.
    pub fn and_hidden_thinking(self, gate: &Gate) -> Self {
        self.and(Part::Thinking { pieces: Vec::new(), gate: Some(gate.clone()) })
    }

    /// Appends reasoning that comes only in encrypted form.
    pub fn and_redacted_thinking(self) -> Self {
        self.and(Part::Redacted)
    }

    /// Appends a raw output item, which only Responses sends.
    pub fn item(self, item: Value) -> Self {
        self.and(Part::Item(item))
    }

    /// Appends a raw content block, which only Messages sends.
    pub fn block(self, block: Value) -> Self {
        self.and(Part::Block(block))
    }

    /// Gives this id to the last part, which is a call or the text of a Responses message.
    pub fn with_id(mut self, new: &str) -> Self {
        match self.parts.last_mut() {
            Some(Part::Call(Call { id, .. }) | Part::Text { id, .. }) => *id = Some(new.to_owned()),
            other => panic!("{other:?} takes no id"),
        }
        self
    }

    /// Gives this phase to the last part, which is the text of a Responses message.
    pub fn with_phase(mut self, new: &str) -> Self {
        match self.parts.last_mut() {
            Some(Part::Text { phase, .. }) => *phase = Some(new.to_owned()),
            other => panic!("{other:?} takes no phase"),
        }
        self
    }

    /// Adds a piece to the signed reasoning at the start of the reply.
    pub fn reasoning(mut self, piece: &str) -> Self {
        match self.parts.first_mut() {
            Some(Part::Thinking { pieces, .. }) => pieces.push(piece.to_owned()),
            _ => self.parts.insert(0, Part::Thinking { pieces: vec![piece.into()], gate: None }),
        }
        self
    }

    /// How every signature and all encrypted reasoning begin. A unique number follows.
    pub const SIGNATURE: &str = "c2NyaXB0ZWQg";

    /// `input` includes `cached`. The default is 10, 0 and 5.
    pub fn usage(self, input: u64, cached: u64, output: u64) -> Self {
        Self { usage: Usage { input, cached, output, ..self.usage }, ..self }
    }

    /// The part of the input that was written to the prompt cache.
    pub fn cache_writes(self, written: u64) -> Self {
        Self { usage: Usage { written, ..self.usage }, ..self }
    }

    /// The part of the output that was spent on reasoning.
    pub fn reasoning_tokens(self, reasoning: u64) -> Self {
        Self { usage: Usage { reasoning, ..self.usage }, ..self }
    }

    pub fn without_usage(self) -> Self {
        Self { no_usage: true, ..self }
    }

    /// Ends as if the output limit had been reached.
    pub fn out_of_tokens(self) -> Self {
        Self { out_of_tokens: true, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Closes the connection after the last delta.
    pub fn cut(self) -> Self {
        Self { ending: Ending::Cut, ..self }
    }

    /// Stays silent after the last delta, until the client leaves.
    pub fn hang(self) -> Self {
        Self { ending: Ending::Hang, ..self }
    }

    /// Sends `event` after the last delta, and then ends the response in good order.
    pub fn ending_with(self, event: Value) -> Self {
        Self { ending: Ending::Last(frame(&event)), ..self }
    }

    /// Writes `piece` again and again after the last delta, until the client leaves.
    pub fn endless(self, piece: &str) -> Self {
        Self { ending: Ending::Endless(piece.to_owned()), ..self }
    }

    pub fn endless_comments(self) -> Self {
        self.endless(": keep-alive\n\n")
    }
}

/// A text in two pieces, so that clients have to join them.
pub(super) fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

/// An event as it is written. A JSON string stands for bare data, such as `[DONE]`.
pub(super) fn frame(event: &Value) -> String {
    match (event.as_str(), event["type"].as_str()) {
        (Some(data), _) => format!("data: {data}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    }
}
