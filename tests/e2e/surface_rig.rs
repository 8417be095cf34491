//! One scripted model behind the built-in runtime, Codex or Claude Code, with an MCP server `s`.

use std::ops::Deref;

use crate::support::model::{Api, ModelServer, Reply, Request};
use crate::support::*;

const CLAUDE_PREFIX: &str = "mcp__tackroom__";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Runtime {
    Builtin(Api),
    Codex,
    Claude,
}

pub struct Rig {
    room: Room,
    pub server: ModelServer,
    runtime: Runtime,
    config: Value,
}

impl Deref for Rig {
    type Target = Room;

    fn deref(&self) -> &Room {
        &self.room
    }
}

/// The configuration of a server with these options of `fake-mcp.py`.
pub fn fake_server(options: &[&str]) -> Value {
    json!({ "command": checkout().join("tests/agents/fake-mcp.py"), "args": options })
}

impl Rig {
    /// The probe's middleware is on, and masks `hunter2`.
    pub fn new(runtime: Runtime, mode: &str, server_options: &[&str]) -> Self {
        println!("{runtime:?} in mode {mode}");
        let (mut room, server) = (Room::scripted(), ModelServer::start([]));
        room.install(&built("probe"));
        room.set_env("PATH", "/usr/bin:/bin");
        let probe = json!({ "journal": room.workspace.join("journal") });
        let mut entries = json!({ "probe": { "enabled": true, "config": probe } });
        let (api, id, model) = match runtime {
            Runtime::Builtin(api) => (api, "builtin", "acme/large"),
            Runtime::Codex => {
                std::fs::create_dir(room.scratch.path().join(".codex")).unwrap();
                entries["codex"]["config"] = json!({ "command": agents::codex(codex::NEWEST) });
                (Api::Responses, "codex", "acme/large")
            }
            Runtime::Claude => {
                entries["claude-cli"]["config"] =
                    agents::claude_config(&agents::claude(), room.scratch.path());
                (Api::Messages, "claude-cli", crate::claude_rig::MODEL)
            }
        };
        let config = json!({
            "models": { "providers": { model.split('/').next().unwrap(): server.provider(api) } },
            "agents": { "defaults": { "model": model, "models": { model: { "agentRuntime": { "id": id } } } } },
            "plugins": { "entries": entries },
            "mcp": { "servers": { "s": fake_server(server_options) } },
        });
        let search = if mode == "off" { json!(false) } else { json!({ "mode": mode }) };
        Self { room, server, runtime, config }.set("tools.toolSearch", search)
    }

    /// Sets the key at a dotted path of the configuration.
    pub fn set(mut self, path: &str, value: Value) -> Self {
        *path.split('.').fold(&mut self.config, |table, key| &mut table[key]) = value;
        self.room.configure(self.config.clone());
        self
    }

    /// Runs a turn in which the model makes these calls, one after the other.
    pub fn turn(&self, prompt: &str, calls: &[(&str, Value)]) -> Ran {
        let prefix = if self.runtime == Runtime::Claude { CLAUDE_PREFIX } else { "" };
        let reply =
            |(name, args): &(_, Value)| Reply::call(&format!("{prefix}{name}"), args.clone());
        self.server.add(calls.iter().map(reply).chain([Reply::text("Done.")]));
        self.tackroom(&["run", prompt, "--session", "s", "--events", "--yes"]).ok()
    }

    pub fn last_request(&self) -> Request {
        self.server.requests().pop().unwrap()
    }

    /// The sorted names of the last request's tools, without a native agent's ways to talk to the user.
    pub fn offered(&self) -> Vec<String> {
        let name = |tool: &Value| {
            let name = tool.get("function").unwrap_or(tool)["name"].as_str().unwrap();
            name.trim_start_matches(CLAUDE_PREFIX).to_owned()
        };
        let mut names: Vec<_> =
            self.last_request().body["tools"].as_array().unwrap().iter().map(name).collect();
        names.retain(|name| {
            !["request_user_input", "message_user", "AskUserQuestion"].contains(&name.as_str())
        });
        names.sort();
        names
    }

    /// The entries of one kind in the last request, whose history must be valid.
    pub fn heard(&self, kind: &str) -> Vec<String> {
        let mut request = self.last_request();
        if let Some(input) = request.body.get_mut("input").and_then(Value::as_array_mut) {
            input.retain(|item| item["role"] != "developer");
        }
        let (talk, kind) = (crate::claude_rig::talk(&request), format!("{kind}: "));
        talk.iter().filter_map(|line| Some(line.strip_prefix(&kind)?.to_owned())).collect()
    }

    /// How many results the middleware has seen.
    pub fn filtered(&self) -> usize {
        self.journal().iter().filter(|line| line.get("filtered").is_some()).count()
    }
}

/// The names of the calls in a turn's events.
pub fn started(ran: &Ran) -> Vec<String> {
    let events = ran.lines().into_iter().filter(|event| event["type"] == "tool_start");
    events.map(|event| event["name"].as_str().unwrap().to_owned()).collect()
}

/// Makes a test of each function for each runtime.
macro_rules! on_every_runtime {
    ($($test:ident),* $(,)?) => {
        mod on_the_builtin_runtime {
            use crate::{support::model::Api, surface_rig::Runtime};
            $(#[test]
            fn $test() {
                Api::ALL.map(Runtime::Builtin).into_iter().for_each(super::$test);
            })*
        }
        mod on_codex {
            $(#[test]
            #[ignore = "needs scripts/install-agents"]
            fn $test() {
                super::$test(crate::surface_rig::Runtime::Codex);
            })*
        }
        mod on_claude_code {
            $(#[test]
            #[ignore = "needs scripts/install-agents"]
            fn $test() {
                super::$test(crate::surface_rig::Runtime::Claude);
            })*
        }
    };
}
pub(crate) use on_every_runtime;
