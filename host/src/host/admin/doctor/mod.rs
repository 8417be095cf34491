//! Finds what would make a turn fail or surprise, without contacting any model.

mod harnesses;
mod mcp;
mod repair;
mod routes;
mod store;

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use serde::Serialize;

pub use self::harnesses::HarnessState;
pub use self::repair::Repairs;
use super::Restriction;
use crate::config::{ConfigError, KeyPath, Problem, key_path};
use crate::host::Host;
use crate::plugins::{PluginState, PluginStatus};
use crate::tools::sandbox;
use crate::turn::setup::Setup;
use crate::types::nearest;

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A turn would fail.
    Error,
    /// Something does not do what it seems to.
    Warning,
    /// Something is wrong with a part that is not in use, or is only worth knowing.
    Info,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One thing that is wrong.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// A stable code for programs.
    pub code: String,
    /// What is wrong.
    pub message: String,
    /// A file, with the line and column if it is the configuration.
    pub place: Option<String>,
    /// What to do.
    pub remedy: String,
}

impl Finding {
    fn new(
        severity: Severity,
        code: impl ToString,
        message: impl ToString,
        remedy: impl ToString,
    ) -> Self {
        let (message, remedy) = (message.to_string(), remedy.to_string());
        Self { severity, code: code.to_string(), message, place: None, remedy }
    }

    fn of(severity: Severity, code: impl ToString, problem: &Problem) -> Self {
        let Problem { place, key, message, remedy } = problem;
        let message = if key.0.is_empty() { message.clone() } else { format!("{key}: {message}") };
        let place = place.as_ref().map(ToString::to_string);
        Self { place, ..Self::new(severity, code, message, remedy) }
    }

    fn at_key(self, setup: &Setup, key: &KeyPath) -> Self {
        Self { place: Some(setup.loaded.place(key).to_string()), ..self }
    }

    fn at_file(self, file: Option<&Path>) -> Self {
        Self { place: file.map(|file| file.display().to_string()), ..self }
    }
}

/// What [`Host::doctor`] found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Examination {
    /// The findings, the most severe first.
    pub findings: Vec<Finding>,
    /// What each harness reports about its program.
    pub harnesses: Vec<HarnessState>,
    /// How this system confines commands; absent if the configuration does not load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<sandbox::SandboxSupport>,
}

impl From<ConfigError> for Examination {
    fn from(error: ConfigError) -> Self {
        let finding = |problem| Finding::of(Severity::Error, error.code(), problem);
        Self { findings: error.problems.iter().map(finding).collect(), ..Self::default() }
    }
}

impl Host {
    /// Finds what would make a turn fail or surprise its user, as `tackroom doctor` does.
    ///
    /// It starts every plugin and MCP server, and contacts no model.
    pub async fn doctor(&self) -> Examination {
        let setup = self.setup();
        let (harnesses, servers) = tokio::join!(self.diagnose_harnesses(), mcp::examine(&setup));
        let mut findings = settings(&setup);
        findings.extend(servers);
        findings.extend(setup.blocking(plugins).await);
        findings.extend(self.restrictions().await.iter().map(|it| restricted(&setup, it)));
        findings.extend(routes::examine(&setup, &harnesses).await);
        findings.extend(store::examine(self).await);

        let mut seen = HashSet::new();
        findings.retain(|finding| seen.insert(finding.clone()));
        findings.sort_by_key(|finding| finding.severity);
        let sandbox = Some(setup.blocking(|_| sandbox::support()).await);
        Examination { findings, harnesses, sandbox }
    }
}

