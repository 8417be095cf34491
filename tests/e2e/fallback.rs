//! When the next model is tried, and when it must not be.

use rustix::process::Signal;

use crate::support::model::{Api, ModelServer, Reply};
use crate::support::*;

/// A room whose first model plays `steps`, and whose second answers.
fn chain(steps: Value) -> Room {
    let room = Room::scripted();
    room.configure(json!({
        "agents": { "defaults": { "model": { "primary": "script/first", "fallbacks": ["script/second"] } } },
        "plugins": { "entries": { "script": { "config": { "models": {
            "first": steps,
            "second": [{ "text": "From the second." }],
        } } } } },
    }));
    room
}

fn run(room: &Room, options: &[&str]) -> Ran {
    room.tackroom(&[&["run", "Hello", "--session", "s", "--json"], options].concat())
}

fn outcomes(result: &Value) -> Vec<&str> {
    let attempts = result["attempts"].as_array().unwrap();
    attempts.iter().map(|attempt| attempt["outcome"].as_str().unwrap()).collect()
}

#[test]
fn a_model_that_gives_no_answer_and_does_nothing_yields_to_the_next() {
    let errors = ["rate_limit", "overloaded", "billing", "model_timeout"];
    let mut ends = errors.map(|kind| (json!([{ "error": kind }]), kind)).to_vec();
    ends.extend([
        (json!([{ "text": " \n" }]), "empty"),
        (json!([{ "text": "<think>hm</think>" }]), "reasoning-only"),
        (json!([{ "reasoning": "hm" }, { "plan": "1. look" }]), "planning-only"),
    ]);
    for (steps, outcome) in ends {
        let room = chain(steps);
        let result = run(&room, &[]).ok().json();
        assert_eq!(outcomes(&result), [outcome, "ok"]);
        assert_eq!(
            (&result["model"], &result["text"]),
            (&json!("script/second"), &json!("From the second."))
        );
        assert_eq!(room.transcript("s"), ["user: Hello", "assistant: From the second."]);
    }
}

#[test]
fn any_other_end_is_the_end_of_the_turn() {
    let limit = json!({ "error": "rate_limit" });
    let ends = [
        (json!([{ "error": "auth" }]), "auth"),
        (json!([{ "error": "context_overflow" }]), "context_overflow"),
        (json!([{ "panic": true }]), "harness_failure"),
        (json!([{ "text": "NO_REPLY" }]), "silent"),
        (json!([{ "text": "Half" }, limit]), "rate_limit"),
        (json!([{ "text": "Half" }, { "event": { "type": "supersede" } }, limit]), "rate_limit"),
        (json!([{ "event": { "type": "tool_start", "name": "shell" } }, limit]), "rate_limit"),
    ];
    for (steps, outcome) in ends {
        assert_eq!(outcomes(&run(&chain(steps.clone()), &[]).json()), [outcome], "{steps}");
    }
}

#[test]
fn a_tool_that_ran_is_not_run_again_and_the_failure_lists_it() {
    let append = json!({ "tool": "edit", "quiet": true, "args": { "path": "log", "oldText": ".", "newText": "x." } });
    for (steps, code) in [
        (json!([append]), "empty"),
        (json!([append, { "error": "model_timeout" }]), "model_timeout"),
    ] {
        let room = chain(steps);
        room.write("log", ".");
        let ran = run(&room, &["--yes"]);
        assert!(ran.fails_with(code).contains("edit"), "{ran:#?}");
        assert_eq!(outcomes(&ran.json()), [code]);
        assert_eq!(room.read("log").unwrap(), "x.");
    }
}

#[test]
fn a_cancel_and_a_deadline_are_told_apart_and_try_no_other_model() {
    let room = chain(json!([{ "reasoning": "Thinking" }, { "sleepMs": 600_000 }]));
    let late = run(&room, &["--timeout", "3"]).exits(1).json();
    assert_eq!((&late["status"], outcomes(&late)), (&json!("failed"), vec!["timeout"]));

    let running = room.spawn(&["run", "Hello", "--events"]);
    running.expect("Thinking");
    running.signal(Signal::INT);
    let cancelled = running.wait().exits(130).lines().pop().unwrap();
    assert_eq!(
        (&cancelled["status"], outcomes(&cancelled)),
        (&json!("cancelled"), vec!["cancelled"])
    );
}

