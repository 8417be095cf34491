//! A scratch installation of Tackroom, and the means to drive it.

pub mod acp;
pub mod agent_hooks;
pub mod agents;
pub mod codex;
mod fixtures;
pub mod http;
mod libraries;
pub mod local;
pub mod model;
pub mod nginx;
pub mod postgres;
mod process;
pub mod projects;
pub mod server;
mod terminal;
pub mod web;
pub mod workflow;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use libraries::{built, compile_c};
pub use process::{Ran, Running};
pub use serde_json::{Value, json};
pub use terminal::Terminal;

/// How long anything may take before a test gives up on it. No test measures speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The host's time limits in a test, which a busy machine must not reach. A test that is about one
/// of them shortens it, with `TACKROOM_TIME_LIMITS` in [`Room::set_env`].
pub const LONG_LIMITS: &str = "plugin_start=50,supports=50,diagnose=50,middleware=50,guard=50,prompt_hook=50,\
     reset=50,other_host=50,worker_write=50";

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The cases in `tests/cases/<name>.jsonl`.
pub fn cases(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(checkout().join(format!("tests/cases/{name}.jsonl"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A home and a workspace that are deleted with it.
pub struct Room {
    pub scratch: tempfile::TempDir,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// The command that is run.
    pub program: PathBuf,
    env: Vec<(String, String)>,
}

impl Room {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (home, workspace) = (root.join("home"), root.join("workspace"));
        fs::create_dir_all(home.join("plugins")).unwrap();
        fs::create_dir(&workspace).unwrap();
        let program = env!("CARGO_BIN_EXE_tackroom").into();
        Self { scratch, home, workspace, program, env: Vec::new() }
    }

    /// A room with the script harness installed.
    pub fn scripted() -> Self {
        let room = Self::new();
        room.install(&built("script"));
        room
    }

    /// Drops a library into the plugin folder, and returns its place there.
    pub fn install(&self, library: &Path) -> PathBuf {
        let installed = self.home.join("plugins").join(library.file_name().unwrap());
        fs::copy(library, &installed).unwrap();
        installed
    }

    pub fn configure(&self, config: Value) {
        fs::write(self.home.join("tackroom.json"), format!("{config:#}")).unwrap();
    }

    /// Sets a variable for every later command, whose environment is otherwise almost empty.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.push((name.to_owned(), value.to_owned()));
    }

    /// Writes a file in the workspace.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.workspace.join(name), content).unwrap();
    }

    /// Reads a file of the workspace, if it exists.
    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.workspace.join(name)).ok()
    }

    /// The command, ready to run in the workspace.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir(&self.workspace).env_clear();
        command.env("HOME", self.scratch.path()).env("TACKROOM_HOME", &self.home);
        command.env("OLLAMA_HOST", local::no_server());
        // Setting this for the test run repeats every test with its plugins in workers.
        command
            .envs(std::env::var_os("TACKROOM_ISOLATION").map(|mode| ("TACKROOM_ISOLATION", mode)));
        command.envs(self.env.iter().cloned());
        let own = self.env.iter().filter(|(name, _)| name == "TACKROOM_TIME_LIMITS");
        let limits = own.fold(LONG_LIMITS.to_owned(), |all, (_, more)| format!("{all},{more}"));
        command.env("TACKROOM_TIME_LIMITS", limits);
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Running {
        Running::start(self.command(arguments))
    }

    /// Runs the command to its end, with nothing on standard input.
    pub fn tackroom(&self, arguments: &[&str]) -> Ran {
        self.spawn(arguments).wait()
    }

    /// Runs the script harness on `steps`, with `--json` and any further options.
    pub fn play(&self, steps: Value, options: &[&str]) -> Ran {
        self.start(steps, &[&["--json"], options].concat()).wait()
    }

    /// Starts the script harness on `steps`.
    pub fn start(&self, steps: Value, options: &[&str]) -> Running {
        let run = ["run", &steps.to_string(), "--model", "script/any", "--no-stdin"];
        self.spawn(&[&run, options].concat())
    }

    /// What `sessions show --json` prints.
    pub fn session(&self, key: &str) -> Value {
        self.tackroom(&["sessions", "show", key, "--json"]).ok().json()
    }

    /// A session's messages, each as `role: text`.
    pub fn transcript(&self, key: &str) -> Vec<String> {
        let line = |message: &Value| {
            format!("{}: {}", message["role"].as_str().unwrap(), message["text"].as_str().unwrap())
        };
        self.session(key)["messages"].as_array().unwrap().iter().map(line).collect()
    }

    /// Whether any file of the home holds `text`, the configuration and libraries aside.
    pub fn stores(&self, text: &str) -> bool {
        fn holds(path: &Path, text: &[u8]) -> bool {
            match fs::read_dir(path) {
                Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), text)),
                Err(_) => {
                    fs::read(path).is_ok_and(|bytes| bytes.windows(text.len()).any(|w| w == text))
                }
            }
        }
        let stored = fs::read_dir(&self.home).unwrap().flatten().filter(|entry| {
            !["tackroom.json", "plugins", "cache"].iter().any(|name| entry.file_name() == *name)
        });
        stored.into_iter().any(|entry| holds(&entry.path(), text.as_bytes()))
    }
}
