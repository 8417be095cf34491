//! Turns a server's result into the host's.

use std::collections::BTreeMap;

use serde_json::Value;
use tackroom_plugin_api::{Media, ToolResult};

use crate::secrets::Secrets;
use crate::tools::image_type;

const BINARY: &str = "application/octet-stream";

/// Converts the result of `tools/call`. Every block is described in the text, because a model is
/// shown no file except images.
pub(super) fn tool_result(mut answer: Value, secrets: &Secrets) -> ToolResult {
    if answer["resultType"] == "input_required" {
        return ToolResult::error(
            "The MCP server did not finish the call. It asked for input that Tackroom cannot give.",
        );
    }
    let mut details = answer.get_mut("structuredContent").map(Value::take).unwrap_or_default();
    let blocks = match &answer["content"] {
        Value::Array(blocks) => blocks.as_slice(),
        Value::Null if answer.is_object() => &[],
        _ => return ToolResult::error("The MCP server's answer is not a tool's result."),
    };
    let mut media = Vec::new();
    let mut parts: Vec<_> = blocks.iter().map(|block| part(block, &mut media)).collect();
    if !details.is_null() && !is_repeated(&details, blocks) {
        // Escaping could change a key so that it is no longer found in the text.
        secrets.scrub_json(&mut details);
        parts.push(details.to_string());
    }
    parts.retain(|part| !part.is_empty());
    ToolResult { text: parts.join("\n"), is_error: answer["isError"] == true, details, media }
}

/// Whether the content blocks already hold all of the structured data.
///
/// Server libraries wrap a value that is no object, as in `{"result": [1, 2]}`. They send the value
/// itself as text, with one block for each item of a list.
fn is_repeated(data: &Value, blocks: &[Value]) -> bool {
    let spells = |block: &Value, value: &Value| {
        let text = text(block, "text");
        let json = text.find('{').zip(text.rfind('}')).and_then(|(from, to)| text.get(from..=to));
        let parses = |text| serde_json::from_str::<Value>(text).is_ok_and(|read| read == *value);
        value.is_object() && without_nulls(block) == without_nulls(value)
            || block["text"] == *value && value.is_string()
            || parses(text)
            || json.is_some_and(parses)
    };
    let holds = |value: &Value| {
        let lists = |items: &Vec<Value>| {
            !items.is_empty()
                && items.len() == blocks.len()
                && blocks.iter().zip(items).all(|(block, item)| spells(block, item))
        };
        blocks.iter().any(|block| spells(block, value)) || value.as_array().is_some_and(lists)
    };
    let wrapper = data.as_object().filter(|members| members.len() == 1);
    holds(data) || wrapper.is_some_and(|members| members.values().any(holds))
}

/// An object's members that are not null. Python's servers send the null ones only as data.
fn without_nulls(value: &Value) -> Option<BTreeMap<&String, &Value>> {
    Some(value.as_object()?.iter().filter(|(_, member)| !member.is_null()).collect())
}

fn part(block: &Value, media: &mut Vec<Media>) -> String {
    let resource = &block["resource"];
    match text(block, "type") {
        "text" => text(block, "text").to_owned(),
        kind @ ("image" | "audio") => format!("[{kind}: {}]", file(block, "data", media)),
        "resource" if resource["blob"].is_string() => {
            format!("[resource {}: {}]", text(resource, "uri"), file(resource, "blob", media))
        }
        "resource" => format!("[resource {}]\n{}", text(resource, "uri"), text(resource, "text")),
        "resource_link" => {
            let [uri, name, about] = ["uri", "name", "description"].map(|key| text(block, key));
            format!("[link to {uri}: {name}] {about}").trim_end().to_owned()
        }
        kind => format!("[content of the unknown type {kind:?} is left out]"),
    }
}

/// Adds the file whose base64 is under `key` to `media`, and returns a description of it.
fn file(holder: &Value, key: &str, media: &mut Vec<Media>) -> String {
    let stated = holder["mimeType"].as_str().unwrap_or(BINARY);
    let data = text(holder, key).replace(['\r', '\n'], "");
    let Some(mut file) = Media::from_base64(stated, &data).filter(|file| !file.data.is_empty())
    else {
        return "left out, because it is empty or not base64".to_owned();
    };
    // Providers refuse an image whose stated type is not its real one.
    if let Some(real) = image_type(&file.data) {
        real.clone_into(&mut file.mime);
    }
    let said = format!("{}, {} bytes", file.mime, file.data.len());
    // Providers also refuse other image formats, so those are delivered only to the user.
    if file.is_image() && !Media::COMMON_IMAGE_TYPES.contains(&file.mime.as_str()) {
        BINARY.clone_into(&mut file.mime);
    }
    media.push(file);
    said
}

fn text<'a>(holder: &'a Value, key: &str) -> &'a str {
    holder[key].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn structured_data_follows_the_text_unless_the_text_holds_it() {
        for (texts, data, is_added) in [
            (&["Found 2 rows."][..], json!({ "rows": [1, 2] }), true),
            (&[r#"{"a": 1}"#], json!({ "a": 1, "b": 2 }), true),
            (&["1"], json!({ "result": [1, 2] }), true),
            (&[], json!({ "result": [] }), true),
            (&["{\n  \"b\": 2,\n  \"a\": 1\n}"], json!({ "a": 1, "b": 2 }), false),
            (&["Done.", r#"The row: {"a": 1, "b": 2}."#], json!({ "a": 1, "b": 2 }), false),
            (&["A line."], json!({ "content": "A line." }), false),
            (&["x"], json!({ "result": [{ "type": "text", "text": "x", "_meta": null }] }), false),
            (&["42"], json!({ "result": 42 }), false),
            (&["x", r#"{"a": 1}"#], json!({ "result": ["x", { "a": 1 }] }), false),
            (&["x"], json!({ "content": [{ "type": "text", "text": "x" }] }), false),
        ] {
            let blocks: Value =
                texts.iter().map(|it| json!({ "type": "text", "text": it })).collect();
            let answer = json!({ "content": blocks, "structuredContent": data });
            let result = tool_result(answer, &Secrets::default());
            let added = is_added.then(|| data.to_string());
            let expected: Vec<_> = texts.iter().copied().chain(added.as_deref()).collect();
            assert_eq!((result.text, result.details), (expected.join("\n"), data));
        }
    }

    #[test]
    fn a_request_for_input_is_no_success() {
        let answer = json!({ "resultType": "input_required", "requestState": "1" });
        assert!(tool_result(answer, &Secrets::default()).is_error);
    }
}
