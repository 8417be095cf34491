//! One model call that a plugin asks for beside a turn.
//!
//! It is an attempt like any other, so it works on every harness and follows the same rules for
//! keys, prices and failures. It has no tools, and a journal that stores nothing.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tackroom_plugin_api::{
    CancellationToken, CompletionRequest, Failure, FailureKind, History, HistoryQuery, Reset,
    Sampling, SideCompletion, TurnError, async_trait,
};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::context::TurnContext;
use super::journal::{AttemptStart, Journal, Sink, ThreadUse};
use super::prepare::AttemptInputs;
use super::resolve::TurnInputs;
use super::setup::Route;
use crate::tools::mcp::McpTools;
use crate::types::registry::{HarnessEntry, Registry};
use crate::types::{
    AttemptEnd, Entry, Error, ErrorCode, ModelUsage, PricedUsage, SessionKey, Task, TurnEvent,
    TurnRequest,
};

/// How many side completions of one turn run at once. Each may start an agent's program.
const MAX_CONCURRENT: usize = 8;

/// The side completions of one turn.
pub(crate) struct SideCompletions {
    slots: Semaphore,
    running: TaskTracker,
    /// Stops those that have been started so far.
    stop: Mutex<CancellationToken>,
}

impl Default for SideCompletions {
    fn default() -> Self {
        Self {
            slots: Semaphore::new(MAX_CONCURRENT),
            running: TaskTracker::new(),
            stop: Mutex::default(),
        }
    }
}

impl SideCompletions {
    /// Stops those that still run, and waits until they have reported their usage and removed their
    /// threads. A plugin that blocks its thread may never withdraw its request.
    pub(super) async fn finish(&self) {
        if self.running.is_empty() {
            return;
        }
        std::mem::take(&mut *self.stop.lock()).cancel();
        self.running.close();
        self.running.wait().await;
    }
}

impl TurnContext {
    /// Starts a side completion, whose usage and notices go to `parent`. Dropping the future stops it.
    pub(super) fn side_completion(
        self: Arc<Self>,
        request: CompletionRequest,
        parent: Arc<dyn Sink>,
        deadline: Instant,
    ) -> impl Future<Output = Result<SideCompletion, Failure>> + Send + 'static {
        let withdrawn = self.side_completions.stop.lock().child_token();
        let (guard, running) =
            (withdrawn.clone().drop_guard(), self.side_completions.running.clone());
        let task = running.spawn(async move {
            let _slot = withdrawn.run_until_cancelled(self.side_completions.slots.acquire()).await;
            // A harness gets an empty folder, so that it reads no project's files.
            let folder = tempfile::TempDir::with_prefix("tackroom-")
                .map_err(|cause| Error::path("a workspace", std::env::temp_dir(), cause))?;
            let side = self.side_turn(request, folder.path(), deadline)?;
            let stop = async {
                let reason = match withdrawn
                    .run_until_cancelled(tokio::time::sleep_until(deadline))
                    .await
                {
                    Some(()) => {
                        Error::new(ErrorCode::ModelTimeout, "the side completion ran out of time")
                    }
                    None => Error::new(ErrorCode::Cancelled, "the side completion was withdrawn"),
                };
                side.control.stop(reason);
                std::future::pending().await
            };
            tokio::select! {
                biased;
                never = stop => never,
                completion = side.complete(parent) => completion,
            }
        });
        async move {
            let _guard = guard;
            task.await.map_err(Failure::harness)?.map_err(failure)
        }
    }

    fn side_turn(
        &self,
        asked: CompletionRequest,
        workspace: &Path,
        deadline: Instant,
    ) -> Result<Arc<Self>, Error> {
        if self.task == Task::SideCompletion {
            return Err(Error::usage(
                "a side completion cannot ask for another; name a model that another harness runs",
            ));
        }
        let request = TurnRequest {
            prompt: asked.prompt,
            model: asked.model,
            instructions: Some(asked.instructions),
            sampling: Sampling { max_tokens: asked.max_tokens, ..Sampling::default() },
            agent: Some(self.agent.id.clone()),
            timeout: Some(deadline.saturating_duration_since(Instant::now())),
            workspace: Some(workspace.to_owned()),
            ..TurnRequest::default()
        };
        if request.prompt.trim().is_empty() {
            return Err(Error::usage("the `prompt` of a side completion is empty"));
        }
        request.check_sizes()?;
        let session = SessionKey::generate();
        let inputs = TurnInputs {
            setup: Arc::clone(&self.setup),
            task: Task::SideCompletion,
            request,
            control: Arc::default(),
            run: format!("{}-{session}", self.run),
            session,
            started: Instant::now(),
        };
        let mut side = inputs.resolve(None)?;
        (side.agent.instructions, side.agent.thinking) = Default::default();
        Ok(Arc::new(side))
    }

    async fn complete(self: &Arc<Self>, parent: Arc<dyn Sink>) -> Result<SideCompletion, Error> {
        let models =
            self.control.unless_stopped(self.select(None, &mut Default::default())).await??;
        let route = self.control.unless_stopped(self.side_route(models.first)).await?;
        let (harness, side) = (route.harness()?, Arc::new(SideJournal::new(parent)));
        let inputs = AttemptInputs {
            journal: &(Arc::clone(&side) as _),
            mcp: &McpTools::default(),
            route: &route,
            harness,
            prompt: &self.request.prompt,
            context_bytes: 0,
            fallbacks: 0,
        };
        let finished = self.run_attempt(&inputs).await?;
        let Collected { text, usage, binding } = std::mem::take(&mut *side.collected.lock());
        self.forget(harness, binding).await;
        let classified = self.classify(&inputs, &finished);
        classified.verdict?;
        Ok(SideCompletion {
            text,
            model: route.model.reference.to_string(),
            usage: usage.map(|usage| usage.tokens),
            truncated: classified.end.truncated,
        })
    }

    /// The route without any tool, guard or middleware.
    async fn side_route(&self, mut route: Route) -> Route {
        route.restriction = Some("a side completion has no tools".to_owned());
        let Registry { harnesses, providers, .. } = Arc::unwrap_or_clone(route.registry);
        route.registry = Arc::new(Registry { harnesses, providers, ..Registry::default() });
        let load_limit = self.timeout / 2;
        self.setup.local_servers.complete(&mut route.model, load_limit).await;
        route
    }

    /// Has the harness remove whatever it keeps of the call.
    async fn forget(&self, HarnessEntry { plugin, harness, .. }: &HarnessEntry, binding: Value) {
        let reset = Reset { session: self.session.to_string(), binding, delete: true };
        let removed = tokio::time::timeout(self.setup.limits.reset, harness.reset(&reset)).await;
        if let Err(failure) = removed.map_err(Failure::harness).flatten() {
            tracing::warn!(target: "plugins", plugin, "it did not remove the thread of a side completion: {failure}");
        }
    }
}

