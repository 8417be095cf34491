//! How commands reach a running turn.

use std::sync::OnceLock;

use tackroom_plugin_api::CancellationToken;

use super::clock::WaitClock;
use super::requests::OpenRequests;
use super::steering::Steering;
use crate::types::{Error, ErrorCode};

/// Stops, steers and answers one turn.
#[derive(Default)]
pub(crate) struct Control {
    pub(super) stopped: CancellationToken,
    /// The first reason to stop, which is the one that the turn ends with.
    reason: OnceLock<Error>,
    pub(crate) steering: Steering,
    pub(crate) requests: OpenRequests,
    pub(crate) clock: WaitClock,
}

impl Control {
    pub(crate) fn stop(&self, reason: Error) {
        self.reason.get_or_init(|| reason);
        self.stopped.cancel();
    }

    pub(crate) fn stop_reason(&self) -> Option<Error> {
        self.reason.get().cloned()
    }

    /// Does `work`, unless the turn is stopped first.
    pub(crate) async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            reason = self.stopping() => Err(reason),
            done = work => Ok(done),
        }
    }

    /// Like [`unless_stopped`](Self::unless_stopped), except that a shutdown lets `work` go on. A
    /// turn that meets a shutdown must come far enough to be stored as failed.
    pub(crate) async fn despite_shutdown<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        match self.unless_stopped(&mut work).await {
            Err(reason) if reason.code() == ErrorCode::ShuttingDown => Ok(work.await),
            done => done,
        }
    }

    async fn stopping(&self) -> Error {
        self.stopped.cancelled().await;
        self.stop_reason().expect("`stop` sets the reason before it fires the token")
    }
}
