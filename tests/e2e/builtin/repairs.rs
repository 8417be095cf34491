//! No refusal breaks a session, whatever its wording.

use super::images::png;
use super::{Rig, read};
use crate::support::json;
use crate::support::model::{Api, ModelServer, Reply, Request, Rule, Vendor};

/// A refusal that says nothing of its cause.
const OPAQUE: &str = "Das ging leider nicht.";
/// How every PNG file begins in base64.
const PNG: &str = "iVBORw0KGgo";
const THINKING: [&str; 2] = ["--thinking", "high"];

fn refusing(api: Api, breaks: impl Fn(&Request) -> bool + Send + 'static) -> Rig {
    let rig = Rig::on(api, ModelServer::start([]).refusing(OPAQUE, breaks).expecting(Rule::Custom));
    rig.room.write("p.png", png(4, 4));
    rig
}

/// Gives the session a thinking level, reasoning, a call and an image, after the word `begin`.
fn fill(rig: &Rig) {
    rig.server.add([read("p.png").reasoning("Ponder"), Reply::text("Seen.")]);
    rig.say_with("begin", &THINKING).ok();
}

fn has_level(request: &Request) -> bool {
    ["reasoning_effort", "reasoning", "thinking"].iter().any(|it| request.body.get(it).is_some())
}

/// Whether a request has the level, the reasoning and the image of [`fill`].
fn contents(request: &Request) -> [bool; 3] {
    [has_level(request), request.mentions("Ponder"), request.mentions(PNG)]
}

#[test]
fn only_what_the_provider_refuses_is_left_out_and_only_for_that_model() {
    let losses = ["without the setting", "earlier reasoning", "images"];
    for (api, (refused, loss)) in
        Api::ALL.into_iter().flat_map(|api| losses.into_iter().enumerate().map(move |it| (api, it)))
    {
        let rig = refusing(api, move |request| {
            request.body["model"] == "m" && request.mentions("go on") && contents(request)[refused]
        });
        fill(&rig);
        let stored = rig.room.transcript("s");
        let (note, _) = rig.repaired(Reply::text("Done."), &THINKING);
        assert!(note.starts_with("acme/m refused a request") && note.contains(loss), "{note}");
        assert_eq!(contents(&rig.last()), [0, 1, 2].map(|kind| kind != refused), "{api:?}: {note}");
        let received = rig.server.received();
        assert_eq!(received[2].body, received[3].body, "the first try changes nothing");
        rig.has_settled(&THINKING);

        assert_eq!(rig.room.transcript("s")[..stored.len()], stored);
        assert!(rig.room.tackroom(&["sessions", "show", "s"]).stdout.contains(&note));
        rig.repaired(Reply::text("Other."), &["--model", "acme/other", "--thinking", "high"]);
        assert_eq!(contents(&rig.last()), [true, false, true]);
    }
}

#[test]
fn a_refusal_that_was_an_accident_changes_nothing() {
    let rig = refusing(Api::Chat, |_| false);
    fill(&rig);
    rig.server.add([Reply::vendor_error(400, OPAQUE)]);
    assert_eq!(rig.repaired(Reply::text("Done."), &THINKING).0, "");
    assert_eq!(contents(&rig.last()), [true; 3]);
}

#[test]
fn a_refusal_that_nothing_repairs_ends_after_a_bounded_search_and_keeps_no_repair() {
    for api in Api::ALL {
        let rig =
            refusing(api, |request| request.mentions("doomed") && !request.mentions("forgiven"));
        fill(&rig);
        assert!(rig.say_with("doomed", &THINKING).fails_with("model_error").contains(OPAQUE));
        let tries = rig.server.refusals().len();
        assert!((5..=22).contains(&tries), "{tries} on {api:?}");

        // Requests for a summary were accepted, and got no reply from the script.
        rig.server.add([Reply::text("Done.")]);
        assert_eq!(rig.say_with("forgiven", &THINKING).text(), "Done.");
        assert_eq!(contents(&rig.last()), [true; 3]);
        assert!(rig.last().mentions("begin"));
    }
}

