//! Remembers what loading a private copy in a worker came to, so that it is probed only once.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::boundary::StartError;

/// How long a crash or a hang is remembered. Either may have been the machine's fault, and a
/// plugin that is refused for ever on that account would be a mystery.
const DISTRUST: Duration = Duration::from_secs(10 * 60);

/// The verdict on the copy in `folder` under this configuration and host, from `probe` if none is
/// remembered. An orderly refusal is not remembered, since its cause may be mended elsewhere.
pub(super) fn recall_or(
    folder: &Path,
    config: &Value,
    probe: impl FnOnce() -> Result<(), StartError>,
) -> Result<(), StartError> {
    let circumstances = Sha256::digest(format!("{} {config}", env!("CARGO_PKG_VERSION")));
    let file = folder.join(format!("verdict-{}", hex::encode(&circumstances[..16])));
    let is_recent = || Some(fs::metadata(&file).ok()?.modified().ok()?.elapsed().ok()? < DISTRUST);
    match fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok()) {
        Some(Ok(())) => return Ok(()),
        Some(Err(error)) if is_recent() == Some(true) => return Err(error),
        _ => {}
    }
    let verdict = probe();
    if matches!(verdict, Ok(()) | Err(StartError::Crashed { .. } | StartError::Hung(_))) {
        // A verdict that is missing or torn only costs another probe.
        let _ = fs::write(&file, serde_json::json!(verdict).to_string());
    }
    verdict
}
