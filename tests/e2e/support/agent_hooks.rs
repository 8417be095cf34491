//! The test plugin `hooks` in a room with an agent program.

use std::fs;

use super::server::Server;
use super::{Room, Value, built, json};

/// Installs the plugin, and gives the entry that enables it with `config`.
pub fn hooks_entry(room: &Room, mut config: Value) -> Value {
    let library = built("hooks");
    if !room.home.join("plugins").join(library.file_name().unwrap()).exists() {
        room.install(&library);
    }
    config["journal"] = json!(room.scratch.path().join("journal"));
    json!({ "enabled": true, "config": config })
}

/// The calls that its guards have seen since this was last called.
pub fn guarded_calls(room: &Room) -> Vec<Value> {
    let journal = room.scratch.path().join("journal");
    let text = fs::read_to_string(&journal).unwrap_or_default();
    fs::write(journal, "").unwrap();
    let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line.get("guard").is_some()).collect()
}

/// Runs a turn of the session `s` that succeeds, and gives the summary of each approval that it
/// asked for. `answers` are the user's, in order.
#[track_caller]
pub fn approvals(server: &Server, model: &str, answers: &[bool]) -> Vec<String> {
    let turn = server.start_with(json!({ "model": model, "session": "s", "message": "Go" }));
    let (mut events, mut summaries) = (server.follow(&turn), Vec::new());
    loop {
        let (_, event) = events.event().expect("the stream ended without a result");
        if event["type"] == "approval" {
            let approved = answers.get(summaries.len()).unwrap_or_else(|| panic!("{event}"));
            summaries.push(event["summary"].as_str().unwrap().to_owned());
            let request = format!("{turn}/requests/{}", event["request"]);
            assert!(server.post(&request, json!({ "approved": approved })).status < 300);
        } else if event["type"] == "result" {
            assert!(event["error"].is_null() && summaries.len() == answers.len(), "{event}");
            return summaries;
        }
    }
}
