//! One turn's notifications, as the host's events.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize as _;
use serde_json::Value;
use tackroom_plugin_api::process::{IdleTimer, Pending};
use tackroom_plugin_api::{Event, ToolCall, ToolResult, Turn, Usage};

use crate::items::{self, list, text};

/// How much of a running command's output is kept for the transcript, in bytes.
const MAX_PARTIAL_OUTPUT: usize = 64 << 10;

pub struct Stream<'a> {
    turn: &'a Turn,
    idle: IdleTimer,
    /// The reply message that is being streamed: its id, and its text so far.
    draft: Option<(String, String)>,
    /// The messages that were announced as commentary.
    commentary: HashSet<String>,
    /// The reasoning and plans that came in pieces.
    streamed: HashSet<String>,
    /// The items that have ended, since Codex may report one twice.
    completed: HashSet<String>,
    calls: BTreeMap<String, OpenCall>,
    compacting: Option<Pending>,
    /// Codex's count of the thread's tokens.
    pub tokens: u64,
    /// The last error that Codex said it would retry.
    pub retried: Value,
}

struct OpenCall {
    call: ToolCall,
    output: String,
    awaited: Option<Pending>,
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
            tokens,
            retried: Value::Null,
        }
    }

    pub fn open_call(&self, id: &str) -> Option<&ToolCall> {
        self.calls.get(id).map(|open| &open.call)
    }

    pub fn take(&mut self, method: &str, params: &Value) {
        let (id, delta) = (text(&params["itemId"]), text(&params["delta"]));
        match method {
            "item/started" => self.start(&params["item"]),
            "item/completed" => self.complete(&params["item"]),
            "item/agentMessage/delta" if !self.commentary.contains(id) => self.reply(id, delta),
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => {
                self.streamed.insert(id.to_owned());
                self.turn.emit(Event::Reasoning { text: delta.to_owned() });
            }
            "item/reasoning/summaryPartAdded" if self.streamed.contains(id) => {
                self.turn.emit(Event::Reasoning { text: "\n\n".to_owned() });
            }
            "item/plan/delta" => {
                self.streamed.insert(id.to_owned());
                self.turn.emit(Event::Plan { text: delta.to_owned() });
            }
            "turn/plan/updated" => self.turn.emit(Event::Plan { text: checklist(params) }),
            "item/commandExecution/outputDelta" => {
                let open = self.calls.get_mut(id).filter(|it| it.output.len() < MAX_PARTIAL_OUTPUT);
                open.into_iter().for_each(|open| open.output.push_str(delta));
            }
            "thread/tokenUsage/updated" => self.usage(&params["tokenUsage"]),
            "error" if params["willRetry"] == true => {
                self.withdraw();
                self.retried = params["error"].clone();
                self.turn.emit(Event::Progress { text: text(&self.retried["message"]).to_owned() });
            }
            _ => {}
        }
    }

    /// Ends the calls that Codex left open, and says whether there were any.
    pub fn finish(&mut self) -> bool {
        let open = std::mem::take(&mut self.calls);
        let any = !open.is_empty();
        for (id, OpenCall { output, .. }) in open {
            let result = ToolResult::error(format!("{output}\n[stopped at the end of the turn]"));
            self.turn.emit(Event::ToolEnd { id, result });
        }
        any
    }

    fn start(&mut self, item: &Value) {
        let id = text(&item["id"]);
        match text(&item["type"]) {
            "contextCompaction" => self.compacting = Some(self.idle.pending()),
            "agentMessage" | "reasoning" => {
                if item["phase"] == "commentary" {
                    self.commentary.insert(id.to_owned());
                }
                // The model has the word again, so a command that still runs is in the background.
                self.calls.values_mut().for_each(|open| open.awaited = None);
                self.retried = Value::Null;
            }
            _ if self.calls.contains_key(id) => {}
            _ => {
                let Some(call) = items::call(item) else { return };
                self.turn.emit(Event::ToolStart(call.clone()));
                let awaited = Some(self.idle.pending());
                self.calls.insert(id.to_owned(), OpenCall { call, output: String::new(), awaited });
            }
        }
    }

    fn complete(&mut self, item: &Value) {
        let (id, whole) = (text(&item["id"]), text(&item["text"]));
        if !self.completed.insert(id.to_owned()) {
            return;
        }
        match text(&item["type"]) {
            "agentMessage" if item["phase"] == "commentary" || self.commentary.contains(id) => {
                self.withdraw();
                self.turn.emit(Event::Progress { text: whole.to_owned() });
            }
            "agentMessage" => {
                let sent = self.draft.as_ref().filter(|(open, _)| open == id);
                let rest = sent.and_then(|(_, sent)| whole.strip_prefix(sent.as_str()));
                if rest.is_none() {
                    self.withdraw();
                }
                self.turn.emit_text(rest.unwrap_or(whole));
                self.turn.emit(Event::MessageEnd);
                self.draft = None;
            }
            "reasoning" if !self.streamed.contains(id) => {
                let parts = list(&item["summary"]).iter().chain(list(&item["content"]));
                let text = parts.map(text).collect::<Vec<_>>().join("\n\n");
                self.turn.emit(Event::Reasoning { text });
            }
            "plan" if !self.streamed.contains(id) => {
                self.turn.emit(Event::Plan { text: whole.to_owned() });
            }
            "contextCompaction" => {
                self.compacting = None;
                self.turn.emit(Event::Compaction { summary: None, through: 0 });
            }
            _ => {
                self.start(item);
                if self.calls.remove(id).is_some() {
                    self.turn
                        .emit(Event::ToolEnd { id: id.to_owned(), result: items::result(item) });
                }
            }
        }
    }

    fn reply(&mut self, id: &str, delta: &str) {
        if self.completed.contains(id) {
            return;
        }
        // A message that never completed is one that Codex gave up and has begun again.
        if self.draft.as_ref().is_some_and(|(open, _)| open != id) {
            self.withdraw();
        }
        self.draft.get_or_insert_with(|| (id.to_owned(), String::new())).1.push_str(delta);
        self.turn.emit_text(delta);
    }

    fn withdraw(&mut self) {
        if self.draft.take().is_some() {
            self.turn.emit(Event::Supersede);
        }
    }

    /// A report is of a new request only if the thread's total has moved.
    fn usage(&mut self, report: &Value) {
        let read = |part: &str| Usage::deserialize(&report[part]).unwrap_or_default();
        let total = read("total").input_tokens.saturating_add(read("total").output_tokens);
        if std::mem::replace(&mut self.tokens, total) != total {
            self.turn.emit(Event::Usage(read("last")));
        }
    }
}

fn checklist(params: &Value) -> String {
    let step = |step: &Value| {
        let mark = if step["status"] == "completed" { 'x' } else { ' ' };
        format!("- [{mark}] {}\n", text(&step["step"]))
    };
    let explanation = params["explanation"].as_str().map(|text| format!("{text}\n"));
    explanation.into_iter().chain(list(&params["plan"]).iter().map(step)).collect()
}
