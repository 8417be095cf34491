//! The one buffer of a running turn's events.
//!
//! The turn's owner gets every event, however slowly it reads. Followers come and go, and get the
//! newest ones. No reader ever delays the turn.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::views;
use crate::types::records::TurnUpdate;
use crate::types::{TurnEvent, TurnResult, json};

/// How much of the newest events is kept for followers. The newest event always is.
const MAX_RECENT_BYTES: usize = 1 << 20;
/// The most bytes of older events that may wait for the owner.
pub(super) const MAX_BACKLOG_BYTES: usize = 64 << 20;

pub(super) struct EventLog {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// The newest events, with their sizes.
    recent: VecDeque<(TurnEvent, usize)>,
    recent_bytes: usize,
    /// How many events came before those. Ids count from 1.
    dropped: u64,
    owner: Option<Owner>,
    open_requests: BTreeMap<u64, TurnEvent>,
    result: Option<TurnResult>,
}

#[derive(Default)]
struct Owner {
    /// The id of the last event that it has taken, or that is in its backlog.
    seen: u64,
    /// The events that left `recent` before it took them, with pieces of text merged.
    backlog: VecDeque<TurnEvent>,
    backlog_bytes: usize,
}

impl EventLog {
    pub(super) fn new() -> Self {
        let state = State { owner: Some(Owner::default()), ..State::default() };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// Adds an event. It gives false if the owner is too far behind.
    pub(super) fn push(&self, event: TurnEvent) -> bool {
        let (size, mut state) = (event.size(), self.state.lock());
        while state.recent_bytes + size > MAX_RECENT_BYTES && !state.recent.is_empty() {
            state.drop_oldest();
        }
        views::open_requests(&mut state.open_requests, &event);
        state.recent.push_back((event, size));
        state.recent_bytes += size;
        let is_within_limit =
            state.owner.as_ref().is_none_or(|it| it.backlog_bytes <= MAX_BACKLOG_BYTES);
        drop(state);
        self.changed.notify_waiters();
        is_within_limit
    }

    /// Ends the log. The result has the id after the last event.
    pub(super) fn end(&self, result: TurnResult) {
        self.state.lock().result = Some(result);
        self.changed.notify_waiters();
    }

    /// Says that the owner reads no more events.
    pub(super) fn release(&self) {
        self.state.lock().owner = None;
    }

    /// The id of the latest event or of the result, and the requests that wait.
    pub(super) fn progress(&self) -> (u64, Vec<TurnEvent>) {
        let state = self.state.lock();
        let last_id = state.last_event() + u64::from(state.result.is_some());
        (last_id, state.open_requests.values().cloned().collect())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.lock().result.is_some()
    }

    /// About how much memory the kept events and the result take.
    pub(super) fn size(&self) -> usize {
        let state = self.state.lock();
        state.recent_bytes + json::size(&state.result)
    }

    /// Waits for the first event, or else gives the result of a turn that ends without one.
    pub(super) async fn refusal(&self) -> Option<TurnResult> {
        self.wait_for(|state| match state.last_event() {
            0 => state.result.clone().map(Some),
            _ => Some(None),
        })
        .await
    }

    pub(super) async fn result(&self) -> TurnResult {
        self.wait_for(|state| state.result.clone()).await
    }

    /// The owner's next event, with adjacent pieces of text merged, or `None` at the end.
    pub(super) async fn next_for_owner(&self) -> Option<TurnEvent> {
        self.wait_for(|state| {
            state.take_for_owner().map(Some).or(state.result.as_ref().map(|_| None))
        })
        .await
    }

    /// What follows the id `seen`, with its own id, or `None` after the result.
    pub(super) async fn next_after(&self, seen: u64) -> Option<(u64, TurnUpdate)> {
        self.wait_for(|state| {
            let Some(index) = seen.checked_sub(state.dropped) else {
                return Some(Some((
                    state.dropped,
                    TurnUpdate::Gap { missed: state.dropped - seen },
                )));
            };
            if let Some((event, _)) = state.recent.get(index as usize) {
                return Some(Some((seen + 1, TurnUpdate::Event(event.clone()))));
            }
            let result = state.result.as_ref()?;
            Some(
                (seen == state.last_event())
                    .then(|| (seen + 1, TurnUpdate::Result(result.clone().into()))),
            )
        })
        .await
    }

    async fn wait_for<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut self.state.lock()) {
                return found;
            }
            changed.await;
        }
    }
}

impl State {
    fn last_event(&self) -> u64 {
        self.dropped + self.recent.len() as u64
    }

    fn drop_oldest(&mut self) {
        let Some((event, size)) = self.recent.pop_front() else { return };
        (self.dropped, self.recent_bytes) = (self.dropped + 1, self.recent_bytes - size);
        if let Some(owner) = self.owner.as_mut().filter(|owner| owner.seen < self.dropped) {
            owner.seen = self.dropped;
            if owner.backlog.back_mut().is_some_and(|last| last.merge(&event)) {
                owner.backlog_bytes += size - size_of::<TurnEvent>();
            } else {
                owner.backlog_bytes += size;
                owner.backlog.push_back(event);
            }
        }
    }

    fn take_for_owner(&mut self) -> Option<TurnEvent> {
        let owner = self.owner.as_mut()?;
        if let Some(event) = owner.backlog.pop_front() {
            owner.backlog_bytes -= event.size();
            return Some(event);
        }
        let mut unseen =
            self.recent.range((owner.seen - self.dropped) as usize..).map(|(event, _)| event);
        let mut event = unseen.next()?.clone();
        owner.seen += 1 + unseen.take_while(|next| event.merge(next)).count() as u64;
        Some(event)
    }
}
