//! The Responses API.

use super::*;
use crate::support::{Room, wait_until};

fn ask(client: &Client, input: impl Into<Value>, more: Value) -> Response {
    client.post(RESPONSES, with(json!({ "model": "acme/m", "input": input.into() }), more))
}

fn after(response: &Response) -> Value {
    json!({ "previous_response_id": response.is(200)["id"] })
}

#[track_caller]
fn text(response: &Response) -> String {
    response.is(200)["output"][0]["content"][0]["text"].as_str().unwrap().to_owned()
}

fn result(call: &Value, output: &str) -> Value {
    json!({ "type": "function_call_output", "call_id": call["call_id"], "output": output })
}

fn stream(client: &Client, request: Value) -> Vec<Value> {
    let (mut connection, request) = (client.connect(), with(request, json!({ "stream": true })));
    connection.call(&format!("POST {RESPONSES}"), &[], &request.to_string()).is(200);
    connection.events()
}

#[test]
fn the_latest_response_continues_its_session_and_an_earlier_one_branches() {
    let rig = Rig::new(Api::Chat, ["A.", "B.", "C.", "D."].map(Reply::text));
    let (server, other) = (rig.room.serve(&[]), rig.room.serve(&[]));
    let input =
        json!([{ "role": "developer", "content": "Rhyme." }, { "role": "user", "content": "one" }]);
    let first = ask(&server, input, json!({ "instructions": "Whisper." }));
    assert!(rig.last().mentions("Whisper."));

    let second = ask(&other, "two", after(&first));
    assert_eq!(session_of(&second), session_of(&first));
    assert!(rig.last().mentions("Rhyme.") && !rig.last().mentions("Whisper."));

    let branch = ask(&server, "three", after(&first));
    assert_ne!(session_of(&branch), session_of(&first));
    assert_eq!(rig.last().conversation(), ["user: one", "assistant: A.", "user: three"]);
    assert_eq!(text(&ask(&server, "four", after(&second))), "D.");
    assert_eq!(rig.last().conversation()[2..], ["user: two", "assistant: B.", "user: four"]);
    assert!(rig.last().mentions("Rhyme."));
}

#[test]
fn requests_that_go_on_from_one_response_at_once_never_see_each_other() {
    let rig = forecaster();
    let servers = [rig.room.serve(&[]), rig.room.serve(&[])];
    let first = ask(&servers[0], "root", json!({}));
    let mut connections = [0, 1, 0, 1, 0, 1].map(|which| servers[which].connect());
    for (number, connection) in connections.iter_mut().enumerate() {
        let request =
            with(json!({ "model": "acme/m", "input": number.to_string() }), after(&first));
        connection.send(&format!("POST {RESPONSES}"), &[], &request.to_string());
    }
    for (number, connection) in connections.iter_mut().enumerate() {
        assert_eq!(
            text(&connection.response()),
            format!("user: root|assistant: user: root|user: {number}")
        );
    }
}

#[test]
fn calls_are_answered_by_id_by_reference_or_whole_and_can_be_read_again() {
    let rig = forecaster();
    let (server, tools) = (rig.room.serve(&[]), json!({ "tools": [function("weather")] }));
    let prompt = json!({ "role": "user", "content": "Weather in Oslo and Rome" });
    for style in ["previous", "references", "whole"] {
        let first = ask(&server, json!([prompt]), tools.clone());
        let (body, mut more) = (first.is(200), tools.clone());
        let items = body["output"].as_array().unwrap();
        let reference = |item: &Value| json!({ "type": "item_reference", "id": item["id"] });
        let mut input = vec![prompt.clone()];
        match style {
            "previous" => (input, more) = (Vec::new(), with(more, after(&first))),
            "references" => input.extend(items.iter().map(reference)),
            _ => input.extend(items.iter().cloned()),
        }
        input.extend([result(&items[2], "warm"), result(&items[1], "cold")]);
        let second = ask(&server, input.clone(), more.clone());
        assert_eq!((text(&second), turn_of(&second)), ("cold, warm".to_owned(), turn_of(&first)));
        for sent in [body.clone(), second.is(200)] {
            let read = server.get(&format!("{RESPONSES}/{}", sent["id"].as_str().unwrap())).is(200);
            for field in ["id", "status", "output", "usage", "created_at"] {
                assert_eq!(read[field], sent[field], "{field}");
            }
        }

        input.push(json!({ "role": "user", "content": "And?" }));
        let again = text(&ask(&server, input, more));
        assert!(
            again.starts_with("user: Weather in Oslo and Rome|assistant: Looking.|call"),
            "{again}"
        );
        assert!(
            again.contains("result: cold") && again.ends_with("result: warm|user: And?"),
            "{again}"
        );
    }
}

#[test]
fn a_response_that_is_expired_unstored_or_anothers_does_not_exist() {
    let rig = forecaster();
    let server = rig.room.serve(&["--expire-after", "1"]);
    let [ann, bob] = ["ann", "bob"].map(|name| server.client(rig.room.token(name, "user", &[])));
    let is_gone = |client: &Client, response: &Response| {
        let body = response.is(200);
        ask(client, "more", after(response)).fails(400, "previous_response_not_found");
        client
            .get(&format!("{RESPONSES}/{}", body["id"].as_str().unwrap()))
            .fails(404, "response_not_found");
        let input =
            json!([{ "id": body["output"][0]["id"] }, { "role": "user", "content": "more" }]);
        ask(client, input, json!({})).fails(404, "response_not_found");
    };
    let (kept, unstored) =
        (ask(&ann, "one", json!({})), ask(&ann, "one", json!({ "store": false })));
    is_gone(&ann, &unstored);
    is_gone(&bob, &kept);
    let session = |response| format!("/api/sessions/{}", session_of(response));
    wait_until("the unstored one expires", || ann.get(&session(&unstored)).status == 404);
    ask(&ann, "two", after(&kept)).is(200);
    ann.delete(&session(&kept)).is(204);
    is_gone(&ann, &kept);

    let brief = rig.room.serve(&["--expire-after", "1", "--keep-responses", "1"]);
    let response = ask(&brief, "one", json!({}));
    wait_until("the stored one expires", || brief.get(&session(&response)).status == 404);
    is_gone(&brief, &response);
}

