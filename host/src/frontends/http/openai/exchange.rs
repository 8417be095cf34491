//! A request of either API, in the form that the two share.

use std::collections::HashSet;
use std::time::Duration;

use sha2::{Digest as _, Sha256};
use tackroom_plugin_api::{Message, Role, Sampling, ThinkingLevel, ToolResult};

use super::ids::{self, Id};
use super::stored::StoredResponse;
use super::tools::{Mode, Offer};
use crate::frontends::http::error::ApiError;
use crate::types::RequestDigests;
use crate::{ClientTools, SessionKey, TurnRequest};

pub(super) struct Exchange {
    pub settings: Settings,
    pub offer: Offer,
    /// Instructions that hold for later responses too.
    pub kept_instructions: Vec<String>,
    pub items: Vec<Item>,
    /// The field that the items came from.
    pub param: &'static str,
    pub session: Option<SessionKey>,
    pub previous_response: Option<String>,
    /// Whether a later request may name the response.
    pub is_stored: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub model: String,
    pub instructions: Option<String>,
    pub thinking: Option<ThinkingLevel>,
    pub sampling: Sampling,
}

/// A piece of the conversation.
pub(super) enum Item {
    Message(Message),
    /// The id of an earlier response's item.
    Reference(String),
}

/// The results that a request brings for calls that this server handed over together.
pub(super) struct Returned {
    /// One of the calls.
    pub id: Id,
    /// The place of the first item that has one of the calls or results.
    pub first_item: usize,
    /// The results with the places of their calls, in that order.
    pub results: Vec<(u8, Message)>,
}

impl Item {
    fn message(&self, role: Role) -> Option<&Message> {
        match self {
            Self::Message(message) if message.role == role => Some(message),
            _ => None,
        }
    }

    fn result(&self) -> Option<(Id, &Message)> {
        let message = self.message(Role::Tool)?;
        Some((Id::parse(ids::CALL, message.tool_call_id.as_ref()?)?, message))
    }

    /// Whether it has a call that was handed over with `id`, or the result of one.
    pub(super) fn belongs_with(&self, id: Id) -> bool {
        let Self::Message(Message { tool_calls, tool_call_id, .. }) = self else { return false };
        let given = tool_calls.iter().map(|call| &call.id).chain(tool_call_id);
        given.filter_map(|text| Id::parse(ids::CALL, text)).any(|other| other.is_beside(id))
    }
}

impl Exchange {
    /// Refuses a conversation that leaves the model nothing to answer.
    pub(super) fn check(&self) -> Result<(), ApiError> {
        match self.items.last() {
            Some(Item::Message(last)) if last.role != Role::Assistant => Ok(()),
            _ => Err(ApiError::invalid(
                self.param,
                "must end with a user message or a tool's result",
            )),
        }
    }

    /// The results that no message of the model's has followed yet.
    pub(super) fn returned(&self) -> Option<Returned> {
        let last = self.items.iter().rposition(|item| item.message(Role::User).is_none())?;
        let (id, _) = self.items[last].result()?;
        let first_item = self.items.iter().position(|item| item.belongs_with(id))?;
        let ours = self.items.iter().filter_map(Item::result).filter(|(it, _)| it.is_beside(id));
        let mut results: Vec<_> = ours.map(|(it, result)| (it.index, result.clone())).collect();
        results.sort_by_key(|(index, _)| *index);
        Some(Returned { id, first_item, results })
    }

    /// The digests of the request as if it ended before the item at `end`. Clients reword what the
    /// model said, so the conversation is told by what the user said.
    fn digests(&self, end: usize) -> RequestDigests {
        let said = self.items[..end].iter().filter_map(|item| item.message(Role::User));
        let said = said.flat_map(|Message { text, images, .. }| {
            images.iter().map(|image| &image.data[..]).chain([text.as_bytes()])
        });
        let previous = self.previous_response.as_deref().unwrap_or_default();
        let kept = self.kept_instructions.iter().map(String::as_bytes);
        RequestDigests {
            settings: digest([format!("{:?}", self.settings)]),
            tools: digest([format!("{:?}", (&self.offer.specs, self.offer.parallel))]),
            conversation: digest([previous.as_bytes()].into_iter().chain(said).chain(kept)),
        }
    }

    /// Whether `previous_response_id` is the id of this response.
    pub(super) fn names(&self, response: &StoredResponse) -> bool {
        let named = self.previous_response.as_ref().and_then(|it| Id::parse(ids::RESPONSE, it));
        named == Some(Id { request: response.part.after, index: 1, ..response.id })
    }

