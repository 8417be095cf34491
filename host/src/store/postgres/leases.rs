//! Taking, renewing and releasing leases.
//!
//! The database's clock says when a lease ends. Its holder gives it up a quarter of its length
//! before that, by its own clock, and so has time to end the turn's processes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tackroom_plugin_api::CancellationToken;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::arguments::Holder;
use super::database::{Database, Lane};
use super::rows::{Columns as _, signed};
use super::team;
use crate::store::{Lease, LeaseRequest, Result, SharedFacts, StoreError, columns};
use crate::types::SessionKey;

const RENEWALS_PER_LEASE: u32 = 8;

/// The leases of one host.
pub(super) struct Leases {
    database: Arc<Database>,
    /// It tells this process from every other.
    pub host: i64,
    pub machine: String,
    pub length: Duration,
    held: Mutex<HashMap<i64, Arc<Held>>>,
    /// The leases that have been dropped, and that the database may still have.
    dropped: Mutex<Vec<Arc<Held>>>,
    renewing: Once,
}

pub(super) struct Held {
    pub holder: Holder,
    /// Until then the lease can be relied on.
    safe_until: Mutex<Instant>,
    pub has_failed_write: AtomicBool,
    pub is_released: AtomicBool,
}

impl Held {
    pub(super) fn is_safe(&self) -> bool {
        Instant::now() < *self.safe_until.lock()
    }

    async fn expiry(&self) {
        while self.is_safe() {
            let until = *self.safe_until.lock();
            tokio::time::sleep_until(until).await;
        }
    }
}

struct Guard {
    leases: Arc<Leases>,
    held: Arc<Held>,
    _timer: AbortOnDropHandle<()>,
}

impl Drop for Guard {
    fn drop(&mut self) {
        let (leases, held) = (Arc::clone(&self.leases), Arc::clone(&self.held));
        leases.held.lock().remove(&held.holder.epoch);
        if !held.is_released.load(Ordering::Relaxed) {
            leases.dropped.lock().push(Arc::clone(&held));
            if let Ok(runtime) = Handle::try_current() {
                runtime.spawn(async move { leases.release(&held).await });
            }
        }
    }
}

impl Leases {
    pub(super) fn new(database: Arc<Database>, machine: String, length: Duration) -> Arc<Self> {
        let host = uuid::Uuid::new_v4().as_u64_pair().1.cast_signed();
        let (held, dropped) = Default::default();
        Arc::new(Self { database, host, machine, length, held, dropped, renewing: Once::new() })
    }

    pub(super) async fn acquire(
        self: Arc<Self>,
        key: SessionKey,
        request: LeaseRequest,
    ) -> Result<Option<Lease>> {
        self.renewing.call_once(|| drop(tokio::spawn(renew_leases(Arc::downgrade(&self)))));
        // A dropped lease of any session may still count against the token's limit.
        self.finish_releases(request.token.is_none().then_some(&key)).await?;
        let sql = "SELECT taken, is_over_limit, (session).*, t.*
                   FROM acquire_lease($1, $2, $3, $4) LEFT JOIN token_states t ON digest = $4";
        let digest = request.token.as_ref().map(|digest| &digest.0[..]);
        let db = self.database.connect(Lane::Turn).await?;
        let (sent, read_at, seconds) =
            (Instant::now(), Timestamp::now(), self.length.as_secs_f64());
        let Some(row) = db.first(sql, &[&key.as_str(), &self.host, &seconds, &digest]).await?
        else {
            return Ok(None);
        };
        let (epoch, lost) = (row.number("taken")?, CancellationToken::new());
        let guard = Box::new(self.guard(&key, signed(epoch), sent, lost.clone()));
        let session = row.optional_text("key")?.map(|_| columns::session(&row)).transpose()?;
        let is_running = row.optional_text("status")? == Some("running");
        let unfinished_turn = session.as_ref().filter(|_| is_running).map(|it| it.position);
        let shared = Some(SharedFacts {
            token: row.optional_text("name")?.map(|_| team::token(&row, read_at)).transpose()?,
            is_over_limit: row.flag("is_over_limit")?,
            workspace_files: row.json("workspace_files")?,
        });
        Ok(Some(Lease { key, epoch, session, unfinished_turn, shared, lost, guard }))
    }

