//! Policy, arguments, approval and order.

use std::future::pending;

use super::*;

/// Gives one answer to everything, or never answers.
struct User {
    answer: Option<bool>,
    asked: Mutex<Vec<String>>,
}

#[async_trait]
impl Asker for User {
    async fn approve(&self, request: &ApprovalRequest) -> bool {
        self.asked.lock().push(request.summary.clone());
        match self.answer {
            Some(answer) => answer,
            None => pending().await,
        }
    }

    async fn ask(&self, _: &[Question]) -> Answers {
        Answers::new()
    }
}

fn asking(answer: Option<bool>) -> (Rig, Arc<User>) {
    let user = Arc::new(User { answer, asked: Mutex::default() });
    (Rig { asker: Some(user.clone()), pre_approved: false, ..Rig::new() }, user)
}

fn names(rig: &Rig) -> Vec<String> {
    rig.gateway().toolbox().allowed().map(|spec| spec.name.clone()).collect()
}

fn is_waiting(call: &mut (impl Future + Unpin)) -> bool {
    call.now_or_never().is_none()
}

#[tokio::test]
async fn a_denied_tool_is_neither_listed_nor_run() {
    let mut rig = Rig::new();
    assert_eq!(names(&rig), ["read", "write", "edit", "grep", "glob", "exec", "message"]);
    assert_eq!(rig.restriction(), None);
    rig.config.allow = Some(vec!["READ".into(), "w*".into()]);
    rig.config.deny = vec!["Wri?e".into()];
    assert_eq!(names(&rig), ["read"]);
    assert_eq!(rig.restriction().unwrap(), "tools.allow is set and tools.deny is set");
    assert_error(&rig.write("a", "x").await, "policy");
    assert!(!rig.workspace.join("a").exists());
    assert_error(&rig.call("nope", json!({})).await, "Available tools: read.");
}

#[test]
fn an_empty_allow_list_or_a_broken_pattern_allows_nothing() {
    for (allow, deny) in [(Some(vec![]), vec![]), (None, vec!["[".to_owned()])] {
        let rig = Rig { config: ToolsConfig { allow, deny, ..Default::default() }, ..Rig::new() };
        assert!(names(&rig).is_empty());
    }
}

#[tokio::test]
async fn a_plugin_cannot_take_the_name_of_a_host_tool() {
    let mut rig = Rig::new();
    rig.add_tool("read", true, |_| async { Ok(ToolResult::text("plugin")) });
    rig.put("a", "file");
    assert_eq!(names(&rig), ["read", "write", "edit", "grep", "glob", "exec", "message"]);
    assert_eq!(rig.read("a").await.text, "file");
}

#[tokio::test]
async fn bad_arguments_get_an_error_that_says_what_to_change() {
    let mut rig = Rig::new();
    rig.add_tool("echo", true, |args| async move { Ok(ToolResult::text(args.to_string())) });
    assert_error(&rig.call("echo", json!({"n": "x"})).await, "at /n, the value is not of type");
    assert_error(&rig.call("echo", json!("{\"n\": ")).await, "not valid JSON");
    assert_error(&rig.call("echo", json!([1])).await, "must be a JSON object");
    assert_error(&rig.call("read", json!({})).await, "missing field `path`");
    assert_error(&rig.call("read", json!({"file": "a"})).await, "unknown field `file`");
    assert_eq!(rig.call("echo", Value::Null).await.text, "{}");
    rig.registry.tools[0].spec.input_schema = json!({"type": 5});
    assert_error(&rig.call("echo", json!({})).await, "its own schema is invalid");
}

#[tokio::test]
async fn with_nobody_to_ask_a_change_is_denied_and_a_read_is_not() {
    let mut rig = Rig { pre_approved: false, ..Rig::new() };
    rig.put("a", "old");
    assert_error(&rig.write("a", "new").await, "nobody to ask");
    assert_eq!(rig.edit("a", "old", "new").await, rig.edit("a", "absent", "new").await);
    assert_eq!(rig.read("a").await.text, "old");
    rig.config.approval = crate::config::ApprovalMode::Allow;
    rig.write("a", "new").await;
    assert_eq!(rig.get("a"), "new");
}

#[tokio::test]
async fn the_user_sees_what_would_change_and_decides() {
    for answer in [true, false] {
        let (rig, user) = asking(Some(answer));
        rig.put("a", "old\n");
        assert_eq!(rig.edit("a", "old", KEY).await.is_error, !answer);
        assert_eq!(rig.get("a").trim(), if answer { KEY } else { "old" });
        assert_eq!(*user.asked.lock(), ["edit a\n@@ -1 +1 @@\n-old\n+[REDACTED]"]);
    }
}

