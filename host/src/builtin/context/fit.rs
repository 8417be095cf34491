//! Keeps a context within the model's window.

use std::ops::Range;

use tackroom_plugin_api::tokens::estimate_tokens;
use tackroom_plugin_api::{Event, Failure, Message, Role};

use super::{Context, tokens};
use crate::builtin::model::Model;
use crate::builtin::repair::Repair;
use crate::builtin::summary::{self, NoSummary, cut_middle};

/// No tool result is shortened below this size.
const MIN_RESULT_BYTES: usize = 256;
/// The tokens kept free for a reply whose limit is unknown.
const DEFAULT_REPLY_TOKENS: u64 = 16_384;
/// A refusal never limits later conversations to fewer tokens than this.
const MIN_LEARNED_ROOM: u64 = 1024;
const DROPPED_NOTICE: &str = "[Older messages were left out.]";

/// What shrinking did to a context.
#[derive(Debug, Clone, Default)]
pub(in crate::builtin) struct Shrunk {
    /// What now stands for the stored messages up to `through`. If they were removed without a
    /// summary, the next turn gets them again.
    pub summary: Option<String>,
    pub through: u64,
    /// Why messages were left out without a summary.
    pub summary_failure: Option<NoSummary>,
    /// Whether earlier rounds of the running turn were removed.
    pub has_replaced_rounds: bool,
    /// The repairs that would shorten the same tool results again.
    pub cuts: Vec<Repair>,
}

