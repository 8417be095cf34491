//! Clients that take turns without pause and note what they are told, and the model behind them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::support::http::Transport;
use crate::support::model::{Reply, Request};
use crate::support::nginx::Entrance;
use crate::support::server::{COMPLETIONS, completion};
use crate::support::{PATIENCE, Value, json};

/// It is strong enough for a host that listens beyond loopback.
pub const TOKEN: &str = "made-up-token-7Qx2Lm9Vb4Tz";
/// A lane is a series of sessions. Each host has one client on each lane.
pub const LANES: usize = 4;
/// The providers of the built-in runtime, in the order of `Api::ALL`.
pub const PROVIDERS: [&str; 3] = ["chat", "responses", "messages"];
/// Keeps histories short. A lane leaves a session only after a turn that finished.
const TURNS_PER_SESSION: usize = 5;

/// The lane of the harness that keeps native threads. The script harness has the other even one.
pub const DIARY_LANE: usize = 2;

/// Whether the lane's harness is a plugin in a worker.
pub fn is_scripted(lane: usize) -> bool {
    lane.is_multiple_of(2)
}

/// A command that can be counted, shows the secrets, and leaves a process for the host to end. It
/// lasts long enough for kills to land in it.
fn command(id: &str) -> Value {
    let line = format!("echo {id} >> effects; sleep 3600 & sleep 0.03; echo \"$(<secrets)\"");
    json!({ "command": line })
}

/// The model calls the tools when it is prompted, and ends the turn when it has their results.
pub fn model(request: &Request) -> Reply {
    let conversation = request.conversation();
    let prompt = conversation.iter().rposition(|line| line.starts_with("user: ")).unwrap();
    let id = conversation[prompt].split_whitespace().last().unwrap();
    if prompt + 1 < conversation.len() {
        return Reply::text(&format!("done {id}"));
    }
    let exec = Reply::call("exec", command(id)).with_id(&format!("exec-{id}"));
    exec.and_call("read", json!({ "path": "secrets" })).with_id(&format!("read-{id}"))
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Finished,
    Failed(String),
    /// The connection ended without an answer.
    Cut,
}

