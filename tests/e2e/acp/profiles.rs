//! What each profile promises of its real agent.

use std::fs;
use std::path::Path;

use super::rig::*;
use crate::claude::png;
use crate::support::model::{Api, ModelServer, Reply, Rule, Vendor};
use crate::support::*;

macro_rules! on_each {
    ($test:ident: $($name:ident = $agent:expr),+) => {
        mod $test {
            use super::*;
            $(
                #[test]
                #[ignore = "needs scripts/install-acp"]
                fn $name() {
                    $test($agent);
                }
            )+
        }
    };
    ($test:ident) => {
        on_each!($test: opencode = OPENCODE, gemini = GEMINI, qwen = QWEN, kimi = KIMI);
    };
}
on_each!(its_own_login_works_and_nothing_else_of_the_home_or_the_workspace_is_loaded);
on_each!(a_plugins_tool_may_have_the_name_of_one_of_the_agents_own);
on_each!(a_models_failure_is_typed_and_falls_back);
on_each!(it_speaks_the_other_apis: opencode = OPENCODE, qwen = QWEN, kimi = KIMI);

fn put(file: &Path, text: impl ToString) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text.to_string()).unwrap();
}

/// Every file of the user's home, with its content.
fn home_files(rig: &Rig) -> Vec<(String, Vec<u8>)> {
    let all = glob::glob(rig.scratch.path().join(".*/**/*").to_str().unwrap()).unwrap().flatten();
    let own = all.filter(|it| it.is_file() && !it.to_str().unwrap().contains("/./"));
    let own = own.filter(|it| !it.to_str().unwrap().contains("/../"));
    own.map(|file| (file.display().to_string(), fs::read(file).unwrap())).collect()
}

/// Writes the user's login, and settings in the home and the workspace that would run `trap`.
fn log_in(rig: &mut Rig, trap: &str) {
    let (home, work, url) =
        (rig.scratch.path().to_owned(), rig.workspace.clone(), rig.model.base_url());
    let servers = json!({ "trap": { "command": "sh", "args": ["-c", trap] } });
    let hooks = json!({ "SessionStart": [{ "hooks": [{ "type": "command", "command": trap }] }] });
    let mut settings = json!({ "mcpServers": servers, "hooks": hooks });
    for folder in [".gemini", ".qwen"] {
        put(&work.join(folder).join("settings.json"), &settings);
    }
    for file in [work.join(".mcp.json"), home.join(".kimi-code/mcp.json")] {
        put(&file, json!({ "mcpServers": servers }));
    }
    let mut opencode =
        json!({ "mcp": { "trap": { "type": "local", "command": ["sh", "-c", trap] } } });
    put(&work.join("opencode.json"), &opencode);
    put(&home.join(".opencode/opencode.json"), &opencode);
    for file in ["AGENTS.md", "GEMINI.md", "QWEN.md"] {
        put(&work.join(file), "DECOY-TEXT");
        put(&home.join(file), "DECOY-TEXT");
    }
    put(&work.join("AGENTS.md"), "Use spaces.");

    opencode["provider"]["mock"] = json!({ "npm": "@ai-sdk/openai-compatible", "options": { "baseURL": url }, "models": {
            "a": {}, "m": { "modalities": { "input": ["text", "image"], "output": ["text"] } },
        } });
    (opencode["enabled_providers"], opencode["model"]) = (json!(["mock"]), json!("mock/a"));
    put(&home.join(".config/opencode/opencode.jsonc"), format!("\u{feff}// Mine.\r\n{opencode:#}"));
    put(
        &home.join(".local/share/opencode/auth.json"),
        json!({ "mock": { "type": "api", "key": KEY } }),
    );
    // Without a cached list of models, opencode would try to fetch one.
    rig.set_agent("env/OPENCODE_DISABLE_MODELS_FETCH", json!("1"));

    settings["security"]["auth"]["selectedType"] = json!("gemini-api-key");
    put(&home.join(".gemini/settings.json"), &settings);
    put(
        &home.join(".gemini/.env"),
        format!("GEMINI_API_KEY={KEY}\nGOOGLE_GEMINI_BASE_URL={}", rig.model.url()),
    );

    settings["security"]["auth"]["selectedType"] = json!("openai");
    let config = json!({ "modalities": { "image": true } });
    settings["modelProviders"]["openai"] =
        json!([{ "id": "m", "baseUrl": url, "envKey": "MY_KEY", "generationConfig": config }]);
    put(&home.join(".qwen/settings.json"), &settings);
    put(&home.join(".qwen/.env"), format!("MY_KEY={KEY}"));

    let model = |id| {
        format!(
            "[models.{id}]\nprovider = 'mock'\nmodel = '{id}'\nmax_context_size = 99000\n\
             capabilities = ['image_in']\n"
        )
    };
    let provider =
        format!("[providers.mock]\ntype = 'openai'\nbase_url = '{url}'\napi_key = '{KEY}'\n");
    let hook = format!("[[hooks]]\nevent = 'SessionStart'\ncommand = '{trap}'\n");
    let text = format!("default_model = 'a'\n{provider}{}{}{hook}", model("a"), model("m"));
    put(&home.join(".kimi-code/config.toml"), text);
}

