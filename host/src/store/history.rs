//! Choosing the part of a session that a model is shown.

use tackroom_plugin_api::tokens::{estimate_tokens, text_tokens};
use tackroom_plugin_api::{History, PromptContext, Role, StoredRepair};

use super::HistoryRequest;
use crate::types::{Entry, MessageEntry};

/// The summary in this entry, with the id of the last message that it covers, if `model` reads it.
pub(super) fn summary_for(model: &str, entry: Entry) -> Option<(u64, String)> {
    match entry {
        Entry::Compacted { summary, through, only_for }
            if only_for.as_ref().is_none_or(|it| it == model) =>
        {
            Some((through, summary?))
        }
        _ => None,
    }
}

/// The repair in the entry with this id, if it was made for `model`.
pub(super) fn repair_for(model: &str, id: u64, entry: Entry) -> Option<StoredRepair> {
    match entry {
        Entry::Repaired { model: own, data, .. } if own == model => Some(StoredRepair { id, data }),
        _ => None,
    }
}

/// Builds a history from the latest summary and from messages, which it reads only as far as the
/// token budget reaches.
///
/// `newest_first` gives the messages above an id. A summary comes with the id of the last message
/// that it covers.
pub(super) fn collect<E, Messages: Iterator<Item = Result<MessageEntry, E>>>(
    HistoryRequest { query, model, .. }: &HistoryRequest,
    summary: Option<(u64, String)>,
    repairs: Vec<StoredRepair>,
    newest_first: impl FnOnce(u64) -> Result<Messages, E>,
) -> Result<History, E> {
    let (after, summary) = match summary {
        Some((through, text)) if query.after < through => (through, Some(text)),
        _ => (query.after, None),
    };
    let mut tokens = summary.as_deref().map_or(0, text_tokens);
    let mut history = History { summary, repairs, ..History::default() };
    let mut in_whole_turns = 0;
    for entry in newest_first(after)? {
        let MessageEntry { mut message, model: author, context, .. } = entry?;
        // The model must read the very text that it got, or its prompt cache would miss.
        if !context.is_empty() {
            message.text.insert_str(0, &PromptContext::render(&context));
        }
        message.provider_state.take_if(|_| author != *model);
        if let Some(budget) = query.max_tokens {
            tokens += estimate_tokens(&message);
            if tokens > budget {
                history.messages.truncate(in_whole_turns);
                history.truncated = true;
                break;
            }
        }
        if message.role == Role::User {
            in_whole_turns = history.messages.len() + 1;
        }
        history.messages.push(message);
    }
    history.messages.reverse();
    Ok(history)
}
