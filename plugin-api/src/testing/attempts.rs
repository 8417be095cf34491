//! Selecting a harness, and running an attempt on it.

use std::sync::Arc;

use super::recorder::{Recorded, Recorder};
use super::tools::caught;
use super::{Run, Task, TestHost};
use crate::{
    AgentHarness, Attempt, Binding, CancellationToken, Event, Failure, Message, ModelQuery,
    NativeTools, PromptContext, Reset, Role, Support, Turn,
};

impl TestHost {
    /// Fails if the harness does not get the attempt.
    pub(super) async fn perform(
        &self,
        task: Task,
        mut attempt: Attempt,
        cancel: CancellationToken,
    ) -> Result<Run, Failure> {
        let harness = self.prepare(task, &mut attempt, &cancel).await?;
        let stop = cancel.child_token();
        let recorder = Arc::new(Recorder::new(self, &attempt, &harness.info(), stop.clone()));
        self.running.lock().insert(attempt.run.clone(), Arc::downgrade(&recorder));
        let turn = Turn::new(recorder.clone(), stop);
        let work = match task {
            Task::Answer => harness.run_attempt(&attempt, &turn),
            Task::Compact => harness.compact(&attempt, &turn),
        };
        let outcome = turn.drive(work).await;
        self.running.lock().remove(&attempt.run);
        recorder.close_steering().await;
        let Recorded { run, messages, saved_binding } = recorder.finish(outcome);
        if attempt.is_side_completion {
            let binding = saved_binding.unwrap_or_default();
            let reset = Reset { session: attempt.session, binding, delete: true };
            let deleted = caught(harness.reset(&reset)).await;
            return Ok(Run { outcome: run.outcome.and_then(|it| deleted.map(|()| it)), ..run });
        }

        let mut session = self.session.lock();
        if task == Task::Answer {
            session.push(Message::new(Role::User, &attempt.prompt));
            messages.into_iter().for_each(|message| session.push(message));
        }
        for event in &run.events {
            if let Event::Compaction { summary: Some(summary), through } = event {
                session.summary = Some((summary.clone(), *through));
            }
        }
        if let Some(data) = saved_binding {
            session.binding =
                (!data.is_null()).then_some(Binding { data, cursor: session.last_id });
        }
        Ok(run)
    }

    /// Selects the harness, and fits the attempt to it and to the prompt hooks.
    async fn prepare(
        &self,
        task: Task,
        attempt: &mut Attempt,
        cancel: &CancellationToken,
    ) -> Result<&dyn AgentHarness, Failure> {
        let (support, harness) = self.select(attempt).await?;
        if let Support::Decline { reason } = support {
            return Err(Failure::harness(format_args!("the harness declines the model: {reason}")));
        }
        if attempt.is_side_completion {
            attempt.session = format!("side-{}", attempt.run);
            (attempt.tools, attempt.binding, attempt.history_cursor) = Default::default();
            (attempt.tool_policy.native_tools, attempt.tool_policy.guarded) = (false, false);
        }
        let (info, policy) = (harness.info(), &mut attempt.tool_policy);
        policy.native_tools &= !policy.guarded || info.asks_before_tools;
        if !policy.native_tools && info.native_tools == NativeTools::Always {
            return Err(Failure::harness(
                "the turn is restricted, and the harness cannot turn its own tools off",
            ));
        }
        match task {
            Task::Answer if attempt.is_side_completion || self.api.prompt_hooks.is_empty() => {}
            Task::Answer => {
                let asking = self.ask_prompt_hooks(self.prompt_event(attempt, &info.id));
                let added = cancel.run_until_cancelled(asking).await;
                let added = PromptContext::render(&added.ok_or_else(Failure::cancelled)??);
                attempt.prompt.insert_str(0, &added);
                attempt.context_bytes += added.len();
            }
            Task::Compact if info.can_compact => {}
            Task::Compact => {
                return Err(Failure::harness("the harness does not declare `can_compact`"));
            }
        }
        Ok(harness)
    }

    /// The highest priority wins, then the smallest id.
    pub(super) async fn select(
        &self,
        attempt: &Attempt,
    ) -> Result<(Support, &dyn AgentHarness), Failure> {
        let query = ModelQuery {
            provider: attempt.provider.clone(),
            model: attempt.model.clone(),
            endpoint: crate::Endpoint { headers: Default::default(), ..attempt.endpoint.clone() },
            has_api_key: attempt.api_key.is_some(),
            explicit: self.is_named,
        };
        let mut answers = Vec::new();
        for harness in &self.api.harnesses {
            answers.push((harness.supports(&query).await?, &**harness));
        }
        let best = answers.into_iter().max_by_key(|(support, harness)| {
            let priority = match support {
                Support::Claim { priority, .. } => Some(*priority),
                Support::Decline { .. } => None,
            };
            (priority, std::cmp::Reverse(harness.info().id))
        });
        best.ok_or_else(|| Failure::harness("the plugin registered no harness"))
    }
}
