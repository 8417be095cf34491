//! Claude Code's output as the host's events.

use std::collections::HashMap;
use std::mem;

use serde_json::Value;
use tackroom_plugin_api::process::{IdleTimer, Pending};
use tackroom_plugin_api::{Event, Failure, Media, Outcome, ToolCall, ToolResult, Turn, Usage};

use crate::{fault, native};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The same text comes as deltas, as a whole message and in the result. The first to come counts.
pub struct Stream<'a> {
    turn: &'a Turn,
    native_tools: Vec<&'static str>,
    idle: IdleTimer,
    reply: Reply,
    /// The text of earlier replies that ran out of tokens, which the current one continues.
    carried: String,
    has_text: bool,
    /// The usage that has been reported since the last result.
    counted: Usage,
    /// Claude Code's name for the last error of the API.
    error: Option<String>,
    /// The native calls that run, by their id.
    calls: HashMap<String, (String, Pending)>,
    compacting: Option<Pending>,
    pub has_compacted: bool,
}

/// The model's current reply.
#[derive(Default)]
struct Reply {
    text: String,
    has_reasoning_deltas: bool,
    has_text_deltas: bool,
    usage: Usage,
    stop_reason: Option<String>,
}

impl<'a> Stream<'a> {
    pub fn new(turn: &'a Turn, native_tools: Vec<&'static str>, idle: IdleTimer) -> Self {
        Self {
            turn,
            native_tools,
            idle,
            reply: Reply::default(),
            carried: String::new(),
            has_text: false,
            counted: Usage::default(),
            error: None,
            calls: HashMap::new(),
            compacting: None,
            has_compacted: false,
        }
    }

    pub fn take(&mut self, message: &Value) -> Result<(), Failure> {
        let blocks = list(&message["message"]["content"]);
        match text(&message["type"]) {
            "stream_event" => self.event(&message["event"]),
            // Claude Code words its own errors as replies of the model.
            "assistant"
                if message["message"]["model"] == "<synthetic>" || message["error"].is_string() =>
            {
                self.error = message["error"].as_str().map(str::to_owned);
            }
            "assistant" => blocks.iter().for_each(|block| self.block(block)),
            "user" => blocks.iter().for_each(|block| self.tool_result(block)),
            "system" => return self.system(message),
            _ => {}
        }
        Ok(())
    }

    /// Ends one of Claude Code's turns.
    pub fn finish(&mut self, result: &Value) -> Result<Outcome, Failure> {
        self.count_usage(result);
        let outcome = fault::outcome(result, self.error.take().as_deref())?;
        if !mem::take(&mut self.has_text) && result["is_error"] != true {
            self.turn.emit_text(text(&result["result"]));
        }
        (self.reply, self.carried) = Default::default();
        self.turn.emit(Event::MessageEnd);
        Ok(outcome)
    }

    /// Reports what no stream has shown, such as the cost of a compaction.
    pub fn count_usage(&mut self, result: &Value) {
        let models = result["model_usage_since_last_result"].as_object();
        let sum = |name: &str| {
            let counts = models.into_iter().flatten().filter_map(|(_, it)| it[name].as_u64());
            counts.fold(0, u64::saturating_add)
        };
        let total = match models {
            Some(_) => usage(
                ["inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"]
                    .map(sum),
            ),
            None => api_usage(&result["usage"]),
        };
        let counted = mem::take(&mut self.counted);
        let rest = combine(total, counted, u64::saturating_sub);
        if rest != Usage::default() {
            self.turn.emit(Event::Usage(rest));
        }
    }

    fn event(&mut self, event: &Value) {
        let delta = &event["delta"];
        match (text(&event["type"]), text(&delta["type"])) {
            ("message_start", _) => {
                self.end_reply();
                self.reply.usage = api_usage(&event["message"]["usage"]);
            }
            ("content_block_delta", "text_delta") => {
                self.reply.has_text_deltas = true;
                self.say(text(&delta["text"]));
            }
            ("content_block_delta", "thinking_delta") => {
                self.reply.has_reasoning_deltas = true;
                self.turn.emit(Event::Reasoning { text: text(&delta["thinking"]).to_owned() });
            }
            ("message_delta", _) if delta["stop_reason"].is_string() => {
                self.reply.stop_reason = Some(text(&delta["stop_reason"]).to_owned());
                let usage = combine(self.reply.usage, api_usage(&event["usage"]), u64::max);
                if usage != Usage::default() {
                    self.counted = combine(self.counted, usage, u64::saturating_add);
                    self.turn.emit(Event::Usage(usage));
                }
            }
            _ => {}
        }
    }

    /// Ends the current reply, because another follows.
    fn end_reply(&mut self) {
        let Reply { text, stop_reason, has_text_deltas, .. } = mem::take(&mut self.reply);
        match stop_reason.as_deref() {
            Some("max_tokens") => self.carried += &text,
            // It broke off, and the next one is a retry.
            None if has_text_deltas => {
                self.turn.emit(Event::Supersede);
                self.turn.emit_text(&self.carried);
            }
            None if text.is_empty() => {}
            _ => {
                self.carried.clear();
                self.turn.emit(Event::MessageEnd);
            }
        }
    }

    fn say(&mut self, text: &str) {
        self.has_text |= !text.is_empty();
        self.reply.text += text;
        self.turn.emit_text(text);
    }

