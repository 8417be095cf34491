//! The keyboard, read in a way that can be given up at any moment.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::io::{self, IsTerminal as _, Write as _};
use std::task::Poll;
use std::time::Duration;

pub(super) use platform::{SavedMode, discard_typed};

use super::terminal;

/// A thread that waited in a read could not be called back, and would take the user's next line.
const POLL: Duration = Duration::from_millis(20);

/// Whether somebody can type to this process.
pub(super) fn is_attended() -> bool {
    io::stdin().is_terminal() && platform::is_in_foreground()
}

/// Writes to standard error, and to the terminal if that is elsewhere: a prompt must be seen.
pub(super) fn show(text: &str) {
    let text = terminal::inert(text);
    // There is nowhere to report a failure to print.
    let _ = io::stderr().write_all(text.as_bytes());
    if !io::stderr().is_terminal() {
        let screen = std::fs::File::options().write(true).open(platform::SCREEN);
        let _ = screen.and_then(|mut screen| screen.write_all(text.as_bytes()));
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
