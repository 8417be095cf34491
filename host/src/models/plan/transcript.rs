//! Cleans repaired history for one model.

use tackroom_plugin_api::{Message, ModelApi, TranscriptPolicy};

use super::{Plan, fit_name};
use crate::types::placeholders::IMAGE_NOT_TAKEN;
use crate::types::tool_name::{MAX_NAME_LEN, is_name_char};

impl Plan {
    /// How history is cleaned for this model.
    pub fn transcript_policy(&self) -> TranscriptPolicy {
        TranscriptPolicy {
            pair_tool_calls: true,
            max_call_id_len: if self.api == Some(ModelApi::OpenAiCompletions) { 40 } else { 64 },
            keep_images: self.takes_images,
            provider_state_of: self.model.to_string(),
        }
    }

    /// Fits call ids, tool names and images to this model. `wire_name` gives the name by which the
    /// model knows a tool, if that tool is offered.
    pub fn clean_history(
        &self,
        messages: &mut [Message],
        wire_name: impl Fn(&str) -> Option<String>,
    ) {
        let policy = self.transcript_policy();
        let fit_id = |id: &mut String| {
            if id.len() > policy.max_call_id_len || !id.chars().all(is_name_char) {
                *id = fit_name(id, policy.max_call_id_len, true);
            }
        };
        let fit_tool = |name: &mut String| {
            *name = wire_name(name).unwrap_or_else(|| fit_name(name, MAX_NAME_LEN, false));
        };
        for message in messages {
            for call in &mut message.tool_calls {
                fit_id(&mut call.id);
                fit_tool(&mut call.name);
            }
            message.tool_call_id.as_mut().map(fit_id);
            message.tool_name.as_mut().map(fit_tool);
            if !policy.keep_images && !std::mem::take(&mut message.images).is_empty() {
                message.text.push_str(IMAGE_NOT_TAKEN);
            }
        }
    }
}
