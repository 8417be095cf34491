//! Listing, following and commanding turns, whichever front end or host started them.
//!
//! A turn of this host's is reached through its runner. Any other is read from the store, and
//! gets its commands through it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::stream::{self, BoxStream, StreamExt as _};
use jiff::Timestamp;
use tokio::time::sleep;

use super::followers;
use super::foreign::{self, ForeignTurn, INTERRUPTED_RESULT_ID};
use super::handles::RunningTurn;
use super::runner::{KEPT_FOR, LiveTurn, MAX_KEPT_TURNS, Runners, to_completion};
use crate::store::{SentCommand, Topic, TurnInfo, TurnQuery, UnstoredQuery};
use crate::types::records::{TurnProgress, TurnState, TurnSummary, TurnUpdate};
use crate::types::{Command, Error, ErrorCode, SessionKey, Task, TurnRequest, TurnResult};

const RECEIVE_RETRY: Duration = Duration::from_millis(250);

/// The turns of every session in a host's store.
#[derive(Clone)]
pub struct Turns(pub(crate) Arc<Runners>);

/// Whether a list has the turns that have just ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ended {
    Included,
    LeftOut,
}

/// How busy a host is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// How many turns run.
    pub running: usize,
    /// How many turns wait.
    pub queued: usize,
    /// Whether new turns are refused, because [`Turns::drain`] was called.
    pub is_draining: bool,
}

impl Turns {
    /// Like [`Host::start`](crate::Host::start), but a request that is invalid or finds the queue
    /// full gives an error at once.
    pub fn start(&self, request: TurnRequest) -> Result<RunningTurn, Error> {
        self.0.try_start(Task::Answer, request)
    }

    /// The turns that wait, run or have just ended, of one session or of all, the oldest first.
    pub async fn list(&self, session: Option<&SessionKey>) -> Result<Vec<TurnSummary>, Error> {
        self.select(session, Ended::Included, |_, _| true).await
    }

    /// Like [`list`](Self::list), without the turns that have ended.
    pub async fn active(&self, session: Option<&SessionKey>) -> Result<Vec<TurnSummary>, Error> {
        self.select(session, Ended::LeftOut, |_, _| true).await
    }

    /// Lists the turns whose session and token are wanted. Nothing more is read of the others.
    pub(crate) async fn select(
        &self,
        session: Option<&SessionKey>,
        ended: Ended,
        is_wanted: impl Fn(&SessionKey, &str) -> bool,
    ) -> Result<Vec<TurnSummary>, Error> {
        let (store, with_ended) = (&*self.0.store, ended == Ended::Included);
        // A turn that leaves this host's memory meanwhile is in the store by then.
        let mut local = self.0.local_turns(session);
        local.retain(|turn| {
            (with_ended || !turn.events.has_ended())
                && turn.session.get().is_some_and(|key| is_wanted(key, turn.actor()))
        });
        // Another host may have deleted an ended turn, so the store must confirm each of these.
        let stored = local.iter().filter(|turn| turn.has_ended_in_store());
        let mut unconfirmed: HashSet<_> = stored.map(|turn| turn.id.as_str()).collect();
        let mut turns: BTreeMap<_, _> =
            local.iter().filter_map(|it| Some((it.id.clone(), it.summary()?))).collect();

        let (kept_for, limit) =
            if with_ended { (KEPT_FOR, MAX_KEPT_TURNS) } else { Default::default() };
        let (session, since) = (session.cloned(), Timestamp::now() - kept_for);
        let query = match &session {
            Some(key) if !with_ended => TurnQuery::Unfinished(key.clone()),
            _ => TurnQuery::Recent { session: session.clone(), since, limit },
        };
        // A turn that is stored between the two reads is in both, and the later one counts.
        let unstored =
            foreign::unstored_turns(store, UnstoredQuery::Recent { session, since }).await?;
        let mut stored = store.turns(query).await?;
        stored.retain(|it| it.turn.status != TurnState::Interrupted || it.turn.started >= since);
        let stored = stored.into_iter().map(|info| ForeignTurn::Stored(info.into()));
        for turn in stored.chain(unstored.into_iter().map(ForeignTurn::Unstored)) {
            unconfirmed.remove(turn.id());
            let (key, token) = turn.owner();
            if is_wanted(key, token) && !turns.contains_key(turn.id()) {
                turns.insert(turn.id().to_owned(), turn.summary(store).await?);
            }
        }
        // These have been deleted, or very many turns have begun since they did.
        for id in unconfirmed {
            if store.turns(TurnQuery::Run(id.to_owned())).await?.is_empty() {
                turns.remove(id);
            }
        }
        Ok(turns
            .into_values()
            .filter(|turn| with_ended || turn.state != TurnProgress::Ended)
            .collect())
    }

