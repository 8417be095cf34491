//! The example's nginx before one host or several, over TLS.

use rustix::process::Signal;

use super::{machine, text_of, wait_for_go};
use crate::support::http::{Response, TOKEN};
use crate::support::nginx::Nginx;
use crate::support::postgres::{Cluster, Database};
use crate::support::server::{COMPLETIONS, Server, completion, with};
use crate::support::{Room, Value, json, wait_until};

fn one_host() -> (Room, Server, Nginx) {
    let room = Room::scripted();
    room.configure(json!({ "tools": { "approval": "allow" } }));
    let server = room.serve(&[]);
    let nginx = Nginx::start(&[&server.address]);
    (room, server, nginx)
}

fn two_hosts(database: &Database) -> ([Room; 2], [Server; 2], Nginx) {
    let rooms = [(); 2].map(|()| machine(database));
    let servers = rooms.each_ref().map(|room| room.serve(&["--drain", "600"]));
    let nginx = Nginx::start(&servers.each_ref().map(|server| server.address.as_str()));
    (rooms, servers, nginx)
}

fn say(nginx: &Nginx, headers: &[&str], prompt: impl ToString) -> Response {
    nginx.connect().call(COMPLETIONS, headers, &completion("script/any", prompt).to_string())
}

fn streamed(script: Value) -> String {
    with(completion("script/any", script), json!({ "stream": true })).to_string()
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_streamed_completion_arrives_piece_by_piece() {
    let (room, _server, nginx) = one_host();
    let mut client = nginx.connect();
    let script = json!([{ "text": "Before. " }, wait_for_go(), { "text": "After." }]);
    client.call(COMPLETIONS, &[], &streamed(script)).is(200);
    while text_of(&[client.event().unwrap().1]) != "Before. " {}
    room.write("go", "");
    let rest = client.events();
    assert_eq!((text_of(&rest).as_str(), rest.last().unwrap()), ("After.", &json!("[DONE]")));
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_body_of_the_size_that_the_host_allows_passes() {
    let (_room, _server, nginx) = one_host();
    let request = completion("script/any", "Large.").to_string();
    let padding = " ".repeat((16 << 20) - request.len());
    assert_eq!(nginx.connect().call(COMPLETIONS, &[], &(padding + &request)).text(), "Large.");
}

#[test]
#[ignore = "needs nginx and openssl"]
fn the_console_signs_in_and_starts_a_turn_with_its_cookie() {
    let (_room, _server, nginx) = one_host();
    let (mut browser, origin) = (nginx.connect(), format!("origin: https://{}", nginx.authority()));
    browser.token = None;
    assert!(browser.call("GET /", &[], "").body.contains("<html"));
    let login = browser.call("POST /api/login", &[&origin], &json!({ "token": TOKEN }).to_string());
    login.is(204);
    let (cookie, attributes) = login.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(attributes.contains("Secure"), "{attributes}");

    let cookie = format!("cookie: {cookie}");
    let turn = json!({ "model": "script/any", "message": "Hello" }).to_string();
    browser.call("POST /api/turns", &[&origin, &cookie], &turn).is(202);
    let other = "origin: https://other.example.com";
    browser.call("POST /api/turns", &[other, &cookie], &turn).fails(403, "forbidden");
}

#[test]
#[ignore = "needs nginx and openssl"]
fn an_event_stream_resumes_after_its_last_event() {
    let (room, server, nginx) = one_host();
    let script = json!([{ "text": "Before. " }, wait_for_go(), { "text": "After." }]);
    let turn = server.start("script", "s", script);
    let (mut first, request) = (nginx.connect(), format!("GET {turn}/events"));
    first.call(&request, &[], "").is(200);
    let mut events = std::iter::from_fn(|| first.event());
    let seen = events.find(|(_, event)| event["type"] == "text").unwrap().0.unwrap();
    drop(first);
    let mut second = nginx.connect();
    second.call(&request, &[&format!("last-event-id: {seen}")], "").is(200);
    assert_eq!(second.event().unwrap().0, Some(seen + 1));
    room.write("go", "");
    assert_eq!(second.until("text")["text"], "After.");
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_client_that_leaves_cancels_its_turn_unless_it_has_a_key_of_its_own() {
    let (room, server, nginx) = one_host();
    let request = streamed(json!([wait_for_go(), { "text": "Done." }]));
    let leave = |headers: &[&str]| {
        let head = nginx.connect().call(COMPLETIONS, headers, &request);
        format!("/api/turns/{}", head.header("x-request-id").unwrap())
    };
    let (kept, cancelled) = (leave(&["idempotency-key: mine"]), leave(&[]));
    assert_eq!(server.result(&cancelled)["status"], "cancelled");
    room.write("go", "");
    assert_eq!(server.result(&kept)["status"], "ok");
    let mut retry = nginx.connect();
    let head = retry.call(COMPLETIONS, &["idempotency-key: mine"], &request);
    assert_eq!(head.header("idempotent-replayed"), Some("true"));
    assert_eq!(text_of(&retry.events()), "Done.");
}

#[test]
#[ignore = "needs PostgreSQL, nginx and openssl"]
fn each_route_that_starts_a_turn_passes_a_draining_host_by() {
    let database = Database::new();
    let (_rooms, [draining, _other], nginx) = two_hosts(&database);
    draining.start("script", "held", json!([wait_for_go()]));
    draining.process.signal(Signal::TERM);
    wait_until("it drains", || draining.get("/readyz").status == 503);
    for (route, body, status) in [
        (COMPLETIONS, completion("script/any", "Hello"), 200),
        ("POST /v1/responses", json!({ "model": "script/any", "input": "Hello" }), 200),
        ("POST /api/turns", json!({ "model": "script/any", "message": "Hello" }), 202),
    ] {
        let before = nginx.retries_after(503);
        wait_until("a request meets the draining host", || {
            nginx.connect().call(route, &[], &body.to_string()).is(status);
            nginx.retries_after(503) > before
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL, nginx and openssl"]
fn a_turn_that_its_provider_refused_is_not_run_again_and_takes_no_host_out_of_service() {
    let database = Database::new();
    let (_rooms, _servers, nginx) = two_hosts(&database);
    let refused = say(&nginx, &["x-tackroom-session: s"], json!([{ "error": "overloaded" }]));
    refused.fails(503, "overloaded");
    assert_eq!(refused.header("x-should-retry"), Some("true"));
    wait_until("nginx logs its retry", || nginx.retries_after(503) == 1);
    assert_eq!(database.sql("SELECT count(*) FROM turns"), "1");
    assert_eq!(say(&nginx, &[], "Hello").text(), "Hello");
}

#[test]
#[ignore = "needs PostgreSQL, nginx and openssl"]
fn a_retry_that_cannot_be_checked_does_not_hide_that_a_command_has_run() {
    let database = Cluster::start(&[]).database();
    let (rooms, _servers, nginx) = two_hosts(&database);
    let request = completion("script/any", json!([wait_for_go()])).to_string();
    let mut client = nginx.connect();
    client.send(COMPLETIONS, &[], &request);
    wait_until("the command runs", || rooms.iter().any(|room| room.read("ran").is_some()));
    database.cluster.stop();
    rooms.iter().for_each(|room| room.write("go", ""));
    let failure = client.response();
    failure.fails(503, "store_unavailable");
    assert_eq!(failure.is(503)["error"]["sideEffects"], true);
    assert_eq!(failure.header("x-should-retry"), Some("false"));
    wait_until("nginx logs its retry", || nginx.retries_after(503) == 1);

    // A client with its own key can always try again.
    let keyed = say(&nginx, &["idempotency-key: mine"], "Hello");
    keyed.fails(503, "store_unavailable");
    assert_eq!(keyed.header("x-should-retry"), Some("true"));
}

#[test]
#[ignore = "needs PostgreSQL, nginx and openssl"]
fn another_post_goes_to_the_next_host_only_if_it_was_not_sent() {
    let database = Database::new();
    let room = crate::hosts::machine(&database);
    let server = room.serve(&[]);
    server.say_in("s", "Hello").is(200);
    // This stands in for a host that dies with a request in its hands.
    let dying = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let nginx = Nginx::start(&[&dying.local_addr().unwrap().to_string(), &server.address]);
    let mut client = nginx.connect();
    client.send("POST /api/sessions/s/reset", &[], "");
    std::io::Read::read_exact(&mut dying.accept().unwrap().0, &mut [0; 4]).unwrap();
    client.response().is(502);
    assert_eq!(room.transcript("s").len(), 2);

    drop(dying);
    wait_until("a request meets the dead host", || {
        assert!(nginx.connect().call("POST /api/sessions/s/reset", &[], "").status < 300);
        nginx.retries_after(502) > 0
    });
    assert_eq!(room.transcript("s"), [""; 0]);
}
