//! The built-in runtime on each model API: what it sends, and what it makes of the answers.

mod context;
mod dialects;
mod faults;
pub mod images;
mod repairs;
mod replay;

use tackroom::api::Media;
use tackroom::{Host, SessionKey, TurnRequest};

use crate::support::model::{Api, ModelServer, Reply, Request};
use crate::support::{Ran, Room, Value, json};

/// A room whose default model, `acme/m`, is the scripted server.
pub struct Rig {
    pub api: Api,
    pub room: Room,
    pub server: ModelServer,
    config: Value,
}

impl Rig {
    pub fn new(api: Api, script: impl IntoIterator<Item = Reply>) -> Self {
        Self::on(api, ModelServer::start(script))
    }

    pub fn on(api: Api, server: ModelServer) -> Self {
        Self::serving("acme/m", api, server)
    }

    /// A room with another provider and default model.
    pub fn serving(model: &str, api: Api, server: ModelServer) -> Self {
        let provider = model.split('/').next().unwrap();
        let config = json!({
            "models": {"providers": {provider: server.provider(api)}},
            "agents": {"defaults": {"model": model, "instructions": "Be brief."}},
        });
        let room = Room::new();
        room.configure(config.clone());
        room.write("a.txt", "alpha");
        room.write("b.txt", "beta");
        Self { api, room, server, config }
    }

    /// Sets a key of the provider.
    pub fn with(mut self, key: &str, value: Value) -> Self {
        let mut providers =
            self.config["models"]["providers"].as_object_mut().unwrap().values_mut();
        providers.next().unwrap()[key] = value;
        self.room.configure(self.config.clone());
        self
    }

    /// Sets a key at the top of the configuration.
    pub fn with_section(mut self, key: &str, value: Value) -> Self {
        self.config[key] = value;
        self.room.configure(self.config.clone());
        self
    }

    /// Runs a turn in the session `s`.
    pub fn say(&self, prompt: &str) -> Ran {
        self.say_with(prompt, &[])
    }

    pub fn say_with(&self, prompt: &str, options: &[&str]) -> Ran {
        let run = ["run", prompt, "--json", "--yes", "--session", "s"];
        self.room.tackroom(&[&run, options].concat())
    }

    pub fn last(&self) -> Request {
        self.server.requests().pop().unwrap()
    }

    /// Runs one more turn, and returns the valid conversation that it sent.
    #[track_caller]
    pub fn goes_on(&self) -> Vec<String> {
        self.server.add([Reply::text("Still here.")]);
        assert_eq!(self.say("next").text(), "Still here.", "{:?}", self.api);
        self.last().conversation()
    }

    /// Runs a turn that `reply` answers, and returns its notes on repairs with the number of
    /// requests that were refused in it.
    #[track_caller]
    pub fn repaired(&self, reply: Reply, options: &[&str]) -> (String, usize) {
        let before = self.server.refusals().len();
        self.server.add([reply]);
        let result = self.say_with("go on", options).ok().json();
        let notes = result["repairs"].as_array().into_iter().flatten().flat_map(Value::as_str);
        (Vec::from_iter(notes).join("\n"), self.server.refusals().len() - before)
    }

    /// Runs one more turn, which must need no repair and begin with the last request.
    #[track_caller]
    pub fn has_settled(&self, options: &[&str]) {
        let earlier = self.last();
        assert_eq!(self.repaired(Reply::text("Still here."), options), (String::new(), 0));
        assert_eq!(self.last().departure_from(&earlier), None);
    }

    /// The room as a library, with a request in the session `s`.
    pub fn embedded(&self, prompt: &str) -> (Host, TurnRequest) {
        let mut request = TurnRequest::new(prompt).session(SessionKey::parse("s").unwrap());
        request.workspace = Some(self.room.workspace.clone());
        (Host::builder().home(&self.room.home).build().unwrap(), request)
    }
}

pub fn read(path: &str) -> Reply {
    Reply::call("read", json!({"path": path}))
}

fn results(conversation: &[String]) -> Vec<&str> {
    conversation.iter().filter_map(|line| line.strip_prefix("result: ")).collect()
}

#[test]
fn a_turn_carries_the_key_the_instructions_the_tools_and_the_history() {
    for (api, path) in Api::ALL.into_iter().zip(["chat/completions", "responses", "messages"]) {
        let rig = Rig::new(api, [Reply::pieces(["Hel", "lo ☃"])]);
        let rig = rig.with("headers", json!({"X-Team": "made-up-team"}));
        let result = rig.say("hi").ok().json();
        assert_eq!([&result["text"], &result["harness"]], ["Hello ☃", "builtin"]);

        let request = rig.last();
        assert_eq!(request.path, format!("/v1/{path}"));
        let key = if api == Api::Messages { "x-api-key" } else { "authorization" };
        assert!(request.headers[key].ends_with("made-up-model-key"));
        assert_eq!(request.headers["x-team"], "made-up-team");
        for text in ["Be brief.", rig.room.workspace.to_str().unwrap(), r#""name":"read""#] {
            assert!(request.mentions(text), "{text} in {}", request.body);
        }
        assert_eq!(rig.goes_on(), ["user: hi", "assistant: Hello ☃", "user: next"]);
    }
}

