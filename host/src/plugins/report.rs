//! The status of each plugin, for operators and for turns that must fail closed.

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use semver::Version;
use serde::{Serialize, Serializer};

use super::admit::same_id;
use super::plugin::{Admitted, Plugin};
use super::{ALWAYS, Manifest, Plugins, Refusal, Scope};
use crate::types::registry::runtime_id;
use crate::types::{ErrorCode, into_error};

/// Whether a plugin runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PluginState {
    /// It works.
    Loaded,
    /// Its middleware or its hooks wait for `enabled: true`; the rest of it works.
    Inactive,
    /// The configuration keeps it off.
    Disabled,
    /// Something is wrong with it.
    Refused,
}

impl fmt::Display for PluginState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One row of `plugins list`. It displays as a whole sentence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(description = "A plugin, and whether it runs.")]
pub struct PluginStatus {
    /// Its id, or the file's name if no manifest gives one.
    pub id: String,
    /// Its library or its `tackroom-plugin.json`; absent if it is bundled.
    #[serde(serialize_with = "lossy")]
    pub file: Option<PathBuf>,
    /// Its version, if a manifest gives one.
    pub version: Option<Version>,
    /// Whether it runs.
    pub state: PluginState,
    /// Why it is not loaded, or why its replacement is not.
    pub reason: Option<String>,
    /// The reason's stable code.
    pub code: Option<ErrorCode>,
}

impl fmt::Display for PluginStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.file.as_deref().unwrap_or(Path::new("bundled")).display();
        write!(f, "plugin {:?} ({place}) is {}", self.id, self.state)?;
        self.reason.as_ref().map_or(Ok(()), |reason| write!(f, ": {reason}"))
    }
}

/// All that `plugins inspect` shows.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct PluginDetails {
    /// Its row in the list.
    #[serde(flatten)]
    pub status: PluginStatus,
    /// Where it comes from.
    pub origin: Origin,
    /// The folder that is copied with it.
    #[serde(serialize_with = "lossy")]
    pub folder: Option<PathBuf>,
    /// `worker` or `in-process`, if it runs.
    pub isolation: Option<&'static str>,
    /// What `sha256` pins: the hash of its library, or of all the files in its folder.
    pub sha256: Option<String>,
    /// Its manifest, if that is valid.
    pub manifest: Option<Manifest>,
    /// What it adds to the host; nothing unless it runs.
    pub registrations: RegistrationSummary,
}

/// Where a plugin comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// It is linked into the program.
    Bundled,
    /// It is a file.
    Installed,
}

/// What a running plugin adds to the host.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct RegistrationSummary {
    /// The ids of its harnesses.
    pub harnesses: Vec<String>,
    /// The ids of its providers.
    pub providers: Vec<String>,
    /// The names of its tools.
    pub tools: Vec<String>,
    /// How many of its middleware are active.
    pub middleware: usize,
    /// How many of its guards are active.
    pub guards: usize,
    /// How many of its prompt hooks are active.
    #[serde(rename = "promptHooks")]
    pub prompt_hooks: usize,
    /// How many hooks it has for finished turns.
    pub hooks: usize,
}

/// A plugin with `enabled: true` that may be a filter or a guard, and does not run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{cause}. Turns fail rather than run without a plugin that is enabled: repair it, or run \
     `tackroom plugins disable {plugin}`"
)]
pub struct PluginUnavailable {
    /// Its id.
    pub plugin: String,
    /// What is wrong with it.
    pub cause: String,
}

into_error!(PluginUnavailable);

impl PluginUnavailable {
    /// The stable code for programs.
    pub fn code(&self) -> ErrorCode {
        ErrorCode::PluginUnavailable
    }
}

/// Why a harness is not in a registry.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HarnessAbsence {
    /// Its plugin is refused or disabled.
    #[error("{0}")]
    NotLoaded(PluginStatus),
    /// It exists, and supports other providers only.
    #[error("its plugin {plugin:?} serves only these providers: {}", providers.join(", "))]
    OtherProviders {
        /// Its plugin's id.
        plugin: String,
        /// The providers that the manifest lists.
        providers: Vec<String>,
    },
}

