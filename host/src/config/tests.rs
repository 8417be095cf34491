mod advice;
mod credentials;

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tackroom_plugin_api::{ModelApi, SandboxMode, Secret, ThinkingLevel};

use super::*;

const EVERYTHING: &str = r#"// Every key.
{
  models: { providers: { " Acme ": {
    baseUrl: "https://acme.example/v1/", apiKey: "${ACME_KEY}", api: "OpenAI-Responses",
    headers: { Authorization: "Bearer ${TEAM}" }, agentRuntime: { id: "auto" },
    models: [{ id: "Large", name: "L", contextWindow: 2e5, maxTokens: 8192, reasoning: true,
      input: ["text", "IMAGE"], cost: { input: 1, output: 2.5, cacheRead: 0, cacheWrite: 0 },
      agentRuntime: { id: "builtin" } }],
  } } },
  agents: {
    defaults: {
      model: { primary: "acme/Large", fallbacks: ["openai/small"] },
      models: { "ACME/Large": { agentRuntime: { id: "codex" } }, "acme/*": {} },
      workspace: "work", instructions: 'Be brief.', thinkingDefault: "XHigh", timeoutSeconds: 30,
      sandbox: { mode: "Read-Only" }, experimental: { localModelLean: true },
    },
    list: [
      { id: "local", model: "acme/tiny", workspace: "~/local", sandbox: { mode: "off" } },
      { id: "Ops", default: true },
      { id: "careful", model: { fallbacks: ["acme/other"] } },
    ],
  },
  plugins: {
    enabled: true, allow: [" Redact"], deny: ["OLD"], load: { paths: ["./more"] },
    entries: { REDACT: { enabled: true, config: { Any: [null] }, isolation: "Worker" } },
  },
  tools: { allow: ["*"], deny: ["ex?c"], approval: "Allow", toolSearch: { mode: "Code" } },
  mcp: { servers: { files: { command: "x", args: ["y"], env: { A: "b" } }, web: { url: "http://localhost:1/mcp" } } },
}"#;

fn env(name: &str) -> Option<String> {
    let value = match name {
        "ACME_KEY" => "made-up-key\n",
        "TEAM" => "made-up-team",
        "OPENAI_API_KEY" => "made-up-openai-key",
        "NESTED" => "${TEAM}",
        "EMPTY" => "",
        "HOME" | "USERPROFILE" => "/users/me",
        _ => return None,
    };
    Some(value.to_owned())
}

fn parse(text: &str) -> Result<Loaded, ConfigError> {
    Config::parse(text, Path::new("c.json"), &env)
}

fn errors(text: &str) -> Vec<String> {
    parse(text).unwrap_err().problems.iter().map(Problem::to_string).collect()
}

fn is_ready_key(variable: &str) -> bool {
    READY.iter().any(|provider| provider.key_variables.contains(&variable))
}

#[test]
fn every_key_loads_with_ids_keywords_and_paths_normalised() {
    let Loaded { config, warnings, .. } = parse(EVERYTHING).unwrap();
    assert_eq!(warnings, []);
    let acme = &config.models.providers["acme"];
    assert_eq!(acme.base_url.as_deref(), Some("https://acme.example/v1"));
    assert_eq!(acme.api, Some(ModelApi::OpenAiResponses));
    assert_eq!(acme.api_key, Some(Secret::new("made-up-key")));
    assert_eq!(acme.models[0].context_window, Some(200_000));
    assert_eq!(acme.models[0].input, Some(vec![InputKind::Text, InputKind::Image]));
    assert_eq!(config.agents.defaults.models["acme/Large"].agent_runtime.id, "codex");
    assert_eq!(config.plugins.allow, Some(vec!["redact".to_owned()]));
    assert_eq!(config.plugins.deny, ["old"]);
    assert_eq!(config.plugins.load.paths, [std::path::absolute("more").unwrap()]);
    assert_eq!(config.plugins.entries["redact"].isolation, Some(Isolation::Worker));
    assert_eq!(config.plugins.entries["redact"].config, Some(json!({"Any": [null]})));
    assert_eq!(config.tools.approval, ApprovalMode::Allow);
    assert_eq!(config.tools.tool_search, Some(ToolSearch::On { mode: ToolSearchMode::Code }));
    let off = parse("{tools: {toolSearch: false}}").unwrap().config.tools.tool_search;
    assert_eq!(off, Some(ToolSearch::Off(false)));
}

