//! Usage, budgets and the limit on concurrent turns.

use super::{column, question, write};
use crate::builtin::Rig;
use crate::support::model::{Api, Gate, Reply};
use crate::support::server::completion;
use crate::support::{Room, Value, json, wait_until};

/// On `script/priced`, this costs a dollar.
fn spend() -> Value {
    json!({ "event": { "type": "usage", "inputTokens": 600, "outputTokens": 100 } })
}

fn priced_room() -> Room {
    let room = Room::scripted();
    let models = json!([{ "id": "priced", "cost": { "input": 1000, "output": 4000 } }]);
    room.configure(json!({
        "models": { "providers": { "script": { "models": models } } },
        "agents": { "list": [{ "id": "main" }, { "id": "ops", "model": "script/priced" }] },
        "tools": { "approval": "allow" },
    }));
    room
}

#[test]
fn usage_is_reported_by_token_agent_and_model_after_the_sessions_have_expired() {
    let room = priced_room();
    let server = room.serve(&["--expire-after", "1"]);
    let [ann, bob] = ["ann", "bob"].map(|name| server.client(room.token(name, "user", &[])));
    let steps = json!([spend(), { "text": "done" }]);
    for (client, model) in [(&ann, "tackroom/ops"), (&ann, "script/priced"), (&bob, "script/any")] {
        client.complete(completion(model, &steps)).is(200);
    }
    wait_until("the expiry", || server.get("/api/sessions").is(200)["sessions"] == json!([]));
    room.play(steps, &[]).ok();

    let usage = |options: &[&str]| {
        let report = room.tackroom(&[&["usage", "--json"], options].concat()).ok().json();
        let line = |row: &Value| {
            ["name", "turns", "inputTokens", "cost", "unpricedTokens"]
                .map(|it| row[it].to_string())
                .join(" ")
        };
        Vec::from_iter(report["rows"].as_array().unwrap().iter().map(line))
    };
    assert_eq!(
        usage(&["--by", "token"]),
        [r#""(local)" 1 600 0.0 700"#, r#""ann" 2 1200 2.0 0"#, r#""bob" 1 600 0.0 700"#]
    );
    assert_eq!(usage(&["--by", "agent"]), [r#""main" 3 1800 1.0 1400"#, r#""ops" 1 600 1.0 0"#]);
    assert_eq!(
        usage(&["--by", "model", "--token", "Ann", "--since", "2d"]),
        [r#""script/priced" 2 1200 2.0 0"#]
    );
    assert_eq!(usage(&["--until", "2001-01-01"]), [""; 0]);
    let table = room.tackroom(&["usage"]).ok().stdout;
    assert!(table.contains("$2.0000 *") && table.contains("leaves out 1400 tokens"), "{table}");

    assert_eq!(column(&bob.get("/api/usage").is(200)["rows"], "name"), ["bob"]);
    bob.get("/api/usage?token=ann").fails(403, "forbidden");
    assert_eq!(server.get("/api/usage?by=day").is(200)["total"]["cost"], 2.0);
    server.counts(r#"tackroom_tokens_total{token="ann",kind="output"} 200"#);
    server.counts(r#"tackroom_cost_dollars_total{token="ann"} 2.0"#);
}

#[test]
fn a_spent_budget_refuses_turns_until_it_is_raised_and_a_delete_does_not_refill_it() {
    for (option, low, high) in [("--budget", "1.5", "5"), ("--budget-tokens", "1000", "5000")] {
        let room = priced_room();
        let server = room.serve(&[]);
        let ann =
            server.client(room.token("ann", "user", &[option, low, "--budget-period", "total"]));
        let request = completion("script/priced", json!([spend(), { "text": "done" }]));
        for _ in 0..2 {
            let reply = ann.complete(request.clone());
            assert_eq!(reply.text(), "done");
            ann.delete(&format!("/api/sessions/{}", reply.header("x-tackroom-session").unwrap()))
                .is(204);
        }
        let refused = ann.complete(request.clone());
        refused.fails(429, "budget_exceeded");
        assert_eq!(refused.header("x-should-retry"), Some("false"));
        ann.post("/api/turns", json!({ "agent": "ops", "message": "hi" }))
            .fails(429, "budget_exceeded");
        assert_eq!(ann.get("/api/me").is(200)["spent"], json!({ "cost": 2.0, "tokens": 1400 }));
        server.complete(request.clone()).is(200);

        room.tackroom(&["tokens", "update", "ann", option, high]).ok();
        ann.complete(request).is(200);
    }
}

#[test]
fn a_turn_that_passes_the_budget_ends_at_its_next_tool_call_and_those_behind_it_never_run() {
    let room = priced_room();
    let server = room.serve(&[]);
    let ann =
        server.client(room.token("ann", "user", &["--budget", "1.5", "--budget-period", "total"]));
    let start = |steps: Value| {
        ann.start_with(json!({ "agent": "ops", "session": "s", "message": steps.to_string() }))
    };
    let first =
        start(json!([question(), spend(), write("within", "x"), spend(), write("past", "x")]));
    let second = start(json!([write("behind", "x")]));
    ann.follow(&first).until("question");
    ann.post(&format!("{first}/requests/1"), json!({ "text": "yes" })).is(204);
    for turn in [first, second] {
        assert_eq!(ann.result(&turn)["error"]["code"], "budget_exceeded");
    }
    assert_eq!(
        ["within", "past", "behind"].map(|name| room.read(name).is_some()),
        [true, false, false]
    );
}

#[test]
fn neither_steering_nor_a_fallback_leads_to_a_request_past_the_budget() {
    let gate = Gate::default();
    let rig =
        Rig::new(Api::Chat, [Reply::text("One.").and_hidden_thinking(&gate), Reply::text("Two.")]);
    let server = rig.room.serve(&[]);
    let ann = server.client(rig.room.token("ann", "user", &["--budget-tokens", "1"]));
    let turn = ann.start_with(json!({ "message": "hi" }));
    wait_until("the request", || rig.server.requests().len() == 1);
    ann.post(&format!("{turn}/steer"), json!({ "text": "more" })).is(204);
    gate.release();
    assert_eq!(ann.result(&turn)["error"]["code"], "budget_exceeded");
    assert_eq!(rig.server.requests().len(), 1);

    let room = Room::scripted();
    let models = json!({ "busy": [spend(), { "error": "overloaded" }] });
    room.configure(json!({
        "plugins": { "entries": { "script": { "config": { "models": models } } } },
        "agents": { "defaults": { "model": { "primary": "script/busy", "fallbacks": ["script/any"] } } },
    }));
    let server = room.serve(&[]);
    let ann = server.client(room.token("ann", "user", &["--budget-tokens", "1"]));
    ann.complete(completion("tackroom/main", "hi")).fails(429, "budget_exceeded");
}

#[test]
fn a_budget_in_dollars_alone_refuses_a_model_whose_price_is_unknown() {
    let room = priced_room();
    let server = room.serve(&[]);
    let ann = server.client(room.token("ann", "user", &["--budget", "5"]));
    assert!(ann.say("script", "hi").fails(403, "forbidden").contains("price of script/any"));
    room.tackroom(&["tokens", "update", "ann", "--budget-tokens", "1000"]).ok();
    ann.say("script", "hi").is(200);
}

#[test]
fn the_limit_on_concurrent_turns_counts_waiting_ones_and_frees_a_place_at_each_end() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let [ann, bob] =
        ["ann", "bob"].map(|name| server.client(room.token(name, "user", &["--max-turns", "2"])));
    let turns = [(); 2].map(|()| ann.start("script", "s", json!([question()])));
    let refused = ann.say("script", "hi");
    refused.fails(429, "concurrency_limit");
    assert_eq!(refused.header("retry-after"), Some("1"));
    bob.say("script", "hi").is(200);

    ann.post(&format!("{}/cancel", turns[1]), json!({})).is(204);
    ann.result(&turns[1]);
    for _ in 0..3 {
        ann.say("nowhere", "hi").fails(404, "unknown_provider");
        ann.say("script", "hi").is(200);
    }
}
