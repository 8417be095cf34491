//! A scripted model endpoint on loopback. It streams OpenAI Chat Completions, OpenAI Responses and
//! Anthropic Messages, chosen by the end of the request's path. It also streams Gemini's own API.
//!
//! It enforces the vendors' rules. A request that breaks one gets the vendor's error and takes no
//! reply from the script. The test then fails, unless it is [`ModelServer::expecting`] that rule.

#![allow(dead_code, unused_imports, reason = "tests and benchmarks each use a part")]

mod conversation;
mod frames;
mod gate;
mod gemini;
mod prefix;
mod reply;
mod rules;
mod signatures;
mod vendor;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub use gate::Gate;
pub use reply::Reply;
use rules::Rules;
pub use rules::{Refusal, Rule};
use serde_json::{Value, json};
use signatures::Signatures;
pub use vendor::Vendor;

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
    /// Why the server refused the request, if it broke a rule.
    pub refusal: Option<Refusal>,
}

impl Request {
    /// Whether the body, written as JSON, holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.body.to_string().contains(text)
    }

    fn model(&self) -> &str {
        text(&self.body["model"])
    }

    /// The messages, or the input items of Responses.
    fn messages(&self) -> &[Value] {
        list(&self.body[if self.api == Api::Responses { "input" } else { "messages" }])
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

/// The server. When it is dropped, it stops, and panics if it refused a request unexpectedly.
pub struct ModelServer {
    address: SocketAddr,
    shared: Arc<Shared>,
    expected: Mutex<Vec<Rule>>,
}

type Responder = dyn Fn(&Request) -> Reply + Send + Sync;

struct Shared {
    script: Mutex<VecDeque<Reply>>,
    /// Answers once the script has run out.
    otherwise: Box<Responder>,
    rules: Mutex<Rules>,
    signatures: Mutex<Signatures>,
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
        Self::answering_at("127.0.0.1", respond)
    }

    /// The same at another address, in a network that the test has made.
    pub fn answering_at(
        ip: &str,
        respond: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((ip, 0)).expect("a free port");
        let address = listener.local_addr().expect("a bound socket");
        let shared = Arc::new(Shared {
            script: Mutex::default(),
            otherwise: Box::new(respond),
            rules: Mutex::default(),
            signatures: Mutex::default(),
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
        Self { address, shared, expected: Mutex::default() }
    }

    /// Checks nothing, so that a benchmark does not measure the checks.
    pub fn unchecked(self) -> Self {
        lock(&self.shared.rules).unchecked = true;
        self
    }

    /// Speaks this vendor's dialect and enforces its rules too.
    #[expect(clippy::wrong_self_convention, reason = "it is a builder method")]
    pub fn as_vendor(self, vendor: Vendor) -> Self {
        lock(&self.shared.rules).vendor = vendor;
        self
    }

    /// Refuses every other key, with [`Rule::Key`].
    pub fn with_key(self, key: &str) -> Self {
        lock(&self.shared.rules).key = Some(key.to_owned());
        self
    }

    /// Refuses all images, with [`Rule::Image`].
    pub fn text_only(self) -> Self {
        lock(&self.shared.rules).text_only = true;
        self
    }

    /// Refuses a request of more than `tokens` in these words, with [`Rule::Window`]. See
    /// [`Request::tokens`] for how they are counted.
    pub fn with_window(self, tokens: usize, wording: &str) -> Self {
        lock(&self.shared.rules).window = Some((tokens, wording.to_owned()));
        self
    }

    /// Refuses each request for which `breaks` holds in these words, with [`Rule::Custom`].
    pub fn refusing(
        self,
        wording: &str,
        breaks: impl Fn(&Request) -> bool + Send + 'static,
    ) -> Self {
        lock(&self.shared.rules).custom.push((wording.to_owned(), Box::new(breaks)));
        self
    }

    /// Acts as after a change of key or organisation: all reasoning so far is refused from now on,
    /// with [`Rule::Signature`].
    pub fn rotate_key(&self) {
        lock(&self.shared.signatures).revoke_all();
    }

    /// Declares that requests may break this rule.
    pub fn expecting(self, rule: Rule) -> Self {
        self.expect(rule);
        self
    }

    /// The same as [`Self::expecting`], for a server that is already in use.
    pub fn expect(&self, rule: Rule) {
        lock(&self.expected).push(rule);
    }

    /// Appends to the script.
    pub fn add(&self, replies: impl IntoIterator<Item = Reply>) {
        lock(&self.shared.script).extend(replies);
    }

    /// The address, without a path.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The address with the path under which the vendor serves its API.
    pub fn base_url(&self) -> String {
        self.url() + lock(&self.shared.rules).vendor.base_path()
    }

    /// An entry for `models.providers` that leads here.
    pub fn provider(&self, api: Api) -> Value {
        json!({"baseUrl": self.base_url(), "api": api.name(), "apiKey": "made-up-model-key"})
    }

    /// The requests that met the rules and took a reply, without probes of other paths.
    pub fn requests(&self) -> Vec<Request> {
        self.wait_for(0)
    }

    /// All requests in their order, with the refused ones.
    pub fn received(&self) -> Vec<Request> {
        lock(&self.shared.requests).clone()
    }

    /// The rule that each refused request broke.
    pub fn refusals(&self) -> Vec<Rule> {
        let requests = lock(&self.shared.requests);
        requests.iter().filter_map(|request| Some(request.refusal.as_ref()?.rule)).collect()
    }

    /// Waits until `count` requests have met the rules, and returns them all.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Request> {
        let accepted = |request: &&Request| request.refusal.is_none();
        let too_few = |all: &mut Vec<Request>| all.iter().filter(accepted).count() < count;
        let Shared { requests, arrived, .. } = &*self.shared;
        let waited = arrived.wait_timeout_while(lock(requests), Duration::from_secs(60), too_few);
        let requests: Vec<_> =
            waited.expect("no panic under the lock").0.iter().filter(accepted).cloned().collect();
        assert!(requests.len() >= count, "got {} of {count} model requests", requests.len());
        requests
    }
}

impl Drop for ModelServer {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        // Wakes the accepting thread.
        drop(TcpStream::connect(self.address));

        let (expected, requests) = (lock(&self.expected), lock(&self.shared.requests));
        let refusals = requests.iter().filter_map(|request| request.refusal.as_ref());
        let unexpected: Vec<_> = refusals.filter(|it| !expected.contains(&it.rule)).collect();
        if !unexpected.is_empty() {
            // This is printed first because it often explains a panic that is already under way.
            eprintln!("the model server refused: {unexpected:#?}");
            assert!(std::thread::panicking(), "a request broke a rule: {}", unexpected[0].message);
        }
    }
}

impl Shared {
    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Records the request, and chooses its reply.
    fn take(&self, request: &Request) -> Reply {
        let refusal = lock(&self.rules).check(request, &lock(&self.signatures)).err();
        let reply = match refusal.clone() {
            Some(refusal) => Some(Reply { refusal: Some(refusal), ..Reply::default() }),
            None => lock(&self.script).pop_front(),
        };
        lock(&self.requests).push(Request { refusal, ..request.clone() });
        self.arrived.notify_all();
        let reply = reply.unwrap_or_else(|| (self.otherwise)(request));
        match &reply.refusal {
            Some(refusal) => {
                let body = lock(&self.rules).vendor.error(request.api, refusal);
                Reply { http: Some((refusal.status, body.to_string())), ..reply }
            }
            None => reply,
        }
    }
}

/// Locks a mutex even after a failed test has poisoned it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The elements of a list. Any other value but null counts as a list of one.
fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(parts) => parts,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
