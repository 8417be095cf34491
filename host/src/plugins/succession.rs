//! What one set of plugins takes over from the set before it, in a host that keeps running.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash as _, Hasher as _};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::Value;

use super::library::Os;
use super::plugin::{Plugin, Started};
use super::{Plugins, Refusal, Scope, admit, copies, files};
use crate::config::PluginsConfig;

/// Everything that makes one instance of a plugin differ from another.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Circumstances {
    pub id: String,
    /// The private copy, which is named by its content; `None` if the plugin is bundled.
    pub code: Option<PathBuf>,
    pub config: Value,
    pub isolated: bool,
    pub inactive: bool,
}

type Start = Result<Arc<Started>, Refusal>;

/// The starts that need not be made again.
#[derive(Default)]
pub(super) struct Starts {
    inherited: HashMap<Circumstances, Start>,
    made: Mutex<HashMap<Circumstances, Start>>,
    /// The code that each id has had in this process, where it stays for good.
    resident: Arc<Mutex<HashMap<String, PathBuf>>>,
}

impl Starts {
    /// The instance for these circumstances: the predecessor's, or else one from `start`.
    pub fn get_or(&self, wanted: Circumstances, start: impl FnOnce() -> Start) -> Start {
        let in_process = wanted.code.as_ref().filter(|_| !wanted.isolated);
        let resident = self.resident.lock().get(&wanted.id).cloned();
        if in_process.zip(resident.as_ref()).is_some_and(|(new, old)| new != old) {
            return Err(Refusal::RestartNeeded);
        }
        let started = self.inherited.get(&wanted).cloned().unwrap_or_else(start);
        if let (Some(code), Ok(_)) = (in_process, &started) {
            self.resident.lock().insert(wanted.id.clone(), code.clone());
        }
        // A hang would hold up every later reload. Other refusals are quick, and may be mended.
        if started.as_ref().err().is_none_or(|refusal| refusal.code() == "start_timeout") {
            self.made.lock().insert(wanted, started.clone());
        }
        started
    }
}

impl Plugins {
    /// Starts every plugin in succession to `old`, and blocks until that is done. An instance whose
    /// code and settings are unchanged is shared, and so is one whose replacement does not work.
    #[must_use]
    pub fn succeeding(mut self, old: &Self, config: &PluginsConfig) -> Self {
        self.starts.inherited = old.starts.made.lock().clone();
        self.starts.resident = Arc::clone(&old.starts.resident);
        self.start_together(&Vec::from_iter(&self.plugins));
        self.starts.inherited.clear();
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
        let is_successor = |plugin: &Plugin| match (&plugin.id, &plugin.source, &earlier.source) {
            // A file that is cut short has lost its id, and is known by its place.
            (None, Some(new), Some(old)) => new.root() == old.root(),
            (id, ..) => *id == earlier.id && installed(plugin) >= installed(earlier),
        };
        let successors = || self.plugins.iter().filter(|plugin| is_successor(plugin));
        let refusals: Vec<_> = successors().map(Plugin::refusal).collect::<Option<_>>()?;
        let refusal = refusals.into_iter().find(|refusal| !refusal.is_chosen())?.clone();

        // The new configuration must allow the old code too, and want the same of its middleware.
        let mut kept = admit::readmit(config, earlier)?;
        let admitted = kept.admission.as_ref().ok()?;
        let sha256 = started.copy.as_ref().map(|copy| &copy.sha256);
        if admitted.pin.as_ref().is_some_and(|pin| Some(pin) != sha256)
            || admitted.inactive != started.circumstances.inactive
        {
            return None;
        }
        self.starts.made.lock().insert(started.circumstances.clone(), Ok(Arc::clone(&started)));
        (kept.started, kept.outdated) = (OnceLock::from(Ok(started)), Some(refusal));
        self.plugins.retain(|plugin| !is_successor(plugin) && plugin.id != earlier.id);
        let place = self.plugins.partition_point(|plugin| plugin.label() < kept.label());
        self.plugins.insert(place, kept);
        Some(())
    }

    /// A number that changes whenever opening the plugins again could find something else.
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
            entries.flatten().filter(|path| Os::of_name(path).is_some()).for_each(|it| note(&it));
        }
        let folders = self.plugins.iter().filter_map(|it| it.source.as_ref()?.folder.as_deref());
        folders.for_each(|folder| copies::folder_stamp(folder).hash(&mut hasher));
        hasher.finish()
    }

    /// The ids with `enabled: true` that do not run, once every plugin has been started.
    pub fn wanting(&self) -> Vec<String> {
        let runs = |id: &String| {
            self.plugins.iter().any(|it| it.id.as_ref() == Some(id) && it.refusal().is_none())
        };
        self.required.iter().filter(|id| !runs(id)).cloned().collect()
    }

    /// How often the worker of each plugin that has one has been started again.
    pub fn restarts(&self) -> Vec<(String, u64)> {
        let running = self.plugins.iter().filter_map(Plugin::running);
        (running.filter(|started| started.circumstances.isolated))
            .map(|started| (started.circumstances.id.clone(), started.instance.restarts()))
            .collect()
    }
}
