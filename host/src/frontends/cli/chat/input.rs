//! Where a chat's lines come from: an editor with history, or a pipe.

use std::io::{self, BufRead as _, IsTerminal as _, Read as _};
use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use crate::ErrorCode;
use crate::frontends::cli::terminal;
use crate::system::home;
use crate::types::MAX_PROMPT_BYTES;
use crate::{Error, Host};

const HISTORY_ENTRIES: usize = 1000;
/// A longer message is a pasted document, which nobody recalls with an arrow key.
const MAX_REMEMBERED: usize = 16 << 10;

pub(super) enum Input {
    Editor(Box<Editor>),
    Pipe,
}

pub(super) enum Line {
    Text(String),
    /// This line cannot be used, and the next may be.
    Bad(Error),
    End,
}

impl Input {
    pub(super) fn open(host: &Host) -> Result<Self, Error> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Pipe);
        }
        Ok(Self::Editor(Box::new(Editor::open(host).map_err(unreadable)?)))
    }

    /// Blocks until there is a line. An editor begins that line with `draft`.
    pub(super) fn read(&mut self, draft: &str) -> Result<Line, Error> {
        match self {
            Self::Editor(editor) => editor.read(draft).map_err(unreadable),
            Self::Pipe => read_piped().map_err(unreadable),
        }
    }
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::InputFailure, format_args!("cannot read standard input: {error}"))
}

fn not_utf8() -> Line {
    Line::Bad(Error::usage("the line is not UTF-8, and was not sent".to_owned()))
}

fn read_piped() -> io::Result<Line> {
    let (mut stdin, mut bytes) = (io::stdin().lock(), Vec::new());
    if stdin.by_ref().take(MAX_PROMPT_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
        return Ok(Line::End);
    }
    if bytes.len() > MAX_PROMPT_BYTES && !bytes.ends_with(b"\n") {
        let limit = MAX_PROMPT_BYTES >> 20;
        return Err(io::Error::other(format!("a line is longer than {limit} MiB")));
    }
    let Ok(text) = String::from_utf8(bytes) else { return Ok(not_utf8()) };
    Ok(Line::Text(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
}

pub(super) struct Editor {
    editor: DefaultEditor,
    /// `None` once the file has failed.
    history: Option<PathBuf>,
    /// It masks keys before a line is remembered.
    host: Host,
}

impl Editor {
    fn open(host: &Host) -> rustyline::Result<Self> {
        // The process's standard output is standard error, which may have been sent elsewhere.
        let behavior =
            if io::stderr().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder().max_history_size(HISTORY_ENTRIES)?;
        let config = config.history_ignore_space(true).behavior(behavior).build();
        let mut editor = Self {
            editor: DefaultEditor::with_config(config)?,
            history: Some(host.chat_history_file()),
            host: host.clone(),
        };
        editor.with_history(|editor, path| {
            // Left to create the file, the editor would change the whole process's umask.
            path.parent().map_or(Ok(()), home::create_private_dir)?;
            let mut options = std::fs::File::options();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            options.create(true).append(true).open(path)?;
            editor.load_history(path)
        });
        Ok(editor)
    }

    fn read(&mut self, draft: &str) -> rustyline::Result<Line> {
        let text = match self.editor.readline_with_initial("> ", (draft, "")) {
            Ok(text) => text,
            Err(ReadlineError::Eof) => return Ok(Line::End),
            Err(ReadlineError::Interrupted) => {
                terminal::note("[Ctrl-D or /exit ends the chat]");
                return Ok(Line::Text(String::new()));
            }
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                return Ok(not_utf8());
            }
            Err(error) => return Err(error),
        };
        if text.len() <= MAX_REMEMBERED
            && self.editor.add_history_entry(self.host.mask_secrets(&text))?
        {
            self.with_history(|editor, path| editor.append_history(path));
        }
        Ok(Line::Text(text))
    }

    fn with_history(
        &mut self,
        work: impl FnOnce(&mut DefaultEditor, &PathBuf) -> rustyline::Result<()>,
    ) {
        let Some(path) = &self.history else { return };
        if let Err(error) = work(&mut self.editor, path) {
            let why = format_args!("the history is not saved in {}: {error}", path.display());
            terminal::report("warning", why);
            self.history = None;
        }
    }
}
