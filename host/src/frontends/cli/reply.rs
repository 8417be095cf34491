//! Streams a reply to standard output as plain text.

use std::io::{self, IsTerminal as _};

use super::output::Output;
use super::terminal;
use crate::frontends::irrevocable::Irrevocable;
use crate::{Rewrite, TurnEvent};

pub(super) struct ReplyPrinter<'a> {
    output: &'a Output,
    /// What a pipe has been given and cannot give back.
    sent: Irrevocable,
    mid_line: bool,
    shows_activity: bool,
}

impl<'a> ReplyPrinter<'a> {
    pub(super) fn new(output: &'a Output) -> Self {
        let shows_activity = io::stderr().is_terminal();
        Self { output, sent: Irrevocable::default(), mid_line: false, shows_activity }
    }

    pub(super) fn show(&mut self, event: &TurnEvent) -> io::Result<()> {
        match event {
            TurnEvent::Text { text } if self.output.is_terminal => {
                self.write(&terminal::sanitize(text))
            }
            TurnEvent::Text { text } => {
                let new = self.sent.push(text);
                self.write(new)
            }
            TurnEvent::Supersede { .. } if self.output.is_terminal => {
                self.remark("[that message was withdrawn and starts again]")
            }
            TurnEvent::Supersede { withdrawn } => {
                self.sent.withdraw(withdrawn);
                Ok(())
            }
            TurnEvent::ToolStart { name, args, .. } if self.shows_activity => {
                let args = terminal::one_line(&args.to_string(), 72);
                self.remark(&format!("[{} {args}]", terminal::one_line(name, 64)))
            }
            TurnEvent::ToolEnd { name, text, is_error: true, .. } if self.shows_activity => {
                let text = terminal::one_line(text, 120);
                self.remark(&format!("[{} failed: {text}]", terminal::one_line(name, 64)))
            }
            TurnEvent::ToolRewrite(Rewrite { name, args, plugins, .. }) if self.shows_activity => {
                let (plugins, args) =
                    (plugins.join(", "), terminal::one_line(&args.to_string(), 72));
                self.remark(&format!(
                    "[{} rewritten by {plugins}: {args}]",
                    terminal::one_line(name, 64)
                ))
            }
            TurnEvent::Compaction if self.shows_activity => {
                self.remark("[the context was shortened]")
            }
            TurnEvent::Fallback { model, message, .. } => self.remark(&format!(
                "warning: {model} gave no answer ({message}); trying the next model"
            )),
            TurnEvent::Media(file) => {
                self.remark(&format!("[{}: {}]", file.mime, file.path.display()))
            }
            _ => Ok(()),
        }
    }

    /// Ends the last line. False if what went out is not the reply, since some was superseded.
    pub(super) fn finish(mut self) -> io::Result<bool> {
        self.end_line()?;
        Ok(self.sent.is_true())
    }

    /// Whether the last line of the reply is unfinished.
    pub(super) fn is_mid_line(&self) -> bool {
        self.mid_line
    }

    /// Lets something else use the terminal. A pipe gets the reply's own bytes and no more.
    pub(super) fn make_way(&mut self) -> io::Result<()> {
        if self.output.is_terminal { self.end_line() } else { Ok(()) }
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
        }
        self.output.write(text)
    }

    fn end_line(&mut self) -> io::Result<()> {
        if self.mid_line { self.write("\n") } else { Ok(()) }
    }

    fn remark(&mut self, text: &str) -> io::Result<()> {
        self.make_way()?;
        terminal::note(terminal::flat(text));
        Ok(())
    }
}
