//! What a worker prints. It goes on to the host's standard error, and its end is kept for the error
//! of a crash.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::process;
use crate::secrets::{Scrubber, Secrets};
use crate::types::json;

/// How much is kept. It is far more than is quoted, so that secrets are masked whole.
const KEPT_BYTES: usize = 64 << 10;
/// How much at the start of what is kept could be the end of a secret that was cut in two.
const MAX_SECRET_BYTES: usize = 16 << 10;
const QUOTED_LINES: usize = 10;
const QUOTED_BYTES: usize = 1500;

/// The standard output and standard error of one worker.
pub(super) struct Output {
    pipe: PipeReader,
    state: Mutex<State>,
    progressed: Condvar,
}

#[derive(Default)]
struct State {
    kept: VecDeque<u8>,
    was_cut: bool,
    /// Whether some bytes may have left the pipe without having been passed on.
    is_forwarding: bool,
    has_ended: bool,
}

impl Output {
    /// A new output, and the end of its pipe that the worker writes to.
    pub(super) fn pipe() -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        Ok((Self { pipe, state: Mutex::default(), progressed: Condvar::new() }, writer))
    }

    /// Passes everything on as it comes, and blocks until the pipe's last writer is gone.
    pub(super) fn forward(&self, mut to: impl Write) {
        let mut buffer = [0; 8192];
        loop {
            process::wait_until_readable(&self.pipe);
            self.state.lock().is_forwarding = true;
            match (&self.pipe).read(&mut buffer) {
                Ok(length @ 1..) => {
                    self.keep(&buffer[..length]);
                    // Reading must go on even if nobody takes the output, or the worker would block.
                    let _ = to.write_all(&buffer[..length]);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
            self.state.lock().is_forwarding = false;
            self.progressed.notify_all();
        }
        self.state.lock().has_ended = true;
        self.progressed.notify_all();
    }

    fn keep(&self, bytes: &[u8]) {
        let State { kept, was_cut, .. } = &mut *self.state.lock();
        kept.extend(bytes);
        *was_cut |= kept.drain(..kept.len().saturating_sub(KEPT_BYTES)).len() > 0;
    }

    /// Waits up to `limit` until all that is in the pipe has been passed on. It does not wait for
    /// the pipe to close, because a daemon that the plugin has started can hold it for ever.
    pub(super) fn drain(&self, limit: Duration) {
        let is_behind = |state: &mut State| {
            !state.has_ended && (state.is_forwarding || process::is_readable(&self.pipe))
        };
        self.progressed.wait_while_for(&mut self.state.lock(), is_behind, limit);
    }

    /// The last lines as a JSON string, which is one line without controls.
    pub(super) fn quote(&self, secrets: &Secrets) -> Option<String> {
        let (text, was_cut) = {
            let state = &mut *self.state.lock();
            (String::from_utf8_lossy(state.kept.make_contiguous()).into_owned(), state.was_cut)
        };
        // The scrubber is never finished, so it keeps back a key that the crash has cut short.
        let masked = Scrubber::default().push(secrets, &text);
        let text = masked.trim_end();
        let starts = [
            if was_cut { MAX_SECRET_BYTES } else { 0 },
            text.len().saturating_sub(QUOTED_BYTES),
            text.rmatch_indices('\n').nth(QUOTED_LINES - 1).map_or(0, |(at, _)| at),
        ];
        let start = starts.into_iter().fold(0, usize::max);
        let last = text[text.ceil_char_boundary(start)..].trim_start();
        json::to_string(&last).ok().filter(|_| !last.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quote(printed: &[u8], key: &str) -> Option<String> {
        let ((output, mut writer), mut passed_on) = (Output::pipe().unwrap(), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(move || writer.write_all(printed).unwrap());
            output.forward(&mut passed_on);
        });
        assert_eq!(passed_on, printed);
        output.quote(&Secrets::new([key]))
    }

    #[test]
    #[cfg(unix)]
    fn draining_waits_for_what_was_printed_and_not_for_a_daemon_that_holds_the_pipe() {
        let (output, mut writer) = Output::pipe().unwrap();
        writer.write_all(b"last words\n").unwrap();
        let (limit, started) = (Duration::from_secs(60), std::time::Instant::now());
        let quoted = std::thread::scope(|scope| {
            scope.spawn(|| output.forward(io::sink()));
            output.drain(limit);
            let quoted = output.quote(&Secrets::default());
            drop(writer);
            quoted
        });
        assert_eq!(quoted.unwrap(), r#""last words""#);
        assert!(started.elapsed() < limit);
    }

    #[test]
    fn the_last_lines_are_quoted_without_controls() {
        let lines: String = (1..=12).map(|n| format!("{n}\n")).collect();
        assert_eq!(quote(lines.as_bytes(), "").unwrap(), r#""3\n4\n5\n6\n7\n8\n9\n10\n11\n12""#);
        assert_eq!(
            quote(b"\x1b[2J\xff\xc2\x9b\r!", "").unwrap(),
            "\"\\u001b[2J\u{fffd}\\u009b\\r!\""
        );
        assert_eq!(quote("é".repeat(KEPT_BYTES).as_bytes(), "").unwrap().len(), QUOTED_BYTES + 2);
        assert_eq!(quote(b" \n", ""), None);
    }

    #[test]
    fn no_part_of_a_key_is_quoted_wherever_the_output_is_cut() {
        let key = "made-up-key-4f9a7c21";
        let unfinished = format!("first {key}, then {}", &key[..15]);
        assert_eq!(quote(unfinished.as_bytes(), key).unwrap(), r#""first [REDACTED], then""#);

        let long: String = (0..1000).map(|n| format!("k{n}")).collect();
        assert_eq!(quote(format!("{long} ").repeat(50).as_bytes(), &long), None);
    }
}
