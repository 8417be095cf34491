//! A command under test on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read as _, Write as _};
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::{PATIENCE, Ran, Room, wait_until};

/// A command at a terminal, which is killed if the test ends first.
pub struct Terminal {
    child: Child,
    keyboard: File,
    /// Keeps the terminal, and its settings, after the command has gone.
    device: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen has been expected.
    seen: usize,
}

impl Room {
    /// Starts the command on a terminal. With `--json`, standard output is a pipe.
    pub fn at_terminal(&self, arguments: &[&str]) -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::grantpt(&keyboard).and_then(|()| pty::unlockpt(&keyboard)).unwrap();
        let name = pty::ptsname(&keyboard, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = File::from(rustix::fs::open(name, flags, Mode::empty()).unwrap());
        let size = Winsize { ws_row: 40, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(&device, size).unwrap();

        let end = || Stdio::from(device.try_clone().unwrap());
        let mut command = self.command(arguments);
        let stdout = if arguments.contains(&"--json") { Stdio::piped() } else { end() };
        command.env("TERM", "xterm").stdin(end()).stdout(stdout).stderr(end());
        let take_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        #[allow(unsafe_code)]
        // SAFETY: between fork and exec it makes two system calls, and allocates nothing.
        let child = unsafe { command.pre_exec(take_terminal) }.spawn().unwrap();

        let screen = Arc::new(Mutex::new(Vec::new()));
        let (mut display, shown) = (keyboard.try_clone().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = display.read(&mut buffer) {
                shown.lock().extend(&buffer[..length]);
            }
        });
        Terminal { child, keyboard, device, screen, seen: 0 }
    }
}

impl Terminal {
    /// All that has been shown, escape sequences included.
    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock()).into_owned()
    }

    /// Waits until `text` is shown after all that was expected before.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        let started = std::time::Instant::now();
        wait_until(text, || {
            let screen = self.screen();
            assert!(started.elapsed() < PATIENCE / 2, "no {text:?} in {screen:?}");
            let found = screen[self.seen..].find(text);
            found.inspect(|at| self.seen += at + text.len()).is_some()
        });
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the chat's next prompt.
    #[track_caller]
    pub fn prompt(&mut self) -> &mut Self {
        self.expect("\x1b[?2004h").expect("> ")
    }

    /// Enters a line at the chat's next prompt, and waits until the editor has given it up.
    #[track_caller]
    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.prompt().press(line).press("\r").expect("\x1b[?2004l")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the end of the command, which must leave the terminal as it found it.
    #[track_caller]
    pub fn wait(&mut self) -> Ran {
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        let modes = termios::tcgetattr(&self.device).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG));
        self.device.write_all(b"<the end>").unwrap();
        self.expect("<the end>");
        let stdout = self.child.stdout.take().map(|pipe| std::io::read_to_string(pipe).unwrap());
        let code = self.child.wait().unwrap().code();
        Ran { code, stdout: stdout.unwrap_or_default(), stderr: self.screen() }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
