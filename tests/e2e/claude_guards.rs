//! Guards on Claude Code's own tools.

use crate::claude_rig::*;
use crate::support::agent_hooks::*;
use crate::support::model::Reply;
use crate::support::*;

fn read(path: &str) -> Reply {
    Reply::call("Read", json!({ "file_path": path }))
}

fn bash(command: &str) -> Reply {
    Reply::call("Bash", json!({ "command": command }))
}

fn with_guards(rig: Rig, guards: Value) -> Rig {
    let entry = hooks_entry(&rig.room, json!({ "guards": guards }));
    rig.set("plugins/entries/hooks", entry)
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn guards_see_deny_and_rewrite_every_native_call_of_a_warm_process() {
    let rig = with_guards(Rig::new([]).with_native_shell(), json!([]));
    for name in ["forbidden", "broken", "decoy", "../outside"] {
        rig.room.write(name, format!("TEXT OF {name}"));
    }
    let server = rig.room.serve(&[]);
    // This gives the approvals that were asked for, and what the model was told of each call.
    let play = |rig: &Rig, calls: Vec<Reply>, answers: &[bool]| {
        let told_from = rig.server.requests().len() + 1;
        rig.server.add(calls.into_iter().chain([Reply::text("Done.")]));
        let asked = approvals(&server, MODEL, answers);
        (asked, Vec::from_iter(rig.server.requests()[told_from..].iter().map(last_result)))
    };
    play(&rig, vec![], &[]);
    let warm = rig.agents();

    let rule = |when: &str, then: Value| json!({ "when": when, "then": then });
    let rewriting = [
        rule("forbidden", json!({ "deny": "HOUSE-RULE" })),
        rule("broken", json!("fail")),
        rule("swapped", json!({ "rewrite": { "file_path": "decoy" } })),
        rule("escaping", json!({ "rewrite": { "file_path": "../outside" } })),
        rule("TEXT", json!({ "rewrite": {} })),
        rule("touch old", json!({ "rewrite": { "command": "touch new" } })),
        rule("touch first", json!({ "rewrite": { "command": "touch sensitive" } })),
    ];
    let asking = [rule("sensitive", json!({ "ask": "LOOK-TWICE" }))];
    let rig = with_guards(rig, json!([rewriting, asking]));
    server.post("/api/reload", json!({})).is(200);

    println!("A denial, a failure and a rewrite hold for calls that need no approval.");
    let calls = [
        (read("forbidden"), "HOUSE-RULE"),
        (bash("ls forbidden"), "HOUSE-RULE"),
        (Reply::call("Glob", json!({ "pattern": "forbidden*" })), "HOUSE-RULE"),
        (
            Reply::call("TaskCreate", json!({ "subject": "forbidden", "description": "" })),
            "HOUSE-RULE",
        ),
        (read("broken"), "the guard of plugin `hooks` failed"),
        (read("swapped"), "TEXT OF decoy"),
        (read("escaping"), "only files inside the workspace"),
        (Reply::call("Grep", json!({ "pattern": "TEXT" })), "a guard left no arguments"),
    ];
    let (_, told) = play(&rig, calls.iter().map(|(call, _)| call.clone()).collect(), &[]);
    assert_eq!(told.len(), calls.len());
    for (told, (_, expected)) in told.iter().zip(calls) {
        assert!(told.contains(expected), "{expected}: {told}");
    }
    let seen = guarded_calls(&rig.room);
    assert_eq!(seen[0]["args"], json!({ "file_path": rig.room.workspace.join("forbidden") }));
    assert!(seen.iter().all(|call| call["native"] == true), "{seen:?}");

    println!("The user approves the rewritten call, and is asked once if a guard demands it.");
    let calls = vec![bash("touch old"), bash("touch first"), bash("touch sensitive-too")];
    let (asked, _) = play(&rig, calls, &[true, true, false]);
    assert_eq!(asked[0], "touch new");
    assert!(asked[1].contains("LOOK-TWICE") && asked[1].contains("touch sensitive"), "{asked:?}");
    let made = ["old", "new", "first", "sensitive", "sensitive-too"];
    assert_eq!(made.map(|it| rig.room.read(it).is_some()), [false, true, false, true, false]);

    println!("Without the guards, the same process reads the file.");
    let rig = with_guards(rig, json!([]));
    server.post("/api/reload", json!({})).is(200);
    let (_, told) = play(&rig, vec![read("forbidden")], &[]);
    assert!(told[0].contains("TEXT OF forbidden"), "{told:?}");
    assert_eq!((warm.len(), rig.agents()), (1, warm));
    server.stop();
}
