//! The protocol's own reference server, over both transports.

use std::process::Command;

use crate::mcp::{Lasting, allowing, call};
use crate::support::codex::{CodexRoom, NEWEST, counts};
use crate::support::model::Reply;
use crate::support::*;

/// The server would listen on every interface, and does not say which port 0 became.
const LOOPBACK: &str = "data:text/javascript,import { Server } from 'node:net';
    const listen = Server.prototype.listen;
    Server.prototype.listen = function (port) {
        const tell = () => console.log(this.address().port + ' is the port');
        return listen.call(this, Number(port), '127.0.0.1', tell);
    };";

fn program() -> String {
    agents::mcp_everything().to_str().unwrap().to_owned()
}

fn over_stdio() -> Value {
    let env = json!({ "PATH": std::env::var("PATH").unwrap() });
    let patience = PATIENCE.as_secs();
    json!({ "command": "node", "args": [program()], "env": env, "startTimeoutSeconds": patience })
}

/// The running server, and its port.
fn over_http(port: &str) -> (Running, String) {
    let mut command = Command::new("node");
    command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("PORT", port);
    command.args(["--import", LOOPBACK, &program(), "streamableHttp"]);
    let server = Running::start(command);
    let port = server.line_ending_in(" is the port");
    (server, port)
}

fn at(port: &str) -> Value {
    json!({ "url": format!("http://127.0.0.1:{port}/mcp") })
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn text_images_resources_and_structured_results_arrive() {
    let (_server, port) = over_http("0");
    for server in [over_stdio(), at(&port)] {
        let room = Room::scripted();
        room.configure(allowing(json!({ "e": server })));
        let steps = json!([
            { "tool": "e__echo", "args": { "message": "héllo" } },
            { "tool": "e__get-sum", "args": { "a": "one" } },
            { "tool": "e__get-tiny-image" },
            { "tool": "e__get-structured-content", "args": { "location": "Chicago" } },
            { "tool": "e__get-resource-links", "args": { "count": 1 } },
            { "tool": "e__get-resource-reference", "args": { "resourceType": "Text" } },
            { "tool": "e__trigger-long-running-operation", "args": { "duration": 1, "steps": 4 } },
        ]);
        let ran = room.play(steps, &[]).ok();
        assert_eq!(ran.stderr, "");
        assert_eq!(ran.json()["media"][0]["mime"], "image/png");
        let told = ran.text();
        for part in [
            "Echo: héllo",
            "Invalid arguments for `e__get-sum`",
            "[image: image/png,",
            "\"temperature\"",
            "[link to demo://",
            "[resource demo://",
            "operation completed",
        ] {
            assert!(told.contains(part), "{part}: {told}");
        }
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_call_that_takes_too_long_leaves_the_server_usable() {
    let (_server, port) = over_http("0");
    for mut server in [over_stdio(), at(&port)] {
        let room = Room::scripted();
        server["timeoutSeconds"] = 3.into();
        room.configure(allowing(json!({ "e": server })));
        let slow = call("e__trigger-long-running-operation", json!({ "duration": 600 }));
        let quick = call("e__echo", json!({ "message": "again" }));
        let told = room.play(json!([slow[0], quick[0]]), &[]).text();
        assert!(told.contains("did not answer") && told.ends_with("Echo: again"), "{told}");
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn an_http_server_that_was_restarted_gets_a_new_session() {
    let (server, port) = over_http("0");
    let room = Room::scripted();
    room.configure(allowing(json!({ "e": at(&port) })));
    let host = Lasting::new(&room);
    let works = || host.call("e__get-tiny-image").contains("[image: ");
    assert!(works());
    drop(server);
    let _server = over_http(&port);
    // The first call may be the one that finds out, and it is not sent again.
    assert!(works() || works());
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_call_fails_before_its_time_limit_when_its_http_server_dies() {
    let (server, port) = over_http("0");
    let room = Room::scripted();
    room.configure(allowing(json!({ "e": at(&port) })));
    let slow = call("e__trigger-long-running-operation", json!({ "duration": 600 }));
    let running = room.start(slow, &[]);
    // The handshake takes two requests and the list one; the fourth is the call.
    wait_until("the call arrives", || server.stdout().matches("MCP POST request").count() >= 4);
    drop(server);
    let told = running.wait().ok().stdout;
    assert!(told.contains("gave no result") && !told.contains("did not answer"), "{told}");
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn codex_calls_a_servers_tool_through_the_host() {
    let script = [Reply::call("e__get-sum", json!({ "a": 2, "b": 40 })), Reply::text("Done.")];
    let mut room = CodexRoom::new(NEWEST, script);
    room.set("mcp.servers.e", over_stdio());
    assert_eq!(room.say("local/gpt-5.5", "Add", &["--yes"]).text(), "Done.");
    assert_eq!(counts(&room.last_request(), ["is 42"]), [1]);
}
