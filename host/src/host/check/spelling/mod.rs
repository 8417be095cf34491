//! Finds JSON fields that look like misspellings of known ones.
//!
//! The host ignores unknown fields, so that a newer plugin loads. A misspelled field is ignored too,
//! and its default then applies, which can turn a protection off.

mod fields;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tackroom_abi::{TACKROOM_FAILED, TACKROOM_OK};
use tackroom_plugin_api::bridge::{Claim, Finished, ListedModels, Reply};
use tackroom_plugin_api::{
    Diagnosis, Event, Failure, HarnessInfo, Provider, ToolCall, ToolResult, ToolSpec, Usage,
};

use crate::plugins::Manifest;
use crate::plugins::abi::{Function, JsonKind, MiddlewareInfo};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{found:.80?}, which the host ignores; write {meant:?}")]
pub(super) struct Misspelling {
    found: String,
    meant: String,
}

pub(super) fn in_manifest(json: &Value) -> Option<Misspelling> {
    let schema = json!(schemars::schema_for!(Manifest));
    let contracts = &schema["$defs"]["Contracts"];
    among(json, &keys(&schema["properties"]))
        .or_else(|| among(&json["contracts"], &keys(&contracts["properties"])))
}

pub(super) fn in_json(kind: JsonKind, json: &Value) -> Option<Misspelling> {
    match kind {
        JsonKind::Harness => in_value::<HarnessInfo>(json),
        JsonKind::Provider => in_value::<Provider>(json),
        JsonKind::Middleware => in_value::<MiddlewareInfo>(json),
        JsonKind::Tool => in_value::<ToolSpec>(json),
        JsonKind::Event => in_event(json),
    }
}

/// A hook's decision is not looked at, because it has no optional field.
pub(super) fn in_completion(function: Function, reply: &Reply) -> Option<Misspelling> {
    let json = &serde_json::from_str(&reply.json).ok()?;
    match (reply.status, function) {
        (TACKROOM_FAILED, _) => in_value::<Failure>(json),
        (TACKROOM_OK, Function::Supports) => in_value::<Claim>(json),
        (TACKROOM_OK, Function::RunAttempt | Function::Compact) => in_value::<Finished>(json),
        (TACKROOM_OK, Function::Diagnose) => in_value::<Diagnosis>(json),
        (TACKROOM_OK, Function::Transform | Function::Execute) => in_value::<ToolResult>(json),
        (TACKROOM_OK, Function::ListModels) => in_value::<ListedModels>(json),
        _ => None,
    }
}

/// Looks at `json` as a `T`, and at every struct inside it.
pub(super) fn in_value<T: DeserializeOwned + Serialize>(json: &Value) -> Option<Misspelling> {
    // Serde lists no fields for a tagged enum or a flattened struct, but it writes them all.
    let by_writing = || among(json, &keys(&json!(T::deserialize(json).ok()?)));
    fields::find_in_structs::<T, _>(json, among).or_else(by_writing)
}

fn in_event(json: &Value) -> Option<Misspelling> {
    let inside = match serde_json::from_value(json.clone()).ok()? {
        Event::Usage(_) => in_value::<Usage>(json),
        Event::ToolEnd { .. } => in_value::<ToolResult>(&json["result"]),
        Event::CallsNotRun { .. } => in_value::<Vec<ToolCall>>(&json["calls"]),
        Event::Unknown => return in_event_type(json["type"].as_str()?),
        _ => None,
    };
    inside.or_else(|| in_value::<Event>(json))
}

/// Finds a known type that is written in another style, as in `toolStart`.
fn in_event_type(found: &str) -> Option<Misspelling> {
    let (mut meant, mut follows_lowercase) = (String::new(), false);
    for letter in found.chars() {
        meant.extend((follows_lowercase && letter.is_uppercase()).then_some('_'));
        meant.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { '_' });
        follows_lowercase = letter.is_lowercase();
    }
    // A known type that has required fields fails to parse without them.
    let is_unknown = matches!(serde_json::from_value(json!({ "type": meant })), Ok(Event::Unknown));
    (!is_unknown).then(|| Misspelling { found: found.to_owned(), meant })
}

fn keys(json: &Value) -> Vec<&str> {
    json.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect()
}

