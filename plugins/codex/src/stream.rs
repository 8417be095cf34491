//! Turns the notifications of one Codex turn into the host's events.

use std::collections::{BTreeMap, HashSet, VecDeque};

use tackroom_plugin_api::process::{IdleTimer, Pending};
use tackroom_plugin_api::{Event, StepStatus, ToolResult, Turn, Usage};

use crate::items;
use crate::messages::{
    Content, Delta, ErrorNotice, Item, ItemKind, Notification, Plan, PlanStep, TokenUsage,
    TurnError,
};

/// How much of a running command's output is kept for the transcript.
const MAX_PARTIAL_OUTPUT_BYTES: usize = 64 << 10;

pub struct Stream<'a> {
    turn: &'a Turn,
    idle: IdleTimer,
    /// The id of the reply message that is being streamed, and its text so far.
    draft: Option<(String, String)>,
    /// The ids of the messages that are commentary, and so not part of the reply.
    commentary: HashSet<String>,
    /// The ids of the reasoning and plan items whose text came as deltas.
    streamed: HashSet<String>,
    /// The ids of the completed items. Codex may report an item twice.
    completed: HashSet<String>,
    calls: BTreeMap<String, OpenCall>,
    compacting: Option<Pending>,
    has_seen_prompt: bool,
    /// The steering texts that Codex has accepted and not yet given to the model, oldest first.
    pub unread_steering: VecDeque<String>,
    /// Codex's count of the thread's tokens.
    pub tokens: u64,
    /// The last error that Codex said it would retry.
    pub retried_error: Option<TurnError>,
}

/// A call of a native tool that has not ended.
struct OpenCall {
    item: ItemKind,
    output: String,
    /// Pauses the idle timer while the model waits for the call.
    pending: Option<Pending>,
}

impl<'a> Stream<'a> {
    pub fn new(turn: &'a Turn, idle: IdleTimer, tokens: u64) -> Self {
        Self {
            turn,
            idle,
            draft: None,
            commentary: HashSet::new(),
            streamed: HashSet::new(),
            completed: HashSet::new(),
            calls: BTreeMap::new(),
            compacting: None,
            has_seen_prompt: false,
            unread_steering: VecDeque::new(),
            tokens,
            retried_error: None,
        }
    }

    pub fn open_call(&self, id: &str) -> Option<&ItemKind> {
        self.calls.get(id).map(|call| &call.item)
    }

    pub fn handle(&mut self, notification: Notification) {
        match notification {
            Notification::ItemStarted(item) => {
                // A provider may give a new call the id of one that has ended. That call must be
                // able to end too, or a later patch would be approved under its description.
                if items::call(&item).is_some() {
                    self.completed.remove(&item.id);
                }
                self.start(item);
            }
            Notification::ItemCompleted(item) => self.complete(item),
            Notification::MessageDelta(delta) => self.add_to_reply(delta),
            Notification::ReasoningDelta(Delta { item_id, delta }) => {
                self.streamed.insert(item_id);
                self.turn.emit(Event::Reasoning { text: delta });
            }
            Notification::ReasoningPartAdded(part) if self.streamed.contains(&part.item_id) => {
                self.turn.emit(Event::Reasoning { text: "\n\n".to_owned() });
            }
            Notification::PlanDelta(Delta { item_id, delta }) => {
                self.streamed.insert(item_id);
                self.turn.emit(Event::Plan { text: delta });
            }
            Notification::PlanUpdated(Plan { explanation, plan }) => {
                if let Some(text) = explanation {
                    self.turn.emit(Event::Plan { text: text + "\n" });
                }
                let step = |PlanStep { step, status }| (StepStatus::from_name(&status), step);
                self.turn.emit(Event::checklist(plan.into_iter().map(step)));
            }
            Notification::CommandOutput(Delta { item_id, delta }) => {
                if let Some(call) = self.calls.get_mut(&item_id)
                    && call.output.len() < MAX_PARTIAL_OUTPUT_BYTES
                {
                    call.output += &delta;
                }
            }
            Notification::TokenUsage(usage) => self.count(usage),
            Notification::Error(ErrorNotice { error, will_retry: true }) => {
                self.withdraw_draft();
                self.turn.emit(Event::Progress { text: error.message.clone() });
                self.retried_error = Some(error);
            }
            _ => {}
        }
    }

    /// Ends the calls that Codex left open, and returns whether there were any.
    pub fn end_open_calls(&mut self) -> bool {
        let had_calls = !self.calls.is_empty();
        for (id, OpenCall { output, .. }) in std::mem::take(&mut self.calls) {
            let result = ToolResult::error(format!("{output}\n[stopped at the end of the turn]"));
            self.turn.emit(Event::ToolEnd { id, result });
        }
        had_calls
    }

