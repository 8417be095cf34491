//! The runners. Each takes the turns of one session in their order of arrival, and exists only
//! while that session has work.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt as _;
use parking_lot::Mutex;
use tackroom_plugin_api::{CancellationToken, Failure};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::time::Instant;

use super::events::EventLog;
use super::handles::RunningTurn;
use super::turn_task::QueuedTurn;
use crate::store::Store;
use crate::turn::setup::CurrentSetup;
use crate::turn::{Control, EndHooks};
use crate::types::token::{Token, actor};
use crate::types::{
    Command, Error, ErrorCode, SessionChoice, SessionKey, Task, TurnObserver, TurnRequest,
    TurnResult, new_turn_id,
};

/// How long, how many and how much of ended turns are kept with their streamed events.
pub(super) const KEPT_FOR: Duration = Duration::from_secs(300);
pub(super) const MAX_KEPT_TURNS: usize = 1024;
const MAX_KEPT_BYTES: usize = 32 << 20;

/// How many turns a host takes on. By default there is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueueLimits {
    /// The most turns that run at once. Further ones wait.
    pub running: usize,
    /// The most turns that wait. Further ones are refused.
    pub queued: usize,
    /// The most turns that wait for one session, so that it cannot fill the queue.
    pub queued_per_session: usize,
}

impl Default for QueueLimits {
    fn default() -> Self {
        Self { running: Semaphore::MAX_PERMITS, queued: usize::MAX, queued_per_session: usize::MAX }
    }
}

/// The runners of one host, with what they share.
pub(crate) struct Runners {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) setup: Arc<CurrentSetup>,
    pub(crate) hooks: EndHooks,
    pub(super) limits: QueueLimits,
    /// A turn takes a slot only when it is its session's next, so the turns that wait for one
    /// session take nothing from others.
    pub(super) slots: Semaphore,
    pub(super) state: Mutex<State>,
    /// It is notified whenever a turn ends.
    pub(super) turn_ended: Notify,
}

#[derive(Default)]
pub(super) struct State {
    /// For each session that has a runner, the jobs that the runner has not begun.
    queues: HashMap<SessionKey, VecDeque<Job>>,
    /// The turns that wait, run or are kept after their end. Ids sort by time.
    pub turns: BTreeMap<String, Arc<LiveTurn>>,
    /// The id, the end and the size of each kept turn, the oldest first.
    kept: VecDeque<(String, Instant, usize)>,
    kept_bytes: usize,
    /// How many turns wait or run.
    pub active: usize,
    /// The same for each token that has had a turn.
    active_by_token: HashMap<String, u32>,
    pub is_draining: bool,
    /// Whether a task takes the commands that other hosts send.
    pub is_listening: bool,
}

enum Job {
    Turn(Box<QueuedTurn>),
    /// Holds the queue until the sender is dropped.
    Pause(oneshot::Receiver<()>),
}

/// A turn of this host's, from its arrival until it is no longer kept.
pub(super) struct LiveTurn {
    pub id: String,
    pub session: OnceLock<SessionKey>,
    pub token: Option<Arc<Token>>,
    pub control: Arc<Control>,
    pub events: EventLog,
    pub has_started: AtomicBool,
    /// Whether it has found another host holding its session's lease.
    pub has_met_lease: AtomicBool,
    /// It fires when the turn is in the journal.
    pub stored: CancellationToken,
    /// It fires when every host of a shared store can find the turn, or the turn has been refused.
    pub findable: CancellationToken,
    /// Whether anybody may come back for its events after its end.
    pub is_kept: AtomicBool,
    pub observer: Mutex<Option<Arc<dyn TurnObserver>>>,
}

