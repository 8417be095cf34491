//! The choice of the model that each harness is tried on.

use tackroom_plugin_api::{ModelApi, Provider, Support};

use super::supports::{NO_HARNESS, answer, ask};
use crate::config::{Config, ReadyProvider, process_env};
use crate::host::check::SkipKind;
use crate::host::check::scripted_model::ScriptedModel;
use crate::host::check::subject::{NotPassed, Step, Subject, cannot_run, each};
use crate::host::check::target::Target;
use crate::models::{Catalog, ModelRef, ResolvedModel};
use crate::types::registry::ProviderEntry;

/// The id of the made-up provider, and of a made-up model.
const MADE_UP: &str = "check";
const APIS: [ModelApi; 3] =
    [ModelApi::OpenAiCompletions, ModelApi::OpenAiResponses, ModelApi::AnthropicMessages];

/// The model that the user named, or else a model of each provider that the plugin can be asked
/// about. A ready provider is tried only on request, because an attempt would contact its vendor.
pub fn models(subject: Subject) -> Step<Vec<ResolvedModel>> {
    let (job, mut registered) = (subject.job, subject.plugin.registry()?.providers);
    let reference =
        |provider: &str, model: &str| ModelRef { provider: provider.into(), model: model.into() };
    let mut references = Vec::new();
    if let Some(named) = &job.model {
        references.push(named.parse()?);
    } else {
        for provider in registered.iter().map(|entry| &entry.provider) {
            let first = provider.models.first().map_or(MADE_UP, |model| &model.id);
            references.push(reference(&provider.id, first));
        }
        let manifest = job.manifest()?;
        let takes_any = manifest.providers.is_none() || manifest.any_provider_when_named;
        let listed = manifest.providers.iter().flatten().map(String::as_str);
        references
            .extend(listed.chain(takes_any.then_some(MADE_UP)).map(|it| reference(it, MADE_UP)));
        references.retain(|it| !crate::plugins::is_reserved_id(&it.provider));
        // A stand-in without an address takes the place of any other ready provider.
        for ready in references.iter().filter_map(|it| ReadyProvider::with_id(&it.provider)) {
            let provider = Provider::new(ready.id, ready.label);
            if registered.iter().all(|entry| entry.provider.id != ready.id) {
                let plugin = String::new();
                registered.push(ProviderEntry { plugin, provider, list_models: None });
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

/// The models to offer a harness, in order: those that the user chose, each of the others with the
/// scripted model in its place, and then the others as they are.
fn candidates(subject: Subject, scripted: &ScriptedModel) -> Step<Vec<ResolvedModel>> {
    let is_chosen = |model: &ResolvedModel| subject.job.has_chosen(model);
    let (mut all, others): (Vec<_>, Vec<_>) = models(subject)?.into_iter().partition(is_chosen);
    // On its own provider a harness may use a login, and ignore the endpoint.
    let mut replaced: Vec<_> = others.iter().collect();
    replaced.sort_by_key(|model| model.reference.provider != MADE_UP);
    for model in replaced {
        let apis = model.endpoint.api.into_iter().chain(APIS);
        all.extend(apis.map(|api| scripted.in_place_of(model, api)));
    }
    all.extend(others);
    Ok(all)
}

/// The first of `models` that a harness claims, or else why it claims none.
fn first_claimed(
    subject: Subject,
    harness: usize,
    models: &[ResolvedModel],
) -> Step<Result<ResolvedModel, String>> {
    let mut reasons = Vec::new();
    for model in models {
        match answer(ask(subject, harness, model, false))? {
            Support::Claim { .. } => return Ok(Ok(model.clone())),
            Support::Decline { reason } if reason.is_empty() || reasons.contains(&reason) => {}
            Support::Decline { reason } => reasons.push(reason),
        }
    }
    let problem = match &subject.job.model {
        Some(model) => format!("it does not claim {model}"),
        None => "it claims neither its own providers nor the scripted model; give --model".into(),
    };
    let reasons =
        if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join("; ")) };
    Ok(Err(problem + &reasons))
}

/// Runs `check` on each harness, with the first model that it claims.
pub fn on_targets(subject: Subject, mut check: impl FnMut(&Target) -> Step) -> Step {
    let scripted = ScriptedModel::shared()
        .or_else(|error| cannot_run(format_args!("the scripted model cannot listen: {error}")))?;
    let (job, models) = (subject.job, candidates(subject, scripted)?);
    let mut unable = None;
    let harnesses = subject.plugin.registrations.harnesses.iter().enumerate();
    each(harnesses, NO_HARNESS, |(index, info)| {
        scripted.reset();
        let step = match first_claimed(subject, index, &models)? {
            Ok(model) => check(&Target { subject, index, info: info.clone(), model, scripted }),
            // The model that the user named need not suit every harness.
            Err(why) if job.model.is_some() => return cannot_run(why),
            Err(why) => cannot_run(why),
        };
        if let Err(NotPassed::Skip(SkipKind::CannotRun, why)) = &step {
            unable.get_or_insert_with(|| format!("the harness {:?}: {why}", info.id));
        }
        step
    })?;
    // In a strict run, one harness that works must not hide another that does not.
    unable.filter(|_| job.is_strict).map_or(Ok(()), cannot_run)
}
