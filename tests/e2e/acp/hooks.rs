//! Guards, prompt hooks and side completions on every bundled agent.

use std::fs;
use std::path::PathBuf;

use super::rig::*;
use crate::support::agent_hooks::{guarded_calls, hooks_entry};
use crate::support::model::Reply;
use crate::support::*;

on_every_agent!(story);

fn files(rig: &Rig, pattern: &str) -> Vec<PathBuf> {
    let home = glob::Pattern::escape(rig.scratch.path().to_str().unwrap());
    glob::glob(&format!("{home}/{pattern}")).unwrap().flatten().collect()
}

/// The files and folders in which the agent keeps its threads.
fn threads(rig: &Rig) -> Vec<PathBuf> {
    let places =
        [".codex/**/rollout-*", ".claude/projects/*/*.jsonl", "home/data/acp/*/sessions/*"];
    places.iter().flat_map(|pattern| files(rig, pattern)).collect()
}

fn story(agent: Agent) {
    let mut rig = Rig::new(agent);
    let config = json!({
        "guards": [[
            { "when": "forbidden", "then": { "deny": "HOUSE-RULE" } },
            { "when": "broken", "then": "fail" },
        ]],
        "prompt": [
            { "when": "PROMPT-1", "then": { "context": "CONTEXT-1" } },
            { "when": "PROMPT-2", "then": { "deny": "OVER-BUDGET" } },
            { "when": "PROMPT-3", "then": { "context": "CONTEXT-3" } },
        ],
    });
    rig.set("plugins/entries/hooks", hooks_entry(&rig, config));
    rig.set("tools/approval", json!("allow"));
    let server = rig.serve(&[]);
    let say = |prompt: &str, replies: Vec<Reply>| {
        rig.model.add(replies);
        server.result(&server.start_with(json!({ "session": "s", "message": prompt })))
    };
    let counts = |texts: [&str; 3]| {
        let body = rig.last_request().body.to_string();
        texts.map(|text| body.matches(text).count())
    };

    println!("Each turn gets its own context, in the same thread and behind the same prefix.");
    assert_eq!(say("PROMPT-1", vec![Reply::text("ANSWER-1")])["text"], "ANSWER-1");
    assert_eq!(counts(["CONTEXT-1", "PROMPT-2", "CONTEXT-3"]), [1, 0, 0]);
    let first = rig.last_request();
    wait_until("the thread is on disk", || threads(&rig).len() == 1);
    let thread = threads(&rig);
    assert_eq!(say("PROMPT-2", vec![])["error"]["code"], "prompt_refused");
    assert_eq!(say("PROMPT-3", vec![Reply::text("ANSWER-3")])["text"], "ANSWER-3");
    assert_eq!(counts(["CONTEXT-1", "PROMPT-2", "CONTEXT-3"]), [1, 0, 1]);
    assert_eq!(rig.last_request().departure_from(&first), None);
    assert_eq!(threads(&rig), thread);

    println!("A guard sees each call of a host tool once, and denies it also by failing.");
    let names = ["forbidden", "broken", "allowed"];
    let writes = names.map(|path| rig.host_call("write", json!({ "path": path, "content": "x" })));
    let result = say("PROMPT-4", writes.into_iter().chain([Reply::text("ANSWER-4")]).collect());
    assert_eq!(result["text"], "ANSWER-4", "{result}");
    assert_eq!(names.map(|name| rig.read(name).is_some()), [false, false, true]);
    assert!(rig.last_request().mentions("HOUSE-RULE"));
    let seen = guarded_calls(&rig);
    assert_eq!(Vec::from_iter(seen.iter().map(|call| &call["args"]["path"])), names);
    let is_hosts = |it: &Value| it["tool"] == "write" && it["native"] == false;
    assert!(seen.iter().all(|it| is_hosts(it) && it["runtime"] == agent.id), "{seen:?}");
    if agent.program.is_some() {
        let offered = rig.offered_tools();
        assert!(offered.iter().all(|name| name.starts_with(agent.prefix)), "{offered:?}");
        assert_eq!(rig.sent("session/new").len(), 1);
    }
    server.stop();
}