#[test]
fn an_anthropic_address_needs_no_v1_and_a_local_one_no_proxy() {
    let (rig, proxy) = (Rig::new(Api::Messages, [Reply::text("ok")]), ModelServer::start([]));
    let url = rig.server.url();
    let mut rig = rig.with("baseUrl", json!(url));
    rig.room.set_env("http_proxy", &proxy.url());
    assert_eq!(rig.say("hi").text(), "ok");
    assert_eq!(rig.last().path, "/v1/messages");
    assert!(proxy.requests().is_empty());
}

#[test]
fn parallel_calls_each_get_their_result_and_rounds_become_paragraphs() {
    for api in Api::ALL {
        let calls = Reply::text("Looking.")
            .and_call("read", json!({"path": "a.txt"}))
            .and_call("read", json!({"path": "b.txt"}));
        let rig = Rig::new(api, [calls, Reply::text("Both read.")]);
        assert_eq!(rig.say("go").text(), "Looking.\n\nBoth read.");
        let sent = rig.last().conversation();
        let asked = [r#"call: read {"path":"a.txt"}"#, r#"call: read {"path":"b.txt"}"#];
        assert_eq!(
            sent[1..],
            [&["assistant: Looking."], &asked[..], &["result: alpha", "result: beta"]].concat()
        );
        assert_eq!(rig.goes_on()[..sent.len()], sent, "the history is what was sent");
    }
}

#[test]
fn calls_without_an_index_stay_apart_and_run_though_the_reply_says_stop() {
    let fragment = |id: &str, name: &str, arguments: &str| {
        let call = json!({"id": id, "function": {"name": name, "arguments": arguments}});
        json!({"choices": [{"delta": {"tool_calls": [call]}}]})
    };
    let stream = Reply::events([
        fragment("one", "read", r#"{"path":"#),
        json!({"choices": []}),
        fragment("", "", r#""a.txt"}"#),
        fragment("two", "read", ""),
        fragment("", "", r#"{"path":"b.txt"}"#),
        json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}),
    ]);
    let rig = Rig::new(Api::Chat, [stream, Reply::text("done")]);
    assert_eq!(rig.say("go").text(), "done");
    assert_eq!(results(&rig.last().conversation()), ["alpha", "beta"]);
}

#[test]
fn empty_repeated_and_restarting_ids_become_unique() {
    for (api, id) in Api::ALL.into_iter().flat_map(|api| [(api, ""), (api, "call_0")]) {
        let calls =
            read("a.txt").with_id(id).and_call("read", json!({"path": "b.txt"})).with_id(id);
        let rig = Rig::new(api, [calls.clone(), Reply::text("1"), calls, Reply::text("2")]);
        assert_eq!([rig.say("go").text(), rig.say("again").text()], ["1", "2"]);
        assert_eq!(results(&rig.last().conversation()), ["alpha", "beta", "alpha", "beta"]);
    }
}

#[test]
fn usage_adds_up_and_is_unknown_when_none_comes() {
    for api in Api::ALL {
        let script = [
            read("a.txt").usage(100, 0, 1),
            read("b.txt").usage(200, 90, 2),
            Reply::text("done").usage(300, 190, 4),
            Reply::text("quiet").without_usage(),
        ];
        let rig = Rig::new(api, script);
        let total = json!({"inputTokens": 600, "cachedInputTokens": 280, "outputTokens": 7});
        assert_eq!(rig.say("go").ok().json()["usage"], total, "{api:?}");
        assert_eq!(rig.say("again").ok().json()["usage"], Value::Null, "{api:?}");
    }
}

#[test]
fn reasoning_goes_back_to_its_own_model_and_to_no_other() {
    for api in Api::ALL {
        let rig =
            Rig::new(api, [read("a.txt").reasoning("Pon").reasoning("der"), Reply::text("ok")]);
        assert_eq!(rig.say("go").text(), "ok");
        let carried = || {
            let request = rig.last();
            [request.mentions("Ponder"), request.mentions(Reply::SIGNATURE)]
        };
        assert_eq!(carried(), [true, api != Api::Chat]);
        rig.goes_on();
        assert_eq!(carried(), [true, api != Api::Chat], "in a new process");
        rig.server.add([Reply::text("other")]);
        rig.say_with("switch", &["--model", "acme/other"]).ok();
        assert_eq!(carried(), [false, false]);
    }
}

#[test]
fn a_split_think_block_stays_out_of_the_reply_and_a_quoted_tag_stays_in() {
    for api in Api::ALL {
        let split = Reply::pieces(["<th", "ink>secret</thi", "nk>", "Answer"]);
        let rig = Rig::new(api, [split, Reply::pieces(["Use `<think>", "` like so"])]);
        assert_eq!([rig.say("1").text(), rig.say("2").text()], ["Answer", "Use `<think>` like so"]);
    }
}

#[test]
fn images_of_prompts_and_tools_reach_a_model_that_takes_them() {
    let png = b"\x89PNG\r\n\x1a\nmade up";
    let image = format!("image: {}", Media::new("image/png", *png).to_base64());
    for (api, input) in Api::ALL.into_iter().flat_map(|api| [(api, "image"), (api, "text")]) {
        let rig = Rig::new(api, [read("p.png"), Reply::text("seen")]);
        let rig = rig.with("models", json!([{"id": "m", "input": [input]}]));
        rig.room.write("p.png", png);
        assert_eq!(rig.say_with("look", &["--image", "p.png"]).text(), "seen");
        for sent in [rig.last().conversation(), rig.goes_on()] {
            let shown = sent.iter().filter(|line| **line == image).count();
            let noted = sent.iter().filter(|line| line.contains("image was left out")).count();
            assert_eq!([shown, noted], if input == "image" { [2, 0] } else { [0, 2] }, "{sent:?}");
        }
    }
}

#[test]
fn thinking_levels_and_output_limits_take_the_form_of_each_api() {
    let budget = json!({"type": "enabled", "budget_tokens": 15_000});
    for (api, model, expected) in [
        (Api::Chat, "m", json!({"reasoning_effort": "high", "max_tokens": 20_000})),
        (Api::Responses, "m", json!({"reasoning": {"effort": "high", "summary": "auto"}})),
        (Api::Responses, "m", json!({"max_output_tokens": 20_000, "store": false})),
        (
            Api::Messages,
            "claude-haiku-4-5-20251001",
            json!({"thinking": budget, "max_tokens": 20_000}),
        ),
        (Api::Messages, "claude-opus-4-6", json!({"output_config": {"effort": "high"}})),
    ] {
        let rig = Rig::new(api, [Reply::text("cut sh").out_of_tokens()]);
        let rig = rig.with("models", json!([{"id": model, "maxTokens": 20_000}]));
        let ran = rig.say_with("go", &["--thinking", "high", "--model", &format!("acme/{model}")]);
        assert_eq!(ran.ok().json()["truncated"], true);
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&rig.last().body[field], value, "{field} of {model} on {api:?}");
        }
    }
}

