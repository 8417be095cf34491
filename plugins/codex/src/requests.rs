//! Answers Codex's requests during a turn: host tools, approvals and questions.

use std::future::ready;
use std::path::Path;
use std::pin::Pin;

use serde::Deserialize as _;
use serde_json::{Map, Value, json};
use tackroom_plugin_api::agent::{Permission, PermissionRequest};
use tackroom_plugin_api::{
    ApprovalRequest, Attempt, EquivalentCall, Failure, Question, QuestionOption, ToolCall,
    ToolResult, Turn, tracing,
};

use crate::host_tools::host_name;
use crate::messages::{
    Choice, CommandApproval, Elicitation, HostToolCall, ItemKind, PatchApproval, Questions,
    Request, ToolApproval, UserQuestion,
};
use crate::native_tools::NativeToolMode;
use crate::stream::Stream;
use crate::{approvals, items};

type Answer = Pin<Box<dyn Future<Output = Result<Response, Failure>> + Send>>;

pub struct Response {
    pub result: Value,
    /// Why the call was denied. Codex takes no reason in `result`.
    pub denial: Option<String>,
}

impl From<Value> for Response {
    fn from(result: Value) -> Self {
        Self { result, denial: None }
    }
}

/// The turn that a request belongs to.
pub struct Context<'a> {
    pub attempt: &'a Attempt,
    pub turn: &'a Turn,
    pub tools: &'a NativeToolMode,
    /// The file in which Codex keeps the thread.
    pub rollout: Option<&'a Path>,
    pub stream: &'a Stream<'a>,
}

