//! An agent that editors drive over the Agent Client Protocol (ACP), version 1.
//!
//! [`frames`] reads the editor's messages, and [`agent`] hands each to its handler. Everything that
//! goes back passes through [`editor`]. A prompt becomes a turn, whose events [`turn`] shows.

mod agent;
mod calls;
mod diff;
mod editor;
mod error;
mod frames;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod messages;
mod models;
mod order;
mod permission;
mod plan;
mod prompt;
mod questions;
mod replay;
mod running;
mod session;
mod sessions;
mod text;
mod turn;

use std::io::{Read, Write};
use std::time::Duration;

use self::agent::Agent;
use self::editor::Editor;
use crate::{Error, ErrorCode, Host, QueueLimits, TurnRequest};

/// The limits of a host that serves an editor.
pub const QUEUE_LIMITS: QueueLimits =
    QueueLimits { running: 256, queued: 256, queued_per_session: 64 };

/// How long the requests that are under way at the end have to be answered. A cancelled turn needs
/// two seconds at most.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// Serves one editor until its input ends, it stops reading, or `stop` resolves. The turns that
/// still run are then cancelled. Each turn's request starts from `template`.
pub async fn serve(
    host: &Host,
    template: TurnRequest,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
    stop: impl Future,
) -> Result<(), Error> {
    host.agent(template.agent.as_deref())?;
    let no_thread = |error| Error::new(ErrorCode::HostFailure, error);
    let editor = Editor::start(output).map_err(no_thread)?;
    let (mut incoming, input_ended) = frames::start_reading(input).map_err(no_thread)?;
    let agent = Agent::new(host, template, editor.clone())?;
    let handle_all = async {
        while let Some(message) = incoming.recv().await {
            agent.handle(message).await;
        }
    };
    // An editor that reads nothing can keep its last messages from being handled.
    let is_stuck = async {
        input_ended.cancelled().await;
        tokio::time::sleep(SHUTDOWN_GRACE).await;
    };
    tokio::select! {
        () = handle_all => {}
        () = is_stuck => {}
        () = editor.gone() => {}
        _ = stop => {}
    }
    let finish = async {
        agent.finish().await;
        editor.flush().await;
    };
    if tokio::time::timeout(SHUTDOWN_GRACE, finish).await.is_err() {
        tracing::warn!(target: "acp", "the connection ends with requests unanswered");
    }
    Ok(())
}
