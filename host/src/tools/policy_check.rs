//! The entries of `tools.allow`, `tools.deny` and `tools.rules` that match no tool.

use super::policy::{Matcher, Origin, groups, may_match_under, own_tools};
use crate::config::{Config, KeyPath, Loaded, Problem, Step};
use crate::tools::mcp::McpTools;
use crate::types::nearest;
use crate::types::registry::Registry;

/// The tools that exist beside the host's own, as far as they are known.
pub(crate) struct KnownTools<'a> {
    /// The plugins' tools.
    pub registry: &'a Registry,
    /// Whether a plugin failed to load, so that a tool of any name may be missing.
    pub lacks_a_plugin: bool,
    /// What the MCP servers listed, and which of them did not.
    pub mcp: &'a McpTools,
}

/// The entries that have been neither matched with a tool nor reported.
pub(crate) struct UncheckedEntries(Vec<Entry>);

struct Entry {
    key: KeyPath,
    is_denial: bool,
    text: String,
    matcher: Matcher,
}

impl UncheckedEntries {
    /// The entries that match none of the host's own tools.
    pub(crate) fn new(config: &Config) -> Self {
        let listed = config.tool_lists().flat_map(|(list, texts)| {
            let is_denial = list.0.last() == Some(&Step::from("deny"));
            texts.iter().enumerate().map(move |(index, text)| (list.join(index), is_denial, text))
        });
        let of_rules = config.tool_rules().map(|(key, rule)| (key.join("tool"), false, &rule.tool));
        let entries = listed.chain(of_rules).filter_map(|(key, is_denial, text)| {
            let matcher = Matcher::new(std::slice::from_ref(text)).ok()?;
            let is_own =
                own_tools(&Registry::default()).any(|it| matcher.matches(it, Origin::Host));
            (!is_own).then(|| Entry { key, is_denial, text: text.trim().to_owned(), matcher })
        });
        Self(entries.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes the entries that can be decided from `known`, and reports those that match nothing.
    /// An entry stays while a plugin or server with unknown tools could still provide a match.
    pub(crate) fn check(&mut self, loaded: &Loaded, known: &KnownTools<'_>) -> Vec<Problem> {
        let own = Vec::from_iter(own_tools(known.registry));
        let of_plugins = known.registry.tools.iter().map(|tool| tool.spec.name.as_str());
        let names: Vec<_> =
            own.iter().copied().chain(of_plugins).chain(known.mcp.names()).collect();
        let unlisted: Vec<_> = known.mcp.unlisted_prefixes().collect();
        let mut problems = Vec::new();
        self.0.retain(|entry| {
            let origin = |name| if own.contains(name) { Origin::Host } else { Origin::Other };
            if names.iter().any(|name| entry.matcher.matches(name, origin(name))) {
                return false;
            }
            let may_come = unlisted.iter().any(|prefix| may_match_under(&entry.text, prefix))
                || known.lacks_a_plugin
                    && !entry.is_unknown_group()
                    && entry.likely_typo_of(&own).is_none();
            if !may_come {
                let message = format!("{:?} matches no tool", entry.text);
                problems.push(loaded.problem(
                    &entry.key,
                    message,
                    entry.remedy(loaded, known, &names),
                ));
            }
            may_come
        });
        problems
    }
}

impl Entry {
    fn is_group(&self) -> bool {
        groups::names().any(|name| name.eq_ignore_ascii_case(&self.text))
    }

    fn is_unknown_group(&self) -> bool {
        self.text.to_lowercase().starts_with("group:") && !self.is_group()
    }

    /// The tool name that this entry is probably a misspelling of.
    fn likely_typo_of<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        let (name, _) = nearest(&self.text, names.iter().copied())?;
        let edits = strsim::damerau_levenshtein(&self.text.to_lowercase(), &name.to_lowercase());
        (edits <= (name.len() / 4).min(3)).then_some(name)
    }

    fn remedy(&self, loaded: &Loaded, known: &KnownTools<'_>, names: &[&str]) -> String {
        let is = |name: &str| name.eq_ignore_ascii_case(&self.text);
        let of_plugin = known.registry.tools.iter().filter(|tool| is(&tool.plugin));
        let of_plugin: Vec<_> = of_plugin.map(|tool| format!("{:?}", tool.spec.name)).collect();
        if let Some(server) = loaded.config.mcp.servers.keys().find(|name| is(name)) {
            format!("Write {:?} for the tools of that MCP server", format!("{server}__*"))
        } else if !of_plugin.is_empty() {
            format!("Name the tools of that plugin: {}", of_plugin.join(", "))
        } else if self.is_unknown_group() {
            format!("Name one of the groups: {}", groups::names().collect::<Vec<_>>().join(", "))
        } else if self.is_group() || groups::members().any(is) {
            // Removing the last entry would turn the harness's native tools back on, web search
            // included.
            let keep = if self.is_denial && loaded.config.tools.allow.is_none() {
                ". Keep it only if it is there to turn a harness's own tools off, as any entry does"
            } else {
                ""
            };
            format!(
                "Tackroom lacks that part of OpenClaw, and no plugin brings it. Remove the entry{keep}"
            )
        } else if let Some(name) = self.likely_typo_of(names) {
            format!("Correct it, perhaps to {name:?}")
        } else {
            "Correct it; `tackroom tools list` shows the names".to_owned()
        }
    }
}
