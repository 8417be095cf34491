//! Providers and models: which exist, how a reference is completed, and which endpoint serves it.

mod catalog;
mod facts;
mod listing;
pub(crate) mod local;
pub(crate) mod plan;
mod prices;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use tackroom_plugin_api::{Endpoint, ModelQuery, Secret, ThinkingLevel};

pub use catalog::Catalog;
pub use listing::{Listing, ModelListing, ProviderListing};
pub use prices::Prices;

use crate::config::{InputKind, READY, split_reference};
use crate::types::registry::BUILTIN;
use crate::types::{ErrorCode, into_error};

/// The context window of a model for which nothing states one.
pub const DEFAULT_CONTEXT_WINDOW: u64 = 128_000;

/// The one bundled harness that prefers a key from the environment to its own login.
const AMBIENT_KEY_HARNESS: &str = "codex";

/// `provider/model`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModelRef {
    /// Trimmed and in lower case.
    pub provider: String,
    /// Opaque: it keeps its letter case and may hold `/`.
    pub model: String,
}

impl ModelRef {
    /// The provider, if `text` names one, and the model id.
    pub(crate) fn split(text: &str) -> Result<(Option<String>, &str), ModelError> {
        split_reference(text).ok_or_else(|| ModelError::Invalid(text.to_owned()))
    }
}

impl FromStr for ModelRef {
    type Err = ModelError;

    fn from_str(text: &str) -> Result<Self, ModelError> {
        match Self::split(text)? {
            (Some(provider), model) => Ok(Self { provider, model: model.to_owned() }),
            (None, _) => Err(ModelError::Invalid(text.to_owned())),
        }
    }
}

impl fmt::Display for ModelRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.model)
    }
}

impl Serialize for ModelRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Whether a provider has what it needs to authenticate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Auth {
    /// The host has a key.
    Present,
    /// It needs a key or an address that the environment does not hold.
    Missing {
        /// The variable to set.
        variable: String,
    },
    /// Nothing says that it needs a key.
    NotNeeded,
    /// A harness's own login is used instead of a key.
    Login {
        /// That harness.
        harness: String,
    },
}

impl Auth {
    /// Whether nothing is known to be missing.
    pub fn is_available(&self) -> bool {
        !matches!(self, Self::Missing { .. })
    }
}

impl fmt::Display for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Present => f.write_str("key present"),
            Self::Missing { variable } => write!(f, "missing {variable}"),
            Self::NotNeeded => f.write_str("no key needed"),
            Self::Login { harness } => write!(f, "login of {harness}"),
        }
    }
}

/// A model with everything that an attempt needs to reach it.
#[derive(Debug, Clone, PartialEq)]
pub struct ResolvedModel {
    /// Which model.
    pub reference: ModelRef,
    /// Where it is served.
    pub endpoint: Endpoint,
    /// The provider's key, if the host has one.
    pub api_key: Option<Secret>,
    /// Whether that key came from the provider's usual variable, not from the configuration.
    pub api_key_is_ambient: bool,
    /// The provider's auth state. A missing key does not stop a turn, since a harness may log in.
    pub auth: Auth,
    /// An unset variable that the configured key or a header reads. This does stop a turn.
    pub unset_variable: Option<String>,
    /// The unset variable that a ready provider would take its address from.
    pub address_variable: Option<&'static str>,
    /// The context window in tokens.
    pub context_window: u64,
    /// Whether the configuration or a plugin states the window.
    pub window_is_stated: bool,
    /// The most tokens that one reply can have, where that is known.
    pub max_tokens: Option<u64>,
    /// Whether the configuration or a plugin states `max_tokens`.
    pub max_tokens_is_stated: bool,
    /// Whether the vendor's own limit is too low, unless a request asks for `max_tokens`.
    pub needs_output_limit: bool,
    /// Whether it can think before it answers, where that is known.
    pub reasoning: Option<bool>,
    /// Its thinking levels, from the lowest. It is empty if they are unknown.
    pub levels: Vec<ThinkingLevel>,
    /// What it can be given, where that is known.
    pub input: Option<Vec<InputKind>>,
    /// Its prices, where they are known.
    pub prices: Option<Prices>,
    /// Whether the configuration states the prices.
    pub prices_are_stated: bool,
}

impl ResolvedModel {
    /// The model's level that is [nearest](ThinkingLevel::nearest) to `wanted`. A model that cannot
    /// think gets no level.
    pub fn fit_thinking(&self, wanted: ThinkingLevel) -> Option<ThinkingLevel> {
        (self.reasoning != Some(false)).then(|| wanted.nearest(&self.levels))
    }

