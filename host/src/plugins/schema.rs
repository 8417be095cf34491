//! Checks a plugin's configuration against the schema in its manifest, and adds its defaults.

use serde_json::Value;

use super::{Manifest, Refusal};

const MAX_PROBLEMS: usize = 10;

/// How deep defaults are added. A schema that refers to itself could otherwise add them for ever.
const MAX_DEFAULT_DEPTH: usize = 8;

/// The configuration that the plugin gets. Messages give the key and never the value, which may be
/// a secret.
pub(super) fn resolve(manifest: &Manifest, config: &Value) -> Result<Value, Refusal> {
    let mut filled = config.clone();
    let Some(schema) = &manifest.config_schema else { return Ok(filled) };
    add_defaults(schema, schema, &mut filled, MAX_DEFAULT_DEPTH);
    // Compiling a first schema takes milliseconds, and most plugins have no configuration.
    if config.as_object().is_some_and(serde_json::Map::is_empty) && obviously_accepts_empty(schema)
    {
        return Ok(filled);
    }
    let validator = jsonschema::options()
        .offline()
        .build(schema)
        .map_err(|error| Refusal::BadManifest(format!("`configSchema`: {error}")))?;
    let problems: Vec<_> = validator
        .iter_errors(&filled)
        .take(MAX_PROBLEMS)
        .map(|error| {
            let keys = error.instance_path().as_str();
            let keys = keys.replace('/', ".").replace("~1", "/").replace("~0", "~");
            format!("plugins.entries.{}.config{keys}: {}", manifest.id, error.masked())
        })
        .collect();
    if problems.is_empty() {
        Ok(filled)
    } else if validator.is_valid(config) {
        // The defaults clash with the operator's values, as they can with `oneOf`.
        Ok(config.clone())
    } else {
        Err(Refusal::BadConfig(problems.join("; ")))
    }
}

/// Gives each object in `value` the `default` of every property that it lacks.
fn add_defaults(root: &Value, schema: &Value, value: &mut Value, depth: usize) {
    let (Some(depth), schema) = (depth.checked_sub(1), referent(root, schema)) else { return };
    match value {
        Value::Object(members) => {
            let properties = &schema["properties"];
            for (key, property) in properties.as_object().into_iter().flatten() {
                let target = referent(root, property);
                let default = property.get("default").or(target.get("default"));
                if let Some(default) = default.filter(|default| fits(default, target)) {
                    members.entry(key).or_insert_with(|| default.clone());
                }
            }
            for (key, member) in members {
                let own = properties.get(key).unwrap_or(&schema["additionalProperties"]);
                add_defaults(root, own, member, depth);
            }
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| add_defaults(root, &schema["items"], item, depth));
        }
        _ => {}
    }
}

/// The schema that a `$ref` within the document names, or else `schema` itself.
fn referent<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
    pointer.and_then(|pointer| root.pointer(pointer)).unwrap_or(schema)
}

/// Whether a default has the `type` of its schema, and is in its `enum`. Not every default does:
/// authors write `null`, or a remark, to say that there is none.
fn fits(default: &Value, schema: &Value) -> bool {
    has_type(default, &schema["type"])
        && schema["enum"].as_array().is_none_or(|choices| choices.contains(default))
}

fn has_type(value: &Value, types: &Value) -> bool {
    match types {
        Value::Array(types) => types.iter().any(|one| has_type(value, one)),
        Value::String(name) => match value {
            Value::Null => name == "null",
            Value::Bool(_) => name == "boolean",
            Value::Number(number) => name == "number" || name == "integer" && !number.is_f64(),
            Value::String(_) => name == "string",
            Value::Array(_) => name == "array",
            Value::Object(_) => name == "object",
        },
        _ => !value.is_null(),
    }
}

fn obviously_accepts_empty(schema: &Value) -> bool {
    let harmless = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "type" => value == "object",
        "required" => value.as_array().is_some_and(Vec::is_empty),
        "properties" | "additionalProperties" | "patternProperties" | "default" => true,
        "$schema" | "$id" | "$comment" | "$defs" | "definitions" | "title" | "description" => true,
        _ => false,
    };
    schema.as_object().is_some_and(|keywords| keywords.iter().all(harmless))
}
