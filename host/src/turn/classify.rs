//! Step 5: what an attempt came to, by the host's own record of it.

use tackroom_plugin_api::{
    Failure, FailureKind, Outcome, TerminalOutcome, TerminalState, TurnStatus,
};

use super::context::TurnContext;
use super::journal::{Ending, ThreadUse};
use super::prepare::AttemptInputs;
use super::run::{Finished, HarnessRun};
use crate::types::registry::HarnessEntry;
use crate::types::{AttemptEnd, AttemptRecord, Error, ErrorCode, Task, ThreadState};

/// An attempt that has been judged.
pub(super) struct Classified {
    /// `Ok` or `Silent`, or else what went wrong.
    pub verdict: Result<TurnStatus, Error>,
    pub end: AttemptEnd,
    pub thread_use: ThreadUse,
}

impl TurnContext {
    pub(super) fn classify(&self, inputs: &AttemptInputs, finished: &Finished) -> Classified {
        let AttemptInputs { route, harness, .. } = *inputs;
        let Finished { services, outcome, stopped, recorded, .. } = finished;
        let judged =
            services.inputs.plan.classify(&terminal_state(finished), recorded.side_effects);
        let truncated = *outcome == Ok(Outcome::Truncated);
        let verdict = match (stopped, outcome, judged.class) {
            (Some(reason), ..) => Err(stopped_on(harness, reason)),
            (_, Err(failure), _) => Err(failed_on(harness, failure)),
            _ if let Some(failure) = &finished.delivery_failure => Err(failure.clone()),
            _ if self.task == Task::Compact || recorded.has_files => Ok(TurnStatus::Ok),
            (.., Some(class)) => Err(unanswered(class, truncated)),
            _ if recorded.has_reply => Ok(TurnStatus::Ok),
            _ => Ok(TurnStatus::Silent),
        };
        let verdict = verdict.map_err(|error| {
            let message = route.declined_message().unwrap_or_else(|| error.to_string());
            error.reworded(route.secrets.scrub(&message))
        });
        let record = AttemptRecord {
            model: route.model.reference.to_string(),
            harness: harness.info.id.clone(),
            outcome: verdict.as_ref().map_or_else(|it| it.code().as_str(), |it| it.as_str()).into(),
            message: verdict.as_ref().err().map(Error::to_string),
        };
        let may_fall_back = judged.may_fall_back && stopped.is_none() && verdict.is_err();
        let end = AttemptEnd {
            record,
            side_effects: recorded.side_effects,
            truncated,
            denied: services.inputs.gateway.denials(),
            falls_back: may_fall_back && inputs.fallbacks > 0,
            thread: ThreadState::Unknown,
        };
        let thread_use = ThreadUse {
            ending: ending(finished),
            saved_binding: services.saved_binding(),
            steering_in_doubt: recorded.steering_in_doubt,
        };
        Classified { verdict, end, thread_use }
    }
}

fn ending(Finished { outcome, harness_ran, stopped, recorded, .. }: &Finished) -> Ending {
    let kind = outcome.as_ref().err().map(|failure| failure.kind);
    match (harness_ran, kind) {
        (HarnessRun::NotCalled, _) => Ending::NotRun,
        (HarnessRun::Abandoned, _) | (_, Some(FailureKind::HarnessFailure)) => Ending::Broken,
        _ if stopped.is_some() && recorded.has_output => Ending::StoppedAfterOutput,
        _ if stopped.is_some() => Ending::Broken,
        (_, Some(FailureKind::Cancelled)) => Ending::Broken,
        (_, Some(_)) => Ending::ModelFailed,
        (_, None) => Ending::Completed,
    }
}

/// The host keeps only whether each kind of text came, so an ellipsis stands for the text.
fn terminal_state(Finished { outcome, recorded, .. }: &Finished) -> TerminalState {
    let some = |came: bool| came.then(|| "…".to_owned());
    TerminalState {
        turn_completed: outcome.is_ok(),
        prompt_error: None,
        failure: outcome.as_ref().err().map(|failure| failure.kind),
        assistant_texts: some(recorded.is_silent || recorded.has_reply).into_iter().collect(),
        reasoning_text: some(recorded.has_reasoning),
        plan_text: some(recorded.has_plan),
    }
}

fn stopped_on(HarnessEntry { plugin, info, .. }: &HarnessEntry, reason: &Error) -> Error {
    if reason.code() != ErrorCode::Timeout {
        return reason.clone();
    }
    let place = format!("it ran on the harness {:?} of the plugin {plugin:?}", info.id);
    Error::new(ErrorCode::Timeout, format_args!("{reason} ({place})"))
}

fn failed_on(HarnessEntry { plugin, info, .. }: &HarnessEntry, failure: &Failure) -> Error {
    let what = match failure.kind {
        FailureKind::HarnessFailure => &failure.message,
        FailureKind::Cancelled => "it ended as cancelled, and nobody had cancelled the turn",
        kind => {
            return Error::new(kind.into(), failure).with_retry_after_ms(failure.retry_after_ms);
        }
    };
    let message = format!("the harness {:?} of the plugin {plugin:?} failed: {what}", info.id);
    Error::new(ErrorCode::HarnessFailure, message)
}

fn unanswered(class: TerminalOutcome, truncated: bool) -> Error {
    let (code, message) = match class {
        TerminalOutcome::PlanningOnly => {
            (ErrorCode::PlanningOnly, "the model made a plan and gave no answer")
        }
        TerminalOutcome::ReasoningOnly => {
            (ErrorCode::ReasoningOnly, "the model reasoned and gave no answer")
        }
        TerminalOutcome::Empty => (ErrorCode::Empty, "the model gave an empty answer"),
    };
    let cut_short = "the model ran out of output tokens before it answered; raise `maxTokens`";
    Error::new(code, if truncated { cut_short } else { message })
}
