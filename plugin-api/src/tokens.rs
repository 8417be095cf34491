//! The host's estimate of how much of a model's context some text takes up.

use serde_json::Value;

use crate::Message;

const TOKENS_PER_MESSAGE: u64 = 4;
const TOKENS_PER_IMAGE: u64 = 1600;

/// About how many tokens a message takes up in a model's context.
pub fn estimate_tokens(message: &Message) -> u64 {
    let calls = message.tool_calls.iter();
    let calls = calls.map(|call| text_tokens(&call.name) + json_tokens(&call.args));
    let said = text_tokens(&message.text) + calls.sum::<u64>();
    // Provider state often holds the whole reply again, and the model reads only one of the two.
    let state = message.provider_state.as_ref().map_or(0, json_tokens);
    TOKENS_PER_MESSAGE + said.max(state) + TOKENS_PER_IMAGE * message.images.len() as u64
}

fn json_tokens(value: &Value) -> u64 {
    match value {
        Value::String(text) => 1 + text_tokens(text),
        Value::Array(items) => 1 + items.iter().map(json_tokens).sum::<u64>(),
        Value::Object(members) => {
            1 + members.iter().map(|(name, it)| text_tokens(name) + json_tokens(it)).sum::<u64>()
        }
        Value::Number(number) => text_tokens(&number.to_string()),
        _ => 1,
    }
}

/// Four ASCII characters to a token, and one token for a three-byte character, as in Chinese.
pub fn text_tokens(text: &str) -> u64 {
    let wide = if text.is_ascii() { 0 } else { text.chars().filter(|c| !c.is_ascii()).count() };
    (text.len() + wide).div_ceil(4) as u64
}
