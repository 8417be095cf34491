//! Code mode: runs a model's JavaScript on a thread of its own, and its tool calls here.

mod engine;
mod interrupt;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt as _, StreamExt as _};
use serde_json::json;
use tackroom_plugin_api::{ToolCall, ToolResult};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Catalogue;
use engine::{Engine, Note};

/// What one script may use.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// Without the time in which it only waits for calls.
    pub(super) time: Duration,
    pub(super) memory: usize,
    pub(super) calls: usize,
    /// The bytes of all its calls' arguments.
    pub(super) arguments: usize,
    /// The bytes that it logs and returns.
    pub(super) output: usize,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self {
        time: Duration::from_secs(10),
        memory: 64 << 20,
        calls: 256,
        arguments: 32 << 20,
        output: 1 << 20,
    };
}

/// A model's code, with what it can search.
pub(crate) struct Script {
    pub(crate) code: String,
    pub(crate) catalogue: Arc<Catalogue>,
    /// How many tools a search finds by default.
    pub(crate) hits: usize,
    pub(crate) limits: Limits,
}

impl Script {
    /// Runs it to its end, with `call` for each of its tool calls. Dropping the future stops both.
    pub(crate) async fn run(
        self,
        call: impl FnMut(ToolCall) -> BoxFuture<'static, ToolResult>,
    ) -> ToolResult {
        let mut lines = Vec::new();
        let ended = self.supervise(call, &mut lines).await;
        let is_error = ended.is_err();
        lines.extend(ended.err());
        if lines.is_empty() {
            lines.push("The script returned and logged nothing.".to_owned());
        }
        ToolResult { is_error, ..ToolResult::text(lines.join("\n")) }
    }

    /// The clock runs here, since the engine looks up from its work only now and then.
    async fn supervise(
        self,
        mut call: impl FnMut(ToolCall) -> BoxFuture<'static, ToolResult>,
        lines: &mut Vec<String>,
    ) -> Result<(), String> {
        let limits = self.limits;
        let stop = CancellationToken::new();
        let _stop_when_dropped = stop.clone().drop_guard();
        let Engine { mut notes, results } = Engine::start(self, stop)
            .map_err(|error| format!("The script could not be started: {error}"))?;

        let mut running = FuturesUnordered::new();
        let (mut calls, mut arguments, mut output) = (0, 0, 0);
        let (mut left, mut busy_since) = (limits.time, Some(Instant::now()));
        // Results that the engine has not finished with. While there are any, it is not waiting.
        let mut unsettled = 1;
        loop {
            let deadline = busy_since.unwrap_or_else(Instant::now) + left;
            let note = tokio::select! {
                biased;
                () = tokio::time::sleep_until(deadline), if busy_since.is_some() => {
                    return Err(stopped(format_args!("the time limit of {:?}", limits.time)));
                }
                Some((number, result)) = running.next() => {
                    let ToolResult { text, is_error, details, .. } = result;
                    let result = json!({ "text": text, "isError": is_error, "details": details });
                    // An engine that has ended says why in its notes.
                    let _ = results.send((number, result.to_string()));
                    unsettled += 1;
                    busy_since.get_or_insert_with(Instant::now);
                    continue;
                }
                note = notes.recv() => note.ok_or("The script's engine failed.")?,
            };
            match note {
                Note::Line(line) => {
                    output += line.len() + 1;
                    if output > limits.output {
                        let limit = limits.output >> 10;
                        return Err(stopped(format_args!("the limit of {limit} KiB of output")));
                    }
                    lines.push(line);
                }
                Note::Call { number, id, args } => {
                    (calls, arguments) = (calls + 1, arguments + id.len() + args.len());
                    if calls > limits.calls {
                        return Err(stopped(format_args!("the limit of {} calls", limits.calls)));
                    }
                    if arguments > limits.arguments {
                        let limit = limits.arguments >> 20;
                        return Err(stopped(format_args!("the limit of {limit} MiB of arguments")));
                    }
                    // The gateway tells the model what is wrong with arguments that stay text.
                    let args = serde_json::from_str(&args).unwrap_or_else(|_| args.into());
                    running.push(call(ToolCall::new(id, args)).map(move |it| (number, it)));
                }
                Note::Idle => {
                    unsettled -= 1;
                    if unsettled == 0 && running.is_empty() {
                        return Err("The script waits for a promise that nothing settles.".into());
                    }
                    if let Some(since) = busy_since.take_if(|_| unsettled == 0) {
                        left = left.saturating_sub(since.elapsed());
                    }
                }
                Note::Ended(ended) => return ended,
            }
        }
    }
}

fn stopped(limit: std::fmt::Arguments<'_>) -> String {
    format!("The script was stopped at {limit}. Calls that had finished keep their effects.")
}
