//! Finds the installed plugins.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::files::{self, Identity};
use super::library::{self, Library, Os};
use super::listing::Layout;
use super::{Manifest, Refusal, acp};

/// Where an installed plugin is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Source {
    /// The library or the manifest's file, or the path at which one was expected.
    pub file: PathBuf,
    /// The folder that belongs to it, if it is more than one file.
    pub folder: Option<PathBuf>,
    pub layout: Layout,
}

impl Source {
    /// A file without a folder.
    pub fn lone(file: &Path) -> Self {
        Self { file: file.to_owned(), folder: None, layout: Layout::Library }
    }

    /// The plugin's folder, or its file if it has no folder.
    pub fn root(&self) -> &Path {
        self.folder.as_deref().unwrap_or(&self.file)
    }

    pub fn is_acp(&self) -> bool {
        self.layout != Layout::Library
    }

    /// What to call a plugin that has no valid id. All manifest files have the same name, so an ACP
    /// plugin goes by its folder's.
    pub fn name(&self) -> String {
        let path = if self.is_acp() { self.root() } else { &self.file };
        path.file_name().unwrap_or(path.as_os_str()).display().to_string()
    }
}

/// What a plugin's file holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Content {
    Library(Library),
    /// The manifest of an ACP plugin.
    Acp(Value),
}

impl Content {
    pub fn read(file: &Path) -> Result<Self, Refusal> {
        if acp::is_manifest(file) {
            acp::read(file).map(Self::Acp)
        } else {
            library::read(file).map(Self::Library)
        }
    }

    /// The manifest as JSON.
    pub fn text(&self) -> String {
        match self {
            Self::Library(library) => library.manifest.clone(),
            Self::Acp(json) => json.to_string(),
        }
    }

    pub fn manifest(&self) -> Result<Manifest, Refusal> {
        match self {
            Self::Library(library) => Manifest::parse(&library.manifest),
            Self::Acp(json) => Manifest::parse_acp(&json.to_string()),
        }
    }
}

/// Something that was meant to be a plugin.
#[derive(Debug)]
pub(super) struct Found {
    pub source: Source,
    pub content: Result<Content, Refusal>,
    /// Whether the file and the folder that it was found in are safe from changes by other users.
    pub trust: Result<(), Refusal>,
}

impl Found {
    fn file(file: &Path) -> Self {
        let (mut source, content) = (Source::lone(file), Content::read(file));
        if acp::is_manifest(file) {
            source.layout = Layout::Acp;
        }
        Self { source, content, trust: files::trusted(file).map(drop) }
    }

    fn refused(path: &Path, refusal: Refusal) -> Self {
        Self { source: Source::lone(path), content: Err(refusal), trust: Ok(()) }
    }

    fn within(mut self, folder: &Result<(), Refusal>) -> Self {
        self.trust = folder.clone().and(self.trust);
        self
    }

    fn with_folder(mut self, folder: &Path) -> Self {
        self.source.folder = Some(folder.to_owned());
        self.within(&files::trusted(folder).map(drop))
    }

    fn library(&self) -> Option<&Library> {
        match &self.content {
            Ok(Content::Library(library)) => Some(library),
            _ => None,
        }
    }

    fn is_plugin(&self) -> bool {
        self.source.is_acp() || self.library().is_some_and(|library| library.entry.is_ok())
    }

    /// Whether it is a `tackroom-plugin.json` with the key `acp`.
    fn names_a_program(&self) -> bool {
        matches!(&self.content, Ok(Content::Acp(json)) if json.get("acp").is_some())
    }

    /// Whether it is a library that links to another in `folder`.
    fn needs_folder(&self, folder: &Path) -> bool {
        let places = [folder.to_owned(), folder.join("lib")];
        let mut needs = self.library().into_iter().flat_map(|library| &library.needs);
        needs.any(|name| places.iter().any(|place| place.join(name).is_file()))
    }
}

/// Looks in the default folder, which may be absent, and at each named path.
pub(super) fn discover(default: &Path, named: &[PathBuf]) -> Vec<Found> {
    let mut found = Vec::new();
    if default.symlink_metadata().is_ok() {
        found.extend(folder_of_plugins(default, false));
    }
    for path in named {
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => {
                found.extend(folder_of_plugins(path, path != default));
            }
            Ok(_) => found.push(one(path)),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                found.push(Found::refused(path, Refusal::PathMissing));
            }
            Err(error) => found.push(Found::refused(path, Refusal::unreadable(path)(error))),
        }
    }
    // Several paths can lead to one file, and only one is kept. A trusted path is preferred, then a
    // folder that the library needs, and then the shortest path, because Cargo links `deps/x.so` to
    // `x.so`.
    found.sort_by_cached_key(|found| {
        let Found { source, trust, .. } = found;
        let needed = source.folder.as_deref().is_some_and(|folder| found.needs_folder(folder));
        (trust.is_err(), !needed, source.file.components().count(), source.file.clone())
    });
    let mut seen = HashSet::<Result<Identity, PathBuf>>::new();
    found.retain(|Found { source, .. }| {
        seen.insert(files::identity(&source.file).ok_or_else(|| source.file.clone()))
    });
    found
}

