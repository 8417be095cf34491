//! The way from a turn to whoever can answer for the user.

mod form;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use tackroom_plugin_api::{Answers, ApprovalRequest, Question, async_trait};

pub use form::{Form, parse_reply, render};

/// An action that waits for the user's decision.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PendingApproval {
    /// The action.
    #[serde(flatten)]
    pub request: ApprovalRequest,
    /// Whether the sandbox does not confine the action.
    #[serde(default)]
    pub needs_admin: bool,
    /// What [`Decision::AllowForSession`] would allow, such as "all `cargo test` commands". It is
    /// `None` if the action must be approved each time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_session: Option<String>,
}

/// The user's answer to an approval.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// The action may run.
    Allow,
    /// So may all later ones of its kind in the session, if the approval offers that.
    AllowForSession,
    /// The action must not run. The model is told the reason, which may be empty.
    Deny(String),
}

impl Decision {
    /// Whether the action may run.
    pub fn allows(&self) -> bool {
        !matches!(self, Self::Deny(_))
    }
}

/// A denial without a reason.
impl Default for Decision {
    fn default() -> Self {
        Self::Deny(String::new())
    }
}

impl From<bool> for Decision {
    fn from(is_approved: bool) -> Self {
        if is_approved { Self::Allow } else { Self::default() }
    }
}

/// Puts approvals and questions to a person. A turn without one denies whatever needs a yes.
///
/// Dropping one of the futures withdraws the request.
#[async_trait]
pub trait Asker: Send + Sync + 'static {
    /// Whether the user said yes.
    async fn approve(&self, request: &ApprovalRequest) -> bool;

    /// The same with all the choices. The host calls this method, which by default calls `approve`.
    async fn decide(&self, approval: &PendingApproval) -> Decision {
        self.approve(&approval.request).await.into()
    }

    /// The user's answers; a question that is left out has none.
    async fn ask(&self, questions: &[Question]) -> Answers;
}
