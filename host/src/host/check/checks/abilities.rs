//! Checks of a harness's optional abilities.

use serde_json::Value;
use tackroom_plugin_api::{Attempt, Binding, Diagnosis, Event, Reset};

use super::targets::on_targets;
use crate::host::check::Job;
use crate::host::check::mock_turn::Scenario;
use crate::host::check::subject::{
    CALL_LIMIT, Step, check_status, each, fail, no_evidence, not_applicable, to_json,
};
use crate::host::check::target::Target;
use crate::plugins::abi::Function;

/// The second turn of the session that `first` began.
fn next_turn(target: &Target, first: &Attempt, data: Value) -> Attempt {
    let binding = (!data.is_null()).then_some(Binding { data, cursor: 2 });
    Attempt { session: first.session.clone(), binding, history_cursor: 2, ..target.plain() }
}

pub fn bindings(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let first = target.plain();
        let saved = target.baseline(&first)?.binding;
        if saved.is_null() {
            return not_applicable("it saves no binding");
        }
        let bound = target.run(&next_turn(target, &first, saved), Scenario::Ordinary)?;
        bound.succeeded("an attempt with the binding that it saved")?;
        let lost = target.run(&next_turn(target, &first, Value::Null), Scenario::Ordinary)?;
        lost.succeeded("an attempt with history and no binding").map(drop)
    })
}

pub fn reset(job: &'static Job) -> Step {
    let subject = job.start()?;
    if !subject.plugin.has_function(Function::Reset) {
        return not_applicable("it has no `harness.reset/1` table");
    }
    on_targets(subject, |target| {
        let first = target.plain();
        let (session, binding) = (first.session.clone(), target.baseline(&first)?.binding);
        let bound = Reset { session, binding, delete: false };
        let deleted = Reset { delete: true, ..bound.clone() };
        let unknown = Reset { session: "never-seen".to_owned(), ..Reset::default() };
        for reset in [bound, deleted, unknown] {
            let json = to_json(&reset, reset.delete).to_string();
            let call = subject.call(Function::Reset, target.index, &[&json]);
            check_status("`reset`", call.wait("`reset`", job.patience)?)?
                .or_else(|failure| fail(format_args!("`reset` of {json} failed: {failure}")))?;
        }
        let again = Attempt { session: first.session, ..target.plain() };
        target.run(&again, Scenario::Ordinary)?.succeeded("an attempt after a reset").map(drop)
    })
}

pub fn compact(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        if !target.info.can_compact {
            return not_applicable("it does not declare `canCompact`");
        }
        let first = target.plain();
        let mut attempt = next_turn(target, &first, target.baseline(&first)?.binding);
        attempt.prompt.clear();
        let ended =
            target.begin(Function::Compact, &attempt, Scenario::Ordinary).finish()?.in_time()?;
        // A runtime may find a session of one turn too short.
        ended
            .outcome
            .or_else(|failure| no_evidence(format_args!("it did not compact: {failure}")))?;
        let told =
            ended.recording.events.iter().any(|event| matches!(event, Event::Compaction { .. }));
        if told { Ok(()) } else { fail("`compact` succeeded without a `compaction` event") }
    })
}

pub fn steer(job: &'static Job) -> Step {
    let subject = job.start()?;
    let able =
        subject.plugin.registrations.harnesses.iter().enumerate().filter(|(_, it)| it.can_steer);
    each(able, "it does not declare `canSteer`", |(index, _)| {
        let call = subject.call(Function::Steer, index, &["no-such-run", "Be brief."]);
        match check_status("`steer`", call.wait("`steer`", CALL_LIMIT)?)? {
            Ok(_) => fail("`steer` took text for an attempt that does not exist, which loses it"),
            Err(_) => Ok(()),
        }
    })
}

pub fn diagnose(job: &'static Job) -> Step {
    let subject = job.start()?;
    let able = (0..subject.plugin.registrations.harnesses.len())
        .filter(|_| subject.plugin.has_function(Function::Diagnose));
    each(able, "it has no `harness.diagnose/1` table", |index| {
        let reply = subject.call(Function::Diagnose, index, &[]).wait("`diagnose`", CALL_LIMIT)?;
        if let Ok(reply) = check_status("`diagnose`", reply)? {
            reply.into_value::<Diagnosis>()?;
        }
        Ok(())
    })
}
