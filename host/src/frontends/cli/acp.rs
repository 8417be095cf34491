//! `tackroom acp`.

use std::process::ExitCode;

use super::args::Globals;
use super::output::{Output, unwritable};
use super::run::AgentOptions;
use super::signals::{EXIT_LIMIT, ForcedExit, Interrupt, Interrupts};
use super::workers;
use crate::frontends::acp::{self, QUEUE_LIMITS};
use crate::{Error, ErrorCode};

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    agent: AgentOptions,
}

pub(super) async fn acp(
    options: Options,
    globals: &Globals,
    output: &Output,
) -> Result<ExitCode, Error> {
    // From here on, no plugin and no child process can read the editor's messages.
    let input = crate::system::platform::take_stdin().map_err(|error| {
        Error::new(ErrorCode::InputFailure, format_args!("cannot use standard input: {error}"))
    })?;
    let output = output.duplicate().map_err(|error| unwritable(&error))?;
    let exit = ForcedExit { least: Interrupt::Cancel, limit: EXIT_LIMIT, status: 0 };
    let mut interrupts = Interrupts::listen(Some(exit))?;
    // In a worker, a plugin that crashes costs one turn, and the editor keeps its other sessions.
    let builder = workers::configure(super::builder(globals), true)?;
    let host = builder.queue_limits(QUEUE_LIMITS).build()?;
    let served = acp::serve(&host, options.agent.request(), input, output, interrupts.next());
    super::with_host(&host, served).await.map(|()| ExitCode::SUCCESS)
}
