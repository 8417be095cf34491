//! The OpenAI-compatible API.

use std::process::Command;

use tackroom::api::Media;

use crate::builtin::{Rig, read};
use crate::support::http::TOKEN;
use crate::support::model::{Api, Reply};
use crate::support::server::{COMPLETIONS, completion, with};
use crate::support::{Room, Running, Value, checkout, json, wait_until};

fn content(chunks: &[Value]) -> String {
    chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect()
}

#[test]
#[ignore = "needs scripts/install-python-tools"]
fn the_official_python_client_works_and_retries_only_what_had_no_side_effect() {
    let room = Room::scripted();
    let agents = json!({ "defaults": { "model": "script/any" } });
    room.configure(json!({ "agents": agents, "tools": { "approval": "allow" } }));
    let server = room.serve(&[]);
    let mut python = Command::new(checkout().join(".tools/python/bin/python"));
    python.arg(checkout().join("tests/clients/official_openai.py")).env_clear();
    python.env("OPENAI_BASE_URL", format!("http://{}/v1", server.address));
    python.env("OPENAI_API_KEY", TOKEN);
    Running::start(python).wait().ok();
    server.counts(r#"tackroom_tool_calls_total{tool="write",outcome="ok"} 2"#);
    server.counts(r#"tackroom_turns_total{harness="script",outcome="overloaded"} 2"#);
    server.counts(r#"tackroom_turns_total{harness="script",outcome="rate_limit"} 3"#);
}

#[test]
fn the_wait_that_a_provider_asks_for_reaches_every_client() {
    let limited = Reply::status(429).header("retry-after-ms", "3600001");
    let script = [read("a.txt"), limited.clone(), limited.clone(), limited, Reply::status(401)];
    let rig = Rig::new(Api::Chat, script);
    assert_eq!(rig.say("hi").json()["error"]["retryAfterMs"], 3_600_001);

    let server = rig.room.serve(&[]);
    let response = server.say("acme", "hi");
    assert_eq!(response.header("retry-after"), Some("3601"));
    assert_eq!(response.is(429)["error"]["retryAfterMs"], 3_600_001);
    assert_eq!(server.result(&server.start("acme", "t", "hi"))["error"]["retryAfterMs"], 3_600_001);

    let response = server.say("acme", "hi");
    assert_eq!(response.header("retry-after"), None);
    assert_eq!(response.is(502)["error"].get("retryAfterMs"), None);
}

#[test]
fn messages_images_and_sampling_reach_the_model_and_usage_comes_back() {
    let rig = Rig::new(Api::Chat, [Reply::text("seen").usage(30, 10, 4).out_of_tokens()]);
    let image = Media::new("image/png", *b"\x89PNG\r\n\x1a\nmade up").to_data_url();
    let server = rig.room.serve(&[]);
    let response = server.complete(json!({
        "model": "tackroom/main", "temperature": 0.25, "stop": "END", "n": 1, "tools": [],
        "user": "someone", "logprobs": null,
        "messages": [
            { "role": "developer", "content": "Rhyme." },
            { "role": "user", "content": "first" },
            { "role": "assistant", "content": [{ "type": "text", "text": "second" }] },
            { "role": "user", "content": [
                { "type": "text", "text": "third" },
                { "type": "image_url", "image_url": { "url": image } },
            ] },
        ],
    }));
    let body = response.is(200);
    assert_eq!(response.text(), "seen");
    assert_eq!(body["choices"][0]["finish_reason"], "length");
    assert_eq!(body["usage"]["total_tokens"], 34);
    assert_eq!(body["usage"]["prompt_tokens_details"]["cached_tokens"], 10);
    let sent = &rig.server.requests()[0];
    for part in ["Be brief.", "Rhyme.", "0.25", "END", &image] {
        assert!(sent.mentions(part), "{part}");
    }
    let said = sent.conversation().join("|");
    assert!(said.contains("user: first|assistant: second|user: third"), "{said}");
}

#[test]
fn with_the_session_header_the_stored_session_is_the_history() {
    let room = Room::new().with_probe();
    let server = room.serve(&[]);
    let ask = |earlier: &str, prompt: &str| {
        let messages =
            json!([{ "role": "user", "content": earlier }, { "role": "user", "content": prompt }]);
        let request = json!({ "model": "probe/any", "messages": messages }).to_string();
        server.connect().call(COMPLETIONS, &["x-tackroom-session: café 1"], &request).text()
    };
    ask("kept, as the key is new", "hello");
    assert_eq!(
        ask("ignored", "remember x"),
        r#"[null,["kept, as the key is new","hello","hello"]]"#
    );
    assert_eq!(
        server.get("/api/sessions/caf%C3%A9%201").is(200)["session"]["expires"],
        Value::Null
    );
}

#[test]
fn a_stateless_turn_and_its_native_thread_expire_but_not_while_it_runs() {
    let room = Room::scripted().with_probe();
    let server = room.serve(&["--expire-after", "1"]);
    server.say_in("kept", "hi").is(200);
    let mut running = server.stream(completion("probe/any", "await go"));
    let response = server.say("probe", "remember thread");
    let key = response.header("x-tackroom-session").unwrap();
    let reset = json!({ "reset": ["probe", key, "thread", true] });
    wait_until("the thread is deleted", || room.journal().contains(&reset));
    server.get(&format!("/api/sessions/{key}")).fails(404, "session_not_found");
    let count = || server.get("/api/sessions").is(200)["sessions"].as_array().unwrap().len();
    assert_eq!(count(), 2);
    room.write("go", "");
    assert_eq!(content(&running.events()), "waiting, released");
    wait_until("only the named session is left", || count() == 1);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let user = |part| json!({ "messages": [{ "role": "user", "content": [part] }] });
    for (more, param) in [
        (json!({ "n": 2 }), "n"),
        (json!({ "tools": [{ "type": "custom" }] }), "tools[0].type"),
        (json!({ "functions": [{ "name": "a" }] }), "functions"),
        (json!({ "response_format": { "type": "json_object" } }), "response_format"),
        (json!({ "logprobs": true }), "logprobs"),
        (json!({ "modalities": ["text", "audio"] }), "modalities"),
        (json!({ "messages": [{ "role": "function", "content": "x" }] }), "messages[0].role"),
        (user(json!({ "type": "input_audio" })), "messages[0].content[0].type"),
        (
            user(
                json!({ "type": "image_url", "image_url": { "url": format!("http://{}/a.png", server.address) } }),
            ),
            "messages[0].content[0].image_url.url",
        ),
    ] {
        let response = server.complete(with(completion("script/any", "hi"), more));
        assert!(response.fails(400, "unsupported_parameter").contains(param));
        assert_eq!(response.is(400)["error"]["param"], param);
    }
}

#[test]
fn bad_input_gets_a_4xx_that_names_the_cause_and_stores_nothing() {
    let room = Room::scripted();
    let server = room.serve(&["--max-body", "1"]);
    let raw = |body: &str| server.connect().call(COMPLETIONS, &[], body);
    assert!(raw("{\"model\": ").fails(400, "invalid_json").contains("line 1"));
    assert!(raw(&"[".repeat(100_000)).fails(400, "invalid_json").contains("nesting"));
    assert!(
        raw(&format!("[{}0]", "0,".repeat(300_000))).fails(400, "invalid_json").contains("values")
    );
    assert!(raw("{}").fails(400, "invalid_request").contains("model"));
    assert!(raw(&"x".repeat(8 << 20)).fails(413, "body_too_large").contains("1 MiB"));
    let wrong = |more| server.complete(with(completion("script/any", "hi"), more));
    assert!(
        wrong(json!({ "temperature": "hot" }))
            .fails(400, "invalid_request")
            .contains("temperature")
    );
    assert!(
        wrong(json!({ "messages": [] })).fails(400, "invalid_request").contains("user message")
    );
    assert!(server.say("script", " ").fails(400, "invalid_request").contains("empty"));
    for stream in [false, true] {
        let named = |model| wrong(json!({ "model": model, "stream": stream }));
        assert!(named("nobody/m").fails(404, "unknown_provider").contains("nobody"));
        assert!(named("tackroom/nobody").fails(404, "unknown_agent").contains("nobody"));
    }
    for key in ["", "../../x", "a\tb", &"k".repeat(257)] {
        server.say_in(key, "hi").fails(400, "invalid_session");
    }
    server.get("/v1/embeddings").fails(404, "not_found");
    server.get("/v1/chat/completions").fails(405, "method_not_allowed");
    assert_eq!(server.get("/api/sessions").is(200)["sessions"], json!([]));
    assert_eq!(raw(&format!("\u{feff}{}", completion("script/any", "hi"))).text(), "hi");
}

#[test]
fn a_failure_has_its_real_code_and_is_retryable_only_without_side_effects() {
    let room = Room::scripted();
    room.write("a", "alpha");
    let server = room.serve(&[]);
    let (limit, read) = (
        json!({ "error": "rate_limit" }),
        json!({ "tool": "read", "args": { "path": "a" }, "quiet": true }),
    );
    for (steps, retry) in [(json!([limit]), "true"), (json!([read, limit]), "false")] {
        let response = server.say("script", steps);
        assert!(response.fails(429, "rate_limit").contains("the script ends"));
        assert_eq!(response.header("x-should-retry"), Some(retry));
    }
    let chunks = server.stream(completion("script/any", json!([read, limit]))).events();
    assert_eq!(chunks.last().unwrap()["error"]["code"], "rate_limit");
}

#[test]
fn a_stream_goes_on_after_a_supersede_only_if_the_new_text_continues_the_old() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let again = |text| {
        let steps =
            json!([{ "text": "Hello, w" }, { "event": { "type": "supersede" } }, { "text": text }]);
        server.stream(completion("script/any", steps)).events()
    };
    let chunks = again("Hello, world");
    assert_eq!(
        (content(&chunks).as_str(), chunks.last().unwrap()),
        ("Hello, world", &json!("[DONE]"))
    );
    for text in ["Goodbye", "Hello"] {
        assert_eq!(again(text).last().unwrap()["error"]["code"], "reply_superseded");
    }
    assert_eq!(content(&server.stream(completion("script/any", "NO_REPLY")).events()), "");
}

#[test]
fn a_client_that_disconnects_cancels_its_turn() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let request = completion("script/any", json!([{ "text": "Wait." }, { "sleepMs": 600_000 }]));
    let (stream, mut whole) = (server.stream(request.clone()), server.connect());
    whole.send(COMPLETIONS, &["x-tackroom-session: s"], &request.to_string());
    wait_until("the turn is stored", || server.get("/api/sessions/s").status == 200);
    drop((stream, whole));
    server.counts(r#"tackroom_turns_total{harness="script",outcome="cancelled"} 2"#);
    assert_eq!(server.say_in("s", "next").text(), "next");
}
