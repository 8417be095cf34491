mod ready;

use std::path::Path;

use serde_json::json;
use tackroom_plugin_api::{ModelApi, Provider, ProviderModel};

use super::*;
use crate::config::Config;
use crate::types::registry::ProviderEntry;

fn env(name: &str) -> Option<String> {
    (name == "OPENAI_API_KEY").then(|| "made-up-openai".to_owned())
}

fn load(text: &str) -> (Config, Catalog) {
    let config = Config::parse(text, Path::new("c.json"), &env).unwrap().config;
    let provider = Provider {
        models: vec![ProviderModel {
            id: "own".into(),
            context_window: Some(9000),
            ..Default::default()
        }],
        login_harness: Some("vendor".into()),
        ..Provider::new("vendor", "Vendor")
    };
    let catalog = Catalog::new(
        &config,
        &[ProviderEntry { plugin: "v".into(), provider, list_models: None }],
        &env,
    );
    (config, catalog)
}

fn resolve(providers: &str, model: &str) -> ResolvedModel {
    let (_, catalog) = load(&format!("{{models: {{providers: {{{providers}}}}}}}"));
    catalog.resolve(&model.parse().unwrap()).unwrap()
}

#[test]
fn a_reference_splits_at_the_first_slash_and_keeps_the_model_id() {
    let reference: ModelRef = " Hub /Org/Model:8b".parse().unwrap();
    assert_eq!((&reference.provider[..], &reference.model[..]), ("hub", "Org/Model:8b"));
    for text in ["", "bare", "/m", "p/", "p/*", "p/a\u{1b}b"] {
        assert_eq!(text.parse::<ModelRef>().unwrap_err().code(), "invalid_model", "{text:?}");
    }
}

#[test]
fn an_endpoint_is_custom_only_at_another_address() {
    use ModelApi::*;
    for (providers, model, api, custom) in [
        ("", "openai/m", OpenAiResponses, false),
        ("openai: {agentRuntime: {id: 'codex'}}", "openai/m", OpenAiResponses, false),
        ("openai: {baseUrl: 'https://API.openai.com/v1/'}", "openai/m", OpenAiResponses, false),
        ("openai: {baseUrl: 'http://localhost:1'}", "openai/m", OpenAiCompletions, true),
        ("anthropic: {baseUrl: 'http://localhost:1'}", "anthropic/m", AnthropicMessages, true),
        ("a: {baseUrl: 'http://localhost:1'}", "a/m", OpenAiCompletions, true),
        (
            "a: {baseUrl: 'http://localhost:1', api: 'openai-responses'}",
            "a/m",
            OpenAiResponses,
            true,
        ),
    ] {
        let endpoint = resolve(providers, model).endpoint;
        assert_eq!((endpoint.api, endpoint.custom), (Some(api), custom), "{providers}");
    }
}

#[test]
fn a_vendors_key_goes_to_its_own_provider_alone() {
    assert_eq!(resolve("", "openai/m").api_key, Some(Secret::new("made-up-openai")));
    assert_eq!(resolve("openai: {apiKey: 'own'}", "openai/m").api_key, Some(Secret::new("own")));
    let other = resolve("a: {baseUrl: 'https://api.openai.com/v1'}", "a/m");
    assert_eq!((other.api_key, other.auth), (None, Auth::NotNeeded));
}

#[test]
fn only_a_variable_that_the_configuration_names_stops_a_turn() {
    let named = resolve("openai: {apiKey: '${OTHER_KEY}'}", "openai/m");
    assert_eq!(named.api_key, None);
    assert!(named.require_variables().unwrap_err().to_string().contains("OTHER_KEY"));
    let keyless = resolve("", "anthropic/m");
    assert_eq!(keyless.auth, Auth::Missing { variable: "ANTHROPIC_API_KEY".into() });
    assert_eq!(keyless.require_variables(), Ok(()));
}

#[test]
fn the_operator_adds_to_what_a_plugin_says_of_a_model() {
    let model = resolve("vendor: {models: [{id: 'own', maxTokens: 7}]}", "vendor/own");
    assert_eq!((model.context_window, model.max_tokens), (9000, Some(7)));
    assert_eq!(resolve("", "vendor/unlisted").context_window, 128_000);
}

#[test]
fn a_bare_model_goes_to_the_provider_that_lists_it_or_else_the_default_one() {
    let (config, catalog) = load(
        "{models: {providers: {a: {models: [{id: 'both'}]}, b: {models: [{id: 'both'}]}}},
          agents: {defaults: {model: {primary: 'a/first', fallbacks: ['own', 'A/first', 'next']},
                              models: {'b/named': {}}}}}",
    );
    let agent = config.agent(None).unwrap();
    let chain = |requested| catalog.chain(&agent, requested).map(|chain| json!(chain));
    assert_eq!(chain(None), Ok(json!(["a/first", "vendor/own", "a/next"])));
    assert_eq!(chain(Some("named")), Ok(json!(["b/named"])));
    assert_eq!(chain(Some("new")), Ok(json!(["a/new"])));
    assert!(chain(Some("both")).unwrap_err().to_string().ends_with("a/both, b/both"));

    let main = Config::default().agent(None).unwrap();
    assert_eq!(catalog.chain(&main, Some("new")).unwrap_err().code(), "invalid_model");
}

#[test]
fn an_unknown_provider_is_told_the_nearest_and_the_known_ones() {
    let error = load("").1.resolve(&"opnai/m".parse().unwrap()).unwrap_err();
    assert_eq!(error.code(), "unknown_provider");
    assert!(error.to_string().contains(r#""openai"?). Name one of: anthropic, azure, deepseek"#));
    let error = load("").1.resolve(&"google/m".parse().unwrap()).unwrap_err();
    assert!(error.to_string().contains(r#"did you mean "gemini""#));
}

#[test]
fn the_listing_shows_auth_and_no_credential() {
    let (_, catalog) = load(
        "{models: {providers: {a: {baseUrl: 'https://u:made-up@a.example/v1?key=made-up',
                                   apiKey: 'made-up', headers: {h: 'made-up'}}}},
          agents: {list: [{id: 'x', model: 'anthropic/m', models: {'a/*': {}, 'ghost/m': {}}}]}}",
    );
    let listing = json!(catalog.listing());
    assert!(!listing.to_string().contains("made-up"));
    assert_eq!(listing["providers"][0]["baseUrl"], "https://a.example/v1");
    let models = listing["models"].as_array().unwrap().iter();
    assert_eq!(
        models
            .map(|model| json!([model["model"], model["auth"], model["available"]]))
            .collect::<Vec<_>>(),
        [
            json!(["anthropic/m", {"state": "missing", "variable": "ANTHROPIC_API_KEY"}, false]),
            json!(["vendor/own", {"state": "login", "harness": "vendor"}, true]),
        ]
    );
}
