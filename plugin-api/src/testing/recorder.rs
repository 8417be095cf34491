//! The test host's side of one attempt: it records events and answers services.

use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};

use super::tools::Tools;
use super::{Run, Session, TestHost};
use crate::bridge::{Reply, Service, TurnHost};
use crate::{
    Answers, Approval, Attempt, Classification, Event, Failure, FailureKind, History, HistoryQuery,
    Observability, Outcome, Question, TerminalState, ToolCall, TranscriptPolicy,
    classify_terminal_outcome,
};

pub(super) struct Recorder {
    attempt: Attempt,
    harness: String,
    tools: Tools,
    approves: bool,
    answers: Answers,
    session: Arc<Mutex<Session>>,
    record: Mutex<Record>,
}

struct Record {
    run: Run,
    /// The reply's current message, which is not yet part of `run.text`.
    draft: String,
    saved: Option<Value>,
    over: bool,
}

impl Record {
    fn end_message(&mut self) {
        if !self.draft.is_empty() && !self.run.text.is_empty() {
            self.run.text.push_str("\n\n");
        }
        self.run.text.push_str(&std::mem::take(&mut self.draft));
    }
}

impl Recorder {
    pub(super) fn new(host: &TestHost, attempt: &Attempt, harness: String) -> Self {
        let run = Run {
            outcome: Ok(Outcome::Completed),
            text: String::new(),
            events: Vec::new(),
            tool_calls: Vec::new(),
            approvals: Vec::new(),
            questions: Vec::new(),
        };
        Self {
            attempt: attempt.clone(),
            harness,
            tools: host.tools.clone(),
            approves: host.approves,
            answers: host.answers.clone(),
            session: Arc::clone(&host.session),
            record: Mutex::new(Record { run, draft: String::new(), saved: None, over: false }),
        }
    }

    /// Ends the attempt, and gives what it did with the binding that it saved, if any.
    pub(super) fn finish(&self, outcome: Result<Outcome, Failure>) -> (Run, Option<Value>) {
        let mut record = self.record.lock();
        record.over = true;
        record.end_message();
        (Run { outcome, ..record.run.clone() }, record.saved.take())
    }

    fn serve(&self, service: Service, json: &str) -> Result<BoxFuture<'static, Reply>, Failure> {
        let argument: Value = serde_json::from_str(json)?;
        let Attempt { provider, model, .. } = &self.attempt;
        let mut record = self.record.lock();
        if record.over {
            return Err(Failure::cancelled());
        }
        let answer = match service {
            Service::CallTool => {
                let call: ToolCall = from_value(argument)?;
                record.end_message();
                record.run.tool_calls.push(call.clone());
                let (tools, attempt) = (self.tools.clone(), self.attempt.clone());
                let harness = self.harness.clone();
                // A service starts when it is requested, not when it is awaited, and dropping
                // the set withdraws it.
                let mut task = tokio::task::JoinSet::new();
                task.spawn(async move { Reply::from(tools.call(&call, &attempt, &harness).await) });
                return Ok(Box::pin(async move {
                    let ended = task.join_next().await.and_then(Result::ok);
                    ended.unwrap_or_else(|| Failure::harness("the test host's tool broke").into())
                }));
            }
            Service::RequestApproval => {
                record.run.approvals.push(from_value(argument)?);
                let reason = if self.approves { "" } else { "the user said no" };
                json!(Approval { approved: self.approves, reason: reason.to_owned() })
            }
            Service::AskUser => {
                let questions: Vec<Question> = from_value(argument["questions"].clone())?;
                let answer = |id: &String| (id.clone(), self.answers.get(id).cloned().flatten());
                let answers: Answers = questions.iter().map(|asked| answer(&asked.id)).collect();
                record.run.questions.extend(questions);
                json!(answers)
            }
            Service::ReadHistory => {
                let query: HistoryQuery = from_value(argument)?;
                let mut messages = self.session.lock().messages.clone();
                messages.retain(|message| message.id > query.after);
                json!(History { messages, ..History::default() })
            }
            Service::SaveBinding => {
                record.saved = Some(argument);
                json!({})
            }
            Service::CheckToolCall => json!({ "allowed": true }),
            Service::SideCompletion => return Err(Failure::harness("the test host has no model")),
            Service::NormalizeTools => argument,
            Service::LogToolDiagnostics => json!({}),
            Service::ResolveTranscriptPolicy => json!(TranscriptPolicy {
                pair_tool_calls: true,
                max_call_id_len: 64,
                keep_images: true,
                provider_state_of: format!("{provider}/{model}"),
            }),
            Service::IsSilentPayload => {
                let token = argument["text"].as_str().is_some_and(|text| text.trim() == "NO_REPLY");
                json!({ "silent": token && argument["hasMedia"] != true })
            }
            Service::ClassifyRunResult => json!(classify(&from_value(argument)?, &record.run)),
            Service::Observability => json!(Observability {
                resolved_ref: format!("{provider}/{model}"),
                provider: provider.clone(),
                model: model.clone(),
                harness: self.harness.clone(),
            }),
        };
        Ok(ready(Reply::json(&answer)).boxed())
    }
}

impl TurnHost for Recorder {
    fn emit(&self, event: Event) {
        let mut record = self.record.lock();
        match &event {
            Event::Text { text } => record.draft.push_str(text),
            Event::Supersede => record.draft.clear(),
            Event::MessageEnd | Event::ToolStart(_) | Event::CallsNotRun { .. } => {
                record.end_message()
            }
            _ => {}
        }
        record.run.events.push(event);
    }

    fn emit_text(&self, text: &str) {
        self.emit(Event::Text { text: text.to_owned() });
    }

    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply> {
        self.serve(service, json).unwrap_or_else(|failure| ready(failure.into()).boxed())
    }
}

fn classify(end: &TerminalState, run: &Run) -> Classification {
    use FailureKind::{Billing, ModelTimeout, Overloaded, RateLimit};
    let acted = !run.tool_calls.is_empty()
        || !run.approvals.is_empty()
        || run.events.iter().any(|event| matches!(event, Event::Text { .. } | Event::ToolStart(_)));
    let class = classify_terminal_outcome(end);
    let passing = matches!(end.failure, Some(RateLimit | Overloaded | Billing | ModelTimeout));
    Classification { class, may_fall_back: !acted && (class.is_some() || passing) }
}