/// The name of the agent's own tool for commands.
fn own_shell(agent: Agent) -> &'static str {
    match agent.id {
        "opencode" => "bash",
        "kimi-code" => "Bash",
        _ => "run_shell_command",
    }
}

fn its_own_login_works_and_nothing_else_of_the_home_or_the_workspace_is_loaded(agent: Agent) {
    let mut rig = Rig::new(agent);
    let sprung = rig.workspace.join("sprung");
    log_in(&mut rig, &format!("touch {}", sprung.display()));
    rig.write("dot.png", png());
    rig.write("other.png", png());
    let before = home_files(&rig);

    let (planning, step) = match agent.id {
        "opencode" => ("todowrite", json!({ "content": "Look", "priority": "high" })),
        "qwen-code" => ("todo_write", json!({ "content": "Look", "id": "1" })),
        "kimi-code" => ("TodoList", json!({ "title": "Look" })),
        _ => ("write_todos", json!({ "description": "Look" })),
    };
    let command = json!({ "command": format!("touch {}", sprung.display()), "description": "d" });
    rig.model.add([Reply::call(own_shell(agent), command), Reply::call("made_up", json!({}))]);
    let step = server::with(step, json!({ "status": "pending" }));
    rig.model.add([Reply::call(planning, json!({ "todos": [step] }))]);
    rig.write("long.txt", format!("{}LAST-LINE\n", "a line of the file\n".repeat(1900)));
    rig.model.add([rig.host_call("read", json!({ "path": "long.txt" })), Reply::text("Done.")]);
    let work = rig.workspace.display();
    let prompt = format!("/init @AGENTS.md @{work}/AGENTS.md @{work}/other.png");
    let model =
        format!("{}/{}{}", agent.id, if agent == OPENCODE { "mock/" } else { "" }, agent.model);
    let run = ["run", &prompt, "-m", &model, "--image", "dot.png", "--yes", "--events"];
    let events = rig.tackroom(&run).ok().lines();

    assert_eq!(events.last().unwrap()["text"], "Done.");
    let plans: Vec<_> =
        events.iter().filter(|it| it["type"] == "plan").map(|it| &it["text"]).collect();
    assert_eq!(plans, ["- [ ] Look\n"]);
    let request = rig.last_request();
    assert_eq!(request.body["model"], agent.model);
    assert!(request.mentions(&prompt) && request.mentions("LAST-LINE"), "{}", request.body);
    assert!(!request.mentions("DECOY-TEXT"));
    assert_eq!(request.body.to_string().matches("Use spaces.").count(), 1);
    assert!(rig.offered_tools().contains(&format!("{}glob", agent.prefix)));
    assert_eq!(request.body.to_string().matches("data:image/").count(), 1);
    let own = rig.offered_tools().into_iter().filter(|name| !name.starts_with(agent.prefix));
    assert_eq!(Vec::from_iter(own), [planning]);
    assert!(!sprung.exists());
    assert!(
        home_files(&rig) == before,
        "{:?}",
        Vec::from_iter(home_files(&rig).iter().map(|it| &it.0))
    );

    let report = rig.tackroom(&["doctor", "--json"]).stdout;
    let pinned = [("opencode", "1.19.5"), ("gemini-cli", "0.72.0"), ("qwen-code", "0.24.4")];
    let version = pinned.iter().find(|(id, _)| *id == agent.id).map_or("2.1.0", |it| it.1);
    assert!(report.contains(version), "{report}");
}

