//! The ready providers, and what the catalogue adds to their models.

use tackroom_plugin_api::ThinkingLevel::*;

use super::*;
use crate::config::quirks;
use crate::types::Quirk::*;

/// The catalog with these variables set, and these providers from plugins.
fn catalog(providers: &str, variables: &[&str], registered: &[Provider]) -> Catalog {
    let env = |name: &str| {
        let value = if name.ends_with("KEY") { name } else { "https://r.openai.azure.com" };
        variables.contains(&name).then(|| value.to_owned())
    };
    let text = format!("{{models: {{providers: {{{providers}}}}}}}");
    let config = Config::parse(&text, Path::new("c.json"), &env).unwrap().config;
    let entry = |it: &Provider| ProviderEntry {
        plugin: "p".into(),
        provider: it.clone(),
        list_models: None,
    };
    Catalog::new(&config, &Vec::from_iter(registered.iter().map(entry)), &env)
}

fn model(catalog: &Catalog, reference: &str) -> ResolvedModel {
    catalog.resolve(&reference.parse().unwrap()).unwrap()
}

#[test]
fn each_key_alone_gives_a_current_default_model_and_goes_to_its_own_provider() {
    let main = Config::default().agent(None).unwrap();
    for ready in &READY {
        for variable in ready.key_variables {
            let catalog = catalog("", &[variable, "AZURE_OPENAI_ENDPOINT"], &[]);
            let chosen = catalog.resolve(&catalog.chain(&main, None).unwrap()[0]).unwrap();
            assert_eq!(chosen.reference.provider, ready.id);
            assert!(facts::current_models(ready.id).contains(&&*chosen.reference.model));
            assert_eq!(chosen.api_key, Some(Secret::new(*variable)));
            assert!(
                chosen.prices.is_some() && catalog.default_model().unwrap().1.contains(variable)
            );
            let providers = catalog.listing().providers;
            assert_eq!(providers.iter().filter(|it| it.auth == Auth::Present).count(), 1);
        }
    }
}

#[test]
fn the_default_model_is_of_the_first_provider_that_has_a_key_at_its_own_address() {
    let default = |providers, variables: &[&str]| {
        catalog(providers, variables, &[]).default_model().map(|(model, _)| model.provider)
    };
    let both = ["GROQ_API_KEY", "OPENAI_API_KEY"];
    assert_eq!(default("", &both).unwrap(), "openai");
    assert_eq!(default("openai: {baseUrl: 'https://a.example'}", &both).unwrap(), "groq");
    assert_eq!(default("xai: {apiKey: 'made-up'}", &[]).unwrap(), "xai");
    assert_eq!(default("", &["AZURE_OPENAI_API_KEY"]), None);
    assert_eq!(default("", &[]), None);
}

#[test]
fn a_provider_at_another_address_replaces_the_ready_one_and_never_gets_its_key() {
    let variables = ["GROQ_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"];
    let elsewhere = "https://a.example/v1";
    for id in ["groq", "azure"] {
        let served = Provider { base_url: Some(elsewhere.into()), ..Provider::new(id, "Own") };
        for replaced in [
            catalog(&format!("{id}: {{baseUrl: '{elsewhere}'}}"), &variables, &[]),
            catalog("", &variables, &[served]),
        ] {
            let ResolvedModel { endpoint, api_key, auth, .. } =
                model(&replaced, &format!("{id}/m"));
            assert_eq!((api_key, auth), (None, Auth::NotNeeded));
            assert_eq!(endpoint.api, Some(ModelApi::OpenAiCompletions));
            assert_eq!(crate::config::key_variable(id, &endpoint), None);
            assert!(replaced.offered(id, None).is_empty());
        }
    }
    let agent = model(&catalog("", &variables, &[Provider::new("groq", "Own")]), "groq/m");
    assert_eq!((agent.api_key, agent.endpoint.base_url), (None, None));

    for entry in ["timeoutSeconds: 9", "baseUrl: 'https://api.groq.com/openai/v1/'"] {
        let amended = model(&catalog(&format!("groq: {{{entry}}}"), &variables, &[]), "groq/m");
        assert!(amended.api_key.is_some() && !amended.endpoint.custom, "{entry}");
    }
}

#[test]
fn the_catalogue_places_a_bare_model_only_for_an_agent_that_has_no_model() {
    let keys = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"];
    let catalog = catalog("own: {models: [{id: 'gpt-4o'}]}", &keys, &[]);
    let mut agent = Config::default().agent(None).unwrap();
    let place = |agent: &_, id| catalog.chain(agent, Some(id)).unwrap()[0].provider.clone();
    assert_eq!([place(&agent, "gpt-4o"), place(&agent, "gpt-6.2-sol")], ["own", "openai"]);
    agent.model = Some("own/m".into());
    assert_eq!([place(&agent, "gpt-4o"), place(&agent, "gpt-6.2-sol")], ["own", "own"]);
}

