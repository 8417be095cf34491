//! Checks of `supports`.

use std::time::Duration;

use tackroom_abi::TACKROOM_UNSUPPORTED;
use tackroom_plugin_api::Support;
use tackroom_plugin_api::bridge::Claim;

use super::targets;
use crate::config::{Config, READY};
use crate::host::check::Job;
use crate::host::check::subject::{
    Pending, Step, Subject, check_status, each, fail, non_ascii, to_json,
};
use crate::models::{Catalog, ModelRef, ResolvedModel};
use crate::plugins::abi::{Function, OwnedArguments};

const LIMIT: Duration = Duration::from_secs(5);
pub const NO_HARNESS: &str = "it registers no harness";

/// The models to ask `supports` about. They include ready providers, because `supports` contacts
/// nobody.
fn questions(subject: Subject) -> Step<Vec<ResolvedModel>> {
    let (mut models, listed) = (targets::models(subject)?, subject.job.manifest()?.providers);
    let catalog = Catalog::new(&Config::default(), &[], &|_| None);
    for provider in READY.iter().map(|ready| ready.id.to_owned()) {
        if listed.as_ref().is_none_or(|listed| listed.contains(&provider)) {
            models.push(catalog.resolve(&ModelRef { provider, model: "check".to_owned() })?);
        }
    }
    Ok(models)
}

pub fn ask(subject: Subject, harness: usize, model: &ResolvedModel, newer: bool) -> Pending {
    let query = model.query(true);
    let json = to_json(&query, newer).to_string();
    subject.call_with(Function::Supports, harness, OwnedArguments::query(&query, json), None).1
}

/// The priority of a claim; `None` if the harness declines.
fn priority(asked: Pending) -> Step<Option<i64>> {
    Ok(match answer(asked)? {
        Support::Claim { priority, .. } => Some(priority),
        Support::Decline { .. } => None,
    })
}

pub fn answer(asked: Pending) -> Step<Support> {
    let reply = asked.wait("`supports`", LIMIT)?;
    if reply.status == TACKROOM_UNSUPPORTED {
        return Ok(Support::decline(reply.text));
    }
    match check_status("`supports`", reply)?.and_then(|reply| reply.into_value::<Claim>()) {
        Ok(claim) => Ok(Support::with_priority(claim.priority)),
        Err(failure) => {
            fail(format_args!("`supports` must claim or decline, and failed: {failure}"))
        }
    }
}

fn on_questions(subject: Subject, check: impl Fn(usize, &ResolvedModel) -> Step) -> Step {
    let models = questions(subject)?;
    each(0..subject.plugin.registrations.harnesses.len(), NO_HARNESS, |harness| {
        models.iter().try_for_each(|model| check(harness, model))
    })
}

pub fn ask_all(subject: Subject) -> Step {
    on_questions(subject, |harness, model| priority(ask(subject, harness, model, false)).map(drop))
}

pub fn answers(job: &'static Job) -> Step {
    ask_all(job.start()?)
}

pub fn stable(job: &'static Job) -> Step {
    let subject = job.start()?;
    on_questions(subject, |harness, model| {
        let first = priority(ask(subject, harness, model, false))?;
        for asked in [(); 8].map(|()| ask(subject, harness, model, false)) {
            if priority(asked)? != first {
                return fail(format_args!("its answer for {} changed", model.reference));
            }
        }
        Ok(())
    })
}

pub fn input(job: &'static Job) -> Step {
    let subject = job.start()?;
    on_questions(subject, |harness, model| {
        let [old, new] = [false, true].map(|newer| priority(ask(subject, harness, model, newer)));
        if old? != new? {
            return fail("unknown JSON fields changed its answer");
        }
        for id in ["m".repeat(4096), non_ascii(0), "a/b:c \"%s%n\\".to_owned()] {
            let mut odd = model.clone();
            odd.reference.model = id;
            priority(ask(subject, harness, &odd, false))?;
        }
        Ok(())
    })
}
