//! Codex's own models: its default, their thinking levels, their usage and their limits.

use std::fs;

use tackroom::api::testing::TestHost;
use tackroom::api::{Event, FailureKind};

use crate::codex_faults::{patient, pids};
use crate::support::codex::*;
use crate::support::model::Reply;
use crate::support::*;

/// A room in which Codex's login leads to the scripted model. `settings` start its `config.toml`.
fn logged_in(version: &'static str, settings: &str) -> CodexRoom {
    let room = CodexRoom::new(version, []);
    let config = format!("{settings}\nopenai_base_url = '{}/v1'\n", room.model.url());
    fs::write(room.codex_home().join("config.toml"), config).unwrap();
    fs::write(room.codex_home().join("auth.json"), r#"{"OPENAI_API_KEY":"made-up"}"#).unwrap();
    room
}

fn request_of(room: &CodexRoom, model: &str, options: &[&str]) -> Value {
    room.model.add([Reply::text("Yes.")]);
    room.say(model, "Go", options).ok();
    room.last_request().body
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn default_is_the_model_of_its_settings_or_else_its_own_choice() {
    for (version, choice) in [(NEWEST, "gpt-6.3-astra"), (OLDEST, "gpt-5.5")] {
        let room = logged_in(version, "");
        assert_eq!(request_of(&room, "codex/gpt-other", &[])["model"], "gpt-other");
        assert_eq!(request_of(&room, "codex/default", &[])["model"], choice);
        let room = logged_in(version, "model = 'chosen'");
        assert_eq!(request_of(&room, "codex/default", &[])["model"], "chosen");
        assert_eq!(request_of(&room, "local/default", &[])["model"], "default");
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_level_that_the_model_lacks_becomes_the_nearest_and_no_level_its_default() {
    for (version, model, default) in
        [(NEWEST, "gpt-6.3-astra", "low"), (OLDEST, "gpt-5.4", "xhigh")]
    {
        let (room, model) = (logged_in(version, ""), format!("codex/{model}"));
        let effort = |options: &[&str]| {
            // Recent models take a new level as an item of the input, which keeps the cache valid.
            let body = request_of(&room, &model, options);
            let mut items = body["input"].as_array().unwrap().iter();
            let update = items.rfind(|item| item["type"] == "configuration_update");
            update.unwrap_or(&body)["reasoning"]["effort"].clone()
        };
        for (wanted, sent) in [("off", "low"), ("minimal", "low"), ("high", "high")] {
            assert_eq!(effort(&["--thinking", wanted]), sent);
        }
        assert_eq!(effort(&[]), default);
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_refusal_of_a_model_lists_those_on_offer() {
    for (version, offered) in [(NEWEST, "gpt-6.3-astra"), (OLDEST, "gpt-5.4")] {
        let room = logged_in(version, "");
        let refusal = |model, said: &str| {
            room.model.add([Reply::error(400, json!({ "message": said }))]);
            room.say(model, "Go", &[]).fails_with("model_error")
        };
        assert!(refusal("codex/unknown", "No.").contains(offered));
        assert!(refusal("codex/gpt-5.5", "The 'gpt-5.5' model is retired.").contains(offered));
        assert!(!refusal("codex/gpt-5.5", "A bad image.").contains(offered));
    }
}

/// The provider's models, as `tackroom models` lists them without a warning.
fn listed(room: &Room) -> Vec<Value> {
    let ran = room.tackroom(&["models", "--all", "--json"]).ok();
    assert_eq!(ran.stderr, "");
    let mut models = ran.json()["models"].as_array().cloned().unwrap();
    models.retain(|it| it["model"].as_str().unwrap().starts_with("codex/"));
    models
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_models_on_offer_are_listed_beside_the_default() {
    for (version, offered, name) in
        [(NEWEST, "codex/gpt-6.3-astra", "GPT-6.3-Astra"), (OLDEST, "codex/gpt-5.5", "GPT-5.5")]
    {
        let models = listed(&logged_in(version, ""));
        let find = |id: &str| models.iter().find(|it| it["model"] == id);
        assert!(find("codex/default").is_some(), "{models:?}");
        assert_eq!(find(offered).unwrap()["name"], name);
    }
}

#[test]
fn the_list_has_every_page_and_no_hidden_model_and_starts_codex_once() {
    let ids = |room: &Room| Vec::from_iter(listed(room).iter().map(|it| it["model"].clone()));
    assert_eq!(ids(&Room::new()), ["codex/default"]);
    let room = patient();
    assert_eq!(ids(&room), ["codex/default", "codex/first", "codex/last"]);
    assert_eq!(pids(&room).len(), 2, "one app-server, and the child that it leaves");
}

#[tokio::test]
#[ignore = "needs scripts/install-agents"]
async fn cache_writes_reasoning_tokens_and_the_wait_for_a_limit_are_reported() {
    let room = logged_in(NEWEST, "");
    let usage = json!({
        "input_tokens": 100, "input_tokens_details": { "cached_tokens": 20, "cache_write_tokens": 30 },
        "output_tokens": 9, "output_tokens_details": { "reasoning_tokens": 4 }, "total_tokens": 109,
    });
    let completed =
        json!({ "type": "response.completed", "response": { "id": "r", "usage": usage } });
    let reset = jiff::Timestamp::now().as_second() + 7200;
    let limit = Reply::error(429, json!({ "type": "usage_limit_reached" }))
        .header("x-codex-primary-used-percent", "100")
        .header("x-codex-primary-reset-at", &reset.to_string());
    room.model.add([Reply::events([completed]), limit]);

    let host = TestHost::with_config(tackroom_codex::register, alone(NEWEST, &room)).unwrap();
    let events = host.run("codex/gpt-5.5", "Go").await.unwrap().events;
    let Some(Event::Usage(usage)) = events.last() else { panic!("{events:?}") };
    assert_eq!((usage.cache_write_tokens, usage.reasoning_tokens), (30, 4));
    let failure = host.run("codex/gpt-5.5", "Go").await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::RateLimit);
    assert!(matches!(failure.retry_after_ms, Some(3_600_000..=7_200_000)), "{failure:?}");
}
