//! Deleting many sessions: those that have expired, and those that nobody has used for long.

use std::collections::HashSet;

use futures_util::future::{OptionFuture, join_all};
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use serde::Serialize;

use super::chat_history;
use super::cleanup::Forgotten;
use super::stored::{LEASE_RETRY, Sessions, report};
use crate::store::{LeaseRequest, SessionQuery, SessionUpdate, Topic};
use crate::types::records::SessionInfo;
use crate::types::token::actor;
use crate::types::{Error, SessionKey};

/// How many sessions are worked on at once. Their writes share commits.
const BATCH: usize = 32;

/// What [`Sessions::prune`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Pruned {
    /// The sessions that were deleted.
    pub deleted: Vec<SessionKey>,
    /// The sessions that were passed over, because a turn or another command had them.
    pub in_use: Vec<SessionKey>,
}

/// Why sessions are deleted.
#[derive(Clone, Copy)]
enum Due {
    ExpiredAt(Timestamp),
    UnusedSince(Timestamp),
}

impl Due {
    fn applies_to(self, session: &SessionInfo) -> bool {
        match self {
            Self::ExpiredAt(now) => session.expires.is_some_and(|at| at <= now),
            Self::UnusedSince(time) => session.updated < time,
        }
    }
}

impl Sessions {
    /// Deletes the sessions that have expired, and tries again to remove what earlier resets and
    /// deletes had to leave. It passes over sessions that are in use.
    pub async fn sweep(&self) -> Result<(), Error> {
        self.0.state.lock().prune();
        let now = Timestamp::now();
        let mut keys = self.expired(now).await?;
        let mut listed: HashSet<_> = keys.iter().cloned().collect();
        let unfinished = self.0.store.cleanups(None).await?.into_iter().map(|it| it.session);
        keys.extend(unfinished.filter(|key| listed.insert(key.clone())));
        self.sweep_all(&keys, Due::ExpiredAt(now)).await.map(drop)
    }

    /// Indexes the latest messages of a store that several machines share, so that the next search
    /// has little to add. Any other store is indexed only by a search.
    pub async fn update_search_index(&self) -> Result<(), Error> {
        let updating = self.0.store.shared().map(|shared| shared.update_search_index());
        Ok(OptionFuture::from(updating).await.unwrap_or(Ok(()))?)
    }

    /// A stream with an item whenever another machine may want this one to [`sweep`](Self::sweep).
    pub fn sweep_requests(&self) -> BoxStream<'static, ()> {
        self.0.store.subscribe(Topic::Cleanups)
    }

    /// The sessions that were last used before `time`, in order of use.
    pub async fn unused_since(&self, time: Timestamp) -> Result<Vec<SessionKey>, Error> {
        if time > Timestamp::now() {
            return Err(Error::usage(format_args!(
                "{time:.0} lies in the future, so every session is older"
            )));
        }
        let sessions = self.0.store.sessions(SessionQuery::UnusedSince(time)).await?;
        Ok(sessions.into_iter().map(|session| session.key).collect())
    }

    /// Deletes the sessions that were last used before `time`, as [`delete`](Self::delete) does. It
    /// cancels no turn. If part of one session cannot be removed, the others are still deleted.
    pub async fn prune(&self, time: Timestamp) -> Result<Pruned, Error> {
        self.sweep_all(&self.unused_since(time).await?, Due::UnusedSince(time)).await
    }

    async fn sweep_all(&self, keys: &[SessionKey], due: Due) -> Result<Pruned, Error> {
        let (mut done, mut first_error) = (Pruned::default(), None);
        for batch in keys.chunks(BATCH) {
            let swept = join_all(batch.iter().map(|key| self.sweep_one(key, due))).await;
            for (key, is_deleted) in batch.iter().cloned().zip(swept) {
                match is_deleted {
                    Ok(true) => done.deleted.push(key),
                    Ok(false) => done.in_use.push(key),
                    Err(error) => drop(first_error.get_or_insert(error)),
                }
            }
        }
        let erased = self.0.store.erase_deleted().await;
        let Some(error) = first_error.or(erased.err().map(Error::from)) else { return Ok(done) };
        let (deleted, all) = (done.deleted.len(), keys.len());
        Err(error.reworded(format_args!("{deleted} of {all} sessions were erased whole; {error}")))
    }

    /// Says whether the session was deleted.
    async fn sweep_one(&self, key: &SessionKey, due: Due) -> Result<bool, Error> {
        let (store, cleaner) = (&*self.0.store, self.cleaner(key));
        let lease = store.acquire(key, LeaseRequest::default()).await?;
        let Some(lease) = lease.filter(|_| !self.0.has_runner(key)) else { return Ok(false) };
        // A turn may have renewed the session since it was listed.
        let is_due = lease.session.as_ref().is_some_and(|session| due.applies_to(session));
        let by = matches!(due, Due::UnusedSince(_)).then(|| actor::LOCAL.to_owned());
        if is_due && by.is_some() {
            chat_history::remove_prompts(&cleaner.setup.home, store, key).await?;
            store.erase_audit_details(key).await?;
        }
        let is_deleted = is_due && store.update(key, SessionUpdate::Delete { by }).await?;
        if is_deleted {
            self.0.forget_ended(key);
        }
        let turn_arrives = async {
            while !self.0.has_runner(key) {
                tokio::time::sleep(LEASE_RETRY).await;
            }
        };
        // A turn must not wait for a harness that hangs. The next sweep goes on from here.
        let remaining = tokio::select! {
            biased;
            remaining = cleaner.run_all(is_deleted.then_some(Forgotten::Deleted)) => remaining?,
            () = turn_arrives => Vec::new(),
        };
        // Each failure is reported once, by the delete that first met it.
        if is_deleted { report("deleted", remaining).map(|()| true) } else { Ok(false) }
    }
}
