//! The pinned copies of real agent programs, which `scripts/install-agents` installs.

use std::path::PathBuf;

use super::checkout;

/// The native binary of one version of Codex. Its npm launcher would need Node on the path.
pub fn codex(version: &str) -> PathBuf {
    let places = ["bin/codex", "codex/codex"];
    let vendor = format!("codex-{version}/node_modules/@openai/codex-*/vendor/*");
    find(places.map(|place| format!("{vendor}/{place}")))
}

/// The native binary of Claude Code.
pub fn claude() -> PathBuf {
    find(["claude-code-2.1.358/node_modules/@anthropic-ai/claude-code/bin/claude.exe".to_owned()])
}

fn find(patterns: impl IntoIterator<Item = String>) -> PathBuf {
    let tools = glob::Pattern::escape(checkout().join(".tools").to_str().unwrap());
    let found = |pattern| glob::glob(&format!("{tools}/{pattern}")).unwrap().flatten().next();
    patterns.into_iter().find_map(found).expect("run scripts/install-agents first")
}
