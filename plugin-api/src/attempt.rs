//! The prepared attempt: everything the host has decided before a harness runs.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{Endpoint, KeyDigest, Media, Sampling, Secret, ThinkingLevel, ToolSpec};

/// One try at answering a turn, on one model and one harness.
///
/// The fields that the ABI passes as slices are not part of its JSON form.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    /// What the user said, after any context that prompt hooks have added.
    #[serde(skip)]
    pub prompt: String,
    /// The images that came with the prompt.
    #[serde(skip)]
    pub images: Vec<Media>,
    /// The agent's instructions; empty if it has none.
    #[serde(skip)]
    pub instructions: String,
    /// The provider id, in lower case.
    #[serde(skip)]
    pub provider: String,
    /// The model id, without the provider.
    #[serde(skip)]
    pub model: String,
    /// The session's key.
    #[serde(skip)]
    pub session: String,
    /// The turn's id, unique for ever.
    #[serde(skip)]
    pub run: String,
    /// The absolute path of the folder that the agent works in.
    #[serde(skip)]
    pub workspace: PathBuf,
    /// The agent's id.
    pub agent: String,
    /// Where the model is served.
    pub endpoint: Endpoint,
    /// The provider's key, if the host has one.
    pub api_key: Option<Secret>,
    /// Whether the key came from the provider's usual variable and not from the configuration.
    /// A runtime with a login of its own should then use the login.
    pub api_key_is_ambient: bool,
    /// Absent when the runtime's own default applies, as for a level that this SDK does not know.
    #[serde(deserialize_with = "known_level")]
    pub thinking: Option<ThinkingLevel>,
    /// Whether the model is known to think before it answers, even if no level is asked for.
    pub can_think: bool,
    /// The model's context window in tokens.
    pub context_window: u64,
    /// The most tokens that one reply may have. It is absent if the runtime's own limit applies.
    pub max_tokens: Option<u64>,
    /// The caller's sampling settings.
    pub sampling: Sampling,
    /// What commands may change.
    pub sandbox: SandboxMode,
    /// The host's tools that the model may call, through [`Turn::call_tool`](crate::Turn::call_tool).
    pub tools: Vec<ToolSpec>,
    /// What the harness may do with tools of its own.
    pub tool_policy: ToolPolicy,
    /// When the host ends the turn at the latest, in milliseconds since the Unix epoch.
    pub deadline_ms: u64,
    /// How much of the time until then the turn can spend only on waiting for a person. A turn that
    /// never waits ends that much earlier.
    pub wait_ms: u64,
    /// How many other models may be tried if this attempt fails without a side effect. While
    /// there are any, failing early serves the user better than retrying.
    pub fallbacks: u32,
    /// What this harness last saved for this session.
    pub binding: Option<Binding>,
    /// The id of the last message before this turn; 0 in a new session.
    pub history_cursor: u64,
    /// How many bytes at the start of the prompt are context from prompt hooks.
    pub context_bytes: usize,
    /// Whether this is a [side completion](crate::Turn::side_completion) that a plugin has asked for.
    /// It has no tools, and its session ends with it.
    pub is_side_completion: bool,
}

impl Attempt {
    /// The prompt without the context from hooks. A model should get the whole prompt.
    pub fn user_prompt(&self) -> &str {
        self.prompt.get(self.context_bytes..).unwrap_or(&self.prompt)
    }

    /// Whether the session holds messages that the native thread behind `binding` has not seen.
    pub fn has_unseen_history(&self) -> bool {
        self.history_cursor > self.binding.as_ref().map_or(0, |binding| binding.cursor)
    }
}

fn known_level<'de, D: Deserializer<'de>>(from: D) -> Result<Option<ThinkingLevel>, D::Error> {
    Ok(ThinkingLevel::deserialize(Value::deserialize(from)?).ok())
}

/// A harness's own state for a session, such as a native thread id.
///
/// It is a cache: a harness that finds none, or finds its thread gone, starts again from
/// [`Turn::read_history`](crate::Turn::read_history).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    /// What the harness passed to [`Turn::save_binding`](crate::Turn::save_binding).
    pub data: Value,
    /// The id of the last message that the native thread has. Later messages came from elsewhere.
    pub cursor: u64,
}

/// What commands may change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SandboxMode {
    /// Anything the user could.
    Off,
    /// The workspace and temporary files.
    #[default]
    WorkspaceWrite,
    /// Nothing. A mode that this SDK does not know reads as this one.
    #[serde(other)]
    ReadOnly,
}

/// What the host allows a harness's own tools in one attempt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolPolicy {
    /// When false, the runtime's own tools must be off, and a native tool event fails the turn.
    pub native_tools: bool,
    /// Whether the operator has said yes to every action in advance. A harness need not look:
    /// [`Turn::request_approval`](crate::Turn::request_approval) then answers at once.
    pub pre_approved: bool,
    /// The real places that native tools must neither read nor write, even inside the workspace:
    /// Tackroom's own files and, unless the sandbox is off, the hidden files of the user's home.
    /// Empty unless the harness has native tools and they may run.
    pub protected_paths: Vec<PathBuf>,
    /// Whether one of those places may hold a key or a token. A native tool that cannot be kept
    /// from reading them must then be off.
    pub keys_on_disk: bool,
    /// The real places that native commands may change, unless the sandbox is off: the workspace,
    /// its Git directory and `sandbox.writable`. None under `read-only`.
    pub writable_paths: Vec<PathBuf>,
    /// The real places among those, such as Git's hooks, that may be read but not changed.
    pub read_only_paths: Vec<PathBuf>,
    /// Whether `sandbox.network` is on. If neither that is nor the sandbox is off, native tools
    /// that reach the network must be off.
    pub network: bool,
    /// The host's keys, in a form that can find them in a file without giving them away. A native
    /// tool must not show the model such a file.
    pub key_digests: Vec<KeyDigest>,
    /// Whether a guard is enabled. Each call of a native tool must then pass
    /// [`Turn::check_tool_call`](crate::Turn::check_tool_call), and a tool that cannot be held back
    /// until then must be off.
    pub guarded: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attempt_from_a_later_host_is_read_with_safe_values() {
        let read = |json| serde_json::from_str::<Attempt>(json).unwrap();
        let later =
            read(r#"{"thinking": "max", "sandbox": "vm", "endpoint": {"api": "x"}, "y": 1}"#);
        assert_eq!((later.thinking, later.sandbox), (None, SandboxMode::ReadOnly));
        assert_eq!(later.endpoint.api, Some(crate::ModelApi::Unknown));
        assert_eq!(read(r#"{"thinking": "xhigh"}"#).thinking, Some(ThinkingLevel::XHigh));
    }
}
