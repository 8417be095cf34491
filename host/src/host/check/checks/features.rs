//! One use of everything that a plugin registers, for checks that are about what happens next.

use std::sync::Arc;

use tackroom_plugin_api::bridge::Service;

use super::hooks::{self, Guard, PromptHook};
use super::{additions, extensions, supports, targets};
use crate::host::check::mock_turn::{MockTurn, Scenario};
use crate::host::check::subject::{NotPassed, Step, Subject};

/// Uses one kind of registration in a turn.
type Use = fn(Subject, &Arc<MockTurn>) -> Step;

/// Each use, with the check that must have passed first.
const USES: [(&str, Use); 7] = [
    ("supports-answers", |subject, _| supports::ask_all(subject)),
    ("middleware-verdict", |subject, _| extensions::filter_once(subject)),
    ("tool-calls", extensions::call_tools),
    ("agent-end", extensions::end_turns),
    ("guard-decision", hooks::ask_each::<Guard>),
    ("prompt-hook-decision", hooks::ask_each::<PromptHook>),
    ("model-list", |subject, _| additions::list_models(subject)),
];

/// The checks whose results [`exercise`] needs.
pub fn prerequisites() -> impl Iterator<Item = &'static str> {
    USES.iter().map(|(check, _)| *check).chain(["attempt-completes"])
}

/// Uses each feature once, if an earlier check has shown that it works. Returns the services that
/// the plugin asked for.
pub fn exercise(subject: Subject, scenario: Scenario) -> Step<Vec<Service>> {
    let turn = MockTurn::new(scenario, None);
    for (_, work) in USES.iter().filter(|(check, _)| subject.job.has_passed(check)) {
        unless_skipped(work(subject, &turn))?;
    }
    let mut services = turn.take_recording().services;
    if subject.job.has_passed("attempt-completes") {
        unless_skipped(targets::on_targets(subject, |target| {
            services.extend(target.run(&target.plain(), scenario)?.recording.services);
            Ok(())
        }))?;
    }
    Ok(services)
}

fn unless_skipped(step: Step) -> Step {
    match step {
        Err(NotPassed::Skip(..)) => Ok(()),
        ended => ended,
    }
}
