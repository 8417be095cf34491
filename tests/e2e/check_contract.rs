//! `plugins check` on the harness contract, the tables of ABI 1.1, misspellings and `--strict`.

use std::path::PathBuf;

use crate::check::{assert_passes, broken, check, failure, fault, ids};
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::*;

/// A fault, the check that it must fail, and a part of what that check says.
type Fault = (&'static str, &'static str, &'static str);

/// The faults of `broken_agent.c`.
pub const AGENT_FAULTS: &[Fault] = &[
    ("cancel-stops-work", "cancel-stops-work", "must interrupt the runtime"),
    ("native-tools", "native-tools", "created a file"),
    ("denied-approval", "denied-approval", "after `request_approval` said no"),
    ("asks-before-tools", "asks-before-tools", "without a `check_tool_call`"),
    ("bare-check", "asks-before-tools", "without a `name`"),
    ("denied-tool-call", "denied-tool-call", "created a file"),
    ("rewritten-tool-call", "rewritten-tool-call", "the model's arguments"),
    ("history", "history", "did not call `read_history`"),
    ("history-unused", "history", "did not give the model"),
    ("history-catch-up", "history-catch-up", "cursor is behind"),
    ("reset-forgets", "reset-forgets", "old binding"),
    ("steering-delivered", "steering-delivered", "0 times where 2 were due"),
    ("steering-dropped", "steering-delivered", "the model got 0"),
    ("steering-order", "steering-delivered", "another order"),
    (
        "misspelled-registration",
        "registration",
        r#""native_tools", which the host ignores; write "nativeTools""#,
    ),
    ("misspelled-completion", "attempt-completes", r#"write "priority""#),
    ("misspelled-event", "denied-approval", r#"write "isError""#),
    ("misspelled-request", "denied-approval", r#"write "summary""#),
];

/// The faults of `broken_hooks.c`.
pub const HOOK_FAULTS: &[Fault] = &[
    ("guard-decision", "guard-decision", "no valid decision"),
    ("guard-input", "guard-input", "SIGABRT"),
    ("guard-unknown-fields", "guard-unknown-fields", "unknown fields"),
    ("guard-concurrent", "guard-concurrent", "another call"),
    ("guard-cancel", "guard-cancel", "within 3 s"),
    ("prompt-hook-decision", "prompt-hook-decision", "no valid decision"),
    ("prompt-hook-input", "prompt-hook-input", "SIGABRT"),
    ("prompt-hook-unknown-fields", "prompt-hook-unknown-fields", "unknown fields"),
    ("prompt-hook-concurrent", "prompt-hook-concurrent", "beside other calls"),
    ("prompt-hook-cancel", "prompt-hook-cancel", "within 3 s"),
    ("model-list", "model-list", "has no `id`"),
    ("side-completion-failures", "side-completion-failures", "SIGABRT"),
    ("older-host", "older-host", "without its guards"),
    ("null-table", "older-host", "SIGSEGV"),
];

fn compiled(room: &Room, name: &str) -> PathBuf {
    let library = room.workspace.join(format!("lib{name}.so"));
    compile_c(&format!("tests/plugins/{name}.c"), &library, &[]);
    library
}

fn run_only(room: &Room, library: &std::path::Path, checks: &[&str]) -> Ran {
    let options: Vec<_> = checks.iter().flat_map(|id| ["--only", id]).collect();
    check(room, library, &options)
}

fn passes_until_it_has_a_fault(name: &str, faults: &[Fault]) {
    let room = Room::new();
    let (room, library) = (&room, &compiled(&room, name));
    let checks: Vec<_> = faults.iter().map(|(_, id, _)| *id).collect();
    assert_passes(&run_only(room, library, &checks).ok().json(), &checks);
    std::thread::scope(|threads| {
        for lane in 0..4 {
            threads.spawn(move || {
                for (name, id, says) in faults.iter().skip(lane).step_by(4) {
                    let found = failure(room, library, id, &[&fault(name)]);
                    assert!(found["detail"].as_str().unwrap().contains(says), "{name}: {found:#}");
                }
            });
        }
    });
}

#[test]
fn a_harness_on_the_scripted_model_passes_until_it_breaks_the_contract() {
    passes_until_it_has_a_fault("broken_agent", AGENT_FAULTS);
}

#[test]
fn guards_prompt_hooks_and_model_lists_pass_until_they_break_a_rule() {
    passes_until_it_has_a_fault("broken_hooks", HOOK_FAULTS);
}

#[test]
fn a_harness_that_ignores_cancel_steering_reset_history_and_denials_fails_for_each() {
    let room = Room::new();
    let ignored = [
        "cancel-stops-work",
        "denied-approval",
        "asks-before-tools",
        "history",
        "history-catch-up",
        "reset-forgets",
        "steering-delivered",
    ];
    let report = run_only(&room, &compiled(&room, "careless"), &ignored).exits(1).json();
    assert_eq!(ids(&report, "fail"), ignored, "{report:#}");
}

#[test]
fn a_harness_that_hides_what_it_ignores_does_not_pass() {
    let room = Room::new();
    let library = compiled(&room, "careless");
    failure(&room, &library, "denied-approval", &[&fault("unannounced-tool")]);
    for (name, id, says) in [
        ("other-tool-name", "denied-approval", "may or may not be the denied one"),
        ("asks-afterwards", "denied-approval", "may or may not be the denied one"),
        ("claims-steering", "steering-delivered", "omits the steering"),
    ] {
        let report = check(&room, &library, &["--only", id, &fault(name)]).ok().json();
        let found = &report["checks"][0];
        assert_eq!(found["skipKind"], "no_evidence", "{name}: {found:#}");
        assert!(found["detail"].as_str().unwrap().contains(says), "{name}: {found:#}");
    }
}

#[test]
fn a_harness_may_interrupt_its_runtime_slowly_and_may_lack_the_reset_table() {
    let room = Room::new();
    let library = compiled(&room, "broken_agent");
    for (name, id) in [("slow-interrupt", "cancel-stops-work"), ("no-reset-table", "reset-forgets")]
    {
        assert_passes(&check(&room, &library, &["--only", id, &fault(name)]).ok().json(), &[id]);
    }
}

#[test]
fn a_harness_calls_the_named_model_at_the_configured_address_with_its_key() {
    let room = Room::new();
    let server = ModelServer::answering(|_| Reply::http(200, r#"{"choices": []}"#)).unchecked();
    let providers = json!({ "agent": server.provider(Api::Chat) });
    room.write("ci.json", json!({ "models": { "providers": providers } }).to_string());
    let options = ["--config=ci.json", "--model=agent/large", "--only=attempt-completes"];
    let report = check(&room, &compiled(&room, "broken_agent"), &options).ok().json();
    assert_passes(&report, &["attempt-completes"]);
    let [request] = &server.received()[..] else { panic!("expected one request") };
    assert_eq!(request.body["model"], "large");
    assert_eq!(request.headers["authorization"], "Bearer made-up-model-key");
}

#[test]
fn a_harness_that_keeps_no_conversation_neither_passes_nor_fails_the_checks_of_memory() {
    let room = Room::new();
    let config = json!({ "journal": room.workspace.join("journal") });
    let config = format!("--plugin-config={config}");
    // The ledger saves a binding, and reads no history.
    let only = ["--only=history", "--only=history-catch-up", "--only=reset-forgets"];
    let report = check(&room, &built("ledger"), &[&only[..], &["--strict", &config]].concat());
    let report = report.ok().json();
    let kinds: Vec<_> =
        report["checks"].as_array().unwrap().iter().map(|it| &it["skipKind"]).collect();
    assert_eq!(kinds, ["no_evidence"; 3], "{report:#}");
}

#[test]
fn a_guard_is_asked_about_the_prompt_that_its_author_gives() {
    let room = Room::new();
    let library = compiled(&room, "broken_hooks");
    let check = ["plugins", "check", library.to_str().unwrap(), "--only", "guard-decision"];
    room.tackroom(&check).ok();
    let ran = room.tackroom(&[&check[..], &["--prompt", "make deploy"]].concat()).exits(1);
    assert!(ran.stdout.contains("gave no valid decision"), "{ran:?}");
}

#[test]
fn the_example_guard_passes_a_strict_run() {
    let report = check(&Room::new(), &built("guard"), &["--strict"]).ok().json();
    assert_passes(&report, &["guard-input", "guard-cancel", "prompt-hook-input", "older-host"]);
}

#[test]
fn a_misspelled_field_fails_the_manifest_but_the_host_still_loads_the_plugin() {
    let room = Room::new();
    let with =
        |fields: &str| broken(&room, "libbroken.so", &[&format!("MANIFEST_FIELDS={fields:?}")]);
    assert_passes(
        &run_only(&room, &with(r#""license": "MIT","#), &["manifest"]).ok().json(),
        &["manifest"],
    );

    let library = with(r#""config_Schema": {}, "Harnesses": ["broken"],"#);
    let found = failure(&room, &library, "manifest", &[]);
    assert!(found["detail"].as_str().unwrap().contains(r#"write "harnesses""#), "{found:#}");
    room.install(&library);
    room.entry("broken", json!({ "enabled": true }));
    assert_eq!(room.prompt("broken", "Hello").text(), "Hello");
}

#[test]
fn strict_fails_for_a_harness_that_cannot_take_a_turn_and_not_for_a_missing_feature() {
    let room = Room::new();
    let library = broken(&room, "libbroken.so", &[]);
    let (missing, only) = (fault("needs-program"), ["--only=streaming", "--only=guard-input"]);
    let run = |options: &[&str]| check(&room, &library, &[&only[..], options].concat());

    let report = run(&[&missing]).ok().json();
    let kinds = [0, 1].map(|index| &report["checks"][index]["skipKind"]);
    assert_eq!(kinds, ["cannot_run", "not_applicable"]);
    assert_eq!([&report["skipped"], &report["cannotRun"]], [2, 1]);
    assert_eq!(run(&["--strict"]).ok().json()["cannotRun"], 0);
    let message = run(&[&missing, "--strict", "--junit=a.xml"]).exits(1).fails_with("check_failed");
    assert!(message.contains("`streaming`") && message.contains("no such program"), "{message}");
    let xml = room.read("a.xml").unwrap();
    assert!(xml.contains(r#"tests="2" failures="0" errors="1" skipped="1""#), "{xml}");

    let command = ["plugins", "check", "libbroken.so", "--strict", &missing];
    let printed = room.tackroom(&[&command[..], &only].concat()).exits(1);
    for part in ["cannot run: an ordinary attempt", "not applicable: it registers no guard"] {
        assert!(printed.stdout.contains(part), "{}", printed.stdout);
    }
    assert!(printed.stderr.contains("--strict"), "{}", printed.stderr);
}
