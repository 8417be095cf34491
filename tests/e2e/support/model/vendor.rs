//! The vendors whose dialects the server speaks, and the shapes of their errors.

use serde_json::{Value, json};

use super::{Api, Refusal, Rule};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Vendor {
    /// Any server that follows the API. On Messages this is Anthropic.
    #[default]
    Generic,
    /// Refuses unknown fields, and `max_tokens` and sampling settings for a reasoning model.
    OpenAi,
    /// Has OpenAI's rules, and wants the header `api-key` and the path `/openai/v1`.
    Azure,
    /// Wants `reasoning_content` on every assistant message while it thinks and has tools.
    DeepSeek,
    /// Streams `reasoning_details` in pieces, and wants them back joined and signed.
    OpenRouter,
    /// Refuses unknown fields, most call ids, and a user message after a tool's result.
    Mistral,
    /// Signs the first call of each reply, and wants that signature back.
    Gemini,
    /// Refuses unknown fields, and reports usage in `x_groq`.
    Groq,
    /// Counts reasoning tokens apart from `completion_tokens`.
    Xai,
    /// llama.cpp with a template such as Gemma's, in which user and assistant must take turns.
    StrictTemplate,
}

impl Vendor {
    pub(super) fn base_path(self) -> &'static str {
        match self {
            Self::Azure | Self::Groq => "/openai/v1",
            Self::OpenRouter => "/api/v1",
            Self::Gemini => "/v1beta/openai",
            _ => "/v1",
        }
    }

    pub(super) fn wrong_key(self) -> Refusal {
        let (status, message) = match self {
            Self::Gemini => (400, "API key not valid. Please pass a valid API key."),
            Self::Xai => (400, "Incorrect API key provided."),
            Self::Azure => (401, "Access denied due to invalid subscription key."),
            _ => (401, "Incorrect API key provided."),
        };
        Rule::Key.broken(message).status(status)
    }

    /// The body of an HTTP error.
    pub(super) fn error(self, api: Api, refusal: &Refusal) -> Value {
        let Refusal { rule, status, message, param, code } = refusal;
        let kind = match status {
            401 if api == Api::Messages => "authentication_error",
            429 => "rate_limit_error",
            500.. if api == Api::Messages => "api_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let anthropic = json!({"type": "error", "error": {"type": kind, "message": message}});
        match self {
            _ if api == Api::Messages => anthropic,
            Self::OpenRouter if *rule == Rule::Key => {
                json!({"error": {"message": message, "code": status}})
            }
            Self::OpenRouter => json!({"error": {
                "message": "Provider returned error", "code": status,
                "metadata": {"raw": anthropic.to_string(), "provider_name": "Anthropic"},
            }}),
            Self::Mistral => {
                let message = match param.as_deref().filter(|_| *status == 422) {
                    Some(path) => {
                        let place: Vec<_> = ["body"].into_iter().chain(path.split('.')).collect();
                        json!({"detail": [{"type": "extra_forbidden", "loc": place, "msg": message}]})
                    }
                    None => json!(message),
                };
                json!({"object": "error", "message": message, "type": kind, "param": null, "code": code})
            }
            Self::Gemini => {
                let name = if *status == 429 { "RESOURCE_EXHAUSTED" } else { "INVALID_ARGUMENT" };
                json!([{"error": {"code": status, "message": message, "status": name}}])
            }
            Self::Xai => json!({"code": "Client specified an invalid argument", "error": message}),
            Self::StrictTemplate => {
                json!({"error": {"code": status, "message": message, "type": kind}})
            }
            _ => json!({"error": {"message": message, "type": kind, "param": param, "code": code}}),
        }
    }
}
