//! New, load, resume, list, close and delete, with the folder and the model of a session.

use std::fs;

use super::{Editor, error_code, with_model};
use crate::support::model::Reply;
use crate::support::*;

/// Each update as its kind, with its text, its title or its status.
fn outline(updates: &[Value]) -> Vec<String> {
    let line = |update: &Value| {
        let parts = [&update["content"]["text"], &update["title"], &update["status"]];
        let said = parts.into_iter().find_map(Value::as_str).unwrap_or("(a file)");
        format!("{}: {said}", update["sessionUpdate"].as_str().unwrap())
    };
    updates.iter().filter(|it| it["sessionUpdate"] != "config_option_update").map(line).collect()
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn after_a_restart_load_replays_the_history_and_resume_replays_nothing() {
    let read = Reply::text("Reading.").and_call("read", json!({ "path": "a.txt" })).with_id("c1");
    let send = Reply::call("message", json!({ "text": "Here.", "media": ["a.txt"] })).with_id("c1");
    let (room, model) =
        with_model([read, Reply::text("It says hi."), send, Reply::text("NO_REPLY")]);
    room.write("a.txt", "hi");
    let mut editor = Editor::start(&room, &["--model", "acme/m"], json!({}));
    let session = editor.new_session(json!([]));
    editor.say(&session, "What is in a.txt?");
    let live_call = editor.updates("tool_call");
    assert_eq!(editor.updates("session_info_update")[0]["title"], "What is in a.txt?");
    editor.say(&session, "Send it");
    editor.finish();

    let mut editor = Editor::start(&room, &[], json!({}));
    let loaded = editor.reopen("session/load", &session);
    assert_eq!(loaded["result"]["configOptions"][0]["currentValue"], "acme/m");
    let replayed = [
        "user_message_chunk: What is in a.txt?",
        "agent_message_chunk: Reading.",
        "tool_call: read a.txt",
        "tool_call_update: completed",
        "agent_message_chunk: It says hi.",
        "user_message_chunk: Send it",
        "tool_call: message",
        "tool_call_update: completed",
        "agent_message_chunk: Here.",
        "agent_message_chunk: (a file)",
    ];
    assert_eq!(outline(&editor.all_updates()), replayed);
    let calls = editor.updates("tool_call");
    assert_eq!(calls[0], live_call[0]);
    assert_ne!(calls[0]["toolCallId"], calls[1]["toolCallId"]);
    editor.finish();

    let mut editor = Editor::start(&room, &[], json!({}));
    assert!(editor.reopen("session/resume", &session)["result"].is_object());
    assert_eq!(outline(&editor.all_updates()), [""; 0]);
    model.add([Reply::text("Yes.")]);
    editor.say(&session, "Remember?");
    assert!(model.requests()[4].mentions("It says hi."));

    room.tackroom(&["sessions", "reset", &session]).ok();
    editor.reopen("session/load", &session);
    assert_eq!(outline(&editor.all_updates()), [""; 0]);
    for method in ["session/load", "session/resume"] {
        assert_eq!(error_code(&editor.reopen(method, "nobody")), (-32002, "session_not_found"));
    }
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn the_list_has_titles_and_pages_and_keeps_to_a_folder() {
    let room = Room::scripted();
    let [elsewhere, link] = ["elsewhere", "link"].map(|name| room.workspace.with_file_name(name));
    fs::create_dir(&elsewhere).unwrap();
    std::os::unix::fs::symlink(&elsewhere, &link).unwrap();
    let run = ["run", "\nFrom a terminal\nand more", "-m", "script/any", "--session", "cli"];
    room.tackroom(&[&run[..], &["--workspace", elsewhere.to_str().unwrap()]].concat()).ok();
    let mut editor = Editor::scripted(&room);
    for number in 0..51 {
        let session = editor.new_session(json!([]));
        editor.say(&session, &format!("Task {number}"));
    }
    let titles = |page: &Value| -> Vec<_> {
        page["sessions"].as_array().unwrap().iter().map(|it| it["title"].clone()).collect()
    };

    let first = editor.ok("session/list", json!({ "cwd": room.workspace }));
    assert_eq!(titles(&first), Vec::from_iter((1..51).rev().map(|it| format!("Task {it}"))));
    let next = json!({ "cwd": room.workspace, "cursor": first["nextCursor"] });
    let second = editor.ok("session/list", next);
    assert_eq!((titles(&second), second.get("nextCursor")), (vec![json!("Task 0")], None));
    let of_all = editor.ok("session/list", json!({ "cursor": first["nextCursor"] }));
    assert_eq!(titles(&of_all), ["Task 0", "From a terminal"]);
    assert_eq!(of_all["sessions"][1]["cwd"], json!(elsewhere));

    let linked = editor.ok("session/list", json!({ "cwd": link }))["sessions"].take();
    assert_eq!((&linked[0]["sessionId"], &linked[0]["cwd"]), (&json!("cli"), &json!(link)));
    for bad in [json!({ "cursor": "later" }), json!({ "cwd": "relative" })] {
        assert_eq!(error_code(&editor.call("session/list", bad)), (-32602, "invalid_request"));
    }
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_closed_session_stays_stored_and_a_deleted_one_is_erased() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let prompt = editor.start_playing(&session, super::stalling("A private thought."));
    editor.wait_for_text("A private thought.");
    let close = editor.send("session/close", json!({ "sessionId": session }));
    assert!(editor.position_of_answer(prompt) < editor.position_of_answer(close));
    assert_eq!(editor.answer_to(prompt)["result"]["stopReason"], "cancelled");
    assert_eq!(error_code(&editor.say(&session, "Hello")), (-32002, "session_not_found"));
    editor.reopen("session/load", &session);
    assert_eq!(editor.reply(), "A private thought.");

    for _ in 0..2 {
        editor.ok("session/delete", json!({ "sessionId": session }));
    }
    assert_eq!(error_code(&editor.reopen("session/load", &session)).0, -32002);
    editor.finish();
    assert!(!room.stores("A private thought."));
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_session_works_in_its_folder_and_never_in_tackrooms_own_files() {
    let room = Room::scripted();
    room.configure(json!({ "agents": { "defaults": { "instructions": "own-words" } } }));
    room.write("a.txt", "hi");
    let mut editor = Editor::scripted(&room);
    for (cwd, code) in [
        ("workspace".into(), "invalid_request"),
        (room.workspace.join("absent"), "invalid_request"),
        (room.workspace.join("a.txt"), "invalid_request"),
        (room.home.clone(), "unsafe_workspace"),
        (room.home.join("plugins"), "unsafe_workspace"),
    ] {
        let refused = editor.call("session/new", json!({ "cwd": cwd, "mcpServers": [] }));
        assert_eq!(error_code(&refused), (-32602, code));
    }
    let more =
        json!({ "cwd": room.workspace, "mcpServers": [], "additionalDirectories": [room.home] });
    assert_eq!(error_code(&editor.call("session/new", more)).0, -32602);

    let above = json!({ "cwd": room.scratch.path(), "mcpServers": [] });
    let session = editor.ok("session/new", above)["sessionId"].as_str().unwrap().to_owned();
    let read = |path| json!([{ "tool": "read", "args": { "path": path } }]);
    editor.play(&session, read("workspace/a.txt"));
    assert_eq!(editor.reply(), "hi");
    editor.play(&session, read("home/tackroom.json"));
    assert_eq!(editor.updates("tool_call_update")[0]["status"], "failed");
    assert!(!editor.process.stdout().contains("own-words"));
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn the_chosen_model_runs_the_session_and_outlasts_a_restart() {
    let room = Room::scripted();
    room.install(&built("echo"));
    let models = json!({ "a": [{ "text": "From a." }], "b": [{ "text": "From b." }] });
    room.entry("script", json!({ "config": { "models": models } }));
    let mut editor = Editor::start(&room, &[], json!({}));
    let opened = editor.ok("session/new", json!({ "cwd": room.workspace, "mcpServers": [] }));
    let (session, option) = (opened["sessionId"].as_str().unwrap(), &opened["configOptions"][0]);
    assert_eq!(
        [&option["id"], &option["category"], &option["currentValue"]],
        ["model", "model", "none"]
    );
    for model in ["script/a", "script/b", "echo/default"] {
        assert!(
            option["options"].as_array().unwrap().iter().any(|it| it["value"] == model),
            "{option}"
        );
    }
    assert_eq!(error_code(&editor.say(session, "Hello")), (-32602, "no_model"));

    let choice = |id, value| json!({ "sessionId": session, "configId": id, "value": value });
    for (model, reply) in [("script/a", "From a."), ("script/b", "From b.")] {
        let set = editor.ok("session/set_config_option", choice("model", model));
        assert_eq!(set["configOptions"][0]["currentValue"], model);
        editor.say(session, "Hello");
        assert_eq!(editor.reply(), reply);
        assert_eq!(room.session(session)["session"]["chosenModel"], model);
    }
    for (bad, code) in [
        (choice("model", "nowhere/m"), "unknown_provider"),
        (choice("colour", "red"), "invalid_request"),
    ] {
        assert_eq!(error_code(&editor.call("session/set_config_option", bad)), (-32602, code));
    }
    editor.finish();

    let mut editor = Editor::start(&room, &["--model", "script/a"], json!({}));
    let resumed = editor.reopen("session/resume", session);
    assert_eq!(resumed["result"]["configOptions"][0]["currentValue"], "script/b");
    editor.say(session, "Hello");
    assert_eq!(editor.reply(), "From b.");
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_model_whose_server_never_answers_leaves_the_list_in_the_end() {
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut room = Room::scripted();
    room.set_env("OLLAMA_HOST", &mute.local_addr().unwrap().to_string());
    room.configure(json!({ "agents": { "defaults": { "model": "ollama/slow" } } }));
    let mut editor = Editor::scripted(&room);
    editor.send("session/new", json!({ "cwd": room.workspace, "mcpServers": [] }));
    // The complete list comes in an update, unless this machine was too busy to answer sooner.
    let listed = editor.wait_for(|frame| {
        let frame = frame.to_string();
        frame.contains("configOptions") && !frame.contains("ollama/slow")
    });
    assert!(listed.to_string().contains("script/default"), "{listed}");
    editor.finish();
}

fn choosing(session: &str, model: &str) -> (&'static str, Value) {
    let params = json!({ "sessionId": session, "configId": "model", "value": model });
    ("session/set_config_option", params)
}

fn greeting(session: &str) -> (&'static str, Value) {
    let prompt = json!([{ "type": "text", "text": "Hello" }]);
    ("session/prompt", json!({ "sessionId": session, "prompt": prompt }))
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn the_requests_of_a_session_take_effect_in_their_order() {
    let room = Room::scripted();
    room.configure(json!({ "agents": { "defaults": { "model": "script/a" } } }));
    let mut editor = Editor::start(&room, &[], json!({}));
    let session = editor.new_session(json!([]));
    let hello = || greeting(&session);
    let requests = [hello(), hello(), hello(), choosing(&session, "script/b"), hello()];
    for id in editor.send_together(requests) {
        assert!(editor.answer_to(id)["result"].is_object());
    }
    let stored = room.session(&session);
    let models = stored["turns"].as_array().unwrap().iter().map(|turn| &turn["model"]);
    assert_eq!(Vec::from_iter(models), ["script/a", "script/a", "script/a", "script/b"]);
    assert_eq!(stored["session"]["chosenModel"], "script/b");

    let named = json!({ "sessionId": session, "cwd": room.workspace, "mcpServers": [] });
    let [load, close] = ["session/load", "session/close"].map(|method| (method, named.clone()));
    let [_, _, refused] = editor.send_together([load.clone(), close.clone(), hello()]);
    assert_eq!(error_code(&editor.answer_to(refused)), (-32002, "session_not_found"));
    let [_, cancelled, _, _, answered] =
        editor.send_together([load.clone(), hello(), close, load, hello()]);
    assert_eq!(editor.answer_to(answered)["result"]["stopReason"], "end_turn");
    assert!(editor.answer_to(cancelled)["result"].is_object());
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_chosen_model_never_has_a_fallback() {
    let room = Room::scripted();
    room.configure(json!({
        "agents": { "defaults": { "model": { "primary": "script/any", "fallbacks": ["script/other"] } } },
        "plugins": { "entries": { "script": { "config": { "models": { "busy": [{ "error": "overloaded" }] } } } } },
    }));
    let mut editor = Editor::start(&room, &[], json!({}));
    let session = editor.new_session(json!([]));
    editor.send_together([choosing(&session, "script/busy")]);
    for _ in 0..2 {
        assert_eq!(error_code(&editor.say(&session, "Hello")).1, "overloaded");
    }
    editor.reopen("session/resume", &session);
    assert_eq!(error_code(&editor.say(&session, "Hello")).1, "overloaded");
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn the_hosts_note_on_a_changed_workspace_is_not_replayed() {
    let room = Room::scripted();
    let elsewhere = room.workspace.with_file_name("elsewhere");
    fs::create_dir(&elsewhere).unwrap();
    let run = ["run", "One.", "-m", "script/any", "--session", "s", "--workspace"];
    room.tackroom(&[&run[..], &[elsewhere.to_str().unwrap()]].concat()).ok();
    let mut editor = Editor::scripted(&room);
    editor.reopen("session/resume", "s");
    editor.say("s", "[The workspace has changed. I typed this.]");
    assert!(room.session("s").to_string().contains("Earlier turns worked in"));
    editor.reopen("session/load", "s");
    assert_eq!(editor.text("user_message_chunk"), "One.[The workspace has changed. I typed this.]");
    editor.finish();
}
