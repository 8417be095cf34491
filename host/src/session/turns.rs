//! Listing, following and commanding turns, whichever front end or host started them.
//!
//! A turn of this host's is reached through its runner. Any other is read from the journal, and
//! gets its commands through the store.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::stream::{self, BoxStream, StreamExt as _};
use jiff::Timestamp;

use super::handles::RunningTurn;
use super::runner::{KEPT_FOR, LiveTurn, MAX_KEPT_TURNS, Runners, to_completion};
use super::views::{self, Replay, ResultView};
use crate::store::{Reader, SentCommand, Store, Topic, TurnInfo, TurnQuery};
use crate::types::records::{TurnProgress, TurnState, TurnSummary, TurnUpdate};
use crate::types::token::actor;
use crate::types::{Command, Error, ErrorCode, SessionKey, Task, TurnRequest, TurnResult};

/// The id of an interrupted turn's result. Nothing records how many events such a turn streamed, so
/// this is the highest number that every JSON parser reads exactly.
const INTERRUPTED_RESULT_ID: u64 = (1 << 53) - 1;

/// The turns of every session in a host's store.
#[derive(Clone)]
pub struct Turns(pub(crate) Arc<Runners>);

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
        // A turn that leaves this host's memory meanwhile is in the store by then.
        let local = self.0.local_turns(session);
        // Another host may have deleted an ended turn, so the store must confirm each of these.
        let ended = local.iter().filter(|turn| turn.has_ended_in_store());
        let mut unconfirmed: HashSet<_> = ended.map(|turn| turn.id.as_str()).collect();
        let mut turns: BTreeMap<_, _> =
            local.iter().filter_map(|it| Some((it.id.clone(), it.summary()?))).collect();
        let (session, since) = (session.cloned(), Timestamp::now() - KEPT_FOR);
        for info in
            self.0.store.turns(TurnQuery::Recent { session, since, limit: MAX_KEPT_TURNS }).await?
        {
            unconfirmed.remove(info.turn.run.as_str());
            let is_old = info.turn.status == TurnState::Interrupted && info.turn.started < since;
            if !is_old && !turns.contains_key(&info.turn.run) {
                turns.insert(info.turn.run.clone(), self.stored_summary(info).await?);
            }
        }
        // These have been deleted, or very many turns have begun since they did.
        for id in unconfirmed {
            if self.0.readable_turn(id).await?.is_none() {
                turns.remove(id);
            }
        }
        Ok(turns.into_values().collect())
    }

    /// Like [`list`](Self::list), without the turns that have ended.
    pub async fn active(&self, session: Option<&SessionKey>) -> Result<Vec<TurnSummary>, Error> {
        let local = self.0.local_turns(session).into_iter().filter(|it| !it.events.has_ended());
        let mut turns: BTreeMap<_, _> =
            local.filter_map(|it| Some((it.id.clone(), it.summary()?))).collect();
        let query = match session {
            Some(key) => TurnQuery::Unfinished(key.clone()),
            None => TurnQuery::Recent { session: None, since: Timestamp::now(), limit: 0 },
        };
        for info in self.0.store.turns(query).await? {
            if !turns.contains_key(&info.turn.run) {
                turns.insert(info.turn.run.clone(), self.stored_summary(info).await?);
            }
        }
        Ok(turns.into_values().filter(|turn| turn.state != TurnProgress::Ended).collect())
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
        let info = stored_turn(&*self.0.store, id).await?;
        let mut view = ResultView::new(&info.session, id);
        let has_ended = info.turn.status != TurnState::Running;
        if has_ended {
            let entries = self.0.store.entries(info.turn.id, 0, Reader::Client).await?;
            entries.iter().for_each(|stored| view.apply(&stored.numbered.entry));
        }
        Ok((self.stored_summary(info).await?, has_ended.then_some(view.0)))
    }

    /// A turn's updates after the id `after`, each with its own id, up to its result. It gives
    /// `None` if `after` is the id of the result. Pass 0 to follow from the start.
    pub async fn follow(
        &self,
        id: &str,
        after: u64,
    ) -> Result<Option<BoxStream<'static, (u64, TurnUpdate)>>, Error> {
        let local = self.0.readable_turn(id).await?.and_then(|turn| Some((turn.summary()?, turn)));
        let (summary, updates) = match local {
            Some((summary, turn)) => {
                self.0.keep(&turn);
                let next = async |(turn, seen): (Arc<LiveTurn>, u64)| {
                    let (id, update) = turn.events.next_after(seen).await?;
                    Some(((id, update), (turn, id)))
                };
                (Some(summary), stream::unfold((turn, after), next).boxed())
            }
            None => {
                let info = stored_turn(&*self.0.store, id).await?;
                let follower = JournalFollower::new(&self.0.store, &info, after);
                let summary = self.stored_summary(info).await?;
                // The journal of a running turn does not know how much text has been streamed.
                let summary = Some(summary).filter(|it| it.state == TurnProgress::Ended);
                (summary, stream::unfold(follower, JournalFollower::next).boxed())
            }
        };
        match summary {
            Some(it) if after > it.last_event_id => {
                Err(Error::usage(format_args!("{after} is no event of this turn")))
            }
            Some(it) if after == it.last_event_id && it.state == TurnProgress::Ended => Ok(None),
            _ => Ok(Some(updates)),
        }
    }

    /// Cancels, steers or answers a turn. Cancelling a turn that has ended does nothing.
    pub async fn command(&self, id: &str, command: Command) -> Result<(), Error> {
        if let Some(turn) = self.0.readable_turn(id).await? {
            return self.0.execute(&turn, command).await;
        }
        let (store, limit) = (&*self.0.store, self.0.setup.get().limits.other_host);
        let has_ended = async || {
            Ok::<_, Error>(stored_turn(store, id).await?.turn.status != TurnState::Running)
        };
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
            Command::Cancel | Command::CancelSession => Ok(()),
            Command::Steer(_) => Err(Error::new(ErrorCode::CannotSteer, "the turn has ended")),
            Command::Answer { .. } => {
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

    async fn stored_summary(&self, info: TurnInfo) -> Result<TurnSummary, Error> {
        let TurnInfo { session, turn, last_event } = info;
        let (is_running, mut open) = (turn.status == TurnState::Running, BTreeMap::new());
        let last_event_id = match last_event {
            Some(id) => id,
            None if !is_running => INTERRUPTED_RESULT_ID,
            None => {
                let entries = self.0.store.entries(turn.id, 0, Reader::Client).await?;
                let events = entries
                    .iter()
                    .filter_map(|it| views::event(&it.numbered.entry, &session, &turn.run));
                events.for_each(|event| views::open_requests(&mut open, &event));
                entries.last().map_or(0, |it| it.numbered.event)
            }
        };
        let state = if is_running { TurnProgress::Running } else { TurnProgress::Ended };
        Ok(TurnSummary {
            id: turn.run,
            session,
            token: turn.token,
            state,
            last_event_id,
            requests: open.into_values().collect(),
        })
    }
}

pub(super) async fn stored_turn(store: &dyn Store, id: &str) -> Result<TurnInfo, Error> {
    store.turns(TurnQuery::Run(id.to_owned())).await?.pop().ok_or_else(|| Error::turn_not_found(id))
}

impl LiveTurn {
    /// Whether the turn was stored and has ended. Its first event follows its first write.
    fn has_ended_in_store(&self) -> bool {
        self.events.has_ended() && self.events.has_events()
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
            token: self.token.as_ref().map_or(actor::LOCAL, |token| &token.name).to_owned(),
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

    /// The turn, unless it has ended and another host has deleted its session since.
    async fn readable_turn(&self, id: &str) -> Result<Option<Arc<LiveTurn>>, Error> {
        let turn = self.local_turn(id);
        if turn.as_ref().is_some_and(|turn| turn.has_ended_in_store())
            && self.store.turns(TurnQuery::Run(id.to_owned())).await?.is_empty()
        {
            self.state.lock().turns.remove(id);
            return Ok(None);
        }
        Ok(turn)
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
                let Ok(commands) = runners.store.receive().await else { continue };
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

/// Follows a turn through its journal.
pub(super) struct JournalFollower {
    store: Arc<dyn Store>,
    replay: Replay,
    /// It is `None` once the result has been queued.
    result: Option<ResultView>,
    last_entry: u64,
    changes: BoxStream<'static, ()>,
    ready: VecDeque<(u64, TurnUpdate)>,
}

impl JournalFollower {
    pub(super) fn new(store: &Arc<dyn Store>, info: &TurnInfo, after: u64) -> Self {
        let (session, run) = (info.session.clone(), info.turn.run.clone());
        Self {
            store: Arc::clone(store),
            result: Some(ResultView::new(&session, &run)),
            replay: Replay::new(session, run, after),
            last_entry: 0,
            changes: store.subscribe(Topic::Turn(info.turn.id)),
            ready: VecDeque::new(),
        }
    }

    /// The stream ends without a result if the session is deleted or the store fails.
    pub(super) async fn next(mut self) -> Option<((u64, TurnUpdate), Self)> {
        while self.ready.is_empty() {
            let mut result = self.result.take()?;
            // The turn is read first, so that a turn which has ended has all its entries.
            let TurnInfo { turn, last_event, .. } =
                stored_turn(&*self.store, &self.replay.run).await.ok()?;
            for stored in self.store.entries(turn.id, self.last_entry, Reader::Client).await.ok()? {
                self.last_entry = stored.id;
                result.apply(&stored.numbered.entry);
                self.ready.extend(self.replay.updates(&stored.numbered));
            }
            if turn.status == TurnState::Running {
                self.result = Some(result);
                if self.ready.is_empty() {
                    self.changes.next().await?;
                }
            } else {
                let id = last_event.unwrap_or(INTERRUPTED_RESULT_ID);
                self.ready.push_back((id, TurnUpdate::Result(result.0.into())));
            }
        }
        Some((self.ready.pop_front()?, self))
    }
}