    fn guard(
        self: &Arc<Self>,
        key: &SessionKey,
        epoch: i64,
        sent: Instant,
        lost: CancellationToken,
    ) -> Guard {
        let (key, machine) = (key.to_string(), self.machine.clone());
        let held = Arc::new(Held {
            holder: Holder { key, epoch, host: self.host, machine },
            safe_until: Mutex::new(self.safe_after(sent)),
            has_failed_write: AtomicBool::new(false),
            is_released: AtomicBool::new(false),
        });
        self.held.lock().insert(epoch, Arc::clone(&held));
        let watched = Arc::clone(&held);
        let timer = tokio::spawn(async move {
            watched.expiry().await;
            lost.cancel();
        });
        Guard { leases: Arc::clone(self), held, _timer: AbortOnDropHandle::new(timer) }
    }

    /// The database has begun to count no earlier than when the statement was `sent`.
    fn safe_after(&self, sent: Instant) -> Instant {
        sent + self.length * 3 / 4
    }

    /// Does a write under the lease. It fails as soon as the lease cannot be relied on.
    pub(super) async fn write<T, W: Future<Output = Result<T>>>(
        &self,
        lease: &Lease,
        write: impl FnOnce(Arc<Held>) -> W,
    ) -> Result<T> {
        let lost = || StoreError::LeaseLost(lease.key.clone());
        let held = &lease.guard.downcast_ref::<Guard>().ok_or_else(lost)?.held;
        let written = match held.is_safe() {
            true => lease.lost.run_until_cancelled(write(Arc::clone(held))).await,
            false => None,
        };
        match written {
            // A host that was frozen since the commit must not go on to start a tool.
            Some(Ok(done)) if held.is_safe() || held.is_released.load(Ordering::Relaxed) => {
                Ok(done)
            }
            Some(Err(error)) => {
                held.has_failed_write.store(true, Ordering::Relaxed);
                Err(if error == StoreError::Fenced { lost() } else { error })
            }
            _ => Err(StoreError::LeaseExpired(lease.key.clone())),
        }
    }

    /// Waits until the database knows that this host has dropped its leases of one session or all.
    pub(super) async fn finish_releases(&self, key: Option<&SessionKey>) -> Result<()> {
        let is_wanted = |held: &&Arc<Held>| key.is_none_or(|key| held.holder.key == key.as_str());
        let wanted: Vec<_> = self.dropped.lock().iter().filter(is_wanted).cloned().collect();
        for held in wanted {
            self.release(&held).await?;
        }
        Ok(())
    }

    async fn release(&self, held: &Arc<Held>) -> Result<()> {
        self.database.execute(Lane::Turn, "SELECT release_lease($1)", &[&held.holder]).await?;
        self.dropped.lock().retain(|other| !Arc::ptr_eq(other, held));
        Ok(())
    }

    async fn renew(&self) -> Result<()> {
        let due: Vec<_> = self.held.lock().values().filter(|it| it.is_safe()).cloned().collect();
        if due.is_empty() {
            return Ok(());
        }
        let (keys, epochs): (Vec<_>, Vec<_>) =
            due.iter().map(|held| (held.holder.key.as_str(), held.holder.epoch)).unzip();
        let sql = "UPDATE leases SET expires = clock_timestamp() + make_interval(secs => $4)
                   WHERE key = ANY ($1) AND epoch = ANY ($2) AND host = $3
                   AND expires > clock_timestamp() RETURNING epoch";
        let (sent, seconds) = (Instant::now(), self.length.as_secs_f64());
        let renewed = self
            .database
            .all(Lane::Heartbeat, sql, &[&keys, &epochs, &self.host, &seconds])
            .await?;
        let held = self.held.lock();
        for row in renewed {
            if let Some(held) = held.get(&signed(row.number("epoch")?)).filter(|it| it.is_safe()) {
                *held.safe_until.lock() = self.safe_after(sent);
            }
        }
        Ok(())
    }
}

/// Renews the held leases and repeats the releases that have failed, for as long as the store lives.
async fn renew_leases(leases: Weak<Leases>) {
    while let Some(interval) = leases.upgrade().map(|leases| leases.length / RENEWALS_PER_LEASE) {
        tokio::time::sleep(interval).await;
        let Some(leases) = leases.upgrade() else { return };
        let renewed = leases.database.within(interval * 2, leases.renew()).await;
        if let Err(error) = renewed.flatten() {
            tracing::warn!(target: "sessions", "the leases were not renewed: {error}");
        }
        // The database has ended these by itself.
        leases.dropped.lock().retain(|held| held.safe_until.lock().elapsed() < leases.length);
        // What is left is tried again in the next round.
        drop(leases.database.within(interval / 2, leases.finish_releases(None)).await);
    }
}