    /// Lowers the catalogue's window to the one that a bundled agent gives this model.
    pub(crate) fn fit_window_to(&mut self, harness: &str) {
        let is_catalogued = !self.window_is_stated && !self.endpoint.custom;
        if let Some(vendor) = facts::vendor_of_agent(harness).filter(|_| is_catalogued) {
            let facts = facts::look_up(vendor, &self.reference.model).unwrap_or_default();
            let window = facts.context_window.unwrap_or(DEFAULT_CONTEXT_WINDOW);
            self.context_window = self.context_window.min(window);
        }
    }

    /// Whether a harness is always given `max_tokens`. An agent program has defaults of its own,
    /// which the catalogue does not replace.
    pub fn sends_max_tokens_on(&self, harness: &str) -> bool {
        self.max_tokens_is_stated || self.needs_output_limit && harness == BUILTIN
    }

    /// Whether a harness is sure to use the provider's key, and not a login of its own.
    pub fn uses_key_on(&self, harness: &str) -> bool {
        let takes_any_key = [BUILTIN, AMBIENT_KEY_HARNESS].contains(&harness);
        self.api_key.is_some() && (takes_any_key || !self.api_key_is_ambient)
    }

    /// The prices that a harness pays. The catalogue's do not apply where the harness may use a
    /// subscription's login in place of a key.
    pub fn prices_on(&self, harness: &str) -> Option<&Prices> {
        let pays_by_token = harness == BUILTIN || self.uses_key_on(harness);
        self.prices.as_ref().filter(|_| self.prices_are_stated || pays_by_token)
    }

    /// Fails if the provider's configuration names a variable that is not set. Turns check this,
    /// but `status` and `models` do not.
    pub fn require_variables(&self) -> Result<(), ModelError> {
        self.unset_variable.clone().map_or(Ok(()), |variable| {
            Err(ModelError::UnsetVariable { provider: self.reference.provider.clone(), variable })
        })
    }

    /// The query that asks a harness about this model. It has no key and no headers.
    pub fn query(&self, explicit: bool) -> ModelQuery {
        ModelQuery {
            provider: self.reference.provider.clone(),
            model: self.reference.model.clone(),
            endpoint: Endpoint { headers: Default::default(), ..self.endpoint.clone() },
            has_api_key: self.api_key.is_some(),
            explicit,
        }
    }
}

/// Why a model cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ModelError {
    /// `unused_keys` has a line for each key that is set and gives no default model.
    #[error("no model is chosen. {unused_keys}{}", ways_to_start(known))]
    NoModel { known: Vec<String>, unused_keys: String },
    #[error("{0:?} is not a model reference. Write it as `provider/model`")]
    Invalid(String),
    #[error("several providers list the model {model:?}. Name one of: {}", choices.join(", "))]
    Ambiguous { model: String, choices: Vec<String> },
    #[error(
        "there is no provider {provider:?}{}. Name one of: {}; or add it to `models.providers`, or \
         install the plugin that brings it",
        nearest.as_ref().map(|name| format!(" (did you mean {name:?}?)")).unwrap_or_default(),
        known.join(", ")
    )]
    UnknownProvider { provider: String, nearest: Option<String>, known: Vec<String> },
    /// The plugin that would bring the provider is disabled or was refused.
    #[error("there is no provider {provider:?}, as {reason}")]
    PluginNotLoaded { provider: String, reason: String },
    #[error(
        "the provider {provider:?} reads its key or a header from {variable}, which is not set. \
         Set that environment variable"
    )]
    UnsetVariable { provider: String, variable: String },
}

into_error!(ModelError);

/// The commands that get a newcomer to a first reply. `known` has the ids of the providers.
fn ways_to_start(known: &[String]) -> String {
    let mut keys = READY.iter().filter_map(|ready| ready.key_variables.first().copied());
    let first = keys.next().unwrap_or_default();
    let mut lines = vec![
        "Start in one of these ways:".to_owned(),
        format!("With an API key:          {first}=... tackroom run hi"),
    ];
    for (provider, way, model) in [
        ("claude-cli", "With Claude Code's login:", "sonnet"),
        ("codex", "With Codex's login:", "default"),
        ("ollama", "With a model in Ollama:", "MODEL"),
    ] {
        if known.iter().any(|id| id == provider) {
            lines.push(format!("{way:<26}tackroom run hi --model {provider}/{model}"));
        }
    }
    lines.push(format!("These keys work too: {}.", Vec::from_iter(keys).join(", ")));
    lines.push(
        "`tackroom models` lists what can run. To keep a choice, set `agents.defaults.model` in \
         the configuration"
            .to_owned(),
    );
    lines.join("\n")
}

impl ModelError {
    /// The error's code in JSON.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::NoModel { .. } => ErrorCode::NoModel,
            Self::Invalid(_) | Self::Ambiguous { .. } => ErrorCode::InvalidModel,
            Self::UnknownProvider { .. } | Self::PluginNotLoaded { .. } => {
                ErrorCode::UnknownProvider
            }
            Self::UnsetVariable { .. } => ErrorCode::Auth,
        }
    }
}
