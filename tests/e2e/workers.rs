//! Plugins that crash or hang, in workers and in the probe.

mod output;
mod signals;
mod threads;

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tackroom::api::{Failure, Tool, ToolInvocation, ToolResult, ToolSpec, TurnStatus, async_trait};
use tackroom::{Host, HostBuilder, TurnEvent, TurnResult};

use crate::support::*;

/// The limit for tests in which a plugin hangs as it starts. Other plugins must meet it too.
pub(crate) const SHORT_START: &str = "plugin_start=3";

pub(crate) fn wrecker(macros: &[&str]) -> Room {
    let room = Room::scripted();
    let flags: Vec<_> = macros.iter().flat_map(|definition| ["-D", definition]).collect();
    compile_c("tests/plugins/wrecker.c", &room.home.join("plugins/wrecker.so"), &flags);
    room
}

/// Writes a shell script that a host can take for its worker program.
pub(crate) fn shell_program(room: &Room, script: &str) -> std::path::PathBuf {
    use std::os::unix::fs::PermissionsExt as _;

    let program = room.scratch.path().join("worker");
    std::fs::write(&program, format!("#!/bin/sh\n{script}\n")).unwrap();
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o700)).unwrap();
    program
}

fn isolated(room: &Room) -> Host {
    room.embedded().isolate_installed(true).build().unwrap()
}

/// A builder with these time limits, written as for `TACKROOM_TIME_LIMITS`.
pub(crate) fn with_limits(room: &Room, limits: &str) -> HostBuilder {
    room.embedded()
        .time_limits(format!("{},{limits}", crate::support::LONG_LIMITS).parse().unwrap())
}

fn is_gone(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim_end_matches([';', '\n'])));
    stat.map_or(true, |stat| stat.contains(") Z "))
}

#[track_caller]
fn failure(result: &TurnResult) -> String {
    let error = result.error.as_ref().unwrap();
    format!("{}: {}", error.code, error.message)
}

#[tokio::test]
async fn a_worker_that_dies_or_talks_nonsense_fails_its_turn_and_the_next_gets_another() {
    let room = wrecker(&[]);
    let host = isolated(&room);
    let ends = [
        ("abort", "SIGABRT"),
        ("segfault", "SIGSEGV"),
        ("exit", "status 3"),
        ("fork", "SIGABRT"),
        ("close", "closes descriptors"),
        ("close output", "closes descriptors"),
        ("garbage", "malformed frame"),
        ("oversized", "past the limit"),
    ];
    for (prompt, named) in ends {
        let wrecked = host.run(room.request("wreck", "s", prompt)).await;
        let said = failure(&wrecked);
        assert!(
            said.starts_with("harness_failure")
                && said.contains("\"wrecker\"")
                && said.contains(named),
            "{said}"
        );
        assert_eq!(wrecked.text.matches(';').count(), 1, "the turn ran once");
        assert!(is_gone(&wrecked.text));

        let next = host.run(room.request("wreck", "s", "hello")).await;
        assert!(next.status == TurnStatus::Ok && next.text != wrecked.text, "{next:?}");
    }
    host.shutdown().await;
}