impl Context<'_> {
    /// Shrinks the context until the next request fits the window, if that is possible.
    pub(in crate::builtin) async fn fit(&mut self, model: &Model<'_>) {
        let room = self.budget().saturating_sub(self.fixed_tokens);
        let size = self.size();
        if size <= room {
            return;
        }
        // Shortening results needs no model request, so it is preferred. Older turns are
        // summarised only if they would leave too little room for this turn.
        let turn = tokens(&self.messages[self.prompt_index..]);
        let older = size - turn - self.reclaimable(0..self.prompt_index);
        let needed = turn - self.reclaimable(self.prompt_index..self.messages.len());
        let shrunk = self.shrink(model, room, older + turn.min(room / 2).max(needed) > room).await;
        if let Some(failure) = shrunk.summary_failure.clone().map(Failure::from) {
            model.report_progress(format!(
                "left older messages out, for want of a summary: {failure}"
            ));
        }
        if shrunk.through > 0 || shrunk.has_replaced_rounds {
            model.turn.emit(Event::Compaction { summary: shrunk.summary, through: shrunk.through });
        }
    }

    /// Replaces the whole history with a summary.
    pub(in crate::builtin) async fn compact_all(
        &self,
        model: &Model<'_>,
        instructions: &str,
    ) -> Result<(), Failure> {
        if !self.messages.is_empty() {
            let summary =
                self.summarise(model, 0..self.prompt_index, instructions, self.budget()).await?;
            let through = self.attempt.history_cursor;
            model.turn.emit(Event::Compaction { summary: Some(summary), through });
        }
        Ok(())
    }

    /// Shrinks the context to `room` tokens, least important parts first: older turns, older
    /// results, this turn's earlier rounds, and last the results that the model has not read.
    pub(in crate::builtin) async fn shrink(
        &mut self,
        model: &Model<'_>,
        room: u64,
        compact: bool,
    ) -> Shrunk {
        let mut shrunk = Shrunk::default();
        self.is_shrunk = true;
        if compact {
            self.compact_history(model, room, &mut shrunk).await;
        }
        shrunk.cuts.extend(self.shorten(self.last_round(), room));
        let newest = self.last_round()..self.messages.len();
        let earlier = self.prompt_index + 1..newest.start;
        if self.size() - self.reclaimable(newest) > room && !earlier.is_empty() {
            self.replace(model, earlier, room, &mut shrunk).await;
            shrunk.has_replaced_rounds = true;
        }
        shrunk.cuts.extend(self.shorten(self.messages.len(), room));
        shrunk
    }

    /// The repair which says that requests were accepted with `room` tokens for their messages.
    pub(in crate::builtin) fn length_repair(&self, room: u64, is_certain: bool) -> Repair {
        Repair::Length { tokens: self.fixed_tokens + room.max(MIN_LEARNED_ROOM), is_certain }
    }

    /// Summarises all but the newest turns that fit a quarter of `room`.
    async fn compact_history(&mut self, model: &Model<'_>, room: u64, shrunk: &mut Shrunk) {
        let (mut end, mut kept) = (self.prompt_index, 0);
        for (index, message) in self.messages[..self.prompt_index].iter().enumerate().rev() {
            kept += estimate_tokens(message);
            if kept > room / 4 {
                break;
            } else if message.role == Role::User {
                end = index;
            }
        }
        if end > 0 {
            let first_kept = self.messages[end].id;
            shrunk.through = first_kept.checked_sub(1).unwrap_or(self.attempt.history_cursor);
            shrunk.summary = self.replace(model, 0..end, room, shrunk).await;
            self.prompt_index -= end;
        }
    }

    /// Removes messages, and returns the summary that stands for them, if one was written.
    async fn replace(
        &mut self,
        model: &Model<'_>,
        range: Range<usize>,
        room: u64,
        shrunk: &mut Shrunk,
    ) -> Option<String> {
        let limit = self.budget().min(self.fixed_tokens + room);
        let written = self.summarise(model, range.clone(), "", limit).await;
        self.messages.drain(range);
        match &written {
            Ok(text) => self.summary = Some(summary::as_message(text)),
            Err(cause) => {
                shrunk.summary_failure = Some(cause.clone());
                self.note_gap();
            }
        }
        written.ok()
    }

    /// Tells the model that messages are missing, unless a summary says that already.
    pub(super) fn note_gap(&mut self) {
        self.summary.get_or_insert_with(|| summary::as_message(DROPPED_NOTICE));
    }

    async fn summarise(
        &self,
        model: &Model<'_>,
        range: Range<usize>,
        instructions: &str,
        limit: u64,
    ) -> Result<String, NoSummary> {
        let messages: Vec<_> = self.summary.iter().chain(&self.messages[range]).collect();
        summary::write(model, self.adjustments.clone(), &messages, instructions, limit).await
    }

    /// Halves the longest tool results before `end` until all messages fit `room`. Large steps leave
    /// the start of the request unchanged for several rounds, which keeps the prompt cache valid.
    fn shorten(&mut self, end: usize, room: u64) -> Option<Repair> {
        let results = self.messages[..end].iter().filter(|m| m.role == Role::Tool);
        let longest = results.map(|result| result.text.len()).max()?;
        let (mut bytes, mut cut) = (longest.next_power_of_two().max(2 * MIN_RESULT_BYTES), None);
        while bytes > MIN_RESULT_BYTES && self.size() > room {
            bytes /= 2;
            self.apply(cut.insert(Repair::CutResults { bytes, spared: self.messages.len() - end }));
        }
        cut
    }

    /// The tokens that shortening could free in `range`.
    fn reclaimable(&self, range: Range<usize>) -> u64 {
        let results = self.messages[range].iter().filter(|message| message.role == Role::Tool);
        results
            .map(|result| estimate_tokens(result).saturating_sub(MIN_RESULT_BYTES as u64 / 3))
            .sum()
    }

    /// The index of this turn's latest assistant message, or else the number of messages.
    fn last_round(&self) -> usize {
        let last = self.messages.iter().rposition(|message| message.role == Role::Assistant);
        last.filter(|&index| index > self.prompt_index).unwrap_or(self.messages.len())
    }

    /// The estimated tokens that a request may have.
    fn budget(&self) -> u64 {
        let window = self.attempt.context_window;
        let reply = self.attempt.max_tokens.unwrap_or(DEFAULT_REPLY_TOKENS).min(window / 4);
        let stated = (window - reply).saturating_mul(100) / self.estimate_percent;
        stated.min(self.repaired.max_tokens.unwrap_or(u64::MAX))
    }
}

pub(super) fn cut_result(message: &mut Message, max_bytes: usize) {
    if message.role != Role::Tool {
        return;
    }
    if message.text.len() > max_bytes {
        message.text = cut_middle(&message.text, max_bytes).into_owned();
    }
    if max_bytes == MIN_RESULT_BYTES && !std::mem::take(&mut message.images).is_empty() {
        message.text.push_str("\n[An image was left out to fit the context window.]");
    }
}
