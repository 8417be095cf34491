//! Shows the test host's guards one call, in the real host's order.

use std::sync::Arc;

use super::tools::{Caller, caught};
use crate::bridge::GuardOrder;
use crate::{ApprovalRequest, ToolCall, ToolCallEvent, ToolCheck, ToolDecision, ToolGuard};

/// Who would run a call.
#[derive(Clone, Copy)]
pub(super) enum Runner {
    Host,
    Harness { can_rewrite: bool },
}

/// Asks the guards, and then the user if a guard demands that.
pub(super) async fn check(
    guards: &[Arc<dyn ToolGuard>],
    call: &ToolCall,
    runner: Runner,
    caller: &Caller,
) -> ToolCheck {
    review(guards, call, runner, caller).await.unwrap_or_else(|why| ToolCheck {
        reason: format!("`{}` was denied: {why}.", call.name),
        ..ToolCheck::default()
    })
}

/// The error is a clause that says why the call is denied.
async fn review(
    guards: &[Arc<dyn ToolGuard>],
    call: &ToolCall,
    runner: Runner,
    caller: &Caller,
) -> Result<ToolCheck, String> {
    if matches!(runner, Runner::Harness { .. }) && (call.name.is_empty() || call.args.is_null()) {
        return Err("its harness gave the guards no `name` or no `args`".into());
    }
    let (mut order, mut args) = (GuardOrder::new(guards.len()), call.args.clone());
    let (mut was_rewritten, mut demands) = (false, Vec::new());
    while let Some(index) = order.current() {
        let can_rewrite =
            order.can_rewrite() && !matches!(runner, Runner::Harness { can_rewrite: false });
        let event = ToolCallEvent {
            tool: &call.name,
            runtime: &caller.runtime,
            session: &caller.attempt.session,
            agent: &caller.attempt.agent,
            run: &caller.attempt.run,
            call_id: &call.id,
            args_json: &args.to_string(),
            workspace: caller.attempt.workspace.clone(),
            native: matches!(runner, Runner::Harness { .. }),
            can_rewrite,
            turn: caller.handle.turn(),
        };
        let decision = caught(guards[index].before_tool_call(&event)).await;
        let mut rewrote = false;
        match decision.map_err(|failure| format!("a guard failed: {failure}"))? {
            ToolDecision::Pass => {}
            ToolDecision::Deny(reason) => {
                return Err(format!("a guard does not allow it: {reason}"));
            }
            ToolDecision::Ask(reason) if demands.contains(&reason) => {}
            ToolDecision::Ask(reason) => demands.push(reason),
            ToolDecision::Rewrite(new) if new == args => {}
            ToolDecision::Rewrite(_) if !can_rewrite => {
                return Err(
                    "a guard wanted other arguments, and they cannot be changed here".into()
                );
            }
            ToolDecision::Rewrite(new) if !new.is_object() => {
                return Err("a guard gave arguments that are not a JSON object".into());
            }
            ToolDecision::Rewrite(new) => (args, rewrote) = (new, true),
        }
        was_rewritten |= rewrote;
        order.advance(rewrote);
    }
    if !demands.is_empty() {
        let demand = format!("a guard asks for approval: {}", demands.join("; "));
        let summary = format!("[{demand}]\n{} {args}", call.name);
        let request = ApprovalRequest { tool: call.name.clone(), summary, details: args.clone() };
        let approval = caller.approve(request);
        if !approval.approved {
            return Err(format!("{demand}, and {}", approval.reason));
        }
    }
    let (args, approved) = (was_rewritten.then_some(args), !demands.is_empty());
    Ok(ToolCheck { allowed: true, reason: String::new(), args, approved })
}
