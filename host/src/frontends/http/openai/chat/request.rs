//! A chat completion request as an exchange.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tackroom_plugin_api::{Message, Role, Sampling};

use crate::SessionKey;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::openai::exchange::{Exchange, Item, Settings, paragraphs};
use crate::frontends::http::openai::fields::{self, LEGACY_FUNCTIONS, unsupported};
use crate::frontends::http::openai::tools::ToolFields;

/// A request in OpenAI's shape. Fields that ask for legacy functions, several choices, a format,
/// token probabilities or audio are refused. Other unknown fields are ignored.
#[derive(Deserialize, JsonSchema)]
pub(in crate::frontends::http) struct Completion {
    /// `provider/model` or `tackroom/<agent>`.
    pub(super) model: String,
    /// The last one must be the user's, or the result of a tool.
    messages: Vec<Said>,
    /// Whether the reply comes in chunks, as server-sent events.
    stream: Option<bool>,
    stream_options: Option<Streaming>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    max_tokens: Option<u64>,
    max_completion_tokens: Option<u64>,
    frequency_penalty: Option<f64>,
    presence_penalty: Option<f64>,
    seed: Option<i64>,
    stop: Option<Stop>,
    /// `none`, `minimal`, `low`, `medium`, `high` or `xhigh`.
    reasoning_effort: Option<String>,
    #[serde(flatten)]
    tools: ToolFields,
    /// What [`fields::check_others`] does not name changes nothing in the answer, and is ignored.
    #[serde(flatten)]
    #[schemars(skip)]
    rest: Map<String, Value>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub(super) struct Streaming {
    /// Whether a last chunk has the usage.
    pub(super) include_usage: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or an array of strings")]
enum Stop {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize, JsonSchema)]
struct Said {
    #[schemars(extend("enum" = ["system", "developer", "user", "assistant", "tool"]))]
    role: String,
    /// A string, or an array of `text` and `image_url` parts. An image is a `data:` URL.
    #[serde(default)]
    content: Value,
    /// The calls of an assistant's message.
    tool_calls: Option<Vec<EarlierCall>>,
    /// The call that a tool's message is the result of.
    tool_call_id: Option<String>,
    #[schemars(skip)]
    function_call: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
struct EarlierCall {
    id: String,
    function: EarlierFunction,
}

#[derive(Deserialize, JsonSchema)]
struct EarlierFunction {
    name: String,
    /// A JSON object, as text.
    #[serde(default)]
    arguments: String,
}

impl Completion {
    pub(super) fn streaming(&self) -> Option<Streaming> {
        (self.stream == Some(true)).then(|| self.stream_options.unwrap_or_default())
    }

    /// System messages are instructions, and the others are the conversation.
    pub(in crate::frontends::http::openai) fn into_exchange(
        self,
        session: Option<SessionKey>,
    ) -> Result<Exchange, ApiError> {
        fields::check_others(&self.rest, |_, _| None)?;
        let (mut instructions, mut items) = (Vec::new(), Vec::new());
        for (index, said) in self.messages.into_iter().enumerate() {
            let param = format!("messages[{index}]");
            if matches!(said.role.as_str(), "system" | "developer") {
                instructions.push(fields::instruction(said.content, &format!("{param}.content"))?);
            } else {
                items.push(Item::Message(said.into_message(&param)?));
            }
        }
        let effort = self.reasoning_effort.map(|it| fields::thinking(&it, "reasoning_effort"));
        let settings = Settings {
            model: self.model,
            instructions: paragraphs(instructions.iter().map(String::as_str)),
            thinking: effort.transpose()?,
            sampling: Sampling {
                temperature: self.temperature,
                top_p: self.top_p,
                max_tokens: self.max_completion_tokens.or(self.max_tokens),
                frequency_penalty: self.frequency_penalty,
                presence_penalty: self.presence_penalty,
                seed: self.seed,
                stop: match self.stop {
                    None => Vec::new(),
                    Some(Stop::One(text)) => vec![text],
                    Some(Stop::Many(texts)) => texts,
                },
            },
        };
        Ok(Exchange {
            settings,
            offer: self.tools.into_offer()?,
            kept_instructions: Vec::new(),
            items,
            param: "messages",
            session,
            previous_response: None,
            is_stored: false,
        })
    }
}

impl Said {
    fn into_message(self, param: &str) -> Result<Message, ApiError> {
        let place = |field: &str| format!("{param}.{field}");
        if self.function_call.is_some() {
            return Err(unsupported(&place("function_call"), LEGACY_FUNCTIONS));
        }
        match self.role.as_str() {
            "user" => fields::message(Role::User, self.content, &place("content")),
            "assistant" => {
                let calls =
                    self.tool_calls.into_iter().flatten().map(|EarlierCall { id, function }| {
                        fields::tool_call(id, function.name, &function.arguments)
                    });
                let message = fields::message(Role::Assistant, self.content, &place("content"))?;
                Ok(Message { tool_calls: calls.collect(), ..message })
            }
            "tool" => match self.tool_call_id {
                Some(id) => fields::tool_result(id, self.content, &place("content")),
                None => Err(ApiError::invalid(&place("tool_call_id"), "is missing")),
            },
            "function" => Err(unsupported(&place("role"), LEGACY_FUNCTIONS)),
            _ => {
                let expected = "must be system, developer, user, assistant or tool";
                Err(ApiError::invalid(&place("role"), expected))
            }
        }
    }
}
