//! A turn's result.

use crate::types::{Entry, Error, ErrorCode, MessageEntry, Origin, SessionKey, TurnResult};

/// The result of a turn as far as its entries go.
#[derive(Debug, Clone)]
pub struct ResultView(pub TurnResult);

impl ResultView {
    /// Until it gets the turn's last entry, the turn reads as interrupted.
    pub fn new(session: &SessionKey, run: &str) -> Self {
        let why = "the turn's host went away, or lost its store, before the turn ended";
        let interrupted = TurnResult::refused(Error::new(ErrorCode::Interrupted, why));
        Self(TurnResult { session: Some(session.to_string()), run: run.to_owned(), ..interrupted })
    }

    /// The result after the last stored entry. An interrupted turn may have done more than it stored.
    pub fn finish(self) -> TurnResult {
        let is_interrupted =
            self.0.error.as_ref().map(ErrorCode::of) == Some(ErrorCode::Interrupted);
        TurnResult { side_effects: self.0.side_effects || is_interrupted, ..self.0 }
    }

    pub fn apply(&mut self, entry: &Entry) {
        let result = &mut self.0;
        if let Some((text, separator)) = entry.reply_text() {
            result.text += &separator.before(text);
            result.side_effects = true;
        }
        match entry {
            Entry::Message(MessageEntry { origin: Origin::Context, .. }) => {}
            Entry::Message(MessageEntry { message, .. }) => {
                result.tools.extend(message.tool_calls.iter().map(|call| call.name.clone()));
                result.side_effects |= !message.tool_calls.is_empty();
            }
            Entry::WorkspaceChanged { from, .. } => result.previous_workspace = Some(from.clone()),
            Entry::AttemptStarted { model, harness } => {
                (result.model, result.harness) = (Some(model.clone()), Some(harness.clone()));
            }
            Entry::AttemptEnded(end) => {
                result.attempts.push(end.record.clone());
                result.denied.extend_from_slice(&end.denied);
                result.side_effects |= end.side_effects;
                result.truncated = end.truncated;
            }
            Entry::Repaired { note, .. } if !note.is_empty() => result.repairs.push(note.clone()),
            Entry::ToolRewritten(rewrite) => result.rewrites.push(rewrite.clone()),
            Entry::Notice { text } => result.notices.push(text.clone()),
            Entry::Delivered(file) => result.media.push(file.clone()),
            Entry::Usage(request) => {
                let sum = request.usage.plus(result.priced_usage());
                (result.usage, result.cost) = (Some(sum.tokens), sum.cost);
            }
            Entry::Ended(end) => {
                (result.status, result.error) = (end.status, end.error.clone());
                (result.model, result.harness) = (end.model.clone(), end.harness.clone());
            }
            _ => {}
        }
    }
}
