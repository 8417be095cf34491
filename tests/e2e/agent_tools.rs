//! The host's tools on the real agents: their names, their results and their servers' instructions.

use std::collections::BTreeSet;

use tackroom::api::{Failure, Tool, ToolInvocation, ToolResult, ToolSpec, async_trait};
use tackroom::{Host, HostBuilder};

use crate::claude_rig::{self, Rig, host_call};
use crate::mcp::fake;
use crate::support::codex::*;
use crate::support::model::{Reply, Request};
use crate::support::*;

/// A tool that has its name in its description and in its result.
struct Named(String);

#[async_trait]
impl Tool for Named {
    fn spec(&self) -> ToolSpec {
        let spec =
            ToolSpec::new(&self.0, format!("IS {} END", self.0), json!({ "type": "object" }));
        ToolSpec { read_only: true, ..spec }
    }

    async fn execute(&self, _: &ToolInvocation) -> Result<ToolResult, Failure> {
        Ok(ToolResult::text(format!("RAN {} END", self.0)))
    }
}

fn with_tools<'a>(builder: HostBuilder, names: impl IntoIterator<Item = &'a String>) -> Host {
    names.into_iter().fold(builder, |it, name| it.tool(Named(name.clone()))).build().unwrap()
}

fn awkward_names() -> Vec<String> {
    let short = ["mcp", "mcp__a__b", "a-b", "a_b", "1a", "Read", "apply-patch", "_x__", "a.b"];
    let long = [(49, "a"), (49, "b"), (63, "a"), (200, "a")].map(|(n, end)| "n".repeat(n) + end);
    short.map(str::to_owned).into_iter().chain(long).collect()
}

/// The name under which a request's `tools` offer the tool `own`. No other tool may have it.
fn offered_name(request: &Request, own: &str) -> String {
    let tools = request.body["tools"].as_array().unwrap();
    let tool = tools.iter().find(|tool| tool["description"] == format!("IS {own} END"));
    let name = &tool.unwrap_or_else(|| panic!("{own} is not offered"))["name"];
    assert_eq!(tools.iter().filter(|tool| tool["name"] == *name).count(), 1, "{name}");
    assert!(name.as_str().unwrap().len() <= 64, "{name}");
    name.as_str().unwrap().to_owned()
}

fn call_all(names: &[String]) -> Reply {
    names.iter().fold(Reply::default(), |reply, name| reply.and_call(name, json!({})))
}

