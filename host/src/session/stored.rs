//! Reading, resetting and deleting stored sessions.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::cleanup::{Cleaner, Forgotten};
use super::runner::{Runners, to_completion};
use super::{chat_history, views};
use crate::store::{Extent, Lease, LeaseRequest, SessionQuery, SessionUpdate, TurnQuery};
use crate::turn::named_folder;
use crate::types::records::{SearchHit, SessionInfo, Transcript};
use crate::types::token::actor;
use crate::types::{Command, Error, ErrorCode, SessionKey, TurnRequest};

const MAX_TITLE_CHARS: usize = 80;
pub(super) const LEASE_RETRY: Duration = Duration::from_millis(10);

/// The stored sessions of a host. Other processes may use the same store at the same time.
#[derive(Clone)]
pub struct Sessions(pub(crate) Arc<Runners>);

impl Sessions {
    /// The session with this key, if there is one.
    pub async fn session(&self, key: &SessionKey) -> Result<Option<SessionInfo>, Error> {
        Ok(self.0.store.sessions(SessionQuery::Key(key.clone())).await?.pop())
    }

    /// The session that a request with [`SessionChoice::Latest`](crate::SessionChoice) continues.
    pub async fn latest(&self, request: &TurnRequest) -> Result<SessionInfo, Error> {
        self.0.latest_session(request).await
    }

    /// Up to `limit` sessions, the last used first, from below a [`SessionInfo::position`].
    pub async fn list(&self, limit: usize, before: Option<u64>) -> Result<Vec<SessionInfo>, Error> {
        Ok(self.0.store.sessions(SessionQuery::Page { owner: None, limit, before }).await?)
    }

    /// Like [`list`](Self::list), for the sessions that a person may come back to. Those never
    /// expire, and have a recorded workspace. `workspace` is a real path, and keeps only the
    /// sessions whose last turn worked there.
    pub async fn list_lasting(
        &self,
        workspace: Option<&Path>,
        limit: usize,
        before: Option<u64>,
    ) -> Result<Vec<SessionInfo>, Error> {
        let workspace = workspace.map(|path| path.to_string_lossy().into_owned());
        Ok(self.0.store.sessions(SessionQuery::Lasting { workspace, limit, before }).await?)
    }

    /// The first line of the session's first message since its last reset, up to 80 characters.
    pub async fn title(&self, key: &SessionKey) -> Result<Option<String>, Error> {
        Ok(self.titles([key]).await?.pop().flatten())
    }

    /// The [`title`](Self::title) of each of these sessions, in one read.
    pub async fn titles(
        &self,
        keys: impl IntoIterator<Item = &SessionKey>,
    ) -> Result<Vec<Option<String>>, Error> {
        let keys = keys.into_iter().cloned().collect();
        let first_line = |start: Option<String>| {
            start?.lines().map(str::trim).find(|line| !line.is_empty()).map(str::to_owned)
        };
        Ok(self
            .0
            .store
            .first_messages(keys, MAX_TITLE_CHARS)
            .await?
            .into_iter()
            .map(first_line)
            .collect())
    }

    /// The sessions that were due for deletion at `now`, the longest overdue first.
    pub async fn expired(&self, now: Timestamp) -> Result<Vec<SessionKey>, Error> {
        let sessions = self.0.store.sessions(SessionQuery::Expired(now)).await?;
        Ok(sessions.into_iter().map(|session| session.key).collect())
    }

    /// The session since its last reset, without images and provider state.
    pub async fn show(&self, key: &SessionKey) -> Result<Transcript, Error> {
        self.transcript(key, Extent::SinceReset).await
    }

    /// The session since its last reset as its user saw it: with images, and without the notes that
    /// the host wrote for the model.
    pub async fn conversation(&self, key: &SessionKey) -> Result<Transcript, Error> {
        let extent = Extent::SinceResetWithImages;
        let mut journal = self.0.store.journal(key, extent).await?.ok_or_else(|| not_found(key))?;
        journal.entries.retain(|stored| !super::opening::is_note(&stored.numbered.entry));
        let transcript = views::transcript(journal, extent);
        self.fetch_media(&transcript).await?;
        Ok(transcript)
    }

