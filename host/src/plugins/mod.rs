//! Finds plugins, decides which may run, and starts them when they are needed.
//!
//! Opening [`Plugins`] discovers each file, reads it as data and decides whether to admit it. A
//! plugin is copied to a private folder and started only when a registry needs it. A [`Plugins`] is
//! a snapshot of the files and the configuration. To take up changes, open another and call
//! [`Plugins::replacing`].

pub(crate) mod abi;
mod acp;
mod admit;
mod candidate;
mod copies;
mod dependencies;
mod discover;
mod files;
#[cfg(feature = "fuzzing")]
mod fuzzing;
pub mod install;
mod library;
mod linkage;
mod listing;
mod manifest;
mod names;
pub mod packages;
mod pin;
mod plugin;
mod recovery;
mod refusal;
mod reload;
mod report;
mod schema;
mod start_history;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tackroom_plugin_api::LinkedPlugin;

use self::abi::threads::for_each_in_parallel;
pub use self::acp::DRIVER_ID as ACP_DRIVER_ID;
pub use self::candidate::{Candidate, Snapshot};
use self::copies::Copies;
use self::listing::WatchedFolders;
pub use self::manifest::{AcpProgram, Contracts, Manifest};
use self::names::Name;
use self::plugin::Plugin;
pub use self::refusal::Refusal;
use self::reload::Instances;
pub use self::report::{
    HarnessAbsence, Origin, PluginDetails, PluginState, PluginStatus, PluginUnavailable,
    RegistrationSummary,
};
use crate::config::PluginsConfig;
use crate::system::home::Home;
use crate::types::TimeLimits;
use crate::types::registry::Registry;
pub use names::is_reserved_id;

/// A plugin that is linked into the program.
#[derive(Clone, Copy)]
pub struct Bundled {
    /// Its manifest and entry.
    pub plugin: &'static LinkedPlugin,
    /// Whether it runs without `enabled: true`.
    pub on_by_default: bool,
}

/// Where plugins run unless their entry says otherwise, and under which time limits.
#[derive(Debug, Clone, Default)]
pub struct Placement {
    /// The `tackroom` program. Without one, every plugin runs in-process and none is probed.
    pub worker: Option<PathBuf>,
    /// Whether installed plugins run in workers. Bundled ones run in-process.
    pub isolate_installed: bool,
    /// How long the host waits for plugins and their workers.
    pub limits: TimeLimits,
}

/// What a registry is wanted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope<'a> {
    /// Everything.
    All,
    /// A model of this provider. Plugins that list only other providers are left unstarted.
    Provider(&'a str),
}

/// The scope of the plugins that run for every provider. No manifest can list the empty provider.
const ALWAYS: Scope<'static> = Scope::Provider("");

const MAX_PARALLEL_STARTS: usize = 8;

type Cached = OnceLock<Arc<Registry>>;

/// The plugins of one configuration. Each starts at most once.
pub struct Plugins {
    home: Home,
    named: Vec<PathBuf>,
    plugins: Vec<Plugin>,
    /// The ids with `enabled: true`.
    required: Vec<String>,
    own: Registry,
    /// It is set if the configuration requires signatures.
    signers: Option<packages::Signers>,
    copies: Copies,
    watched: Arc<WatchedFolders>,
    placement: Placement,
    masker: abi::Masker,
    instances: Instances,
    hung: Mutex<Vec<recovery::Hung>>,
    all: Cached,
    /// One registry for each provider that a manifest lists. Other providers share `unlisted`, so
    /// that requests cannot make the cache grow.
    listed: HashMap<String, Cached>,
    unlisted: Cached,
}

