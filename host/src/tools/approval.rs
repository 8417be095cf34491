//! Gets the user's yes, and keeps a list of what was denied.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tackroom_plugin_api::{ApprovalRequest, async_trait};

use super::shorten::excerpt;
use crate::secrets::Secrets;
use crate::types::ask::{Asker, Decision, PendingApproval};
use crate::types::grant::{ActionKind, Grant};
use crate::types::{Denial, DenialReason};

/// How much of an action's description a [`Denial`] keeps.
const SUMMARY_BYTES: usize = 2000;
/// How much of the user's reason for a denial the model gets.
const MAX_REASON_BYTES: usize = 16 << 10;
const MAX_OFFER_BYTES: usize = 300;

/// Why a command would run outside the sandbox. It then needs an approval of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unconfined {
    /// This system cannot enforce the sandbox, for this reason.
    NoSandbox(&'static str),
    /// The model asked for it, with `outsideSandbox`.
    Requested,
}

/// What an action needs before it runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Need<'a> {
    /// A yes for each of these kinds of action, which may have been given for the whole session.
    Yes(Vec<ActionKind>),
    /// A yes for this very action, or else for all actions in advance.
    OwnYes,
    /// A person's yes, because it runs outside the sandbox.
    Unconfined(Unconfined),
    /// A person's yes, because a guard or a rule demands it in these words.
    Demand(&'a str),
}

impl Need<'_> {
    fn why_nobody_can_meet_it(&self) -> String {
        match self {
            Self::Yes(_) | Self::OwnYes => {
                "it needs approval and there is nobody to ask. The user can allow it \
                 with --yes or tools.approval: \"allow\"."
                    .to_owned()
            }
            Self::Unconfined(Unconfined::NoSandbox(why)) => format!(
                "{why}, so here each command needs its own yes, and there is nobody to ask. The \
                 user can run Tackroom on a terminal, or set sandbox.mode: \"off\"."
            ),
            Self::Unconfined(Unconfined::Requested) => {
                "a command outside the sandbox always needs its own approval, and there is nobody \
                 to ask. The user can run Tackroom on a terminal, or open what the command needs \
                 with sandbox.network, sandbox.readable or sandbox.writable."
                    .to_owned()
            }
            Self::Demand(demand) => format!(
                "{demand}. Only a person can give that approval, and there is nobody to ask. The \
                 user can run Tackroom on a terminal."
            ),
        }
    }
}

/// Keeps what the user approves for the rest of a session.
#[async_trait]
pub trait SessionGrants: Send + Sync {
    async fn all(&self) -> Vec<Grant>;
    fn add(&self, grant: Grant);
}

/// The circumstances that a [`Grant`] is tied to.
pub(super) struct GrantScope {
    pub workspace: String,
    pub is_sandboxed: bool,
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
    grants: Arc<dyn SessionGrants>,
    scope: GrantScope,
    secrets: Secrets,
    prompt: tokio::sync::Mutex<()>,
    denials: Mutex<Vec<Denial>>,
}

impl Approver {
    pub(super) fn new(
        asker: Option<Arc<dyn Asker>>,
        pre_approval: PreApproval,
        grants: Arc<dyn SessionGrants>,
        scope: GrantScope,
        secrets: Secrets,
    ) -> Self {
        let (prompt, denials) = Default::default();
        Self { asker, pre_approval, grants, scope, secrets, prompt, denials }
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

    /// Whether the action may run without anybody being asked.
    pub(super) async fn has_yes(&self, reach: Reach, need: &Need<'_>) -> bool {
        match need {
            Need::Yes(_) | Need::OwnYes if self.is_pre_approved(reach) => true,
            Need::Yes(kinds) => self.ungranted(reach, kinds).await.is_empty(),
            _ => false,
        }
    }

    async fn ungranted(&self, reach: Reach, kinds: &[ActionKind]) -> Vec<ActionKind> {
        if kinds.is_empty() {
            return Vec::new();
        }
        let holds = |grant: &Grant| {
            grant.workspace == self.scope.workspace
                && (self.scope.is_sandboxed || !grant.was_sandboxed)
                && (reach == Reach::Confined || grant.needed_admin)
        };
        let grants = self.grants.all().await.into_iter().filter(holds);
        let mut known: HashSet<_> = grants.flat_map(|grant| grant.kinds).collect();
        kinds.iter().filter(|kind| known.insert((*kind).clone())).cloned().collect()
    }

    /// The error is for the model. One request is shown at a time.
    pub(super) async fn approve(
        &self,
        request: &ApprovalRequest,
        reach: Reach,
        need: Need<'_>,
    ) -> Result<(), String> {
        // The answer to an earlier request may cover this one too.
        let _one_at_a_time = self.prompt.lock().await;
        if self.has_yes(reach, &need).await {
            return Ok(());
        }
        let (why, reason) = match &self.asker {
            None => (need.why_nobody_can_meet_it(), DenialReason::Unattended),
            Some(asker) => match self.ask(&**asker, request, reach, &need).await {
                Decision::Allow | Decision::AllowForSession => return Ok(()),
                Decision::Deny(reason) if reason.trim().is_empty() => {
                    let why =
                        "the user did not approve it. Do not try to do the same in another way.";
                    (why.to_owned(), DenialReason::User)
                }
                Decision::Deny(reason) => {
                    let reason = excerpt(&self.secrets.scrub(reason.trim()), MAX_REASON_BYTES);
                    (format!("the user did not approve it, and said: {reason}"), DenialReason::User)
                }
            },
        };
        self.record_denial(&request.tool, &request.summary, reason);
        Err(format!("`{}` was denied: {why}", request.tool))
    }

    async fn ask(
        &self,
        asker: &dyn Asker,
        request: &ApprovalRequest,
        reach: Reach,
        need: &Need<'_>,
    ) -> Decision {
        let kinds = match need {
            Need::Yes(kinds) => self.ungranted(reach, kinds).await,
            _ => Vec::new(),
        };
        // A key must not be stored, and the user must be able to read all that she would allow.
        let (offer, stored) = (ActionKind::describe(&kinds), json!(kinds));
        let mut masked = stored.clone();
        self.secrets.scrub_json(&mut masked);
        let is_offered = !kinds.is_empty() && offer.len() <= MAX_OFFER_BYTES && masked == stored;
        let (needs_admin, for_session) = (reach == Reach::Unlimited, is_offered.then_some(offer));
        let mut approval = PendingApproval { request: request.clone(), needs_admin, for_session };
        self.secrets.scrub_in_place(&mut approval.request.summary);
        self.secrets.scrub_json(&mut approval.request.details);

        let decision = asker.decide(&approval).await;
        if decision == Decision::AllowForSession && is_offered {
            let (workspace, was_sandboxed) =
                (self.scope.workspace.clone(), self.scope.is_sandboxed);
            self.grants.add(Grant { kinds, workspace, was_sandboxed, needed_admin: needs_admin });
        }
        decision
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
