//! Sends every agent's models, and every policy, through the routing that turns use.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Finding, HarnessState, Severity};
use crate::config::{Agent, KeyPath, OLLAMA, key_path};
use crate::host::admin::agents;
use crate::host::admin::models::{ANY_MODEL, any_model, server_problem};
use crate::models::{Auth, ModelError, ModelRef, local};
use crate::plugins::PluginUnavailable;
use crate::turn::selection::{self, Cause, Runtime, SelectionError, policy_entries};
use crate::turn::setup::{Route, Setup};
use crate::types::registry::BUILTIN;
use crate::types::{Error, ErrorCode};

struct RouteCheck<'a> {
    setup: &'a Arc<Setup>,
    harnesses: &'a [HarnessState],
    findings: Vec<Finding>,
    /// The harnesses that some turn would get.
    in_use: HashSet<String>,
    /// The harnesses in use that would get no API key from the host.
    keyless: HashSet<String>,
    /// The policies that have been reported, each with the code.
    reported: HashSet<(KeyPath, ErrorCode)>,
}

pub(super) async fn examine(setup: &Arc<Setup>, harnesses: &[HarnessState]) -> Vec<Finding> {
    let agents: Vec<_> = agents::all(setup.config()).collect();
    let (findings, in_use, keyless, reported) = Default::default();
    let mut routes = RouteCheck { setup, harnesses, findings, in_use, keyless, reported };
    for agent in &agents {
        routes.check_models(agent).await;
    }
    routes.check_policies(&agents).await;
    routes.check_harnesses();
    routes.findings
}

