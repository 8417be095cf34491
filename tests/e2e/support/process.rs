//! A command under test, while it runs and after.

use std::io::{Read, Write as _};
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::{Value, wait_until};

/// A running command, which is killed if the test ends first.
pub struct Running {
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

struct Capture(Arc<Mutex<Vec<u8>>>, JoinHandle<()>);

impl Capture {
    fn new(mut pipe: impl Read + Send + 'static) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let writing = Arc::clone(&seen);
        let reader = std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                writing.lock().extend(&buffer[..length]);
            }
        });
        Self(seen, reader)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // As a background job it never asks for approval on the terminal that runs the tests.
        let mut child = command.process_group(0).spawn().unwrap();
        let stdout = Capture::new(child.stdout.take().unwrap());
        let stderr = Capture::new(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    /// Writes to standard input. The command may stop reading early.
    pub fn feed(mut self, input: impl AsRef<[u8]>) -> Self {
        self.write(input);
        self
    }

    /// Like [`feed`](Self::feed), for a test that goes on talking to the command.
    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(input.as_ref());
    }

    pub fn close_input(&mut self) {
        drop(self.child.stdin.take());
    }

    /// Waits until standard output has shown `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        wait_until(&format!("the command prints {text:?}"), || {
            let ended = self.stdout.1.is_finished();
            let seen = self.stdout.text().contains(text);
            assert!(
                seen || !ended,
                "no {text:?} in {}\n{}",
                self.stdout.text(),
                self.stderr.text()
            );
            seen
        });
    }

    /// Waits for a line of standard output that ends in `end`, and returns its start.
    #[track_caller]
    pub fn line_ending_in(&self, end: &str) -> String {
        self.expect(end);
        self.stdout.text().lines().find_map(|line| line.strip_suffix(end)).unwrap().to_owned()
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes standard input, and waits for the end of the command and of its output.
    #[track_caller]
    pub fn wait(mut self) -> Ran {
        self.close_input();
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        wait_until("its output ends", || {
            self.stdout.1.is_finished() && self.stderr.1.is_finished()
        });
        let code = self.child.wait().unwrap().code();
        Ran { code, stdout: self.stdout.text(), stderr: self.stderr.text() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    /// Standard output, which must be one JSON value and nothing else.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// Standard output as JSON lines.
    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The reply of a `run --json` that succeeded.
    #[track_caller]
    pub fn text(self) -> String {
        self.ok().json()["text"].as_str().unwrap().to_owned()
    }

    /// The reply of a `run --json` in which an action was denied because nobody could be asked.
    #[track_caller]
    pub fn unapproved(self) -> String {
        self.exits(3).json()["text"].as_str().unwrap().to_owned()
    }

    /// The message of a JSON failure, which must have this code.
    #[track_caller]
    pub fn fails_with(&self, code: &str) -> String {
        let error = &self.json()["error"];
        assert!(error["code"] == code && self.code != Some(0), "expected {code}: {self:#?}");
        error["message"].as_str().unwrap().to_owned()
    }
}
