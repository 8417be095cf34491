//! What the host and the plugin add to a warm turn on Claude Code. Needs `scripts/install-agents`.

use std::io::{BufRead as _, BufReader, Write as _};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

use crate::agent_turns::{REPLY, compare};
use crate::agents;
use crate::model::{Api, ModelServer, Reply};
use crate::room::Room;

const MODEL: &str = "claude-sonnet-4-5";

/// The tools are the native ones that the plugin leaves on by default.
const ARGUMENTS: &str = "
    -p --input-format stream-json --output-format stream-json --verbose --include-partial-messages
    --permission-prompt-tool stdio --strict-mcp-config --setting-sources=
    --tools AskUserQuestion,TaskCreate,TaskUpdate,WebFetch,WebSearch,Read,Glob,Grep,Write,Edit,NotebookEdit
";

pub fn run() {
    let server = ModelServer::answering(|_| Reply::text(REPLY)).unchecked();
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
    let direct_turn = || {
        let started = Instant::now();
        input.write_all(prompt.as_bytes()).unwrap();
        let mut messages =
            output.by_ref().map(|it| serde_json::from_str::<Value>(&it.unwrap()).unwrap());
        assert_eq!(messages.find(|it| it["type"] == "result").unwrap()["result"], REPLY);
        started.elapsed()
    };

    compare(&room, &format!("anthropic/{MODEL}"), "the program", "at most 10 ms", direct_turn);

    drop(input);
    child.wait().unwrap();
}