    fn start(&mut self, item: Item) {
        match &item.kind {
            ItemKind::ContextCompaction => self.compacting = Some(self.idle.pending()),
            ItemKind::AgentMessage { .. } | ItemKind::Reasoning { .. } => {
                if is_commentary(&item.kind) {
                    self.commentary.insert(item.id);
                }
                // The model is answering again, so a command that still runs is in the background.
                self.calls.values_mut().for_each(|call| call.pending = None);
                self.retried_error = None;
            }
            _ if self.calls.contains_key(&item.id) => {}
            _ => {
                let Some(call) = items::call(&item) else { return };
                self.turn.emit(Event::ToolStart(call));
                let (output, pending) = (String::new(), Some(self.idle.pending()));
                self.calls.insert(item.id, OpenCall { item: item.kind, output, pending });
            }
        }
    }

    fn complete(&mut self, item: Item) {
        if !self.completed.insert(item.id.clone()) {
            return;
        }
        let is_commentary = is_commentary(&item.kind) || self.commentary.contains(&item.id);
        let was_streamed = self.streamed.contains(&item.id);
        match item.kind {
            ItemKind::UserMessage { content } => self.report_steering(&content),
            ItemKind::AgentMessage { text, .. } if is_commentary => {
                self.withdraw_draft();
                self.turn.emit(Event::Progress { text });
            }
            ItemKind::AgentMessage { text, .. } => {
                let sent = self.draft.as_ref().filter(|(id, _)| *id == item.id);
                let rest = sent.and_then(|(_, sent)| text.strip_prefix(sent.as_str()));
                if rest.is_none() {
                    self.withdraw_draft();
                }
                self.turn.emit_text(rest.unwrap_or(&text));
                self.turn.emit(Event::MessageEnd);
                self.draft = None;
            }
            ItemKind::Reasoning { summary, content } if !was_streamed => {
                self.turn.emit(Event::Reasoning { text: [summary, content].concat().join("\n\n") });
            }
            ItemKind::Plan { text } if !was_streamed => self.turn.emit(Event::Plan { text }),
            ItemKind::ContextCompaction => {
                self.compacting = None;
                self.turn.emit(Event::Compaction { summary: None, through: 0 });
            }
            _ => {
                let (id, result) = (item.id.clone(), items::result(&item.kind));
                self.start(item);
                if self.calls.remove(&id).is_some() {
                    self.turn.emit(Event::ToolEnd { id, result });
                }
            }
        }
    }

    /// Codex reports a user's message when it adds the message to the model's input. The first one
    /// of a turn is the prompt.
    fn report_steering(&mut self, content: &[Content]) {
        let is_prompt = !std::mem::replace(&mut self.has_seen_prompt, true);
        let text: String = content.iter().filter_map(|part| part.text.as_deref()).collect();
        if !is_prompt && self.unread_steering.front() == Some(&text) {
            self.unread_steering.pop_front();
            // Recent versions drop an unfinished reply to take the steering at once.
            self.withdraw_draft();
            self.turn.emit(Event::SteeringConsumed);
        }
    }

    fn add_to_reply(&mut self, Delta { item_id, delta }: Delta) {
        if self.completed.contains(&item_id) || self.commentary.contains(&item_id) {
            return;
        }
        // If the earlier message never completed, Codex has given it up and started again.
        if self.draft.as_ref().is_some_and(|(id, _)| *id != item_id) {
            self.withdraw_draft();
        }
        self.draft.get_or_insert((item_id, String::new())).1.push_str(&delta);
        self.turn.emit_text(&delta);
    }

    fn withdraw_draft(&mut self) {
        if self.draft.take().is_some() {
            self.turn.emit(Event::Supersede);
        }
    }

    /// Codex repeats usage reports. A report is new only if the thread's total has changed.
    fn count(&mut self, TokenUsage { total, last }: TokenUsage) {
        let total = total.input_tokens.saturating_add(total.output_tokens);
        if std::mem::replace(&mut self.tokens, total) != total {
            self.turn.emit(Event::Usage(Usage {
                input_tokens: last.input_tokens,
                cached_input_tokens: last.cached_input_tokens,
                cache_write_tokens: last.cache_write_input_tokens,
                output_tokens: last.output_tokens,
                reasoning_tokens: last.reasoning_output_tokens,
            }));
        }
    }
}

fn is_commentary(item: &ItemKind) -> bool {
    matches!(item, ItemKind::AgentMessage { phase: Some(phase), .. } if phase == "commentary")
}
