//! The `tackroom` command.

mod acp;
mod args;
mod asker;
mod audit;
mod backup;
mod chat;
mod check;
mod console;
mod doctor;
mod follow;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod install;
mod logging;
mod manual;
mod models;
mod moment;
mod new;
mod outcome;
mod output;
mod pack;
mod packages;
mod plugins;
mod progress;
mod quote;
mod reply;
mod run;
#[cfg(feature = "server")]
mod serve;
mod sessions;
mod signals;
mod status;
mod stdin;
mod steering;
mod store;
mod terminal;
mod tokens;
mod tools;
mod typeahead;
mod usage;
mod workers;

use std::process::ExitCode;

use crate::{Error, ErrorCode, Host, HostBuilder, script, worker};
use args::{Arguments, Command, Globals, HostCommand};
use output::Output;

/// The command line's definition, from which the manual's page on commands is made.
#[doc(hidden)]
pub fn definition() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

/// Runs the command with this process's arguments.
pub fn main() -> ExitCode {
    crate::system::platform::tune();
    // The host starts this program again for its child processes.
    match std::env::args_os().nth(1).as_ref().and_then(|first| first.to_str()) {
        Some(worker::ARGUMENT) => return workers::serve(),
        Some(crate::check::ARGUMENT) => return check::serve(),
        Some(script::ARGUMENT) => {
            crate::system::platform::name_process();
            script::serve();
        }
        _ => {}
    }
    let arguments = match args::parse() {
        Ok(arguments) => arguments,
        Err(error) => return args::report(&error),
    };
    if matches!(arguments.command, Command::Run(_)) {
        crate::system::platform::use_one_malloc_arena();
    }
    let output = match Output::take_stdout(arguments.globals.json) {
        Ok(output) => output,
        Err(error) => {
            terminal::report("error", format_args!("cannot use standard output: {error}"));
            return ExitCode::FAILURE;
        }
    };
    dispatch(arguments, &output).unwrap_or_else(|error| output.fail(error))
}

fn dispatch(Arguments { globals, command }: Arguments, output: &Output) -> Result<ExitCode, Error> {
    let config = globals.config.as_deref();
    match command {
        // These work whatever the configuration holds.
        Command::Completions { shell } => manual::completions(shell, output),
        Command::Man { folder } => manual::man(&folder),
        Command::Plugins(plugins::Command::New(options)) => new::new(&options, output),
        Command::Plugins(plugins::Command::Sdk { dir }) => new::sdk(&dir, output),
        Command::Plugins(plugins::Command::Keygen { file }) => pack::keygen(&file, output),
        Command::Plugins(plugins::Command::Pack(options)) => pack::pack(&options, output),
        Command::Plugins(plugins::Command::Check(options)) => {
            block_on(|| check::check(&options, config, output))
        }
        Command::Store(command) => block_on(async || {
            let host = builder(&globals).config_text("{}").build()?;
            with_host(&host, store::store(&host, command, output)).await
        }),

        // Each of these has its own way to report a host that cannot be opened.
        #[cfg(feature = "server")]
        Command::Serve(options) => serve::serve(options, &globals, output),
        Command::Acp(options) => block_on(|| acp::acp(options, &globals, output)),
        Command::Doctor(options) => block_on(|| doctor::doctor(options, &globals, output)),
        Command::Run(options) => block_on(async || {
            Ok(match open(&globals) {
                Ok(host) => with_host(&host, run::run(&host, options, config, output)).await,
                Err(error) => run::refuse(&options, error, output),
            })
        }),

        Command::Plugins(plugins::Command::WithHost(command)) => block_on(async || {
            let host = open(&globals)?;
            with_host(&host, plugins::plugins(&host, command, output)).await
        }),
        Command::WithHost(command) => block_on(async || {
            let host = match open(&globals) {
                // A server goes on under its earlier configuration, and must stay manageable.
                Err(error)
                    if error.code() == ErrorCode::InvalidConfig
                        && command.needs_only_the_store() =>
                {
                    open_store_only(&globals, &error)?
                }
                opened => opened?,
            };
            with_host(&host, dispatch_on(&host, command, output)).await
        }),
    }
}

async fn dispatch_on(
    host: &Host,
    command: HostCommand,
    output: &Output,
) -> Result<ExitCode, Error> {
    match command {
        HostCommand::Chat(options) => chat::chat(host, options, output).await,
        HostCommand::Status(options) => status::status(host, options, output).await,
        HostCommand::Models(options) => models::models(host, options, output).await,
        HostCommand::Sessions(command) => sessions::sessions(host, command, output).await,
        HostCommand::Tools(command) => tools::tools(host, command, output).await,
        HostCommand::Tokens(command) => tokens::tokens(host, command, output).await,
        HostCommand::Usage(options) => usage::usage(host, options, output).await,
        HostCommand::Backup(command) => backup::run(host, command, output),
        HostCommand::Audit(options) => audit::audit(host, options, output).await,
    }
}

/// Starts the log and a runtime, and runs a command on them. A command's future is large, so it is
/// made here, where the other commands do not pay for its place on the stack.
#[inline(never)]
fn block_on(command: impl AsyncFnOnce() -> Result<ExitCode, Error>) -> Result<ExitCode, Error> {
    logging::start();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.map_err(|error| Error::new(ErrorCode::HostFailure, error))?;
    let ended = runtime.block_on(command());
    // A plugin may have blocked one of the runtime's threads for ever.
    runtime.shutdown_background();
    ended
}

/// Prints the configuration's warnings, runs a command, and shuts the host down.
async fn with_host<T>(host: &Host, command: impl Future<Output = T>) -> T {
    host.config_warnings().iter().for_each(|warning| terminal::report("warning", warning));
    let ended = command.await;
    host.shutdown().await;
    ended
}

fn open(globals: &Globals) -> Result<Host, Error> {
    workers::configure(builder(globals), false)?.build()
}

/// A host on the right store, under a configuration that is `invalid`.
fn open_store_only(globals: &Globals, invalid: &Error) -> Result<Host, Error> {
    let host = builder(globals).store_config_only().build().map_err(|error| match error.code() {
        ErrorCode::InvalidConfig => invalid.reworded(format_args!(
            "{invalid}\nNothing was done, because this leaves it unknown whether `store.url` names \
             a database. Correct the file, or give --config a file that has only the `store` section."
        )),
        _ => error,
    })?;
    let warning = format_args!("going on without the configuration, apart from `store`: {invalid}");
    terminal::report("warning", warning);
    Ok(host)
}

fn builder(globals: &Globals) -> HostBuilder {
    let mut builder =
        globals.plugin_dir.iter().fold(Host::builder(), |builder, dir| builder.plugin_dir(dir));
    if let Some(file) = &globals.config {
        builder = builder.config_file(file);
    }
    builder
}

/// Names the plugins that were refused, which may be why something else goes wrong.
fn warn_of_refusals(host: &Host) {
    host.refused_plugins().iter().for_each(|refusal| terminal::report("warning", refusal));
}
