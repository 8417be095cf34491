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

/// The two homes take turns, so that a change in the machine's speed meets both.
pub fn signature() {
    let author = Room::new(&["script"], json!({}));
    let said = |room: &Room, arguments: &[&str]| {
        let ran = room.command(arguments).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap()
    };
    let key = said(&author, &["plugins", "keygen", "key"]).lines().last().unwrap().to_owned();
    let library =
        std::fs::read_dir(author.home().join("plugins")).unwrap().next().unwrap().unwrap().path();
    said(&author, &["plugins", "pack", library.to_str().unwrap(), "--key", "key", "--out", "dist"]);
    let sources = json!({ "own": { "url": author.workspace().join("dist"), "publicKey": key } });
    let rooms = [false, true].map(|is_required| {
        let room = Room::new(
            &[],
            json!({ "plugins": { "sources": sources, "requireSignature": is_required } }),
        );
        said(&room, &["plugins", "install", "own/script"]);
        room
    });
    crate::room::settle();
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..1000 {
        let started = std::time::Instant::now();
        said(&rooms[round % 2], &["run", "hello", "--model", "script/any"]);
        times[round % 2].push(started.elapsed());
    }
    let [without, with] = times.map(Samples::of);
    let [without, with] =
        [without.report("run, from a package"), with.report("the same with requireSignature")];
    report("  more", format_args!("{:.3} ms", (with.as_secs_f64() - without.as_secs_f64()) * 1e3));
}
