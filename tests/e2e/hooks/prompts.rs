//! `before_prompt` hooks, and notices.

use super::*;

fn context(when: &str, text: &str) -> Value {
    rule(when, json!({ "context": text }))
}

fn with_context(text: &str, prompt: &str) -> String {
    format!("[Context from the plugin \"hooks\"]\n{text}\n[End of context]\n\n{prompt}")
}

#[test]
fn context_reaches_the_model_is_recorded_and_leaves_the_cached_prefix_alone() {
    for api in Api::ALL {
        let rules =
            json!({ "prompt": [context("first", "It rains."), context("second", "It snows.")] });
        let rig = with_model(api, rules, ["One.", "Two.", "Three."].map(Reply::text));
        for prompt in ["first", "second", "third"] {
            rig.say(prompt).ok();
        }
        let said = rig.last().conversation().into_iter().filter(|line| line.starts_with("user: "));
        let expected = [
            with_context("It rains.", "first"),
            with_context("It snows.", "second"),
            "third".into(),
        ];
        assert_eq!(Vec::from_iter(said), expected.map(|text| format!("user: {text}")));
        for pair in rig.server.requests().windows(2) {
            assert_eq!(pair[1].departure_from(&pair[0]), None);
        }

        let prompt = &rig.room.session("s")["messages"][0];
        assert_eq!(prompt["text"], "first");
        assert_eq!(prompt["context"], json!([{ "plugin": "hooks", "text": "It rains." }]));
        let shown = rig.room.tackroom(&["sessions", "show", "s"]).stdout;
        assert!(shown.contains("[context from hooks] It rains."), "{shown}");
    }
}

#[test]
fn a_refused_prompt_is_recorded_and_no_model_ever_reads_it() {
    let rules = json!({ "prompt": [rule("salary", json!({ "deny": "no payroll data" }))] });
    let rig = with_model(Api::Messages, rules, []);
    let refusal = rig.say("my salary is 3").fails_with("prompt_refused");
    assert_eq!(refusal, "the plugin \"hooks\" refused the turn: no payroll data");
    assert_eq!(rig.goes_on(), ["user: next"]);
    let session = rig.room.session("s");
    assert_eq!(session["turns"][0]["error"]["code"], "prompt_refused");
    assert_eq!(session["messages"][0]["partial"], true);
    assert_eq!(noted(&rig.room, "end")[0]["end"], "failed");
    assert_eq!(noted(&rig.room, "end")[0]["messages"], 0);
}

#[test]
fn a_hook_sees_the_history_that_a_client_brings_and_a_refusal_keeps_that_from_models_too() {
    let rules = json!({ "prompt": [rule("salary", json!({ "deny": "no payroll data" }))] });
    let rig = with_model(Api::Chat, rules, [Reply::text("Hello.")]);
    let server = rig.room.serve(&[]);
    let ask = |earlier| {
        let messages = [earlier, "why not?"].map(|text| json!({ "role": "user", "content": text }));
        let body = json!({ "model": "acme/m", "messages": messages }).to_string();
        let headers = ["x-tackroom-session: s"];
        server.connect().call(server::COMPLETIONS, &headers, &body)
    };
    assert!(ask("my salary is 3").fails(403, "prompt_refused").contains("no payroll data"));
    ask("my name is Kim").is(200);
    assert!(rig.last().mentions("Kim") && !rig.last().mentions("salary"));
}

#[test]
fn neither_context_nor_a_refusal_costs_a_native_thread() {
    let rules =
        json!([rule("no", json!({ "deny": "" })), context("one", "A"), context("two", "B")]);
    let room = scripted(json!({ "prompt": rules }));
    assert_eq!(room.prompt("asking", "one").text(), with_context("A", "one"));
    room.prompt("asking", "no").fails_with("prompt_refused");
    assert_eq!(room.prompt("asking", "two").text(), with_context("B", "two"));
    let last = noted(&room, "attempt").pop().unwrap();
    assert_eq!((&last["bound"], &last["unseen"]), (&json!(true), &json!(false)));
    assert_eq!(noted(&room, "reset"), [] as [Value; 0]);
}

