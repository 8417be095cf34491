//! Keeps the requests of each session in their order, although each has a task of its own.

use std::collections::HashMap;

use agent_client_protocol_schema::v1::SessionId;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

/// For each session, a token that is cancelled when its latest request lets the next one go on.
#[derive(Default)]
pub(super) struct RequestOrder(Mutex<HashMap<SessionId, CancellationToken>>);

impl RequestOrder {
    /// Takes the next place in the session's queue at once. The future waits for the requests
    /// before it, and gives a guard that holds the later ones back until it is dropped.
    pub(super) fn enter(&self, session: &SessionId) -> impl Future<Output = DropGuard> + use<> {
        let (mut latest, done) = (self.0.lock(), CancellationToken::new());
        latest.retain(|_, token| !token.is_cancelled());
        let (earlier, guard) = (latest.insert(session.clone(), done.clone()), done.drop_guard());
        async move {
            if let Some(earlier) = earlier {
                earlier.cancelled().await;
            }
            guard
        }
    }
}
