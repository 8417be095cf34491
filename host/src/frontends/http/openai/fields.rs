//! The fields that the requests of both APIs have in common.

use serde_json::{Map, Value, json};
use tackroom_plugin_api::{Message, Role, ThinkingLevel, ToolCall};

use crate::ErrorCode;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::input::image;

pub(super) const LEGACY_FUNCTIONS: &str =
    "use `tools` and `tool_choice`, which have replaced functions";

pub(super) fn unsupported(param: &str, why: impl std::fmt::Display) -> ApiError {
    let message = format_args!("`{param}` is not supported: {why}");
    ApiError::new(ErrorCode::UnsupportedParameter, message).about(param)
}

pub(super) const NO_FORMAT: &str =
    "a harness cannot be held to a format; ask for a call of a tool instead";

/// Refuses the fields that would change the answer and cannot be honoured. `own_refusal` knows
/// those that only one API has.
pub(super) fn check_others(
    fields: &Map<String, Value>,
    own_refusal: fn(&str, &Value) -> Option<&'static str>,
) -> Result<(), ApiError> {
    let mut given = fields.iter().filter(|(_, value)| !value.is_null());
    given.try_for_each(|(name, value)| {
        let why = refusal(name, value).or_else(|| own_refusal(name, value));
        why.map_or(Ok(()), |why| Err(unsupported(name, why)))
    })
}

/// Why a field cannot be honoured. Clients send many of them with a value that asks for nothing.
fn refusal(name: &str, value: &Value) -> Option<&'static str> {
    let (harmless, why) = match name {
        "functions" => (*value == json!([]), LEGACY_FUNCTIONS),
        "function_call" => (value == "none" || value == "auto", LEGACY_FUNCTIONS),
        "n" => (value.as_f64() == Some(1.0), "a turn has one answer, so it must be 1"),
        "response_format" => (value["type"] == "text", NO_FORMAT),
        "logprobs" | "top_logprobs" | "logit_bias" => (
            value == false || value == 0 || *value == json!({}),
            "a harness does not expose tokens",
        ),
        "modalities" | "audio" => (*value == json!(["text"]), "the answer is text"),
        "web_search_options" => (false, "the operator chooses the agent's tools"),
        "moderation" => (false, "the server moderates nothing"),
        _ => return None,
    };
    (!harmless).then_some(why)
}

pub(super) fn thinking(effort: &str, param: &str) -> Result<ThinkingLevel, ApiError> {
    let name = match effort {
        "none" => "off",
        "max" => "xhigh",
        name => name,
    };
    let level = ThinkingLevel::ALL.into_iter().find(|level| level.as_str() == name);
    level.ok_or_else(|| {
        ApiError::invalid(param, "must be none, minimal, low, medium, high or xhigh")
    })
}

/// A message from its `content`, which is a string or an array of parts.
pub(super) fn message(role: Role, content: Value, param: &str) -> Result<Message, ApiError> {
    let parts = match content {
        Value::String(text) => return Ok(Message::new(role, text)),
        Value::Array(parts) => parts,
        Value::Null => Vec::new(),
        _ => return Err(ApiError::invalid(param, "must be a string or an array of parts")),
    };
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for (index, part) in parts.iter().enumerate() {
        let place = |field: &str| format!("{param}[{index}].{field}");
        let not_text = |field| ApiError::invalid(&place(field), "must be a string");
        let text = |field| part[field].as_str().ok_or_else(|| not_text(field));
        match text("type")? {
            "text" | "input_text" | "output_text" => texts.push(text("text")?),
            "refusal" => texts.push(text("refusal")?),
            kind @ ("image_url" | "input_image") if role != Role::Assistant => {
                let field = if kind == "image_url" { "image_url.url" } else { "image_url" };
                let url = part["image_url"].as_str().or(part["image_url"]["url"].as_str());
                images.push(image(url.ok_or_else(|| not_text(field))?, &place(field))?);
            }
            kind => {
                let why = "a part is text, or an image of the user's or of a tool's";
                return Err(unsupported(&place("type"), format_args!("it is {kind:?}, and {why}")));
            }
        }
    }
    Ok(Message { images, ..Message::new(role, texts.join("\n")) })
}

/// The text of a system or developer message, which takes no images.
pub(super) fn instruction(content: Value, param: &str) -> Result<String, ApiError> {
    Ok(message(Role::Assistant, content, param)?.text)
}

pub(super) fn tool_result(id: String, content: Value, param: &str) -> Result<Message, ApiError> {
    Ok(Message { tool_call_id: Some(id), ..message(Role::Tool, content, param)? })
}

/// An earlier call. Arguments that are no JSON object are kept as text, since providers refuse them.
pub(super) fn tool_call(id: String, name: String, arguments: &str) -> ToolCall {
    let args = match serde_json::from_str(arguments) {
        Ok(object @ Value::Object(_)) => object,
        _ if arguments.trim().is_empty() => json!({}),
        _ => json!({ "json": arguments }),
    };
    ToolCall { id, name, args }
}
