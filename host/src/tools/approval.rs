//! Gets the user's yes, and keeps a list of what was denied.

use std::sync::Arc;

use parking_lot::Mutex;
use tackroom_plugin_api::{Approval, ApprovalRequest};

use super::shorten::excerpt;
use crate::secrets::Secrets;
use crate::types::ask::Asker;
use crate::types::{Denial, DenialReason};

/// How much of an action's description a [`Denial`] keeps.
const SUMMARY_BYTES: usize = 2000;

/// Why a command would run outside the sandbox. It then needs an approval of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unconfined {
    /// This system cannot enforce the sandbox, for this reason.
    NoSandbox(&'static str),
    /// The model asked for it, with `outsideSandbox`.
    Requested,
}

/// Why only a person can approve an action, so that a yes in advance does not count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NeedsPerson<'a> {
    Unconfined(Unconfined),
    /// A guard demands it, in these words.
    Guard(&'a str),
}

/// Which actions have their yes in advance.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PreApproval {
    #[default]
    Nothing,
    /// Those that the sandbox confines. A user's token can approve no others.
    Confined,
    Everything,
}

/// Whether the sandbox limits what an action can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Confined,
    /// It has the host's own rights, or a harness decides which rights it has.
    Unlimited,
}

/// Who can say yes in one attempt.
pub(super) struct Approver {
    asker: Option<Arc<dyn Asker>>,
    pre_approval: PreApproval,
    secrets: Secrets,
    prompt: tokio::sync::Mutex<()>,
    denials: Mutex<Vec<Denial>>,
}

impl Approver {
    pub(super) fn new(
        asker: Option<Arc<dyn Asker>>,
        pre_approval: PreApproval,
        secrets: Secrets,
    ) -> Self {
        let (prompt, denials) = Default::default();
        Self { asker, pre_approval, secrets, prompt, denials }
    }

    pub(super) fn can_ask(&self) -> bool {
        self.asker.is_some()
    }

    pub(super) fn is_pre_approved(&self, reach: Reach) -> bool {
        matches!(
            (self.pre_approval, reach),
            (PreApproval::Everything, _) | (PreApproval::Confined, Reach::Confined)
        )
    }

    /// One request is shown at a time.
    pub(super) async fn approve(
        &self,
        request: &ApprovalRequest,
        reach: Reach,
        needs_person: Option<NeedsPerson<'_>>,
    ) -> Approval {
        let yes = Approval { approved: true, reason: String::new() };
        let denial = match (&self.asker, needs_person) {
            (_, None) if self.is_pre_approved(reach) => return yes,
            (None, None) => "it needs approval and there is nobody to ask. The user can allow it \
                             with --yes or tools.approval: \"allow\""
                .to_owned(),
            (None, Some(NeedsPerson::Unconfined(Unconfined::NoSandbox(why)))) => format!(
                "{why}, so here each command needs its own yes, and there is nobody to ask. The \
                 user can run Tackroom on a terminal, or set sandbox.mode: \"off\""
            ),
            (None, Some(NeedsPerson::Guard(demand))) => format!(
                "{demand}. Only a person can give that approval, and there is nobody to ask. The \
                 user can run Tackroom on a terminal"
            ),
            (None, Some(NeedsPerson::Unconfined(Unconfined::Requested))) => {
                "a command outside the sandbox always needs its own approval, and there is nobody \
                 to ask. The user can run Tackroom on a terminal, or open what the command needs \
                 with sandbox.network, sandbox.readable or sandbox.writable"
                    .to_owned()
            }
            (Some(asker), _) => {
                let mut shown = request.clone();
                self.secrets.scrub_in_place(&mut shown.summary);
                self.secrets.scrub_json(&mut shown.details);
                let _one_at_a_time = self.prompt.lock().await;
                let answer = match reach {
                    Reach::Confined => asker.approve_confined(&shown),
                    Reach::Unlimited => asker.approve(&shown),
                };
                if answer.await {
                    return yes;
                }
                "the user did not approve it. Do not try to do the same in another way".to_owned()
            }
        };
        let reason = if self.can_ask() { DenialReason::User } else { DenialReason::Unattended };
        self.record_denial(&request.tool, &request.summary, reason);
        Approval { approved: false, reason: format!("`{}` was denied: {denial}.", request.tool) }
    }

    pub(super) fn record_denial(&self, tool: &str, summary: &str, reason: DenialReason) {
        let [tool, summary] =
            [tool, summary].map(|text| excerpt(&self.secrets.scrub(text), SUMMARY_BYTES));
        self.denials.lock().push(Denial { tool, summary, reason });
    }

    pub(super) fn denials(&self) -> Vec<Denial> {
        self.denials.lock().clone()
    }
}
