//! The console cannot say whether a whole line waits, so keys are taken one by one.

#![allow(unsafe_code)]

use std::io::{self, IsTerminal as _, Write as _};
use std::os::windows::io::{AsRawHandle, RawHandle};
use std::task::Poll;

pub const SCREEN: &str = "CONOUT$";
/// The console cuts no line short, so this is only the limit of a message.
pub const MAX_LINE_BYTES: usize = crate::MAX_PROMPT_BYTES;

// SAFETY: these functions of the C runtime take no arguments and have no preconditions.
unsafe extern "C" {
    safe fn _kbhit() -> i32;
    safe fn _getwch() -> u16;
}

// SAFETY: it only looks the handle up, and answers 0 for one that is not valid.
#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn GetFileType(handle: RawHandle) -> u32;
}

const FILE_TYPE_CHAR: u32 = 2;

fn is_character_device(stream: &impl AsRawHandle) -> bool {
    GetFileType(stream.as_raw_handle()) == FILE_TYPE_CHAR
}

fn next_key() -> Option<u16> {
    (_kbhit() != 0).then(|| _getwch())
}

/// Whether somebody can type to this process. Keys come from the console even if standard input is
/// a pipe, but a service may have a console that nobody sees. With `NUL` on standard input, the
/// caller has said that nobody types.
pub fn is_attended() -> bool {
    io::stdin().is_terminal() || (!is_character_device(&io::stdin()) && io::stderr().is_terminal())
}

pub fn size() -> Option<super::Size> {
    None
}

/// Drops what was typed and not yet read.
pub fn discard_typed() {
    while next_key().is_some() {}
}

/// Nothing needs saving: the reader changes no mode, and the shell sets its own.
pub struct SavedMode;

impl SavedMode {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }
}

/// Takes keys as they are pressed, without echo.
pub struct Keys;

impl Keys {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    /// The keys since the last call, as UTF-8.
    pub fn take(&mut self) -> Vec<u8> {
        let mut units = Vec::new();
        while let Some(key) = next_key() {
            // A function key comes as two codes.
            if key == 0 { _ = _getwch() } else { units.push(key) }
        }
        String::from_utf16_lossy(&units).into_bytes()
    }
}

pub struct Reader {
    line: Vec<u16>,
    secret: bool,
}

impl Reader {
    pub fn new(secret: bool) -> io::Result<Self> {
        Ok(Self { line: Vec::new(), secret })
    }

    pub fn poll(&mut self) -> Poll<Option<String>> {
        while let Some(key) = next_key() {
            match key {
                0x0d => {
                    self.echo("\n");
                    return Poll::Ready(Some(String::from_utf16_lossy(&self.line)));
                }
                // Ctrl-C, Ctrl-D and Ctrl-Z.
                0x03 | 0x04 | 0x1a => return Poll::Ready(None),
                0x08 if self.line.pop().is_some() => self.echo("\x08 \x08"),
                // A function key comes as two codes.
                0 => drop(_getwch()),
                1..0x20 => {}
                _ => {
                    self.line.push(key);
                    self.echo(&String::from_utf16_lossy(&[key]));
                }
            }
        }
        Poll::Pending
    }

    fn echo(&self, text: &str) {
        if !self.secret {
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nul_is_told_from_a_pipe_and_a_file() {
        assert!(is_character_device(&std::fs::File::open("NUL").unwrap()));
        assert!(!is_character_device(&io::pipe().unwrap().0));
        assert!(!is_character_device(&tempfile::tempfile().unwrap()));
    }
}
