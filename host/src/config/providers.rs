//! The providers that exist without configuration, and the syntax of a model reference.

use tackroom_plugin_api::{Endpoint, ModelApi};

use super::fold_id;
use crate::types::Quirk;

/// A provider that exists without configuration.
pub(crate) struct Official {
    pub id: &'static str,
    pub label: &'static str,
    pub base_url: &'static str,
    pub api: ModelApi,
    /// The API to assume when the operator sets another `baseUrl`.
    pub custom_api: ModelApi,
    pub key_variable: &'static str,
}

pub(crate) const OFFICIAL: [Official; 2] = [
    Official {
        id: "anthropic",
        label: "Anthropic",
        base_url: "https://api.anthropic.com",
        api: ModelApi::AnthropicMessages,
        custom_api: ModelApi::AnthropicMessages,
        key_variable: "ANTHROPIC_API_KEY",
    },
    Official {
        id: "openai",
        label: "OpenAI",
        base_url: "https://api.openai.com/v1",
        api: ModelApi::OpenAiResponses,
        custom_api: ModelApi::OpenAiCompletions,
        key_variable: "OPENAI_API_KEY",
    },
];

/// The quirks that are known of a model at an endpoint.
pub(crate) fn quirks(provider: &str, endpoint: &Endpoint, _model: &str) -> Vec<Quirk> {
    if provider == "openai" && !endpoint.custom {
        vec![Quirk::MaxCompletionTokens, Quirk::CacheKey]
    } else {
        Vec::new()
    }
}

/// A model reference's provider, if it names one, and its model id; `None` if it is malformed.
pub(crate) fn split_reference(text: &str) -> Option<(Option<String>, &str)> {
    let (provider, model) = match text.split_once('/') {
        Some((provider, model)) => (Some(fold_id(provider)), model.trim()),
        None => (None, text.trim()),
    };
    let blank = provider.as_deref() == Some("") || matches!(model, "" | "*");
    (!blank && !text.trim().contains(char::is_control)).then_some((provider, model))
}
