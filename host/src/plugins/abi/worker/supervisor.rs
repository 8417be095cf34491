//! Keeps a plugin's worker running. A call that finds no worker starts a new one.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tackroom_plugin_api::Failure;
use tackroom_plugin_api::bridge::Reply;

use super::WorkerOptions;
use super::connection::Connection;
use crate::plugins::abi::link::{Link, Request};
use crate::plugins::abi::registrations::Registrations;
use crate::plugins::abi::{StartError, threads};

/// The shortest time between two starts. It doubles each time that a worker ends early. The maximum
/// is low enough that `supports` can still answer in time.
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// While no call needs a worker, the back-off is this many times as long.
const IDLE_FACTOR: u32 = 15;

/// The link to a plugin in a worker. Dropping it shuts the worker down.
pub struct WorkerLink(Arc<Supervisor>);

struct Supervisor {
    options: WorkerOptions,
    /// Every later worker must register the same things, because calls refer to them by index.
    registrations: Registrations,
    /// `None` after shutdown.
    current: Mutex<Option<Arc<Connection>>>,
    /// Replaced workers, which may still be finishing calls.
    replaced_workers: Mutex<Vec<Weak<Connection>>>,
    /// Held while a worker starts. Calls wait for it without a thread.
    backoff: Arc<tokio::sync::Mutex<Backoff>>,
    /// Why the last start failed. Calls fail with this error until the back-off has passed.
    failure: Mutex<Option<Failure>>,
    restarts: std::sync::atomic::AtomicU64,
}

struct Backoff {
    last_start: Instant,
    delay: Duration,
}

impl WorkerLink {
    pub(in crate::plugins::abi) fn start(
        options: WorkerOptions,
    ) -> Result<(Self, Registrations), StartError> {
        let (connection, registrations) = Connection::start(&options)?;
        let supervisor = Supervisor {
            options,
            registrations: registrations.clone(),
            current: Mutex::new(Some(connection)),
            replaced_workers: Mutex::default(),
            backoff: Arc::new(Backoff { last_start: Instant::now(), delay: FIRST_BACKOFF }.into()),
            failure: Mutex::default(),
            restarts: 0.into(),
        };
        Ok((Self(Arc::new(supervisor)), registrations))
    }
}

impl Supervisor {
    /// The worker, if it takes calls.
    fn usable(&self) -> Result<Option<Arc<Connection>>, Failure> {
        let current =
            self.current.lock().clone().ok_or_else(|| Failure::harness("it has been shut down"))?;
        Ok(current.is_usable().then_some(current))
    }

    /// Returns a usable worker, and starts one if necessary. No call is ever sent twice.
    async fn connect(self: Arc<Self>) -> Result<Arc<Connection>, Failure> {
        let mut backoff = Arc::clone(&self.backoff).lock_owned().await;
        if let Some(connection) = self.usable()? {
            return Ok(connection);
        }
        let failure = self.failure.lock().clone();
        if let Some(failure) = failure.filter(|_| backoff.last_start.elapsed() < backoff.delay) {
            return Err(failure);
        }
        threads::spawn(move || self.back_off_and_restart(&mut backoff))
            .await
            .map_err(Failure::harness)?
    }

    fn back_off_and_restart(&self, backoff: &mut Backoff) -> Result<Arc<Connection>, Failure> {
        let lifetime = self.current.lock().as_ref().map(|worker| worker.lifetime());
        if lifetime.is_some_and(|it| it > self.options.limits.worker_healthy)
            && self.failure.lock().is_none()
        {
            backoff.delay = FIRST_BACKOFF;
        } else {
            std::thread::sleep(backoff.delay.saturating_sub(backoff.last_start.elapsed()));
            backoff.delay = (backoff.delay * 2).min(MAX_BACKOFF);
        }
        tracing::info!(target: "plugins", plugin = %self.options.start_request.plugin, "its worker starts again");
        self.restarts.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let started = self.restart();
        backoff.last_start = Instant::now();
        *self.failure.lock() = started.as_ref().err().cloned();
        started
    }

    fn restart(&self) -> Result<Arc<Connection>, Failure> {
        let refuse = |why: &dyn std::fmt::Display| {
            Failure::harness(format_args!("its worker cannot start again: {why}"))
        };
        let (connection, registrations) =
            Connection::start(&self.options).map_err(|error| refuse(&error))?;
        let replaced = match &mut *self.current.lock() {
            Some(current) if registrations == self.registrations => {
                Ok(std::mem::replace(current, Arc::clone(&connection)))
            }
            Some(_) => Err(refuse(&"it registers other things than the first time")),
            None => Err(refuse(&"it has been shut down")),
        };
        let replaced = replaced.inspect_err(|_| drop(connection.shut_down()))?;
        let mut replaced_workers = self.replaced_workers.lock();
        replaced_workers.retain(|connection| connection.strong_count() > 0);
        replaced_workers.push(Arc::downgrade(&replaced));
        Ok(connection)
    }

    fn shut_down(&self) {
        let current = self.current.lock().take();
        let replaced_workers = std::mem::take(&mut *self.replaced_workers.lock());
        for connection in
            current.into_iter().chain(replaced_workers.iter().filter_map(Weak::upgrade))
        {
            // The worker is gone whether or not its plugin shut down cleanly.
            let _ = connection.shut_down();
        }
    }
}

impl Link for WorkerLink {
    fn call(&self, request: Request) -> BoxFuture<'static, Reply> {
        if let Ok(Some(connection)) = self.0.usable() {
            let is_inline = request.function.rules().is_inline;
            return connection.call(request, is_inline).boxed();
        }
        let connecting = Arc::clone(&self.0).connect();
        Box::pin(async move {
            match connecting.await {
                Ok(connection) => connection.call(request, false).await,
                Err(failure) => failure.into(),
            }
        })
    }

    fn shutdown(&self) {
        self.0.shut_down();
    }

    fn restarts(&self) -> u64 {
        self.0.restarts.load(std::sync::atomic::Ordering::Relaxed)
    }

    fn fault(&self) -> Option<String> {
        self.0.failure.lock().as_ref().map(|failure| failure.message.clone())
    }

    fn revive(&self) {
        if matches!(self.0.usable(), Ok(None))
            && self.fault().is_none()
            && let Ok(mut backoff) = Arc::clone(&self.0.backoff).try_lock_owned()
            && backoff.last_start.elapsed() >= backoff.delay * IDLE_FACTOR
            // Another start may have ended just before the lock was taken.
            && matches!(self.0.usable(), Ok(None))
        {
            let supervisor = Arc::clone(&self.0);
            threads::spawn(move || supervisor.back_off_and_restart(&mut backoff));
        }
    }
}

impl Drop for WorkerLink {
    fn drop(&mut self) {
        let supervisor = Arc::clone(&self.0);
        if supervisor.current.lock().is_some() {
            // Without a thread, the worker still ends with the host.
            let _ = std::thread::Builder::new().spawn(move || supervisor.shut_down());
        }
    }
}