#[test]
fn a_hook_runs_once_for_a_turn_and_its_context_reaches_the_fallback() {
    let room = Room::scripted();
    let mut plugins = hooks_in(&room, json!({ "prompt": [context("", "A")] }));
    plugins["entries"]["script"] =
        json!({ "config": { "models": { "busy": [{ "error": "overloaded" }] } } });
    let model = json!({ "primary": "script/busy", "fallbacks": ["script/any"] });
    room.configure(json!({ "plugins": plugins, "agents": { "defaults": { "model": model } } }));
    let result = room.tackroom(&["run", "hi", "--json", "--session", "s"]).ok().json();
    assert_eq!(result["text"], with_context("A", "hi"));
    let event = json!({
        "session": "s", "run": result["run"], "agent": "main", "model": "script/busy",
        "harness": "script", "workspace": room.workspace, "imageCount": 0, "instructions": "",
        "history": [],
    });
    assert_eq!(noted(&room, "prompt"), [json!({ "prompt": "hi", "event": event })]);
}

#[test]
fn a_hook_that_fails_hangs_or_adds_too_much_fails_the_turn() {
    let faults = ["fail", "panic", "hang", "block"];
    let mut rules = Vec::from(faults.map(|fault| rule(fault, fault)));
    rules.push(context("flood", &"x".repeat((1 << 20) + 1)));
    let mut room = scripted(json!({ "prompt": rules }));
    room.set_env("TACKROOM_TIME_LIMITS", "prompt_hook=1");
    let start = |prompt| room.spawn(&["run", prompt, "-m", "asking/any", "--json", "--no-stdin"]);
    for running in Vec::from_iter(faults.into_iter().chain(["flood"]).map(start)) {
        assert!(running.wait().fails_with("hook_failure").contains("plugins disable hooks"));
    }
    assert_eq!(noted(&room, "attempt"), [] as [Value; 0]);
}

#[test]
fn keys_are_masked_in_what_a_hook_sees_and_adds() {
    const KEY: &str = "made-up-key-0815-4711";
    let rules = json!({ "prompt": [rule("", json!({ "notice": KEY })), context("", KEY)] });
    let rig = with_model(Api::Chat, rules, [Reply::text("Done.")]).with("apiKey", json!(KEY));
    let ran = rig.say(&format!("is {KEY} mine?")).ok();
    assert!(!rig.room.read("journal").unwrap().contains(KEY));
    assert!(!rig.room.stores(KEY) && !ran.stdout.contains(KEY) && !ran.stderr.contains(KEY));
}

#[test]
fn a_notice_is_shown_in_full_and_stored_whoever_gives_it() {
    let address = format!("Sign in at\nhttps://login.example/{}", "x".repeat(300));
    let notice = |text| json!([rule("", json!({ "notice": text }))]);
    let room = scripted(
        json!({ "prompt": notice("from the hook"), "guards": [notice("from the guard\x1b[2J")] }),
    );
    let prompt = json!({ "notice": address, "shell": {} }).to_string();
    let run = ["-m", "asking/any", "--session", "s"];
    let ran = room.tackroom(&[&["run", &prompt][..], &run].concat()).ok();
    let chat = room.spawn(&[&["chat"][..], &run].concat()).feed(prompt + "\n").wait().ok();
    let shown = address.replace('\n', "\n    ");
    let shown = format!("notice: from the hook\nnotice: {shown}\nnotice: from the guard␛[2J\n");
    assert_eq!(ran.stderr, shown);
    assert!(chat.stderr.replace("[shell {}]\n", "").contains(&shown), "{chat:?}");
    assert_eq!(ran.stdout.trim_end(), "ran {}");
    let stored = json!(["from the hook", address, "from the guard\x1b[2J"]);
    assert_eq!(room.session("s")["turns"][1]["notices"], stored);
}

#[test]
fn a_turn_is_replayed_with_the_events_that_came_before_its_prompt() {
    let room = scripted(json!({ "prompt": [rule("", json!({ "notice": "Hello" }))] }));
    let live =
        room.start(json!([{ "text": "Hi" }]), &["--events", "--session", "s"]).wait().ok().lines();
    let run = live.last().unwrap()["run"].as_str().unwrap();
    let replayed = room.serve(&[]).follow(&format!("/api/turns/{run}")).events();
    let kinds = |events: &[Value]| Value::from_iter(events.iter().map(|it| it["type"].clone()));
    assert_eq!(kinds(&live), json!(["notice", "start", "attempt", "text", "result"]));
    assert_eq!(kinds(&replayed), kinds(&live));
}
