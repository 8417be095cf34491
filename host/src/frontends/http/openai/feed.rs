//! The events of the part of a turn that makes one response.

use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;

use super::ids::Id;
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
    pub part: TurnPart,
    source: Option<Source>,
    /// Who cancels a turn that is followed, if the feed is dropped before its end.
    canceller: Option<Access>,
}

enum Source {
    Owned(RunningTurn),
    Followed(BoxStream<'static, TurnUpdate>),
}

impl Feed {
    /// Dropping it before its end, as a lost connection does, cancels the turn.
    pub(super) fn owning(turn: RunningTurn, id: Id) -> Self {
        let session = turn.session().map(|key| key.to_string()).unwrap_or_default();
        Self::new(id, session, Source::Owned(turn))
    }

    /// The turn may run on any host, or may have ended.
    pub(super) async fn following(caller: &Access, id: Id) -> Result<Self, ApiError> {
        let (session, updates) = caller.follow_part(&id.turn(), id.request).await?;
        Ok(Self::new(id, session.to_string(), Source::Followed(updates)))
    }

    fn new(id: Id, session: String, source: Source) -> Self {
        let part = TurnPart::after(id.request);
        Self { id, session, is_replayed: false, part, source: Some(source), canceller: None }
    }

    pub(super) fn cancelling(mut self, caller: Access) -> Self {
        self.canceller = Some(caller);
        self
    }

    pub(super) fn replayed(mut self) -> Self {
        self.is_replayed = true;
        self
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
            self.canceller = None;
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
        if let (Some(caller), Ok(runtime)) =
            (self.canceller.take(), tokio::runtime::Handle::try_current())
        {
            let turn = self.id.turn();
            runtime.spawn(async move { caller.cancel(&turn).await });
        }
    }
}
