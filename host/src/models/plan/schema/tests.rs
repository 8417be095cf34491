use jsonschema::Validator;
use jsonschema::draft202012::meta;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::fit;

const DRAFTS: [&str; 5] = [
    "http://json-schema.org/draft-04/schema#",
    "http://json-schema.org/draft-06/schema#",
    "http://json-schema.org/draft-07/schema#",
    "https://json-schema.org/draft/2019-09/schema",
    "https://json-schema.org/draft/2020-12/schema",
];

#[track_caller]
fn shown(mut schema: Value) -> Value {
    fit(&mut schema, None).unwrap();
    assert!(meta::is_valid(&schema), "{schema}");
    schema
}

/// The cases are what `@modelcontextprotocol/sdk` 1.32.3 writes for one tool with Zod 3 and Zod 4.
#[test]
fn the_schemas_of_the_typescript_mcp_sdk_become_2020_12_and_take_the_same_calls() {
    for line in include_str!("../../../../../tests/cases/mcp-typescript-schemas.jsonl").lines() {
        let own: Value = serde_json::from_str(line).unwrap();
        assert!(!meta::is_valid(&own));
        let validators = [own.clone(), shown(own)].map(|schema| Validator::new(&schema).unwrap());
        for (name, value, fits) in [
            ("segment", json!([[0, 0], [1, 1]]), true),
            ("segment", json!([[0, 0], [1, "1"]]), false),
            ("to", json!([1, 2, 3]), false),
            ("row", json!(["a", 1, 2]), true),
            ("row", json!(["a", 0]), false),
            ("tree", json!({"name": "a", "children": [{"name": "b", "children": []}]}), true),
            ("tree", json!({"name": "a", "children": [{"name": "b"}]}), false),
        ] {
            let mut call = json!({"from": [0, 0], "to": [1, 2], "row": ["a"]});
            call[name] = value;
            assert_eq!(validators.each_ref().map(|it| it.is_valid(&call)), [fits; 2], "{call}");
        }
    }
}

