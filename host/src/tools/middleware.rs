//! Runs middleware over one result, and fails closed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tackroom_plugin_api::{Failure, ToolResult, Verdict};

use super::chain::{self, Broken, Chain};
use crate::secrets::Secrets;
use crate::types::registry::{MiddlewareEntry, ToolOutput};

/// The result after every one of `entries` has seen it.
pub(super) async fn apply(
    entries: Arc<[MiddlewareEntry]>,
    output: ToolOutput,
    secrets: Secrets,
    time_limit: Duration,
) -> ToolResult {
    let pass = Pass { entries: Arc::clone(&entries), next: 0, output: Arc::new(output), secrets };
    match chain::run(pass, time_limit).await {
        Ok(pass) => Arc::unwrap_or_clone(pass.output).result,
        Err(Broken { index, fault }) => {
            let plugin = &entries[index].plugin;
            tracing::warn!(plugin, "a tool result was withheld because middleware {fault}");
            ToolResult::error(format!(
                "The tool was called, but its result is withheld: the middleware of plugin `{plugin}` {fault}."
            ))
        }
    }
}

/// One result on its way through the middleware.
struct Pass {
    entries: Arc<[MiddlewareEntry]>,
    next: usize,
    output: Arc<ToolOutput>,
    secrets: Secrets,
}

impl Chain for Pass {
    type Answer = Verdict;

    fn current(&self) -> Option<usize> {
        (self.next < self.entries.len()).then_some(self.next)
    }

    fn ask(&self, index: usize) -> BoxFuture<'static, Result<Verdict, Failure>> {
        self.entries[index].filter.apply(&self.output)
    }

    fn accept(&mut self, verdict: Verdict) {
        self.next += 1;
        let mut replaced = match verdict {
            Verdict::Unchanged => return,
            Verdict::Text(text) => {
                let ToolResult { is_error, ref media, .. } = self.output.result;
                ToolResult { text, is_error, details: Value::Null, media: media.clone() }
            }
            Verdict::Result(result) => result,
        };
        // Middleware that decodes or joins text can bring a key to light.
        self.secrets.scrub_result(&mut replaced);
        Arc::make_mut(&mut self.output).result = replaced;
    }

    fn changes_nothing(verdict: &Verdict) -> bool {
        *verdict == Verdict::Unchanged
    }
}
