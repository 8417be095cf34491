//! Rewrites a JSON Schema of any draft as one of draft 2020-12 that takes the same values.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];

/// Why a schema cannot be rewritten.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UpgradeError {
    #[error("its schema has a malformed `{0}`")]
    Malformed(String),
    #[error("its schema refers to {0:?}, which is not inside it")]
    Reference(String),
}

/// Rewrites the schema. Afterwards it has no `$id`, each `$ref` names a member of the root's `$defs`,
/// and each array has `items`, which model APIs require.
///
/// It also reads the forms of older drafts where `$schema` does not announce them.
pub(crate) fn upgrade(schema: &mut Value) -> Result<(), UpgradeError> {
    // Only a reference needs a copy of the original.
    let original = find(schema, &|it| REFERENCES.iter().any(|name| it[name].is_string()))
        .map(|_| schema.clone())
        .unwrap_or_default();
    let scope = Scope { draft: Draft::D2020, resource: Rc::new(original), copies: Rc::default() };
    let mut upgrade = Upgrade::default();
    upgrade.schema(schema, "inputSchema", &scope)?;
    while let Some((name, mut target, scope)) = upgrade.pending.pop() {
        upgrade.schema(&mut target, "$ref", &scope)?;
        upgrade.definitions[&name] = target;
    }
    if !upgrade.definitions.is_empty() {
        schema["$defs"] = upgrade.definitions.into();
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Draft {
    D4,
    D6,
    D7,
    D2019,
    D2020,
}

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// What a keyword holds.
enum Keyword {
    Schema,
    SchemaList,
    SchemaMap,
    /// A constraint, with the test of its value.
    Constraint(fn(&Value) -> bool),
    /// Something for the reader, with the test of its value.
    Annotation(fn(&Value) -> bool),
    /// An identifier or a container that no `$ref` needs any more, or a word that checks nothing.
    Obsolete,
}

/// What a keyword holds, and the first draft that has it.
fn keyword(name: &str) -> (Keyword, Draft) {
    use Draft::*;
    use Keyword::*;
    let is_count = |it: &Value| it.as_f64().is_some_and(|it| it >= 0.0 && it.fract() == 0.0);
    match name {
        "items" | "additionalItems" | "additionalProperties" | "not" => (Schema, D4),
        "contains" | "propertyNames" => (Schema, D6),
        "if" | "then" | "else" => (Schema, D7),
        "unevaluatedItems" | "unevaluatedProperties" | "contentSchema" => (Schema, D2019),
        "allOf" | "anyOf" | "oneOf" => (SchemaList, D4),
        "prefixItems" => (SchemaList, D2020),
        "properties" | "patternProperties" | "dependencies" => (SchemaMap, D4),
        "dependentSchemas" => (SchemaMap, D2019),
        "type" => (Constraint(|it| is_type(it) || is_list(it, is_type) && it[0].is_string()), D4),
        "required" => (Constraint(is_names), D4),
        "dependentRequired" => {
            (Constraint(|it| it.as_object().is_some_and(|it| it.values().all(is_names))), D2019)
        }
        "enum" => (Constraint(Value::is_array), D4),
        "const" => (Constraint(|_| true), D6),
        "$ref" | "pattern" => (Constraint(Value::is_string), D4),
        "$recursiveRef" => (Constraint(Value::is_string), D2019),
        "$dynamicRef" => (Constraint(Value::is_string), D2020),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
            (Constraint(Value::is_number), D4)
        }
        "multipleOf" => (Constraint(|it| it.as_f64() > Some(0.0)), D4),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
            (Constraint(is_count), D4)
        }
        "minContains" | "maxContains" => (Constraint(is_count), D2019),
        "uniqueItems" => (Constraint(Value::is_boolean), D4),
        "title" | "description" | "format" | "$comment" | "contentEncoding"
        | "contentMediaType" => (Annotation(Value::is_string), D4),
        "deprecated" | "readOnly" | "writeOnly" => (Annotation(Value::is_boolean), D4),
        "examples" => (Annotation(Value::is_array), D4),
        "$schema" | "$vocabulary" | "$id" | "id" | "$anchor" | "$dynamicAnchor"
        | "$recursiveAnchor" | "$defs" | "definitions" | "nullable" => (Obsolete, D4),
        _ => (Annotation(|_| true), D4),
    }
}

/// How many references a schema has, wherever they stand.
pub(super) fn count_references(schema: &Value) -> usize {
    match schema {
        Value::Array(items) => items.iter().map(count_references).sum(),
        Value::Object(members) => {
            let own = REFERENCES.iter().filter(|name| members.contains_key(**name)).count();
            own + members.values().map(count_references).sum::<usize>()
        }
        _ => 0,
    }
}

