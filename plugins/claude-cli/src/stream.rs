//! Turns Claude Code's output into the host's events.

use std::collections::HashMap;
use std::mem;

use serde::Deserialize as _;
use tackroom_plugin_api::agent::McpServer;
use tackroom_plugin_api::process::{IdleTimer, Pending};
use tackroom_plugin_api::{Event, Failure, Media, Outcome, ToolCall, ToolResult, Turn, Usage};

use crate::draft::Draft;
use crate::messages::{
    ApiUsage, Block, BlockDelta, Count, FileSource, Message, MessageDelta, ModelUsage, PlanStep,
    StreamEvent, System, TurnResult,
};
use crate::tasks::Tasks;
use crate::{error, native_tools};

/// Claude Code sends the same text as deltas, as a whole message and in the result. Only the form
/// that comes first is reported.
pub struct Stream<'a> {
    turn: &'a Turn,
    native_tools: Vec<&'static str>,
    idle: IdleTimer,
    reply: Reply,
    draft: Draft<'a>,
    has_text: bool,
    /// The usage that has been reported since the last result.
    counted: Usage,
    /// Claude Code's name for the last error of the API.
    error: Option<String>,
    /// The tool's name for each running native call, by the call's id.
    calls: HashMap<String, (String, Pending)>,
    /// The arguments of each running call of a planning tool, by the call's id.
    planning: HashMap<String, PlanStep>,
    pub tasks: Tasks,
    compacting: Option<Pending>,
    pub has_compacted: bool,
}

/// The model's current reply.
#[derive(Default)]
struct Reply {
    has_text: bool,
    has_call: bool,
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
            draft: Draft::new(turn),
            has_text: false,
            counted: Usage::default(),
            error: None,
            calls: HashMap::new(),
            planning: HashMap::new(),
            tasks: Tasks::default(),
            compacting: None,
            has_compacted: false,
        }
    }

    pub fn handle(&mut self, message: Message) -> Result<(), Failure> {
        if let Message::Assistant { supersedes, .. } = &message {
            self.draft.withdraw(supersedes);
        }
        match message {
            Message::StreamEvent { event } => self.event(event),
            // Claude Code sends its own errors in the form of the model's replies.
            Message::Assistant { message, error, .. }
                if error.is_some() || message.model.as_deref() == Some("<synthetic>") =>
            {
                self.error = error;
            }
            Message::Assistant { message, uuid, .. } => {
                for block in message.content {
                    self.assistant_block(block, uuid.as_ref());
                }
            }
            Message::User { message } => {
                message.content.into_iter().for_each(|block| self.user_block(block));
            }
            Message::System(system) => self.system(system)?,
            _ => {}
        }
        Ok(())
    }

    /// Ends one of Claude Code's turns.
    pub fn finish(&mut self, result: &TurnResult) -> Result<Outcome, Failure> {
        self.report_remaining_usage(result);
        let outcome = error::outcome(result, self.error.take().as_deref())?;
        if !mem::take(&mut self.has_text) && !result.is_error {
            self.turn.emit_text(result.result.as_deref().unwrap_or_default());
        }
        self.reply = Reply::default();
        self.draft.end();
        Ok(outcome)
    }

    /// Reports the usage that no stream event has shown, such as the cost of a compaction.
    pub fn report_remaining_usage(&mut self, result: &TurnResult) {
        let total = match &result.model_usage_since_last_result {
            Some(models) => models.values().map(model_usage).fold(Usage::default(), add),
            None => api_usage(result.usage),
        };
        let rest = total.combine(mem::take(&mut self.counted), u64::saturating_sub);
        if rest != Usage::default() {
            self.turn.emit(Event::Usage(rest));
        }
    }

    fn event(&mut self, event: StreamEvent) {
        match event {
            StreamEvent::MessageStart { message } => {
                self.end_reply();
                self.reply.usage = api_usage(message.usage);
            }
            StreamEvent::ContentBlockDelta { delta: BlockDelta::TextDelta { text } } => {
                self.reply.has_text_deltas = true;
                self.add_to_reply(&text);
            }
            StreamEvent::ContentBlockDelta { delta: BlockDelta::ThinkingDelta { thinking } } => {
                self.reply.has_reasoning_deltas = true;
                self.turn.emit(Event::Reasoning { text: thinking });
            }
            StreamEvent::MessageDelta { delta: MessageDelta { stop_reason: Some(why) }, usage } => {
                // The provider stopped the reply in the middle, so its start is no answer.
                if why == "refusal" {
                    self.draft.withdraw_reply();
                }
                self.reply.stop_reason = Some(why);
                let usage = self.reply.usage.combine(api_usage(usage), u64::max);
                if usage != Usage::default() {
                    self.counted = add(self.counted, usage);
                    self.turn.emit(Event::Usage(usage));
                }
            }
            _ => {}
        }
    }

    /// Ends the current reply, because another follows.
    fn end_reply(&mut self) {
        let Reply { stop_reason, has_text, has_call, has_text_deltas, .. } =
            mem::take(&mut self.reply);
        match stop_reason.as_deref() {
            Some("max_tokens") => self.draft.carry(),
            // The reply broke off or lacks the call that it announced, and the next one is a retry.
            None if has_text_deltas => self.draft.withdraw_reply(),
            Some("tool_use") if !has_call => self.draft.withdraw_reply(),
            Some("refusal") => {}
            None if !has_text => {}
            _ => self.draft.end(),
        }
    }

    fn add_to_reply(&mut self, text: &str) {
        self.has_text |= !text.is_empty();
        self.reply.has_text |= !text.is_empty();
        self.draft.push(text);
    }

    fn assistant_block(&mut self, block: Block, id: Option<&String>) {
        self.reply.has_call |= matches!(block, Block::ToolUse { .. });
        match block {
            Block::Text { text } => {
                if !self.reply.has_text_deltas {
                    self.add_to_reply(&text);
                }
                self.draft.complete_block(id);
            }
            Block::Thinking { thinking } if !self.reply.has_reasoning_deltas => {
                self.turn.emit(Event::Reasoning { text: thinking });
            }
            // The host records its own tools.
            Block::ToolUse { name, .. } if name.starts_with(McpServer::TOOL_PREFIX) => {
                self.draft.precede_call();
            }
            // Claude Code refuses a tool that is off.
            Block::ToolUse { name, .. } if !self.native_tools.contains(&name.as_str()) => {}
            Block::ToolUse { id, name, input }
                if native_tools::PLANNING.contains(&name.as_str()) =>
            {
                self.planning.extend(PlanStep::deserialize(input).map(|call| (id, call)));
            }
            Block::ToolUse { id, name, input } => {
                self.draft.precede_call();
                self.calls.insert(id.clone(), (name.clone(), self.idle.pending()));
                self.turn.emit(Event::ToolStart(ToolCall { id, name, args: input }));
            }
            _ => {}
        }
    }

    fn user_block(&mut self, block: Block) {
        let Block::ToolResult { tool_use_id: id, content, is_error } = block else { return };
        if !self.calls.contains_key(&id) && !self.planning.contains_key(&id) {
            return;
        }
        let (mut texts, mut media) = (Vec::new(), Vec::new());
        for part in content {
            match part {
                Block::Text { text } => texts.push(text),
                Block::File { source: FileSource { media_type: Some(mime), data: Some(data) } } => {
                    media.extend(Media::from_base64(mime, &data));
                }
                _ => {}
            }
        }
        let mut text = texts.join("\n");
        if let Some(call) = self.planning.remove(&id).filter(|_| is_error != Some(true))
            && let Some(checklist) = self.tasks.apply(call, &text)
        {
            self.turn.emit(checklist);
        }
        let Some((name, _)) = self.calls.remove(&id) else { return };
        if text.is_empty() && !media.is_empty() {
            text = format!("`{name}` gave a file.");
        }
        let result =
            ToolResult { is_error: is_error == Some(true), media, ..ToolResult::text(text) };
        self.turn.emit(Event::ToolEnd { id, result });
    }

    fn system(&mut self, message: System) -> Result<(), Failure> {
        let progress = |text: String| self.turn.emit(Event::Progress { text });
        match message {
            System::Status { status: Some(status) } if status == "compacting" => {
                let earlier = self.compacting.replace(self.idle.pending());
                if earlier.is_none() {
                    progress("Claude Code is compacting the session.".to_owned());
                }
            }
            System::Status { .. } => self.compacting = None,
            System::CompactBoundary => {
                (self.compacting, self.has_compacted) = (None, true);
                self.turn.emit(Event::Compaction { summary: None, through: 0 });
            }
            System::ApiRetry(retry) => {
                progress(error::retry(&retry)?);
                self.end_reply();
            }
            System::ModelRefusalFallback { retracted_message_uuids, content } => {
                content.into_iter().for_each(progress);
                self.draft.withdraw(&retracted_message_uuids);
            }
            System::Init { .. } | System::Unknown => {}
        }
        Ok(())
    }
}