    fn block(&mut self, block: &Value) {
        let (name, input) = (text(&block["name"]), &block["input"]);
        match text(&block["type"]) {
            "text" if !self.reply.has_text_deltas => self.say(text(&block["text"])),
            "thinking" if !self.reply.has_reasoning_deltas => {
                self.turn.emit(Event::Reasoning { text: text(&block["thinking"]).to_owned() });
            }
            // The host records its own tools, and Claude Code refuses a tool that is off.
            "tool_use" if !self.native_tools.contains(&name) => {}
            "tool_use" if native::PLANNING.contains(&name) => {
                self.turn.emit(Event::Plan { text: plan(input) });
            }
            "tool_use" => {
                let (id, name) = (text(&block["id"]).to_owned(), name.to_owned());
                self.calls.insert(id.clone(), (name.clone(), self.idle.pending()));
                self.turn.emit(Event::ToolStart(ToolCall { id, name, args: input.clone() }));
            }
            _ => {}
        }
    }

    fn tool_result(&mut self, block: &Value) {
        let Some((id, (name, _))) = self.calls.remove_entry(text(&block["tool_use_id"])) else {
            return;
        };
        let parts = list(&block["content"]);
        let texts = [&block["content"]].into_iter().chain(parts.iter().map(|part| &part["text"]));
        let image = |part: &Value| {
            let source = &part["source"];
            Media::from_base64(source["media_type"].as_str()?, source["data"].as_str()?)
        };
        let mut result = ToolResult {
            text: texts.filter_map(Value::as_str).collect::<Vec<_>>().join("\n"),
            is_error: block["is_error"] == true,
            media: parts.iter().filter_map(image).collect(),
            ..ToolResult::default()
        };
        if result.text.is_empty() && !result.media.is_empty() {
            result.text = format!("`{name}` gave a file.");
        }
        self.turn.emit(Event::ToolEnd { id, result });
    }

    fn system(&mut self, message: &Value) -> Result<(), Failure> {
        let progress = |text: String| self.turn.emit(Event::Progress { text });
        match text(&message["subtype"]) {
            "status" if message["status"] == "compacting" => {
                let earlier = self.compacting.replace(self.idle.pending());
                if earlier.is_none() {
                    progress("Claude Code is compacting the session.".to_owned());
                }
            }
            "status" => self.compacting = None,
            "compact_boundary" => {
                (self.compacting, self.has_compacted) = (None, true);
                self.turn.emit(Event::Compaction { summary: None, through: 0 });
            }
            "api_retry" => {
                progress(fault::retry(message)?);
                self.end_reply();
            }
            _ => {}
        }
        Ok(())
    }
}

/// A new step, a step's new state or a whole list of steps, as lines of a checklist.
fn plan(input: &Value) -> String {
    let line = |step: &Value| {
        let mark = match text(&step["status"]) {
            "completed" => 'x',
            "in_progress" => '>',
            "deleted" => '-',
            _ => ' ',
        };
        match step["subject"].as_str().or(step["content"].as_str()) {
            Some(subject) => format!("- [{mark}] {subject}\n"),
            None => format!("- [{mark}] step {}\n", text(&step["taskId"])),
        }
    };
    input["todos"].as_array().map_or_else(|| line(input), |steps| steps.iter().map(line).collect())
}

fn api_usage(reported: &Value) -> Usage {
    let names =
        ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];
    usage(names.map(|name| reported[name].as_u64().unwrap_or_default()))
}

fn usage([fresh, written, cached, output]: [u64; 4]) -> Usage {
    let input_tokens = fresh.saturating_add(written).saturating_add(cached);
    Usage { input_tokens, cached_input_tokens: cached, output_tokens: output }
}

fn combine(a: Usage, b: Usage, by: fn(u64, u64) -> u64) -> Usage {
    Usage {
        input_tokens: by(a.input_tokens, b.input_tokens),
        cached_input_tokens: by(a.cached_input_tokens, b.cached_input_tokens),
        output_tokens: by(a.output_tokens, b.output_tokens),
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::sync::{Arc, mpsc};
    use std::time::Duration;

    use serde_json::json;
    use tackroom_plugin_api::bridge::{self, Service, TurnHost};
    use tackroom_plugin_api::{CancellationToken, tokio};

    use super::*;

    struct Events(mpsc::Sender<Event>);

    impl TurnHost for Events {
        fn emit(&self, event: Event) {
            let _ = self.0.send(event);
        }

        fn emit_text(&self, _: &str) {}

        fn request(
            &self,
            _: Service,
            _: &str,
        ) -> Pin<Box<dyn Future<Output = bridge::Reply> + Send>> {
            Box::pin(std::future::pending())
        }
    }

    #[tokio::test]
    async fn token_counts_of_several_models_never_overflow() {
        let (sender, events) = mpsc::channel();
        let turn = Turn::new(Arc::new(Events(sender)), CancellationToken::new());
        let models = json!({ "a": { "inputTokens": u64::MAX }, "b": { "inputTokens": 1 } });
        Stream::new(&turn, Vec::new(), IdleTimer::new(Duration::from_secs(1)))
            .count_usage(&json!({ "model_usage_since_last_result": models }));
        assert_eq!(events.try_recv(), Ok(Event::Usage(usage([u64::MAX, 0, 0, 0]))));
    }
}
