//! Which harness runs a model.

mod error;
mod policy;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Serialize;
use tackroom_plugin_api::{Failure, ModelQuery, Support};

pub use error::{Cause, SelectionError};
pub use policy::{Policy, Runtime, policy, policy_entries};

use crate::config::{KeyPath, fold_id};
use crate::models::ResolvedModel;
use crate::types::registry::{BUILTIN, HarnessEntry, Registry};

/// The harness for a model, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Selection {
    /// The harness's id, or `builtin`.
    pub harness: String,
    /// Why it was chosen, for people.
    pub reason: String,
    /// What the policy asked for.
    #[schemars(with = "String")]
    pub policy: Runtime,
    /// The key of that policy; absent if none applies.
    #[schemars(with = "Option<String>")]
    pub rule: Option<KeyPath>,
    /// The answer of each harness that was considered, in order of id.
    pub candidates: Vec<Candidate>,
}

/// One harness's answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Candidate {
    /// The harness's id.
    pub id: String,
    /// The plugin that brought it.
    pub plugin: String,
    /// Whether it claims the model.
    pub supported: bool,
    /// The priority of its claim.
    pub priority: Option<i64>,
    /// Why it declines, or its note on a claim.
    pub reason: Option<String>,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.priority {
            Some(priority) => write!(f, "{} claims it at priority {priority}", self.id)?,
            None => write!(f, "{} declines", self.id)?,
        }
        self.reason.as_ref().map_or(Ok(()), |reason| write!(f, " ({reason})"))
    }
}

/// Chooses the harness for a model, and logs the choice under the target `agents/harness`.
///
/// Each harness has `time_limit` to say whether it supports the model.
pub async fn select(
    registry: &Registry,
    policy: &Policy,
    model: &ResolvedModel,
    time_limit: Duration,
) -> Result<Selection, SelectionError> {
    let selection = choose(registry, policy, model, time_limit).await?;
    tracing::debug!(
        target: "agents/harness",
        model = %model.reference,
        harness = %selection.harness,
        reason = selection.reason.as_str(),
        policy = %selection.policy,
        candidates = %serde_json::json!(selection.candidates),
        "agent harness selected"
    );
    Ok(selection)
}

async fn choose(
    registry: &Registry,
    policy: &Policy,
    model: &ResolvedModel,
    limit: Duration,
) -> Result<Selection, SelectionError> {
    let fail = |harness: &str, cause| SelectionError {
        harness: harness.to_owned(),
        model: model.reference.clone(),
        rule: policy.rule.clone(),
        cause: Box::new(cause),
    };
    let mut harnesses: Vec<_> =
        registry.harnesses.iter().filter(|entry| entry.info.id != BUILTIN).collect();
    harnesses.sort_by_key(|entry| &entry.info.id);
    let asked = match &policy.runtime {
        Runtime::Auto => harnesses,
        Runtime::Builtin => Vec::new(),
        Runtime::Named(id) => vec![registry.harness(id).ok_or_else(|| {
            let ids = harnesses.iter().map(|entry| entry.info.id.clone());
            let registered = ids.chain([BUILTIN.to_owned()]).collect();
            fail(id, Cause::NotRegistered { registered, why: None })
        })?],
    };

    let query = model.query(policy.runtime != Runtime::Auto);
    let answers = join_all(asked.iter().map(|entry| ask(entry, &query, limit))).await;
    let mut candidates = Vec::new();
    for (entry, answer) in asked.into_iter().zip(answers) {
        let (id, plugin) = (entry.info.id.clone(), entry.plugin.clone());
        let (priority, reason) = match answer {
            Ok(Support::Claim { priority, note }) => (Some(priority), note),
            Ok(Support::Decline { reason }) => (None, reason),
            // Treating a failure as a decline would send the turn to a runtime that nobody chose.
            Err(failure) => {
                return Err(fail(&id, Cause::Failed { plugin, failure: failure.message }));
            }
        };
        let reason = Some(reason).filter(|reason| !reason.is_empty());
        candidates.push(Candidate { id, plugin, supported: priority.is_some(), priority, reason });
    }

    let claims = || candidates.iter().filter(|candidate| candidate.supported);
    let best = claims().min_by_key(|candidate| (Reverse(candidate.priority), &candidate.id));
    let rule = policy.rule.as_ref().map_or("the policy".to_owned(), KeyPath::to_string);
    let reason = match (&policy.runtime, best) {
        (Runtime::Named(id), None) => {
            let reason = candidates.pop().and_then(|candidate| candidate.reason);
            let reason = reason.unwrap_or_else(|| "it gave no reason".to_owned());
            return Err(fail(id, Cause::Unsupported { reason }));
        }
        (Runtime::Named(_) | Runtime::Builtin, _) => format!("{rule} names it"),
        (Runtime::Auto, None) => {
            "no harness claims the model, so the built-in runtime runs it".to_owned()
        }
        (Runtime::Auto, Some(best)) => match (
            claims().count(),
            claims().filter(|other| other.priority == best.priority).count(),
        ) {
            (1, _) => "it alone claims the model",
            (_, 1) => "it claims the model with the highest priority",
            _ => "it has the smallest id of those that claim the model with the highest priority",
        }
        .to_owned(),
    };
    Ok(Selection {
        harness: best.map_or(BUILTIN, |best| &best.id).to_owned(),
        reason,
        policy: policy.runtime.clone(),
        rule: policy.rule.clone(),
        candidates,
    })
}

async fn ask(
    entry: &HarnessEntry,
    query: &ModelQuery,
    limit: Duration,
) -> Result<Support, Failure> {
    if let Some(providers) = &entry.providers
        && !providers.iter().any(|provider| fold_id(provider) == query.provider)
    {
        let listed = if providers.is_empty() { "none".to_owned() } else { providers.join(", ") };
        return Ok(Support::decline(format!("its manifest lists other providers: {listed}")));
    }
    // The call is inside the future because a harness may also panic before it returns one.
    let answer = AssertUnwindSafe(async { entry.harness.supports(query).await }).catch_unwind();
    match tokio::time::timeout(limit, answer).await {
        Ok(answer) => answer.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic))),
        Err(_) => Err(Failure::harness(format_args!("it did not answer within {limit:?}"))),
    }
}
