//! A server reaches every turn in its home, whichever front end or process started it.

use super::statuses;
use crate::support::server::{Server, completion};
use crate::support::*;

/// A whole message, which reaches the journal, and then a wait that only a cancel ends.
fn held() -> Value {
    json!([{ "text": "Held.", "event": { "type": "message_end" }, "sleepMs": 600_000 }])
}

/// Lists, follows and cancels the only turn of the home, and gives its session.
fn list_follow_and_cancel(server: &Server) -> String {
    let listed = server.get("/api/turns").is(200)["turns"].clone();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["state"]), (1, &json!("running")));
    let turn = format!("/api/turns/{}", listed[0]["id"].as_str().unwrap());
    let mut events = server.follow(&turn);
    assert_eq!(events.until("text")["text"], "Held.");

    server.post(&format!("{turn}/cancel"), json!({})).is(204);
    assert_eq!(events.until("result")["status"], "cancelled");
    let ended = server.get(&turn).is(200);
    assert_eq!([&ended["state"], &ended["result"]["status"]], ["ended", "cancelled"]);
    listed[0]["session"].as_str().unwrap().to_owned()
}

#[test]
fn a_turn_of_run_is_listed_followed_and_cancelled_through_a_server() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let running = room.start(held(), &["--session", "s"]);
    running.expect("Held.");
    assert_eq!(list_follow_and_cancel(&server), "s");
    running.wait().exits(130);
    assert_eq!(statuses(&room, "s"), json!(["cancelled"]));
}

#[test]
fn a_turn_of_the_openai_api_is_listed_followed_and_cancelled_through_either_server() {
    for through in [0, 1] {
        let room = Room::scripted();
        let servers = [room.serve(&[]), room.serve(&[])];
        let mut stream = servers[0].stream(completion("script/any", held()));
        let session = list_follow_and_cancel(&servers[through]);
        assert_eq!(stream.events().last().unwrap()["error"]["code"], "cancelled");
        assert_eq!(statuses(&room, &session), json!(["cancelled"]));
    }
}

#[test]
fn an_approval_of_one_servers_turn_is_answered_through_another() {
    for approved in [true, false] {
        let room = Room::scripted();
        let (owner, other) = (room.serve(&[]), room.serve(&[]));
        let write = json!([{ "tool": "write", "args": { "path": "a", "content": "written" } }]);
        let turn = owner.start("script", "s", write);
        owner.follow(&turn).until("attempt");
        let approval = other.follow(&turn).until("approval");
        assert_eq!(other.get(&turn).is(200)["requests"][0]["request"], approval["request"]);

        let request = format!("{turn}/requests/{}", approval["request"]);
        other.post(&request, json!({ "approved": approved })).is(204);
        assert_eq!(other.result(&turn), owner.result(&turn));
        assert_eq!(room.read("a").as_deref(), approved.then_some("written"));
        assert_eq!(room.session("s")["turns"][0]["approvals"][0]["by"], "(server)");
        other.post(&request, json!({ "approved": true })).fails(404, "request_not_found");
    }
}

#[test]
fn a_delete_cancels_the_turns_that_wait_in_another_process() {
    let room = Room::scripted();
    room.configure(json!({ "tools": { "approval": "allow" } }));
    let server = room.serve(&[]);
    let running = server.start("script", "s", held());
    let mut streams = vec![server.follow(&running)];
    streams[0].until("text");
    let write = json!([{ "tool": "write", "args": { "path": "a", "content": "written" } }]);
    streams.extend([(); 3].map(|()| server.follow(&server.start("script", "s", &write))));

    room.tackroom(&["sessions", "delete", "s"]).ok();
    for mut events in streams {
        assert_eq!(events.until("result")["status"], "cancelled");
    }
    assert_eq!(room.read("a"), None);
    server.get("/api/sessions/s").fails(404, "session_not_found");
}

#[test]
fn a_server_shows_no_turn_of_a_session_that_another_process_has_deleted() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let [read, followed] = [(); 2].map(|()| server.start("script", "s", "private"));
    assert_eq!(server.result(&followed)["text"], "private");

    room.tackroom(&["sessions", "delete", "s"]).ok();
    assert_eq!(server.get("/api/turns").is(200)["turns"], json!([]));
    server.get(&read).fails(404, "turn_not_found");
    server.get(&format!("{followed}/events")).fails(404, "turn_not_found");
}

#[test]
fn a_stream_from_the_journal_can_be_resumed_after_any_of_its_events() {
    let room = Room::scripted();
    let usage = json!({ "type": "usage", "inputTokens": 3, "outputTokens": 1 });
    let ran = room.start(json!([{ "text": "Hi" }, { "event": usage }]), &["--json"]).wait().ok();
    let (server, run) = (room.serve(&[]), ran.json()["run"].as_str().unwrap().to_owned());
    let after = |id: &str| {
        let (mut stream, header) = (server.connect(), format!("last-event-id: {id}"));
        stream.call(&format!("GET /api/turns/{run}/events"), &[&header], "").is(200);
        Vec::from_iter(std::iter::from_fn(|| stream.event()))
    };
    let all = after("0");
    let types = Vec::from_iter(all.iter().map(|(_, event)| event["type"].as_str().unwrap()));
    assert_eq!(types, ["start", "attempt", "text", "usage", "result"]);
    for seen in 1..all.len() {
        assert_eq!(after(&seen.to_string()), all[seen..]);
    }
}
