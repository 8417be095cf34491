//! Checks of model lists and side completions, and of a host that has neither them nor hooks.

use std::collections::HashSet;

use tackroom_plugin_api::bridge::{ListedModels, Service};

use super::{ending, features};
use crate::host::check::Job;
use crate::host::check::mock_turn::Scenario;
use crate::host::check::subject::{
    CALL_LIMIT, HostAge, Step, Subject, check_status, each, fail, no_evidence,
};
use crate::plugins::abi::{Function, StartError};

pub fn list_models(subject: Subject) -> Step {
    let providers = subject.plugin.registrations.model_lists.iter().enumerate();
    each(providers, "it registers no model list", |(index, provider)| {
        let call = subject.call(Function::ListModels, index, &[]);
        let reply = check_status("`list_models`", call.wait("`list_models`", CALL_LIMIT)?)?
            .or_else(|failure| no_evidence(format_args!("it listed no models: {failure}")))?;
        let mut seen = HashSet::new();
        for model in reply.into_value::<ListedModels>()?.models {
            if model.id.trim().is_empty() {
                return fail(format_args!("a model in the list of {provider:?} has no `id`"));
            }
            if let Some(id) = seen.replace(model.id) {
                return fail(format_args!("the list of {provider:?} has the model {id:?} twice"));
            }
        }
        Ok(())
    })
}

pub fn model_list(job: &'static Job) -> Step {
    list_models(job.start()?)
}

pub fn side_completion_failures(job: &'static Job) -> Step {
    let services = features::exercise(job.start()?, Scenario::SideCompletionsFail)?;
    match services.contains(&Service::SideCompletion) {
        true => Ok(()),
        false => no_evidence("it asked for no side completion"),
    }
}

/// A host of ABI 1.0 ignores `requires`, so the plugin itself must notice what is missing.
pub fn older_host(job: &'static Job) -> Step {
    let current = job.start()?;
    let hooks = current.plugin.registrations.guards + current.plugin.registrations.prompt_hooks;
    current.shut_down()?;
    match job.try_start(HostAge::Older)? {
        Err(StartError::Entry(_)) => Ok(()),
        Err(error) => fail(format_args!("on a host of ABI 1.0, {error}")),
        Ok(_) if hooks > 0 => fail(
            "on a host of ABI 1.0 it starts without its guards and prompt hooks; call `refuse` if \
             the table \"hooks/1\" is null",
        ),
        Ok(subject) => ending::use_and_shut_down(subject),
    }
}
