//! The terminal does the line editing, and keeps an unfinished line for whoever reads next.

use std::fs::File;
use std::io::{self, IsTerminal as _};
use std::os::fd::{AsFd as _, BorrowedFd};
use std::sync::LazyLock;
use std::task::Poll;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::termios::{
    self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios,
};

use super::Size;

pub const SCREEN: &str = "/dev/tty";
/// Linux silently drops input beyond this length. Other systems also refuse the Enter key, which
/// the user notices.
pub const MAX_LINE_BYTES: usize = 4095;

/// The controlling terminal, if standard input is a pipe or a file. Standard input from `/dev/null`
/// means that nobody will type.
static CONTROLLING: LazyLock<Option<File>> = LazyLock::new(|| {
    let kind = FileType::from_raw_mode(fstat(io::stdin()).ok()?.st_mode);
    (kind != FileType::CharacterDevice).then(|| File::open(SCREEN).ok())?
});

fn keyboard() -> BorrowedFd<'static> {
    CONTROLLING.as_ref().map_or(rustix::stdio::stdin(), File::as_fd)
}

/// Whether somebody can type to this process. A background job that touches the terminal is
/// stopped, and its turn with it.
pub fn is_attended() -> bool {
    keyboard().is_terminal()
        && termios::tcgetpgrp(keyboard()).map_or(true, |group| group == rustix::process::getpgrp())
}

pub fn size() -> Option<Size> {
    let size = termios::tcgetwinsize(keyboard()).ok()?;
    Some(Size { columns: size.ws_col.into(), rows: size.ws_row.into() })
}

/// Drops what was typed and not yet read.
pub fn discard_typed() {
    // It fails only if the terminal is gone.
    let _ = termios::tcflush(keyboard(), QueueSelector::IFlush);
}

/// The terminal's settings, which are put back when this is dropped.
pub struct SavedMode(Termios);

impl SavedMode {
    pub fn new() -> io::Result<Self> {
        Ok(Self(termios::tcgetattr(keyboard())?))
    }
}

impl Drop for SavedMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(keyboard(), OptionalActions::Now, &self.0);
    }
}

/// What the terminal has ready; `None` at the end of input.
fn read_typed() -> Poll<Option<Vec<u8>>> {
    let mut input = [PollFd::from_borrowed_fd(keyboard(), PollFlags::IN)];
    if !matches!(poll(&mut input, Some(&Timespec::default())), Ok(1..)) {
        return Poll::Pending;
    }
    // Ctrl-C can discard the line between the poll and the read, so the read must not block. The
    // shell and standard output share the non-blocking flag, so it is set only for this call.
    let mut buffer = [0; 4096];
    let read =
        ioctl_fionbio(keyboard(), true).and_then(|()| rustix::io::read(keyboard(), &mut buffer));
    let _ = ioctl_fionbio(keyboard(), false);
    match read {
        Err(Errno::AGAIN | Errno::INTR) => Poll::Pending,
        Ok(0) | Err(_) => Poll::Ready(None),
        Ok(length) => Poll::Ready(Some(buffer[..length].to_vec())),
    }
}

/// Takes keys as they are pressed, without echo. The terminal marks the two ends of a paste.
pub struct Keys {
    _saved: SavedMode,
}

impl Keys {
    pub fn new() -> io::Result<Self> {
        let saved = SavedMode::new()?;
        let mut mode = saved.0.clone();
        mode.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ECHONL;
        (mode.special_codes[SpecialCodeIndex::VMIN], mode.special_codes[SpecialCodeIndex::VTIME]) =
            (1, 0);
        termios::tcsetattr(keyboard(), OptionalActions::Now, &mode)?;
        super::mark_pastes(true);
        Ok(Self { _saved: saved })
    }

    /// The keys since the last call, as UTF-8 that may end within a character.
    pub fn take(&mut self) -> Vec<u8> {
        match is_attended().then(read_typed) {
            Some(Poll::Ready(Some(keys))) => keys,
            _ => Vec::new(),
        }
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        super::mark_pastes(false);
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
        termios::tcsetattr(keyboard(), OptionalActions::Now, &mode)?;
        Ok(Self { line: Vec::new(), mid_secret: secret, _saved: saved })
    }

    pub fn poll(&mut self) -> Poll<Option<String>> {
        match std::task::ready!(read_typed()) {
            Some(typed) => self.line.extend(typed),
            None => return Poll::Ready(None),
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