/// The name of each tool that Codex shows this model when the host has only its own.
fn codex_names(room: &CodexRoom, model: &str) -> BTreeSet<String> {
    room.model.add([Reply::text("Hi.")]);
    room.tackroom(&["run", "Hi", "-m", model]).ok();
    let Request { body, .. } = room.last_request();
    let tools = body["tools"].as_array().into_iter().flatten().filter(|it| it["tools"].is_null());
    let direct = tools.filter_map(|tool| tool["name"].as_str());
    let (input, in_code) = (body["input"].to_string(), regex::Regex::new(r"### `(\w+)`").unwrap());
    let in_code = in_code.captures_iter(&input).map(|found| found.get(1).unwrap().as_str());
    let of_host = ["read", "write", "edit", "exec", "host_exec", "message"];
    direct.chain(in_code).filter(|name| !of_host.contains(name)).map(str::to_owned).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/install-agents"]
async fn any_name_works_on_codex_even_one_of_its_own_tools() {
    for version in BOTH {
        let mut room = CodexRoom::new(version, []);
        room.set("agents.defaults.sandbox.mode", json!("off"));
        let mut own = codex_names(&room, "local/gpt-5.5");
        assert!(own.contains("exec_command"), "{own:?}");
        own.extend(awkward_names());
        let host = with_tools(room.builder(), &own);
        let request = |model| room.request("local", "s", "Go").model(model);
        room.model.add([Reply::text("Hi.")]);
        assert_eq!(host.run(request("local/gpt-5.5")).await.error, None);

        let shown: Vec<_> = own.iter().map(|it| offered_name(&room.last_request(), it)).collect();
        room.model.add([call_all(&shown), Reply::text("Done."), Reply::text("Seeded.")]);
        let called = host.run(request("local/gpt-5.5")).await.tools;
        assert_eq!(BTreeSet::from_iter(called), own);

        // Another kind of model gets other tools, and so a thread that is seeded.
        assert_eq!(host.run(request("local/other")).await.text, "Seeded.");
        let input = room.last_request().body["input"].to_string();
        assert!(shown.iter().all(|name| input.contains(&format!("\"name\":\"{name}\""))));
        host.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/install-agents"]
async fn any_name_works_on_codex_for_a_model_that_calls_tools_from_code() {
    let mut room = CodexRoom::new(NEWEST, []);
    room.set("agents.defaults.sandbox.mode", json!("off"));
    let mut own = codex_names(&room, "local/gpt-6.3-astra");
    assert!(own.contains("exec_command"), "{own:?}");
    own.extend(awkward_names());
    let host = with_tools(room.builder(), &own);
    let code = "for (const it of ALL_TOOLS) if (/IS .* END/.test(it.description)) await tools[it.name]({})";
    room.model.add([freeform("exec", code), Reply::text("Done.")]);
    let result = host.run(room.request("local", "s", "Go").model("local/gpt-6.3-astra")).await;
    assert_eq!(BTreeSet::from_iter(result.tools), own);
    host.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/install-agents"]
async fn any_name_works_on_claude_code_and_in_its_seeded_history() {
    let (rig, own) = (Rig::new([Reply::text("Hi.")]), awkward_names());
    let host = with_tools(rig.builder(), &own);
    assert_eq!(host.run(rig.request("s", "Hi")).await.error, None);
    let shown: Vec<_> = own.iter().map(|name| offered_name(&rig.last_request(), name)).collect();
    rig.server.add([call_all(&shown), Reply::text("Done."), Reply::text("Seeded.")]);
    let called = host.run(rig.request("s", "Go")).await.tools;
    assert_eq!(BTreeSet::from_iter(&called), BTreeSet::from_iter(&own));
    host.shutdown().await;

    rig.native_sessions().iter().for_each(|file| std::fs::remove_file(file).unwrap());
    let host = with_tools(rig.builder(), &own);
    assert_eq!(host.run(rig.request("s", "More")).await.text, "Seeded.");
    let talk = claude_rig::talk(&rig.last_request());
    assert!(shown.iter().all(|name| talk.contains(&format!("call: {name} {{}}"))), "{talk:?}");
    host.shutdown().await;
}

fn rows(count: usize) -> String {
    "A row of the table, in fifty bytes with its ROW.\n\n".repeat(count)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/install-agents"]
async fn codex_gives_the_model_all_of_a_result_also_after_the_window_has_grown() {
    for version in BOTH {
        let read = || [Reply::call("read", json!({ "path": "rows" })), Reply::text("Done.")];
        let mut room = CodexRoom::new(version, [Reply::text("Hi.")].into_iter().chain(read()));
        room.set(
            "models.providers.local.models",
            json!([{ "id": "small", "contextWindow": 32_000 }]),
        );
        room.write("rows", rows(3000));
        let host = room.host();
        for model in ["local/small", "local/large"] {
            assert_eq!(host.run(room.request("local", "s", "Go").model(model)).await.error, None);
        }
        assert_eq!(counts(&room.last_request(), ["ROW."]), [3000]);
        host.shutdown().await;
    }
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn claude_code_gives_the_model_all_that_the_host_leaves_of_the_largest_result() {
    let rig = Rig::new([host_call("read", json!({ "path": "rows" })), Reply::text("Done.")]);
    let models = json!([{ "id": "claude-opus-5-6", "contextWindow": 1_000_000 }]);
    let rig = rig.set("models/providers/anthropic/models", models);
    rig.room.write("rows", rows(20_000));
    rig.run("Go", &["--model", "anthropic/claude-opus-5-6"]).ok();
    let count = |text: &str| text.matches("ROW.").count();
    let stored = count(&rig.room.transcript("s")[2]);
    assert!(stored > 9900);
    assert_eq!(count(&claude_rig::last_result(&rig.last_request())), stored);
}

#[test]
#[ignore = "needs scripts/install-agents"]
fn a_servers_instructions_reach_both_agents_and_keep_their_threads() {
    let server = |room: &Room| fake(room, "log", &["1", "--instructions", "List before you act."]);
    let replies = || [Reply::text("One."), Reply::text("Two.")];

    let mut room = CodexRoom::new(NEWEST, replies());
    let entry = server(&room.room);
    room.set("mcp.servers.a", entry);
    let threads = [(); 2].map(|()| (room.say("local/m", "Go", &[]).ok(), room.threads()).1);
    assert_eq!(threads[0], threads[1]);
    assert_eq!(counts(&room.last_request(), ["List before you act."]), [1]);

    let rig = Rig::new(replies());
    let entry = server(&rig.room);
    let rig = rig.set("mcp/servers/a", entry);
    rig.run("Go", &[]).ok();
    assert!(rig.last_request().body["system"].to_string().contains("List before you act."));
}