impl Runners {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        setup: Arc<CurrentSetup>,
        limits: QueueLimits,
    ) -> Arc<Self> {
        let (slots, (hooks, state, turn_ended)) =
            (Semaphore::new(limits.running), Default::default());
        Arc::new(Self { store, setup, hooks, limits, slots, state, turn_ended })
    }

    /// Queues a turn. A refusal comes as a turn that has ended already.
    pub(crate) fn start(self: &Arc<Self>, task: Task, request: TurnRequest) -> RunningTurn {
        self.try_start(task, request).unwrap_or_else(|error| {
            let turn = LiveTurn::new(&TurnRequest::default());
            turn.events.end(TurnResult { run: turn.id.clone(), ..TurnResult::refused(error) });
            RunningTurn::new(self, turn)
        })
    }

    pub(super) fn try_start(
        self: &Arc<Self>,
        task: Task,
        request: TurnRequest,
    ) -> Result<RunningTurn, Error> {
        request.check(task)?;
        let mut key = match &request.session {
            SessionChoice::New => Some(SessionKey::generate()),
            SessionChoice::Key(key) => Some(key.clone()),
            SessionChoice::Latest => None,
        };
        if let Some(token) = &request.token {
            token.check_budget()?;
            let given =
                key.ok_or_else(|| Error::usage("a token's turn cannot take the latest session"))?;
            key = Some(token.stored_key(&given)?);
        }
        let live = LiveTurn::new(&request);
        let turn = QueuedTurn::new(Arc::clone(&live), task, request);
        let mut state = self.state.lock();
        self.admit(&state, key.as_ref())?;
        live.token.iter().try_for_each(|token| state.count_turn_of(token))?;
        state.active += 1;
        state.turns.insert(live.id.clone(), Arc::clone(&live));
        if !std::mem::replace(&mut state.is_listening, true) {
            tokio::spawn(self.take_commands_of_other_hosts());
        }
        match key {
            Some(key) => self.enqueue(&mut state, key, turn),
            None => drop(tokio::spawn(Arc::clone(self).enqueue_in_latest(turn))),
        }
        Ok(RunningTurn::new(self, live))
    }

    fn admit(&self, state: &State, key: Option<&SessionKey>) -> Result<(), Error> {
        let QueueLimits { running: max_running, queued: max_queued, queued_per_session } =
            self.limits;
        let ahead = key.and_then(|key| state.queues.get(key)).map(VecDeque::len);
        let running = state.queues.len().min(max_running).min(state.active);
        let queued = state.active - running;
        let why = if state.is_draining {
            return Err(Error::new(ErrorCode::ShuttingDown, "the server is shutting down"));
        } else if ahead.is_some_and(|waiting| waiting >= queued_per_session) {
            format!("{queued_per_session} turns already wait for this session")
        } else if (ahead.is_some() || running == max_running) && queued >= max_queued {
            format!(
                "{running} turns run (--max-running) and {queued} wait, the most that may (--max-queued)"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::TooManyTurns, why + "; try again later"))
    }

    async fn enqueue_in_latest(self: Arc<Self>, turn: QueuedTurn) {
        let found = self.latest_session(&turn.request).await;
        let mut state = self.state.lock();
        match turn.live.control.stop_reason().map_or(found, Err) {
            Ok(session) => self.enqueue(&mut state, session.key, turn),
            Err(error) => {
                state.active -= 1;
                drop(state);
                self.publish(&turn.live, turn.refusal(error));
            }
        }
    }

    fn enqueue(self: &Arc<Self>, state: &mut State, key: SessionKey, mut turn: QueuedTurn) {
        turn.live.session.get_or_init(|| key.clone());
        self.share(&turn.live, &key);
        match state.queues.get_mut(&key) {
            Some(queue) => {
                self.make_way(&key, &turn.live.id);
                if !turn.request.is_from_client {
                    turn.limit_wait(self, &key);
                }
                queue.push_back(Job::Turn(turn.into()));
            }
            None => self.spawn_runner(state, key, Job::Turn(turn.into())),
        }
    }

    /// Keeps the session's waiting and later turns from starting, until the result is dropped.
    pub(super) fn pause(self: &Arc<Self>, key: &SessionKey) -> oneshot::Sender<()> {
        let ((resume, resumed), mut state) = (oneshot::channel(), self.state.lock());
        match state.queues.get_mut(key) {
            Some(queue) => queue.push_front(Job::Pause(resumed)),
            None => self.spawn_runner(&mut state, key.clone(), Job::Pause(resumed)),
        }
        resume
    }

    /// The turns that wait in a session's queue.
    pub(super) fn queued(&self, key: &SessionKey) -> Vec<Arc<LiveTurn>> {
        let turn = |job: &Job| match job {
            Job::Turn(queued) => Some(Arc::clone(&queued.live)),
            Job::Pause(_) => None,
        };
        self.state.lock().queues.get(key).into_iter().flatten().filter_map(turn).collect()
    }

    pub(super) fn has_runner(&self, key: &SessionKey) -> bool {
        self.state.lock().queues.contains_key(key)
    }

    fn spawn_runner(self: &Arc<Self>, state: &mut State, key: SessionKey, first: Job) {
        state.queues.insert(key.clone(), VecDeque::new());
        tokio::spawn(Arc::clone(self).run_session(key, first));
    }

    async fn run_session(self: Arc<Self>, key: SessionKey, first: Job) {
        let mut next = Some(first);
        while let Some(job) = next {
            let ended = match job {
                Job::Pause(resumed) => resumed.map(|_| None).await,
                Job::Turn(turn) => {
                    let live = Arc::clone(&turn.live);
                    let result = AssertUnwindSafe(turn.run(&self, &key)).catch_unwind().await;
                    let result = result.unwrap_or_else(|panic| {
                        let error =
                            Error::new(ErrorCode::HostFailure, Failure::from_panic(&*panic));
                        TurnResult { run: live.id.clone(), ..TurnResult::refused(error) }
                    });
                    Some((live, result))
                }
            };
            // The queue moves on first, so that a caller who has the result finds its place free.
            next = self.state.lock().next_job(&key, ended.is_some());
            if let Some((live, result)) = ended {
                self.publish(&live, result);
            }
        }
    }

    /// Carries out a command to one of this host's turns.
    pub(super) async fn execute(
        &self,
        turn: &Arc<LiveTurn>,
        command: Command,
    ) -> Result<(), Error> {
        match command {
            Command::Cancel => {
                self.cancel(turn);
                Ok(())
            }
            Command::CancelSession => {
                self.cancel_with_session(turn);
                Ok(())
            }
            Command::Steer(text) if text.trim().is_empty() => Err(Error::usage("`text` is empty")),
            Command::Steer(text) => {
                // In a task, text that the harness took is recorded even if the caller goes away.
                let control = Arc::clone(&turn.control);
                to_completion(async move { control.steering.steer(&text).await }).await
            }
            Command::Answer { request, answer, by } => {
                turn.control.requests.answer(request, answer, &by)
            }
            Command::CommitRequests => turn.control.requests.commit().await,
            Command::DecideConfined { request, decision, by } => {
                turn.control.requests.decide_confined(request, decision, &by)
            }
        }
    }

    pub(super) fn cancel(&self, turn: &LiveTurn) {
        self.stop(turn, Error::new(ErrorCode::Cancelled, "the turn was cancelled"));
    }

    pub(super) fn cancel_with_session(&self, turn: &LiveTurn) {
        match turn.session.get() {
            Some(key) => drop(self.cancel_session(key)),
            None => self.cancel(turn),
        }
    }

    /// A turn that still waits in its queue ends at once, and is not stored.
    pub(super) fn stop(&self, turn: &LiveTurn, reason: Error) {
        let mut state = self.state.lock();
        turn.control.stop(reason.clone());
        let queue = turn.session.get().and_then(|key| state.queues.get_mut(key));
        let is_this = |job: &Job| matches!(job, Job::Turn(queued) if queued.live.id == turn.id);
        if let Some(Job::Turn(queued)) =
            queue.and_then(|queue| queue.remove(queue.iter().position(is_this)?))
        {
            state.active -= 1;
            drop(state);
            self.publish(turn, queued.refusal(reason));
        }
    }

    /// Keeps a turn's events for a time after its end, for followers that come back.
    pub(super) fn keep(&self, turn: &Arc<LiveTurn>) {
        let mut state = self.state.lock();
        if !turn.is_kept.swap(true, Ordering::Relaxed) && turn.events.has_ended() {
            state.turns.insert(turn.id.clone(), Arc::clone(turn));
            state.keep_ended(turn);
        }
    }

    fn publish(&self, turn: &LiveTurn, result: TurnResult) {
        if let Some(observer) = turn.observer.lock().take() {
            // A panic has been printed, and must not end the runner.
            let _ = std::panic::catch_unwind(AssertUnwindSafe(|| observer.ended(&result)));
        }
        let mut state = self.state.lock();
        let of_token = turn.token.as_ref().and_then(|it| state.active_by_token.get_mut(&it.name));
        of_token.into_iter().for_each(|active| *active -= 1);
        turn.events.end(result);
        if turn.is_kept.load(Ordering::Relaxed) {
            state.keep_ended(turn);
        } else {
            state.turns.remove(&turn.id);
        }
        drop(state);
        self.turn_ended.notify_waiters();
    }
}

