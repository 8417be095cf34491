//! What a model's tokens cost.

use tackroom_plugin_api::Usage;

use crate::config::Cost;
use crate::types::round_cost;

/// A model's prices, in US dollars per million tokens. There is always a tier for small requests.
#[derive(Debug, Clone, PartialEq)]
pub struct Prices(Vec<Tier>);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Tier {
    /// The tier prices all tokens of a request that has more input tokens than this.
    above: u64,
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: f64,
}

impl Prices {
    /// Reads the catalogue's column of prices.
    pub(super) fn parse(tiers: &str) -> Option<Self> {
        let tier = |text: &str| {
            let numbers: Option<Vec<f64>> = text.split(',').map(|it| it.parse().ok()).collect();
            let [above, input, output, cache_read, cache_write] = numbers?.try_into().ok()?;
            Some(Tier { above: above as u64, input, output, cache_read, cache_write })
        };
        tiers.split(' ').map(tier).collect::<Option<_>>().map(Self)
    }

    /// The operator's prices, completed from the `listed` ones. A cache price that is left out
    /// keeps its listed ratio to the input price, or else equals the input price.
    pub(super) fn configured(cost: Cost, listed: Option<&Self>) -> Option<Self> {
        let listed = listed.and_then(|prices| prices.0.first());
        let input = cost.input.or(listed.map(|tier| tier.input))?;
        let output = cost.output.or(listed.map(|tier| tier.output))?;
        let scaled = |price: fn(&Tier) -> f64| {
            listed.filter(|it| it.input > 0.0).map_or(input, |it| input * price(it) / it.input)
        };
        let cache_read = cost.cache_read.unwrap_or_else(|| scaled(|tier| tier.cache_read));
        let cache_write = cost.cache_write.unwrap_or_else(|| scaled(|tier| tier.cache_write));
        // Some lists of models write an unknown price as -1.
        let is_known = [input, output, cache_read, cache_write].iter().all(|price| *price >= 0.0);
        is_known.then(|| Self(vec![Tier { above: 0, input, output, cache_read, cache_write }]))
    }

    /// The cost of one request, in US dollars.
    pub(crate) fn cost(&self, usage: &Usage) -> f64 {
        let tier = self.0.iter().rfind(|tier| usage.input_tokens > tier.above);
        let tier = tier.unwrap_or(&self.0[0]);
        let (read, written) = (usage.cached_input_tokens, usage.cache_write_tokens);
        let parts = [
            (usage.input_tokens.saturating_sub(read).saturating_sub(written), tier.input),
            (read, tier.cache_read),
            (written, tier.cache_write),
            (usage.output_tokens, tier.output),
        ];
        round_cost(parts.iter().map(|(tokens, price)| *tokens as f64 * price / 1e6).sum())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const LISTED: &str = "0,2,10,0.2,2.5 1000000,4,15,0.4,5";

    fn usage(input_tokens: u64) -> Usage {
        Usage {
            input_tokens,
            cached_input_tokens: 500_000,
            cache_write_tokens: 200_000,
            output_tokens: 100_000,
            reasoning_tokens: 90_000,
        }
    }

    #[test]
    fn each_token_is_priced_once_by_its_kind_and_by_the_size_of_its_request() {
        let prices = Prices::parse(LISTED).unwrap();
        assert_eq!(prices.cost(&usage(1_000_000)), 2.2);
        assert_eq!(prices.cost(&usage(1_100_000)), 4.3);
        assert_eq!(prices.cost(&Usage::default()), 0.0);
    }

    #[test]
    fn a_price_that_the_operator_leaves_out_is_never_taken_to_be_zero() {
        let cost = |stated: Value, listed: &str| {
            let stated = serde_json::from_value(stated).unwrap();
            Some(
                Prices::configured(stated, Prices::parse(listed).as_ref())?.cost(&usage(1_000_000)),
            )
        };
        assert_eq!(cost(json!({"input": 1, "output": 10}), ""), Some(2.0));
        assert_eq!(cost(json!({"input": 1, "output": 10, "cacheRead": 0}), ""), Some(1.5));
        assert_eq!(cost(json!({"input": 1}), LISTED), Some(1.6));
        assert_eq!(cost(json!({"input": 0, "output": 0}), LISTED), Some(0.0));
        assert_eq!(cost(json!({"input": 1}), ""), None);
        assert_eq!(cost(json!({"input": -1, "output": -1}), LISTED), None);
    }
}