    /// Whether the request's conversation is the one in which `origin` made the calls.
    pub(super) fn has_same_conversation(
        &self,
        returned: &Returned,
        origin: &StoredResponse,
    ) -> bool {
        let is_same = |before: &RequestDigests| {
            before.conversation == self.digests(returned.first_item).conversation
        };
        self.names(origin)
            || self.session.is_some() && self.previous_response.is_none()
            || origin.turn.digests.as_ref().is_some_and(is_same)
    }

    /// The items that the conversation lacks after `origin`, apart from its calls and their results.
    pub(super) fn items_after(
        &self,
        origin: &StoredResponse,
        returned: Option<&Returned>,
    ) -> impl Iterator<Item = &Item> + use<'_> {
        let known = returned.filter(|_| !self.names(origin)).map_or(0, |it| it.first_item);
        let call = returned.map(|returned| returned.id);
        self.items[known..].iter().filter(move |item| call.is_none_or(|id| !item.belongs_with(id)))
    }

    /// Whether the turn that made the calls can answer this request as a new turn would. A request
    /// without `tools` keeps those of the turn.
    pub(super) fn fits_turn(&self, returned: &Returned, origin: &StoredResponse) -> bool {
        let (now, Some(before)) = (self.digests(0), &origin.turn.digests) else { return false };
        let is_input =
            |item: &Item| item.message(Role::User).or(item.message(Role::Tool)).is_some();
        let kept = origin.turn.kept_instructions.as_deref();
        self.offer.mode != Mode::None
            && now.settings == before.settings
            && (now.tools == before.tools || self.offer.specs.is_empty())
            && self.instructions_after(kept).as_deref() == kept
            && !self.items_after(origin, Some(returned)).any(is_input)
    }

    /// The instructions that hold from this request on. Some clients send theirs each time, so a
    /// paragraph that comes again moves to the end.
    fn instructions_after(&self, earlier: Option<&str>) -> Option<String> {
        let new = || self.kept_instructions.iter().flat_map(|text| text.split("\n\n"));
        let repeated: HashSet<_> = new().collect();
        let earlier = earlier.into_iter().flat_map(|text| text.split("\n\n"));
        paragraphs(earlier.filter(|text| !repeated.contains(text)).chain(new()))
    }

    /// The results for a turn that waits.
    pub(super) fn results(&self, returned: &Returned) -> Result<Vec<ToolResult>, ApiError> {
        if returned
            .results
            .iter()
            .enumerate()
            .any(|(place, (index, _))| place != usize::from(*index))
        {
            return Err(ApiError::invalid(self.param, "must have one result for each tool call"));
        }
        let result = |(_, message): &(_, Message)| ToolResult {
            media: message.images.clone(),
            ..ToolResult::text(&message.text)
        };
        let mut results: Vec<_> = returned.results.iter().map(result).collect();
        // The instructions of a running turn are fixed.
        if let Some((last, demand)) = results.last_mut().zip(self.offer.demand()) {
            last.text += &format!("\n\n[{demand}]");
        }
        Ok(results)
    }

    /// A turn with everything but its messages and its session. `earlier` has the instructions that
    /// were kept with the turn before it.
    pub(super) fn turn(&self, earlier: Option<&str>, tool_timeout: Duration) -> TurnRequest {
        let Settings { model, instructions, thinking, sampling } = self.settings.clone();
        let kept = self.instructions_after(earlier);
        let (demand, specs) = (self.offer.demand(), &self.offer.specs);
        let agent = super::agent_in(&model).map(str::to_owned);
        let client_tools = (!specs.is_empty()).then(|| ClientTools {
            parallel: self.offer.parallel,
            ..ClientTools::new(specs.clone(), tool_timeout)
        });
        TurnRequest {
            instructions: paragraphs(
                [&instructions, &kept, &demand].into_iter().flatten().map(|it| &**it),
            ),
            kept_instructions: kept,
            digests: client_tools.is_some().then(|| self.digests(self.items.len())),
            model: agent.is_none().then_some(model),
            agent,
            thinking,
            sampling,
            client_tools,
            without_tools: self.offer.mode == Mode::None,
            ..TurnRequest::default()
        }
    }
}

fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn paragraphs<'a>(texts: impl Iterator<Item = &'a str>) -> Option<String> {
    Some(Vec::from_iter(texts).join("\n\n")).filter(|text| !text.is_empty())
}
