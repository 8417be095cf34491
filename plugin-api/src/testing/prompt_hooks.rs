//! Asking the plugin's prompt hooks.

use super::TestHost;
use super::tools::caught;
use crate::{Attempt, Failure, PromptContext, PromptDecision, PromptEvent};

/// What context from a hook is labelled with. The test host does not read the plugin's manifest.
const PLUGIN: &str = "test";
/// The most bytes that one prompt hook may add, as in the real host.
pub(super) const MAX_CONTEXT_BYTES: usize = 1 << 20;

impl TestHost {
    pub(super) fn prompt_event(&self, attempt: &Attempt, harness: &str) -> PromptEvent {
        let model = format!("{}/{}", attempt.provider, attempt.model);
        PromptEvent {
            prompt: attempt.user_prompt().to_owned(),
            session: attempt.session.clone(),
            run: attempt.run.clone(),
            agent: attempt.agent.clone(),
            harness: harness.to_owned(),
            workspace: attempt.workspace.clone(),
            turn: self.handle.on(&model).turn(),
            model,
            image_count: attempt.images.len(),
            ..PromptEvent::default()
        }
    }

    pub(super) async fn ask_prompt_hooks(
        &self,
        event: PromptEvent,
    ) -> Result<Vec<PromptContext>, Failure> {
        let mut added = Vec::new();
        for hook in &self.api.prompt_hooks {
            match caught(async { hook(event.clone()).await }).await? {
                PromptDecision::Refuse(reason) => {
                    return Err(Failure::harness(format_args!(
                        "a hook refused the turn: {reason}"
                    )));
                }
                PromptDecision::AddContext(text) if text.len() > MAX_CONTEXT_BYTES => {
                    return Err(Failure::harness("a hook added more than 1 MiB"));
                }
                PromptDecision::AddContext(text) if !text.trim().is_empty() => {
                    added.push(PromptContext { plugin: PLUGIN.to_owned(), text });
                }
                PromptDecision::AddContext(_) | PromptDecision::Pass => {}
            }
        }
        Ok(added)
    }
}