#[test]
fn requests_are_marked_for_the_prompt_cache() {
    let rig = Rig::new(Api::Messages, [Reply::text("1")]);
    rig.say("hi").ok();
    rig.goes_on();
    let body = rig.last().body;
    for block in [&body["system"][0], &body["messages"][2]["content"][0]] {
        assert_eq!(block["cache_control"]["type"], "ephemeral");
    }
    assert_eq!(body.to_string().matches("cache_control").count(), 2);

    let rig = Rig::new(Api::Responses, [Reply::text("1")]);
    rig.say("hi").ok();
    let key = rig.last().body["prompt_cache_key"].as_str().unwrap().to_owned();
    rig.goes_on();
    assert_eq!(rig.last().body["prompt_cache_key"], key);
}

#[tokio::test]
async fn sampling_is_advice_that_a_model_may_refuse() {
    let script = [
        Reply::error(400, json!({"param": "temperature"})),
        Reply::error(400, json!({"message": "Unsupported parameter: 'max_tokens'"})),
        read("a.txt"),
        Reply::text("ok"),
    ];
    let rig = Rig::new(Api::Chat, script);
    let (host, mut request) = rig.embedded("go");
    request.sampling.temperature = Some(0.5);
    (request.sampling.seed, request.sampling.max_tokens) = (Some(7), Some(99));
    assert_eq!(host.run(request).await.text, "ok");
    let fields = ["temperature", "seed", "max_tokens", "max_completion_tokens"];
    let sent = |request: &Request| json!(fields.map(|field| &request.body[field]));
    assert_eq!(sent(&rig.server.requests()[0]), json!([0.5, 7, 99, null]));
    assert_eq!(sent(&rig.last()), json!([null, 7, null, 99]));
}

#[tokio::test(flavor = "multi_thread")]
async fn steering_joins_at_the_next_round_even_if_the_model_had_finished() {
    for api in Api::ALL {
        let (release, held) = std::sync::mpsc::channel();
        let held = parking_lot::Mutex::new(held);
        let rig = Rig::on(api, ModelServer::answering(move |_| held.lock().recv().unwrap()));
        let (host, request) = rig.embedded("go");
        let turn = host.start(request);
        rig.server.wait_for(1);
        turn.control().steer("in French").await.unwrap();
        ["Hello", "Bonjour"].into_iter().for_each(|text| release.send(Reply::text(text)).unwrap());
        assert_eq!(turn.result().await.text, "Hello\n\nBonjour");
        assert_eq!(rig.last().conversation(), ["user: go", "assistant: Hello", "user: in French"]);

        let steered = rig.last();
        let (host, request) = rig.embedded("cancel this");
        let turn = host.start(request);
        let cancelled = rig.server.wait_for(3).pop().unwrap();
        turn.control().cancel();
        turn.result().await;
        ["Late", "Next"].into_iter().for_each(|text| release.send(Reply::text(text)).unwrap());
        rig.say("next").ok();
        assert_eq!(cancelled.departure_from(&steered), None);
        assert_eq!(rig.last().departure_from(&cancelled), None);
    }
}
