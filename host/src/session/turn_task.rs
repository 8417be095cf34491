//! One turn in its runner: from the queue, through the lease and the journal, to its result.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::journal::{TurnJournal, Watches};
use super::opening;
use super::runner::{LiveTurn, Runners};
use super::token_watch::TokenWatch;
use super::turns::Turns;
use super::workspace_watch::WorkspaceWatch;
use crate::store::{Account, Lease, LeaseRequest, SessionQuery, StoreError, Topic};
use crate::turn::{Journal, Target, TurnInputs, time_limit};
use crate::types::records::SessionInfo;
use crate::types::{Error, ErrorCode, SessionChoice, SessionKey, Task, TurnRequest, TurnResult};

/// A turn that has not begun.
pub(super) struct QueuedTurn {
    pub live: Arc<LiveTurn>,
    pub request: TurnRequest,
    task: Task,
    /// When its time limit began to run.
    started: Instant,
    /// This stops the turn if its time limit passes while it waits for its session.
    wait_limit: Option<AbortOnDropHandle<()>>,
    /// The session as it was when the turn last had to wait, and the turns behind it then.
    awaited: Option<(SessionInfo, Vec<Arc<LiveTurn>>)>,
}

impl QueuedTurn {
    pub(super) fn new(live: Arc<LiveTurn>, task: Task, request: TurnRequest) -> Self {
        Self { live, request, task, started: Instant::now(), wait_limit: None, awaited: None }
    }

    /// The result if the turn ends in its queue.
    pub(super) fn refusal(&self, error: Error) -> TurnResult {
        TurnResult {
            run: self.live.id.clone(),
            session: self.known_session(),
            ..TurnResult::refused(error)
        }
    }

    /// The result of a turn that was never stored names its session only if the caller knows the key.
    fn known_session(&self) -> Option<String> {
        let knows_key = self.request.is_from_client || self.request.session != SessionChoice::New;
        self.live.session.get().filter(|_| knows_key).map(SessionKey::to_string)
    }