    /// Up to `turns` of the session's newest turns with an id below `before`, without images and
    /// provider state. Pages go on past a reset.
    pub async fn page(
        &self,
        key: &SessionKey,
        turns: usize,
        before: Option<u64>,
    ) -> Result<Transcript, Error> {
        self.transcript(key, Extent::Page { turns, before }).await
    }

    /// Everything that the session has ever held.
    pub async fn export(&self, key: &SessionKey) -> Result<Transcript, Error> {
        self.transcript(key, Extent::Everything).await
    }

    /// The newest `limit` messages that contain every word of `text`, in any letter case, also as
    /// part of a longer word. No character of `text` has a special meaning.
    pub async fn search(&self, text: &str, limit: usize) -> Result<Vec<SearchHit>, Error> {
        Ok(self.0.store.search(text, None, limit).await?)
    }

    /// Saves the `provider/model` chosen for the session's later turns, or clears the choice.
    pub async fn set_model(&self, key: &SessionKey, model: Option<&str>) -> Result<(), Error> {
        let update = SessionUpdate::ChooseModel(model.map(str::to_owned));
        self.0.store.update(key, update).await?.then_some(()).ok_or_else(|| not_found(key))
    }

    /// Empties the session's history and has every harness forget it. The old messages can still be
    /// searched and exported. A running turn goes on, and its messages join the old ones.
    pub async fn reset(&self, key: &SessionKey) -> Result<(), Error> {
        let (sessions, key, pause) = (self.clone(), key.clone(), self.0.pause(key));
        to_completion(async move {
            let (store, _pause) = (&sessions.0.store, pause);
            sessions.session(&key).await?.ok_or_else(|| not_found(&key))?;
            // If the session is idle, this keeps other hosts out until its threads are gone.
            let lease = store.acquire(&key, LeaseRequest::default()).await?;
            if !store.update(&key, SessionUpdate::Reset).await? {
                return Err(not_found(&key));
            }
            let cleaner = sessions.cleaner(&key);
            let remaining = cleaner.run_all(Some(Forgotten::Reset)).await?;
            drop(lease);
            // Other machines' threads are never offered again, so nothing waits for them.
            cleaner.ask_other_machines().await?;
            report("reset", remaining)
        })
        .await
    }

    /// Cancels the session's turns, and erases it with its files and its native threads.
    ///
    /// If something cannot be removed, the error says what remains. Calling this again, even though
    /// the session is gone, finishes the job.
    pub async fn delete(&self, key: &SessionKey) -> Result<(), Error> {
        self.delete_as(actor::LOCAL, key).await
    }

    /// Only the operator's delete erases the commands that the audit record quotes from the session.
    /// The holder of a named token must not be able to hide what was approved.
    pub(crate) async fn delete_as(&self, by: &str, key: &SessionKey) -> Result<(), Error> {
        let is_operator = matches!(by, actor::LOCAL | actor::SERVER_TOKEN);
        let (sessions, key, by) = (self.clone(), key.clone(), by.to_owned());
        let erasing = sessions.erase(&key, by);
        to_completion(async move {
            let erased = erasing.await;
            if is_operator {
                sessions.0.store.erase_audit_details(&key).await?;
            }
            erased
        })
        .await
    }

    /// The session's turns are cancelled now, and not when the future is first polled.
    fn erase(
        &self,
        key: &SessionKey,
        by: String,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let (sessions, key, pause) = (self.clone(), key.clone(), self.0.pause(key));
        let cancelled = self.0.cancel_session(&key);
        async move {
            let (store, cleaner, _pause) = (&sessions.0.store, sessions.cleaner(&key), pause);
            let has_cleanups = !store.cleanups(Some(&key)).await?.is_empty()
                || !cleaner.ask_other_machines().await?.is_empty();
            if cancelled.is_empty() && !has_cleanups && sessions.session(&key).await?.is_none() {
                // A delete that was killed may have left rows to erase.
                store.erase_deleted().await?;
                return Err(not_found(&key));
            }
            let lease = sessions.evict(&key, cancelled).await?;
            sessions.0.forget_ended(&key);
            let prompts_removed =
                chat_history::remove_prompts(&cleaner.setup.home, &**store, &key).await;
            let existed = store.update(&key, SessionUpdate::Delete { by: Some(by) }).await?;
            if !existed && !has_cleanups {
                return Err(not_found(&key));
            }
            let remaining = cleaner.run_all(existed.then_some(Forgotten::Deleted)).await;
            drop((lease, _pause));
            store.erase_deleted().await?;
            let remaining = [remaining?, cleaner.wait_for_other_machines().await?].concat();
            report("deleted", remaining).and(prompts_removed)
        }
    }

