//! The command line.

use std::io::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory as _, FromArgMatches as _, Parser, Subcommand};
use serde_json::json;

use super::{
    acp, audit, chat, doctor, models, plugins, run, sessions, status, store, terminal, tokens,
    tools, usage,
};
use crate::types::json;

/// Runs any AI agent with one set of tools, rules and sessions.
#[derive(Parser)]
#[command(name = "tackroom", version, after_help = ENVIRONMENT)]
pub(super) struct Arguments {
    #[command(flatten)]
    pub(super) globals: Globals,
    #[command(subcommand)]
    pub(super) command: Command,
}

const ENVIRONMENT: &str = "\
Environment:
  TACKROOM_ISOLATION  Where installed plugins run unless configured: `worker` or `in-process`
  TACKROOM_HOME       Holds tackroom.json, plugins/ and the sessions [default: ~/.tackroom]
  TACKROOM_LOG        Filters the log on standard error, such as `debug` or `abi=trace`
  TACKROOM_TOKEN      The admin token of `serve` [default: generated into a file]

Exit status: 0 success, 1 failure, 2 bad usage or configuration,
             3 an action was denied because nobody could be asked, 130 cancelled";

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(super) struct Globals {
    /// Read this configuration in place of tackroom.json
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Also load the plugins in this folder; may be repeated
    #[arg(long, global = true, value_name = "DIR")]
    pub(super) plugin_dir: Vec<PathBuf>,
    /// Print the result, or the failure, as JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

// `display_order` interleaves the commands of the two enums in `--help`.
#[derive(Subcommand)]
pub(super) enum Command {
    /// Run one turn and print the reply
    #[command(display_order = 1)]
    Run(run::Options),
    #[command(flatten)]
    WithHost(HostCommand),
    /// Serve turns over HTTP, and take up new plugins and settings while running
    #[cfg(feature = "server")]
    #[command(display_order = 3)]
    Serve(crate::frontends::http::Options),
    /// Be an editor's agent, over the Agent Client Protocol on standard input and output
    #[command(display_order = 3)]
    Acp(acp::Options),
    /// Install, update, check, create or publish plugins
    #[command(subcommand, display_order = 7)]
    Plugins(plugins::Command),
    /// Move the store to PostgreSQL
    #[command(subcommand, display_order = 14)]
    Store(store::Command),
    /// Find what would make a turn fail or surprise you
    #[command(display_order = 20)]
    Doctor(doctor::Options),
    /// Print a shell's completion script
    #[command(display_order = 21)]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(display_order = 22)]
    Man {
        /// Where the pages go
        folder: PathBuf,
    },
}

// The commands that are given an open host, and simply fail if none can be opened. Clap would show
// a doc comment here as the help of the whole program.
#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum HostCommand {
    /// Talk to an agent, turn by turn
    #[command(display_order = 2)]
    Chat(chat::Options),
    /// Show which harness a turn would get, and why
    #[command(display_order = 4)]
    Status(status::Options),
    /// List providers and models with their auth state and harness
    #[command(display_order = 5)]
    Models(models::Options),
    /// Look at, search, export, reset, delete or prune stored sessions
    #[command(subcommand, display_order = 6)]
    Sessions(sessions::Command),
    /// Look at the tools that a model gets
    #[command(subcommand, display_order = 8)]
    Tools(tools::Command),
    /// Create, list, change or revoke the named tokens that `serve` accepts
    #[command(subcommand, display_order = 9)]
    Tokens(tokens::Command),
    /// Report tokens and cost for a period
    #[command(display_order = 10)]
    Usage(usage::Options),
    /// List approvals, denials, deletes, token changes, plugin changes and failed logins
    #[command(display_order = 11)]
    Audit(audit::Options),
    #[command(flatten)]
    Backup(super::backup::Command),
}

impl HostCommand {
    pub(super) fn needs_only_the_store(&self) -> bool {
        matches!(
            self,
            Self::Tokens(_)
                | Self::Usage(_)
                | Self::Audit(_)
                | Self::Backup(_)
                | Self::Sessions(sessions::Command::Backup(_))
        )
    }
}

/// Reads this process's arguments.
///
/// A message may begin with `-` if it cannot be a mistyped option, as with a list item or a diff.
/// That lenient parse is tried second, because it would lose clap's suggestions for mistyped
/// options.
pub(super) fn parse() -> Result<Arguments, clap::Error> {
    Arguments::try_parse().or_else(|error| {
        let lenient = Arguments::command().mut_subcommand("run", |run| {
            run.mut_arg("message", |message| message.allow_hyphen_values(true))
        });
        let arguments = lenient.try_get_matches().and_then(|all| Arguments::from_arg_matches(&all));
        let is_message = |arguments: &Arguments| {
            matches!(&arguments.command, Command::Run(run) if !could_be_option(&run.message))
        };
        arguments.ok().filter(is_message).ok_or(error)
    })
}

fn could_be_option(text: &str) -> bool {
    let name = text.split('=').next().unwrap_or_default().trim_start_matches('-');
    name.starts_with(char::is_alphabetic) && !name.contains(char::is_whitespace)
}

/// Prints help, the version or a usage error. With `--json` or `--events`, a usage error is also
/// printed as JSON.
pub(super) fn report(error: &clap::Error) -> ExitCode {
    let given = |option: &str| {
        std::env::args_os().take_while(|argument| argument != "--").any(|given| given == option)
    };
    let text = without_passwords(error.to_string());
    if error.use_stderr() && (given("--json") || given("--events")) {
        let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let error =
            json!({ "code": "invalid_request", "message": terminal::one_line(message, 400) });
        let failure = if given("--events") {
            json!({ "type": "result", "status": "failed", "error": error })
        } else {
            json!({ "error": error })
        };
        // Standard error has the same message.
        let _ = writeln!(std::io::stdout(), "{}", json::escape_controls(&failure.to_string()));
    }
    // A usage error quotes the bad argument, which may hold control characters.
    let has_controls =
        |argument: std::ffi::OsString| argument.to_string_lossy().contains(json::is_control);
    if error.use_stderr() && std::env::args_os().any(has_controls) {
        terminal::note(text.trim_end());
    } else if error.use_stderr() && text != error.to_string() {
        terminal::print(text.trim_end());
    } else {
        // There is nowhere to report a failure to print.
        let _ = error.print();
    }
    ExitCode::from(error.exit_code() as u8)
}

/// A usage error quotes the bad argument, which may be a database's URL or connection string. All
/// that follows the start of its credentials is hidden, because a malformed one has no clear end.
fn without_passwords(text: String) -> String {
    std::env::args_os().skip(1).fold(text, |text, argument| {
        let argument = argument.to_string_lossy();
        let login = argument.find(':').filter(|colon| argument[*colon..].contains('@'));
        let option = argument.find("password").filter(|at| argument[*at..].contains('='));
        match login.into_iter().chain(option).min() {
            Some(start) => text.replace(&argument[start..], "[REDACTED]"),
            None => text,
        }
    })
}
