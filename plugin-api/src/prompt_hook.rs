//! Prompt hooks, which see each turn before any model does.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Message, TurnHandle};

/// A turn that is about to begin, as [`before_prompt`](crate::PluginApi::before_prompt) hooks get it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PromptEvent {
    /// What the user said, with the host's keys masked and without other hooks' context.
    #[serde(skip)]
    pub prompt: String,
    /// How many images came with the prompt.
    pub image_count: usize,
    /// The caller's own instructions, such as the system message of an API request.
    pub instructions: String,
    /// The earlier messages that the caller brings with this turn, without images. A chat client
    /// sends a refused prompt again among these, so a hook that looks for some text must look here
    /// too.
    pub history: Vec<Message>,
    /// The session's key.
    pub session: String,
    /// The turn's id.
    pub run: String,
    /// The agent's id.
    pub agent: String,
    /// The `provider/model` that will be tried first.
    pub model: String,
    /// The harness that was selected for it.
    pub harness: String,
    /// The absolute path of the folder that the agent works in. It may not exist yet.
    pub workspace: PathBuf,
    /// The turn, for notices and side completions.
    #[serde(skip)]
    pub turn: TurnHandle,
}

/// What a prompt hook decided.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum PromptDecision {
    /// The turn goes on as it is.
    Pass,
    /// The model gets this text before the prompt.
    AddContext(String),
    /// The turn fails as `prompt_refused`, and the user reads this reason.
    Refuse(String),
}

/// For hosts: the text that one hook added to a turn.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct PromptContext {
    /// The plugin that added it.
    pub plugin: String,
    /// The text.
    pub text: String,
}

impl PromptContext {
    /// For hosts: what a model reads before the prompt.
    pub fn render(all: &[Self]) -> String {
        let render = |Self { plugin, text }: &Self| {
            format!("[Context from the plugin \"{plugin}\"]\n{text}\n[End of context]\n\n")
        };
        all.iter().map(render).collect()
    }
}