#[tokio::test]
async fn the_user_is_not_asked_about_what_would_be_refused() {
    let (mut rig, user) = asking(Some(true));
    rig.put("a", "old");
    assert_error(&rig.write("../a", "x").await, "outside the workspace");
    assert_error(&rig.edit("a", "absent", "x").await, "not found");
    rig.sandbox = SandboxMode::ReadOnly;
    assert_error(&rig.write("a", "x").await, "read-only");
    assert_error(&rig.edit("a", "old", "x").await, "read-only");
    assert_eq!(names(&rig), ["read", "grep", "glob", "exec", "message"]);
    assert_eq!(rig.get("a"), "old");
    assert!(user.asked.lock().is_empty());
}

#[tokio::test]
async fn one_approval_is_shown_at_a_time() {
    let (rig, user) = asking(None);
    let (gateway, request) = (rig.gateway(), ApprovalRequest::default());
    let [mut first, mut second] =
        [(); 2].map(|()| gateway.approve_native(&request, Vec::new()).boxed());
    assert!(is_waiting(&mut first) && is_waiting(&mut second));
    assert_eq!(user.asked.lock().len(), 1);
    drop(first);
    assert!(is_waiting(&mut second));
    assert_eq!(user.asked.lock().len(), 2);
}

#[tokio::test]
async fn a_call_that_cannot_be_recorded_does_not_run() {
    let rig = Rig::new();
    let call = ToolCall::new("write", json!({"path": "a", "content": "x"}));
    let result =
        start_recorded(&rig.gateway(), call, async { Err("disk full".into()) }.boxed()).await;
    assert_error(&result, "disk full");
    assert!(!rig.workspace.join("a").exists());
}

#[tokio::test]
async fn a_tool_that_fails_or_panics_gives_an_error_result() {
    let mut rig = Rig::new();
    rig.add_tool("fail", true, |_| async { Err(Failure::harness("no luck")) });
    rig.add_tool("panic", false, |_| async { panic!("broken") });
    let gateway = rig.gateway();
    assert_error(&start(&gateway, "panic", json!({})).await, "broken");
    assert_error(&start(&gateway, "fail", json!({})).await, "no luck");
}

#[tokio::test]
async fn reads_overlap_and_changes_keep_their_order_even_when_calls_are_dropped() {
    let mut rig = Rig::new();
    rig.add_tool("slow", true, |_| pending());
    rig.add_tool("look", true, |_| async { Ok(ToolResult::default()) });
    rig.add_tool("change", false, |_| async { Ok(ToolResult::default()) });
    let gateway = rig.gateway();
    let [mut slow, mut beside, dropped, mut change, mut after] =
        ["slow", "look", "change", "change", "look"].map(|name| start(&gateway, name, json!({})));
    assert!(is_waiting(&mut after) && is_waiting(&mut slow) && !is_waiting(&mut beside));
    drop(dropped);
    assert!(is_waiting(&mut change) && is_waiting(&mut after));
    drop(slow);
    assert!(is_waiting(&mut after) && !is_waiting(&mut change) && !is_waiting(&mut after));
}

#[tokio::test]
async fn the_user_sees_the_whole_command() {
    let (mut rig, user) = asking(Some(false));
    rig.sandbox = SandboxMode::Off;
    let start = "echo a; ".repeat(1000);
    let command = format!("{start}echo {KEY}");
    assert_error(&rig.call("exec", json!({"command": command})).await, "did not approve");
    assert_eq!(*user.asked.lock(), [format!("exec {start}echo [REDACTED]")]);
}

#[tokio::test]
async fn a_message_waits_for_the_one_before_it() {
    let rig = Rig::new();
    let gateway = rig.gateway();
    let first = start(&gateway, "message", json!({"text": "one"}));
    let call = ToolCall::new("message", json!({"text": "two"}));
    let (started, mut has_started) = tokio::sync::oneshot::channel();
    let recorded = async { started.send(()).map_err(|()| String::new()) };
    let mut second = start_recorded(&gateway, call, recorded.boxed());
    assert!(is_waiting(&mut second) && is_waiting(&mut has_started));
    assert_eq!([first.await.text, second.await.text], ["Sent the text."; 2]);
}

#[tokio::test]
async fn a_command_that_cannot_be_run_gets_the_reason() {
    let rig = Rig { sandbox: SandboxMode::Off, ..Rig::new() };
    assert_error(&rig.call("exec", json!({"command": " "})).await, "is empty");
    assert_error(&rig.call("exec", json!({"command": "a", "timeoutSeconds": 0})).await, "above 0");
    for command in ["a\0b".to_owned(), "a".repeat(4 << 20)] {
        assert_error(&rig.call("exec", json!({"command": command})).await, "could not be started");
    }
    let endless = json!({"command": "exit 0", "timeoutSeconds": 1e300});
    assert_eq!(rig.call("exec", endless).await.text, "[exit status 0]");
}
