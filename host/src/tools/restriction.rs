//! When a harness's own tools must be off, because the host could not hold them to its rules.

use super::policy::own_tools;
use crate::config::{RuleAction, ToolsConfig};
use crate::types::registry::{MiddlewareEntry, Registry};

/// Why a turn on `runtime` must run without native tools, as a clause; `None` if they may run.
pub fn restriction(registry: &Registry, runtime: &str, config: &ToolsConfig) -> Option<String> {
    let mut reasons: Vec<_> = restricting_plugins(registry, runtime).map(|(_, why)| why).collect();
    reasons.dedup();
    reasons.extend(config.allow.is_some().then(|| "tools.allow is set".to_owned()));
    reasons.extend((!config.deny.is_empty()).then(|| "tools.deny is set".to_owned()));
    let has_strict_rule = config.rules.iter().any(|rule| rule.action != RuleAction::Allow);
    reasons.extend(has_strict_rule.then(|| "a rule in tools.rules asks or denies".to_owned()));
    (!reasons.is_empty()).then(|| reasons.join(" and "))
}

/// The plugin of each middleware and guard that restricts `runtime`, with a clause that says why.
pub fn restricting_plugins<'a>(
    registry: &'a Registry,
    runtime: &'a str,
) -> impl Iterator<Item = (&'a str, String)> {
    let filters =
        registry.middleware.iter().filter(|it| it.targets(runtime) && sees_own_tools(it, registry));
    let filters = filters.map(|MiddlewareEntry { plugin, .. }| {
        (&**plugin, format!("the middleware of plugin `{plugin}` filters tool results"))
    });
    let asks = registry.harness(runtime).is_some_and(|entry| entry.info.asks_before_tools);
    let guards = registry.guards.iter().filter(move |_| !asks).map(|entry| {
        let plugin = entry.plugin.as_str();
        (plugin, format!("the guard of plugin `{plugin}` cannot see native calls on this harness"))
    });
    filters.chain(guards)
}

/// Native tools stand in for the host's own. They get round no middleware that sees only the tools
/// of plugins and MCP servers, because the host runs those for every harness.
fn sees_own_tools(middleware: &MiddlewareEntry, registry: &Registry) -> bool {
    middleware
        .tools
        .as_ref()
        .is_none_or(|globs| own_tools(registry).any(|tool| globs.is_match(tool)))
}
