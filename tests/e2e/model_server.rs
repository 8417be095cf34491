//! The scripted model server itself. A rule that never fires would let every other test pass.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tackroom::api::Media;

use crate::support::http::Connection;
use crate::support::model::{Api, Gate, ModelServer, Reply, Rule, Vendor};
use crate::support::server::with;
use crate::support::{Value, json, wait_until};

/// Sends a request, with the fields that every request needs. A refusal gives its status and body.
fn open(server: &ModelServer, api: Api, fields: Value) -> Result<Connection, (u16, Value)> {
    let (path, usual) = match api {
        Api::Chat => ("chat/completions", json!({"messages": [user("Hi")]})),
        Api::Responses => ("responses", json!({"input": [user("Hi")], "store": false})),
        Api::Messages => ("messages", json!({"messages": [user("Hi")], "max_tokens": 2000})),
    };
    let body = with(with(json!({"model": "m", "stream": true}), usual), fields);
    let mut connection = Connection::open(&server.url()["http://".len()..]);
    let request = format!("POST {}/{path}", &server.base_url()[server.url().len()..]);
    let beta = "anthropic-beta: thinking-binding-controls-2026-08-01";
    let response =
        connection.call(&request, &["anthropic-version: 2023-06-01", beta], &body.to_string());
    match response.status {
        200 => Ok(connection),
        status => Err((status, serde_json::from_str(&response.body).unwrap())),
    }
}

#[track_caller]
fn events(server: &ModelServer, api: Api, fields: Value) -> Vec<Value> {
    let mut connection = open(server, api, fields).unwrap();
    std::iter::from_fn(|| Some(connection.event()?.1)).collect()
}

/// The rule that a request breaks, if any.
fn broken(server: &ModelServer, api: Api, fields: Value) -> Option<Rule> {
    server.add([Reply::text("ok")]);
    open(server, api, fields).err()?;
    let rule = server.refusals().pop().unwrap();
    server.expect(rule);
    Some(rule)
}

fn user(content: impl Into<Value>) -> Value {
    json!({"role": "user", "content": content.into()})
}

fn assistant(content: impl Into<Value>) -> Value {
    json!({"role": "assistant", "content": content.into()})
}

/// The values at `pointer` in the events that have one.
fn all(events: &[Value], pointer: &str) -> Vec<Value> {
    events.iter().filter_map(|event| event.pointer(pointer).cloned()).collect()
}

#[test]
fn a_refused_request_takes_no_reply_and_fails_a_test_that_did_not_expect_it() {
    let server = ModelServer::start([Reply::text("first")]).expecting(Rule::Window);
    let (status, body) = open(&server, Api::Messages, json!({"colour": 1})).err().unwrap();
    assert_eq!((status, &body["error"]["type"]), (400, &json!("invalid_request_error")));
    assert_eq!(all(&events(&server, Api::Messages, json!({})), "/delta/text"), ["first"]);
    assert_eq!([server.requests().len(), server.received().len()], [1, 2]);
    assert!(catch_unwind(AssertUnwindSafe(|| drop(server))).is_err());

    let server = ModelServer::start([]).unchecked();
    assert_eq!(broken(&server, Api::Messages, json!({"colour": 1})), None);
}

