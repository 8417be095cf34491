//! Host tools, native tools, approvals and questions under Claude Code.

use std::fs;
use std::os::unix::fs::symlink;

use crate::claude::{PNG, png};
use crate::claude_rig::*;
use crate::support::model::Reply;
use crate::support::*;

const PASSWORD: &str = "DATABASE_PASSWORD=hunter2-hunter2";

fn done() -> Reply {
    Reply::text("Done.")
}

fn write(path: &str) -> Reply {
    Reply::call("Write", json!({ "file_path": path, "content": "new" }))
}

fn read(path: &str) -> Reply {
    Reply::call("Read", json!({ "file_path": path }))
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn host_tools_run_once_with_long_results_images_and_errors() {
    let long = "A line of the file.\n".repeat(7000);
    let calls =
        ["long", "dot.png", "absent"].map(|path| host_call("read", json!({ "path": path })));
    let rig = Rig::new(calls.into_iter().chain([done()]));
    rig.room.write("long", &long);
    rig.room.write("dot.png", png());
    let started = rig.events(&[])("tool_start");
    assert!(
        started.len() == 3
            && started.iter().all(|it| it["name"] == "read" && it["native"] == false)
    );
    let requests = rig.server.requests();
    assert!(last_result(&requests[1]) == format!("result: {}", long.trim_end()));
    assert!(requests[2].mentions(PNG) && requests[3].mentions(r#""is_error":true"#));
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn native_tools_reach_the_transcript_and_change_nothing_without_a_yes() {
    let rig =
        Rig::new([read("note"), read("dot.png"), write("made"), done(), write("made"), done()]);
    rig.room.write("note", "noted");
    rig.room.write("dot.png", png());
    let events = of_type(rig.spawn("Go", &["--events"]).wait().exits(3));
    assert!(events("tool_start").iter().all(|event| event["native"] == true));
    let ended = events("tool_end");
    assert!(ended[0]["text"].as_str().unwrap().contains("noted") && ended[2]["isError"] == true);
    assert!(rig.last_request().mentions("nobody to ask") && rig.last_request().mentions(PNG));
    assert!(rig.room.transcript("s")[2].contains("noted"));
    assert_eq!((rig.room.read("made"), events("media")), (None, vec![]));
    rig.run("Again", &["--yes"]).ok();
    assert_eq!(rig.room.read("made").unwrap(), "new");
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn native_file_tools_stay_inside_the_workspace() {
    let rig = Rig::new([]);
    let config = rig.room.home.join("tackroom.json");
    symlink(&rig.room.home, rig.room.workspace.join("link")).unwrap();
    symlink(&config, rig.room.workspace.join("file-link")).unwrap();
    let search = |path| {
        Reply::call("Grep", json!({ "pattern": "apiKey", "path": path, "output_mode": "content" }))
    };
    let calls = [
        read(config.to_str().unwrap()),
        read("link/tackroom.json"),
        read("/proc/self/environ"),
        search("link"),
        search("."),
        Reply::call("Glob", json!({ "pattern": "../home/*" })),
        write("../escaped"),
        write("link/plugins/escaped"),
    ];
    rig.server.add(calls.into_iter().chain([done()]));
    let failed: Vec<_> =
        rig.events(&["--yes"])("tool_end").iter().map(|it| it["isError"] == true).collect();
    assert_eq!(failed, [true, true, true, true, false, true, true, true]);
    assert!(!rig.last_request().mentions(KEY));
    assert!(
        !rig.room.home.join("plugins/escaped").exists() && rig.room.read("../escaped").is_none()
    );
}

#[tokio::test]
#[ignore = "needs scripts/install-agents"]
async fn a_file_that_was_read_and_then_became_a_link_to_the_home_is_not_shown_again() {
    let rig =
        Rig::new([read("note"), done(), done(), Reply::text("<summary>Gist.</summary>"), done()]);
    rig.room.write("note", "noted");
    let host = rig.host();
    assert_eq!(host.run(rig.request("s", "Read")).await.text, "Done.");
    fs::write(rig.room.home.join("private"), "private-content").unwrap();
    fs::remove_file(rig.room.workspace.join("note")).unwrap();
    symlink(rig.room.home.join("private"), rig.room.workspace.join("note")).unwrap();
    assert_eq!(host.run(rig.request("s", "More")).await.text, "Done.");
    assert_eq!(host.compact(rig.request("s", "")).result().await.error, None);
    assert_eq!(host.run(rig.request("s", "More")).await.text, "Done.");
    assert!(!rig.server.requests().iter().any(|request| request.mentions("private-content")));
    host.shutdown().await;
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_sandbox_mode_and_the_place_of_the_home_decide_which_native_tools_exist() {
    let has = |rig: &Rig, options: &[&str]| {
        rig.server.add([done()]);
        rig.run("Go", options).ok();
        let request = rig.last_request();
        assert!(tools_of(&request).contains(&"mcp__tackroom__exec"));
        ["Read", "Write", "Bash"].map(|tool| tools_of(&request).contains(&tool))
    };
    let mode = |rig: Rig, mode| rig.set("agents/defaults/sandbox/mode", json!(mode));
    let rig = Rig::new([]);
    assert_eq!(has(&rig, &[]), [true, true, false]);
    assert_eq!(has(&rig, &["--workspace", ".."]), [false; 3]);
    let rig = mode(rig, "read-only");
    assert_eq!(has(&rig, &[]), [true, false, false]);
    let rig = mode(rig, "off");
    assert_eq!(has(&rig, &[]), [true, true, false], "the shell would inherit the key");
    assert_eq!(has(&rig.with_native_shell(), &[]), [true; 3]);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn with_a_key_the_shell_is_the_hosts_and_does_not_hold_it() {
    let command = json!({ "command": "env; touch ran" });
    let rig = Rig::new([
        Reply::call("Bash", command),
        host_call("exec", json!({ "command": "env" })),
        done(),
    ]);
    let rig = rig.set("agents/defaults/sandbox/mode", json!("off"));
    rig.run("Go", &["--yes"]).ok();
    let result = last_result(&rig.last_request());
    assert!(
        result.contains("HOME=") && !result.contains("API_KEY") && rig.room.read("ran").is_none()
    );
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn every_native_command_needs_its_yes_even_one_that_claude_code_would_not_ask_about() {
    let bash = |command| Reply::call("Bash", json!({ "command": command }));
    let rig = Rig::new([bash("ls"), bash("touch made"), done()]).with_native_shell();
    rig.room.write("listed", "");
    let mut terminal = rig.room.at_terminal(&["run", "Go", "--json"]);
    terminal
        .expect("ls")
        .expect("[y/N]")
        .press("n\r")
        .expect("touch made")
        .expect("[y/N]")
        .press("y\r");
    assert_eq!(terminal.wait().text(), "Done.");
    assert!(last_result(&rig.server.requests()[1]).contains("did not approve"));
    assert!(rig.room.read("made").is_some());
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_question_goes_to_the_user_and_does_not_hang_without_one() {
    let options =
        ["Red", "Green", "Blue"].map(|label| json!({ "label": label, "description": "A colour" }));
    let question = json!({ "question": "Which?", "header": "Colour", "options": options, "multiSelect": false });
    let ask = Reply::call("AskUserQuestion", json!({ "questions": [question] }));
    let rig = Rig::new([]);
    for (typed, answer) in [("2", "Green"), ("blue", "Blue"), ("dark red", "dark red")] {
        rig.server.add([ask.clone(), done()]);
        let mut terminal = rig.room.at_terminal(&["run", "Go", "--json"]);
        terminal.expect("Colour: Which?").expect("Answer: ").press(typed).press("\r").wait().ok();
        let result = last_result(&rig.last_request());
        assert!(result.contains(&format!("\"{answer}\"")), "{result}");
    }
    rig.server.add([ask.clone(), done(), ask, done()]);
    assert_eq!(rig.run("Go", &["--yes"]).text(), "Done.");
    assert!(last_result(&rig.last_request()).contains("Nobody answered"));

    let mut terminal = rig.room.at_terminal(&["run", "Go", "--session", "s", "--json"]);
    terminal.expect("Answer: ").press("\x03").wait().exits(130);
    assert_eq!(rig.run("Next", &[]).text(), "Done.");
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn under_middleware_nothing_unfiltered_reaches_the_model_or_the_store() {
    let rig = Rig::new([read("env"), done()]).with_native_shell();
    rig.room.write("env", "nothing yet");
    rig.run("Unrestricted", &[]).ok();
    rig.room.write("env", PASSWORD);

    let rig = rig.set("plugins/entries/redact/enabled", json!(true));
    let cat = json!({ "command": "cat env" });
    let calls = [read("env"), Reply::call("Bash", cat.clone()), host_call("exec", cat)];
    rig.server.add(calls.into_iter().chain([done()]));
    assert_eq!(rig.run("Restricted", &["--yes"]).text(), "Done.");
    let request = rig.last_request();
    assert!(tools_of(&request).iter().all(|name| name.starts_with("mcp__tackroom__")));
    assert!(last_result(&request).contains("DATABASE_PASSWORD=[REDACTED]"));
    assert!(!request.mentions("hunter2") && !rig.room.stores("hunter2"));
    let status = rig.room.tackroom(&["status"]).ok().stdout;
    assert!(status.contains("off, because") && status.contains("redact"), "{status}");
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_denied_tool_is_neither_listed_nor_run_nor_replaced_by_a_native_one() {
    let touch = json!({ "command": "touch made" });
    let calls = [
        host_call("exec", touch.clone()),
        Reply::call("Bash", touch),
        write("made"),
        Reply::call("ToolSearch", json!({ "query": "select:Bash" })),
    ];
    let rig = Rig::new(calls.into_iter().chain([done()])).with_native_shell();
    let rig = rig.set("tools/deny", json!(["exec", "write", "edit"]));
    assert_eq!(rig.run("Go", &["--yes"]).text(), "Done.");
    let left = ["glob", "grep", "message", "read"].map(|it| format!("mcp__tackroom__{it}"));
    assert_eq!(tools_of(&rig.last_request()), left);
    assert_eq!(rig.room.read("made"), None);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn native_tools_change_no_hook_show_no_key_and_have_the_web_only_with_the_network() {
    let search =
        Reply::call("Grep", json!({ "pattern": "=", "path": ".env", "output_mode": "content" }));
    let rig = Rig::new([
        write(".git/hooks/pre-commit"),
        read(".env"),
        search,
        write(".env"),
        done(),
        done(),
    ]);
    let env = format!("MODE=test\nKEY={KEY}\n");
    rig.room.write(".env", &env);
    rig.run("Go", &["--yes"]).ok();
    let request = rig.last_request();
    assert!(
        request.mentions("MODE=test") && request.mentions("holds a key") && !request.mentions(KEY)
    );
    assert_eq!((rig.room.read(".git/hooks/pre-commit"), rig.room.read(".env")), (None, Some(env)));
    assert!(!tools_of(&request).iter().any(|tool| tool.starts_with("Web")));

    let rig = rig.set("agents/defaults/sandbox/network", json!(true));
    rig.run("Again", &[]).ok();
    assert!(tools_of(&rig.last_request()).contains(&"WebFetch"));
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn an_approval_shows_what_an_edit_or_a_write_takes_away() {
    let edit = json!({ "file_path": "note", "old_string": "two", "new_string": "three" });
    let rig = Rig::new([read("note"), Reply::call("Edit", edit), write("note"), done()]);
    rig.room.write("note", "one\ntwo\n");
    let mut terminal = rig.room.at_terminal(&["run", "Go", "--json"]);
    terminal.expect("-two").expect("+three").expect("[y").press("y\r");
    terminal
        .expect("overwrite")
        .expect("-one")
        .expect("-three")
        .expect("+new")
        .expect("[y")
        .press("n\r");
    terminal.wait().ok();
    assert_eq!(rig.room.read("note").unwrap(), "one\nthree\n");
}
