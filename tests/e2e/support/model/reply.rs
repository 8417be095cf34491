//! One scripted reply, in no protocol's terms.

use serde_json::{Value, json};

/// What the model answers. The default is a complete reply with nothing in it.
#[derive(Debug, Clone, Default)]
pub struct Reply {
    pub(super) reasoning: Vec<String>,
    pub(super) text: Vec<String>,
    pub(super) calls: Vec<Call>,
    pub(super) items: Vec<Value>,
    pub(super) usage: Option<[u64; 3]>,
    pub(super) no_usage: bool,
    pub(super) out_of_tokens: bool,
    pub(super) frames: Option<Vec<String>>,
    pub(super) refusal: Option<(u16, String)>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) ending: Ending,
}

#[derive(Debug, Clone)]
pub(super) struct Call {
    pub(super) id: Option<String>,
    pub(super) name: String,
    pub(super) arguments: String,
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
        Self { text: pieces.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A reply of one tool call. A JSON string as `arguments` is sent as it is.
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

    /// Any status with any body.
    pub fn http(status: u16, body: &str) -> Self {
        Self { refusal: Some((status, body.to_owned())), ..Self::default() }
    }

    /// A stream of just these events.
    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        Self::raw(events.into_iter().map(|event| frame(&event)))
    }

    /// A stream of just these pieces, each written as it is.
    pub fn raw<S: Into<String>>(frames: impl IntoIterator<Item = S>) -> Self {
        Self { frames: Some(frames.into_iter().map(Into::into).collect()), ..Self::default() }
    }

    pub fn and_call(mut self, name: &str, arguments: Value) -> Self {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        self.calls.push(Call { id: None, name: name.to_owned(), arguments });
        self
    }

    /// Gives the last call this id.
    pub fn with_id(mut self, id: &str) -> Self {
        self.calls.last_mut().expect("a call to name").id = Some(id.to_owned());
        self
    }

    /// Adds a piece of reasoning, which is sent first and signed with [`Self::SIGNATURE`].
    pub fn reasoning(mut self, piece: &str) -> Self {
        self.reasoning.push(piece.to_owned());
        self
    }

    /// The opaque part of reasoning, in the protocols that have one.
    pub const SIGNATURE: &str = "c2NyaXB0ZWQ=";

    /// Appends a raw output item, which only Responses sends.
    pub fn item(mut self, item: Value) -> Self {
        self.items.push(item);
        self
    }

    /// `input` includes `cached`. The default is 10, 0 and 5.
    pub fn usage(self, input: u64, cached: u64, output: u64) -> Self {
        Self { usage: Some([input, cached, output]), ..self }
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

/// An event as it is written. A JSON string stands for bare data, such as `[DONE]`.
pub(super) fn frame(event: &Value) -> String {
    match (event.as_str(), event["type"].as_str()) {
        (Some(data), _) => format!("data: {data}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    }
}
