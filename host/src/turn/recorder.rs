//! Turns one attempt's events into journal entries, and streams its text to clients.

mod calls;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem;

use serde_json::Value;
use tackroom_plugin_api::{Message, Repair, Role, ToolCall};

pub(super) use self::calls::Caller;
pub(crate) use self::calls::NOT_RUN;
use self::calls::OpenCalls;
use super::journal::Sink;
use super::reply::{Filtered, ReplyFilter};
use crate::secrets::{Scrubber, Secrets};
use crate::types::{
    Entry, MAX_JSON_DEPTH, MessageEntry, Origin, SILENT_REPLY, Separator, TurnEvent, json,
};

/// What the host has seen of an attempt. It judges the attempt by this alone.
#[derive(Debug, Default, Clone, PartialEq)]
pub(super) struct Recorded {
    /// Whether the reply has any text that was not superseded.
    pub has_reply: bool,
    /// Whether a message said that there is nothing to deliver.
    pub is_silent: bool,
    pub has_files: bool,
    pub has_reasoning: bool,
    pub has_plan: bool,
    /// Whether the model gave any text, reasoning, plan or call.
    pub has_output: bool,
    /// Whether anything happened that another attempt could repeat.
    pub side_effects: bool,
    /// Whether a tool of the harness's own started.
    pub ran_native_tool: bool,
    /// The steering that has been stored as messages.
    pub read_steering: Vec<String>,
    /// The steering that the harness accepted and its model never got.
    pub unread_steering: Vec<String>,
    pub steering_in_doubt: bool,
}

pub(super) struct Recorder<S> {
    sink: S,
    secrets: Secrets,
    pub(super) recorded: Recorded,
    draft: Draft,
    reasoning: Scrubber,
    plan: Scrubber,
    /// Whether the next reply text begins a paragraph.
    paragraph_due: bool,
    calls: OpenCalls,
    /// Whether the harness says when its model gets steering.
    reports_steering: bool,
    /// The steering that the harness is deciding on.
    offered_steering: Option<String>,
    accepted_steering: VecDeque<String>,
}

/// The message that is being streamed.
#[derive(Default)]
struct Draft {
    scrubber: Scrubber,
    filter: ReplyFilter,
    /// What joined it to the reply, once some of its text has gone out.
    separator: Option<Separator>,
    text: String,
    provider_state: Option<Value>,
}

impl<S: Sink> Recorder<S> {
    pub(super) fn new(sink: S, secrets: Secrets, reports_steering: bool) -> Self {
        Self {
            sink,
            secrets,
            recorded: Recorded::default(),
            draft: Draft::default(),
            reasoning: Scrubber::default(),
            plan: Scrubber::default(),
            paragraph_due: false,
            calls: OpenCalls::default(),
            reports_steering,
            offered_steering: None,
            accepted_steering: VecDeque::new(),
        }
    }

    pub(super) fn text(&mut self, piece: &str) {
        self.recorded.has_output = true;
        self.flush_reasoning_and_plan();
        let piece = self.draft.scrubber.push(&self.secrets, piece);
        let filtered = self.draft.filter.push(&piece);
        self.release(filtered);
    }

    pub(super) fn reasoning(&mut self, piece: &str) {
        let text = self.reasoning.push(&self.secrets, piece);
        self.recorded.has_output = true;
        self.recorded.has_reasoning |= !piece.trim().is_empty();
        self.stream(text, |text| TurnEvent::Reasoning { text });
    }

    pub(super) fn plan(&mut self, piece: &str) {
        let text = self.plan.push(&self.secrets, piece);
        self.recorded.has_output = true;
        self.recorded.has_plan |= !piece.trim().is_empty();
        self.stream(text, |text| TurnEvent::Plan { text });
    }

    /// The state may repeat the message, so it is masked as the message is. A key that is split
    /// between two of its texts cannot be masked, and then the state is not stored.
    pub(super) fn provider_state(&mut self, mut state: Value) {
        self.secrets.scrub_json(&mut state);
        let mut joined = String::new();
        join_texts(&state, &mut joined);
        self.draft.provider_state = (self.secrets.scrub(&joined) == joined).then_some(state);
    }

    pub(super) fn compaction(
        &self,
        summary: Option<String>,
        through: u64,
        only_for: Option<String>,
    ) {
        let summary = summary.map(|text| self.secrets.scrub(&text).into_owned());
        self.sink.append(Entry::Compacted { summary, through, only_for });
    }

    pub(super) fn repair(
        &self,
        Repair { mut note, mut data, summary, through }: Repair,
        model: &str,
    ) {
        if summary.is_some() {
            self.compaction(summary, through, Some(model.to_owned()));
        }
        if json::depth(&data) > MAX_JSON_DEPTH {
            data = Value::Null;
        }
        self.secrets.scrub_in_place(&mut note);
        self.secrets.scrub_json(&mut data);
        self.sink.append(Entry::Repaired { model: model.to_owned(), note, data });
    }

    pub(super) fn supersede(&mut self) {
        if let Draft { separator: Some(separator), text, .. } = mem::take(&mut self.draft) {
            self.paragraph_due = separator == Separator::Paragraph;
            self.sink.stream(TurnEvent::Supersede { withdrawn: separator.before(&text) });
        }
    }

    pub(super) fn end_message(&mut self) {
        self.store_draft(None, Origin::Attempt);
        self.paragraph_due = true;
    }

