//! Reports of what turns have spent.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tackroom_plugin_api::Usage;

use super::{PricedUsage, round_cost};

/// Usage is kept by the day in UTC.
pub(crate) fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

pub(crate) fn today() -> Date {
    day_of(Timestamp::now())
}

/// What a report has a row for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum UsageGroup {
    /// The token that started the turn.
    #[default]
    Token,
    /// The agent.
    Agent,
    /// The `provider/model`.
    Model,
    /// The day in UTC.
    Day,
}

/// What a report covers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct UsageQuery {
    /// What the report has a row for.
    pub by: UsageGroup,
    /// The first day, in UTC.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    pub since: Option<Date>,
    /// The last day, in UTC.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    pub until: Option<Date>,
    /// Only the turns of the token with this name.
    pub token: Option<String>,
}

/// The sum over some turns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct UsageTotals {
    /// How many turns have ended.
    pub turns: u64,
    /// The tokens of their model requests.
    #[serde(flatten)]
    pub tokens: Usage,
    /// What the requests with a known price cost, in US dollars.
    pub cost: f64,
    /// The input and output tokens of the requests whose price was not known.
    pub unpriced_tokens: u64,
}

impl UsageTotals {
    pub(crate) fn add(&mut self, more: Self) {
        self.turns += more.turns;
        self.tokens = self.tokens.combine(more.tokens, u64::saturating_add);
        self.cost = round_cost(self.cost + more.cost);
        self.unpriced_tokens = self.unpriced_tokens.saturating_add(more.unpriced_tokens);
    }
}

impl From<PricedUsage> for UsageTotals {
    fn from(PricedUsage { tokens, cost }: PricedUsage) -> Self {
        let all = tokens.input_tokens.saturating_add(tokens.output_tokens);
        let unpriced_tokens = if cost.is_some() { 0 } else { all };
        Self { turns: 0, tokens, cost: cost.unwrap_or(0.0), unpriced_tokens }
    }
}

/// The usage of one token, agent, model or day.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct UsageRow {
    /// The token, the agent, the model or the day.
    pub name: String,
    /// Its usage.
    #[serde(flatten)]
    pub totals: UsageTotals,
}

/// Tokens and cost for a period.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct UsageReport {
    /// What the report has a row for.
    pub by: UsageGroup,
    /// Its first day, if one was asked for.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    pub since: Option<Date>,
    /// Its last day, if one was asked for.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    pub until: Option<Date>,
    /// The rows, in order of name.
    pub rows: Vec<UsageRow>,
    /// The sum of the rows.
    pub total: UsageTotals,
}