impl Context<'_> {
    /// Starts the host's service for a request.
    pub fn answer(&self, request: Request) -> Answer {
        match request {
            Request::ToolCall(HostToolCall { call_id, tool, arguments }) => {
                let name = host_name(self.attempt, &tool);
                let result = self.turn.call_tool(&ToolCall { id: call_id, name, args: arguments });
                Box::pin(async move { Ok(tool_answer(&result.await?).into()) })
            }
            Request::Questions(Questions { questions }) => {
                let questions: Vec<_> = questions.into_iter().map(question).collect();
                let asked = self.turn.ask_user(&questions);
                Box::pin(async move {
                    let answers = asked.await?.into_iter();
                    let answers = answers.map(|(id, it)| (id, json!({ "answers": it.as_slice() })));
                    Ok(json!({ "answers": answers.collect::<Map<_, _>>() }).into())
                })
            }
            Request::CommandApproval(request) => self.approve_command(&request),
            Request::PatchApproval(request) => self.approve_patch(&request),
            // Only the operator may widen the sandbox, so no permission is granted.
            Request::Permissions => {
                Box::pin(ready(Ok(json!({ "permissions": {}, "scope": "turn" }).into())))
            }
            Request::Elicitation(request) => self.approve_mcp_call(request),
        }
    }

    fn approve_command(&self, request: &CommandApproval) -> Answer {
        let fallback = match self.stream.open_call(&request.item_id) {
            Some(ItemKind::CommandExecution { command, .. }) => Some(command),
            _ => request.reason.as_ref(),
        };
        let command = request.command.as_ref().or(fallback).map_or("", String::as_str);
        let summary = approvals::command(self.attempt, command, request, self.rollout);
        let details = json!({ "cwd": request.cwd, "reason": request.reason });
        // The summary has more than the command only if that may leave the sandbox.
        let grants_more = summary != command;
        let call = items::command(&request.item_id, command, request.cwd.as_deref());
        let equivalents = Vec::from_iter((!grants_more).then(|| EquivalentCall::exec(command)));
        let permission = self.ask(call, summary, details, equivalents);
        Box::pin(async move { Ok(decision(permission.await?)) })
    }

    fn approve_patch(&self, request: &PatchApproval) -> Answer {
        let changes = match self.stream.open_call(&request.item_id) {
            Some(ItemKind::FileChange { changes, .. }) => changes.clone(),
            _ => Vec::new(),
        };
        let summary = match approvals::patch(self.attempt, &changes) {
            Ok(summary) => summary,
            Err((path, refusal)) => {
                let why = format!("the patch of {path:?} was refused: {refusal}");
                tracing::warn!("{why}");
                return Box::pin(ready(Ok(decision(Permission::Denied(why)))));
            }
        };
        let details = json!({ "changes": changes, "reason": request.reason });
        let call = items::patch(&request.item_id, &changes);
        let equivalents = changes.iter().flat_map(approvals::equivalents).collect();
        let (permission, attempt) =
            (self.ask(call, summary.clone(), details, equivalents), self.attempt.clone());
        Box::pin(async move {
            Ok(decision(match permission.await? {
                // The paths are checked again, because a link may have changed meanwhile.
                Permission::Granted if approvals::patch(&attempt, &changes) != Ok(summary) => {
                    Permission::Denied("a file changed while the user was being asked".to_owned())
                }
                permission => permission,
            }))
        })
    }

    /// Codex uses an elicitation to ask whether it may call an MCP server's tool. Any other
    /// elicitation is a form, which the host cannot show.
    fn approve_mcp_call(&self, Elicitation { server_name, message, meta }: Elicitation) -> Answer {
        let call = ToolApproval::deserialize(meta).ok();
        let permission =
            call.filter(|call| call.codex_approval_kind == "mcp_tool_call").map(|it| {
                let equivalents = vec![EquivalentCall::of(&server_name)];
                let call =
                    ToolCall { id: String::new(), name: server_name, args: it.tool_params.clone() };
                self.ask(call, message.unwrap_or_default(), it.tool_params, equivalents)
            });
        Box::pin(async move {
            if let Some(permission) = permission
                && permission.await? == Permission::Granted
            {
                return Ok(json!({ "action": "accept", "content": {} }).into());
            }
            Ok(json!({ "action": "decline" }).into())
        })
    }

    /// Asks whether a native tool may act. If native tools are off, the answer is always no. A call
    /// without `equivalents` may leave the sandbox.
    fn ask(
        &self,
        call: ToolCall,
        summary: String,
        details: Value,
        equivalents: Vec<EquivalentCall>,
    ) -> impl Future<Output = Result<Permission, Failure>> + Send + use<> {
        let approval = ApprovalRequest { tool: call.name.clone(), summary, details };
        let request =
            PermissionRequest { call, approval, grants_more: equivalents.is_empty(), equivalents };
        let asked =
            (!self.tools.is_off()).then(|| request.decide(&self.attempt.tool_policy, self.turn));
        async move {
            let off = || Permission::Denied("Codex's own tools are off in this turn".to_owned());
            let Some(asked) = asked else { return Ok(off()) };
            asked.await
        }
    }
}

fn decision(permission: Permission) -> Response {
    let (decision, denial) = match permission {
        Permission::Granted => ("accept", None),
        Permission::Denied(reason) => ("decline", Some(reason)),
    };
    Response { result: json!({ "decision": decision }), denial }
}

fn tool_answer(result: &ToolResult) -> Value {
    // The model never sees `success`, so the text itself must say that the call failed.
    let text = if result.is_error { &format!("Error: {}", result.text) } else { &result.text };
    let images = result.media.iter().filter(|file| file.is_image());
    let images = images.map(|it| json!({ "type": "inputImage", "imageUrl": it.to_data_url() }));
    let content = [json!({ "type": "inputText", "text": text })].into_iter().chain(images);
    json!({ "success": !result.is_error, "contentItems": content.collect::<Vec<_>>() })
}

fn question(asked: UserQuestion) -> Question {
    let UserQuestion { id, header, question, options, is_other, is_secret } = asked;
    let option = |Choice { label, description }| QuestionOption { label, description };
    let options = options.into_iter().flatten().map(option).collect();
    Question { id, header, question, options, is_other, is_secret }
}
