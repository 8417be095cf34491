//! Answers an agent's permission requests.

use serde_json::json;
use tackroom_plugin_api::{ApprovalRequest, Turn};

use crate::acp::PermissionOptionKind::{self, AllowOnce, RejectAlways, RejectOnce};
use crate::acp::{self, RequestPermissionOutcome as Outcome};
use crate::calls::{self, Asked};

pub struct Decision {
    pub outcome: Outcome,
    /// The action, if the user refused it.
    pub denied: Option<String>,
}

impl Decision {
    pub fn cancelled() -> Self {
        Self { outcome: Outcome::Cancelled, denied: None }
    }
}

/// Asks the user, unless the call is harmless. It never chooses `allow_always`, because the agent
/// would then stop asking.
pub fn decide(
    turn: &Turn,
    request: acp::RequestPermissionRequest,
    asked: Asked,
) -> impl Future<Output = Decision> + use<> {
    let question = match asked {
        Asked::Harmless => None,
        Asked::Native(tool, call) => {
            let approval = turn.request_approval(&describe(tool, &call));
            Some((call.title, approval))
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
            Some((title, approval)) => match approval.await {
                Ok(approval) => (!approval.approved).then_some(title),
                Err(_) => return Decision::cancelled(),
            },
        };
        let kinds: &[_] = if denied.is_some() { &[RejectOnce, RejectAlways] } else { &[AllowOnce] };
        Decision { outcome: choose(kinds), denied }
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
