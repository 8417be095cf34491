//! The native harnesses under `plugins check`, with the real programs and a scripted model.

use std::net::TcpListener;

use crate::check::assert_passes;
use crate::support::model::{Api, ModelServer, Reply, Request};
use crate::support::*;

/// Calls the checker's tool if it is asked to, and else gives a short answer.
fn respond(request: &Request, tool: &str) -> Reply {
    let answered = request.mentions("function_call_output") || request.mentions("tool_use_id");
    if request.mentions("Call the tool `lookup`") && !answered {
        Reply::call(tool, json!({}))
    } else {
        Reply::text("Done.")
    }
}

fn conforms(id: &str, config: Value, api: Api, tool: &'static str) -> Value {
    let mut room = Room::new();
    // `diagnose` starts the program with no endpoint of ours, and it must reach no other.
    let dead_end = TcpListener::bind("127.0.0.1:0").unwrap();
    room.set_env("HTTPS_PROXY", &format!("http://{}", dead_end.local_addr().unwrap()));
    room.set_env("NO_PROXY", "127.0.0.1");
    std::thread::spawn(move || dead_end.incoming().for_each(drop));

    let server = ModelServer::answering(move |request| respond(request, tool));
    let config = json!({
        "models": { "providers": { "acme": server.provider(api) } },
        "plugins": { "entries": { id: { "config": config } } },
    });
    room.write("ci.json", config.to_string());
    // The checker has deadlines of its own, and all its checks together may outlast a test's.
    let options = ["--json", "--config=ci.json", "--model=acme/large"];
    let mut command = room.command(&["plugins", "check", built(id).to_str().unwrap()]);
    let report: Value =
        serde_json::from_slice(&command.args(options).output().unwrap().stdout).unwrap();
    assert_eq!(report["failed"], 0, "{report:#}");
    let wanted = [
        "streaming",
        "cancel-during",
        "tool-errors",
        "service-failures",
        "bindings",
        "reset",
        "leaked-children",
    ];
    assert_passes(&report, &wanted);
    report
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_codex_harness_passes() {
    // After a service that fails, it is the idle limit that ends the attempt.
    let config = json!({ "command": agents::codex("0.177.4"), "idleTimeoutSeconds": 10 });
    let report = conforms("codex", config, Api::Responses, "lookup");
    assert_passes(&report, &["compact", "steer"]);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_claude_harness_passes() {
    let config = json!({ "command": agents::claude() });
    conforms("claude-cli", config, Api::Messages, "mcp__tackroom__lookup");
}
