//! A session as people read it.

use crate::store::{Extent, SessionJournal, StoredEntry};
use crate::types::records::{StoredApproval, StoredMessage, Summary, Transcript};
use crate::types::{Entry, MessageEntry, UserRequest};

/// Provider state is kept only if the journal was read with [`Extent::Everything`].
pub fn transcript(
    SessionJournal { session, mut turns, entries }: SessionJournal,
    extent: Extent,
) -> Transcript {
    let (mut messages, mut summaries) = (Vec::new(), Vec::new());
    // The turn and the request id of each open approval, with its place among that turn's.
    let mut open_approvals = std::collections::HashMap::new();
    for StoredEntry { generation, turn, created, image_count, numbered, .. } in entries {
        let index = turns.binary_search_by_key(&turn, |stored| stored.id);
        match (numbered.entry, index.map(|index| &mut turns[index])) {
            (
                Entry::Message(MessageEntry {
                    mut message,
                    hidden: partial,
                    context,
                    model,
                    harness,
                    ..
                }),
                _,
            ) => {
                message.provider_state.take_if(|_| extent != Extent::Everything);
                messages.push(StoredMessage {
                    message,
                    context,
                    image_count,
                    partial,
                    turn,
                    model,
                    harness,
                    created,
                });
            }
            (Entry::Compacted { summary: Some(text), through, .. }, _) => {
                summaries.push(Summary { generation, through, text });
            }
            (Entry::Repaired { note, .. }, Ok(stored)) if !note.is_empty() => {
                stored.repairs.push(note)
            }
            (Entry::ToolRewritten(rewrite), Ok(stored)) => stored.rewrites.push(rewrite),
            (Entry::Notice { text }, Ok(stored)) => stored.notices.push(text),
            (Entry::Delivered(file), Ok(stored)) => stored.media.push(file),
            (Entry::RequestOpened { id, request: UserRequest::Approval(approval) }, Ok(stored)) => {
                open_approvals.insert((turn, id), stored.approvals.len());
                let (tool, summary) = (approval.request.tool, approval.request.summary);
                stored.approvals.push(StoredApproval { tool, summary, outcome: None, by: None });
            }
            (Entry::RequestClosed { id, outcome, by, .. }, Ok(stored)) => {
                if let Some(index) = open_approvals.remove(&(turn, id)) {
                    (stored.approvals[index].outcome, stored.approvals[index].by) =
                        (Some(outcome), by);
                }
            }
            _ => {}
        }
    }
    Transcript { session, turns, messages, summaries }
}
