//! The header `Idempotency-Key`.

use rustix::process::Signal;

use super::*;
use crate::support::server::COMPLETIONS;
use crate::support::{Room, wait_until};

const KEY: &str = "Idempotency-Key: k-1";

fn send(client: &Client, path: &str, header: &str, body: &Value) -> Response {
    client.connect().call(&format!("POST {path}"), &[header], &body.to_string())
}

fn session_count(client: &Client) -> usize {
    client.get("/api/sessions").is(200)["sessions"].as_array().unwrap().len()
}

#[test]
fn a_retry_gets_the_first_answer_on_every_route_and_after_a_restart() {
    let room = Room::scripted();
    let requests = [
        ("/v1/chat/completions", completion("script/any", "marmalade")),
        (RESPONSES, json!({ "model": "script/any", "input": "marmalade" })),
        ("/api/turns", json!({ "model": "script/any", "message": "marmalade" })),
    ];
    let all = |client: &Client| {
        requests.each_ref().map(|(path, body)| send(client, path, &format!("{KEY}{path}"), body))
    };
    let server = room.serve(&[]);
    let first = all(&server);
    let (path, body) = &requests[0];
    let changed = with(body.clone(), json!({ "seed": 1 }));
    send(&server, path, &format!("{KEY}{path}"), &changed).fails(422, "idempotency_key_reused");
    server.stop();

    let server = room.serve(&[]);
    for (first, again) in first.iter().zip(all(&server)) {
        assert_eq!(
            [first, &again].map(|it| it.header("idempotent-replayed")),
            [None, Some("true")]
        );
        assert_eq!(again.is(first.status)["id"], first.is(first.status)["id"]);
        assert!(first.status == 202 || again.body == first.body, "{first:#?} {again:#?}");
    }
    assert_eq!(session_count(&server), 3);

    for session in server.get("/api/sessions").is(200)["sessions"].as_array().unwrap() {
        server.delete(&format!("/api/sessions/{}", session["key"].as_str().unwrap())).is(204);
    }
    all(&server).iter().for_each(|again| drop(again.fails(404, "turn_not_found")));
    assert!(!room.stores("marmalade") && !room.stores("k-1"));

    let ann = server.client(room.token("ann", "user", &[]));
    assert!(
        all(&ann).iter().all(|it| it.status < 300 && it.header("idempotent-replayed").is_none())
    );
}

#[test]
fn requests_that_come_at_once_on_two_hosts_share_a_turn_that_outlives_its_client() {
    let room = Room::new().with_probe();
    let servers = [room.serve(&[]), room.serve(&[])];
    let request = with(completion("probe/any", "await go"), json!({ "stream": true })).to_string();
    let open = |which: usize| {
        let mut connection = servers[which].connect();
        connection.send(COMPLETIONS, &[KEY], &request);
        connection
    };
    for mut connection in [0, 1, 0, 1].map(open) {
        connection.response().is(200);
    }
    let retries = [0, 1].map(open);
    room.write("go", "");
    for mut connection in retries {
        connection.response().is(200);
        let chunks = connection.events();
        let text =
            chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str());
        assert_eq!(text.collect::<String>(), "waiting, released");
    }
    assert_eq!(session_count(&servers[0]), 1);
}

#[test]
fn a_request_that_did_nothing_can_be_tried_again_and_one_that_did_something_cannot() {
    let rig = Rig::new(
        Api::Chat,
        [Reply::status(429).header("retry-after", "3600"), Reply::text("Now.")],
    );
    let (server, path) = (rig.room.serve(&[]), "/v1/chat/completions");
    send(&server, path, KEY, &completion("nobody/m", "hi")).fails(404, "unknown_provider");
    send(&server, path, KEY, &completion("acme/m", " ")).fails(400, "invalid_request");
    send(&server, path, KEY, &completion("acme/m", "hi")).fails(429, "rate_limit");
    assert_eq!(send(&server, path, KEY, &completion("acme/m", "hi")).text(), "Now.");

    rig.server
        .add([crate::builtin::read("a.txt"), Reply::status(429).header("retry-after", "3600")]);
    for _ in 0..2 {
        send(&server, path, "Idempotency-Key: 2", &completion("acme/m", "hi"))
            .fails(429, "rate_limit");
    }
    assert_eq!(rig.server.received().len(), 4);
    for key in ["", "a b", &"k".repeat(256)] {
        let header = format!("Idempotency-Key: {key}");
        send(&server, path, &header, &completion("acme/m", "hi")).fails(400, "invalid_request");
    }
}

