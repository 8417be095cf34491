//! Trying a turn's models in order, for as long as nothing has happened that a retry would repeat.

use std::sync::Arc;

use tackroom_plugin_api::{Message, PromptContext, Role, TurnStatus};

use super::classify::Classified;
use super::context::TurnContext;
use super::journal::Journal;
use super::prepare::AttemptInputs;
use super::select::{Models, Target};
use crate::tools::mcp::CallerServers;
use crate::types::{Entry, Error, MessageEntry, Origin, TurnEvent};

impl TurnContext {
    /// Runs attempts until one ends the turn. It gives `Ok` or `Silent`, or else what went wrong.
    pub(crate) async fn try_models(
        self: &Arc<Self>,
        Models { first: mut route, fallbacks }: Models,
        context: &[PromptContext],
        journal: &Arc<dyn Journal>,
        target: &mut Target,
    ) -> Result<TurnStatus, Error> {
        // A server that hangs must leave the turn time to go on without it.
        let mcp_wait = self.time_left() / 2;
        let caller = CallerServers::of(&self.request);
        let mcp = self.control.unless_stopped(self.setup.mcp.tools(caller, mcp_wait)).await?;
        mcp.log_faults();
        for lost in caller.into_iter().flat_map(|servers| servers.faults(&mcp)) {
            journal.stream(TurnEvent::Progress { text: format!("In this turn, {lost}") });
        }
        self.setup.warn_of_unmatched_entries(&route.registry, &mcp);

        let mut prompt = PromptContext::render(context);
        let (context_bytes, mut fallbacks) = (prompt.len(), fallbacks.into_iter());
        prompt.push_str(&self.request.prompt);
        loop {
            // Loading a local model may take half of that model's share of the time.
            let left = self.time_left();
            let load_limit = left / (2 * (fallbacks.len() as u32 + 1));
            let completed = self.setup.local_servers.complete(&mut route.model, load_limit);
            self.control.unless_stopped(completed).await?;
            let inputs = AttemptInputs {
                journal,
                mcp: &mcp,
                route: &route,
                harness: route.harness()?,
                prompt: &prompt,
                context_bytes,
                fallbacks: fallbacks.len(),
            };
            let finished = self.run_attempt(&inputs).await?;
            let Classified { verdict, end, thread_use } = self.classify(&inputs, &finished);
            let next = end.falls_back.then(|| fallbacks.next()).flatten();
            journal.end_attempt(end, thread_use);

            // Steering that no model has read yet comes next, in a fallback or in the next turn.
            for text in &finished.recorded.unread_steering {
                let message = Message::new(Role::User, route.secrets.scrub(text));
                journal.append(Entry::Message(MessageEntry::new(Origin::Steering, message)));
            }
            let Some(next) = next else { return verdict };
            // A harness's history ends before this turn, so the steering must join the prompt.
            for text in
                finished.recorded.read_steering.iter().chain(&finished.recorded.unread_steering)
            {
                prompt = format!("{prompt}\n\n{text}");
            }
            route = self.control.unless_stopped(self.route(&next, target)).await??;
        }
    }
}
