//! `plugins check`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use crate::check_contract::{AGENT_FAULTS, HOOK_FAULTS};
use crate::support::*;

/// Builds `broken.c` with these macros, as `file` in the workspace.
pub fn broken(room: &Room, file: &str, macros: &[&str]) -> PathBuf {
    let flags: Vec<_> = macros.iter().flat_map(|definition| ["-D", definition]).collect();
    let library = room.workspace.join(file);
    compile_c("tests/plugins/broken.c", &library, &flags);
    library
}

pub fn check(room: &Room, library: &Path, options: &[&str]) -> Ran {
    room.tackroom(&[&["plugins", "check", "--json", library.to_str().unwrap()], options].concat())
}

/// The ids of the checks with this result.
pub fn ids(report: &Value, result: &str) -> Vec<String> {
    let checks = report["checks"].as_array().unwrap().iter();
    let chosen = checks.filter(|check| check["result"] == result);
    chosen.map(|check| check["id"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
pub fn assert_passes(report: &Value, wanted: &[&str]) {
    let passed = ids(report, "pass");
    for id in wanted {
        assert!(passed.iter().any(|it| it == id), "{id} did not pass: {report:#}");
    }
}

/// The one finding of a run that must fail the check `id`, and no other.
#[track_caller]
pub fn failure(room: &Room, library: &Path, id: &str, options: &[&str]) -> Value {
    let report = check(room, library, &[&["--only", id], options].concat()).exits(1).json();
    assert_eq!(ids(&report, "fail"), [id], "{report:#}");
    assert_eq!(report["error"]["code"], "check_failed");
    report["checks"][0].clone()
}

pub fn fault(name: &str) -> String {
    format!("--plugin-config={{fault: '{name}'}}")
}

/// Each check that a fault of its own name in `broken.c` fails, with a part of what it says.
const FAULTS: &[(&str, &str)] = &[
    ("entry", "SIGABRT"),
    ("registration", "needs `execute`"),
    ("declarations", "reserved"),
    ("unknown-tables", "harness/1000"),
    ("entry-unknown-fields", "unknown fields"),
    ("supports-answers", "within 5 s"),
    ("supports-stable", "changed"),
    ("supports-input", "SIGABRT"),
    ("attempt-completes", "was not completed"),
    ("completes-once", "over already"),
    ("no-late-calls", "`emit_text`"),
    ("streaming", "`tool_end`"),
    ("cancel-before", "after a cancel"),
    ("cancel-during", "after a cancel"),
    ("cancel-in-service", "after a cancel"),
    ("cancel-after", "SIGABRT"),
    ("concurrent-attempts", "another call"),
    ("tool-errors", "SIGABRT"),
    ("service-failures", "SIGABRT"),
    ("empty-input", "SIGABRT"),
    ("large-input", "SIGABRT"),
    ("non-ascii-input", "not UTF-8"),
    ("unknown-fields", "unknown fields"),
    ("key-secrecy", "key"),
    ("native-tools", "\"sh\""),
    ("bindings", "binding that it saved"),
    ("reset", "never-seen"),
    ("compact", "`compaction`"),
    ("steer", "does not exist"),
    ("diagnose", "bad JSON"),
    ("middleware-verdict", "null"),
    ("middleware-input", "SIGABRT"),
    ("middleware-unknown-fields", "unknown fields"),
    ("middleware-concurrent", "another call"),
    ("tool-schemas", "invalid"),
    ("tool-calls", "not UTF-8"),
    ("agent-end", "SIGABRT"),
    ("shutdown", "within 3 s"),
    ("shutdown-busy", "SIGABRT"),
    ("instances", "another instance"),
    ("leaked-threads", "threads behind"),
    ("leaked-descriptors", "descriptors behind"),
    ("leaked-children", "sleep"),
];

/// Each check that a macro of `broken.c` fails.
const SPOILED: &[(&str, &str)] = &[
    ("symbols", "NO_ENTRY"),
    ("manifest", "VERSION=\"one\""),
    ("versions", "ABI=\"2.0\""),
    ("requires", r#"MANIFEST_FIELDS="\"requires\": [\"hook/1\"],""#),
    ("config", r#"SCHEMA="{\"properties\": 7}""#),
    ("load", "UNBOUND"),
];

#[test]
fn a_plugin_with_one_of_everything_passes_and_each_check_has_a_fault() {
    let room = Room::new();
    let report = check(&room, &broken(&room, "libsound.so", &[]), &["--strict"]).ok().json();
    // A test that is too slow to catch the attempt open skips `shutdown-busy`.
    let own = FAULTS.iter().chain(SPOILED).map(|(id, _)| *id).chain(["library", "files"]);
    assert_passes(&report, &Vec::from_iter(own.clone().filter(|id| *id != "shutdown-busy")));

    let all: BTreeSet<_> = ids(&report, "pass").into_iter().chain(ids(&report, "skip")).collect();
    let others = AGENT_FAULTS.iter().chain(HOOK_FAULTS).map(|(_, id, _)| *id);
    assert_eq!(all, own.chain(others).chain(["layout"]).map(str::to_owned).collect());
    let manual = fs::read_to_string(checkout().join("docs/reference/checking.md")).unwrap();
    assert_eq!(all.iter().find(|id| !manual.contains(&format!("`{id}`"))), None);
}

#[test]
fn each_fault_in_behaviour_fails_the_check_that_is_named_for_it() {
    let room = Room::new();
    let library = broken(&room, "libbroken.so", &[]);
    let finds = |name: &str, id: &str, says: &str| {
        let found = failure(&room, &library, id, &[&fault(name), "--timeout=18"]);
        assert!(found["detail"].as_str().unwrap().contains(says), "{found:#}");
    };
    // Most of the time goes on waiting for what never comes.
    std::thread::scope(|threads| {
        for lane in 0..6 {
            let faults = FAULTS.iter().skip(lane).step_by(6);
            threads.spawn(move || faults.for_each(|(id, says)| finds(id, id, says)));
        }
        finds("both-ends", "completes-once", "also returned");
        finds("in-place", "middleware-verdict", "only lent");
    });
}

#[test]
fn each_fault_in_the_file_fails_the_check_that_is_named_for_it() {
    let room = Room::new();
    for (id, definition) in SPOILED {
        failure(&room, &broken(&room, "libspoiled.so", &[definition]), id, &[]);
    }
    room.write("libtext.so", "not a library");
    failure(&room, &room.workspace.join("libtext.so"), "library", &[]);
    let open = broken(&room, "libopen.so", &[]);
    fs::set_permissions(&open, fs::Permissions::from_mode(0o666)).unwrap();
    failure(&room, &open, "files", &[]);
    failure(&room, &built("foreign"), "layout", &["--plugin-config={changed: true}"]);
}

#[test]
fn our_own_harnesses_pass_a_strict_run() {
    let room = Room::new();
    let c = room.workspace.join("libharness.so");
    compile_c("examples/c/harness.c", &c, &[]);
    for library in [built("echo"), built("script"), c] {
        let report = check(&room, &library, &["--strict"]).ok().json();
        assert_passes(&report, &["streaming", "cancel-during", "large-input", "leaked-threads"]);
    }
}

#[test]
fn our_own_middleware_and_hook_pass_in_one_run() {
    let room = Room::new();
    let c = room.workspace.join("libmiddleware.so");
    compile_c("examples/c/middleware.c", &c, &[]);
    let others = [built("redact"), built("capture")];
    let report = check(&room, &c, &others.each_ref().map(|it| it.to_str().unwrap())).ok().json();
    let passed = ids(&report, "pass");
    let count = |id| passed.iter().filter(|it| *it == id).count();
    assert_eq!(["middleware-input", "agent-end", "shutdown", "streaming"].map(count), [2, 1, 3, 0]);
}

#[test]
fn the_named_configuration_and_model_reach_the_plugin() {
    let room = Room::new();
    let script =
        json!({ "models": { "tools": [{ "tool": "lookup" }], "bad": [{ "panic": true }] } });
    room.write(
        "ci.json",
        json!({ "plugins": { "entries": { "script": { "config": script } } } }).to_string(),
    );
    let options = ["--config=ci.json", "--only=tool-errors", "--model=script/tools"];
    assert_passes(&check(&room, &built("script"), &options).ok().json(), &["tool-errors"]);
    let options = ["--config=ci.json", "--model=script/bad"];
    let found = failure(&room, &built("script"), "attempt-completes", &options);
    assert!(found["detail"].as_str().unwrap().contains("panicked"), "{found:#}");
}

#[test]
fn what_cannot_be_tried_is_skipped_with_the_reason() {
    let room = Room::new();
    let library = broken(&room, "libbroken.so", &[]);
    let needy = broken(&room, "libneedy.so", &[r#"SCHEMA="{\"required\": [\"url\"]}""#]);
    for (library, option, reason) in [
        (&library, fault("needs-login"), "fails as auth: log in"),
        (&library, fault("needs-program"), "no such program"),
        (&library, "--model=other/any".to_owned(), "does not claim other/any"),
        (&needy, "--timeout=30".to_owned(), "--plugin-config"),
    ] {
        let report = check(&room, library, &["--only=streaming", &option]).ok().json();
        assert_eq!((&report["passed"], &report["skipped"]), (&json!(0), &json!(1)));
        assert!(report["checks"][0]["detail"].as_str().unwrap().contains(reason), "{report:#}");
    }
    failure(&room, &library, "attempt-completes", &[&fault("needs-program"), "--model=broken/any"]);
    // A check that is skipped because an earlier one failed must not make a run succeed.
    let report = check(&room, &library, &["--only=streaming", &fault("entry")]).exits(1).json();
    assert_eq!([ids(&report, "fail"), ids(&report, "skip")], [["entry"], ["streaming"]]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_deadline_ends_a_stopped_check_and_its_daemon() {
    let room = Room::new();
    let library = broken(&room, "libbroken.so", &[]);
    let found = failure(&room, &library, "attempt-completes", &[&fault("hang"), "--timeout=5"]);
    assert!(found["detail"].as_str().unwrap().contains("deadline of 5 s"), "{found:#}");
    let daemon = found["output"].as_str().unwrap().strip_prefix("daemon ").unwrap();
    assert!(!Path::new("/proc").join(daemon).exists());
}

#[test]
fn checks_see_neither_the_operators_home_nor_keys() {
    let mut room = Room::new();
    room.set_env("OPENAI_API_KEY", "sk-made-up-for-the-test");
    room.set_env("VENDOR_TOKEN", "made-up-vendor-token");
    fs::write(room.home.join("tackroom.json"), "{ not even valid").unwrap();
    let library = broken(&room, "libbroken.so", &[]);
    let seen = |options: &[&str]| failure(&room, &library, "entry", options)["detail"].to_string();

    let bare = seen(&[&fault("environment")]);
    assert!(bare.contains("key=unset token=unset"), "{bare}");
    assert!(!bare.contains(room.home.parent().unwrap().to_str().unwrap()), "{bare}");
    let scratch = bare.split(" HOME=").nth(1).unwrap().split(' ').next().unwrap();
    assert!(!Path::new(scratch).exists());
    assert_eq!(fs::read_dir(&room.home).unwrap().count(), 2);
    let given = seen(&[&fault("environment"), "--env=VENDOR_TOKEN"]);
    assert!(given.contains("token=[REDACTED]"), "{given}");
}

#[test]
fn a_failure_is_printed_with_a_command_that_reruns_it_and_written_as_junit() {
    let room = Room::new();
    broken(&room, "it's broken.so", &[]);
    let arguments =
        ["plugins", "check", "it's broken.so", &fault("environment"), "--junit=out/a.xml"];
    let printed = room.tackroom(&arguments).exits(1).stdout;
    assert!(printed.contains("  FAIL  entry ") && !printed.contains('\x1b'), "{printed}");
    assert!(printed.contains("8 passed, 1 failed, 65 skipped"), "{printed}");

    let rerun = printed.lines().find_map(|line| line.trim().strip_prefix("rerun: ")).unwrap();
    let words = shlex::split(rerun).unwrap();
    let words: Vec<_> = words.iter().skip(1).map(String::as_str).collect();
    assert!(room.tackroom(&words).exits(1).stdout.contains("0 passed, 1 failed, 0 skipped"));

    let xml = room.read("out/a.xml").unwrap();
    assert!(
        xml.contains(r#"<testsuites tests="74" failures="1" errors="0" skipped="65">"#),
        "{xml}"
    );
    assert!(
        xml.contains("<failure message=\"it refused to start: &#60;&#38;\u{fffd} key"),
        "{xml}"
    );
}

#[test]
fn bad_usage_is_told_apart_from_a_failed_check() {
    let (room, echo) = (Room::new(), built("echo"));
    check(&room, Path::new("missing.so"), &[]).exits(2).fails_with("invalid_request");
    for option in ["--only=nothing", "--plugin-config={", "--env=UNSET", "--model=", "--timeout=0"]
    {
        check(&room, &echo, &[option]).exits(2);
    }
}

#[test]
fn the_command_that_reruns_a_failure_holds_no_credential() {
    let room = Room::new();
    broken(&room, "broken.so", &[]);
    let config = r#"--plugin-config={"fault": "environment", "apiKey": "made-up-key-0001"}"#;
    let printed = room.tackroom(&["plugins", "check", "broken.so", config]).exits(1).stdout;
    assert!(printed.contains("[REDACTED]") && !printed.contains("made-up-key"), "{printed}");
}

#[test]
fn a_tool_may_have_a_pattern_of_another_dialect_but_no_dangling_reference() {
    let room = Room::new();
    let with_property = |property: Value| {
        let schema = json!({ "type": "object", "properties": { "a": property } });
        let fields = format!("TOOL_FIELDS={:?}", format!(", \"inputSchema\": {schema}"));
        broken(&room, "libtool.so", &[&fields])
    };
    let library = with_property(json!({ "pattern": r"\p{NoSuchClass}(?|a)" }));
    for id in ["tool-schemas", "tool-calls"] {
        assert_passes(&check(&room, &library, &["--only", id]).ok().json(), &[id]);
    }
    failure(&room, &with_property(json!({ "$ref": "#/$defs/gone" })), "tool-schemas", &[]);
}
