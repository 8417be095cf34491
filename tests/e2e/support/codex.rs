//! A room in which a pinned Codex talks to a scripted model.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use tackroom::{Host, HostBuilder};

use super::model::{Api, ModelServer, Reply, Request};
use super::{Ran, Room, Value, agents, checkout, json};

pub const NEWEST: &str = "0.177.4";
pub const OLDEST: &str = "0.125.0";
pub const BOTH: [&str; 2] = [NEWEST, OLDEST];
/// The key of the scripted model.
pub const KEY: &str = "made-up-model-key";

/// The provider `local` runs on Codex, and `plain` on the built-in runtime.
pub struct CodexRoom {
    pub room: Room,
    pub model: ModelServer,
    pub config: Value,
    version: &'static str,
}

impl Deref for CodexRoom {
    type Target = Room;

    fn deref(&self) -> &Room {
        &self.room
    }
}

impl CodexRoom {
    pub fn new(version: &'static str, script: impl IntoIterator<Item = Reply>) -> Self {
        println!("Codex {version}");
        let (mut room, model) = (Room::new(), ModelServer::start(script));
        room.set_env("PATH", "/usr/bin:/bin");
        room.set_env("MODEL_KEY", KEY);
        let (mut local, mut plain) = (model.provider(Api::Responses), model.provider(Api::Chat));
        (local["apiKey"], plain["apiKey"]) = (json!("${MODEL_KEY}"), json!("${MODEL_KEY}"));
        local["agentRuntime"] = json!({ "id": "codex" });
        let config = json!({
            "models": { "providers": { "local": local, "plain": plain } },
            "plugins": { "entries": { "codex": { "config": { "command": agents::codex(version) } } } },
        });
        room.configure(config.clone());
        let made = Self { room, model, config, version };
        fs::create_dir(made.codex_home()).unwrap();
        made
    }

    /// Sets the key at a dotted path of the configuration.
    pub fn set(&mut self, path: &str, value: Value) {
        *path.split('.').fold(&mut self.config, |table, key| &mut table[key]) = value;
        self.room.configure(self.config.clone());
    }

    pub fn codex_home(&self) -> PathBuf {
        self.scratch.path().join(".codex")
    }

    /// Runs a turn of the session `s`, with `--json`.
    pub fn say(&self, model: &str, prompt: &str, options: &[&str]) -> Ran {
        let run = ["run", prompt, "-m", model, "--session", "s", "--json"];
        self.tackroom(&[&run, options].concat())
    }

    /// A host in this process, which lacks the variable with the key.
    pub fn host(&mut self) -> Host {
        self.builder().build().unwrap()
    }

    pub fn builder(&mut self) -> HostBuilder {
        self.set("plugins.entries.codex.config", alone(self.version, &self.room));
        self.set("models.providers.local.apiKey", json!("none"));
        self.set("models.providers.plain.apiKey", json!("none"));
        self.embedded()
    }

    pub fn last_request(&self) -> Request {
        self.model.requests().pop().unwrap()
    }

    /// The files of Codex's threads.
    pub fn threads(&self) -> Vec<PathBuf> {
        self.codex_files("**/rollout-*")
    }

    /// The files in Codex's home that hold `text`.
    pub fn codex_files_with(&self, text: &str) -> Vec<PathBuf> {
        let pattern = regex::bytes::Regex::new(&regex::escape(text)).unwrap();
        let holds = |path: &PathBuf| {
            !path.is_symlink() && fs::read(path).is_ok_and(|bytes| pattern.is_match(&bytes))
        };
        self.codex_files("**/*").into_iter().filter(holds).collect()
    }

    fn codex_files(&self, pattern: &str) -> Vec<PathBuf> {
        let home = glob::Pattern::escape(self.codex_home().to_str().unwrap());
        glob::glob(&format!("{home}/{pattern}")).unwrap().flatten().collect()
    }
}

/// The `config` under which Codex gets none of this process's variables.
pub fn alone(version: &str, room: &Room) -> Value {
    let env = json!({ "PROGRAM": agents::codex(version), "SCRATCH": room.scratch.path() });
    json!({ "command": checkout().join("tests/agents/codex-alone"), "env": env })
}

/// A call of Codex's own shell.
pub fn shell(command: &str) -> Reply {
    Reply::call("exec_command", json!({ "cmd": command, "login": false }))
}

/// A call of a tool that takes free text, such as `apply_patch`, or `exec` with JavaScript.
pub fn freeform(name: &str, input: &str) -> Reply {
    let id = uuid::Uuid::new_v4().simple().to_string();
    Reply::default()
        .item(json!({ "type": "custom_tool_call", "call_id": id, "name": name, "input": input }))
}

pub fn patch(file: &str) -> String {
    format!("*** Begin Patch\n*** Add File: {file}\n+new\n*** End Patch")
}

/// How often a request's input holds each text.
pub fn counts<const N: usize>(request: &Request, texts: [&str; N]) -> [usize; N] {
    let input = request.body["input"].to_string();
    texts.map(|text| input.matches(text).count())
}
