//! The built-in runtime against endpoints and models that misbehave.

use std::time::Duration;

use rustix::process::Signal;

use crate::builtin::{Rig, read};
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::{Room, json};

fn at_once(status: u16) -> Reply {
    Reply::status(status).header("retry-after", "0")
}

#[test]
fn a_missing_key_or_endpoint_fails_with_what_to_set() {
    let (mut room, proxy) = (Room::new(), ModelServer::start([]));
    // Should a request be made after all, it stays on this machine.
    room.set_env("https_proxy", &proxy.url());
    room.configure(json!({"models": {"providers": {"bare": {}}}}));
    for (model, code, advice) in [
        ("openai/m", "auth", "OPENAI_API_KEY"),
        ("anthropic/m", "auth", "ANTHROPIC_API_KEY"),
        ("bare/m", "model_error", "models.providers.bare.baseUrl"),
    ] {
        let message = room.tackroom(&["run", "hi", "--json", "--model", model]).fails_with(code);
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn a_refusal_is_typed_keeps_the_providers_words_hides_the_key_and_is_not_retried() {
    let words = "no luck with made-up-model-key";
    for api in Api::ALL {
        for (status, code, kind) in [
            (401, "", "auth"),
            (402, "", "billing"),
            (429, "insufficient_quota", "billing"),
            (404, "", "model_error"),
            (400, "context_length_exceeded", "context_overflow"),
        ] {
            let rig =
                Rig::new(api, [Reply::error(status, json!({"code": code, "message": words}))]);
            let message = rig.say("hi").fails_with(kind);
            assert!(message.contains("no luck with") && !message.contains("-key"), "{message}");
            assert_eq!(rig.server.requests().len(), 1);
        }
    }
}

#[test]
fn a_long_refusal_is_never_cut_inside_a_key() {
    // The message is cut at 2,000 bytes, and the key crosses that limit at some of these lengths.
    for padding in (1960..1984).step_by(4) {
        let words = format!("{}made-up-model-key{}", "x".repeat(padding), "x".repeat(100));
        let rig = Rig::new(Api::Chat, [Reply::error(404, json!({"message": words}))]);
        let message = rig.say("hi").fails_with("model_error");
        assert!(message.ends_with(['x', ']']) && !message.contains("made"), "{message}");
        assert!((1960..2020).contains(&message.len()), "{message}");
    }
}

#[test]
fn a_redirect_is_not_followed_and_a_web_page_is_no_answer() {
    let elsewhere = ModelServer::start([]);
    let moved = Reply::status(307).header("location", &(elsewhere.url() + "/v1/messages"));
    let rig = Rig::new(Api::Messages, [moved, Reply::http(200, &"<html>".repeat(100_000))]);
    for _ in 0..2 {
        let message = rig.say("hi").fails_with("model_error");
        assert!(message.contains("`baseUrl`") && message.len() < 3000, "{message}");
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn retries_are_bounded_and_follow_retry_after_within_the_deadline() {
    for api in Api::ALL {
        let busy = Reply::status(429).header("retry-after", "1");
        let rig = Rig::new(api, [busy, at_once(529), Reply::text("at last")]);
        assert_eq!(rig.say("hi").text(), "at last");
        let requests = rig.server.requests();
        assert!(requests[1].arrived - requests[0].arrived >= Duration::from_secs(1));
        assert_eq!(requests[0].body, requests[2].body);

        let rig = Rig::on(api, ModelServer::answering(|_| at_once(503)));
        rig.say("hi").fails_with("overloaded");
        assert_eq!(rig.server.requests().len(), 4);

        let rig = Rig::new(api, [Reply::status(429).header("retry-after", "3600")]);
        assert!(rig.say("hi").fails_with("rate_limit").contains("3600s"));
    }
}

#[test]
fn a_stream_that_breaks_after_text_fails_and_is_no_answer_in_the_history() {
    let error = json!({"type": "error", "error": {"type": "api_error", "message": "it melted"}});
    for api in Api::ALL {
        for (reply, why) in [
            (Reply::text("Half").cut(), "broke off"),
            (Reply::text("Half").ending_with(json!({"type": "ping"})), "closed the stream"),
            (Reply::text("Half").ending_with(error.clone()), "it melted"),
            (Reply::text("Half").ending_with(json!("{not json")), "not JSON"),
        ] {
            let rig = Rig::new(api, [reply]);
            let message = rig.say("hi").fails_with("model_error");
            assert!(message.contains(why), "{message}");
            assert_eq!(rig.goes_on(), ["user: hi", "user: next"]);
        }
    }
}

#[test]
fn a_stream_that_breaks_inside_a_call_runs_nothing_and_is_asked_again() {
    for api in Api::ALL {
        let write = Reply::call("write", json!({"path": "made", "content": "x"}));
        let rig = Rig::new(api, [write.cut(), Reply::text("fine")]);
        assert_eq!(rig.say("hi").text(), "fine");
        assert_eq!(rig.room.read("made"), None);
        assert_eq!(rig.goes_on(), ["user: hi", "assistant: fine", "user: next"]);
    }
}

#[test]
fn a_byte_order_mark_comments_and_crlf_do_not_disturb_a_stream() {
    let frames = [
        "\u{feff}data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\r\n\r\n: hello\r\n\r\n",
        "data:{\"choices\":[]}\n\ndata: {\"choices\":[{\"del",
        "ta\":{\"content\":\"b\"}}]}\n\ndata: [DONE]",
    ];
    assert_eq!(Rig::new(Api::Chat, [Reply::raw(frames)]).say("hi").text(), "ab");
}

#[test]
fn silence_comments_and_pings_are_no_progress() {
    let ping = "event: ping\ndata: {\"type\":\"ping\",\"choices\":[]}\n\n";
    let nothing = Reply::default;
    let stalls = [nothing().endless_comments(), nothing().hang(), nothing().endless(ping)];
    for (api, stall) in Api::ALL.into_iter().zip(stalls) {
        let rig = Rig::new(api, [stall]).with("timeoutSeconds", json!(1));
        assert!(rig.say("hi").fails_with("model_timeout").contains("timeoutSeconds"));
        assert_eq!(rig.with("timeoutSeconds", json!(60)).goes_on(), ["user: hi", "user: next"]);
    }
}

#[test]
fn a_silent_model_leaves_time_for_the_next_one() {
    let rig = Rig::new(Api::Chat, [Reply::default().hang(), Reply::text("second")]);
    rig.room.configure(json!({
        "models": {"providers": {"acme": rig.server.provider(Api::Chat)}},
        "agents": {"defaults": {"model": {
            "primary": "acme/1", "fallbacks": ["acme/2", "acme/3", "acme/4", "acme/5", "acme/6"],
        }}},
    }));
    let result = rig.say_with("hi", &["--timeout", "18"]).ok().json();
    assert_eq!([&result["attempts"][0]["outcome"], &result["model"]], ["model_timeout", "acme/2"]);
}

#[test]
fn an_endless_reply_or_line_is_given_up() {
    let filler = "x".repeat(1 << 16);
    let event = json!({"choices": [{"delta": {"reasoning_content": filler}}]});
    for (piece, why) in [(format!("data: {event}\n\n"), "still answering"), (filler, "an event of")]
    {
        let rig = Rig::new(Api::Chat, [Reply::default().endless(&piece)]);
        assert!(rig.say("hi").fails_with("model_error").contains(why));
        rig.goes_on();
    }
}

#[test]
fn calls_that_were_cut_off_are_not_run_and_the_model_is_told() {
    for api in Api::ALL {
        let cut = Reply::call("write", json!({"path": "made", "content": "x"})).out_of_tokens();
        let rig = Rig::new(api, vec![cut; 3]);
        assert!(rig.say("hi").fails_with("model_error").contains("maxTokens"));
        assert!(rig.last().conversation().last().unwrap().contains("was not run"));
        assert_eq!(rig.room.read("made"), None);
        rig.goes_on();
    }
}

#[test]
fn malformed_arguments_and_names_get_error_results_in_a_valid_request() {
    for api in Api::ALL {
        let calls = Reply::call("read", json!(r#"{"path": "a.t"#)).and_call("no such!", json!([1]));
        let rig = Rig::new(api, [calls, Reply::text("sorry")]);
        assert_eq!(rig.say("hi").text(), "sorry");
        for sent in [rig.last().conversation(), rig.goes_on()] {
            assert!(sent.iter().any(|line| line.contains("not valid JSON")), "{sent:?}");
            assert!(!sent.iter().any(|line| line.starts_with("call: no such")), "{sent:?}");
        }
    }
}

#[test]
fn a_call_that_fails_without_end_stops_the_turn() {
    for (api, call) in
        Api::ALL.into_iter().zip([read("gone"), Reply::call("nope", json!({})), read("..")])
    {
        let rig = Rig::on(api, ModelServer::answering(move |_| call.clone()));
        rig.say("hi").fails_with("tool_loop");
        assert_eq!(rig.goes_on().iter().filter(|line| line.starts_with("result")).count(), 5);
    }
}

#[test]
fn a_turn_that_is_killed_or_cancelled_after_a_call_leaves_a_valid_history() {
    for (api, signal) in Api::ALL.into_iter().zip([Signal::KILL, Signal::INT, Signal::KILL]) {
        let write = Reply::call("write", json!({"path": "made", "content": "x"}));
        let rig = Rig::new(api, [write, Reply::default().hang()]);
        let running = rig.room.spawn(&["run", "hi", "--yes", "--session", "s"]);
        rig.server.wait_for(2);
        running.signal(signal);
        running.wait();
        std::fs::remove_file(rig.room.workspace.join("made")).unwrap();
        assert!(rig.goes_on()[1].starts_with("call: write"));
        assert_eq!(rig.room.read("made"), None, "the tool ran again");
    }
}
