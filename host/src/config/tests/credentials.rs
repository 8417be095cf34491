//! Which values of a configuration count as credentials.

use super::*;

const RANDOM: &str = "q7Lw2ZfT9bK4xVn0";

fn secrets_of(config: Value) -> (Vec<String>, Vec<String>) {
    let env = |name: &str| match name {
        "USER" => Some("margaret".to_owned()),
        "TRACKER_TOKEN" => Some("made-up-token".to_owned()),
        _ => None,
    };
    let loaded = Config::parse(&config.to_string(), Path::new("c.json"), &env).unwrap();
    let Credentials { values, variables } = loaded.secrets();
    let own = variables.iter().filter(|name| !is_ready_key(name));
    (values.iter().map(|value| value.expose().to_owned()).collect(), own.cloned().collect())
}

#[test]
fn only_headers_with_a_secrets_name_or_a_random_value_are_credentials() {
    let (uuid, cookie) =
        ("3f2b8c1e-7a4d-4e9b-b6c5-0d1f2a3b4c5d", format!("theme=dark; id={RANDOM}"));
    for (name, value, expected) in [
        ("Content-Type", "application/json", &[][..]),
        ("HTTP-Referer", "https://app.example/x7Kq2m", &[]),
        ("anthropic-beta", "context-1m-2025-08-07", &[]),
        ("X-Team", "platform-engineering", &[]),
        ("X-Client", "My Tool 1.2.3", &[]),
        ("X-Client", "tackroom/0.1.0", &[]),
        ("X-Region", "eu-west-1", &[]),
        ("X-User", "${USER}", &[]),
        ("X-Auth", "${USER}:made-up", &["margaret:made-up"]),
        ("X-Custom", RANDOM, &[RANDOM]),
        ("X-Custom", uuid, &[uuid]),
        ("X-Custom", "${TRACKER_TOKEN}", &["made-up-token"]),
        ("X-Api-Key", "lm-studio", &["lm-studio"]),
        ("Authorization", "Bearer made-up-key", &["made-up-key"]),
        ("Cookie", &cookie, &[&cookie, RANDOM]),
    ] {
        let provider = json!({"models": {"providers": {"p": {"headers": {name: value}}}}});
        let server = json!({"url": "http://localhost:1", "headers": {name: value}});
        for config in [provider, json!({"mcp": {"servers": {"s": server}}})] {
            let (values, variables) = secrets_of(config);
            assert_eq!(values, expected, "{name}: {value}");
            assert_eq!(variables.len(), usize::from(value.contains("TOKEN")), "{name}: {value}");
        }
    }
}

#[test]
fn a_servers_credentials_are_found_in_its_arguments_and_environment() {
    for (settings, expected) in [
        (
            json!({"args": ["postgresql://app:p%40ss-1@localhost/shop"]}),
            &["p%40ss-1", "p@ss-1"][..],
        ),
        (json!({"args": ["--url=redis://:made-up@localhost", "--port", "6379"]}), &["made-up"]),
        (json!({"args": ["--api-key", "two words", "--key-file", "a.pem"]}), &["two words"]),
        (json!({"args": ["--token=made-up", "-e", "DB_PASS=other"]}), &["made-up", "other"]),
        (json!({"args": ["--header", "Authorization: Bearer made-up"]}), &["made-up"]),
        (json!({"args": ["https://a.example/mcp?user=me&key=made-up&page=2"]}), &["made-up"]),
        (json!({"args": ["${TRACKER_TOKEN}", "/home/${USER}"]}), &["made-up-token"]),
        (json!({"env": {"HEADERS": r#"{"Authorization": "Bearer made-up"}"#}}), &["made-up"]),
        (json!({"env": {"DB": "Server=db;Password=made-up;Database=shop"}}), &["made-up"]),
        (json!({"env": {"GOOGLE_APPLICATION_CREDENTIALS": "/home/me/4f9a8c7b6d.json"}}), &[]),
        (json!({"env": {"SECRET": "/K7MDENG/bPxRfiCY2x9Qw4"}}), &["/K7MDENG/bPxRfiCY2x9Qw4"]),
    ] {
        let mut server = settings.clone();
        server["command"] = "x".into();
        assert_eq!(
            secrets_of(json!({"mcp": {"servers": {"s": server}}})).0,
            expected,
            "{settings}"
        );
    }
}

#[test]
fn a_name_that_tells_about_a_secret_counts_only_if_its_value_is_a_key() {
    let of_server = |server: Value| secrets_of(json!({"mcp": {"servers": {"s": server}}})).0;
    for key in [RANDOM, "0123456789abcdef0123456789abcdef"] {
        for name in ["SLACK_TOKEN_USER", "NO_CODE_API_KEY", "POSTHOG_PROJECT_KEY"] {
            let assignment = format!("{name}={key}");
            assert_eq!(of_server(json!({"command": "x", "env": {name: key}})), [key]);
            assert_eq!(of_server(json!({"command": "x", "args": ["-e", assignment]})), [key]);
        }
    }
    let env =
        json!({"AUTH_HEADER": "Basic made-up", "AUTH0_DOMAIN": "x7k2q9z1w3.auth0.example.com"});
    assert_eq!(of_server(json!({"command": "x", "env": env})), ["made-up"]);
    for args in [
        ["--token-env", "GITHUB_API_TOKEN"],
        ["--use-auth", "@acme/server-files"],
        ["--auth", "@acme/server-files"],
    ] {
        assert_eq!(of_server(json!({"command": "x", "args": args})), [""; 0], "{args:?}");
    }
    let config =
        json!({"apiKeyEnv": "OPENAI_API_KEY", "authHeader": "X-Api-Key", "keyPrefix": "app:cache"});
    assert_eq!(secrets_of(json!({"plugins": {"entries": {"a": {"config": config}}}})).0, [""; 0]);
}

#[test]
fn a_providers_address_and_a_plugins_settings_can_hold_credentials() {
    let (values, _) = secrets_of(json!({
        "models": {"providers": {"p": {"baseUrl": "https://me:made-up-one@a.example/v1"}}},
        "plugins": {"entries": {"a": {"config": {"hosts": [{"apiKey": "made-up", "name": "b"}]}}}},
    }));
    assert_eq!(values, ["made-up-one", "made-up"]);
}

#[test]
fn a_key_is_spelled_out_only_where_the_file_holds_it_as_a_credential() {
    let spells = |text: &str| {
        let env = |name: &str| (name == "KEY").then(|| "postgres".to_owned());
        Config::parse(text, Path::new("c.json"), &env).unwrap().spells_out_a_key()
    };
    assert!(spells("{models: {providers: {p: {apiKey: 'made-up-key'}}}}"));
    assert!(spells("{mcp: {servers: {s: {command: 'x', args: ['db://me:postgres@host']}}}}"));
    assert!(!spells("{models: {providers: {postgres: {apiKey: '${KEY}'}}}}"));
    assert!(!spells("{models: {providers: {p: {headers: {Accept: 'application/json'}}}}}"));
}