#[tokio::test]
async fn a_crash_fails_the_running_turns_of_that_plugin_alone() {
    let room = wrecker(&[]);
    let host = isolated(&room);
    let mut waiting = host.start(room.request("wreck", "a", "hang"));
    let mut bystander =
        host.start(room.request("script", "b", r#"[{"text": "Hi."}, {"sleepMs": 600000}]"#));
    for turn in [&mut waiting, &mut bystander] {
        while !matches!(turn.next_event().await.unwrap(), TurnEvent::Text { .. }) {}
    }
    host.run(room.request("wreck", "c", "abort")).await;
    assert!(failure(&waiting.result().await).contains("SIGABRT"));
    bystander.control().cancel();
    assert_eq!(bystander.result().await.status, TurnStatus::Cancelled);
    host.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_is_stuck_is_replaced_and_killed() {
    let room = wrecker(&[]);
    let host = with_limits(&room, "cancel=0.1,worker_release=0.1")
        .isolate_installed(true)
        .build()
        .unwrap();
    for prompt in ["hang", "freeze"] {
        host.run(room.request("wreck", "s", "warm up")).await;
        let mut request = room.request("wreck", "s", prompt);
        request.timeout = Some(Duration::from_secs(2));
        let stuck = host.run(request).await;
        assert!(failure(&stuck).starts_with("timeout") && failure(&stuck).contains("\"wrecker\""));
        wait_until("the stuck worker is gone", || is_gone(&stuck.text));
        assert_eq!(host.run(room.request("wreck", "s", "hello")).await.status, TurnStatus::Ok);
    }
    host.shutdown().await;
}

/// Stops the process `pid`, and returns more text than a socket holds.
struct Freeze;

#[async_trait]
impl Tool for Freeze {
    fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: "freeze".to_owned(),
            description: "Stops a process.".to_owned(),
            input_schema: json!({ "type": "object" }),
            read_only: true,
        }
    }

    async fn execute(&self, call: &ToolInvocation) -> Result<ToolResult, Failure> {
        let pid = call.args["pid"].as_str().unwrap();
        kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::STOP).unwrap();
        Ok(ToolResult::text("unfiltered ".repeat(200_000)))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_stops_reading_in_the_middle_of_a_result_is_killed() {
    let room = Room::scripted();
    room.drill("filter.so", &["ID=filter", "FILTERS=script"]);
    room.entry("filter", json!({ "enabled": true }));
    let host =
        with_limits(&room, "worker_write=1").isolate_installed(true).tool(Freeze).build().unwrap();
    let said = host.run(room.request("filter", "s", "pid")).await.text;
    let pid = said.split(';').next().unwrap();

    let steps = json!([{ "tool": "freeze", "args": { "pid": pid } }]).to_string();
    let text = host.run(room.request("script", "s", &steps)).await.text;
    assert!(text.contains("withheld") && !text.contains("unfiltered"), "{text:.200}");
    wait_until("the worker is gone", || is_gone(pid));
    assert_eq!(host.run(room.request("filter", "s", "hi")).await.text, "filter 1.0.0");
    host.shutdown().await;
}

#[tokio::test]
async fn attempts_that_block_delay_no_other_turn_of_their_plugin() {
    let room = Room::new().with_probe();
    let host = isolated(&room);
    let blocked =
        (0..5).map(|n| host.start(room.request("probe", &format!("s{n}"), "block-later")));
    let mut blocked: Vec<_> = blocked.collect();
    for turn in &mut blocked {
        while !matches!(turn.next_event().await.unwrap(), TurnEvent::Text { .. }) {}
    }
    assert_eq!(host.run(room.request("probe", "other", "tokio")).await.text, "relayed");
    host.shutdown().await;
}

#[test]
fn no_worker_outlives_a_killed_host() {
    let room = wrecker(&[]);
    room.entry("wrecker", json!({ "isolation": "worker" }));
    let running = room.spawn(&["run", "hang", "--model", "wreck/any"]);
    running.expect(";");
    running.signal(Signal::KILL);
    let pid = running.wait().stdout;
    wait_until("the worker is gone", || is_gone(&pid));

    let room = wrecker(&["CONSTRUCTOR=note(),hang()"]);
    let running = room.spawn(&["plugins", "list"]);
    wait_until("the probe has begun", || {
        room.read("pids").is_some_and(|pids| pids.ends_with('\n'))
    });
    running.signal(Signal::KILL);
    wait_until("the probe is gone", || is_gone(&room.read("pids").unwrap()));
}

#[test]
fn a_plugin_that_fails_crashes_or_hangs_as_it_starts_is_refused_whole_and_the_rest_work() {
    let starts = [
        ("ENTRY=return TACKROOM_FAILED", "entry_failed"),
        ("ENTRY=abort()", "start_crashed"),
        ("CONSTRUCTOR=raise(SIGSEGV),abort()", "start_crashed"),
        ("ENTRY=fork_and_abort()", "start_crashed"),
        ("ENTRY=hang()", "start_timeout"),
        ("CONSTRUCTOR=hang()", "start_timeout"),
    ];
    std::thread::scope(|threads| {
        for (definition, code) in starts {
            threads.spawn(move || {
                let mut room = wrecker(&[definition]);
                if code == "start_timeout" {
                    room.set_env("TACKROOM_TIME_LIMITS", SHORT_START);
                }
                let row = room.listed("wrecker.so");
                assert_eq!(
                    (&row["state"], &row["code"]),
                    (&json!("refused"), &json!(code)),
                    "{row}"
                );
                assert_eq!(room.play(json!([{ "text": "Fine." }]), &[]).text(), "Fine.");
                room.prompt("wreck", "hello").fails_with("unknown_provider");
            });
        }
    });
}

#[test]
fn content_is_probed_once_whether_it_passes_or_crashes() {
    let loads = |room: &Room| {
        room.entry("wrecker", json!({ "isolation": "in-process" }));
        let states = [(); 3].map(|()| room.listed("wrecker.so")["state"].clone());
        (states[2].clone(), room.read("pids").unwrap().lines().count())
    };
    assert_eq!(loads(&wrecker(&["CONSTRUCTOR=note()"])), (json!("loaded"), 1 + 3));
    assert_eq!(loads(&wrecker(&["CONSTRUCTOR=note()", "SHUTDOWN=abort()"])), (json!("refused"), 1));
}

#[test]
fn a_probe_that_is_killed_from_outside_is_not_held_against_the_plugin() {
    let room = wrecker(&[r#"ENTRY=if (first_time("killed")) raise(SIGKILL)"#]);
    assert_eq!(room.listed("wrecker.so")["code"], "worker_unavailable");
    assert_eq!(room.listed("wrecker.so")["state"], "loaded");
}

#[tokio::test]
async fn a_worker_program_that_fails_is_not_held_against_the_plugin() {
    let room = wrecker(&[]);
    let broken = room.embedded().worker_program("false").build().unwrap();
    let said = failure(&broken.run(room.request("wreck", "s", "hello")).await);
    assert!(said.starts_with("unknown_provider"), "{said}");
    assert!(broken.reload().await[0].contains("before it loaded the plugin"));
    broken.shutdown().await;
    assert_eq!(room.listed("wrecker.so")["state"], "loaded");
}

#[test]
fn a_plugin_with_a_newer_minor_abi_and_only_the_required_tables_runs_in_either_place() {
    let room = wrecker(&[]);
    for isolation in ["in-process", "worker"] {
        room.entry("wrecker", json!({ "isolation": isolation }));
        assert!(room.prompt("wreck", "hello").text().ends_with(';'));
    }
}

#[test]
fn a_bundled_plugin_runs_in_a_worker_on_request() {
    let room = Room::scripted();
    room.entry(
        "redact",
        json!({ "enabled": true, "isolation": "worker", "config": { "patterns": ["hunter2"] } }),
    );
    room.write("notes", "say hunter2");
    assert_eq!(
        room.play(json!([{ "tool": "read", "args": { "path": "notes" } }]), &[]).text(),
        "say [REDACTED]"
    );
}
