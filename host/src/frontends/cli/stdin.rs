//! The text that a pipe or a file gives to `run`.

use std::io::{self, IsTerminal as _, Read as _};
use std::path::Path;
use std::time::Duration;

use super::terminal;
use crate::Error;
use crate::types::MAX_PROMPT_BYTES;

/// Many programs leave a child's input open and never write to it.
const FIRST_BYTE_WAIT: Duration = Duration::from_secs(3);

/// All of standard input, however long it takes to come.
pub(super) fn read() -> Result<String, Error> {
    read_text()
        .map_err(|why| Error::usage(format!("cannot read the message from standard input: {why}")))
}

/// `message`, followed by what a pipe or a file on standard input holds.
pub(super) fn append_to(message: &str) -> Result<String, Error> {
    if io::stdin().is_terminal() {
        return Ok(message.to_owned());
    }
    if !platform::has_input_within(Some(FIRST_BYTE_WAIT)) {
        let warning = format_args!(
            "nothing came on standard input within {FIRST_BYTE_WAIT:?}, so the message is sent \
             without it. Pass --no-stdin to skip this wait, or use the message `-` to wait longer"
        );
        terminal::report("warning", warning);
        return Ok(message.to_owned());
    }
    let text = read_text().map_err(|why| {
        Error::usage(format!(
            "cannot add standard input to the message: {why}. Pass --no-stdin to leave it out"
        ))
    })?;
    Ok(match (message.trim(), text.trim()) {
        (_, "") => message.to_owned(),
        ("", _) => text,
        _ => format!("{message}\n\n{text}"),
    })
}

/// Whether a path, such as `/dev/stdin`, names the file that is on standard input.
#[cfg(unix)]
pub(super) fn is_named_by(path: &Path) -> bool {
    let files = rustix::fs::fstat(io::stdin()).ok().zip(rustix::fs::stat(path).ok());
    files.is_some_and(|(input, named)| (input.st_dev, input.st_ino) == (named.st_dev, named.st_ino))
}

/// Windows has no path for standard input.
#[cfg(windows)]
pub(super) fn is_named_by(_: &Path) -> bool {
    false
}

fn read_text() -> io::Result<String> {
    let (mut input, mut bytes) = (io::stdin().take(MAX_PROMPT_BYTES as u64 + 1), Vec::new());
    while let Err(error) = input.read_to_end(&mut bytes) {
        // Whoever shares the pipe may have made it non-blocking.
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error);
        }
        platform::has_input_within(None);
    }
    if bytes.len() > MAX_PROMPT_BYTES {
        return Err(io::Error::other(format!("it is longer than {} MiB", MAX_PROMPT_BYTES >> 20)));
    }
    let text = decode(bytes)
        .ok_or_else(|| io::Error::other("it is not UTF-8; convert it, for example with iconv"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// UTF-8, or UTF-16 with a byte order mark, which is what Windows PowerShell writes.
pub(super) fn decode(bytes: Vec<u8>) -> Option<String> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).ok(),
    };
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

#[cfg(unix)]
mod platform {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    use super::*;

    /// Whether a read would return within `limit`. The end of input counts, and so does an error.
    pub fn has_input_within(limit: Option<Duration>) -> bool {
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let mut input = [PollFd::from_borrowed_fd(rustix::stdio::stdin(), PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut input, limit.as_ref())) != Ok(0)
    }
}

#[cfg(windows)]
mod platform {
    use std::io::BufRead as _;

    use super::*;

    /// Whether a read would return within `limit`. What the thread reads stays in the buffer.
    pub fn has_input_within(limit: Option<Duration>) -> bool {
        let (done, came) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            drop(io::stdin().lock().fill_buf());
            done.send(())
        });
        came.recv_timeout(limit.unwrap_or(Duration::MAX)).is_ok()
    }
}
