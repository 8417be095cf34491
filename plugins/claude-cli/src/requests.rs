//! Answers Claude Code's requests: host tools over MCP, permission for native tools, and questions.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tackroom_plugin_api::agent::{McpOptions, McpServer};
use tackroom_plugin_api::process::IdleTimer;
use tackroom_plugin_api::tokio::task::{AbortHandle, JoinSet};
use tackroom_plugin_api::{Attempt, Failure, FailureKind, ToolCall, Turn};

use crate::messages::{Hook, Request};
use crate::native_tools;
use crate::permission::Permissions;

type Answer = BoxFuture<'static, Result<Value, Failure>>;

pub struct Requests {
    mcp: McpServer,
    permissions: Arc<Permissions>,
    idle: IdleTimer,
    /// Each task gives the response to send, if there is one.
    tasks: JoinSet<Option<Value>>,
    tasks_by_request: HashMap<String, AbortHandle>,
}

impl Requests {
    pub fn new(
        attempt: &Attempt,
        turn: &Turn,
        native_tools: Vec<&'static str>,
        idle: IdleTimer,
    ) -> Self {
        let options = McpOptions {
            // Claude Code would put a longer result into a file that the model may not read.
            // It takes no higher number, and the host gives no longer result.
            tool_meta: Some(json!({ "anthropic/maxResultSizeChars": 500_000 })),
            call_id_key: Some("claudecode/toolUseId".to_owned()),
        };
        Self {
            mcp: McpServer::new(attempt, turn, options),
            permissions: Arc::new(Permissions::new(attempt, turn, native_tools)),
            idle,
            tasks: JoinSet::new(),
            tasks_by_request: HashMap::new(),
        }
    }

    /// The next response to send, if any request is open. It can be cancelled and called again.
    pub async fn next_response(&mut self) -> Option<Value> {
        loop {
            if let Ok(Some(response)) = self.tasks.join_next().await? {
                return Some(response);
            }
        }
    }

    pub fn withdraw(&mut self, id: &str) {
        self.tasks_by_request.remove(id).inspect(|task| task.abort());
    }

    pub fn withdraw_all(&mut self) {
        self.tasks.abort_all();
    }

    /// Starts to answer a request. `label` names its kind.
    pub fn serve(&mut self, id: String, request: Request, label: &str) {
        let answer = match request {
            Request::McpMessage { message } => self.call_mcp(&message),
            Request::CanUseTool { tool_name: name, input: args, tool_use_id } => {
                let (permissions, call) =
                    (Arc::clone(&self.permissions), ToolCall { id: tool_use_id, name, args });
                Box::pin(async move { permissions.decide(call).await })
            }
            Request::HookCallback { input: Hook::PreToolUse { tool_name, tool_input } } => {
                at_once(self.permissions.before_tool(&tool_name, &tool_input))
            }
            Request::HookCallback { input: Hook::PostToolUse { tool_response } } => {
                at_once(self.after_search(tool_response))
            }
            Request::HookCallback { input: Hook::Unknown } | Request::Unknown => {
                ready(Err(Failure::harness(format_args!("the host does not serve {label}"))))
                    .boxed()
            }
        };
        let (key, pending) = (id.clone(), self.idle.pending());
        let task = self.tasks.spawn(async move {
            let answer = answer.await;
            drop(pending);
            let response = match answer {
                Ok(answer) => json!({ "subtype": "success", "request_id": id, "response": answer }),
                // Claude Code would pass any answer to the model, and go on before the interrupt.
                Err(why) if why.kind == FailureKind::Cancelled => return None,
                Err(why) => json!({ "subtype": "error", "request_id": id, "error": why.message }),
            };
            Some(json!({ "type": "control_response", "response": response }))
        });
        self.tasks_by_request.retain(|_, task| !task.is_finished());
        self.tasks_by_request.insert(key, task);
    }

    fn call_mcp(&self, message: &Value) -> Answer {
        let response = self.mcp.handle(message);
        // Claude Code waits for a response even to a notification.
        let empty = || json!({ "jsonrpc": "2.0", "id": null, "result": {} });
        Box::pin(
            async move { Ok(json!({ "mcp_response": response.await?.unwrap_or_else(empty) })) },
        )
    }

    fn after_search(&self, result: Value) -> Value {
        match native_tools::without_keys(&self.permissions.rules, result) {
            None => json!({}),
            Some(result) => json!({
                "hookSpecificOutput": { "hookEventName": "PostToolUse", "updatedToolOutput": result },
            }),
        }
    }
}

fn at_once(answer: Value) -> Answer {
    ready(Ok(answer)).boxed()
}
