//! ACP plugins: folders whose `tackroom-plugin.json` names a program that speaks the Agent Client
//! Protocol.
//!
//! Such a plugin has no library. For each one, the host starts another instance of the *driver*,
//! which is the linked plugin `acp`, and tells it which program to run.

use std::io::Read as _;
use std::path::Path;

use serde_json::{Value, json};
use tackroom_plugin_api::LinkedPlugin;

use super::{Bundled, Manifest, Refusal, files, manifest};
use crate::config::parse_json5;

/// The name of an ACP plugin's manifest.
const MANIFEST_FILE: &str = "tackroom-plugin.json";

/// The id of the linked plugin that runs the programs of ACP plugins.
pub const DRIVER_ID: &str = "acp";

/// Whether a file has the manifest's name, in any letter case.
pub(super) fn is_manifest(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(MANIFEST_FILE))
}

/// Reads a manifest's file. Like the configuration, it may be JSON5.
pub(super) fn read(path: &Path) -> Result<Value, Refusal> {
    let bad = |problem: &str| Refusal::BadManifest(problem.to_owned());
    let (file, _) = files::open(path).map_err(|refusal| match refusal {
        Refusal::NotALibrary(problem) => bad(problem),
        other => other,
    })?;
    let mut bytes = Vec::new();
    let limited = file.take(manifest::MAX_BYTES + 1).read_to_end(&mut bytes);
    if limited.map_err(Refusal::unreadable(path))? as u64 > manifest::MAX_BYTES {
        return Err(bad("it is larger than 256 KiB, which is the limit for a manifest"));
    }
    // UTF-16 without a byte order mark is valid UTF-8 in which every other byte is NUL.
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| bad("it is not UTF-8 text; save it as UTF-8"))?;
    match parse_json5(text).map_err(Refusal::BadManifest)? {
        Some(json) if json.is_object() => Ok(json),
        Some(_) => Err(bad("it must hold one JSON object")),
        None => Err(bad("the file is empty")),
    }
}

/// Finds the driver. It serves ACP plugins even if the configuration keeps its own instance off.
pub(super) fn driver(linked: &[Bundled]) -> Result<&'static LinkedPlugin, Refusal> {
    let is_driver = |plugin: &&LinkedPlugin| {
        manifest::identity(plugin.manifest()).0.as_deref() == Some(DRIVER_ID)
    };
    linked.iter().map(|bundled| bundled.plugin).find(is_driver).ok_or(Refusal::NoAcpDriver)
}

impl Manifest {
    /// The configuration of the driver's instance for this ACP plugin. `file` is the manifest in
    /// the private copy, and `config` is the operator's.
    pub(crate) fn driver_config(&self, file: &Path, config: &Value) -> Value {
        let folder = file.parent().unwrap_or(file).to_string_lossy();
        let Self { id, name, acp, .. } = self;
        json!({
            "plugin": { "id": id, "name": name, "folder": folder, "acp": acp, "config": config },
        })
    }
}
