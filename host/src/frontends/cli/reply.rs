//! Streams a reply to standard output as plain text.

use std::collections::HashSet;
use std::io::{self, IsTerminal as _};

use super::output::Output;
use super::quote::quote_end;
use super::terminal;
use crate::frontends::irrevocable::Irrevocable;
use crate::{Rewrite, TurnEvent};

/// How many lines are shown from the end of a command's output.
const COMMAND_LINES: usize = 6;

pub(super) struct ReplyPrinter<'a> {
    output: &'a Output,
    /// What a pipe has been given and cannot give back.
    sent: Irrevocable,
    mid_line: bool,
    shows_activity: bool,
    /// The calls that run a command and have not ended, if their output is to be shown.
    commands: Option<HashSet<String>>,
    /// The unfinished last line, while only whole lines are written.
    held: Option<String>,
}

impl<'a> ReplyPrinter<'a> {
    pub(super) fn new(output: &'a Output) -> Self {
        let shows_activity = io::stderr().is_terminal();
        let (sent, commands, held) = Default::default();
        Self { output, sent, mid_line: false, shows_activity, commands, held }
    }

    /// Has it show each call, and the end of each command's output.
    pub(super) fn with_commands(self) -> Self {
        Self { shows_activity: true, commands: Some(HashSet::new()), ..self }
    }

    /// While this is on, the terminal's last line stays free.
    pub(super) fn write_whole_lines(&mut self, is_on: bool) -> io::Result<()> {
        if !is_on {
            let held = self.held.take().unwrap_or_default();
            self.write(&held)?;
        } else if self.held.is_none() && self.output.is_terminal {
            self.end_line()?;
            self.held = Some(String::new());
        }
        Ok(())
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
            TurnEvent::ToolEnd { id, text, .. }
                if self.commands.as_mut().is_some_and(|it| it.remove(id)) =>
            {
                self.make_way()?;
                let plain = anstream::adapter::strip_str(text).to_string();
                let lines = plain.split_inclusive('\n').filter(|line| !line.trim().is_empty());
                terminal::print(quote_end(&String::from_iter(lines), COMMAND_LINES).trim_end());
                Ok(())
            }
            TurnEvent::ToolStart { id, name, args, .. } if self.shows_activity => {
                let command = args["command"].as_str().or(args["cmd"].as_str());
                self.commands.iter_mut().for_each(|open| open.extend(command.map(|_| id.clone())));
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
    pub(super) fn finish(&mut self) -> io::Result<bool> {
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
        if let Some(held) = &mut self.held {
            let (lines, rest) = text.split_at(text.rfind('\n').map_or(0, |at| at + 1));
            let whole = if lines.is_empty() { String::new() } else { std::mem::take(held) + lines };
            held.push_str(rest);
            return self.output.write(&whole);
        }
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
        }
        self.output.write(text)
    }

    fn end_line(&mut self) -> io::Result<()> {
        if self.mid_line || self.held.as_ref().is_some_and(|it| !it.is_empty()) {
            self.write("\n")
        } else {
            Ok(())
        }
    }

    pub(super) fn remark(&mut self, text: &str) -> io::Result<()> {
        self.make_way()?;
        terminal::note(terminal::flat(text));
        Ok(())
    }
}
