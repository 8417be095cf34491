//! A plugin that is named by its path, to be checked or installed.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::copies::Copies;
use super::discover::{self, Content, Found};
use super::pin::Hashes;
use super::{Manifest, Refusal, plugin, schema};
use crate::types::registry::Registry;

/// A file or folder that is meant to be one plugin. None of its code runs.
pub struct Candidate(pub(super) Found);

/// A private copy of a candidate. It ensures that the checked bytes are the ones that get
/// installed.
pub struct Snapshot {
    pub manifest: Manifest,
    /// The copy of the library, or of an ACP plugin's manifest.
    pub file: PathBuf,
    pub hashes: Hashes,
    /// The candidate's own path.
    pub(super) origin: PathBuf,
    pub(super) is_folder: bool,
}

impl Candidate {
    pub fn read(path: &Path) -> Self {
        Self(discover::one(path))
    }

    /// Whether it is meant to be an ACP plugin.
    pub fn is_acp(&self) -> bool {
        self.0.source.is_acp()
    }

    /// The name of a library's entry symbol.
    pub fn entry(&self) -> Result<String, Refusal> {
        match self.0.content.clone()? {
            Content::Library(library) => library.entry,
            Content::Acp(_) => Err(Refusal::NotALibrary("it is an ACP plugin")),
        }
    }

    pub fn manifest(&self) -> Result<Manifest, Refusal> {
        self.0.content.clone()?.manifest()
    }

    /// The manifest as its author wrote it, with the fields that the host ignores.
    pub fn manifest_json(&self) -> Option<Value> {
        let text = self.0.content.as_ref().ok()?.text();
        serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()
    }

    /// Copies it below `folder`, under the host's rules for owners and sizes.
    pub fn snapshot(&self, folder: &Path) -> Result<Snapshot, Refusal> {
        let Found { source, content, trust } = &self.0;
        let manifest = trust.clone().and(self.manifest())?;
        let same = |file: &Path| Content::read(file) == *content;
        let copy = Copies::new(folder.to_owned()).get(&manifest.id, source, same)?;
        Ok(Snapshot {
            manifest,
            file: copy.file,
            hashes: copy.hashes,
            origin: source.root().to_owned(),
            is_folder: source.folder.is_some(),
        })
    }
}

impl Manifest {
    /// Checks a plugin's `config` against `configSchema`.
    pub fn check_config(&self, config: &Value) -> Result<(), Refusal> {
        self.resolve_config(config).map(drop)
    }

    /// The `config` that the plugin gets: the checked one, with the defaults of `configSchema`.
    pub fn resolve_config(&self, config: &Value) -> Result<Value, Refusal> {
        schema::resolve(self, config)
    }

    /// Checks the plugin's registrations against this manifest, and against the reserved names.
    pub fn check_registrations(&self, registry: &Registry) -> Result<(), Refusal> {
        plugin::check_registrations(self, registry)
    }
}
