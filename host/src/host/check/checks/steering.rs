//! The check that steering text which a harness accepts reaches its model.

use std::time::{Duration, Instant};

use tackroom_plugin_api::Event;

use super::targets::on_targets;
use crate::host::check::Job;
use crate::host::check::mock_turn::{Recording, Scenario};
use crate::host::check::subject::{
    CALL_LIMIT, Step, check_status, code_word, confirmed, fail, no_evidence, not_applicable,
    wait_until,
};
use crate::host::check::target::{Running, Target};
use crate::plugins::abi::Function;

/// How long an attempt is kept waiting while it has not accepted every text.
const PAUSE_LIMIT: Duration = Duration::from_secs(2);
/// An attempt that goes on for this long after it accepted a text has had time to consume it.
const CONSUMING_TIME: Duration = Duration::from_millis(500);
const RETRY_WAIT: Duration = Duration::from_millis(20);

pub fn delivered(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        if !target.info.can_steer {
            return not_applicable("it does not declare `canSteer`");
        }
        match target.calls_scripted_model()? {
            true => confirmed(|| steer_during_request(target)),
            false => confirmed(|| steer_during_service(target)),
        }
    })
}

/// Steers while the model has not answered. The model then calls a tool, so that the harness has a
/// further request to put the text in.
fn steer_during_request(target: &Target) -> Step {
    target.scripted.reset();
    let (model, attempt) = (target.scripted, target.calling_lookup());
    model.pause();
    let mut running = target.begin(Function::RunAttempt, &attempt, Scenario::Ordinary);
    running.reaches(model);
    let accepted = offer(target, &attempt.run, &mut running)?;
    let requests_before = model.request_count();
    let recording = finish(target, running, &accepted)?;

    let delivered = accepted.iter().filter(|word| model.request_with(word).is_some()).count();
    check_reports(target, &recording, delivered)?;
    if delivered < accepted.len() {
        // The host sends a text again if a harness that reports steering has not consumed it.
        if target.info.reports_steering && model.request_count() == requests_before {
            return no_evidence("the attempt ended without another request to the model");
        }
        return fail(format_args!(
            "`steer` accepted {} texts, and the model got {delivered}; send each with the next \
             request, or refuse it",
            accepted.len()
        ));
    }
    let last = accepted.last().and_then(|word| model.request_with(word)).unwrap_or_default();
    if !accepted.iter().filter_map(|word| last.find(word)).is_sorted() {
        return fail("the model got the steering texts in another order than `steer` did");
    }
    Ok(())
}

/// Steers a harness whose model cannot be seen. Its events and its reply are the only evidence.
fn steer_during_service(target: &Target) -> Step {
    let attempt = target.plain();
    let mut running = target.begin(Function::RunAttempt, &attempt, Scenario::Paused);
    wait_until(PAUSE_LIMIT, || running.has_activity());
    let accepted = offer(target, &attempt.run, &mut running)?;
    let accepted_at = Instant::now();
    let text_before = running.turn.inspect(|recording| recording.text.len());
    let recording = finish(target, running, &accepted)?;

    let shown = accepted.iter().filter(|word| recording.text.contains(*word)).count();
    let (count, reports) = (accepted.len(), consumed(&recording));
    // A text may come too late for the last reply, and the host then sends it again. The last reply
    // of a real model can take any time.
    let went_on = recording.text.len() > text_before
        && accepted_at.elapsed() > CONSUMING_TIME
        && !target.subject.job.has_chosen(&target.model);
    if target.info.reports_steering && (shown..count).contains(&reports) && !went_on {
        return no_evidence("the attempt ended before it consumed the steering");
    }
    check_reports(target, &recording, count)?;
    // A harness can emit `steering_consumed` and still drop the text.
    if shown < count {
        return no_evidence(
            "it does not call the scripted model, and its reply omits the steering",
        );
    }
    Ok(())
}

/// Offers two texts until they are accepted or the attempt ends. Returns the code words of those
/// that were accepted.
fn offer(target: &Target, run: &str, running: &mut Running) -> Step<Vec<String>> {
    let (started, mut accepted) = (Instant::now(), Vec::new());
    while accepted.len() < 2 && started.elapsed() < target.subject.job.patience {
        let word = code_word(accepted.len());
        let text = format!("Also repeat the code {word}.");
        let call = target.subject.call(Function::Steer, target.index, &[run, &text]);
        // A harness may answer `steer` only when its attempt can go on.
        let early = call.0.recv_timeout(PAUSE_LIMIT.saturating_sub(started.elapsed())).ok();
        if started.elapsed() >= PAUSE_LIMIT {
            resume(target, running);
        }
        let reply = early.map_or_else(|| call.wait("`steer`", CALL_LIMIT), Ok)?;
        if check_status("`steer`", reply)?.is_ok() {
            accepted.push(word);
        } else if running.ends_within(RETRY_WAIT) {
            break;
        }
    }
    Ok(accepted)
}

fn resume(target: &Target, running: &Running) {
    target.scripted.resume();
    running.turn.resume();
}

fn finish(target: &Target, running: Running, accepted: &[String]) -> Step<Recording> {
    resume(target, &running);
    let recording = running.finish()?.in_time()?.succeeded("a steered attempt")?;
    if accepted.is_empty() {
        return no_evidence("it accepted no steering; give a --prompt that keeps it busy");
    }
    Ok(recording)
}

fn consumed(recording: &Recording) -> usize {
    recording.events.iter().filter(|event| **event == Event::SteeringConsumed).count()
}

fn check_reports(target: &Target, recording: &Recording, texts: usize) -> Step {
    let reports = consumed(recording);
    if target.info.reports_steering && reports != texts {
        return fail(format_args!(
            "it emitted `steering_consumed` {reports} times where {texts} were due; emit it once for \
             each accepted text, when the model gets that text"
        ));
    }
    Ok(())
}
