//! One session that moves between the harnesses.

use crate::claude_rig::{MODEL, host_call};
use crate::support::codex::{CodexRoom, NEWEST};
use crate::support::model::{Api, Reply};
use crate::support::*;

#[test]
#[ignore = "needs scripts/install-agents"]
fn codex_the_built_in_runtime_claude_code_and_codex_again_each_see_the_earlier_turns_once() {
    let mut room = CodexRoom::new(NEWEST, []);
    let mut anthropic = room.model.provider(Api::Messages);
    anthropic["agentRuntime"] = json!({ "id": "claude-cli" });
    room.set("models.providers.anthropic", anthropic);
    let config = agents::claude_config(&agents::claude(), room.scratch.path());
    room.set("plugins.entries.claude-cli.config", config);

    let (codex, claude) = (("local/any", "codex"), (MODEL, "claude-cli"));
    let route = [codex, ("plain/any", "builtin"), claude, codex, claude];
    let mut said = Vec::new();
    for (turn, (model, harness)) in route.into_iter().enumerate() {
        let [prompt, file, content, answer] =
            ["prompt", "file", "content", "answer"].map(|kind| format!("{kind}-of-turn-{turn}"));
        room.write(&file, &content);
        let call = if harness == "claude-cli" { host_call } else { Reply::call };
        room.model.add([call("read", json!({ "path": file })), Reply::text(&answer)]);
        let result = room.say(model, &prompt, &[]).ok().json();
        assert_eq!([&result["harness"], &result["text"]], [harness, &answer]);

        said.extend([prompt, file, content]);
        let body = room.last_request().body;
        let sent = body.get("input").unwrap_or(&body["messages"]).to_string();
        let mut seen: Vec<_> =
            said.iter().flat_map(|text: &String| sent.match_indices(text.as_str())).collect();
        seen.sort();
        assert_eq!(seen.iter().map(|(_, text)| *text).collect::<Vec<_>>(), said, "on {harness}");
        said.push(answer);
    }
    assert_eq!(room.model.requests().len(), 2 * route.len());
    assert_eq!(room.threads().len(), 1, "Codex caught up, and was not seeded again");
}
