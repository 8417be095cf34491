//! Runs middleware over one result, and fails closed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tackroom_plugin_api::{Failure, ToolResult, Verdict};

use super::chain::{self, Broken, Chain};
use super::shorten;
use crate::secrets::Secrets;
use crate::types::registry::{MiddlewareEntry, Registry, ToolOutput};

/// What a tool's result passes before anybody sees it: the masking of keys, and one runtime's middleware.
pub(crate) struct ResultFilter {
    entries: Vec<MiddlewareEntry>,
    secrets: Secrets,
    pub(super) time_limit: Duration,
}

impl ResultFilter {
    pub(crate) fn new(
        registry: &Registry,
        runtime: &str,
        secrets: Secrets,
        time_limit: Duration,
    ) -> Self {
        let entries = registry.middleware.iter().filter(|entry| entry.targets(runtime));
        Self { entries: entries.cloned().collect(), secrets, time_limit }
    }

    /// The result after all middleware for `tool` has seen it. `describe` is called only if there
    /// is any, because it writes out the arguments.
    pub(super) async fn apply(
        &self,
        tool: &str,
        mut result: ToolResult,
        describe: impl FnOnce(ToolResult) -> ToolOutput,
    ) -> ToolResult {
        self.secrets.scrub_result(&mut result);
        let entries: Arc<[_]> = (self.entries.iter())
            .filter(|entry| entry.tools.as_ref().is_none_or(|names| names.is_match(tool)))
            .cloned()
            .collect();
        if entries.is_empty() {
            return result;
        }
        run(entries, describe(result), self.secrets.clone(), self.time_limit).await
    }

    /// Filters a result that no gateway has seen, and cuts it to size for this context window.
    pub(crate) async fn apply_for_model(&self, mut output: ToolOutput, window: u64) -> ToolResult {
        let (tool, result) = (output.tool.clone(), std::mem::take(&mut output.result));
        let mut result = self.apply(&tool, result, |result| ToolOutput { result, ..output }).await;
        shorten::shorten(&mut result, shorten::limit(window));
        result
    }
}

/// The result after every one of `entries` has seen it.
async fn run(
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