#[test]
fn the_catalogue_follows_a_vendors_id_and_host_and_yields_to_each_configured_field() {
    let providers = "anthropic: {baseUrl: 'https://proxy.example',
                                 models: [{id: 'claude-opus-5-6', contextWindow: 50000}]},
                     hub: {baseUrl: 'https://openrouter.ai/api/v1'},
                     own: {baseUrl: 'https://a.example'}";
    let agents = ["codex", "claude-cli"].map(|id| Provider::new(id, id));
    let catalog = catalog(providers, &[], &agents);
    for (reference, window, sent_limit) in [
        ("anthropic/claude-sonnet-5-6", 1_000_000, Some(128_000)),
        ("anthropic/claude-opus-5-6", 50_000, Some(128_000)),
        ("claude-cli/claude-sonnet-5-6", 1_000_000, None),
        ("codex/gpt-6.2-sol", 500_000, None),
        ("openai/gpt-6.2-sol", 922_000, None),
        ("openai/gpt-5.4-mini", 272_000, None),
        ("groq/openai/gpt-oss-120b", 131_072, None),
        ("hub/anthropic/claude-sonnet-5.6", 1_000_000, None),
        ("azure/our-deployment", DEFAULT_CONTEXT_WINDOW, None),
        ("own/gpt-6.2-sol", DEFAULT_CONTEXT_WINDOW, None),
    ] {
        let found = model(&catalog, reference);
        let limit = found.max_tokens.filter(|_| found.sends_max_tokens_on("builtin"));
        assert!(!found.sends_max_tokens_on("claude-cli"));
        assert_eq!((found.context_window, limit), (window, sent_limit), "{reference}");
    }
    for (harness, window) in [("codex", 500_000), ("builtin", 922_000)] {
        let mut found = model(&catalog, "openai/gpt-6.2-sol");
        found.fit_window_to(harness);
        assert_eq!(found.context_window, window, "{harness}");
    }
}

#[test]
fn a_thinking_level_becomes_the_nearest_that_the_model_has() {
    let catalog = catalog("openai: {models: [{id: 'gpt-4.1', reasoning: true}]}", &[], &[]);
    for (reference, wanted, expected) in [
        ("anthropic/claude-opus-4-6", XHigh, Some(High)),
        ("anthropic/claude-opus-4-6", Off, Some(Off)),
        ("anthropic/claude-opus-5-6", Off, Some(Low)),
        ("deepseek/deepseek-v4-pro", Minimal, Some(High)),
        ("deepseek/deepseek-flash", Medium, Some(High)),
        ("openai/gpt-4o", High, None),
        ("openai/gpt-4o", Off, None),
        ("openai/gpt-4.1", High, Some(High)),
        ("openai/unknown", XHigh, Some(XHigh)),
    ] {
        assert_eq!(model(&catalog, reference).fit_thinking(wanted), expected, "{reference}");
    }
}

#[test]
fn a_harness_that_may_use_a_subscription_has_only_the_prices_that_the_operator_states() {
    let (claude, gpt) = ("anthropic/claude-opus-5-6", "openai/gpt-6.2-sol");
    let priced = "anthropic: {models: [{id: 'claude-opus-5-6', cost: {input: 1}}]}";
    for (providers, variable, reference, harness, expected) in [
        ("", "ANTHROPIC_API_KEY", claude, "builtin", true),
        ("", "ANTHROPIC_API_KEY", claude, "claude-cli", false),
        ("anthropic: {apiKey: 'made-up'}", "", claude, "claude-cli", true),
        (priced, "", claude, "claude-cli", true),
        ("", "OPENAI_API_KEY", gpt, "codex", true),
        ("", "", gpt, "codex", false),
    ] {
        let found = model(&catalog(providers, &[variable], &[]), reference);
        assert_eq!(found.prices_on(harness).is_some(), expected, "{providers} {harness}");
    }
}

#[test]
fn quirks_follow_the_vendors_id_its_host_and_the_models_family() {
    let providers = "openai: {baseUrl: 'https://proxy.example'},
                     deepseek: {baseUrl: 'https://proxy.example'},
                     cloud: {baseUrl: 'https://R.openai.azure.com/openai/v1'},
                     lookalike: {baseUrl: 'https://api.groq.com.example'},
                     other: {baseUrl: 'https://a.example', api: 'openai-responses'}";
    let (plain, custom) = (catalog("", &[], &[]), catalog(providers, &[], &[]));
    for (catalog, reference, expected) in [
        (&plain, "openai/m", &[MaxCompletionTokens, CacheKey][..]),
        (&plain, "mistral/mistral-x", &[AlternateRoles, ShortCallIds, RandomSeed, NoStreamOptions]),
        (&plain, "gemini/m", &[SignedCalls]),
        (&plain, "groq/m", &[MaxCompletionTokens, NoStreamOptions]),
        (&plain, "openrouter/anthropic/m", &[CacheMarks]),
        (&plain, "ollama/Gemma4:9b", &[AlternateRoles]),
        (&custom, "openai/m", &[]),
        (&custom, "deepseek/m", &[ReasoningOnEveryMessage, ThinkingSwitch]),
        (&custom, "cloud/m", &[ApiKeyHeader, MaxCompletionTokens]),
        (&custom, "lookalike/m", &[]),
        (&custom, "other/gemma", &[]),
    ] {
        let ResolvedModel { reference, endpoint, .. } = model(catalog, reference);
        assert_eq!(
            quirks(&reference.provider, &endpoint, &reference.model),
            expected,
            "{reference}"
        );
    }
}

#[test]
fn a_bare_default_is_not_an_agents_and_a_bare_gpt_id_is_codexs_as_a_last_resort() {
    let models =
        vec![tackroom_plugin_api::ProviderModel { id: "default".into(), ..Default::default() }];
    let catalog = catalog("", &[], &[Provider { models, ..Provider::new("codex", "Codex") }]);
    for (id, provider, expected) in [
        ("default", Some("local"), "local/default"),
        ("gpt-5.5", Some("local"), "local/gpt-5.5"),
        ("gpt-5.5", None, "codex/gpt-5.5"),
    ] {
        assert_eq!(catalog.complete(id, provider).unwrap().to_string(), expected);
    }
}