impl State {
    pub(super) fn has_room_for(&self, Token { name, limits, .. }: &Token) -> bool {
        let active = self.active_by_token.get(name).copied().unwrap_or(0);
        limits.max_turns.is_none_or(|most| active < most.get())
    }

    fn count_turn_of(&mut self, token: &Token) -> Result<(), Error> {
        if !self.has_room_for(token) {
            return Err(token.concurrency_limit());
        }
        *self.active_by_token.entry(token.name.clone()).or_default() += 1;
        Ok(())
    }

    /// The runner ends if there is no job, and this removes its queue in the same step.
    fn next_job(&mut self, key: &SessionKey, has_ended_a_turn: bool) -> Option<Job> {
        self.active -= usize::from(has_ended_a_turn);
        let job = self.queues.get_mut(key).and_then(VecDeque::pop_front);
        if job.is_none() {
            self.queues.remove(key);
        }
        job
    }

    fn keep_ended(&mut self, turn: &LiveTurn) {
        let size = turn.events.size();
        self.kept.push_back((turn.id.clone(), Instant::now(), size));
        self.kept_bytes += size;
        self.prune();
    }

    /// Forgets the ended turns that are past a limit. The newest one is kept whatever its size.
    pub(super) fn prune(&mut self) {
        while let Some((id, ended, bytes)) = self.kept.front()
            && (ended.elapsed() > KEPT_FOR
                || self.kept.len() > MAX_KEPT_TURNS
                || self.kept_bytes > MAX_KEPT_BYTES && self.kept.len() > 1)
        {
            self.kept_bytes -= bytes;
            self.turns.remove(id);
            self.kept.pop_front();
        }
    }
}

impl LiveTurn {
    /// The name of the token that started it.
    pub(super) fn actor(&self) -> &str {
        self.token.as_ref().map_or(actor::LOCAL, |token| &token.name)
    }

    fn new(TurnRequest { id, token, observer, .. }: &TurnRequest) -> Arc<Self> {
        Arc::new(Self {
            id: id.clone().unwrap_or_else(new_turn_id),
            session: OnceLock::new(),
            token: token.clone(),
            control: Arc::default(),
            events: EventLog::new(),
            has_started: AtomicBool::new(false),
            has_met_lease: AtomicBool::new(false),
            stored: CancellationToken::new(),
            findable: CancellationToken::new(),
            is_kept: AtomicBool::new(false),
            observer: Mutex::new(observer.clone()),
        })
    }
}

/// Does all of `work` even if the caller stops waiting for it.
pub(super) async fn to_completion<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(|error| Error::new(ErrorCode::HostFailure, error))?
}