#[test]
fn an_agent_takes_the_defaults_that_it_does_not_change() {
    let config = parse(EVERYTHING).unwrap().config;
    let ops = config.agent(None).unwrap();
    assert_eq!(ops, config.agent(Some(" ops")).unwrap());
    assert_eq!((ops.model.as_deref(), &ops.fallbacks[0][..]), (Some("acme/Large"), "openai/small"));
    assert_eq!(
        (ops.thinking, ops.sandbox.mode),
        (Some(ThinkingLevel::XHigh), SandboxMode::ReadOnly)
    );
    assert_eq!((ops.timeout, ops.local_model_lean), (Duration::from_secs(30), true));

    let local = config.agent(Some("local")).unwrap();
    assert_eq!((local.sandbox.mode, &local.instructions[..]), (SandboxMode::Off, "Be brief."));
    assert_eq!(local.workspace.unwrap(), Path::new("/users/me/local"));
    assert!(local.fallbacks.is_empty(), "an agent with its own model has its own fallbacks");
    let careful = config.agent(Some("careful")).unwrap();
    assert_eq!((careful.model, careful.fallbacks), (ops.model, vec!["acme/other".to_owned()]));

    assert_eq!(config.agent(Some("main")).unwrap_err().known, ["local", "Ops", "careful"]);
    let main = Config::default().agent(Some("main")).unwrap();
    assert_eq!((main.timeout.as_secs(), main.sandbox.mode), (600, SandboxMode::WorkspaceWrite));
}

#[test]
fn each_sandbox_key_of_an_agent_replaces_that_of_the_defaults() {
    let text = "{agents: {
        defaults: {sandbox: {network: true, readable: ['~/.aws', './a'], writable: ['~'], env: [' A ']}},
        list: [{id: 'same'}, {id: 'own', sandbox: {network: false, readable: ['b/c'], env: []}}],
    }}";
    let folder = std::path::absolute("settings").unwrap();
    let config = Config::parse(text, &folder.join("c.json"), &env).unwrap().config;
    let sandbox = |id| config.agent(Some(id)).unwrap().sandbox;
    let same = SandboxSettings {
        reads_only_system: false,
        mode: SandboxMode::WorkspaceWrite,
        network: true,
        readable: vec!["/users/me/.aws".into(), folder.join("a")],
        writable: vec!["/users/me".into()],
        env: vec!["A".to_owned()],
    };
    assert_eq!(sandbox("same"), same);
    let readable = vec![folder.join("b/c")];
    assert_eq!(sandbox("own"), SandboxSettings { network: false, readable, env: vec![], ..same });
    assert!(!Config::default().agent(None).unwrap().sandbox.network);
}

#[test]
fn a_default_stands_in_for_a_providers_key_and_is_a_credential_too() {
    let loaded = parse("{models: {providers: {p: {apiKey: '${NOPE:-made-up-default}'}}}}").unwrap();
    assert!(loaded.config.models.providers["p"].unset_variables.is_empty());
    assert!(loaded.secrets().values.contains(&Secret::new("made-up-default")));
    assert!(loaded.spells_out_a_key() && loaded.secrets().variables.contains("NOPE"));
}

#[test]
fn a_file_without_a_value_is_an_empty_configuration() {
    for text in ["", " \r\n", "\u{feff}", "// nothing é", "/* nothing */\n", "{}"] {
        assert_eq!(parse(text).unwrap().config, Config::default(), "{text:?}");
    }
}

#[test]
fn a_byte_order_mark_and_crlf_change_neither_values_nor_places() {
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(parse(&saved(EVERYTHING)).unwrap().config, parse(EVERYTHING).unwrap().config);
    for text in ["{ tool: 1,\n  agent: 2 }", "{\n  tools: ?"] {
        assert_eq!(errors(&saved(text)), errors(text));
    }
}

