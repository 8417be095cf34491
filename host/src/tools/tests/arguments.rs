//! Arguments as models really write them, and schemas as servers really declare them.

use proptest::prelude::*;

use super::*;

/// What a tool with this schema gets for these arguments, or the refusal.
async fn received(schema: &Value, args: Value) -> Result<Value, String> {
    let mut rig = Rig::new();
    rig.add_tool("echo", true, |args| async move { Ok(ToolResult::text(args.to_string())) });
    rig.registry.tools[0].spec.input_schema = schema.clone();
    let ToolResult { text, is_error, .. } = rig.call("echo", args).await;
    if is_error { Err(text) } else { Ok(serde_json::from_str(&text).unwrap()) }
}

fn with_member(schema: Value) -> Value {
    json!({"type": "object", "properties": {"a": schema}})
}

#[tokio::test]
async fn the_hosts_tools_take_numbers_and_lists_in_any_plain_spelling() {
    let rig = Rig { sandbox: SandboxMode::Off, ..Rig::new() };
    rig.put("a", "one\ntwo\nthree\n");
    let read = |args| rig.call("read", args);
    assert_eq!(read(json!({"path": "a", "offset": 2.0, "limit": "1"})).await.text, "two\n");
    assert_eq!(read(json!({"path": "a", "offset": "3.0", "limit": ""})).await.text, "three\n");
    assert_error(&read(json!({"path": "a", "offset": 1.5})).await, "Invalid arguments");
    let exec = rig.call("exec", json!({"command": "exit 0", "timeoutSeconds": "30"})).await;
    assert_eq!(exec.text, "[exit status 0]");
    let sent = rig.call("message", json!({"text": null, "media": "[\"a\", \"a\"]"})).await;
    assert_eq!(sent.media.len(), 2);
    rig.write("b", "[1]").await;
    assert_eq!(rig.get("b"), "[1]");
}

#[tokio::test]
async fn calls_are_checked_by_the_schemas_own_draft_even_if_it_does_not_name_that() {
    let tuple = json!({"items": [{"const": 1}], "additionalItems": false});
    let mut named = with_member(tuple.clone());
    named["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    for (schema, good, bad) in [
        (named, json!({"a": [1]}), json!({"a": [1, 2]})),
        (with_member(tuple), json!({"a": [1]}), json!({"a": [2]})),
        (with_member(json!({"required": true})), json!({"a": 1}), json!({})),
    ] {
        assert_eq!(crate::tools::arguments::check_schema(&schema), Ok(()));
        assert_eq!(received(&schema, good.clone()).await, Ok(good));
        assert!(received(&schema, bad).await.unwrap_err().starts_with("Invalid arguments"));
    }
}

