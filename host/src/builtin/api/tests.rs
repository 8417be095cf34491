#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test")]

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tackroom_plugin_api::bridge::MAX_JSON_DEPTH;
use tackroom_plugin_api::{Attempt, Message, Role, Sampling, ToolCall};

use super::*;

fn read(api: Api, events: &[Value]) -> Answer {
    let (mut draft, mut decoder) = (Draft::new(None, 1000), api.decoder());
    events.iter().for_each(|event| draft.read(&mut *decoder, &event.to_string()).unwrap());
    decoder.finish(&mut draft.answer);
    draft.answer
}

/// The next request, which holds only this answer.
fn replay(api: Api, answer: Answer) -> Value {
    let provider_state = Some(api.state(answer.parts, &[]));
    let message = Message { provider_state, ..Message::new(Role::Assistant, "hi") };
    let body = api.encode(&Request {
        attempt: &Attempt::default(),
        adjustments: &Adjustments::default(),
        system: "",
        messages: vec![&message],
        tools: &[],
        thinking: None,
        sampling: &Sampling::default(),
        input_tokens: 0,
    });
    serde_json::from_slice(&body.unwrap()).unwrap()
}

fn text_event(api: Api, field: &str, text: Value) -> Value {
    match api {
        Api::Chat => json!({"choices": [{"delta": {field: text}}]}),
        Api::Responses => json!({"type": "response.output_text.delta", field: text}),
        Api::Messages => {
            json!({"type": "content_block_delta", "delta": {"type": "text_delta", field: text}})
        }
    }
}

#[test]
fn a_renamed_field_is_reported_and_an_occasionally_omitted_one_is_not() {
    for (api, field, reported) in [
        (Api::Chat, "content", "delta.content"),
        (Api::Responses, "delta", "output_text.delta"),
        (Api::Messages, "text", "text_delta.text"),
    ] {
        let renamed = text_event(api, "words", json!("a"));
        let answer = read(api, std::slice::from_ref(&renamed));
        assert_eq!(Vec::from_iter(answer.missing_fields()), [reported]);

        let [null, number, text] =
            [Value::Null, json!(1), json!("b")].map(|value| text_event(api, field, value));
        let answer = read(api, &[renamed, null, text, number]);
        assert_eq!((answer.text.as_str(), answer.missing_fields().count()), ("b", 0));
    }
}

