//! Merges the providers: first the ready ones, then those of plugins, then the configuration.

use std::collections::BTreeMap;

use tackroom_plugin_api::{Endpoint, ModelApi, Secret};

use super::facts::{self, AGENT_PROVIDERS, Facts};
use super::prices::Prices;
use super::{Auth, DEFAULT_CONTEXT_WINDOW, ModelError, ModelRef, ResolvedModel};
use crate::config::{
    Agent, Config, Env, ModelConfig, ProviderConfig, READY, ReadyProvider, fold_id,
};
use crate::system::http_client::KEY_HEADERS;
use crate::types::nearest;
use crate::types::registry::{ProviderEntry, runtime_id};

/// Every provider, with its endpoint, its key and the models that are known by name.
#[derive(Debug, Clone)]
pub struct Catalog {
    pub(super) providers: BTreeMap<String, Provider>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Provider {
    pub label: String,
    pub plugin: Option<String>,
    pub endpoint: Endpoint,
    pub models: BTreeMap<String, ModelConfig>,
    /// Its row in the table of ready providers, unless it has replaced that provider.
    pub ready: Option<&'static ReadyProvider>,
    custom_api: Option<ModelApi>,
    api_key: Option<Secret>,
    api_key_is_ambient: bool,
    key_variable: Option<String>,
    unset_variable: Option<String>,
    gateway_variable: Option<&'static str>,
    login_harness: Option<String>,
}

impl Provider {
    fn ready(ready: &'static ReadyProvider, env: Env<'_>) -> Self {
        let variables = ready.key_variables;
        let is_set = |name: &&&str| env(name).is_some_and(|key| !key.trim().is_empty());
        Self {
            label: ready.label.to_owned(),
            endpoint: Endpoint {
                base_url: ready.address.base_url(env),
                api: Some(ready.api),
                // A provider without a key is the operator's own server.
                custom: variables.is_empty(),
                ..Endpoint::default()
            },
            ready: Some(ready),
            custom_api: ready.custom_api,
            key_variable: variables.iter().find(is_set).or(variables.first()).map(|&it| it.into()),
            gateway_variable: ready.gateway_variable(env),
            ..Self::default()
        }
    }

    /// Whether a provider with the same id and another address takes this one's place.
    fn is_replaceable(&self) -> bool {
        self.ready.is_some_and(|ready| ready.custom_api.is_none())
    }

    /// The variable that suggests that the key from the environment is a gateway's.
    fn gateway_variable(&self) -> Option<&'static str> {
        self.gateway_variable.filter(|_| self.api_key_is_ambient && !self.endpoint.custom)
    }

    /// A line that says why its key gives no default model. `id` is the provider's.
    fn why_key_is_unused(&self, id: &str) -> Option<String> {
        self.api_key.as_ref()?;
        if let Some(variable) = self.address_variable() {
            return Some(format!("The key for {id} needs an address in {variable}.\n"));
        }
        Some(format!(
            "{} is set, so the key for {id} may be a gateway's, and it was not used. To use the \
             gateway, set `models.providers.{id}.baseUrl` and name a model.\n",
            self.gateway_variable()?
        ))
    }

    /// The variable that a ready provider lacks for its address.
    fn address_variable(&self) -> Option<&'static str> {
        self.ready.filter(|_| self.endpoint.base_url.is_none())?.address.variable()
    }

    /// What the catalogue knows of one of its models. `id` is the provider's.
    pub fn facts(&self, id: &str, model: &str) -> Facts {
        let vendor = ReadyProvider::hosting(&self.endpoint).or_else(|| ReadyProvider::with_id(id));
        let vendor = vendor.map(|vendor| vendor.id).or_else(|| facts::vendor_of_agent(id));
        vendor.and_then(|vendor| facts::look_up(vendor, model)).unwrap_or_default()
    }

    pub fn auth(&self) -> Auth {
        let missing = |variable: &String| Auth::Missing { variable: variable.clone() };
        let is_key = |name: &String| KEY_HEADERS.iter().any(|key| name.eq_ignore_ascii_case(key));
        if let Some(variable) = self.address_variable() {
            return Auth::Missing { variable: variable.to_owned() };
        }
        match self {
            Self { unset_variable: Some(variable), .. } => missing(variable),
            Self { api_key: Some(_), .. } => Auth::Present,
            Self { login_harness: Some(harness), .. } => Auth::Login { harness: harness.clone() },
            // A custom endpoint, such as a local server, may not need the vendor's key.
            Self { key_variable: Some(variable), .. } if !self.endpoint.custom => {
                if self.endpoint.headers.keys().any(is_key) {
                    Auth::Present
                } else {
                    missing(variable)
                }
            }
            _ => Auth::NotNeeded,
        }
    }

    fn model(&mut self, id: &str) -> &mut ModelConfig {
        self.models.entry(id.to_owned()).or_default()
    }

    fn configure(&mut self, config: &ProviderConfig) {
        let own = self.endpoint.base_url.as_deref().map(|url| url.trim_end_matches('/'));
        if let Some(url) = &config.base_url
            && !own.is_some_and(|own| own.eq_ignore_ascii_case(url))
        {
            // The vendor's key must not go to an address that it was not meant for.
            if self.is_replaceable() {
                *self = Self::default();
            }
            self.endpoint.base_url = Some(url.clone());
            self.endpoint.api = self.custom_api.or(Some(ModelApi::OpenAiCompletions));
            self.endpoint.custom = true;
        }
        let endpoint = &mut self.endpoint;
        endpoint.api = config.api.or(endpoint.api);
        endpoint.timeout_ms = config.timeout_seconds.map(|seconds| seconds * 1000);
        endpoint.headers.clone_from(&config.headers);
        self.api_key.clone_from(&config.api_key);
        self.unset_variable = config.unset_variables.first().cloned();
        for stated in &config.models {
            let known = self.model(&stated.id);
            *known = ModelConfig {
                name: stated.name.clone().or(known.name.take()),
                context_window: stated.context_window.or(known.context_window),
                max_tokens: stated.max_tokens.or(known.max_tokens),
                ..stated.clone()
            };
        }
    }
}

