//! Turns on the real Codex: events, tools, approvals, questions and failures.

use std::fs;

use rustix::process::Signal;

use crate::support::codex::*;
use crate::support::model::Reply;
use crate::support::*;

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

fn texts(events: &[Value], kind: &str) -> String {
    let of_kind = events.iter().filter(|event| event["type"] == kind);
    of_kind.map(|event| event["text"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_turn_has_its_text_once_commentary_as_progress_and_each_request_counted() {
    for version in BOTH {
        let commentary = json!({
            "type": "message", "id": "c", "role": "assistant", "phase": "commentary",
            "content": [{ "type": "output_text", "text": "Looking." }],
        });
        let mut room = CodexRoom::new(
            version,
            [
                Reply::call("read", json!({ "path": "a" })).item(commentary).usage(100, 0, 10),
                Reply::pieces(["Hel", "lo."]).reasoning("Hm.").usage(200, 50, 20),
                Reply::text("Again.").usage(300, 0, 30),
            ],
        );
        room.set("agents.defaults.instructions", json!("Be a pirate."));
        room.write("a", "content of a");
        let run = ["run", "Hi", "-m", "local/some-model", "--session", "s", "--events"];
        let events = room.tackroom(&run).ok().lines();
        let seen = ["text", "progress", "reasoning"].map(|kind| texts(&events, kind));
        assert_eq!(seen, ["Hello.", "Looking.", "Hm."]);
        let usage = events.iter().filter(|event| event["type"] == "usage");
        assert_eq!(usage.map(|it| &it["inputTokens"]).collect::<Vec<_>>(), [100, 200]);
        assert_eq!(
            room.transcript("s"),
            ["user: Hi", "assistant: ", "tool: content of a", "assistant: Hello."]
        );
        let request = room.last_request();
        assert_eq!(request.body["model"], "some-model");
        assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
        assert_eq!(counts(&request, ["Be a pirate.", "content of a"]), [1, 1]);

        let again = room.say("local/some-model", "More", &[]).ok().json();
        assert_eq!(again["usage"]["inputTokens"], 300, "{again}");
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn images_and_the_thinking_level_reach_the_model_on_a_resumed_thread_too() {
    for version in BOTH {
        let read = Reply::call("read", json!({ "path": "a.png" }));
        let room = CodexRoom::new(version, [Reply::text("One."), read, Reply::text("Two.")]);
        room.write("a.png", tackroom::api::Media::from_base64("", PIXEL).unwrap().data);
        room.say("local/gpt-5.5", "Look", &["--image", "a.png", "--thinking", "high"]).ok();
        assert_eq!(room.last_request().body["reasoning"]["effort"], "high");
        room.say("local/gpt-5.5", "Read it", &["--thinking", "low"]).ok();
        assert_eq!(room.last_request().body["reasoning"]["effort"], "low");
        assert_eq!(counts(&room.last_request(), ["data:image/"]), [2]);
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_plan_without_an_answer_is_classed_as_that() {
    for version in BOTH {
        let plan = json!({ "plan": [{ "step": "Think", "status": "in_progress" }] });
        let room = CodexRoom::new(version, [Reply::call("update_plan", plan), Reply::default()]);
        let settings = "[tools.update_plan]\nenabled = true";
        fs::write(room.codex_home().join("config.toml"), settings).unwrap();
        let ran = room.tackroom(&["run", "Plan", "-m", "local/any", "--events"]).exits(1);
        assert_eq!(texts(&ran.lines(), "plan"), "- [>] Think\n");
        assert!(ran.stdout.contains("planning-only"), "{ran:?}");
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn its_own_tools_need_a_yes_and_reach_the_transcript() {
    for version in BOTH {
        let acts = || {
            let command = shell("echo made | tee a");
            [command, freeform("apply_patch", &patch("b")), Reply::text("Done.")]
        };
        let mut room = CodexRoom::new(version, acts());
        room.set("agents.defaults.sandbox.mode", json!("off"));
        assert_eq!(room.say("local/gpt-5.5", "Act", &[]).unapproved(), "Done.");
        assert_eq!((room.read("a"), room.read("b")), (None, None));

        room.model.add(acts());
        let mut terminal =
            room.at_terminal(&["run", "Act", "-m", "local/gpt-5.5", "--session", "s"]);
        terminal.expect("tee a").expect("[y").press("y\r");
        terminal.expect("create ").expect("+new").expect("[y").press("y\r").wait().ok();
        assert_eq!([room.read("a").unwrap(), room.read("b").unwrap()], ["made\n", "new\n"]);
        assert!(room.transcript("s").contains(&"tool: made\n".to_owned()));
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_sandbox_mode_holds_at_each_resume_whatever_was_approved() {
    for version in BOTH {
        let mut room = CodexRoom::new(version, []);
        for (mode, file, made) in [
            ("read-only", "a", false),
            ("off", "b", true),
            ("read-only", "c", false),
            ("workspace-write", "d", true),
        ] {
            room.set("agents.defaults.sandbox.mode", json!(mode));
            room.model.add([shell(&format!("touch {file}")), Reply::text("Done.")]);
            room.say("local/any", "Act", &["--yes"]).ok();
            // The oldest version cannot take the host's rules, so its shell is off in a sandbox.
            let has_shell = version == NEWEST || mode == "off";
            assert_eq!(room.read(file).is_some(), made && has_shell, "{mode}");
        }
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_question_takes_a_number_and_without_anybody_to_ask_the_turn_goes_on() {
    for version in BOTH {
        let options = ["Red", "Green", "Blue"].map(|it| json!({ "label": it, "description": "." }));
        let question =
            json!({ "id": "c", "header": "Colour", "question": "Which?", "options": options });
        let mut call = json!({
            "type": "function_call", "call_id": "q", "name": "request_user_input",
            "arguments": json!({ "questions": [question] }).to_string(),
        });
        if version == NEWEST {
            call["namespace"] = "message_user".into();
        }
        let script = [Reply::default().item(call), Reply::text("Noted.")];
        let room = CodexRoom::new(version, [script.clone(), script].concat());
        let mut terminal = room.at_terminal(&["run", "Ask", "-m", "local/any", "--json"]);
        terminal.expect("2. Green").expect("Answer: ").press("2\r");
        assert_eq!(terminal.wait().text(), "Noted.");
        assert!(room.last_request().mentions(r#"[\"Green\"]"#));
        assert_eq!(room.say("local/any", "Ask", &[]).text(), "Noted.");
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn text_that_is_streamed_again_after_a_broken_stream_counts_once() {
    for version in BOTH {
        let room = CodexRoom::new(version, [Reply::text("Wrong st").cut(), Reply::text("Right.")]);
        assert_eq!(room.say("local/any", "Hi", &[]).text(), "Right.");
        assert_eq!(room.transcript("s"), ["user: Hi", "assistant: Right."]);
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn failures_are_typed_so_a_limit_falls_back_and_a_refused_key_does_not() {
    for version in BOTH {
        for (status, outcomes) in [
            (429, json!(["rate_limit", "ok"])),
            (500, json!(["overloaded", "ok"])),
            (401, json!(["auth"])),
            (400, json!(["model_error"])),
        ] {
            let model = model::ModelServer::answering(move |request| {
                match request.body["model"] == "two" {
                    true => Reply::text("Second."),
                    false => Reply::status(status),
                }
            });
            let mut room = CodexRoom::new(version, []);
            room.set("models.providers.local.baseUrl", json!(model.url() + "/v1"));
            let chain = json!({ "primary": "local/one", "fallbacks": ["local/two"] });
            room.set("agents.defaults.model", chain);
            let result = room.tackroom(&["run", "The prompt", "--json"]).json();
            let attempts = result["attempts"].as_array().unwrap().iter();
            assert_eq!(
                attempts.map(|it| it["outcome"].clone()).collect::<Value>(),
                outcomes,
                "{result}"
            );
            assert_eq!(counts(model.requests().last().unwrap(), ["The prompt"]), [1]);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn an_interrupted_turn_exits_as_cancelled_and_the_thread_goes_on() {
    for version in BOTH {
        let room = CodexRoom::new(version, [Reply::text("Begun ").hang(), Reply::text("Back.")]);
        let running = room.spawn(&["run", "First ask", "-m", "local/any", "--session", "s"]);
        running.expect("Begun");
        running.signal(Signal::INT);
        running.wait().exits(130);
        let threads = room.threads();
        assert_eq!(room.say("local/any", "Second ask", &[]).text(), "Back.");
        assert_eq!(counts(&room.last_request(), ["First ask", "Second ask"]), [1, 1]);
        assert_eq!(room.threads(), threads);
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn doctor_and_models_show_the_version_and_the_login_and_an_older_codex_is_refused() {
    let state = |room: &CodexRoom, command: &str| {
        let report = room.tackroom(&[command, "--json"]).json();
        report["harnesses"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["id"] == "codex")
            .unwrap()
            .clone()
    };
    for version in BOTH {
        let room = CodexRoom::new(version, []);
        let out = state(&room, "doctor");
        assert_eq!((&out["version"], &out["loggedIn"]), (&json!(version), &json!(false)));
        assert!(out["remedy"].as_str().unwrap().contains("codex login"));
        fs::write(room.codex_home().join("auth.json"), r#"{"OPENAI_API_KEY":"made-up"}"#).unwrap();
        assert_eq!(state(&room, "models")["loggedIn"], true);
    }
    let room = CodexRoom::new("0.124.0", []);
    let message = room.say("local/any", "Hi", &[]).fails_with("harness_failure");
    assert!(message.contains("0.124.0") && message.contains("0.125.0"), "{message}");
    assert!(room.model.requests().is_empty());
    assert!(state(&room, "doctor")["problem"].as_str().unwrap().contains("0.125.0"));
}

#[tokio::test]
#[ignore = "needs scripts/install-agents"]
async fn a_thread_in_memory_keeps_its_sandbox_mode_and_takes_another() {
    for version in BOTH {
        let mut room = CodexRoom::new(version, []);
        let agent = |mode| json!({ "id": mode, "sandbox": { "mode": mode } });
        room.set("agents.list", json!(["off", "read-only", "workspace-write"].map(agent)));
        room.set("tools.approval", json!("allow"));
        let host = room.host();
        let modes = ["off", "off", "read-only", "read-only", "workspace-write", "workspace-write"];
        for (number, mode) in modes.into_iter().enumerate() {
            room.model.add([shell(&format!("touch {number}")), Reply::text("Done.")]);
            let mut request = room.request("local", "s", "Act");
            request.agent = Some(mode.to_owned());
            assert_eq!(host.run(request).await.text, "Done.");
            let writes = mode == "off" || (mode == "workspace-write" && version == NEWEST);
            assert_eq!(room.read(&number.to_string()).is_some(), writes, "{number}");
        }
        host.shutdown().await;
    }
}
