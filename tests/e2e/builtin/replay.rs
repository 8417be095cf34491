//! A reply goes back to its model as it came, so that each request begins with the one before it.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::images::png;
use super::{Rig, read};
use crate::support::model::{Api, ModelServer, Reply, Rule, Vendor};
use crate::support::{Value, json};

/// A model that signs its thinking and binds it to all that came before.
const BINDING_CLAUDE: &str = "anthropic/claude-opus-5-5";

/// Each provider with a model, on its API.
pub const VENDORS: [(&str, Api, Vendor); 10] = [
    (BINDING_CLAUDE, Api::Messages, Vendor::Generic),
    ("openai/gpt-5.6", Api::Responses, Vendor::OpenAi),
    ("azure/deployment", Api::Responses, Vendor::Azure),
    ("openrouter/anthropic/claude-opus-5.5", Api::Chat, Vendor::OpenRouter),
    ("deepseek/thinker", Api::Chat, Vendor::DeepSeek),
    ("mistral/magistral", Api::Chat, Vendor::Mistral),
    ("gemini/gemini-3-pro", Api::Chat, Vendor::Gemini),
    ("groq/thinker", Api::Chat, Vendor::Groq),
    ("xai/grok", Api::Chat, Vendor::Xai),
    ("local/gemma-3", Api::Chat, Vendor::StrictTemplate),
];

pub fn vendor_rig((model, api, vendor): (&str, Api, Vendor)) -> Rig {
    Rig::serving(model, api, ModelServer::start([]).as_vendor(vendor))
}

fn path(name: &str) -> Value {
    json!({"path": name})
}

#[track_caller]
fn assert_only_grows(rig: &Rig) {
    for (at, pair) in rig.server.requests().windows(2).enumerate() {
        assert_eq!(pair[1].departure_from(&pair[0]), None, "after request {at}");
    }
}

#[test]
fn blocks_keep_their_order_and_parallel_calls_stay_one_round() {
    let rig = vendor_rig(VENDORS[0]);
    let unknown = json!({"type": "new_kind", "data": [1]});
    let reply =
        Reply::default().and_thinking("One").and_text(" First.\n").and_call("read", path("a.txt"));
    let reply = reply.and_redacted_thinking().block(unknown.clone()).and_text("Second.");
    rig.server.add([reply.and_call("read", path("b.txt")), Reply::text("Done.")]);
    rig.say("go").ok();
    rig.has_settled(&[]);
    let body = rig.last().body;
    let blocks = body["messages"][1]["content"].as_array().unwrap();
    let kinds = Vec::from_iter(blocks.iter().map(|block| block["type"].as_str().unwrap()));
    assert_eq!(
        kinds,
        ["thinking", "text", "tool_use", "redacted_thinking", "new_kind", "text", "tool_use"]
    );
    assert_eq!((&blocks[1]["text"], &blocks[4]), (&json!(" First.\n"), &unknown));
    assert_eq!(body["messages"][2]["content"].as_array().unwrap().len(), 2);
}

#[test]
fn each_message_of_responses_keeps_its_id_and_phase() {
    let reply =
        Reply::text("Looking.").with_id("msg_1").with_phase("commentary").and_thinking("Hm");
    let rig = Rig::new(
        Api::Responses,
        [reply.and_text("Done.").with_id("msg_2").with_phase("final_answer")],
    );
    assert_eq!(rig.say("go").text(), "Looking.\n\nDone.");
    rig.goes_on();
    let items = &rig.last().body["input"];
    let described = |at: usize| json!([items[at]["type"], items[at]["id"], items[at]["phase"]]);
    assert_eq!(described(1), json!(["message", "msg_1", "commentary"]));
    assert_eq!(items[2]["type"], "reasoning");
    assert_eq!(described(3), json!(["message", "msg_2", "final_answer"]));
}

