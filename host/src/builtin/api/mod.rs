//! The model APIs: how each one takes a request and streams its answer.

mod chat;
mod conversation;
mod draft;
mod field;
mod messages;
mod replay;
mod request;
mod responses;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tackroom_plugin_api::{Endpoint, FailureKind, ModelApi};

pub(super) use draft::{Answer, Call, Decoder, Draft, Stop, Thinking};
use field::{Field, UnknownFields};
pub(super) use request::{Adjustments, Request, SettingChange};

use super::fault::Fault;
use crate::types::Quirk;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Api {
    Chat,
    Responses,
    Messages,
}

impl Api {
    pub(super) fn of(endpoint: &Endpoint) -> Option<Self> {
        match endpoint.api? {
            ModelApi::OpenAiCompletions => Some(Self::Chat),
            ModelApi::OpenAiResponses => Some(Self::Responses),
            ModelApi::AnthropicMessages => Some(Self::Messages),
            _ => None,
        }
    }

    pub(super) fn path(self, base: &str) -> String {
        match self {
            Self::Chat => format!("{base}/chat/completions"),
            Self::Responses => format!("{base}/responses"),
            Self::Messages => format!("{}/v1/messages", base.strip_suffix("/v1").unwrap_or(base)),
        }
    }

    pub(super) fn headers(
        self,
        key: Option<&str>,
        quirks: &[Quirk],
    ) -> Vec<(&'static str, String)> {
        let mut headers = vec![
            ("content-type", "application/json".to_owned()),
            ("accept", "text/event-stream".to_owned()),
        ];
        if self == Self::Messages {
            headers.push(("anthropic-version", "2023-06-01".to_owned()));
            headers.extend(key.map(|key| ("x-api-key", key.to_owned())));
        } else {
            headers.extend(key.map(|key| ("authorization", format!("Bearer {key}"))));
        }
        if quirks.contains(&Quirk::ApiKeyHeader) {
            headers.extend(key.map(|key| ("api-key", key.to_owned())));
        }
        headers
    }

    /// The fields of a request's body, apart from its prompt, tools and messages.
    pub(super) fn settings(self, request: &Request<'_>) -> Value {
        let mut settings = match self {
            Self::Chat => chat::settings(request),
            Self::Responses => responses::settings(request),
            Self::Messages => messages::settings(request),
        };
        if let Value::Object(fields) = &mut settings {
            fields.retain(|_, value| !value.is_null() && *value != json!([]));
        }
        request.adjustments.settings.iter().for_each(|change| change.apply(&mut settings));
        settings
    }

    pub(super) fn encode(self, request: &Request<'_>) -> serde_json::Result<Vec<u8>> {
        let (settings, conversation) =
            (self.settings(request), conversation::arrange(self, request));
        match self {
            Self::Chat => chat::encode(settings, request, &conversation),
            Self::Responses => responses::encode(settings, request, &conversation),
            Self::Messages => messages::encode(settings, request, &conversation),
        }
    }

    pub(super) fn decoder(self) -> Box<dyn Decoder> {
        match self {
            Self::Chat => Box::<chat::Stream>::default(),
            Self::Responses => Box::<responses::Stream>::default(),
            Self::Messages => Box::<messages::Stream>::default(),
        }
    }
}

/// The parts of the input or the output tokens, in both of OpenAI's APIs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenDetails {
    cached_tokens: Field<u64>,
    cache_write_tokens: Field<u64>,
    reasoning_tokens: Field<u64>,
}

/// Marks the end of a prefix that the provider should cache.
fn cache_mark(request: &Request<'_>) -> Option<Value> {
    (!request.adjustments.omits_cache_marks).then(|| json!({"type": "ephemeral"}))
}

fn decode<T: DeserializeOwned>(event: &str) -> Result<T, Fault> {
    // A struct refuses a repeated key, whereas a `Value` keeps the last one.
    let without_repeats = |_| serde_json::from_value(serde_json::from_str(event)?);
    serde_json::from_str(event).or_else(without_repeats).map_err(|error| {
        Fault::new(FailureKind::ModelError, format!("sent an event that is not JSON: {error}"))
    })
}
