//! Step 4: one attempt on its harness.

use std::sync::Arc;

use tackroom_plugin_api::{Attempt, Failure, FailureKind, NativeTools, Outcome, Turn};
use tokio_util::task::AbortOnDropHandle;

use super::context::TurnContext;
use super::prepare::AttemptInputs;
use super::recorder::Recorded;
use super::services::Services;
use crate::types::{Error, Task};

/// An attempt that is over, before it has been judged.
pub(super) struct Finished {
    pub services: Arc<Services>,
    pub outcome: Result<Outcome, Failure>,
    pub harness_ran: HarnessRun,
    /// Why the turn was stopped, if that happened before the harness had finished.
    pub stopped: Option<Error>,
    pub recorded: Recorded,
    /// Why a file could not be saved, if one could not.
    pub delivery_failure: Option<Error>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum HarnessRun {
    NotCalled,
    Returned,
    /// It was stopped and did not wind down in time.
    Abandoned,
}

impl TurnContext {
    pub(super) async fn run_attempt(
        self: &Arc<Self>,
        inputs: &AttemptInputs<'_>,
    ) -> Result<Finished, Error> {
        let (attempt, services) = self.prepare(inputs).await?;

        let (harness_ran, outcome) = match inputs.route.model.require_variables() {
            Err(unset) => (HarnessRun::NotCalled, Err(Failure::new(FailureKind::Auth, unset))),
            Ok(()) if services.over.is_cancelled() => {
                (HarnessRun::NotCalled, Err(Failure::cancelled()))
            }
            Ok(()) => {
                self.control.steering.open(&services);
                self.call_harness(attempt, &services).await
            }
        };
        // A deadline that passes from here on comes too late to spoil the answer.
        let stopped = self.control.stop_reason();
        self.control.steering.close(self.setup.limits.cancel).await;

        let outcome = services.fault().map_or(outcome, Err);
        let recorded = services.close(outcome.is_ok() && stopped.is_none());
        services.inputs.gateway.workspace().end_commands(recorded.ran_native_tool).await;
        self.side_completions.finish().await;
        let delivery_failure = services.delivery.finish().await.err();
        let info = &inputs.harness.info;
        let may_keep_a_process = info.native_tools != NativeTools::None || services.saved_binding();
        let is_needed = may_keep_a_process || inputs.journal.needs_workspace();
        if self.has_own_workspace && !info.ignores_workspace && !is_needed {
            // This succeeds only if the folder is empty, and then nothing needed it.
            let _ = std::fs::remove_dir(&self.workspace);
        }
        Ok(Finished { services, outcome, harness_ran, stopped, recorded, delivery_failure })
    }

    /// Runs the harness in a task of its own, so that the turn ends on time even if that blocks.
    async fn call_harness(
        &self,
        attempt: Attempt,
        services: &Arc<Services>,
    ) -> (HarnessRun, Result<Outcome, Failure>) {
        let turn = Turn::new(Arc::clone(services) as _, services.over.clone());
        let (harness, task) = (Arc::clone(&services.inputs.harness.harness), self.task);
        let running = AbortOnDropHandle::new(tokio::spawn(async move {
            let work = match task {
                Task::Answer | Task::SideCompletion => harness.run_attempt(&attempt, &turn),
                Task::Compact => harness.compact(&attempt, &turn),
            };
            turn.drive(work).await
        }));
        let grace_has_passed = async {
            services.over.cancelled().await;
            tokio::time::sleep(self.setup.limits.cancel).await;
        };
        tokio::select! {
            ended = running => (HarnessRun::Returned, ended.map_err(Failure::harness).flatten()),
            () = grace_has_passed => (HarnessRun::Abandoned, Err(Failure::cancelled())),
        }
    }
}