#[test]
fn a_key_a_bill_a_rate_or_a_policy_is_never_repaired() {
    for (status, error, code) in [
        (400, json!({"message": "API key not valid."}), "auth"),
        (403, json!({"message": "No access to this image."}), "auth"),
        (400, json!({"message": "Your credit balance is too low."}), "billing"),
        (400, json!({"message": "Too many requests. Try again in 9h."}), "rate_limit"),
        (413, json!({"code": "rate_limit_exceeded", "message": "Try again in 9h."}), "rate_limit"),
        (
            400,
            json!({"code": "content_filter", "message": "The image was filtered."}),
            "model_error",
        ),
        (400, json!({"code": "data_inspection_failed", "message": "No."}), "model_error"),
        (400, json!({"message": "Your prompt may violate our usage policy."}), "model_error"),
    ] {
        let rig = refusing(Api::Chat, |_| false);
        fill(&rig);
        rig.server.add([Reply::error(status, error.clone())]);
        rig.say_with("go", &THINKING).fails_with(code);
        assert_eq!(rig.server.received().len(), 3, "{error}");

        rig.server.add([Reply::vendor_error(400, OPAQUE), Reply::error(status, error.clone())]);
        rig.say_with("go", &THINKING).fails_with(code);
        assert_eq!(rig.server.received().len(), 5, "{error} ends a search");
    }
}

#[test]
fn an_image_is_left_out_whatever_the_status_of_its_refusal() {
    for status in [404, 500] {
        let refusal = Reply::error(status, json!({"message": OPAQUE})).header("retry-after", "0");
        let answer =
            move |it: &Request| if it.mentions(PNG) { refusal.clone() } else { Reply::text("ok") };
        let rig = Rig::on(Api::Chat, ModelServer::answering(answer));
        rig.room.write("p.png", png(4, 4));
        let image = rig.room.workspace.join("p.png");
        let result = rig.say_with("see", &["--image", image.to_str().unwrap()]).ok().json();
        assert!(result["repairs"][0].as_str().unwrap().contains("images"), "{result}");
        assert_eq!(rig.say("next").ok().json()["repairs"], json!(null));
    }
}

#[test]
fn two_faults_at_once_are_repaired_together() {
    let rig =
        refusing(Api::Responses, |it| it.mentions("go on") && contents(it)[1..] != [false; 2]);
    fill(&rig);
    let (note, _) = rig.repaired(Reply::text("Done."), &THINKING);
    assert!(note.contains("reasoning") && note.contains("images"), "{note}");
    rig.has_settled(&THINKING);
}

#[test]
fn reasoning_from_before_a_change_of_key_is_dropped_and_later_reasoning_is_kept() {
    let vendors = [
        (Api::Messages, Vendor::Generic),
        (Api::Responses, Vendor::Generic),
        (Api::Chat, Vendor::OpenRouter),
        (Api::Chat, Vendor::Gemini),
    ];
    for (api, vendor) in vendors {
        let rig = Rig::on(api, ModelServer::start([]).as_vendor(vendor).expecting(Rule::Signature));
        rig.room.write("p.png", png(4, 4));
        fill(&rig);
        rig.server.rotate_key();
        rig.server.add([read("a.txt").reasoning("Anew")]);
        let (note, _) = rig.repaired(Reply::text("Done."), &THINKING);
        assert!(note.ends_with("accepted it without the model's earlier reasoning"), "{note}");
        assert_eq!(contents(&rig.last()), [true, false, true], "{vendor:?}");
        assert!(rig.last().mentions(Reply::SIGNATURE), "the new reasoning");
        rig.has_settled(&THINKING);
    }
}

