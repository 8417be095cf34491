//! `tools.allow` and `tools.deny`.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::config::ToolsConfig;
use crate::registry::Registry;

/// Which tool names may be listed and run.
pub(super) struct Policy {
    allow: Option<GlobSet>,
    deny: GlobSet,
}

impl Policy {
    /// A list with a broken pattern cannot be honoured, so such a policy permits nothing.
    pub(super) fn new(config: &ToolsConfig) -> Self {
        match (config.allow.as_deref().map(compile).transpose(), compile(&config.deny)) {
            (Ok(allow), Ok(deny)) => Self { allow, deny },
            (Err(error), _) | (_, Err(error)) => {
                tracing::warn!(
                    "every tool is denied until tools.allow and tools.deny are valid: {error}"
                );
                Self { allow: Some(GlobSet::empty()), deny: GlobSet::empty() }
            }
        }
    }

    pub(super) fn permits(&self, name: &str) -> bool {
        !self.deny.is_match(name) && self.allow.as_ref().is_none_or(|allow| allow.is_match(name))
    }
}

fn compile(patterns: &[String]) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        set.add(GlobBuilder::new(pattern.trim()).case_insensitive(true).build()?);
    }
    set.build()
}

/// Whether the policy is sure to permit no name that starts with `prefix`.
pub fn denies_all_under(config: &ToolsConfig, prefix: &str) -> bool {
    let open_ended = config.deny.iter().filter(|pattern| pattern.trim().ends_with('*'));
    let denied = compile(&open_ended.cloned().collect::<Vec<_>>());
    let prefix_folded = prefix.to_lowercase();
    let may_match = |pattern: &String| {
        let pattern = pattern.trim().to_lowercase();
        let literal = pattern.split_once(['*', '?', '[', '{', '\\']).map(|(start, _)| start);
        pattern.starts_with(&prefix_folded)
            || literal.is_some_and(|start| prefix_folded.starts_with(start))
    };
    denied.is_ok_and(|denied| denied.is_match(prefix))
        || config.allow.as_ref().is_some_and(|allow| !allow.iter().any(may_match))
}

/// Why a turn on `runtime` must run without native tools, as a clause; `None` if they may run.
pub fn restriction(registry: &Registry, runtime: &str, config: &ToolsConfig) -> Option<String> {
    let mut reasons: Vec<_> = (registry.middleware.iter())
        .filter(|entry| entry.targets(runtime))
        .map(|entry| format!("the middleware of plugin `{}` filters tool results", entry.plugin))
        .collect();
    reasons.dedup();
    reasons.extend(config.allow.is_some().then(|| "tools.allow is set".to_owned()));
    reasons.extend((!config.deny.is_empty()).then(|| "tools.deny is set".to_owned()));
    (!reasons.is_empty()).then(|| reasons.join(" and "))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const GLOB: &str = r"(a|A|b|_|__|\*|\?|\[ab\]|\{a,b__\}){1,4}";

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
            let permitted = rests.iter().any(|rest| policy.permits(&["a__", rest].concat()));
            prop_assert!(!(permitted && denies_all_under(&config, "a__")));
        }
    }
}
