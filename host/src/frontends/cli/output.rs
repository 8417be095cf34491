//! Standard output, which carries results and nothing else.

use std::fs::File;
use std::io::{self, IsTerminal as _, Write as _};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;
use tackroom_plugin_api::TurnError;

use super::terminal;
use crate::{Error, ErrorCode};

pub(super) struct Output {
    file: File,
    pub(super) json: bool,
    pub(super) is_terminal: bool,
}

impl Output {
    /// Takes standard output for results, and redirects descriptor 1 to standard error. A plugin's
    /// `printf` then cannot corrupt a result.
    pub(super) fn take_stdout(json: bool) -> io::Result<Self> {
        let file = crate::system::platform::take_stdout()?;
        Ok(Self { is_terminal: file.is_terminal(), file, json })
    }

    /// Standard output, for a thread that writes to it.
    pub(super) fn duplicate(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Writes bytes as they are.
    pub(super) fn write(&self, text: &str) -> io::Result<()> {
        (&self.file).write_all(text.as_bytes())
    }

    /// Writes a value as one line of JSON.
    pub(super) fn json_line(&self, value: &impl Serialize) -> io::Result<()> {
        self.write(&(crate::types::json::to_string(value)? + "\n"))
    }

    /// Prints a command's result: `value` with `--json`, else the text that `describe` makes.
    pub(super) fn result<T: Serialize>(
        &self,
        value: &T,
        describe: impl FnOnce(&T) -> String,
    ) -> Result<ExitCode, Error> {
        if self.json {
            return self.json(value);
        }
        exit_after_write(self.write(&terminal::sanitize(&describe(value))))
    }

    /// Prints a result that is JSON with or without `--json`.
    pub(super) fn json(&self, value: &impl Serialize) -> Result<ExitCode, Error> {
        exit_after_write(self.json_line(value))
    }

    /// Reports a command's failure.
    pub(super) fn fail(&self, error: Error) -> ExitCode {
        let error = TurnError::from(error);
        if !self.json || self.json_line(&json!({ "error": error })).is_err() {
            report_error(&error);
        }
        exit_code(&error)
    }
}

fn exit_after_write(written: io::Result<()>) -> Result<ExitCode, Error> {
    match written {
        // A reader such as `head` has all that it wanted.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(unwritable(&error)),
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub(super) fn unwritable(error: &io::Error) -> Error {
    Error::new(ErrorCode::OutputFailure, format_args!("cannot write to standard output: {error}"))
}

pub(super) fn report_error(error: &TurnError) {
    let TurnError { code, message, .. } = error;
    match ErrorCode::of(error) {
        // It has one problem a line, each beginning with its place in the file.
        ErrorCode::InvalidConfig => terminal::print(&format!("error[{code}]: {message}")),
        _ => terminal::report(&format!("error[{code}]"), message),
    }
}

pub(super) fn exit_code(error: &TurnError) -> ExitCode {
    ErrorCode::of(error).exit_status().into()
}
