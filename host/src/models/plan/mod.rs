//! The runtime plan: the host's policies for one model, which are the same for every harness.

#[cfg(feature = "fuzzing")]
mod fuzzing;
mod outcome;
mod schema;
#[cfg(test)]
mod tests;
mod tools;
mod transcript;

use tackroom_plugin_api::{ModelApi, Observability};

use crate::config::{InputKind, ReadyProvider};
use crate::models::{ModelRef, ResolvedModel};
use crate::types::tool_name::is_name_char;

/// The policies for one model on one harness.
#[derive(Debug, Clone)]
pub struct Plan {
    model: ModelRef,
    harness: String,
    api: Option<ModelApi>,
    vendor: Option<&'static ReadyProvider>,
    takes_images: bool,
}

/// All that decides how a [`Plan`] fits tools.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ToolFit {
    api: Option<ModelApi>,
    vendor: Option<&'static str>,
}

impl Plan {
    pub fn tool_fit(&self) -> ToolFit {
        ToolFit { api: self.api, vendor: self.vendor.map(|vendor| vendor.label) }
    }

    /// The policies for `model` on the harness with this id.
    pub fn new(model: &ResolvedModel, harness: &str) -> Self {
        Self {
            model: model.reference.clone(),
            harness: harness.to_owned(),
            api: model.endpoint.api,
            vendor: ReadyProvider::behind(&model.reference.provider, &model.endpoint),
            takes_images: model
                .input
                .as_ref()
                .is_none_or(|kinds| kinds.contains(&InputKind::Image)),
        }
    }

    /// The resolved provider, model and harness.
    pub fn observability(&self) -> Observability {
        Observability {
            resolved_ref: self.model.to_string(),
            provider: self.model.provider.clone(),
            model: self.model.model.clone(),
            harness: self.harness.clone(),
        }
    }
}

/// Returns `name` if every model API accepts it, or else a deterministic replacement. If `distinct`
/// is set, the result ends in a hash of the name, so that different names stay different.
fn fit_name(name: &str, max_len: usize, distinct: bool) -> String {
    use sha2::Digest as _;

    const HASH_BYTES: usize = 4;
    let mut plain: String = name.chars().map(|c| if is_name_char(c) { c } else { '_' }).collect();
    if distinct || plain.is_empty() || plain.len() > max_len {
        plain.truncate(max_len - 1 - 2 * HASH_BYTES);
        plain = format!("{plain}_{}", hex::encode(&sha2::Sha256::digest(name)[..HASH_BYTES]));
    }
    plain
}