#[test]
fn each_round_of_a_turn_with_tools_can_be_retried() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let twice = |chat: &Chat, key: &str| {
        let [first, again] = [0, 1].map(|_| chat.send_with(&server, &format!("{KEY}{key}")));
        assert_eq!(first.body, again.body);
        again
    };
    let mut chat = Chat::new("script/any", json!([weather("Oslo"), weather("Rome")]));
    for result in ["cold", "warm"] {
        chat = chat.answering(&twice(&chat, result), &[result]);
    }
    assert_eq!(twice(&chat, "last").text(), "warm");
    assert_eq!(session_count(&server), 1);
}

#[test]
fn a_key_is_forgotten_after_its_time() {
    let room = Room::scripted();
    let server = room.serve(&["--expire-after", "1"]);
    let start = || {
        send(
            &server,
            "/api/turns",
            KEY,
            &json!({ "model": "script/any", "message": "hi", "session": "s" }),
        )
    };
    let first = start().is(202);
    wait_until("the key runs a new turn", || start().is(202)["id"] != first["id"]);
}

#[test]
fn a_retry_takes_over_the_key_of_a_host_that_died_before_it_stored_the_turn() {
    let mut room = Room::scripted();
    room.set_env("TACKROOM_TIME_LIMITS", "key_hold=3");
    let (doomed, other) = (room.serve(&["--max-running", "1"]), room.serve(&[]));
    doomed.start("script", "busy", json!([{ "sleepMs": 600_000 }]));
    doomed.counts("tackroom_turns_running 1");
    let request = json!({ "model": "script/any", "message": "hi", "session": "s" });
    let start = |client: &Client| send(client, "/api/turns", KEY, &request);
    let lost = start(&doomed).is(202);
    assert_eq!((&lost["state"], &start(&doomed).is(202)["id"]), (&json!("queued"), &lost["id"]));
    doomed.process.signal(Signal::KILL);

    let taken = start(&other);
    let id = taken.is(202)["id"].clone();
    assert!(id == lost["id"] && taken.header("idempotent-replayed").is_none());
    assert_eq!(other.result(&format!("/api/turns/{}", id.as_str().unwrap()))["text"], "hi");
    assert_eq!(start(&other).is(202)["id"], id);
    assert_eq!(room.transcript("s"), ["user: hi", "assistant: hi"]);
}

#[test]
fn a_retry_gets_the_answer_of_a_request_that_branches_after_it_has_waited() {
    let room = Room::new().with_probe();
    let server = room.serve(&["--max-running", "1"]);
    let request = |input| json!({ "model": "probe/any", "input": input });
    let root = server.post(RESPONSES, request("root"));
    let blocked = server.start("probe", "busy", "await go");
    server.counts("tackroom_turns_running 1");
    // This turn waits for the slot, and another host gives its session a newer turn meanwhile.
    let next = with(request("next"), json!({ "previous_response_id": root.is(200)["id"] }));
    let open = || {
        let mut connection = server.connect();
        connection.send(&format!("POST {RESPONSES}"), &[KEY], &next.to_string());
        connection
    };
    let first = open();
    server.counts("tackroom_turns_queued 1");
    let retry = open();
    let overtaking =
        json!({ "model": "probe/any", "message": "other", "session": session_of(&root) });
    let other = room.serve(&[]);
    other.result(&other.start_with(overtaking));
    room.write("go", "");
    server.result(&blocked);
    let [first, retry] = [first, retry].map(|mut connection| connection.response());
    assert_eq!(first.is(200)["output"], retry.is(200)["output"]);
    assert_ne!(session_of(&first), session_of(&root));
}
