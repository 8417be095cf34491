//! A request of the Responses API as an exchange.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tackroom_plugin_api::{Message, Role, Sampling};

use super::response::Repeated;
use crate::SessionKey;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::openai::exchange::{Exchange, Item, Settings};
use crate::frontends::http::openai::fields::{self, NO_FORMAT, unsupported};
use crate::frontends::http::openai::ids;
use crate::frontends::http::openai::tools::ToolFields;

/// A request in the shape of OpenAI's Responses API. Fields that ask for a format, a background
/// run, a conversation, a template, a limit on tool calls or token probabilities are refused.
/// Other unknown fields are ignored.
#[derive(Deserialize, JsonSchema)]
pub(in crate::frontends::http) struct NewResponse {
    /// `provider/model` or `tackroom/<agent>`.
    model: String,
    input: Input,
    /// Instructions after the agent's own, for this response alone.
    instructions: Option<String>,
    /// The response that this one goes on from.
    previous_response_id: Option<String>,
    /// Whether later requests may name the response and its items. The default is true.
    store: Option<bool>,
    /// Whether the response comes as server-sent events.
    pub(super) stream: Option<bool>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    max_output_tokens: Option<u64>,
    reasoning: Option<Reasoning>,
    /// The response repeats it.
    metadata: Option<Map<String, Value>>,
    #[serde(flatten)]
    tools: ToolFields,
    #[serde(flatten)]
    #[schemars(skip)]
    rest: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
struct Reasoning {
    /// `none`, `minimal`, `low`, `medium`, `high` or `xhigh`.
    effort: Option<String>,
}

/// The user's message, or items that end with one or with the output of a function call.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or an array of items")]
enum Input {
    Text(String),
    Items(Vec<InputItem>),
}

#[derive(Deserialize, JsonSchema)]
struct InputItem {
    /// `message`, `function_call`, `function_call_output`, `item_reference` or `reasoning`.
    r#type: Option<String>,
    /// For a message: `system`, `developer`, `user` or `assistant`.
    role: Option<String>,
    /// For a message: a string, or an array of text and `input_image` parts.
    #[serde(default)]
    content: Value,
    /// For a reference: the id of an earlier response's item.
    id: Option<String>,
    call_id: Option<String>,
    name: Option<String>,
    arguments: Option<String>,
    /// For a call's output: a string, or an array of parts.
    #[serde(default)]
    output: Value,
}

impl NewResponse {
    pub(super) fn repeated(&self) -> Repeated {
        Repeated {
            model: self.model.clone(),
            instructions: self.instructions.clone(),
            previous_response_id: self.previous_response_id.clone(),
            store: self.store != Some(false),
            temperature: self.temperature,
            top_p: self.top_p,
            max_output_tokens: self.max_output_tokens,
            metadata: self.metadata.clone().unwrap_or_default(),
            tools: self.tools.repeated(),
        }
    }

    pub(in crate::frontends::http::openai) fn into_exchange(
        self,
        session: Option<SessionKey>,
    ) -> Result<Exchange, ApiError> {
        fields::check_others(&self.rest, refusal)?;
        let effort = self.reasoning.and_then(|reasoning| reasoning.effort);
        let Self { model, instructions, temperature, top_p, max_output_tokens: max_tokens, .. } =
            self;
        let mut exchange = Exchange {
            settings: Settings {
                model,
                instructions,
                thinking: effort.map(|it| fields::thinking(&it, "reasoning.effort")).transpose()?,
                sampling: Sampling { temperature, top_p, max_tokens, ..Sampling::default() },
            },
            offer: self.tools.into_offer()?,
            kept_instructions: Vec::new(),
            items: Vec::new(),
            param: "input",
            session,
            previous_response: self.previous_response_id,
            is_stored: self.store != Some(false),
        };
        match self.input {
            Input::Text(text) => exchange.items.push(Item::Message(Message::new(Role::User, text))),
            Input::Items(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    item.add_to(&mut exchange, &format!("input[{index}]"))?;
                }
            }
        }
        Ok(exchange)
    }
}

/// Why a field of this API alone cannot be honoured.
fn refusal(name: &str, value: &Value) -> Option<&'static str> {
    let (harmless, why) = match name {
        "text" => (value["format"].is_null() || value["format"]["type"] == "text", NO_FORMAT),
        "background" => (value == false, "start a turn in the background with POST /api/turns"),
        "conversation" => (false, "use `previous_response_id`, or the header x-tackroom-session"),
        "prompt" => (false, "the server stores no prompt templates"),
        "max_tool_calls" => (false, "a harness decides how many tools it calls"),
        _ => return None,
    };
    (!harmless).then_some(why)
}

impl InputItem {
    fn add_to(self, exchange: &mut Exchange, param: &str) -> Result<(), ApiError> {
        let place = |field: &str| format!("{param}.{field}");
        let required = |value: Option<String>, field| {
            value.ok_or_else(|| ApiError::invalid(&place(field), "is missing"))
        };
        let implied =
            if self.role.is_none() && self.id.is_some() { "item_reference" } else { "message" };
        let message = match self.r#type.as_deref().unwrap_or(implied) {
            "message" => match self.role.as_deref() {
                Some("user") => fields::message(Role::User, self.content, &place("content"))?,
                Some("assistant") => {
                    fields::message(Role::Assistant, self.content, &place("content"))?
                }
                Some("system" | "developer") => {
                    let text = fields::instruction(self.content, &place("content"))?;
                    exchange.kept_instructions.push(text);
                    return Ok(());
                }
                _ => {
                    let expected = "must be system, developer, user or assistant";
                    return Err(ApiError::invalid(&place("role"), expected));
                }
            },
            "function_call" => {
                let (id, name) = (required(self.call_id, "call_id")?, required(self.name, "name")?);
                let call = fields::tool_call(id, name, &self.arguments.unwrap_or_default());
                Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") }
            }
            "function_call_output" => fields::tool_result(
                required(self.call_id, "call_id")?,
                self.output,
                &place("output"),
            )?,
            "item_reference" => {
                let id =
                    Some(required(self.id, "id")?).filter(|id| !id.starts_with(ids::REASONING));
                exchange.items.extend(id.map(Item::Reference));
                return Ok(());
            }
            // No model reads the reasoning of an earlier turn from a client.
            "reasoning" => return Ok(()),
            kind => {
                let why = "an item is a message, a function call, its output or a reference";
                return Err(unsupported(&place("type"), format_args!("it is {kind:?}, and {why}")));
            }
        };
        exchange.items.push(Item::Message(message));
        Ok(())
    }
}
