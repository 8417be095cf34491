//! Repairs a request that a provider has refused, and remembers what worked.
//!
//! `candidates` lists the repairs that could apply, and `search` tries them. The host stores those
//! that worked, and [`Context`](super::context::Context) applies them again in each later turn.

mod candidates;
mod search;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::Digest as _;
use tackroom_plugin_api::Attempt;

pub(super) use self::candidates::named_setting;
pub(super) use self::search::ask;
use super::api::SettingChange;
use crate::types::Quirk;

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
    /// With `always`, the reasoning of later replies is dropped too.
    DropReasoning {
        always: bool,
    },
    DropImages(Images),
    /// Tool results are shortened, except in the last `spared` messages.
    CutResults {
        bytes: usize,
        spared: usize,
    },
    /// A request was accepted when it was fitted to this many tokens. A shorter history can help for
    /// other reasons, so this limits later requests only if it `is_certain` or has happened before.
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
            Self::DropReasoning { .. } => "without the model's earlier reasoning".into(),
            Self::DropImages(Images::Newest) => "without the newest images".into(),
            Self::DropImages(Images::Older) => "without the images of earlier messages".into(),
            Self::DropImages(Images::All) => "without images".into(),
            Self::Length { .. } => "with older messages or long tool results shortened".into(),
        })
    }
}

/// Tells the user what these repairs left out. It is empty if they lost nothing.
fn note(attempt: &Attempt, repairs: &[Repair]) -> String {
    let mut losses: Vec<_> = repairs.iter().filter_map(Repair::loss).collect();
    losses.dedup();
    let Attempt { provider, model, .. } = attempt;
    match losses.join(", ") {
        losses if losses.is_empty() => losses,
        losses => format!("{provider}/{model} refused a request, and accepted it {losses}"),
    }
}

/// What the host stores of repairs that worked together.
fn to_data(attempt: &Attempt, repairs: &[Repair]) -> Value {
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
    let facts = json!([endpoint.base_url, endpoint.api, context_window]).to_string();
    hex::encode(&sha2::Sha256::digest(facts)[..4])
}
