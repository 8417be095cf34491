//! What is known of a model, and the catalogue that knows it of the vendors' models.
//!
//! `scripts/refresh-models` writes the catalogue as sorted lines. A lookup searches that text and
//! parses one line, so nothing is built when the host starts.

use tackroom_plugin_api::ThinkingLevel;

use super::prices::Prices;
use crate::config::InputKind;

const CATALOGUE: &str = include_str!("facts.tsv");

/// The providers of the bundled agents, each with the part of the catalogue that has its models.
/// An agent's harness has the id of its provider.
pub(super) const AGENT_PROVIDERS: [(&str, &str); 2] =
    [("claude-cli", "anthropic"), ("codex", "codex")];

/// What one source knows of a model.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Facts {
    pub name: Option<String>,
    /// The most input tokens that a request can have.
    pub context_window: Option<u64>,
    pub max_tokens: Option<u64>,
    pub reasoning: Option<bool>,
    /// Its thinking levels, from the lowest. It is empty if they are unknown.
    pub levels: Vec<ThinkingLevel>,
    pub input: Option<Vec<InputKind>>,
    pub prices: Option<Prices>,
}

/// The part of the catalogue that has a bundled agent's models.
pub(super) fn vendor_of_agent(id: &str) -> Option<&'static str> {
    AGENT_PROVIDERS.iter().find(|(agent, _)| *agent == id).map(|(_, vendor)| *vendor)
}

/// The catalogue's facts about a vendor's model.
pub(super) fn look_up(vendor: &str, model: &str) -> Option<Facts> {
    let key = format!("{vendor}/{model}\t");
    lines_starting_with(&key).next().map(|line| parse(&line[key.len()..]))
}

/// The ids of the models that a vendor offers to everybody today.
pub(super) fn current_models(vendor: &str) -> Vec<&'static str> {
    let key = format!("{vendor}/");
    let current = lines_starting_with(&key).filter(|line| line.ends_with("\tcurrent"));
    current.filter_map(|line| line[key.len()..].split('\t').next()).collect()
}

fn lines_starting_with(prefix: &str) -> impl Iterator<Item = &'static str> {
    let text = CATALOGUE.as_bytes();
    // Both bounds are always at the start of a line.
    let (mut low, mut high) = (0, text.len());
    while low < high {
        let before = &text[low..low.midpoint(high)];
        let start = before.iter().rposition(|&byte| byte == b'\n').map_or(low, |at| low + at + 1);
        if text[start..] < *prefix.as_bytes() {
            low = CATALOGUE[start..].find('\n').map_or(text.len(), |at| start + at + 1);
        } else {
            high = start;
        }
    }
    CATALOGUE[low..].lines().take_while(move |line| line.starts_with(prefix))
}

/// Reads the columns that follow the model's id.
fn parse(columns: &str) -> Facts {
    let mut columns = columns.split('\t');
    let [name, window, max_tokens, thinking, input, prices] =
        std::array::from_fn(|_| columns.next().filter(|column| !column.is_empty()));
    let has_level = |level: &ThinkingLevel| {
        thinking.is_some_and(|levels| levels.split(',').any(|name| name == level.as_str()))
    };
    let kind = |name| if name == "image" { InputKind::Image } else { InputKind::Text };
    Facts {
        name: name.map(str::to_owned),
        context_window: window.and_then(|tokens| tokens.parse().ok()),
        max_tokens: max_tokens.and_then(|tokens| tokens.parse().ok()),
        reasoning: thinking.map(|levels| levels != "no"),
        levels: ThinkingLevel::ALL.into_iter().filter(has_level).collect(),
        input: input.map(|kinds| kinds.split(',').map(kind).collect()),
        prices: prices.and_then(Prices::parse),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_the_catalogue_is_found_and_read_whole() {
        let lines: Vec<_> = CATALOGUE.lines().filter(|line| !line.starts_with('#')).collect();
        assert!(lines.len() > 300 && lines.is_sorted());
        for line in lines {
            let columns: Vec<_> = line.split('\t').collect();
            let (vendor, model) = columns[0].split_once('/').unwrap();
            let facts = look_up(vendor, model).expect(line);
            assert_eq!(columns.len(), 8, "{line}");
            assert_eq!(facts.context_window.unwrap().to_string(), columns[2], "{line}");
            assert!(facts.context_window > Some(0) && facts.max_tokens != Some(0), "{line}");
            assert_eq!(facts.prices.is_some(), !columns[6].is_empty(), "{line}");
        }
        for (vendor, model) in [("a", "m"), ("openai", "gpt"), ("openai", ""), ("zzz", "m")] {
            assert_eq!(look_up(vendor, model), None);
        }
    }
}
