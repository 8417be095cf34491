//! Turns the prompt and the history into Claude Code's input.

use serde_json::{Value, json};
use tackroom_plugin_api::agent::{McpServer, ToolNames, is_common_image};
use tackroom_plugin_api::{Media, Message, Role, ToolSpec};

/// A message that seeds a native session.
pub struct Input {
    pub message: Value,
    /// Whether Claude Code acknowledges it with a result, as it does for a user's message.
    pub has_result: bool,
}

/// A user's message in which neither `/command` nor `@file` means anything.
pub fn user(content: Vec<Value>) -> Value {
    json!({ "type": "user", "message": { "role": "user", "content": content }, "client_composed": true })
}

/// Blocks for text and images. Blank text is left out, because the API refuses it.
pub fn content(text: &str, images: &[Media]) -> Vec<Value> {
    let image = |file: &Media| match is_common_image(file) {
        true => json!({
            "type": "image",
            "source": { "type": "base64", "media_type": file.mime, "data": file.to_base64() },
        }),
        false => {
            json!({ "type": "text", "text": format!("[An image of type {} is left out.]", file.mime) })
        }
    };
    let text = (!text.trim().is_empty()).then(|| json!({ "type": "text", "text": text }));
    images.iter().map(image).chain(text).collect()
}

/// The inputs that add `history` to a session. Consecutive messages of one side become one input.
pub fn inputs(history: &[Message], tools: &[ToolSpec]) -> Vec<Input> {
    // After a final tool result, Claude Code would make the next prompt a part of that result.
    let ends_in_result = history.last().is_some_and(|last| last.role == Role::Tool);
    let end = ends_in_result.then(|| Message::new(Role::Assistant, "[The turn ended here.]"));
    let all: Vec<_> = history.iter().chain(&end).collect();
    let names = McpServer::tool_names(tools);
    let is_model = |message: &Message| message.role == Role::Assistant;
    let joined = all.chunk_by(|a, b| is_model(a) == is_model(b)).filter_map(|side| {
        let content: Vec<_> =
            side.iter().flat_map(|message| blocks(message, tools, &names)).collect();
        if content.is_empty() {
            None
        } else if is_model(side[0]) {
            let message = json!({ "role": "assistant", "content": content });
            let message = json!({ "type": "assistant", "message": message });
            Some(Input { message, has_result: false })
        } else {
            let mut message = user(content);
            message["shouldQuery"] = false.into();
            Some(Input { message, has_result: true })
        }
    });
    joined.collect()
}

fn blocks(message: &Message, tools: &[ToolSpec], names: &ToolNames) -> Vec<Value> {
    let mut blocks = content(&message.text, &message.images);
    if message.role == Role::Tool {
        return vec![json!({
            "type": "tool_result",
            "tool_use_id": message.tool_call_id,
            "content": if blocks.is_empty() { content("(no output)", &[]) } else { blocks },
            "is_error": message.is_error,
        })];
    }
    blocks.extend(message.tool_calls.iter().map(|call| {
        // Without a prefix, Claude Code would take `Read` for its own tool and read the file again.
        let is_offered = tools.iter().any(|it| it.name == call.name);
        let prefix = if is_offered { McpServer::TOOL_PREFIX } else { "earlier_" };
        let name = prefix.chars().chain(names.for_agent(&call.name).chars());
        let name: String = name.take(ToolNames::MAX_LEN).collect();
        // The API takes only an object, but arguments that a model got wrong are stored as text.
        let input =
            if call.args.is_object() { call.args.clone() } else { json!({ "json": call.args }) };
        json!({ "type": "tool_use", "id": call.id, "name": name, "input": input })
    }));
    blocks
}

#[cfg(test)]
mod tests {
    use tackroom_plugin_api::ToolCall;

    use super::*;

    #[test]
    fn arguments_that_are_stored_as_text_are_seeded_as_an_object() {
        let tool_calls = vec![ToolCall { args: "{broken".into(), ..ToolCall::default() }];
        let message = Message { tool_calls, ..Message::new(Role::Assistant, "") };
        assert_eq!(
            blocks(&message, &[], &ToolNames::default())[0]["input"],
            json!({ "json": "{broken" })
        );
    }
}
