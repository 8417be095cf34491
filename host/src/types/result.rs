//! What a turn comes to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tackroom_plugin_api::{TurnError, TurnStatus, Usage};

use super::{Error, ErrorCode, MediaFile, PricedUsage};

/// The end of a turn. In JSON it is what `run --json` prints.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TurnResult {
    /// How it ended.
    pub status: TurnStatus,
    /// The reply, without superseded text. After a failure it is what had been streamed.
    pub text: String,
    /// The files that tools delivered.
    pub media: Vec<MediaFile>,
    /// The session's key; absent if the request was refused before it had one.
    pub session: Option<String>,
    /// The turn's id.
    pub run: String,
    /// The `provider/model` that was tried last.
    pub model: Option<String>,
    /// The harness that was selected for it.
    pub harness: Option<String>,
    /// The sum over all model requests; absent if none reported any.
    pub usage: Option<Usage>,
    /// What those requests cost, in US dollars. It is null if there is no usage, or if the price of
    /// any request is unknown.
    pub cost: Option<f64>,
    /// Each model that was tried, in order.
    pub attempts: Vec<AttemptRecord>,
    /// The names of the tools that were called, in order.
    pub tools: Vec<String>,
    /// The actions that were denied, in order.
    pub denied: Vec<Denial>,
    /// Whether a tool started, an approval was asked or text went out, so that running the turn
    /// again could repeat something.
    pub side_effects: bool,
    /// Whether the model ran out of output tokens.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// What was left out of requests, because a model had refused them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<String>,
    /// What plugins had to tell the user.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    /// The calls whose arguments a guard replaced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rewrites: Vec<Rewrite>,
    /// The folder of the session's previous turn, if this turn worked in another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_workspace: Option<String>,
    /// Why it failed or was cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
}

impl TurnResult {
    pub(crate) fn priced_usage(&self) -> Option<PricedUsage> {
        self.usage.map(|tokens| PricedUsage { tokens, cost: self.cost })
    }

    /// The result of a turn that ended before anything of it was stored.
    pub fn refused(error: Error) -> Self {
        let is_cancelled = error.code() == ErrorCode::Cancelled;
        let status = if is_cancelled { TurnStatus::Cancelled } else { TurnStatus::Failed };
        Self { status, error: Some(error.into()), ..Self::default() }
    }
}

/// One attempt of a turn.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AttemptRecord {
    /// The `provider/model`.
    pub model: String,
    /// The harness's id.
    pub harness: String,
    /// `ok`, `silent`, or the code of what went wrong.
    pub outcome: String,
    /// What went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// A call whose arguments a guard replaced. It may still have been denied after that.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Rewrite {
    /// The call's id.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The plugins whose guards rewrote the arguments, in order.
    pub plugins: Vec<String>,
    /// The new arguments.
    pub args: Value,
}

/// An action that the model asked for and that did not run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Denial {
    /// The tool that would have acted.
    pub tool: String,
    /// What it would have done, or for a denial by policy or by a guard, why it was denied.
    pub summary: String,
    /// Who or what denied it.
    pub reason: DenialReason,
}

/// Who or what denied an action.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DenialReason {
    /// `tools.allow`, `tools.deny` or a read-only sandbox rules the tool out.
    Policy,
    /// A plugin's guard denied it, or failed to decide.
    Guard,
    /// The user was asked and did not approve it.
    User,
    /// It needed approval, and nobody could be asked.
    Unattended,
}