#[test]
fn a_server_that_takes_no_reasoning_back_is_sent_none_after_two_refusals() {
    let rig = refusing(Api::Chat, |request| request.mentions("Ponder"));
    let round = |path| read(path).reasoning("Ponder");
    rig.server.add([round("a.txt"), round("b.txt"), round("a.txt")]);
    assert_eq!(rig.repaired(Reply::text("Done.").reasoning("Ponder"), &[]).0.lines().count(), 2);
    rig.has_settled(&[]);
}

#[test]
fn a_text_only_model_gets_a_note_and_the_command_warns() {
    for api in Api::ALL {
        let rig = Rig::on(
            api,
            ModelServer::start([Reply::text("Blind.")]).text_only().expecting(Rule::Image),
        );
        rig.room.write("p.png", png(4, 4));
        let ran = rig.room.tackroom(&["run", "look", "--image", "p.png", "--session", "s"]).ok();
        assert!(
            ran.stderr.contains("warning: acme/m refused") && ran.stderr.contains("images"),
            "{}",
            ran.stderr
        );
        assert!(rig.last().mentions("image was left out"));
        rig.has_settled(&[]);
    }
}

#[test]
fn of_too_many_images_the_newest_stay() {
    let rig = refusing(Api::Chat, |request| request.body.to_string().matches(PNG).count() > 1);
    fill(&rig);
    let (note, _) = rig.repaired(Reply::text("Done."), &["--image", "p.png"]);
    assert!(note.ends_with("without the images of earlier messages"), "{note}");
    assert!(rig.last().conversation().last().unwrap().starts_with("image: "));
}

#[test]
fn the_quirks_of_a_vendor_under_another_name_are_found_and_lose_nothing() {
    for vendor in [Vendor::DeepSeek, Vendor::Mistral, Vendor::StrictTemplate] {
        let server = ModelServer::start([]).as_vendor(vendor);
        [Rule::Reasoning, Rule::Roles, Rule::Id, Rule::UnknownField]
            .into_iter()
            .for_each(|rule| server.expect(rule));
        let other = ModelServer::start([read("p.png"), Reply::status(401)]);
        let providers =
            json!({"acme": server.provider(Api::Chat), "other": other.provider(Api::Messages)});
        let rig =
            Rig::on(Api::Chat, server).with_section("models", json!({"providers": providers}));
        rig.room.write("p.png", png(4, 4));
        rig.say_with("go", &["--model", "other/m"]).fails_with("auth");
        let (note, refusals) = rig.repaired(Reply::text("Done."), &[]);
        assert!(
            refusals > 0
                && (note.is_empty() || note.ends_with("it without the setting `stream_options`")),
            "{note}"
        );
        assert!(rig.last().mentions(PNG));
        rig.has_settled(&[]);
    }
}