/// A key of `json` that resembles a known one. If the known key is there too, nothing is lost.
fn among(json: &Value, known: &[&str]) -> Option<Misspelling> {
    keys(json).into_iter().filter(|key| !known.contains(key)).find_map(|found| {
        let meant = known.iter().find(|it| json.get(it).is_none() && resembles(found, it))?;
        Some(Misspelling { found: found.to_owned(), meant: (*meant).to_owned() })
    })
}

/// A short name allows fewer differences, because `date` is a word of its own beside `data`.
fn resembles(found: &str, known: &str) -> bool {
    let fold = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let (found, known) = (fold(found), fold(known));
    if found.len().abs_diff(known.len()) > 2 {
        return false;
    }
    let edits = strsim::osa_distance(&found, &known);
    let replaces_one_letter = strsim::hamming(&found, &known).is_ok_and(|count| count == 1);
    match known.len() {
        ..3 => edits == 0,
        3..5 => edits <= 1 && !replaces_one_letter,
        5..11 => edits <= 1 || known.strip_suffix("es") == Some(&found),
        _ => edits <= 2,
    }
}

#[cfg(test)]
mod tests {
    use tackroom_plugin_api::NativeCall;

    use super::*;

    fn meant(found: Option<Misspelling>) -> Option<String> {
        found.map(|it| it.meant)
    }

    #[test]
    fn a_near_miss_is_found_at_any_depth_of_a_registration_or_an_event() {
        use JsonKind::{Event, Harness, Middleware, Provider, Tool};
        for (kind, json, known) in [
            (Harness, json!({ "native_tools": "always" }), "nativeTools"),
            (Harness, json!({ "asksBeforTool": true }), "asksBeforeTools"),
            (Provider, json!({ "baseURL": "x" }), "baseUrl"),
            (Provider, json!({ "models": [{}, { "context_window": 1 }] }), "contextWindow"),
            (Middleware, json!({ "tool": [] }), "tools"),
            (Tool, json!({ "nmae": "x" }), "name"),
            (Event, json!({ "type": "usage", "reasoning_tokens": 1 }), "reasoningTokens"),
            (Event, json!({ "type": "tool_start", "arg": {} }), "args"),
            (Event, json!({ "type": "compaction", "sumary": "x" }), "summary"),
            (
                Event,
                json!({ "type": "tool_end", "id": "1", "result": { "is_error": 1 } }),
                "isError",
            ),
            (Event, json!({ "type": "toolStart" }), "tool_start"),
            (Event, json!({ "type": "TOOL-END" }), "tool_end"),
        ] {
            assert_eq!(meant(in_json(kind, &json)).as_deref(), Some(known), "{json}");
        }
        let flattened = in_value::<NativeCall>(&json!({ "can_rewrite": true }));
        assert_eq!(meant(flattened).as_deref(), Some("canRewrite"));
    }

    #[test]
    fn a_near_miss_is_found_in_a_manifest_and_its_contracts() {
        for (json, known) in [
            (json!({ "harness": [] }), "harnesses"),
            (json!({ "require": [] }), "requires"),
            (json!({ "ids_from_config": "x" }), "idsFromConfig"),
            (
                json!({ "contracts": { "agentToolResultMiddlewares": [] } }),
                "agentToolResultMiddleware",
            ),
        ] {
            assert_eq!(meant(in_manifest(&json)).as_deref(), Some(known), "{json}");
        }
    }

    #[test]
    fn other_words_free_form_values_and_a_second_spelling_are_allowed() {
        let manifest =
            json!({ "api": 1, "cost": 1, "license": "MIT", "configSchema": { "nmae": 1 } });
        assert_eq!(in_manifest(&manifest), None);
        for (kind, json) in [
            (
                JsonKind::Harness,
                json!({ "canFork": true, "ids": [], "canSteer": true, "can_steer": 1 }),
            ),
            (JsonKind::Tool, json!({ "inputSchema": { "read_only": true } })),
            (JsonKind::Event, json!({ "type": "repair", "date": 1 })),
            (JsonKind::Event, json!({ "type": "usage", "cacheWriteTokens": 0, "totalTokens": 1 })),
            (JsonKind::Event, json!({ "type": "fromNewerPlugin" })),
        ] {
            assert_eq!(in_json(kind, &json), None, "{json}");
        }
    }
}
