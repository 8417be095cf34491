//! The threads on which a plugin's code runs, or on which the host waits for a plugin.
//!
//! A plugin can keep such a thread for ever. These threads therefore do not come from the blocking
//! pool of the host's runtime, which the store and the file tools need. The pool here has no limit
//! of its own. Instead, each instance of a plugin has [`Quotas`].

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

use super::functions::{Function, ObjectKind, Reach};

/// The most threads for one instance's attempts, and the most for its callbacks.
const MAX_ATTEMPT_THREADS: usize = 4096;
/// The most threads for one instance's other calls on each kind of object.
const MAX_CALL_THREADS: usize = 512;

/// Only the blocking pool of this runtime is used.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_current_thread()
        .max_blocking_threads(1 << 20)
        .thread_name("tackroom-call")
        .build()
        .expect("a runtime without drivers opens nothing")
});

/// The blocking threads of a runtime.
#[derive(Clone)]
pub(super) struct Pool(pub(super) Handle);

impl Pool {
    /// The pool that every instance of the host uses.
    pub(super) fn shared() -> Self {
        Self(POOL.handle().clone())
    }

    /// Runs `work` in the context of the caller's runtime.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let caller = Handle::try_current().ok();
        self.0.spawn_blocking(move || {
            let _context = caller.as_ref().map(Handle::enter);
            work()
        })
    }

    /// Runs `work` on a thread that counts against the permit's quota until `work` returns.
    pub(super) fn spawn_with(
        &self,
        permit: OwnedSemaphorePermit,
        work: impl FnOnce() + Send + 'static,
    ) {
        self.spawn(move || {
            work();
            drop(permit);
        });
    }
}

/// Runs `work` on a thread of the shared pool, in the context of the caller's runtime.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Pool::shared().spawn(work)
}

/// Waits for `work` on a thread of the pool, and passes its panic on.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Runs `work` on every item and blocks until all are done. It uses at most `max_threads` threads,
/// of which the calling thread is one.
pub fn for_each_in_parallel<T: Sync>(items: &[T], max_threads: usize, work: impl Fn(&T) + Sync) {
    let next = AtomicUsize::new(0);
    let take_items = || {
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            work(item);
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..items.len().min(max_threads) {
            // If this thread cannot be started, the others do its share.
            let _ = std::thread::Builder::new().spawn_scoped(scope, take_items);
        }
        take_items();
    });
}

/// How many threads one instance may hold. Each kind of call has its own count, because an attempt
/// that blocks may be waiting for a tool, middleware or a callback of the same instance.
pub(super) struct Quotas {
    pub(super) pool: Pool,
    attempts: Arc<Semaphore>,
    /// For the calls that are not attempts, by [`ObjectKind`].
    calls: [Arc<Semaphore>; ObjectKind::COUNT],
    callbacks: Arc<Semaphore>,
}

impl Quotas {
    pub(super) fn new(pool: Pool) -> Self {
        let [attempts, callbacks] = [MAX_ATTEMPT_THREADS; 2].map(Semaphore::new).map(Arc::new);
        let calls = [MAX_CALL_THREADS; ObjectKind::COUNT].map(Semaphore::new).map(Arc::new);
        Self { pool, attempts, calls, callbacks }
    }

    pub(super) fn of(&self, function: Function) -> &Arc<Semaphore> {
        let rules = function.rules();
        if rules.reach == Reach::Attempt {
            &self.attempts
        } else {
            &self.calls[rules.object as usize]
        }
    }

    /// Fails the calls that wait for a thread. Callbacks that are due are still made.
    pub(super) fn close(&self) {
        self.calls.iter().chain([&self.attempts]).for_each(|quota| quota.close());
    }

    /// Runs a service's `done` or the plugin's `cancel`, as soon as the quota allows a thread for
    /// it.
    pub(super) fn call_back(&self, runtime: &Handle, callback: impl FnOnce() + Send + 'static) {
        match Arc::clone(&self.callbacks).try_acquire_owned() {
            Ok(permit) => self.pool.spawn_with(permit, callback),
            Err(_) => {
                let (pool, permit) =
                    (self.pool.clone(), Arc::clone(&self.callbacks).acquire_owned());
                runtime.spawn(async move {
                    permit.await.map(|permit| pool.spawn_with(permit, callback))
                });
            }
        }
    }
}
