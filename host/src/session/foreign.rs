//! What the store tells of a turn that is not in this host's memory.

use std::collections::BTreeMap;

use futures_util::future::OptionFuture;

use super::views::{self, ResultView};
use crate::store::{Reader, Store, TurnInfo, TurnQuery, Unstored, UnstoredQuery, UnstoredTurn};
use crate::types::records::{TurnProgress, TurnState, TurnSummary};
use crate::types::{Error, ErrorCode, SessionKey, TurnResult};

/// The id of an interrupted turn's result. Nothing records how many events such a turn streamed, so
/// this is the highest number that every JSON parser reads exactly.
pub(super) const INTERRUPTED_RESULT_ID: u64 = (1 << 53) - 1;

pub(super) enum ForeignTurn {
    Stored(Box<TurnInfo>),
    Unstored(UnstoredTurn),
}

pub(super) async fn stored_turn(store: &dyn Store, id: &str) -> Result<TurnInfo, Error> {
    store.turns(TurnQuery::Run(id.to_owned())).await?.pop().ok_or_else(|| Error::turn_not_found(id))
}

pub(super) async fn unstored_turns(
    store: &dyn Store,
    query: UnstoredQuery,
) -> Result<Vec<UnstoredTurn>, Error> {
    let reading = store.shared().map(|shared| shared.unstored_turns(query));
    Ok(OptionFuture::from(reading).await.transpose()?.unwrap_or_default())
}

impl ForeignTurn {
    pub(super) async fn find(store: &dyn Store, id: &str) -> Result<Self, Error> {
        let found = match stored_turn(store, id).await {
            Err(error) if error.code() == ErrorCode::TurnNotFound && store.shared().is_some() => {
                match unstored_turns(store, UnstoredQuery::Run(id.to_owned())).await?.pop() {
                    Some(turn) => return Ok(Self::Unstored(turn)),
                    // It may have been stored between the two reads.
                    None => stored_turn(store, id).await,
                }
            }
            found => found,
        };
        found.map(|info| Self::Stored(info.into()))
    }

    pub(super) fn id(&self) -> &str {
        match self {
            Self::Stored(info) => &info.turn.run,
            Self::Unstored(turn) => &turn.run,
        }
    }

    /// Its session, and the name of its token.
    pub(super) fn owner(&self) -> (&SessionKey, &str) {
        match self {
            Self::Stored(info) => (&info.session, &info.turn.token),
            Self::Unstored(turn) => (&turn.session, &turn.token),
        }
    }

    /// The id of its result, if it has ended.
    pub(super) fn result_id(&self) -> Option<u64> {
        match self {
            Self::Stored(info) if info.turn.status == TurnState::Running => None,
            Self::Stored(info) => Some(info.last_event.unwrap_or(INTERRUPTED_RESULT_ID)),
            Self::Unstored(turn) => match turn.state {
                Unstored::Waiting => None,
                Unstored::Ended { result_id, .. } => Some(result_id),
                Unstored::Abandoned => Some(INTERRUPTED_RESULT_ID),
            },
        }
    }

    pub(super) async fn result(&self, store: &dyn Store) -> Result<Option<TurnResult>, Error> {
        let UnstoredTurn { run, session, state, .. } = match self {
            _ if self.result_id().is_none() => return Ok(None),
            Self::Unstored(turn) => turn,
            Self::Stored(info) => {
                let mut view = ResultView::new(&info.session, &info.turn.run);
                let entries = store.entries(info.turn.id, 0, Reader::Client).await?;
                entries.iter().for_each(|stored| view.apply(&stored.numbered.entry));
                return Ok(Some(view.finish()));
            }
        };
        let error = match state {
            Unstored::Ended { error, .. } => error.clone().into(),
            _ => Error::new(
                ErrorCode::ShuttingDown,
                "the turn's host went away while the turn waited; nothing of it was run",
            ),
        };
        let (run, session) = (run.clone(), Some(session.to_string()));
        Ok(Some(TurnResult { run, session, ..TurnResult::refused(error) }))
    }

    pub(super) async fn summary(self, store: &dyn Store) -> Result<TurnSummary, Error> {
        let (result_id, mut last_stored_id, mut open) = (self.result_id(), 0, BTreeMap::new());
        let (id, session, token, state) = match self {
            Self::Unstored(turn) => (turn.run, turn.session, turn.token, TurnProgress::Queued),
            Self::Stored(info) => {
                let TurnInfo { session, turn, .. } = *info;
                if result_id.is_none() {
                    for stored in store.entries(turn.id, 0, Reader::Listing).await? {
                        last_stored_id = stored.numbered.event;
                        let event = views::event(&stored.numbered.entry, &session, &turn.run);
                        event.iter().for_each(|event| views::open_requests(&mut open, event));
                    }
                }
                (turn.run, session, turn.token, TurnProgress::Running)
            }
        };
        Ok(TurnSummary {
            id,
            session,
            token,
            state: result_id.map_or(state, |_| TurnProgress::Ended),
            last_event_id: result_id.unwrap_or(last_stored_id),
            requests: open.into_values().collect(),
        })
    }
}