/// The error as a plugin gets it. It keeps its kind if a model caused it.
fn failure(error: Error) -> Failure {
    let TurnError { code, message, retry_after_ms } = error.into();
    let kind: FailureKind = serde_json::from_value(code.into()).unwrap_or_default();
    Failure { kind, message, retry_after_ms }
}

/// Keeps the answer, and passes on what belongs to the turn that asked.
struct SideJournal {
    parent: Arc<dyn Sink>,
    collected: Mutex<Collected>,
}

#[derive(Default)]
struct Collected {
    text: String,
    usage: Option<PricedUsage>,
    binding: Value,
}

impl SideJournal {
    fn new(parent: Arc<dyn Sink>) -> Self {
        Self { parent, collected: Mutex::default() }
    }
}

impl Sink for SideJournal {
    fn append(&self, entry: Entry) {
        let mut collected = self.collected.lock();
        if let Some((text, separator)) = entry.reply_text() {
            collected.text += &separator.before(text);
        }
        match entry {
            Entry::BindingSaved { data, .. } => collected.binding = data,
            Entry::Usage(ModelUsage { usage, .. }) => {
                collected.usage = Some(usage.plus(collected.usage));
                self.parent.append(entry);
            }
            Entry::Notice { .. } => self.parent.append(entry),
            _ => {}
        }
    }

    fn stream(&self, _: TurnEvent) {}
}

#[async_trait]
impl Journal for SideJournal {
    async fn commit(self: Arc<Self>) -> Result<(), Error> {
        Ok(())
    }

    async fn start_attempt(
        self: Arc<Self>,
        _: &str,
        _: &HarnessEntry,
    ) -> Result<AttemptStart, Error> {
        Ok(AttemptStart::default())
    }

    fn end_attempt(&self, _: AttemptEnd, _: ThreadUse) {}

    async fn history(self: Arc<Self>, _: HistoryQuery, _: String) -> Result<History, Error> {
        Ok(History::default())
    }
}