#[test]
fn a_level_that_the_model_lacks_becomes_the_nearest_and_other_levels_are_still_sent() {
    let server = ModelServer::start([]).expecting(Rule::Setting);
    let rig = Rig::serving("acme/claude-opus-4-6", Api::Messages, server);
    let effort = || rig.last().body["output_config"]["effort"].clone();
    let (note, _) = rig.repaired(Reply::text("Done."), &["--thinking", "xhigh"]);
    assert!(note.ends_with(r#"with `output_config.effort` set to "high""#), "{note}");
    rig.has_settled(&["--thinking", "xhigh"]);
    assert_eq!(effort(), "high");
    rig.has_settled(&["--thinking", "low"]);
    assert_eq!(effort(), "low");
}

#[test]
fn a_model_that_takes_tools_only_without_thinking_is_told_not_to_think() {
    for options in [&[][..], &THINKING] {
        let rig = Rig::serving(
            "openai/gpt-5.6",
            Api::Chat,
            ModelServer::start([]).expecting(Rule::Setting),
        );
        let (note, _) = rig.repaired(Reply::text("Done."), options);
        assert!(note.ends_with(r#"with `reasoning_effort` set to "none""#), "{note}");
        rig.has_settled(options);
    }
}

#[test]
fn an_output_limit_that_is_too_high_is_lowered() {
    for (api, most) in [(Api::Messages, 8192), (Api::Messages, 4096), (Api::Chat, 4096)] {
        let rig = refusing(api, move |request| request.body["max_tokens"].as_u64() > Some(most));
        let rig = rig.with("models", json!([{"id": "m", "maxTokens": 30_000}]));
        assert!(rig.repaired(Reply::text("Done."), &[]).0.contains("output limit"));
        assert_eq!(rig.last().body["max_tokens"].as_u64(), (api == Api::Messages).then_some(most));
        rig.has_settled(&[]);
    }
}

/// A model with a window of 4,000 tokens that the host does not know of.
fn narrow(api: Api, wording: &str) -> Rig {
    let respond = |it: &Request| {
        Reply::text(if it.body.get("tools").is_some() { "Noted." } else { "THE GIST" })
    };
    Rig::on(api, ModelServer::answering(respond).with_window(4000, wording).expecting(Rule::Window))
}

#[test]
fn an_overflow_in_any_wording_is_summarised_and_its_limit_is_learned() {
    let known = "The input token count (9000) exceeds the maximum number of tokens allowed";
    for (api, wording) in Api::ALL.into_iter().zip([OPAQUE, known, OPAQUE]) {
        let rig = narrow(api, wording);
        let say = |n| rig.say(&format!("topic-{n} {}", "word ".repeat(500))).ok().json();
        let repaired = Vec::from_iter((0..16).filter(|n| say(*n).get("repairs").is_some()));
        assert_eq!(repaired.len(), if wording == known { 1 } else { 2 }, "{repaired:?} on {api:?}");
        assert!(rig.last().mentions("THE GIST") && !rig.last().mentions("topic-0"));
        assert!(rig.room.transcript("s")[0].contains("topic-0"));
    }
}

#[test]
fn a_summary_that_repairs_one_model_is_not_read_by_another() {
    let rig =
        refusing(Api::Chat, |it| it.body["model"] == "m" && it.body.to_string().len() > 12_000);
    rig.server.add([Reply::text("Noted.")]);
    rig.say_with(&"old ".repeat(4000), &["--model", "acme/large"]).ok();
    rig.server.add([Reply::text("THE GIST")]);
    assert!(rig.repaired(Reply::text("Done."), &[]).0.contains("shortened"));
    assert!(rig.last().mentions("THE GIST"));
    rig.has_settled(&[]);
    rig.repaired(Reply::text("All of it."), &["--model", "acme/large"]);
    assert!(rig.last().mentions("old old") && !rig.last().mentions("THE GIST"));
}

#[test]
fn a_result_that_overflows_is_cut_in_later_turns_too() {
    let rig = narrow(Api::Responses, OPAQUE);
    rig.room.write("long.txt", "many words\n".repeat(1900));
    rig.server.add([read("long.txt")]);
    assert!(rig.repaired(Reply::text("Done."), &[]).0.contains("shortened"));
    assert!(rig.last().mentions("truncated"));
    rig.has_settled(&[]);
}

#[test]
fn a_prompt_that_is_always_refused_costs_only_its_own_turn() {
    for api in Api::ALL {
        let rig = refusing(api, |request| request.mentions("doomed"));
        fill(&rig);
        rig.say_with("doomed", &THINKING).fails_with("model_error");
        let (note, _) = rig.repaired(Reply::text("Done."), &THINKING);
        assert!(note.ends_with("it without the earlier prompts that got no answer"), "{note}");
        assert_eq!(contents(&rig.last()), [true; 3]);
        rig.has_settled(&THINKING);
    }
}

#[test]
fn a_result_that_is_always_refused_is_left_out() {
    let rig = refusing(Api::Messages, |request| request.mentions("beta"));
    rig.server.add([read("a.txt"), read("b.txt")]);
    let (note, _) = rig.repaired(Reply::text("Done."), &[]);
    assert!(note.ends_with("it without the newest tool results"), "{note}");
    assert!(rig.last().mentions("alpha"));
    rig.has_settled(&[]);
}

#[test]
fn an_old_message_that_is_refused_later_is_left_out_and_teaches_no_limit() {
    for words in [1, 4000] {
        let rig = refusing(Api::Chat, |it| it.body["model"] == "m" && it.mentions("doomed"));
        rig.server.add([Reply::text("Noted.")]);
        rig.say_with(&"doomed ".repeat(words), &["--model", "acme/other"]).ok();
        let (note, _) = rig.repaired(Reply::text("Done."), &[]);
        assert!(note.ends_with("it without older messages"), "{note}");
        rig.has_settled(&[]);
        rig.server.add([Reply::text("Noted.")]);
        rig.say(&"long ".repeat(8000)).ok();
        rig.has_settled(&[]);
    }
}

#[test]
fn a_summary_that_failed_is_asked_for_again_in_a_later_turn() {
    let rig =
        refusing(Api::Chat, |it| it.body["model"] == "m" && it.body.to_string().len() > 14_000);
    rig.server.add([Reply::text("Noted.")]);
    rig.say_with(&"old ".repeat(4000), &["--model", "acme/large"]).ok();
    for (summary, is_sent) in [(" ", false), ("THE GIST", true)] {
        rig.server.add([Reply::text(summary)]);
        assert!(rig.repaired(Reply::text("Done."), &[]).0.contains("shortened"));
        assert_eq!(rig.last().mentions("THE GIST"), is_sent);
    }
}

#[test]
fn an_overflow_that_quotes_the_output_limit_does_not_cost_the_limit() {
    let rig = narrow(Api::Messages, "input length and `max_tokens` exceed context limit");
    for n in 0..8 {
        rig.say(&format!("topic-{n} {}", "word ".repeat(500))).ok();
    }
    assert!(rig.last().mentions("THE GIST"));
    assert_eq!(rig.last().body["max_tokens"], 8192);
}

#[test]
fn a_model_that_says_it_has_no_tools_is_offered_none() {
    let server = ModelServer::start([])
        .refusing("tiny does not support tools", |it| it.body.get("tools").is_some());
    let rig = Rig::on(Api::Chat, server.expecting(Rule::Custom));
    assert_eq!(
        rig.repaired(Reply::text("Done."), &[]),
        ("acme/m refused a request, and accepted it without tools".to_owned(), 1)
    );
    rig.has_settled(&[]);
}

#[test]
fn a_field_of_a_reply_that_the_server_does_not_take_back_is_left_out() {
    let rig = refusing(Api::Messages, |request| request.mentions("novelty"));
    let block = json!({"type": "text", "text": "Hello.", "novelty": 1});
    rig.server.add([Reply::default().block(block)]);
    rig.say("hi").ok();
    assert!(rig.repaired(Reply::text("Done."), &[]).1 > 0);
    assert!(rig.last().mentions("Hello."));
    rig.has_settled(&[]);
}

#[test]
fn a_repair_ends_with_a_reset_or_another_address() {
    let rig = refusing(Api::Chat, has_level);
    rig.repaired(Reply::text("Done."), &THINKING);
    rig.has_settled(&THINKING);
    rig.room.tackroom(&["sessions", "reset", "s"]).ok();
    assert!(rig.repaired(Reply::text("Done."), &THINKING).1 > 0);

    let better = ModelServer::start([Reply::text("Done.")]);
    rig.with("baseUrl", json!(better.base_url())).say_with("go", &THINKING).ok();
    assert!(has_level(&better.requests()[0]));
}

#[test]
fn a_repair_is_an_event() {
    let rig = refusing(Api::Chat, has_level);
    rig.server.add([Reply::text("Done.")]);
    let events = rig.room.tackroom(&["run", "go", "--events", "--thinking", "high"]).ok().lines();
    let text = "acme/m refused a request, and accepted it without the setting `reasoning_effort`";
    assert!(
        events.contains(&json!({"type": "repair", "model": "acme/m", "text": text})),
        "{events:?}"
    );
}
