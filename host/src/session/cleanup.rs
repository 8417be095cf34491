//! Removing what a session has outside the store: native threads and files.
//!
//! The store lists each such thing until its removal has succeeded. A later reset or delete tries
//! again, and so does every sweep, and an attempt that seeds a new thread on the same harness.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::{OptionFuture, join_all};
use serde_json::Value;
use tackroom_plugin_api::{Failure, Reset};
use tokio::time::Instant;

use crate::store::{Cleanup, Leftover, SessionQuery, Store};
use crate::turn::setup::Setup;
use crate::types::registry::HarnessEntry;
use crate::types::{Error, ErrorCode, SessionKey};

/// The pauses between two requests to other machines.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Forgotten {
    Reset,
    Deleted,
}

/// Does the cleanups of one session.
pub(super) struct Cleaner {
    pub store: Arc<dyn Store>,
    pub setup: Arc<Setup>,
    pub key: SessionKey,
}

impl Cleaner {
    /// Does all of the session's cleanups, and gives the reason for each that remains.
    ///
    /// If the session has just been `forgotten`, the harnesses without a thread are told so too.
    pub(super) async fn run_all(&self, forgotten: Option<Forgotten>) -> Result<Vec<Error>, Error> {
        let (mut cleanups, registry) = (self.cleanups().await?, self.setup.registry(None).await);
        self.spare_live_files(&mut cleanups).await?;
        let has_thread =
            |entry: &HarnessEntry| cleanups.iter().any(|it| it.is_thread_of(&entry.info.id));
        let unbound = registry.harnesses.iter().filter(|entry| !has_thread(entry));
        let told = unbound.filter_map(|entry| {
            Some(self.reset_harness(entry, Value::Null, forgotten? == Forgotten::Deleted))
        });
        let (remaining, told) =
            tokio::join!(self.run(&cleanups, &registry.harnesses), join_all(told));
        // These harnesses have no thread that could remain.
        told.iter().filter_map(|told| told.as_ref().err()).for_each(warn);
        Ok(remaining)
    }

    /// Removes the harness's old threads. If the session `has_no_files` yet, this also removes any
    /// files that a deleted session with the same key has left.
    pub(super) async fn before_attempt(&self, harness: &HarnessEntry, has_no_files: bool) {
        let mut cleanups = self.cleanups().await.inspect_err(warn).unwrap_or_default();
        cleanups.retain(|it| {
            it.is_thread_of(&harness.info.id) || has_no_files && it.leftover == Leftover::Files
        });
        // The newest goes first, so that an old one on which the harness hangs cannot keep it waiting.
        cleanups.reverse();
        let (files, threads): (Vec<_>, _) = cleanups.iter().partition(|it| it.harness().is_none());
        self.run_in_order(files, &[]).await.iter().for_each(warn);
        let removing = self.run_in_order(threads, std::slice::from_ref(harness));
        let removed = tokio::time::timeout(self.setup.limits.reset, removing).await;
        removed.iter().flatten().for_each(warn);
    }

    /// Removes what a turn made after its session was reset or deleted, or could not record.
    pub(super) async fn after_turn(
        &self,
        used: &[HarnessEntry],
        orphans: BTreeMap<String, Value>,
        has_lost_lease: bool,
    ) {
        let is_deleted = has_lost_lease && matches!(self.is_live().await, Ok(false));
        for (harness, binding) in orphans {
            let entry = used.iter().find(|entry| entry.info.id == harness);
            let thread = Leftover::Thread { harness, binding: binding.clone(), delete: is_deleted };
            if let (Err(_), Some(entry)) = (self.store.add_cleanup(&self.key, thread).await, entry)
            {
                drop(self.reset_harness(entry, binding, false).await.inspect_err(warn));
            }
        }
        // The host that has taken the session over may be using these harnesses now.
        if has_lost_lease && !is_deleted {
            return;
        }
        let removed = async {
            if is_deleted {
                self.store.add_cleanup(&self.key, Leftover::Files).await?;
            }
            let mut cleanups = self.cleanups().await?;
            let is_used =
                |cleanup: &Cleanup| used.iter().any(|it| cleanup.is_thread_of(&it.info.id));
            cleanups.retain(|it| is_used(it) || is_deleted && it.leftover == Leftover::Files);
            Ok(self.run(&cleanups, used).await)
        };
        removed.await.unwrap_or_else(|error| vec![error]).iter().for_each(warn);
    }

    /// Asks the other machines to do their cleanups, and names those that still have a copy.
    pub(super) async fn ask_other_machines(&self) -> Result<Vec<String>, Error> {
        let asking = self.store.shared().map(|shared| shared.request_cleanups(&self.key));
        Ok(OptionFuture::from(asking).await.transpose()?.unwrap_or_default())
    }