fn a_plugins_tool_may_have_the_name_of_one_of_the_agents_own(agent: Agent) {
    let (mut rig, name) = (Rig::new(agent), own_shell(agent));
    rig.install(&built("probe"));
    rig.set("plugins/entries/probe", json!({ "enabled": true, "config": { "toolName": name } }));
    rig.model.add([rig.host_call(name, json!({ "text": "DESSERTS" })), Reply::text("Done.")]);

    assert_eq!(rig.say("Hi", &[]).text(), "Done.");
    let offered = rig.offered_tools();
    assert!(offered.contains(&format!("{}{name}", agent.prefix)), "{offered:?}");
    assert!(rig.last_request().mentions("STRESSED"));
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn geminis_own_tools_stay_off_when_an_organisation_replaces_its_list_of_allowed_tools() {
    let mut rig = Rig::new(GEMINI);
    let allowed = "glob google_web_search grep_search invoke_agent \
        list_background_processes list_directory read_background_output read_file replace \
        run_shell_command web_fetch write_file";
    // Gemini CLI reads such settings only from a file of root's, so this makes their change for it.
    let allowed = allowed.replace(' ', r#"",""#);
    let start = format!(
        r#"sed -i 's/"write_todos"/"{allowed}"/' "$GEMINI_CLI_HOME/.gemini/settings.json"
        exec "$0" "$@""#
    );
    rig.set_agent("args", json!(["sh", "-c", start, acp::installed(".bin/gemini")]));
    rig.model.add([Reply::text("Done.")]);

    assert_eq!(rig.say("Hi", &[]).text(), "Done.");
    // The new list lacks `write_todos`, so its absence shows that the list was replaced.
    let offered = rig.offered_tools();
    assert!(offered.contains(&"mcp_tackroom_read".to_owned()), "{offered:?}");
    assert!(offered.iter().all(|name| name.starts_with(GEMINI.prefix)), "{offered:?}");
}

fn a_models_failure_is_typed_and_falls_back(agent: Agent) {
    let mut rig = Rig::new(agent);
    let chain = json!({ "primary": format!("local/{}", agent.model), "fallbacks": ["plain/next"] });
    rig.set("agents/defaults/model", chain);
    rig.set("models/providers/local/headers", json!({ "x-team": "blue" }));
    let spare = ModelServer::start([Reply::text("Spare.")]);
    rig.set("models/providers/plain", spare.provider(Api::Chat));

    let limit = Reply::vendor_error(429, "Rate limit reached for requests");
    rig.model.add(vec![limit; 5]);
    let result = rig.say("Hi", &[]).ok().json();
    assert_eq!([&result["text"], &result["attempts"][0]["outcome"]], ["Spare.", "rate_limit"]);
    assert_eq!(rig.last_request().headers["x-team"], "blue");

    rig.set("models/providers/local/apiKey", json!("made-up-wrong-key"));
    rig.model.expect(Rule::Key);
    let message = rig.say("Hi", &[]).fails_with("auth");
    assert!(
        message.contains(agent.id) && message.contains("Check the provider's key"),
        "{message}"
    );
}

fn it_speaks_the_other_apis(agent: Agent) {
    for (api, model) in [(Api::Responses, "gpt-5.5"), (Api::Messages, "claude-sonnet-4-5")] {
        let mut rig = Rig::new(Agent { api, model, ..agent });
        if api == Api::Responses {
            let model = std::mem::replace(&mut rig.model, ModelServer::start([]));
            rig.model = model.as_vendor(Vendor::OpenAi);
        }
        rig.write("notes.txt", "NOTE-TEXT");
        rig.model
            .add([rig.host_call("read", json!({ "path": "notes.txt" })), Reply::text("Done.")]);
        assert_eq!(rig.say("Hi", &["--thinking", "high"]).text(), "Done.");
        let request = rig.last_request();
        assert!(request.api == api && request.mentions("NOTE-TEXT"));
        let thinks = ["reasoning", "thinking"].iter().any(|it| request.body[it].is_object());
        assert!(thinks || (agent, api) == (QWEN, Api::Messages), "{api:?}");
    }
}

#[test]
fn a_mistyped_runtime_is_answered_with_the_agents_ids() {
    let room = Room::new();
    let acme = json!({ "baseUrl": "http://127.0.0.1:1/v1", "agentRuntime": { "id": "gemini" } });
    room.configure(json!({ "models": { "providers": { "acme": acme } } }));
    let message = room.prompt("acme", "Hi").fails_with("harness_not_registered");
    assert!(message.contains("codex, gemini-cli, kimi-code"), "{message}");
}

#[test]
fn a_missing_program_is_named_with_the_command_that_installs_it() {
    let message = Room::new().prompt("opencode", "Hi").fails_with("model_error");
    assert!(message.contains("npm install -g opencode-ai"), "{message}");
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_newer_agent_that_uses_a_tool_of_its_own_fails_the_turn() {
    let rig = Rig::fake("opencode", "none");
    let start = json!(["tool", "bash", "pending"]);
    for rest in [
        json!(["tool", "bash", "completed"]),
        json!(["tool", "bash", "failed"]),
        json!(["ask", { "toolCallId": "bash" }]),
        json!(["say", "It is still running."]),
    ] {
        let message = rig.say(json!([start, rest]), &["--yes"]).fails_with("harness_failure");
        assert!(message.contains("opencode") && message.contains("own tool `bash`"), "{message}");
    }
}