#[test]
fn a_file_that_cannot_be_used_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tackroom.json");
    let failure = || Config::load(&file, true, &env).unwrap_err().to_string();
    assert_eq!(Config::load(&file, false, &env).unwrap().config, Config::default());
    assert!(failure().contains("tackroom.json: cannot be read"));
    for text in ["\u{feff}{}", "{}"] {
        std::fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
            .unwrap();
        assert!(failure().contains("UTF-16"), "{}", failure());
    }
    std::fs::write(&file, "é".repeat(MAX_SIZE)).unwrap();
    assert!(failure().contains("larger than 4 MiB"));
    std::fs::write(&file, "[".repeat(100_000)).unwrap();
    assert!(failure().contains("more than 64 levels"), "{}", failure());

    std::fs::write(&file, "{agents: {defaults: {workspace: './w'}}}").unwrap();
    let config = Config::load(&file, true, &env).unwrap().config;
    assert_eq!(config.agents.defaults.workspace.unwrap(), folder.path().join("w"));
}

#[test]
fn all_mistakes_come_at_once_with_place_and_remedy() {
    let text = r#"{ /* é */ modles: {},
  agents: { list: [{ id: "a" }, { id: "b", timeout: 5, sandbox: { mode: "readonly" } }, { id: "A" }] },
  tools: { approval: "ask", 'approval': "allow", zzz: 1 },
  plugins: { deny: ["x"], entries: { X: { enabled: true } } },
}"#;
    assert_eq!(
        errors(text),
        [
            "c.json:1:11: modles: unknown key. Rename it to `models`, the nearest known key, or remove it.",
            "c.json:2:44: agents.list[1].timeout: unknown key. Rename it to `timeoutSeconds`, the nearest known key, or remove it.",
            r#"c.json:2:67: agents.list[1].sandbox.mode: expected "workspace-write" or "read-only" or "off", found a string that does not fit. Change it, perhaps to "read-only"."#,
            r#"c.json:2:91: agents.list[2].id: "A" is listed twice. Merge the two, or rename one."#,
            "c.json:3:29: tools.approval: this key is written twice. Merge the two, or remove one.",
            "c.json:3:50: tools.zzz: unknown key. The keys here are: allow, deny, approval, rules, toolSearch. Remove it once those set any limit that it was meant to.",
            "c.json:4:43: plugins.entries.x.enabled: the plugin is enabled, but `plugins.deny` lists it. Take it off `plugins.deny`, or remove `enabled: true`.",
        ]
    );
}

