//! The order of one attempt's calls: reads overlap, and a change has the workspace to itself.

use std::collections::BTreeSet;

use tokio::sync::watch;

/// The calls that have not ended, by their order of arrival.
#[derive(Default)]
pub(super) struct Line(watch::Sender<Waiting>);

#[derive(Default)]
struct Waiting {
    arrived: u64,
    all: BTreeSet<u64>,
    mutating: BTreeSet<u64>,
}

/// One call's place, which it leaves when dropped.
pub(super) struct Place {
    line: watch::Sender<Waiting>,
    number: u64,
    mutating: bool,
}

impl Line {
    pub(super) fn join(&self, mutating: bool) -> Place {
        let mut number = 0;
        // An arrival lets nobody go ahead, so nobody is woken.
        self.0.send_if_modified(|waiting| {
            waiting.arrived += 1;
            number = waiting.arrived;
            waiting.all.insert(number);
            waiting.mutating.extend(mutating.then_some(number));
            false
        });
        Place { line: self.0.clone(), number, mutating }
    }
}

impl Place {
    /// Waits until every earlier call that conflicts with this one has left.
    pub(super) async fn reached(&self) {
        let is_next = |waiting: &Waiting| {
            let conflicting = if self.mutating { &waiting.all } else { &waiting.mutating };
            conflicting.first().is_none_or(|&first| first >= self.number)
        };
        // The wait cannot fail, because this place holds a sender.
        let _ = self.line.subscribe().wait_for(is_next).await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.line.send_modify(|waiting| {
            waiting.all.remove(&self.number);
            waiting.mutating.remove(&self.number);
        });
    }
}
