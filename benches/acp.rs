//! What the plugin `acp` costs, on a minimal agent in Python. Needs `scripts/install-acp`.

use std::io::{BufRead as _, BufReader, Write as _};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::agent_turns::{REPLY, compare};
use crate::checkout;
use crate::measure::{Samples, report};
use crate::room::Room;

const PYTHON: &str = "/usr/bin/python3";

fn script() -> PathBuf {
    checkout().join("benches/minimal_agent.py")
}

pub fn run() {
    let agent = json!({ "command": PYTHON, "args": [script()], "nativeTools": "none" });
    let acp = json!({ "config": { "agents": { "minimal": agent } } });
    let room = Room::new(&["script"], json!({ "plugins": { "entries": { "acp": acp } } }));
    warm(&room);
    one_shot(&room);
    presence(&room);
}

fn warm(room: &Room) {
    let mut command = Command::new(PYTHON);
    command.arg(script()).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    let params = json!({ "sessionId": "1", "prompt": [{ "type": "text", "text": "Hello" }] });
    let prompt = json!({ "jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": params });
    let direct_turn = || {
        let started = Instant::now();
        input.write_all(format!("{prompt}\n").as_bytes()).unwrap();
        let mut frames =
            output.by_ref().map(|it| serde_json::from_str::<Value>(&it.unwrap()).unwrap());
        assert!(frames.any(|frame| frame["result"]["stopReason"] == "end_turn"));
        started.elapsed()
    };
    compare(room, "minimal/default", "the program", "under 3 ms", direct_turn);
    drop(input);
    child.wait().unwrap();
}

fn one_shot(room: &Room) {
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut acpx = Command::new(checkout().join(".tools/node/bin/node"));
    acpx.arg(checkout().join(".tools/acp/node_modules/.bin/acpx"))
        .args(["--agent", &format!("{PYTHON} {}", script().display())])
        .args(["--approve-all", "exec", "Hello"]);
    acpx.env_clear().env("HOME", home.path()).current_dir(room.workspace()).stdin(Stdio::null());
    let hosted = room.command(&["run", "Hello", "--model", "minimal/default"]);
    let [hosted, acpx] = alternate(30, [hosted, acpx], REPLY);
    let (hosted, acpx) = (hosted.report("a one-shot turn"), acpx.report("the same through acpx"));
    report(
        "  faster (at least 20 times)",
        format_args!("{:.1} times", acpx.div_duration_f64(hosted)),
    );
    let mut alone = Command::new(PYTHON);
    alone.arg(script()).env_clear().stdin(Stdio::null());
    let [alone] = alternate(30, [alone], "");
    alone.report("  of which the agent's own start and exit");
}

fn presence(with: &Room) {
    let without = json!({ "plugins": { "entries": { "acp": { "enabled": false } } } });
    let without = Room::new(&["script"], without);
    let commands =
        [with, &without].map(|it| it.command(&["run", "Hello", "--model", "script/any"]));
    let [with, without] = alternate(300, commands, "Hello");
    let with = with.report("a one-shot turn on another provider").as_secs_f64();
    let without = without.report("the same with the plugin off").as_secs_f64();
    report("  added by its presence (under 1 ms)", format_args!("{:.2}ms", (with - without) * 1e3));
}

/// Runs the commands by turns, so that all meet the same load. Each must print `expected`.
fn alternate<const N: usize>(
    count: usize,
    mut commands: [Command; N],
    expected: &str,
) -> [Samples; N] {
    let time = |command: &mut Command| -> Duration {
        let started = Instant::now();
        let ended = command.output().unwrap();
        let printed = String::from_utf8_lossy(&ended.stdout);
        assert!(ended.status.success() && printed.contains(expected), "{ended:?}");
        started.elapsed()
    };
    let rounds: Vec<_> = (0..count + count / 10).map(|_| commands.each_mut().map(time)).collect();
    std::array::from_fn(|side| {
        let mut times = rounds.iter().map(|round| round[side]);
        Samples::collect(count, || times.next().unwrap())
    })
}
