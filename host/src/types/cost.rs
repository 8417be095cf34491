//! Tokens with what they cost.

use serde::{Deserialize, Serialize};
use tackroom_plugin_api::Usage;

/// The usage of one request or of several, priced at the time when they were made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct PricedUsage {
    #[serde(flatten)]
    pub tokens: Usage,
    /// In US dollars. It is `None` if a price is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

impl PricedUsage {
    /// Adds this to the usage so far, if there is any. The sum has a cost only if both parts have one.
    pub fn plus(self, so_far: Option<Self>) -> Self {
        so_far.map_or(self, |other| Self {
            tokens: self.tokens.combine(other.tokens, u64::saturating_add),
            cost: self.cost.zip(other.cost).map(|(a, b)| round_cost(a + b)),
        })
    }
}

/// The usage of one request, with the model that answered it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelUsage {
    /// The `provider/model`. For a side completion it may differ from the attempt's.
    pub model: String,
    #[serde(flatten)]
    pub usage: PricedUsage,
}

/// Rounds away the error of binary fractions, so that 0.1 and 0.2 make 0.3.
pub fn round_cost(dollars: f64) -> f64 {
    (dollars * 1e10).round() / 1e10
}
