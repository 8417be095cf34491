//! `tools.allow` and `tools.deny`.

pub(super) mod groups;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::config::ToolsConfig;
use crate::types::registry::Registry;

/// The host's own tools. No plugin can take one of these names.
const RESERVED_TOOLS: [&str; 5] = ["read", "write", "edit", "exec", "message"];
/// The host's other tools. A plugin's tool of the same name takes their place.
const SEARCH_TOOLS: [&str; 2] = ["grep", "glob"];

/// The names of the host's tools beside these plugins.
pub(super) fn own_tools(registry: &Registry) -> impl Iterator<Item = &'static str> {
    let is_free = |name: &&str| registry.tools.iter().all(|tool| tool.spec.name != *name);
    RESERVED_TOOLS.into_iter().chain(SEARCH_TOOLS.into_iter().filter(is_free))
}

/// Whose a tool is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Host,
    /// It belongs to a plugin, an MCP server or a harness.
    Other,
}

pub(super) const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// Which tool names may be listed and run.
pub(super) struct Policy {
    allow: Option<Matcher>,
    deny: Matcher,
}

impl Policy {
    /// A list with a broken pattern cannot be honoured, so such a policy permits nothing.
    pub(super) fn new(config: &ToolsConfig) -> Self {
        match (config.allow.as_deref().map(Matcher::new).transpose(), Matcher::new(&config.deny)) {
            (Ok(allow), Ok(deny)) => Self { allow, deny },
            (Err(error), _) | (_, Err(error)) => {
                tracing::warn!(
                    "every tool is denied until tools.allow and tools.deny are valid: {error}"
                );
                Self { allow: Some(Matcher::default()), deny: Matcher::default() }
            }
        }
    }

    /// The host's searches show what `read` does, so denying that denies them too.
    pub(super) fn permits(&self, name: &str, origin: Origin) -> bool {
        let is_search = origin == Origin::Host && SEARCH_TOOLS.contains(&name);
        let is_denied =
            self.deny.matches(name, origin) || is_search && self.deny.matches("read", origin);
        !is_denied && self.allow.as_ref().is_none_or(|allow| allow.matches(name, origin))
    }
}

/// The names that a list of globs, groups and aliases stands for.
#[derive(Default)]
pub(super) struct Matcher {
    /// Plain names are kept apart, because a glob that ignores case costs a regular expression.
    names: Vec<String>,
    globs: GlobSet,
    has_plugins: bool,
}

impl Matcher {
    pub(super) fn new(entries: &[String]) -> Result<Self, globset::Error> {
        let (mut matcher, mut globs) = (Self::default(), GlobSetBuilder::new());
        for glob in entries.iter().flat_map(|entry| groups::globs(entry)) {
            if glob.eq_ignore_ascii_case(groups::PLUGINS) {
                matcher.has_plugins = true;
            } else if glob.contains(WILDCARDS) {
                globs.add(GlobBuilder::new(glob).case_insensitive(true).build()?);
            } else {
                matcher.names.push(glob.to_owned());
            }
        }
        Ok(Self { globs: globs.build()?, ..matcher })
    }

    pub(super) fn matches(&self, name: &str, origin: Origin) -> bool {
        self.has_plugins && origin == Origin::Other
            || self.names.iter().any(|known| known.eq_ignore_ascii_case(name))
            || self.globs.is_match(name)
    }
}

/// Whether the policy is sure to permit no tool of the MCP server whose names start with `prefix`.
pub fn denies_all_under(config: &ToolsConfig, prefix: &str) -> bool {
    let denied = config.deny.iter().flat_map(|entry| groups::globs(entry));
    let open_ended =
        denied.filter(|glob| glob.ends_with('*') || glob.eq_ignore_ascii_case(groups::PLUGINS));
    let denied = Matcher::new(&open_ended.map(str::to_owned).collect::<Vec<_>>());
    let may_match = |entry: &String| may_match_under(entry, prefix);
    denied.is_ok_and(|denied| denied.matches(prefix, Origin::Other))
        || config.allow.as_ref().is_some_and(|allow| !allow.iter().any(may_match))
}

/// Whether an entry could match the name of an MCP tool that starts with `prefix`.
pub(super) fn may_match_under(entry: &str, prefix: &str) -> bool {
    let prefix = prefix.to_lowercase();
    groups::globs(entry).into_iter().map(str::to_lowercase).any(|glob| {
        let literal = glob.split_once(WILDCARDS).map(|(start, _)| start);
        glob == groups::PLUGINS
            || glob.starts_with(&prefix)
            || literal.is_some_and(|start| prefix.starts_with(start))
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const GLOB: &str =
        r"(a|A|b|_|__|\*|\?|\[ab\]|\{a,b__\}){1,4}|group:plugins|bundle-mcp|group:fs";

    #[test]
    fn groups_and_aliases_stand_for_their_tools_in_both_lists() {
        let tools = ["read", "write", "edit", "exec", "message", "web_fetch", "stamp", "a__b"];
        for (entry, members) in [
            ("group:fs", &["read", "write", "edit"][..]),
            (" Group:Runtime ", &["exec"]),
            ("Bash", &["exec"]),
            ("group:messaging", &["message"]),
            ("group:web", &["web_fetch"]),
            ("group:openclaw", &["message", "web_fetch"]),
            ("group:plugins", &["web_fetch", "stamp", "a__b"]),
            ("bundle-mcp", &["a__b"]),
            ("group:none", &[]),
        ] {
            let list = vec![entry.to_owned()];
            let allowing =
                Policy::new(&ToolsConfig { allow: Some(list.clone()), ..Default::default() });
            let denying = Policy::new(&ToolsConfig { deny: list, ..Default::default() });
            for tool in tools {
                let is_member = members.contains(&tool);
                let origin =
                    if RESERVED_TOOLS.contains(&tool) { Origin::Host } else { Origin::Other };
                let permitted = (allowing.permits(tool, origin), denying.permits(tool, origin));
                assert_eq!(permitted, (is_member, !is_member), "{entry} and {tool}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn no_name_is_permitted_under_a_prefix_that_counts_as_wholly_denied(
            allow in proptest::option::of(vec(GLOB, 0..3)),
            deny in vec(GLOB, 0..3),
            rests in vec("[ab_]{1,3}", 16),
        ) {
            let config = ToolsConfig { allow, deny, ..ToolsConfig::default() };
            let policy = Policy::new(&config);
            let permitted = rests.iter().any(|rest| policy.permits(&["a__", rest].concat(), Origin::Other));
            prop_assert!(!(permitted && denies_all_under(&config, "a__")));
        }
    }
}
