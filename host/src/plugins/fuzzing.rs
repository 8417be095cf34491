//! Fuzzes the reading of libraries and manifests.

use std::path::{Component, Path};

use super::library::{self, HOST, Os, Platform};
use super::linkage::Linkage;
use super::manifest::{self, Manifest};
use crate::types::fuzzing::fuzz;

fuzz!("manifest", bytes: library);
fuzz!("manifest", text: manifest);

fn library(bytes: &[u8]) {
    for os in [Os::Linux, Os::Windows, Os::Mac] {
        if let Ok(library) = library::parse(bytes, Platform { os, ..HOST }) {
            manifest(&library.manifest);
            let file = tempfile::NamedTempFile::new().expect("a temporary file");
            std::fs::write(&file, bytes).expect("a temporary file");
            let _ = Linkage::read(file.path());
        }
    }
}

fn manifest(text: &str) {
    let _ = Manifest::parse_acp(text).map_err(|refusal| refusal.to_string());
    let identity = manifest::identity(text);
    let manifest = match Manifest::parse(text) {
        Ok(manifest) => manifest,
        Err(refusal) => return assert!(!refusal.to_string().is_empty()),
    };
    let _ = manifest.check_host();
    assert_eq!(identity, (Some(manifest.id.clone()), Some(manifest.version.clone())));
    // An id becomes the name of a folder.
    let parts = Vec::from_iter(Path::new(&manifest.id).components());
    assert!(matches!(parts[..], [Component::Normal(_)]));
    let written = serde_json::to_string(&manifest).expect("a manifest is JSON");
    let again = Manifest::parse(&written).expect("it reads back");
    assert_eq!(
        Manifest { config_schema: None, ..again },
        Manifest { config_schema: None, ..manifest }
    );
}
