//! Installs, removes, enables and disables plugins.
//!
//! These methods block and change only files. A host sees the change after its next reload.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;
use tempfile::TempDir;

use crate::config::fold_id;
use crate::host::{Host, bundled};
use crate::plugins::install::{Installed, Outcome};
use crate::plugins::packages::{Package, Provenance};
use crate::plugins::{Candidate, Manifest, Refusal, Snapshot};
use crate::turn::setup::Setup;
use crate::types::{Error, ErrorCode};

/// A private copy of a plugin's files, so that what is installed is what was inspected. Dropping
/// it deletes the copy.
pub struct PluginSnapshot {
    files: Snapshot,
    _folder: TempDir,
}

impl PluginSnapshot {
    /// Copies a plugin's library or folder. It blocks, and runs none of the plugin's code.
    ///
    /// It fails if the manifest is invalid, or if the host would not trust the files' owner or
    /// permissions.
    pub fn take(path: &Path) -> Result<Self, Error> {
        let failed = |code, cause: &dyn std::fmt::Display| {
            Error::new(code, format_args!("cannot use {} as a plugin: {cause}", path.display()))
        };
        let absolute = std::path::absolute(path).map_err(|it| Error::path("a plugin", path, it))?;
        let folder =
            TempDir::with_prefix("tackroom-").map_err(|it| failed(ErrorCode::CopyFailed, &it))?;
        let files = Candidate::read(&absolute).snapshot(&folder.path().join("copy"));
        let files = files.map_err(|refusal| match refusal.is_disk_full() {
            true => failed(ErrorCode::DiskFull, &refusal),
            false => failed(refusal.code(), &refusal),
        });
        Ok(Self::new(files?, folder))
    }

    /// `folder` holds the `files`.
    pub(crate) fn new(files: Snapshot, folder: TempDir) -> Self {
        Self { files, _folder: folder }
    }

    /// The plugin's manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.files.manifest
    }

    /// The hash that pins these files, as `sha256` in the plugin's entry.
    pub fn sha256(&self) -> &str {
        &self.files.hashes.pin
    }
}

/// What [`Host::install_plugin`] did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Installation {
    /// The new file or folder.
    #[serde(flatten)]
    pub plugin: Installed,
    /// The files and folders that had the same id.
    pub replaced: Vec<Installed>,
    /// Whether the given path was the installed plugin itself, so that nothing was changed.
    pub unchanged: bool,
    /// The hash that pins the new plugin.
    pub sha256: String,
    /// A sentence for each thing that still keeps the plugin from working.
    pub notes: Vec<String>,
}

/// What [`Host::remove_plugin`] did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Removal {
    /// The plugin's id.
    pub id: String,
    /// The files and folders that were deleted.
    pub removed: Vec<Installed>,
}

/// What [`Host::set_plugin_enabled`] did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PluginSwitch {
    /// The plugin's id.
    pub id: String,
    /// The new value of its `enabled`.
    pub enabled: bool,
    /// The configuration file that was changed.
    #[serde(skip)]
    pub config_file: PathBuf,
}

impl Host {
    /// Puts a plugin in the home's plugin folder, in place of any with its id. It blocks, and the
    /// change takes effect at the next [`reload`](Self::reload).
    ///
    /// It refuses a plugin that does not fit the `sha256` or the `config` in its entry. Unlike
    /// `tackroom plugins install`, it does not run the conformance checks.
    pub fn install_plugin(&self, snapshot: &PluginSnapshot) -> Result<Installation, Error> {
        self.install(snapshot, &Provenance::Path)
    }

    /// Like [`install_plugin`](Self::install_plugin), for a snapshot of a package's
    /// [`path`](Package::path). It keeps the archive for a rollback and for `requireSignature`.
    pub fn install_package(
        &self,
        package: &Package,
        snapshot: &PluginSnapshot,
    ) -> Result<Installation, Error> {
        self.install(snapshot, &Provenance::Package(package))
    }

    /// Fails if `plugins.requireSignature` would keep this package from loading, or with `None` a
    /// library or a folder. Call it before anything runs the plugin's code.
    pub fn check_may_install(&self, package: Option<&Package>) -> Result<(), Error> {
        Ok(self.setup().plugins.check_may_install(package)?)
    }

    /// Fails if the configuration or the plugin folder would keep these files from being installed.
    pub fn check_plugin_fits(&self, snapshot: &PluginSnapshot) -> Result<(), Error> {
        let setup = self.setup();
        Ok(setup.plugins.check_fits(&snapshot.files, &setup.loaded)?)
    }

    fn install(
        &self,
        snapshot: &PluginSnapshot,
        provenance: &Provenance,
    ) -> Result<Installation, Error> {
        let setup = self.setup();
        let (plugin, outcome) =
            setup.plugins.install(&snapshot.files, provenance, &setup.loaded)?;
        let (replaced, unchanged) = match outcome {
            Outcome::Copied { replaced } => (replaced, false),
            Outcome::Unchanged => (Vec::new(), true),
        };
        let (sha256, notes) = (snapshot.sha256().to_owned(), notes(&setup, snapshot.manifest()));
        Ok(Installation { plugin, replaced, unchanged, sha256, notes })
    }

    /// Deletes a plugin from the home's plugin folder. Its `config` and its data stay. It blocks,
    /// and the change takes effect at the next [`reload`](Self::reload).
    pub fn remove_plugin(&self, id: &str) -> Result<Removal, Error> {
        let setup = self.setup();
        let removed = setup.plugins.remove(id, &setup.loaded, &bundled())?;
        Ok(Removal { id: fold_id(id), removed })
    }

    /// Sets `plugins.entries.<id>.enabled` in the configuration file. It blocks, and the change
    /// takes effect at the next [`reload`](Self::reload).
    pub fn set_plugin_enabled(&self, id: &str, enabled: bool) -> Result<PluginSwitch, Error> {
        let setup = self.setup();
        let id = setup.plugins.set_enabled(id, enabled, &setup.loaded)?;
        Ok(PluginSwitch { id, enabled, config_file: setup.loaded.file().to_owned() })
    }
}

/// Says what keeps a newly installed plugin from working. None of the plugin's code runs.
fn notes(setup: &Setup, manifest: &Manifest) -> Vec<String> {
    let (id, config) = (&manifest.id, &setup.config().plugins);
    let entry = config.entries.get(id).cloned().unwrap_or_default();
    let mut notes = Vec::new();
    if let Some(refusal) = setup.plugins.obstacle(config, id, &bundled()) {
        notes.push(format!("It will not run yet: {refusal}"));
    } else if manifest.needs_enabling() && entry.enabled != Some(true) {
        let what = if manifest.declares_hooks() { "hooks are" } else { "middleware is" };
        notes.push(format!("Its {what} inactive until you run `tackroom plugins enable {id}`"));
    }
    if let (None, Err(Refusal::BadConfig(problem))) =
        (entry.config, manifest.check_config(&json!({})))
    {
        notes.push(format!("It needs a configuration: {problem}"));
    }
    notes
}
