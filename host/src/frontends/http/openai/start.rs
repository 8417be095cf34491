//! Finding the turn that answers a request: one that waits for the request's results, a new one in
//! the session that the request goes on from, or a new one in a new session.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tackroom_plugin_api::{Message, Role, ToolCall};

use super::exchange::{Exchange, Item, Returned};
use super::feed::Feed;
use super::ids::{self, Id};
use super::stored::{StoredResponse, resolve};
use crate::access::Access;
use crate::frontends::http::App;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::idempotency::despite_disconnect;
use crate::frontends::http::input::BodyMemory;
use crate::idempotency::{Claimed, Keyed};
use crate::{Answer, ErrorCode, RunningTurn, SessionChoice, TurnRequest};

/// The prompt of a turn whose conversation ends with tools' results.
const GO_ON: &str = "[The results of your tool calls are above. Go on from there.]";

pub(super) struct Starter {
    pub app: Arc<App>,
    pub caller: Access,
    pub exchange: Exchange,
    pub body: Arc<BodyMemory>,
}

/// What a request has set going.
enum Started {
    Turn(RunningTurn),
    /// The turn of this call goes on.
    Resumed(Id),
}

impl Starter {
    pub(super) async fn start(self, keyed: Option<Keyed>) -> Result<Feed, ApiError> {
        self.exchange.check()?;
        if let Some(keyed) = keyed {
            return self.start_once(keyed).await;
        }
        match self.begin(None).await? {
            Started::Turn(turn) => {
                let id = self.response_id(turn.id(), 0);
                Ok(Feed::owning(&self.caller, turn, id))
            }
            Started::Resumed(call) => {
                let id = self.response_id(&call.turn(), call.request);
                Ok(Feed::following(&self.caller, id).await?.cancelling())
            }
        }
    }

    async fn start_once(self, keyed: Keyed) -> Result<Feed, ApiError> {
        let claim = match self.caller.claim(keyed).await? {
            Claimed::First(claim) => claim,
            Claimed::Repeated { run, after } => {
                let feed = Feed::following(&self.caller, self.response_id(&run, after)).await?;
                return Ok(feed.replayed());
            }
        };
        despite_disconnect(async move {
            let (run, after) = match self.begin(Some(&claim.run)).await? {
                Started::Turn(turn) => {
                    turn.detach();
                    (claim.run.clone(), 0)
                }
                Started::Resumed(call) => (call.turn(), call.request),
            };
            claim.settle(&run, after);
            Feed::following(&self.caller, self.response_id(&run, after)).await
        })
        .await
    }

    fn response_id(&self, run: &str, after: u64) -> Id {
        let resumed = (after > 0).then(|| self.exchange.returned()).flatten();
        Id {
            run: run.parse().unwrap_or_default(),
            request: after,
            index: self.exchange.is_stored.into(),
            checksums: resumed.map_or_else(|| self.exchange.checksums(), |it| it.id.checksums),
        }
    }

    async fn begin(&self, id: Option<&str>) -> Result<Started, ApiError> {
        let Self { caller, exchange, .. } = self;
        let returned = exchange.returned();
        if let Some(returned) = &returned
            && self.resume(returned).await?
        {
            return Ok(Started::Resumed(returned.id));
        }
        let turn = match self.origin(returned.as_ref()).await? {
            Some(origin) => self.go_on(&origin, returned, id).await?,
            None => {
                let mut messages = self.messages(exchange.items.iter()).await?;
                let mut request = self.request(None, id);
                // A session that exists has its own history, which the client's messages only repeat.
                request.history_only_if_new = true;
                if let Some(key) = &exchange.session {
                    request.session = SessionChoice::Key(key.clone());
                    // It lacks these results, though.
                    if messages.last().is_some_and(|last| last.role == Role::Tool)
                        && caller.title(key).await?.is_some()
                    {
                        let prompt = messages.iter().rposition(|it| it.role == Role::User);
                        messages.drain(..prompt.map_or(0, |place| place + 1));
                        request.history_only_if_new = false;
                    }
                }
                self.run(request, messages).await?
            }
        };
        Ok(Started::Turn(turn))
    }

    /// Gives the results to their turn, and says whether that turn was waiting for them.
    async fn resume(&self, returned: &Returned) -> Result<bool, ApiError> {
        let (Self { caller, exchange, .. }, turn) = (self, returned.id.turn());
        if !exchange.fits_turn(returned) {
            return Ok(false);
        }
        let results = Answer::Results(exchange.results(returned)?);
        let answered = async {
            let session = caller.session_of_own_turn(&turn).await?;
            if exchange.session.as_ref().is_some_and(|named| *named != session) {
                return Ok(false);
            }
            caller.answer(&turn, returned.id.request, results).await.map(|()| true)
        };
        answered.await.or_else(|error| match error.code() {
            ErrorCode::TurnNotFound | ErrorCode::RequestNotFound => Ok(false),
            ErrorCode::InvalidRequest => Err(ApiError::from(error).about(exchange.param)),
            _ => Err(error.into()),
        })
    }

