//! The host as one token sees it. Every rule on who may reach which session or turn is here.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;
use tackroom_plugin_api::Message;

use super::Host;
use super::idempotency::{self, Claimed, Keyed};
use super::status::{self, Status, StatusRequest};
use crate::session::{Ended, RunningTurn, Sessions, TokenWatch};
use crate::store::SessionQuery;
use crate::types::records::{SearchHit, SessionInfo, Transcript, TurnSummary, TurnUpdate};
use crate::types::token::Token;
use crate::types::usage::{UsageQuery, UsageReport};
use crate::types::{
    Answer, Command, Error, ErrorCode, PartEnd, SessionChoice, SessionKey, StoredParts,
    TurnRequest, TurnResult,
};

/// The turns and sessions that a token may reach.
///
/// A user has keys of her own: the session that `alice` calls `ops` is `token:alice:ops` to an
/// admin. What belongs to others does not exist for her.
#[derive(Clone)]
pub struct Access {
    host: Host,
    token: Arc<Token>,
}

impl Host {
    /// The host as this token sees it. Get a new one for each request, because it does not learn
    /// that its token was revoked.
    pub fn access(&self, token: Token) -> Access {
        Access { host: self.clone(), token: Arc::new(token) }
    }
}

fn show_update(token: &Token, mut update: TurnUpdate) -> TurnUpdate {
    match &mut update {
        TurnUpdate::Event(event) => token.show_event(event),
        TurnUpdate::Result(result) => token.show_result(result),
        TurnUpdate::Gap { .. } => {}
    }
    update
}

impl Access {
    /// The token.
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// Like [`Turns::start`](crate::Turns::start), under the token's limits and on its account.
    pub fn start(&self, request: TurnRequest) -> Result<RunningTurn, Error> {
        self.host.turns().start(TurnRequest { token: Some(Arc::clone(&self.token)), ..request })
    }

    /// Like [`Host::status`], for a turn of this token's.
    pub async fn status(&self, request: &StatusRequest) -> Result<Status, Error> {
        let session = request.session.as_ref().map(|key| self.token.stored_key(key)).transpose()?;
        let request = StatusRequest { session, ..request.clone() };
        status::status(&self.host, &request, Some(&self.token)).await
    }

    /// Like [`Turns::list`](crate::Turns::list).
    pub async fn turns(&self, session: Option<&SessionKey>) -> Result<Vec<TurnSummary>, Error> {
        self.select_turns(session, Ended::Included).await
    }

    /// Like [`Turns::active`](crate::Turns::active).
    pub async fn active_turns(
        &self,
        session: Option<&SessionKey>,
    ) -> Result<Vec<TurnSummary>, Error> {
        self.select_turns(session, Ended::LeftOut).await
    }

    async fn select_turns(
        &self,
        session: Option<&SessionKey>,
        ended: Ended,
    ) -> Result<Vec<TurnSummary>, Error> {
        let session = session.map(|key| self.token.stored_key(key)).transpose()?;
        let all =
            self.host.turns().select(session.as_ref(), ended, |key, _| self.reaches(key)).await?;
        Ok(all.into_iter().filter_map(|turn| self.visible(turn)).collect())
    }

    /// Like [`Turns::get`](crate::Turns::get).
    pub async fn turn(&self, id: &str) -> Result<(TurnSummary, Option<TurnResult>), Error> {
        let (summary, mut result) = self.host.turns().get(id).await?;
        result.iter_mut().for_each(|result| self.token.show_result(result));
        Ok((self.visible(summary).ok_or_else(|| Error::turn_not_found(id))?, result))
    }