#[test]
fn each_wrong_value_is_one_problem_that_names_its_key() {
    let provider = |body| format!("{{models: {{providers: {{p: {{{body}}}}}}}}}");
    let defaults = |body| format!("{{agents: {{defaults: {{{body}}}}}}}");
    for (text, expected) in [
        ("[]".into(), "c.json: expected an object, found a list"),
        ("{plugins: []}".into(), "plugins: expected an object"),
        ("{tools: {}\n plugins: {}}".into(), "c.json:2:2: not valid JSON5"),
        ("{tools: {".into(), "c.json:1:"),
        ("{tools: NaN}".into(), "not a finite number"),
        ("{tools: {toolSearch: true}}".into(), r#"expected false or an object with "mode""#),
        ("{tools: {toolSearch: {}}}".into(), "toolSearch.mode: this key is missing"),
        ("{tools: {deny: ['a', '[b']}}".into(), r#"1:22: tools.deny[1]: "[b" is not a glob"#),
        ("{tools: {deny: 'exec'}}".into(), "tools.deny: expected a list"),
        ("{plugins: {allow: [], entries: {a: {enabled: true}}}}".into(), "does not list it"),
        ("{plugins: {enabled: false, entries: {a: {enabled: true}}}}".into(), "is false"),
        ("{plugins: {entries: {a: {sha256: 'abc'}}}}".into(), "not a SHA-256 hash"),
        ("{plugins: {entries: {a: {isolation: 'vm'}}}}".into(), r#""in-process" or "worker""#),
        ("{models: {providers: {a: {}, ' A': {}}}}".into(), "the same id as"),
        ("{models: {providers: {'a/b': {}}}}".into(), "cannot hold `/`"),
        ("{mcp: {servers: {a: {}}}}".into(), "either a `command` or a `url`"),
        ("{mcp: {servers: {a: {comand: 'x'}}}}".into(), "Rename it to `command`"),
        ("{agents: {list: [{}]}}".into(), "1:18: agents.list[0].id: this key is missing"),
        (
            "{agents: {list: [{id: 'a', default: true}, {id: 'b', default: true}]}}".into(),
            "already",
        ),
        (provider("baseUrl: 'localhost:11434'"), "p.baseUrl: not an HTTP address"),
        (provider("baseUrl: 'ftp://a.example'"), "not an HTTP address"),
        (provider("api: 'unknown'"), "p.api: expected"),
        (provider("baseURL: ''"), "Rename it to `baseUrl`"),
        (provider("headers: {'a b': 'c'}"), "not a header name"),
        (provider("models: [{id: 'm'}, {id: 'm'}]"), "listed twice"),
        (defaults("timeoutSeconds: 0"), "a whole number from 1 to 31536000"),
        (defaults("timeoutSeconds: 1.5"), "a whole number"),
        (defaults("model: 'acme/'"), "not a model reference"),
        (defaults("model: {fallbacks: ['a/b', 'a/*']}"), "model.fallbacks[1]"),
        (defaults("model: {primry: 'a/b'}"), "Rename it to `primary`"),
        (defaults("models: {'a/m': {}, 'A/m': {}}"), "the same id as"),
        (defaults("workspace: '${NOPE}'"), "workspace: the environment does not set NOPE"),
        (defaults("workspace: '${env:NOPE}'"), "the environment does not set NOPE"),
        (defaults("sandbox: {env: ['A=b']}"), "env[0]: not the name of a variable"),
        (defaults("sandbox: {writable: ['']}"), "writable[0]: the path is empty"),
        ("{mcp: {servers: {a: {command: '${input:tool}'}}}}".into(), "a prompt of VS Code's"),
        (defaults("'\\u001b[2J': 1"), r#"["\u{1b}[2J"]: unknown key"#),
    ] {
        let found = errors(&text);
        assert!(found.len() == 1 && found[0].contains(expected), "{text}: {found:#?}");
    }
}

#[test]
fn a_flood_of_mistakes_is_cut_short_and_counted() {
    let keys: String = (0..1000).map(|index| format!("k{index}: 1,")).collect();
    let error = parse(&format!("{{{keys}}}")).unwrap_err();
    assert_eq!(error.problems.len(), 200);
    assert!(error.to_string().ends_with("and 800 more"));
}

#[test]
fn keys_and_header_values_stay_out_of_errors_and_debug_output() {
    for body in [
        "apiKey: ['made-up']",
        "apiKey: made-up",
        "apiKey: 'made-up\\nmore'",
        "apikey: 'made-up'",
        "api: 'made-up'",
        "headers: 'made-up'",
        "baseUrl: 'made-up'",
        "headers: {a: 'made-up', a: 'made-up'}",
    ] {
        let error = parse(&format!("{{models: {{providers: {{p: {{{body}}}}}}}}}")).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("made-up"), "{error}");
    }
    let loaded = parse("{models: {providers: {p: {apiKey: 'made-up'}}}}").unwrap();
    assert!(!format!("{loaded:?}").contains("made-up"));
}

#[test]
fn secrets_hold_every_key_and_header_and_the_variables_behind_them() {
    let loaded = parse(EVERYTHING).unwrap();
    let values: Vec<_> = loaded.secrets().values.iter().map(Secret::expose).collect();
    assert_eq!(values, ["made-up-openai-key", "made-up-team", "made-up-key"]);
    let variables = Vec::from_iter(&loaded.secrets().variables);
    let (ready, own): (Vec<_>, Vec<_>) = variables.into_iter().partition(|it| is_ready_key(it));
    assert_eq!(own, ["ACME_KEY", "TEAM"]);
    assert_eq!(ready.len(), READY.iter().flat_map(|it| it.key_variables).count());
}

#[test]
fn variables_are_replaced_once_and_other_dollars_are_text() {
    for (written, meant) in [
        ("a${TEAM}b${EMPTY}", "amade-up-teamb"),
        ("$${TEAM} $${NOPE}", "${TEAM} ${NOPE}"),
        ("${NESTED}", "${TEAM}"),
        ("$TEAM ${} ${1} ${a.b} $$ ${TEAM", "$TEAM ${} ${1} ${a.b} $$ ${TEAM"),
        ("${env:TEAM} ${env:NOPE:-b} ${env:-c} ${env:}", "made-up-team b c ${env:}"),
        ("${TEAM:-b} ${NOPE:-b c} ${EMPTY:-d} ${NOPE:-}.", "made-up-team b c d ."),
        ("${NOPE:-${EMPTY:-${TEAM}}}/x ${TEAM:-${NOPE}}", "made-up-team/x made-up-team"),
        ("${NOPE:-{\"é\": 1}} ${NOPE:-http://a:1/b}", "{\"é\": 1} http://a:1/b"),
        (
            "$${NOPE:-b} $${env:NOPE} ${NOPE:-$${A}} ${NOPE:-b",
            "${NOPE:-b} ${env:NOPE} ${A} ${NOPE:-b",
        ),
    ] {
        let text = json!({"agents": {"defaults": {"instructions": written}}}).to_string();
        assert_eq!(parse(&text).unwrap().config.agents.defaults.instructions.unwrap(), meant);
    }
}

#[test]
fn an_unset_variable_in_a_credential_marks_the_provider_and_leaves_the_value_out() {
    let text = "{models: {providers: {P: {apiKey: '${EMPTY}', headers: {a: 'Bearer ${NOPE}'}}}}}";
    let provider = &parse(text).unwrap().config.models.providers["p"];
    assert_eq!(provider.unset_variables, ["EMPTY", "NOPE"]);
    assert_eq!((&provider.api_key, provider.headers.len()), (&None, 0));
}

#[test]
fn policies_for_a_whole_agent_load_with_a_warning() {
    let text = "{agents: {defaults: {agentRuntime: {id: 'codex'}},\n list: [{id: 'a', agentRuntime: {id: 'x', fallback: 'none'}}]}}";
    let env = |name: &str| (name == "OPENCLAW_AGENT_RUNTIME").then(|| "codex".to_owned());
    let warnings = Config::parse(text, Path::new("c.json"), &env).unwrap().warnings;
    let starts = [
        "c.json:1:22: agents.defaults.agentRuntime: this key has no effect",
        "c.json:2:19: agents.list[0].agentRuntime: this key has no effect",
        "OPENCLAW_AGENT_RUNTIME has no effect",
    ];
    assert_eq!(warnings.len(), starts.len());
    for (warning, start) in warnings.iter().zip(starts) {
        assert!(warning.to_string().starts_with(start), "{warning}");
    }
}

#[test]
fn a_place_is_found_by_a_normalised_id_or_else_is_the_closest_one() {
    let loaded = parse(EVERYTHING).unwrap();
    let at = |key| loaded.place(&key).position;
    assert_eq!(at(key_path!("models", "providers", "acme", "apiKey")), Some((4, 42)));
    assert_eq!(at(key_path!("plugins", "entries", "redact", "config", "absent")), Some((25, 41)));
    assert_eq!(Loaded::default().place(&key_path!("tools")).position, None);
}

#[test]
fn a_place_is_found_after_rare_forms_of_json5() {
    let loaded =
        parse("{ // note\u{2028}agents: {defaults: {instructions: 'a\tb'}},\n \\u0074ools: {}}");
    assert_eq!(loaded.unwrap().place(&key_path!("tools")).position, Some((2, 2)));
}

fn any_value() -> impl Strategy<Value = Value> {
    let words: Vec<_> =
        EVERYTHING.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    let word = prop::sample::select(words).prop_map(String::from);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-2..3).prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        word.clone().prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 6, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((word.clone(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_value_anywhere_loads_or_is_refused_with_a_line(
        way in prop::collection::vec(any::<prop::sample::Index>(), 1..7),
        value in any_value(),
    ) {
        let mut document: Value = json5::from_str(EVERYTHING).unwrap();
        let mut target = &mut document;
        for step in way {
            if target.as_object().is_some_and(|members| !members.is_empty()) {
                let members = target.as_object_mut().unwrap();
                let index = step.index(members.len());
                target = members.values_mut().nth(index).unwrap();
            } else if target.get(0).is_some() {
                target = &mut target[0];
            }
        }
        *target = value;
        for problem in parse(&format!("{document:#}")).err().into_iter().flat_map(|error| error.problems) {
            prop_assert!(problem.place.as_ref().unwrap().position.is_some(), "{problem}");
        }
    }

    #[test]
    fn damaged_text_loads_or_is_refused_by_name(at in 0..EVERYTHING.len(), noise in "[é\u{2028}\\\\/*'\"{}:,$0x\r]{0,4}") {
        if let Err(error) = parse(&format!("{}{noise}{}", &EVERYTHING[..at], &EVERYTHING[at..])) {
            prop_assert!(error.to_string().starts_with("c.json"));
        }
    }
}