#[test]
fn a_fallback_lasts_one_turn_and_a_named_model_has_none() {
    let room = chain(json!([{ "error": "overloaded" }]));
    for _ in 0..2 {
        let result = run(&room, &[]).ok().json();
        assert_eq!(outcomes(&result), ["overloaded", "ok"]);
        assert!(result["attempts"][0]["message"].as_str().unwrap().contains("overloaded"));
    }
    assert_eq!(outcomes(&run(&room, &["--model", "script/first"]).exits(1).json()), ["overloaded"]);

    let plain = room.tackroom(&["run", "Hello"]).ok();
    assert_eq!(plain.stdout, "From the second.\n");
    assert!(plain.stderr.contains("script/first gave no answer"), "{plain:#?}");
}

#[test]
fn a_fallback_whose_harness_is_missing_ends_the_turn_there() {
    let room = Room::scripted();
    room.configure(json!({ "agents": { "defaults": {
        "model": { "primary": "script/a", "fallbacks": ["script/b", "script/c"] },
        "models": { "script/b": { "agentRuntime": { "id": "ghost" } } },
    } } }));
    let ran = room.tackroom(&["run", "[]", "--session", "s", "--json"]);
    ran.fails_with("harness_not_registered");
    assert_eq!(outcomes(&ran.json()), ["empty"]);
    assert_eq!(room.session("s")["turns"][0]["status"], "failed");
}

/// A room whose models `a`, `b` and `c` are behind one endpoint, and run on the built-in runtime.
fn behind(server: &ModelServer) -> Room {
    let room = Room::new();
    room.configure(json!({
        "models": { "providers": { "proxy": server.provider(Api::Chat) } },
        "agents": { "defaults": {
            "model": { "primary": "proxy/a", "fallbacks": ["proxy/b", "proxy/c"] },
            "instructions": "Be brief.",
        } },
    }));
    room
}

#[test]
fn every_model_of_the_chain_gets_the_same_prompt_image_and_instructions() {
    let limited = Reply::status(429).header("retry-after", "2");
    let server = ModelServer::start([limited, Reply::status(503), Reply::text("Third.")]);
    let room = behind(&server);
    room.write("dot.png", b"\x89PNG\r\n\x1a\n\0");

    let result = run(&room, &["--image", "dot.png"]).ok().json();

    assert_eq!(outcomes(&result), ["rate_limit", "overloaded", "ok"]);
    let requests = server.requests();
    assert_eq!(
        Vec::from_iter(requests.iter().map(|request| request.body["model"].clone())),
        ["a", "b", "c"]
    );
    assert!(
        requests.iter().all(|request| request.body["messages"] == requests[0].body["messages"])
    );
    assert!(["Hello", "data:image/png", "Be brief."].iter().all(|part| requests[0].mentions(part)));
    assert_eq!(room.transcript("s"), ["user: Hello", "assistant: Third."]);
}

#[test]
fn a_model_without_credit_or_key_does_not_keep_its_siblings_from_answering() {
    let server =
        ModelServer::start([Reply::status(402), Reply::status(401), Reply::text("Third.")]);
    assert_eq!(outcomes(&run(&behind(&server), &[]).ok().json()), ["billing", "auth", "ok"]);
}

#[test]
fn a_silent_model_times_out_early_enough_for_the_next_to_answer() {
    let server = ModelServer::start([Reply::default().hang(), Reply::text("Second.")]);
    let result = run(&behind(&server), &["--timeout", "15"]).ok().json();
    assert_eq!(outcomes(&result), ["model_timeout", "ok"]);
}

#[test]
fn a_transcript_that_cannot_be_written_ends_the_turn_before_any_model() {
    let server = ModelServer::start([Reply::text("Unheard.")]);
    let room = behind(&server);
    std::fs::write(room.home.join("sessions"), "not a folder").unwrap();
    run(&room, &[]).fails_with("store_failure");
    assert!(server.requests().is_empty());
}
