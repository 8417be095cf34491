//! Gemini's own API, which only Gemini CLI uses. A request is read as its counterpart in Chat
//! Completions, so that the rules and the tests of that protocol apply to it too.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::reply::{Part, Reply};
use super::{list, text};

/// The model in a path such as `/v1beta/models/MODEL:streamGenerateContent`.
pub(super) fn model_in(path: &str) -> Option<&str> {
    Some(path.strip_prefix("/v1beta/models/")?.split_once(":streamGenerateContent")?.0)
}

pub(super) fn as_chat(model: &str, body: &Value) -> Value {
    let system = content(list(&body["systemInstruction"]["parts"]));
    let mut messages = vec![json!({ "role": "system", "content": system })];
    // Calls and results need no ids here, because they pair up in their order.
    let (mut open, mut ids) = (VecDeque::new(), (0..).map(|number| format!("call_{number}")));
    for turn in list(&body["contents"]) {
        let parts = list(&turn["parts"]);
        let of_kind = |kind| parts.iter().filter_map(move |part| part.get(kind));
        messages.extend(of_kind("functionResponse").map(|result| {
            let said = result["response"].get("output").unwrap_or(&result["response"]);
            let said = said.as_str().map_or_else(|| said.to_string(), str::to_owned);
            json!({ "role": "tool", "tool_call_id": open.pop_front(), "content": said })
        }));
        let role = if turn["role"] == "model" { "assistant" } else { "user" };
        let (mut message, content) = (json!({ "role": role }), content(parts));
        let calls = of_kind("functionCall").zip(&mut ids).map(|(call, id)| {
            open.push_back(id.clone());
            let function = json!({ "name": call["name"], "arguments": call["args"].to_string() });
            json!({ "id": id, "type": "function", "function": function })
        });
        let calls: Vec<_> = calls.collect();
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        } else if content.is_empty() && of_kind("functionResponse").next().is_some() {
            continue;
        }
        message["content"] = if content.is_empty() { Value::Null } else { content.into() };
        messages.push(message);
    }
    let declared = list(&body["tools"]).iter().flat_map(|it| list(&it["functionDeclarations"]));
    let tool = |it: &Value| {
        let parameters = it.get("parametersJsonSchema").unwrap_or(&it["parameters"]);
        let function = json!({ "name": it["name"], "description": it["description"], "parameters": parameters });
        json!({ "type": "function", "function": function })
    };
    let mut chat = json!({ "model": model, "stream": true, "messages": messages });
    if let tools @ [_, ..] = &declared.map(tool).collect::<Vec<_>>()[..] {
        chat["tools"] = tools.into();
    }
    chat
}

fn content(parts: &[Value]) -> Vec<Value> {
    let convert = |part: &Value| match part.get("inlineData") {
        Some(image) => {
            let url = format!("data:{};base64,{}", text(&image["mimeType"]), text(&image["data"]));
            Some(json!({ "type": "image_url", "image_url": { "url": url } }))
        }
        None if text(&part["text"]).is_empty() => None,
        None => Some(json!({ "type": "text", "text": part["text"] })),
    };
    parts.iter().filter_map(convert).collect()
}

/// The events of a reply, and those that end it.
pub(super) fn events(reply: &Reply) -> (Vec<Value>, Vec<Value>) {
    let event =
        |part| json!({ "candidates": [{ "content": { "role": "model", "parts": [part] } }] });
    let parts = reply.parts.iter().flat_map(|part| match part {
        Part::Text { pieces, .. } => pieces.iter().map(|it| json!({ "text": it })).collect(),
        Part::Thinking { pieces, .. } => vec![json!({ "text": pieces.concat(), "thought": true })],
        Part::Call(call) => {
            let args: Value = serde_json::from_str(&call.arguments).unwrap();
            vec![json!({ "functionCall": { "name": call.name, "args": args } })]
        }
        _ => Vec::new(),
    });
    let (mut last, usage) = (event(json!({ "text": "" })), reply.usage);
    last["candidates"][0]["finishReason"] =
        json!(if reply.out_of_tokens { "MAX_TOKENS" } else { "STOP" });
    last["usageMetadata"] = json!({
        "promptTokenCount": usage.input,
        "cachedContentTokenCount": usage.cached,
        "candidatesTokenCount": usage.output - usage.reasoning,
        "thoughtsTokenCount": usage.reasoning,
        "totalTokenCount": usage.input + usage.output,
    });
    (parts.map(event).collect(), vec![last])
}
