//! A whole `tackroom run`, from the start of the process to its end.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use wait4::Wait4 as _;

use crate::measure::{Samples, mebibytes, report};
use crate::room::Room;

pub fn run() {
    let plain = Room::new(&["script"], json!({}));
    measure("run, script harness", &plain, "hello");

    let filtered = Room::new(
        &["script"],
        json!({ "plugins": { "entries": { "redact": { "enabled": true } } } }),
    );
    let secret = ["sk", &"a1B2".repeat(12)].join("-");
    std::fs::write(filtered.workspace().join(".env"), format!("OPENAI_API_KEY={secret}\n"))
        .unwrap();
    let steps = json!([{ "tool": "read", "args": { "path": ".env" } }]);
    measure("run, script harness, `read` through redact", &filtered, &steps.to_string());
}

pub fn measure(label: &str, room: &Room, prompt: &str) -> Duration {
    let mut peaks = Vec::new();
    let samples = Samples::time(200, 1, || {
        let mut command = room.command(&["run", prompt, "--model", "script/any"]);
        let ended = command.stdout(Stdio::null()).spawn().unwrap().wait4().unwrap();
        assert!(ended.status.success());
        peaks.push(ended.rusage.maxrss);
    });
    samples.report(label);
    peaks.sort_unstable();
    report("  peak resident memory", mebibytes(peaks[peaks.len() / 2] / 1024));
    samples.median()
}
