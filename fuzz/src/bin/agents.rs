//! Lines of JSON, as what Codex and Claude Code write during a turn.

#![no_main]

use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use serde_json::Value;
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost};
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

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

libfuzzer_sys::fuzz_target!(|input: &str| {
    let messages: Vec<Value> = input.lines().flat_map(serde_json::from_str).collect();
    let turn = Turn::new(Arc::new(Host), CancellationToken::new());
    let mut attempt =
        Attempt { workspace: env!("CARGO_MANIFEST_DIR").into(), ..Attempt::default() };
    attempt.tool_policy.native_tools = true;
    RUNTIME.block_on(async {
        tackroom_codex::fuzzing::feed(&attempt, &turn, &messages).await;
        tackroom_claude_cli::fuzzing::feed(&attempt, &turn, &messages).await;
    });
});
