//! The test host's one session.

use crate::{Binding, History, HistoryQuery, Message};

#[derive(Default)]
pub(super) struct Session {
    pub messages: Vec<Message>,
    /// The last compaction's summary, with the id of the last message that it stands for.
    pub summary: Option<(String, u64)>,
    pub binding: Option<Binding>,
    /// The last message's id. It outlives a reset, because ids are never used again.
    pub last_id: u64,
    pub runs: u64,
}

impl Session {
    pub(super) fn push(&mut self, message: Message) {
        self.last_id += 1;
        self.messages.push(Message { id: self.last_id, ..message });
    }

    pub(super) fn history(&self, query: &HistoryQuery) -> History {
        let unseen = self.summary.clone().filter(|(_, through)| *through > query.after);
        let (summary, through) = unseen.unzip();
        let after = through.unwrap_or(query.after);
        let messages = self.messages.iter().filter(|message| message.id > after).cloned().collect();
        History { summary, messages, ..History::default() }
    }
}