    /// Takes the lease, and cancels the turns of any other host that holds it. If that host does not
    /// give the lease up in time, this gives `None`. Deleting the session then fences that host's
    /// writes. `cancelled` has the turns that were cancelled here already.
    async fn evict(
        &self,
        key: &SessionKey,
        mut cancelled: HashSet<String>,
    ) -> Result<Option<Lease>, Error> {
        let (store, limits) = (&self.0.store, self.0.setup.get().limits);
        let evict = async {
            loop {
                if let Some(lease) = store.acquire(key, LeaseRequest::default()).await? {
                    return Ok(lease);
                }
                tokio::time::sleep(LEASE_RETRY).await;
                for info in store.turns(TurnQuery::Unfinished(key.clone())).await? {
                    if cancelled.insert(info.turn.run.clone()) {
                        let store = Arc::clone(store);
                        tokio::spawn(async move {
                            store
                                .send(&info.turn.run, Command::CancelSession, limits.other_host)
                                .await
                        });
                    }
                }
            }
        };
        tokio::time::timeout(limits.cancel + limits.other_host, evict).await.ok().transpose()
    }

    pub(super) fn cleaner(&self, key: &SessionKey) -> Cleaner {
        Cleaner { store: Arc::clone(&self.0.store), setup: self.0.setup.get(), key: key.clone() }
    }

    async fn transcript(&self, key: &SessionKey, extent: Extent) -> Result<Transcript, Error> {
        let journal = self.0.store.journal(key, extent).await?.ok_or_else(|| not_found(key))?;
        Ok(views::transcript(journal, extent))
    }
}

impl Runners {
    pub(super) async fn latest_session(&self, request: &TurnRequest) -> Result<SessionInfo, Error> {
        let agent = self.setup.get().agent(request.agent.as_deref(), None)?;
        let workspace = named_folder(request, &agent)?.map(|it| it.to_string_lossy().into_owned());
        let agent = request.agent.is_some().then_some(agent.id);
        let latest = async |workspace| {
            let found =
                self.store.sessions(SessionQuery::Latest { agent: agent.clone(), workspace }).await;
            found.map(|mut found| found.pop())
        };
        if let Some(session) = latest(workspace.clone()).await? {
            return Ok(session);
        }
        let of_agent = agent.as_ref().map(|id| format!(" of the agent {id:?}")).unwrap_or_default();
        let mut message = format!("there is no earlier session{of_agent} to continue");
        if let (Some(here), Some(other)) = (workspace, latest(None).await?) {
            let place = other
                .workspace
                .map_or("has no recorded workspace".into(), |it| format!("worked in {it}"));
            message += &format!(
                " in {here}. The latest session, {:?}, {place}; name it with --session to continue it here",
                other.key.as_str()
            );
        }
        Err(Error::new(ErrorCode::SessionNotFound, message))
    }
}

fn not_found(key: &SessionKey) -> Error {
    let why =
        format!("there is no session {:?}; `tackroom sessions list` shows the keys", key.as_str());
    Error::new(ErrorCode::SessionNotFound, why)
}

/// An error that lists what remains of a session that is `done`, if anything does.
pub(super) fn report(done: &str, remaining: Vec<Error>) -> Result<(), Error> {
    let Some(first) = remaining.first() else { return Ok(()) };
    let mut reasons: Vec<_> = remaining.iter().map(Error::to_string).collect();
    reasons.dedup();
    let message = format!(
        "the session is {done}, but {}. A running server tries again by itself, and so does a \
         second delete or reset",
        reasons.join("; and ")
    );
    Err(Error::new(first.code(), message))
}
