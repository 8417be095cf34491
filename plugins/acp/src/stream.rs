//! Turns an agent's `session/update` notifications into the host's events.

use serde::Deserialize;
use serde_json::Value;
use tackroom_plugin_api::agent::parse;
use tackroom_plugin_api::process::IdleTimer;
use tackroom_plugin_api::{Event, StepStatus, Turn, Usage};

use crate::acp::{self, ContentBlock};
use crate::attempt::Context;
use crate::calls::Calls;
use crate::error::Error;
use crate::profile::Profile;
use crate::session::NativeSession;

pub struct Stream<'a> {
    turn: &'a Turn,
    profile: &'a Profile,
    idle: IdleTimer,
    pub calls: Calls<'a>,
    message_id: Option<acp::MessageId>,
    /// Whether a tool was called since the last text. The next text is then a new message.
    is_after_call: bool,
    has_request_usage: bool,
}

/// What one update showed.
#[derive(Default, Clone, Copy)]
pub struct Progress {
    /// The model has produced something.
    pub has_output: bool,
    pub has_text: bool,
    pub has_ended_call: bool,
}

#[derive(Deserialize)]
struct Step {
    #[serde(alias = "description")]
    content: String,
    #[serde(default)]
    status: String,
}

impl<'a> Stream<'a> {
    pub fn new(context: &'a Context<'a>, idle: IdleTimer) -> Self {
        Self {
            turn: context.turn,
            profile: &context.agent.profile,
            calls: Calls::new(context, idle.clone()),
            idle,
            message_id: None,
            is_after_call: false,
            has_request_usage: false,
        }
    }

    pub fn note_host_call(&mut self, tool: &str) {
        self.calls.note_host_call(tool);
        self.is_after_call = true;
    }

    /// An update of an unknown kind is ignored, and does not restart the idle timer.
    pub fn handle(
        &mut self,
        update: &Value,
        session: &mut NativeSession,
    ) -> Result<Progress, Error> {
        let kind = update["sessionUpdate"].as_str().unwrap_or_default();
        let mut progress = Progress::default();
        match kind {
            "agent_message_chunk" => {
                progress.has_text = self.reply(update, parse(kind, update)?);
                progress.has_output = progress.has_text;
            }
            "agent_thought_chunk" => {
                let chunk: acp::ContentChunk = parse(kind, update)?;
                self.turn.emit(Event::Reasoning { text: text_of(&chunk.content).to_owned() });
                progress.has_output = true;
            }
            "tool_call" | "tool_call_update" => {
                progress.has_ended_call = self.calls.report(update)?;
                progress.has_output = kind == "tool_call";
                self.is_after_call |= progress.has_output;
            }
            "plan" => self.turn.emit(plan(&update["entries"])?),
            "notice" => {
                let acp::Notice { title, description, .. } = parse(kind, update)?;
                let parts = [title].into_iter().chain(description);
                self.turn.emit(Event::Progress { text: Vec::from_iter(parts).join(": ") });
            }
            "usage_update" => {
                let [used, size] =
                    ["used", "size"].map(|it| update[it].as_u64().unwrap_or_default());
                let before = std::mem::replace(&mut session.used_tokens, used);
                // The agent has compacted its context, and may have lost the instructions.
                if used < before && before > size / 4 {
                    session.instructions = None;
                }
            }
            _ => return Ok(progress),
        }
        self.idle.touch(format!("`{kind}`"));
        Ok(progress)
    }

    /// Says whether the chunk had text.
    fn reply(&mut self, update: &Value, chunk: acp::ContentChunk) -> bool {
        let at = |pointer: &Option<String>| update.pointer(pointer.as_ref()?);
        if let Some(Ok(usage)) = at(&self.profile.usage_at).map(acp::Usage::deserialize) {
            self.turn.emit(Event::Usage(tokens(&usage)));
            self.has_request_usage = true;
        }
        if at(&self.profile.restart_at) == Some(&Value::Bool(true)) {
            self.turn.emit(Event::Supersede);
        }
        let text = text_of(&chunk.content);
        if text.is_empty() {
            return false;
        }
        let is_new_message = chunk.message_id.is_some_and(|id| {
            self.message_id.replace(id.clone()).is_some_and(|earlier| earlier != id)
        });
        if std::mem::take(&mut self.is_after_call) || is_new_message {
            self.turn.emit(Event::MessageEnd);
        }
        self.turn.emit_text(text);
        true
    }

    /// Reports the usage in the answer to the prompt, unless each request has reported its own.
    pub fn report_turn_usage(&self, usage: &acp::Usage) {
        let is_logged = self.profile.log.as_ref().is_some_and(|log| log.usage.is_some());
        if !self.has_request_usage && !is_logged {
            self.turn.emit(Event::Usage(tokens(usage)));
        }
    }
}

pub fn text_of(content: &ContentBlock) -> &str {
    match content {
        ContentBlock::Text(content) => &content.text,
        ContentBlock::ResourceLink(link) => &link.uri,
        _ => "",
    }
}

/// A plan's entries as a checklist.
pub fn plan(entries: &Value) -> Result<Event, Error> {
    let step = |Step { content, status }| (StepStatus::from_name(&status), content);
    Ok(Event::checklist(parse::<Vec<Step>>("plan", entries)?.into_iter().map(step)))
}

/// Agents differ in whether input counts cached tokens, and output counts reasoning. The total tells.
fn tokens(usage: &acp::Usage) -> Usage {
    let [read, written, thought] =
        [usage.cached_read_tokens, usage.cached_write_tokens, usage.thought_tokens]
            .map(Option::unwrap_or_default);
    let cached = read.saturating_add(written);
    let beyond =
        usage.total_tokens.saturating_sub(usage.input_tokens).saturating_sub(usage.output_tokens);
    let (more_input, more_output) = match beyond {
        _ if beyond == cached => (cached, 0),
        _ if beyond == thought => (0, thought),
        _ if beyond == cached.saturating_add(thought) => (cached, thought),
        _ => (0, 0),
    };
    Usage {
        input_tokens: usage.input_tokens.saturating_add(more_input),
        cached_input_tokens: read,
        cache_write_tokens: written,
        output_tokens: usage.output_tokens.saturating_add(more_output),
        reasoning_tokens: thought,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_and_reasoning_tokens_are_counted_once_however_the_agent_adds_them_up() {
        for (input, output) in [(100, 20), (30, 20), (100, 15), (30, 15)] {
            let usage =
                acp::Usage::new(120, input, output).cached_read_tokens(70).thought_tokens(5);
            let counted = tokens(&usage);
            assert_eq!((counted.input_tokens, counted.output_tokens), (100, 20));
        }
    }
}
