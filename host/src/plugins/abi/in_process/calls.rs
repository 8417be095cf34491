//! The calls that plugins have not completed yet.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tackroom_abi::{self as abi, Status};
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost, with_payload};
use tackroom_plugin_api::{CancellationToken, Failure};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::entry::Instance;
use super::gate::GateGuard;
use super::observer::Rule;
use super::registering::{Opaque, report};
use crate::plugins::abi::functions::{Function, LentArguments, Need};
use crate::plugins::abi::link::{Request, TurnPeer};

/// A call stays here until its plugin completes it, even if the host has stopped listening, because
/// the plugin may still read the arguments. A call that is never completed is never freed.
static OPEN: Mutex<BTreeMap<u64, Arc<OpenCall>>> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub(super) struct OpenCall {
    pub(super) id: u64,
    instance: Arc<Instance>,
    pub(super) function: Function,
    object: usize,
    arguments: LentArguments,
    /// `None` once the call has its answer, or the host has given up on it.
    listener: Mutex<Option<Listener>>,
}

struct Listener {
    reply: oneshot::Sender<Reply>,
    turn: Option<OpenTurn>,
}

/// A call's way to its turn.
struct OpenTurn {
    peer: TurnPeer,
    runtime: Handle,
    /// The open services, each with its completion's context. Cancelling the token withdraws a
    /// service.
    services: Vec<(usize, CancellationToken)>,
}

impl OpenCall {
    pub(super) fn open(instance: &Arc<Instance>, request: Request) -> (Arc<Self>, PendingReply) {
        let (reply, receiver) = oneshot::channel();
        let cancellation = request.peer.as_ref().and_then(|peer| peer.cancel.clone());
        let turn = request.peer.map(|peer| OpenTurn {
            peer,
            runtime: Handle::current(),
            services: Vec::new(),
        });
        let call = Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            instance: Arc::clone(instance),
            function: request.function,
            object: request.object,
            arguments: LentArguments::new(request.function, request.arguments),
            listener: Mutex::new(Some(Listener { reply, turn })),
        });
        OPEN.lock().insert(call.id, Arc::clone(&call));
        let pending = PendingReply { id: call.id, receiver, cancellation };
        (call, pending)
    }

    /// The call with this id, if it belongs to the instance that asks.
    pub(super) fn find(host: *mut c_void, id: u64) -> Option<Arc<Self>> {
        OPEN.lock().get(&id).filter(|call| call.instance.number == host.addr()).cloned()
    }

    /// Runs the plugin's function, and blocks until it returns.
    pub(super) fn dispatch(self: Arc<Self>) {
        let guard = self.instance.gate.enter().filter(|_| self.state() == abi::TACKROOM_OK);
        self.dispatch_with(guard);
    }

    /// Runs the plugin's function even if the call is cancelled. Without a guard, the call fails.
    pub(super) fn dispatch_with(self: Arc<Self>, guard: Option<GateGuard>) {
        let reply = match guard {
            None if self.state() == abi::TACKROOM_CANCELLED => Failure::cancelled().into(),
            None => Failure::harness("it has been shut down").into(),
            Some(guard) => match self.call_plugin(&guard) {
                Some(abi::TACKROOM_OK) => return,
                Some(status) => Reply::status(status),
                None if matches!(self.function.rules().need, Need::Optional) => Reply::default(),
                None => Failure::harness("it does not have this ability").into(),
            },
        };
        if OPEN.lock().remove(&self.id).is_none() {
            let detail = "it completed a call, and also returned a final status";
            report(self.instance.number, Rule::OneEnd, detail);
        }
        // Release the arguments before replying, so that the caller can take them back without a
        // copy.
        let listener = self.stop_listening();
        drop(self);
        listener.map(|listener| listener.send(reply));
    }

    /// Returns `None` if the plugin does not have the function.
    fn call_plugin(self: &Arc<Self>, _guard: &GateGuard) -> Option<Status> {
        let Instance { objects, tables, .. } = &*self.instance;
        let object = objects[self.function.rules().object as usize].get(self.object)?.0;
        // SAFETY: the object has the function's kind, and the guard delays `shutdown`. The
        // arguments are inside an `Arc`, which `self` keeps until the function returns and `OPEN`
        // keeps until the call is completed.
        unsafe { self.arguments.call(&tables.functions, object, self.id) }
    }

    /// Takes the plugin's completion. Returns false if the host was no longer listening.
    pub(super) fn complete(self: Arc<Self>, reply: Reply) -> bool {
        if OPEN.lock().remove(&self.id).is_none() {
            report(self.instance.number, Rule::OneEnd, "it ended a call on two threads at once");
        }
        let listener = self.stop_listening();
        drop(self);
        listener.is_some_and(|listener| listener.send(reply).is_ok())
    }

    /// Ends the call for the host, because the plugin broke a rule.
    pub(super) fn fail(&self, failure: Failure) {
        self.stop_listening().map(|listener| listener.send(failure.into()));
    }

    fn stop_listening(&self) -> Option<oneshot::Sender<Reply>> {
        let listener = self.listener.lock().take()?;
        let services = listener.turn.into_iter().flat_map(|turn| turn.services);
        services.for_each(|(_, service)| service.cancel());
        Some(listener.reply)
    }

    pub(super) fn state(&self) -> Status {
        match &*self.listener.lock() {
            None => abi::TACKROOM_GONE,
            Some(Listener { turn: Some(open), .. }) if open.peer.is_cancelled() => {
                abi::TACKROOM_CANCELLED
            }
            Some(_) => abi::TACKROOM_OK,
        }
    }

    /// Where the call's events go, while it is open and belongs to a turn.
    pub(super) fn turn(&self) -> Option<Arc<dyn TurnHost>> {
        Some(Arc::clone(&self.listener.lock().as_ref()?.turn.as_ref()?.peer.host))
    }

    /// Starts a service. `answer` is completed exactly once, even if the service cannot start.
    pub(super) fn serve(&self, service: Service, json: &str, mut answer: ServiceCompletion) {
        let withdrawn = CancellationToken::new();
        let (turn, runtime) = {
            let mut listener = self.listener.lock();
            let Some(open) = listener.as_mut().and_then(|listener| listener.turn.as_mut()) else {
                // Dropping `answer` calls the plugin, so release the lock first.
                drop(listener);
                return;
            };
            open.services.retain(|(_, service)| !service.is_cancelled());
            open.services.push((answer.ctx.0.addr(), withdrawn.clone()));
            (Arc::clone(&open.peer.host), open.runtime.clone())
        };
        answer.guard = self.instance.gate.enter();
        if answer.guard.is_none() {
            return;
        }
        answer.reply.status = abi::TACKROOM_CANCELLED;
        let reply = {
            let _runtime = runtime.enter();
            turn.request(service, json)
        };
        let instance = Arc::clone(&self.instance);
        runtime.spawn(async move {
            let mut answer = answer;
            if let Some(reply) = withdrawn.run_until_cancelled(reply).await {
                answer.reply = reply;
            }
            withdrawn.cancel();
            // The plugin's callback may block.
            instance.quotas.call_back(&Handle::current(), move || drop(answer));
        });
    }

    pub(super) fn withdraw(&self, ctx: *mut c_void) {
        if let Some(Listener { turn: Some(open), .. }) = &*self.listener.lock() {
            let named = open.services.iter().filter(|(owner, _)| *owner == ctx.addr());
            named.for_each(|(_, service)| service.cancel());
        }
    }
}

