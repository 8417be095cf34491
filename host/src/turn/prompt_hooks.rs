//! `before_prompt` hooks, which add context to a turn or refuse it.

use std::sync::Arc;

use tackroom_plugin_api::{Message, PromptContext, PromptDecision, PromptEvent, TurnHandle};

use super::context::TurnContext;
use super::journal::Journal;
use super::setup::Route;
use crate::tools::excerpt;
use crate::types::registry::HookEntry;
use crate::types::{Error, ErrorCode, Task};

/// The most bytes that one hook may add. That is more than most models' whole context.
const MAX_CONTEXT_BYTES: usize = 1 << 20;
/// How much of a hook's reason an error quotes.
const MAX_REASON_BYTES: usize = 4096;

impl TurnContext {
    pub(crate) fn has_prompt_hooks(&self, route: &Route) -> bool {
        self.task == Task::Answer && !route.registry.prompt_hooks.is_empty()
    }

    /// Asks each hook in turn, and gives what they added. `history` is what the caller has brought.
    /// A hook that fails ends the turn, because it might have refused it.
    pub(crate) async fn before_prompt(
        self: &Arc<Self>,
        route: &Route,
        history: Vec<Message>,
        journal: &Arc<dyn Journal>,
    ) -> Result<Vec<PromptContext>, Error> {
        let added = self.control.unless_stopped(self.ask_hooks(route, history, journal)).await;
        self.side_completions.finish().await;
        added?
    }

    async fn ask_hooks(
        self: &Arc<Self>,
        route: &Route,
        history: Vec<Message>,
        journal: &Arc<dyn Journal>,
    ) -> Result<Vec<PromptContext>, Error> {
        let (secrets, limit) = (&route.secrets, self.setup.limits.prompt_hook);
        let model = route.model.reference.to_string();
        let handle = self.handle(Arc::clone(journal) as _, &model, secrets.clone());
        let instructions = self.request.instructions.as_deref().unwrap_or_default();
        let event = PromptEvent {
            prompt: secrets.scrub(&self.request.prompt).into_owned(),
            image_count: self.request.images.len(),
            instructions: secrets.scrub(instructions).into_owned(),
            history,
            session: self.session.to_string(),
            run: self.run.clone(),
            agent: self.agent.id.clone(),
            model,
            harness: route.selection.harness.clone(),
            workspace: self.workspace.to_string_lossy().into_owned().into(),
            turn: TurnHandle::new(Arc::new(handle)),
        };
        let quote = |text: &str| excerpt(&secrets.scrub(text), MAX_REASON_BYTES);
        let mut added = Vec::new();
        for HookEntry { plugin, hook } in &route.registry.prompt_hooks {
            let failed = |how: String| {
                let message = format_args!(
                    "the before_prompt hook of the plugin {plugin:?} {how}. Turns fail rather than \
                     run without it: repair it, or run `tackroom plugins disable {plugin}`"
                );
                Error::new(ErrorCode::HookFailure, message)
            };
            let decision = (tokio::time::timeout(limit, hook(&event)).await)
                .map_err(|_| failed(format!("did not answer within {limit:?}")))?
                .map_err(|failure| failed(format!("failed: {}", quote(&failure.message))))?;
            match decision {
                PromptDecision::Refuse(reason) => {
                    let reason = if reason.is_empty() { "it gave no reason" } else { &reason };
                    let message =
                        format!("the plugin {plugin:?} refused the turn: {}", quote(reason));
                    return Err(Error::new(ErrorCode::PromptRefused, message));
                }
                PromptDecision::AddContext(text) if text.len() > MAX_CONTEXT_BYTES => {
                    return Err(failed(format!("added more than {} MiB", MAX_CONTEXT_BYTES >> 20)));
                }
                PromptDecision::AddContext(text) if !text.trim().is_empty() => {
                    let text = secrets.scrub(&text).into_owned();
                    added.push(PromptContext { plugin: plugin.clone(), text });
                }
                _ => {}
            }
        }
        Ok(added)
    }
}
