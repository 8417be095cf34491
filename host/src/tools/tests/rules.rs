//! `tools.rules`, and what the user allows for a session.

use super::*;
use crate::types::ask::{Decision, PendingApproval};

/// Gives one decision, and notes what it was offered for the session.
struct User(Decision, Mutex<Vec<String>>);

#[async_trait]
impl Asker for User {
    async fn approve(&self, _: &ApprovalRequest) -> bool {
        unreachable!("the host calls `decide`")
    }

    async fn decide(&self, approval: &PendingApproval) -> Decision {
        self.1.lock().push(approval.for_session.clone().unwrap_or_else(|| "nothing".into()));
        self.0.clone()
    }

    async fn ask(&self, _: &[Question]) -> Answers {
        Answers::new()
    }
}

fn ruled(rules: Value, decision: Decision) -> (Rig, Arc<User>) {
    let (mut rig, user) = (Rig::new(), Arc::new(User(decision, Mutex::default())));
    rig.config.rules = serde_json::from_value(rules).unwrap();
    (Rig { asker: Some(user.clone()), pre_approved: false, ..rig }, user)
}

/// Whether a call "runs", "asks" or is "denied". No tool runs, because its record fails.
async fn fate(rig: &Rig, user: &User, tool: &str, args: Value) -> &'static str {
    let (call, asked) = (ToolCall::new(tool, args), user.1.lock().len());
    let result = start_recorded(&rig.gateway(), call, async { Err(String::new()) }.boxed()).await;
    match result.text {
        _ if user.1.lock().len() > asked => "asks",
        text if text.contains("could not be recorded") => "runs",
        text if text.contains("denies it") => "denied",
        text => panic!("{text}"),
    }
}

async fn assert_fates(rig: &Rig, user: &User, wanted: &str, lines: &[&str]) {
    for line in lines {
        assert_eq!(fate(rig, user, "exec", json!({ "command": line })).await, wanted, "{line}");
    }
}

fn exec_rule(command: &str, action: &str) -> Value {
    json!({ "tool": "exec", "command": command, "action": action })
}

#[tokio::test]
async fn a_line_is_allowed_only_if_all_that_it_does_is_allowed() {
    let rules =
        ["cargo test*", "tail *", "git status", "printf *"].map(|it| exec_rule(it, "allow"));
    let (rig, user) = ruled(json!(rules), Decision::default());
    let allowed = [
        "cargo test",
        "  \"cargo\"  t'es't -p 'a;b' # && rm x",
        "cargo test 2>&1 | tail -n 5 && git status",
        "cargo test $(git status) \"$HOME\" ${NAME} >/dev/null </dev/null",
        "(cargo test \\\n  --all; git status)",
        "/bin/bash -lc 'cargo test && git status'",
    ];
    assert_fates(&rig, &user, "runs", &allowed).await;
    let others = [
        "cargo test; rm x",
        "cargo test && rm x",
        "cargo test\nrm x",
        "cargo test & rm x",
        "cargo test | sh",
        "cargo test $(rm x)",
        "cargo test `rm x`",
        "cargo test \"$(rm x)\"",
        "cargo test <(rm x)",
        "cargo test > x",
        "cargo test >>x",
        "cargo test &>x",
        "cargo test >&x",
        "git status 2>/dev/null --short",
        "cargo test </dev/tcp/127.0.0.1/1",
        "cargo test <<E\n$(rm x)\nE",
        "cargo test ${A:-`rm x`}",
        "cargo test ${A@P}",
        "cargo test $((A))",
        "PATH=. cargo test",
        "PATH=.; cargo test",
        "for PATH in .; do cargo test; done",
        "cargo() { tail x; }; cargo test",
        "'cargo test/../x'",
        "./cargo test",
        "$A test",
        "cargo test '",
        "git status --short",
        "git status\\\nx",
        "git\u{a0}status",
        "./bash -c 'cargo test'",
        "bash -c 'cargo test; rm x'",
        "bash -c \"cargo test $A\"",
        "# cargo test",
        "cargo test \"$\\\n(rm x)\"",
        "cargo test {PATH}>/dev/null",
        "printf -v PATH .; cargo test",
        "cargo test\n\\\nrm x",
        "git status\\ x",
    ];
    assert_fates(&rig, &user, "asks", &others).await;
    let outside = json!({ "command": "cargo test", "outsideSandbox": true });
    assert_eq!(fate(&rig, &user, "exec", outside).await, "asks");
    assert_eq!(user.1.lock().pop().unwrap(), "nothing");
}

#[tokio::test]
async fn the_strictest_rule_wins_however_the_command_is_spelled_and_despite_a_yes_in_advance() {
    let rules =
        [("*", "allow"), ("git push*", "ask"), ("rm *", "deny"), ("git push --force*", "deny")];
    let (mut rig, user) = ruled(
        json!(rules.map(|(glob, action)| exec_rule(glob, action))),
        Decision::AllowForSession,
    );
    rig.pre_approved = true;
    let denied = [
        "rm x",
        "ls && /bin/rm x",
        "A=1 'r'\\m x",
        "echo $(rm x)",
        "sudo -u me rm x",
        "ls | xargs rm",
        "bash -ec 'ls; rm x'",
        "timeout 5 sh -c 'rm x'",
        "eval rm x",
        "trap 'rm x' EXIT",
        "for a in b; do rm $a; done",
        "find . -exec rm {} +",
        "git >/dev/null push --force",
        "cat <<E\n$(rm x)\nE",
    ];
    assert_fates(&rig, &user, "denied", &denied).await;
    let unclear = [
        "git push",
        "git push",
        "$A x",
        "git $A",
        "echo rm x | sh",
        "bash -c \"$A\"",
        "r? x",
        "echo '",
        "git -C . push",
        "echo push | xargs git",
        "true && git >/dev/null push",
        "git <<E push\nE",
        "source <(echo rm x)",
        "bash -c -o errexit 'rm x'",
        "bash -s a <<< 'rm x'",
        "flock l -c 'true; rm x'",
    ];
    assert_fates(&rig, &user, "asks", &unclear).await;
    let others = [
        "echo rm x > y",
        "git status $A",
        "ls *.rs",
        "cat >a <<'E'\nrm `x`\nE",
        "bash build.sh",
        "find . -name rm",
        "command -v bash; bash --version",
        "source env/bin/activate",
        "git -C . log --grep push",
    ];
    assert_fates(&rig, &user, "runs", &others).await;
}

