//! One request, independent of the API that will carry it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::Digest as _;
use tackroom_plugin_api::{Attempt, Message, Sampling, ThinkingLevel, ToolSpec};

use crate::types::Quirk;

pub(in crate::builtin) struct Request<'a> {
    pub attempt: &'a Attempt,
    pub adjustments: &'a Adjustments,
    pub system: &'a str,
    pub messages: Vec<&'a Message>,
    pub tools: &'a [ToolSpec],
    pub thinking: Option<ThinkingLevel>,
    pub sampling: &'a Sampling,
    /// The estimated size of the request.
    pub input_tokens: u64,
}

/// How every request to one model departs from the API's usual form.
#[derive(Debug, Clone, Default)]
pub(in crate::builtin) struct Adjustments {
    pub quirks: Vec<Quirk>,
    pub settings: Vec<SettingChange>,
    /// The lowest output limit that the model has refused.
    pub refused_output_limit: Option<u64>,
    pub omits_cache_marks: bool,
}

/// Replaces one value of a setting. Other values of that setting are still sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::builtin) struct SettingChange {
    /// The field's name, or two names such as `reasoning.effort`.
    pub field: String,
    /// In both of these, null means that the field is left out.
    pub refused: Value,
    pub instead: Value,
}

impl SettingChange {
    /// Replaces the value that `field` has in `settings`.
    pub fn new(settings: &Value, field: &str, instead: Value) -> Self {
        let refused = field.split('.').fold(settings, |value, name| &value[name]).clone();
        Self { field: field.to_owned(), refused, instead }
    }

    pub(super) fn apply(&self, settings: &mut Value) {
        let (object, name) = match self.field.split_once('.') {
            Some((outer, name)) => (settings.get_mut(outer), name),
            None => (Some(settings), self.field.as_str()),
        };
        let Some(object) = object.and_then(Value::as_object_mut) else { return };
        if *object.get(name).unwrap_or(&Value::Null) == self.refused {
            match &self.instead {
                Value::Null => object.shift_remove(name),
                instead => object.insert(name.to_owned(), instead.clone()),
            };
        }
    }
}

impl Request<'_> {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.adjustments.quirks.contains(&quirk)
    }

    /// Whether the model may think before it answers.
    pub fn may_think(&self) -> bool {
        self.thinking.map_or(self.attempt.can_think, |level| level != ThinkingLevel::Off)
    }

    /// The output limit, which is `usual` unless the caller or the model has one. It is `None` if
    /// there is none, or if the model has refused one as high.
    pub(super) fn max_tokens(&self, usual: Option<u64>) -> Option<u64> {
        let stated = self.sampling.max_tokens.into_iter().chain(self.attempt.max_tokens).min();
        let refused = self.adjustments.refused_output_limit;
        let limit = stated.or(usual).filter(|&limit| refused.is_none_or(|it| limit < it));
        limit.map(|limit| self.within_window(limit))
    }

    /// Some servers refuse a request whose input and output limit together exceed the window.
    pub(super) fn within_window(&self, limit: u64) -> u64 {
        let window = self.attempt.context_window;
        limit.min(window.saturating_sub(self.input_tokens).max(window / 8)).max(1)
    }

    /// The thinking level as OpenAI's APIs name it.
    pub(super) fn effort(&self) -> Option<&'static str> {
        self.thinking.map(|level| if level == ThinkingLevel::Off { "none" } else { level.as_str() })
    }

    /// Routes a session's requests to one cache. The hash hides the session key from the provider.
    pub(super) fn cache_key(&self) -> String {
        hex::encode(&sha2::Sha256::digest(&self.attempt.session)[..16])
    }
}
