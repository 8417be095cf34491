//! The requests of the built-in runtime, checked against the types in the vendors' official SDKs.

use std::process::Command;

use tackroom::api::Media;

use crate::builtin::images::png;
use crate::builtin::read;
use crate::support::model::{Api, ModelServer, Reply, Request, Rule, Vendor};
use crate::support::server::{completion, with};
use crate::support::{Room, Running, Value, checkout, json};

/// What the SDK finds wrong with each request, or null.
fn problems(requests: &[Value]) -> Vec<Value> {
    let mut python = Command::new(checkout().join(".tools/python/bin/python"));
    python.arg(checkout().join("tests/clients/check_requests.py")).env_clear();
    let found = Running::start(python).feed(json!(requests).to_string()).wait().ok().json();
    serde_json::from_value(found).unwrap()
}

/// Plays one session on a ready provider, and checks each request that it sent.
fn check_story(provider: &str, vendor: Vendor, api: Api, models: [&str; 2]) {
    let server = ModelServer::start([]).as_vendor(vendor);
    let [first, second] = models.map(|model| format!("{provider}/{model}"));
    let room = Room::new();
    room.configure(json!({
        "models": {"providers": {provider: server.provider(api)}},
        "agents": {"defaults": {"model": first, "instructions": "Be brief."}},
    }));
    room.write("p.png", png(4, 4));
    room.write("a.txt", "alpha");
    let say = |options: &[&str], script: &[Reply]| {
        server.add(script.iter().cloned());
        room.tackroom(&[&["run", "Go on.", "--json", "--session", "s"], options].concat())
    };
    let done = || Reply::text("Done.").reasoning("Enough.");

    let calls = Reply::text("Looking.")
        .reasoning("Hm.")
        .and_call("read", json!({"path": "p.png"}))
        .and_call("read", json!({"path": "missing"}));
    let again = Reply::default().and_redacted_thinking().and_call("read", json!({"path": "a.txt"}));
    say(&["--image", "p.png"], &[calls, again, done()]).ok();
    say(&[], &[Reply::vendor_error(401, "Incorrect API key provided.")]).fails_with("auth");
    for level in ["off", "minimal", "medium", "xhigh"] {
        say(&["--thinking", level], &[done()]).ok();
    }
    say(&["--model", &second], &[read("a.txt"), done()]).ok();
    say(&["--model", &second, "--thinking", "high"], &[done()]).ok();

    assert_eq!(server.refusals(), []);

    // Sampling is advice. A model may refuse it, and the request is then sent without it.
    server.expect(Rule::Setting);
    let host = room.serve(&[]);
    let url = Media::new("image/png", png(4, 4)).to_data_url();
    let content = json!([{"type": "image_url", "image_url": {"url": url}}]);
    let sampling = json!({
        "temperature": 0.5, "top_p": 0.9, "seed": 7, "stop": ["END"], "max_tokens": 2000,
        "frequency_penalty": 0.1, "presence_penalty": 0.1,
        "messages": [{"role": "user", "content": content}],
    });
    for model in [&first, &second] {
        server.add([done()]);
        host.complete(with(completion(model, ""), sampling.clone())).is(200);
    }

    let describe = |request: Request| {
        let beta = request.headers.contains_key("anthropic-beta");
        json!({"provider": provider, "api": request.api.name(), "beta": beta, "body": request.body})
    };
    let requests: Vec<_> = server.received().into_iter().map(describe).collect();
    assert!(requests.len() >= 13, "{}", requests.len());
    let found = problems(&requests).into_iter().enumerate().filter(|(_, it)| !it.is_null());
    let found: Vec<_> = found.map(|(at, problem)| format!("request {at}: {problem}")).collect();
    assert!(found.is_empty(), "{found:#?}");
}

macro_rules! stories {
    ($($name:ident: $provider:literal, $vendor:ident, $api:ident, $models:expr;)+) => {$(
        #[test]
        #[ignore = "needs scripts/install-python-tools"]
        fn $name() {
            check_story($provider, Vendor::$vendor, Api::$api, $models);
        }
    )+};
}

mod a_whole_session_fits_the_sdk_of {
    use super::*;

    stories! {
        anthropic: "anthropic", Generic, Messages, ["claude-opus-5-5", "claude-haiku-4-5"];
        openai: "openai", OpenAi, Responses, ["gpt-5.6-sol", "gpt-4.1"];
        openai_on_chat: "openai", OpenAi, Chat, ["gpt-5.4", "gpt-4.1"];
        azure: "azure", Azure, Responses, ["gpt-5.6-sol", "gpt-4.1"];
        openrouter: "openrouter", OpenRouter, Chat, ["anthropic/claude-sonnet-5.5", "openai/gpt-5.6-sol"];
        mistral: "mistral", Mistral, Chat, ["mistral-medium-latest", "mistral-large-latest"];
        groq: "groq", Groq, Chat, ["openai/gpt-oss-120b", "unlisted"];
        deepseek: "deepseek", DeepSeek, Chat, ["deepseek-flash", "deepseek-v4-pro"];
        gemini: "gemini", Gemini, Chat, ["gemini-2.5-flash", "gemini-3.5-flash"];
        xai: "xai", Xai, Chat, ["grok-4.3", "grok-4.7"];
    }
}

#[test]
#[ignore = "needs scripts/install-python-tools"]
fn the_checker_refuses_unknown_missing_and_mistyped_fields_at_any_depth() {
    let (mut requests, mut expected) = (Vec::new(), Vec::new());
    for (provider, api) in [
        ("anthropic", Api::Messages),
        ("openai", Api::Responses),
        ("openai", Api::Chat),
        ("mistral", Api::Chat),
        ("groq", Api::Chat),
        ("openrouter", Api::Chat),
    ] {
        let (list, kind, limit) = match api {
            Api::Responses => ("input", "input_text", "max_output_tokens"),
            _ => ("messages", "text", "max_tokens"),
        };
        let part = json!({"type": kind, "text": "Hi"});
        let says = |part| json!({list: [{"role": "user", "content": [part]}]});
        let good = with(json!({"model": "m", "stream": true, limit: 99}), says(part.clone()));
        let at = format!("{list}.0.content.0");
        for (change, problem) in [
            (json!({}), None),
            (json!({"colour": 1}), Some("colour is unknown".to_owned())),
            (json!({limit: "99"}), Some(format!("{limit} is not"))),
            (json!({"service_tier": "best"}), Some("service_tier ".to_owned())),
            (says(with(part.clone(), json!({"x": 1}))), Some(format!("{at}.x is unknown"))),
            (says(with(part.clone(), json!({"text": 1}))), Some(format!("{at}.text is not"))),
            (says(json!({"type": kind})), Some(format!("{at}.text is missing"))),
        ] {
            let body = with(good.clone(), change);
            requests.push(
                json!({"provider": provider, "api": api.name(), "beta": false, "body": body}),
            );
            expected.push(problem);
        }
    }
    let found = problems(&requests);
    assert_eq!(found.len(), expected.len());
    for ((found, expected), request) in found.iter().zip(expected).zip(&requests) {
        let fits = match expected {
            Some(start) => found.as_str().is_some_and(|found| found.starts_with(&start)),
            None => found.is_null(),
        };
        assert!(fits, "{found} for {request}");
    }
}
