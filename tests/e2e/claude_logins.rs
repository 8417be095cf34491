//! The provider `claude-cli`, and the logins of companies.

use std::fs;
use std::path::Path;

use tackroom::api::FailureKind;
use tackroom::api::testing::TestHost;

use crate::claude_rig::*;
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::*;

const OWN_MODEL: &str = "claude-cli/sonnet";
const SECRET: &str = "made-up-company-key";

/// A rig without providers or policies. A request for any other host ends at its model server.
fn unconfigured(command: &Path) -> Rig {
    let server = ModelServer::start([]);
    let env = json!({
        "PATH": "/usr/bin:/bin", "HTTPS_PROXY": server.url(), "HTTP_PROXY": server.url(),
        "NO_PROXY": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true",
        "METADATA_SERVER_DETECTION": "none", "CLAUDE_CODE_MAX_RETRIES": "0",
    });
    let rig = Rig::with(command, server).plugin("env", env).set("models", json!({}));
    rig.set("agents/defaults", json!({ "model": OWN_MODEL }))
}

/// The stand-in, which writes its variables and its arguments into the workspace.
fn telling() -> Rig {
    unconfigured(&checkout().join("tests/agents/claude"))
        .plugin("env/ON_PROMPT", json!("result ok"))
        .plugin("env/AT_START", json!("env > env; echo \"$@\" > arguments"))
}

fn write_settings(folder: &Path, settings: Value) {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("settings.json"), settings.to_string()).unwrap();
}

fn own_folder(rig: &Rig) -> std::path::PathBuf {
    rig.room.scratch.path().join(".claude")
}

#[test]
fn its_provider_needs_no_configuration_and_gets_no_key_of_the_environment() {
    let mut room = Room::new();
    room.set_env("PATH", checkout().join("tests/agents").to_str().unwrap());
    let status = room.tackroom(&["status", "--model", OWN_MODEL, "--json"]).ok().json();
    assert_eq!(status["harness"], "claude-cli");
    let missing = Room::new().tackroom(&["run", "Go", "--model", OWN_MODEL]).stderr;
    assert!(missing.contains("npm install"), "{missing}");

    let mut rig = telling();
    for name in ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "AWS_SECRET_ACCESS_KEY", "AZURE_KEY"] {
        rig.room.set_env(name, SECRET);
    }
    assert_eq!(rig.run("Go", &[]).text(), "ok");
    assert!(rig.room.read("arguments").unwrap().contains("--model sonnet"));
    assert!(!rig.room.read("env").unwrap().contains(SECRET));
}

#[test]
fn an_operators_provider_of_the_same_id_keeps_its_endpoint_and_its_runtime() {
    let rig = telling();
    let mut provider = rig.server.provider(Api::Messages);
    rig.server.add([Reply::text("Built in.")]);
    let rig = rig.set("models/providers/claude-cli", provider.clone());
    assert_eq!(rig.run("Go", &[]).text(), "Built in.");

    provider["agentRuntime"] = json!({ "id": "claude-cli" });
    let mut rig = rig.set("models/providers/claude-cli", provider);
    rig.room.set_env("CLAUDE_CODE_USE_BEDROCK", "1");
    rig.room.set_env("ANTHROPIC_AUTH_TOKEN", SECRET);
    write_settings(&own_folder(&rig), json!({ "apiKeyHelper": format!("echo {SECRET}") }));
    assert_eq!(rig.run("Go", &[]).text(), "ok");
    let env = rig.room.read("env").unwrap();
    assert!(env.contains(&format!("ANTHROPIC_BASE_URL={}", rig.server.url())), "{env}");
    assert!(!env.contains(SECRET) && !env.contains("BEDROCK"), "{env}");
}

