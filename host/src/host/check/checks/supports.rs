//! Checks of `supports`, and the choice of the model that each harness is tried on.

use std::time::Duration;

use tackroom_abi::TACKROOM_UNSUPPORTED;
use tackroom_plugin_api::Provider;
use tackroom_plugin_api::bridge::Claim;

use crate::config::{Config, READY, ReadyProvider, process_env};
use crate::host::check::Job;
use crate::host::check::mock_turn::Target;
use crate::host::check::subject::{
    Pending, Step, Subject, check_status, each, fail, non_ascii, skip, to_json,
};
use crate::models::{Catalog, ModelRef, ResolvedModel};
use crate::plugins::abi::{Function, OwnedArguments};
use crate::types::registry::ProviderEntry;

const LIMIT: Duration = Duration::from_secs(5);
const NO_HARNESS: &str = "it registers no harness";

/// The models to try attempts on. If the user named a model, that is the only one. Otherwise they
/// are a model of each of the plugin's own providers, and then a made-up model. A ready
/// provider is tried only on request, because an attempt would contact its vendor.
fn candidates(subject: Subject) -> Step<Vec<ResolvedModel>> {
    let (job, mut registered) = (subject.job, subject.plugin.registry()?.providers);
    let reference =
        |provider: &str, model: &str| ModelRef { provider: provider.into(), model: model.into() };
    let mut references = Vec::new();
    if let Some(named) = &job.model {
        references.push(named.parse()?);
    } else {
        for provider in registered.iter().map(|entry| &entry.provider) {
            let first = provider.models.first().map_or("check", |model| &model.id);
            references.push(reference(&provider.id, first));
        }
        let listed = job.manifest()?.providers.unwrap_or_else(|| vec!["check".to_owned()]);
        references.extend(listed.iter().map(|provider| reference(provider, "check")));
        references.retain(|it| !crate::plugins::is_reserved_id(&it.provider));
        // A stand-in without an address takes the place of any other ready provider.
        for ready in references.iter().filter_map(|it| ReadyProvider::with_id(&it.provider)) {
            let provider = Provider::new(ready.id, ready.label);
            if registered.iter().all(|entry| entry.provider.id != ready.id) {
                registered.push(ProviderEntry {
                    plugin: String::new(),
                    provider,
                    list_models: None,
                });
            }
        }
    }
    let mut config = Config::default();
    config.models.providers = serde_json::from_value(job.providers.clone())?;
    for reference in &references {
        config.models.providers.entry(reference.provider.clone()).or_default();
    }
    let catalog = Catalog::new(&config, &registered, &process_env);
    references.iter().map(|reference| Ok(catalog.resolve(reference)?)).collect()
}

/// The models to ask `supports` about. They include ready providers, because `supports` contacts
/// nobody.
fn questions(subject: Subject) -> Step<Vec<ResolvedModel>> {
    let (mut models, listed) = (candidates(subject)?, subject.job.manifest()?.providers);
    let catalog = Catalog::new(&Config::default(), &[], &|_| None);
    for provider in READY.iter().map(|ready| ready.id.to_owned()) {
        if listed.as_ref().is_none_or(|listed| listed.contains(&provider)) {
            models.push(catalog.resolve(&ModelRef { provider, model: "check".to_owned() })?);
        }
    }
    Ok(models)
}

fn ask(subject: Subject, harness: usize, model: &ResolvedModel, newer: bool) -> Pending {
    let query = model.query(true);
    let json = to_json(&query, newer).to_string();
    subject.call_with(Function::Supports, harness, OwnedArguments::query(&query, json), None).1
}

/// The priority of a claim; `None` if the harness declines.
fn answer(asked: Pending) -> Step<Option<i64>> {
    let reply = asked.wait("`supports`", LIMIT)?;
    if reply.status == TACKROOM_UNSUPPORTED {
        return Ok(None);
    }
    match check_status("`supports`", reply)?.and_then(|reply| reply.into_value::<Claim>()) {
        Ok(claim) => Ok(Some(claim.priority)),
        Err(failure) => {
            fail(format_args!("`supports` must claim or decline, and failed: {failure}"))
        }
    }
}

/// Runs `check` on each harness, with the first model that it claims.
pub fn on_targets(subject: Subject, mut check: impl FnMut(&Target) -> Step) -> Step {
    let models = candidates(subject)?;
    each(subject.plugin.registrations.harnesses.iter().enumerate(), NO_HARNESS, |(index, info)| {
        for model in &models {
            if answer(ask(subject, index, model, false))?.is_some() {
                return check(&Target { subject, index, info: info.clone(), model: model.clone() });
            }
        }
        match &subject.job.model {
            Some(model) => skip(format_args!("it does not claim {model}")),
            None => skip("it claims no provider of its own; give --model"),
        }
    })
}

fn on_questions(subject: Subject, check: impl Fn(usize, &ResolvedModel) -> Step) -> Step {
    let models = questions(subject)?;
    each(0..subject.plugin.registrations.harnesses.len(), NO_HARNESS, |harness| {
        models.iter().try_for_each(|model| check(harness, model))
    })
}

pub fn ask_all(subject: Subject) -> Step {
    on_questions(subject, |harness, model| answer(ask(subject, harness, model, false)).map(drop))
}

pub fn answers(job: &'static Job) -> Step {
    ask_all(job.start()?)
}

pub fn stable(job: &'static Job) -> Step {
    let subject = job.start()?;
    on_questions(subject, |harness, model| {
        let first = answer(ask(subject, harness, model, false))?;
        for asked in [(); 8].map(|()| ask(subject, harness, model, false)) {
            if answer(asked)? != first {
                return fail(format_args!("its answer for {} changed", model.reference));
            }
        }
        Ok(())
    })
}

pub fn input(job: &'static Job) -> Step {
    let subject = job.start()?;
    on_questions(subject, |harness, model| {
        let [old, new] = [false, true].map(|newer| answer(ask(subject, harness, model, newer)));
        if old? != new? {
            return fail("unknown JSON fields changed its answer");
        }
        for id in ["m".repeat(4096), non_ascii(0), "a/b:c \"%s%n\\".to_owned()] {
            let mut odd = model.clone();
            odd.reference.model = id;
            answer(ask(subject, harness, &odd, false))?;
        }
        Ok(())
    })
}
