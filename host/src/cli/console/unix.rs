//! The terminal does the line editing, and keeps an unfinished line for whoever reads next.

use std::io;
use std::task::Poll;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::stdio::stdin;
use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, Termios};

pub const SCREEN: &str = "/dev/tty";

/// A background job that touches the terminal is stopped, and its turn with it.
pub fn is_in_foreground() -> bool {
    termios::tcgetpgrp(stdin()).map_or(true, |group| group == rustix::process::getpgrp())
}

/// Drops what was typed and not yet read.
pub fn discard_typed() {
    // It fails only if the terminal is gone.
    let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
}

/// The terminal's settings, which are put back when this is dropped.
pub struct SavedMode(Termios);

impl SavedMode {
    pub fn new() -> io::Result<Self> {
        Ok(Self(termios::tcgetattr(stdin())?))
    }
}

impl Drop for SavedMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

pub struct Reader {
    line: Vec<u8>,
    /// Whether a part of a secret may be waiting in the terminal.
    mid_secret: bool,
    _saved: SavedMode,
}

impl Reader {
    pub fn new(secret: bool) -> io::Result<Self> {
        let saved = SavedMode::new()?;
        let mut mode = saved.0.clone();
        mode.local_modes |= LocalModes::ICANON;
        if secret {
            mode.local_modes -= LocalModes::ECHO | LocalModes::ECHONL;
        }
        termios::tcsetattr(stdin(), OptionalActions::Now, &mode)?;
        Ok(Self { line: Vec::new(), mid_secret: secret, _saved: saved })
    }

    pub fn poll(&mut self) -> Poll<Option<String>> {
        let mut input = [PollFd::from_borrowed_fd(stdin(), PollFlags::IN)];
        if !matches!(poll(&mut input, Some(&Timespec::default())), Ok(1..)) {
            return Poll::Pending;
        }
        // Ctrl-C can take the line back before it is read. The flag is shared with the shell and
        // with standard output, so it is set for this one call.
        let mut buffer = [0; 4096];
        let read =
            ioctl_fionbio(stdin(), true).and_then(|()| rustix::io::read(stdin(), &mut buffer));
        let _ = ioctl_fionbio(stdin(), false);
        match read {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => return Poll::Ready(None),
            Ok(length) => self.line.extend(&buffer[..length]),
        }
        let Some(line) = self.line.strip_suffix(b"\n") else { return Poll::Pending };
        self.mid_secret = false;
        Poll::Ready(Some(String::from_utf8_lossy(line).into_owned()))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.mid_secret {
            discard_typed();
        }
    }
}