impl Plugins {
    /// Finds and admits plugins. It runs none of their code and writes nothing.
    ///
    /// `own` holds the embedder's and the built-in registrations, which win every conflict.
    pub fn open(
        config: &PluginsConfig,
        home: &Home,
        extra_dirs: &[PathBuf],
        bundled: &[Bundled],
        own: Registry,
    ) -> Self {
        let named: Vec<_> = (extra_dirs.iter().chain(&config.load.paths))
            .map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()))
            .collect();
        let plugins = admit::admit(config, discover::discover(&home.plugins(), &named), bundled);
        let required = config.entries.iter().filter(|(_, entry)| entry.enabled == Some(true));
        Self {
            home: home.clone(),
            named,
            required: required.map(|(id, _)| id.trim().to_lowercase()).collect(),
            own,
            signers: packages::Signers::required_by(config, home),
            copies: Copies::new(home.plugin_cache()),
            watched: Arc::default(),
            placement: Placement::default(),
            masker: abi::Masker::default(),
            all: Cached::new(),
            instances: Instances::default(),
            hung: Mutex::default(),
            listed: Self::listed_providers(&plugins),
            unlisted: Cached::new(),
            plugins,
        }
    }

    /// Says where the plugins run.
    #[must_use]
    pub fn placed(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Gives the plugins the secrets that must stay out of the trace and of a crash's error.
    #[must_use]
    pub(crate) fn masked_by(self, masker: abi::Masker) -> Self {
        Self { masker, ..self }
    }

    /// What masks the trace and a crash's error.
    pub(crate) fn masker(&self) -> &abi::Masker {
        &self.masker
    }

    /// The `tackroom` program, if the host has been told where it is.
    pub(crate) fn worker_program(&self) -> Option<&Path> {
        self.placement.worker.as_deref()
    }

    /// The registrations for a scope. The first call blocks while it starts what the scope needs.
    pub fn registry(&self, scope: Scope<'_>) -> Arc<Registry> {
        Arc::clone(self.cache(scope).get_or_init(|| Arc::new(self.assemble(scope))))
    }

    /// The registrations for a scope, if they can be had without blocking.
    pub fn registry_if_ready(&self, scope: Scope<'_>) -> Option<Arc<Registry>> {
        self.cache(scope).get().cloned()
    }

    /// A provider whose registry holds `harness`, if the harness's plugin sets
    /// `anyProviderWhenNamed`.
    pub fn provider_to_reach(&self, harness: &str) -> Option<&str> {
        let owners = self.plugins.iter().filter(|plugin| {
            plugin.rank().is_some() && plugin.declared_harnesses().iter().any(|id| id == harness)
        });
        let manifest = owners.min_by_key(|plugin| plugin.rank())?.manifest.as_ref()?;
        let providers = manifest.providers.as_ref().filter(|_| manifest.any_provider_when_named);
        providers?.first().map(String::as_str)
    }

    /// The harnesses that `agentRuntime` may name for any provider, whether they are started or not.
    pub fn harnesses_for_any_provider(&self) -> impl Iterator<Item = &String> {
        let admitted = self.plugins.iter().filter(|plugin| plugin.rank().is_some());
        let manifests = admitted.filter_map(|plugin| plugin.manifest.as_ref());
        manifests.filter(|it| it.any_provider_when_named).flat_map(|it| &it.harnesses)
    }

    /// The paths that decide which code is loaded, both as given and with links resolved. Tools
    /// must not touch these paths or anything below them.
    pub fn protected_paths(&self) -> Vec<PathBuf> {
        let default = self.home.plugins();
        let sources = self.plugins.iter().filter_map(|plugin| plugin.source.as_ref());
        let mut paths: Vec<_> = [default.as_path(), self.copies.root()]
            .into_iter()
            .chain(self.named.iter().map(PathBuf::as_path))
            .chain(sources.flat_map(|source| [source.root(), &source.file]))
            .flat_map(|path: &Path| [Some(path.to_owned()), path.canonicalize().ok()])
            .flatten()
            .collect();
        paths.sort();
        paths.dedup_by(|path, kept| path.starts_with(kept));
        paths
    }

    /// Shuts every started plugin down in parallel, and waits for each up to `plugin_shutdown`.
    pub fn shutdown(&self) {
        let running: Vec<_> = self.plugins.iter().filter_map(Plugin::running).collect();
        for_each_in_parallel(&running, usize::MAX, |started| started.instance.shutdown());
    }

    fn listed_providers(plugins: &[Plugin]) -> HashMap<String, Cached> {
        let listed = plugins.iter().filter_map(Plugin::providers).flatten();
        listed.map(|provider| (provider.clone(), Cached::new())).collect()
    }

    fn cache(&self, scope: Scope<'_>) -> &Cached {
        match scope {
            Scope::All => &self.all,
            Scope::Provider(id) => {
                self.listed.get(&id.trim().to_ascii_lowercase()).unwrap_or(&self.unlisted)
            }
        }
    }

    /// Starts plugins in parallel, so that a slow plugin does not delay the others.
    fn start_in_parallel(&self, plugins: &[&Plugin]) {
        let is_due = |plugin: &&Plugin| plugin.admission.is_ok() && plugin.started.get().is_none();
        let due: Vec<_> = plugins.iter().copied().filter(is_due).collect();
        for_each_in_parallel(&due, MAX_PARALLEL_STARTS, |plugin| {
            plugin.start(self);
        });
    }

    fn assemble(&self, scope: Scope<'_>) -> Registry {
        let in_scope = |plugin: &Plugin| match (scope, plugin.providers()) {
            (Scope::Provider(wanted), Some(ids)) => ids.iter().any(|id| admit::same_id(wanted, id)),
            _ => true,
        };
        let (mut due, mut out_of_scope): (Vec<_>, Vec<_>) =
            self.plugins.iter().partition(|plugin| in_scope(plugin));
        self.start_in_parallel(&due);
        due.reverse();
        let (mut running, mut claimants) = (Vec::new(), Vec::new());
        while let Some(plugin) = due.pop() {
            let started = plugin.start(self);
            let (Some(rank), Some(started)) = (plugin.rank(), started) else { continue };
            let names = Name::all(&started.registry);
            // A plugin outside the scope that would take one of these names is started too, so
            // that the winner is the same in every scope.
            due.extend(out_of_scope.extract_if(.., |other| {
                other.rank().is_some_and(|other| other < rank)
                    && other
                        .declared_harnesses()
                        .iter()
                        .any(|id| names.contains(&Name::Harness(id)))
            }));
            running.push((plugin, &started.registry));
            claimants.push((rank, names));
        }
        self.copies.prune_if_grown();

        let mut registry = self.own.clone();
        let conflicts = names::resolve_conflicts(&Name::all(&self.own), &claimants);
        for (&(plugin, registered), conflict) in running.iter().zip(conflicts) {
            if let Some(conflict) = conflict {
                let winner = conflict.winner.map(|index| running[index].0.describe());
                plugin.lost.get_or_init(|| Refusal::Conflict {
                    name: conflict.name.to_string(),
                    winner: winner.unwrap_or_else(|| "the host program".to_owned()),
                    loser: plugin.describe(),
                });
            } else if in_scope(plugin) {
                registry.extend(registered.clone());
            }
        }
        registry.sort();
        registry
    }
}
