//! The host's handle on a script's process.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::{self, BoxStream};
use tackroom_plugin_api::process::ProcessTree;
use tokio::io::{AsyncReadExt as _, BufReader};
use tokio::process::{ChildStdin, Command};

use super::ARGUMENT;
use super::frame::{Frame, FrameError};
use crate::system::self_exec::define_helper;

define_helper!("TACKROOM_SCRIPT_ENGINE", super::serve);

/// How long a process that closed its output has to exit.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// How much of its standard error is logged if a process cannot start.
const MAX_STDERR_BYTES: u64 = 2 << 10;
/// What the program may need to find its libraries.
const LOADER_VARIABLES: &[&str] = if cfg!(windows) {
    &["PATH", "SystemRoot"]
} else {
    &["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"]
};

/// Dropping it kills the process. The process also dies with the host, even if the host is killed.
pub(super) struct Process {
    tree: ProcessTree,
    input: ChildStdin,
    frames: BoxStream<'static, Result<Frame, FrameError>>,
}

impl Process {
    /// Starts `worker`, or without one a second copy of this program. It may send frames of up to
    /// `frame_limit` bytes.
    pub(super) fn start(worker: Option<&Path>, frame_limit: usize) -> io::Result<Self> {
        let mut command = match worker {
            Some(program) => Command::new(locate(program)),
            None => Command::new(HELPER.program()?),
        };
        let needed =
            LOADER_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(needed).envs(worker.is_none().then_some((HELPER.marker, "1")));
        command.arg(ARGUMENT).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut tree = ProcessTree::spawn(command)?;
        let (Some(input), Some(output)) = (tree.stdin.take(), tree.stdout.take()) else {
            return Err(io::Error::other("the process's streams are not piped"));
        };
        let frames = stream::unfold(BufReader::new(output), move |mut output| async move {
            Some((Frame::read(&mut output, frame_limit).await, output))
        });
        Ok(Self { tree, input, frames: frames.boxed() })
    }

    /// If the process is gone, the next [`receive`](Self::receive) says so.
    pub(super) async fn send(&mut self, frame: Frame) {
        let _ = frame.write(&mut self.input).await;
    }

    /// It can be cancelled without losing a frame.
    pub(super) async fn receive(&mut self) -> Result<Frame, FrameError> {
        self.frames.next().await.unwrap_or_else(|| Err(io::Error::other("no more frames").into()))
    }

    /// Logs why the process ended before its engine ran, and returns the error for the model.
    pub(super) async fn describe_failed_start(mut self) -> String {
        let mut stderr = Vec::new();
        if let Some(pipe) = self.tree.stderr.take() {
            let mut pipe = pipe.take(MAX_STDERR_BYTES);
            // What was read before an error or the time limit is still of use.
            let _ = tokio::time::timeout(EXIT_GRACE, pipe.read_to_end(&mut stderr)).await;
        }
        let why = format!("its process ended before it was ready{}", self.exit_status().await);
        not_started(&why, String::from_utf8_lossy(&stderr).trim())
    }

    /// The exit status in brackets, or nothing if the process does not end soon.
    async fn exit_status(self) -> String {
        match tokio::time::timeout(EXIT_GRACE, self.tree.wait()).await {
            Ok(Ok(status)) => format!(" ({status})"),
            _ => String::new(),
        }
    }

    /// The error for the model when the process crashes or breaks the protocol.
    pub(super) async fn describe_crash(self) -> String {
        let how = self.exit_status().await;
        format!(
            "The script crashed its engine{how}. Very deep nesting can do that, by overflowing \
             the stack. Calls that had finished keep their effects."
        )
    }
}

/// Logs for the operator why a script could not be started, and returns the error for the model.
pub(super) fn not_started(why: &str, stderr: &str) -> String {
    let stderr = Some(stderr).filter(|text| !text.is_empty());
    tracing::warn!(target: "tools", stderr, "a script could not be started: {why}");
    format!("The script could not be started: {why}. This is no fault of the script.")
}

/// A bare name is looked up in the host's `PATH`, because the process has none.
fn locate(program: &Path) -> PathBuf {
    let path = std::env::var_os("PATH").filter(|_| program.parent() == Some(Path::new("")));
    let mut places = path.iter().flat_map(std::env::split_paths).map(|dir| dir.join(program));
    places.find(|place| place.is_file()).unwrap_or_else(|| program.to_owned())
}
