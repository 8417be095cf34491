//! The providers that exist without configuration, and the syntax of a model reference.

use tackroom_plugin_api::ModelApi::{AnthropicMessages, OpenAiCompletions, OpenAiResponses};
use tackroom_plugin_api::{Endpoint, ModelApi};

use super::address::Address;
use super::{Env, fold_id, process_env};
use crate::types::Quirk::{self, *};

/// A provider that exists without configuration.
#[derive(Debug)]
pub(crate) struct ReadyProvider {
    pub id: &'static str,
    pub label: &'static str,
    /// The name that other programs have for it. An error suggests `id` in its place.
    pub other_name: Option<&'static str>,
    pub address: Address,
    pub api: ModelApi,
    /// The API to assume when the operator sets another `baseUrl`. A provider that has one keeps
    /// its key at that address, and no plugin can replace it.
    pub custom_api: Option<ModelApi>,
    /// Whether its id at another address still stands for this vendor, as it does for a proxy.
    pub id_names_vendor: bool,
    /// The variables that may hold its key. The first that is set counts.
    pub key_variables: &'static [&'static str],
    /// The variables with which the vendor's own tools are sent to a gateway. The key is then the
    /// gateway's, so it does not make this provider the default.
    pub gateway_variables: &'static [&'static str],
    /// The model to use if none is configured.
    pub default_model: Option<&'static str>,
    /// Whether every account can use the catalogue's models under those ids.
    pub offers_catalogue: bool,
    /// Whether requests ask for the catalogue's output limit. Most providers allow that much
    /// unasked, and some count a requested limit against a quota or a balance.
    pub needs_output_limit: bool,
    /// The most tools that one request can have.
    pub max_tools: Option<usize>,
    pub quirks: &'static [Quirk],
}

/// The id of the provider that is asked for its models at any address.
pub(crate) const OLLAMA: &str = "ollama";

const USUAL: ReadyProvider = ReadyProvider {
    id: "",
    label: "",
    other_name: None,
    address: Address::Fixed(""),
    api: OpenAiCompletions,
    custom_api: None,
    id_names_vendor: true,
    key_variables: &[],
    gateway_variables: &[],
    default_model: None,
    offers_catalogue: true,
    needs_output_limit: false,
    max_tools: None,
    quirks: &[],
};

/// If several have a key and no model is configured, the first gives the default model.
pub(crate) static READY: [ReadyProvider; 10] = [
    ReadyProvider {
        id: "anthropic",
        label: "Anthropic",
        address: Address::Fixed("https://api.anthropic.com"),
        api: AnthropicMessages,
        custom_api: Some(AnthropicMessages),
        key_variables: &["ANTHROPIC_API_KEY"],
        gateway_variables: &["ANTHROPIC_BASE_URL"],
        default_model: Some("claude-sonnet-5-6"),
        needs_output_limit: true,
        ..USUAL
    },
    ReadyProvider {
        id: "openai",
        label: "OpenAI",
        address: Address::Fixed("https://api.openai.com/v1"),
        api: OpenAiResponses,
        custom_api: Some(OpenAiCompletions),
        id_names_vendor: false,
        key_variables: &["OPENAI_API_KEY"],
        gateway_variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
        default_model: Some("gpt-6.2-sol"),
        max_tools: Some(128),
        quirks: &[MaxCompletionTokens, CacheKey],
        ..USUAL
    },
    ReadyProvider {
        id: "openrouter",
        label: "OpenRouter",
        address: Address::Fixed("https://openrouter.ai/api/v1"),
        key_variables: &["OPENROUTER_API_KEY"],
        default_model: Some("anthropic/claude-sonnet-5.6"),
        ..USUAL
    },
    ReadyProvider {
        id: "deepseek",
        label: "DeepSeek",
        address: Address::Fixed("https://api.deepseek.com"),
        key_variables: &["DEEPSEEK_API_KEY"],
        default_model: Some("deepseek-flash"),
        needs_output_limit: true,
        max_tools: Some(128),
        quirks: &[ReasoningOnEveryMessage, ThinkingSwitch],
        ..USUAL
    },
    ReadyProvider {
        id: "mistral",
        label: "Mistral",
        address: Address::Fixed("https://api.mistral.ai/v1"),
        key_variables: &["MISTRAL_API_KEY"],
        default_model: Some("mistral-large-latest"),
        quirks: &[AlternateRoles, ShortCallIds, RandomSeed, NoStreamOptions],
        ..USUAL
    },
    ReadyProvider {
        id: "xai",
        label: "xAI",
        address: Address::Fixed("https://api.x.ai/v1"),
        key_variables: &["XAI_API_KEY"],
        default_model: Some("grok-4.7"),
        ..USUAL
    },
    ReadyProvider {
        id: "groq",
        label: "Groq",
        address: Address::Fixed("https://api.groq.com/openai/v1"),
        key_variables: &["GROQ_API_KEY"],
        gateway_variables: &["GROQ_BASE_URL"],
        default_model: Some("openai/gpt-oss-120b"),
        max_tools: Some(128),
        quirks: &[MaxCompletionTokens, NoStreamOptions],
        ..USUAL
    },
    // It comes late, because `GOOGLE_API_KEY` may be meant for another of Google's services.
    ReadyProvider {
        id: "gemini",
        label: "Google Gemini",
        other_name: Some("google"),
        address: Address::Fixed("https://generativelanguage.googleapis.com/v1beta/openai"),
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        gateway_variables: &["GOOGLE_GEMINI_BASE_URL"],
        default_model: Some("gemini-flash-latest"),
        quirks: &[SignedCalls],
        ..USUAL
    },
    ReadyProvider {
        id: "azure",
        label: "Azure OpenAI",
        other_name: Some("azure-openai"),
        address: Address::AzureResource,
        // Newer GPT models refuse tools on Chat Completions unless they do not think.
        api: OpenAiResponses,
        key_variables: &["AZURE_OPENAI_API_KEY"],
        default_model: Some("gpt-6.2-sol"),
        offers_catalogue: false,
        max_tools: Some(128),
        quirks: &[ApiKeyHeader, MaxCompletionTokens],
        ..USUAL
    },
    ReadyProvider { id: OLLAMA, label: "Ollama", address: Address::OllamaHost, ..USUAL },
];

