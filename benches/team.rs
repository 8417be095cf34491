//! What named tokens cost a turn, and how fast the console's lists are on a large store.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::http::Connection;
use crate::maintenance::{fill, say, text};
use crate::measure::{Samples, report};
use crate::serve::{Server, scaled};

const USERS: usize = 20;

/// The clients take turns, so that a change in the machine's speed meets them all.
pub fn tokens() {
    let server = Server::start();
    let limits = ["--budget-tokens", "1000000000", "--max-turns", "9", "--model", "script/*"];
    let mut clients = [
        ("the server's own token", server.connect()),
        ("a user's token", server.connect_as("plain", "user", &[])),
        ("a user's token with limits", server.connect_as("limited", "user", &limits)),
    ];
    let usage = json!({ "type": "usage", "inputTokens": 30, "outputTokens": 5 });
    let steps = json!([{ "text": "hello" }, { "event": usage }]).to_string();
    let mut times = clients.each_ref().map(|_| Vec::new());
    for round in 0..scaled(3000) {
        for offset in 0..clients.len() {
            let (index, started) = ((round + offset) % clients.len(), Instant::now());
            say(&mut clients[index].1, "s", &steps);
            times[index].push(started.elapsed());
        }
    }
    let mut base = None;
    for ((label, _), times) in clients.iter().zip(times) {
        let median = Samples::of(times).report(&format!("a warm turn with {label}"));
        match base {
            None => base = Some(median),
            Some(base) => {
                let more = (median.div_duration_f64(base) - 1.0) * 100.0;
                report("  more than with the server's", format_args!("{more:.1}%"));
            }
        }
    }
}

pub fn console() {
    let (server, count) = (Server::start(), scaled(100_000));
    let mut user = server.connect_as("early", "user", &[]);
    // Her sessions are the oldest, so a list that is not indexed by owner would read all others.
    (0..1000).for_each(|number| say(&mut user, "long", &text(number, 60)));
    let others = (0..USERS).map(|number| server.connect_as(&format!("user{number}"), "user", &[]));
    fill(others.collect(), count);
    let (secret, mut admin) = (user.token, server.connect());
    admin.wait_up_to(Duration::from_secs(600));
    let started = Instant::now();
    admin.call("GET /api/search?q=absent", &[], "").is(200);
    println!("{count} sessions of {USERS} users, and one of 1,000 turns.");
    report("the first search, which builds the index", format_args!("{:.1?}", started.elapsed()));

    // The first connection has been closed as idle.
    let mut user = server.connect();
    user.token = secret;
    let word = text(0, 1);
    let search = format!("/api/search?limit=50&q={}", word.trim_end());
    let shared = [
        "/api/turns?active=true",
        "/api/sessions?limit=50",
        &search,
        "/api/search?limit=50&q=absent",
        "/api/search?limit=50&q=zq",
        // The index cannot find a word this short, so every message is read.
        "/api/search?limit=50&q=%C3%A9",
        "/api/usage?by=day",
    ];
    let far_back = format!("/api/sessions?limit=50&before={}", count / 50);
    let of_admin = [&far_back, "/api/sessions/token:early:long?limit=20", "/api/plugins"];
    shared.iter().chain(&of_admin).for_each(|path| time("admin", &mut admin, path));
    shared.iter().for_each(|path| time("user", &mut user, path));
}

fn time(role: &str, client: &mut Connection, path: &str) {
    let request = format!("GET {path}");
    let call = || assert_eq!(client.call(&request, &[], "").status, 200);
    Samples::time(20, 1, call).report(&format!("{role}: {path}"));
}
