//! Earlier responses, which are read from their turn's journal.

use std::collections::{BTreeMap, HashMap};

use tackroom_plugin_api::{Message, Role};

use super::exchange::Item;
use super::ids::{self, Id};
use crate::ErrorCode;
use crate::access::Access;
use crate::frontends::http::error::ApiError;
use crate::types::{StoredParts, TurnPart};

/// The most references in one request. Each of them may have a turn of its own to read.
const MAX_REFERENCES: usize = 2000;

pub(super) struct StoredResponse {
    /// The id that it was found by.
    pub id: Id,
    pub part: TurnPart,
    pub turn: StoredParts,
}

impl StoredResponse {
    /// The response with this id.
    pub(super) async fn named(caller: &Access, text: &str) -> Result<Option<Self>, ApiError> {
        let stored = Id::parse(ids::RESPONSE, text).filter(|id| id.index == 1);
        let Some(id) = stored else { return Ok(None) };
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
}

/// The id of a stored message or of a call, and whether it is a call's.
fn item_id(text: &str) -> Option<(Id, bool)> {
    let message = || Id::parse(ids::MESSAGE, text).filter(|id| id.index == 1);
    Id::parse(ids::CALL_ITEM, text).map(|id| (id, true)).or_else(|| Some((message()?, false)))
}

fn item_in(parts: &[TurnPart], id: Id, is_call: bool) -> Option<Message> {
    if !is_call {
        let part = parts.iter().find(|part| part.after == id.request)?;
        return Some(Message::new(Role::Assistant, part.text.clone()));
    }
    let (_, calls) = parts.iter().filter_map(TurnPart::calls).find(|(it, _)| *it == id.request)?;
    let mut call = calls.get(usize::from(id.index))?.clone();
    call.id = id.with_prefix(ids::CALL);
    Some(Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") })
}

/// What the references stand for, by their places among the items. Each turn is read once.
async fn referenced(
    caller: &Access,
    items: &[&Item],
    max_bytes: usize,
) -> Result<HashMap<usize, Message>, ApiError> {
    if items.iter().filter(|item| matches!(item, Item::Reference(_))).count() > MAX_REFERENCES {
        let problem = format_args!("refers to more than {MAX_REFERENCES} items; send them whole");
        return Err(ApiError::invalid("input", problem));
    }
    let mut by_turn = BTreeMap::<_, Vec<_>>::new();
    for (place, item) in items.iter().enumerate() {
        if let Item::Reference(text) = item
            && let Some((id, is_call)) = item_id(text)
        {
            by_turn.entry(id.turn()).or_default().push((place, id, is_call));
        }
    }
    let (mut found, mut bytes) = (HashMap::new(), 0);
    for (turn, wanted) in by_turn {
        let Some(StoredParts { parts, .. }) = caller.parts(&turn).await? else { continue };
        for (place, id, is_call) in wanted {
            let Some(message) = item_in(&parts, id, is_call) else { continue };
            bytes += message.text.len() + crate::types::json::size(&message.tool_calls);
            if bytes > max_bytes {
                let why = "the items that `input` refers to are larger than --max-body";
                return Err(ApiError::new(ErrorCode::BodyTooLarge, why).about("input"));
            }
            found.insert(place, message);
        }
    }
    Ok(found)
}

/// The items as messages, with what each reference stands for. Calls that follow each other join
/// one message, as parallel calls do.
pub(super) async fn resolve(
    caller: &Access,
    items: Vec<&Item>,
    max_bytes: usize,
) -> Result<Vec<Message>, ApiError> {
    let mut found = referenced(caller, &items, max_bytes).await?;
    let mut messages = Vec::<Message>::new();
    for (place, item) in items.into_iter().enumerate() {
        let mut message = match item {
            Item::Message(message) => message.clone(),
            Item::Reference(id) => found.remove(&place).ok_or_else(|| {
                let why = format_args!(
                    "there is no item {id:?}: its response has expired, was deleted or was not \
                     stored; send the item whole, as clients do with `store: false`"
                );
                ApiError::new(ErrorCode::ResponseNotFound, why).about("input")
            })?,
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
