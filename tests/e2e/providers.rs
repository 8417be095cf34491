//! Ready providers, default models, local servers, the list of models and the cost of a turn.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::support::local::{LocalServer, no_server};
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::*;

const KEY: &str = "made-up-key-0001";

/// Azure is the one ready provider with a key whose address a test can choose.
fn with_azure(server: &ModelServer) -> Room {
    let mut room = Room::new();
    room.set_env("AZURE_OPENAI_API_KEY", KEY);
    room.set_env("AZURE_OPENAI_ENDPOINT", &server.url());
    room
}

/// Each listed model with its window.
fn listed(room: &Room, options: &[&str]) -> Value {
    let report = room.tackroom(&[&["models", "--json"], options].concat()).ok().json();
    let models = report["models"].as_array().unwrap().iter();
    models.map(|it| (it["model"].as_str().unwrap(), it["contextWindow"].clone())).collect()
}

fn warnings(room: &Room) -> Vec<Value> {
    let mut report = room.tackroom(&["doctor", "--json"]).json();
    let findings = report["findings"].as_array_mut().unwrap().iter_mut();
    findings.filter(|it| it["severity"] != "info").map(|it| it["code"].take()).collect()
}

#[test]
fn a_key_alone_runs_the_providers_default_model_and_each_front_end_says_so() {
    let model = ModelServer::answering(|_| Reply::text("Hello.").usage(1000, 0, 100));
    let mut room = with_azure(&model);
    let note = "using azure/gpt-6.2-sol, because no model is configured and AZURE_OPENAI_API_KEY";

    let first = room.tackroom(&["run", "hi", "--session", "s", "--thinking", "off", "--json"]).ok();
    assert!(first.stderr.contains(note), "{}", first.stderr);
    assert_eq!(first.json()["cost"], 0.003);
    let request = &model.requests()[0];
    assert_eq!(request.path, "/openai/v1/responses");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(request.body["reasoning"]["effort"], "low");
    assert_eq!(request.body["max_output_tokens"], Value::Null);

    for chosen in [&["--session", "s"], &["--model", "azure/our-deployment"]] {
        assert_eq!(room.tackroom(&[&["run", "hi"], &chosen[..]].concat()).ok().stderr, "");
    }
    assert!(room.spawn(&["chat"]).wait().ok().stderr.contains(note));
    assert_eq!(warnings(&room), [""; 0]);
    room.set_env("TACKROOM_LOG", "serve=info");
    let server = room.serve(&[]);
    assert_eq!(server.get("/v1/models").is(200)["data"][0]["id"], "tackroom/main");
    assert_eq!(
        server.complete(server::completion("tackroom/main", "hi")).is(200)["tackroom"]["cost"],
        0.003
    );
    assert!(server.stop().stderr.contains(note));
}

#[test]
fn with_nothing_set_nothing_is_offered_and_the_error_shows_the_ways_to_start() {
    let room = Room::new();
    let message = room.tackroom(&["run", "hi", "--json"]).fails_with("no_model");
    for way in ["ANTHROPIC_API_KEY=... tackroom run hi", "--model ollama/", "GEMINI_API_KEY"] {
        assert!(message.contains(way), "{message}");
    }
    assert_eq!(listed(&room, &[]), json!({}));
    assert_eq!(room.serve(&[]).get("/v1/models").is(200)["data"], json!([]));
    let all = room.tackroom(&["models", "--all"]).ok().stdout;
    assert!(all.contains("missing XAI_API_KEY"), "{all}");
    let azure = room.tackroom(&["run", "hi", "-m", "azure/m", "--json"]).fails_with("model_error");
    assert!(azure.contains("set AZURE_OPENAI_ENDPOINT"), "{azure}");
}

#[test]
fn a_key_beside_a_gateways_address_is_not_sent_to_the_vendor_unasked() {
    let mut room = Room::new();
    room.set_env("OPENAI_API_KEY", KEY);
    room.set_env("OPENAI_BASE_URL", no_server());
    let message = room.tackroom(&["status", "--json"]).fails_with("no_model");
    assert!(message.contains("OPENAI_BASE_URL is set"), "{message}");
    room.set_env("AZURE_OPENAI_API_KEY", KEY);
    assert!(
        room.tackroom(&["doctor"]).stdout.contains("needs an address in AZURE_OPENAI_ENDPOINT")
    );
    room.set_env("OPENAI_BASE_URL", "https://api.openai.com/v1/");
    assert_eq!(room.tackroom(&["status", "--json"]).ok().json()["model"], "openai/gpt-6.2-sol");
}

