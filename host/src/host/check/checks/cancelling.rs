//! The check that a cancel stops a harness's work, and does not only end its attempt.

use std::time::Duration;

use tackroom_plugin_api::CANCEL_GRACE;

use super::targets::on_targets;
use crate::host::check::Job;
use crate::host::check::mock_turn::Scenario;
use crate::host::check::scripted_model::CALL_ID;
use crate::host::check::subject::{NotPassed, Step, confirmed, fail, no_evidence, wait_until};
use crate::host::check::target::{Ended, Target};
use crate::plugins::abi::Function::RunAttempt;

/// A success this soon after a cancel may have been on its way already.
const LATE_SUCCESS: Duration = Duration::from_millis(500);
/// The same for a tool call, which may have come from another process.
const LATE_TOOL: Duration = Duration::from_secs(1);
/// How long a runtime that still runs is given to act on the model's reply.
const REACTION_WAIT: Duration = Duration::from_secs(1);

pub fn stops_work(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| match target.calls_scripted_model()? {
        // An interrupt may still be on its way to the runtime when the attempt ends. The second try
        // gives it the host's whole grace period, which is too long to spend on every harness.
        true => match cancel_during_request(target, Duration::ZERO) {
            Err(NotPassed::Fail(_)) => cancel_during_request(target, CANCEL_GRACE),
            ended => ended,
        },
        false => confirmed(|| cancel_at_first_event(target)),
    })
}

fn cancel_at_first_event(target: &Target) -> Step {
    let running = target.begin(RunAttempt, &target.plain(), Scenario::CancelAtOnce);
    let ended = running.cancel_after(Duration::from_secs(1))?;
    check_late_work(&ended)?;
    match (ended.after_cancel, ended.outcome) {
        (Some(_), Err(_)) => Ok(()),
        _ => no_evidence("the attempt finished at once; give a --prompt that keeps it busy"),
    }
}

/// Cancels while the model has not answered. Once the attempt has ended, and no sooner than `grace`
/// after the cancel, the model calls a tool.
fn cancel_during_request(target: &Target, grace: Duration) -> Step {
    let model = target.scripted;
    model.reset();
    model.pause();
    let mut running = target.begin(RunAttempt, &target.calling_lookup(), Scenario::Ordinary);
    let was_waiting = running.reaches(model);
    running.turn.cancel();
    let ended = running.finish()?;
    check_late_work(&ended)?;
    if !was_waiting {
        return no_evidence("the attempt did not reach the model");
    }
    std::thread::sleep(grace.saturating_sub(ended.after_cancel.unwrap_or_default()));
    model.resume();
    if wait_until(REACTION_WAIT, || model.request_with(CALL_ID).is_some()) {
        return fail(
            "the attempt ended, but its runtime took the model's next reply and asked the model \
             again; a cancel must interrupt the runtime",
        );
    }
    Ok(())
}

fn check_late_work(Ended { recording, outcome, after_cancel, .. }: &Ended) -> Step {
    let acts = [
        ("started a tool", recording.tool_after_cancel, LATE_TOOL),
        ("still streamed text", recording.text_after_cancel, CANCEL_GRACE),
        ("reported success", after_cancel.filter(|_| outcome.is_ok()), LATE_SUCCESS),
    ];
    for (act, delay, limit) in acts {
        if let Some(delay) = delay.filter(|delay| *delay > limit) {
            return fail(format_args!(
                "it {act} {:.1} s after a cancel; stop the work, and complete the attempt as \
                 TACKROOM_CANCELLED",
                delay.as_secs_f32()
            ));
        }
    }
    Ok(())
}
