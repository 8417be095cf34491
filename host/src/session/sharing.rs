//! Lets the other hosts of a shared store find and follow this host's turns.
//!
//! A turn that is stored at once and followed only here costs no statement for that.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt as _, StreamExt as _};
use tokio::time::{Instant, timeout};

use super::runner::{LiveTurn, Runners};
use crate::store::{RelayedEvent, SharedStore, Topic, Unstored, UnstoredTurn};
use crate::types::SessionKey;
use crate::types::records::TurnUpdate;

/// A turn that waits for its session or for a place is announced after this time.
const ANNOUNCE_WAITING: Duration = Duration::from_millis(20);
/// One that is only slow to be stored gets longer, so that a busy database is not given more to do.
const ANNOUNCE_SLOW: Duration = Duration::from_millis(500);
const ANNOUNCEMENTS_PER_LEASE: u32 = 4;
/// The pause between two batches of events, in which the next one gathers.
const RELAY_PAUSE: Duration = Duration::from_millis(4);
const RELAY_RETRY: Duration = Duration::from_millis(250);
/// A follower who last saw the turn running may ask for it this long after its end.
const LATE_REQUESTS: Duration = Duration::from_secs(1);

impl Runners {
    pub(super) fn share(self: &Arc<Self>, turn: &Arc<LiveTurn>, key: &SessionKey) {
        if self.store.shared().is_none() {
            return;
        }
        let mut requests = self.store.subscribe(Topic::Followed(turn.id.clone()));
        let (runners, turn, key) = (Arc::clone(self), Arc::clone(turn), key.clone());
        tokio::spawn(async move {
            let shared = runners.store.shared()?;
            let relaying = relay(shared, &turn, &mut requests);
            let ((), is_followed) = tokio::join!(runners.announce(shared, &turn, key), relaying);
            let (run, end) = (turn.id.clone(), turn.events.progress().0);
            drop(turn);
            if !is_followed {
                timeout(LATE_REQUESTS, requests.next()).await.ok()?;
            }
            // Without this, the follower finds the end by itself a second later.
            shared.relay(&run, &[RelayedEvent { id: end, event: None }]).await.ok()
        });
    }

    /// Keeps the turn announced until it is stored or has ended.
    async fn announce(&self, shared: &dyn SharedStore, turn: &LiveTurn, session: SessionKey) {
        let _findable = turn.findable.drop_guard_ref();
        let settled = || turn.stored.run_until_cancelled(turn.events.result());
        let (run, token) = (turn.id.clone(), turn.actor().to_owned());
        let waiting = UnstoredTurn { run, session, token, state: Unstored::Waiting };
        let (mut wait, mut was_announced, queued) = (ANNOUNCE_WAITING, false, Instant::now());
        let result = loop {
            if let Ok(result) = timeout(wait, settled()).await {
                break result.filter(|_| !turn.stored.is_cancelled());
            }
            let is_waiting = !turn.has_started.load(Ordering::Relaxed)
                || turn.has_met_lease.load(Ordering::Relaxed);
            if !is_waiting && !was_announced && queued.elapsed() < ANNOUNCE_SLOW {
                continue;
            }
            match shared.announce(&waiting).await {
                Ok(()) => turn.findable.cancel(),
                Err(error) if !was_announced && !turn.stored.is_cancelled() => {
                    self.stop(turn, error.into())
                }
                // The store refuses to begin the turn if the announcement runs out.
                Err(_) => {}
            }
            (wait, was_announced) = (self.setup.get().limits.lease / ANNOUNCEMENTS_PER_LEASE, true);
        };
        // If this fails, the announcement runs out.
        drop(match result.and_then(|result| result.error) {
            _ if !was_announced => Ok(()),
            Some(error) => {
                let state = Unstored::Ended { error, result_id: turn.events.progress().0 };
                shared.announce(&UnstoredTurn { state, ..waiting }).await
            }
            None => shared.withdraw(&turn.id).await,
        });
    }
}

/// Relays the turn's events from the first request on. When the turn has ended, it says whether
/// anybody has asked.
async fn relay(
    shared: &dyn SharedStore,
    turn: &LiveTurn,
    requests: &mut BoxStream<'static, ()>,
) -> bool {
    tokio::select! {
        _ = requests.next() => {}
        _ = turn.events.result() => return false,
    }
    let mut seen = 0;
    loop {
        let (mut batch, mut next) = (Vec::new(), turn.events.next_after(seen).await);
        while let Some((id, update)) = next.take_if(|it| !matches!(it.1, TurnUpdate::Result(_))) {
            // A follower tells a gap from the ids.
            if let TurnUpdate::Event(event) = update {
                batch.push(RelayedEvent { id, event: Some(event) });
            }
            (seen, next) = (id, turn.events.next_after(id).now_or_never().flatten());
        }
        while !batch.is_empty() && shared.relay(&turn.id, &batch).await.is_err() {
            if timeout(RELAY_RETRY, turn.events.result()).await.is_ok() {
                return true;
            }
        }
        match next {
            Some(_result) => return true,
            None => tokio::time::sleep(RELAY_PAUSE).await,
        }
    }
}