#[test]
fn what_was_meant_for_a_refused_plugin_does_not_go_to_the_ready_provider_of_its_id() {
    let model = ModelServer::answering(|_| Reply::text("Hello."));
    let room = with_azure(&model);
    room.drill("azure.so", &["ID=azure", "ABI=9.0"]);
    let message = room.prompt("azure", "hi").fails_with("unknown_provider");
    assert!(message.contains("refused") && model.requests().is_empty(), "{message}");
}

#[test]
fn a_key_offers_its_providers_current_models_and_a_long_list_is_shown_on_request() {
    let mut room = Room::new();
    room.set_env("ANTHROPIC_API_KEY", KEY);
    room.set_env("OPENROUTER_API_KEY", KEY);
    room.configure(json!({"agents": {"defaults": {"model": "xai/m"}}}));
    let models = listed(&room, &[]);
    assert_eq!(models["anthropic/claude-sonnet-5-6"], 1_000_000);
    assert!(models["anthropic/claude-sonnet-4-5"].is_null() && models["xai/m"].is_null());
    assert_eq!(listed(&room, &["--all", "XAI/M"]), json!({"xai/m": 128_000}));

    let routed = "openrouter/anthropic/claude-sonnet-5.6";
    let table = room.tackroom(&["models"]).ok().stdout;
    assert!(table.contains("`tackroom models openrouter/`") && !table.contains(routed), "{table}");
    assert!(room.tackroom(&["models", "openrouter/"]).ok().stdout.contains(routed));
    let chat = room.spawn(&["chat"]).feed("/models sonnet\n").wait().ok().stdout;
    assert!(chat.contains(routed) && !chat.contains("opus"), "{chat}");
    let served = room.serve(&[]).get("/v1/models").is(200);
    assert_eq!(served["data"].as_array().unwrap().len(), models.as_object().unwrap().len());
}

#[test]
fn a_harness_that_is_logged_out_or_broken_has_no_model_to_offer() {
    let room = Room::new().with_probe();
    for (diagnosis, is_offered) in [
        (json!({"loggedIn": true}), true),
        (json!({"loggedIn": false}), false),
        (json!({"problem": "too old"}), false),
    ] {
        room.configure(json!({
            "plugins": {"entries": {"probe": {"enabled": true, "config": {"diagnosis": diagnosis}}}},
            "agents": {"defaults": {"model": "probe/any"}},
        }));
        assert_eq!(listed(&room, &[]).get("probe/any").is_some(), is_offered, "{diagnosis}");
    }
}

#[test]
fn the_key_of_every_ready_provider_is_masked() {
    let mut room = Room::scripted();
    let names = "OPENROUTER GEMINI GOOGLE DEEPSEEK MISTRAL GROQ XAI AZURE_OPENAI".split(' ');
    let keys: Vec<_> =
        names.map(|name| (format!("{name}_API_KEY"), format!("{name}-{KEY}"))).collect();
    keys.iter().for_each(|(name, key)| room.set_env(name, key));
    room.set_env("OLLAMA_HOST", &format!("me:{KEY}@{}", no_server().replace("http://", "")));
    let reply = room.play(json!([{"text": format!("{keys:?} {KEY}")}]), &[]).text();
    assert!(reply.contains("XAI_API_KEY") && !reply.contains(KEY) && !room.stores(KEY), "{reply}");
}

#[test]
fn each_request_is_priced_with_its_own_model_and_the_stored_cost_never_changes() {
    let room = Room::scripted();
    let usage = json!({"event": {"type": "usage", "inputTokens": 100_000, "outputTokens": 0}});
    let configure = |first: Value, second: Value| {
        let steps =
            json!({"first": [usage, {"error": "overloaded"}], "second": [usage, {"text": "ok"}]});
        let priced = json!([{"id": "first", "cost": first}, {"id": "second", "cost": second}]);
        room.configure(json!({
            "plugins": {"entries": {"script": {"config": {"models": steps}}}},
            "models": {"providers": {"script": {"models": priced}}},
            "agents": {"defaults": {"model": {"primary": "script/first", "fallbacks": ["second"]}}},
        }));
    };
    let cost = |ran: Ran| ran.ok().json().get("cost").unwrap().clone();
    let run = || cost(room.tackroom(&["run", "hi", "--session", "s", "--json"]));
    let price = |input| json!({"input": input, "output": 9});
    configure(price(1), price(2));
    assert_eq!(run(), 0.3);
    configure(json!({}), price(5));
    assert_eq!(run(), Value::Null);
    assert_eq!(cost(room.prompt("script", "no usage")), Value::Null);

    let stored = room.session("s");
    let costs: Value =
        stored["turns"].as_array().unwrap().iter().map(|it| it["cost"].clone()).collect();
    assert_eq!(costs, json!([0.3, null, null]));
    assert!(room.tackroom(&["sessions", "show", "s"]).ok().stdout.contains(": ok, $0.3000\n"));
    let run = stored["turns"][0]["run"].as_str().unwrap();
    assert_eq!(room.serve(&[]).result(&format!("/api/turns/{run}"))["cost"], 0.3);
}

