//! The transcript and the prompt as Claude Code's input.

use serde_json::{Value, json};
use tackroom_plugin_api::{History, Media, Message, Role, ToolSpec};

use crate::requests::PREFIX;

/// Whether the Messages API takes the file as an image.
pub fn is_readable(file: &Media) -> bool {
    matches!(file.mime.as_str(), "image/png" | "image/jpeg" | "image/gif" | "image/webp")
}

/// A user's message in which neither `/command` nor `@file` means anything.
pub fn user(content: Vec<Value>) -> Value {
    json!({ "type": "user", "message": { "role": "user", "content": content }, "client_composed": true })
}

/// Blocks for text and images. The API refuses a blank one.
pub fn content(text: &str, images: &[Media]) -> Vec<Value> {
    let image = |file: &Media| match is_readable(file) {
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

/// The messages that add `history` to a session, with each side's neighbours joined.
pub fn messages(history: &History, tools: &[ToolSpec]) -> Vec<Value> {
    let summary =
        history.summary.iter().map(|it| format!("Summary of the earlier conversation:\n{it}"));
    let gap = history.truncated.then(|| "[Some earlier turns are left out here.]".to_owned());
    let notes: Vec<_> = summary.chain(gap).map(|text| Message::new(Role::User, text)).collect();
    // Claude Code would fold what follows into a last tool result, where it is not the user's.
    let is_cut = history.messages.last().is_some_and(|last| last.role == Role::Tool);
    let end = is_cut.then(|| Message::new(Role::Assistant, "[The turn ended here.]"));
    let all: Vec<_> = notes.iter().chain(&history.messages).chain(&end).collect();
    let is_model = |message: &Message| message.role == Role::Assistant;
    let joined = all.chunk_by(|a, b| is_model(a) == is_model(b)).filter_map(|side| {
        let content: Vec<_> = side.iter().flat_map(|message| blocks(message, tools)).collect();
        if content.is_empty() {
            None
        } else if is_model(side[0]) {
            Some(json!({ "type": "assistant", "message": { "role": "assistant", "content": content } }))
        } else {
            let mut message = user(content);
            message["shouldQuery"] = false.into();
            Some(message)
        }
    });
    joined.collect()
}

fn blocks(message: &Message, tools: &[ToolSpec]) -> Vec<Value> {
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
        // Claude Code would take a call of `Read` for its own, and look at that file again.
        let prefix = if tools.iter().any(|it| it.name == call.name) { PREFIX } else { "earlier_" };
        let name = format!("{prefix}{}", call.name);
        json!({ "type": "tool_use", "id": call.id, "name": name, "input": call.args })
    }));
    blocks
}
