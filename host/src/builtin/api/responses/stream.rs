//! Reads a reply of OpenAI Responses.

use std::mem;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tackroom_plugin_api::Usage;

use super::{remove_id, text_item};
use crate::builtin::api::{
    Answer, Call, Decoder, Draft, Field, Stop, Thinking, TokenDetails, UnknownFields, decode,
};
use crate::builtin::fault::Fault;

/// An output item. It serialises to the JSON that it was read from.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(in crate::builtin::api) enum Item {
    Message(OutputMessage),
    FunctionCall(FunctionCall),
    Reasoning(Reasoning),
    #[serde(untagged)]
    Unknown(Value),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::builtin::api) struct OutputMessage {
    #[serde(skip_serializing_if = "Field::is_absent")]
    content: Field<Vec<Field<Part>>>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::builtin::api) struct FunctionCall {
    #[serde(skip_serializing_if = "Field::is_absent")]
    call_id: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    name: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    arguments: Field<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::builtin::api) struct Reasoning {
    #[serde(skip_serializing_if = "Field::is_absent")]
    encrypted_content: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    content: Field<Vec<Field<Part>>>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl OutputMessage {
    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.content.get().into_iter().flatten().filter_map(Field::get)
    }

    fn has_content(&self) -> bool {
        self.parts()
            .any(|part| part.text.non_empty().is_some() || part.unknown.contains_key("refusal"))
    }
}

