//! The server, with the script harness in its worker and every turn synced to disk.

use std::io::{BufRead as _, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::http::{Connection, TOKEN};
use crate::measure::{Samples, mebibytes, report};
use crate::processes::{family, memory};
use crate::room::Room;

pub const COMPLETIONS: &str = "POST /v1/chat/completions";
const HELLO: &str = r#"{"model":"script/any","messages":[{"role":"user","content":"hello"}]}"#;
pub const SESSIONS: usize = 16;

/// A count, divided by `BENCH_DIVISOR` for a quick look.
pub fn scaled(count: usize) -> usize {
    count / std::env::var("BENCH_DIVISOR").map_or(1, |divisor| divisor.parse().unwrap())
}

pub struct Server {
    child: Child,
    address: String,
    pub room: Room,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(options: &[&str]) -> Self {
        Self::start_in(Room::new(&["script"], json!({})), options)
    }

    pub fn start_in(room: Room, options: &[&str]) -> Self {
        let log = std::fs::File::create(room.workspace().join("log")).unwrap();
        let mut command = room.command(&[&["serve", "--listen", "0"], options].concat());
        command.env("TACKROOM_TOKEN", TOKEN).stdout(Stdio::piped()).stderr(log);
        let (mut child, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim_end().strip_prefix("listening on http://").unwrap().to_owned();
        Self { child, address, room }
    }

    pub fn connect(&self) -> Connection {
        Connection::open(&self.address)
    }

    /// A client with a new named token that has this role and these limits.
    pub fn connect_as(&self, name: &str, role: &str, limits: &[&str]) -> Connection {
        let create = [&["tokens", "create", name, "--role", role], limits].concat();
        let secret = String::from_utf8(self.room.command(&create).output().unwrap().stdout);
        let mut client = self.connect();
        client.token = Some(secret.unwrap().trim_end().to_owned());
        client
    }

    /// The host and its workers.
    pub fn processes(&self) -> Vec<u32> {
        family(self.child.id())
    }

    /// The sum of their resident sets, in which the pages that they share count twice, and the sum
    /// in which they count once.
    pub fn memory(&self) -> String {
        let each: Vec<_> = self.processes().into_iter().map(memory).collect();
        let resident = mebibytes(each.iter().map(|it| it.resident).sum());
        format!("{resident}  (PSS {})", mebibytes(each.iter().map(|it| it.proportional).sum()))
    }

    /// Runs so many turns over all the sessions, and gives the turns a second.
    pub fn load(&self, turns: usize) -> f64 {
        self.load_on(SESSIONS, turns)
    }

    pub fn load_on(&self, sessions: usize, turns: usize) -> f64 {
        let (started, each) = (Instant::now(), turns / sessions);
        std::thread::scope(|threads| {
            for session in 0..sessions {
                threads.spawn(move || {
                    let mut client = self.connect();
                    (0..each).for_each(|_| turn(&mut client, session));
                });
            }
        });
        (each * sessions) as f64 / started.elapsed().as_secs_f64()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub fn turn(client: &mut Connection, session: usize) {
    let response = client.call(COMPLETIONS, &[&format!("x-tackroom-session: {session}")], HELLO);
    assert!(response.body.contains(r#""content":"hello""#), "{response:?}");
}

pub fn run() {
    let server = Server::start();
    let mut client = server.connect();
    turn(&mut client, 0);
    std::thread::sleep(Duration::from_secs(1));
    report("host and worker, idle after a turn", server.memory());

    let count = scaled(2000);
    let warm = Samples::time(count, 1, || turn(&mut client, 0)).report("a warm turn");
    let commit = bare_commit(&server.room, count).report("one durable SQLite commit");
    report("  the turn beyond the commit", format_args!("{:.2?}", warm.saturating_sub(commit)));
    let rate = server.load(scaled(20_000));
    report(&format!("{SESSIONS} sessions, turns a second"), format_args!("{rate:.0}"));
    drop(server);

    let (server, count) = (Server::start(), scaled(1000));
    let steps = json!([{ "text": "Wait." }, { "sleepMs": 600_000 }]).to_string();
    let messages = json!([{ "role": "user", "content": steps }]);
    let request =
        json!({ "model": "script/any", "stream": true, "messages": messages }).to_string();
    let open = |_| {
        let mut stream = server.connect();
        stream.call(COMPLETIONS, &[], &request).is(200);
        while stream.event().unwrap().1["choices"][0]["delta"]["content"] != "Wait." {}
        stream
    };
    let streams: Vec<_> = (0..count).map(open).collect();
    report(&format!("host and worker, {} running streams", streams.len()), server.memory());
}

fn bare_commit(room: &Room, count: usize) -> Samples {
    let db = rusqlite::Connection::open(room.home().join("bare.db")).unwrap();
    let setup = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (text)";
    db.execute_batch(setup).unwrap();
    let mut insert = db.prepare("INSERT INTO rows VALUES ('hello')").unwrap();
    Samples::time(count, 1, || assert_eq!(insert.execute([]), Ok(1)))
}
