//! OpenAI Responses. The provider stores nothing, so reasoning is sent back encrypted.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tackroom_plugin_api::{Media, Message, Role, ThinkingLevel, Usage};

use super::{
    Answer, CachedTokens, Call, Decoder, Draft, Field, Request, Stop, UnknownFields,
    call_for_replay, decode, stored_state,
};
use crate::builtin::fault::Fault;

const STATE_KEY: &str = "responses";
/// The lowest output limit that the API accepts.
const MIN_OUTPUT_TOKENS: u64 = 16;

pub(super) fn encode(request: &Request<'_>) -> Value {
    let mut input = Vec::new();
    for message in &request.messages {
        match message.role {
            Role::User => {
                input.push(json!({"type": "message", "role": "user", "content": parts(message)}));
            }
            Role::Assistant => assistant(message, &mut input),
            Role::Tool => input.push(json!({
                "type": "function_call_output",
                "call_id": message.tool_call_id,
                "output": if message.images.is_empty() { json!(message.text) } else { parts(message) },
            })),
        }
    }
    // A strict schema would make every optional argument required.
    let tools = request.tools.iter().map(|tool| {
        json!({
            "type": "function", "name": tool.name, "description": tool.description,
            "parameters": tool.input_schema, "strict": false,
        })
    });
    let mut body = json!({
        "model": request.attempt.model,
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "instructions": request.system,
        "max_output_tokens": request.max_tokens().map(|limit| limit.max(MIN_OUTPUT_TOKENS)),
        "reasoning": request.thinking.map(|level| match level {
            ThinkingLevel::Off => json!({"effort": request.effort()}),
            _ => json!({"effort": request.effort(), "summary": "auto"}),
        }),
        "temperature": request.sampling.temperature,
        "top_p": request.sampling.top_p,
        "prompt_cache_key": request.cache_key(),
    });
    body["tools"] = tools.collect();
    body["input"] = input.into();
    body
}

fn parts(message: &Message) -> Value {
    let image = |url| json!({"type": "input_image", "image_url": url, "detail": "auto"});
    let text = Some(&message.text).filter(|text| !text.is_empty());
    let text = text.map(|text| json!({"type": "input_text", "text": text}));
    text.into_iter().chain(message.images.iter().map(Media::to_data_url).map(image)).collect()
}

/// The API links a reasoning item to the items after it by their ids. Those ids are therefore sent
/// back if there is a reasoning item, and never otherwise.
fn assistant(message: &Message, input: &mut Vec<Value>) {
    let state: State = stored_state(message, STATE_KEY);
    let with_id = |mut item: Value, id: Option<&str>| {
        if let Some(id) = id.filter(|_| !state.reasoning.is_empty()) {
            item["id"] = id.into();
        }
        item
    };
    input.extend(state.reasoning.iter().map(|item| json!(item)));
    if !message.text.trim().is_empty() {
        let mut item = json!({
            "type": "message", "role": "assistant", "status": "completed",
            "content": [{"type": "output_text", "text": message.text, "annotations": []}],
        });
        if let Some(phase) = state.phase.get() {
            item["phase"] = json!(phase);
        }
        input.push(with_id(item, state.message.get().map(String::as_str)));
    }
    input.extend(message.tool_calls.iter().enumerate().map(|(position, call)| {
        let (name, args) = call_for_replay(call);
        let item = json!({
            "type": "function_call", "call_id": call.id, "name": name, "arguments": args.to_string(),
        });
        with_id(item, state.calls.get(position).and_then(Value::as_str))
    }));
}

/// What goes back to the model with an assistant message.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    reasoning: Vec<Item>,
    /// The id of the reply's first message item.
    message: Field<String>,
    /// The phase of the reply's last message item.
    phase: Field<String>,
    /// The item id of each call, or null.
    calls: Vec<Value>,
}

/// An output item. It serialises to the JSON that it was read from.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Item {
    Message(OutputMessage),
    FunctionCall(FunctionCall),
    Reasoning(Reasoning),
    #[serde(untagged)]
    Unknown(Value),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct OutputMessage {
    #[serde(skip_serializing_if = "Field::is_absent")]
    id: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    phase: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    content: Field<Vec<Field<Part>>>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FunctionCall {
    #[serde(skip_serializing_if = "Field::is_absent")]
    id: Field<String>,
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
pub(super) struct Reasoning {
    #[serde(skip_serializing_if = "Field::is_absent")]
    encrypted_content: Field<String>,
    #[serde(skip_serializing_if = "Field::is_absent")]
    content: Field<Vec<Field<Part>>>,
    #[serde(flatten)]
    unknown: UnknownFields,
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
    input_tokens_details: Field<CachedTokens>,
    output_tokens: Field<u64>,
}

impl TokenCounts {
    fn into_usage(self) -> Option<Usage> {
        Some(Usage {
            input_tokens: self.input_tokens.known()?,
            cached_input_tokens: self.input_tokens_details.get().map_or(0, |it| it.cached_tokens),
            output_tokens: self.output_tokens.known().unwrap_or(0),
            ..Usage::default()
        })
    }
}

#[derive(Default)]
pub(super) struct Stream {
    state: State,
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
        let state = &mut self.state;
        state.calls = answer.calls.iter().map(|call| call.state.clone()).collect();
        let is_needed = !state.reasoning.is_empty() || state.phase.get().is_some();
        answer.state = is_needed.then(|| json!({STATE_KEY: state}));
    }
}

impl Stream {
    fn text(&mut self, draft: &mut Draft<'_>, piece: &str) {
        if !piece.is_empty() {
            if !std::mem::replace(&mut self.streamed, true) && !draft.answer.text.is_empty() {
                draft.text("\n\n");
            }
            draft.text(piece);
        }
    }

    fn item(&mut self, draft: &mut Draft<'_>, index: Option<u64>, item: Item) {
        match item {
            Item::Message(message) => {
                if !self.streamed {
                    let texts = message.content.items().filter_map(|part| part.text.known());
                    texts.for_each(|text| self.text(draft, &text));
                }
                self.streamed = false;
                self.state.phase = message.phase;
                if self.state.message.get().is_none() {
                    self.state.message = message.id;
                }
            }
            Item::FunctionCall(item) => {
                let mut done = to_call(index, item, draft);
                let open = &mut draft.answer.calls[self.calls_done..];
                let same = |call: &Call| call.index == index && call.state == done.state;
                match open.iter().position(same).or((open.len() == 1).then_some(0)) {
                    Some(at) => {
                        if done.arguments.is_empty() {
                            done.arguments = std::mem::take(&mut open[at].arguments);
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
            Item::Reasoning(ref reasoning) if reasoning.has_content() => {
                draft.count_json(&item);
                self.state.reasoning.push(item);
            }
            Item::Reasoning(_) | Item::Unknown(_) => {}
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
        state: json!(item.id),
    }
}
