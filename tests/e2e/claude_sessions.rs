//! Claude Code's sessions and processes from turn to turn.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use tackroom::api::TurnStatus;
use tackroom::{Host, TurnEvent};

use crate::claude_rig::*;
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::*;

fn replies<const N: usize>(texts: [&str; N]) -> [Reply; N] {
    texts.map(Reply::text)
}

async fn say(rig: &Rig, host: &Host, session: &str, prompt: &str) -> String {
    let result = host.run(rig.request(session, prompt)).await;
    assert_eq!(result.error, None);
    result.text
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_session_is_resumed_catches_up_once_and_is_seeded_again_when_lost() {
    let rig = Rig::new([host_call("read", json!({ "path": "a" })), Reply::text("A1")]);
    let local = rig.server.provider(Api::Chat);
    let rig = rig.set("models/providers/local", local);
    rig.server.add([Reply::call("read", json!({ "path": "b" }))]);
    rig.server.add(replies(["A2", "A3", "A4", "A5"]));
    rig.room.write("a", "in a");
    rig.room.write("b", "in b");
    rig.run("U1", &[]).ok();
    let first = rig.native_sessions();
    rig.run("U2", &["--model", "local/any"]).ok();
    assert_eq!(talk(&rig.last_request())[1..3], [r#"call: read {"path":"a"}"#, "result: in a"]);

    let rig = rig.set("agents/defaults/instructions", json!("It is 12:01."));
    rig.run("U3", &[]).ok();
    rig.run("U4", &[]).ok();
    let turn = |number, file| {
        let call = format!(r#"call: mcp__tackroom__read {{"path":"{file}"}}"#);
        [
            format!("user: U{number}"),
            call,
            format!("result: in {file}"),
            format!("assistant: A{number}"),
        ]
    };
    let mut expected = [turn(1, "a"), turn(2, "b")].concat();
    expected.extend(["user: U3", "assistant: A3", "user: U4"].map(String::from));
    assert_eq!(talk(&rig.last_request()), expected);
    assert_eq!(rig.native_sessions(), first);

    fs::remove_file(&first[0]).unwrap();
    assert_eq!(rig.run("U5", &[]).text(), "A5");
    expected.extend(["assistant: A4", "user: U5"].map(String::from));
    assert_eq!(talk(&rig.last_request()), expected);
    assert!(rig.native_sessions().len() == 1 && rig.native_sessions() != first);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn seeded_history_fits_half_of_the_context() {
    let rig = Rig::new(replies(["Seen."]));
    let rig = rig
        .set("models/providers/anthropic/models", json!([{ "id": "m", "contextWindow": 100_000 }]));
    rig.room.install(&built("script"));
    for prompt in ["early ".repeat(20_000), "late".to_owned()] {
        rig.run(&prompt, &["--model", "script/any"]).ok();
    }
    rig.run("Now", &["--model", "anthropic/m"]).ok();
    let gap = "user: [Some earlier turns are left out here.]";
    assert_eq!(talk(&rig.last_request()), [gap, "user: late", "assistant: late", "user: Now"]);
}

#[tokio::test]
#[ignore = "needs scripts/install-agents"]
async fn a_warm_process_serves_its_session_until_it_dies_or_another_host_runs_a_turn() {
    let rig = Rig::new(replies(["A1", "A2", "A3", "A4", "A5"]));
    let host = rig.host();
    say(&rig, &host, "s", "U1").await;
    let warm = rig.agents();
    say(&rig, &host, "s", "U2").await;
    assert!(warm.len() == 1 && rig.agents() == warm);

    rig.run("U3", &[]).ok();
    say(&rig, &host, "s", "U4").await;
    let (tree, agent) = (rig.processes(""), rig.agents().remove(0));
    let id = agent.file_name().unwrap().to_str().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(id).unwrap(), Signal::TERM).unwrap();
    wait_until("the host has reaped it", || tree.iter().all(|process| !process.exists()));
    say(&rig, &host, "s", "U5").await;
    let earlier = (1..5).flat_map(|turn| [format!("user: U{turn}"), format!("assistant: A{turn}")]);
    assert_eq!(talk(&rig.last_request()), earlier.chain(["user: U5".into()]).collect::<Vec<_>>());
    host.shutdown().await;
    rig.leaves_no_process();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/install-agents"]
async fn warm_processes_are_bounded_in_number_and_in_time() {
    let rig = Rig::with(&agents::claude(), ModelServer::answering(|_| Reply::text("Yes.")));
    let rig = rig.plugin("warmProcesses", json!(2));
    let host = rig.host();
    for session in ["a", "b", "c", "a"] {
        say(&rig, &host, session, session).await;
    }
    assert_eq!(talk(&rig.last_request()), ["user: a", "assistant: Yes.", "user: a"]);
    wait_until("two are left", || rig.agents().len() == 2);
    host.shutdown().await;

    let rig = rig.plugin("warmSeconds", json!(0.2));
    let host = rig.host();
    say(&rig, &host, "a", "a").await;
    rig.leaves_no_process();
    host.shutdown().await;
}

#[tokio::test]
#[ignore = "needs scripts/install-agents"]
async fn a_reset_and_a_delete_remove_the_native_session_and_its_process() {
    let rig = Rig::new(replies(["A1", "A2", "A3"]));
    let (host, key) = (rig.host(), "s".parse().unwrap());
    say(&rig, &host, "s", "U1").await;
    host.reset_session(&key).await.unwrap();
    assert_eq!((rig.native_sessions(), rig.agents()), (vec![], vec![]));
    say(&rig, &host, "s", "U2").await;
    assert_eq!(talk(&rig.last_request()), ["user: U2"]);

    wait_until("the session is written", || rig.native_sessions().len() == 1);
    rig.room.tackroom(&["sessions", "delete", "s"]).ok();
    host.shutdown().await;
    assert_eq!(rig.native_sessions().len(), 0);
}

#[tokio::test]
#[ignore = "needs scripts/install-agents"]
async fn compaction_is_claude_codes_own_and_holds_after_a_resume() {
    let rig = Rig::new(replies(["A1", "A2", "<summary>The gist.</summary>", "A3"]));
    rig.room.write("note", "unasked-content");
    let host = rig.host();
    assert_eq!(host.compact(rig.request("empty", "")).result().await.error, None);
    say(&rig, &host, "s", "An early prompt").await;
    say(&rig, &host, "s", "U2").await;
    let mut compacting = host.compact(rig.request("s", "keep the names in @note"));
    until(&mut compacting, |event| *event == TurnEvent::Compaction).await;
    let result = compacting.result().await;
    assert_eq!((result.status, result.text.as_str()), (TurnStatus::Ok, ""));
    assert_eq!(result.usage.unwrap().output_tokens, 5);
    assert!(rig.last_request().mentions("keep the names"));
    host.shutdown().await;

    rig.run("U3", &[]).ok();
    let request = rig.last_request();
    assert!(request.mentions("The gist.") && !request.mentions("An early prompt"));
    assert!(!rig.server.requests().iter().any(|request| request.mentions("unasked-content")));
}

#[tokio::test]
#[ignore = "needs scripts/install-agents"]
async fn steering_is_answered_within_the_turn_during_a_tool_and_during_the_last_reply() {
    let (release, held) = std::sync::mpsc::channel::<()>();
    let held = parking_lot::Mutex::new(held);
    let server = ModelServer::answering(move |request| match request.mentions("/and right") {
        true => Reply::text("Right."),
        false => held.lock().recv().map_or(Reply::default(), |()| Reply::text("Left.")),
    });
    server.add([host_call("exec", json!({ "command": "until [ -e go ]; do sleep 0.05; done" }))]);
    let rig = Rig::with(&agents::claude(), server).set("tools/approval", json!("allow"));
    let host = rig.host();
    let mut turn = host.start(rig.request("s", "Go"));
    until(&mut turn, |event| matches!(event, TurnEvent::ToolStart { .. })).await;
    turn.control().steer("go left").await.unwrap();
    rig.room.write("go", "");
    let asked = async {
        while rig.server.requests().len() < 2 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, asked).await.unwrap();
    assert!(rig.last_request().mentions("go left"));
    turn.control().steer("/and right").await.unwrap();
    release.send(()).unwrap();
    assert_eq!(turn.result().await.text, "Left.\n\nRight.");
    host.shutdown().await;
}

#[tokio::test]
#[ignore = "needs scripts/install-agents"]
async fn a_cancel_ends_the_reply_or_the_command_and_the_session_goes_on() {
    let sleep = json!({ "command": "sleep 612" });
    let script =
        [Reply::text("Begun").hang(), Reply::call("Bash", sleep.clone()), host_call("exec", sleep)];
    let rig = Rig::new(script.into_iter().chain(replies(["Next."]))).with_native_shell();
    let rig = rig.set("tools/approval", json!("allow"));
    let host = rig.host();
    for prompt in ["Talk", "Sleep", "Sleep again"] {
        let mut turn = host.start(rig.request("s", prompt));
        until(&mut turn, |it| matches!(it, TurnEvent::Text { .. } | TurnEvent::ToolStart { .. }))
            .await;
        while prompt != "Talk" && rig.processes("sleep\x00612").is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        turn.control().cancel();
        assert_eq!(turn.result().await.status, TurnStatus::Cancelled);
        wait_until("the command has ended", || rig.processes("sleep\x00612").is_empty());
    }
    assert_eq!(say(&rig, &host, "s", "On").await, "Next.");
    let talk = talk(&rig.last_request());
    assert_eq!(talk.iter().filter(|line| *line == "user: Sleep").count(), 1, "{talk:?}");
    host.shutdown().await;
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_killed_host_leaves_no_process_and_the_next_turn_sees_a_sound_history() {
    let sleep = Reply::call("Bash", json!({ "command": "echo once >> log; sleep 613" }));
    let rig = Rig::new([sleep, Reply::text("Next.")]).with_native_shell();
    let running = rig.spawn("Sleep", &["--yes"]);
    wait_until("the command runs", || !rig.processes("sleep\x00613").is_empty());
    running.signal(Signal::KILL);
    rig.leaves_no_process();
    assert_eq!(rig.run("On", &["--yes"]).text(), "Next.");
    assert_eq!(talk(&rig.last_request()).iter().filter(|line| *line == "user: Sleep").count(), 1);
    assert_eq!(
        (rig.room.read("log").unwrap().as_str(), rig.native_sessions().len()),
        ("once\n", 1)
    );
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_silent_model_is_a_stall_and_a_slow_tool_is_not() {
    let slow = json!({ "command": "sleep 7" });
    let calls = host_call("exec", slow.clone()).and_call("Bash", slow);
    let rig =
        Rig::new([Reply::text("Begun").hang(), calls, Reply::text("Done.")]).with_native_shell();
    let rig = rig.plugin("idleTimeoutSeconds", json!(6));
    let message = rig.run("Go", &[]).fails_with("harness_failure");
    assert!(
        message.contains("idleTimeoutSeconds") && message.contains("content_block_delta"),
        "{message}"
    );
    assert_eq!(rig.run("Again", &["--yes"]).text(), "Done.");
}