impl RouteCheck<'_> {
    async fn check_models(&mut self, agent: &Agent) {
        let mut layers = self.setup.config().agents.layers(agent);
        let owner = layers.find(|(_, settings)| settings.model.is_some());
        let key = owner.map_or(key_path!("agents", "defaults"), |(key, _)| key).join("model");
        let chain = match self.setup.chain(agent, None, None).await {
            Ok(chain) => chain,
            Err(error) => return self.report_refusal(&error, &key, Severity::Error),
        };
        // A missing key is not fatal if a later model in the chain can answer.
        let mut has_fallback = false;
        for model in chain.iter().rev() {
            if let Some(route) = self.route(agent, model, &key).await {
                let problem = (no_endpoint(&route))
                    .or_else(|| self.missing_key(&route, has_fallback))
                    .or(not_served(&route).await);
                has_fallback |= problem.is_none();
                self.findings.extend(problem.map(|finding| finding.at_key(self.setup, &key)));
            }
        }
    }

    /// Routes each model that is known by name, and one unlisted model of each provider.
    async fn check_policies(&mut self, agents: &[Agent]) {
        let config = self.setup.config();
        let catalog = self.setup.catalog(&*self.setup.registry(None).await);
        let listing = catalog.listing();
        let others: Vec<_> = listing.providers.iter().map(|it| any_model(&it.id)).collect();
        let named: Vec<_> = listing.models.into_iter().map(|listed| listed.model).collect();
        let mut applied = HashSet::new();
        for model in named.into_iter().chain(others) {
            for agent in agents {
                let policy = selection::policy(config, agent, &model);
                if let (Runtime::Named(_), Some(rule)) = (&policy.runtime, &policy.rule) {
                    self.route(agent, &model, rule).await;
                }
                applied.extend(policy.rule);
            }
        }
        for entry in policy_entries(config, &catalog) {
            let (message, remedy) = match &entry.ineffective {
                Some(why) => (why.to_string(), why.remedy()),
                None if applied.contains(&entry.rule) => continue,
                None => (
                    "this policy has no effect, because another comes first for every agent".into(),
                    "Remove it, or the one that `tackroom status --model` names",
                ),
            };
            let problem = self.setup.loaded.problem(&entry.rule, message, remedy);
            self.findings.push(Finding::of(Severity::Warning, "policy_ineffective", &problem));
        }
    }

    async fn route(&mut self, agent: &Agent, model: &ModelRef, key: &KeyPath) -> Option<Route> {
        let routed = self.setup.route(agent, model).await;
        match routed.and_then(|route| route.harness().map(drop).map(|()| route)) {
            Ok(route) => {
                self.in_use.insert(route.selection.harness.clone());
                if route.needs_login() {
                    self.keyless.insert(route.selection.harness.clone());
                }
                Some(route)
            }
            Err(error) => {
                // A harness that declines a made-up model may still claim the real ones.
                let declined = error
                    .downcast_ref::<SelectionError>()
                    .is_some_and(|error| matches!(*error.cause, Cause::Unsupported { .. }));
                let unsure = declined && model.model == ANY_MODEL;
                self.report_refusal(
                    &error,
                    key,
                    if unsure { Severity::Warning } else { Severity::Error },
                );
                None
            }
        }
    }

    fn report_refusal(&mut self, error: &Error, key: &KeyPath, severity: Severity) {
        if let Some(PluginUnavailable { plugin, cause, .. }) = error.downcast_ref() {
            return self.findings.push(super::plugin_unavailable(self.setup, plugin, cause));
        }
        let (severity, key, remedy) = match (
            error.downcast_ref::<SelectionError>(),
            error.downcast_ref(),
        ) {
            (Some(error), _) => {
                let key = error.rule.as_ref().unwrap_or(key);
                let is_new = self.reported.insert((key.clone(), error.code()));
                let remedy = match *error.cause {
                    Cause::Unsupported { .. } if is_new || severity == Severity::Error => {
                        "Name a harness that supports the model, or `auto`, in `agentRuntime.id`"
                    }
                    Cause::NotRegistered { .. } if is_new => {
                        "Install, repair or enable the harness's plugin, or change `agentRuntime.id`"
                    }
                    Cause::Failed { .. } if is_new => "Repair or disable the harness's plugin",
                    _ => return,
                };
                (severity, key, remedy)
            }
            (_, Some(ModelError::NoModel { unused_keys, .. })) => {
                let message = match unused_keys.trim_end_matches(['.', '\n']) {
                    "" => "the agent has no model, and no provider has a key".to_owned(),
                    why => format!("the agent has no model. {}", why.replace('\n', " ")),
                };
                let remedy = "Set a key such as ANTHROPIC_API_KEY, set `agents.defaults.model`, or \
                              pass --model to every turn";
                let finding = Finding::new(Severity::Warning, error.code(), message, remedy);
                return self.findings.push(finding.at_key(self.setup, key));
            }
            (_, Some(_)) => (
                severity,
                key,
                "Write `provider/model` with a provider that `tackroom models` lists",
            ),
            _ => (
                severity,
                key,
                "Choose another model or harness; `tackroom status` shows the selection",
            ),
        };
        let finding = Finding::new(severity, error.code(), error, remedy);
        self.findings.push(finding.at_key(self.setup, key));
    }

    fn missing_key(&self, route: &Route, has_fallback: bool) -> Option<Finding> {
        let (model, harness) = (&route.model, &route.selection.harness);
        let Auth::Missing { variable } = &model.auth else { return None };
        let owns_login = |state: &HarnessState| {
            state.id == *harness
                && (state.diagnosis.logged_in.is_some() || state.diagnosis.problem.is_some())
        };
        let is_fatal = match harness.as_str() {
            BUILTIN => !has_fallback,
            _ if model.unset_variable.is_some() => true,
            _ if self.harnesses.iter().any(owns_login) => return None,
            // Only the harness knows whether it wants the key.
            _ => false,
        };
        let severity = if is_fatal { Severity::Error } else { Severity::Warning };
        let message =
            format!("{} runs on {harness} and has no key: {variable} is not set", model.reference);
        Some(Finding::new(
            severity,
            "missing_key",
            message,
            format!("Set {variable} in the environment"),
        ))
    }

    fn check_harnesses(&mut self) {
        for HarnessState { id, plugin, diagnosis } in self.harnesses {
            let (code, problem, matters, remedy) = match &diagnosis.problem {
                Some(problem) => (
                    "harness_problem",
                    problem.as_str(),
                    self.in_use.contains(id),
                    format!(
                        "Repair the plugin {plugin:?} or the program that it runs, or disable it"
                    ),
                ),
                None if diagnosis.logged_in == Some(false) => (
                    "not_logged_in",
                    "it is not logged in",
                    self.keyless.contains(id),
                    "Log in with the harness's own program, or set the provider's key".to_owned(),
                ),
                None => continue,
            };
            let severity = if matters { Severity::Error } else { Severity::Info };
            let remedy = diagnosis.remedy.clone().unwrap_or(remedy);
            self.findings.push(Finding::new(
                severity,
                code,
                format!("the harness {id:?}: {problem}"),
                remedy,
            ));
        }
    }
}

/// It is only a warning, because the server may be started later.
async fn not_served(Route { model, .. }: &Route) -> Option<Finding> {
    let reference = &model.reference;
    let problem = server_problem(&local::served_models(model).await, reference)?;
    let remedy = match reference.provider.as_str() {
        OLLAMA => format!("Run `ollama serve` and `ollama pull {}`", reference.model),
        provider => format!("Start the server, or correct `models.providers.{provider}.baseUrl`"),
    };
    let message = format!("{reference} cannot run, because {problem}");
    Some(Finding::new(Severity::Warning, "not_served", message, remedy))
}

/// The built-in runtime gets every model that no harness claims, even if its provider has no
/// address.
fn no_endpoint(route: &Route) -> Option<Finding> {
    let Route { model, selection, .. } = route;
    (selection.harness == BUILTIN && model.endpoint.base_url.is_none()).then(|| {
        let ModelRef { provider, .. } = &model.reference;
        let (message, remedy) = match route.declined_message() {
            Some(message) if model.address_variable.is_some() => {
                (message, "Set that variable in the environment".to_owned())
            }
            Some(message) => (message, "Repair the provider's own harness".to_owned()),
            None => (
                format!("{} runs on {BUILTIN}, and its provider has no address", model.reference),
                format!(
                    "Set `models.providers.{provider}.baseUrl`, or use a harness that claims it"
                ),
            ),
        };
        Finding::new(Severity::Error, "no_endpoint", message, remedy)
    })
}