    /// The stored response that the request goes on from, if there is one.
    async fn origin(
        &self,
        returned: Option<&Returned>,
    ) -> Result<Option<StoredResponse>, ApiError> {
        let Self { caller, exchange, .. } = self;
        let is_elsewhere = |origin: &StoredResponse| {
            exchange.session.as_ref().is_some_and(|named| *named != origin.turn.session.key)
        };
        if let Some(text) = &exchange.previous_response {
            let param = "previous_response_id";
            let origin = StoredResponse::named(caller, ids::RESPONSE, text).await?.ok_or_else(|| {
                let why = format_args!(
                    "there is no response {text:?}: it has expired, was deleted or was not stored; \
                     send the whole conversation as `input` instead"
                );
                ApiError::new(ErrorCode::PreviousResponseNotFound, why).about(param)
            })?;
            if is_elsewhere(&origin) {
                return Err(ApiError::invalid(
                    param,
                    "is not in the session that the header names",
                ));
            }
            return Ok(Some(origin));
        }
        let Some(returned) = returned else { return Ok(None) };
        let origin = StoredResponse::with_call(caller, returned.id).await?;
        let Some(origin) = origin.filter(|origin| !is_elsewhere(origin)) else { return Ok(None) };
        if exchange.has_same_conversation(returned) {
            return Ok(Some(origin));
        } else if origin.is_latest() {
            caller.cancel_waiting(&origin.turn.session.key).await?;
        }
        Ok(None)
    }

    /// Starts a turn after `origin`. The stored conversation also has what the agent's own tools
    /// did, so the model need not run them again.
    async fn go_on(
        &self,
        origin: &StoredResponse,
        returned: Option<Returned>,
        id: Option<&str>,
    ) -> Result<RunningTurn, ApiError> {
        let (Self { caller, exchange, .. }, session) = (self, &origin.turn.session);
        let returned = returned.filter(|returned| origin.has_call(returned.id));
        let (calls, results): (Vec<_>, Vec<_>) = (returned.iter().flat_map(|it| &it.results))
            .filter_map(|(index, result)| {
                let call = origin.part.calls()?.1.get(usize::from(*index))?;
                Some((
                    call.clone(),
                    Message { tool_call_id: Some(call.id.clone()), ..result.clone() },
                ))
            })
            .unzip();
        let has_previous = exchange.previous_response.is_some();
        let known = returned.as_ref().filter(|_| !has_previous).map_or(0, |it| it.first_item);
        let is_new = |item: &&Item| returned.as_ref().is_none_or(|it| !item.belongs_with(it.id));
        let new = self.messages(exchange.items[known..].iter().filter(is_new)).await?;
        let kept = origin.turn.kept_instructions.as_deref();

        if origin.is_latest() || exchange.session.is_some() && !has_previous {
            caller.cancel_waiting(&session.key).await?;
            let mut request = self.request(kept, id).session(session.key.clone());
            request.expected_position = origin.is_latest().then_some(session.position);
            let left = |expires| Duration::try_from(Timestamp::now().duration_until(expires));
            request.expires_after = (session.expires.filter(|_| exchange.session.is_none()))
                .map(|expires| self.lifetime().max(left(expires).unwrap_or_default()));
            // The stored calls ended without their results, so the two come again as a pair.
            let again = Message { tool_calls: calls, ..Message::new(Role::Assistant, "") };
            let messages = [again].into_iter().chain(results.iter().chain(&new).cloned());
            let turn = self.run(request, messages.collect()).await?;
            if turn.refusal().await.is_none_or(|error| error.code() != ErrorCode::SessionChanged) {
                return Ok(turn);
            }
        }
        let until = origin.part.calls().map(|(request, _)| request);
        let mut messages = caller.history_until(&origin.id.turn(), until).await?;
        messages.extend(results.into_iter().chain(new));
        self.run(self.request(kept, id), messages).await
    }

    fn lifetime(&self) -> Duration {
        let options = &self.app.options;
        if self.exchange.is_stored { options.keep_responses } else { options.expire_after }
    }

    fn request(&self, kept_instructions: Option<&str>, id: Option<&str>) -> TurnRequest {
        let request = self.exchange.turn(kept_instructions, self.app.options.client_tool_timeout);
        TurnRequest { id: id.map(str::to_owned), ..request }
    }

    /// The items as messages. Each result must have its call among them.
    async fn messages(
        &self,
        items: impl Iterator<Item = &Item> + Send,
    ) -> Result<Vec<Message>, ApiError> {
        let max_bytes = (self.app.options.max_body as usize) << 20;
        let messages = resolve(&self.caller, items.collect(), max_bytes).await?;
        let mut called = HashSet::new();
        for Message { tool_calls, tool_call_id, .. } in &messages {
            called.extend(tool_calls.iter().map(|ToolCall { id, .. }| id));
            if let Some(id) = tool_call_id.as_ref().filter(|id| !called.contains(id)) {
                let problem = format_args!("has a result for {id:?}, and no such call before it");
                return Err(ApiError::invalid(self.exchange.param, problem));
            }
        }
        Ok(messages)
    }

    /// The last message is the prompt if it is the user's, and the others are history.
    async fn run(
        &self,
        mut request: TurnRequest,
        mut messages: Vec<Message>,
    ) -> Result<RunningTurn, ApiError> {
        let prompt = messages.pop_if(|last| last.role == Role::User);
        Message { text: request.prompt, images: request.images, .. } =
            prompt.unwrap_or_else(|| Message::new(Role::User, GO_ON));
        messages.retain(|Message { role, text, images, tool_calls, .. }| {
            *role == Role::Tool
                || !(text.trim().is_empty() && images.is_empty() && tool_calls.is_empty())
        });
        request.history = messages;
        match &request.session {
            // A turn that this one replaces must not count against the token's limit.
            SessionChoice::Key(key) if self.caller.token().limits.max_turns.is_some() => {
                self.caller.cancel_waiting(key).await?;
            }
            SessionChoice::New => request.expires_after = Some(self.lifetime()),
            _ => {}
        }
        self.app.start(&self.caller, request, Arc::clone(&self.body))
    }
}
