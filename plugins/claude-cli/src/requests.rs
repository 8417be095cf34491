//! Answers Claude Code's requests: host tools over MCP, permission for native tools, and questions.

use std::collections::HashMap;
use std::future::ready;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};
use tackroom_plugin_api::agent::{McpOptions, McpServer};
use tackroom_plugin_api::files::FileRules;
use tackroom_plugin_api::process::IdleTimer;
use tackroom_plugin_api::tokio::task::{AbortHandle, JoinSet};
use tackroom_plugin_api::{Attempt, Failure, FailureKind, Turn};

use crate::messages::{Hook, Request};
use crate::native_tools::{self, Verdict};

type Answer = BoxFuture<'static, Result<Value, Failure>>;

pub struct Requests<'a> {
    turn: &'a Turn,
    mcp: McpServer,
    rules: FileRules,
    native_tools: Vec<&'static str>,
    idle: IdleTimer,
    /// Each task gives the response to send, if there is one.
    tasks: JoinSet<Option<Value>>,
    tasks_by_request: HashMap<String, AbortHandle>,
}

impl<'a> Requests<'a> {
    pub fn new(
        attempt: &Attempt,
        turn: &'a Turn,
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
            turn,
            mcp: McpServer::new(attempt, turn, options),
            rules: FileRules::of(attempt),
            native_tools,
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
            Request::CanUseTool { tool_name, input } => self.permit(tool_name, input),
            Request::HookCallback { input: Hook::PreToolUse { tool_name, tool_input } } => {
                at_once(self.before_tool(&tool_name, &tool_input))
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

    fn judge(&self, tool: &str, input: &Value) -> Verdict {
        if tool.starts_with(McpServer::TOOL_PREFIX) {
            // The host applies its own policy when the call arrives.
            Verdict::Allow
        } else if self.native_tools.contains(&tool) {
            native_tools::judge(&self.rules, tool, input)
        } else {
            Verdict::Deny(format!("`{tool}` is off in this turn."))
        }
    }

    /// A hook must answer quickly. Its answer `ask` leads to `can_use_tool`, which may wait for
    /// the user.
    fn before_tool(&self, tool: &str, input: &Value) -> Value {
        let (decision, reason) = match self.judge(tool, input) {
            Verdict::Allow => ("allow", String::new()),
            Verdict::Approve(_) | Verdict::Ask(_) => ("ask", String::new()),
            Verdict::Deny(reason) => ("deny", reason),
        };
        json!({ "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": decision,
            "permissionDecisionReason": reason,
        } })
    }

    fn after_search(&self, result: Value) -> Value {
        match native_tools::without_keys(&self.rules, result) {
            None => json!({}),
            Some(result) => json!({
                "hookSpecificOutput": { "hookEventName": "PostToolUse", "updatedToolOutput": result },
            }),
        }
    }

    fn permit(&self, tool: String, mut input: Value) -> Answer {
        let allow = |input| json!({ "behavior": "allow", "updatedInput": input });
        let deny = |reason: &str| json!({ "behavior": "deny", "message": reason });
        match self.judge(&tool, &input) {
            Verdict::Allow => at_once(allow(input)),
            Verdict::Deny(reason) => at_once(deny(&reason)),
            Verdict::Approve(request) => {
                let (approval, rules) = (self.turn.request_approval(&request), self.rules.clone());
                Box::pin(async move {
                    let approval = approval.await?;
                    // The path is checked again, because a link may have changed meanwhile.
                    Ok(match native_tools::judge(&rules, &tool, &input) {
                        Verdict::Deny(reason) => deny(&reason),
                        _ if approval.approved => allow(input),
                        _ => deny(&approval.reason),
                    })
                })
            }
            Verdict::Ask(questions) => {
                let answers = self.turn.ask_user(&questions);
                Box::pin(async move {
                    let mut answers = answers.await?;
                    let given = questions.into_iter().filter_map(|asked| {
                        Some((asked.question, Value::from(answers.remove(&asked.id)??)))
                    });
                    let given: Map<_, _> = given.collect();
                    if given.is_empty() {
                        return Ok(deny("Nobody answered. Go on by your own judgement."));
                    }
                    input["answers"] = given.into();
                    Ok(allow(input))
                })
            }
        }
    }
}

fn at_once(answer: Value) -> Answer {
    ready(Ok(answer)).boxed()
}
