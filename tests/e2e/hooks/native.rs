//! Guards on a harness's own tools, and what turns those tools off.

use super::*;

fn shell(more: Value) -> String {
    server::with(json!({ "shell": { "command": "rm" } }), more).to_string()
}

fn guarded_by(action: Value) -> Room {
    scripted(json!({ "guards": [[rule("", action)]] }))
}

#[test]
fn a_harness_that_asks_keeps_its_tools_and_the_guards_see_them() {
    let room = scripted(json!({ "guards": [[rule("rf", json!({ "deny": "too much" }))]] }));
    assert_eq!(room.prompt("asking", &shell(json!({}))).text(), r#"ran {"command":"rm"}"#);
    let seen = &noted(&room, "guard")[0];
    assert_eq!(
        [&seen["tool"], &seen["native"], &seen["canRewrite"]],
        [&json!("shell"), &json!(true), &json!(false)]
    );

    let result =
        room.prompt("asking", &shell(json!({ "shell": { "command": "rm -rf" } }))).ok().json();
    assert!(result["text"].as_str().unwrap().contains("too much"));
    assert_eq!(result["denied"][0]["reason"], "guard");
}

#[test]
fn a_rewrite_reaches_a_harness_that_can_apply_it_and_denies_on_any_other() {
    let room = guarded_by(json!({ "rewrite": { "command": "ls" } }));
    let ran = room.prompt("asking", &shell(json!({ "canRewrite": true })));
    assert_eq!(ran.text(), r#"ran {"command":"ls"}"#);
    assert!(room.prompt("asking", &shell(json!({}))).text().contains("cannot be changed here"));
}

#[test]
fn a_harness_learns_that_a_person_has_approved_what_a_guard_asked_about() {
    let (room, prompt) = (guarded_by(json!({ "ask": "It deletes" })), shell(json!({})));
    let run = ["run", &prompt, "-m", "asking/any", "--json", "--yes"];
    assert!(room.tackroom(&run).unapproved().contains("Only a person"));
    let ran = room.at_terminal(&run).expect("It deletes").expect("[y/N]").press("y\r").wait();
    assert_eq!(ran.text(), r#"ran {"command":"rm"}, approved"#);
}

#[test]
fn a_call_that_gives_the_guards_nothing_to_look_at_is_denied() {
    let call = json!({ "id": "1", "tool": "cat", "arguments": ["forbidden"] });
    let check = crate::frozen_abi::c_steward().prompt("steward", &call.to_string()).text();
    assert!(check.contains(r#""allowed":false"#) && check.contains("no `name`"), "{check}");
}

#[test]
fn a_harness_that_runs_a_denied_call_fails_its_turn() {
    let ran =
        guarded_by(json!({ "deny": "" })).prompt("asking", &shell(json!({ "disobeys": true })));
    assert!(ran.fails_with("harness_failure").contains("which the guards had not allowed"));
}

#[test]
fn a_guard_restricts_a_harness_that_does_not_ask_and_a_prompt_hook_does_not() {
    let prompt = shell(json!({}));
    assert!(scripted(json!({})).prompt("unasking", &prompt).text().starts_with("ran"));
    let room = scripted(json!({ "guards": [[]] }));
    assert_eq!(room.prompt("unasking", &prompt).text(), "native tools are off");
    let status = room.tackroom(&["status", "-m", "unasking/any", "--json"]).ok().json();
    assert!(status["nativeTools"]["reason"].as_str().unwrap().contains("guard of plugin `hooks`"));
}

#[test]
fn enable_and_doctor_say_which_harnesses_a_plugin_restricts() {
    let room = Room::new().with_probe();
    room.install(&built("guard"));
    room.entry("probe", json!({ "config": { "nativeTools": "always" } }));
    let said = room.tackroom(&["plugins", "enable", "guard"]).ok().stdout;
    assert!(
        said.contains("turns native tools off") && said.contains("turns fail: probe"),
        "{said}"
    );
    assert!(room.prompt("probe", "native").fails_with("harness_unsupported").contains("`guard`"));

    let enabled = room.tackroom(&["plugins", "enable", "redact", "--json"]).ok().json();
    assert_eq!(enabled["restriction"]["switchedOff"], json!(["claude-cli", "codex"]));
    let findings = room.tackroom(&["doctor", "--json"]).json()["findings"].take();
    let off = findings.as_array().unwrap().iter().filter(|it| it["code"] == "native_tools_off");
    assert_eq!(off.count(), 2, "{findings:#}");
    assert!(!room.tackroom(&["plugins", "enable", "capture"]).ok().stdout.contains("native"));
}

#[test]
fn only_middleware_that_can_match_one_of_the_hosts_tools_restricts() {
    for (globs, restricts) in [
        (json!(["complete", "tracker__*"]), false),
        (json!(["complete", "READ"]), true),
        (json!(["e*"]), true),
        (json!([]), true),
    ] {
        let room = Room::new();
        let plugins = hooks_in(&room, json!({ "middleware": globs }));
        room.configure(json!({ "plugins": plugins }));
        let text = room.prompt("asking", &shell(json!({}))).text();
        assert_eq!(text == "native tools are off", restricts, "{globs}");
    }
}
