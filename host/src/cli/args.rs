//! The command line.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use serde_json::json;

use super::{models, plugins, run, sessions, status};

/// A host for agent harnesses that ship as native libraries.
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
  TACKROOM_HOME  Holds tackroom.json, plugins/ and the sessions [default: ~/.tackroom]
  TACKROOM_LOG   Filters the log on standard error, such as `debug` or `agents/harness=debug`

Exit status: 0 success, 1 failure, 2 bad usage or configuration, 130 cancelled";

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

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run one turn and print the reply
    Run(run::Options),
    /// Show which harness a turn would get, and why
    Status(status::Options),
    /// List providers and models with their auth state and harness
    Models(models::Options),
    /// Look at stored sessions
    #[command(subcommand)]
    Sessions(sessions::Command),
    /// Look at plugins
    #[command(subcommand)]
    Plugins(plugins::Command),
}

/// Prints help, the version or a usage error. With `--json`, a usage error is JSON too.
pub(super) fn report(error: &clap::Error) -> ExitCode {
    let mut options = std::env::args_os().take_while(|argument| argument != "--");
    if error.use_stderr() && options.any(|argument| argument == "--json") {
        let text = error.to_string();
        let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        println!("{}", json!({ "error": { "code": "invalid_request", "message": message } }));
    }
    // There is nowhere to report a failure to print.
    let _ = error.print();
    ExitCode::from(error.exit_code() as u8)
}
