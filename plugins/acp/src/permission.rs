//! Answers an agent's permission requests.

use serde_json::json;
use tackroom_plugin_api::agent::{Permission, PermissionRequest};
use tackroom_plugin_api::{ApprovalRequest, EquivalentCall, ToolCall};

use crate::acp::PermissionOptionKind::{self, AllowOnce, RejectAlways, RejectOnce};
use crate::acp::{self, RequestPermissionOutcome as Outcome};
use crate::attempt::Context;
use crate::calls::{self, Asked};
use crate::template;

pub struct Decision {
    pub outcome: Outcome,
    /// The action, if a guard or the user refused it.
    pub denied: Option<String>,
}

impl Decision {
    pub fn cancelled() -> Self {
        Self { outcome: Outcome::Cancelled, denied: None }
    }
}

/// Asks the guards and the user, unless the call is harmless. It never chooses `allow_always`,
/// because the agent would then stop asking.
pub fn decide(
    Context { attempt, turn, .. }: &Context,
    request: acp::RequestPermissionRequest,
    asked: Asked,
) -> impl Future<Output = Decision> + use<> {
    let question = match asked {
        Asked::Harmless => None,
        Asked::Native(tool, call) => {
            let (approval, guarded) = (describe(tool.clone(), &call), for_guards(tool, &call));
            let equivalents = vec![equivalent(&guarded, call.kind)];
            let asking =
                PermissionRequest { call: guarded, approval, grants_more: false, equivalents };
            Some((call.title, asking.decide(&attempt.tool_policy, turn)))
        }
    };
    async move {
        let choose = |kinds: &[PermissionOptionKind]| {
            let offered = |kind| request.options.iter().find(|option| option.kind == kind);
            kinds.iter().copied().find_map(offered).map_or(Outcome::Cancelled, |option| {
                Outcome::Selected(acp::SelectedPermissionOutcome::new(option.option_id.clone()))
            })
        };
        let denied = match question {
            None => None,
            Some((title, permission)) => match permission.await {
                Ok(permission) => (permission != Permission::Granted).then_some(title),
                Err(_) => return Decision::cancelled(),
            },
        };
        let kinds: &[_] = if denied.is_some() { &[RejectOnce, RejectAlways] } else { &[AllowOnce] };
        Decision { outcome: choose(kinds), denied }
    }
}

/// The call as the guards see it. `recorded_name` is its name in the transcript.
fn for_guards(recorded_name: String, call: &acp::ToolCall) -> ToolCall {
    let acp::ToolCall { tool_call_id, name, kind, raw_input, title, locations, content, .. } = call;
    // A title may be a command of one word, with which a model could choose the tool's name.
    let name = match name {
        None if *kind != acp::ToolKind::Other => template::text_of(&json!(kind)),
        _ => recorded_name,
    };
    // Some agents report no input. The guards then get all else that describes the call.
    let input = raw_input.clone().filter(|it| it.as_object().is_some_and(|it| !it.is_empty()));
    let args = input.unwrap_or_else(|| {
        json!({ "title": title, "input": raw_input, "locations": locations, "content": content })
    });
    ToolCall { id: tool_call_id.to_string(), name, args }
}

/// An agent with tools of its own runs only without a sandbox, so no call can leave one.
fn equivalent(ToolCall { name, args, .. }: &ToolCall, kind: acp::ToolKind) -> EquivalentCall {
    match args["command"].as_str() {
        // With `args`, the `command` would be only a part of the line.
        Some(command) if kind == acp::ToolKind::Execute && args["args"].is_null() => {
            EquivalentCall::exec(command)
        }
        _ => EquivalentCall::of(name),
    }
}

/// The title is the agent's own account, so the user also sees the input and any diff.
fn describe(tool: String, call: &acp::ToolCall) -> ApprovalRequest {
    let input = call.raw_input.as_ref().filter(|input| **input != json!({}));
    let parts = [
        call.title.clone(),
        input.map(ToString::to_string).unwrap_or_default(),
        calls::output(call),
    ];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    let details = json!({ "kind": call.kind, "input": input, "locations": call.locations });
    ApprovalRequest { tool, summary: parts.join("\n"), details }
}
