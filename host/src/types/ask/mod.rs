//! The way from a turn to whoever can answer for the user.

mod form;
#[cfg(test)]
mod tests;

use tackroom_plugin_api::{Answers, ApprovalRequest, Question, async_trait};

pub use form::{Form, parse_reply, render};

/// Puts approvals and questions to a person. A turn without one denies whatever needs a yes.
///
/// Dropping one of the futures withdraws the request.
#[async_trait]
pub trait Asker: Send + Sync + 'static {
    /// Whether the user said yes.
    async fn approve(&self, request: &ApprovalRequest) -> bool;

    /// The same for an action that stays inside the sandbox, for an asker that tells the two apart.
    async fn approve_confined(&self, request: &ApprovalRequest) -> bool {
        self.approve(request).await
    }

    /// The user's answers; a question that is left out has none.
    async fn ask(&self, questions: &[Question]) -> Answers;
}