impl Catalog {
    /// Merges the providers and reads their keys.
    pub fn new(config: &Config, registered: &[ProviderEntry], env: Env<'_>) -> Self {
        let ready = READY.iter().map(|ready| (ready.id.to_owned(), Provider::ready(ready, env)));
        let mut providers: BTreeMap<_, _> = ready.collect();
        for ProviderEntry { plugin, provider: declared, .. } in registered {
            let id = fold_id(&declared.id);
            if providers.get(&id).is_some_and(Provider::is_replaceable) {
                providers.remove(&id);
            }
            // A provider that cannot be replaced takes models and a login, but no new address.
            let provider = providers.entry(id).or_insert_with(|| Provider {
                label: declared.label.clone(),
                plugin: Some(plugin.clone()),
                endpoint: Endpoint {
                    base_url: declared.base_url.clone(),
                    api: (declared.api)
                        .or(declared.base_url.as_ref().map(|_| ModelApi::OpenAiCompletions)),
                    ..Endpoint::default()
                },
                custom_api: declared.api,
                key_variable: declared.api_key_env.clone(),
                ..Provider::default()
            });
            provider.login_harness = declared.login_harness.as_deref().map(runtime_id);
            for listed in &declared.models {
                let model = provider.model(&listed.id);
                model.name.clone_from(&listed.name);
                model.context_window = listed.context_window.filter(|&tokens| tokens > 0);
                model.max_tokens = listed.max_tokens.filter(|&tokens| tokens > 0);
            }
        }
        for (id, configured) in &config.models.providers {
            providers.entry(id.clone()).or_default().configure(configured);
        }
        for provider in providers.values_mut() {
            // If the operator named a variable that is unset, the usual variable is not used.
            if provider.api_key.is_none() && provider.unset_variable.is_none() {
                let key = provider.key_variable.as_deref().and_then(env).unwrap_or_default();
                provider.api_key = (!key.trim().is_empty()).then(|| Secret::new(key.trim()));
                provider.api_key_is_ambient = provider.api_key.is_some();
            }
        }
        for (_, settings) in config.agents.all() {
            let chosen = settings.model.iter();
            let chosen =
                chosen.flat_map(|choice| choice.primary().into_iter().chain(choice.fallbacks()));
            for named in
                chosen.chain(settings.models.keys()).flat_map(|text| text.parse::<ModelRef>())
            {
                if let Some(provider) = providers.get_mut(&named.provider) {
                    provider.model(&named.model);
                }
            }
        }
        Self { providers }
    }

    /// Whether this id is that of a ready provider which a plugin's would replace.
    pub(crate) fn is_replaceable(&self, id: &str) -> bool {
        self.providers.get(id).is_some_and(Provider::is_replaceable)
    }

    /// Whether a provider with this normalised id exists.
    pub fn has_provider(&self, id: &str) -> bool {
        self.providers.contains_key(id)
    }

    /// The environment variables that providers read their keys from unless one is configured.
    pub fn key_variables(&self) -> impl Iterator<Item = &str> {
        self.providers.values().filter_map(|provider| provider.key_variable.as_deref())
    }

    /// Reads a reference. A bare model id goes to the one provider that lists it, or else to
    /// `default_provider`.
    pub fn complete(
        &self,
        text: &str,
        default_provider: Option<&str>,
    ) -> Result<ModelRef, ModelError> {
        let (provider, model) = ModelRef::split(text)?;
        let reference =
            |provider: &str| ModelRef { provider: provider.into(), model: model.into() };
        if let Some(provider) = provider {
            return Ok(reference(&provider));
        }
        let agent = |id: &str| {
            let is_of_plugin = self.providers.get(id).is_some_and(|it| it.plugin.is_some());
            is_of_plugin && AGENT_PROVIDERS.iter().any(|(agent, _)| *agent == id)
        };
        // The agents list `default`, which is also what many local servers call their one model.
        let listing = self.providers.iter().filter(|(id, known)| {
            let is_agent = agent(id) || known.plugin.as_deref() == Some("acp");
            known.models.contains_key(model) && !(model == "default" && is_agent)
        });
        let codex = Some("codex").filter(|id| agent(id) && model.starts_with("gpt-"));
        let default_provider = default_provider.or(codex);
        match &listing.map(|(id, _)| reference(id)).collect::<Vec<_>>()[..] {
            [] => default_provider.map(reference).ok_or_else(|| ModelError::Invalid(text.into())),
            [only] => Ok(only.clone()),
            several => Err(ModelError::Ambiguous {
                model: model.to_owned(),
                choices: several.iter().map(ModelRef::to_string).collect(),
            }),
        }
    }

