//! What a draining host does for the clients of turns that run on another host.

use std::net::TcpStream;

use rustix::process::Signal;

use super::{machine, text_of, wait_for_go};
use crate::support::postgres::Database;
use crate::support::server::{COMPLETIONS, completion, with};
use crate::support::{Value, json, wait_until};

#[test]
#[ignore = "needs PostgreSQL"]
fn it_relays_its_replies_to_their_end() {
    let database = Database::new();
    let (room, other) = (machine(&database), machine(&database));
    let (runner, relay) = (room.serve(&[]), other.serve(&["--drain", "600"]));

    let script = json!([{ "text": "Before. " }, wait_for_go(), { "text": "After." }]);
    let request = with(completion("script/any", script), json!({ "stream": true })).to_string();
    let (mut first, mut repeated) = (runner.connect(), relay.connect());
    first.call(COMPLETIONS, &["idempotency-key: k"], &request).is(200);
    repeated.call(COMPLETIONS, &["idempotency-key: k"], &request).is(200);

    let script = json!([{ "tool": "lookup", "args": {} }, wait_for_go(), { "text": " Done." }]);
    let tools = json!({ "tools": [{ "type": "function", "function": { "name": "lookup" } }] });
    let mut request = with(completion("script/any", script), tools);
    let call = runner.complete(request.clone()).is(200)["choices"][0]["message"].take();
    let id = &call["tool_calls"][0]["id"];
    let result = json!({ "role": "tool", "tool_call_id": id, "content": "Found." });
    request["messages"].as_array_mut().unwrap().extend([call, result]);
    let mut resumed = relay.stream(request);

    relay.process.signal(Signal::TERM);
    wait_until("it stops listening", || TcpStream::connect(&relay.address).is_err());
    // Other responses are cut off after three seconds.
    std::thread::sleep(std::time::Duration::from_secs(4));
    room.write("go", "");
    for (client, text) in [(&mut repeated, "Before. After."), (&mut resumed, "Found. Done.")] {
        let chunks = client.events();
        assert_eq!((text_of(&chunks).as_str(), chunks.last().unwrap()), (text, &json!("[DONE]")));
    }
    relay.process.wait().ok();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_reply_that_outlasts_the_drain_is_cut_off_and_its_turn_goes_on() {
    let database = Database::new();
    let (room, other) = (machine(&database), machine(&database));
    let (runner, relay) = (room.serve(&[]), other.serve(&["--drain", "1"]));
    let request = completion("script/any", json!([wait_for_go(), { "text": "Done." }]));
    let request = with(request, json!({ "stream": true })).to_string();
    let (mut first, mut repeated) = (runner.connect(), relay.connect());
    first.call(COMPLETIONS, &["x-tackroom-proxy-key: k"], &request).is(200);
    repeated.call(COMPLETIONS, &["x-tackroom-proxy-key: k"], &request).is(200);
    relay.stop();
    room.write("go", "");
    assert_eq!(text_of(&first.events()), "Done.");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_does_not_wait_for_a_follower_who_can_resume_elsewhere() {
    let database = Database::new();
    let rooms = [(); 3].map(|()| machine(&database));
    let [runner, leaving, staying] = rooms.each_ref().map(|room| room.serve(&["--drain", "600"]));
    let script = json!([{ "text": "Before. " }, wait_for_go(), { "text": "After." }]);
    let turn = runner.start("script", "s", script);
    let mut events = leaving.follow(&turn);
    let is_text = |(_, event): &(_, Value)| event["type"] == "text";
    let (seen, _) = std::iter::from_fn(|| events.event()).find(is_text).unwrap();
    leaving.stop();
    events.closed();

    let (mut resumed, seen) = (staying.connect(), seen.unwrap());
    resumed.call(&format!("GET {turn}/events"), &[&format!("last-event-id: {seen}")], "").is(200);
    rooms[0].write("go", "");
    let rest: Vec<_> = std::iter::from_fn(|| resumed.event()).collect();
    assert_eq!(rest[0].0, Some(seen + 1));
    let texts: Vec<_> = rest.iter().filter(|it| is_text(it)).map(|(_, it)| &it["text"]).collect();
    assert_eq!(texts, ["After."]);
    assert_eq!(rest.last().unwrap().1["status"], "ok");
}
