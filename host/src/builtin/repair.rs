//! The changes that can make a provider accept a request, and the form in which they are stored.
//!
//! `recovery` finds them. The host stores those that worked, and `context` applies them again in
//! each later turn.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::Digest as _;
use tackroom_plugin_api::Attempt;

use super::api::SettingChange;
use super::fault::Refusal;
use crate::types::Quirk;

/// Fields that only make a request cheaper, or its reply more informative.
pub(super) const EXTRA_FIELDS: [&str; 4] =
    ["stream_options", "prompt_cache_key", "include", "reasoning.summary"];
pub(super) const SAMPLING_FIELDS: [&str; 8] = [
    "temperature",
    "top_p",
    "frequency_penalty",
    "presence_penalty",
    "seed",
    "random_seed",
    "stop",
    "stop_sequences",
];
pub(super) const THINKING_FIELDS: [&str; 4] =
    ["reasoning_effort", "reasoning", "thinking", "output_config"];

/// One change to the requests of a session. The JSON form is part of the store's format.
///
/// A change to messages covers only those that exist when it is made, unless it says otherwise.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Repair {
    Quirk(Quirk),
    Setting(SettingChange),
    /// No output limit this high is sent.
    OutputLimit {
        refused: u64,
    },
    NoCacheMarks,
    NoTools,
    /// With `always`, the reasoning of later replies is dropped too. `preamble` is a hash of the
    /// system prompt and the tools.
    DropReasoning {
        always: bool,
        preamble: String,
    },
    DropImages(Images),
    /// A note replaces each prompt after the latest reply, up to the stored message `through`.
    DropPrompts {
        through: u64,
    },
    /// A note replaces each tool result after the latest reply.
    DropResults,
    /// The stored messages up to `through` are left out.
    DropHistory {
        through: u64,
    },
    /// Tool results are shortened, except in the last `spared` messages.
    CutResults {
        bytes: usize,
        spared: usize,
    },
    /// A small request was accepted when it was shortened. That says nothing of the window.
    Shortened,
    /// A request was accepted when it was fitted to this many tokens. A shorter history can help for
    /// other reasons, so this limits later requests only if it `is_certain` or has happened before
    /// at a similar size.
    Length {
        tokens: u64,
        is_certain: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Images {
    /// Those after the latest reply.
    Newest,
    Older,
    All,
}

impl Repair {
    /// Completes "it was sent again", if the user loses something.
    fn loss(&self) -> Option<String> {
        Some(match self {
            Self::Quirk(_) | Self::CutResults { .. } => return None,
            Self::Setting(SettingChange { field, instead: Value::Null, .. }) => {
                format!("without the setting `{field}`")
            }
            Self::Setting(SettingChange { field, instead, .. }) => {
                format!("with `{field}` set to {instead}")
            }
            Self::OutputLimit { refused } => {
                format!("without the output limit of {refused} tokens")
            }
            Self::NoCacheMarks => "without marks for the prompt cache".into(),
            Self::NoTools => "without tools".into(),
            Self::DropPrompts { .. } => "without the earlier prompts that got no answer".into(),
            Self::DropResults => "without the newest tool results".into(),
            Self::DropHistory { .. } => "without older messages".into(),
            Self::DropReasoning { .. } => "without the model's earlier reasoning".into(),
            Self::DropImages(Images::Newest) => "without the newest images".into(),
            Self::DropImages(Images::Older) => "without the images of earlier messages".into(),
            Self::DropImages(Images::All) => "without images".into(),
            Self::Shortened | Self::Length { .. } => {
                "with older messages or long tool results shortened".into()
            }
        })
    }
}

/// Tells the user what these repairs left out. It is empty if they lost nothing.
pub(super) fn note(attempt: &Attempt, repairs: &[Repair]) -> String {
    let mut losses: Vec<_> = repairs.iter().filter_map(Repair::loss).collect();
    losses.dedup();
    let Attempt { provider, model, .. } = attempt;
    match losses.join(", ") {
        losses if losses.is_empty() => losses,
        losses => format!("{provider}/{model} refused a request, and accepted it {losses}"),
    }
}

/// What the host stores of repairs that worked together.
pub(super) fn to_data(attempt: &Attempt, repairs: &[Repair]) -> Value {
    json!({"target": target(attempt), "repairs": repairs})
}

/// The stored repairs that still hold. One that a later version wrote is skipped.
pub(super) fn from_data(attempt: &Attempt, data: &Value) -> Vec<Repair> {
    let repairs = data["repairs"].as_array().filter(|_| data["target"] == target(attempt));
    repairs.into_iter().flatten().flat_map(Repair::deserialize).collect()
}

/// A repair ends when the operator gives its model another address, API or window. This is a hash,
/// because an address may hold a credential.
fn target(Attempt { endpoint, context_window, .. }: &Attempt) -> String {
    short_hash(&json!([endpoint.base_url, endpoint.api, context_window]))
}

pub(super) fn short_hash(value: &Value) -> String {
    hex::encode(&sha2::Sha256::digest(value.to_string())[..4])
}

pub(super) fn optional_fields() -> impl Iterator<Item = &'static str> {
    EXTRA_FIELDS.into_iter().chain(SAMPLING_FIELDS).chain(THINKING_FIELDS)
}

/// The removal of the optional setting that a refusal names, if the request has that setting.
pub(super) fn named_setting(refusal: &Refusal, settings: &Value) -> Option<SettingChange> {
    let named = optional_fields().filter(|field| refusal.blames_field(field));
    named
        .map(|field| SettingChange::new(settings, field, Value::Null))
        .find(|it| !it.refused.is_null())
}
