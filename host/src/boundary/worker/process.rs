//! A worker as a process of the operating system.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

pub(super) type Reader = Box<dyn Read + Send>;
pub(super) type Writer = Box<dyn Write + Send>;

/// Starts a worker, connected through its standard input and output.
pub(super) fn spawn(program: &Path, plugin: &str) -> io::Result<(Child, Reader, Writer)> {
    let mut command = Command::new(program);
    command.args([super::ARGUMENT, plugin]).env_remove("TACKROOM_TOKEN");
    platform::spawn(command)
}

pub(super) use platform::{describe, kill};

/// The exit status of a worker that is expected to end by itself, or `None` if it had to be
/// killed after `limit`.
pub(super) fn reap(child: &mut Child, limit: Duration) -> Option<ExitStatus> {
    let (started, mut pause) = (Instant::now(), Duration::from_micros(50));
    while started.elapsed() < limit && !platform::has_ended(child) {
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    let by_itself = platform::has_ended(child);
    kill(child);
    child.wait().ok().filter(|_| by_itself)
}

#[cfg(unix)]
mod platform {
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;
    use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};

    use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

    use super::*;

    /// A socket holds a whole 64 KiB frame, which a pipe does not. The worker gets a process group
    /// of its own, so that Ctrl-C cancels the turn and does not kill the plugin under it.
    pub fn spawn(mut command: Command) -> io::Result<(Child, Reader, Writer)> {
        let (ours, theirs) = UnixStream::pair()?;
        let (reader, theirs) = (ours.try_clone()?, OwnedFd::from(theirs));
        let child = command.stdin(theirs.try_clone()?).stdout(theirs).process_group(0).spawn()?;
        Ok((child, Box::new(reader), Box::new(ours)))
    }

    /// It leaves the worker unreaped, so that its id cannot be used again before [`kill`].
    pub fn has_ended(child: &mut Child) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None))
    }

    /// Kills a worker that has not been reaped, with what it started in its process group.
    pub fn kill(child: &mut Child) {
        // Either fails only if there is nothing left to kill.
        let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
        let _ = child.kill();
    }

    pub fn describe(status: ExitStatus) -> String {
        match status.signal() {
            // The standard library adds the name, as in "signal: 6 (SIGABRT)".
            Some(_) => format!("was ended by {}", status.to_string().replacen(':', "", 1)),
            None => format!("exited with the status {}", status.code().unwrap_or_default()),
        }
    }
}

#[cfg(windows)]
mod platform {
    use std::os::windows::process::CommandExt as _;

    use super::*;

    /// Keeps Ctrl-C from the worker.
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

    pub fn spawn(mut command: Command) -> io::Result<(Child, Reader, Writer)> {
        let ((input, writer), (reader, output)) = (io::pipe()?, io::pipe()?);
        let child =
            command.stdin(input).stdout(output).creation_flags(CREATE_NEW_PROCESS_GROUP).spawn()?;
        Ok((child, Box::new(reader), Box::new(writer)))
    }

    pub fn has_ended(child: &mut Child) -> bool {
        !matches!(child.try_wait(), Ok(None))
    }

    pub fn kill(child: &mut Child) {
        // It fails only if the worker has ended.
        let _ = child.kill();
    }

    pub fn describe(status: ExitStatus) -> String {
        format!("ended with the {status}")
    }
}
