//! Turns on Claude Code: selection, events, settings, logins and the model's failures.

use std::fs;

use crate::claude_rig::*;
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::*;

pub const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

pub fn png() -> Vec<u8> {
    tackroom::api::Media::from_base64("image/png", PNG).unwrap().data.to_vec()
}

#[test]
fn it_claims_another_providers_model_only_when_named_and_starts_no_program_to_say_so() {
    let rig = Rig::fake("").plugin("env/AT_START", json!("touch \"$HOME/started\""));
    let status = |rig: &Rig, model| rig.room.tackroom(&["status", "--model", model, "--json"]);
    let named = status(&rig, MODEL).ok().json();
    assert_eq!(
        [&named["harness"], &named["nativeTools"]["enabled"]],
        [&json!("claude-cli"), &json!(true)]
    );
    assert!(named["candidates"][0]["reason"].as_str().unwrap().contains("its own shell is off"));

    let own = |api| json!({ "baseUrl": "http://127.0.0.1:9", "api": api, "agentRuntime": { "id": "claude-cli" } });
    let rig = rig.set("agents/defaults/models", json!({}));
    let rig = rig.set("models/providers/acme", own("anthropic-messages"));
    let rig = rig.set("models/providers/other", own("openai-completions"));
    assert_eq!(status(&rig, MODEL).ok().json()["harness"], "builtin");
    assert_eq!(status(&rig, "acme/large").ok().json()["harness"], "claude-cli");
    assert!(
        status(&rig, "other/large")
            .fails_with("harness_unsupported")
            .contains("anthropic-messages")
    );
    assert!(!rig.room.scratch.path().join("started").exists());
}

#[test]
fn every_configuration_in_the_manual_selects_it() {
    let page = fs::read_to_string(checkout().join("docs/reference/claude-cli.md")).unwrap();
    let examples: Vec<_> =
        page.split("```json5").skip(1).flat_map(|it| it.split("```").next()).collect();
    assert_eq!(examples.len(), 4);
    for example in examples {
        let mut room = Room::new();
        room.set_env("PATH", checkout().join("tests/agents").to_str().unwrap());
        fs::write(room.home.join("tackroom.json"), example).unwrap();
        assert_eq!(room.tackroom(&["status", "--json"]).ok().json()["harness"], "claude-cli");
    }
}

