//! What a person has approved for the rest of a session.

use serde::{Deserialize, Serialize};

/// A kind of action that can be approved once and for all.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ActionKind {
    /// Every `write` and `edit`.
    FileChanges,
    /// Every call of a tool.
    Tool(String),
    /// The commands that begin with these words.
    Commands { tool: String, prefix: String },
    /// This one command line. It is for a line whose first words say too little about it.
    CommandLine { tool: String, line: String },
}

impl ActionKind {
    /// The kinds in words that can follow "allow".
    pub fn describe(kinds: &[Self]) -> String {
        let describe = |kind: &Self| match kind {
            Self::FileChanges => "all changes to files".to_owned(),
            Self::Tool(tool) => format!("all calls of `{tool}`"),
            Self::Commands { prefix, .. } => format!("all `{prefix}` commands"),
            Self::CommandLine { .. } => "this exact command".to_owned(),
        };
        Vec::from_iter(kinds.iter().map(describe)).join(" and ")
    }
}

/// One answer that approved kinds of action for the rest of its session.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub kinds: Vec<ActionKind>,
    /// It holds only for turns that work in this folder.
    pub workspace: String,
    /// Whether the agent had a sandbox. If it had, the grant does not hold for an agent without one.
    pub was_sandboxed: bool,
    /// Whether only an admin could give it. If not, it holds for no action that needs an admin.
    pub needed_admin: bool,
}