#[test]
fn a_model_gets_back_its_own_ids_arguments_and_tags_and_another_gets_fitted_ones() {
    let (id, arguments) = ("functions.read:0", r#"{ "path" : "a.txt" }"#);
    let call =
        Reply::text("<think>Hm</think>\nLooking.").and_call("read", json!(arguments)).with_id(id);
    let rig = Rig::new(Api::Chat, [call, Reply::text("Done.")]);
    assert_eq!(rig.say("go").text(), "Looking.\n\nDone.");
    rig.has_settled(&[]);
    let sent = &rig.last().body["messages"];
    let call = &sent[2]["tool_calls"][0];
    assert_eq!(
        [&call["id"], &sent[3]["tool_call_id"], &call["function"]["arguments"]],
        [id, id, arguments]
    );
    assert_eq!(sent[2]["content"], "<think>Hm</think>\nLooking.");

    rig.repaired(Reply::text("Hello."), &["--model", "acme/other"]);
    assert!(!rig.last().mentions(id) && !rig.last().mentions("<think>"));
    assert_eq!(
        rig.last().conversation()[1..3],
        ["assistant: Looking.", r#"call: read {"path":"a.txt"}"#]
    );
}

#[test]
fn every_vendor_accepts_what_all_the_others_wrote() {
    let servers = VENDORS.map(|(_, _, vendor)| ModelServer::start([]).as_vendor(vendor));
    let providers = VENDORS.iter().zip(&servers);
    let providers = providers
        .map(|((model, api, _), server)| (model.split('/').next().unwrap(), server.provider(*api)));
    let rig = Rig::new(Api::Chat, []);
    rig.room.configure(json!({"models": {"providers": Value::from_iter(providers)}}));
    for _ in 0..2 {
        for ((model, ..), server) in VENDORS.iter().zip(&servers) {
            let calls = read("a.txt").and_call("read", path("b.txt")).reasoning("Hm");
            server.add([calls, Reply::text("Done.").reasoning("So")]);
            let result = rig.say_with("go", &["--model", model]).ok().json();
            assert_eq!(
                (&result["text"], result.get("repairs")),
                (&json!("Done."), None),
                "{model}"
            );
        }
    }
}

#[test]
fn the_images_of_a_script_and_calls_through_tool_search_are_replayed() {
    let code = json!({"code": "await tools.call('read', { path: 'p.png' }); return 'seen'"});
    let wrapped = json!({"id": "read", "args": path("a.txt")});
    for (mode, call) in [
        ("code", Reply::call("tool_search_code", code)),
        ("tools", Reply::call("tool_call", wrapped)),
    ] {
        let rig =
            vendor_rig(VENDORS[0]).with_section("tools", json!({"toolSearch": {"mode": mode}}));
        rig.room.write("p.png", png(4, 4));
        rig.server.add([call, Reply::text("Done.")]);
        assert_eq!(rig.say("go").ok().json()["media"], json!([]));
        assert_eq!(rig.last().mentions("iVBORw0KGgo"), mode == "code");
        rig.has_settled(&[]);
    }
}

#[test]
fn bound_thinking_is_dropped_once_when_what_came_before_it_changes() {
    let rig = vendor_rig(VENDORS[0]);
    rig.server.expect(Rule::Binding);
    rig.server.add([read("a.txt"), Reply::text("Done.")]);
    rig.say("go").ok();
    let rig = rig.with_section("tools", json!({"deny": ["exec"]}));
    let (note, refusals) = rig.repaired(Reply::text("Fewer tools."), &[]);
    assert!(note.ends_with("accepted it without the model's earlier reasoning"), "{note}");
    assert_eq!(refusals, 1);
    rig.has_settled(&[]);
    assert_eq!(
        rig.last().body.to_string().matches(Reply::SIGNATURE).count(),
        1,
        "the new thinking"
    );
}

#[test]
fn bound_thinking_survives_a_context_that_is_fitted_again_and_again() {
    let rig = vendor_rig(VENDORS[0])
        .with("models", json!([{"id": "claude-opus-5-5", "contextWindow": 8000}]));
    rig.server.expect(Rule::Binding);
    rig.room.write("long.txt", "many words\n".repeat(700));
    for _ in 0..3 {
        rig.server.add([read("long.txt"), read("a.txt"), read("long.txt"), Reply::text("Done.")]);
        assert_eq!(rig.say("go").text(), "Done.");
    }
    assert!(rig.last().mentions("truncated") && !rig.server.refusals().is_empty());
}

#[test]
fn a_key_that_the_model_repeats_is_not_stored_with_its_reply() {
    for api in Api::ALL {
        let call = Reply::call("read", path("made-up-model-key")).reasoning("made-up-model-key");
        let rig = Rig::new(api, [call, Reply::text("It is made-up-model-key.")]);
        rig.say("go").ok();
        assert!(!rig.room.stores("made-up-model-key"), "{api:?}");
    }
}

#[test]
fn a_key_that_is_split_between_two_blocks_is_not_stored() {
    let rig = Rig::new(Api::Messages, [Reply::text("It is made-up-mo").and_text("del-key.")]);
    let text = rig.say("go").text();
    assert_eq!(rig.room.stores("made-up-mo"), text.contains("made-up-mo"), "{text}");
    assert!(!rig.room.stores("made-up-model-key"));
}

#[test]
fn reasoning_is_still_sent_back_after_two_changes_of_tools() {
    let mut rig = vendor_rig(VENDORS[3]);
    rig.server.expect(Rule::Binding);
    for denied in ["exec", "write", "edit"] {
        rig = rig.with_section("tools", json!({"deny": [denied]}));
        rig.repaired(Reply::text("Done.").reasoning(denied), &[]);
    }
    rig.has_settled(&[]);
    assert!(rig.last().mentions(Reply::SIGNATURE));
}

/// One request's answer, which is followed by another request of the same turn.
fn any_round() -> impl Strategy<Value = Reply> {
    let arguments = select(vec![
        path("a.txt"),
        json!("{\n  \"path\": \"b.txt\" }"),
        path("empty.txt"),
        path("p.png"),
        path("tall.png"),
        path("missing"),
        json!(r#"{"path": "a"#),
    ]);
    let calls = prop::collection::vec((select(vec!["read", "read", "no such!"]), arguments), 1..4);
    let text = prop::option::of(select(vec!["Looking.", "\n Spaced \n", "<think>Hm</think>"]));
    (any::<bool>(), text, calls, prop::bool::weighted(0.15)).prop_map(
        |(thinks, text, calls, is_cut)| {
            let start = text.map_or_else(Reply::default, Reply::text);
            let reply =
                calls.into_iter().fold(start, |reply, (name, args)| reply.and_call(name, args));
            let reply = if thinks { reply.reasoning("Pon").reasoning("der") } else { reply };
            if is_cut { reply.out_of_tokens() } else { reply }
        },
    )
}

/// The replies of one turn, and whether its prompt has an image.
fn any_turn() -> impl Strategy<Value = (Vec<Reply>, bool)> {
    let end = select(vec![
        Reply::text("Done."),
        Reply::text("Done, é 世界.\n\n").reasoning("So"),
        Reply::text("One.").and_thinking("And").and_text("Two."),
        Reply::text("NO_REPLY"),
        Reply::text("Cut sh").out_of_tokens(),
        Reply::text("Half").cut(),
        Reply::default().reasoning("Only thought"),
        Reply::status(401),
    ]);
    (prop::collection::vec(any_round(), 0..3), end, any::<bool>())
        .prop_map(|(rounds, end, image)| ([rounds, vec![end]].concat(), image))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4, max_shrink_iters: 8, rng_seed: RngSeed::Fixed(13), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Each turn runs in a process of its own.
    #[test]
    fn each_request_begins_with_exactly_the_one_before_it(
        stories in prop::collection::vec(prop::collection::vec(any_turn(), 3..5), VENDORS.len()),
    ) {
        for (vendor, turns) in VENDORS.into_iter().zip(stories) {
            let rig = vendor_rig(vendor);
            rig.room.write("empty.txt", "");
            rig.room.write("p.png", png(4, 4));
            rig.room.write("tall.png", png(2, 8100));
            let requests = turns.iter().map(|(replies, _)| replies.len()).sum::<usize>();
            for (replies, has_image) in turns {
                rig.server.add(replies);
                rig.say_with("go", if has_image { &["--image", "p.png"] } else { &[] });
            }
            prop_assert_eq!(rig.server.received().len(), requests, "{:?}", vendor);
            assert_only_grows(&rig);
        }
    }
}
