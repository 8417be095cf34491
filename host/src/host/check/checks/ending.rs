//! Checks of `shutdown`, and of what an instance leaves behind.

use std::time::Duration;

use super::{features, targets};
use crate::host::check::mock_turn::Scenario;
use crate::host::check::subject::{
    CALL_LIMIT, HostAge, Step, Subject, fail, in_background, no_evidence, not_applicable,
    wait_until,
};
use crate::host::check::{Job, leftovers};
use crate::plugins::abi::Function;

/// How long threads and child processes may take to end after `shutdown`.
const EXIT_GRACE: Duration = Duration::from_secs(1);
const UNSUPPORTED_SYSTEM: &str = "this system does not show them";

fn exercise(subject: Subject) -> Step {
    features::exercise(subject, Scenario::Ordinary).map(drop)
}

/// Starts an instance, uses it and shuts it down.
pub fn shutdown(job: &'static Job) -> Step {
    use_and_shut_down(job.start()?)
}

pub fn use_and_shut_down(subject: Subject) -> Step {
    exercise(subject)?;
    if !wait_until(CALL_LIMIT, || subject.plugin.is_idle()) {
        return fail("a function completed its call and never returned, which bars `shutdown`");
    }
    subject.shut_down()
}

pub fn busy(job: &'static Job) -> Step {
    let subject = job.start()?;
    let mut first = None;
    targets::on_targets(subject, |target| {
        // A model that does not answer keeps the attempt open.
        target.scripted.pause();
        first.get_or_insert_with(|| {
            target.begin(Function::RunAttempt, &target.plain(), Scenario::Ordinary)
        });
        Ok(())
    })?;
    let ended = first.is_none_or(|mut running| {
        wait_until(EXIT_GRACE, || running.has_activity());
        running.ends_within(Duration::from_millis(20))
    });
    if ended {
        return no_evidence("the attempt ended before the shutdown could begin");
    }
    subject.shut_down()?;
    if !subject.plugin.is_idle() {
        return no_evidence(
            "the attempt stayed inside `run_attempt`, so `shutdown` was not called",
        );
    }
    // Give any thread that was left running the time to touch freed memory and crash.
    std::thread::sleep(Duration::from_millis(300));
    Ok(())
}

pub fn instances(job: &'static Job) -> Step {
    let starting = [(); 2].map(|()| in_background(|| job.enter(HostAge::Current)));
    let [first, second] = starting.map(|entry| entry.wait("its entry", CALL_LIMIT)?);
    let (first, second) = (first??, second??);
    exercise(first)?;
    exercise(second)?;
    first.shut_down()?;
    exercise(second)?;
    second.shut_down()
}

/// Fails if `count` keeps rising as instances start and shut down. A language's runtime keeps some
/// threads and descriptors for the whole process, and may add one now and then. A leak is therefore
/// reported only if three instances raise the count before two leave it unchanged. One unchanged
/// count is not enough, because a thread that was still ending during the earlier count can hide a
/// leaked one.
fn check_for_leak(job: &'static Job, what: &str, count: fn() -> Option<usize>) -> Step {
    let count = || count().map_or_else(|| not_applicable(UNSUPPORTED_SYSTEM), Ok);
    count()?;
    shutdown(job)?;
    std::thread::sleep(Duration::from_millis(100));
    let (mut last, mut level, mut raised) = (count()?, 0, 0);
    while level < 2 {
        shutdown(job)?;
        let stayed = wait_until(EXIT_GRACE, || count().is_ok_and(|now| now <= last));
        let before = std::mem::replace(&mut last, count()?);
        *(if stayed { &mut level } else { &mut raised }) += 1;
        if raised == 3 {
            return fail(format_args!("instances leave {what} behind: {before}, and then {last}"));
        }
    }
    Ok(())
}

pub fn threads(job: &'static Job) -> Step {
    check_for_leak(job, "threads", leftovers::threads)
}

pub fn descriptors(job: &'static Job) -> Step {
    check_for_leak(job, "descriptors", leftovers::descriptors)
}

pub fn children(job: &'static Job) -> Step {
    if leftovers::adopt_orphans().and(leftovers::children()).is_none() {
        return not_applicable(UNSUPPORTED_SYSTEM);
    }
    shutdown(job)?;
    let left = || leftovers::children().unwrap_or_default();
    if wait_until(EXIT_GRACE * 2, || left().is_empty()) {
        return Ok(());
    }
    fail(format_args!("these still run after `shutdown`: {}", left().join(", ")))
}
