//! The transport to a server that is a child process.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleClient};
use serde::Deserialize;
use tackroom_plugin_api::process::{LineProcess, LineReader};
use tokio::process::Command;

use super::Launch;
use super::monitored::Health;
use crate::config::McpServer;
use crate::secrets::Scrubber;

/// The variables that a server may count on. Launchers such as `npx` and `uvx` need some of them to
/// find programs and caches.
const INHERITED: &str = if cfg!(windows) {
    "PATH PATHEXT SYSTEMROOT SYSTEMDRIVE COMSPEC TEMP TMP USERPROFILE APPDATA LOCALAPPDATA \
     USERNAME HOMEDRIVE HOMEPATH PROCESSOR_ARCHITECTURE PROGRAMFILES"
} else {
    "PATH HOME USER LOGNAME SHELL TERM"
};
/// How long a program has to exit once its input is closed.
pub(super) const EXIT_GRACE: Duration = Duration::from_secs(1);
/// The most lines in a row that are not messages.
const MAX_STRAY_LINES: usize = 1000;
/// How much of a program's standard error and stray lines a message quotes, in bytes.
const MAX_LAST_OUTPUT: usize = 1024;

pub(super) struct StdioTransport {
    pub(super) process: Arc<LineProcess>,
    reader: LineReader,
    stray_lines: usize,
    launch: Arc<Launch>,
    health: Arc<Health>,
}

impl StdioTransport {
    /// Starts the program, which ends soon after the session does.
    pub(super) fn start(launch: Arc<Launch>, health: Arc<Health>) -> Result<Self, String> {
        let (secrets, mut scrubber) = (launch.secrets.clone(), Scrubber::default());
        let mask = move |piece: Option<&[u8]>| match piece {
            Some(piece) => scrubber.push(&secrets, &String::from_utf8_lossy(piece)).into_bytes(),
            None => std::mem::take(&mut scrubber).finish(&secrets).into_bytes(),
        };
        let config = &launch.config;
        let (program, folder) = (config.command.as_deref().unwrap_or_default(), config.folder());
        let (process, reader) = LineProcess::spawn_filtered(command(program, config), mask)
            .map_err(|error| {
                format!("{program:?} cannot be started in {}: {error}", folder.display())
            })?;

        let process = Arc::new(process);
        let (to_close, closed) = (Arc::clone(&process), health.closed.clone());
        launch.shutdown.sessions.spawn(async move {
            closed.cancelled().await;
            to_close.close(EXIT_GRACE).await;
        });
        Ok(Self { process, reader, stray_lines: 0, launch, health })
    }
}

/// The end of a program's standard error and stray lines, with secrets masked.
pub(super) fn last_output(process: &LineProcess) -> String {
    let mut text = process.remarks();
    text.split_off(text.ceil_char_boundary(text.len().saturating_sub(MAX_LAST_OUTPUT)))
}

fn command(program: &str, config: &McpServer) -> Command {
    let inherited = INHERITED.split(' ').filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(locate(program, config));
    command.args(&config.args).current_dir(config.folder()).env_clear().envs(inherited);
    command.envs(config.env.iter().map(|(name, value)| (name, value.expose())));
    command
}

fn locate(program: &str, config: &McpServer) -> PathBuf {
    // Windows tries only the extension `.exe`, but `npx` is `npx.cmd`.
    #[cfg(windows)]
    {
        let own = config.env.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
        let path = own.map(|(_, path)| path.expose().into()).or_else(|| std::env::var_os("PATH"));
        if let Ok(found) = which::which_in(program, path, config.folder()) {
            return found;
        }
    }
    let is_bare = Path::new(program).components().count() == 1;
    if is_bare { program.into() } else { config.folder().join(program) }
}

impl Transport<RoleClient> for StdioTransport {
    type Error = serde_json::Error;

    /// If the program is gone, the message is dropped and [`receive`](Self::receive) says why.
    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        std::future::ready(serde_json::to_value(message).map(|json| self.process.send(&json)))
    }

    /// Many servers print stray lines between their messages, so those are tolerated.
    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let fault = loop {
            let line = match self.reader.next_line().await {
                Ok(line) => line,
                Err(ended) => break format!("it {}", ended.cause),
            };
            if let Some(message) = parse(line.trim_start_matches('\u{feff}')) {
                self.stray_lines = 0;
                return Some(message);
            }
            self.reader.add_remark(self.launch.secrets.scrub(&line).as_bytes());
            self.stray_lines += 1;
            if self.stray_lines > MAX_STRAY_LINES {
                break format!(
                    "it wrote over {MAX_STRAY_LINES} lines in a row that are no messages"
                );
            }
        };
        let _ = self.health.fault.set(fault);
        None
    }

    /// The task that [`start`](Self::start) spawned closes the program.
    async fn close(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}

/// The message on a line. An unreadable answer becomes an error, so that its request stops waiting.
fn parse(line: &str) -> Option<ServerJsonRpcMessage> {
    #[derive(Deserialize)]
    struct Answer {
        id: RequestId,
        #[serde(rename = "result", alias = "error")]
        _body: serde::de::IgnoredAny,
    }
    serde_json::from_str(line).map(Some).unwrap_or_else(|error| {
        let Answer { id, .. } = serde_json::from_str(line).ok()?;
        let error = ErrorData::parse_error(format!("its answer cannot be read: {error}"), None);
        Some(ServerJsonRpcMessage::error(error, Some(id)))
    })
}