#[test]
fn a_catalogue_model_behind_a_proxy_gets_its_output_limit_and_no_level_that_it_lacks() {
    let (room, server) = (Room::new(), ModelServer::answering(|_| Reply::text("ok")));
    room.configure(json!({"models": {"providers": {"anthropic": server.provider(Api::Messages)}}}));
    room.tackroom(&["run", "hi", "-m", "anthropic/claude-opus-4-6", "--thinking", "xhigh"]).ok();
    let body = &server.requests()[0].body;
    assert_eq!(
        (&body["max_tokens"], &body["output_config"]["effort"]),
        (&json!(128_000), &json!("high"))
    );
}

/// A local server that refuses every chat request, after it has noted it.
struct Local {
    server: LocalServer,
    last_chat: Arc<Mutex<Value>>,
}

impl Local {
    fn start(answer: impl Fn(&str, Value) -> Option<Value> + Send + Sync + 'static) -> Self {
        let last_chat = Arc::<Mutex<Value>>::default();
        let noted = Arc::clone(&last_chat);
        let server = LocalServer::start(move |path, body| {
            if path != "/v1/chat/completions" {
                return answer(path, body);
            }
            *noted.lock().unwrap() = body;
            None
        });
        Self { server, last_chat }
    }

    /// Asserts the window of a turn. The runtime lowers a large output limit to what that leaves.
    #[track_caller]
    fn assert_window(&self, room: &Room, model: &str, window: u64) -> Value {
        let run = ["run", "hi", "--json", "-m", model, "--thinking", "xhigh"];
        room.tackroom(&run).fails_with("model_error");
        let request = self.last_chat.lock().unwrap().take();
        let limit = request["max_tokens"].as_u64().unwrap();
        assert!((window.saturating_sub(3000)..window).contains(&limit), "{model}: {limit}");
        request
    }

    fn take_questions(&self) -> Vec<String> {
        self.server.take_paths().into_iter().filter(|path| !path.contains("/chat/")).collect()
    }
}

fn without_output_limit(ids: &[&str]) -> Value {
    ids.iter().map(|id| json!({"id": id, "maxTokens": 1_000_000})).collect()
}

#[test]
fn ollama_tells_its_models_and_the_window_that_each_really_gets() {
    let is_loaded = AtomicBool::new(false);
    let ollama = Local::start(move |path, body| {
        let names = ["plain:latest", "tuned:8b", "short:1b", "far:cloud", "embed:latest"];
        let shown = |trained: u64, more: Value| {
            let info = json!({"general.architecture": "x", "x.context_length": trained});
            server::with(json!({"model_info": info, "capabilities": ["completion"]}), more)
        };
        let tuned = json!({"parameters": "stop  \"x\"\nnum_ctx    16384"});
        Some(match (path, body["model"].as_str().unwrap_or_default()) {
            ("/api/tags", _) => json!({"models": names.map(|it| json!({"name": it, "model": it}))}),
            ("/api/show", "plain:latest") => {
                shown(131_072, json!({"capabilities": ["completion", "thinking"]}))
            }
            ("/api/show", "tuned:8b") => shown(131_072, tuned),
            ("/api/show", "short:1b") => shown(8192, tuned),
            ("/api/show", "far:cloud") => {
                shown(262_144, json!({"remote_host": "https://a.example"}))
            }
            ("/api/show", "embed:latest") => shown(512, json!({"capabilities": ["embedding"]})),
            ("/api/generate", _) => json!({"done": !is_loaded.swap(true, Ordering::Relaxed)}),
            ("/api/ps", _) if is_loaded.load(Ordering::Relaxed) => {
                json!({"models": [{"model": "plain:latest", "context_length": 32_768}]})
            }
            ("/api/ps", _) => json!({"models": []}),
            _ => return None,
        })
    });
    let mut room = Room::new();
    room.set_env("OLLAMA_HOST", &ollama.server.url.replace("http://", ""));
    assert_eq!(
        listed(&room, &[]),
        json!({"ollama/plain:latest": 4096, "ollama/tuned:8b": 16_384, "ollama/short:1b": 8192,
               "ollama/far:cloud": 262_144})
    );

    let models = without_output_limit(&["plain", "tuned:8b", "absent"]);
    room.configure(json!({
        "models": {"providers": {"ollama": {"models": models}}},
        "agents": {"defaults": {"model": "ollama/absent"}},
    }));
    assert_eq!(ollama.assert_window(&room, "ollama/plain", 32_768)["reasoning_effort"], "high");
    assert_eq!(
        ollama.assert_window(&room, "ollama/tuned:8b", 16_384)["reasoning_effort"],
        Value::Null
    );
    assert_eq!(listed(&room, &["plain"]), json!({"ollama/plain": 32_768}));
    assert_eq!(
        (listed(&room, &["absent"]), warnings(&room)),
        (json!({}), vec![json!("not_served")])
    );
}