fn settings(setup: &Setup) -> Vec<Finding> {
    let (config, mut findings) = (setup.config(), Vec::new());
    for problem in &setup.loaded.warnings {
        let mut finding = Finding::of(Severity::Warning, "ignored_pin", problem);
        if problem.place.is_some() {
            finding.remedy += ". `tackroom doctor --fix` removes it";
        }
        findings.push(finding);
    }
    let lost = setup.loaded.lost_backslashes.iter();
    findings.extend(lost.map(|problem| Finding::of(Severity::Warning, "lost_backslash", problem)));
    for (key, old, new) in repair::legacy_references(config) {
        let message = format!("{key}: {old:?} names the former provider `openai-codex`");
        let remedy = format!("Write {new:?}, which `tackroom doctor --fix` does within the file");
        let finding = Finding::new(Severity::Warning, "legacy_model", message, remedy);
        findings.push(finding.at_key(setup, &key));
    }
    for agent in super::agents::all(config) {
        let mut layers = config.agents.layers(&agent);
        let named = layers.find_map(|(key, settings)| Some((key, settings.workspace.as_ref()?)));
        if let Some((key, path)) = named.filter(|(_, path)| !path.is_dir()) {
            let message = format!("the workspace {} is missing or is no folder", path.display());
            let remedy = "Create the folder, or correct `workspace`";
            let finding = Finding::new(Severity::Error, "workspace_missing", message, remedy);
            findings.push(finding.at_key(setup, &key.join("workspace")));
        }
    }
    findings
}

/// Blocks while the plugins start.
fn plugins(setup: &Setup) -> Vec<Finding> {
    let all = setup.plugins.list();
    let not_loaded = all.iter().filter_map(|status| {
        let PluginStatus { id, file, state, .. } = status;
        let (code, remedy) = match state {
            PluginState::Refused => {
                ("plugin_refused", "Repair the plugin, or remove it".to_owned())
            }
            PluginState::Inactive => (
                "middleware_not_enabled",
                format!("Run `tackroom plugins enable {id}`, or disable the plugin"),
            ),
            PluginState::Loaded | PluginState::Disabled => return None,
        };
        Some(Finding::new(Severity::Warning, code, status, remedy).at_file(file.as_deref()))
    });
    let unavailable = setup.plugins.unavailable(None);
    // `unavailable` names only the first such plugin, and the operator needs to see them all.
    let entries = setup.config().plugins.entries.iter();
    let missing = entries.filter(|(id, entry)| {
        entry.enabled == Some(true)
            && !all.iter().any(|status| status.id.eq_ignore_ascii_case(id))
            && unavailable.as_ref().is_none_or(|first| first.plugin != **id)
    });
    let missing = missing.map(|(id, _)| {
        plugin_unavailable(setup, id, &format!("plugin {id:?} is enabled but was not found"))
    });
    let first =
        unavailable.iter().map(|first| plugin_unavailable(setup, &first.plugin, &first.cause));
    first.chain(missing).chain(not_loaded).chain(misspelled_entries(setup, &all)).collect()
}

/// An entry may outlive its plugin, so only one that looks like another plugin's id is reported.
fn misspelled_entries(setup: &Setup, all: &[PluginStatus]) -> Vec<Finding> {
    let ids = || all.iter().map(|status| status.id.as_str());
    let unknown = setup.config().plugins.entries.keys().filter(|key| ids().all(|id| id != *key));
    let finding = |key: &String| {
        let (meant, _) = nearest(key, ids()).filter(|(_, is_close)| *is_close)?;
        let message = format!("plugins.entries.{key} matches no plugin, so it has no effect");
        let remedy = format!("Correct it, perhaps to {meant:?}");
        let finding = Finding::new(Severity::Warning, "plugin_unmatched", message, remedy);
        Some(finding.at_key(setup, &key_path!("plugins", "entries", key)))
    };
    unknown.filter_map(finding).collect()
}

fn restricted(setup: &Setup, restriction: &Restriction) -> Finding {
    let id = &restriction.plugin;
    let remedy =
        format!("Nothing, unless you need those tools: then run `tackroom plugins disable {id}`");
    Finding::new(Severity::Info, "native_tools_off", restriction, remedy)
        .at_key(setup, &key_path!("plugins", "entries", id))
}

/// The finding for an enabled plugin that does not run, which makes turns fail.
fn plugin_unavailable(setup: &Setup, id: &str, cause: &str) -> Finding {
    let remedy = format!("Install or repair the plugin, or run `tackroom plugins disable {id}`");
    Finding::new(Severity::Error, "plugin_unavailable", cause, remedy)
        .at_key(setup, &key_path!("plugins", "entries", id))
}
