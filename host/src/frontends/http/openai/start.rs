//! Finding the turn that answers a request: one that waits for the request's results, a new one in
//! the session that the request goes on from, or a new one in a new session.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tackroom_plugin_api::{Message, Role, ToolCall};

use super::exchange::{Exchange, Item, Returned};
use super::feed::Feed;
use super::ids::Id;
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
                Ok(Feed::following(&self.caller, id).await?.cancelling(true))
            }
        }
    }

    async fn start_once(self, keyed: Keyed) -> Result<Feed, ApiError> {
        // Only a client that knows the key can come back for the answer.
        let cancels = keyed.is_from_proxy;
        let claim = match self.caller.claim(keyed).await? {
            Claimed::First(claim) => claim,
            Claimed::Repeated { run, after } => {
                let feed = Feed::following(&self.caller, self.response_id(&run, after)).await?;
                return Ok(feed.replayed().cancelling(cancels));
            }
        };
        despite_disconnect(async move {
            let (run, after) = match self.begin(Some(&claim.run)).await {
                Ok(Started::Turn(turn)) => {
                    turn.detach();
                    (claim.run.clone(), 0)
                }
                Ok(Started::Resumed(call)) => (call.turn(), call.request),
                Err(refusal) => {
                    claim.free().await;
                    return Err(refusal);
                }
            };
            claim.settle(&run, after);
            let feed = Feed::following(&self.caller, self.response_id(&run, after)).await?;
            Ok(feed.cancelling(cancels))
        })
        .await
    }

    fn response_id(&self, run: &str, after: u64) -> Id {
        let index = self.exchange.is_stored.into();
        Id { run: run.parse().unwrap_or_default(), request: after, index }
    }

    async fn begin(&self, id: Option<&str>) -> Result<Started, ApiError> {
        let Self { caller, exchange, .. } = self;
        let returned = exchange.returned();
        let mut origin = None;
        if let Some(returned) = &returned {
            origin = self.response_with_calls(returned).await?;
            if origin.as_ref().is_some_and(|origin| exchange.fits_turn(returned, origin)) {
                if self.resume(returned).await? {
                    return Ok(Started::Resumed(returned.id));
                }
                // Another request may have answered the calls since they were read.
                origin = self.response_with_calls(returned).await?;
            }
        }
        if origin.is_none() {
            origin = self.previous_response().await?;
        }
        let turn = match origin {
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
        let (Self { caller, exchange, .. }, id) = (self, returned.id);
        let results = Answer::Results(exchange.results(returned)?);
        let answered = caller.answer(&id.turn(), id.request, results).await;
        answered.map(|()| true).or_else(|error| match error.code() {
            ErrorCode::TurnNotFound | ErrorCode::RequestNotFound => Ok(false),
            ErrorCode::InvalidRequest => Err(ApiError::from(error).about(exchange.param)),
            _ => Err(error.into()),
        })
    }

    /// The response that made these calls, if the request goes on with its conversation. If the
    /// request has left that conversation, its turn need not wait any longer.
    async fn response_with_calls(
        &self,
        returned: &Returned,
    ) -> Result<Option<StoredResponse>, ApiError> {
        let found = StoredResponse::with_call(&self.caller, returned.id).await?;
        let Some(origin) = found.filter(|it| !self.is_elsewhere(it)) else { return Ok(None) };
        if self.exchange.has_same_conversation(returned, &origin) {
            return Ok(Some(origin));
        } else if origin.is_latest() {
            self.caller.cancel_waiting(&origin.turn.session.key).await?;
        }
        Ok(None)
    }

    async fn previous_response(&self) -> Result<Option<StoredResponse>, ApiError> {
        let Some(text) = &self.exchange.previous_response else { return Ok(None) };
        let param = "previous_response_id";
        let found = StoredResponse::named(&self.caller, text).await?;
        let origin = found.ok_or_else(|| {
            let why = format_args!(
                "there is no response {text:?}: it has expired, was deleted or was not stored; \
                 send the whole conversation as `input` instead"
            );
            ApiError::new(ErrorCode::PreviousResponseNotFound, why).about(param)
        })?;
        if self.is_elsewhere(&origin) {
            return Err(ApiError::invalid(param, "is not in the session that the header names"));
        }
        Ok(Some(origin))
    }

    /// Whether the request's header names another session than the response's.
    fn is_elsewhere(&self, response: &StoredResponse) -> bool {
        self.exchange.session.as_ref().is_some_and(|named| *named != response.turn.session.key)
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
        let new = self.messages(exchange.items_after(origin, returned.as_ref())).await?;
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
        let mut request = self.request(kept, id);
        request.history = caller.history_until(&origin.id.turn(), until).await?;
        request.history.retain(has_content);
        request.stored_messages = request.history.len();
        self.run(request, results.into_iter().chain(new).collect()).await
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
        request.history.extend(messages.into_iter().filter(has_content));
        if request.session == SessionChoice::New {
            request.expires_after = Some(self.lifetime());
        }
        self.app.start(&self.caller, request, Arc::clone(&self.body)).await
    }
}

/// Providers refuse an empty message, unless it is a tool's result.
fn has_content(Message { role, text, images, tool_calls, .. }: &Message) -> bool {
    *role == Role::Tool || !(text.trim().is_empty() && images.is_empty() && tool_calls.is_empty())
}
