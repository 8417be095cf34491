//! What each repair does to a context.

use std::ops::Range;

use tackroom_plugin_api::{Message, Role, StoredRepair};

use super::Context;
use super::fit::cut_result;
use crate::builtin::api::Api;
use crate::builtin::repair::{self, Images, Repair};

/// What a context keeps of its repairs, beside their changes to requests and messages.
#[derive(Debug, Clone, Default)]
pub(super) struct Repaired {
    pub always_drops_reasoning: bool,
    /// The estimated tokens that the model is known to accept, if refusals have shown a limit.
    pub max_tokens: Option<u64>,
    has_dropped_reasoning: bool,
    has_been_shortened: bool,
}

impl Context<'_> {
    pub(in crate::builtin) fn apply(&mut self, repair: &Repair) {
        self.apply_before(self.messages.len(), repair);
    }

    /// Makes the repairs of earlier turns again, each to the messages that it was made to.
    pub(super) fn repeat(&mut self, stored: &[StoredRepair]) {
        for StoredRepair { id, data } in stored {
            let later = self.messages.iter().position(|message| message.id > *id);
            for repair in repair::from_data(self.attempt, data) {
                self.apply_before(later.unwrap_or(self.messages.len()), &repair);
            }
        }
    }

    /// Whether the model refuses the first reasoning that it has been sent since it last refused
    /// some. Dropping reasoning once more would then help for just one request. On Messages, that
    /// also happens when the context is fitted twice in a row, so it proves nothing there.
    pub(in crate::builtin) fn refuses_all_reasoning(&self) -> bool {
        let has_reasoning = |message: &&Message| self.api.remove_reasoning(&mut (*message).clone());
        self.api != Api::Messages
            && self.repaired.has_dropped_reasoning
            && self.messages.iter().filter(has_reasoning).count() == 1
    }

    pub(in crate::builtin) fn has_signed_calls(&self) -> bool {
        self.messages.iter().any(|message| self.api.has_signed_calls(message))
    }

    fn apply_before(&mut self, end: usize, repair: &Repair) {
        let (adjustments, repaired) = (&mut self.adjustments, &mut self.repaired);
        match *repair {
            Repair::Quirk(quirk) => adjustments.quirks.push(quirk),
            Repair::Setting(ref change) => adjustments.settings.push(change.clone()),
            Repair::OutputLimit { refused } => adjustments.refused_output_limit = Some(refused),
            Repair::NoCacheMarks => adjustments.omits_cache_marks = true,
            Repair::DropReasoning { always } => {
                repaired.has_dropped_reasoning = true;
                repaired.always_drops_reasoning |= always;
                let end = if always { self.messages.len() } else { end };
                for message in &mut self.messages[..end] {
                    self.api.remove_reasoning(message);
                }
            }
            Repair::DropImages(which) => {
                let range = image_range(&self.messages[..end], which);
                for message in self.messages[range].iter_mut().filter(|it| !it.images.is_empty()) {
                    message.images.clear();
                    message
                        .text
                        .push_str("\n[An image was left out, because the provider refused it.]");
                }
            }
            Repair::CutResults { bytes, spared } => {
                let cut = &mut self.messages[..end.saturating_sub(spared)];
                cut.iter_mut().for_each(|message| cut_result(message, bytes));
            }
            Repair::Length { tokens, is_certain } => {
                if std::mem::replace(&mut repaired.has_been_shortened, true) || is_certain {
                    repaired.max_tokens = Some(tokens);
                }
            }
        }
    }
}

fn image_range(messages: &[Message], which: Images) -> Range<usize> {
    let latest_reply = messages.iter().rposition(|message| message.role == Role::Assistant);
    match which {
        Images::Older => 0..latest_reply.unwrap_or(0),
        Images::Newest => latest_reply.unwrap_or(0)..messages.len(),
        Images::All => 0..messages.len(),
    }
}
