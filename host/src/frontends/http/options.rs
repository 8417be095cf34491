//! What the operator decides about a server.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use crate::QueueLimits;

const MAX_QUEUED_PER_SESSION: usize = 64;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Listen on HOST:PORT, or on loopback if only a port is given; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8737")]
    pub(super) listen: String,
    /// Where agents without a workspace of their own work [default: a folder for each session]
    #[arg(long, value_name = "DIR")]
    pub(super) workspace: Option<PathBuf>,
    /// Let clients of /api choose this folder, or one in it, as a workspace; may be repeated
    #[arg(long, value_name = "DIR")]
    pub(super) allow_workspace: Vec<PathBuf>,
    /// Let clients of /api approve all of a turn's actions in advance
    #[arg(long)]
    pub(super) allow_yes: bool,
    /// Let pages of this origin call the server with a token, or `*` for all; may be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = super::cors::parse_origin)]
    pub(super) allow_origin: Vec<http::HeaderValue>,
    /// The most turns that run at once
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(super) max_running: u32,
    /// The most turns that wait for their session or for a place among the running
    #[arg(long, value_name = "N", default_value_t = 1024)]
    pub(super) max_queued: u32,
    /// The most open connections; further ones wait to be accepted
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(super) max_connections: u32,
    /// The largest request body
    #[arg(long, value_name = "MIB", default_value_t = 16, value_parser = value_parser!(u32).range(1..=128))]
    pub(super) max_body: u32,
    /// How long a client may idle, take to send a body, or leave output unread
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds::<1>)]
    pub(super) client_timeout: Duration,
    /// How long a session that the client did not name is kept, with its files and native threads
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = seconds::<1>)]
    pub(super) expire_after: Duration,
    /// How long the session of a stored response is kept, unless the client named the session
    #[arg(long, value_name = "SECONDS", default_value = "2592000", value_parser = seconds::<1>)]
    pub(super) keep_responses: Duration,
    /// How long a turn waits for the results of a client's own tools
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds::<1>)]
    pub(super) client_tool_timeout: Duration,
    /// How long turns may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds::<0>)]
    pub(crate) drain: Duration,
}

impl Options {
    pub(crate) fn queue_limits(&self) -> QueueLimits {
        let (running, queued) = (self.max_running as usize, self.max_queued as usize);
        QueueLimits { running, queued, queued_per_session: MAX_QUEUED_PER_SESSION }
    }
}

fn seconds<const LEAST: u32>(text: &str) -> Result<Duration, String> {
    let seconds = text.parse::<u32>().ok().filter(|seconds| *seconds >= LEAST);
    let seconds = seconds.ok_or_else(|| format!("expected a whole number, at least {LEAST}"))?;
    Ok(Duration::from_secs(seconds.into()))
}
