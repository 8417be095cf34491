//! `tackroom serve`.

use std::process::ExitCode;

use super::args::Globals;
use super::output::{Output, unwritable};
use super::signals::{EXIT_LIMIT, ForcedExit, Interrupt, Interrupts};
use super::{logging, workers};
use crate::ErrorCode;
use crate::frontends::http::{Options, Server, ServerToken};
use crate::system::home::Home;
use crate::{Error, Host};

/// The store has one writer, which more threads than this could not keep busier.
const MAX_THREADS: usize = 8;

/// Call it before any thread is started.
pub(super) fn serve(
    options: Options,
    globals: &Globals,
    output: &Output,
) -> Result<ExitCode, Error> {
    // SAFETY: this is the only thread so far.
    #[allow(unsafe_code)]
    let given = unsafe { crate::system::platform::take_variable(c"TACKROOM_TOKEN") };
    let _log = logging::start_json().map_err(|error| Error::new(ErrorCode::HostFailure, error))?;
    let home = Home::from_env().map_err(|error| Error::usage(error.to_string()))?;
    let token = ServerToken::obtain(given, &home)?;
    let host = workers::configure(super::builder(globals), true)?;
    let host = host.secret(token.expose()).queue_limits(options.queue_limits()).build()?;

    let threads = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, MAX_THREADS);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.map_err(|error| Error::new(ErrorCode::HostFailure, error))?;
    let served = runtime.block_on(async {
        let served = run(&host, options, token, output).await;
        host.shutdown().await;
        served
    });
    // A plugin may have kept one of the runtime's threads for ever.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

async fn run(
    host: &Host,
    options: Options,
    token: ServerToken,
    output: &Output,
) -> Result<(), Error> {
    let exit =
        ForcedExit { least: Interrupt::Cancel, limit: options.drain + EXIT_LIMIT, status: 0 };
    let mut interrupts = Interrupts::listen_without_hangup(Some(exit))?;
    #[cfg(unix)]
    reload_on_hangup(host.clone()).map_err(|error| Error::new(ErrorCode::HostFailure, error))?;
    let server = tokio::select! {
        server = Server::start(host.clone(), options, token) => server?,
        _ = interrupts.next() => return Ok(()),
    };
    if host.agent(None)?.model.is_none()
        && let Ok(status) = host.status(&Default::default()).await
        && let Some(note) = super::status::default_model_note(&status)
    {
        tracing::info!(target: "serve", "{note}");
    }
    let ready = format!("listening on http://{}\n", server.address());
    output.write(&ready).map_err(|error| unwritable(&error))?;
    interrupts.next().await;
    server.drain(interrupts.next()).await;
    Ok(())
}

#[cfg(unix)]
fn reload_on_hangup(host: Host) -> std::io::Result<()> {
    let mut hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            host.reload().await;
        }
    });
    Ok(())
}