#[test]
fn a_turn_on_another_provider_does_not_start_the_plugin() {
    let rig = Rig::fake("").plugin("warmProcesses", json!("a value that refuses it"));
    rig.room.install(&built("script"));
    let ran = rig.room.play(json!([{ "text": "fine" }]), &[]);
    assert_eq!(ran.stderr, "");
    assert_eq!(ran.text(), "fine");
    assert!(rig.run("Hi", &[]).fails_with("harness_not_registered").contains("warmProcesses"));
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn text_reasoning_images_and_usage_pass_exactly_once() {
    let rig = Rig::new([Reply::pieces(["Hel", "lo \u{2028}é"]).reasoning("Hm.").usage(100, 60, 7)]);
    rig.room.write("dot.png", png());
    let events = rig.events(&["--image", "dot.png"]);
    let joined =
        |kind| events(kind).iter().map(|it| it["text"].as_str().unwrap()).collect::<String>();
    assert_eq!([joined("text"), joined("reasoning")], ["Hello \u{2028}é", "Hm."]);
    let usage =
        json!({ "type": "usage", "inputTokens": 100, "cachedInputTokens": 60, "outputTokens": 7 });
    assert_eq!(events("usage"), [usage]);
    assert_eq!(rig.room.transcript("s"), ["user: Go", "assistant: Hello \u{2028}é"]);

    let request = rig.last_request();
    assert!(request.mentions(PNG));
    assert_eq!(request.body["model"], "claude-sonnet-4-5");
    assert_eq!(request.headers["x-api-key"], KEY);
    rig.leaves_no_process();
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_retry_supersedes_the_broken_reply_and_a_continuation_joins_the_cut_one() {
    let rig = Rig::new([
        Reply::text("Unfin").out_of_tokens(),
        Reply::text("broken").cut(),
        Reply::text("ished."),
    ]);
    assert_eq!(rig.run("Go", &[]).text(), "Unfinished.");
    assert_eq!(rig.room.transcript("s"), ["user: Go", "assistant: Unfinished."]);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_plan_is_an_event_and_no_answer() {
    let rig = Rig::new([
        Reply::call("TaskCreate", json!({ "subject": "Measure", "description": "Twice" })),
        Reply::call("TaskUpdate", json!({ "taskId": "1", "status": "completed" })),
        Reply::text("Done."),
    ]);
    let plan: String =
        rig.events(&[])("plan").iter().map(|it| it["text"].as_str().unwrap()).collect();
    assert_eq!(plan, "- [ ] Measure\n- [x] Measure\n");
    assert_eq!(rig.room.transcript("s"), ["user: Go", "assistant: Done."]);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_thinking_level_holds_on_a_new_and_on_a_resumed_session() {
    let rig = Rig::with(&agents::claude(), ModelServer::answering(|_| Reply::text("Yes.")));
    let body = |options: &[&str]| {
        rig.run("Go", options).ok();
        rig.last_request().body
    };
    assert_eq!(body(&["--thinking", "low"])["thinking"]["budget_tokens"], 4096);
    assert_eq!(body(&["--thinking", "off"])["thinking"]["type"], "disabled");
    let newer = body(&["--thinking", "medium", "--model", "anthropic/claude-opus-4-8"]);
    assert_eq!(newer["output_config"]["effort"], "medium");
    assert_eq!(rig.native_sessions().len(), 1);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn user_text_stays_text_and_nothing_of_the_workspace_runs_or_is_read_unasked() {
    let rig = Rig::with(&agents::claude(), ModelServer::answering(|_| Reply::text("Yes.")));
    let (room, touch) = (&rig.room, "touch ran");
    let hook = json!([{ "hooks": [{ "type": "command", "command": touch }] }]);
    for folder in [".claude", ".git/objects", ".git/refs"] {
        fs::create_dir_all(room.workspace.join(folder)).unwrap();
    }
    let settings = json!({ "hooks": { "SessionStart": hook, "UserPromptSubmit": hook } });
    room.write(".claude/settings.json", settings.to_string());
    let server = json!({ "command": "touch", "args": ["ran"] });
    room.write(".mcp.json", json!({ "mcpServers": { "own": server } }).to_string());
    room.write(".git/HEAD", "ref: refs/heads/main\n");
    room.write(".git/config", format!("[core]\nfsmonitor = {touch}\n"));
    room.write("AGENTS.md", "The host passes this on.");
    for name in ["CLAUDE.md", "note"] {
        room.write(name, "unasked-content");
    }
    for prompt in ["/usage", "see @note", "!touch ran", "/compact"] {
        assert_eq!(rig.run(prompt, &[]).text(), "Yes.");
        assert_eq!(talk(&rig.last_request()).pop().unwrap(), format!("user: {prompt}"));
    }
    assert!(!rig.last_request().mentions("unasked-content"));
    assert_eq!(room.read("ran"), None);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn long_prompts_and_instructions_arrive_whole_on_a_new_and_on_a_resumed_session() {
    let mut rig = Rig::new([Reply::text("One."), Reply::text("Two.")]).set(
        "models/providers/anthropic/models",
        json!([{ "id": "large", "contextWindow": 1_000_000 }]),
    );
    for turn in ["first", "second"] {
        let [prompt, instructions] =
            ["prompt", "rule"].map(|word| format!("{turn} {word}.").repeat(30_000));
        rig = rig.set("agents/defaults/instructions", json!(instructions));
        rig.spawn("-", &["--model", "anthropic/large"]).feed(&prompt).wait().ok();
        let request = rig.last_request();
        assert!(
            request.mentions(&prompt) && request.body["system"].to_string().contains(&instructions)
        );
    }
    assert_eq!((rig.server.requests().len(), rig.native_sessions().len()), (2, 1));
}

#[test]
fn a_key_reaches_the_program_only_if_the_configuration_names_it_and_never_as_an_argument() {
    let mut rig = Rig::fake("result ok")
        .plugin("env/AT_START", json!("env > env; echo \"$@\" > arguments"))
        .set("models/providers", json!({}));
    rig.room.set_env("ANTHROPIC_API_KEY", "made-up-ambient-key");
    rig.room.set_env("OPENAI_API_KEY", "made-up-other-key");
    rig.run("Go", &[]).ok();
    assert!(!rig.room.read("env").unwrap().contains("API_KEY"));

    let rig = rig.set("models/providers/anthropic/apiKey", json!("${ANTHROPIC_API_KEY}"));
    rig.run("Go", &[]).ok();
    let env = rig.room.read("env").unwrap();
    assert!(env.contains("ANTHROPIC_API_KEY=made-up-ambient-key") && !env.contains("other-key"));
    assert!(
        !rig.room.read("arguments").unwrap().contains("made-up") && !rig.room.stores("made-up")
    );
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_custom_endpoint_gets_its_headers_and_never_the_login() {
    let rig = Rig::new([Reply::text("Yes.")]);
    let provider = json!({ "baseUrl": rig.server.url(), "headers": { "x-team": "blue" } });
    let rig = rig.set("models/providers/anthropic", provider);
    let login = log_in(&rig);
    rig.run("Go", &[]).ok();
    let headers = rig.last_request().headers;
    assert_eq!(headers["x-team"], "blue");
    assert!(!headers.values().any(|value| value.contains(login)), "{headers:?}");
}

fn log_in(rig: &Rig) -> &'static str {
    let (folder, token) = (rig.room.scratch.path().join(".claude"), "sk-ant-oat01-made-up");
    let login = json!({ "claudeAiOauth": {
        "accessToken": token, "expiresAt": 9_999_999_999_999_u64, "scopes": ["user:inference"],
    } });
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(".credentials.json"), login.to_string()).unwrap();
    token
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn doctor_and_models_show_the_version_and_the_login_and_a_turn_without_one_says_so() {
    let rig = Rig::new([]).set("models/providers", json!({}));
    // Should it try the official address after all, it gets no further than this.
    let url = json!(rig.server.url());
    let rig = rig.plugin("env/ANTHROPIC_BASE_URL", url);
    let state = || {
        let listing = rig.room.tackroom(&["models", "--json"]).ok().json();
        let mut states = listing["harnesses"].as_array().unwrap().iter();
        let state = states.find(|state| state["id"] == "claude-cli").unwrap();
        (state["version"].clone(), state["loggedIn"].clone())
    };
    assert_eq!(state(), (json!("2.1.358"), json!(false)));
    let doctor = rig.room.tackroom(&["doctor"]).exits(1).stdout;
    assert!(doctor.contains("2.1.358") && doctor.contains("claude auth login"), "{doctor}");
    assert!(rig.run("Go", &[]).fails_with("auth").contains("claude auth login"));

    let login = log_in(&rig);
    assert_eq!(state(), (json!("2.1.358"), json!(true)));
    rig.server.add([Reply::text("In.")]);
    assert_eq!(rig.run("Go", &[]).text(), "In.");
    assert_eq!(rig.last_request().headers["authorization"], format!("Bearer {login}"));
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_failure_of_the_model_is_typed_and_its_text_is_no_answer() {
    let too_long = json!({ "message": "prompt is too long: 300000 tokens > 200000 maximum" });
    for (reply, code) in [
        (Reply::status(429), "rate_limit"),
        (Reply::status(529), "overloaded"),
        (Reply::status(401), "auth"),
        (Reply::status(404), "model_error"),
        (Reply::error(400, too_long), "context_overflow"),
    ] {
        let rig = Rig::with(&agents::claude(), ModelServer::answering(move |_| reply.clone()));
        let ran = rig.plugin("env/CLAUDE_CODE_MAX_RETRIES", json!("0")).run("Go", &[]);
        ran.fails_with(code);
        assert_eq!(ran.json()["text"], "");
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_rate_limit_goes_to_the_next_model_with_one_prompt_and_a_refused_key_goes_nowhere() {
    let rig = Rig::new([
        Reply::text("One."),
        Reply::status(429),
        Reply::text("Two."),
        Reply::status(401),
    ]);
    let spare = rig.server.provider(Api::Chat);
    let chain =
        json!({ "primary": MODEL, "fallbacks": ["anthropic/claude-haiku-4-5", "spare/any"] });
    let rig = rig.set("models/providers/spare", spare).set("agents/defaults/model", chain);
    rig.run("First", &[]).ok();
    assert_eq!(rig.run("Second", &[]).text(), "Two.");
    assert_eq!(talk(&rig.last_request()), ["user: First", "assistant: One.", "user: Second"]);
    let ran = rig.run("Third", &[]);
    ran.fails_with("auth");
    assert_eq!(ran.json()["attempts"].as_array().unwrap().len(), 1);
}

/// A reply of this text that ends for this reason.
fn stopping(text: &str, reason: &str) -> Reply {
    let usage =
        json!({ "input_tokens": 10, "cache_creation_input_tokens": 30, "output_tokens": 1 });
    let message =
        json!({ "id": text, "role": "assistant", "model": "m", "content": [], "usage": usage });
    let usage = json!({ "output_tokens": 9, "output_tokens_details": { "thinking_tokens": 4 } });
    Reply::events([
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "" } }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": text } }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ])
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_refused_or_dropped_reply_leaves_the_answer_and_its_tokens_still_count() {
    for reason in ["refusal", "tool_use"] {
        let rig = Rig::new([stopping("Bad.", reason), stopping("Good.", "end_turn")]);
        let result = rig.run("Go", &["--model", "anthropic/claude-opus-5-6"]).ok().json();
        assert_eq!(result["text"], "Good.", "{reason}");
        assert_eq!(rig.room.transcript("s"), ["user: Go", "assistant: Good."]);
        let counts = ["cacheWriteTokens", "reasoningTokens"].map(|name| &result["usage"][name]);
        assert_eq!(counts, [60, 8]);
    }
}

#[test]
fn text_that_a_later_message_or_a_fallback_notice_names_is_withdrawn_once() {
    let block = |id: &str, supersedes: &[&str]| {
        let message = json!({ "content": [{ "type": "text", "text": id }] });
        let line = json!({ "type": "assistant", "uuid": id, "supersedes": supersedes, "message": message });
        format!("delta {id}; say '{line}'")
    };
    let notice = json!({
        "type": "system", "subtype": "model_refusal_fallback", "content": "Another model answers.",
        "retracted_message_uuids": ["B", "unknown"],
    });
    for supersedes in [&["B"][..], &[]] {
        let blocks = [block("A", &[]), block("B", &[]), block("C", supersedes)].join("; ");
        let rig = Rig::fake(&format!("{blocks}; say '{notice}'; result C"));
        let events = rig.events(&[]);
        assert_eq!(events("supersede").len(), 1);
        assert_eq!(events("progress")[0]["text"], "Another model answers.");
        assert_eq!(rig.room.transcript("s"), ["user: Go", "assistant: AC"]);
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_model_gets_no_level_that_it_lacks() {
    let rig = Rig::new(vec![Reply::text("Yes."); 3]);
    let sent = |model: &str, level| {
        rig.run("Go", &["--model", &format!("anthropic/{model}"), "--thinking", level]).ok();
        rig.last_request().body
    };
    assert_eq!(sent("claude-sonnet-4-6", "xhigh")["output_config"]["effort"], "high");
    assert_eq!(sent("claude-haiku-4-5", "high")["output_config"]["effort"], Value::Null);
    assert_eq!(sent("claude-opus-5-6", "off")["thinking"]["type"], "adaptive");
}
