//! `TACKROOM_LOG=abi=trace`, in the host's process and with workers.

use rustix::process::Signal;

use crate::support::*;

const PLACES: [&str; 2] = ["in-process", "worker"];

fn traced(place: &str) -> Room {
    let mut room = Room::scripted();
    room.set_env("TACKROOM_LOG", "abi=trace");
    room.set_env("TACKROOM_ISOLATION", place);
    room
}

/// The lines of one plugin, each as its step, its function and any status.
fn steps(log: &str, plugin: &str) -> Vec<String> {
    let step = |line: &str| {
        let (step, fields) = line.split_once(" abi: ")?.1.split_once(" plugin=")?;
        let fields = fields.strip_prefix(plugin)?.split(" data=").next()?;
        let field = |name| fields.split(' ').find_map(|it| it.strip_prefix(name));
        assert!(field("call=").is_some() && field("ms=").is_some() == field("status=").is_some());
        let parts = [Some(step), field("function="), field("status=")];
        Some(Vec::from_iter(parts.into_iter().flatten()).join(" "))
    };
    log.lines().filter_map(step).collect()
}

#[test]
fn the_trace_has_every_crossing_of_a_turn_wherever_its_plugin_runs() {
    for place in PLACES {
        let room = traced(place);
        room.write("note", "milk");
        let script = json!([{ "plan": "Look." }, { "tool": "read", "args": { "path": "note" } }]);
        let log = room.play(script, &[]).ok().stderr;
        let expected = [
            "call entry",
            "register register_agent_harness",
            "register register_provider",
            "complete entry OK",
            "call supports",
            "complete supports OK",
            "call run_attempt",
            "event emit",
            "request call_tool",
            "answer call_tool OK",
            "event emit_text",
            "complete run_attempt OK",
            "call shutdown",
            "complete shutdown OK",
        ];
        let mut seen = steps(&log, "script");
        seen.retain(|step| step != "release shutdown");
        assert_eq!(seen, expected, "{log}");
        assert!(log.contains(r#""args":{"path":"note"}"#) && log.contains(r#""text":"milk""#));
        assert!(
            log.contains(r#""tools":"read, "#) && log.contains(r#""historyCursor":0"#),
            "{log}"
        );
    }
}

#[test]
fn the_trace_shows_a_cancel_and_a_failure() {
    for place in PLACES {
        let room = traced(place);
        let running = room.start(json!([{ "text": "Begun. " }, { "sleepMs": 600_000 }]), &[]);
        running.expect("Begun.");
        running.signal(Signal::INT);
        let seen = steps(&running.wait().stderr, "script").join(", ");
        assert!(seen.contains("cancel run_attempt, complete run_attempt CANCELLED"), "{seen}");

        let log = room.play(json!([{ "error": "billing" }]), &[]).stderr;
        let failed = log.lines().find(|line| line.contains("status=FAILED")).unwrap();
        assert!(failed.contains(r#""kind":"billing""#), "{failed}");
    }
}

#[test]
fn the_trace_has_no_key_header_setting_or_unfiltered_result() {
    for place in PLACES {
        let room = traced(place);
        room.install(&built("guard"));
        room.configure(json!({
            "models": { "providers": { "script": {
                "apiKey": "hush-key-4f9a7c21",
                "headers": { "x-team": "hush-header" },
            } } },
            "plugins": { "entries": {
                "redact": { "enabled": true, "config": { "patterns": ["hush-result"] } },
                "guard": { "enabled": true, "config": { "deny": ["hush-setting"] } },
                "script": { "config": { "models": { "any": [
                    { "tool": "read", "args": { "path": "note" } },
                    { "tool": "read", "args": { "path": "hush-key-4f9a7c21" } },
                    { "text": "hush-key", "reasoning": "hush-key" },
                    { "text": "-4f9a7c21", "reasoning": "-4f9a7c21" },
                ] } } },
            } },
        }));
        room.write("note", "hush-result");
        let log = room.prompt("script", "Use hush-key-4f9a7c21.").ok().stderr;
        assert!(!log.contains("hush") && !log.contains("4f9a"), "{log}");
        assert!(log.contains(r#""x-team":"[REDACTED]""#) && log.contains("Use [REDACTED]."));
        assert!(steps(&log, "redact").contains(&"complete transform OK".to_owned()), "{log}");
        let passed = "complete before_tool_call UNCHANGED".to_owned();
        assert!(steps(&log, "guard").contains(&passed), "{log}");
    }
}

#[test]
fn a_secret_answer_stays_out_of_the_trace_of_every_plugin() {
    let room = traced("worker");
    room.install(&built("guard"));
    let script = json!([
        { "ask": [{ "id": "word", "question": "Which?", "isSecret": true }] },
        { "tool": "read", "args": { "path": "sesame" } },
    ]);
    room.configure(json!({ "plugins": { "entries": {
        "guard": { "enabled": true },
        "script": { "config": { "models": { "any": script } } },
    } } }));
    let mut terminal = room.at_terminal(&["run", "Go.", "-m", "script/any", "--json"]);
    terminal.expect("Answer").press("sesame\r").expect("function=shutdown");
    let screen = terminal.wait().ok().stderr;
    assert!(!screen.contains("sesame"), "{screen}");
    let guarded = screen.lines().find(|line| line.contains("function=before_tool_call")).unwrap();
    assert!(guarded.contains(r#""args":{"path":"[REDACTED]"}"#), "{guarded}");
}
