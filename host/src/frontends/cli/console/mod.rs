//! Reads the keyboard in a way that can be cancelled at any moment.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::io::{self, IsTerminal as _, Write as _};
use std::task::Poll;
use std::time::Duration;

pub(super) use platform::{Keys, MAX_LINE_BYTES, SavedMode, discard_typed, is_attended};

use super::terminal;

/// The keyboard is polled, because a thread blocked in a read cannot be cancelled and would take
/// the user's next line.
pub(super) const POLL: Duration = Duration::from_millis(20);

/// How much the terminal shows at once.
pub(super) struct Size {
    pub(super) columns: usize,
    pub(super) rows: usize,
}

pub(super) fn size() -> Size {
    let known = platform::size().filter(|size| size.columns > 0 && size.rows > 0);
    known.unwrap_or(Size { columns: 80, rows: 24 })
}

/// Writes to standard error, and to the terminal if that is elsewhere: a prompt must be seen.
pub(super) fn show(text: &str) {
    let text = terminal::sanitize(text);
    // There is nowhere to report a failure to print.
    let _ = io::stderr().write_all(text.as_bytes());
    if !io::stderr().is_terminal() {
        let screen = std::fs::File::options().write(true).open(platform::SCREEN);
        let _ = screen.and_then(|mut screen| screen.write_all(text.as_bytes()));
    }
}

/// Turns the terminal's bracketed paste on or off.
pub(super) fn mark_pastes(is_on: bool) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\x1b[?2004{}", if is_on { 'h' } else { 'l' });
    }
}

/// Shows `prompt` and reads a line; `None` at the end of input.
pub(super) async fn read_line(prompt: &str, secret: bool) -> Option<String> {
    // If echo cannot be turned off, a secret is not asked for.
    let mut reader = platform::Reader::new(secret).ok()?;
    show(prompt);
    loop {
        match reader.poll() {
            Poll::Ready(line) => {
                if secret || line.is_none() {
                    show("\n");
                }
                return line;
            }
            Poll::Pending => tokio::time::sleep(POLL).await,
        }
    }
}
