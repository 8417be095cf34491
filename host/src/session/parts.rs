//! Following and reading a turn in [parts](TurnPart), for a caller that runs tools of its own.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt as _};
use tackroom_plugin_api::Message;

use super::followers::follow_journal;
use super::foreign::stored_turn;
use super::opening::is_note;
use super::runner::{LiveTurn, Runners};
use super::turns::{Ended, Turns};
use super::views::{Replay, ResultView};
use crate::store::{Extent, Reader, SessionQuery, TurnInfo};
use crate::types::records::{TurnState, TurnSummary, TurnUpdate};
use crate::types::token::Token;
use crate::types::{
    Command, Entry, Error, MessageEntry, SessionKey, StoredParts, TurnEvent, TurnPart, UserRequest,
};

impl Turns {
    /// The turn's updates after the calls of the request `after`, or from its start for 0. None is
    /// lost: after a gap they start again, from the journal.
    pub(crate) async fn follow_part(
        &self,
        id: &str,
        after: u64,
    ) -> Result<BoxStream<'static, TurnUpdate>, Error> {
        let updates = self.follow(id, 0).await?.ok_or_else(|| Error::turn_not_found(id))?;
        let follower = PartFollower {
            runners: Some(Arc::clone(&self.0)),
            run: id.to_owned(),
            after,
            has_begun: after == 0,
            updates,
        };
        Ok(stream::unfold(follower, PartFollower::next).boxed())
    }

    /// Resolves when the calls that a turn has handed over are stored, so that any host finds them.
    /// The calls of another host's turn have been read from the store, unless they were relayed.
    pub(crate) async fn commit_calls(&self, id: &str) -> Result<(), Error> {
        match self.0.local_turn(id) {
            Some(turn) => turn.control.requests.commit().await,
            None if self.0.store.shared().is_some() => {
                self.command(id, Command::CommitRequests).await
            }
            None => Ok(()),
        }
    }

    /// The parts of a turn, as far as they are stored.
    pub(crate) async fn parts(&self, id: &str) -> Result<StoredParts, Error> {
        let store = &*self.0.store;
        let TurnInfo { session: key, turn, .. } = stored_turn(store, id).await?;
        let (mut replay, mut result) =
            (Replay::new(key.clone(), id.to_owned(), 0), ResultView::new(&key, id));
        let (mut parts, mut part) = (Vec::new(), TurnPart::default());
        let (mut last_answered, mut kept_instructions, mut digests) = (0, None, None);
        for stored in store.entries(turn.id, 0, Reader::Client).await? {
            result.apply(&stored.numbered.entry);
            match &stored.numbered.entry {
                Entry::InstructionsKept { text } => kept_instructions = Some(text.clone()),
                Entry::RequestDigests(recorded) => digests = Some(recorded.clone()),
                _ => {}
            }
            for (_, update) in replay.updates(&stored.numbered) {
                if let Some(TurnEvent::Closed { request, answered: true }) = part.apply(update) {
                    last_answered = request;
                } else if let Some((request, _)) = part.calls() {
                    parts.push(std::mem::replace(&mut part, TurnPart::after(request)));
                }
            }
        }
        if turn.status != TurnState::Running {
            part.apply(TurnUpdate::Result(result.finish().into()));
        }
        parts.push(part);
        let session = store.sessions(SessionQuery::Key(key.clone())).await?.pop();
        // What came before a reset is no longer part of any conversation.
        let session = session.filter(|session| session.generation == turn.generation);
        let session = session.ok_or_else(|| Error::turn_not_found(id))?;
        let is_next = |live: &Arc<LiveTurn>| live.id != id && !live.events.has_ended();
        let is_latest =
            session.position == turn.id && !self.0.local_turns(Some(&key)).iter().any(is_next);
        let (token, model) = (turn.token, turn.model);
        Ok(StoredParts {
            session,
            token,
            model,
            kept_instructions,
            digests,
            parts,
            last_answered,
            is_latest,
        })
    }

    /// The messages of the turn's session up to the turn's end, or up to the calls of the request
    /// `until`. Those calls come without their results.
    pub(crate) async fn history_until(
        &self,
        id: &str,
        until: Option<u64>,
    ) -> Result<Vec<Message>, Error> {
        let TurnInfo { session, turn, .. } = stored_turn(&*self.0.store, id).await?;
        let journal = self.0.store.journal(&session, Extent::SinceResetWithImages).await?;
        let entries = journal.ok_or_else(|| Error::turn_not_found(id))?.entries;
        let (mut messages, mut open, mut is_past) = (Vec::new(), HashSet::new(), false);
        for stored in entries.into_iter().filter(|stored| stored.turn <= turn.id) {
            match stored.numbered.entry {
                entry if is_note(&entry) => {}
                Entry::Message(MessageEntry { message, hidden: false, .. }) => {
                    // A host tool that ran beside the caller's may have ended later.
                    let ends_call = message.tool_call_id.as_ref().is_some_and(|id| open.remove(id));
                    if !is_past || ends_call {
                        open.extend(message.tool_calls.iter().map(|call| call.id.clone()));
                        messages.push(Message { id: 0, provider_state: None, ..message });
                    }
                }
                Entry::RequestOpened { id, request: UserRequest::ClientCalls(calls) }
                    if stored.turn == turn.id && Some(id) == until =>
                {
                    open.retain(|id| calls.iter().all(|call| call.id != *id));
                    is_past = true;
                }
                _ => {}
            }
        }
        Ok(messages)
    }

    /// Cancels the session's turn if it waits for its caller's tools and is not the turn `except`.
    /// It resolves when that turn has ended.
    pub(crate) async fn cancel_waiting(&self, key: &SessionKey, except: &str) -> Result<(), Error> {
        for turn in self.active(Some(key)).await? {
            if turn.id != except && waits_for_calls(&turn) {
                self.cancel_and_wait(&turn).await?;
            }
        }
        Ok(())
    }

    /// If the token has all the turns that it may, this ends one that only waits for its caller's
    /// tools. Many clients never answer the last call. A turn of the session `key` goes first, and
    /// else the oldest.
    pub(crate) async fn make_room(
        &self,
        token: &Token,
        key: Option<&SessionKey>,
    ) -> Result<(), Error> {
        if self.0.state.lock().has_room_for(token) {
            return Ok(());
        }
        let local = self.0.local_turns(None).into_iter().filter_map(|turn| turn.summary());
        let waiting = local.filter(|turn| turn.token == token.name && waits_for_calls(turn));
        match waiting.min_by_key(|turn| Some(&turn.session) != key) {
            Some(turn) => self.cancel_and_wait(&turn).await,
            None => Ok(()),
        }
    }

    /// The same for a token whose limit the turns of all hosts have reached together. It fails if
    /// none of them only waits.
    pub(super) async fn make_room_anywhere(&self, token: &Token) -> Result<(), Error> {
        let active = self.select(None, Ended::LeftOut, |_, name| name == token.name).await?;
        let waiting = active.into_iter().find(waits_for_calls);
        self.cancel_and_wait(&waiting.ok_or_else(|| token.concurrency_limit())?).await
    }

    async fn cancel_and_wait(&self, turn: &TurnSummary) -> Result<(), Error> {
        self.command(&turn.id, Command::Cancel).await?;
        if let Some(rest) = self.follow(&turn.id, turn.last_event_id).await? {
            rest.count().await;
        }
        Ok(())
    }
}

