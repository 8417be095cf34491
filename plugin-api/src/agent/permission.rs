//! Answers an agent that asks before a call of its own tool, and takes only a yes or a no.

use crate::{ApprovalRequest, EquivalentCall, Failure, NativeCall, ToolCall, ToolPolicy, Turn};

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
    /// What the call amounts to, as for [`Turn::request_approval_as`]. It is empty if that is not
    /// known, or if the call may leave the sandbox.
    pub equivalents: Vec<EquivalentCall>,
}

/// The answer to a [`PermissionRequest`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Permission {
    /// The call may run.
    Granted,
    /// The guards or the user did not allow it, for this reason.
    Denied(String),
}

impl PermissionRequest {
    /// Asks the guards, if there are any, and then the user.
    pub fn decide(
        self,
        policy: &ToolPolicy,
        turn: &Turn,
    ) -> impl Future<Output = Result<Permission, Failure>> + Send + use<> {
        let (Self { call, approval, grants_more, equivalents }, turn) = (self, turn.clone());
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
            let answer = turn.request_approval_as(&approval, &equivalents).await?;
            Ok(if answer.approved {
                Permission::Granted
            } else {
                Permission::Denied(answer.reason)
            })
        }
    }
}
