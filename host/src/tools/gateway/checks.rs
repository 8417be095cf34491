//! The guards that a call must pass.

use tackroom_plugin_api::bridge::CallFacts;
use tackroom_plugin_api::{NativeCall, ToolCall, ToolCheck};

use super::Gateway;
use crate::tools::approval::{Need, Reach};
use crate::tools::guards::{self, Passed};
use crate::tools::shorten::excerpt;
use crate::types::registry::GuardedCall;
use crate::types::{DenialReason, Rewrite};

/// Who would run a call.
#[derive(Clone, Copy)]
pub(super) enum Runner {
    Host,
    Harness { can_rewrite: bool },
}

/// A call that the guards have let through.
pub(super) struct Guarded {
    pub call: ToolCall,
    pub was_rewritten: bool,
    /// Why a person must approve it, if a guard says so.
    pub demand: Option<String>,
}

impl Gateway {
    /// Shows the guards a call of a harness's own tool, and gets any approval that they demand.
    pub async fn check_native(&self, NativeCall { call, can_rewrite }: NativeCall) -> ToolCheck {
        let checked = async {
            if call.name.is_empty() || call.args.is_null() {
                return Err(self.deny(
                    &call.name,
                    "its harness gave the guards no `name` or no `args`",
                    DenialReason::Guard,
                ));
            }
            let Guarded { call, was_rewritten, demand } =
                self.guard(call, Runner::Harness { can_rewrite }).await?;
            if let Some(demand) = demand.as_deref() {
                let request = self.approval_request(&call.name, &call.args, None, Some(demand));
                self.approver.approve(&request, Reach::Unlimited, Need::Demand(demand)).await?;
            }
            let (args, approved) = (was_rewritten.then_some(call.args), demand.is_some());
            Ok(ToolCheck { allowed: true, args, approved, reason: String::new() })
        };
        checked.await.unwrap_or_else(|reason| ToolCheck { reason, ..ToolCheck::default() })
    }

    /// Asks the guards. The error is for the model.
    pub(super) async fn guard(&self, call: ToolCall, runner: Runner) -> Result<Guarded, String> {
        if self.guards.is_empty() {
            return Ok(Guarded { call, was_rewritten: false, demand: None });
        }
        let ToolCall { id, name, args } = call;
        let described = GuardedCall {
            tool: name.clone(),
            runtime: self.runtime.clone(),
            session: self.session.clone(),
            agent: self.agent.clone(),
            run: self.run.clone(),
            call_id: id.clone(),
            turn: self.turn.clone(),
            ..GuardedCall::default()
        };
        let workspace = self.workspace.root().to_string_lossy().into_owned().into();
        let facts = match runner {
            Runner::Host => CallFacts { workspace, native: false, can_rewrite: true },
            Runner::Harness { can_rewrite } => CallFacts { workspace, native: true, can_rewrite },
        };
        let reviewed =
            guards::review(&self.guards, described, args, facts, &self.secrets, self.limits.guard);
        let Passed { args, rewritten_by: plugins, demands } =
            reviewed.await.map_err(|why| self.deny(&name, &why, DenialReason::Guard))?;
        let was_rewritten = !plugins.is_empty();
        if was_rewritten {
            let mut args = args.clone();
            self.secrets.scrub_json(&mut args);
            (self.record_rewrite)(Rewrite { id: id.clone(), name: name.clone(), plugins, args });
        }
        let demand = (!demands.is_empty()).then(|| demands.join("; "));
        Ok(Guarded { call: ToolCall { id, name, args }, was_rewritten, demand })
    }

    /// Denies a call whose new arguments do not fit its tool. The model did not write them, so only
    /// the log has the `problem`.
    pub(super) fn deny_rewritten(&self, tool: &str, problem: &str) -> String {
        let problem = excerpt(&self.secrets.scrub(problem), 500);
        tracing::warn!(target: "tools", tool, "a guard wrote arguments that do not fit: {problem}");
        self.deny(
            tool,
            "a guard replaced its arguments with ones that do not fit its schema",
            DenialReason::Guard,
        )
    }

    pub(super) fn deny(&self, tool: &str, why: &str, reason: DenialReason) -> String {
        self.approver.record_denial(tool, why, reason);
        format!("`{tool}` was denied: {why}.")
    }
}
