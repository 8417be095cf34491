//! Failed logins on their way to the audit record. Anybody can cause them, so they must not be able
//! to fill the disk.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::input::Peer;
use crate::access::{AuditAction, AuditEvent, actor};

/// The most failures that get a record of their own between two summaries.
const MAX_RECORDED: usize = 16;

#[derive(Default)]
pub(super) struct FailedLogins(Mutex<State>);

#[derive(Default)]
struct State {
    /// The token's name and the address of each failure that has been recorded.
    recorded: HashSet<(String, String)>,
    others: u64,
}

impl FailedLogins {
    /// The event for a failure, unless it repeats one or there have been too many.
    pub(super) fn note(&self, name: &str, peer: Option<Peer>, problem: &str) -> Vec<AuditEvent> {
        let address = peer.map(|Peer(address)| address.to_string()).unwrap_or_default();
        let mut state = self.0.lock();
        if state.recorded.len() < MAX_RECORDED
            && state.recorded.insert((name.to_owned(), address.clone()))
        {
            let event = AuditEvent::new(name, AuditAction::LoginFailed, address);
            return vec![event.details(format!("the token {problem}"))];
        }
        state.others += 1;
        Vec::new()
    }

    /// One event for the failures that got none since the last summary, if there were any.
    pub(super) fn summary(&self) -> Vec<AuditEvent> {
        let State { others, .. } = std::mem::take(&mut *self.0.lock());
        let event = AuditEvent::new(actor::UNKNOWN, AuditAction::LoginFailed, "*");
        Vec::from_iter((others > 0).then(|| event.details(format!("further failures: {others}"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_many_addresses_leaves_few_records_and_no_failure_uncounted() {
        let logins = FailedLogins::default();
        let fail =
            |n: u8| logins.note(actor::UNKNOWN, Some(Peer([10, 0, 0, n / 2].into())), "is wrong");
        assert_eq!((0..200).flat_map(fail).count(), MAX_RECORDED);
        assert_eq!(logins.summary()[0].details.as_deref(), Some("further failures: 184"));
        assert_eq!((logins.summary().len(), fail(0).len()), (0, 1));
    }
}
