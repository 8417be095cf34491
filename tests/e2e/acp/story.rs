//! One story on every bundled agent.

use rustix::process::{Pid, Signal, kill_process};

use super::rig::*;
use crate::support::model::Reply;
use crate::support::server::Server;
use crate::support::*;

on_every_agent!(story);

struct Story {
    server: Server,
    rig: Rig,
}

impl Story {
    fn start(&self, prompt: &str, replies: impl IntoIterator<Item = Reply>) -> String {
        self.rig.model.add(replies);
        self.server.start_with(json!({ "session": "s", "message": prompt }))
    }

    #[track_caller]
    fn says(&self, prompt: &str, answer: &str) {
        let result = self.server.result(&self.start(prompt, [Reply::text(answer)]));
        assert_eq!([&result["text"], &result["harness"]], [answer, self.rig.agent.id], "{result}");
    }

    /// Checks how often the model's last request has each text.
    #[track_caller]
    fn model_saw(&self, times: usize, texts: &[&str]) {
        let body = self.rig.last_request().body.to_string();
        for text in texts {
            assert_eq!(
                body.matches(text).count(),
                times,
                "{text}: {}",
                &body[body.len().saturating_sub(6000)..]
            );
        }
    }
}

fn story(agent: Agent) {
    let mut rig = Rig::new(agent);
    rig.set("agents/defaults/instructions", json!("RULE-OF-THE-HOUSE"));
    let redact = json!({ "enabled": true, "config": { "patterns": [r"hunter-\d+"] } });
    rig.set("plugins/entries/redact", redact);
    rig.set("tools/deny", json!(["exec"]));
    rig.write("notes.txt", "NOTE-TEXT hunter-42");
    let mut story = Story { server: rig.serve(&[]), rig };

    println!("It answers.");
    let reply = Reply::pieces(["ANSWER", "-1"]).reasoning("Hmm.").usage(100, 40, 7);
    let events = story.server.follow(&story.start("PROMPT-1", [reply])).events();
    let joined = |kind: &str| -> String {
        events.iter().filter(|it| it["type"] == kind).filter_map(|it| it["text"].as_str()).collect()
    };
    assert_eq!(joined("text"), "ANSWER-1", "{events:?}");
    assert!(joined("reasoning").contains("Hmm."), "{events:?}");
    let usage = json!({ "inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 7 });
    for (count, expected) in usage.as_object().unwrap() {
        assert_eq!(events.last().unwrap()["usage"][count], *expected, "{events:?}");
    }
    story.model_saw(1, &["PROMPT-1", "RULE-OF-THE-HOUSE"]);
    let offered = story.rig.offered_tools();
    let is_offered = |tool: &str| offered.contains(&format!("{}{tool}", agent.prefix));
    assert!(is_offered("read") && !offered.iter().any(|it| it.contains("exec")), "{offered:?}");
    assert!(offered.iter().all(|name| name.starts_with(agent.prefix)), "{offered:?}");
    let warm = story.rig.processes();

    println!("Middleware filters a tool's result, and the call is recorded once.");
    let read = format!("{}read", agent.prefix);
    let read = Reply::text("Looking.").and_call(&read, json!({ "path": "notes.txt" }));
    let result = story.server.result(&story.start("PROMPT-2", [read, Reply::text("ANSWER-2")]));
    assert_eq!(result["text"], "Looking.\n\nANSWER-2", "{result}");
    // opencode reports only the last request of a turn.
    assert_eq!(result["usage"]["inputTokens"], if agent == OPENCODE { 10 } else { 20 });
    story.model_saw(1, &["ANSWER-1", "NOTE-TEXT", "RULE-OF-THE-HOUSE"]);
    story.model_saw(0, &["hunter-42"]);
    let stored = story.rig.transcript("s");
    let from_the_call: Vec<_> =
        stored.iter().skip_while(|it| *it != "assistant: Looking.").collect();
    let results = stored.iter().filter(|it| it.starts_with("tool: "));
    assert!(
        results.count() == 1 && from_the_call.iter().any(|it| it.contains("NOTE-TEXT")),
        "{stored:?}"
    );
    assert!(warm.iter().any(|id| story.rig.processes().contains(id)), "the process stays warm");

    println!("The user denies an action.");
    let write = story.rig.host_call("write", json!({ "path": "new.txt", "content": "x" }));
    let turn = story.start("PROMPT-3", [write, Reply::text("ANSWER-3")]);
    let asked = story.server.follow(&turn).until("approval");
    let request = format!("{turn}/requests/{}", asked["request"]);
    assert!(story.server.post(&request, json!({ "approved": false })).status < 300);
    assert_eq!(story.server.result(&turn)["text"], "ANSWER-3");
    assert_eq!(story.rig.read("new.txt"), None);

    println!("It catches up after another harness.");
    story.rig.model.add([Reply::text("ANSWER-4")]);
    assert_eq!(
        story.server.result(&story.server.start("plain", "s", "PROMPT-4"))["text"],
        "ANSWER-4"
    );
    story.says("PROMPT-5", "ANSWER-5");
    story.model_saw(1, &["PROMPT-1", "ANSWER-3", "PROMPT-4", "ANSWER-4"]);

    println!("A new host resumes the session.");
    let Story { server, rig } = story;
    server.stop();
    wait_until("the agent has ended", || rig.processes().is_empty());
    story = Story { server: rig.serve(&[]), rig };
    story.says("PROMPT-6", "ANSWER-6");
    story.model_saw(1, &["PROMPT-1", "NOTE-TEXT", "ANSWER-4", "ANSWER-5", "RULE-OF-THE-HOUSE"]);
    if agent.program.is_some() {
        assert_eq!(story.rig.sent("session/new").len(), 1);
    }

    println!("The user cancels.");
    let turn = story.start("PROMPT-7", [Reply::pieces(["PARTIAL ", "and more "]).hang()]);
    story.server.follow(&turn).until("text");
    story.server.post(&format!("{turn}/cancel"), json!({}));
    assert_eq!(story.server.result(&turn)["error"]["code"], "cancelled");
    story.says("PROMPT-8", "ANSWER-8");
    story.model_saw(1, &["PROMPT-1", "ANSWER-6", "PROMPT-7"]);

    println!("The agent crashes.");
    let turn = story.start("PROMPT-9", [Reply::pieces(["CUT ", "and more "]).hang()]);
    story.server.follow(&turn).until("text");
    for id in story.rig.processes() {
        let _ = kill_process(Pid::from_raw(id).unwrap(), Signal::KILL);
    }
    assert_eq!(story.server.result(&turn)["error"]["code"], "harness_failure");
    story.says("PROMPT-X", "ANSWER-X");
    story.model_saw(1, &["PROMPT-1", "NOTE-TEXT", "ANSWER-8", "PROMPT-9", "RULE-OF-THE-HOUSE"]);

    println!("The user resets the session.");
    let folders = story.rig.home.join("data/acp/*/sessions/*");
    let folders = || glob::glob(folders.to_str().unwrap()).unwrap().count();
    assert_eq!(folders(), usize::from(agent.program.is_some()));
    story.server.post("/api/sessions/s/reset", json!({})).is(204);
    assert_eq!(folders(), 0);
    story.says("PROMPT-Y", "ANSWER-Y");
    story.model_saw(0, &["PROMPT-1", "ANSWER-X"]);

    let Story { server, rig } = story;
    server.stop();
    wait_until("the agent has ended", || rig.processes().is_empty());
    assert!(!rig.stores(KEY));
}