fn waits_for_calls(turn: &TurnSummary) -> bool {
    turn.requests.iter().any(|event| matches!(event, TurnEvent::ClientCalls { .. }))
}

impl Runners {
    /// A new turn in a session means that nobody will answer the calls of the turn before it.
    pub(super) fn make_way(self: &Arc<Self>, key: &SessionKey, new_turn: &str) {
        let (turns, key, id) = (Turns(Arc::clone(self)), key.clone(), new_turn.to_owned());
        // If this fails, the new turn waits until the other one reaches its limit.
        tokio::spawn(async move { turns.cancel_waiting(&key, &id).await });
    }
}

struct PartFollower {
    /// It is `None` once the journal has taken over.
    runners: Option<Arc<Runners>>,
    run: String,
    after: u64,
    has_begun: bool,
    updates: BoxStream<'static, (u64, TurnUpdate)>,
}

impl PartFollower {
    async fn next(mut self) -> Option<(TurnUpdate, Self)> {
        loop {
            let (_, update) = self.updates.next().await?;
            let has_missed_some = match &update {
                TurnUpdate::Gap { .. } => self.has_begun,
                _ if self.has_begun => return Some((update, self)),
                TurnUpdate::Event(TurnEvent::ClientCalls { request, .. }) => {
                    self.has_begun = *request == self.after;
                    *request > self.after
                }
                TurnUpdate::Event(TurnEvent::Closed { request, .. }) => *request == self.after,
                TurnUpdate::Event(_) => false,
                TurnUpdate::Result(_) => true,
            };
            if has_missed_some {
                let store = Arc::clone(&self.runners.take()?.store);
                let info = stored_turn(&*store, &self.run).await.ok()?;
                self.updates = follow_journal(&store, &info, 0);
                self.has_begun = self.after == 0;
                return Some((TurnUpdate::Gap { missed: 0 }, self));
            }
        }
    }
}
