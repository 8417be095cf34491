//! What the trace shows of the values that cross the ABI.
//!
//! Masking finds only a whole secret that the host knows. A value that may hold any other is
//! withheld, and only its size is shown.

use serde_json::{Map, Value, json};
use tackroom_abi::TACKROOM_OK;
use tackroom_plugin_api::Event;
use tackroom_plugin_api::bridge::{Reply, Service};

use crate::plugins::abi::functions::{Arguments, Function};
use crate::plugins::abi::registrations::Registrations;
use crate::secrets::{Credentials, MASK, Secrets};
use crate::types::json;

const MAX_STRING_BYTES: usize = 160;
const MAX_ITEMS: usize = 3;
const MAX_BYTES: usize = 2000;

/// One line of JSON. It is masked before it is cut, because a cut could leave a part of a secret.
pub(super) fn render(mut data: Value, secrets: &Secrets) -> String {
    // A plugin can have credentials of its own, such as a token in its binding.
    let mut named = Credentials::default();
    named.add_members(&data);
    let secrets = secrets.fork();
    if !named.values.is_empty() {
        secrets.add(named.values.iter().map(|value| value.expose()));
    }
    secrets.scrub_json(&mut data);
    shorten(&mut data);
    // A secret answer such as a PIN can also be passed on as a number.
    let mut line = json::escape_controls(&secrets.scrub(&data.to_string())).into_owned();
    cut(&mut line, MAX_BYTES);
    line
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) => cut(text, MAX_STRING_BYTES),
        Value::Array(items) => {
            let more = items.drain(items.len().min(MAX_ITEMS)..).len();
            items.iter_mut().for_each(shorten);
            items.extend((more > 0).then(|| format!("... ({more} more)").into()));
        }
        Value::Object(members) => members.values_mut().for_each(shorten),
        _ => {}
    }
}

fn cut(text: &mut String, max_bytes: usize) {
    let more = text.drain(text.floor_char_boundary(max_bytes)..).as_str().len();
    if more > 0 {
        text.push_str(&format!("... ({more} more bytes)"));
    }
}

fn withheld(bytes: usize) -> Value {
    format!("<{bytes} bytes>").into()
}

/// Text that does not parse is withheld, because its escapes could hide a secret from the masker.
pub(super) fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|_| withheld(json.len()))
}

/// A piece of a stream can hold a part of a key, which no masker would recognise.
pub(super) fn streamed(text: &str) -> Value {
    json!({ "text": withheld(text.len()) })
}

/// Only the plugin knows which of its settings are credentials, so their values are left out.
pub(super) fn config(config: &Value) -> Value {
    let keys = config.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    json!({ "configKeys": Vec::from_iter(keys).join(", ") })
}

/// Each registration, with the function that made it.
pub(super) fn registrations(all: &Registrations) -> Vec<(&'static str, Option<Value>)> {
    fn each<T: serde::Serialize>(
        function: &'static str,
        items: &[T],
    ) -> Vec<(&'static str, Option<Value>)> {
        items.iter().map(|item| (function, Some(json!(item)))).collect()
    }
    [
        each("register_agent_harness", &all.harnesses),
        each("register_provider", &all.providers),
        each("register_model_list", &all.model_lists),
        each("register_agent_tool_result_middleware", &all.middleware),
        each("register_tool", &all.tools),
        vec![("register_guard", None); all.guards],
        vec![("register_prompt_hook", None); all.prompt_hooks],
        vec![("on_agent_end", None); all.end_hooks],
    ]
    .concat()
}

/// The names of a function's texts, in the order of [`Arguments::texts`].
fn parameters(function: Function) -> &'static [&'static str] {
    match function {
        Function::Supports => &["provider", "model", "json"],
        Function::RunAttempt | Function::Compact => {
            &["prompt", "instructions", "provider", "model", "session", "run", "workspace", "json"]
        }
        Function::Reset | Function::AgentEnd => &["json"],
        Function::Steer => &["run", "text"],
        Function::Diagnose | Function::ListModels => &[],
        Function::Transform => {
            &["tool", "runtime", "session", "run", "call_id", "args", "result.text", "result.json"]
        }
        Function::Execute => &["args", "json"],
        Function::BeforeToolCall => {
            &["tool", "runtime", "session", "agent", "run", "call_id", "args", "json"]
        }
        Function::BeforePrompt => &["prompt", "json"],
    }
}

pub(super) fn arguments(function: Function, arguments: &dyn Arguments) -> Option<Value> {
    let texts = parameters(function).iter().zip(arguments.texts());
    let shown = texts.filter(|(_, text)| !text.is_empty()).map(|(&name, text)| {
        let value = match name {
            "result.text" | "result.json" => withheld(text.len()),
            "json" => with_tool_names(without_keys(parsed(text))),
            "args" => parsed(text),
            _ => text.into(),
        };
        (name, value)
    });
    object(shown, arguments.media().len())
}