#[test]
fn messages_has_anthropics_rules() {
    let call =
        |id: &str| assistant(json!([{"type": "tool_use", "id": id, "name": "t", "input": {}}]));
    let result = |id: &str| json!({"type": "tool_result", "tool_use_id": id});
    let says = |messages: Value| json!({"messages": messages});
    let round = |id| [call(id), user([result(id)])];
    let marked = json!({"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}});
    let images = |count: usize, mime: &str, height: u32, padding: usize| {
        let head = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01";
        let png = Media::new(mime, [head, &height.to_be_bytes()[..], &vec![0; padding]].concat());
        let source = json!({"type": "base64", "media_type": mime, "data": png.to_base64()});
        says(json!([user(vec![json!({"type": "image", "source": source}); count])]))
    };
    let tool = |name: &str, items: Value| {
        let schema = json!({"type": "object", "properties": {"a": {"items": items}}});
        json!({"tools": [{"name": name, "input_schema": schema}]})
    };
    let budget = |tokens: u64| json!({"thinking": {"type": "enabled", "budget_tokens": tokens}});
    let on = |model: &str, fields| with(json!({"model": model}), fields);
    let xhigh = json!({"output_config": {"effort": "xhigh"}});
    let thinking = |kind: &str| json!({"thinking": {"type": kind}});
    for (fields, rule) in [
        (says(json!(round("a"))), None),
        (says(json!([call("a"), user("Hi")])), Some(Rule::Pairing)),
        (says(json!([call("a"), user([marked.clone(), result("a")])])), Some(Rule::Pairing)),
        (says(json!([user([result("a")])])), Some(Rule::Pairing)),
        (says(json!(round("a.b"))), Some(Rule::Id)),
        (says(json!([round("a"), round("a")].concat())), Some(Rule::Id)),
        (says(json!([user(" ")])), Some(Rule::Content)),
        (says(json!([user(vec![marked.clone(); 4])])), None),
        (says(json!([user(vec![marked.clone(); 5])])), Some(Rule::CacheMarks)),
        (images(20, "image/png", 8000, 0), None),
        (images(1, "image/png", 8001, 0), Some(Rule::Image)),
        (images(21, "image/png", 2000, 0), None),
        (images(21, "image/png", 2001, 0), Some(Rule::Image)),
        (images(1, "image/jpeg", 1, 0), Some(Rule::Image)),
        (images(1, "image/png", 1, 4 << 20), Some(Rule::Image)),
        (tool("t", json!({})), None),
        (tool("a.b", json!({})), Some(Rule::Name)),
        (tool("t", json!([{}])), Some(Rule::Schema)),
        (json!({"max_tokens": null}), Some(Rule::Setting)),
        (on("claude-haiku-4-5", budget(1024)), None),
        (budget(1023), Some(Rule::Setting)),
        (budget(2000), Some(Rule::Setting)),
        (on("claude-opus-4-7", budget(1024)), Some(Rule::Setting)),
        (on("claude-haiku-4-5-20251001", thinking("adaptive")), Some(Rule::Setting)),
        (on("claude-opus-5-5", thinking("disabled")), Some(Rule::Setting)),
        (on("claude-opus-4-7", xhigh.clone()), None),
        (on("claude-opus-4-6", xhigh), Some(Rule::Setting)),
    ] {
        let found = broken(&ModelServer::start([]), Api::Messages, fields.clone());
        assert_eq!(found, rule, "{:.300}", fields.to_string());
    }
}

#[test]
fn signed_thinking_must_come_back_unchanged_in_its_place_and_on_new_models_after_the_same_prefix() {
    for (model, binding) in [("claude-opus-4-6", None), ("claude-opus-5-5", Some(Rule::Binding))] {
        let server =
            ModelServer::start([Reply::text("A").reasoning("x").and_thinking("y").and_text("B")]);
        let usual =
            json!({"model": model, "thinking": {"type": "adaptive", "display": "summarized"}});
        let signatures = all(&events(&server, Api::Messages, usual.clone()), "/delta/signature");
        let thought = |at: usize, text: &str| json!({"type": "thinking", "thinking": text, "signature": signatures[at]});
        let [a, b] = ["A", "B"].map(|text| json!({"type": "text", "text": text}));
        let (x, y) = (thought(0, "x"), thought(1, "y"));
        let replay = |blocks: Value, more: Value| {
            let messages = json!({"messages": [user("Hi"), assistant(blocks), user("More")]});
            broken(&server, Api::Messages, with(with(usual.clone(), messages), more))
        };
        let (whole, other) = (json!([x, a, y, b]), json!({"system": "Other."}));
        assert_eq!(replay(whole.clone(), json!({})), None);
        assert_eq!(replay(json!([a, b]), other.clone()), None);
        assert_eq!(replay(json!([x, y, a, b]), json!({})), Some(Rule::Reasoning));
        assert_eq!(replay(json!([x, a, b]), json!({})), Some(Rule::Reasoning));
        assert_eq!(replay(json!([thought(0, "z"), a, y, b]), json!({})), Some(Rule::Signature));
        assert_eq!(replay(whole.clone(), other.clone()), binding);
        let drops = json!({"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}});
        assert_eq!(replay(whole.clone(), with(other, json!({"thinking": drops}))), None);
        server.rotate_key();
        assert_eq!(replay(whole, json!({})), Some(Rule::Signature));

        let server = ModelServer::start([Reply::text("A")]);
        let unasked =
            all(&events(&server, Api::Messages, json!({"model": model})), "/delta/signature");
        assert_eq!(unasked.len(), usize::from(binding.is_some()));
    }
}

#[test]
fn responses_links_reasoning_to_the_item_after_it() {
    let reply = Reply::text("A").with_phase("commentary").reasoning("x").and_call("t", json!({}));
    let server = ModelServer::start([reply]);
    let output =
        events(&server, Api::Responses, json!({})).pop().unwrap()["response"]["output"].take();
    let [thought, text, call] = [0, 1, 2].map(|at| output[at].clone());
    assert_eq!(text["phase"], "commentary");
    let result = json!({"type": "function_call_output", "call_id": call["call_id"], "output": ""});
    let changed = |fields| with(thought.clone(), fields);
    for (input, rule) in [
        (json!([thought, text, call, result]), None),
        (json!([thought, text, call]), Some(Rule::Pairing)),
        (json!([result]), Some(Rule::Pairing)),
        (json!([thought, user("Hi")]), Some(Rule::Reasoning)),
        (json!([text, user("Hi")]), Some(Rule::Reasoning)),
        (json!([changed(json!({"encrypted_content": "AAAA"})), text]), Some(Rule::Signature)),
        (json!([changed(json!({"encrypted_content": null})), text]), Some(Rule::Id)),
        (json!([with(call.clone(), json!({"call_id": "c".repeat(65)}))]), Some(Rule::Id)),
    ] {
        assert_eq!(broken(&server, Api::Responses, json!({"input": input})), rule, "{input}");
    }
}

#[test]
fn chat_has_the_rules_of_the_api_and_of_the_chosen_vendor() {
    use Vendor::*;
    let round = |id: &str, name: &str, arguments: &str, after: &[Value]| {
        let call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
        let result = json!({"role": "tool", "tool_call_id": id, "content": "ok"});
        let round = [user("Hi"), json!({"role": "assistant", "tool_calls": [call]}), result];
        json!({"messages": ([&round, after].concat()), "tools": [{"type": "function", "function": {"name": "t"}}]})
    };
    let good = || round("abcdefghi", "t", "{ }", &[]);
    let interrupted = || round("abcdefghi", "t", "{}", &[user("Stop")]);
    let stray = json!({"role": "tool", "tool_call_id": "other", "content": "ok"});
    let carrying =
        |fields| json!({"messages": [user("Hi"), with(assistant("A"), fields), user("B")]});
    let unsigned = json!({"reasoning_details": [{"type": "reasoning.text", "text": "x"}]});
    for (vendor, fields, rule) in [
        (Generic, interrupted(), None),
        (Generic, round("a", "t", "{}", &[stray]), Some(Rule::Pairing)),
        (Generic, round(&"a".repeat(41), "t", "{}", &[]), Some(Rule::Id)),
        (Generic, round("a", "t.u", "{}", &[]), Some(Rule::Name)),
        (Generic, round("a", "t", "{", &[]), Some(Rule::Arguments)),
        (Generic, with(good(), json!({"model": "gpt-5.6"})), Some(Rule::Setting)),
        (Generic, with(good(), json!({"model": "gpt-6", "reasoning_effort": "none"})), None),
        (OpenAi, json!({"model": "gpt-5", "max_tokens": 9}), Some(Rule::Setting)),
        (Azure, json!({}), Some(Rule::Key)),
        (DeepSeek, good(), Some(Rule::Reasoning)),
        (DeepSeek, with(good(), carrying(json!({"reasoning_content": ""}))), None),
        (OpenRouter, carrying(unsigned), Some(Rule::Signature)),
        (Mistral, good(), None),
        (Mistral, round("call_0001", "t", "{}", &[]), Some(Rule::Id)),
        (Mistral, interrupted(), Some(Rule::Roles)),
        (Mistral, json!({"seed": 1}), Some(Rule::UnknownField)),
        (Mistral, carrying(json!({"reasoning_content": "x"})), Some(Rule::UnknownField)),
        (Groq, carrying(json!({"reasoning_content": "x"})), Some(Rule::UnknownField)),
        (Gemini, good(), Some(Rule::Reasoning)),
        (Gemini, interrupted(), None),
        (StrictTemplate, good(), None),
        (StrictTemplate, interrupted(), Some(Rule::Roles)),
        (StrictTemplate, json!({"messages": [user("A"), user("B")]}), Some(Rule::Roles)),
    ] {
        let server = ModelServer::start([]).as_vendor(vendor);
        assert_eq!(broken(&server, Api::Chat, fields.clone()), rule, "{vendor:?}: {fields}");
    }
}

#[test]
fn a_test_can_limit_the_key_the_window_and_the_kinds_of_input() {
    let server = || ModelServer::start([]);
    let url = Media::new("image/png", *b"\x89PNG\r\n\x1a\nmade up").to_data_url();
    let image =
        json!({"messages": [user([json!({"type": "image_url", "image_url": {"url": url}})])]});
    assert_eq!(broken(&server().with_window(1100, "Long."), Api::Chat, image.clone()), None);
    assert_eq!(
        broken(&server().with_window(900, "Long."), Api::Chat, image.clone()),
        Some(Rule::Window)
    );
    assert_eq!(broken(&server().text_only(), Api::Chat, image), Some(Rule::Image));
    let gemini = server().as_vendor(Vendor::Gemini).with_key("other").expecting(Rule::Key);
    let (status, body) = open(&gemini, Api::Chat, json!({})).err().unwrap();
    assert_eq!((status, &body[0]["error"]["status"]), (400, &json!("INVALID_ARGUMENT")));
}

#[test]
fn hidden_reasoning_holds_the_stream_until_it_is_released() {
    for api in Api::ALL {
        let gate = Gate::default();
        let server =
            ModelServer::start([Reply::default().and_hidden_thinking(&gate).and_text("Late.")]);
        let mut connection = open(&server, api, json!({})).unwrap();
        wait_until("pings flow", || gate.pings() > 2);
        gate.release();
        let events: Vec<_> = std::iter::from_fn(|| Some(connection.event()?.1)).collect();
        assert!(json!(events).to_string().contains("Late."));
    }
}

#[test]
fn a_request_begins_with_another_whatever_its_cache_marks() {
    let server = ModelServer::answering(|_| Reply::text("ok"));
    let marked = json!({"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}});
    for fields in [
        json!({"messages": [user([marked])]}),
        json!({"messages": [user("Hi"), assistant("ok"), user("More")]}),
        json!({"messages": [user("Ho"), assistant("ok"), user("More")]}),
        json!({"system": "Other."}),
    ] {
        events(&server, Api::Messages, fields);
    }
    let sent = server.requests();
    let begins: Vec<_> = sent.iter().map(|request| request.begins_with(&sent[0])).collect();
    assert_eq!(begins, [true, true, false, false]);
    assert!(!sent[0].begins_with(&sent[1]));
}
