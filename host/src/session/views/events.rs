//! A turn's events.

use std::collections::BTreeMap;

use tackroom_plugin_api::{ApprovalRequest, Message, Role};

use crate::types::ask::PendingApproval;
use crate::types::records::{RequestOutcome, TurnUpdate};
use crate::types::{
    AttemptEnd, AttemptRecord, Entry, MessageEntry, NumberedEntry, Origin, SessionKey, TurnEvent,
    UserRequest, ask,
};

/// The event that tells clients of an entry, if there is one. The text of the reply has none,
/// because it was streamed before its entry existed.
pub fn event(entry: &Entry, session: &SessionKey, run: &str) -> Option<TurnEvent> {
    Some(match entry {
        Entry::Message(MessageEntry { origin: Origin::Prompt, .. }) => {
            TurnEvent::Start { session: session.to_string(), run: run.to_owned() }
        }
        Entry::Message(MessageEntry { origin: Origin::Context | Origin::Steering, .. }) => {
            return None;
        }
        Entry::Message(MessageEntry { message, origin, .. }) => tool_event(message, *origin)?,
        Entry::WorkspaceChanged { from, to } => {
            TurnEvent::WorkspaceChanged { from: from.clone(), to: to.clone() }
        }
        Entry::AttemptStarted { model, harness } => {
            TurnEvent::Attempt { model: model.clone(), harness: harness.clone() }
        }
        Entry::AttemptEnded(AttemptEnd { falls_back: true, record, .. }) => {
            let AttemptRecord { model, outcome, message, .. } = record.clone();
            TurnEvent::Fallback { model, outcome, message: message.unwrap_or_default() }
        }
        Entry::RequestOpened { id, request } => request_event(*id, request.clone()),
        Entry::RequestClosed { id, outcome, .. } => {
            TurnEvent::Closed { request: *id, answered: *outcome != RequestOutcome::Withdrawn }
        }
        Entry::ToolRewritten(rewrite) => TurnEvent::ToolRewrite(rewrite.clone()),
        Entry::Notice { text } => TurnEvent::Notice { text: text.clone() },
        Entry::Delivered(file) => TurnEvent::Media(file.clone()),
        Entry::Usage(request) => TurnEvent::Usage(request.usage.tokens),
        Entry::Compacted { .. } => TurnEvent::Compaction,
        Entry::Repaired { model, note, .. } if !note.is_empty() => {
            TurnEvent::Repair { model: model.clone(), text: note.clone() }
        }
        Entry::AttemptEnded(_)
        | Entry::Repaired { .. }
        | Entry::WorkspaceSeen { .. }
        | Entry::InstructionsKept { .. }
        | Entry::RequestDigests(_)
        | Entry::Granted(_)
        | Entry::ToolStarted { .. }
        | Entry::ReplySent { .. }
        | Entry::SteeringAccepted { .. }
        | Entry::BindingSaved { .. }
        | Entry::ThreadRetired { .. }
        | Entry::Ended(_) => return None,
    })
}

fn tool_event(message: &Message, origin: Origin) -> Option<TurnEvent> {
    if message.role == Role::Tool {
        let (id, name) = (message.tool_call_id.clone()?, message.tool_name.clone()?);
        return Some(TurnEvent::ToolEnd {
            id,
            name,
            text: message.text.clone(),
            is_error: message.is_error,
        });
    }
    let (call, native) = (message.tool_calls.first()?.clone(), origin == Origin::NativeTool);
    Some(TurnEvent::ToolStart { id: call.id, name: call.name, args: call.args, native })
}

fn request_event(request: u64, asked: UserRequest) -> TurnEvent {
    match asked {
        UserRequest::Approval(PendingApproval { request: action, needs_admin, for_session }) => {
            let ApprovalRequest { tool, summary, details } = action;
            TurnEvent::Approval { request, tool, summary, details, needs_admin, for_session }
        }
        UserRequest::ClientCalls(calls) => TurnEvent::ClientCalls { request, calls },
        UserRequest::Questions(questions) => {
            TurnEvent::Question { request, text: ask::render(&questions), questions }
        }
    }
}

/// Keeps `open` at the requests that wait for an answer, as each event comes.
pub fn open_requests(open: &mut BTreeMap<u64, TurnEvent>, event: &TurnEvent) {
    match event {
        TurnEvent::Approval { request, .. }
        | TurnEvent::Question { request, .. }
        | TurnEvent::ClientCalls { request, .. } => {
            open.insert(*request, event.clone());
        }
        TurnEvent::Closed { request, .. } => drop(open.remove(request)),
        _ => {}
    }
}

/// The updates for a follower of a turn whose streamed text is not at hand. Each piece of the reply
/// comes whole, when its entry does. Reasoning, plans and progress do not come at all.
pub struct Replay {
    pub session: SessionKey,
    pub run: String,
    /// The id of the last event that the follower had before it connected.
    resumed_after: u64,
    /// Whether the follower is known to have had every event up to there, as they were streamed.
    had_stream: bool,
    /// Whether an entry so far has that id. A replay gives such an id out before the text that was
    /// streamed earlier, so the id alone does not prove that the follower has that text.
    is_id_ambiguous: bool,
}

impl Replay {
    pub fn new(session: SessionKey, run: String, resumed_after: u64) -> Self {
        Self { session, run, resumed_after, had_stream: false, is_id_ambiguous: false }
    }

    /// For a follower who has had the events as they were streamed.
    pub fn after_stream(self) -> Self {
        Self { had_stream: true, ..self }
    }

    /// Takes the turn's entries in their order.
    pub fn updates(&mut self, numbered: &NumberedEntry) -> Vec<(u64, TurnUpdate)> {
        let own = event(&numbered.entry, &self.session, &self.run);
        let (id, text_id) = (numbered.event, numbered.event - u64::from(own.is_some()));
        let text = self.missed_text(numbered, text_id).map(|update| (text_id, update));
        self.is_id_ambiguous |= own.is_some() && id == self.resumed_after && !self.had_stream;
        let own = own.filter(|_| self.resumed_after < id);
        text.into_iter().chain(own.map(|event| (id, TurnUpdate::Event(event)))).collect()
    }

    /// The part of the entry's text that the follower lacks, or a gap if nobody can tell which.
    fn missed_text(&self, numbered: &NumberedEntry, text_id: u64) -> Option<TurnUpdate> {
        let (text, separator) = numbered.entry.reply_text()?;
        if self.resumed_after > text_id || self.resumed_after == text_id && !self.is_id_ambiguous {
            return None;
        }
        let text = separator.before(text);
        let Some(last_had) = self.resumed_after.checked_sub(numbered.first_text_event) else {
            return Some(TurnUpdate::Event(TurnEvent::Text { text }));
        };
        let pieces = match &numbered.entry {
            Entry::Message(message) if !self.is_id_ambiguous => &message.pieces[..],
            _ => &[],
        };
        let had = pieces.iter().take(last_had as usize + 1).sum();
        match text.get(had..).filter(|_| pieces.iter().sum::<usize>() == text.len()) {
            Some("") => None,
            Some(rest) => Some(TurnUpdate::Event(TurnEvent::Text { text: rest.to_owned() })),
            None => Some(TurnUpdate::Gap { missed: (text_id - self.resumed_after).max(1) }),
        }
    }
}