    /// One turn, with its result if it has ended.
    pub async fn get(&self, id: &str) -> Result<(TurnSummary, Option<TurnResult>), Error> {
        if let Some((turn, summary)) =
            self.0.readable_turn(id).await?.and_then(|it| Some((Arc::clone(&it), it.summary()?)))
        {
            let result = if summary.state == TurnProgress::Ended {
                Some(turn.events.result().await)
            } else {
                None
            };
            return Ok((summary, result));
        }
        let (store, turn) = (&*self.0.store, ForeignTurn::find(&*self.0.store, id).await?);
        let result = turn.result(store).await?;
        Ok((turn.summary(store).await?, result))
    }

    /// A turn's updates after the id `after`, each with its own id, up to its result. It gives
    /// `None` if `after` is the id of the result. Pass 0 to follow from the start.
    pub async fn follow(
        &self,
        id: &str,
        after: u64,
    ) -> Result<Option<BoxStream<'static, (u64, TurnUpdate)>>, Error> {
        let local = self.0.readable_turn(id).await?.and_then(|turn| Some((turn.summary()?, turn)));
        let (last_id, has_ended, updates) = match local {
            Some((summary, turn)) => {
                self.0.keep(&turn);
                let next = async |(turn, seen): (Arc<LiveTurn>, u64)| {
                    let (id, update) = turn.events.next_after(seen).await?;
                    Some(((id, update), (turn, id)))
                };
                let has_ended = summary.state == TurnProgress::Ended;
                (summary.last_event_id, has_ended, stream::unfold((turn, after), next).boxed())
            }
            None => {
                let turn = ForeignTurn::find(&*self.0.store, id).await?;
                // The journal of a running turn does not know how much text has been streamed.
                let last_id = turn.result_id().unwrap_or(INTERRUPTED_RESULT_ID);
                (
                    last_id,
                    turn.result_id().is_some(),
                    followers::follow(&self.0.store, &turn, after),
                )
            }
        };
        if after > last_id {
            return Err(Error::usage(format_args!("{after} is no event of this turn")));
        }
        Ok((after < last_id || !has_ended).then_some(updates))
    }

    /// Cancels, steers or answers a turn. Cancelling a turn that has ended does nothing.
    pub async fn command(&self, id: &str, command: Command) -> Result<(), Error> {
        if let Some(turn) = self.0.readable_turn(id).await? {
            return self.0.execute(&turn, command).await;
        }
        let (store, limit) = (&*self.0.store, self.0.setup.get().limits.other_host);
        let has_ended =
            async || Ok::<_, Error>(ForeignTurn::find(store, id).await?.result_id().is_some());
        if !has_ended().await? {
            // The store removes the command afterwards, which must happen even if the caller leaves.
            let (sender, run, sent) = (Arc::clone(&self.0.store), id.to_owned(), command.clone());
            if let Some(reply) =
                to_completion(async move { Ok(sender.send(&run, sent, limit).await?) }).await?
            {
                return Ok(reply?);
            } else if !has_ended().await? {
                let why =
                    format!("the host that runs the turn {id:?} did not answer within {limit:?}");
                return Err(Error::new(ErrorCode::TurnUnreachable, why));
            }
        }
        match command {
            Command::Cancel | Command::CancelSession | Command::CommitRequests => Ok(()),
            Command::Steer(_) => Err(Error::new(ErrorCode::CannotSteer, "the turn has ended")),
            Command::Answer { .. } | Command::DecideConfined { .. } => {
                Err(Error::new(ErrorCode::RequestNotFound, "the turn has ended"))
            }
        }
    }

    /// How many of this host's turns run and wait.
    pub fn load(&self) -> Load {
        let state = self.0.state.lock();
        let running = (self.0.limits.running - self.0.slots.available_permits()).min(state.active);
        Load { running, queued: state.active - running, is_draining: state.is_draining }
    }

    /// Refuses new turns from now on, and resolves when this host has none left.
    pub fn drain(&self) -> impl Future<Output = ()> + Send + use<> {
        let runners = Arc::clone(&self.0);
        runners.state.lock().is_draining = true;
        async move {
            loop {
                let ended = runners.turn_ended.notified();
                if runners.state.lock().active == 0 {
                    return;
                }
                ended.await;
            }
        }
    }

    /// Stops all of this host's turns, which are stored as failed with `shutting_down`.
    pub fn stop_all(&self) {
        let reason =
            Error::new(ErrorCode::ShuttingDown, "the server shut down before the turn ended");
        self.0.local_turns(None).iter().for_each(|turn| turn.control.stop(reason.clone()));
    }

    /// Gives one of this host's kept turns as soon as every host can find it. It fails if the turn
    /// was refused before that.
    ///
    /// If the turn still waits by then, `check` says whether it would be refused later, and the
    /// turn ends with that refusal now.
    pub(crate) async fn until_findable(
        &self,
        id: &str,
        check: impl Future<Output = Result<(), Error>>,
    ) -> Result<TurnSummary, Error> {
        let turn = self.0.local_turn(id).ok_or_else(|| Error::turn_not_found(id))?;
        if self.0.store.shared().is_some() {
            turn.findable.cancelled().await;
            let is_waiting = !turn.stored.is_cancelled() && !turn.events.has_ended();
            // If the store cannot be read, the turn finds that out by itself.
            if is_waiting
                && let Some(Err(refusal)) = turn.stored.run_until_cancelled(check).await
                && refusal.code() != ErrorCode::StoreUnavailable
            {
                self.0.stop(&turn, refusal);
                turn.stored.run_until_cancelled(turn.events.result()).await;
            }
            let result =
                turn.events.result().now_or_never().filter(|_| !turn.stored.is_cancelled());
            result
                .and_then(|result| result.error)
                .map_or(Ok(()), |error| Err(Error::from(error)))?;
        }
        turn.summary().ok_or_else(|| Error::turn_not_found(id))
    }
}

