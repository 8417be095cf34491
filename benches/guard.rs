//! A guard of a loaded library that passes every call.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use tackroom::TurnRequest;
use tackroom::api::bridge::CallFacts;
use tackroom::api::{ToolDecision, TurnStatus};
use tackroom::internals::{GuardedCall, Scope};
use tokio::runtime::Runtime;

use crate::measure::Samples;
use crate::middleware::BenchPlugin;
use crate::room::Room;

/// How many calls a turn makes, so that the rest of the turn counts for little.
const CALLS: u32 = 100;

pub fn run() {
    for isolation in ["in-process", "worker"] {
        one_guard(isolation).report(&format!("one guard passes a call, {isolation}"));
    }
    whole_calls();
}

fn entry(isolation: &str, guards: usize) -> Value {
    json!({ "enabled": true, "isolation": isolation, "config": { "guards": guards } })
}

fn one_guard(isolation: &str) -> Samples {
    let loaded = BenchPlugin::with_entry(entry(isolation, 1));
    let guard = Arc::clone(&loaded.plugins.registry(Scope::All).guards[0].hook);
    let facts = CallFacts { workspace: "/work/project".into(), native: false, can_rewrite: true };
    let call = Arc::new(GuardedCall {
        tool: "exec".to_owned(),
        args_json: json!({ "command": "cargo test --workspace" }).to_string(),
        facts_json: json!(facts).to_string(),
        ..GuardedCall::default()
    });
    let _runtime = loaded.runtime.enter();
    Samples::time(200, 100, || {
        assert_eq!(loaded.runtime.block_on(guard(&call)), Ok(ToolDecision::Pass));
    })
}

/// The first guard also costs a call the switch to a thread that can be given up. The hosts take
/// turns, so that a change in the disk's speed meets them all.
fn whole_calls() {
    let (runtime, counts) = (Runtime::new().unwrap(), [0, 1, 101]);
    let rooms = counts.map(|guards| {
        let entries = json!({ "bench": entry("in-process", guards) });
        Room::new(&["script", "bench_plugin"], json!({ "plugins": { "entries": entries } }))
    });
    let hosts = rooms.each_ref().map(Room::host);
    let step = json!({ "tool": "message", "args": { "text": "Hi" }, "quiet": true });
    let prompt = json!(vec![step; CALLS as usize]).to_string();
    let turn = |host: &tackroom::Host| {
        let started = Instant::now();
        let result = runtime.block_on(host.run(TurnRequest::new(&prompt).model("script/any")));
        assert_eq!((result.status, result.denied.len()), (TurnStatus::Ok, 0));
        started.elapsed() / CALLS
    };
    let rounds: Vec<_> = (0..55).map(|_| hosts.each_ref().map(turn)).collect();
    for (at, guards) in counts.iter().enumerate() {
        let mut times = rounds.iter().map(|round| round[at]);
        Samples::collect(50, || times.next().unwrap())
            .report(&format!("a whole tool call in a turn, with {guards} guards"));
        runtime.block_on(hosts[at].shutdown());
    }
}
