//! What a large catalogue of tools costs, and what tool search saves.

use std::hint::black_box;
use std::io::{BufReader, Write as _};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tackroom::api::{ToolSpec, TurnStatus};
use tackroom::internals::Catalogue;
use tackroom::{Host, TurnRequest};
use tokio::runtime::Runtime;

use crate::measure::{Samples, report};
use crate::model::{Api, ModelServer, Reply};
use crate::room::Room;

const MODES: [&str; 4] = ["off", "tools", "directory", "code"];
const PROMPT: &str = "Export the ticket of project 125";

pub fn run() {
    let runtime = Runtime::new().unwrap();
    first_request(&runtime);
    search();
    for tools in [0, 30, 300, 3000] {
        turns(&runtime, tools);
    }
}

fn server() -> PathBuf {
    crate::checkout().join("tests/agents/fake-mcp.py")
}

/// With no tools, it has no server either.
fn config(mode: &str, tools: usize) -> Value {
    let search = if mode == "off" { json!(false) } else { json!({ "mode": mode }) };
    let mut config = json!({ "tools": { "toolSearch": search } });
    if tools > 0 {
        config["mcp"]["servers"]["s"] = json!({ "command": server(), "args": [tools.to_string()] });
    }
    config
}

fn turn(runtime: &Runtime, host: &Host, model: &str) -> Duration {
    let started = Instant::now();
    let result = runtime.block_on(host.run(TurnRequest::new(PROMPT).model(model)));
    assert_eq!(result.status, TurnStatus::Ok, "{result:?}");
    started.elapsed()
}

fn first_request(runtime: &Runtime) {
    let mut whole = None;
    for mode in MODES {
        let (model, mut config) =
            (ModelServer::start([Reply::text("Done.")]).unchecked(), config(mode, 300));
        config["models"]["providers"]["acme"] = model.provider(Api::Chat);
        let room = Room::new(&[], config);
        let host = room.host();
        turn(runtime, &host, "acme/large");
        runtime.block_on(host.shutdown());
        let bytes = model.requests()[0].body.to_string().len();
        let ratio = *whole.get_or_insert(bytes) as f64 / bytes as f64;
        let label = format!("first request with 300 tools, {mode}");
        report(&label, format_args!("{bytes} bytes  (1/{ratio:.0})"));
    }
}

fn search() {
    let mut command = Command::new(server());
    command.args(["5000", "--page=5000"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    writeln!(child.stdin.as_ref().unwrap(), r#"{{"id": 1, "method": "tools/list"}}"#).unwrap();
    let output = BufReader::new(child.stdout.take().unwrap());
    let mut answers = serde_json::Deserializer::from_reader(output).into_iter();
    let mut answer: Value = answers.next().unwrap().unwrap();
    child.wait().unwrap();
    let tools: Vec<ToolSpec> = serde_json::from_value(answer["result"]["tools"].take()).unwrap();

    Samples::collect(20, || {
        let (catalogue, started) = (Catalogue::new(tools.clone()), Instant::now());
        black_box(catalogue.summaries(PROMPT, 10));
        started.elapsed()
    })
    .report("a turn's first search of 5,000 tools, with the index's build");
    let catalogue = Catalogue::new(tools);
    for (kind, query) in [
        ("a name", "export_ticket_125"),
        ("a sentence", PROMPT),
        ("words that all tools have", "use project record limit"),
    ] {
        Samples::time(200, 1, || assert_eq!(catalogue.summaries(query, 10).len(), 10))
            .report(&format!("a later search, for {kind}"));
    }
}

/// The modes take turns, so that a change in the disk's speed meets them all.
fn turns(runtime: &Runtime, tools: usize) {
    let rooms = MODES.map(|mode| Room::new(&["script"], config(mode, tools)));
    let hosts = rooms.each_ref().map(Room::host);
    let count = if tools > 300 { 20 } else { 100 };
    let rounds: Vec<_> = (0..count + count / 10)
        .map(|_| hosts.each_ref().map(|host| turn(runtime, host, "script/any")))
        .collect();
    let source = if tools > 0 { format!("{tools} tools") } else { "no server".to_owned() };
    for (at, mode) in MODES.iter().enumerate() {
        let mut times = rounds.iter().map(|round| round[at]);
        Samples::collect(count, || times.next().unwrap())
            .report(&format!("turn with {source}, {mode}"));
        runtime.block_on(hosts[at].shutdown());
    }
}