/// The quirks that a family of models has on Chat Completions, whoever serves it. A model belongs
/// to a family if its id, in lower case, contains one of the words.
const FAMILIES: [(&[&str], &[Quirk]); 3] = [
    (&["anthropic/"], &[CacheMarks]),
    (&["gemma"], &[AlternateRoles]),
    (
        &["mistral", "mixtral", "ministral", "magistral", "codestral", "devstral", "pixtral"],
        &[AlternateRoles, ShortCallIds],
    ),
];

impl ReadyProvider {
    pub fn with_id(id: &str) -> Option<&'static Self> {
        READY.iter().find(|ready| ready.id == id)
    }

    /// The gateway variable that is set to an address on another host.
    pub fn gateway_variable(&self, env: Env<'_>) -> Option<&'static str> {
        let is_other = |url: String| {
            !url.trim().is_empty() && Self::at(url.trim()).is_none_or(|it| it.id != self.id)
        };
        self.gateway_variables.iter().copied().find(|name| env(name).is_some_and(is_other))
    }

    /// The vendor whose host the endpoint is on.
    pub fn hosting(endpoint: &Endpoint) -> Option<&'static Self> {
        Self::at(endpoint.base_url.as_deref()?)
    }

    fn at(url: &str) -> Option<&'static Self> {
        let uri: http::Uri = url.parse().ok()?;
        let host = uri.host()?.to_ascii_lowercase();
        READY.iter().find(|ready| ready.address.has_host(&host))
    }

    /// The vendor whose rules apply to a provider.
    pub fn behind(provider: &str, endpoint: &Endpoint) -> Option<&'static Self> {
        let named = || Self::with_id(provider).filter(|it| it.id_names_vendor || !endpoint.custom);
        Self::hosting(endpoint).or_else(named)
    }
}

/// The quirks that are known of a model at an endpoint.
pub(crate) fn quirks(provider: &str, endpoint: &Endpoint, model: &str) -> Vec<Quirk> {
    let vendor = ReadyProvider::behind(provider, endpoint);
    let mut found = vendor.map(|vendor| vendor.quirks.to_vec()).unwrap_or_default();
    if endpoint.api == Some(OpenAiCompletions) {
        let model = model.to_ascii_lowercase();
        let families = FAMILIES.iter().filter(|(words, _)| words.iter().any(|w| model.contains(w)));
        for quirk in families.flat_map(|(_, quirks)| *quirks) {
            if !found.contains(quirk) {
                found.push(*quirk);
            }
        }
    }
    found
}

/// The usual variable for the key, if this is a ready provider that needs one at its own address.
pub(crate) fn key_variable(provider: &str, endpoint: &Endpoint) -> Option<&'static str> {
    let ready = ReadyProvider::with_id(provider)?;
    let is_own_address = endpoint.base_url == ready.address.base_url(&process_env);
    ready.key_variables.first().copied().filter(|_| is_own_address)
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