fn api_usage(reported: Option<ApiUsage>) -> Usage {
    let it = reported.unwrap_or_default();
    usage([
        it.input_tokens,
        it.cache_creation_input_tokens,
        it.cache_read_input_tokens,
        it.output_tokens,
        it.output_tokens_details.thinking_tokens,
    ])
}

fn model_usage(it: &ModelUsage) -> Usage {
    usage([
        it.input_tokens,
        it.cache_creation_input_tokens,
        it.cache_read_input_tokens,
        it.output_tokens,
        it.thinking_tokens,
    ])
}

fn add(a: Usage, b: Usage) -> Usage {
    a.combine(b, u64::saturating_add)
}

fn usage(counts: [Count; 5]) -> Usage {
    let [fresh, written, cached, output, thinking] = counts.map(|Count(tokens)| tokens);
    let input_tokens = fresh.saturating_add(written).saturating_add(cached);
    Usage {
        input_tokens,
        cached_input_tokens: cached,
        cache_write_tokens: written,
        output_tokens: output,
        reasoning_tokens: thinking,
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
        let input = |tokens: u64| json!({ "inputTokens": tokens });
        let result = json!({
            "subtype": "success", "is_error": false,
            "model_usage_since_last_result": { "a": input(u64::MAX), "b": input(1) },
        });
        Stream::new(&turn, Vec::new(), IdleTimer::new(Duration::from_secs(1)))
            .report_remaining_usage(&TurnResult::deserialize(result).unwrap());
        assert_eq!(events.try_recv(), Ok(Event::Usage(usage([u64::MAX, 0, 0, 0, 0].map(Count)))));
    }
}