fn folder_of_plugins(folder: &Path, may_be_one_plugin: bool) -> Vec<Found> {
    let (folders, mut found) = match scan(folder) {
        Ok(contents) => contents,
        Err(refusal) => return vec![Found::refused(folder, refusal)],
    };
    let inner = || folders.iter().filter_map(|folder| plugin_folder(folder));
    // A `tackroom-plugin.json` that names no program must not hide the plugins in the folders below.
    if may_be_one_plugin
        && let Some(manifest) = found.iter().find(|found| found.source.is_acp())
        && (manifest.names_a_program() || !inner().any(|found| found.is_plugin()))
    {
        return Vec::from_iter(choose(folder, found));
    }
    for loose in found.iter_mut().filter(|found| found.source.is_acp()) {
        *loose = Found::refused(&loose.source.file, Refusal::ManifestWithoutFolder);
    }
    let mut inner: Vec<_> = inner().collect();
    // If a named folder holds exactly one plugin, and that plugin links to a library beside it, the
    // folder belongs to the plugin. Its other libraries are then not reported as broken plugins.
    let plugins: Vec<_> = (0..found.len()).filter(|&index| found[index].is_plugin()).collect();
    if let (true, &[only]) = (may_be_one_plugin, plugins.as_slice())
        && found[only].needs_folder(folder)
    {
        found = vec![found.swap_remove(only).with_folder(folder)];
        inner.retain(Found::is_plugin);
    }
    found.extend(inner);
    let trust = files::trusted(folder).map(drop);
    found.into_iter().map(|found| found.within(&trust)).collect()
}

/// The one plugin that a file or folder is meant to be. A manifest's file stands for its folder.
pub(super) fn one(path: &Path) -> Found {
    let folder =
        if path.is_dir() { Some(path) } else { path.parent().filter(|_| acp::is_manifest(path)) };
    let Some(folder) = folder else {
        return Found::file(path).within(&files::trusted_in_place(path).map(drop));
    };
    let none = Refusal::NotALibrary("the folder holds no library and no tackroom-plugin.json");
    plugin_folder(folder).unwrap_or_else(|| Found::refused(path, none))
}

/// The plugin in a folder; `None` if there is neither a library nor a manifest's file.
fn plugin_folder(folder: &Path) -> Option<Found> {
    match scan(folder) {
        Ok((_, candidates)) => choose(folder, candidates),
        Err(refusal) => Some(Found::refused(folder, refusal)),
    }
}

/// The plugin among the files of one plugin's folder.
fn choose(folder: &Path, mut candidates: Vec<Found>) -> Option<Found> {
    let mut seen = HashSet::new();
    candidates.retain(|found| files::identity(&found.source.file).is_none_or(|id| seen.insert(id)));
    let plugins: Vec<_> = candidates.iter().filter(|found| found.is_plugin()).collect();
    if plugins.len() > 1 {
        let names = plugins.iter().filter_map(|found| found.source.file.file_name());
        let names = names.map(|name| name.display().to_string()).collect();
        return Some(Found::refused(folder, Refusal::SeveralManifests(names)));
    }
    // The plugin, or else the library that comes nearest to being one.
    let nearest = candidates.into_iter().min_by_key(|found| match &found.content {
        _ if found.is_plugin() => 0,
        Ok(Content::Library(Library { entry: Err(Refusal::MissingEntry(_)), .. })) => 1,
        Ok(_) => 2,
        Err(Refusal::NoManifest) => 4,
        Err(_) => 3,
    });
    Some(nearest?.with_folder(folder))
}

/// Whether a file's name is that of a library or of a manifest.
pub(super) fn has_plugin_name(path: &Path) -> bool {
    Os::of_name(path).is_some() || acp::is_manifest(path)
}

/// The folders directly in `folder`, and the files there that may be plugins.
fn scan(folder: &Path) -> Result<(Vec<PathBuf>, Vec<Found>), Refusal> {
    let hidden = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let visible = files::children(folder)?.into_iter().filter(|path| !hidden(path));
    let (folders, rest): (Vec<_>, Vec<_>) = visible.partition(|path| path.is_dir());
    let named = rest.iter().filter(|path| has_plugin_name(path));
    let mut found: Vec<_> = named.map(|path| Found::file(path)).collect();
    // Beside a plugin's library, a `tackroom-plugin.json` that names no program is only a data file.
    if found.iter().any(|found| found.library().is_some()) {
        found.retain(|found| !found.source.is_acp() || found.names_a_program());
    }
    Ok((folders, found))
}
