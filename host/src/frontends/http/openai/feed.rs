//! The events of the part of a turn that makes one response.

use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;

use super::ids::Id;
use super::output::Output;
use crate::access::Access;
use crate::frontends::http::error::ApiError;
use crate::types::TurnPart;
use crate::{Error, ErrorCode, RunningTurn, TurnEvent, TurnResult, TurnUpdate};

pub(super) struct Feed {
    /// The response's id.
    pub id: Id,
    pub session: String,
    /// Whether the request had been sent before.
    pub is_replayed: bool,
    part: TurnPart,
    caller: Access,
    source: Option<Source>,
    /// Whether a turn that is followed is cancelled if the feed is dropped before its end.
    cancels: bool,
}

enum Source {
    Owned(RunningTurn),
    Followed(BoxStream<'static, TurnUpdate>),
}

impl Feed {
    /// Dropping it before its end, as a lost connection does, cancels the turn.
    pub(super) fn owning(caller: &Access, turn: RunningTurn, id: Id) -> Self {
        let session = turn.session().map(|key| key.to_string()).unwrap_or_default();
        Self::new(caller, id, session, Source::Owned(turn))
    }

    /// The turn may run on any host, or may have ended.
    pub(super) async fn following(caller: &Access, id: Id) -> Result<Self, ApiError> {
        let (session, updates) = caller.follow_part(&id.turn(), id.request).await?;
        Ok(Self::new(caller, id, session.to_string(), Source::Followed(updates)))
    }

    fn new(caller: &Access, id: Id, session: String, source: Source) -> Self {
        let (part, caller) = (TurnPart::after(id.request), caller.clone());
        Self { id, session, is_replayed: false, part, caller, source: Some(source), cancels: false }
    }

    pub(super) fn cancelling(mut self, cancels: bool) -> Self {
        self.cancels = cancels;
        self
    }

    pub(super) fn replayed(mut self) -> Self {
        self.is_replayed = true;
        self
    }

    /// What the part has come to. Its calls are stored first, since the client may answer at once.
    pub(super) async fn output(&mut self) -> Result<Output, ApiError> {
        if self.part.calls().is_some() {
            let stored = self.caller.commit_calls(&self.id.turn()).await;
            stored.map_err(|error| ApiError::from(error).after_side_effects(true))?;
        }
        Ok(Output::new(self.id, std::mem::take(&mut self.part)))
    }

    /// The next event, or `None` once the part has its end. It is cancel-safe.
    pub(super) async fn next(&mut self) -> Option<TurnEvent> {
        let update = match self.source.as_mut()? {
            Source::Owned(turn) => match turn.next_event().await {
                Some(event) => TurnUpdate::Event(event),
                None => TurnUpdate::Result(turn.ended().await.into()),
            },
            Source::Followed(updates) => updates.next().await.unwrap_or_else(|| {
                let why = "the turn's session was deleted, or its journal could not be read";
                let lost = TurnResult::refused(Error::new(ErrorCode::Interrupted, why));
                TurnUpdate::Result(TurnResult { side_effects: true, ..lost }.into())
            }),
        };
        let event = self.part.apply(update);
        if event.is_none() {
            self.cancels = false;
            if let Some(Source::Owned(turn)) = self.source.take()
                && self.part.calls().is_some()
            {
                turn.detach();
            }
        }
        event
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if let (true, Ok(runtime)) = (self.cancels, tokio::runtime::Handle::try_current()) {
            let (caller, turn) = (self.caller.clone(), self.id.turn());
            runtime.spawn(async move { caller.cancel(&turn).await });
        }
    }
}
