//! The providers and models, the harness that each would get, and whether it can run.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::Serialize;
use tackroom_plugin_api::{Failure, TurnError};

use super::{HarnessState, agents};
use crate::config::{OLLAMA, process_env};
use crate::host::Host;
use crate::models::local::{self, Served};
use crate::models::{Catalog, Listing, ModelListing, ModelRef, ProviderListing};
use crate::turn::setup::{Route, Setup};
use crate::types::Error;
use crate::types::registry::{BUILTIN, ProviderEntry};

pub(super) const ANY_MODEL: &str = "*";
/// The most models that a plugin may list for one provider.
const MAX_LIVE_MODELS: usize = 10_000;
/// How long a list is reused. Making one starts the agent programs and asks the local servers.
const LIST_LIFETIME: Duration = Duration::from_secs(30);

/// A model of the provider that no setting names. Its route shows what any unlisted model gets.
pub(super) fn any_model(provider: &str) -> ModelRef {
    ModelRef { provider: provider.to_owned(), model: ANY_MODEL.to_owned() }
}

/// What [`Host::models`] found, in order of id.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Models {
    /// Every provider, with the harness that its unlisted models would get.
    pub providers: Vec<Routed<ProviderListing>>,
    /// Every model that a provider or an agent names, and those that the available providers offer.
    pub models: Vec<Routed<ModelListing>>,
    /// The ids of the agents that have a model that can run.
    pub agents: Vec<String>,
    /// What each harness reports about itself.
    pub harnesses: Vec<HarnessState>,
}

/// A provider or a model, with the harness that a turn on it would get.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Routed<T> {
    /// The provider or the model.
    #[serde(flatten)]
    pub listing: T,
    /// The harness's id, unless the selection fails.
    pub harness: Option<String>,
    /// Why the selection fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
}

impl<T> Routed<T> {
    fn new(listing: T, route: Result<Route, Error>) -> Self {
        match route {
            Ok(route) => Self { listing, harness: Some(route.selection.harness), error: None },
            Err(error) => Self { listing, harness: None, error: Some(error.into()) },
        }
    }
}

/// The last answer of [`Host::recent_models`].
pub(in crate::host) struct RecentModels {
    setup: Weak<Setup>,
    made: Instant,
    models: Arc<Models>,
}

/// What decides whether a route can run, beside the configuration.
struct Availability<'a> {
    harnesses: &'a [HarnessState],
    /// What each provider's server has said.
    servers: HashMap<String, Served>,
}

impl Availability<'_> {
    fn can_run(&self, route: &Result<Route, Error>) -> bool {
        let Ok(route @ Route { model, selection, .. }) = route else { return false };
        let state = self.harnesses.iter().find(|state| state.id == selection.harness);
        let diagnosis = state.map(|state| &state.diagnosis);
        let can_authenticate = match diagnosis.and_then(|diagnosis| diagnosis.logged_in) {
            Some(logged_in) if route.needs_login() => logged_in,
            _ => model.auth.is_available(),
        };
        let served = self.servers.get(&model.reference.provider);
        can_authenticate
            && route.harness().is_ok()
            && model.unset_variable.is_none()
            && diagnosis.is_none_or(|diagnosis| diagnosis.problem.is_none())
            && (selection.harness != BUILTIN || model.endpoint.base_url.is_some())
            && served.is_none_or(|served| server_problem(served, &model.reference).is_none())
    }
}

/// Why a local server cannot run a model. Only Ollama is sure to list every id that it takes.
pub(super) fn server_problem(served: &Served, model: &ModelRef) -> Option<&'static str> {
    match served {
        Served::Unreachable => Some("its server does not answer"),
        Served::Models(_) if model.provider == OLLAMA && model.model != ANY_MODEL => {
            served.find(&model.model).is_none().then_some("its server does not have it")
        }
        _ => None,
    }
}

/// The provider with the models that its plugin lists now. If the plugin cannot say, the provider
/// keeps those that it was registered with.
async fn with_live_models(
    setup: &Setup,
    catalog: &Catalog,
    entry: &ProviderEntry,
) -> ProviderEntry {
    let (mut entry, limit) = (entry.clone(), setup.limits.diagnose);
    let Some(list) = &entry.list_models else { return entry };
    let late = |_| Failure::harness(format_args!("it took more than {limit:?}"));
    match tokio::time::timeout(limit, list(&())).await.map_err(late).flatten() {
        Ok(mut models) if models.len() <= MAX_LIVE_MODELS => {
            models.retain(|model| !model.id.trim().is_empty());
            entry.provider.models = models;
        }
        listed => {
            let too_many = format!("it has more than {MAX_LIVE_MODELS}");
            let why = listed.err().map_or(too_many, |failure| failure.message);
            let (plugin, why) = (&entry.plugin, setup.secrets(catalog).scrub(&why).into_owned());
            tracing::warn!(target: "plugins", plugin, "it did not list its current models: {why}");
        }
    }
    entry
}

