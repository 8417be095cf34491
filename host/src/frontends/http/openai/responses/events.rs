//! Writes a response of the Responses API, whole or as events.

use std::cell::Cell;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use schemars::JsonSchema;
use serde::Serialize;

use super::response::{OutputItem, OutputPart, Repeated, ResponseObject, ResponseStatus};
use crate::ErrorCode;
use crate::frontends::http::error::{ApiError, ErrorBody};
use crate::frontends::http::openai::ids::{self, Id};
use crate::frontends::http::openai::output::Output;
use crate::frontends::http::openai::reply::Format;

/// The data of one event in the stream of a response. Its type decides which fields it has.
#[derive(Default, Serialize, JsonSchema)]
pub(in crate::frontends::http) struct ResponseEvent<'a> {
    /// OpenAI's name for the event, such as `response.output_text.delta`.
    r#type: &'static str,
    sequence_number: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    response: Option<ResponseObject<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<OutputItem<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    item_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    part: Option<OutputPart<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delta: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logprobs: Option<[(); 0]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a str>,
    /// An event of the type `error` has the code and the message both here and under `error`,
    /// because clients differ in where they look.
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    #[serde(flatten)]
    failure: Option<ErrorBody>,
}

type Event<'a> = ResponseEvent<'a>;

/// The items come in this order: reasoning, the message and the calls.
pub(super) struct Events {
    id: Id,
    repeated: Repeated,
    next_number: Cell<u64>,
    reasoning: Option<String>,
    has_message: bool,
}

impl Format for Events {
    fn whole(self, output: &Output) -> Response {
        Json(ResponseObject::new(self.id, &self.repeated, output)).into_response()
    }

    fn opening(&mut self) -> String {
        let begun = || ResponseObject::begun(self.id, &self.repeated);
        ["response.created", "response.in_progress"].map(|kind| self.state(kind, begun())).concat()
    }

    fn text(&mut self, text: &str) -> String {
        let delta = Event { delta: Some(text), logprobs: Some([]), ..self.in_message() };
        self.begin_message() + &self.frame("response.output_text.delta", delta)
    }

    fn reasoning(&mut self, text: &str) -> String {
        if self.has_message {
            return String::new();
        }
        let mut frames = String::new();
        if self.reasoning.is_none() {
            frames +=
                &self.item("response.output_item.added", 0, OutputItem::reasoning(self.id, None));
            let part =
                Event { part: Some(OutputPart::SummaryText { text: "" }), ..self.in_reasoning() };
            frames += &self.frame("response.reasoning_summary_part.added", part);
        }
        self.reasoning.get_or_insert_default().push_str(text);
        let delta = Event { delta: Some(text), ..self.in_reasoning() };
        frames + &self.frame("response.reasoning_summary_text.delta", delta)
    }

    fn closing(&mut self, output: &Output) -> String {
        let mut frames = match output.result.is_some() || self.has_message {
            true => self.begin_message(),
            false => self.end_reasoning(),
        };
        let mut response = ResponseObject::new(self.id, &self.repeated, output);
        let (status, text) = (response.status, output.text.as_str());
        if self.has_message {
            let done = Event { text: Some(text), logprobs: Some([]), ..self.in_message() };
            frames += &self.frame("response.output_text.done", done);
            let part = Event { part: Some(OutputPart::text(text)), ..self.in_message() };
            frames += &self.frame("response.content_part.done", part);
            let message = OutputItem::message(self.id, status, Some(text));
            frames += &self.item("response.output_item.done", self.message_index(), message);
        }
        for (call, index) in
            output.calls.iter().zip(self.message_index() + usize::from(self.has_message)..)
        {
            let (name, arguments) = (Some(call.name.as_str()), Some(call.arguments.as_str()));
            let within = || Event::within(call.id.with_prefix(ids::CALL_ITEM), index);
            let begun = OutputItem::call(call, ResponseStatus::InProgress);
            frames += &self.item("response.output_item.added", index, begun);
            frames += &self.frame(
                "response.function_call_arguments.delta",
                Event { delta: arguments, ..within() },
            );
            frames += &self.frame(
                "response.function_call_arguments.done",
                Event { name, arguments, ..within() },
            );
            frames +=
                &self.item("response.output_item.done", index, OutputItem::call(call, status));
        }
        if let Some(text) = &self.reasoning {
            response.output.insert(0, OutputItem::reasoning(self.id, Some(text)));
        }
        let kind = if output.is_truncated() { "response.incomplete" } else { "response.completed" };
        frames + &self.state(kind, response)
    }

    fn failure(&mut self, error: &ApiError) -> String {
        let failed = ResponseObject::begun(self.id, &self.repeated).failed(error.cause());
        self.error(error) + &self.state("response.failed", failed)
    }
}

impl Event<'_> {
    fn within(item_id: String, output_index: usize) -> Self {
        Self { item_id: Some(item_id), output_index: Some(output_index), ..Self::default() }
    }
}

impl Events {
    pub(super) fn new(id: Id, repeated: Repeated) -> Self {
        Self { id, repeated, next_number: Cell::new(0), reasoning: None, has_message: false }
    }

    fn message_index(&self) -> usize {
        self.reasoning.is_some().into()
    }

    fn in_message<'a>(&self) -> Event<'a> {
        let within = Event::within(self.id.with_prefix(ids::MESSAGE), self.message_index());
        Event { content_index: Some(0), ..within }
    }

    fn in_reasoning<'a>(&self) -> Event<'a> {
        Event { summary_index: Some(0), ..Event::within(self.id.with_prefix(ids::REASONING), 0) }
    }

    /// It gives nothing if the message has begun.
    fn begin_message(&mut self) -> String {
        if std::mem::replace(&mut self.has_message, true) {
            return String::new();
        }
        let message = OutputItem::message(self.id, ResponseStatus::InProgress, None);
        let part = Event { part: Some(OutputPart::text("")), ..self.in_message() };
        self.end_reasoning()
            + &self.item("response.output_item.added", self.message_index(), message)
            + &self.frame("response.content_part.added", part)
    }

    fn end_reasoning(&self) -> String {
        let Some(text) = self.reasoning.as_deref() else { return String::new() };
        let part = Event { part: Some(OutputPart::SummaryText { text }), ..self.in_reasoning() };
        self.frame(
            "response.reasoning_summary_text.done",
            Event { text: Some(text), ..self.in_reasoning() },
        ) + &self.frame("response.reasoning_summary_part.done", part)
            + &self.item("response.output_item.done", 0, OutputItem::reasoning(self.id, Some(text)))
    }

    fn state(&self, kind: &'static str, response: ResponseObject) -> String {
        self.frame(kind, Event { response: Some(response), ..Event::default() })
    }

    fn item(&self, kind: &'static str, index: usize, item: OutputItem) -> String {
        self.frame(kind, Event { output_index: Some(index), item: Some(item), ..Event::default() })
    }

    fn error(&self, error: &ApiError) -> String {
        let (code, message) = (Some(&*error.cause().code), Some(&*error.cause().message));
        self.frame(
            "error",
            Event { code, message, failure: Some(error.body()), ..Event::default() },
        )
    }

    fn frame(&self, kind: &'static str, event: Event) -> String {
        let sequence_number = self.next_number.replace(self.next_number.get() + 1);
        match serde_json::to_string(&Event { r#type: kind, sequence_number, ..event }) {
            Ok(data) => format!("event: {kind}\ndata: {data}\n\n"),
            // Only a path that is not UTF-8 can fail.
            Err(why) => self.error(&ApiError::new(ErrorCode::HostFailure, why)),
        }
    }
}
