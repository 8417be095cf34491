//! The last step: `agent_end` hooks, which run in the background.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tackroom_plugin_api::{AgentEnd, CancellationToken, Message, TurnHandle};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::context::TurnContext;
use super::journal::Sink;
use crate::secrets::Secrets;
use crate::types::registry::HookEntry;
use crate::types::{Entry, Error, ModelUsage, TurnEvent, TurnResult};

/// The `agent_end` hooks that are running in a host.
#[derive(Default)]
pub(crate) struct EndHooks {
    running: TaskTracker,
    give_up: CancellationToken,
}

impl EndHooks {
    /// Tells the hooks of a turn that has ended with `result`, after storing `messages`.
    /// `record_usage` gets what their side completions have spent.
    pub(crate) fn fire<F: Future<Output = Result<(), Error>> + Send>(
        &self,
        hooks: &[HookEntry<AgentEnd, ()>],
        secrets: Secrets,
        turn: &Arc<TurnContext>,
        result: TurnResult,
        messages: Vec<Message>,
        record_usage: impl FnOnce(Vec<ModelUsage>) -> F + Send + 'static,
    ) {
        let (model, sink) = (result.model.unwrap_or_default(), Arc::new(AfterTurn::default()));
        let deadline = Instant::now() + turn.setup.limits.hook;
        let handle = turn.handle(Arc::clone(&sink) as _, &model, secrets).until(deadline);
        let end = AgentEnd {
            session: turn.session.to_string(),
            run: result.run,
            agent: turn.agent.id.clone(),
            model,
            harness: result.harness.unwrap_or_default(),
            status: result.status,
            error: result.error,
            text: result.text,
            messages,
            usage: result.usage,
            started_ms: turn.started_ms,
            duration_ms: turn.started.elapsed().as_millis() as u64,
            turn: TurnHandle::new(Arc::new(handle)),
        };
        let calls = join_all(hooks.iter().cloned().map(|HookEntry { plugin, hook }| {
            let call = tokio::time::timeout_at(deadline, hook(&end));
            let call = self.give_up.clone().run_until_cancelled_owned(call);
            async move {
                // Holding the hook keeps a plugin that has been replaced running until the call ends.
                let _hook = hook;
                match call.await {
                    Some(Ok(Ok(()))) => {}
                    Some(Ok(Err(failure))) => {
                        tracing::warn!(target: "plugins", %plugin, "its agent_end hook failed: {failure}");
                    }
                    _ => tracing::warn!(target: "plugins", %plugin, "its agent_end hook did not finish in time"),
                }
            }
        }));
        let turn = Arc::clone(turn);
        self.running.spawn(async move {
            calls.await;
            turn.side_completions.finish().await;
            let spent = std::mem::take(&mut *sink.usage.lock());
            if !spent.is_empty()
                && let Err(error) = record_usage(spent).await
            {
                tracing::warn!(target: "sessions", "the usage of agent_end hooks is lost: {error}");
            }
        });
    }

    /// Waits for the hooks that are running, and gives up on them after `limit`.
    pub(crate) async fn finish(&self, limit: Duration) {
        self.running.close();
        if tokio::time::timeout(limit, self.running.wait()).await.is_err() {
            self.give_up.cancel();
            self.running.wait().await;
        }
    }
}

/// Stands in for the journal of a turn that has ended.
#[derive(Default)]
struct AfterTurn {
    usage: Mutex<Vec<ModelUsage>>,
}

impl Sink for AfterTurn {
    fn append(&self, entry: Entry) {
        match entry {
            Entry::Usage(more) => self.usage.lock().push(more),
            Entry::Notice { text } => tracing::warn!(target: "plugins", "{text}"),
            _ => {}
        }
    }

    fn stream(&self, _: TurnEvent) {}
}
