//! An agent in a room with a scripted model. Every frame that an ACP agent is sent is checked.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use crate::support::model::{Api, ModelServer, Reply, Request};
use crate::support::*;

pub const KEY: &str = "made-up-model-key";

/// A bundled agent.
#[derive(Clone, Copy, PartialEq)]
pub struct Agent {
    pub id: &'static str,
    /// Its program among the pinned packages, if it speaks ACP.
    pub program: Option<&'static str>,
    /// What it puts before the name of a host tool.
    pub prefix: &'static str,
    pub api: Api,
    pub model: &'static str,
}

const fn acp(id: &'static str, program: &'static str, prefix: &'static str) -> Agent {
    Agent { id, program: Some(program), prefix, api: Api::Chat, model: "m" }
}

const MCP: &str = "mcp__tackroom__";
pub const OPENCODE: Agent = acp("opencode", "opencode-*/bin/opencode", "tackroom_");
pub const GEMINI: Agent =
    Agent { model: "gemini-2.5-flash", ..acp("gemini-cli", ".bin/gemini", "mcp_tackroom_") };
pub const QWEN: Agent = acp("qwen-code", ".bin/qwen", MCP);
pub const KIMI: Agent = acp("kimi-code", ".bin/kimi", MCP);
pub const CODEX: Agent = Agent { program: None, api: Api::Responses, ..acp("codex", "", "") };
pub const CLAUDE: Agent = Agent {
    program: None,
    api: Api::Messages,
    model: "claude-sonnet-4-5",
    ..acp("claude-cli", "", MCP)
};

/// Makes a test of `$story` for each bundled agent.
macro_rules! on_every_agent {
    ($story:ident) => {
        on_every_agent!($story, on_codex: CODEX, on_claude_code: CLAUDE, on_opencode: OPENCODE);
        on_every_agent!($story, on_gemini_cli: GEMINI, on_qwen_code: QWEN, on_kimi_code: KIMI);
    };
    ($story:ident, $($name:ident: $agent:expr),+) => {$(
        #[test]
        #[ignore = "needs scripts/install-agents and scripts/install-acp"]
        fn $name() {
            $story($agent);
        }
    )+};
}
pub(crate) use on_every_agent;

/// The provider `local` runs on the agent, and `plain` on the built-in runtime.
pub struct Rig {
    pub room: Room,
    pub model: ModelServer,
    pub agent: Agent,
    config: Value,
}

impl Deref for Rig {
    type Target = Room;

    fn deref(&self) -> &Room {
        &self.room
    }
}

impl Rig {
    pub fn new(agent: Agent) -> Self {
        let mut rig = Self::without_program(agent);
        match agent.program {
            Some(program) => rig.record(agent.id, acp::installed(program)),
            None if agent == CODEX => {
                let config = json!({ "command": agents::codex(codex::NEWEST) });
                rig.set("plugins/entries/codex/config", config);
                fs::create_dir(rig.scratch.path().join(".codex")).unwrap();
            }
            None => {
                let config = agents::claude_config(&agents::claude(), rig.scratch.path());
                rig.set("plugins/entries/claude-cli/config", config);
            }
        }
        rig
    }

    /// The stand-in, under this id. `mine/any` runs on it by default.
    pub fn fake(id: &'static str, native_tools: &str) -> Self {
        let mut rig = Self::without_program(acp(id, "", ""));
        rig.record(id, checkout().join("tests/agents/fake-acp.py"));
        rig.set_agent("nativeTools", json!(native_tools));
        rig.set("agents/defaults/model", json!(format!("{id}/default")));
        rig
    }

    fn without_program(agent: Agent) -> Self {
        let (mut room, model) = (Room::new(), ModelServer::start([]).with_key(KEY));
        room.set_env("PATH", &acp::path_with_node());
        room.set_env("MODEL_KEY", KEY);
        let (mut local, mut plain) = (model.provider(agent.api), model.provider(Api::Chat));
        (local["apiKey"], plain["apiKey"]) = (json!("${MODEL_KEY}"), json!("${MODEL_KEY}"));
        local["agentRuntime"] = json!({ "id": agent.id });
        let mut config = json!({
            "models": { "providers": { "local": local, "plain": plain } },
            "agents": { "defaults": { "model": format!("local/{}", agent.model) } },
        });
        // Without this, `serve` would keep a bundled plugin in its own process in both modes.
        if let Ok(mode) = std::env::var("TACKROOM_ISOLATION") {
            let plugin = if agent.program.is_some() { "acp" } else { agent.id };
            config["plugins"]["entries"][plugin]["isolation"] = mode.into();
        }
        Self { room, model, agent, config }
    }

