//! Reloading: which instances a new set of plugins takes over from the old set.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash as _, Hasher as _};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;

use super::plugin::{Plugin, Started};
use super::{Plugins, Refusal, Scope, admit, discover, files};
use crate::config::PluginsConfig;

/// Identifies an instance. A reload reuses a running instance if its key is unchanged.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct InstanceKey {
    pub id: String,
    /// The private copy, which is named by its content; `None` if the plugin is bundled.
    pub code: Option<PathBuf>,
    /// Whether that code is loaded as a library.
    pub is_library: bool,
    pub config: Value,
    pub isolated: bool,
    pub inactive: bool,
}

/// The running instances, which a reload can reuse.
#[derive(Default)]
pub(super) struct Instances {
    inherited: HashMap<InstanceKey, Arc<Started>>,
    made: Mutex<HashMap<InstanceKey, Arc<Started>>>,
    /// The private copy that each id has loaded into this process. A library is never unloaded.
    loaded_code: Arc<Mutex<HashMap<String, PathBuf>>>,
}

impl Instances {
    /// Refuses to load `code` in-process if this process has loaded other code for the plugin.
    pub fn check_same_code(&self, id: &str, code: &Path) -> Result<(), Refusal> {
        match self.loaded_code.lock().get(id) {
            Some(old) if old != code => Err(Refusal::RestartNeeded),
            _ => Ok(()),
        }
    }

    /// Returns the old set's instance with this key, if that still takes calls. Otherwise it calls
    /// `start`.
    pub fn reuse_or_start(
        &self,
        wanted: InstanceKey,
        start: impl FnOnce() -> Result<Arc<Started>, Refusal>,
    ) -> Result<Arc<Started>, Refusal> {
        let inherited = self.inherited.get(&wanted).filter(|it| it.instance.fault().is_none());
        let started = inherited.cloned().map_or_else(start, Ok)?;
        if let Some(code) = wanted.code.as_ref().filter(|_| wanted.is_library && !wanted.isolated) {
            self.loaded_code.lock().insert(wanted.id.clone(), code.clone());
        }
        self.made.lock().insert(wanted, Arc::clone(&started));
        Ok(started)
    }
}

impl Plugins {
    /// Starts every plugin of this set, which replaces `old`, and blocks until that is done. An old
    /// instance is kept if its code and settings are unchanged, or if its replacement does not
    /// work.
    #[must_use]
    pub fn replacing(mut self, old: &Self, config: &PluginsConfig) -> Self {
        self.instances.inherited = old.instances.made.lock().clone();
        self.instances.loaded_code = Arc::clone(&old.instances.loaded_code);
        self.watched = Arc::clone(&old.watched);
        self.start_in_parallel(&Vec::from_iter(&self.plugins));
        self.instances.inherited.clear();
        for earlier in old.plugins.iter().filter(|plugin| plugin.refusal().is_none()) {
            self.keep_if_needed(earlier, config);
        }
        self.listed = Self::listed_providers(&self.plugins);
        self.registry(Scope::All);
        self
    }

    fn keep_if_needed(&mut self, earlier: &Plugin, config: &PluginsConfig) -> Option<()> {
        let started = Arc::clone(earlier.started.get()?.as_ref().ok()?);
        let installed = |plugin: &Plugin| plugin.source.is_some();
        let is_replacement = |plugin: &Plugin| match (&plugin.id, &plugin.source, &earlier.source) {
            // A truncated file has no id, so it is matched by its path.
            (None, Some(new), Some(old)) => new.root() == old.root(),
            (id, ..) => *id == earlier.id && installed(plugin) >= installed(earlier),
        };
        // If a folder cannot be read at the moment, its plugins may still be there.
        let hides_it = |plugin: &Plugin| {
            let sources = plugin.source.as_ref().zip(earlier.source.as_ref());
            matches!(plugin.refusal(), Some(Refusal::Unreadable { .. }))
                && sources.is_some_and(|(new, old)| old.root().starts_with(new.root()))
        };
        let replacements = || self.plugins.iter().filter(|it| is_replacement(it) || hides_it(it));
        let refusals: Vec<_> = replacements().map(Plugin::refusal).collect::<Option<_>>()?;
        let refusal = refusals.into_iter().find(|refusal| !refusal.is_chosen())?.clone();

        // The new configuration must admit the old code too, and must not turn its middleware on or
        // off.
        let mut kept = admit::readmit(config, earlier)?;
        let admitted = kept.admission.as_ref().ok()?;
        let running = started.copy.as_ref().map(|copy| &copy.hashes.pin);
        if admitted.pin.as_ref().is_some_and(|pin| Some(pin) != running)
            || !self.trusts_running(&admitted.manifest, &started)
            || admitted.inactive != started.key.inactive
        {
            return None;
        }
        self.instances.made.lock().insert(started.key.clone(), Arc::clone(&started));
        (kept.started, kept.outdated) = (OnceLock::from(Ok(started)), Some(refusal));
        self.plugins.retain(|plugin| !is_replacement(plugin) && plugin.id != earlier.id);
        let index = self.plugins.partition_point(|plugin| plugin.label() < kept.label());
        self.plugins.insert(index, kept);
        Some(())
    }

    /// A hash that changes whenever opening the plugins again could give a different result.
    pub fn fingerprint(&self, config_file: &Path) -> u64 {
        let mut hasher = DefaultHasher::new();
        let mut note = |path: &Path| {
            (path, path.metadata().ok().as_ref().map(files::stamp)).hash(&mut hasher);
        };
        note(config_file);
        let inside = |folder: &Path| files::children(folder).unwrap_or_default();
        for root in self.named.iter().chain([&self.home.plugins()]) {
            let entries = inside(root).into_iter().flat_map(|path| [inside(&path), vec![path]]);
            note(root);
            entries.flatten().filter(|it| discover::has_plugin_name(it)).for_each(|it| note(&it));
        }
        for source in self.plugins.iter().filter_map(|plugin| plugin.source.as_ref()) {
            if let Some(folder) = &source.folder {
                let revision = self.watched.revision(folder, source.layout, Instant::now());
                (folder, revision).hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    /// How often the worker of each plugin that has one has been started again.
    pub fn restarts(&self) -> Vec<(String, u64)> {
        let running = self.plugins.iter().filter_map(Plugin::running);
        (running.filter(|started| started.key.isolated))
            .map(|started| (started.key.id.clone(), started.instance.restarts()))
            .collect()
    }
}
