//! A request's messages, in no protocol's terms.

use std::collections::HashSet;

use serde_json::Value;

use super::{Request, list};

/// One piece of a conversation: its kind, its call id and what it says.
type Entry = (String, String, String);

impl Request {
    /// The conversation as `user: …`, `assistant: …`, `call: NAME ARGUMENTS`, `result: …` and
    /// `image: BASE64`, without the system prompt and reasoning.
    ///
    /// It panics where a provider would refuse the request: on an empty message, on arguments that
    /// are no JSON object, on a repeated id, and unless each call is followed by its one result.
    #[track_caller]
    pub fn conversation(&self) -> Vec<String> {
        let mut entries = Vec::new();
        for message in self.messages().iter().filter(|m| m["role"] != "system") {
            let before = entries.len();
            read(message, &string(&message["role"]), &mut entries);
            assert!(entries.len() > before || message["type"] == "reasoning", "empty: {message}");
        }
        let (mut seen, mut open) = (HashSet::new(), Vec::new());
        for (kind, id, text) in &entries {
            assert!(!text.trim().is_empty(), "an empty {kind} in {entries:?}");
            match kind.as_str() {
                "call" => {
                    assert!(!id.is_empty() && seen.insert(id), "the id {id:?} in {entries:?}");
                    open.push(id);
                }
                "result" => assert!(!open.is_empty() && open.remove(0) == id, "{entries:?}"),
                "image" => {}
                _ => assert!(open.is_empty(), "a call without its result in {entries:?}"),
            }
        }
        assert!(open.is_empty(), "a call without its result in {entries:?}");
        entries.into_iter().map(|(kind, _, text)| format!("{kind}: {text}")).collect()
    }
}

/// Reads a message, an item or a part of any of the protocols.
fn read(part: &Value, role: &str, entries: &mut Vec<Entry>) {
    let mut add = |kind: &str, id: &Value, text| entries.push((kind.to_owned(), string(id), text));
    let call = |name: &Value, arguments: &Value| {
        let parsed = arguments.as_str().map(|text| serde_json::from_str(text).unwrap_or_default());
        let arguments = parsed.unwrap_or_else(|| arguments.clone());
        assert!(arguments.is_object(), "the arguments of {part}");
        format!("{} {arguments}", string(name))
    };
    let function = &part["function"];
    match part["type"].as_str().unwrap_or(role) {
        _ if part.is_string() => add(role, &Value::Null, string(part)),
        "text" | "input_text" | "output_text" => add(role, &Value::Null, string(&part["text"])),
        "image" => add("image", &Value::Null, string(&part["source"]["data"])),
        "image_url" | "input_image" => {
            let url = string(part["image_url"].get("url").unwrap_or(&part["image_url"]));
            add("image", &Value::Null, url.rsplit(',').next().unwrap_or_default().to_owned());
        }
        "function" => add("call", &part["id"], call(&function["name"], &function["arguments"])),
        "function_call" => add("call", &part["call_id"], call(&part["name"], &part["arguments"])),
        "tool_use" => add("call", &part["id"], call(&part["name"], &part["input"])),
        "tool" | "function_call_output" | "tool_result" => {
            let id = ["tool_call_id", "call_id", "tool_use_id"].iter().find_map(|id| part.get(id));
            let first = entries.len();
            let content = part.get("output").unwrap_or(&part["content"]);
            list(content).iter().for_each(|part| read(part, "result", entries));
            entries[first].1 = id.map(string).unwrap_or_default();
        }
        "reasoning" | "thinking" | "redacted_thinking" => {}
        _ => {
            let parts = list(&part["content"]).iter().chain(list(&part["tool_calls"]));
            parts.for_each(|part| read(part, role, entries));
        }
    }
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
