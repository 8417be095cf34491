//! Fits one tool's JSON Schema to what model APIs accept: draft 2020-12, with a plain object at
//! the root.
//!
//! It only ever loosens what the model is shown. Calls are still checked against the original.

use serde_json::{Map, Value, json};
use tackroom_plugin_api::ModelApi;

use crate::types::json::depth;
use crate::types::json_schema::{UpgradeError, upgrade};

/// The deepest nesting of JSON in a schema, which leaves room to wrap it in a request.
const MAX_DEPTH: usize = 64;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const DROPPED_AT_ROOT: [&str; 7] =
    ["$ref", "allOf", "anyOf", "oneOf", "enum", "not", "unevaluatedProperties"];

/// Why a schema cannot be offered to a model.
#[derive(Debug, thiserror::Error)]
pub(super) enum SchemaError {
    #[error("its schema does not describe an object of arguments")]
    NotAnObject,
    #[error("its schema is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error(transparent)]
    Invalid(#[from] UpgradeError),
    #[error("Anthropic does not accept its argument name {0:?}")]
    ArgumentName(String),
}

pub(super) fn fit(schema: &mut Value, api: Option<ModelApi>) -> Result<(), SchemaError> {
    if depth(schema) > MAX_DEPTH {
        return Err(SchemaError::TooDeep);
    }
    if schema.is_null() {
        *schema = json!({});
    }
    upgrade(schema)?;
    flatten_root(schema)?;

    let plain = |name: &str| {
        (1..=64).contains(&name.len()) && name.chars().all(|c| super::is_name_char(c) || c == '.')
    };
    let mut names = schema["properties"].as_object().into_iter().flat_map(Map::keys);
    match names.find(|name| api == Some(ModelApi::AnthropicMessages) && !plain(name)) {
        Some(name) => Err(SchemaError::ArgumentName(name.clone())),
        None => Ok(()),
    }
}

fn resolve<'a>(root: &'a Value, target: &str) -> Option<&'a Value> {
    root.pointer(target.strip_prefix('#')?)
}

/// Makes the root a plain object with `properties`, since no API takes a union there.
fn flatten_root(schema: &mut Value) -> Result<(), SchemaError> {
    if !takes_objects(schema) {
        return Err(SchemaError::NotAnObject);
    }
    let merged = merge_variants(schema)?;
    let root = schema.as_object_mut().ok_or(SchemaError::NotAnObject)?;
    root.retain(|keyword, _| !DROPPED_AT_ROOT.contains(&keyword.as_str()));
    root.insert("type".into(), "object".into());
    root.entry("properties").or_insert_with(|| json!({}));
    root.extend(merged);
    Ok(())
}

fn takes_objects(schema: &Value) -> bool {
    match &schema["type"] {
        Value::Array(types) => types.contains(&json!("object")),
        other => other.is_null() || other == "object",
    }
}

/// The `properties` and `required` of a root that is a union or a reference. Any other root keeps
/// its own, and gives nothing here.
fn merge_variants(schema: &Value) -> Result<Map<String, Value>, SchemaError> {
    let reference = schema.get("$ref").map(|target| json!({ "$ref": target }));
    let combined = COMBINATORS
        .into_iter()
        .filter_map(|keyword| Some((keyword == "allOf", schema[keyword].as_array()?.as_slice())));
    let referenced = reference.iter().map(|reference| (true, std::slice::from_ref(reference)));
    let groups: Vec<_> = referenced.chain(combined).collect();
    if groups.is_empty() {
        return Ok(Map::new());
    }

    let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
    let mut required = names(schema);
    for (all_apply, variants) in groups {
        let variants = variants.iter().map(|variant| {
            variant["$ref"].as_str().and_then(|target| resolve(schema, target)).unwrap_or(variant)
        });
        let variants: Vec<_> = variants.filter(|variant| takes_objects(variant)).collect();
        if variants.is_empty() {
            return Err(SchemaError::NotAnObject);
        }
        for (name, inner) in
            variants.iter().filter_map(|variant| variant["properties"].as_object()).flatten()
        {
            add_choice(&mut properties, name, inner);
        }
        let mut lists = variants.iter().map(|variant| names(variant));
        let first = lists.next().unwrap_or_default();
        required.extend(lists.fold(first, |a, b| if all_apply { &a | &b } else { &a & &b }));
    }
    let merged = [("properties".into(), properties.into()), ("required".into(), json!(required))];
    Ok(Map::from_iter(merged))
}

fn names(schema: &Value) -> std::collections::BTreeSet<&str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// Adds an alternative schema for a property.
fn add_choice(properties: &mut Map<String, Value>, name: &str, form: &Value) {
    let known = properties.entry(name).or_insert_with(|| form.clone());
    if known != form {
        let union = known.as_object_mut().filter(|known| known.len() == 1);
        match union.and_then(|known| known.get_mut("anyOf")?.as_array_mut()) {
            Some(forms) => forms.push(form.clone()),
            None => *known = json!({ "anyOf": [known, form] }),
        }
    }
}

#[cfg(test)]
mod tests;