impl Plugins {
    /// Every plugin, in order of id. Blocks while it starts all that are admitted.
    pub fn list(&self) -> Vec<PluginStatus> {
        self.registry(Scope::All);
        self.copies.prune();
        self.plugins.iter().map(status).collect()
    }

    /// The plugins and replacements that are known to be refused so far. It starts no plugin.
    pub fn refusals(&self) -> Vec<PluginStatus> {
        let refused = |plugin: &&Plugin| {
            plugin.refusal().or(plugin.outdated.as_ref()).is_some_and(|it| !it.is_chosen())
                || plugin.fault().is_some()
        };
        self.plugins.iter().filter(refused).map(status).collect()
    }

    /// The manifest of the plugin with this id. It starts no plugin.
    pub fn manifest(&self, id: &str) -> Option<&Manifest> {
        self.with_id(id).find_map(|plugin| plugin.manifest.as_ref())
    }

    /// The plugin that [`list`](Self::list) shows under this id. Blocks as that does.
    pub fn inspect(&self, id: &str) -> Option<PluginDetails> {
        let plugin = self.plugins.iter().find(|plugin| same_id(id, &plugin.label()))?;
        self.registry(Scope::All);
        let running = plugin.running().filter(|_| plugin.refusal().is_none());
        let registrations =
            running.map(|started| &started.registry).map(|registry| RegistrationSummary {
                harnesses: registry.harnesses.iter().map(|entry| entry.info.id.clone()).collect(),
                providers: registry
                    .providers
                    .iter()
                    .map(|entry| entry.provider.id.clone())
                    .collect(),
                tools: registry.tools.iter().map(|entry| entry.spec.name.clone()).collect(),
                middleware: registry.middleware.len(),
                guards: registry.guards.len(),
                prompt_hooks: registry.prompt_hooks.len(),
                hooks: registry.end_hooks.len(),
            });
        let loaded = running.and_then(|started| Some(started.copy.as_ref()?.hashes.pin.clone()));
        Some(PluginDetails {
            status: status(plugin),
            origin: if plugin.source.is_some() { Origin::Installed } else { Origin::Bundled },
            folder: plugin.source.as_ref().and_then(|source| source.folder.clone()),
            isolation: running.map(
                |started| {
                    if started.key.isolated { "worker" } else { "in-process" }
                },
            ),
            sha256: loaded.or_else(|| super::copies::pin_of(plugin.source.as_ref()?)),
            manifest: plugin.manifest.clone(),
            registrations: registrations.unwrap_or_default(),
        })
    }

    /// The reason why turns on `runtime` must fail, if there is one. They must fail if a plugin
    /// with `enabled: true` is missing or refused, unless its manifest shows that it has no
    /// middleware for that runtime and no hooks. A manifest shows nothing if the plugin contradicts
    /// it, or if it requires a table that this host does not know.
    ///
    /// Pass `None` before a runtime is chosen, to get only a reason that holds for every runtime.
    /// Call this after getting the turn's registry. Otherwise it blocks while it starts the
    /// plugins.
    pub fn unavailable(&self, runtime: Option<&str>) -> Option<PluginUnavailable> {
        if self.required.is_empty() {
            return None;
        }
        if self.listed.values().chain([&self.all]).all(|cached| cached.get().is_none()) {
            self.registry(ALWAYS);
        }
        let runtime = runtime.map(runtime_id);
        let may_filter = |plugin: &&Plugin| {
            plugin.manifest.as_ref().is_none_or(|manifest| {
                let targets = |listed: &String| listed == "*" || Some(listed) == runtime.as_ref();
                let is_unreliable = matches!(
                    plugin.refusal(),
                    Some(Refusal::ManifestMismatch(_) | Refusal::MissingTable(_))
                );
                // A plugin that lists `providers` is only a harness.
                is_unreliable && manifest.providers.is_none()
                    || manifest.contracts.middleware.iter().any(targets)
            })
        };
        self.required_but_not_running().find_map(|id| {
            let mut files = self.with_id(id).peekable();
            let cause = match files.peek() {
                None => self.not_found(id),
                Some(_) => status(files.find(may_filter)?).to_string(),
            };
            Some(PluginUnavailable { plugin: id.clone(), cause })
        })
    }