#[test]
fn each_old_form_gets_its_new_one() {
    let text = json!({"type": "string"});
    for (old, new) in [
        (
            json!({"items": [text], "additionalItems": false}),
            json!({"prefixItems": [text], "items": {}, "maxItems": 1}),
        ),
        (json!({"items": text, "additionalItems": false}), json!({"items": text})),
        (
            json!({"minimum": 1, "exclusiveMinimum": true, "maximum": 5, "exclusiveMaximum": false}),
            json!({"exclusiveMinimum": 1, "maximum": 5}),
        ),
        (
            json!({"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}),
            json!({"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"c": {"required": ["d"]}}}),
        ),
        (
            json!({"properties": {"id": {"required": true}, "nullable": {"required": false}}}),
            json!({"properties": {"id": {}, "nullable": {}}, "required": ["id"]}),
        ),
        (
            json!({"id": "#a", "$schema": DRAFTS[0], "type": "string", "nullable": true}),
            text.clone(),
        ),
        (
            json!({"deprecated": "since 2", "examples": "a", "default": [1]}),
            json!({"default": [1]}),
        ),
        (json!({"required": ["a", "a"]}), json!({"required": ["a"]})),
    ] {
        assert_eq!(shown(json!({"properties": {"p": old}}))["properties"]["p"], new);
    }
}

#[test]
fn a_reference_keeps_its_target_wherever_that_was() {
    let own = json!({
        "$schema": DRAFTS[2],
        "anyOf": [{"properties": {"pair": {"items": [{"const": 1}]}}}],
        "properties": {
            "a": {"$ref": "#/anyOf/0/properties/pair/items/0", "type": "null", "title": "A"},
            "b": {"$ref": "#/definitions/List%3Ca~1b%3E"},
            "c": {"$ref": "#three"},
            "d": {"$id": "urn:d", "not": {"$ref": "#/definitions/x"}, "definitions": {"x": {"const": 4}}},
        },
        "definitions": {"List<a/b>": {"const": 2}, "x": {"$id": "#three", "const": 3}},
    });
    let schema = shown(own);
    assert_eq!(schema["properties"]["a"], json!({"$ref": "#/$defs/0", "title": "A"}));
    for (place, expected) in [("a", 1), ("b", 2), ("c", 3), ("d/not", 4)] {
        let target = schema.pointer(&format!("/properties/{place}/$ref")).unwrap();
        assert_eq!(schema.pointer(&target.as_str().unwrap()[1..]).unwrap()["const"], expected);
    }
}

/// Keywords of every draft, with values that are valid in some draft or in none.
fn any_schema() -> impl Strategy<Value = Value> {
    let plain = json!([
        {"type": "array"}, {"type": "object"}, {"type": ["integer", "string"]}, {"type": []},
        {"const": 1}, {"enum": [1, "a"]}, {"minimum": 1, "exclusiveMinimum": true},
        {"maximum": 1, "exclusiveMaximum": false}, {"exclusiveMaximum": 2}, {"multipleOf": 0},
        {"minItems": 1}, {"maxItems": 2}, {"maxContains": 1}, {"required": ["a"]}, {"required": true},
        {"dependencies": {"a": ["b"]}}, {"dependentRequired": {"b": ["a"]}}, {"nullable": true},
        {"$ref": "#/definitions/d"}, {"id": "#x"}, {"$id": "#y"}, {"$anchor": "1"},
        {"deprecated": "yes"}, {"examples": 1}, {"additionalItems": false},
        {"additionalProperties": false}, {"unevaluatedProperties": false},
    ]);
    let plain = || select(plain.as_array().unwrap().clone());
    let merged = |parts: Vec<Value>| -> Value {
        parts.iter().flat_map(|part| part.as_object().unwrap().clone()).collect()
    };
    let leaf = proptest::collection::vec(plain(), 0..3).prop_map(merged);
    let plain = plain();
    leaf.prop_recursive(3, 12, 3, move |inner| {
        let one =
            &["items", "additionalItems", "contains", "not", "if", "then", "propertyNames"][..];
        let list = &["items", "prefixItems", "allOf", "anyOf", "oneOf"][..];
        let map = &["properties", "dependencies", "dependentSchemas", "definitions"][..];
        let part = prop_oneof![
            plain.clone(),
            (select(one), inner.clone()).prop_map(|(name, schema)| json!({name: schema})),
            (select(list), proptest::collection::vec(inner.clone(), 1..3))
                .prop_map(|(name, schemas)| json!({name: schemas})),
            (select(map), inner).prop_map(|(name, schema)| json!({name: {"a": schema}})),
        ];
        proptest::collection::vec(part, 1..3).prop_map(merged)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(15),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_the_model_is_shown_is_valid_2020_12_and_takes_every_call_that_the_tool_takes(
        draft in select(&DRAFTS[..]),
        property in any_schema(),
        defined in any_schema().prop_filter("no loop", |it| !it.to_string().contains("$ref")),
    ) {
        let own = json!({"$schema": draft, "properties": {"p": property}, "definitions": {"d": defined}});
        let (mut fitted, validator) = (own.clone(), Validator::new(&own));
        if let Err(error) = fit(&mut fitted, None) {
            prop_assert!(validator.is_err(), "{error}: {own}");
            return Ok(());
        }
        prop_assert!(meta::is_valid(&fitted), "{fitted}");
        let shown = Validator::new(&fitted).unwrap();
        let values = json!([
            null, 0, 1, 2, "a", [], [1], ["a", 1], [1, 1, [2]], {}, {"a": 1}, {"b": 1}, {"a": [0], "b": "a"},
        ]);
        for call in values.as_array().unwrap().iter().map(|value| json!({"p": value})) {
            let taken = validator.as_ref().is_ok_and(|own| own.is_valid(&call));
            prop_assert!(!taken || shown.is_valid(&call), "{call} fits {own} and not {fitted}");
        }
    }
}
