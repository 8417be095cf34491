//! What each repair does to a context.

use std::ops::Range;

use serde_json::json;
use tackroom_plugin_api::{Message, Role, StoredRepair};

use super::Context;
use super::fit::cut_result;
use crate::builtin::api::Api;
use crate::builtin::repair::{self, Images, Repair, short_hash};

/// What a context keeps of its repairs, beside their changes to requests and messages.
#[derive(Debug, Clone, Default)]
pub(super) struct Repaired {
    pub always_drops_reasoning: bool,
    /// The estimated tokens that the model is known to accept, if refusals have shown a limit.
    pub max_tokens: Option<u64>,
    pub omits_tools: bool,
    /// The hash of the system prompt and the tools when reasoning was last dropped.
    dropped_reasoning_under: Option<String>,
    /// The size to which a refused request was last shortened.
    shortened_to: Option<u64>,
}

impl Context<'_> {
    pub(in crate::builtin) fn apply(&mut self, repair: &Repair) {
        self.apply_before(self.messages.len(), repair);
    }

    /// Makes the repairs of earlier turns again, each to the messages that it was made to.
    pub(super) fn repeat(&mut self, stored: &[StoredRepair]) {
        for StoredRepair { id, data } in stored {
            for repair in repair::from_data(self.attempt, data) {
                let later = self.messages.iter().position(|message| message.id > *id);
                self.apply_before(later.unwrap_or(self.messages.len()), &repair);
            }
        }
    }

    /// The repair that drops the reasoning so far.
    ///
    /// If the model refuses the very first reasoning since it last refused some, dropping it once more
    /// would help for just one request, so later reasoning is dropped too. That proves nothing on
    /// Messages, or if something before the reasoning has changed: some models bind it to that.
    pub(in crate::builtin) fn reasoning_repair(&self) -> Repair {
        let preamble = short_hash(&json!([self.system, self.attempt.tools]));
        let has_reasoning = |message: &&Message| self.api.remove_reasoning(&mut (*message).clone());
        let always = self.api != Api::Messages
            && !self.is_shrunk
            && self.repaired.dropped_reasoning_under.as_ref() == Some(&preamble)
            && self.messages.iter().filter(has_reasoning).count() == 1;
        Repair::DropReasoning { always, preamble }
    }

    pub(in crate::builtin) fn has_signed_calls(&self) -> bool {
        self.messages.iter().any(|message| self.api.has_signed_calls(message))
    }

    pub(in crate::builtin) fn has_images(&self) -> bool {
        self.messages.iter().any(|message| !message.images.is_empty())
    }

    fn apply_before(&mut self, end: usize, repair: &Repair) {
        let (adjustments, repaired) = (&mut self.adjustments, &mut self.repaired);
        match *repair {
            Repair::Quirk(quirk) => adjustments.quirks.push(quirk),
            Repair::Setting(ref change) => adjustments.settings.push(change.clone()),
            Repair::OutputLimit { refused } => adjustments.refused_output_limit = Some(refused),
            Repair::NoCacheMarks => adjustments.omits_cache_marks = true,
            Repair::NoTools => repaired.omits_tools = true,
            Repair::DropReasoning { always, ref preamble } => {
                repaired.dropped_reasoning_under = Some(preamble.clone());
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
            Repair::DropPrompts { through } => {
                let is_stored = |message: &Message| (1..=through).contains(&message.id);
                self.drop_unanswered(end, |it| it.role == Role::User && is_stored(it));
            }
            Repair::DropResults => self.drop_unanswered(end, |it| it.role == Role::Tool),
            Repair::DropHistory { through } => {
                let count =
                    self.messages[..self.prompt_index].partition_point(|it| it.id <= through);
                if count > 0 {
                    self.messages.drain(..count);
                    self.prompt_index -= count;
                    self.note_gap();
                }
            }
            Repair::CutResults { bytes, spared } => {
                let cut = &mut self.messages[..end.saturating_sub(spared)];
                cut.iter_mut().for_each(|message| cut_result(message, bytes));
            }
            Repair::Shortened => {}
            Repair::Length { tokens, is_certain } => {
                let is_similar = |earlier: u64| earlier.abs_diff(tokens) <= earlier.min(tokens);
                if repaired.shortened_to.replace(tokens).is_some_and(is_similar) || is_certain {
                    repaired.max_tokens = Some(tokens);
                }
            }
        }
    }

    /// Puts a note in place of chosen messages that follow the latest reply before `end`. The
    /// provider has accepted none of those.
    fn drop_unanswered(&mut self, end: usize, is_chosen: impl Fn(&Message) -> bool) {
        let newest = self.messages[..end].iter_mut().rev();
        for message in newest.take_while(|it| it.role != Role::Assistant).filter(|it| is_chosen(it))
        {
            message.images.clear();
            message.text = "[This was left out, because the provider refused it.]".to_owned();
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
