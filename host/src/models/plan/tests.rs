use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tackroom_plugin_api::{
    FailureKind, Media, Message, Role, TerminalState, ToolCall, ToolSpec, classify_terminal_outcome,
};

use super::*;

fn plan(provider: &str, api: ModelApi, custom: bool) -> Plan {
    let endpoint = tackroom_plugin_api::Endpoint { custom, ..Default::default() };
    let vendor = ReadyProvider::behind(provider, &endpoint);
    let model = ModelRef { provider: provider.into(), model: "m".into() };
    Plan { model, harness: "builtin".into(), api: Some(api), vendor, takes_images: false }
}

fn openai() -> Plan {
    plan("openai", ModelApi::OpenAiCompletions, false)
}

fn tool(name: &str, input_schema: Value) -> ToolSpec {
    ToolSpec { name: name.into(), input_schema, ..ToolSpec::default() }
}

#[test]
fn every_recorded_end_gets_its_recorded_class() {
    let cases = include_str!("../../../../tests/cases/terminal-outcomes.jsonl");
    assert_eq!(cases.lines().count(), 144);
    for case in cases.lines() {
        let expected = serde_json::from_str::<Value>(case).unwrap()["expect"].take();
        assert_eq!(
            json!(classify_terminal_outcome(&serde_json::from_str(case).unwrap())),
            expected,
            "{case}"
        );
    }
}

#[test]
fn only_the_models_own_failures_without_side_effects_allow_a_fallback() {
    let allows = |plan: &Plan, kind, side_effects| {
        let end = TerminalState { failure: Some(kind), ..TerminalState::default() };
        plan.classify(&end, side_effects).may_fall_back
    };
    let native = Plan { harness: "agent".into(), ..openai() };
    assert!(allows(&native, FailureKind::RateLimit, false));
    assert!(!allows(&native, FailureKind::RateLimit, true));
    assert!(allows(&openai(), FailureKind::Auth, false));
    assert!(!allows(&native, FailureKind::Auth, false));
    assert!(!allows(&openai(), FailureKind::HarnessFailure, false));
    assert!(!allows(&openai(), FailureKind::ContextOverflow, false));
}

#[test]
fn a_union_at_the_root_becomes_one_object() {
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "oneOf": [{ "$ref": "#/$defs/get" }, {
            "properties": { "op": { "const": "put" }, "rows": { "type": "array" } },
            "required": ["op", "rows"],
        }],
        "$defs": { "get": { "properties": { "op": { "const": "get" } }, "required": ["op"] } },
    });
    let fitted = openai().normalize_tools(vec![tool("db", schema.clone())]);
    assert_eq!(
        fitted.tools[0].input_schema,
        json!({
            "type": "object",
            "properties": {
                "op": { "anyOf": [{ "const": "get" }, { "const": "put" }] },
                "rows": { "type": "array", "items": {} },
            },
            "required": ["op"],
            "$defs": schema["$defs"],
        })
    );
}

#[test]
fn a_schema_that_cannot_be_offered_costs_only_its_own_tool() {
    let deep = (0..40).fold(json!({}), |inner, _| json!({ "properties": { "a": inner } }));
    let error = [
        json!({ "type": "string" }),
        json!("object"),
        json!({ "properties": [] }),
        json!({ "properties": { "a": { "type": "text" } } }),
        json!({ "properties": { "a": { "$ref": "https://example.com/a" } } }),
        json!({ "properties": { "a b": {} } }),
        deep,
    ];
    for schema in error {
        let anthropic = plan("anthropic", ModelApi::AnthropicMessages, false);
        let fitted =
            anthropic.normalize_tools(vec![tool("bad", schema.clone()), tool("good", json!({}))]);
        assert_eq!(
            fitted.tools,
            [tool("good", json!({ "type": "object", "properties": {} }))],
            "{schema}"
        );
        assert_eq!(fitted.diagnostics[0].tool, "bad");
    }
}

#[test]
fn only_the_official_endpoint_caps_the_number_of_tools() {
    let many = || (0..300).map(|n| tool(&format!("t{n}"), json!({}))).collect();
    let capped = openai().normalize_tools(many());
    assert_eq!((capped.tools.len(), capped.diagnostics.len()), (128, 172));
    assert_eq!(
        plan("openai", ModelApi::OpenAiCompletions, true).normalize_tools(many()).tools.len(),
        300
    );
}

#[test]
fn history_keeps_its_pairs_under_ids_that_the_api_accepts() {
    let id = "toolu|".repeat(20);
    let call = ToolCall { id: id.clone(), ..ToolCall::new("web.get", json!({})) };
    let mut history = [
        Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") },
        Message {
            tool_call_id: Some(id),
            images: vec![Media::new("image/png", [1])],
            ..Message::new(Role::Tool, "ok")
        },
    ];
    openai().clean_history(&mut history, |_| None);
    let call = &history[0].tool_calls[0];
    assert_eq!((call.id.len(), call.name.as_str()), (40, "web_get"));
    assert_eq!(history[1].tool_call_id.as_ref(), Some(&call.id));
    assert!(history[1].images.is_empty() && history[1].text.contains("image was left out"));
}

fn any_json() -> impl Strategy<Value = Value> {
    let keys =
        &["type", "properties", "required", "items", "anyOf", "allOf", "$ref", "$defs", "a"][..];
    let leaves = &["object", "array", "#", "#/$defs/a", "a"][..];
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        proptest::sample::select(leaves).prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 3, move |inner| {
        let member = (proptest::sample::select(keys), inner.clone());
        prop_oneof![
            1 => proptest::collection::vec(inner, 0..3).prop_map(Value::from),
            3 => proptest::collection::vec(member, 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_tool_is_offered_as_an_object_under_a_distinct_valid_name_or_explained(
        tools in proptest::collection::vec(("[ab._é]{0,3}|a{70}", any_json()), 0..8),
    ) {
        let specs: Vec<_> = tools.iter().map(|(name, schema)| tool(name, schema.clone())).collect();
        let fitted = openai().normalize_tools(specs);
        prop_assert_eq!(fitted.tools.len() + fitted.diagnostics.len(), tools.len());
        let mut names = std::collections::HashSet::new();
        for spec in &fitted.tools {
            prop_assert!(names.insert(&spec.name));
            prop_assert!((1..=64).contains(&spec.name.len()) && spec.name.chars().all(is_name_char));
            prop_assert!(spec.input_schema["type"] == "object" && spec.input_schema["properties"].is_object());
            let original = fitted.renamed.get(&spec.name).unwrap_or(&spec.name);
            prop_assert!(tools.iter().any(|(name, _)| name == original));
        }
    }
}
