//! Gives the host's tools names that an agent program accepts.

use std::collections::{BTreeMap, BTreeSet};

use crate::ToolSpec;

/// An underscore and eight hexadecimal digits.
const SUFFIX_LEN: usize = 9;

/// The names under which an agent program knows the host's tools.
///
/// A tool keeps its name unless that is too long, or the program refuses it. It then gets an alias
/// that ends in a hash of the name, and so stays the same from turn to turn.
///
/// ```
/// use tackroom_plugin_api::{ToolSpec, agent::ToolNames};
///
/// let tools = ["read", "shell"].map(|name| ToolSpec::new(name, "", Default::default()));
/// let names = ToolNames::new(&tools, 64, |name| name == "shell");
/// assert_eq!(names.for_agent("read"), "read");
/// assert!(names.for_agent("shell").starts_with("host_shell_"));
/// assert_eq!(names.for_host(names.for_agent("shell")), "shell");
/// ```
#[derive(Debug, Clone, Default)]
pub struct ToolNames {
    /// The aliases, by the host's names.
    aliases: BTreeMap<String, String>,
}

impl ToolNames {
    /// The longest name that every model API accepts. It includes any prefix that a program adds.
    pub const MAX_LEN: usize = 64;

    /// Names the tools for a program that takes at most `max_len` characters.
    pub fn new(tools: &[ToolSpec], max_len: usize, is_refused: impl Fn(&str) -> bool) -> Self {
        let own: BTreeSet<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
        let unfit = own.iter().copied().filter(|name| name.len() > max_len || is_refused(name));
        let (mut names, mut given) = (Self::default(), BTreeSet::new());
        for name in unfit {
            let stem = if is_refused(name) { format!("host_{name}") } else { name.to_owned() };
            let mut candidates = (0..).map(|salt| with_hash(&stem, max_len, salt));
            let free = candidates.find(|it| !own.contains(it.as_str()) && given.insert(it.clone()));
            names.aliases.extend(free.map(|alias| (name.to_owned(), alias)));
        }
        names
    }

    /// The name to show the program, in its list of tools and in seeded history.
    pub fn for_agent<'a>(&'a self, name: &'a str) -> &'a str {
        self.aliases.get(name).map_or(name, String::as_str)
    }

    /// The name to pass to [`Turn::call_tool`](crate::Turn::call_tool) when the program calls `name`.
    pub fn for_host<'a>(&'a self, name: &'a str) -> &'a str {
        self.aliases.iter().find(|(_, alias)| *alias == name).map_or(name, |(own, _)| own)
    }
}

/// A long name loses its middle, because its start names a server and its end an action.
fn with_hash(name: &str, max_len: usize, salt: u32) -> String {
    // This is FNV-1a. The hashers of the standard library may change with a release of Rust.
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = name.bytes().fold(0x811c_9dc5_u32.wrapping_add(salt), step);
    let mut kept: Vec<_> = name.chars().collect();
    let room = max_len.saturating_sub(SUFFIX_LEN);
    if let Some(excess) = kept.len().checked_sub(room) {
        kept.drain(room / 3..room / 3 + excess);
    }
    format!("{}_{hash:08x}", String::from_iter(kept))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn specs<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<ToolSpec> {
        names
            .into_iter()
            .map(|name| ToolSpec { name: name.clone(), ..ToolSpec::default() })
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_name_fits_and_leads_back_even_if_a_tool_is_named_like_an_alias(
            mut own in prop::collection::vec("[ab]{1,64}", 1..20),
        ) {
            let is_refused = |name: &str| name.starts_with("ab");
            let first = ToolNames::new(&specs(&own), 49, is_refused);
            own.extend(first.aliases.into_values());
            let names = ToolNames::new(&specs(&own), 49, is_refused);
            let reversed = ToolNames::new(&specs(own.iter().rev()), 49, is_refused);
            prop_assert_eq!(&names.aliases, &reversed.aliases);
            for name in &own {
                let shown = names.for_agent(name);
                prop_assert!(shown.len() <= 49 && !is_refused(shown));
                prop_assert_eq!(shown == name, name.len() <= 49 && !is_refused(name));
                prop_assert_eq!(names.for_host(shown), name);
            }
        }
    }
}
