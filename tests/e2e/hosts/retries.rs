//! A request that is sent again after the hold on its key has lapsed, with its turn still queued.

use rustix::process::Signal;

use super::{asking, machine, servers};
use crate::support::http::Response;
use crate::support::postgres::Database;
use crate::support::server::{Client, completion};
use crate::support::*;

/// Sends `request` to a host that queues it and dies, and then to another. The retry comes when the
/// hold on its key has lapsed, while the database still lists the first turn as waiting.
fn retry_after_a_death(path: &str, request: Value, check: impl FnOnce(&Client, Response)) {
    let database = Database::new();
    let ([doomed, other], rooms) = servers(&database);
    let secret = rooms[0].token("ann", "user", &[]);
    let send = |client: &Client| {
        let (mut connection, headers) =
            (client.connect(), ["idempotency-key: k", "x-tackroom-session: s"]);
        connection.send(&format!("POST {path}"), &headers, &request.to_string());
        connection
    };
    let [first, second] = [&doomed, &other].map(|server| server.client(secret.clone()));
    first.follow(&first.start("script", "s", asking("busy"))).until("question");
    let _lost = send(&first);
    let waiting = "SELECT count(*) FROM unstored_turns JOIN idempotency_keys USING (run)";
    wait_until("the turn is announced", || database.sql(waiting) == "1");
    doomed.process.signal(Signal::KILL);
    doomed.process.wait();
    database.sql(
        "UPDATE leases SET expires = now(); UPDATE idempotency_keys SET held_until = now();
         UPDATE unstored_turns SET until = now() + interval '2 seconds'",
    );

    check(&second, send(&second).response());
    assert_eq!(database.sql("SELECT status FROM turn_states ORDER BY id"), "interrupted\nok");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_retry_of_a_completion_runs_the_turn() {
    let check = |_: &Client, retry: Response| assert_eq!(retry.text(), "hi");
    retry_after_a_death("/v1/chat/completions", completion("script/any", "hi"), check);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_retry_of_a_start_gets_a_turn_that_runs() {
    let request = json!({ "model": "script/any", "message": "hi", "session": "s" });
    retry_after_a_death("/api/turns", request, |client, retry| {
        let turn = format!("/api/turns/{}", retry.is(202)["id"].as_str().unwrap());
        let result = client.result(&turn);
        assert_eq!(result["text"], "hi", "{result}");
    });
}

/// Queues a turn with a key behind one that waits for an answer, and gives its id.
fn queue_with_key(server: &Client) -> String {
    server.follow(&server.start("script", "s", asking("busy"))).until("question");
    start_with_key(server)
}

fn start_with_key(server: &Client) -> String {
    let request = json!({ "model": "script/any", "message": "hi", "session": "s" }).to_string();
    let started = server.connect().call("POST /api/turns", &["idempotency-key: k"], &request);
    started.is(202)["id"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_goes_on_holding_a_key_after_it_has_missed_the_answer_to_a_renewal() {
    let database = Database::new();
    let mut room = machine(&database);
    room.set_env("TACKROOM_TIME_LIMITS", "key_hold=3");
    let server = room.serve(&[]);
    let queued = queue_with_key(&server);
    // After a lost answer, the database has a hold that differs from the host's in its times.
    database.sql("UPDATE idempotency_keys SET held_until = now()");
    assert_eq!(start_with_key(&server), queued);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_retry_of_a_turn_that_was_cancelled_in_its_queue_runs_though_its_key_was_not_freed() {
    let database = Database::new();
    let room = machine(&database);
    let server = room.serve(&[]);
    let queued = queue_with_key(&server);
    database.sql("UPDATE idempotency_keys SET held_until = now()");
    let turn = format!("/api/turns/{queued}");
    server.post(&format!("{turn}/cancel"), json!({})).is(204);
    assert_eq!(server.result(&turn)["status"], "cancelled");
    assert_ne!(start_with_key(&server), queued);
}
