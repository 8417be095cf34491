//! A turn's two time limits: one for its work, and one for the time in which it waits for a person.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::types::{Error, ErrorCode};

/// Counts the time in which a turn waits for a person.
#[derive(Default)]
pub(crate) struct WaitClock(watch::Sender<Waits>);

#[derive(Clone, Copy, Default)]
struct Waits {
    /// How many requests are open.
    open: usize,
    /// Since when any has been open.
    since: Option<Instant>,
    /// The time that was waited before that.
    earlier: Duration,
}

/// The clock runs for as long as one of these exists.
pub(super) struct Waiting<'a>(&'a WaitClock);

impl WaitClock {
    pub(super) fn start(&self) -> Waiting<'_> {
        self.0.send_modify(|waits| {
            waits.open += 1;
            waits.since.get_or_insert_with(Instant::now);
        });
        Waiting(self)
    }

    pub(super) fn waited(&self) -> Duration {
        let Waits { since, earlier, .. } = *self.0.borrow();
        earlier + since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Resolves when either limit has passed, with the reason to stop the turn. That is at
    /// `started + timeout + wait_timeout` at the latest.
    pub(crate) async fn expiry(
        &self,
        started: Instant,
        timeout: Duration,
        wait_timeout: Duration,
    ) -> Error {
        let mut changes = self.0.subscribe();
        let has_waited_too_long = loop {
            let Waits { since, earlier, .. } = *changes.borrow_and_update();
            let work_ends = started + timeout + earlier.min(wait_timeout);
            let wait_ends = since.filter(|since| *since < work_ends);
            let wait_ends = wait_ends.map(|since| since + wait_timeout.saturating_sub(earlier));
            tokio::select! {
                biased;
                Ok(()) = changes.changed() => {}
                () = sleep_until(wait_ends.unwrap_or(work_ends)) => break wait_ends.is_some(),
            }
        };
        let why = match has_waited_too_long {
            true => format!(
                "the turn has waited {wait_timeout:?} for approvals and answers, which is its \
                 limit; raise it with `waitTimeoutSeconds`"
            ),
            false => format!(
                "the turn passed its time limit of {timeout:?}; raise it with --timeout or \
                 `timeoutSeconds`"
            ),
        };
        Error::new(ErrorCode::Timeout, why)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|waits| {
            waits.open -= 1;
            let ended = waits.since.take_if(|_| waits.open == 0);
            waits.earlier += ended.map_or(Duration::ZERO, |since| since.elapsed());
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    /// When a turn with limits of 10 and 100 seconds is stopped, and why.
    async fn end_of(spells_of_work_and_wait: &[(u64, u64)]) -> (u64, String) {
        let (clock, started, seconds) = (WaitClock::default(), Instant::now(), Duration::from_secs);
        let turn = async {
            for &(work, wait) in spells_of_work_and_wait {
                sleep(seconds(work)).await;
                let _two_at_once = (clock.start(), clock.start());
                sleep(seconds(wait)).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            error = clock.expiry(started, seconds(10), seconds(100)) => {
                (started.elapsed().as_secs(), error.to_string())
            }
            never = turn => never,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn work_and_waiting_each_count_only_against_their_own_limit() {
        for (spells, end, limit) in [
            (&[][..], 10, "`timeoutSeconds`"),
            (&[(4, 50), (4, 30)], 90, "`timeoutSeconds`"),
            (&[(4, 60), (5, 60)], 109, "`waitTimeoutSeconds`"),
        ] {
            let (ended, why) = end_of(spells).await;
            assert!(ended == end && why.contains(limit), "{spells:?}: {ended}, {why}");
        }
    }
}
