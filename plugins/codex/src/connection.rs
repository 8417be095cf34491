//! JSON-RPC with one app-server over its standard streams. Messages are routed by thread.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tackroom_plugin_api::agent::{Malformed, parse};
use tackroom_plugin_api::process::{Ended, LineProcess, LineReader};
use tackroom_plugin_api::tokio::process::Command;
use tackroom_plugin_api::tokio::sync::{mpsc, oneshot};
use tackroom_plugin_api::{tokio, tracing};

use crate::error::Error;
use crate::messages::{Body, ErrorMessage, Frame, Scope, WithRateLimits};

/// How many threads an app-server is asked to keep in memory.
const MAX_LOADED_THREADS: usize = 64;

/// A thread's notifications and requests, in order.
pub type Inbox = mpsc::UnboundedReceiver<Result<Incoming, Error>>;

/// A notification or a request.
pub struct Incoming {
    /// The id, if it is a request.
    pub id: Option<Value>,
    pub method: String,
    pub turn_id: Option<String>,
    pub body: Result<Body, Malformed>,
}

pub struct Connection {
    process: LineProcess,
    answer_limit: Duration,
    next_id: AtomicU64,
    messages_received: AtomicU64,
    is_retired: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    calls: HashMap<u64, oneshot::Sender<Result<Frame, Ended>>>,
    inboxes: HashMap<String, mpsc::UnboundedSender<Result<Incoming, Error>>>,
    threads: HashMap<String, LoadedThread>,
    /// When the login's used-up limits reset, in seconds since 1970.
    limits_reset_at: Option<u64>,
    ended: Option<Ended>,
}

/// A thread that the app-server has in memory.
#[derive(Clone, Default)]
pub struct LoadedThread {
    /// The last run that used the thread on this app-server.
    pub last_run: String,
    /// The name of the permission profile that the thread was loaded with.
    pub profile: Option<String>,
    /// The context window that its limits were worked out from.
    pub context_window: u64,
    /// The file in which Codex keeps the thread.
    pub rollout: Option<PathBuf>,
    /// The settings that its last turn was started with.
    pub turn_settings: Value,
    last_used: Option<Instant>,
}

impl Connection {
    pub fn spawn(command: Command, answer_limit: Duration) -> std::io::Result<Arc<Self>> {
        let (process, reader) = LineProcess::spawn(command)?;
        let connection = Arc::new(Self {
            process,
            answer_limit,
            next_id: AtomicU64::new(1),
            messages_received: AtomicU64::new(0),
            is_retired: AtomicBool::new(false),
            state: Mutex::default(),
        });
        tokio::spawn(listen(Arc::downgrade(&connection), reader));
        Ok(connection)
    }