/// Stops listening to an instance's calls, and returns their ids.
pub(super) fn abandon_all(instance: usize) -> Vec<u64> {
    let open: Vec<_> =
        OPEN.lock().values().filter(|call| call.instance.number == instance).cloned().collect();
    open.iter().for_each(|call| call.fail(Failure::harness("it has been shut down")));
    open.iter().map(|call| call.id).collect()
}

/// A service's completion. Dropping it calls the plugin's `done`, which thus happens exactly once.
pub(super) struct ServiceCompletion {
    ctx: Opaque,
    done: Option<unsafe extern "C" fn(*mut c_void, Status, *const abi::Payload)>,
    pub(super) reply: Reply,
    /// Delays `shutdown` while the service runs after the plugin's request has returned.
    guard: Option<GateGuard>,
}

impl ServiceCompletion {
    pub(super) fn new(completion: abi::Completion) -> Self {
        let reply = Reply::status(abi::TACKROOM_GONE);
        Self { ctx: Opaque(completion.ctx), done: completion.done, reply, guard: None }
    }
}

impl Drop for ServiceCompletion {
    fn drop(&mut self) {
        if let Some(done) = self.done {
            // SAFETY: the plugin keeps `ctx` valid until this call. The call is made either inside
            // the plugin's own request, or while `guard` delays `shutdown`.
            with_payload(&self.reply, |payload| unsafe {
                done(self.ctx.0, self.reply.status, payload)
            });
        }
    }
}

/// The host's end of a call. Dropping it gives the call up.
pub(super) struct PendingReply {
    id: u64,
    receiver: oneshot::Receiver<Reply>,
    cancellation: Option<CancellationToken>,
}

impl PendingReply {
    pub(super) async fn wait(mut self) -> Reply {
        let mut reply = None;
        if let Some(cancellation) = &self.cancellation {
            reply = cancellation.run_until_cancelled(&mut self.receiver).await;
            if reply.is_none() {
                self.cancel();
            }
        }
        let reply = match reply {
            Some(reply) => reply,
            None => (&mut self.receiver).await,
        };
        reply.unwrap_or_else(|_| Reply::status(abi::TACKROOM_GONE))
    }

    /// Calls the plugin's `cancel`, unless the plugin has completed the call.
    fn cancel(&self) {
        let Some(call) = OPEN.lock().get(&self.id).cloned() else { return };
        let guard = call.instance.gate.enter().filter(|_| call.instance.takes_cancels());
        if let (Some(guard), Ok(runtime)) = (guard, Handle::try_current()) {
            Arc::clone(&call.instance).quotas.call_back(&runtime, move || {
                // SAFETY: the guard delays `shutdown`.
                unsafe { call.instance.cancel(call.id) };
                drop(guard);
            });
        }
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        let call = OPEN.lock().get(&self.id).cloned();
        if let Some(call) = call {
            call.stop_listening();
            self.cancel();
        }
    }
}
