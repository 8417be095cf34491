//! What the plugin knows about an agent. `profiles/README.md` describes the format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};
use tackroom_plugin_api::{Failure, ModelApi, ThinkingLevel};

use crate::template::{self, Variables};

macro_rules! profiles {
    ($($id:literal),+) => {
        /// The agents that have a profile.
        pub const IDS: &[&str] = &[$($id),+];
        const TEXTS: &[&str] = &[$(include_str!(concat!("../profiles/", $id, ".json5"))),+];
    };
}
profiles!("gemini-cli", "kimi-code", "opencode", "qwen-code");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Profile {
    pub label: Option<String>,
    /// The program's usual name. Only the generic profile has none.
    pub command: Option<String>,
    /// The argument that makes the program speak ACP.
    pub argument: Option<String>,
    /// The command that installs the program.
    pub install: Option<String>,
    /// The command that logs in.
    pub login: Option<String>,
    /// Whether it has models that need no login.
    pub works_without_login: bool,
    /// The APIs of the providers that it can be given.
    pub apis: Vec<ModelApi>,
    /// Whether a layer passes the instructions on. If not, they go into the session.
    pub takes_instructions: bool,
    /// Whether its session drops a prompt whose turn was cancelled.
    pub forgets_cancelled_prompt: bool,
    /// Whether `max_tokens` without any output means that the prompt was too long.
    pub stops_at_overflow: bool,
    pub tools: Option<Tools>,
    /// Where a chunk of the reply may have the usage of one request, as a JSON pointer.
    pub usage_at: Option<String>,
    /// Where a chunk of the reply may say that it replaces the earlier ones, as a JSON pointer.
    pub restart_at: Option<String>,
    pub log: Option<LogFormat>,
    layers: Vec<Layer>,
}

/// How the agent reports tool calls.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Tools {
    /// Where the first report of a call has the tool's name, as a JSON pointer.
    pub name_at: String,
    /// What it puts before the name of a host tool.
    pub host_prefix: String,
    /// Its tool for plans, which touches nothing. The reported name may go on after `__`.
    pub planning: Option<String>,
    /// Where that tool's input has the plan, if the agent sends no `plan` update.
    pub plan_at: Option<String>,
    /// How its error for a call of the tool `*` begins if that tool is off. There are none if it
    /// does not report such calls.
    pub refusals: Vec<String>,
}

/// A log file with what the agent does not say over ACP.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogFormat {
    /// A glob, relative to the private folder.
    pub files: String,
    /// A regular expression for a failed model request. Its group is the message, as a JSON string.
    pub failure: Option<String>,
    /// One for the end of a turn. If it is given, the log decides whether the turn has failed.
    pub end: Option<String>,
    /// One for a request's usage, with the groups `input`, `output`, `read` and `written`.
    pub usage: Option<String>,
    /// One for a plan. Its group is the steps, as a JSON list.
    pub plan: Option<String>,
}

#[derive(Deserialize)]
struct Layer {
    #[serde(default)]
    when: Map<String, Value>,
    #[serde(default)]
    vars: Map<String, Value>,
    #[serde(flatten)]
    settings: Value,
}

/// The layers that apply to one attempt, merged and filled in.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub env: BTreeMap<String, Value>,
    /// The host's variables that the program also gets.
    pub inherit: Vec<String>,
    /// The files to write into the private folder.
    pub files: BTreeMap<PathBuf, Value>,
    pub copy: Vec<CopiedSettings>,
    /// Links from the private folder to the user's logins.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The value to choose in the session's `model` option.
    pub model_option: Option<String>,
    /// The level to choose in its `thought_level` option, or else the nearest.
    pub thinking_option: Option<ThinkingLevel>,
}

/// The part of the user's own settings that a login needs.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CopiedSettings {
    /// The user's files. A later one wins.
    pub from: Vec<PathBuf>,
    /// More settings, as JSON text.
    pub text: Option<String>,
    /// What is taken, as JSON pointers.
    pub keys: Vec<String>,
    pub to: PathBuf,
}

impl Profile {
    /// The agent's own profile, or else the generic one.
    pub fn of(id: &str) -> Result<Self, Failure> {
        match IDS.iter().position(|known| *known == id) {
            Some(index) => json5::from_str(TEXTS[index]).map_err(Failure::harness),
            None => Self::generic(),
        }
    }

    pub fn generic() -> Result<Self, Failure> {
        json5::from_str(include_str!("../profiles/generic.json5")).map_err(Failure::harness)
    }

    pub fn settings(&self, mut variables: Variables) -> Result<Settings, serde_json::Error> {
        let mut merged = Value::Object(Map::new());
        for Layer { when, vars, settings } in &self.layers {
            if when.iter().any(|(name, wanted)| variables.get(name) != *wanted) {
                continue;
            }
            for (name, choices) in vars {
                let first = template::fill(choices, &variables)[0].clone();
                variables.set(name, first);
            }
            template::merge(&mut merged, template::fill(settings, &variables));
        }
        serde_json::from_value(merged)
    }
}
