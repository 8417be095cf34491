use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{Endpoint, Media, Sampling, Secret, ThinkingLevel, ToolSpec};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    #[serde(skip)]
    pub prompt: String,
    #[serde(skip)]
    pub images: Vec<Media>,
    #[serde(skip)]
    pub instructions: String,
    #[serde(skip)]
    pub provider: String,
    #[serde(skip)]
    pub model: String,
    #[serde(skip)]
    pub session: String,
    #[serde(skip)]
    pub run: String,
    #[serde(skip)]
    pub workspace: PathBuf,
    pub agent: String,
    pub endpoint: Endpoint,
    pub api_key: Option<Secret>,
    pub api_key_is_ambient: bool,
    #[serde(deserialize_with = "known_level")]
    pub thinking: Option<ThinkingLevel>,
    pub context_window: u64,
    pub max_tokens: Option<u64>,
    pub sampling: Sampling,
    pub sandbox: SandboxMode,
    pub tools: Vec<ToolSpec>,
    pub tool_policy: ToolPolicy,
    pub deadline_ms: u64,
    pub fallbacks: u32,
    pub binding: Option<Binding>,
    pub history_cursor: u64,
}

impl Attempt {
    pub fn has_unseen_history(&self) -> bool {
        self.history_cursor > self.binding.as_ref().map_or(0, |binding| binding.cursor)
    }
}

fn known_level<'de, D: Deserializer<'de>>(from: D) -> Result<Option<ThinkingLevel>, D::Error> {
    Ok(ThinkingLevel::deserialize(Value::deserialize(from)?).ok())
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub data: Value,
    pub cursor: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SandboxMode {
    Off,
    #[default]
    WorkspaceWrite,
    #[serde(other)]
    ReadOnly,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolPolicy {
    pub native_tools: bool,
    pub pre_approved: bool,
    pub protected_paths: Vec<PathBuf>,
    pub keys_on_disk: bool,
}
