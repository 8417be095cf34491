//! The same on the own tools of Codex and Claude Code.

use super::*;
use crate::claude_rig::{self, Rig};
use crate::support::codex::{self, CodexRoom};

fn rules() -> Value {
    json!([
        { "tool": "exec", "command": "touch *", "action": "allow" },
        { "tool": "write", "path": "*.md", "action": "allow" },
    ])
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn codex_gets_the_instructions_once_and_a_rule_covers_its_tools_only_within_the_sandbox() {
    let mut room = CodexRoom::new(codex::NEWEST, []);
    let outside = room.scratch.path().join("outside");
    let touch_outside = format!("touch {}", outside.display());
    room.model.add([
        codex::shell("touch inside"),
        codex::shell(&touch_outside),
        Reply::call("exec_command", json!({ "cmd": touch_outside, "sandbox_permissions": "require_escalated", "justification": "Please" })),
        codex::shell("mkdir one"),
        codex::shell("mkdir two"),
        Reply::text("Done."),
    ]);
    room.set("tools.rules", rules());
    room.write("AGENTS.md", "Use spaces.");
    let mut run = room.at_terminal(&["run", "Go", "-m", "local/any"]);
    run.expect("outside the sandbox").expect("[y/N] ").press("Stay inside.\r");
    run.expect("all `mkdir` commands").expect("[y/N] ").press("a\r").expect("Done.").wait().ok();
    assert!(
        room.read("inside").is_some() && room.workspace.join("two").exists() && !outside.exists()
    );
    let last = room.last_request().body.to_string();
    assert_eq!(
        ["Use spaces.", "and said: Stay inside."].map(|it| last.matches(it).count()),
        [1, 1]
    );
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn claude_code_gets_the_instructions_once_and_a_rule_covers_its_tools() {
    let rig = Rig::new([]).set("tools/rules", rules());
    let write = |name| {
        Reply::call("Write", json!({ "file_path": rig.room.workspace.join(name), "content": "" }))
    };
    let search = claude_rig::host_call("grep", json!({ "pattern": "tabs" }));
    rig.server.add([write("a.md"), write("a.rs"), search, Reply::text("Done.")]);
    rig.room.write("CLAUDE.md", "Use tabs.");
    rig.run("Go", &[]).exits(3);
    assert_eq!(["a.md", "a.rs"].map(|file| rig.room.read(file).is_some()), [true, false]);
    assert_eq!(rig.server.requests()[2].body.to_string().matches("Use tabs.").count(), 1);
    assert_eq!(claude_rig::last_result(&rig.last_request()), "result: CLAUDE.md:1:Use tabs.");
}
