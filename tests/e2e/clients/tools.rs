//! A client's own tools, through chat completions.

use rustix::process::Signal;

use super::*;
use crate::builtin::read;
use crate::support::Room;

fn call_weather(city: &str) -> Reply {
    Reply::call("weather", json!({ "city": city }))
}

#[test]
fn calls_that_come_together_make_one_response_and_the_turn_goes_on_with_their_results() {
    for api in Api::ALL {
        let first = Reply::text("Looking.")
            .and_call("weather", json!({ "city": "Oslo" }))
            .and_call("read", json!({ "path": "a.txt" }))
            .and_call("weather", json!({ "city": "Rome" }));
        let script = [first.usage(10, 0, 1), call_weather("Bern").usage(20, 0, 2)];
        let rig = Rig::new(api, script.into_iter().chain([Reply::text("Mixed.").usage(40, 0, 4)]));
        let (server, chat) = (rig.room.serve(&[]), Chat::new("tackroom/main", "Weather?"));
        let one = chat.send(&server);
        let called = &one.is(200)["choices"][0]["message"]["tool_calls"][1]["function"];
        assert_eq!(*called, json!({ "name": "weather", "arguments": r#"{"city":"Rome"}"# }));
        assert_eq!(server.get(&turn_of(&one)).is(200)["requests"][0]["type"], "client_calls");

        let chat = chat.answering(&one, &["cold", "warm"]);
        for dropped in [2, 3] {
            let mut partial = chat.clone();
            partial.0["messages"].as_array_mut().unwrap().remove(dropped);
            assert!(
                partial.send(&server).fails(400, "invalid_request").contains("one result for each")
            );
        }
        let two = chat.send(&server);
        let three = chat.answering(&two, &["mild"]).send(&server);
        assert_eq!([one.text(), three.text()], ["Looking.", "Mixed."]);
        assert_eq!(two.is(200)["choices"][0]["message"]["content"], Value::Null);
        assert_eq!(
            [&one, &two, &three].map(|it| it.is(200)["usage"]["total_tokens"].clone()),
            [11, 22, 44]
        );
        assert_eq!(three.is(200)["tackroom"]["usage"]["inputTokens"], 70);
        assert_eq!(turn_of(&one), turn_of(&three));
        assert_ne!(one.is(200)["id"], two.is(200)["id"]);
        let mut results = rig.last().conversation();
        results.retain(|line| line.starts_with("result"));
        assert_eq!(results, ["result: cold", "result: alpha", "result: warm", "result: mild"]);
    }
}

#[test]
fn without_parallel_calls_each_response_has_one() {
    let rig = forecaster();
    let server = rig.room.serve(&[]);
    let mut chat = Chat::new("acme/m", "Weather in Oslo and Rome")
        .with(json!({ "parallel_tool_calls": false }));
    for result in ["cold", "warm"] {
        chat = chat.answering(&chat.send(&server), &[result]);
    }
    assert_eq!(chat.send(&server).text(), "cold, warm");
    assert_eq!(rig.server.requests().len(), 2);
}

#[test]
fn a_clients_tool_replaces_the_hosts_stays_visible_and_is_checked_and_filtered() {
    let rig = crate::surface_rig::Rig::new(
        crate::surface_rig::Runtime::Builtin(Api::Chat),
        "tools",
        &["2"],
    );
    let rig = rig.set("tools.deny", json!(["write"]));
    let write = |args| Reply::call("write", args);
    rig.server.add([
        write(json!({ "path": "a" })),
        write(json!({ "city": "Oslo" })),
        Reply::text("Done."),
    ]);
    let server = rig.serve(&[]);
    let chat = Chat::new("tackroom/main", "Go").with(json!({ "tools": [function("write")] }));
    assert_eq!(
        chat.answering(&chat.send(&server), &["it is hunter2"]).send(&server).text(),
        "Done."
    );
    assert!(
        rig.offered().contains(&"write".to_owned()) && !rig.offered().contains(&"read".to_owned())
    );
    let results = rig.heard("result");
    assert!(results[0].starts_with("Invalid arguments for `write`"), "{results:?}");
    assert!(results[1].starts_with("it is ") && !results[1].contains("hunter2"), "{results:?}");

    let clash = chat.with(json!({ "tools": [function("tool_search")] })).send(&server);
    assert!(clash.fails(400, "invalid_request").contains("tool_search"));
}

#[test]
fn tool_choice_none_offers_nothing_even_after_calls_and_a_demand_is_enforced() {
    for api in Api::ALL {
        let rig = Rig::new(api, [call_weather("Oslo"), Reply::text("Cold."), Reply::text("No.")]);
        let server = rig.room.serve(&[]);
        let named = json!({ "type": "function", "function": { "name": "weather" } });
        let tools = json!([function("weather"), function("time")]);
        let chat = Chat::new("acme/m", "Go").with(json!({ "tools": tools, "tool_choice": named }));
        let calls = chat.send(&server);
        assert!(rig.last().mentions("must call one of these tools: weather."));
        assert!(!offered(&rig.last()).contains(&"time".to_owned()));

        let last = chat.answering(&calls, &["cold"]).with(json!({ "tool_choice": "none" }));
        assert_eq!(last.send(&server).text(), "Cold.");
        assert_eq!(offered(&rig.last()), [""; 0]);
        assert!(rig.last().mentions("cold"));
        chat.with(json!({ "tool_choice": "required" })).send(&server).fails(502, "tool_not_called");
    }
}

#[test]
fn a_client_that_never_answers_frees_its_turn_and_late_results_repeat_no_host_tool() {
    let rig = Rig::new(Api::Messages, [read("a.txt"), call_weather("Oslo"), Reply::text("Late.")]);
    let server = rig.room.serve(&["--client-tool-timeout", "1", "--max-running", "1"]);
    let ann = server.client(rig.room.token("ann", "user", &["--max-turns", "1"]));
    let chat = Chat::new("acme/m", "Go");
    let calls = chat.send(&ann);
    assert_eq!(ann.result(&turn_of(&calls))["error"]["code"], "calls_unanswered");
    server.counts("tackroom_turns_running 0");

    let late = chat.answering(&calls, &["cold"]).send(&ann);
    assert_eq!((late.text(), session_of(&late)), ("Late.".to_owned(), session_of(&calls)));
    let said = rig.last().conversation();
    assert_eq!(said[2], "result: alpha");
    assert_eq!(said[said.len() - 2], "result: cold");
    assert!(
        ann.get(&format!("/api/sessions/{}", session_of(&late))).is(200)["session"]["expires"]
            .is_string()
    );
}

#[test]
fn results_still_count_after_a_crash_a_replay_or_an_edit() {
    let rig = Rig::new(Api::Chat, [read("a.txt"), call_weather("Oslo")]);
    rig.server.add(["One.", "Two.", "Three."].map(Reply::text));
    let (server, chat) = (rig.room.serve(&[]), Chat::new("acme/m", "Go"));
    let calls = chat.send(&server);
    server.process.signal(Signal::KILL);
    drop(server);

    let server = rig.room.serve(&[]);
    assert_eq!(chat.answering(&calls, &["cold"]).send(&server).text(), "One.");
    let replayed = chat.answering(&calls, &["hot"]).send(&server);
    assert_ne!(session_of(&replayed), session_of(&calls));
    let (read, call) = (r#"call: read {"path":"a.txt"}"#, r#"call: weather {"city":"Oslo"}"#);
    assert_eq!(
        rig.last().conversation()[..5],
        ["user: Go", read, "result: alpha", call, "result: hot"]
    );

    assert_eq!(
        Chat::new("acme/m", "Edited").answering(&calls, &["wet"]).send(&server).text(),
        "Three."
    );
    assert_eq!(rig.last().conversation()[..3], ["user: Edited", call, "result: wet"]);
}

#[test]
fn a_waiting_turn_ends_if_the_request_with_its_results_changes_what_it_was_started_with() {
    let rig = forecaster();
    let (server, chat) = (rig.room.serve(&[]), Chat::new("acme/m", "Weather in Oslo"));
    let changes = [
        (json!({ "temperature": 0.25 }), "0.25"),
        (json!({ "tools": [function("tide")] }), "tide"),
        (json!({ "messages": [{ "role": "user", "content": "Edited" }] }), "Edited"),
    ];
    for (change, sign) in changes {
        let calls = chat.send(&server);
        chat.clone().with(change).answering(&calls, &["cold"]).send(&server).is(200);
        assert!(rig.last().mentions(sign) && rig.last().mentions("cold"), "{sign}");
        assert_eq!(server.result(&turn_of(&calls))["status"], "cancelled");
    }
    let calls = chat.send(&server);
    let without_tools =
        chat.answering(&calls, &["cold"]).with(json!({ "tools": null })).send(&server);
    assert_eq!(
        (without_tools.text(), turn_of(&without_tools)),
        ("cold".to_owned(), turn_of(&calls))
    );
}

#[test]
fn any_host_of_the_store_takes_the_results_and_a_new_turn_does_not_wait_for_abandoned_calls() {
    let room = Room::scripted();
    let (one, other) = (room.serve(&[]), room.serve(&[]));
    let chat = Chat::new("script/any", json!([weather("Oslo"), weather("Rome")]));
    let second = chat.answering(&chat.send(&one), &["cold"]);
    let response = second.send(&other);
    assert_eq!(response.text(), "cold");
    assert_eq!(second.answering(&response, &["warm"]).send(&other).text(), "warm");

    let limited = one.client(room.token("ann", "user", &["--max-turns", "1"]));
    for (first, next) in [(&*one, &*one), (&*one, &*other), (&limited, &limited)] {
        let calls = chat.send_with(first, "x-tackroom-session: s");
        assert_eq!(next.say_in("s", "never mind").text(), "never mind");
        assert_eq!(first.result(&turn_of(&calls))["status"], "cancelled");
    }
}

#[test]
fn calls_that_nobody_answers_do_not_use_up_a_tokens_turns_and_can_still_be_answered() {
    let rig = Rig::new(Api::Chat, ["Oslo", "Rome", "Bern"].map(call_weather));
    rig.server.add([Reply::text("Late.")]);
    let server = rig.room.serve(&[]);
    let ann = server.client(rig.room.token("ann", "user", &["--max-turns", "2"]));
    let chat = Chat::new("acme/m", "Go");
    let calls = [(); 3].map(|()| chat.send(&ann));
    let states = calls.each_ref().map(|it| ann.get(&turn_of(it)).is(200)["state"].clone());
    assert_eq!(states, ["ended", "running", "running"]);
    assert_eq!(chat.answering(&calls[0], &["cold"]).send(&ann).text(), "Late.");
}

#[test]
fn another_tokens_call_id_is_only_history() {
    let rig = forecaster();
    let server = rig.room.serve(&[]);
    let [ann, bob] = ["ann", "bob"].map(|name| server.client(rig.room.token(name, "user", &[])));
    let chat = Chat::new("acme/m", "Weather in Oslo");
    let calls = chat.send(&ann);
    for stranger in [&bob, &*server] {
        let response = chat.answering(&calls, &["forged"]).send(stranger);
        assert_eq!(response.status, 200);
        assert_ne!(session_of(&response), session_of(&calls));
    }
    let response = chat.answering(&calls, &["cold"]).send(&ann);
    assert_eq!((response.text(), turn_of(&response)), ("cold".to_owned(), turn_of(&calls)));
}

#[test]
fn a_client_that_disconnects_after_its_results_cancels_the_turn() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let chat = Chat::new("script/any", json!([weather("Oslo"), { "sleepMs": 600_000 }]));
    let calls = chat.send(&server);
    drop(server.stream(chat.answering(&calls, &["cold"]).0));
    assert_eq!(server.result(&turn_of(&calls))["status"], "cancelled");
}

#[test]
fn a_part_is_whole_even_if_the_turn_has_more_events_than_are_kept() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let long = |letter: &str| json!({ "text": letter.repeat(700_000) });
    let steps = json!([long("a"), long("b"), weather("Oslo"), long("c"), long("d"), long("e")]);
    let chat = Chat::new("script/any", steps);
    let text = chat.answering(&chat.send(&server), &["cold"]).send(&server).text();
    assert!(
        text == ["cold".into(), "c".repeat(700_000), "d".repeat(700_000), "e".repeat(700_000)]
            .concat()
    );
}

#[test]
fn tools_and_results_that_cannot_work_are_refused_and_store_nothing() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let many: Vec<_> = (0..513).map(|number| function(&format!("t{number}"))).collect();
    let references = json!({ "anyOf": vec![json!({ "$ref": "#" }); 501] });
    let tangled = with(function("t"), json!({ "parameters": references }));
    for (more, problem) in [
        (json!({ "tools": [{ "type": "function" }] }), "`tools[0]` must name a function"),
        (json!({ "tools": [function("a b")] }), "cannot be a tool's name"),
        (json!({ "tools": [function("a"), function("a")] }), "two tools"),
        (json!({ "tools": many }), "limit of 512"),
        (json!({ "tools": [tangled] }), "more than 500 references"),
        (json!({ "tools": [], "tool_choice": "required" }), "`tools` lacks"),
        (json!({ "tool_choice": function("other") }), "`tools` lacks"),
        (json!({ "tool_choice": "any" }), "expected none, auto, required"),
        (json!({ "messages": [{ "role": "tool", "content": "x" }] }), "tool_call_id` is missing"),
        (json!({ "messages": [{ "role": "tool", "tool_call_id": "a" }] }), "no such call"),
    ] {
        let message =
            Chat::new("script/any", "hi").with(more).send(&server).fails(400, "invalid_request");
        assert!(message.contains(problem), "{message}");
    }
    assert_eq!(server.get("/api/sessions").is(200)["sessions"], json!([]));
}

#[test]
fn a_conversation_of_calls_can_outlast_the_agents_time_limit() {
    let agents = json!({ "defaults": { "model": "acme/m", "timeoutSeconds": 6 } });
    let rig = forecaster().with_section("agents", agents);
    let (server, chat) = (rig.room.serve(&[]), Chat::new("acme/m", "Weather in Oslo"));
    let calls = chat.send(&server);
    let error = &server.result(&turn_of(&calls))["error"];
    assert!(
        error["message"].as_str().unwrap().contains("half of the turn's time limit"),
        "{error}"
    );
    assert_eq!(session_of(&chat.answering(&calls, &["cold"]).send(&server)), session_of(&calls));
    assert!(rig.last().conversation().contains(&"result: cold".to_owned()));
}

#[test]
fn a_client_gets_a_call_only_as_the_guards_leave_it() {
    use crate::hooks::{rule, scripted};
    let rules = [
        rule("Oslo", json!({ "deny": "Not there." })),
        rule("Rome", json!({ "rewrite": { "city": "Bern" } })),
    ];
    let room = scripted(json!({ "guards": [rules] }));
    let server = room.serve(&[]);
    let response = Chat::new("script/any", json!([weather("Oslo"), weather("Rome")])).send(&server);
    assert!(response.text().contains("Not there"));
    let calls = &response.is(200)["choices"][0]["message"]["tool_calls"];
    assert_eq!(calls[0]["function"]["arguments"], r#"{"city":"Bern"}"#);
    assert_eq!(calls[1], Value::Null);
}

#[test]
fn results_that_start_a_turn_pass_middleware_once() {
    use crate::surface_rig::{Rig, Runtime};
    let rig = Rig::new(Runtime::Builtin(Api::Chat), "off", &["2"]);
    rig.server.add([read("missing"), call_weather("Oslo")]);
    rig.server.add(["Changed.", "Replayed.", "Edited."].map(Reply::text));
    let (server, chat) = (rig.serve(&[]), Chat::new("tackroom/main", "Go"));
    let calls = chat.send(&server);
    let changed = chat.with(json!({ "temperature": 0.5 }));
    // These continue the session, branch from it, and start from the request's own messages.
    for chat in [changed.clone(), changed, Chat::new("tackroom/main", "Stop")] {
        let before = rig.filtered();
        chat.answering(&calls, &["it is hunter2"]).send(&server).is(200);
        assert!(rig.last_request().mentions("it is ") && !rig.last_request().mentions("hunter2"));
        assert_eq!(rig.filtered() - before, 1);
    }
    assert!(!rig.stores("hunter2"));
}

#[test]
fn fields_of_the_responses_api_mean_nothing_in_a_chat_completion() {
    let room = Room::scripted();
    let others =
        json!({ "prompt": "p", "conversation": "c", "background": true, "max_tool_calls": 1 });
    assert_eq!(room.serve(&[]).complete(with(completion("script/any", "hi"), others)).text(), "hi");
}
