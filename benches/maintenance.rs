//! How long a turn takes while a large store is searched, exported, backed up, expired or deleted
//! from.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use serde_json::json;

use crate::measure::{Samples, report};
use crate::serve::{COMPLETIONS, SESSIONS, Server, scaled, turn};

/// How often the other client starts a turn.
const PACE: Duration = Duration::from_millis(10);

pub fn run() {
    // The server sweeps every second. Only the sessions that are made due below ever expire.
    let (server, count) = (Server::start_with(&["--expire-after", "1"]), scaled(100_000));
    fill((0..SESSIONS).map(|_| server.connect()).collect(), count);
    for name in ["large", "huge"] {
        let words = if name == "large" { 14_000 } else { 500_000 };
        say(&mut server.connect(), name, &text(count, words));
    }
    let store = || Connection::open(server.room.home().join("sessions/sessions.db")).unwrap();
    let call = |request: &str, status| {
        let mut client = server.connect();
        client.wait_up_to(Duration::from_secs(600));
        assert_eq!(client.call(request, &[], "").status, status);
    };
    let delete = |key: &str| call(&format!("DELETE /api/sessions/{key}"), 204);
    println!("{count} sessions. Each figure is for the warm turns of another client.");

    during(&server, "nothing", || std::thread::sleep(Duration::from_secs(2)));
    during(&server, "the first search, which builds the index", || {
        call("GET /api/search?q=absent", 200)
    });
    during(&server, "searches that read every message", || {
        (0..5).for_each(|_| call("GET /api/search?q=%C3%A9", 200))
    });
    during(&server, "four abandoned searches", || {
        (0..4).for_each(|_| server.connect().send("GET /api/search?q=%C3%A9", &[], ""));
        std::thread::sleep(Duration::from_secs(1));
    });
    during(&server, "exports of a session of 8 MB", || {
        for _ in 0..10 {
            assert!(
                server
                    .room
                    .command(&["sessions", "export", "huge"])
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        }
    });
    during(&server, "a backup, with a delete in it", || {
        let reader = store();
        reader.execute_batch("BEGIN; SELECT count(*) FROM sessions").unwrap();
        assert!(server.room.command(&["backup", "."]).output().unwrap().status.success());
        delete("stored-0");
    });
    during(&server, "150 sessions expire", || {
        let (store, due) =
            (store(), "SELECT count(*) FROM sessions WHERE expires = 0 OR key IS NULL");
        let sql = "UPDATE sessions SET expires = 0 WHERE id IN (
                       SELECT id FROM sessions WHERE key > 'stored' LIMIT 150)";
        store.execute(sql, []).unwrap();
        while store.query_row(due, [], |row| row.get::<_, i64>(0)).unwrap() > 0 {
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    during(&server, "a delete of 230 KB", || delete("large"));
    during(&server, "a delete of 8 MB", || delete("huge"));
}

/// The clients take turns to make the sessions. Each has one turn of 60 words, and its echo.
pub fn fill(clients: Vec<crate::http::Connection>, count: usize) {
    let step = clients.len();
    std::thread::scope(|threads| {
        for (first, mut client) in clients.into_iter().enumerate() {
            threads.spawn(move || {
                for number in (first..count).step_by(step) {
                    say(&mut client, &format!("stored-{number}"), &text(number, 60));
                }
            });
        }
    });
}

pub fn say(client: &mut crate::http::Connection, session: &str, text: &str) {
    let body = json!({ "model": "script/any", "messages": [{ "role": "user", "content": text }] });
    client
        .call(COMPLETIONS, &[&format!("x-tackroom-session: {session}")], &body.to_string())
        .is(200);
}

/// Words of seven letters from a vocabulary of 20,000.
pub fn text(seed: usize, words: usize) -> String {
    let mix =
        |number: u64| number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31);
    let word = |index: usize| {
        let letters = mix(mix((seed * 1_000_003 + index) as u64) % 20_000).to_le_bytes();
        letters.into_iter().take(7).map(|byte| char::from(b'a' + byte % 26)).chain([' '])
    };
    (0..words).flat_map(word).collect()
}

/// A turn's time counts from when it was due, so a stall shows in every turn that it held up.
fn during(server: &Server, label: &str, work: impl FnOnce() + Send) {
    let (done, mut client, mut times) = (AtomicBool::new(false), server.connect(), Vec::new());
    let started = Instant::now();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            work();
            done.store(true, Ordering::Relaxed);
        });
        let mut due = started;
        while !done.load(Ordering::Relaxed) || due + PACE < Instant::now() {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            turn(&mut client, 0);
            times.push(due.elapsed());
            due += PACE;
        }
    });
    let (took, times) = (started.elapsed(), Samples::of(times));
    let (p99, most) = (times.percentile(99), times.percentile(100));
    report(label, format_args!("p99 {p99:.1?}, at most {most:.1?}  (for {took:.1?})"));
}