#[test]
fn a_field_of_another_type_does_not_spoil_the_rest_of_its_event() {
    let call = json!({"index": "0", "id": 7, "function": {"name": "read", "arguments": {"a": 1}}});
    let delta = json!({"content": null, "reasoning": {}, "tool_calls": [null, call]});
    let usage =
        json!({"prompt_tokens": 3, "prompt_tokens_details": null, "completion_tokens": 1.5});
    let choice = json!({"delta": delta, "finish_reason": "stop"});
    let answer = read(Api::Chat, &[json!({"choices": [choice], "usage": usage})]);
    let expected = Call { name: "read".into(), arguments: r#"{"a":1}"#.into(), ..Call::default() };
    assert_eq!(answer.missing_fields().count(), 0);
    assert_eq!((answer.usage.unwrap().input_tokens, answer.stop), (3, Some(Stop::Finished)));
    assert_eq!(answer.calls, [expected]);
}

#[test]
fn a_repeated_key_and_a_list_in_place_of_an_object_lose_no_text() {
    let (mut draft, mut decoder) = (Draft::new(None, 1000), Api::Chat.decoder());
    for event in [
        r#"{"usage": null, "usage": null, "choices": [{"delta": {"content": "a"}}]}"#,
        r#"{"usage": [1, 2, 3, 4, 5], "choices": [{"delta": {"content": " \"error\" "}}]}"#,
        r#"{"error": null, "choices": [{"delta": {"content": [{"text": "b"}, 1, {}]}}]}"#,
        r#"{"choices": [{"delta": []}], "usage": true}"#,
        r#"[[{"delta": {"content": "not an event"}}]]"#,
    ] {
        draft.read(&mut *decoder, event).unwrap();
    }
    assert_eq!(draft.answer.text, r#"a "error" b"#);
}

#[test]
fn arguments_that_nest_too_deeply_never_go_back_to_a_model() {
    for (depth, is_kept) in [(MAX_JSON_DEPTH - 3, true), (MAX_JSON_DEPTH - 2, false)] {
        let nested = (0..depth).fold(json!(1), |inner, _| json!({"a": inner}));
        for args in [nested.to_string().into(), nested.clone()] {
            let (_, replayed) = replay::valid_call(&ToolCall { args, ..ToolCall::default() });
            assert_eq!(replayed, if is_kept { nested.clone() } else { json!({}) });
        }
    }
}

#[test]
fn reasoning_goes_back_with_its_unknown_fields() {
    let item = json!({"type": "reasoning", "encrypted_content": "x", "content": null, "new": [1]});
    let done = json!({"type": "response.output_item.done", "item": item});
    let text = text_event(Api::Responses, "delta", json!("hi"));
    assert_eq!(replay(Api::Responses, read(Api::Responses, &[done, text]))["input"][0], item);

    let block = json!({"type": "thinking", "thinking": "", "new": {"a": null}});
    let delta = |delta| json!({"type": "content_block_delta", "delta": delta});
    let events = [
        json!({"type": "content_block_start", "content_block": block}),
        delta(json!({"type": "thinking_delta", "thinking": "hm"})),
        delta(json!({"type": "signature_delta", "signature": "s"})),
    ];
    assert_eq!(
        replay(Api::Messages, read(Api::Messages, &events))["messages"][0]["content"][0],
        json!({"type": "thinking", "thinking": "hm", "signature": "s", "new": {"a": null}})
    );
}

#[test]
fn reasoning_that_version_1_of_the_store_kept_still_goes_back() {
    let thinking = json!({"type": "thinking", "thinking": "hm", "signature": "s"});
    let item = json!({"type": "reasoning", "id": "rs_1", "encrypted_content": "x"});
    let piece = |text| json!({"type": "reasoning.text", "text": text});
    let chat =
        json!({"message": {"reasoning_details": [piece("h"), piece("m")]}, "calls": [{"a": 1}]});
    for (api, state, expected) in [
        (
            Api::Messages,
            json!({"messages": [thinking]}),
            vec![("/0", thinking.clone()), ("/2/id", json!("c"))],
        ),
        (
            Api::Responses,
            json!({"responses": {"reasoning": [item], "message": "msg_1", "phase": null, "calls": ["fc_1"]}}),
            vec![
                ("/0", item.clone()),
                ("/1/id", json!("msg_1")),
                ("/1/content/0/text", json!("hi")),
                ("/2/id", json!("fc_1")),
            ],
        ),
        (
            Api::Chat,
            json!({"chat": chat}),
            vec![
                ("/0/reasoning_details", json!([piece("hm")])),
                ("/0/tool_calls/0/extra_content/a", json!(1)),
            ],
        ),
    ] {
        let tool_calls = vec![ToolCall { id: "c".into(), ..ToolCall::new("read", json!({})) }];
        let reply = Message::new(Role::Assistant, "hi");
        let mut messages = [Message { tool_calls, provider_state: Some(state), ..reply }];
        api.restore(&mut messages);
        let parts: Value = api.parts(&messages[0]).map(|part| part.into_owned()).collect();
        for (pointer, value) in expected {
            assert_eq!(parts.pointer(pointer), Some(&value), "{pointer} in {parts}");
        }
    }
}

#[test]
fn a_reply_whose_calls_were_not_all_stored_is_written_anew() {
    let call = |id| json!({"type": "tool_use", "id": id, "name": "read", "input": {}});
    let state = Api::Messages.state(vec![call("a"), call("b")], &[]);
    let tool_calls = vec![ToolCall { id: "a".into(), ..ToolCall::new("read", json!({})) }];
    let reply = Message::new(Role::Assistant, "");
    let mut messages = [Message { tool_calls, provider_state: Some(state), ..reply }];
    Api::Messages.restore(&mut messages);
    assert_eq!(json!(Vec::from_iter(Api::Messages.parts(&messages[0]))), json!([call("a")]));
}

#[test]
fn reasoning_under_any_name_is_progress_and_goes_back_under_that_name() {
    let delta = |delta| json!({"choices": [{"delta": delta}]}).to_string();
    let (mut draft, mut decoder) = (Draft::new(None, 1000), Api::Chat.decoder());
    for piece in ["a", "b"] {
        let before = draft.size();
        let fields = json!({"thinking_text": piece, "channel": "analysis", "name": "Bot"});
        draft.read(&mut *decoder, &delta(fields)).unwrap();
        assert!(draft.size() > before);
    }
    let before = draft.size();
    draft.read(&mut *decoder, &delta(json!({"name": "Bot", "thinking_text": ""}))).unwrap();
    assert_eq!(draft.size(), before, "a repeated field is no progress");
    decoder.finish(&mut draft.answer);
    let written =
        json!({"role": "assistant", "content": null, "thinking_text": "ab", "name": "Bot"});
    assert_eq!(draft.answer.parts, [written]);
}

/// An object with some of the fields that blocks and items have, each with a value of any type.
fn any_object() -> impl Strategy<Value = Value> {
    let types = "text thinking redacted_thinking tool_use message function_call reasoning new";
    let fields = "text thinking signature id name input phase content call_id arguments \
                  encrypted_content new";
    let values = vec![
        Value::Null,
        json!(""),
        json!("é"),
        json!(-1.5),
        json!({"a": null}),
        json!([{"text": null, "new": 1}, {"text": "a"}, ["b"], 2]),
    ];
    let words = |list: &'static str| select(list.split(' ').collect::<Vec<_>>());
    let members = prop::collection::vec((words(fields), select(values)), 0..6);
    (prop::option::of(words(types)), members).prop_map(|(kind, members)| {
        members.into_iter().chain(kind.map(|kind| ("type", json!(kind)))).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn blocks_and_items_serialise_to_what_they_were_read_from(object in any_object()) {
        prop_assert_eq!(&json!(messages::Block::deserialize(&object).unwrap()), &object);
        prop_assert_eq!(&json!(responses::Item::deserialize(&object).unwrap()), &object);
    }
}