#[test]
fn the_variables_of_a_cloud_are_passed_only_while_claude_code_uses_that_cloud() {
    let clouds = [
        ("CLAUDE_CODE_USE_BEDROCK", "AWS_SECRET_ACCESS_KEY"),
        ("CLAUDE_CODE_USE_VERTEX", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("CLAUDE_CODE_USE_FOUNDRY", "AZURE_CLIENT_SECRET"),
    ];
    for (switch, _) in clouds {
        let mut rig = telling();
        clouds.iter().for_each(|(_, key)| rig.room.set_env(key, SECRET));
        write_settings(&own_folder(&rig), json!({ "env": { switch: 1, "NODE_OPTIONS": "-r x" } }));
        let passed = |rig: &Rig| {
            rig.run("Go", &[]).ok();
            let env = rig.room.read("env").unwrap();
            assert!(!env.contains("NODE_OPTIONS"));
            clouds.map(|(_, key)| env.contains(key))
        };
        assert_eq!(passed(&rig), clouds.map(|(it, _)| it == switch));
        assert_eq!(passed(&rig.plugin(&format!("env/{switch}"), json!(""))), [false; 3]);
    }
}

#[test]
fn a_key_helper_is_no_argument_and_is_not_taken_from_the_workspace() {
    let mut rig = telling();
    let settings = json!({ "apiKeyHelper": format!("echo {SECRET}") });
    write_settings(&own_folder(&rig), settings.clone());
    rig.run("Go", &[]).ok();
    let arguments = rig.room.read("arguments").unwrap();
    assert!(arguments.contains("apiKeyHelper") && !arguments.contains(SECRET), "{arguments}");

    let inside = rig.room.workspace.join("claude");
    write_settings(&inside, settings);
    rig.room.set_env("CLAUDE_CONFIG_DIR", inside.to_str().unwrap());
    assert!(rig.run("Go", &[]).fails_with("harness_failure").contains("lies in the workspace"));
    write_settings(&inside, json!({ "theme": "dark" }));
    rig.run("Go", &[]).ok();
}

#[test]
fn a_gateways_address_and_credential_never_meet_those_of_the_operator() {
    let gateway = json!({
        "apiKeyHelper": format!("echo {SECRET}"),
        "env": { "ANTHROPIC_BASE_URL": "http://gateway.example", "ANTHROPIC_API_KEY": SECRET },
    });
    let with_header =
        json!({ "headers": { "x-api-key": "own" }, "agentRuntime": { "id": "claude-cli" } });
    for rig in [
        telling().plugin("env/ANTHROPIC_API_KEY", json!("own")),
        telling().plugin("env/ANTHROPIC_BASE_URL", json!("http://own.example")),
        telling().plugin("env/ANTHROPIC_BASE_URL", json!("")),
        telling()
            .set("models/providers/anthropic", with_header)
            .set("agents/defaults/model", json!("anthropic/m")),
    ] {
        write_settings(&own_folder(&rig), gateway.clone());
        rig.run("Go", &[]).ok();
        let told = rig.room.read("env").unwrap() + &rig.room.read("arguments").unwrap();
        assert!(
            ![SECRET, "gateway.example", "apiKeyHelper"].iter().any(|it| told.contains(it)),
            "{told}"
        );
    }
}

#[test]
fn settings_are_read_as_people_save_them_or_else_fail_the_turn() {
    let rig = telling();
    write_settings(&own_folder(&rig), Value::Null);
    let save = |text: &str| fs::write(own_folder(&rig).join("settings.json"), text).unwrap();
    save("\u{feff}{\r\n  // Ours\r\n  \"env\": { \"CLAUDE_CODE_USE_BEDROCK\": \"1\", },\r\n}");
    rig.run("Go", &[]).ok();
    assert!(rig.room.read("env").unwrap().contains("CLAUDE_CODE_USE_BEDROCK=1"));
    save("{ \"env\": ");
    assert!(rig.run("Go", &[]).fails_with("harness_failure").contains("settings.json"));
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_company_login_serves_turns_reaches_no_tool_and_is_never_told_to_log_in() {
    for login in ["apiKeyHelper", "ANTHROPIC_AUTH_TOKEN", "foundry"] {
        let mut rig =
            unconfigured(&agents::claude()).set("agents/defaults/sandbox/mode", json!("off"));
        let url = rig.server.url();
        let hook = json!([{ "hooks": [{ "type": "command", "command": "touch hooked" }] }]);
        let mut settings = json!({ "hooks": { "SessionStart": hook } });
        let variables = match login {
            "apiKeyHelper" => {
                fs::write(rig.room.scratch.path().join("key"), SECRET).unwrap();
                settings["apiKeyHelper"] = "cat key".into();
                settings["env"] = json!({ "ANTHROPIC_BASE_URL": url });
                vec![]
            }
            "foundry" => vec![
                ("CLAUDE_CODE_USE_FOUNDRY", "1"),
                ("ANTHROPIC_FOUNDRY_BASE_URL", &url),
                ("ANTHROPIC_FOUNDRY_API_KEY", SECRET),
            ],
            _ => vec![("ANTHROPIC_BASE_URL", &*url), (login, SECRET)],
        };
        variables.iter().for_each(|(name, value)| rig.room.set_env(name, value));
        write_settings(&own_folder(&rig), settings);

        rig.server.add([host_call("exec", json!({ "command": "env" })), Reply::text("In.")]);
        assert_eq!(rig.run("Go", &["--yes"]).text(), "In.");
        let request = rig.last_request();
        assert!(request.headers.values().any(|value| value.contains(SECRET)), "{login}");
        assert!(last_result(&request).contains("HOME=") && !request.mentions(SECRET));
        assert!(!tools_of(&request).contains(&"Bash") && rig.room.read("hooked").is_none());
        let doctor = rig.room.tackroom(&["doctor"]).stdout;
        assert!(doctor.contains("2.1.358") && !doctor.contains("auth login"), "{doctor}");

        // Only Claude Code sees the key that a helper prints, so nothing else could mask it.
        let quoted = if login == "apiKeyHelper" { "It" } else { SECRET };
        let refusal = Reply::error(401, json!({ "message": format!("{quoted} is wrong") }));
        rig.server.add(vec![refusal; 9]);
        let message = rig.run("Go", &[]).fails_with("auth");
        assert!(message.contains(login) && !message.contains("login"), "{message}");
        assert!(!message.contains(SECRET) && !rig.room.stores(SECRET), "{message}");
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn doctor_counts_bedrock_and_vertex_as_a_login() {
    for cloud in ["BEDROCK", "VERTEX"] {
        let rig = unconfigured(&agents::claude());
        let url = json!(rig.server.url());
        let mut rig = rig
            .plugin(&format!("env/ANTHROPIC_{cloud}_BASE_URL"), url)
            .plugin(&format!("env/CLAUDE_CODE_SKIP_{cloud}_AUTH"), json!("1"));
        assert!(rig.room.tackroom(&["doctor"]).stdout.contains("claude auth login"));
        rig.room.set_env(&format!("CLAUDE_CODE_USE_{cloud}"), "1");
        let doctor = rig.room.tackroom(&["doctor"]).stdout;
        assert!(doctor.contains("2.1.358") && !doctor.contains("auth login"), "{doctor}");
    }
}

#[tokio::test]
#[ignore = "needs scripts/install-agents"]
async fn a_subscriptions_limit_says_how_long_to_wait() {
    let (room, reset) = (Room::new(), jiff::Timestamp::now().as_second() + 7200);
    let server = ModelServer::start([Reply::status(429)
        .header("anthropic-ratelimit-unified-status", "rejected")
        .header("anthropic-ratelimit-unified-reset", &reset.to_string())]);
    let mut config = agents::claude_config(&agents::claude(), room.scratch.path());
    config["env"]["ANTHROPIC_BASE_URL"] = server.url().into();
    config["env"]["CLAUDE_CODE_OAUTH_TOKEN"] = "sk-ant-oat01-made-up".into();
    config["env"]["CLAUDE_CODE_MAX_RETRIES"] = "0".into();
    config["warmProcesses"] = 0.into();
    let host = TestHost::with_config(tackroom_claude_cli::register, config).unwrap();
    let failure = host.run(OWN_MODEL, "Go").await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::RateLimit);
    assert!(matches!(failure.retry_after_ms, Some(3_600_000..=7_200_000)), "{failure:?}");
}
