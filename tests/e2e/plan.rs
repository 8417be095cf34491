//! The runtime plan, from C and from Rust.

use tackroom::api::*;

use crate::support::*;

fn planner() -> Room {
    let room = Room::new();
    compile_c("tests/plugins/plan.c", &room.home.join("plugins/plan.so"), &[]);
    room
}

fn ask(room: &Room, function: &str, argument: Value) -> Ran {
    let (model, argument) = (format!("plan/{function}"), argument.to_string());
    room.tackroom(&["run", &argument, "--model", &model, "--session", function, "--json"])
}

fn answer(ran: Ran) -> Value {
    serde_json::from_str(&ran.text()).unwrap()
}

#[test]
fn a_c_harness_reaches_every_service_of_the_plan() {
    let room = planner();
    let tools = json!({ "tools": [{ "name": "a.b" }, { "name": "bad", "inputSchema": 1 }] });
    let fitted = answer(ask(&room, "normalize_tools", tools));
    assert_eq!(fitted["renamed"], json!({ "a_b": "a.b" }));
    assert_eq!(fitted["diagnostics"][0]["tool"], "bad");

    let logged = ask(&room, "log_tool_diagnostics", fitted).ok();
    assert!(logged.stderr.contains(r#"tool="bad" plugin="planner""#), "{logged:#?}");

    assert_eq!(answer(ask(&room, "resolve_transcript_policy", json!({})))["pairToolCalls"], true);
    for (has_media, silent) in [(false, true), (true, false)] {
        let payload = json!({ "text": "<think>hm</think> no_reply", "hasMedia": has_media });
        assert_eq!(answer(ask(&room, "is_silent_payload", payload)), json!({ "silent": silent }));
    }
    assert_eq!(
        answer(ask(
            &room,
            "classify_run_result",
            json!({ "turnCompleted": true, "planText": "1." })
        )),
        json!({ "class": "planning-only", "mayFallBack": true })
    );
    assert_eq!(
        answer(ask(&room, "observability", json!({}))),
        json!({ "resolvedRef": "plan/observability", "provider": "plan", "model": "observability", "harness": "planner" })
    );
}

#[test]
fn one_tool_of_ten_that_cannot_be_offered_is_named_and_the_turn_runs_with_nine() {
    let room = planner();
    let ran = ask(&room, "attempt", json!({}));
    assert!(ran.stderr.contains(r#"tool="kit.4" plugin="planner""#), "{ran:#?}");
    let attempt = answer(ran);
    let names =
        attempt["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap());
    let offered: Vec<_> = names.filter_map(|name| name.strip_prefix("kit_")).collect();
    assert_eq!(offered, ["0", "1", "2", "3", "5", "6", "7", "8", "9"]);
}

#[test]
fn a_renamed_tool_runs_and_is_recorded_under_its_own_name() {
    let result = ask(&planner(), "call_tool", json!({ "name": "kit_7", "args": {} })).ok().json();
    assert!(result["text"].as_str().unwrap().starts_with("ran"), "{result}");
    assert_eq!(result["tools"], json!(["kit.7"]));
}

#[tokio::test]
async fn the_plan_judges_by_the_hosts_record_of_side_effects() {
    struct Judge;

    #[async_trait]
    impl AgentHarness for Judge {
        fn info(&self) -> HarnessInfo {
            HarnessInfo::new("judge", "Judge")
        }

        async fn supports(&self, _: &ModelQuery) -> Result<Support, Failure> {
            Ok(Support::claim())
        }

        async fn run_attempt(&self, _: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
            let end = TerminalState { failure: Some(FailureKind::RateLimit), ..Default::default() };
            let before = turn.runtime_plan().classify_run_result(&end).await?.may_fall_back;
            turn.call_tool(&ToolCall::new("read", json!({ "path": "x" }))).await?;
            let after = turn.runtime_plan().classify_run_result(&end).await?.may_fall_back;
            turn.emit_text(&format!("{before} {after}"));
            Ok(Outcome::Completed)
        }
    }

    let room = Room::new();
    let host = room.embedded().provider(Provider::new("p", "P")).harness(Judge).build().unwrap();
    assert_eq!(host.run(room.request("p", "s", "go")).await.text, "true false");
}