impl Host {
    /// Lists the providers, and the models that they or any agent name. It starts every plugin.
    pub async fn catalog(&self) -> Listing {
        let setup = self.setup();
        setup.catalog(&*setup.registry(None).await).listing()
    }

    /// The [`catalog`](Self::catalog) and the models that the available providers offer, under an
    /// agent's policies. `None` stands for the default agent.
    ///
    /// Each entry has the harness that it would get, and is `available` only if it can run. To find
    /// that out, this asks every harness about its login. It asks local servers, and the plugins
    /// that can say, for their models.
    pub async fn models(&self, agent: Option<&str>) -> Result<Models, Error> {
        let setup = &self.setup();
        let agent = &setup.agent(agent, None)?;
        let registry = setup.registry(None).await;
        let catalog = &setup.catalog(&registry);
        let listed = catalog.listing().providers;
        let resolved = listed.iter().flat_map(|provider| catalog.resolve(&any_model(&provider.id)));
        let servers = resolved.map(|any| async move {
            let served = local::served_models(&any).await;
            (any.reference.provider, served)
        });
        let routes = listed.iter().map(|it| async { setup.route(agent, &any_model(&it.id)).await });
        let live = registry.providers.iter().map(|entry| with_live_models(setup, catalog, entry));
        let (harnesses, servers, routes, live) = tokio::join!(
            self.diagnose_harnesses(),
            join_all(servers),
            join_all(routes),
            join_all(live)
        );
        let catalog = Catalog::new(setup.config(), &live, &process_env);
        let mut candidates = catalog.listing().models;
        let known = Availability { harnesses: &harnesses, servers: servers.into_iter().collect() };

        let mut providers = Vec::new();
        for (mut provider, route) in listed.into_iter().zip(routes) {
            provider.available = known.can_run(&route);
            if provider.available {
                candidates.extend(catalog.offered(&provider.id, known.servers.get(&provider.id)));
            }
            providers.push(Routed::new(provider, route));
        }
        candidates.sort_by(|a, b| a.model.cmp(&b.model));
        let mut models = Vec::new();
        for mut listed in candidates {
            let route = setup.route(agent, &listed.model).await;
            listed.available = known.can_run(&route);
            let served = known.servers.get(&listed.model.provider);
            if let Ok(Route { model, .. }) = &route
                && !model.window_is_stated
            {
                let by_plugin =
                    catalog.resolve(&listed.model).ok().filter(|it| it.window_is_stated);
                let told = served.and_then(|it| it.find(&listed.model.model)?.window);
                let told = told.or(by_plugin.map(|it| it.context_window));
                listed.context_window = told.unwrap_or(model.context_window);
            }
            models.push(Routed::new(listed, route));
        }
        let mut agents = Vec::new();
        for agent in Vec::from_iter(agents::all(setup.config())) {
            for model in setup.chain(&agent, None, None).await.unwrap_or_default() {
                if known.can_run(&setup.route(&agent, &model).await) {
                    agents.push(agent.id);
                    break;
                }
            }
        }
        Ok(Models { providers, models, agents, harnesses })
    }

    /// The default agent's [`models`](Self::models), for clients that ask often. One answer serves
    /// them all until it is old, or until the host reloads.
    pub(crate) async fn recent_models(&self) -> Result<Arc<Models>, Error> {
        let mut recent = self.0.recent_models.lock().await;
        let setup = Arc::downgrade(&self.setup());
        if let Some(recent) = &*recent
            && recent.setup.ptr_eq(&setup)
            && recent.made.elapsed() < LIST_LIFETIME
        {
            return Ok(Arc::clone(&recent.models));
        }
        let models = Arc::new(self.models(None).await?);
        *recent = Some(RecentModels { setup, made: Instant::now(), models: Arc::clone(&models) });
        Ok(models)
    }

    /// Resolves a model's name as a turn of the default agent would, and checks that its provider
    /// exists. A known provider takes any model, listed or not. It starts every plugin.
    pub async fn model(&self, name: &str) -> Result<ModelRef, Error> {
        let setup = self.setup();
        let model = setup.chain(&setup.agent(None, None)?, Some(name), None).await?.remove(0);
        setup.catalog(&*setup.registry(None).await).resolve(&model)?;
        Ok(model)
    }
}
