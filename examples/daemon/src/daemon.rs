//! Finds the daemon, and keeps one process of it running.

use std::path::PathBuf;

use tackroom_plugin_api::agent::{Pool, Program};
use tackroom_plugin_api::tokio::process::Command;
use tackroom_plugin_api::{Failure, PluginApi};

use crate::connection::Connection;

const SCRIPT: &str = "scribe.py";

/// Clones share the process.
#[derive(Clone)]
pub struct Daemon {
    python: Program,
    script: Option<PathBuf>,
    threads: PathBuf,
    running: Pool<Connection>,
}

/// Why the daemon cannot start, and what the operator can do about it.
pub struct Unavailable {
    pub problem: String,
    pub remedy: &'static str,
}

impl From<Unavailable> for Failure {
    fn from(Unavailable { problem, remedy }: Unavailable) -> Self {
        Self::harness(format_args!("{problem}; {remedy}"))
    }
}

impl Unavailable {
    /// A problem that a working Python would solve.
    pub fn python(problem: impl ToString) -> Self {
        let remedy = "install Python 3.10 or newer, or name it in \
                      `plugins.entries.daemon.config.command`";
        Self { problem: problem.to_string(), remedy }
    }
}

impl Daemon {
    pub fn new(api: &PluginApi) -> Result<Self, Failure> {
        Ok(Self {
            python: api.config::<Program>()?.with_default_command("python3"),
            script: api.plugin_dir().map(|folder| folder.join(SCRIPT)),
            threads: api.data_dir().join("threads"),
            running: Pool::unbounded(),
        })
    }

    /// The running process. The first call starts it, and so does the first after it has ended.
    pub async fn connect(&self) -> Result<Connection, Unavailable> {
        self.running.find_or_start(|_| true, async { self.start() }).await
    }

    pub async fn stop(self) {
        self.running.close().await;
    }

    fn start(&self) -> Result<Connection, Unavailable> {
        let script = self.script.as_ref().filter(|it| it.is_file()).ok_or_else(|| Unavailable {
            problem: format!("the daemon `{SCRIPT}` is not in the plugin's folder"),
            remedy: "put it in one folder with the library, and install that folder",
        })?;
        let mut command = Command::new(self.python.locate().map_err(Unavailable::python)?);
        // With `-I`, Python imports nothing from the script's folder or from the environment.
        command.arg("-I").arg(script).arg(&self.threads);
        // The daemon inherits only the ordinary variables, and so none of the host's keys.
        command.env_clear().envs(self.python.environment(&[], &[]));
        Connection::start(command, self.python.idle_limit())
            .map_err(|error| Unavailable::python(format_args!("Python cannot start: {error}")))
    }
}
