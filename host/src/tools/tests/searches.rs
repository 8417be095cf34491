//! `grep` and `glob`.

use std::os::unix::fs::symlink;

use super::results::add_filter;
use super::*;

const NO_MATCH: &str =
    "Nothing matches. An ignored file or folder is searched only if `path` names it.";

impl Rig {
    async fn search(&self, tool: &str, pattern: &str, path: &str) -> String {
        self.call(tool, json!({ "pattern": pattern, "path": path })).await.text
    }
}

#[tokio::test]
async fn searches_need_no_approval_and_respect_ignore_files() {
    let rig = Rig { pre_approved: false, ..Rig::new() };
    rig.put("../.git/info/exclude", "*.bak");
    rig.put(".gitignore", "\u{feff}target/\r\n*.log\r\n");
    rig.put("src/.ignore", "!kept.log");
    for file in [
        "a.rs",
        "a.bak",
        "a.log",
        ".ci/run",
        ".git/HEAD",
        "src/b.rs",
        "src/kept.log",
        "src/c.log",
        "target/d.rs",
    ] {
        rig.put(file, "one\r\nTwo two\r\n");
    }
    rig.put("binary", b"two\xff\0");
    fs::remove_dir_all(rig.workspace.join(".git")).unwrap();
    let found = [".ci/run", "a.rs", "src/b.rs", "src/kept.log"].map(|it| format!("{it}:2:Two two"));
    assert_eq!(rig.search("grep", r"\btwo$", "").await, found.join("\n"));
    for (pattern, path, wanted) in [
        ("*.rs", ".", "a.rs\nsrc/b.rs"),
        ("./*.rs", ".", "a.rs"),
        ("**/*.{rs,log}", "src", "src/b.rs\nsrc/kept.log"),
        (&format!("{}/src/*.rs", rig.workspace.display()), ".", "src/b.rs"),
        ("*", "target", "target/d.rs"),
        ("*.py", ".", NO_MATCH),
    ] {
        assert_eq!(rig.search("glob", pattern, path).await, wanted, "{pattern}");
    }
    assert_eq!(rig.search("grep", "(?i)ONE", "a.log").await, "a.log:1:one");
    assert_error(&rig.call("grep", json!({ "pattern": "(" })).await, "unclosed group");
    assert_error(
        &rig.call("glob", json!({ "pattern": "*", "path": "none" })).await,
        "Cannot search `none`",
    );
}

#[tokio::test]
async fn a_search_reaches_nothing_that_read_would_refuse() {
    let mut rig = Rig::new();
    rig.home = rig.workspace.join("home");
    fs::hard_link(rig.put("home/token", "text"), rig.workspace.join("hard")).unwrap();
    symlink(rig.put("../outside/file", "text"), rig.workspace.join("soft")).unwrap();
    symlink("../outside", rig.workspace.join("folder")).unwrap();
    symlink("/dev/zero", rig.workspace.join(".gitignore")).unwrap();
    rig.put("open", "text");
    assert_eq!(rig.search("grep", "text", ".").await, "open:1:text");
    assert_eq!(rig.search("glob", "**", ".").await, "open");
    for path in ["..", "home", "hard", "soft", "folder"] {
        assert!(rig.search("grep", "text", path).await.starts_with("Cannot search"), "{path}");
    }
}

#[tokio::test]
async fn a_right_guess_at_a_masked_value_finds_no_more_than_a_wrong_one() {
    let mut rig = Rig::new();
    add_filter(&mut rig, "mask", |output| match output.tool.as_str() {
        "read" if output.args_json.contains("closed") => Err(Failure::harness("no")),
        "read" => Ok(Verdict::Text(output.result.text.replace("hunter2", "***"))),
        _ => Ok(Verdict::Unchanged),
    });
    rig.put("a", format!("password=hunter2\nkey={KEY}\n"));
    rig.put("hunter2.txt", "");
    rig.put("closed", "hunter2");
    let note = "\n[Files that middleware withholds were not searched: 1.]";
    for (tool, guess) in
        [("grep", "=h"), ("grep", "=x"), ("grep", "=made"), ("glob", "h*"), ("glob", "x*")]
    {
        assert_eq!(rig.search(tool, guess, ".").await, format!("{NO_MATCH}{note}"));
    }
    assert_eq!(rig.search("grep", "=", "a").await, "a:1:password=***\na:2:key=[REDACTED]");
}

#[tokio::test]
async fn a_long_result_says_that_it_is_cut() {
    let rig = Rig::new();
    rig.put("a", "x".repeat(9000) + &"\nx".repeat(9000));
    let found = rig.search("grep", "x", ".").await;
    assert_eq!(found.lines().count(), 501);
    assert!(
        found.contains("(8500 more bytes)")
            && found.ends_with("more than 500 matches. Narrow it.]")
    );
}

#[tokio::test]
async fn a_plugins_tool_takes_the_place_of_a_search_and_a_denied_read_denies_the_hosts() {
    let mut rig = Rig::new();
    rig.add_tool("grep", true, |_| async { Ok(ToolResult::text("the plugin's")) });
    for (denied, grep, glob) in
        [("read", true, false), ("group:plugins", false, true), ("group:fs", false, false)]
    {
        rig.config.deny = vec![denied.into()];
        assert_eq!(rig.search("grep", "a", ".").await == "the plugin's", grep, "{denied}");
        assert_eq!(rig.search("glob", "a", ".").await == NO_MATCH, glob, "{denied}");
    }
}
