//! Shows the guards one call, and fails closed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tackroom_plugin_api::bridge::{CallFacts, GuardOrder};
use tackroom_plugin_api::{Failure, ToolDecision};

use super::chain::{self, Broken, Chain, Fault};
use super::shorten::excerpt;
use crate::secrets::Secrets;
use crate::types::registry::{GuardedCall, HookEntry};
use crate::types::{MAX_JSON_DEPTH, json};

/// How much of a guard's reason is passed on.
const MAX_REASON_BYTES: usize = 2000;

pub(super) type Guards = Arc<[HookEntry<Arc<GuardedCall>, ToolDecision>]>;

/// A call that no guard has denied.
pub(super) struct Passed {
    pub args: Value,
    /// The plugins that rewrote the arguments.
    pub rewritten_by: Vec<String>,
    /// A line for each guard that wants a person to approve the call.
    pub demands: Vec<String>,
}

/// Asks every guard about a call. The error is a clause that says why the call is denied.
pub(super) async fn review(
    guards: &Guards,
    call: GuardedCall,
    args: Value,
    facts: CallFacts,
    secrets: &Secrets,
    time_limit: Duration,
) -> Result<Passed, String> {
    let mut review = Review {
        guards: Arc::clone(guards),
        order: GuardOrder::new(guards.len()),
        call: Arc::new(call),
        facts,
        secrets: secrets.clone(),
        passed: Passed { args, rewritten_by: Vec::new(), demands: Vec::new() },
        denial: None,
    };
    review.describe_call();
    match chain::run(review, time_limit).await {
        Ok(Review { denial: Some(denial), .. }) => Err(denial),
        Ok(review) => Ok(review.passed),
        Err(Broken { index, fault }) => {
            let plugin = &guards[index].plugin;
            let cause = match &fault {
                Fault::Failed(failure) => Some(secrets.scrub(&failure.message)),
                _ => None,
            };
            let cause = cause.as_deref();
            tracing::warn!(plugin, cause, "a tool call was denied because a guard {fault}");
            Err(format!("the guard of plugin `{plugin}` {fault}"))
        }
    }
}

struct Review {
    guards: Guards,
    order: GuardOrder,
    call: Arc<GuardedCall>,
    facts: CallFacts,
    secrets: Secrets,
    passed: Passed,
    denial: Option<String>,
}

impl Review {
    /// Brings what the guards see up to date.
    fn describe_call(&mut self) {
        let call = Arc::make_mut(&mut self.call);
        (call.args_json, call.facts_json) =
            (self.passed.args.to_string(), json!(self.facts).to_string());
    }

    /// The reason goes on one line, so that it cannot pass for a part of what is being approved.
    fn with_reason(&self, clause: String, reason: &str) -> String {
        let reason = excerpt(&self.secrets.scrub(reason), MAX_REASON_BYTES);
        match Vec::from_iter(reason.split_whitespace()).join(" ").trim_end_matches('.') {
            "" => clause,
            reason => format!("{clause}: {reason}"),
        }
    }

    /// Takes one decision, and says whether it changed the arguments.
    fn decide(&mut self, plugin: &str, decision: ToolDecision) -> Result<bool, String> {
        let guard = format_args!("the guard of plugin `{plugin}`");
        match decision {
            ToolDecision::Pass => {}
            ToolDecision::Rewrite(args) if args == self.passed.args => {}
            ToolDecision::Rewrite(_) if !self.facts.can_rewrite => {
                return Err(format!(
                    "{guard} wanted other arguments, and they cannot be changed here"
                ));
            }
            ToolDecision::Rewrite(args)
                if !args.is_object() || json::depth(&args) > MAX_JSON_DEPTH =>
            {
                return Err(format!(
                    "{guard} gave arguments that are not a JSON object of at most {MAX_JSON_DEPTH} levels"
                ));
            }
            ToolDecision::Rewrite(args) => {
                self.passed.args = args;
                self.passed.rewritten_by.push(plugin.to_owned());
                return Ok(true);
            }
            ToolDecision::Ask(reason) => {
                let demand = self.with_reason(format!("{guard} asks for approval"), &reason);
                if !self.passed.demands.contains(&demand) {
                    self.passed.demands.push(demand);
                }
            }
            ToolDecision::Deny(reason) => {
                return Err(self.with_reason(format!("{guard} does not allow it"), &reason));
            }
            _ => return Err(format!("{guard} gave an unknown answer")),
        }
        Ok(false)
    }
}

impl Chain for Review {
    type Answer = ToolDecision;

    fn current(&self) -> Option<usize> {
        self.order.current().filter(|_| self.denial.is_none())
    }

    fn ask(&self, index: usize) -> BoxFuture<'static, Result<ToolDecision, Failure>> {
        (self.guards[index].hook)(&self.call)
    }

    fn accept(&mut self, decision: ToolDecision) {
        let (guards, Some(index)) = (Arc::clone(&self.guards), self.current()) else { return };
        match self.decide(&guards[index].plugin, decision) {
            Ok(rewrote) => {
                self.order.advance(rewrote);
                let is_second_look = !self.order.can_rewrite() && self.current().is_some();
                if rewrote || is_second_look {
                    self.facts.can_rewrite &= !is_second_look;
                    self.describe_call();
                }
            }
            Err(denial) => self.denial = Some(denial),
        }
    }

    fn changes_nothing(decision: &ToolDecision) -> bool {
        *decision == ToolDecision::Pass
    }
}
