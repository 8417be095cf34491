//! The catalogue as the `models` command shows it. Nothing here holds a credential.

use serde::Serialize;
use tackroom_plugin_api::ModelApi;

use super::catalog::Provider;
use super::local::{Served, is_same_model};
use super::{Auth, Catalog, DEFAULT_CONTEXT_WINDOW, ModelRef, facts};

/// Every provider and every model that is known by name, in order of id.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Listing {
    pub providers: Vec<ProviderListing>,
    pub models: Vec<ModelListing>,
}

/// One provider.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderListing {
    /// The first half of a model reference.
    pub id: String,
    /// A name for people.
    pub label: String,
    /// The plugin that brought it.
    pub plugin: Option<String>,
    /// The endpoint, without a user, a password or a query.
    pub base_url: Option<String>,
    /// The protocol spoken there.
    pub api: Option<ModelApi>,
    /// Whether it can authenticate.
    pub auth: Auth,
    /// Whether nothing is known to be missing.
    pub available: bool,
}

/// One model.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelListing {
    /// `provider/model`.
    pub model: ModelRef,
    /// A name for people.
    pub name: Option<String>,
    /// The context window in tokens.
    pub context_window: u64,
    /// The most tokens that one reply can have, where that is known.
    pub max_tokens: Option<u64>,
    /// Its provider's auth state.
    pub auth: Auth,
    /// Whether nothing is known to be missing.
    pub available: bool,
}

impl Catalog {
    /// Lists the providers and the models that they or any agent name.
    pub fn listing(&self) -> Listing {
        let mut listing = Listing::default();
        for (id, provider) in &self.providers {
            let auth = provider.auth();
            listing.models.extend(provider.models.keys().map(|model| provider.listed(id, model)));
            listing.providers.push(ProviderListing {
                id: id.clone(),
                label: if provider.label.is_empty() { id } else { &provider.label }.clone(),
                plugin: provider.plugin.clone(),
                base_url: provider.endpoint.base_url.as_deref().and_then(display_url),
                api: provider.endpoint.api,
                available: auth.is_available(),
                auth,
            });
        }
        listing
    }

    /// The models that a provider offers beside those of [`listing`](Self::listing): the ones that
    /// its server `served`, and the current ones of the catalogue.
    pub fn offered(&self, id: &str, served: Option<&Served>) -> Vec<ModelListing> {
        let Some(provider) = self.providers.get(id) else { return Vec::new() };
        let vendor = provider.ready.filter(|it| it.offers_catalogue && !provider.endpoint.custom);
        let current = vendor.map(|vendor| facts::current_models(vendor.id)).unwrap_or_default();
        let is_named = |model: &str| provider.models.keys().any(|it| is_same_model(model, it));
        let served = served.into_iter().flat_map(Served::models).map(|model| model.id.as_str());
        let unnamed = served.chain(current).filter(|model| !is_named(model));
        unnamed.map(|model| provider.listed(id, model)).collect()
    }
}

impl Provider {
    fn listed(&self, id: &str, model: &str) -> ModelListing {
        let (stated, facts, auth) = (self.models.get(model), self.facts(id, model), self.auth());
        let window = stated.and_then(|it| it.context_window).or(facts.context_window);
        ModelListing {
            model: ModelRef { provider: id.to_owned(), model: model.to_owned() },
            name: stated.and_then(|it| it.name.clone()).or(facts.name),
            context_window: window.unwrap_or(DEFAULT_CONTEXT_WINDOW),
            max_tokens: stated.and_then(|it| it.max_tokens).or(facts.max_tokens),
            available: auth.is_available(),
            auth,
        }
    }
}

/// A URL without its login and its query, either of which may hold a credential.
fn display_url(url: &str) -> Option<String> {
    let uri: http::Uri = url.parse().ok()?;
    let host = uri.authority()?.as_str().rsplit('@').next()?;
    Some(format!("{}://{host}{}", uri.scheme()?, uri.path().trim_end_matches('/')))
}
