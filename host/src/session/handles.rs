//! What the caller who started a turn holds.

use std::sync::Arc;

use super::runner::{LiveTurn, Runners};
use crate::types::{Command, Error, SessionKey, TurnEvent, TurnResult};

/// A turn that has been started. Dropping it cancels the turn, which is then stored as cancelled.
pub struct RunningTurn {
    control: TurnControl,
    is_detached: bool,
}

/// Sends commands to one turn. Clones share it, and it does nothing once the turn has ended.
#[derive(Clone)]
pub struct TurnControl {
    runners: Arc<Runners>,
    turn: Arc<LiveTurn>,
}

impl RunningTurn {
    pub(super) fn new(runners: &Arc<Runners>, turn: Arc<LiveTurn>) -> Self {
        Self { control: TurnControl { runners: Arc::clone(runners), turn }, is_detached: false }
    }

    /// The turn's id.
    pub fn id(&self) -> &str {
        &self.control.turn.id
    }

    /// The turn's session. For a turn that continues the latest session, it is `None` until that
    /// session has been found.
    pub fn session(&self) -> Option<SessionKey> {
        let mut key = self.control.turn.session.get()?.clone();
        self.control.turn.token.iter().for_each(|token| token.show_key(&mut key));
        Some(key)
    }

    /// A handle that cancels or steers the turn from elsewhere.
    pub fn control(&self) -> TurnControl {
        self.control.clone()
    }

    /// The next event, or `None` when the turn has ended. Text that was not taken in time comes
    /// merged. It is cancel-safe.
    pub async fn next_event(&mut self) -> Option<TurnEvent> {
        let mut event = self.control.turn.events.next_for_owner().await?;
        self.control.turn.token.iter().for_each(|token| token.show_event(&mut event));
        Some(event)
    }

    /// Waits until the turn has begun, or gives the error that it was refused with.
    pub(crate) async fn refusal(&self) -> Option<Error> {
        Some(self.control.turn.events.refusal().await?.error?.into())
    }

    /// Waits for the end of the turn, and discards the events that were not taken.
    pub async fn result(self) -> TurnResult {
        self.control.turn.events.release();
        self.ended().await
    }

    /// Waits for the end of the turn. It is cancel-safe.
    pub(crate) async fn ended(&self) -> TurnResult {
        let mut result = self.control.turn.events.result().await;
        self.control.turn.token.iter().for_each(|token| token.show_result(&mut result));
        result
    }

    /// Lets the turn go on without this handle. [`Turns`](crate::Turns) can still follow it.
    pub fn detach(mut self) {
        self.is_detached = true;
        self.control.runners.keep(&self.control.turn);
    }
}

impl Drop for RunningTurn {
    fn drop(&mut self) {
        self.control.turn.events.release();
        if !self.is_detached && !self.control.turn.events.has_ended() {
            self.control.cancel();
        }
    }
}

impl TurnControl {
    /// Asks the turn to stop. It ends within about two seconds, whatever its harness does.
    pub fn cancel(&self) {
        self.runners.cancel(&self.turn);
    }

    /// Cancels the turn, and all other turns that its host has for the same session.
    pub fn cancel_session(&self) {
        self.runners.cancel_with_session(&self.turn);
    }

    /// Adds the user's text to the running attempt, if its harness can take that.
    pub async fn steer(&self, text: &str) -> Result<(), Error> {
        self.runners.execute(&self.turn, Command::Steer(text.to_owned())).await
    }
}