#[tokio::test]
async fn a_path_rule_follows_links_and_spellings_into_every_tool_that_shows_the_file() {
    let rules = json!([
        { "tool": "read", "path": "*.pem", "action": "deny" },
        { "tool": "read", "path": "private/", "action": "ask" },
        { "tool": "{write,edit}", "path": "/docs/**", "action": "allow" },
        { "tool": "write", "path": format!("{}/**", std::env::temp_dir().display()), "action": "allow" },
        { "tool": "write", "path": "d/", "action": "allow" },
    ]);
    let (rig, user) = ruled(rules, Decision::Allow);
    for file in ["keys/a.pem", "private/b", "docs/c", "d"] {
        rig.put(file, "text");
    }
    std::os::unix::fs::symlink("../keys/a.pem", rig.workspace.join("docs/key")).unwrap();
    std::os::unix::fs::symlink("../d", rig.workspace.join("docs/out")).unwrap();
    let absolute = rig.workspace.join("keys/a.pem");
    for path in [
        "keys/a.pem",
        "docs/../keys/A.PEM",
        "docs/key",
        "keys/a.p\u{200b}em",
        absolute.to_str().unwrap(),
    ] {
        for (tool, args) in [
            ("read", json!({ "path": path })),
            ("grep", json!({ "path": path, "pattern": "t" })),
            ("edit", json!({ "path": path, "oldText": "t", "newText": "" })),
            ("message", json!({ "media": [path] })),
        ] {
            assert_eq!(fate(&rig, &user, tool, args).await, "denied", "{tool} {path}");
        }
    }
    for (path, wanted) in
        [("docs/new/e", "runs"), ("docs/../d", "asks"), ("docs/out", "asks"), ("x/docs/f", "asks")]
    {
        assert_eq!(
            fate(&rig, &user, "write", json!({ "path": path, "content": "" })).await,
            wanted,
            "{path}"
        );
    }
    assert_eq!(rig.call("grep", json!({ "pattern": "t" })).await.text, "d:1:text\ndocs/c:1:text");
    assert_eq!(
        rig.call("grep", json!({ "pattern": "t", "path": "private" })).await.text,
        "private/b:1:text"
    );
    assert_eq!(user.1.lock().len(), 4);
}

#[tokio::test]
async fn an_approval_for_the_session_covers_its_kind_of_action_and_no_other() {
    let (mut rig, user) = ruled(json!([]), Decision::AllowForSession);
    let first = ["cargo test -q | tail", "cargo run", "sudo ls", "echo a > b", "git -C x log"];
    assert_fates(&rig, &user, "asks", &first).await;
    assert_fates(&rig, &user, "runs", &["tail x; cargo test", "sudo ls", "echo a > b"]).await;
    assert_fates(
        &rig,
        &user,
        "asks",
        &["sudo rm", "echo a > c", "git push", &format!("sudo {KEY}")],
    )
    .await;
    assert_eq!(fate(&rig, &user, "write", json!({ "path": "a", "content": "" })).await, "asks");
    assert_eq!(
        fate(&rig, &user, "edit", json!({ "path": "b", "oldText": "a", "newText": "" })).await,
        "runs"
    );
    let offers = user.1.lock().clone();
    assert_eq!(
        offers[..3],
        [
            "all `cargo test` commands and all `tail` commands",
            "all `cargo run` commands",
            "this exact command"
        ]
    );
    assert_eq!(offers[8..], ["nothing", "all changes to files"]);

    assert_eq!(
        fate(&rig, &user, "exec", json!({ "command": "tail", "outsideSandbox": true })).await,
        "asks"
    );
    rig.sandbox = SandboxMode::Off;
    assert_fates(&rig, &user, "asks", &["cargo run"]).await;
    rig.workspace = rig.scratch.path().to_owned();
    assert_fates(&rig, &user, "asks", &["cargo run"]).await;
}

#[tokio::test]
async fn a_harnesss_own_tool_is_covered_only_if_it_is_said_to_stay_in_the_sandbox() {
    let (rig, user) =
        ruled(json!([{ "tool": "*", "action": "allow" }]), Decision::Deny("Use make.".into()));
    let request = ApprovalRequest { tool: "shell".into(), ..ApprovalRequest::default() };
    assert!(
        rig.gateway().approve_native(&request, vec![EquivalentCall::exec("ls")]).await.approved
    );
    let undescribed = rig.gateway().approve_native(&request, Vec::new()).await;
    assert!(!undescribed.approved && undescribed.reason.ends_with("and said: Use make."));
    assert_eq!(*user.1.lock(), ["nothing"]);
    assert_eq!(rig.restriction(), None);
    assert!(ruled(json!([exec_rule("rm *", "ask")]), Decision::Allow).0.restriction().is_some());
}
