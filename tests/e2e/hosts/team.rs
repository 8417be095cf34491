//! Tokens, budgets and records that hold for all hosts together.

use super::{asking, servers};
use crate::support::postgres::Database;
use crate::support::server::{completion, with};
use crate::support::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn what_a_token_spends_on_one_host_counts_on_the_next_at_once() {
    let database = Database::new();
    let ([a, b], rooms) = servers(&database);
    let secret = rooms[0].token("ann", "user", &["--budget-tokens", "100"]);
    let spend = json!([{ "text": "apricot" }, { "event": { "type": "usage", "inputTokens": 60 } }]);
    for host in [&a, &b] {
        assert_eq!(host.client(secret.clone()).say_in("s", &spend).text(), "apricot");
    }
    let ann = a.client(secret);
    ann.say_in("s", &spend).fails(429, "budget_exceeded");
    let total = b.get("/api/usage").is(200)["total"].take();
    assert_eq!([&total["turns"], &total["inputTokens"]], [2, 120]);

    let bob = b.client(rooms[1].token("bob", "user", &[]));
    let found = [&ann, &bob]
        .map(|user| user.get("/api/search?q=APRI").is(200)["hits"].as_array().unwrap().len());
    assert_eq!(found, [4, 0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_revocation_stops_the_tokens_turns_and_streams_on_every_host() {
    let database = Database::new();
    let ([a, b], rooms) = servers(&database);
    let secret = rooms[0].token("ann", "user", &[]);
    let turn = a.client(secret.clone()).start("script", "s", asking("Wait."));
    let ann = b.client(secret);
    let mut stream = ann.follow(&turn);
    stream.until("question");
    rooms[1].tackroom(&["tokens", "revoke", "ann"]).ok();
    ann.get("/api/sessions").fails(401, "unauthorized");
    stream.events();
    assert_eq!(b.result(&turn)["error"]["code"], "unauthorized");
    assert!(a.get("/api/audit?action=token_revoked").body.contains("ann"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_limit_on_turns_counts_all_hosts_and_a_turn_that_waits_for_its_client_gives_way() {
    let database = Database::new();
    let ([a, b], rooms) = servers(&database);
    let secret = rooms[0].token("ann", "user", &["--max-turns", "1"]);
    let [a, b] = [&a, &b].map(|server| server.client(secret.clone()));
    let turn = a.start("script", "one", asking("Wait."));
    a.follow(&turn).until("question");
    b.say_in("two", "hi").fails(429, "concurrency_limit");
    b.post(&format!("{turn}/cancel"), json!({})).is(204);
    a.result(&turn);

    let tools = json!({ "tools": [{ "type": "function", "function": { "name": "weather" } }] });
    let asked = a.complete(with(completion("script/any", json!([{ "tool": "weather" }])), tools));
    assert_eq!(asked.is(200)["choices"][0]["finish_reason"], "tool_calls");
    assert_eq!(b.say_in("two", "hi").text(), "hi");
}