    /// Waits until the other machines have removed their copies, and gives the reason for each
    /// that has not. They need the lease for that.
    pub(super) async fn wait_for_other_machines(&self) -> Result<Vec<Error>, Error> {
        let (deadline, mut pause) = (Instant::now() + self.setup.limits.other_host, FIRST_PAUSE);
        loop {
            let machines = self.ask_other_machines().await?;
            if machines.is_empty() || Instant::now() >= deadline {
                let reason = |machine| {
                    let why = format_args!(
                        "the machine {machine} has not answered, and keeps its own copy until \
                         `tackroom serve` runs there"
                    );
                    Error::new(ErrorCode::HarnessFailure, why)
                };
                return Ok(machines.into_iter().map(reason).collect());
            }
            tokio::time::sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    async fn cleanups(&self) -> Result<Vec<Cleanup>, Error> {
        Ok(self.store.cleanups(Some(&self.key)).await?)
    }

    async fn is_live(&self) -> Result<bool, Error> {
        Ok(!self.store.sessions(SessionQuery::Key(self.key.clone())).await?.is_empty())
    }

    /// A new session with the same key has the same folders. They go when it is deleted in turn.
    async fn spare_live_files(&self, cleanups: &mut Vec<Cleanup>) -> Result<(), Error> {
        let is_files = |cleanup: &Cleanup| cleanup.leftover == Leftover::Files;
        if cleanups.iter().any(is_files) && self.is_live().await? {
            cleanups.retain(|cleanup| !is_files(cleanup));
        }
        Ok(())
    }

    /// Harnesses work side by side, but each gets one call at a time, since two bindings may name one
    /// thread. Files go last, because a harness may have a process that works in them.
    async fn run(&self, cleanups: &[Cleanup], harnesses: &[HarnessEntry]) -> Vec<Error> {
        let mut by_harness = BTreeMap::<_, Vec<_>>::new();
        for cleanup in cleanups {
            by_harness.entry(cleanup.harness()).or_default().push(cleanup);
        }
        let files = by_harness.remove(&None).unwrap_or_default();
        let mut calls = Vec::new();
        for threads in by_harness.into_values() {
            calls.push(self.run_in_order(threads, harnesses));
        }
        let mut remaining = join_all(calls).await.concat();
        remaining.extend(self.run_in_order(files, harnesses).await);
        remaining
    }

    async fn run_in_order(
        &self,
        cleanups: Vec<&Cleanup>,
        harnesses: &[HarnessEntry],
    ) -> Vec<Error> {
        let mut remaining = Vec::new();
        for cleanup in cleanups {
            remaining.extend(self.run_one(cleanup, harnesses).await.err());
        }
        remaining
    }

    async fn run_one(&self, cleanup: &Cleanup, harnesses: &[HarnessEntry]) -> Result<(), Error> {
        match &cleanup.leftover {
            Leftover::Files => self.remove_files().await?,
            Leftover::Thread { harness, binding, delete } => {
                let entry =
                    harnesses.iter().find(|entry| entry.info.id == *harness).ok_or_else(|| {
                        let why = format!(
                            "the harness {harness:?} keeps its own copy, because it is not loaded \
                         (install or enable its plugin)"
                        );
                        Error::new(ErrorCode::HarnessFailure, why)
                    })?;
                self.reset_harness(entry, binding.clone(), *delete).await?;
            }
        }
        Ok(self.store.finish_cleanup(cleanup.id).await?)
    }

    async fn reset_harness(
        &self,
        entry: &HarnessEntry,
        binding: Value,
        delete: bool,
    ) -> Result<(), Error> {
        let (reset, limit) =
            (Reset { session: self.key.to_string(), binding, delete }, self.setup.limits.reset);
        let call = AssertUnwindSafe(entry.harness.reset(&reset)).catch_unwind();
        let failure = match tokio::time::timeout(limit, call).await {
            Ok(Ok(Ok(()))) => return Ok(()),
            Ok(Ok(Err(failure))) => failure,
            Ok(Err(panic)) => Failure::from_panic(&*panic),
            Err(_) => Failure::harness(format_args!("it took more than {limit:?}")),
        };
        let (plugin, harness) = (&entry.plugin, &entry.info.id);
        let why = format!(
            "the harness {harness:?} of the plugin {plugin:?} keeps its own copy: {failure}"
        );
        Err(Error::new(ErrorCode::HarnessFailure, why))
    }

    async fn remove_files(&self) -> Result<(), Error> {
        let home = &self.setup.home;
        for folder in [home.session_media(&self.key), home.workspaces().join(self.key.file_name())]
        {
            if let Err(error) = tokio::fs::remove_dir_all(&folder).await
                && error.kind() != ErrorKind::NotFound
            {
                let why = format!("its files in {} cannot be removed: {error}", folder.display());
                return Err(Error::new(ErrorCode::DeliveryFailure, why));
            }
        }
        Ok(())
    }
}

impl Cleanup {
    fn harness(&self) -> Option<&str> {
        match &self.leftover {
            Leftover::Thread { harness, .. } => Some(harness),
            Leftover::Files => None,
        }
    }

    fn is_thread_of(&self, id: &str) -> bool {
        self.harness() == Some(id)
    }
}

fn warn(error: &Error) {
    tracing::warn!(target: "sessions", "part of a session stays for now: {error}");
}