impl Reasoning {
    /// An item without content only refers to stored data, and the provider stores nothing.
    fn has_content(&self) -> bool {
        let first_part = self.content.get().and_then(|parts| parts.first()?.get());
        self.encrypted_content.get().is_some() || first_part.is_some()
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Part {
    #[serde(skip_serializing_if = "Field::is_absent")]
    text: Field<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: Field<EventType>,
    output_index: Field<u64>,
    summary_index: Field<u64>,
    delta: Field<String>,
    item: Field<Item>,
    response: Field<Response>,
}

#[derive(PartialEq, Deserialize)]
enum EventType {
    #[serde(rename = "response.output_text.delta", alias = "response.refusal.delta")]
    TextDelta,
    #[serde(rename = "response.reasoning_text.delta")]
    #[serde(alias = "response.reasoning_summary_text.delta")]
    ReasoningDelta,
    #[serde(rename = "response.reasoning_summary_part.added")]
    SummaryPartAdded,
    #[serde(rename = "response.function_call_arguments.delta")]
    ArgumentsDelta,
    #[serde(rename = "response.output_item.added")]
    ItemAdded,
    #[serde(rename = "response.output_item.done")]
    ItemDone,
    #[serde(rename = "response.completed")]
    Completed,
    #[serde(rename = "response.incomplete")]
    Incomplete,
    #[serde(rename = "response.failed")]
    Failed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    output: Field<Vec<Item>>,
    usage: Field<TokenCounts>,
    incomplete_details: Field<IncompleteDetails>,
    error: Value,
}

#[derive(Deserialize)]
struct IncompleteDetails {
    reason: Field<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenCounts {
    input_tokens: Field<u64>,
    input_tokens_details: Field<TokenDetails>,
    output_tokens: Field<u64>,
    output_tokens_details: Field<TokenDetails>,
}

impl TokenCounts {
    fn into_usage(self) -> Option<Usage> {
        let input = self.input_tokens_details.known().unwrap_or_default();
        let output = self.output_tokens_details.known().unwrap_or_default();
        Some(Usage {
            input_tokens: self.input_tokens.known()?,
            cached_input_tokens: input.cached_tokens.known().unwrap_or(0),
            cache_write_tokens: input.cache_write_tokens.known().unwrap_or(0),
            output_tokens: self.output_tokens.known().unwrap_or(0),
            reasoning_tokens: output.reasoning_tokens.known().unwrap_or(0),
        })
    }
}

#[derive(Default)]
pub(in crate::builtin::api) struct Stream {
    /// The items that are done. A call only holds a place here, as the answer has its fields.
    items: Vec<Item>,
    /// Whether the current message item's text has come as deltas.
    streamed: bool,
    /// How many calls at the start of the answer are done.
    calls_done: usize,
    any_item_done: bool,
}

impl Decoder for Stream {
    fn event(&mut self, event: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let event: Event = decode(event)?;
        let index = event.output_index.known();
        match (event.r#type.known(), event.item.known()) {
            (Some(EventType::TextDelta), _) => {
                let piece = draft.content("output_text.delta", event.delta);
                self.text(draft, &piece);
            }
            (Some(EventType::ReasoningDelta), _) => {
                let piece = draft.content("reasoning_text.delta", event.delta);
                draft.reasoning(&piece);
            }
            (Some(EventType::SummaryPartAdded), _) if event.summary_index.get() != Some(&0) => {
                draft.reasoning("\n\n");
            }
            (Some(EventType::ArgumentsDelta), _) => {
                let piece = draft.content("function_call_arguments.delta", event.delta);
                draft.add_arguments(index, &piece);
            }
            (Some(EventType::ItemAdded), Some(item)) => {
                // A new item is progress. Its content is counted when that arrives.
                draft.count(1);
                let is_reasoning = matches!(item, Item::Reasoning(_));
                draft.thinking = if is_reasoning { Thinking::Yes } else { Thinking::No };
                if let Item::FunctionCall(item) = item {
                    let call = to_call(index, item, draft);
                    draft.answer.calls.push(call);
                }
            }
            (Some(EventType::ItemDone), item) => {
                self.any_item_done = true;
                item.into_iter().for_each(|item| self.item(draft, index, item));
            }
            (Some(end @ (EventType::Completed | EventType::Incomplete | EventType::Failed)), _) => {
                self.end(&end, event.response.known().unwrap_or_default(), draft)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, answer: &mut Answer) {
        let mut items = mem::take(&mut self.items);
        // The API refuses an id whose reasoning is missing.
        let is_empty = |item: &Item| matches!(item, Item::Reasoning(it) if !it.has_content());
        let lacks_reasoning = items.iter().any(is_empty);
        items.retain(|item| !is_empty(item));

        // Some servers never send an item whole, or send it without the text of its deltas.
        let has_text = |item: &Item| matches!(item, Item::Message(it) if it.has_content());
        if !items.iter().any(has_text) {
            items.retain(|item| !matches!(item, Item::Message(_)));
            let first_call = items.iter().position(|item| matches!(item, Item::FunctionCall(_)));
            if !answer.text.trim().is_empty() {
                items.insert(
                    first_call.unwrap_or(items.len()),
                    Item::Unknown(text_item(&answer.text)),
                );
            }
        }
        let mut calls = answer.calls.iter_mut().map(to_item);
        let items = items.into_iter().filter_map(|item| match item {
            Item::FunctionCall(_) => calls.next(),
            item => Some(item),
        });
        answer.parts = items.map(|item| json!(item)).collect();
        answer.parts.extend(calls.map(|item| json!(item)));
        // It also refuses reasoning that no item follows.
        while answer.parts.pop_if(|item| item["type"] == "reasoning").is_some() {}
        if lacks_reasoning {
            let is_linked =
                |item: &&mut Value| item["type"] == "message" || item["type"] == "function_call";
            answer.parts.iter_mut().filter(is_linked).for_each(remove_id);
        }
    }
}

impl Stream {
    fn text(&mut self, draft: &mut Draft<'_>, piece: &str) {
        if !piece.is_empty() {
            if !mem::replace(&mut self.streamed, true) && !draft.answer.text.is_empty() {
                draft.text("\n\n");
            }
            draft.text(piece);
        }
    }

    fn item(&mut self, draft: &mut Draft<'_>, index: Option<u64>, item: Item) {
        match item {
            Item::Message(ref message) => {
                if !self.streamed {
                    message
                        .parts()
                        .filter_map(|part| part.text.get())
                        .for_each(|text| self.text(draft, text));
                }
                self.streamed = false;
                draft.count_json(&item);
                self.items.push(item);
            }
            Item::FunctionCall(item) => {
                self.items.push(Item::FunctionCall(FunctionCall::default()));
                let mut done = to_call(index, item, draft);
                let open = &mut draft.answer.calls[self.calls_done..];
                let same = |call: &Call| {
                    call.index == index && call.unknown.get("id") == done.unknown.get("id")
                };
                match open.iter().position(same).or((open.len() == 1).then_some(0)) {
                    Some(at) => {
                        if done.arguments.is_empty() {
                            done.arguments = mem::take(&mut open[at].arguments);
                        }
                        open[at] = done;
                        self.calls_done += usize::from(at == 0);
                    }
                    None => {
                        self.calls_done += usize::from(open.is_empty());
                        draft.count(done.arguments.len());
                        draft.answer.calls.push(done);
                    }
                }
            }
            Item::Reasoning(_) | Item::Unknown(Value::Object(_)) => {
                draft.count_json(&item);
                self.items.push(item);
            }
            Item::Unknown(_) => {}
        }
    }

    fn end(
        &mut self,
        end: &EventType,
        response: Response,
        draft: &mut Draft<'_>,
    ) -> Result<(), Fault> {
        draft.answer.usage = response.usage.known().and_then(TokenCounts::into_usage);
        if *end == EventType::Failed {
            return Err(Fault::streamed(&response.error));
        }
        // Some servers send their items only in this last event.
        if !self.any_item_done {
            for (index, item) in (0..).zip(response.output.known().unwrap_or_default()) {
                self.item(draft, Some(index), item);
            }
        }
        draft.done = true;
        let reason = response.incomplete_details.get().and_then(|it| it.reason.non_empty());
        draft.answer.stop = Some(match reason {
            Some("content_filter") => Stop::Filtered,
            None if *end == EventType::Completed => Stop::Finished,
            _ => Stop::OutOfTokens,
        });
        Ok(())
    }
}

fn to_call(index: Option<u64>, item: FunctionCall, draft: &mut Draft<'_>) -> Call {
    Call {
        index,
        id: item.call_id.known().unwrap_or_default(),
        name: draft.content("function_call.name", item.name),
        arguments: item.arguments.known().unwrap_or_default(),
        unknown: item.unknown,
    }
}

fn to_item(call: &mut Call) -> Item {
    Item::FunctionCall(FunctionCall {
        call_id: Field::Known(call.id.clone()),
        name: Field::Known(call.name.clone()),
        arguments: Field::Known(call.arguments.clone()),
        unknown: mem::take(&mut call.unknown),
    })
}
