//! The daemon's protocol: many requests at once, over one process's input and output.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tackroom_plugin_api::agent::{Pooled, parse};
use tackroom_plugin_api::process::{IdleTimer, LineProcess, LineReader};
use tackroom_plugin_api::tokio::process::Command;
use tackroom_plugin_api::tokio::sync::mpsc;
use tackroom_plugin_api::{Failure, tokio};

/// How long the daemon has to exit by itself. The host gives a whole shutdown two seconds.
const EXIT_GRACE: Duration = Duration::from_millis(500);

/// What the daemon says about a request.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Update {
    Text {
        text: String,
    },
    Steered,
    Done(Value),
    Error {
        message: String,
    },
    /// A later daemon may say more, which does no harm.
    #[serde(other)]
    Unknown,
}

/// One process of the daemon. Clones share it.
#[derive(Clone)]
pub struct Connection {
    process: Arc<LineProcess>,
    routes: Arc<Mutex<Routes>>,
    idle_limit: Duration,
}

#[derive(Default)]
struct Routes {
    last_id: u64,
    open: HashMap<u64, mpsc::UnboundedSender<Value>>,
    /// How the daemon ended, with the end of its standard error.
    end: Option<String>,
}

impl Connection {
    pub fn start(command: Command, idle_limit: Duration) -> io::Result<Self> {
        let (process, reader) = LineProcess::spawn(command)?;
        let routes = Arc::default();
        tokio::spawn(route(reader, Arc::clone(&routes)));
        Ok(Self { process: Arc::new(process), routes, idle_limit })
    }

    /// Sends a request, whose updates the result receives.
    pub fn send(&self, mut request: Value) -> Request {
        let (sender, updates) = mpsc::unbounded_channel();
        let mut routes = self.routes.lock();
        routes.last_id += 1;
        let id = routes.last_id;
        if routes.end.is_none() {
            routes.open.insert(id, sender);
        }
        request["id"] = id.into();
        self.process.send(&request);
        Request { connection: self.clone(), id, updates, idle: IdleTimer::new(self.idle_limit) }
    }

    /// Sends a request, and waits for its result.
    pub async fn ask<T: DeserializeOwned>(&self, request: Value) -> Result<T, Failure> {
        let mut request = self.send(request);
        loop {
            match request.next().await? {
                Update::Done(result) => return parse("done", &result).map_err(fault),
                Update::Error { message } => return Err(failed(&message)),
                _ => {}
            }
        }
    }
}

impl Pooled for Connection {
    fn is_usable(&self) -> bool {
        !self.process.has_ended()
    }

    async fn close(self) {
        self.process.close(EXIT_GRACE).await;
    }
}

/// Hands each message to its request, and fails all open requests when the daemon ends.
async fn route(mut reader: LineReader, routes: Arc<Mutex<Routes>>) {
    let ended = loop {
        match reader.next().await {
            Ok(message) => {
                let routes = routes.lock();
                let request = message["id"].as_u64().and_then(|id| routes.open.get(&id));
                // Nobody waits for the last messages of a request that was given up.
                drop(request.map(|request| request.send(message)));
            }
            Err(ended) => break ended,
        }
    };
    let mut routes = routes.lock();
    routes.end = Some(ended.to_string());
    routes.open.clear();
}

/// A request that the daemon is working on. Dropping it cancels the work.
pub struct Request {
    connection: Connection,
    id: u64,
    updates: mpsc::UnboundedReceiver<Value>,
    idle: IdleTimer,
}

impl Request {
    /// The next update. It can be cancelled and called again.
    pub async fn next(&mut self) -> Result<Update, Failure> {
        let message = tokio::select! {
            biased;
            message = self.updates.recv() => message,
            stall = self.idle.stalled() => return Err(fault(stall)),
        };
        self.idle.touch("its last message");
        let ended = || fault(self.connection.routes.lock().end.as_deref().unwrap_or("ended"));
        parse("a message", &message.ok_or_else(ended)?).map_err(fault)
    }

    pub fn steer(&self, text: &str) {
        self.connection.process.send(&json!({ "id": self.id, "type": "steer", "text": text }));
    }

    /// The daemon ignores this if the request has ended.
    pub fn cancel(&self) {
        self.connection.process.send(&json!({ "id": self.id, "type": "cancel" }));
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.cancel();
        self.connection.routes.lock().open.remove(&self.id);
    }
}

/// The failure for an [`Update::Error`].
pub fn failed(message: &str) -> Failure {
    fault(format_args!("failed: {message}"))
}

fn fault(what: impl std::fmt::Display) -> Failure {
    Failure::harness(format_args!("the daemon {what}"))
}
