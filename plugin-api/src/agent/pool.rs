//! Keeps an agent program's processes between turns.

use std::collections::VecDeque;
use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// A process that a [`Pool`] can keep.
pub trait Pooled: Send + 'static {
    /// Whether it can take another turn. The pool drops one that cannot, without closing it,
    /// because other turns may still be running on it.
    fn is_usable(&self) -> bool;

    /// Lets it write its files and exit.
    fn close(self) -> impl Future<Output = ()> + Send;
}

/// The operator's settings for a [`Pool`]: `warmProcesses` and `warmSeconds`. It ignores other keys.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolConfig {
    warm_processes: usize,
    warm_seconds: f64,
}

impl Default for PoolConfig {
    fn default() -> Self {
        Self { warm_processes: 4, warm_seconds: 300.0 }
    }
}

impl PoolConfig {
    /// An empty pool with these limits.
    pub fn pool<P: Pooled>(self) -> Pool<P> {
        let max_wait = Duration::try_from_secs_f64(self.warm_seconds).unwrap_or_default();
        Pool::new(self.warm_processes, max_wait)
    }
}

/// Warm processes. Clones share the pool.
///
/// If a process serves one turn at a time, [`take`](Self::take) it for the turn and
/// [`keep`](Self::keep) it afterwards. If it serves many at once, leave it in the pool and use
/// [`find_or_start`](Self::find_or_start). Call [`close`](Self::close) from
/// [`PluginApi::on_shutdown`](crate::PluginApi::on_shutdown).
pub struct Pool<P>(Arc<Shared<P>>);

struct Shared<P> {
    capacity: usize,
    max_wait: Duration,
    next_id: AtomicU64,
    /// The oldest entry is first.
    entries: Mutex<VecDeque<Entry<P>>>,
    /// The timers, and the processes that are closing.
    tasks: Mutex<JoinSet<()>>,
    starting: tokio::sync::Mutex<()>,
}

struct Entry<P> {
    id: u64,
    process: P,
    /// Dropping this stops the entry's timer.
    _timer: oneshot::Sender<()>,
}

impl<P> Clone for Pool<P> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<P: Pooled> Pool<P> {
    /// A pool that holds up to `capacity` processes, and closes each `max_wait` after it was added.
    pub fn new(capacity: usize, max_wait: Duration) -> Self {
        Self(Arc::new(Shared {
            capacity,
            max_wait,
            next_id: AtomicU64::new(0),
            entries: Mutex::default(),
            tasks: Mutex::default(),
            starting: tokio::sync::Mutex::default(),
        }))
    }

    /// A pool that keeps every process for as long as it is usable.
    pub fn unbounded() -> Self {
        Self::new(usize::MAX, Duration::MAX)
    }

    /// Adds a process. If the pool is full, the oldest one is closed.
    pub async fn keep(&self, process: P) {
        let Shared { capacity, max_wait, next_id, entries, tasks, .. } = &*self.0;
        if *capacity == 0 || max_wait.is_zero() {
            return process.close().await;
        }
        let (id, (timer, removed)) = (next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        let (mut tasks, mut entries) = (tasks.lock(), entries.lock());
        while tasks.try_join_next().is_some() {}
        entries.push_back(Entry { id, process, _timer: timer });
        let excess = entries.len().saturating_sub(*capacity);
        for oldest in entries.drain(..excess) {
            tasks.spawn(oldest.process.close());
        }
        let pool = self.clone();
        tasks.spawn(async move {
            let has_expired = timeout(pool.0.max_wait, removed).await.is_err();
            if let Some(process) = pool.remove(|entry| has_expired && entry.id == id) {
                process.close().await;
            }
        });
    }

    /// Removes and returns the oldest usable process that `matches`.
    pub fn take(&self, matches: impl Fn(&P) -> bool) -> Option<P> {
        self.prune();
        self.remove(|entry| matches(&entry.process))
    }

    /// Drops the processes that are no longer usable.
    pub fn prune(&self) {
        self.0.entries.lock().retain(|entry| entry.process.is_usable());
    }

    /// Closes all the processes at once, and waits for them.
    pub async fn close(&self) {
        let mut tasks = std::mem::take(&mut *self.0.tasks.lock());
        for entry in std::mem::take(&mut *self.0.entries.lock()) {
            tasks.spawn(entry.process.close());
        }
        while tasks.join_next().await.is_some() {}
    }

    fn remove(&self, matches: impl Fn(&Entry<P>) -> bool) -> Option<P> {
        let mut entries = self.0.entries.lock();
        let index = entries.iter().position(matches)?;
        entries.remove(index).map(|entry| entry.process)
    }
}

impl<P: Pooled + Clone> Pool<P> {
    /// The oldest usable process that `matches`. It stays in the pool.
    pub fn find(&self, matches: impl Fn(&P) -> bool) -> Option<P> {
        self.prune();
        self.0.entries.lock().iter().map(|entry| &entry.process).find(|it| matches(it)).cloned()
    }

    /// Like [`find`](Self::find), but runs `start` and keeps its process if none matches. Only one
    /// start runs at a time, so turns that arrive together share one process.
    pub async fn find_or_start<E>(
        &self,
        matches: impl Fn(&P) -> bool,
        start: impl Future<Output = Result<P, E>>,
    ) -> Result<P, E> {
        let _starting = self.0.starting.lock().await;
        if let Some(process) = self.find(matches) {
            return Ok(process);
        }
        let process = start.await?;
        self.keep(process.clone()).await;
        Ok(process)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const WAIT: Duration = Duration::from_secs(60);

    /// Writes its name to a shared list when it is closed. The one named "dead" is not usable.
    #[derive(Clone)]
    struct Fake(&'static str, Arc<Mutex<Vec<&'static str>>>);

    impl Pooled for Fake {
        fn is_usable(&self) -> bool {
            self.0 != "dead"
        }

        async fn close(self) {
            self.1.lock().push(self.0);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_process_is_closed_when_crowded_out_or_expired_but_not_while_it_is_taken() {
        let (pool, closed) = (Pool::new(2, WAIT), Arc::default());
        for name in ["crowded out", "taken", "expired"] {
            pool.keep(Fake(name, Arc::clone(&closed))).await;
        }
        sleep(WAIT / 2).await;
        assert_eq!(*closed.lock(), ["crowded out"]);
        pool.keep(pool.take(|it| it.0 == "taken").unwrap()).await;
        sleep(WAIT * 3 / 4).await;
        assert_eq!(*closed.lock(), ["crowded out", "expired"]);
        pool.close().await;
        assert_eq!(*closed.lock(), ["crowded out", "expired", "taken"]);
    }

    #[tokio::test(start_paused = true)]
    async fn turns_that_arrive_together_share_one_start_and_never_get_an_unusable_process() {
        let (pool, closed) = (Pool::unbounded(), Arc::default());
        pool.keep(Fake("dead", Arc::clone(&closed))).await;
        let get = |name| {
            let process = Fake(name, Arc::clone(&closed));
            pool.find_or_start(|_| true, async {
                sleep(WAIT).await;
                Ok::<_, ()>(process)
            })
        };
        let (first, second) = tokio::join!(get("first"), get("second"));
        assert_eq!([first.unwrap().0, second.unwrap().0], ["first"; 2]);
        pool.close().await;
        assert_eq!(*closed.lock(), ["first"]);
    }
}
