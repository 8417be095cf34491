//! Plugins that were built for ABI 1.0 and 1.1, in today's host.

use std::fs;
use std::process::Command;

use abi_stable::abi_stability::abi_checking::check_layout_compatibility;
use rustix::process::Signal;

use crate::support::*;

const FROZEN: &str = "tests/frozen/abi-1";
const FROZEN_1_1: &str = "tests/frozen/abi-1.1";

#[test]
fn the_types_have_their_frozen_layout() {
    for (name, frozen) in
        tackroom_frozen_abi::LAYOUTS.iter().chain(tackroom_frozen_abi_1_1::LAYOUTS)
    {
        let today = tackroom_abi::LAYOUTS.iter().find(|(known, _)| known == name);
        let (_, today) = today.unwrap_or_else(|| panic!("{name:?} is gone"));
        for (ours, theirs) in [(today, frozen), (frozen, today)] {
            check_layout_compatibility(ours, theirs)
                .unwrap_or_else(|why| panic!("{name:?}: {why}"));
        }
    }
}

#[test]
fn the_header_keeps_every_frozen_declaration() {
    let declarations = |folder: &str| {
        let header = fs::read_to_string(checkout().join(folder).join("tackroom.h")).unwrap();
        let code = regex::Regex::new(r"(?s)/\*.*?\*/").unwrap().replace_all(&header, "");
        let item = regex::Regex::new(r"(?s)typedef [^{;]*(\{.*?\}[^;]*)?;").unwrap();
        item.find_iter(&code).map(|it| it.as_str().split_whitespace().collect()).collect()
    };
    let today: Vec<String> = declarations("plugin-api/include");
    for (folder, count) in [(FROZEN, 26), (FROZEN_1_1, 34)] {
        let frozen = declarations(folder);
        assert_eq!(frozen.len(), count);
        for declaration in frozen {
            assert!(today.contains(&declaration), "changed or gone: {declaration}");
        }
    }
}