#[test]
fn a_stream_has_each_items_events_in_order_and_ends_with_the_response_or_its_failure() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let play = |steps: Value| {
        let request = json!({ "model": "script/any", "input": steps.to_string(), "tools": [function("weather")] });
        let events = stream(&server, request);
        assert!(events.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number));
        let kind = |event: &Value| event["type"].as_str().unwrap().replace("response.", "");
        (events.iter().map(kind).collect::<Vec<_>>().join(" "), events)
    };
    let (kinds, events) =
        play(json!([{ "reasoning": "Hm.", "text": "Looking." }, weather("Oslo")]));
    assert_eq!(
        kinds,
        "created in_progress output_item.added reasoning_summary_part.added \
         reasoning_summary_text.delta reasoning_summary_text.done reasoning_summary_part.done \
         output_item.done output_item.added content_part.added output_text.delta output_text.done \
         content_part.done output_item.done output_item.added function_call_arguments.delta \
         function_call_arguments.done output_item.done completed"
    );
    let done = events.iter().filter(|event| event["type"] == "response.output_item.done");
    assert_eq!(
        events.last().unwrap()["response"]["output"],
        Value::from_iter(done.map(|it| it["item"].clone()))
    );

    let (kinds, events) = play(json!([{ "text": "Half." }, { "error": "rate_limit" }]));
    assert!(kinds.ends_with("output_text.delta error failed"), "{kinds}");
    assert_eq!(events[events.len() - 2]["error"]["code"], "rate_limit");
}

#[test]
fn what_a_response_cannot_honour_is_refused_by_name() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let file = json!([{ "role": "user", "content": [{ "type": "input_file" }] }]);
    for (more, param) in [
        (json!({ "background": true }), "background"),
        (json!({ "conversation": "c" }), "conversation"),
        (json!({ "max_tool_calls": 1 }), "max_tool_calls"),
        (json!({ "text": { "format": { "type": "json_object" } } }), "text"),
        (json!({ "tools": [{ "type": "web_search" }] }), "tools[0].type"),
        (json!({ "input": [{ "type": "computer_call" }] }), "input[0].type"),
        (json!({ "input": file }), "input[0].content[0].type"),
    ] {
        let response = ask(&server, "hi", more);
        response.fails(400, "unsupported_parameter");
        assert_eq!(response.is(400)["error"]["param"], param);
    }
    assert!(
        ask(&server, json!([]), json!({})).fails(400, "invalid_request").contains("must end with")
    );
}

#[test]
fn whatever_comes_with_results_reaches_the_model() {
    let rig = forecaster();
    let (server, tools) = (rig.room.serve(&[]), json!({ "tools": [function("weather")] }));
    let own_call = json!({ "type": "function_call", "call_id": "own", "name": "weather" });
    for extra in [
        vec![json!({ "role": "user", "content": "Extra." })],
        vec![json!({ "role": "developer", "content": "Extra." })],
        vec![own_call.clone(), result(&own_call, "Extra.")],
    ] {
        let first = ask(&server, "Weather in Oslo", tools.clone());
        let input = [extra, vec![result(&first.is(200)["output"][1], "cold")]].concat();
        let second = ask(&server, input, with(tools.clone(), after(&first)));
        assert_eq!(session_of(&second), session_of(&first));
        assert!(rig.last().mentions("Extra.") && rig.last().mentions("cold"));
    }
}

#[test]
fn a_client_may_name_the_response_before_its_prompt_in_every_round() {
    let rig = forecaster();
    let server = rig.room.serve(&[]);
    let root = ask(&server, "root", json!({}));
    let more = with(json!({ "tools": [function("weather")] }), after(&root));
    for (prompt, is_same_turn) in [("Weather in Oslo", true), ("Edited", false)] {
        let first = ask(&server, "Weather in Oslo", more.clone());
        let call = &first.is(200)["output"][1];
        let input = json!([{ "role": "user", "content": prompt }, call, result(call, "cold")]);
        let second = ask(&server, input, more.clone());
        assert_eq!(turn_of(&second) == turn_of(&first), is_same_turn);
        let said = rig.last().conversation();
        assert_eq!([&said[0], &said[2]], ["user: root", &format!("user: {prompt}")]);
    }
}

#[test]
fn an_instruction_that_comes_again_is_kept_once_and_last() {
    let rig = forecaster();
    let (server, mut previous) = (rig.room.serve(&[]), json!({}));
    for instruction in ["Never rhyme.", "rhyme.", "Whisper.", "rhyme."] {
        let developer = json!({ "role": "developer", "content": instruction });
        let input = json!([developer, { "role": "user", "content": "Go" }]);
        previous = after(&ask(&server, input, previous));
    }
    assert!(rig.last().body.to_string().contains(r"Never rhyme.\n\nWhisper.\n\nrhyme."));
}
