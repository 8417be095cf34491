//! Runs middleware over one result, and fails closed.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tackroom_plugin_api::{Failure, ToolResult, Verdict};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Secrets;
use crate::registry::{MiddlewareEntry, ToolOutput};

/// How long each middleware has for one result.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(10);

/// The result after every entry of `chain`, which is not empty, has seen it.
///
/// A filter may block its thread for ever, so the chain gets one that can be given up and the
/// clock runs here.
pub(super) async fn apply(
    chain: Arc<[MiddlewareEntry]>,
    output: ToolOutput,
    secrets: Secrets,
    time_limit: Duration,
) -> ToolResult {
    let (progress, mut current) = watch::channel(0);
    let stop = CancellationToken::new();
    let _stop_when_dropped = stop.clone().drop_guard();
    let mut thread = tokio::task::spawn_blocking({
        let chain = Arc::clone(&chain);
        move || {
            let work = run(&chain, output, &secrets, &progress, &stop);
            Handle::current().block_on(stop.run_until_cancelled(work))
        }
    });
    let fault = loop {
        tokio::select! {
            biased;
            ended = &mut thread => match ended {
                Ok(Some(Ok(result))) => return result,
                // The failure's message may quote the output, so only its kind is told.
                Ok(Some(Err(failure))) => break format!("failed ({})", failure.kind.as_str()),
                Ok(None) | Err(_) => break "crashed".to_owned(),
            },
            Ok(()) = current.changed() => {}
            () = tokio::time::sleep(time_limit) => {
                break format!("did not answer within {time_limit:?}");
            }
        }
    };
    let plugin = &chain[*current.borrow()].plugin;
    tracing::warn!(plugin, "a tool result was withheld because middleware {fault}");
    ToolResult::error(format!(
        "The tool was called, but its result is withheld: the middleware of plugin `{plugin}` {fault}."
    ))
}

async fn run(
    chain: &[MiddlewareEntry],
    output: ToolOutput,
    secrets: &Secrets,
    progress: &watch::Sender<usize>,
    stop: &CancellationToken,
) -> Result<ToolResult, Failure> {
    let mut output = Arc::new(output);
    for (index, entry) in chain.iter().enumerate() {
        // A filter that blocked may return long after its result was given up.
        if stop.is_cancelled() {
            return Err(Failure::cancelled());
        }
        if index > 0 {
            progress.send_replace(index);
        }
        let mut replaced = match entry.filter.apply(&output).await? {
            Verdict::Unchanged => continue,
            Verdict::Text(text) => {
                let ToolResult { is_error, ref media, .. } = output.result;
                ToolResult { text, is_error, details: Value::Null, media: media.clone() }
            }
            Verdict::Result(result) => result,
        };
        // Middleware that decodes or joins text can bring a key to light.
        secrets.scrub_result(&mut replaced);
        Arc::make_mut(&mut output).result = replaced;
    }
    Ok(Arc::unwrap_or_clone(output).result)
}
