//! What the host and the plugin add to a warm turn on Claude Code. Needs `scripts/install-agents`.

use std::io::{BufRead as _, BufReader, Write as _};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tackroom::TurnRequest;

use crate::agents;
use crate::measure::{Samples, report};
use crate::model::{Api, ModelServer, Reply};
use crate::room::Room;

const TURNS: usize = 100;
const MODEL: &str = "claude-sonnet-4-5";

/// The tools are the native ones that the plugin leaves on by default.
const ARGUMENTS: &str = "
    -p --input-format stream-json --output-format stream-json --verbose --include-partial-messages
    --permission-prompt-tool stdio --strict-mcp-config --setting-sources=
    --tools AskUserQuestion,TaskCreate,TaskUpdate,WebFetch,WebSearch,Read,Glob,Grep,Write,Edit,NotebookEdit
";

pub fn run() {
    let server = ModelServer::answering(|_| Reply::text("Warm."));
    let homes = [(); 2].map(|()| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let mut provider = server.provider(Api::Messages);
    provider["agentRuntime"] = json!({ "id": "claude-cli" });
    let config = agents::claude_config(&agents::claude(), homes[0].path());
    let room = Room::new(
        &[],
        json!({
            "models": { "providers": { "anthropic": provider } },
            "plugins": { "entries": { "claude-cli": { "config": config } } },
        }),
    );
    let (runtime, host) = (tokio::runtime::Runtime::new().unwrap(), room.host());
    let hosted_turn = || {
        let request = TurnRequest::new("Hello").model(format!("anthropic/{MODEL}"));
        let mut request = request.session("s".parse().unwrap());
        request.workspace = Some(room.workspace());
        let started = Instant::now();
        let result = runtime.block_on(host.run(request));
        assert_eq!(result.text, "Warm.", "{result:?}");
        started.elapsed()
    };

    let mut command = Command::new(agents::claude());
    command.args(["--model", MODEL]).args(ARGUMENTS.split_whitespace());
    command.current_dir(room.workspace()).stdin(Stdio::piped()).stdout(Stdio::piped());
    command.env_clear().env("HOME", homes[1].path()).env("TMPDIR", homes[1].path()).envs([
        ("PATH", "/usr/bin:/bin"),
        ("ANTHROPIC_BASE_URL", &server.url()),
        ("ANTHROPIC_API_KEY", "made-up-model-key"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1"),
        ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
        ("ENABLE_TOOL_SEARCH", "false"),
    ]);
    let mut child = command.spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    let message = json!({ "role": "user", "content": "Hello" });
    let prompt =
        format!("{}\n", json!({ "type": "user", "message": message, "client_composed": true }));
    let mut direct_turn = || {
        let started = Instant::now();
        input.write_all(prompt.as_bytes()).unwrap();
        let mut messages =
            output.by_ref().map(|it| serde_json::from_str::<Value>(&it.unwrap()).unwrap());
        assert_eq!(messages.find(|it| it["type"] == "result").unwrap()["result"], "Warm.");
        started.elapsed()
    };

    // Taking turns gives both sessions the same length, and both sides the same load.
    let pairs: Vec<_> = (0..TURNS + TURNS / 10).map(|_| (hosted_turn(), direct_turn())).collect();
    let samples = |side: fn(&(Duration, Duration)) -> Duration| {
        let mut times = pairs.iter().map(side);
        Samples::collect(TURNS, || times.next().unwrap())
    };
    let hosted = samples(|pair| pair.0).report("a warm turn through the host");
    let bare = samples(|pair| pair.1).report("the same turn straight on the program");
    let added = (hosted.as_secs_f64() - bare.as_secs_f64()) * 1e3;
    report("  added by the host and the plugin (at most 10 ms)", format_args!("{added:.2}ms"));

    drop(input);
    child.wait().unwrap();
    runtime.block_on(host.shutdown());
}
