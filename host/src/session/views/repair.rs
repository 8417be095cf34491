//! Making a stored history valid for any model.

use std::collections::{HashMap, HashSet, VecDeque};

use tackroom_plugin_api::{Message, Role, ToolCall};

use crate::types::placeholders::EMPTY_RESULT;

const UNKNOWN_OUTCOME: &str = "No result was recorded for this call, so its outcome is unknown. \
                               It may have run; check before you repeat it.";

/// Gives a history in which every call has a unique id and exactly one result straight after its
/// message, no result lacks its call, and no message is empty.
///
/// Calls that were stored apart from the text or provider state before them join that message.
pub fn repair(messages: Vec<Message>) -> Vec<Message> {
    let mut repaired = Vec::with_capacity(messages.len());
    let mut ids = CallIds::default();
    for Exchange { mut message, results } in pair(messages) {
        if is_empty(&message) {
            continue;
        }
        let mut answers = Vec::with_capacity(results.len());
        for (call, result) in message.tool_calls.iter_mut().zip(results) {
            ids.make_unique(&mut call.id);
            answers.push(answer(call, result));
        }
        repaired.push(message);
        repaired.append(&mut answers);
    }
    repaired
}

/// A user's or assistant's message, with a place for the result of each of its calls.
struct Exchange {
    message: Message,
    results: Vec<Option<Message>>,
}

impl Exchange {
    /// Whether `next` is more of the same model response.
    fn continues_with(&self, next: &Message) -> bool {
        let this = &self.message;
        (this.role, next.role) == (Role::Assistant, Role::Assistant)
            && (!is_blank(&this.text) || this.provider_state.is_some())
            && is_blank(&next.text)
            && next.images.is_empty()
            && (this.provider_state.is_none() || next.provider_state.is_none())
    }
}

fn pair(messages: Vec<Message>) -> Vec<Exchange> {
    let mut exchanges: Vec<Exchange> = Vec::new();
    // For each id, the newest exchange that uses it and its calls that still lack a result.
    let mut open: HashMap<String, (usize, VecDeque<usize>)> = HashMap::new();
    let mut last_is_answered = false;
    for mut message in messages {
        if message.role == Role::Tool {
            if let Some((exchange, calls)) =
                open.get_mut(message.tool_call_id.as_deref().unwrap_or(""))
                && let Some(call) = calls.pop_front()
            {
                exchanges[*exchange].results[call] = Some(message);
                last_is_answered |= *exchange + 1 == exchanges.len();
            }
            continue;
        }
        if message.role == Role::User {
            message.tool_calls.clear();
        }
        if is_empty(&message) && message.provider_state.is_none() {
            continue;
        }
        let calls = std::mem::take(&mut message.tool_calls);
        match exchanges.last_mut() {
            Some(last) if !last_is_answered && last.continues_with(&message) => {
                last.message.id = message.id;
                last.message.provider_state =
                    last.message.provider_state.take().or(message.provider_state);
            }
            _ => exchanges.push(Exchange { message, results: Vec::new() }),
        }
        last_is_answered = false;
        let index = exchanges.len() - 1;
        let exchange = &mut exchanges[index];
        for call in calls {
            let waiting = open.entry(call.id.clone()).or_default();
            if waiting.0 != index {
                *waiting = (index, VecDeque::new());
            }
            waiting.1.push_back(exchange.results.len());
            exchange.results.push(None);
            exchange.message.tool_calls.push(call);
        }
    }
    exchanges
}

fn answer(call: &ToolCall, result: Option<Message>) -> Message {
    let mut result = result
        .unwrap_or_else(|| Message { is_error: true, ..Message::new(Role::Tool, UNKNOWN_OUTCOME) });
    result.tool_calls.clear();
    if is_empty(&result) {
        result.text = EMPTY_RESULT.into();
    }
    result.tool_call_id = Some(call.id.clone());
    result.tool_name.get_or_insert_with(|| call.name.clone());
    result
}

/// Renames by what came before alone, so that a growing history keeps its start, and its place in
/// a provider's prompt cache.
#[derive(Default)]
struct CallIds {
    taken: HashSet<String>,
    made_up: u64,
}

impl CallIds {
    fn make_unique(&mut self, id: &mut String) {
        while id.is_empty() || !self.taken.insert(id.clone()) {
            self.made_up += 1;
            *id = format!("call_repaired_{}", self.made_up);
        }
    }
}

fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}

fn is_empty(message: &Message) -> bool {
    is_blank(&message.text) && message.images.is_empty() && message.tool_calls.is_empty()
}