#[test]
#[ignore = "needs scripts/install-agents and scripts/install-acp"]
fn a_side_completion_does_not_push_a_warm_process_out_of_the_pool() {
    for (agent, plugin) in [(CLAUDE, "claude-cli"), (KIMI, "acp")] {
        let mut rig = Rig::new(agent);
        rig.set(&format!("plugins/entries/{plugin}/config/warmProcesses"), json!(1));
        rig.set("plugins/entries/hooks", hooks_entry(&rig, json!({})));
        rig.model.add(["One", "A title", "Two"].map(Reply::text));
        let server = rig.serve(&[]);
        let say = || server.result(&server.start_with(json!({ "session": "s", "message": "Hi" })));
        assert_eq!(say()["text"], "One");
        let warm = rig.processes();
        let model = format!("local/{}", agent.model);
        let script = json!({ "complete": { "prompt": "SIDE-PROMPT", "model": model } });
        assert_eq!(server.result(&server.start("asking", "other", script))["text"], "A title");
        assert_eq!(say()["text"], "Two");
        assert!(!warm.is_empty());
        assert_eq!(rig.processes(), warm);
        assert_eq!(threads(&rig).len(), 1);
        server.stop();
    }
}

/// Has a turn ask `model` for a side completion, and gives the server, which still runs.
fn complete_aside(rig: &mut Rig, model: &str) -> server::Server {
    let temporary = rig.scratch.path().join("tmp");
    fs::create_dir(&temporary).unwrap();
    rig.room.set_env("TMPDIR", temporary.to_str().unwrap());
    rig.set("plugins/entries/hooks", hooks_entry(rig, json!({})));
    rig.model.add([Reply::text("A title").usage(100, 0, 9)]);
    let server = rig.serve(&[]);
    let script = json!({ "complete": { "prompt": "SIDE-PROMPT", "model": model } });
    let result = server.result(&server.start("asking", "s", script));
    assert_eq!(result["text"], "A title", "{result}");
    assert_eq!(result["usage"]["outputTokens"], 10);
    let request = rig.last_request();
    assert!(request.mentions("SIDE-PROMPT"));
    assert_eq!(request.body["tools"].as_array().unwrap_or(&vec![]), &[] as &[Value]);
    assert_eq!([threads(rig), files(rig, "tmp/tackroom-*")].concat(), [] as [PathBuf; 0]);
    server
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_side_completion_on_claude_codes_login_has_no_tools_and_leaves_nothing() {
    let mut rig = Rig::new(CLAUDE);
    let env = "plugins/entries/claude-cli/config/env";
    rig.set(&format!("{env}/ANTHROPIC_BASE_URL"), json!(rig.model.url()));
    rig.set(&format!("{env}/ANTHROPIC_API_KEY"), json!(KEY));
    let server = complete_aside(&mut rig, "claude-cli/claude-sonnet-4-5");
    assert_eq!(rig.processes(), [0; 0]);
    assert_eq!(files(&rig, ".claude/projects/*"), [] as [PathBuf; 0]);
    let names_it = |file: &PathBuf| {
        let text = fs::read_to_string(file).unwrap_or_default();
        text.contains("SIDE-PROMPT") || text.contains("tmp/tackroom-")
    };
    let own_files = [files(&rig, ".claude/**/*"), files(&rig, ".claude.json")].concat();
    assert_eq!(own_files.into_iter().find(names_it), None);
    server.stop();
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_side_completion_on_codexs_login_has_no_tools_and_leaves_no_thread() {
    let mut rig = Rig::new(CODEX);
    let home = rig.scratch.path().join(".codex");
    let settings = format!("openai_base_url = '{}/v1'\n", rig.model.url());
    fs::write(home.join("config.toml"), &settings).unwrap();
    fs::write(home.join("auth.json"), json!({ "OPENAI_API_KEY": KEY }).to_string()).unwrap();
    // All sessions share the app-server, so it lives as long as the host.
    complete_aside(&mut rig, "codex/m").stop();
    wait_until("Codex has ended", || rig.processes().is_empty());
    assert_eq!(fs::read_to_string(home.join("config.toml")).unwrap(), settings);
}
