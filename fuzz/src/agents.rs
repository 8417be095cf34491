//! Lines of JSON, as what Codex, Claude Code and an ACP agent write during a turn.

use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use serde_json::Value;
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost};
use tackroom_plugin_api::testing::TestHost;
use tackroom_plugin_api::tokio::runtime::{Builder, Runtime};
use tackroom_plugin_api::{Attempt, CancellationToken, Event, Turn};

/// Says yes to everything, and requires events that the real host can read.
struct Host;

impl TurnHost for Host {
    fn emit(&self, event: Event) {
        let json = serde_json::to_value(&event).unwrap();
        assert_ne!(serde_json::from_value::<Event>(json).unwrap(), Event::Unknown);
    }

    fn emit_text(&self, _: &str) {}

    fn request(&self, service: Service, _: &str) -> BoxFuture<'static, Reply> {
        let json = match service {
            Service::AskUser => r#"{"q1": "yes"}"#,
            _ => r#"{"approved": true}"#,
        };
        Box::pin(async { Reply { json: json.into(), ..Reply::default() } })
    }
}

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { TestHost::new(tackroom_acp::fuzzing::register).unwrap() });
    runtime
});

pub fn feed(input: &[u8]) {
    let lines = input.split(|byte| *byte == b'\n');
    let messages: Vec<Value> = lines.flat_map(serde_json::from_slice).collect();
    let turn = Turn::new(Arc::new(Host), CancellationToken::new());
    let mut attempt =
        Attempt { workspace: env!("CARGO_MANIFEST_DIR").into(), ..Attempt::default() };
    attempt.tool_policy.native_tools = true;
    RUNTIME.block_on(async {
        tackroom_codex::fuzzing::feed(&attempt, &turn, &messages).await;
        tackroom_claude_cli::fuzzing::feed(&attempt, &turn, &messages).await;
        tackroom_acp::fuzzing::feed(&attempt, &turn, &messages);
    });
    tackroom_acp::fuzzing::fill_templates(&messages);
    tackroom_acp::fuzzing::read_log(input);
}
