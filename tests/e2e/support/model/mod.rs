//! A scripted model endpoint on loopback. It streams OpenAI Chat Completions, OpenAI Responses and
//! Anthropic Messages, chosen by the end of the request's path.
//!
//! It needs only `std` and `serde_json`, so that benchmarks can include it.

#![allow(dead_code, reason = "tests and benchmarks each use a part")]

mod conversation;
mod frames;
mod reply;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

pub use reply::Reply;
use serde_json::{Value, json};

/// A protocol that the server speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    /// Its name in the configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "openai-completions",
            Self::Responses => "openai-responses",
            Self::Messages => "anthropic-messages",
        }
    }

    fn of(path: &str) -> Option<Self> {
        let path = path.split('?').next()?;
        let endings = ["/chat/completions", "/responses", "/messages"];
        Some(Self::ALL[endings.iter().position(|ending| path.ends_with(ending))?])
    }
}

/// A request for a model's reply.
#[derive(Debug, Clone)]
pub struct Request {
    pub api: Api,
    pub path: String,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    pub arrived: Instant,
}

impl Request {
    /// Whether the body, written as JSON, holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.body.to_string().contains(text)
    }
}

/// The server, which stops when it is dropped.
pub struct ModelServer {
    address: SocketAddr,
    shared: Arc<Shared>,
}

type Responder = dyn Fn(&Request) -> Reply + Send + Sync;

struct Shared {
    script: Mutex<VecDeque<Reply>>,
    /// Answers once the script has run out.
    otherwise: Box<Responder>,
    requests: Mutex<Vec<Request>>,
    arrived: Condvar,
    stopping: AtomicBool,
}

impl ModelServer {
    /// Gives each request the next reply, and HTTP 400 when there are no more.
    pub fn start(script: impl IntoIterator<Item = Reply>) -> Self {
        let server =
            Self::answering(|_| Reply::error(400, json!({"message": "the script has ended"})));
        server.add(script);
        server
    }

    /// Asks `respond` for each reply, on the connection's thread. It may block.
    pub fn answering(respond: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("a bound socket");
        let shared = Arc::new(Shared {
            script: Mutex::default(),
            otherwise: Box::new(respond),
            requests: Mutex::default(),
            arrived: Condvar::new(),
            stopping: AtomicBool::new(false),
        });
        let serving = Arc::clone(&shared);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !serving.is_stopping()) {
                let serving = Arc::clone(&serving);
                // Clients hang up whenever they cancel.
                std::thread::spawn(move || drop(wire::serve(&socket, &serving)));
            }
        });
        Self { address, shared }
    }

    /// Appends to the script.
    pub fn add(&self, replies: impl IntoIterator<Item = Reply>) {
        self.shared.script.lock().expect("no panic under the lock").extend(replies);
    }

    /// The address, without a path.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// An entry for `models.providers` that leads here.
    pub fn provider(&self, api: Api) -> Value {
        json!({"baseUrl": self.url() + "/v1", "api": api.name(), "apiKey": "made-up-model-key"})
    }

    /// The requests that took a reply so far, without probes of other paths.
    pub fn requests(&self) -> Vec<Request> {
        self.wait_for(0)
    }

    /// Waits until `count` requests have arrived, and returns them all.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Request> {
        let Shared { requests, arrived, .. } = &*self.shared;
        let requests = requests.lock().expect("no panic under the lock");
        let waited =
            arrived.wait_timeout_while(requests, Duration::from_secs(60), |r| r.len() < count);
        let requests = waited.expect("no panic under the lock").0.clone();
        assert!(requests.len() >= count, "got {} of {count} model requests", requests.len());
        requests
    }
}

impl Drop for ModelServer {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        // Wakes the accepting thread.
        drop(TcpStream::connect(self.address));
    }
}

impl Shared {
    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    fn take(&self, request: &Request) -> Reply {
        let scripted = self.script.lock().expect("no panic under the lock").pop_front();
        self.requests.lock().expect("no panic under the lock").push(request.clone());
        self.arrived.notify_all();
        scripted.unwrap_or_else(|| (self.otherwise)(request))
    }
}
