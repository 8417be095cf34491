//! The prompts that have no answer yet, so that the editor can cancel them.

use std::collections::BTreeMap;
use std::sync::Arc;

use agent_client_protocol_schema::v1::RequestId;
use parking_lot::Mutex;

use crate::{RunningTurn, SessionKey, TurnControl};

/// The prompts by the ids of their turns, which sort by time.
#[derive(Clone, Default)]
pub(super) struct Prompts(Arc<Mutex<BTreeMap<String, Prompt>>>);

struct Prompt {
    request: RequestId,
    session: SessionKey,
    control: TurnControl,
}

/// A prompt's place among the [`Prompts`], which it leaves when this is dropped.
pub(super) struct Registration {
    prompts: Prompts,
    turn: String,
}

impl Prompts {
    pub(super) fn register(
        &self,
        request: RequestId,
        session: &SessionKey,
        turn: &RunningTurn,
    ) -> Registration {
        let prompt = Prompt { request, session: session.clone(), control: turn.control() };
        self.0.lock().insert(turn.id().to_owned(), prompt);
        Registration { prompts: self.clone(), turn: turn.id().to_owned() }
    }

    /// Cancels the prompts whose request id and session match.
    pub(super) fn cancel(&self, matches: impl Fn(&RequestId, &SessionKey) -> bool) {
        let is_meant = |_: &String, it: &mut Prompt| matches(&it.request, &it.session);
        let cancelled: Vec<_> = self.0.lock().extract_if(.., is_meant).collect();
        // The running turn goes last, so that its end cannot start a turn that waits.
        cancelled.iter().rev().for_each(|(_, prompt)| prompt.control.cancel());
    }
}

impl Registration {
    pub(super) fn is_cancelled(&self) -> bool {
        !self.prompts.0.lock().contains_key(&self.turn)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.prompts.0.lock().remove(&self.turn);
    }
}