    /// The ids that keep the host from being ready, once every plugin has been started. They are
    /// the plugins with `enabled: true` that do not run, and those that can no longer start a worker.
    pub fn missing_required(&self) -> Vec<String> {
        let is_failing = |plugin: &&Plugin| plugin.refusal().is_none() && plugin.fault().is_some();
        let failing = self.plugins.iter().filter(is_failing).map(Plugin::label);
        self.required_but_not_running().cloned().chain(failing).collect()
    }

    /// The ids with `enabled: true` for which no plugin was found, or every plugin is refused.
    fn required_but_not_running(&self) -> impl Iterator<Item = &String> {
        self.required.iter().filter(|id| self.with_id(id).all(|plugin| plugin.refusal().is_some()))
    }

    fn with_id(&self, id: &str) -> impl Iterator<Item = &Plugin> {
        self.plugins.iter().filter(move |plugin| plugin.id.as_deref() == Some(id))
    }

    /// Why the harness `id` is not in a provider's registry; `None` if no plugin is known to have
    /// it. Blocks to start the plugins whose manifests list providers but not their harnesses.
    pub fn explain_harness(&self, id: &str) -> Option<HarnessAbsence> {
        let id = runtime_id(id);
        let provides = |plugin: &&Plugin| {
            let declared = plugin.declared_harnesses();
            if declared.is_empty() {
                plugin.start(self);
            }
            match plugin.running() {
                Some(started) => started.registry.harness(&id).is_some(),
                // A harness is most often named after its plugin.
                None if declared.is_empty() => plugin.id.as_ref() == Some(&id),
                None => declared.contains(&id),
            }
        };
        let owners = self.plugins.iter().filter(provides);
        let plugin = owners.min_by_key(|plugin| plugin.refusal().is_some())?;
        Some(match plugin.refusal() {
            Some(_) => HarnessAbsence::NotLoaded(status(plugin)),
            None => HarnessAbsence::OtherProviders {
                plugin: plugin.label(),
                providers: plugin.providers()?.to_vec(),
            },
        })
    }

    /// The plugin that does not run, and whose id or manifest suggests that it brings a provider.
    pub fn would_bring(&self, provider: &str) -> Option<PluginStatus> {
        let provides = |plugin: &&Plugin| {
            let mut names = plugin.id.iter().chain(plugin.providers().into_iter().flatten());
            plugin.refusal().is_some() && names.any(|name| name == provider)
        };
        self.plugins.iter().find(provides).map(status)
    }

    /// The message for an enabled plugin that was not found. It also names the files that are too
    /// broken to have an id, because one of them may be the plugin.
    fn not_found(&self, id: &str) -> String {
        let nameless = self.plugins.iter().filter(|plugin| plugin.id.is_none()).take(3);
        let hints: String = nameless.map(|plugin| format!("; {}", status(plugin))).collect();
        format!("plugin {id:?} is enabled but was not found{hints}")
    }
}

fn status(plugin: &Plugin) -> PluginStatus {
    let id = plugin.label();
    let (state, reason, code) = match plugin.refusal() {
        Some(refusal) => (
            if refusal.is_chosen() { PluginState::Disabled } else { PluginState::Refused },
            Some(refusal.to_string()),
            Some(refusal.code()),
        ),
        None if let Some(fault) = plugin.fault() => {
            (PluginState::Refused, Some(fault), Some(ErrorCode::WorkerUnavailable))
        }
        None if let Some(refusal) = &plugin.outdated => (
            PluginState::Loaded,
            Some(format!("it runs as it was, because its replacement is refused: {refusal}")),
            Some(refusal.code()),
        ),
        None if let Ok(Admitted { inactive: true, manifest, .. }) = &plugin.admission => (
            PluginState::Inactive,
            Some(format!(
                "its {what} not run until you set `plugins.entries.{id}.enabled: true` or \
                 run `tackroom plugins enable {id}`",
                what = if manifest.declares_hooks() { "hooks do" } else { "middleware does" },
            )),
            Some(ErrorCode::MiddlewareNotEnabled),
        ),
        None => (PluginState::Loaded, None, None),
    };
    let file = plugin.file().map(Path::to_owned);
    PluginStatus { id, file, version: plugin.version.clone(), state, reason, code }
}

/// Serializes a path even if it is not UTF-8, so that one such name does not fail the whole list.
fn lossy<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}