#[test]
fn llama_cpp_vllm_and_lm_studio_tell_their_windows() {
    for (entry, path, document) in [
        (
            json!({"id": "m", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131_072}}),
            "/props",
            json!({"default_generation_settings": {"n_ctx": 12_000}}),
        ),
        (json!({"id": "m", "owned_by": "vllm", "max_model_len": 12_000}), "", Value::Null),
        (
            json!({"id": "m", "owned_by": "organization_owner"}),
            "/api/v0/models",
            json!({"data": [{"id": "m", "max_context_length": 131_072, "loaded_context_length": 12_000}]}),
        ),
    ] {
        let local = Local::start(move |asked, _| match asked {
            "/v1/models" => Some(json!({"data": [entry]})),
            _ => (asked == path).then(|| document.clone()),
        });
        let (room, url) = (Room::new(), format!("{}/v1", local.server.url));
        room.configure(json!({"models": {"providers": {"own": {"baseUrl": url}}}}));
        assert_eq!(listed(&room, &[]), json!({"own/m": 12_000}), "{path}");
        let own = json!({"baseUrl": url, "models": without_output_limit(&["m"])});
        room.configure(json!({"models": {"providers": {"own": own}}}));
        local.assert_window(&room, "own/m", 12_000);
    }
}

#[test]
fn a_server_is_asked_once_and_only_for_a_window_that_is_not_stated() {
    let (room, local) = (Room::new(), Local::start(|_, _| None));
    let models = json!([{"id": "stated", "contextWindow": 9000}]);
    room.configure(json!({"models": {"providers": {
        "own": {"baseUrl": format!("{}/v1", local.server.url), "models": models},
        "down": {"baseUrl": no_server(), "models": models},
    }}}));
    let server = room.serve(&[]);
    for (model, questions) in [("own/stated", &[][..]), ("own/m", &["/v1/models"]), ("own/m", &[])]
    {
        server.complete(server::completion(model, "hi"));
        assert!(local.last_chat.lock().unwrap().take().is_object());
        assert_eq!(local.take_questions(), questions, "{model}");
    }
    assert_eq!(listed(&room, &[]), json!({"own/stated": 9000}));
}

#[test]
fn a_gateway_is_not_asked_about_each_model_nor_for_each_client() {
    let models: Value = (0..300).map(|n| json!({"id": format!("m{n}")})).collect();
    let local =
        Local::start(move |path, _| (path == "/v1/models").then(|| json!({"data": models})));
    let room = Room::new();
    room.configure(json!({"models": {"providers": {"own": {"baseUrl": local.server.url}}}}));
    let server = room.serve(&[]);
    for _ in 0..3 {
        assert_eq!(server.get("/v1/models").is(200)["data"].as_array().unwrap().len(), 300);
    }
    assert_eq!(local.take_questions(), ["/v1/models", "/api/show"]);
}

#[test]
fn a_server_that_never_answers_has_no_model_to_offer() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut room = Room::new();
    room.set_env("OLLAMA_HOST", &silent.local_addr().unwrap().to_string());
    room.configure(json!({"agents": {"defaults": {"model": "ollama/m"}}}));
    assert_eq!(listed(&room, &[]), json!({}));
}