    /// Sends a request and reads its result as a `T`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: Value,
    ) -> Result<T, Error> {
        Ok(parse(method, &self.request(method, params).await?)?)
    }

    /// Sends a request and waits for its result. An app-server that does not answer is retired.
    pub async fn request(&self, method: &'static str, params: Value) -> Result<Value, Error> {
        let (sender, response) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if let Some(ended) = &state.ended {
                return Err(ended.clone().into());
            }
            state.calls.insert(self.send_request(method, params), sender);
        }
        let Ok(Ok(response)) = tokio::time::timeout(self.answer_limit, response).await else {
            self.retire();
            return Err(Error::Unanswered(method, self.answer_limit));
        };
        let Frame { result, error, .. } = response?;
        let Some(error) = error else { return Ok(result) };
        let message = parse::<ErrorMessage>(method, &error);
        let message = message.map_or_else(|_| error.to_string(), |error| error.message);
        Err(Error::Refused { method, message })
    }

    /// Sends a request without waiting for its result, and returns the request's id.
    pub fn send_request(&self, method: &str, params: Value) -> u64 {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.send(&json!({ "id": id, "method": method, "params": params }));
        id
    }

    pub fn send(&self, message: &Value) {
        self.process.send(message);
    }

    /// Answers one of Codex's requests with an error.
    pub fn refuse(&self, id: &Value, why: &str) {
        self.send(&json!({ "id": id, "error": { "code": -32601, "message": why } }));
    }

    /// Receives a thread's messages from now until the inbox is dropped.
    pub fn subscribe(&self, thread: &str) -> Inbox {
        let (sender, inbox) = mpsc::unbounded_channel();
        let mut state = self.state.lock();
        state.inboxes.retain(|_, inbox| !inbox.is_closed());
        if let Some(ended) = &state.ended {
            let _ = sender.send(Err(ended.clone().into()));
        }
        state.inboxes.insert(thread.to_owned(), sender);
        inbox
    }

    /// What is known of a thread, if this app-server has it in memory.
    pub fn loaded_thread(&self, id: &str) -> Option<LoadedThread> {
        self.state.lock().threads.get(id).cloned()
    }

    /// Records a use of a thread. If too many are loaded, the one unused for longest is unloaded.
    pub fn update_thread<T>(&self, id: &str, update: impl FnOnce(&mut LoadedThread) -> T) -> T {
        let State { threads, inboxes, .. } = &mut *self.state.lock();
        let thread = threads.entry(id.to_owned()).or_default();
        thread.last_used = Some(Instant::now());
        let result = update(thread);
        if threads.len() > MAX_LOADED_THREADS {
            let is_idle = |it: &String| it != id && inboxes.get(it).is_none_or(|it| it.is_closed());
            let idle = threads.iter().filter(|(id, _)| is_idle(id));
            if let Some(oldest) = idle.min_by_key(|(_, it)| it.last_used).map(|it| it.0.clone()) {
                threads.remove(&oldest);
                self.send_request("thread/unsubscribe", json!({ "threadId": oldest }));
            }
        }
        result
    }

    pub fn forget_thread(&self, id: &str) {
        self.state.lock().threads.remove(id);
    }

    /// Gives the app-server no new turns. It ends when its last running turn does.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }

    pub fn is_usable(&self) -> bool {
        !self.is_retired.load(Ordering::Relaxed) && !self.process.has_ended()
    }

    pub fn messages_received(&self) -> u64 {
        self.messages_received.load(Ordering::Relaxed)
    }

    pub fn limits_reset_at(&self) -> Option<u64> {
        self.state.lock().limits_reset_at
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().ended.is_some()
    }

    pub async fn close(&self, grace: Duration) {
        self.process.close(grace).await;
    }

    fn receive(&self, message: Value) {
        self.messages_received.fetch_add(1, Ordering::Relaxed);
        match serde_json::from_value(message) {
            Ok(Frame { id, method: Some(method), params, .. }) => self.route(id, method, &params),
            Ok(response) => {
                let id = response.id.as_ref().and_then(Value::as_u64);
                if let Some(call) = id.and_then(|id| self.state.lock().calls.remove(&id)) {
                    let _ = call.send(Ok(response));
                }
            }
            Err(error) => tracing::debug!("Codex sent a message that is not JSON-RPC: {error}"),
        }
    }

    fn route(&self, id: Option<Value>, method: String, params: &Value) {
        let body = Body::parse(id.as_ref(), &method, params);
        let is_unknown = matches!(body, Ok(Body::Unknown));
        if let (true, Some(id)) = (is_unknown, &id) {
            return self.refuse(id, &format!("Tackroom does not know {method}"));
        }
        if matches!(method.as_str(), "warning" | "configWarning") {
            tracing::debug!("Codex warns: {params}");
        }
        if method == "account/rateLimits/updated" {
            let limits = parse::<WithRateLimits>(&method, params).ok();
            self.state.lock().limits_reset_at = limits.and_then(|it| it.rate_limits.reset_time());
        }
        let scope = match parse::<Scope>(&method, params) {
            Ok(scope) => scope,
            Err(_) if is_unknown => return,
            // The message could belong to any running turn, so all of them fail.
            Err(malformed) => return self.fail_turns(&malformed.into()),
        };
        if method == "thread/closed" {
            self.forget_thread(&scope.thread_id);
        }
        let inbox = self.state.lock().inboxes.get(&scope.thread_id).cloned();
        let incoming = Incoming { id: id.clone(), method, turn_id: scope.turn_id(), body };
        let is_delivered = inbox.is_some_and(|inbox| inbox.send(Ok(incoming)).is_ok());
        if let (false, Some(id)) = (is_delivered, id) {
            self.refuse(&id, "no turn of Tackroom's is running on that thread");
        }
    }

    fn fail_turns(&self, error: &Error) {
        for (_, inbox) in self.state.lock().inboxes.drain() {
            let _ = inbox.send(Err(error.clone()));
        }
    }

    fn end(&self, ended: Ended) {
        self.retire();
        let mut state = self.state.lock();
        state.calls.drain().for_each(|(_, call)| drop(call.send(Err(ended.clone()))));
        state.ended = Some(ended.clone());
        drop(state);
        self.fail_turns(&ended.into());
    }
}

/// The reference is weak, so that dropping the connection ends the program.
async fn listen(connection: Weak<Connection>, mut reader: LineReader) {
    loop {
        let next = reader.next().await;
        let Some(connection) = connection.upgrade() else { return };
        match next {
            Ok(message) => connection.receive(message),
            Err(ended) => return connection.end(ended),
        }
    }
}
