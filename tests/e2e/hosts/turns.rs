//! Listing, following and commanding a turn from hosts that do not run it.

use rustix::process::Signal;

use super::wire::Wire;
use super::{asking, machine, servers};
use crate::support::http::Connection;
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::postgres::Database;
use crate::support::server::{COMPLETIONS, Client, completion, with};
use crate::support::*;

fn resume(client: &Client, turn: &str, after: u64) -> Connection {
    let mut connection = client.connect();
    connection
        .call(&format!("GET {turn}/events"), &[&format!("last-event-id: {after}")], "")
        .is(200);
    connection
}

fn text_of(events: &[Value]) -> String {
    assert!(events.iter().all(|event| event["type"] != "gap"), "{events:?}");
    let texts = events.iter().filter(|event| event["type"] == "text");
    texts.map(|event| event["text"].as_str().unwrap()).collect()
}

fn states(client: &Client, query: &str) -> Vec<Value> {
    let turns = client.get(&format!("/api/turns{query}")).is(200)["turns"].take();
    turns.as_array().unwrap().iter().map(|turn| turn["state"].clone()).collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn another_host_streams_the_same_events_while_the_turn_runs_and_takes_its_approval() {
    let database = Database::new();
    let ([a, b, c], rooms) = servers(&database);
    let secret = rooms[2].token("ann", "user", &[]);
    let [a, b, c] = [&a, &b, &c].map(|server| server.client(secret.clone()));
    let exec = |outside| json!({ "tool": "exec", "args": { "command": "echo ran", "outsideSandbox": outside } });
    let steps = json!([{ "reasoning": "Hm." }, { "text": "One, " }, { "text": "two. " }, exec(false), exec(true)]);
    let turn = a.start("script", "s", steps);
    let [mut own, mut other] = [&a, &b].map(|client| client.follow(&turn));
    let mut in_step = |kind: &str| loop {
        let event = own.event().unwrap();
        assert_eq!(other.event().unwrap(), event);
        if event.1["type"] == kind {
            break event.1;
        }
    };
    let answer = |request: &Value, approved| {
        c.post(&format!("{turn}/requests/{}", request["request"]), json!({ "approved": approved }))
    };
    answer(&in_step("approval"), true).is(204);
    let outside = in_step("approval");
    answer(&outside, true).fails(403, "forbidden");
    assert_eq!(states(&c, "?active=true"), ["running"]);
    answer(&outside, false).is(204);
    let result = b.result(&turn);
    assert!(result["text"].as_str().unwrap().starts_with("One, two. ran"), "{result}");
    assert_eq!((own.until("result"), other.until("result")), (result.clone(), result));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stream_resumes_at_any_event_on_another_host_even_after_its_own_has_gone() {
    let database = Database::new();
    let ([a, b], _rooms) = servers(&database);
    let steps =
        json!([{ "text": "Grü" }, { "reasoning": "Hm." }, { "text": "ße, " }, { "text": "dich" }]);
    let ended = a.start("script", "s", &steps);
    let mut stream = a.follow(&ended);
    let (ids, events): (Vec<_>, Vec<_>) = std::iter::from_fn(|| stream.event()).unzip();

    let running =
        a.start("script", "s", json!([{ "text": "a" }, { "text": "b" }, { "sleepMs": 600_000 }]));
    let mut stream = a.follow(&running);
    let first =
        std::iter::from_fn(|| stream.event()).find(|(_, event)| event["type"] == "text").unwrap();
    let mut rest = resume(&b, &running, first.0.unwrap());
    assert_eq!([&first.1["text"], &rest.event().unwrap().1["text"]], ["a", "b"]);
    b.post(&format!("{running}/cancel"), json!({})).is(204);
    assert_eq!(rest.until("result")["status"], "cancelled");

    a.stop();
    for seen in 1..events.len() {
        let rest = resume(&b, &ended, ids[seen - 1].unwrap()).events();
        assert_eq!(text_of(&events[..seen]) + &text_of(&rest), "Grüße, dich");
        assert_eq!(rest.last(), events.last());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_turn_that_waits_can_be_listed_followed_and_cancelled_from_any_host() {
    let database = Database::new();
    let ([a, b, c], _rooms) = servers(&database);
    let first = a.start("script", "s", asking("first"));
    c.follow(&first).until("question");
    let [behind, elsewhere] = [&a, &b].map(|host| host.start("script", "s", "later"));
    assert_eq!(states(&c, "?session=s"), ["running", "queued", "queued"]);
    for session in ["idle", "busy"] {
        let unknown = json!({ "model": "absent/any", "session": session, "message": "hi" });
        b.post("/api/turns", unknown).fails(404, "unknown_provider");
        a.start("script", "busy", asking("first"));
    }
    let [mut cancelled, mut next] = [&behind, &elsewhere].map(|turn| c.follow(turn));
    c.post(&format!("{behind}/cancel"), json!({})).is(204);
    let result = cancelled.until("result");
    assert_eq!((&result["status"], &result), (&json!("cancelled"), &a.result(&behind)));
    assert_eq!(b.get(&behind).is(200)["state"], "ended");

    b.post(&format!("{first}/requests/1"), json!({ "text": "red" })).is(204);
    assert_eq!(text_of(&next.events()), "later");
    assert_eq!(states(&c, "?session=s"), ["ended"; 3]);
    c.delete("/api/sessions/s").is(204);
    b.get(&behind).fails(404, "turn_not_found");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_turns_of_a_host_that_died_end_for_their_followers_and_are_not_run_again() {
    let database = Database::new();
    let ([a, b], rooms) = servers(&database);
    let running = a.start("script", "s", asking("first"));
    let waiting = a.start("script", "s", "second");
    let [mut running, mut waiting] = [running, waiting].map(|turn| b.follow(&turn));
    running.until("question");
    a.process.signal(Signal::KILL);
    a.process.wait();
    database.sql("UPDATE leases SET expires = now(); UPDATE unstored_turns SET until = now()");
    let result = running.until("result");
    assert_eq!(result["error"]["code"], "interrupted");
    assert_eq!(result["sideEffects"], true);
    assert_eq!(waiting.until("result")["error"]["code"], "shutting_down");
    assert_eq!(b.say_in("s", "third").text(), "third");
    let turns = rooms[1].session("s")["turns"].take();
    assert_eq!(
        Vec::from_iter(turns.as_array().unwrap().iter().map(|it| &it["status"])),
        ["interrupted", "ok"]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_steers_and_follows_the_turn_of_a_command_on_another_machine() {
    let database = Database::new();
    let (([server], _room), laptop) = (servers(&database), Room::new());
    let model = ModelServer::start([
        Reply::call(
            "exec",
            json!({ "command": "touch began; until [ -e go ]; do sleep 0.02; done" }),
        ),
        Reply::text("Left."),
    ]);
    let settings = json!({ "models": { "providers": { "local": model.provider(Api::Chat) } } });
    super::configure(&laptop, &database, settings);
    let run = laptop.spawn(&[
        "run",
        "Drive.",
        "-m",
        "local/any",
        "--session",
        "s",
        "--yes",
        "--no-stdin",
    ]);
    wait_until("the command runs", || laptop.read("began").is_some());
    let id = server.get("/api/turns?session=s").is(200)["turns"][0]["id"].take();
    let turn = format!("/api/turns/{}", id.as_str().unwrap());
    let mut follower = server.follow(&turn);
    server.post(&format!("{turn}/steer"), json!({ "text": "Turn left." })).is(204);
    laptop.write("go", "");
    assert_eq!(text_of(&follower.events()), "Left.");
    assert_eq!(run.wait().ok().stdout, "Left.\n");
    assert!(model.requests()[1].mentions("Turn left."));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_clients_tool_results_and_retries_may_come_to_any_host() {
    let database = Database::new();
    let (hosts, rooms) = servers::<3>(&database);
    let function = json!({ "name": "weather", "parameters": { "type": "object" } });
    let steps = json!([{ "tool": "weather", "args": {} }, { "tool": "weather", "args": {} }]);
    let tools = json!({ "tools": [{ "type": "function", "function": function }] });
    let mut request = with(completion("script/any", steps), tools);
    for (round, result) in ["Sun.", "Rain.", ""].into_iter().enumerate() {
        let key = format!("idempotency-key: {round}");
        let send = |host: usize| {
            hosts[host % 3].connect().call(COMPLETIONS, &[&key], &request.to_string())
        };
        let message = send(round).is(200)["choices"][0]["message"].take();
        assert_eq!(send(round + 1).is(200)["choices"][0]["message"], message);
        let result = json!({ "role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result });
        request["messages"].as_array_mut().unwrap().extend([message, result]);
    }
    assert_eq!(request["messages"][5]["content"].as_str().unwrap().trim(), "Rain.");
    let sessions = rooms[0].tackroom(&["sessions", "list", "--json"]).ok().json();
    assert_eq!((sessions.as_array().unwrap().len(), &sessions[0]["turns"]), (1, &json!(1)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_users_warm_turn_on_the_built_in_runtime_takes_four_round_trips() {
    let database = Database::new();
    let (room, wire) = (machine(&database), Wire::before(database.cluster.port));
    let model =
        ModelServer::answering(|request| Reply::text(&request.conversation().len().to_string()));
    room.configure(json!({
        "models": { "providers": { "local": model.provider(Api::Chat) } },
        "store": { "url": database.url_at(&wire.address), "connections": 5 },
    }));
    let server = room.serve_apart(&[]);
    let ann =
        server.client(room.token("ann", "user", &["--budget-tokens", "99999", "--max-turns", "1"]));
    let request = completion("local/any", "hi").to_string();
    let turn = |number: usize| {
        let say = || ann.connect().call(COMPLETIONS, &["x-tackroom-session: s"], &request);
        let turn = || {
            assert_eq!(say().text(), (2 * number + 1).to_string());
            // A statement that follows the response counts too.
            std::thread::sleep(std::time::Duration::from_millis(20));
        };
        wire.during(turn).round_trips
    };
    // The first turns prepare statements, and a turn that a busy machine delays is announced.
    assert_eq!((0..200).map(turn).filter(|round_trips| *round_trips <= 4).take(10).count(), 10);
}
