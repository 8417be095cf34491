//! What the host and the plugin add to a warm turn on Codex. Needs `scripts/install-agents`.

use std::io::{BufRead as _, BufReader, Write as _};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tackroom::TurnRequest;

use crate::measure::{Samples, report};
use crate::model::{Api, ModelServer, Reply};
use crate::room::Room;
use crate::{agents, checkout};

const TURNS: usize = 100;

pub fn run() {
    let server = ModelServer::answering(|_| Reply::text("Warm."));
    let (program, alone) = (agents::codex("0.177.4"), checkout().join("tests/agents/codex-alone"));
    let homes = [(); 2].map(|()| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let mut provider = server.provider(Api::Responses);
    provider["agentRuntime"] = json!({ "id": "codex" });
    let env = json!({ "PROGRAM": program, "SCRATCH": homes[0].path() });
    let room = Room::new(
        &[],
        json!({
            "models": { "providers": { "local": provider } },
            "plugins": { "entries": { "codex": { "config": { "command": alone, "env": env } } } },
        }),
    );
    let (runtime, host) = (tokio::runtime::Runtime::new().unwrap(), room.host());
    let hosted_turn = || {
        let mut request =
            TurnRequest::new("Hello").model("local/any").session("s".parse().unwrap());
        request.workspace = Some(room.workspace());
        let started = Instant::now();
        let result = runtime.block_on(host.run(request));
        assert_eq!(result.text, "Warm.", "{result:?}");
        started.elapsed()
    };

    let mut command = Command::new(&alone);
    command.env_clear().env("PROGRAM", &program).env("SCRATCH", homes[1].path());
    let mut direct = Direct::start(command, &server, &room.workspace());
    // Taking turns gives both threads the same length, and both sides the same load.
    let pairs: Vec<_> = (0..TURNS + TURNS / 10).map(|_| (hosted_turn(), direct.turn())).collect();
    let samples = |side: fn(&(Duration, Duration)) -> Duration| {
        let mut times = pairs.iter().map(side);
        Samples::collect(TURNS, || times.next().unwrap())
    };
    let hosted = samples(|pair| pair.0).report("a warm turn through the host");
    let bare = samples(|pair| pair.1).report("the same turn straight on the app-server");
    let added = (hosted.as_secs_f64() - bare.as_secs_f64()) * 1e3;
    report("  added by the host and the plugin (at most 10 ms)", format_args!("{added:.2}ms"));

    drop(direct.child.stdin.take());
    direct.child.wait().unwrap();
    runtime.block_on(host.shutdown());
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
