//! What a call needs after the guards: a rule that allows it, or the user's approval.

use std::sync::Arc;

use serde_json::Value;
use tackroom_plugin_api::{Approval, ApprovalRequest, EquivalentCall, SandboxMode};

use super::Gateway;
use crate::tools::approval::{Need, Reach};
use crate::tools::files::{ApprovedChange, CallContext};
use crate::tools::kind::{DryRun, ParsedCall};
use crate::tools::policy::Origin;
use crate::tools::rules::{Effect, Restriction};
use crate::tools::shorten::excerpt;
use crate::tools::toolbox::Definition;
use crate::types::DenialReason;
use crate::types::grant::ActionKind;

/// A harness's action with more parts than this must be approved as one that nobody has described.
const MAX_EQUIVALENTS: usize = 1000;

impl Gateway {
    /// Lets a call of a host tool through, or says why not. It returns what the user was shown to be
    /// at stake. `demand` is a guard's reason for asking.
    pub(super) async fn clear(
        &self,
        tool: &Definition,
        call: &ParsedCall,
        args: &Value,
        demand: Option<String>,
        context: &CallContext<'_>,
    ) -> Result<Option<ApprovedChange>, String> {
        let (name, reach) = (&tool.spec.name, self.reach(call));
        let needs_yes = !tool.spec.read_only && !self.approver.is_pre_approved(reach);
        let is_ruled = !tool.is_clients() && (needs_yes || !self.toolbox.rules.is_empty());
        let calls = if is_ruled { call.effects(name, args) } else { Vec::new() };
        let effects = self.effects(calls, |_| tool.origin()).await?;
        let demand = self.add_demand_of_rules(demand, name, &effects)?;
        let need = match (call.unconfined(), demand.as_deref()) {
            (Some(why), _) => Need::Unconfined(why),
            (None, Some(demand)) => Need::Demand(demand),
            (None, None) if needs_yes => Need::Yes(self.unallowed(&effects[..1])),
            (None, None) => return Ok(None),
        };
        if self.approver.has_yes(reach, &need).await {
            return Ok(None);
        }
        // With nobody to ask, a dry run would only let the model probe files unseen.
        let DryRun { summary, change } = match self.approver.can_ask() {
            true => call.dry_run(context).await?,
            false => DryRun::default(),
        };
        let request = self.approval_request(name, args, summary, demand.as_deref());
        self.approver.approve(&request, reach, need).await?;
        Ok(change)
    }

    /// Whether the rules let the model read this file without anybody being asked.
    pub(super) async fn may_read_unasked(&self, path: &str) -> bool {
        let calls = Vec::from_iter(
            (!self.toolbox.rules.is_empty()).then(|| EquivalentCall::on_file("read", path)),
        );
        let effects = self.effects(calls, |_| Origin::Host).await;
        effects.is_ok_and(|effects| self.restriction(&effects).is_none())
    }

    /// Gets the approval for an action of a harness's own tool. Without `equivalents`, the action may
    /// leave the sandbox. Rules that ask or deny need no look, because they turn such tools off.
    pub async fn approve_native(
        &self,
        request: &ApprovalRequest,
        mut equivalents: Vec<EquivalentCall>,
    ) -> Approval {
        let approved = async {
            if equivalents.len() > MAX_EQUIVALENTS {
                equivalents.clear();
            } else if equivalents.is_empty()
                && self.workspace.inputs.settings.mode == SandboxMode::Off
            {
                equivalents.push(EquivalentCall::of(&request.tool));
            }
            let origin = |tool: &str| match tool {
                "exec" | "write" | "edit" => Origin::Host,
                _ => Origin::Other,
            };
            let effects = self.effects(equivalents, origin).await?;
            let need =
                if effects.is_empty() { Need::OwnYes } else { Need::Yes(self.unallowed(&effects)) };
            self.approver.approve(request, Reach::Unlimited, need).await
        };
        let denial = approved.await.err();
        Approval { approved: denial.is_none(), reason: denial.unwrap_or_default() }
    }

    fn reach(&self, call: &ParsedCall) -> Reach {
        let is_confined = self.workspace.inputs.settings.mode != SandboxMode::Off
            && !matches!(call, ParsedCall::Plugin(_))
            && call.unconfined().is_none();
        if is_confined { Reach::Confined } else { Reach::Unlimited }
    }

    async fn effects(
        &self,
        calls: Vec<EquivalentCall>,
        origin: impl Fn(&str) -> Origin,
    ) -> Result<Vec<Effect>, String> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let calls = Vec::from_iter(calls.into_iter().map(|call| (origin(&call.tool), call)));
        let workspace = Arc::clone(&self.workspace);
        let read = move || {
            calls.into_iter().map(|(origin, call)| Effect::of(call, origin, &workspace)).collect()
        };
        tokio::task::spawn_blocking(read)
            .await
            .map_err(|error| format!("The call cannot be checked: {error}"))
    }

    fn restriction(&self, effects: &[Effect]) -> Option<Restriction> {
        effects
            .iter()
            .filter_map(|it| self.toolbox.rules.restriction(it, self.workspace.root()))
            .max()
    }

    /// It fails if a rule denies the call.
    fn add_demand_of_rules(
        &self,
        demand: Option<String>,
        tool: &str,
        effects: &[Effect],
    ) -> Result<Option<String>, String> {
        match self.restriction(effects) {
            Some(Restriction::Deny(why)) => Err(self.deny(tool, &why, DenialReason::Policy)),
            Some(Restriction::Ask(why)) => {
                Ok(Some(demand.map_or(why.clone(), |it| format!("{it}; {why}"))))
            }
            None => Ok(demand),
        }
    }

    fn unallowed(&self, effects: &[Effect]) -> Vec<ActionKind> {
        let unallowed = |effect| self.toolbox.rules.unallowed(effect, self.workspace.root());
        effects.iter().flat_map(unallowed).collect()
    }

    /// Without a `summary`, the arguments describe the call. A `demand` goes above that.
    pub(super) fn approval_request(
        &self,
        tool: &str,
        args: &Value,
        summary: Option<String>,
        demand: Option<&str>,
    ) -> ApprovalRequest {
        // Keys go before the summary is cut short, which could leave a part of one.
        let mut details = args.clone();
        self.secrets.scrub_json(&mut details);
        let mut summary =
            summary.unwrap_or_else(|| format!("{tool} {}", excerpt(&details.to_string(), 2000)));
        if let Some(demand) = demand {
            summary.insert_str(0, &format!("[{demand}]\n"));
        }
        ApprovalRequest { tool: tool.to_owned(), summary, details }
    }
}