    pub(super) fn limit_wait(&mut self, runners: &Arc<Runners>, key: &SessionKey) {
        let (runners, live, query) =
            (Arc::clone(runners), Arc::clone(&self.live), SessionQuery::Key(key.clone()));
        let TurnRequest { agent, timeout, is_from_client, .. } = &self.request;
        let (agent, timeout, is_from_client, started) =
            (agent.clone(), *timeout, *is_from_client, self.started);
        let limit = async move {
            let stored = runners.store.sessions(query).await.unwrap_or_default().pop();
            let reason = match runners.setup.get().agent(agent.as_deref(), stored.as_ref()) {
                Ok(agent) => {
                    let timeout = time_limit(timeout, is_from_client, &agent);
                    live.control.clock.expiry(started, timeout, Duration::ZERO).await
                }
                Err(error) => error,
            };
            runners.stop(&live, reason);
        };
        self.wait_limit.get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(limit)));
    }

    pub(super) async fn run(
        mut self: Box<Self>,
        runners: &Arc<Runners>,
        key: &SessionKey,
    ) -> TurnResult {
        let (control, mut target) = (Arc::clone(&self.live.control), Target::default());
        let (run, session) = (self.live.id.clone(), self.known_session());
        let ran = async {
            // A session whose key was just made up is not in the store, so nobody can delete it.
            let is_new = self.request.session == SessionChoice::New;
            if !is_new && runners.slots.available_permits() == 0 {
                self.note_wait(runners, key).await?;
            }
            let _slot = control.despite_shutdown(runners.slots.acquire()).await?;
            self.live.has_started.store(true, Ordering::Relaxed);
            self.live.observer.lock().iter().for_each(|observer| observer.started());
            if self.request.is_from_client {
                self.started = Instant::now();
            }
            let lease = self.take_lease(runners, key, is_new).await?;
            self.run_under(Arc::new(lease), runners, &mut target).await
        };
        ran.await.unwrap_or_else(|error| {
            let Target { model, harness } = target;
            TurnResult { run, session, model, harness, ..TurnResult::refused(error) }
        })
    }

    async fn take_lease(
        &mut self,
        runners: &Arc<Runners>,
        key: &SessionKey,
        is_new: bool,
    ) -> Result<Lease, Error> {
        let token = self.live.token.clone();
        let request = LeaseRequest { is_new, token: token.as_ref().and_then(|token| token.digest) };
        let mut releases = runners.store.subscribe(Topic::Lease(key.clone()));
        loop {
            let Some(lease) = runners.store.acquire(key, request).await? else {
                if !self.live.has_met_lease.swap(true, Ordering::Relaxed) {
                    runners.make_way(key, &self.live.id);
                }
                self.note_wait(runners, key).await?;
                self.limit_wait(runners, key);
                self.live.control.unless_stopped(releases.next()).await?;
                continue;
            };
            let facts = lease.shared.as_ref().filter(|facts| facts.is_over_limit);
            if let Some(token) = facts.and_then(|facts| facts.token.clone()) {
                drop(lease);
                let turns = Turns(Arc::clone(runners));
                self.live.control.unless_stopped(turns.make_room_anywhere(&token)).await??;
                continue;
            }
            self.wait_limit = None;
            self.cancel_if_deleted(runners, lease.session.as_ref())?;
            return Ok(lease);
        }
    }

    /// Notes which session the turn is about to wait for, and which turns wait behind it.
    async fn note_wait(&mut self, runners: &Runners, key: &SessionKey) -> Result<(), Error> {
        let queued_behind = runners.queued(key);
        let session = runners.store.sessions(SessionQuery::Key(key.clone())).await?.pop();
        self.cancel_if_deleted(runners, session.as_ref())?;
        self.awaited = session.map(|session| (session, queued_behind));
        Ok(())
    }

    /// If another host has deleted the session, the turns that waited for it would bring it back.
    /// A session that has only expired is no reason to cancel them.
    fn cancel_if_deleted(
        &self,
        runners: &Runners,
        current: Option<&SessionInfo>,
    ) -> Result<(), Error> {
        let Some((awaited, queued_behind)) = &self.awaited else { return Ok(()) };
        if current.is_some_and(|session| session.created == awaited.created)
            || awaited.expires.is_some_and(|at| at <= Timestamp::now())
        {
            return Ok(());
        }
        let reason =
            Error::new(ErrorCode::Cancelled, "the session was deleted while the turn waited");
        queued_behind.iter().for_each(|turn| runners.stop(turn, reason.clone()));
        Err(reason)
    }

    /// An error means that nothing of the turn was stored.
    async fn run_under(
        self: Box<Self>,
        lease: Arc<Lease>,
        runners: &Arc<Runners>,
        target: &mut Target,
    ) -> Result<TurnResult, Error> {
        let (Self { live, request, task, started, .. }, stored) = (*self, lease.session.as_ref());
        if request.expected_position.is_some_and(|at| stored.is_none_or(|it| it.position != at)) {
            let why = "the session has had another turn since the one that this turn goes on from";
            return Err(Error::new(ErrorCode::SessionChanged, why));
        }
        let (setup, control) = (runners.setup.get(), Arc::clone(&live.control));
        let (session, run) = (lease.key.clone(), live.id.clone());
        let mut turn =
            TurnInputs { setup, task, request, control, session, run, started }.resolve(stored)?;
        let (control, timeout, wait_timeout) =
            (Arc::clone(&live.control), turn.timeout, turn.wait_timeout());
        let token_watch = TokenWatch::open(&runners.store, &lease, live.token.as_deref()).await?;
        let (lost, key, watched) = (lease.lost.clone(), lease.key.clone(), token_watch.clone());
        let _watchdog = AbortOnDropHandle::new(tokio::spawn(async move {
            let revocation = OptionFuture::from(watched.as_deref().map(TokenWatch::revocation));
            control.stop(tokio::select! {
                timed_out = control.clock.expiry(started, timeout, wait_timeout) => timed_out,
                () = lost.cancelled() => StoreError::LeaseExpired(key).into(),
                Some(revoked) = revocation => revoked,
            });
        }));

        let workspace = WorkspaceWatch::open(&*runners.store, &lease, &turn).await?;
        let models = turn.control.despite_shutdown(turn.select(stored, target)).await??;
        opening::close_unfinished_turn(&*runners.store, &lease).await?;
        if !opening::takes_history(&*runners.store, &turn, &models.first, stored).await? {
            turn.request.history.clear();
        }
        turn.filter_history(&models.first).await?;
        let opening = opening::opening(&mut turn, &models.first, stored, workspace.as_ref());
        let store = Arc::clone(&runners.store);
        let watches = Watches { token: token_watch, workspace };
        let journal = TurnJournal::new(store, &lease, live, &turn.setup, watches, opening);
        let (turn, registry) = (Arc::new(turn), Arc::clone(&models.first.registry));
        let secrets = models.first.secrets.clone();
        let shared = Arc::clone(&journal) as Arc<dyn Journal>;
        let mut added = Ok(Vec::new());
        if turn.has_prompt_hooks(&models.first) {
            let history = journal.with_opening(|opening| opening.callers_history());
            added = turn.before_prompt(&models.first, history, &shared).await;
            journal.with_opening(|opening| opening.settle(added.as_deref().ok()));
        }
        let verdict = match added {
            Ok(added) => turn.try_models(models, &added, &shared, target).await,
            Err(refusal) => Err(refusal),
        };
        let result = journal.end(verdict, target.clone()).await?;

        if task == Task::Answer && !registry.end_hooks.is_empty() {
            let (store, id) = (Arc::clone(&runners.store), journal.turn_id());
            let account =
                Account { token: turn.request.actor().to_owned(), agent: turn.agent.id.clone() };
            let record = move |usage| async move { Ok(store.add_usage(id, account, usage).await?) };
            let messages = journal.messages().await;
            runners.hooks.fire(
                &registry.end_hooks,
                secrets,
                &turn,
                result.clone(),
                messages,
                record,
            );
        }
        Ok(result)
    }
}
