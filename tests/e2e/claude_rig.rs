//! Claude Code, or its stand-in, in a room with a scripted model.

use std::fs;
use std::path::{Path, PathBuf};

use tackroom::{Host, HostBuilder, RunningTurn, TurnEvent, TurnRequest};

use crate::support::model::{Api, ModelServer, Reply, Request};
use crate::support::*;

pub const MODEL: &str = "anthropic/claude-sonnet-4-5";
pub const KEY: &str = "made-up-model-key";
const REMINDER: &str = "<system-reminder>";

pub struct Rig {
    pub room: Room,
    pub server: ModelServer,
    config: Value,
}

/// A call of a host tool.
pub fn host_call(name: &str, arguments: Value) -> Reply {
    Reply::call(&format!("mcp__tackroom__{name}"), arguments)
}

pub fn tools_of(request: &Request) -> Vec<&str> {
    let tools = request.body["tools"].as_array().into_iter().flatten();
    tools.map(|tool| tool["name"].as_str().unwrap()).collect()
}

/// The conversation without what Claude Code adds to it.
pub fn talk(request: &Request) -> Vec<String> {
    fn strip(value: &mut Value) {
        let is_reminder =
            |block: &Value| block["text"].as_str().is_some_and(|it| it.starts_with(REMINDER));
        if let Some(blocks) = value.as_array_mut() {
            blocks.retain(|block| !is_reminder(block));
            blocks.iter_mut().filter_map(|block| block.get_mut("content")).for_each(strip);
        }
    }

    let mut request = request.clone();
    strip(&mut request.body["messages"]);
    let lines = request.conversation().into_iter();
    lines.map(|line| line.split(REMINDER).next().unwrap().trim().to_owned()).collect()
}

/// What the model was last told by a tool.
pub fn last_result(request: &Request) -> String {
    talk(request).into_iter().rfind(|line| line.starts_with("result: ")).unwrap()
}

/// The events of one type, from a run with `--events`.
pub fn of_type(ran: Ran) -> impl Fn(&str) -> Vec<Value> {
    let events = ran.lines();
    move |kind| events.iter().filter(|event| event["type"] == kind).cloned().collect()
}

pub async fn until(turn: &mut RunningTurn, is_it: impl Fn(&TurnEvent) -> bool) {
    while !is_it(&turn.next_event().await.expect("the turn ended first")) {}
}

impl Rig {
    pub fn new(script: impl IntoIterator<Item = Reply>) -> Self {
        Self::with(&agents::claude(), ModelServer::start(script))
    }

    /// The stand-in, which runs this shell code for each prompt.
    pub fn fake(on_prompt: &str) -> Self {
        Self::with(&checkout().join("tests/agents/claude"), ModelServer::start([]))
            .plugin("env/ON_PROMPT", json!(on_prompt))
    }

    pub fn with(command: &Path, server: ModelServer) -> Self {
        let room = Room::new();
        let config = json!({
            "models": { "providers": { "anthropic": server.provider(Api::Messages) } },
            "agents": { "defaults": {
                "model": MODEL,
                "models": { "anthropic/*": { "agentRuntime": { "id": "claude-cli" } } },
            } },
            "plugins": { "entries": { "claude-cli": { "config": agents::claude_config(command, room.scratch.path()) } } },
        });
        room.configure(config.clone());
        Self { room, server, config }
    }

    /// Sets the key at a path such as `tools/deny`.
    pub fn set(mut self, path: &str, value: Value) -> Self {
        *path.split('/').fold(&mut self.config, |config, key| &mut config[key]) = value;
        self.room.configure(self.config.clone());
        self
    }

    pub fn plugin(self, path: &str, value: Value) -> Self {
        self.set(&format!("plugins/entries/claude-cli/config/{path}"), value)
    }

    /// Leaves the provider without a key, and commands without a sandbox.
    pub fn with_native_shell(self) -> Self {
        let provider = json!({ "baseUrl": self.server.url() });
        self.set("models/providers/anthropic", provider)
            .set("agents/defaults/sandbox/mode", json!("off"))
    }

    /// Starts a turn of the session `s`.
    pub fn spawn(&self, prompt: &str, options: &[&str]) -> Running {
        self.room.spawn(&[&["run", prompt, "--session", "s"], options].concat())
    }

    pub fn run(&self, prompt: &str, options: &[&str]) -> Ran {
        self.spawn(prompt, &[options, &["--json"]].concat()).wait()
    }

    /// The events of one type, from a turn that succeeds.
    pub fn events(&self, options: &[&str]) -> impl Fn(&str) -> Vec<Value> + use<> {
        of_type(self.spawn("Go", &[options, &["--events"]].concat()).wait().ok())
    }

    /// A host in this process. Where plugins are to run in workers, this one does too.
    pub fn host(&self) -> Host {
        self.builder().build().unwrap()
    }

    pub fn builder(&self) -> HostBuilder {
        let mut config = self.config.clone();
        if let Ok(mode) = std::env::var("TACKROOM_ISOLATION") {
            config["plugins"]["entries"]["claude-cli"]["isolation"] = mode.into();
        }
        self.room.embedded().config_text(config.to_string())
    }

    pub fn request(&self, session: &str, prompt: &str) -> TurnRequest {
        self.room.request("anthropic", session, prompt).model(MODEL)
    }

    pub fn last_request(&self) -> Request {
        self.server.requests().pop().unwrap()
    }

    /// The files in which Claude Code keeps its sessions.
    pub fn native_sessions(&self) -> Vec<PathBuf> {
        let pattern = self.room.scratch.path().join(".claude/projects/*/*.jsonl");
        glob::glob(pattern.to_str().unwrap()).unwrap().flatten().collect()
    }

    /// The processes that work in the workspace, each as its folder in `/proc`, whose command line
    /// holds `text`.
    pub fn processes(&self, text: &str) -> Vec<PathBuf> {
        let is_ours = |process: &PathBuf| {
            fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == self.room.workspace)
                && fs::read_to_string(process.join("cmdline")).is_ok_and(|line| line.contains(text))
        };
        fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(is_ours).collect()
    }

    pub fn agents(&self) -> Vec<PathBuf> {
        self.processes("--include-partial-messages")
    }

    #[track_caller]
    pub fn leaves_no_process(&self) {
        wait_until("no process is left", || self.processes("").is_empty());
    }
}
