//! The pinned copies of real agent programs, which `scripts/install-agents` installs.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tackroom::api::process::inherited_environment;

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

/// The `config` under which Claude Code gets nothing of this machine's, whichever host runs it.
pub fn claude_config(command: &Path, home: &Path) -> Value {
    let inherited = inherited_environment(&["CLAUDE*", "ANTHROPIC*"]).into_iter();
    let mut env: Value = inherited.map(|(name, _)| (name.into_string().unwrap(), "")).collect();
    (env["HOME"], env["TMPDIR"], env["PATH"]) = (json!(home), json!(home), json!("/usr/bin:/bin"));
    json!({ "command": command, "env": env })
}

/// The script of the MCP reference server.
pub fn mcp_everything() -> PathBuf {
    let package = "node_modules/@modelcontextprotocol/server-everything";
    find([format!("server-everything-2026.8.31/{package}/dist/index.js")])
}

/// The folder of the official library for MCP servers.
pub fn mcp_library() -> PathBuf {
    find(["server-2.6.0/node_modules/@modelcontextprotocol/server/dist".to_owned()])
}

fn find(patterns: impl IntoIterator<Item = String>) -> PathBuf {
    let tools = glob::Pattern::escape(checkout().join(".tools").to_str().unwrap());
    let found = |pattern| glob::glob(&format!("{tools}/{pattern}")).unwrap().flatten().next();
    patterns.into_iter().find_map(found).expect("run scripts/install-agents first")
}
