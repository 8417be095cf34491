//! `tackroom tokens`, and what a running server makes of it.

use super::{column, question};
use crate::support::server::completion;
use crate::support::{Room, json, wait_until};

#[test]
fn a_token_works_from_its_creation_to_its_revocation_and_only_its_hash_is_stored() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let created = room.tackroom(&["tokens", "create", "Ann", "--role", "user"]).ok();
    let ann = server.client(created.stdout.trim_end().to_owned());
    assert_eq!(ann.say_in("s", "hello").text(), "hello");
    assert_eq!(ann.get("/api/me").is(200)["name"], "ann");
    assert!(!room.stores(&ann.token["tackroom_".len()..]));
    assert!(!room.tackroom(&["tokens", "list", "--json"]).ok().stdout.contains(&ann.token));
    room.tackroom(&["tokens", "create", "ann", "--role", "admin", "--json"])
        .fails_with("token_exists");

    let mut kept_open = ann.connect();
    kept_open.call("GET /api/me", &[], "").is(200);
    room.tackroom(&["tokens", "revoke", "ANN"]).ok();
    assert!(kept_open.call("GET /api/me", &[], "").fails(401, "unauthorized").contains("revoked"));
    assert!(room.tackroom(&["tokens", "list"]).ok().stdout.contains("revoked"));
    room.tackroom(&["tokens", "revoke", "bob", "--json"]).fails_with("token_not_found");

    let renewed = server.client(room.token("ann", "user", &[]));
    assert_eq!(column(&renewed.get("/api/sessions").is(200)["sessions"], "key"), ["s"]);
    ann.get("/api/me").fails(401, "unauthorized");
    assert_eq!(server.get("/api/me").is(200)["role"], "admin");
}

#[test]
fn revoking_a_token_ends_its_streams_and_stops_its_running_and_waiting_turns() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let ann = server.client(room.token("ann", "user", &[]));
    let turns = [json!([question()]), json!("next")].map(|prompt| ann.start("script", "s", prompt));
    ann.follow(&turns[0]).until("question");
    let mut watching = server.client(room.token("boss", "admin", &[])).follow(&turns[0]);
    room.tackroom(&["tokens", "revoke", "boss"]).ok();
    assert_eq!(watching.events().last().unwrap()["type"], "question");
    room.tackroom(&["tokens", "revoke", "ann"]).ok();
    for turn in turns {
        assert_eq!(server.result(&turn)["error"]["code"], "unauthorized");
    }
}

#[test]
fn a_rotation_keeps_the_limits_and_works_while_the_configuration_is_broken() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let old = server.client(room.token("ann", "user", &["--budget-tokens", "9"]));
    room.configure(json!({ "tools": { "aproval": "allow" } }));
    let rotated = room.tackroom(&["tokens", "rotate", "ann"]).ok();
    assert!(rotated.stderr.contains("aproval"), "{}", rotated.stderr);
    old.get("/api/me").is(401);
    let new = server.client(rotated.stdout.trim_end().to_owned());
    assert_eq!(new.get("/api/me").is(200)["budgetTokens"], 9);
    room.tackroom(&["backup", "new/folder/"]).ok();
    assert_eq!(std::fs::read_dir(room.workspace.join("new/folder")).unwrap().count(), 1);
}

#[test]
fn a_token_expires_and_an_update_brings_it_back() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let ann = server.client(room.token("ann", "user", &["--expires", "30d"]));
    ann.get("/api/me").is(200);
    room.tackroom(&["tokens", "update", "ann", "--expires", "1s"]).ok();
    wait_until("the expiry", || ann.get("/api/me").status == 401);
    assert!(ann.get("/api/me").fails(401, "unauthorized").contains("expired"));
    room.tackroom(&["tokens", "update", "ann", "--expires", "unlimited"]).ok();
    assert_eq!(ann.get("/api/me").is(200)["expires"], json!(null));
}

#[test]
fn a_token_keeps_to_its_agents_and_models_on_every_way_to_a_model() {
    let room = Room::scripted();
    let chain =
        json!({ "primary": "script/small-busy", "fallbacks": ["script/large", "script/small"] });
    room.configure(json!({
        "plugins": { "entries": { "script": { "config": {
            "models": { "small-busy": [{ "error": "overloaded" }] }
        } } } },
        "agents": { "list": [
            { "id": "main", "model": chain },
            { "id": "ops", "model": "script/small" },
            { "id": "big", "model": "script/large" },
        ] },
    }));
    let server = room.serve(&[]);
    let limits = ["--agent", "MAIN,big", "--model", "Script/small*"];
    let ann = server.client(room.token("ann", "user", &limits));

    let reply = ann.complete(completion("tackroom/main", "hi")).is(200);
    assert_eq!(
        column(&reply["tackroom"]["attempts"], "model"),
        ["script/small-busy", "script/small"]
    );
    for model in ["tackroom/ops", "tackroom/big", "script/large"] {
        ann.complete(completion(model, "hi")).fails(403, "forbidden");
        ann.get(&format!("/v1/models/{model}")).fails(403, "forbidden");
    }
    assert_eq!(
        column(&ann.get("/v1/models").is(200)["data"], "id"),
        ["tackroom/main", "script/small", "script/small-busy"]
    );

    // The session remembers an agent that the token may not use.
    let as_ops = json!({ "agent": "ops", "session": "token:ann:s", "message": "hi" });
    server.result(&server.start_with(as_ops));
    ann.post("/api/turns", json!({ "session": "s", "message": "hi" })).fails(403, "forbidden");
    ann.say_in("s", "hi").fails(403, "forbidden");
}

#[test]
fn a_token_that_could_never_work_or_would_take_over_a_session_is_refused() {
    let room = Room::scripted();
    room.play(json!([{ "text": "private" }]), &["--session", "token:old:s"]).ok();
    for (arguments, code) in [
        (&["a:b"][..], "invalid_request"),
        (&["(local)"], "invalid_request"),
        (&["old"], "invalid_request"),
        (&["a", "--agent", "nobody"], "unknown_agent"),
        (&["a", "--model", "gpt-5"], "invalid_request"),
        (&["a", "--model", "*/gpt-5"], "invalid_request"),
        (&["a", "--model", "tackroom/main"], "invalid_request"),
        (&["a", "--budget", "NaN"], "invalid_request"),
        (&["a", "--max-turns", "0"], "invalid_request"),
        (&["a", "--expires", "2001-01-01"], "invalid_request"),
    ] {
        let create = ["tokens", "create", "--role", "user", "--json"];
        room.tackroom(&[&create, arguments].concat()).fails_with(code);
    }
    assert_eq!(room.tackroom(&["tokens", "list", "--json"]).ok().json(), json!([]));
}
