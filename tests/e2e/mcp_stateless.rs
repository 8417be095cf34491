//! A server of revision 2026-07-28, which has no `initialize`, over both transports.

use std::process::Command;

use crate::mcp::{Lasting, allowing, call, instructions_for};
use crate::support::*;

/// Runs `test` in a room that has the server as `s`.
fn on_each_transport(test: impl Fn(&Room, Value)) {
    let path = std::env::var("PATH").unwrap();
    let files = [checkout().join("tests/agents/stateless-mcp.mjs"), agents::mcp_library()];
    let mut command = Command::new("node");
    command.env_clear().env("PATH", &path).args(&files).arg("http");
    let http = Running::start(command);
    let url = format!("http://127.0.0.1:{}/mcp", http.line_ending_in(" is the port"));
    let args = json!([files[0], files[1], "stdio"]);
    let stdio = json!({ "command": "node", "args": args, "env": { "PATH": path } });
    for mut server in [stdio, json!({ "url": url })] {
        println!("{server}");
        server["startTimeoutSeconds"] = PATIENCE.as_secs().into();
        let (room, config) = (Room::scripted(), allowing(json!({ "s": server })));
        room.configure(config.clone());
        test(&room, config);
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn its_tools_its_data_and_its_instructions_reach_the_model() {
    on_each_transport(|room, config| {
        let ran = room.play(call("s__count", json!({ "region": "north" })), &[]).ok();
        assert_eq!(ran.stderr, "");
        assert_eq!(ran.text(), "Found 2 rows.\n{\"region\":\"north\",\"rows\":[1,2]}");
        assert!(instructions_for(room, config).contains("Count before you grow."));
    });
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_change_of_its_tools_is_noticed() {
    on_each_transport(|room, _| {
        let host = Lasting::new(room);
        assert!(host.call("s__grown").contains("Unknown tool"));
        assert_eq!(host.call("s__grow"), "grew");
        wait_until("the new tool is listed", || host.call("s__grown") == "grown");
    });
}