    fn record(&mut self, id: &str, program: PathBuf) {
        fs::create_dir(self.frames_folder()).unwrap();
        let command = checkout().join("tests/agents/record");
        let env = json!({ "FRAMES": self.frames_folder() });
        let entry = json!({ "command": command, "args": [program], "env": env });
        self.set(&format!("plugins/entries/acp/config/agents/{id}"), entry);
    }

    /// Sets the key at a path such as `tools/deny`.
    pub fn set(&mut self, path: &str, value: Value) {
        *path.split('/').fold(&mut self.config, |config, key| &mut config[key]) = value;
        self.room.configure(self.config.clone());
    }

    /// Sets a key of the agent's entry.
    pub fn set_agent(&mut self, path: &str, value: Value) {
        self.set(&format!("plugins/entries/acp/config/agents/{}/{path}", self.agent.id), value);
    }

    /// Runs a turn of the session `s`, with `--json`.
    pub fn say(&self, prompt: impl ToString, options: &[&str]) -> Ran {
        let run = ["run", &prompt.to_string(), "--session", "s", "--json"];
        self.tackroom(&[&run, options].concat())
    }

    /// The model's call of a host tool.
    pub fn host_call(&self, name: &str, arguments: Value) -> Reply {
        Reply::call(&format!("{}{name}", self.agent.prefix), arguments)
    }

    pub fn last_request(&self) -> Request {
        self.model.requests().pop().unwrap()
    }

    /// The names of the tools in the model's last request.
    pub fn offered_tools(&self) -> Vec<String> {
        let tools = self.last_request().body["tools"].as_array().cloned().unwrap_or_default();
        let name =
            |it: &Value| it.get("function").unwrap_or(it)["name"].as_str().map(str::to_owned);
        tools.iter().filter_map(name).collect()
    }

    fn frames_folder(&self) -> PathBuf {
        self.scratch.path().join("frames")
    }

    /// The frames that each process was sent and has sent, from the first process on.
    fn frames(&self) -> Vec<[Vec<Value>; 2]> {
        let read = |file: PathBuf| {
            let text = String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
            // A flood holds no request, and takes long to read.
            text.lines().take(1000).flat_map(serde_json::from_str).collect()
        };
        let files = fs::read_dir(self.frames_folder()).into_iter().flatten().flatten();
        let mut sent: Vec<_> =
            files.filter(|it| it.path().extension().is_some_and(|it| it == "sent")).collect();
        sent.sort_by_key(|file| file.metadata().unwrap().modified().unwrap());
        sent.iter()
            .map(|it| [read(it.path()), read(it.path().with_extension("received"))])
            .collect()
    }

    /// The parameters of each request or notification of this method that the agent was sent.
    pub fn sent(&self, method: &str) -> Vec<Value> {
        let all = self.frames().into_iter().flat_map(|[sent, _]| sent);
        all.filter(|frame| frame["method"] == method).map(|it| it["params"].clone()).collect()
    }

    /// The ids of this room's processes that run one of the pinned programs.
    pub fn processes(&self) -> Vec<i32> {
        let tools = checkout().join(".tools").canonicalize().unwrap();
        let home = format!("HOME={}\0", self.scratch.path().display());
        let is_ours = |process: &PathBuf| {
            fs::read_link(process.join("exe")).is_ok_and(|program| program.starts_with(&tools))
                && fs::read_to_string(process.join("environ")).is_ok_and(|it| it.contains(&home))
        };
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        all.filter(is_ours).filter_map(|it| it.file_name()?.to_str()?.parse().ok()).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.frames().iter().for_each(|[sent, received]| acp::assert_all_valid(sent, received));
        }
    }
}
