//! A request of either API, in the form that the two share.

use std::time::Duration;

use tackroom_plugin_api::{Message, Role, Sampling, ThinkingLevel, ToolResult};

use super::ids::{self, Checksum, Checksums, Id};
use super::tools::{Mode, Offer};
use crate::frontends::http::error::ApiError;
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
    /// Whether the user says something after them.
    pub has_sequel: bool,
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
        let has_sequel = self.items[first_item..].iter().any(|it| it.message(Role::User).is_some());
        Some(Returned { id, first_item, results, has_sequel })
    }

    /// Those of a turn that starts with this request. Only a turn with tools needs them.
    pub(super) fn checksums(&self) -> Checksums {
        match self.offer.specs.is_empty() {
            true => Checksums::default(),
            false => self.checksums_before(self.items.len()),
        }
    }

    /// Clients reword what the model said, so the conversation is told by what the user said.
    fn checksums_before(&self, item: usize) -> Checksums {
        let said = self.items[..item].iter().filter_map(|item| item.message(Role::User));
        let said = said.flat_map(|Message { text, images, .. }| {
            images.iter().map(|image| &image.data[..]).chain([text.as_bytes()])
        });
        Checksums {
            settings: Checksum::of_value(&self.settings),
            tools: Checksum::of_value(&(&self.offer.specs, self.offer.parallel)),
            conversation: Checksum::of(
                said.chain(self.kept_instructions.iter().map(String::as_bytes)),
            ),
        }
    }

    /// Whether the request's conversation is the one in which the calls were made. It is so in
    /// any case if the server keeps the conversation.
    pub(super) fn has_same_conversation(&self, returned: &Returned) -> bool {
        self.session.is_some()
            || self.previous_response.is_some()
            || self.checksums_before(returned.first_item).conversation
                == returned.id.checksums.conversation
    }

    /// Whether the turn that made the calls can answer this request as a new turn would. A request
    /// without `tools` keeps those of the turn.
    pub(super) fn fits_turn(&self, returned: &Returned) -> bool {
        let (now, before) = (self.checksums_before(0), returned.id.checksums);
        !returned.has_sequel
            && self.offer.mode != Mode::None
            && now.settings == before.settings
            && (now.tools == before.tools || self.offer.specs.is_empty())
            && self.has_same_conversation(returned)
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
        let new = self.kept_instructions.iter().map(String::as_str);
        let new = new.filter(|text| !earlier.is_some_and(|earlier| earlier.contains(text)));
        let kept = paragraphs(earlier.into_iter().chain(new));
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

pub(super) fn paragraphs<'a>(texts: impl Iterator<Item = &'a str>) -> Option<String> {
    Some(Vec::from_iter(texts).join("\n\n")).filter(|text| !text.is_empty())
}
