//! What a line of a chat means.

use crate::{Error, nearest};

const NAMES: [&str; 8] = ["status", "model", "models", "new", "reset", "compact", "help", "exit"];

pub(super) const HELP: &str = "\
/status            Show the session, the workspace, the model, the sandbox and the approval mode
/model [MODEL]     Show the model, or switch to provider/model; `default` undoes the choice
/models [TEXT]     List the models that can run, or those with TEXT in their id
/new               Start another session
/reset             Empty this session's history
/compact [ADVICE]  Have the harness shorten the context, keeping what ADVICE says
/help              Show this
/exit              End the chat, as Ctrl-D does
Text that you type during a turn steers it, and Ctrl-C cancels it.
Begin with // to send a message that begins with /.
";

#[derive(Debug, PartialEq, Eq)]
pub(in crate::frontends::cli) enum Command<'a> {
    Say(&'a str),
    Status,
    Model(&'a str),
    Models(&'a str),
    New,
    Reset,
    Compact(&'a str),
    Help,
    Exit,
}

/// Whether a line is anything but a message.
pub(in crate::frontends::cli) fn is_command(line: &str) -> bool {
    !matches!(parse(line), Ok(Command::Say(_)))
}

/// The text that a line sends, if it is a message.
pub(in crate::frontends::cli) fn message(line: &str) -> &str {
    if let Ok(Command::Say(text)) = parse(line) { text } else { line }
}

pub(in crate::frontends::cli) fn parse(line: &str) -> Result<Command<'_>, Error> {
    let Some(rest) = line.trim().strip_prefix('/') else { return Ok(Command::Say(line)) };
    let (name, argument) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let (name, argument) = (name.to_lowercase(), argument.trim());
    let command = match name.as_str() {
        _ if name.starts_with('/') => return Ok(Command::Say(rest)),
        // A path, or a pasted comment.
        _ if name.contains(['/', '*']) => return Ok(Command::Say(line)),
        "model" => return Ok(Command::Model(argument)),
        "models" => return Ok(Command::Models(argument)),
        "compact" => return Ok(Command::Compact(argument)),
        "status" => Command::Status,
        "new" => Command::New,
        "reset" => Command::Reset,
        "help" | "?" | "" => Command::Help,
        "exit" | "quit" => Command::Exit,
        _ => {
            let hint = nearest(&name, NAMES).filter(|(_, close)| *close);
            let hint =
                hint.map(|(name, _)| format!(" (did you mean /{name}?)")).unwrap_or_default();
            return Err(Error::usage(format!(
                "there is no command /{name}{hint}, and nothing was sent. /help lists the \
                 commands; begin with // to send the line as a message"
            )));
        }
    };
    if !argument.is_empty() {
        return Err(Error::usage(format!("/{name} takes nothing after it, so nothing was done")));
    }
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_escaped_lines_are_messages_and_slips_are_refused() {
        for (line, said) in [("/etc/hosts is odd", "/etc/hosts is odd"), ("//new", "/new")] {
            assert_eq!(parse(line).ok(), Some(Command::Say(said)));
        }
        assert_eq!(parse(" /MODEL\ta/B ").ok(), Some(Command::Model("a/B")));
        assert!(parse("/reset the counter").is_err());
        assert!(parse("/stauts").is_err_and(|error| error.to_string().contains("/status?")));
    }
}
