//! Runs the futures of an instance's calls, and completes each call exactly once.

use std::collections::HashMap;
use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt as _;
use parking_lot::Mutex;
use tackroom_abi::{Status, TACKROOM_OK, TACKROOM_UNCHANGED};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::host::{HostLink, TurnLink};
use crate::bridge::Reply;
use crate::{Failure, Turn, TurnHandle};

/// What all the objects of one instance share.
pub(super) struct Calls {
    host: HostLink,
    /// Kept because a bare `tokio::spawn` finds no runtime on the host's threads.
    runtime: Handle,
    open: Mutex<HashMap<u64, CancellationToken>>,
}

impl Calls {
    pub(super) fn new(host: HostLink, runtime: Handle) -> Arc<Self> {
        Arc::new(Self { host, runtime, open: Mutex::default() })
    }

    /// Starts a call whose future is dropped on cancel. The future is polled once on the host's
    /// thread, so work that never waits costs no hand-over.
    pub(super) fn start(
        self: &Arc<Self>,
        call: u64,
        work: impl Future<Output = Reply> + Send + 'static,
    ) -> Status {
        let _runtime = self.runtime.enter();
        let mut work = Box::pin(async move {
            let ended = AssertUnwindSafe(work).catch_unwind().await;
            ended.unwrap_or_else(|panic| Failure::from_panic(&*panic).into())
        });
        let Some(reply) = work.as_mut().now_or_never() else {
            let open = self.open(call);
            let cancel = open.cancel.clone();
            self.runtime.spawn(open.complete_with(async move {
                let reply = cancel.run_until_cancelled(work).await;
                reply.unwrap_or_else(|| Failure::cancelled().into())
            }));
            return TACKROOM_OK;
        };
        drop(work);
        if reply.status == TACKROOM_UNCHANGED {
            return TACKROOM_UNCHANGED;
        }
        self.host.complete(call, &reply);
        TACKROOM_OK
    }

    /// Starts an attempt, which handles its own cancel through [`Turn::drive`]. One that has to wait
    /// gets a thread of its own, so that an attempt which blocks or loops stops no other.
    pub(super) fn start_attempt<F>(
        self: &Arc<Self>,
        call: u64,
        work: impl FnOnce(Turn) -> F,
    ) -> Status
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let _runtime = self.runtime.enter();
        let mut open = self.open(call);
        let link = Arc::new(TurnLink { host: self.host, call });
        let mut work = Box::pin(work(Turn::new(link, open.cancel.clone())));
        match work.as_mut().now_or_never() {
            Some(reply) => open.reply = Some(reply),
            None => {
                let (runtime, task) = (self.runtime.clone(), open.complete_with(work));
                self.runtime.spawn_blocking(move || runtime.block_on(task));
            }
        }
        TACKROOM_OK
    }

    /// The handle by which a call that is no attempt reaches its turn.
    pub(super) fn handle(&self, call: u64) -> TurnHandle {
        TurnHandle::new(Arc::new(TurnLink { host: self.host, call }))
    }

    pub(super) fn cancel(&self, call: u64) {
        let token = self.open.lock().get(&call).cloned();
        token.inspect(CancellationToken::cancel);
    }

    fn open(self: &Arc<Self>, call: u64) -> OpenCall {
        let cancel = CancellationToken::new();
        self.open.lock().insert(call, cancel.clone());
        // The host may have cancelled the call before it was recorded here.
        if self.host.should_stop(call) {
            cancel.cancel();
        }
        OpenCall { calls: Arc::clone(self), call, cancel, reply: None }
    }
}

/// Completes its call when dropped, so that a task that panics or is shut down completes too.
struct OpenCall {
    calls: Arc<Calls>,
    call: u64,
    cancel: CancellationToken,
    reply: Option<Reply>,
}

impl OpenCall {
    fn complete_with(self, work: impl Future<Output = Reply>) -> impl Future<Output = ()> {
        // The work may borrow the call's arguments, which end with the completion. A tuple drops
        // its fields in order, however the task ends.
        let task = (Box::pin(work), self);
        async move {
            let mut task = task;
            task.1.reply = Some(task.0.as_mut().await);
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.calls.open.lock().remove(&self.call);
        let reply = self.reply.take();
        let reply = reply.unwrap_or_else(|| Failure::harness("its task ended early").into());
        self.calls.host.complete(self.call, &reply);
    }
}
