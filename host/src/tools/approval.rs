//! Gets the user's yes.

use std::sync::Arc;

use tackroom_plugin_api::{Approval, ApprovalRequest};

use super::Secrets;
use crate::ask::Asker;

/// Who can say yes in one attempt.
pub(super) struct Approver {
    asker: Option<Arc<dyn Asker>>,
    pub(super) pre_approved: bool,
    secrets: Secrets,
    prompt: tokio::sync::Mutex<()>,
}

impl Approver {
    pub(super) fn new(asker: Option<Arc<dyn Asker>>, pre_approved: bool, secrets: Secrets) -> Self {
        Self { asker, pre_approved, secrets, prompt: tokio::sync::Mutex::default() }
    }

    pub(super) fn can_ask(&self) -> bool {
        self.asker.is_some()
    }

    /// With `unenforced`, the reason why the action would run outside the sandbox, a yes in advance
    /// does not count. One request is shown at a time.
    pub(super) async fn approve(
        &self,
        request: &ApprovalRequest,
        unenforced: Option<&str>,
    ) -> Approval {
        let yes = Approval { approved: true, reason: String::new() };
        let denial = match (&self.asker, unenforced) {
            (_, None) if self.pre_approved => return yes,
            (None, None) => "it needs approval and there is nobody to ask. The user can allow it \
                             with --yes or tools.approval: \"allow\""
                .to_owned(),
            (None, Some(why)) => format!(
                "{why}, so here each command needs its own yes, and there is nobody to ask. The \
                 user can run Tackroom on a terminal, or set sandbox.mode: \"off\""
            ),
            (Some(asker), _) => {
                let mut shown = request.clone();
                self.secrets.scrub_in_place(&mut shown.summary);
                self.secrets.scrub_json(&mut shown.details);
                let _one_at_a_time = self.prompt.lock().await;
                if asker.approve(&shown).await {
                    return yes;
                }
                "the user did not approve it. Do not try to do the same in another way".to_owned()
            }
        };
        Approval { approved: false, reason: format!("`{}` was denied: {denial}.", request.tool) }
    }
}