    /// Like [`Turns::follow`](crate::Turns::follow). The stream ends early if the token is revoked.
    pub async fn follow(
        &self,
        id: &str,
        after: u64,
    ) -> Result<Option<BoxStream<'static, (u64, TurnUpdate)>>, Error> {
        if self.token.owner().is_some() {
            self.turn(id).await?;
        }
        let token = Arc::clone(&self.token);
        let shown = move |(id, update)| (id, show_update(&token, update));
        let store = Arc::clone(&self.host.0.runners.store);
        let revoked = TokenWatch::until_revoked(store, Token::clone(&self.token));
        let updates = self.host.turns().follow(id, after).await?;
        Ok(updates.map(|updates| updates.map(shown).take_until(revoked).boxed()))
    }

    /// The session of a turn that this very token started. An admin gets no other's either.
    pub(crate) async fn session_of_own_turn(&self, id: &str) -> Result<SessionKey, Error> {
        let (turn, _) = self.turn(id).await?;
        (turn.token == self.token.name)
            .then_some(turn.session)
            .ok_or_else(|| Error::turn_not_found(id))
    }

    /// The session and the updates of a part of one of the token's own turns.
    pub(crate) async fn follow_part(
        &self,
        id: &str,
        after: u64,
    ) -> Result<(SessionKey, BoxStream<'static, TurnUpdate>), Error> {
        let (session, token) = (self.session_of_own_turn(id).await?, Arc::clone(&self.token));
        let updates = self.host.turns().follow_part(id, after).await?;
        Ok((session, updates.map(move |update| show_update(&token, update)).boxed()))
    }

    /// Resolves when the calls that a turn has handed over are stored.
    pub(crate) async fn commit_calls(&self, id: &str) -> Result<(), Error> {
        self.host.turns().commit_calls(id).await
    }

    /// The parts of one of the token's own turns, if that turn is stored.
    pub(crate) async fn parts(&self, id: &str) -> Result<Option<StoredParts>, Error> {
        let stored = match self.host.turns().parts(id).await {
            Err(error) if error.code() == ErrorCode::TurnNotFound => return Ok(None),
            stored => stored?,
        };
        let is_own = stored.token == self.token.name && self.reaches(&stored.session.key);
        Ok(is_own.then_some(stored).map(|mut stored| {
            self.token.show_key(&mut stored.session.key);
            if let Some(Some(PartEnd::Result(result))) =
                stored.parts.last_mut().map(|it| &mut it.end)
            {
                self.token.show_result(result);
            }
            stored
        }))
    }

    /// The conversation up to the end of one of the token's own turns, or up to one of its requests.
    pub(crate) async fn history_until(
        &self,
        id: &str,
        until: Option<u64>,
    ) -> Result<Vec<Message>, Error> {
        self.session_of_own_turn(id).await?;
        self.host.turns().history_until(id, until).await
    }

    /// Ends the session's turn if it waits for its caller's tools.
    pub(crate) async fn cancel_waiting(&self, key: &SessionKey) -> Result<(), Error> {
        self.host.turns().cancel_waiting(&self.token.stored_key(key)?, "").await
    }

    /// Lets a request start in place of a turn that only waits for its caller's tools, if the
    /// token's limit on turns would refuse it otherwise.
    pub(crate) async fn make_room(&self, request: &TurnRequest) -> Result<(), Error> {
        let key = match &request.session {
            SessionChoice::Key(key) => Some(self.token.stored_key(key)?),
            _ => None,
        };
        self.host.turns().make_room(&self.token, key.as_ref()).await
    }

    /// Finds out whether this token has sent the request before. If another sending is being
    /// carried out and has no turn yet, this waits.
    pub(crate) async fn claim(&self, keyed: Keyed) -> Result<Claimed, Error> {
        idempotency::claim(&self.host, &self.token.name, keyed).await
    }

    /// Stops a turn. Cancelling a turn that has ended does nothing.
    pub async fn cancel(&self, id: &str) -> Result<(), Error> {
        self.command(id, Command::Cancel).await
    }

    /// Adds text to a running turn.
    pub async fn steer(&self, id: &str, text: String) -> Result<(), Error> {
        self.command(id, Command::Steer(text)).await
    }

    /// Answers an approval, a question or calls in the token's name.
    pub async fn answer(&self, id: &str, request: u64, answer: Answer) -> Result<(), Error> {
        self.command(id, Command::Answer { request, answer, by: self.token.name.clone() }).await
    }

    async fn command(&self, id: &str, command: Command) -> Result<(), Error> {
        if self.token.owner().is_none() {
            return self.host.turns().command(id, command).await;
        }
        // Such a turn has an admin's rights, even though it runs in the user's session.
        let is_admins = self.turn(id).await?.0.token != self.token.name;
        let command = match command {
            Command::Cancel => command,
            _ if is_admins => {
                let why = "an admin started this turn, so a user can only follow or cancel it";
                return Err(Error::new(ErrorCode::Forbidden, why));
            }
            Command::Answer { request, answer: Answer::Decision(decision), by }
                if decision.allows() =>
            {
                Command::DecideConfined { request, decision, by }
            }
            _ => command,
        };
        self.host.turns().command(id, command).await
    }

    /// Gives a turn that this host has just started, as soon as every host can find it. `status`
    /// describes that turn, and is checked if the turn has to wait.
    pub(crate) async fn until_findable(
        &self,
        id: &str,
        status: &StatusRequest,
    ) -> Result<TurnSummary, Error> {
        let check = async { self.status(status).await.map(drop) };
        let turn = self.host.turns().until_findable(id, check).await?;
        self.visible(turn).ok_or_else(|| Error::turn_not_found(id))
    }

    fn reaches(&self, stored: &SessionKey) -> bool {
        self.token.owner().is_none_or(|owner| stored.owner() == Some(owner))
    }

    fn visible(&self, mut turn: TurnSummary) -> Option<TurnSummary> {
        self.reaches(&turn.session).then(|| {
            self.token.show_key(&mut turn.session);
            turn
        })
    }

    /// Like [`Sessions::list`].
    pub async fn sessions(
        &self,
        limit: usize,
        before: Option<u64>,
    ) -> Result<Vec<SessionInfo>, Error> {
        let owner = self.token.owner().map(str::to_owned);
        let mut page =
            self.host.store().sessions(SessionQuery::Page { owner, limit, before }).await?;
        page.iter_mut().for_each(|session| self.token.show_key(&mut session.key));
        Ok(page)
    }

    /// Like [`Sessions::search`].
    pub async fn search(&self, text: &str, limit: usize) -> Result<Vec<SearchHit>, Error> {
        let mut hits = self.host.store().search(text, self.token.owner(), limit).await?;
        hits.iter_mut().for_each(|hit| self.token.show_key(&mut hit.session));
        Ok(hits)
    }

    /// Like [`Sessions::title`].
    pub async fn title(&self, key: &SessionKey) -> Result<Option<String>, Error> {
        self.in_session(key, async |all, key| all.title(key).await).await
    }

    /// Like [`Sessions::titles`].
    pub async fn titles(&self, sessions: &[SessionInfo]) -> Result<Vec<Option<String>>, Error> {
        let keys = sessions.iter().map(|session| self.token.stored_key(&session.key));
        self.host.sessions()?.titles(&keys.collect::<Result<Vec<_>, _>>()?).await
    }

    /// Like [`Sessions::show`].
    pub async fn show(&self, key: &SessionKey) -> Result<Transcript, Error> {
        Ok(self.shown(self.in_session(key, async |all, key| all.show(key).await).await?))
    }

    /// Like [`Sessions::page`].
    pub async fn page(
        &self,
        key: &SessionKey,
        turns: usize,
        before: Option<u64>,
    ) -> Result<Transcript, Error> {
        Ok(self.shown(
            self.in_session(key, async |all, key| all.page(key, turns, before).await).await?,
        ))
    }

    fn shown(&self, mut transcript: Transcript) -> Transcript {
        self.token.show_key(&mut transcript.session.key);
        transcript
    }

    /// Like [`Sessions::reset`].
    pub async fn reset(&self, key: &SessionKey) -> Result<(), Error> {
        self.in_session(key, async |all, key| all.reset(key).await).await
    }

    /// Like [`Sessions::delete`]. The audit record names the token.
    pub async fn delete(&self, key: &SessionKey) -> Result<(), Error> {
        self.in_session(key, async |all, key| all.delete_as(&self.token.name, key).await).await
    }

    /// Like [`Sessions::media_path`].
    pub async fn media_path(&self, key: &SessionKey, name: &str) -> Result<PathBuf, Error> {
        self.host.sessions()?.media_path(&self.token.stored_key(key)?, name).await
    }

    async fn in_session<T>(
        &self,
        key: &SessionKey,
        work: impl AsyncFnOnce(&Sessions, &SessionKey) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let done = work(&self.host.sessions()?, &self.token.stored_key(key)?).await;
        done.map_err(|error| match error.code() {
            ErrorCode::SessionNotFound => {
                error.reworded(format_args!("there is no session {:?}", key.as_str()))
            }
            _ => error,
        })
    }

    /// Like [`Host::usage`]. A user gets only her own.
    pub async fn usage(&self, mut query: UsageQuery) -> Result<UsageReport, Error> {
        if let Some(owner) = self.token.owner()
            && !query.token.get_or_insert_with(|| owner.to_owned()).eq_ignore_ascii_case(owner)
        {
            return Err(Error::new(ErrorCode::Forbidden, "a user can see only her own usage"));
        }
        self.host.usage(query).await
    }
}
