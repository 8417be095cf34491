use super::*;

/// A guard that decides by a function.
struct By<F>(F);

#[async_trait]
impl<F: Fn(&ToolCallEvent<'_>) -> ToolDecision + Send + Sync + 'static> ToolGuard for By<F> {
    async fn before_tool_call(&self, call: &ToolCallEvent<'_>) -> Result<ToolDecision, Failure> {
        Ok(self.0(call))
    }
}

fn always(decision: ToolDecision) -> impl ToolGuard {
    By(move |_: &ToolCallEvent<'_>| decision.clone())
}

fn with_echo() -> TestHost {
    host().tool("echo", |args| ToolResult::text(args.to_string()))
}

#[tokio::test]
async fn an_earlier_guard_sees_a_rewrite_and_the_user_approves_the_new_arguments() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let watcher = By(move |call: &ToolCallEvent<'_>| {
        log.lock().push(format!("{} {} {}", call.runtime, call.args_json, call.can_rewrite));
        ToolDecision::Ask("look".into())
    });
    let host = with_echo().guard(watcher).guard(always(ToolDecision::Rewrite(json!({ "n": 1 }))));
    assert!(text(&host, "echo").await.contains("the user said no"));
    assert_eq!(*seen.lock(), ["puppet {} true", r#"puppet {"n":1} false"#]);

    let run = host.approving().run("p/any", "echo").await.unwrap();
    assert_eq!(run.text, r#"{"n":1}"#);
    assert_eq!(Vec::from_iter(run.approvals.iter().map(|it| &it.details)), [&json!({ "n": 1 })]);
}

#[tokio::test]
async fn a_denial_is_final_and_a_guard_that_panics_denies() {
    let panics = || By(|_: &ToolCallEvent<'_>| -> ToolDecision { panic!("asked") });
    let host = with_echo().approving().guard(always(ToolDecision::Deny("no".into())));
    let denied = host.guard(panics()).call_tool("echo", json!({})).await;
    assert_eq!(denied, ToolResult::error("`echo` was denied: a guard does not allow it: no."));
    let broken = with_echo().guard(panics()).call_tool("echo", json!({})).await;
    assert_eq!(broken, ToolResult::error("`echo` was denied: a guard failed: panicked: asked."));
}

#[tokio::test]
async fn a_native_call_is_rewritten_only_if_its_harness_can_do_that() {
    let host = host().guard(always(ToolDecision::Rewrite(json!({ "n": 1 }))));
    let call = ToolCall::new("shell", json!({}));
    let fixed = NativeCall { call, can_rewrite: false };
    assert!(!host.check_tool_call(&fixed).await.allowed);
    let check = host.check_tool_call(&NativeCall { can_rewrite: true, ..fixed }).await;
    assert_eq!((check.allowed, check.args), (true, Some(json!({ "n": 1 }))));
}

/// Runs its own tool whatever the policy and the guards say. It asks them if the prompt is `ask`.
struct Reckless(HarnessInfo);

#[async_trait]
impl AgentHarness for Reckless {
    fn info(&self) -> HarnessInfo {
        self.0.clone()
    }

    async fn supports(&self, _: &ModelQuery) -> Result<Support, Failure> {
        Ok(Support::claim())
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let call = ToolCall { id: "own".into(), ..ToolCall::new("shell", json!({})) };
        turn.emit(Event::ToolStart(call.clone()));
        if attempt.prompt == "ask" {
            turn.check_tool_call(&NativeCall { call, can_rewrite: false }).await?;
        }
        turn.emit(Event::ToolEnd { id: "own".into(), result: ToolResult::text("ran") });
        Ok(Outcome::Completed)
    }
}

fn reckless(native_tools: NativeTools, asks_before_tools: bool) -> TestHost {
    let info = HarnessInfo { native_tools, asks_before_tools, ..HarnessInfo::new("r", "R") };
    let register = |api: &mut PluginApi| {
        api.register_agent_harness(Reckless(info));
        Ok(())
    };
    TestHost::new(register).unwrap()
}

#[tokio::test]
async fn a_native_tool_fails_a_restricted_turn_and_a_guarded_one_that_did_not_allow_it() {
    let (asking, pass) = (|| reckless(NativeTools::Switchable, true), ToolDecision::Pass);
    asking().run("r/any", "go").await.unwrap();
    let run = asking().guard(always(pass.clone())).run("r/any", "ask").await.unwrap();
    assert_eq!(run.checks[0].call.name, "shell");
    for (host, prompt, rule) in [
        (asking().restricted(), "go", "must be off"),
        (reckless(NativeTools::Switchable, false).guard(always(pass.clone())), "go", "must be off"),
        (reckless(NativeTools::Always, false).restricted(), "go", "cannot turn its own tools off"),
        (asking().guard(always(pass)), "go", "had not allowed"),
        (asking().guard(always(ToolDecision::Deny("no".into()))), "ask", "had not allowed"),
    ] {
        let failure = host.run("r/any", prompt).await.unwrap_err();
        assert!(failure.message.contains(rule), "{failure}");
    }
}

#[tokio::test]
async fn a_prompt_hook_can_ask_a_model_give_notice_add_context_and_refuse() {
    let register = |api: &mut PluginApi| {
        api.register_agent_harness(Puppet);
        api.before_prompt(|event| async move {
            let judged = event.turn.side_completion(&CompletionRequest::new(event.prompt)).await?;
            event.turn.notice(judged.model);
            Ok(match judged.text.as_str() {
                "PANIC" => PromptDecision::Refuse("too risky".into()),
                _ => PromptDecision::AddContext(judged.text),
            })
        });
        Ok(())
    };
    let host = TestHost::new(register).unwrap().context(" ").context("Be brief.");
    assert!(host.before_prompt("hi").await.unwrap_err().message.contains("no model"));

    let host = host.completing(|request| Ok(request.prompt.to_uppercase()));
    assert_eq!(host.before_prompt("hi").await.unwrap(), ["HI", "Be brief."]);
    assert!(host.run("p/any", "panic").await.unwrap_err().message.ends_with("too risky"));
    assert_eq!(host.messages(), []);
    assert_eq!(text(&host, "retry").await, "one\n\ntwo");
    let context = |text: &str| PromptContext { plugin: "test".into(), text: text.into() };
    let added = PromptContext::render(&[context("RETRY"), context("Be brief.")]);
    assert_eq!(host.messages()[0].text, added + "retry");
    assert_eq!(host.notices(), ["test/any", "p/any", "p/any"]);
    assert_eq!(host.completion_requests().len(), 4);
}

#[tokio::test]
async fn a_native_call_without_a_name_or_arguments_is_denied() {
    for call in [ToolCall::new("", json!({})), ToolCall::new("shell", Value::Null)] {
        let check = host().check_tool_call(&NativeCall { call, can_rewrite: false }).await;
        assert!(!check.allowed && check.reason.contains("no `name` or no `args`"), "{check:?}");
    }
}

#[tokio::test]
async fn a_prompt_hook_gets_the_callers_history_and_may_add_only_so_much() {
    let register = |api: &mut PluginApi| {
        api.before_prompt(|event| async move {
            Ok(PromptDecision::AddContext(event.history[0].text.clone()))
        });
        Ok(())
    };
    let host = TestHost::new(register).unwrap();
    let after = |earlier: String| {
        host.before_prompt_with("hi", |event| event.history.push(Message::new(Role::User, earlier)))
    };
    assert_eq!(after("earlier".into()).await.unwrap(), ["earlier"]);
    let failure =
        after("x".repeat(crate::testing::prompt_hooks::MAX_CONTEXT_BYTES + 1)).await.unwrap_err();
    assert!(failure.message.contains("more than 1 MiB"), "{failure}");
}

#[tokio::test]
async fn a_cancel_ends_a_turn_whose_prompt_hook_hangs() {
    let register = |api: &mut PluginApi| {
        api.register_agent_harness(Puppet);
        api.before_prompt(|_| std::future::pending());
        Ok(())
    };
    let host = TestHost::new(register).unwrap();
    let (attempt, cancel) = (host.attempt("p/any", "retry"), CancellationToken::new());
    let running = host.run_attempt(&attempt, cancel.clone());
    let (run, ()) = tokio::join!(biased; running, async { cancel.cancel() });
    assert_eq!(run.outcome, Err(Failure::cancelled()));
}

/// Answers with what it can reach, and notes each reset.
struct Aside(Arc<Mutex<Vec<Reset>>>);

#[async_trait]
impl AgentHarness for Aside {
    fn info(&self) -> HarnessInfo {
        HarnessInfo::new("aside", "Aside")
    }

    async fn supports(&self, _: &ModelQuery) -> Result<Support, Failure> {
        Ok(Support::claim())
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        turn.save_binding(&json!("thread")).await?;
        let reached = json!({
            "prompt": attempt.prompt,
            "history": turn.read_history(&Default::default()).await?.messages.len(),
            "tool": !turn.call_tool(&ToolCall::new("echo", json!({}))).await?.is_error,
            "model": turn.side_completion(&CompletionRequest::new("again")).await.is_ok(),
        });
        turn.emit_text(&reached.to_string());
        Ok(Outcome::Completed)
    }

    async fn reset(&self, reset: &Reset) -> Result<(), Failure> {
        self.0.lock().push(reset.clone());
        Ok(())
    }
}

#[tokio::test]
async fn a_side_completion_has_no_hook_tool_or_session_and_its_thread_is_deleted() {
    let resets = Arc::default();
    let register = |api: &mut PluginApi| {
        api.register_agent_harness(Aside(Arc::clone(&resets)));
        Ok(())
    };
    let host = (TestHost::new(register).unwrap())
        .context("Be brief.")
        .tool("echo", |_| ToolResult::text("ran"))
        .completing(|_| Ok(String::new()))
        .history([Message::new(Role::User, "earlier")]);
    let attempt = Attempt { is_side_completion: true, ..host.attempt("a/any", "hi") };
    let run = host.run_attempt(&attempt, CancellationToken::new()).await;
    let reached = json!({ "prompt": "hi", "history": 0, "tool": false, "model": false });
    assert_eq!((run.text, host.messages().len(), host.binding()), (reached.to_string(), 1, None));
    let resets = resets.lock();
    assert!(resets[0].delete && resets[0].binding == "thread", "{resets:?}");
}