/// Masks an attempt's key and every header, whatever their values look like. The digests of the
/// host's keys go too, because they would let a reader test guesses at a password.
fn without_keys(mut json: Value) -> Value {
    for place in ["/apiKey", "/toolPolicy/keyDigests"] {
        if let Some(key) = json.pointer_mut(place).filter(|key| !key.is_null()) {
            *key = MASK.into();
        }
    }
    if let Some(Value::Object(headers)) = json.pointer_mut("/endpoint/headers") {
        headers.values_mut().for_each(|value| *value = MASK.into());
    }
    json
}

/// Reduces an attempt's tools to their names. Their schemas would crowd out its policy and binding.
fn with_tool_names(mut json: Value) -> Value {
    if let Some(tools) = json.get_mut("tools") {
        let names = tools.as_array().into_iter().flatten().filter_map(|it| it["name"].as_str());
        *tools = Vec::from_iter(names).join(", ").into();
    }
    json
}

/// A tool's output has not passed all middleware yet, and a failure's message may quote it.
pub(super) fn completion(function: Function, reply: &Reply) -> Option<Value> {
    payload(reply, matches!(function, Function::Execute | Function::Transform))
}

/// The user may type a password into any answer, even if the question does not call it a secret.
pub(super) fn answer(service: Service, reply: &Reply) -> Option<Value> {
    payload(reply, service == Service::AskUser && reply.status == TACKROOM_OK)
}

fn payload(Reply { text, json, media, .. }: &Reply, is_withheld: bool) -> Option<Value> {
    let parts = [("text", text), ("json", json)].into_iter().filter(|(_, part)| !part.is_empty());
    let shown = parts.map(|(name, part)| match name {
        _ if is_withheld => (name, withheld(part.len())),
        "json" => (name, parsed(part)),
        _ => (name, part.as_str().into()),
    });
    object(shown, media.len())
}

fn object(members: impl Iterator<Item = (&'static str, Value)>, files: usize) -> Option<Value> {
    let members = members.chain((files > 0).then(|| ("files", files.into())));
    let members: Map<_, _> = members.map(|(name, value)| (name.to_owned(), value)).collect();
    (!members.is_empty()).then(|| members.into())
}

pub(super) fn event(event: &Event) -> Value {
    let mut shown = json!(event);
    match event {
        Event::Text { text } | Event::Reasoning { text } | Event::Plan { text } => {
            shown["text"] = withheld(text.len());
        }
        // No middleware has seen the result of a harness's own tool.
        Event::ToolEnd { result, .. } => {
            shown["result"] =
                json!({ "text": withheld(result.text.len()), "isError": result.is_error });
        }
        // The output limit may have cut these calls off in the middle of a key.
        Event::CallsNotRun { calls, .. } => shown["calls"] = withheld(json::size(calls)),
        Event::ProviderState { state } => shown["state"] = withheld(json::size(state)),
        _ => {}
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "made-up-key-4f9a7c21";

    #[test]
    fn no_part_of_a_key_survives_a_cut() {
        let secrets = Secrets::new([KEY]);
        for padding in MAX_STRING_BYTES - KEY.len()..MAX_STRING_BYTES {
            let line = render(json!("é".repeat(padding / 2) + KEY + " and more"), &secrets);
            assert!(!line.contains("ma"), "{line}");
        }
    }

    #[test]
    fn an_attempt_shows_no_digest_of_a_key() {
        let mut attempt = tackroom_plugin_api::Attempt::default();
        attempt.tool_policy.key_digests = Secrets::new([KEY]).digests();
        assert_eq!(without_keys(json!(attempt))["toolPolicy"]["keyDigests"], MASK);
    }

    #[test]
    fn any_value_becomes_one_short_line_without_controls() {
        let wide: Map<_, _> = (0..999).map(|n| (n.to_string(), json!("\x1b\n\u{202e}"))).collect();
        let line = render(wide.into(), &Secrets::default());
        assert!(line.len() < MAX_BYTES + 30 && !line.contains(json::is_control), "{line}");
        assert_eq!(
            render(json!([1, 2, 3, 4, 5]), &Secrets::default()),
            r#"[1,2,3,"... (2 more)"]"#
        );
    }

    #[test]
    fn escapes_numbers_and_a_plugins_own_credentials_do_not_get_past_the_mask() {
        let secrets = Secrets::new([KEY]);
        secrets.add_answer("4711");
        let json =
            r#"{"a": "\u006dade-up-key-4f9a7c21", "b": 4711, "accessToken": "own-7b3e91d0"}"#;
        assert_eq!(
            render(parsed(json), &secrets),
            r#"{"a":"[REDACTED]","b":[REDACTED],"accessToken":"[REDACTED]"}"#
        );
        assert_eq!(parsed(r#"{"a": "\u006dade"#), json!("<16 bytes>"));
    }
}
