//! The prompts that have no answer yet, so that the editor can cancel them or wait for them.

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol_schema::v1::{RequestId, SessionId};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::{Error, RunningTurn, TurnControl};

#[derive(Clone, Default)]
pub(super) struct Prompts(Arc<Mutex<Unanswered>>);

#[derive(Default)]
struct Unanswered {
    last_number: u64,
    by_number: HashMap<u64, Prompt>,
}

struct Prompt {
    request: RequestId,
    session: SessionId,
    /// It is `None` while the prompt waits for earlier requests of its session.
    control: Option<TurnControl>,
    is_cancelled: bool,
    answered: CancellationToken,
}

/// A prompt's place among the [`Prompts`]. Drop it when the prompt has been answered.
pub(super) struct Registration {
    prompts: Prompts,
    number: u64,
}

impl Prompts {
    pub(super) fn register(&self, request: RequestId, session: SessionId) -> Registration {
        let Unanswered { last_number, by_number } = &mut *self.0.lock();
        *last_number += 1;
        let answered = CancellationToken::new();
        let prompt = Prompt { request, session, control: None, is_cancelled: false, answered };
        by_number.insert(*last_number, prompt);
        Registration { prompts: self.clone(), number: *last_number }
    }

    pub(super) fn cancel_request(&self, request: &RequestId) {
        self.cancel(|prompt| prompt.request == *request, TurnControl::cancel);
    }

    pub(super) fn cancel_sessions(&self, matches: impl Fn(&SessionId) -> bool) {
        self.cancel(|prompt| matches(&prompt.session), TurnControl::cancel_session);
    }

    /// One future for each prompt that the session has now, which resolves when it is answered.
    pub(super) fn answers(&self, session: &SessionId) -> Vec<WaitForCancellationFutureOwned> {
        let prompts = self.0.lock();
        let own = prompts.by_number.values().filter(|prompt| prompt.session == *session);
        own.map(|prompt| prompt.answered.clone().cancelled_owned()).collect()
    }

    fn cancel(&self, matches: impl Fn(&Prompt) -> bool, stop: fn(&TurnControl)) {
        for prompt in self.0.lock().by_number.values_mut().filter(|prompt| matches(prompt)) {
            prompt.is_cancelled = true;
            prompt.control.iter().for_each(stop);
        }
    }
}

impl Registration {
    /// Starts the prompt's turn, unless the prompt has been cancelled.
    pub(super) fn start(
        &self,
        start: impl FnOnce() -> Result<RunningTurn, Error>,
    ) -> Result<Option<RunningTurn>, Error> {
        // The lock keeps a cancel from passing between the check and the start.
        let mut prompts = self.prompts.0.lock();
        let Some(prompt) = prompts.by_number.get_mut(&self.number).filter(|it| !it.is_cancelled)
        else {
            return Ok(None);
        };
        let turn = start()?;
        prompt.control = Some(turn.control());
        Ok(Some(turn))
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.prompts.0.lock().by_number.get(&self.number).is_some_and(|it| it.is_cancelled)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(prompt) = self.prompts.0.lock().by_number.remove(&self.number) {
            prompt.answered.cancel();
        }
    }
}