#[tokio::test]
async fn a_value_gets_the_type_that_its_schema_asks_for() {
    let list = json!({"type": "array", "items": with_member(json!({"type": "integer"}))});
    for (schema, given, expected) in [
        (json!({"type": "integer"}), json!(2.0), json!(2)),
        (json!({"type": "integer"}), json!(" 30 "), json!(30)),
        (json!({"type": "number"}), json!("0.5"), json!(0.5)),
        (json!({"type": "boolean"}), json!("true"), json!(true)),
        (json!({"type": ["boolean", "null"]}), json!("False"), json!(false)),
        (json!({"enum": [1, 2]}), json!("2"), json!(2)),
        (json!({"anyOf": [{"type": "null"}, {"type": "integer"}]}), json!("7"), json!(7)),
        (list, json!(r#"[{"a": "1"}, {"a": null}]"#), json!([{"a": 1}, {}])),
    ] {
        let got = received(&with_member(schema), json!({"a": given})).await;
        assert_eq!(got, Ok(json!({"a": expected})));
    }
}

#[tokio::test]
async fn a_value_that_fits_or_has_no_plain_meaning_is_not_changed() {
    for (schema, value) in [
        (json!({"type": "string"}), json!("30")),
        (json!({"type": "number"}), json!(2.0)),
        (json!({"type": ["integer", "string"]}), json!("30")),
        (json!({"anyOf": [{"type": "array"}, {"type": "string"}]}), json!("[1]")),
        (json!({"anyOf": [{"type": "integer"}, {"type": "null"}]}), Value::Null),
        (json!({}), json!("true")),
    ] {
        let args = json!({"a": value});
        assert_eq!(received(&with_member(schema), args.clone()).await, Ok(args));
    }
    let mut schema = with_member(json!({"type": "integer"}));
    schema["required"] = json!(["a"]);
    for value in [json!("1.5"), json!("0x10"), json!("123456789012345678901234"), Value::Null] {
        let refusal = received(&schema, json!({"a": value})).await.unwrap_err();
        assert!(refusal.contains("at /a, the value is not of type"), "{refusal}");
    }
}

/// A tree with six kinds of node. Without `tags`, only the name of a member tells them apart.
fn tree_schema(tags: bool) -> Value {
    let kind = |kind: usize| {
        let mut properties = json!({
            "children": {"type": "array", "items": {"$ref": "#/$defs/node"}},
            "size": {"type": if kind == 5 { "integer" } else { "string" }},
        });
        let name = if tags { "kind".to_owned() } else { format!("kind{kind}") };
        properties[&name] = if tags { json!({"const": kind}) } else { json!({"type": "integer"}) };
        json!({"type": "object", "properties": properties, "required": [name], "additionalProperties": false})
    };
    let mut schema = with_member(json!({"$ref": "#/$defs/node"}));
    schema["$defs"] = json!({"node": {"anyOf": Vec::from_iter((0..6).map(kind))}});
    schema
}

fn tree(tags: bool, depth: usize, mut leaf: Value) -> Value {
    let name = |kind| if tags { "kind".to_owned() } else { format!("kind{kind}") };
    leaf[name(5)] = 5.into();
    let wrap = |inner, level: usize| json!({"children": [inner], name(level % 6): level % 6});
    json!({"a": (0..depth).fold(leaf, wrap)})
}

#[tokio::test]
async fn a_typo_deep_in_a_recursive_union_is_named() {
    for (tags, depth) in [(true, 8), (false, 8), (true, 40), (false, 40)] {
        let schema = tree_schema(tags);
        let refusal = received(&schema, tree(tags, depth, json!({"szie": 1}))).await.unwrap_err();
        let expected = format!(
            "`echo`: at /a{}, Additional properties are not allowed ('szie' was unexpected). Call",
            "/children/0".repeat(depth)
        );
        assert!(refusal.contains(&expected), "{refusal}");
        let converted = received(&schema, tree(tags, depth, json!({"size": "1"}))).await;
        assert_eq!(converted, Ok(tree(tags, depth, json!({"size": 1}))));
    }
}

#[tokio::test]
async fn rules_that_depend_on_other_members_and_schemas_that_loop_get_an_answer() {
    let conditional = json!({"if": {"required": ["a"]}, "then": {"required": ["b"]}});
    assert!(received(&conditional, json!({"a": 1})).await.unwrap_err().contains("\"b\" is a req"));
    let mut looping =
        with_member(json!({"anyOf": [{"$ref": "#/properties/a"}, {"type": "integer"}]}));
    looping["required"] = json!(["b"]);
    assert!(received(&looping, json!({"a": 1})).await.unwrap_err().contains("\"b\" is a req"));
}

#[tokio::test]
async fn a_pattern_that_the_host_cannot_read_is_left_to_the_tool() {
    let odd = r"^[\w-.]+\Z(?<n>\k<m>)\p{Unknown}";
    for draft in
        ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"]
    {
        for member in [
            json!({"pattern": odd}),
            json!({"not": {"pattern": odd}}),
            json!({"oneOf": [{"pattern": odd}, {"pattern": "^x"}]}),
        ] {
            let schema = json!({
                "$schema": draft,
                "properties": {"a": member, "pattern": {"pattern": "^[0-9]+$"}},
                "patternProperties": {odd: {}},
                "additionalProperties": false,
            });
            assert_eq!(crate::tools::Definition::check_schema(&schema), Ok(()));
            let args = json!({"a": "x", "b": 1});
            assert_eq!(received(&schema, args.clone()).await, Ok(args));
            let refusal = received(&schema, json!({"pattern": "x"})).await.unwrap_err();
            assert!(refusal.contains("at /pattern, the value does not match"), "{refusal}");
        }
    }
}

#[tokio::test]
async fn a_pattern_that_the_host_cannot_finish_matching_is_left_to_the_tool() {
    let schema = with_member(json!({"pattern": r"^(?:(a+)+\1b|a+c)$"}));
    let args = json!({"a": "a".repeat(40) + "c"});
    assert_eq!(received(&schema, args.clone()).await, Ok(args));
}

fn any_schema() -> impl Strategy<Value = Value> {
    let types = ["string", "number", "boolean", "null", "array", "object"];
    let leaf = prop_oneof![
        prop::sample::select(types.to_vec()).prop_map(|name| json!({"type": name})),
        Just(json!({"enum": ["1", 2, null]})),
        Just(json!({"type": "string", "maxLength": 1})),
        Just(json!({})),
    ];
    leaf.prop_recursive(3, 12, 2, |inner| {
        (inner.clone(), inner, 0..5).prop_map(|(a, b, kind)| match kind {
            0 => json!({"anyOf": [a, b]}),
            1 => json!({"oneOf": [a, b]}),
            2 => json!({"allOf": [a, b]}),
            3 => json!({"items": a}),
            _ => json!({"properties": {"a": a}, "additionalProperties": b}),
        })
    })
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaves = [json!("1"), json!("true"), json!("[]"), json!(""), json!(2.0), Value::Null];
    prop::sample::select(leaves.to_vec()).prop_recursive(2, 6, 2, |inner| {
        let members = (inner.clone(), inner.clone()).prop_map(|(a, b)| json!({"a": a, "b": b}));
        prop_oneof![members, inner.prop_map(|item| json!([item]))]
    })
}

proptest! {
    #![proptest_config(Config { cases: 2000, ..seeded() })]

    #[test]
    fn arguments_that_fit_are_never_changed(schema in any_schema(), value in any_value()) {
        let (schema, args) = (with_member(schema), json!({"a": value}));
        let mut coerced = args.clone();
        crate::tools::arguments::coerce(&schema, &mut coerced);
        prop_assert!(coerced == args || !jsonschema::is_valid(&schema, &args), "{coerced}");
    }
}
