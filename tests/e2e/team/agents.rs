//! `tools` for each agent.

use super::{column, write};
use crate::support::server::completion;
use crate::support::{Room, json};

#[test]
fn one_agent_acts_unattended_while_another_only_reads_and_a_shared_deny_holds_for_both() {
    let room = Room::scripted();
    room.configure(json!({
        "mcp": { "servers": { "fake": crate::mcp::fake(&room, "log", &["1"]) } },
        "tools": { "allow": ["group:fs"], "deny": ["edit"] },
        "agents": { "defaults": { "model": "script/any" }, "list": [
            { "id": "main" },
            { "id": "worker", "tools": { "approval": "allow", "allow": ["*"], "deny": ["exec"] } },
            { "id": "reader", "tools": { "allow": ["read", "reed"] } },
        ] },
    }));
    let server = room.serve(&[]);
    for (agent, offered, denied) in [
        ("main", "read, write, grep, glob", &["unattended"][..]),
        ("worker", "read, write, grep, glob, message, fake__list_issue_0", &[]),
        ("reader", "read", &["policy"]),
    ] {
        let steps = json!([write(agent, "x"), { "tool": "nothing", "args": {} }]);
        let reply = server.complete(completion(&format!("tackroom/{agent}"), steps));
        assert!(reply.text().ends_with(&format!("Available tools: {offered}.")), "{reply:?}");
        assert_eq!(column(&reply.is(200)["tackroom"]["denied"], "reason"), denied);
        assert_eq!(room.read(agent).is_some(), denied.is_empty());
    }
    let log = server.stop().stderr;
    assert!(log.contains(r#"agents.list[2].tools.allow[1]: \"reed\" matches no tool"#), "{log}");
}

#[test]
fn only_the_agent_with_a_policy_loses_its_native_tools() {
    let room = Room::new().with_probe();
    room.configure(json!({
        "plugins": { "entries": { "probe": { "config": { "nativeTools": "switchable" } } } },
        "agents": { "list": [{ "id": "main" }, { "id": "reader", "tools": { "allow": ["read"] } }] },
    }));
    for (agent, allowed) in [("main", "true"), ("reader", "false")] {
        let run = ["run", "native-allowed", "-m", "probe/any", "--agent", agent, "--json"];
        assert_eq!(room.tackroom(&run).text(), allowed);
    }
}
