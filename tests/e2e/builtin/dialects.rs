//! What each vendor does in its own way: usage, caching, errors and hidden reasoning.

use std::time::{Duration, Instant};

use super::replay::{VENDORS, vendor_rig};
use super::{Rig, read};
use crate::support::model::{Api, Gate, ModelServer, Reply, Rule, Vendor};
use crate::support::{json, wait_until};

#[test]
fn cache_writes_and_reasoning_tokens_are_counted_in_every_dialect() {
    for vendor in VENDORS {
        let rig = vendor_rig(vendor);
        // DeepSeek does not bill cache writes, and reports none.
        let written = if vendor.2 == Vendor::DeepSeek { 0 } else { 30 };
        let counted =
            |reply: Reply| reply.usage(100, 40, 20).cache_writes(written).reasoning_tokens(8);
        rig.server.add([counted(read("a.txt")), counted(Reply::text("Done."))]);
        let usage = &rig.say("go").ok().json()["usage"];
        let names = [
            "inputTokens",
            "cachedInputTokens",
            "cacheWriteTokens",
            "outputTokens",
            "reasoningTokens",
        ];
        let counts = names.map(|name| usage[name].as_u64().unwrap_or(0));
        assert_eq!(counts, [200, 80, 2 * written, 40, 16], "{vendor:?}");
    }
}

#[test]
fn reasoning_is_shown_once_whatever_its_shape() {
    // Gemini does not show its reasoning.
    for vendor in VENDORS.into_iter().filter(|(.., vendor)| *vendor != Vendor::Gemini) {
        let rig = vendor_rig(vendor);
        rig.server.add([Reply::text("Done.").reasoning("Pon").reasoning("der")]);
        let events =
            rig.room.tackroom(&["run", "go", "--events", "--thinking", "high"]).ok().lines();
        let reasoning = events.iter().filter(|event| event["type"] == "reasoning");
        assert_eq!(
            String::from_iter(reasoning.flat_map(|it| it["text"].as_str())),
            "Ponder",
            "{vendor:?}"
        );
    }
}

#[test]
fn openrouter_gets_its_details_joined_and_marks_for_the_cache() {
    let rig = vendor_rig(VENDORS[3]);
    let reply =
        Reply::default().and_thinking("First").and_redacted_thinking().and_thinking("Second");
    rig.server.add([
        reply.and_thinking("Third").and_call("read", json!({"path": "a.txt"})),
        Reply::text("Done."),
    ]);
    rig.say("go").ok();
    let messages = &rig.last().body["messages"];
    let details = messages[2]["reasoning_details"].as_array().unwrap();
    assert_eq!(
        json!(Vec::from_iter(details.iter().map(|it| &it["text"]))),
        json!(["First", null, "Second", "Third"])
    );
    for marked in [0, 3] {
        assert_eq!(messages[marked]["content"][0]["cache_control"]["type"], "ephemeral");
    }
}

#[test]
fn the_cause_that_a_gateway_wraps_is_shown_and_typed() {
    let rig = vendor_rig(VENDORS[3]);
    rig.server.add([Reply::vendor_error(400, "You have reached your specified API usage limits.")]);
    let message = rig.say("go").fails_with("billing");
    assert!(message.contains("Provider returned error: You have reached your"), "{message}");
}

#[test]
fn a_bad_key_or_a_spend_limit_with_status_400_leads_to_the_next_model() {
    let bad_key =
        |vendor| ModelServer::start([]).as_vendor(vendor).with_key("other").expecting(Rule::Key);
    let limit = Reply::vendor_error(400, "You have reached your specified API usage limits.");
    for (api, first, outcome) in [
        (Api::Chat, bad_key(Vendor::Gemini), "auth"),
        (Api::Chat, bad_key(Vendor::Xai), "auth"),
        (Api::Messages, ModelServer::start([limit]), "billing"),
    ] {
        let rig = Rig::new(Api::Chat, [Reply::text("Second.")]);
        rig.room.configure(json!({
            "models": {"providers": {"first": first.provider(api), "acme": rig.server.provider(Api::Chat)}},
            "agents": {"defaults": {"model": {"primary": "first/m", "fallbacks": ["acme/m"]}}},
        }));
        let result = rig.say("go").ok().json();
        assert_eq!([&result["attempts"][0]["outcome"], &result["text"]], [outcome, "Second."]);
        assert_eq!(first.received().len(), 1);
    }
}

#[test]
fn a_wait_that_only_the_body_or_the_stream_names_is_kept() {
    let error = json!({"code": "rate_limit_exceeded", "message": "Please try again in 3600.5s."});
    let streamed =
        Reply::events([json!({"type": "response.failed", "response": {"error": error}})]);
    for reply in [Reply::error(429, error), streamed] {
        let rig = Rig::new(Api::Responses, [reply]);
        assert!(rig.say("go").fails_with("rate_limit").contains("asks for a wait of 360"));
        assert_eq!(rig.server.received().len(), 1, "the wait would pass the deadline");
    }
}

#[test]
fn a_model_that_pings_while_it_thinks_is_not_timed_out() {
    let gate = Gate::default();
    let rigs = Api::ALL.map(|api| {
        let reply = Reply::default().and_hidden_thinking(&gate).and_text("Done.");
        Rig::new(api, [reply]).with("timeoutSeconds", json!(2))
    });
    // Only Chat Completions does not announce thinking, so there the level must tell.
    let level = |rig: &Rig| if rig.api == Api::Chat { &["--thinking", "high"][..] } else { &[] };
    let running =
        rigs.each_ref().map(|rig| rig.room.spawn(&[&["run", "go", "--json"], level(rig)].concat()));
    rigs.iter().for_each(|rig| drop(rig.server.wait_for(1)));
    let past_the_limit = Instant::now() + Duration::from_secs(3);
    wait_until("the limit has passed", || Instant::now() > past_the_limit);
    gate.release();
    assert_eq!(running.map(|turn| turn.wait().text()), ["Done."; 3]);
}

#[test]
fn thinking_is_turned_off_in_the_way_of_each_vendor() {
    let rig = vendor_rig(VENDORS[4]);
    rig.repaired(Reply::text("Done."), &["--thinking", "off"]);
    let body = rig.last().body;
    assert_eq!(
        (&body["thinking"]["type"], body.get("reasoning_effort")),
        (&json!("disabled"), None)
    );
}