fn is_list(value: &Value, of: fn(&Value) -> bool) -> bool {
    value.as_array().is_some_and(|list| list.iter().all(of))
}

fn is_names(value: &Value) -> bool {
    is_list(value, Value::is_string)
}

fn is_type(value: &Value) -> bool {
    value.as_str().is_some_and(|name| TYPES.contains(&name))
}

/// The draft of a subschema, and the original of the schema that `#` means there.
#[derive(Clone)]
struct Scope {
    draft: Draft,
    resource: Rc<Value>,
    /// The originals of the subschemas that have an id, so that each is copied only once.
    copies: Rc<RefCell<HashMap<String, Rc<Value>>>>,
}

impl Scope {
    /// The scope inside a schema.
    fn enter(&self, schema: &Value) -> Self {
        let draft = schema["$schema"].as_str().map_or(self.draft, |uri| match uri {
            _ if uri.contains("draft-03") || uri.contains("draft-04") => Draft::D4,
            _ if uri.contains("draft-06") => Draft::D6,
            _ if uri.contains("draft-07") => Draft::D7,
            _ if uri.contains("2019-09") => Draft::D2019,
            _ => Draft::D2020,
        });
        let has_id = !matches!(draft.id(schema).bytes().next(), None | Some(b'#'))
            && (draft > Draft::D7 || schema["$ref"].is_null());
        let is_new = has_id && !self.resource.is_null() && !std::ptr::eq(schema, &*self.resource);
        let mut inner = Self { draft, ..self.clone() };
        if is_new {
            let mut copies = self.copies.borrow_mut();
            let copy = copies.entry(draft.id(schema).to_owned());
            inner.resource = Rc::clone(copy.or_insert_with(|| Rc::new(schema.clone())));
        }
        inner
    }

    /// The subschema that a fragment names, and the scope around it.
    fn resolve(&self, fragment: &str) -> Option<(&Value, Self)> {
        let mut found = (&*self.resource, self.clone());
        if fragment.is_empty() || fragment.starts_with('/') {
            for token in fragment.split('/').skip(1) {
                found = (found.0.pointer(&format!("/{token}"))?, found.1.enter(found.0));
            }
        } else {
            found.0 = find(found.0, &|it| {
                let by_id = self.draft.id(it).strip_prefix('#') == Some(fragment);
                by_id || it["$anchor"] == fragment || it["$dynamicAnchor"] == fragment
            })?;
        }
        Some(found)
    }
}

impl Draft {
    fn id(self, schema: &Value) -> &str {
        schema[if self == Self::D4 { "id" } else { "$id" }].as_str().unwrap_or_default()
    }
}

/// The first object in a value for which `wanted` holds.
fn find<'a>(value: &'a Value, wanted: &impl Fn(&Value) -> bool) -> Option<&'a Value> {
    match value {
        Value::Object(_) if wanted(value) => Some(value),
        Value::Object(members) => members.values().find_map(|inner| find(inner, wanted)),
        Value::Array(items) => items.iter().find_map(|inner| find(inner, wanted)),
        _ => None,
    }
}

#[derive(Default)]
struct Upgrade {
    /// The name in `$defs` of each target, by its resource's id and its fragment.
    names: HashMap<(String, String), String>,
    definitions: Map<String, Value>,
    /// The targets that have a name and are still to be rewritten.
    pending: Vec<(String, Value, Scope)>,
}

