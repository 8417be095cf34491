mod abilities;
mod hooks;

use super::*;
use crate::*;

/// Does what the prompt says.
struct Puppet;

#[async_trait]
impl AgentHarness for Puppet {
    fn info(&self) -> HarnessInfo {
        HarnessInfo::new("puppet", "Puppet")
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        Ok(if query.provider == "p" { Support::claim() } else { Support::decline("not p") })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        match attempt.user_prompt() {
            "retry" => {
                turn.emit_text("one");
                turn.emit(Event::MessageEnd);
                turn.emit_text("wrong");
                turn.emit(Event::Supersede);
                turn.emit_text("two");
            }
            "ask" => {
                let approval = turn.request_approval(&ApprovalRequest::default()).await?;
                let question = |id: &str| Question { id: id.into(), ..Question::default() };
                let answers = turn.ask_user(&[question("a"), question("b")]).await?;
                turn.emit_text(&json!([approval.approved, answers]).to_string());
            }
            "catch up" => {
                let after = attempt.binding.as_ref().map_or(0, |binding| binding.cursor);
                let unseen = turn.read_history(&HistoryQuery { after, ..Default::default() });
                turn.emit_text(&unseen.await?.messages.len().to_string());
                turn.save_binding(&json!("thread")).await?;
            }
            "wait" => std::future::pending().await,
            "panic" => panic!("on request"),
            tool => turn.emit_text(&turn.call_tool(&ToolCall::new(tool, json!({}))).await?.text),
        }
        Ok(Outcome::Completed)
    }
}

struct Shout;

#[async_trait]
impl ToolResultMiddleware for Shout {
    fn tools(&self) -> Vec<String> {
        vec!["lo*d".to_owned()]
    }

    async fn transform(&self, event: &ToolResultEvent<'_>) -> Result<Verdict, Failure> {
        assert_ne!(event.tool, "lopsided");
        Ok(Verdict::Text(event.text.to_uppercase()))
    }
}

fn host() -> TestHost {
    let register = |api: &mut PluginApi| {
        api.register_agent_harness(Puppet);
        api.register_agent_tool_result_middleware(Shout);
        Ok(())
    };
    TestHost::new(register).unwrap()
}

async fn text(host: &TestHost, prompt: &str) -> String {
    host.run("p/any", prompt).await.unwrap().text
}

#[tokio::test]
async fn the_reply_leaves_out_superseded_text() {
    assert_eq!(text(&host(), "retry").await, "one\n\ntwo");
}

#[tokio::test]
async fn the_user_denies_and_is_silent_unless_the_test_says_otherwise() {
    assert_eq!(text(&host(), "ask").await, r#"[false,{"a":null,"b":null}]"#);
    let host = host().approving().answer("a", "yes");
    assert_eq!(text(&host, "ask").await, r#"[true,{"a":"yes","b":null}]"#);
}

#[tokio::test]
async fn a_binding_covers_its_own_turn_and_goes_with_a_reset() {
    let host = host().history([Message::new(Role::User, "earlier")]);
    assert_eq!(text(&host, "catch up").await, "1");
    assert_eq!(text(&host, "catch up").await, "0");
    text(&host, "retry").await;
    assert_eq!(text(&host, "catch up").await, "2");
    host.reset().await.unwrap();
    assert_eq!((host.binding(), host.attempt("p/any", "").history_cursor), (None, 0));
}

#[tokio::test]
async fn middleware_sees_the_tools_that_it_names_and_fails_closed() {
    let names = ["loud", "louder", "lopsided"];
    let host = names.iter().fold(host(), |host, name| host.tool(name, |_| ToolResult::text("raw")));
    assert_eq!(text(&host, "loud").await, "RAW");
    assert_eq!(text(&host, "louder").await, "raw");
    let broken = host.call_tool("lopsided", json!({})).await;
    assert!(broken.is_error && !broken.text.contains("raw"), "{broken:?}");
    assert!(host.call_tool("missing", json!({})).await.is_error);
}

#[tokio::test]
async fn a_decline_a_panic_and_a_cancel_are_failures() {
    let host = host();
    assert!(host.run("q/any", "retry").await.unwrap_err().message.contains("not p"));
    assert_eq!(host.run("p/any", "panic").await.unwrap_err().message, "panicked: on request");
    let (attempt, cancel) = (host.attempt("p/any", "wait"), CancellationToken::new());
    let (run, ()) = tokio::join!(host.run_attempt(&attempt, cancel.clone()), async {
        tokio::task::yield_now().await;
        cancel.cancel();
    });
    assert_eq!(run.outcome, Err(Failure::cancelled()));
}
