//! The server against its own OpenAPI description.

use std::process::Command;

use crate::support::{Room, Running, checkout, json};

#[test]
#[ignore = "needs scripts/install-python-tools"]
fn schemathesis_finds_no_request_whose_answer_breaks_the_description() {
    let room = Room::scripted();
    room.configure(json!({ "agents": { "defaults": { "model": "script/any" } } }));
    let server = room.serve(&[]);
    for role in ["admin", "user"] {
        let client = server.client(room.token(role, role, &[]));
        client.result(&client.start("script", "s", "hello"));
        let mut command = Command::new(checkout().join(".tools/python/bin/schemathesis"));
        command.env_clear().current_dir(room.scratch.path());
        command.args(["run", &format!("http://{}/openapi.json", server.address)]);
        command.args(["--header", &format!("Authorization: Bearer {}", client.token)]);
        command.args(["--seed", "1", "--max-examples", "10", "--generation-database", "none"]);
        // A schema cannot state every rule, such as that a period must not end before it begins.
        command.args(["--checks", "all", "--exclude-checks", "positive_data_acceptance"]);
        command.args(["--suppress-health-check", "too_slow", "--request-timeout", "60"]);
        let report = Running::start(command).wait().ok().stdout;
        assert!(report.contains("Test cases:"), "{report}");
    }
}