    /// Adds the text of a `message` call to the reply, as a paragraph of its own.
    pub(super) fn send_to_user(&mut self, text: &str) {
        self.end_message();
        self.text(text);
        if let (Message { text, .. }, Some(separator)) = self.take_draft() {
            self.sink.append(Entry::ReplySent { text, separator });
        }
        self.paragraph_due = true;
    }

    /// Notes a text before the harness is asked, because its model may get it before it answers.
    pub(super) fn offer_steering(&mut self, text: &str) {
        self.offered_steering = Some(text.to_owned());
    }

    /// Notes the harness's answer to the text that was offered last.
    pub(super) fn settle_steering(&mut self, accepted: bool) {
        if let Some(text) = self.offered_steering.take().filter(|_| accepted) {
            self.sink
                .append(Entry::SteeringAccepted { text: self.secrets.scrub(&text).into_owned() });
            if self.reports_steering {
                self.accepted_steering.push_back(text);
            } else {
                self.store_steering(text);
            }
        }
    }

    /// Stores the oldest steering that the model had not had yet.
    pub(super) fn consume_steering(&mut self) {
        if self.accepted_steering.is_empty() {
            self.settle_steering(true);
        }
        if let Some(text) = self.accepted_steering.pop_front() {
            self.end_message();
            self.store_steering(text);
        }
    }

    /// Ends the attempt. Unless it `completed`, its last message is unfinished, and the text that
    /// the filters still hold back is never released.
    pub(super) fn finish(mut self, completed: bool) -> Recorded {
        self.end_open_calls();
        if completed {
            self.store_draft(None, Origin::Attempt);
        } else if let Draft { separator: reply @ Some(_), text, .. } = mem::take(&mut self.draft) {
            let entry = MessageEntry::new(Origin::Attempt, Message::new(Role::Assistant, text));
            self.sink.append(Entry::Message(MessageEntry { hidden: true, reply, ..entry }));
            self.recorded.has_reply = true;
        }
        let unconfirmed =
            !self.reports_steering && !completed && !self.recorded.read_steering.is_empty();
        Recorded {
            steering_in_doubt: unconfirmed
                || self.offered_steering.is_some()
                || !self.accepted_steering.is_empty(),
            unread_steering: self.accepted_steering.into(),
            ..self.recorded
        }
    }

    fn store_steering(&mut self, text: String) {
        let message = Message::new(Role::User, self.secrets.scrub(&text));
        self.sink.append(Entry::Message(MessageEntry::new(Origin::Steering, message)));
        self.recorded.read_steering.push(text);
    }

    /// Ends the draft and stores it, with the call that follows it.
    fn store_draft(&mut self, call: Option<ToolCall>, origin: Origin) {
        let (mut message, reply) = self.take_draft();
        message.tool_calls.extend(call);
        if !message.text.is_empty() || !message.tool_calls.is_empty() {
            let entry = MessageEntry { reply, ..MessageEntry::new(origin, message) };
            self.sink.append(Entry::Message(entry));
        }
    }

    /// Releases all that the filters hold of the draft, and ends it.
    fn take_draft(&mut self) -> (Message, Option<Separator>) {
        self.flush_reasoning_and_plan();
        let rest = mem::take(&mut self.draft.scrubber).finish(&self.secrets);
        let filtered = self.draft.filter.push(&rest);
        self.release(filtered);
        let (filtered, is_silent) = mem::take(&mut self.draft.filter).finish();
        self.release(filtered);

        let Draft { text, separator, provider_state, .. } = mem::take(&mut self.draft);
        self.recorded.is_silent |= is_silent;
        self.recorded.has_reply |= separator.is_some();
        // The token is kept, so that the model later sees that it did answer.
        let text = if is_silent { SILENT_REPLY.to_owned() } else { text };
        (Message { provider_state, ..Message::new(Role::Assistant, text) }, separator)
    }

    fn release(&mut self, Filtered { mut text, reasoning }: Filtered) {
        self.recorded.has_reasoning |= !reasoning.trim().is_empty();
        self.stream(reasoning, |text| TurnEvent::Reasoning { text });
        if text.is_empty() {
            return;
        }
        self.draft.text.push_str(&text);
        if self.draft.separator.is_none() {
            let is_paragraph = mem::take(&mut self.paragraph_due) && self.recorded.has_reply;
            let separator = if is_paragraph { Separator::Paragraph } else { Separator::Nothing };
            (self.draft.separator, text) = (Some(separator), separator.before(&text));
        }
        self.recorded.side_effects = true;
        self.sink.stream(TurnEvent::Text { text });
    }

    /// Releases what masking holds back of the reasoning and the plan, now that something follows.
    fn flush_reasoning_and_plan(&mut self) {
        let reasoning = mem::take(&mut self.reasoning).finish(&self.secrets);
        self.stream(reasoning, |text| TurnEvent::Reasoning { text });
        let plan = mem::take(&mut self.plan).finish(&self.secrets);
        self.stream(plan, |text| TurnEvent::Plan { text });
    }

    fn stream(&self, text: String, event: fn(String) -> TurnEvent) {
        if !text.is_empty() {
            self.sink.stream(event(text));
        }
    }
}

/// Appends every string under the key `text`, in order.
fn join_texts(value: &Value, joined: &mut String) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| join_texts(item, joined)),
        Value::Object(members) => {
            joined.push_str(value["text"].as_str().unwrap_or_default());
            members.values().for_each(|member| join_texts(member, joined));
        }
        _ => {}
    }
}