#[test]
fn every_header_gives_the_frozen_sizes_offsets_and_constants() {
    let today = "plugin-api/include";
    for (include, layout) in [(FROZEN, FROZEN), (FROZEN_1_1, FROZEN_1_1), (today, FROZEN_1_1)] {
        let mut cc = Command::new("cc");
        cc.args(["-std=c11", "-fsyntax-only", "-I", include, &format!("{layout}/c/layout.c")]);
        let output = cc.current_dir(checkout()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

/// A room with the C plugin, built against the frozen header.
pub fn c_ledger() -> Room {
    let room = Room::new();
    install_frozen(&room, FROZEN, "ledger");
    enable(room)
}

/// A room with the script harness, and with the C plugin of ABI 1.1.
pub fn c_steward() -> Room {
    let room = Room::scripted();
    install_frozen(&room, FROZEN_1_1, "steward");
    room.entry("steward", json!({ "enabled": true }));
    room
}

fn install_frozen(room: &Room, folder: &str, name: &str) {
    let header = checkout().join(folder);
    let library = room.home.join(format!("plugins/{name}{}", std::env::consts::DLL_SUFFIX));
    // `-iquote` is searched before the folder of today's header.
    compile_c(&format!("{folder}/c/{name}.c"), &library, &["-iquote", header.to_str().unwrap()]);
}

pub fn rust_ledger(name: &str) -> Room {
    let room = Room::new();
    room.install(&built(name));
    enable(room)
}

fn enable(room: Room) -> Room {
    let config = json!({ "journal": room.workspace.join("journal") });
    room.entry("ledger", json!({ "enabled": true, "config": config }));
    room
}

fn noted(room: &Room, line: &str) -> bool {
    room.read("journal").is_some_and(|journal| journal.lines().any(|it| it == line))
}

#[test]
fn the_c_plugin_does_all_that_it_did() {
    exercise(&c_ledger());
}

#[test]
fn the_rust_plugin_with_the_first_sdk_does_all_that_it_did() {
    exercise(&rust_ledger("ledger"));
}

#[test]
fn the_rust_source_with_todays_sdk_does_all_that_it_did() {
    exercise(&rust_ledger("ledger-rebuilt"));
}

#[test]
fn the_c_plugin_of_abi_1_1_does_all_that_it_did() {
    let room = c_steward();
    room.write("note.txt", "milk");
    let read = |path| room.play(json!([{ "tool": "read", "args": { "path": path } }]), &[]);
    assert_eq!([read("note.txt").text(), read("moved").text()], ["milk", "milk"]);
    assert!(read("forbidden").text().ends_with("does not allow it: main."));
    assert!(read("delicate").unapproved().contains("asks for approval: read"));

    assert!(room.prompt("script", "refuse it").fails_with("prompt_refused").ends_with("refuse it"));
    let recalled = room.prompt("script", "recall").ok().json();
    assert!(recalled["text"].as_str().unwrap().contains("a memory"));
    assert_eq!(recalled["notices"], json!(["Recalling"]));

    let native = json!({ "id": "1", "name": "cat", "args": ["moved"], "canRewrite": true });
    let check = room.prompt("steward", &native.to_string()).text();
    let allowed =
        json!({ "allowed": true, "reason": "", "args": { "path": "note.txt" }, "approved": false });
    assert_eq!(serde_json::from_str::<Value>(&check).unwrap(), allowed);
    assert!(room.tackroom(&["models"]).ok().stdout.contains("steward/live"));
}

/// Uses the ledger through the command, as every host can.
pub fn exercise_by_command(room: &Room) {
    let say = |prompt| room.prompt("ledger", prompt).text();
    let in_session = ["-m", "ledger/any", "--session", "s", "--json"];
    let run = |more: &[&'static str]| [&["run"], more, &in_session].concat();

    let first = room.prompt("ledger", "héllo");
    assert!(first.stderr.contains("the ledger is open"), "{first:?}");
    let usage = json!({ "inputTokens": 3, "cachedInputTokens": 1, "outputTokens": 2 });
    assert_eq!(first.json()["usage"], usage);
    assert_eq!(first.text(), "1. héllo");
    assert!(noted(room, "end ok"));
    assert_eq!(say("history"), "2. null|user:héllo|assistant:1. héllo");

    room.write("note.txt", "milk");
    assert_eq!(say("read"), "3. milk");
    room.write("note.txt", "DRAFT");
    assert_eq!(say("read"), "4. (a draft)");
    assert_eq!(say("stamp"), "5. paid in s");
    assert_eq!(say("plan"), "6. ledger/any");
    assert_eq!(room.prompt("ledger", "approve").json()["text"], "7. false");
    assert_eq!(room.tackroom(&run(&["approve", "--yes"])).text(), "8. true");
    let mut terminal = room.at_terminal(&run(&["ask"]));
    assert_eq!(
        terminal.expect("Which ink?").expect("Answer: ").press("blue\r").wait().text(),
        "9. blue"
    );
    room.write("dot.png", b"\x89PNG\r\n\x1a\n");
    let seen = room.tackroom(&run(&["look", "--image", "dot.png"]));
    assert_eq!(seen.text(), "10. look image/png:8");

    room.spawn(&[&["chat"][..], &in_session].concat()).feed("/compact\n").wait().ok();
    assert_eq!(say("history"), "11. carried forward");
    room.tackroom(&["sessions", "reset", "s"]).ok();
    assert!(noted(room, "reset 11"));
    assert_eq!(say("history"), "1. null");

    let waiting = room.spawn(&run(&["wait"]));
    wait_until("the attempt waits", || noted(room, "waiting s"));
    waiting.signal(Signal::INT);
    waiting.wait().exits(130);
    assert!(noted(room, "cancelled s"));
    room.tackroom(&["sessions", "delete", "s"]).ok();
    assert!(noted(room, "delete 2"));

    let busy = room.tackroom(&["run", "hi", "-m", "ledger/busy", "--json"]);
    assert!(busy.fails_with("overloaded").contains("the ledger is busy"));
    assert!(room.tackroom(&["doctor", "--json"]).stdout.contains("ledger 1.0"));
}

fn exercise(room: &Room) {
    exercise_by_command(room);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let host = room.embedded().build().unwrap();
        let turn = host.start(room.request("ledger", "t", "wait"));
        wait_until("the attempt waits", || noted(room, "waiting t"));
        turn.control().steer("faster").await.unwrap();
        turn.control().cancel();
        turn.result().await;
        host.shutdown().await;
    });
    assert!(noted(room, "steer faster") && noted(room, "cancelled t"));
}
