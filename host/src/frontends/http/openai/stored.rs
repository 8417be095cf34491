//! Earlier responses, which are read from their turn's journal.

use tackroom_plugin_api::{Message, Role};

use super::exchange::Item;
use super::ids::{self, Id};
use crate::ErrorCode;
use crate::access::Access;
use crate::frontends::http::error::ApiError;
use crate::types::{StoredParts, TurnPart};

/// The most references in one request. Each of them reads a turn.
const MAX_REFERENCES: usize = 2000;

pub(super) struct StoredResponse {
    /// The id that it was found by.
    pub id: Id,
    pub part: TurnPart,
    pub turn: StoredParts,
}

impl StoredResponse {
    /// The response with this id, or with a message of this id.
    pub(super) async fn named(
        caller: &Access,
        prefix: &str,
        text: &str,
    ) -> Result<Option<Self>, ApiError> {
        let Some(id) = Id::parse(prefix, text).filter(|id| id.index == 1) else { return Ok(None) };
        Self::find(caller, id, |part| part.after == id.request).await
    }

    /// The response that handed over this call.
    pub(super) async fn with_call(caller: &Access, id: Id) -> Result<Option<Self>, ApiError> {
        Self::find(caller, id, |part| part.calls().is_some_and(|(it, _)| it == id.request)).await
    }

    async fn find(
        caller: &Access,
        id: Id,
        is_wanted: impl Fn(&TurnPart) -> bool,
    ) -> Result<Option<Self>, ApiError> {
        let Some(mut turn) = caller.parts(&id.turn()).await? else { return Ok(None) };
        let part = std::mem::take(&mut turn.parts).into_iter().find(is_wanted);
        Ok(part.map(|part| Self { id, part, turn }))
    }

    pub(super) fn has_call(&self, call: Id) -> bool {
        call.run == self.id.run && self.part.calls().is_some_and(|(it, _)| it == call.request)
    }

    /// Whether nothing has come after it in its session.
    pub(super) fn is_latest(&self) -> bool {
        self.turn.is_latest
            && self.part.calls().is_none_or(|(request, _)| self.turn.last_answered < request)
    }

    /// The message with this id, or the call.
    async fn item(caller: &Access, text: &str) -> Result<Option<Message>, ApiError> {
        let Some(id) = Id::parse(ids::CALL_ITEM, text) else {
            let found = Self::named(caller, ids::MESSAGE, text).await?;
            return Ok(found.map(|found| Message::new(Role::Assistant, found.part.text)));
        };
        Ok(Self::with_call(caller, id).await?.and_then(|found| {
            let mut call = found.part.calls()?.1.get(usize::from(id.index))?.clone();
            call.id = id.with_prefix(ids::CALL);
            Some(Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") })
        }))
    }
}

/// The items as messages, with what each reference stands for. Calls that follow each other join
/// one message, as parallel calls do.
pub(super) async fn resolve(
    caller: &Access,
    items: Vec<&Item>,
    max_bytes: usize,
) -> Result<Vec<Message>, ApiError> {
    if items.iter().filter(|item| matches!(item, Item::Reference(_))).count() > MAX_REFERENCES {
        let problem = format_args!("refers to more than {MAX_REFERENCES} items; send them whole");
        return Err(ApiError::invalid("input", problem));
    }
    let (mut messages, mut bytes) = (Vec::<Message>::new(), 0);
    for item in items {
        let mut message = match item {
            Item::Message(message) => message.clone(),
            Item::Reference(id) => {
                let found = StoredResponse::item(caller, id).await?.ok_or_else(|| {
                    let why = format_args!(
                        "there is no item {id:?}: its response has expired, was deleted or was not \
                         stored; send the item whole, as clients do with `store: false`"
                    );
                    ApiError::new(ErrorCode::ResponseNotFound, why).about("input")
                })?;
                bytes += found.text.len() + crate::types::json::size(&found.tool_calls);
                if bytes > max_bytes {
                    let why = "the items that `input` refers to are larger than --max-body";
                    return Err(ApiError::new(ErrorCode::BodyTooLarge, why).about("input"));
                }
                found
            }
        };
        match messages.last_mut().filter(|last| last.role == Role::Assistant) {
            Some(last) if message.text.is_empty() && !message.tool_calls.is_empty() => {
                last.tool_calls.append(&mut message.tool_calls);
            }
            _ => messages.push(message),
        }
    }
    Ok(messages)
}
