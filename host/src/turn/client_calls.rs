//! Calls of the caller's own tools. Calls that come together become one request in the journal,
//! which waits for their results.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tackroom_plugin_api::{
    Failure, Tool, ToolCall, ToolInvocation, ToolResult, ToolSpec, async_trait,
};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::context::TurnContext;
use super::control::Control;
use super::journal::Journal;
use super::requests::JournalingAsker;
use crate::secrets::Secrets;
use crate::tools::Definition;
use crate::types::{ClientTools, Error, ErrorCode, MAX_CLIENT_CALLS};

/// How long a call waits for its harness to make the next call of the same model response.
const GATHER_TIME: Duration = Duration::from_millis(30);
/// How long it then waits for calls that have been made, and are still with the guards or the store.
const MAX_STRAGGLER_WAIT: Duration = Duration::from_secs(2);

/// The calls of one attempt that are on their way to the caller.
pub(super) struct ClientCalls {
    tools: ClientTools,
    asker: JournalingAsker,
    control: Arc<Control>,
    /// No results are taken after this, so that the turn has time left to answer them.
    half_time: Instant,
    /// Calls are numbered as they are made, since the guards and the store may change their order.
    next_number: AtomicU64,
    /// By id, the numbers of the calls that have been made and are not in `ready` yet.
    announced: watch::Sender<HashMap<String, u64>>,
    ready: Mutex<BTreeMap<u64, (ToolCall, oneshot::Sender<ToolResult>)>>,
    /// The call that hands the others over holds this lock until their results have come.
    round: tokio::sync::Mutex<()>,
}

/// A call that may still join the others. Dropping this says that it will not.
pub(super) struct Announced(Arc<ClientCalls>, String);

impl Drop for Announced {
    fn drop(&mut self) {
        self.0.announced.send_if_modified(|ids| ids.remove(&self.1).is_some());
    }
}

impl ClientCalls {
    /// Gives `None` if the caller has brought no tools.
    pub(super) fn for_turn(
        turn: &TurnContext,
        journal: &Arc<dyn Journal>,
        secrets: &Secrets,
    ) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            tools: turn.request.client_tools.clone().filter(|_| turn.has_tools())?,
            asker: JournalingAsker::new(turn, journal, secrets),
            control: Arc::clone(&turn.control),
            half_time: turn.started + turn.timeout / 2,
            next_number: AtomicU64::new(0),
            announced: Default::default(),
            ready: Mutex::default(),
            round: Default::default(),
        }))
    }

    pub(super) fn definitions(self: &Arc<Self>) -> Vec<Arc<Definition>> {
        let define = |spec: &ToolSpec| {
            Definition::of_client(Arc::new(ClientTool(spec.clone(), Arc::clone(self))))
        };
        self.tools.specs.iter().map(define).collect()
    }

    /// Notes a call as it enters the gateway, if it is for the caller.
    pub(super) fn announce(self: &Arc<Self>, call: &ToolCall) -> Option<Announced> {
        self.tools.has(&call.name).then(|| {
            let number = self.next_number.fetch_add(1, Ordering::Relaxed);
            self.announced.send_modify(|ids| _ = ids.insert(call.id.clone(), number));
            Announced(Arc::clone(self), call.id.clone())
        })
    }

    async fn call(&self, call: ToolCall) -> Option<ToolResult> {
        let (id, (sender, result)) = (call.id.clone(), oneshot::channel());
        let number = *self.announced.borrow().get(&id)?;
        self.ready.lock().insert(number, (call, sender));
        self.announced.send_modify(|ids| _ = ids.remove(&id));
        let mut waiting = Waiting { calls: self, number: Some(number) };
        let hand_over = async {
            loop {
                self.hand_over().await;
            }
        };
        let result = tokio::select! {
            biased;
            result = result => result.ok(),
            never = hand_over => never,
        };
        waiting.number = None;
        result
    }

    /// Gives the caller the calls that are ready, and passes their results on.
    async fn hand_over(&self) {
        let _round = self.round.lock().await;
        // This also lets a call that has its result leave before it takes on the calls of others.
        sleep(GATHER_TIME).await;
        let mut announced = self.announced.subscribe();
        let most = if self.tools.parallel { MAX_CLIENT_CALLS } else { 1 };
        drop(timeout(MAX_STRAGGLER_WAIT, announced.wait_for(HashMap::is_empty)).await);
        let (calls, waiters): (Vec<_>, Vec<_>) = {
            let mut ready = self.ready.lock();
            std::iter::from_fn(|| Some(ready.pop_first()?.1)).take(most).unzip()
        };
        let (now, limit) = (Instant::now(), self.tools.timeout);
        let half_time = self.half_time + self.control.clock.waited();
        let deadline = now + limit.min(half_time.saturating_duration_since(now));
        match timeout_at(deadline, self.asker.call_client(calls)).await {
            Ok(results) => {
                let answered = waiters.into_iter().zip(results.unwrap_or_default());
                answered.for_each(|(waiter, result)| drop(waiter.send(result)));
            }
            Err(_) => {
                self.give_up(match deadline < now + limit {
                    true => "before half of the turn's time limit had passed".to_owned(),
                    false => format!("within {limit:?}"),
                });
                // The attempt is ending, and no model may take a failure for the tool's answer.
                std::future::pending().await
            }
        }
    }

    fn give_up(&self, when: impl std::fmt::Display) {
        let why = format_args!("the client did not bring the results of its tools {when}");
        self.control.stop(Error::new(ErrorCode::CallsUnanswered, why));
    }
}

/// A call without its result. If the harness gives up one that the caller has, the turn must end,
/// because nobody reads it until the caller returns.
struct Waiting<'a> {
    calls: &'a ClientCalls,
    number: Option<u64>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.number.is_some_and(|number| self.calls.ready.lock().remove(&number).is_none()) {
            self.calls.give_up("before the harness stopped waiting for them");
        }
    }
}

struct ClientTool(ToolSpec, Arc<ClientCalls>);

#[async_trait]
impl Tool for ClientTool {
    fn spec(&self) -> ToolSpec {
        self.0.clone()
    }

    async fn execute(&self, call: &ToolInvocation) -> Result<ToolResult, Failure> {
        let (id, name, args) = (call.call_id.clone(), self.0.name.clone(), call.args.clone());
        self.1.call(ToolCall { id, name, args }).await.ok_or_else(Failure::cancelled)
    }
}
