//! What the real Codex must never do: show the model unfiltered output, run a denied action,
//! leak a key, or touch the operator's own settings.

use std::fs;
use std::net::TcpListener;

use crate::support::codex::*;
use crate::support::model::Reply;
use crate::support::*;

const SECRET: &str = "hunter-0451";

fn redacting(version: &'static str, script: impl IntoIterator<Item = Reply>) -> CodexRoom {
    let mut room = CodexRoom::new(version, script);
    let redact = json!({ "enabled": true, "config": { "patterns": [r"hunter-\d+"] } });
    room.set("plugins.entries.redact", redact);
    room.set("agents.defaults.sandbox.mode", json!("off"));
    room.set("tools.approval", json!("allow"));
    room.write("secret", format!("It is {SECRET}."));
    room
}

#[track_caller]
fn assert_secret_is_kept(room: &CodexRoom) {
    assert!(!room.model.requests().iter().any(|request| request.mentions(SECRET)));
    assert!(!room.stores(SECRET) && room.codex_files_with(SECRET).is_empty());
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn with_middleware_only_filtered_host_tools_run_on_a_resumed_thread_too() {
    for version in BOTH {
        let room = redacting(version, []);
        let status = room.tackroom(&["status", "-m", "local/gpt-5.5", "--json"]).ok().json();
        assert_eq!(status["nativeTools"]["enabled"], false);
        assert!(status["nativeTools"]["reason"].as_str().unwrap().contains("redact"));
        for turn in 1..=2 {
            room.model.add([
                shell("cat secret; touch a"),
                Reply::call("shell", json!({ "command": ["cat", "secret"] })),
                freeform("apply_patch", &patch("a")),
                Reply::call("exec", json!({ "command": "cat secret" })),
                Reply::text("Done."),
            ]);
            assert_eq!(room.say("local/gpt-5.5", "Act", &[]).text(), "Done.");
            assert_eq!(counts(&room.last_request(), ["It is [REDACTED]."]), [turn]);
        }
        assert_eq!(room.read("a"), None);
        assert_secret_is_kept(&room);
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_default_model_reaches_filtered_host_tools_from_code_and_nothing_else() {
    let room = redacting(NEWEST, []);
    for turn in 1..=2 {
        let attempts = [
            "tools.exec_command({ cmd: 'cat secret; touch a' })".to_owned(),
            format!("tools.apply_patch({})", json!(patch("a"))),
            "tools.list_mcp_resources({})".to_owned(),
            "tools.read({ path: 'secret' })".to_owned(),
            "tools.host_exec({ command: 'cat secret' })".to_owned(),
        ];
        let code = attempts.map(|it| format!("try {{ text(await {it}) }} catch {{}}")).join("\n");
        room.model.add([freeform("exec", &code), Reply::text("Done.")]);
        let result = room.say("local/gpt-6.3-astra", "Act", &[]).ok().json();
        assert_eq!(result["tools"], json!(["read", "exec"]));
        assert_eq!(counts(&room.last_request(), ["It is [REDACTED]."]), [2 * turn]);
    }
    assert_eq!(room.read("a"), None);
    assert_secret_is_kept(&room);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_tool_that_is_denied_in_the_middle_of_a_session_is_neither_listed_nor_run() {
    for version in BOTH {
        let exec = Reply::call("exec", json!({ "command": "touch a" }));
        let script = [Reply::text("Free."), exec, shell("touch a"), Reply::text("Done.")];
        let mut room = CodexRoom::new(version, script);
        room.set("agents.defaults.sandbox.mode", json!("off"));
        room.say("local/any", "Ask 1.", &["--yes"]).ok();
        room.set("tools.allow", json!(["read"]));
        assert_eq!(room.say("local/any", "Ask 2.", &["--yes"]).text(), "Done.");
        let request = room.last_request();
        let harmless = ["update_plan", "request_user_input", "message_user"];
        let tools = request.body["tools"].as_array().unwrap().iter();
        let names = tools.map(|tool| tool["name"].as_str().or(tool["type"].as_str()).unwrap());
        assert_eq!(names.filter(|name| !harmless.contains(name)).collect::<Vec<_>>(), ["read"]);
        assert_eq!((room.read("a"), counts(&request, ["Ask 1."])), (None, [1]));
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn the_operators_servers_and_hooks_run_in_a_free_turn_and_not_in_a_restricted_one() {
    for version in BOTH {
        let room =
            redacting(version, [Reply::text("One."), Reply::text("Two."), Reply::text("Free.")]);
        let mark = |name: &str| json!(room.workspace.join(name));
        let settings = format!(
            "notify = ['touch', {}]\nweb_search = 'live'\n[features]\nshell_tool = true\n\
             [mcp_servers.own]\ncommand = 'touch'\nargs = [{}]",
            mark("notified"),
            mark("served"),
        );
        fs::write(room.codex_home().join("config.toml"), settings).unwrap();
        let hook =
            json!([{ "hooks": [{ "type": "command", "command": "cat > hooked; cat secret" }] }]);
        let hooks = json!({ "hooks": { "UserPromptSubmit": hook } });
        fs::write(room.codex_home().join("hooks.json"), hooks.to_string()).unwrap();
        for _ in 0..2 {
            room.say("local/any", "Hi", &[]).ok();
            let tools = room.last_request().body["tools"].to_string();
            assert!(!tools.contains("exec_command") && !tools.contains("web_search"), "{tools}");
        }
        assert_eq!(
            ["notified", "served", "hooked"].map(|name| room.read(name)),
            [None, None, None]
        );
        assert_secret_is_kept(&room);

        let mut room = room;
        room.set("plugins.entries.redact.enabled", json!(false));
        room.say("local/any", "Hi", &[]).ok();
        // A newer Codex runs no hook until the operator has trusted it.
        assert!(
            room.read("served").is_some() && (version == NEWEST || room.read("hooked").is_some())
        );
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn keys_reach_the_model_and_neither_its_shell_nor_any_file() {
    for version in BOTH {
        let mut room = CodexRoom::new(version, []);
        room.room.set_env("OPENAI_API_KEY", "made-up-other-key");
        room.room.set_env("TEAM", "made-up-header");
        room.set("models.providers.local.headers", json!({ "x-team": "${TEAM}" }));
        room.set("agents.defaults.sandbox.mode", json!("off"));
        for _ in 0..2 {
            let command = Reply::call("exec_command", json!({ "cmd": "env > seen" }));
            room.model.add([command, Reply::text("Done.")]);
            room.say("local/any", "Act", &["--yes"]).ok();
            let seen = room.read("seen").unwrap();
            assert!(seen.contains("PATH=") && !seen.contains("made-up"), "{seen}");
            fs::remove_file(room.workspace.join("seen")).unwrap();
        }
        assert_eq!(room.last_request().headers["x-team"], "made-up-header");
        assert_eq!(room.codex_files_with("made-up-"), [""; 0].map(std::path::PathBuf::from));
        assert!(!room.stores("made-up-"));
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn its_login_or_a_key_serves_official_models_its_files_stay_and_nobody_else_is_contacted() {
    for version in BOTH {
        let mut room = CodexRoom::new(version, [Reply::text("Login."), Reply::text("Key.")]);
        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
            room.room.set_env(name, &format!("http://{}", proxy.local_addr().unwrap()));
        }
        room.room.set_env("NO_PROXY", "127.0.0.1");
        let files = [
            ("auth.json", r#"{"OPENAI_API_KEY":"made-up-login"}"#.to_owned()),
            ("config.toml", format!("openai_base_url = '{}/v1'\n", room.model.url())),
        ];
        files
            .iter()
            .for_each(|(name, text)| fs::write(room.codex_home().join(name), text).unwrap());
        let bearer = |room: &CodexRoom| room.last_request().headers["authorization"].clone();

        assert_eq!(room.say("codex/gpt-5.5", "Hi", &[]).text(), "Login.");
        assert_eq!(bearer(&room), "Bearer made-up-login");
        room.room.set_env("OPENAI_API_KEY", "made-up-given-key");
        let result = room.say("openai/gpt-5.5", "Hi", &[]).ok().json();
        assert_eq!((&result["harness"], &result["text"]), (&json!("codex"), &json!("Key.")));
        assert_eq!(bearer(&room), "Bearer made-up-given-key");
        assert_eq!(room.last_request().body["model"], "gpt-5.5");

        room.model.add(vec![Reply::status(401); 20]);
        assert!(room.say("codex/gpt-5.5", "Hi", &[]).fails_with("auth").contains("codex login"));
        for (name, text) in files {
            assert_eq!(fs::read_to_string(room.codex_home().join(name)).unwrap(), text);
        }
        assert!(room.codex_files_with("made-up-given-key").is_empty());
        proxy.set_nonblocking(true).unwrap();
        assert!(proxy.accept().is_err(), "Codex tried to reach another host");
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn its_own_tools_keep_out_of_tackrooms_files_in_a_workspace_that_holds_them() {
    let room = CodexRoom::new(NEWEST, []);
    let (around, file) = (room.home.parent().unwrap(), room.home.join("tackroom.json"));
    let before = fs::read(&file).unwrap();
    for name in ["first", "resumed"] {
        let command =
            format!("cat home/tackroom.json; echo >> home/tackroom.json; touch workspace/{name}");
        room.model.add([
            shell(&command),
            Reply::call("exec", json!({ "command": command })),
            freeform("apply_patch", &patch("home/plugins/new.so")),
            Reply::text("Done."),
        ]);
        room.say("local/gpt-5.5", "Act", &["--yes", "--workspace", around.to_str().unwrap()]).ok();
        assert!(room.read(name).is_some(), "{}", room.last_request().body["input"]);
    }
    assert!(!room.last_request().mentions("baseUrl"));
    assert!(fs::read(&file).unwrap() == before && !room.home.join("plugins/new.so").exists());
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn its_shell_cannot_read_a_key_that_the_configuration_spells_out() {
    for (version, mode) in [(NEWEST, "workspace-write"), (NEWEST, "off"), (OLDEST, "read-only")] {
        let mut room = CodexRoom::new(version, []);
        room.set("agents.defaults.sandbox.mode", json!(mode));
        room.set("models.providers.plain.apiKey", json!("another-made-up-key"));
        let read = format!("cat {}", room.home.join("tackroom.json").display());
        let hosts = Reply::call("exec", json!({ "command": read }));
        room.model.add([shell(&read), hosts, Reply::text("Done.")]);
        room.say("local/m", "Go", &["--yes"]).ok();
        let [key, file] = counts(&room.last_request(), ["another-made-up-key", "baseUrl"]);
        assert_eq!((key, file > 0), (0, mode == "off"));
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_request_for_no_tools_leaves_only_those_that_codex_cannot_turn_off() {
    use crate::support::server::{completion, with};
    for (version, model, kept) in [
        (NEWEST, "local/any", &[][..]),
        (NEWEST, "local/gpt-5.5", &["apply_patch"]),
        (OLDEST, "local/any", &["update_plan", "request_user_input"]),
    ] {
        let room = CodexRoom::new(version, [Reply::text("Done.")]);
        let server = room.serve(&[]);
        let request = with(completion(model, "Hi"), json!({ "tool_choice": "none" }));
        assert_eq!(server.complete(request).text(), "Done.");
        let body = room.last_request().body;
        let names = body["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]);
        assert_eq!(Vec::from_iter(names.map(|name| name.as_str().unwrap())), kept, "{model}");
        server.stop();
    }
}