impl LiveTurn {
    /// Whether the turn was stored and has ended.
    fn has_ended_in_store(&self) -> bool {
        self.events.has_ended() && self.stored.is_cancelled()
    }

    /// It is `None` while the turn's session has not been found.
    pub(super) fn summary(&self) -> Option<TurnSummary> {
        let state = match (self.events.has_ended(), self.has_started.load(Ordering::Relaxed)) {
            (true, _) => TurnProgress::Ended,
            (false, true) => TurnProgress::Running,
            (false, false) => TurnProgress::Queued,
        };
        let (last_event_id, requests) = self.events.progress();
        Some(TurnSummary {
            id: self.id.clone(),
            session: self.session.get()?.clone(),
            token: self.actor().to_owned(),
            state,
            last_event_id,
            requests,
        })
    }
}

impl Runners {
    pub(super) fn local_turn(&self, id: &str) -> Option<Arc<LiveTurn>> {
        self.state.lock().turns.get(id).cloned()
    }

    pub(super) fn local_turns(&self, session: Option<&SessionKey>) -> Vec<Arc<LiveTurn>> {
        let is_wanted = |turn: &&Arc<LiveTurn>| session.is_none() || turn.session.get() == session;
        self.state.lock().turns.values().filter(is_wanted).cloned().collect()
    }

    /// The turn, unless it has ended and the store knows better. Another host may have deleted its
    /// session, or its last write may have succeeded although the answer was lost.
    async fn readable_turn(&self, id: &str) -> Result<Option<Arc<LiveTurn>>, Error> {
        let turn = self.local_turn(id);
        let Some(ended) = turn.as_ref().filter(|turn| turn.has_ended_in_store()) else {
            return Ok(turn);
        };
        let is_outdated = match self.store.turns(TurnQuery::Run(id.to_owned())).await?.pop() {
            Some(TurnInfo { turn, .. }) if turn.ended.is_some() => {
                turn.error != ended.events.result().await.error
            }
            stored => stored.is_none(),
        };
        if is_outdated {
            self.state.lock().turns.remove(id);
        }
        Ok(turn.filter(|_| !is_outdated))
    }

    /// Cancels this host's turns of a session, and gives the ids of those that had not ended.
    pub(super) fn cancel_session(&self, session: &SessionKey) -> HashSet<String> {
        // The running turn goes last, so that its end cannot start a turn that waits.
        let turns = self.local_turns(Some(session)).into_iter().rev();
        let active = turns.filter(|turn| !turn.events.has_ended());
        active.inspect(|turn| self.cancel(turn)).map(|turn| turn.id.clone()).collect()
    }

    /// Lets nobody read the ended turns of a session any more.
    pub(super) fn forget_ended(&self, session: &SessionKey) {
        let is_gone =
            |turn: &LiveTurn| turn.session.get() == Some(session) && turn.events.has_ended();
        self.state.lock().turns.retain(|_, turn| !is_gone(turn));
    }

    /// Carries out the commands that other hosts send, for as long as this host has turns.
    pub(super) fn take_commands_of_other_hosts(
        self: &Arc<Self>,
    ) -> impl Future<Output = ()> + use<> {
        let (runners, mut changes) = (Arc::downgrade(self), self.store.subscribe(Topic::Commands));
        let mut taken = HashSet::new();
        async move {
            while changes.next().await.is_some()
                && let Some(runners) = runners.upgrade().filter(|runners| runners.keeps_listening())
            {
                // If the store cannot be read, the turns' own writes will report that.
                let Ok(commands) = runners.store.receive().await else {
                    changes = stream::once(sleep(RECEIVE_RETRY))
                        .chain(runners.store.subscribe(Topic::Commands))
                        .boxed();
                    continue;
                };
                let earlier =
                    std::mem::replace(&mut taken, commands.iter().map(|sent| sent.id).collect());
                for SentCommand { id, run, command } in commands {
                    if let Some(turn) = runners.local_turn(&run).filter(|_| !earlier.contains(&id))
                    {
                        let runners = Arc::clone(&runners);
                        tokio::spawn(async move {
                            let reply = runners.execute(&turn, command).await.map_err(Into::into);
                            runners.store.reply(id, reply).await
                        });
                    }
                }
            }
        }
    }

    fn keeps_listening(&self) -> bool {
        let state = &mut *self.state.lock();
        state.is_listening = state.active > 0;
        state.is_listening
    }
}
