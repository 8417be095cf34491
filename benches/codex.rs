//! What the host and the plugin add to a warm turn on Codex. Needs `scripts/install-agents`.

use std::io::{BufRead as _, BufReader, Write as _};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::agent_turns::{REPLY, compare};
use crate::model::{Api, ModelServer, Reply};
use crate::room::Room;
use crate::{agents, checkout};

pub fn run() {
    println!("With the sandbox off:");
    measure("off");
    println!(
        "With the default sandbox, which Codex then starts for each turn, on the host's side only:"
    );
    measure("workspace-write");
}

fn measure(sandbox: &str) {
    let server = ModelServer::answering(|_| Reply::text(REPLY)).unchecked();
    let (program, alone) = (agents::codex("0.177.4"), checkout().join("tests/agents/codex-alone"));
    let homes = [(); 2].map(|()| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let mut provider = server.provider(Api::Responses);
    provider.as_object_mut().unwrap().remove("apiKey");
    provider["agentRuntime"] = json!({ "id": "codex" });
    let env = json!({ "PROGRAM": program, "SCRATCH": homes[0].path() });
    let room = Room::new(
        &[],
        json!({
            "models": { "providers": { "local": provider } },
            "agents": { "defaults": { "sandbox": { "mode": sandbox } } },
            "plugins": { "entries": { "codex": { "config": { "command": alone, "env": env } } } },
        }),
    );

    let mut command = Command::new(&alone);
    command.env_clear().env("PROGRAM", &program).env("SCRATCH", homes[1].path());
    let mut direct = Direct::start(command, &server, &room.workspace());
    compare(&room, "local/any", "the app-server", "at most 10 ms", || direct.turn());

    drop(direct.child.stdin.take());
    direct.child.wait().unwrap();
}

/// The least client that runs turns.
struct Direct {
    child: Child,
    output: BufReader<ChildStdout>,
    thread: Value,
}

impl Direct {
    fn start(mut command: Command, server: &ModelServer, workspace: &Path) -> Self {
        let quiet = ["analytics.enabled=false", "features.plugins=false", "features.apps=false"];
        command.arg("app-server").args(quiet.iter().flat_map(|setting| ["-c", setting]));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut direct = Self { child, output, thread: Value::Null };
        let client = json!({ "clientInfo": { "name": "bench", "version": "1.0.0" } });
        direct.call("initialize", client, |message| message["id"] == 1);
        let local =
            json!({ "name": "local", "base_url": server.url() + "/v1", "wire_api": "responses" });
        let config = json!({ "model_providers.local": local, "features.shell_snapshot": false });
        let start =
            json!({ "model": "any", "modelProvider": "local", "cwd": workspace, "config": config });
        let mut started = direct.call("thread/start", start, |message| message["id"] == 1);
        direct.thread = started["result"]["thread"]["id"].take();
        direct
    }

    fn turn(&mut self) -> Duration {
        let started = Instant::now();
        let params =
            json!({ "threadId": self.thread, "input": [{ "type": "text", "text": "Hello" }] });
        let ended =
            self.call("turn/start", params, |message| message["method"] == "turn/completed");
        assert_eq!(ended["params"]["turn"]["status"], "completed");
        started.elapsed()
    }

    fn call(&mut self, method: &str, params: Value, is_last: fn(&Value) -> bool) -> Value {
        let line = format!("{}\n", json!({ "id": 1, "method": method, "params": params }));
        self.child.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
        let lines = (&mut self.output).lines();
        let messages = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let mut checked = messages.inspect(|it| assert!(it["error"].is_null(), "{it}"));
        checked.find(is_last).unwrap()
    }
}
