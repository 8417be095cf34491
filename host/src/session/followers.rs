//! Following a turn that is not in this host's memory.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt as _};

use super::foreign::{ForeignTurn, INTERRUPTED_RESULT_ID, stored_turn};
use super::views::{Replay, ResultView};
use crate::store::{Reader, RelayedEvent, Store, Topic, TurnInfo};
use crate::types::records::{TurnState, TurnUpdate};

/// Updates with their ids. They end without a result if the session is deleted or the store fails.
pub(super) type Updates = BoxStream<'static, (u64, TurnUpdate)>;

/// The turn's updates after the id `after`.
pub(super) fn follow(store: &Arc<dyn Store>, turn: &ForeignTurn, after: u64) -> Updates {
    match turn {
        ForeignTurn::Stored(info) if store.shared().is_none() || turn.result_id().is_some() => {
            follow_journal(store, info, after)
        }
        _ => {
            let follower = RelayFollower {
                store: Arc::clone(store),
                run: turn.id().to_owned(),
                seen: after,
                had_stream: false,
                changes: store.subscribe(Topic::Turn(turn.id().to_owned())),
                must_wait: false,
            };
            stream::unfold(Some(follower), async |follower| follower?.next().await)
                .flatten()
                .boxed()
        }
    }
}

pub(super) fn follow_journal(store: &Arc<dyn Store>, info: &TurnInfo, after: u64) -> Updates {
    JournalFollower::start(
        store,
        info,
        Replay::new(info.session.clone(), info.turn.run.clone(), after),
    )
}

/// Follows the events that a turn's host relays, and turns to the journal when the turn has ended.
struct RelayFollower {
    store: Arc<dyn Store>,
    run: String,
    seen: u64,
    had_stream: bool,
    changes: BoxStream<'static, ()>,
    must_wait: bool,
}

impl RelayFollower {
    /// Gives some updates, and the follower back if more will come.
    async fn next(mut self) -> Option<(Updates, Option<Self>)> {
        if std::mem::replace(&mut self.must_wait, true) {
            self.changes.next().await?;
        }
        let relayed = self.store.shared()?.relayed(&self.run, self.seen).await.ok()?;
        let may_have_ended = relayed.last().is_none_or(|last| last.event.is_none());
        let mut updates = Vec::new();
        for RelayedEvent { id, event } in relayed {
            let Some(event) = event else { break };
            if id > self.seen + 1 {
                updates.push((id - 1, TurnUpdate::Gap { missed: id - 1 - self.seen }));
            }
            updates.push((id, TurnUpdate::Event(event)));
            (self.seen, self.had_stream) = (id, true);
        }
        let updates = stream::iter(updates);
        if may_have_ended {
            let turn = ForeignTurn::find(&*self.store, &self.run).await.ok()?;
            if let Some(result_id) = turn.result_id() {
                return Some((updates.chain(self.rest(turn, result_id).await?).boxed(), None));
            }
        }
        Some((updates.boxed(), Some(self)))
    }

    async fn rest(self, turn: ForeignTurn, result_id: u64) -> Option<Updates> {
        let ForeignTurn::Stored(info) = turn else {
            let result = turn.result(&*self.store).await.ok()??;
            return Some(stream::iter([(result_id, TurnUpdate::Result(result.into()))]).boxed());
        };
        let replay = Replay::new(info.session.clone(), self.run, self.seen);
        let replay = if self.had_stream { replay.after_stream() } else { replay };
        Some(JournalFollower::start(&self.store, &info, replay))
    }
}

/// Follows a turn through its journal.
struct JournalFollower {
    store: Arc<dyn Store>,
    replay: Replay,
    /// It is `None` once the result has been queued.
    result: Option<ResultView>,
    last_entry: u64,
    changes: BoxStream<'static, ()>,
    ready: VecDeque<(u64, TurnUpdate)>,
}

impl JournalFollower {
    fn start(store: &Arc<dyn Store>, info: &TurnInfo, replay: Replay) -> Updates {
        let follower = Self {
            store: Arc::clone(store),
            result: Some(ResultView::new(&info.session, &replay.run)),
            changes: store.subscribe(Topic::Turn(replay.run.clone())),
            replay,
            last_entry: 0,
            ready: VecDeque::new(),
        };
        stream::unfold(follower, Self::next).boxed()
    }

    async fn next(mut self) -> Option<((u64, TurnUpdate), Self)> {
        while self.ready.is_empty() {
            let mut result = self.result.take()?;
            // The turn is read first, so that a turn which has ended has all its entries.
            let TurnInfo { turn, last_event, .. } =
                stored_turn(&*self.store, &self.replay.run).await.ok()?;
            for stored in self.store.entries(turn.id, self.last_entry, Reader::Client).await.ok()? {
                self.last_entry = stored.id;
                result.apply(&stored.numbered.entry);
                self.ready.extend(self.replay.updates(&stored.numbered));
            }
            if turn.status == TurnState::Running {
                self.result = Some(result);
                if self.ready.is_empty() {
                    self.changes.next().await?;
                }
            } else {
                let id = last_event.unwrap_or(INTERRUPTED_RESULT_ID);
                self.ready.push_back((id, TurnUpdate::Result(result.finish().into())));
            }
        }
        Some((self.ready.pop_front()?, self))
    }
}
