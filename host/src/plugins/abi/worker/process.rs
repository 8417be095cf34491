//! A worker as a process of the operating system.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
pub(super) use platform::{Socket, is_readable, kill, wait_for_exit, wait_until_readable};

pub(super) type Reader = Box<dyn Read + Send>;
pub(super) type Writer = Box<dyn Write + Send>;

/// Starts a worker, connected through its standard input and output. All that it prints goes to
/// `stderr`.
pub(super) fn spawn(
    program: &Path,
    plugin: &str,
    stderr: PipeWriter,
    write_limit: Duration,
) -> io::Result<(Child, Socket, Reader, Writer)> {
    let mut command = Command::new(program);
    command.args([super::ARGUMENT, plugin]).env_remove("TACKROOM_TOKEN").stderr(stderr);
    platform::spawn(command, write_limit)
}

/// How a worker ended.
#[derive(Clone)]
pub(super) struct End {
    /// The rest of a sentence that begins with "its worker process".
    pub how: String,
    pub cause: Cause,
}

/// Who ended a worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The code in it exited, crashed or broke the connection.
    Itself,
    /// The host, because the worker took too long.
    Timeout,
    /// Something else, such as the system's out-of-memory killer, or an unknown cause.
    Outside,
}

impl End {
    /// The end of a worker that the host killed for this reason.
    pub(super) fn killed(why: &str, cause: Cause) -> Self {
        Self { how: format!("{why} and was killed with SIGKILL"), cause }
    }
}

/// Waits for a worker that is expected to end by itself, and kills it after `limit`.
pub(super) fn reap(child: &mut Child, limit: Duration) -> End {
    let (started, mut pause) = (Instant::now(), Duration::from_micros(50));
    while started.elapsed() < limit && !platform::has_ended(child) {
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    let by_itself = platform::has_ended(child);
    kill(child);
    match child.wait() {
        _ if !by_itself => End::killed("closed its connection", Cause::Timeout),
        Ok(status) if status.code() == Some(super::CONNECTION_LOST) => End {
            how: "lost its connection, as it does when a plugin closes descriptors that are not \
                  its own"
                .to_owned(),
            cause: Cause::Itself,
        },
        Ok(status) => platform::describe(status),
        // An embedding program may reap every child of the process.
        Err(_) => End { how: "ended with an unknown status".to_owned(), cause: Cause::Outside },
    }
}

#[cfg(unix)]
mod platform {
    use std::net::Shutdown;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;
    use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
    use std::sync::Arc;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::io::retry_on_intr;
    use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

    use super::*;

    /// The host's end of the connection.
    #[derive(Clone)]
    pub struct Socket(Arc<UnixStream>);

    impl Socket {
        /// Ends reading and writing, even while another process holds the worker's end.
        pub fn close(&self) {
            // It fails only if the connection has ended.
            let _ = self.0.shutdown(Shutdown::Both);
        }

        /// Whether so many bytes can be written without waiting. Linux calls a socket writable
        /// while three quarters of its buffer are free, and other systems promise far less.
        pub fn has_room(&self, bytes: usize) -> bool {
            let mut socket = [PollFd::new(&*self.0, PollFlags::OUT)];
            cfg!(target_os = "linux")
                && bytes <= 32 << 10
                && poll(&mut socket, Some(&Timespec::default())) == Ok(1)
        }
    }

    impl Read for Socket {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            (&*self.0).read(buffer)
        }
    }

    /// The connection is a socket, because its buffer holds a whole 64 KiB frame and a pipe's does
    /// not. The worker gets its own process group, so that Ctrl-C cancels the turn without killing
    /// the plugin.
    pub fn spawn(
        mut command: Command,
        write_limit: Duration,
    ) -> io::Result<(Child, Socket, Reader, Writer)> {
        let (writer, theirs) = UnixStream::pair()?;
        writer.set_write_timeout(Some(write_limit))?;
        let (socket, theirs) = (Socket(Arc::new(writer.try_clone()?)), OwnedFd::from(theirs));
        command.arg0("tackroom").stdin(theirs.try_clone()?).stdout(theirs).process_group(0);
        Ok((command.spawn()?, socket.clone(), Box::new(socket), Box::new(writer)))
    }

    /// Leaves the worker unreaped, so that its process id cannot be reused before [`kill`].
    pub fn has_ended(child: &mut Child) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None))
    }

    /// Blocks until the worker has ended, and leaves it unreaped.
    pub fn wait_for_exit(child: &Mutex<Option<Child>>) {
        let Some(pid) = child.lock().as_ref().map(Pid::from_child) else { return };
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        // It fails only if the worker has been reaped.
        let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), options));
    }

    /// Kills a worker that has not been reaped, with what it started in its process group.
    pub fn kill(child: &mut Child) {
        // Either fails only if there is nothing left to kill.
        let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
        let _ = child.kill();
    }

    /// Whether a read would return at once, with bytes or with the end of the pipe.
    pub fn is_readable(pipe: &PipeReader) -> bool {
        poll_pipe(pipe, Some(&Timespec::default()))
    }

    pub fn wait_until_readable(pipe: &PipeReader) {
        poll_pipe(pipe, None);
    }

    fn poll_pipe(pipe: &PipeReader, limit: Option<&Timespec>) -> bool {
        retry_on_intr(|| poll(&mut [PollFd::new(pipe, PollFlags::IN)], limit)) != Ok(0)
    }

    pub fn describe(status: ExitStatus) -> End {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
        let Some(signal) = status.signal() else {
            let how = format!("exited with the status {}", status.code().unwrap_or_default());
            return End { how, cause: Cause::Itself };
        };
        let is_crash = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP].contains(&signal);
        End {
            // The standard library adds the name, as in "signal: 6 (SIGABRT)".
            how: format!("was ended by {}", status.to_string().replacen(':', "", 1)),
            cause: if is_crash { Cause::Itself } else { Cause::Outside },
        }
    }
}

#[cfg(windows)]
mod platform {
    use std::os::windows::process::CommandExt as _;

    use super::*;

    /// Keeps Ctrl-C from the worker.
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

    /// A pipe cannot be closed under the thread that reads it. That thread stays until the last
    /// holder of the worker's end is gone.
    pub struct Socket;

    impl Socket {
        pub fn close(&self) {}

        pub fn has_room(&self, _bytes: usize) -> bool {
            false
        }
    }

    /// A pipe has no time limit for writing.
    pub fn spawn(
        mut command: Command,
        _write_limit: Duration,
    ) -> io::Result<(Child, Socket, Reader, Writer)> {
        let ((input, writer), (reader, output)) = (io::pipe()?, io::pipe()?);
        let child =
            command.stdin(input).stdout(output).creation_flags(CREATE_NEW_PROCESS_GROUP).spawn()?;
        Ok((child, Socket, Box::new(reader), Box::new(writer)))
    }

    pub fn has_ended(child: &mut Child) -> bool {
        !matches!(child.try_wait(), Ok(None))
    }

    pub fn wait_for_exit(child: &Mutex<Option<Child>>) {
        while child.lock().as_mut().is_some_and(|child| !has_ended(child)) {
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn kill(child: &mut Child) {
        // It fails only if the worker has ended.
        let _ = child.kill();
    }

    /// A pipe cannot be polled here, so it counts as readable until its last writer is gone.
    pub fn is_readable(_: &PipeReader) -> bool {
        true
    }

    pub fn wait_until_readable(_: &PipeReader) {}

    pub fn describe(status: ExitStatus) -> End {
        End { how: format!("ended with the {status}"), cause: Cause::Itself }
    }
}