impl Upgrade {
    fn schema(&mut self, schema: &mut Value, of: &str, outer: &Scope) -> Result<(), UpgradeError> {
        let malformed = |keyword: &str| UpgradeError::Malformed(keyword.to_owned());
        let scope = outer.enter(schema);
        let members = match schema {
            Value::Bool(_) => return Ok(()),
            Value::Object(members) => members,
            _ => return Err(malformed(of)),
        };
        // What the schema's own draft ignores must not start to count. Until 2019, that was also
        // everything beside a `$ref`.
        let only_reference = scope.draft <= Draft::D7 && members.contains_key("$ref");
        members.retain(|name, value| match keyword(name) {
            (Keyword::Annotation(is_valid), _) => is_valid(value),
            (Keyword::Obsolete, _) => false,
            (_, since) => since <= scope.draft && (!only_reference || name == "$ref"),
        });
        replace_old_forms(members);
        for (name, value) in members.iter_mut() {
            match (keyword(name).0, value) {
                (Keyword::Schema, inner) => self.schema(inner, name, &scope)?,
                (Keyword::SchemaList, Value::Array(list)) if !list.is_empty() => {
                    list.iter_mut().try_for_each(|inner| self.schema(inner, name, &scope))?;
                }
                (Keyword::SchemaMap, Value::Object(map)) if name != "dependencies" => {
                    map.values_mut().try_for_each(|inner| self.schema(inner, name, &scope))?;
                }
                (Keyword::Constraint(is_valid), value) if is_valid(value) => match name.as_str() {
                    "type" | "required" => remove_repeats(value),
                    "dependentRequired" => {
                        value
                            .as_object_mut()
                            .into_iter()
                            .flatten()
                            .for_each(|it| remove_repeats(it.1));
                    }
                    _ => {}
                },
                (Keyword::Annotation(_), _) => {}
                _ => return Err(malformed(name)),
            }
        }
        // A dynamic reference is taken for the plain one that it nearly always is.
        let targets = REFERENCES.map(|name| members.shift_remove(name));
        if let Some(Value::String(target)) = targets.into_iter().flatten().next() {
            let name = self.define(&target, &scope).ok_or(UpgradeError::Reference(target))?;
            members.insert("$ref".into(), format!("#/$defs/{name}").into());
        }
        let types = members.get("type").unwrap_or(&Value::Null);
        if types == "array" || types.as_array().is_some_and(|types| types.contains(&json!("array")))
        {
            members.entry("items").or_insert_with(|| json!({}));
        }
        Ok(())
    }

    /// Gives the target of a reference its name in `$defs`.
    fn define(&mut self, target: &str, scope: &Scope) -> Option<String> {
        let fragment = percent_decode_str(target.strip_prefix('#')?).decode_utf8().ok()?;
        let key = (scope.draft.id(&scope.resource).to_owned(), fragment.to_string());
        if let Some(name) = self.names.get(&key) {
            return Some(name.clone());
        }
        let (target, around) = scope.resolve(&fragment)?;
        let last = fragment.rsplit('/').next().filter(|it| !it.is_empty()).unwrap_or("root");
        let mut name = last.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        while self.definitions.contains_key(&name) {
            name = format!("{name}_{}", self.definitions.len());
        }
        self.definitions.insert(name.clone(), Value::Null);
        self.pending.push((name.clone(), target.clone(), around));
        self.names.insert(key, name.clone());
        Some(name)
    }
}

fn remove_repeats(list: &mut Value) {
    if let Value::Array(names) = list {
        let mut seen = std::collections::HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
    }
}

/// Replaces the forms that 2020-12 no longer has.
fn replace_old_forms(members: &mut Map<String, Value>) {
    // A tuple was a list in `items`, with `additionalItems` for the rest.
    let rest = members.shift_remove("additionalItems");
    if let Some(tuple @ Value::Array(_)) = members.get_mut("items") {
        let tuple = std::mem::replace(tuple, rest.unwrap_or(json!({})));
        if tuple != json!([]) {
            members.insert("prefixItems".into(), tuple);
        }
    }
    // Not every model API takes a boolean as `items`.
    if members.get("items") == Some(&json!(false)) {
        let length = members.get("prefixItems").and_then(Value::as_array).map_or(0, Vec::len);
        let most = members.entry("maxItems").or_insert(length.into());
        if most.as_f64() > Some(length as f64) {
            *most = length.into();
        }
        members["items"] = json!({});
    }

    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(&Value::Bool(is_exclusive)) = members.get(flag) {
            members.shift_remove(flag);
            let bound = is_exclusive.then(|| members.shift_remove(bound)).flatten();
            members.extend(bound.map(|bound| (flag.to_owned(), bound)));
        }
    }

    if let Some(Value::Object(dependencies)) = members.get_mut("dependencies").map(Value::take) {
        members.shift_remove("dependencies");
        for (name, needs) in dependencies {
            let keyword = if needs.is_array() { "dependentRequired" } else { "dependentSchemas" };
            if let Value::Object(known) = members.entry(keyword).or_insert(json!({})) {
                known.entry(name).or_insert(needs);
            }
        }
    }

    // Each property used to say for itself whether it is required.
    if members.get("required").is_some_and(Value::is_boolean) {
        members.shift_remove("required");
    }
    let properties = members.get("properties").and_then(Value::as_object).into_iter().flatten();
    let required = properties.filter(|(_, property)| property["required"] == true);
    for name in required.map(|(name, _)| json!(name)).collect::<Vec<_>>() {
        if let Value::Array(names) = members.entry("required").or_insert(json!([])) {
            names.push(name);
        }
    }
}
