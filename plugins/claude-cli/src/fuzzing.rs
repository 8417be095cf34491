//! The handlers of Claude Code's messages, without the program.

use std::time::Duration;

use serde_json::Value;
use tackroom_plugin_api::process::IdleTimer;
use tackroom_plugin_api::{Attempt, Turn};

use crate::launch::Launch;
use crate::native;
use crate::requests::Requests;
use crate::stream::{Stream, text};

/// Handles `messages` as those of one turn.
pub async fn feed(attempt: &Attempt, turn: &Turn, messages: &[Value]) {
    let mut launch = Launch::default();
    launch.native_tools = native::offered(attempt, false);
    let idle = IdleTimer::new(Duration::from_secs(60));
    let mut stream = Stream::new(turn, launch.native_tools.clone(), idle.clone());
    let mut requests = Requests::new(attempt, turn, idle);
    for message in messages {
        match text(&message["type"]) {
            "control_request" => requests.serve(&launch, message),
            "control_cancel_request" => requests.withdraw(&message["request_id"]),
            "result" => drop(stream.finish(message)),
            _ => drop(stream.take(message)),
        }
    }
    while requests.answered().await.is_some() {}
}
