//! Answers an agent that asks before a call of its own tool, and takes only a yes or a no.

use crate::{ApprovalRequest, Failure, NativeCall, ToolCall, ToolPolicy, Turn};

/// A call that an agent holds back until it is answered. Its arguments cannot be changed.
#[derive(Debug, Clone, Default)]
pub struct PermissionRequest {
    /// What the guards see, with the id of the call's [`Event::ToolStart`](crate::Event::ToolStart).
    pub call: ToolCall,
    /// What the user sees.
    pub approval: ApprovalRequest,
    /// Whether a yes grants more than `call` shows, such as leaving a sandbox. The user is then
    /// shown `approval` even after approving the call for a guard.
    pub grants_more: bool,
}

/// The answer to a [`PermissionRequest`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Permission {
    /// The call may run.
    Granted,
    /// It did not pass the guards, for this reason.
    Denied(String),
    /// The user did not approve it, or could not be asked.
    NotApproved,
}

impl PermissionRequest {
    /// Asks the guards, if there are any, and then the user.
    pub fn decide(
        self,
        policy: &ToolPolicy,
        turn: &Turn,
    ) -> impl Future<Output = Result<Permission, Failure>> + Send + use<> {
        let (Self { call, approval, grants_more }, turn) = (self, turn.clone());
        let call = NativeCall { call, can_rewrite: false };
        let check = policy.guarded.then(|| turn.check_tool_call(&call));
        async move {
            if let Some(check) = check {
                let check = check.await?;
                if !check.allowed {
                    return Ok(Permission::Denied(check.reason));
                }
                if check.approved && !grants_more {
                    return Ok(Permission::Granted);
                }
            }
            let is_approved = turn.request_approval(&approval).await?.approved;
            Ok(if is_approved { Permission::Granted } else { Permission::NotApproved })
        }
    }
}