/// Takes the turn `id`. Unlike the other tests' client, this one expects its server to die.
pub fn take_turn(socket: &mut dyn Transport, lane: usize, session: usize, id: &str) -> Outcome {
    let body = if lane == DIARY_LANE {
        let read = json!({ "name": "read", "args": { "path": "secrets" } });
        let calls = json!([{ "name": "exec", "args": command(id) }, read]);
        completion("diary/any", json!({ "calls": calls, "reply": format!("done {id}") }))
            .to_string()
    } else if is_scripted(lane) {
        let steps = json!([
            { "tool": "exec", "args": command(id), "quiet": true },
            { "tool": "read", "args": { "path": "secrets" }, "quiet": true },
            { "sleepMs": 10 },
            { "text": format!("done {id}") },
        ]);
        completion("script/any", steps).to_string()
    } else {
        completion(&format!("{}/m", PROVIDERS[(lane + session) % 3]), id).to_string()
    };
    let request = format!(
        "{COMPLETIONS} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\
         authorization: Bearer {TOKEN}\r\nx-tackroom-session: {lane}-{session}\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut response = String::new();
    socket.socket().set_read_timeout(Some(PATIENCE)).unwrap();
    let sent = socket.write_all(request.as_bytes());
    let read = sent.and_then(|()| socket.read_to_string(&mut response));
    assert!(!read.is_err_and(|it| it.kind() == ErrorKind::WouldBlock), "{lane}-{session} is stuck");
    let body = response.split_once("\r\n\r\n").unwrap_or_default().1;
    let Ok(body) = serde_json::from_str::<Value>(body) else { return Outcome::Cut };
    if let Some(code) = body["error"]["code"].as_str() {
        return Outcome::Failed(format!("{code}: {}", body["error"]["message"]));
    }
    assert_eq!(body["choices"][0]["message"]["content"], format!("done {id}"), "{body}");
    Outcome::Finished
}

pub struct Turn {
    pub id: String,
    pub host: usize,
    pub lane: usize,
    pub session: usize,
    /// `None` while the client waits.
    pub outcome: Option<Outcome>,
}

#[derive(Default)]
pub struct Ledger {
    /// Where the hosts that are up listen.
    pub addresses: BTreeMap<usize, String>,
    /// With a proxy, every client goes through it, whichever hosts are up.
    pub proxy: Option<Entrance>,
    pub turns: Vec<Turn>,
    finished: [usize; LANES],
    stopping: bool,
}

pub struct Load {
    pub ledger: Arc<Mutex<Ledger>>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(hosts: usize) -> Self {
        let ledger = Arc::new(Mutex::new(Ledger::default()));
        let clients = (0..hosts * LANES).map(|number| {
            let ledger = Arc::clone(&ledger);
            std::thread::spawn(move || client(&ledger, number / LANES, number % LANES))
        });
        Self { clients: clients.collect(), ledger }
    }

    /// Whether a client of such a lane waits for a turn.
    pub fn waiting(&self, lane: fn(usize) -> bool) -> bool {
        self.count(|turn| turn.outcome.is_none() && lane(turn.lane)) > 0
    }

    pub fn ended(&self) -> u64 {
        self.count(|turn| turn.outcome.is_some())
    }

    pub fn cut(&self) -> u64 {
        self.count(|turn| turn.outcome == Some(Outcome::Cut))
    }

    pub fn failures(&self, code: &str) -> u64 {
        self.count(
            |turn| matches!(&turn.outcome, Some(Outcome::Failed(it)) if it.starts_with(code)),
        )
    }

    fn count(&self, which: impl Fn(&Turn) -> bool) -> u64 {
        self.ledger.lock().turns.iter().filter(|turn| which(turn)).count() as u64
    }

    /// Whether each client whose host is up has finished a turn that is not among the `first`.
    pub fn all_finished_after(&self, first: usize) -> bool {
        assert!(!self.clients.iter().any(JoinHandle::is_finished), "a client has failed");
        let ledger = self.ledger.lock();
        let later = ledger.turns[first..].iter().filter(|it| it.outcome == Some(Outcome::Finished));
        let clients: BTreeSet<_> = later.map(|turn| (turn.host, turn.lane)).collect();
        ledger.addresses.keys().all(|&host| (0..LANES).all(|lane| clients.contains(&(host, lane))))
    }

    /// Lets the running turns end, and gives all that were taken.
    pub fn finish(&mut self) -> Vec<Turn> {
        self.ledger.lock().stopping = true;
        self.clients.drain(..).for_each(|client| client.join().unwrap());
        std::mem::take(&mut self.ledger.lock().turns)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.ledger.lock().stopping = true;
    }
}

fn client(ledger: &Mutex<Ledger>, host: usize, lane: usize) {
    loop {
        std::thread::sleep(Duration::from_millis(10));
        let mut open = ledger.lock();
        if open.stopping {
            return;
        }
        // Connecting under the lock keeps clients off a port that a dead host has given up.
        let mut socket = match (&open.proxy, open.addresses.get(&host)) {
            (Some(proxy), _) => proxy.open(),
            (None, Some(address)) => {
                Box::new(TcpStream::connect(address).expect("the host has died by itself"))
            }
            (None, None) => continue,
        };
        let (number, session) = (open.turns.len(), open.finished[lane] / TURNS_PER_SESSION);
        let id = format!("turn{number:06}");
        open.turns.push(Turn { id: id.clone(), host, lane, session, outcome: None });
        drop(open);
        let outcome = take_turn(&mut *socket, lane, session, &id);
        if matches!(&outcome, Outcome::Failed(it) if it.starts_with("store_unavailable")) {
            // These refusals are so quick that the clients would take the whole machine.
            std::thread::sleep(Duration::from_millis(200));
        }
        let mut open = ledger.lock();
        open.finished[lane] += usize::from(outcome == Outcome::Finished);
        open.turns[number].outcome = Some(outcome);
    }
}