    /// The ready providers that have a key at their own address, in the order of the table.
    fn keyed(&self) -> impl Iterator<Item = (&'static ReadyProvider, &Provider)> {
        let providers = READY.iter().filter_map(|ready| self.providers.get(ready.id));
        let keyed = providers.filter(|it| it.auth() == Auth::Present && !it.endpoint.custom);
        let keyed = keyed.filter(|provider| provider.gateway_variable().is_none());
        keyed.filter_map(|provider| Some((provider.ready?, provider)))
    }

    /// The model of an agent that has none, with the reason for that choice.
    pub fn default_model(&self) -> Option<(ModelRef, String)> {
        self.keyed().find_map(|(ready, provider)| {
            let model = ModelRef { provider: ready.id.into(), model: ready.default_model?.into() };
            let key = match provider.key_variable.as_ref().filter(|_| provider.api_key_is_ambient) {
                Some(variable) => format!("{variable} is set"),
                None => format!("{} has a key", ready.id),
            };
            Some((model, format!("no model is configured and {key}")))
        })
    }

    /// The models that a turn may try, in order and each once: `requested` alone, or else the
    /// agent's model and its fallbacks. The list is never empty.
    pub fn chain(
        &self,
        agent: &Agent,
        requested: Option<&str>,
    ) -> Result<Vec<ModelRef>, ModelError> {
        let primary = match &agent.model {
            Some(text) => self.complete(text, None),
            None => match self.default_model() {
                Some((model, _)) => Ok(model),
                None => Err(ModelError::NoModel {
                    known: self.ids(),
                    unused_keys: (self.providers.iter())
                        .filter_map(|(id, provider)| provider.why_key_is_unused(id))
                        .collect(),
                }),
            },
        };
        if let Some(text) = requested {
            let provider = if agent.model.is_some() {
                primary.as_ref().ok().map(|model| model.provider.as_str())
            } else {
                let mut keyed = self.keyed().map(|(ready, _)| ready.id);
                keyed.find(|id| facts::look_up(id, text.trim()).is_some())
            };
            return Ok(vec![self.complete(text, provider)?]);
        }
        let mut chain = vec![primary?];
        for text in &agent.fallbacks {
            let model = self.complete(text, Some(&chain[0].provider))?;
            if !chain.contains(&model) {
                chain.push(model);
            }
        }
        Ok(chain)
    }

    /// Looks a model up. A known provider accepts any model id.
    pub fn resolve(&self, reference: &ModelRef) -> Result<ResolvedModel, ModelError> {
        let id = &reference.provider;
        let provider = self.providers.get(id).ok_or_else(|| ModelError::UnknownProvider {
            provider: id.clone(),
            nearest: self.nearest(id).map(str::to_owned),
            known: self.ids(),
        })?;
        let model = provider.models.get(&reference.model).cloned().unwrap_or_default();
        let facts = provider.facts(id, &reference.model);
        let vendor = ReadyProvider::behind(id, &provider.endpoint);
        Ok(ResolvedModel {
            reference: reference.clone(),
            endpoint: provider.endpoint.clone(),
            api_key: provider.api_key.clone(),
            api_key_is_ambient: provider.api_key_is_ambient,
            auth: provider.auth(),
            unset_variable: provider.unset_variable.clone(),
            address_variable: provider.address_variable(),
            context_window: (model.context_window.or(facts.context_window))
                .unwrap_or(DEFAULT_CONTEXT_WINDOW),
            window_is_stated: model.context_window.is_some(),
            max_tokens: model.max_tokens.or(facts.max_tokens),
            max_tokens_is_stated: model.max_tokens.is_some(),
            needs_output_limit: vendor.is_some_and(|vendor| vendor.needs_output_limit),
            reasoning: model.reasoning.or(facts.reasoning),
            levels: facts.levels,
            input: model.input.or(facts.input),
            prices_are_stated: model.cost.is_some(),
            prices: match model.cost {
                Some(cost) => Prices::configured(cost, facts.prices.as_ref()),
                None => facts.prices,
            },
        })
    }

    /// The provider that an unknown id may have been meant for.
    fn nearest(&self, id: &str) -> Option<&str> {
        let renamed = READY.iter().find(|ready| ready.other_name == Some(id)).map(|ready| ready.id);
        let misspelled = || nearest(id, self.providers.keys().map(String::as_str));
        renamed.or_else(|| misspelled().and_then(|(name, close)| close.then_some(name)))
    }

    fn ids(&self) -> Vec<String> {
        self.providers.keys().cloned().collect()
    }
}
