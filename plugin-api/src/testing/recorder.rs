//! The test host's side of one attempt: it records events and answers services.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};

use super::session::Session;
use super::tools::{Caller, Tools};
use super::{Run, TestHost};
use crate::bridge::{Reply, Service, TurnHost};
use crate::{
    Answers, Attempt, CANCEL_GRACE, CancellationToken, Classification, Event, Failure, FailureKind,
    HarnessInfo, Message, NativeCall, Observability, Outcome, Question, Role, TerminalState,
    ToolCall, TranscriptPolicy, classify_terminal_outcome,
};

pub(super) struct Recorder {
    caller: Arc<Caller>,
    reports_steering: bool,
    /// This lock is held while the harness decides on one steering text.
    offering: tokio::sync::Mutex<()>,
    tools: Tools,
    answers: Answers,
    session: Arc<Mutex<Session>>,
    /// Stops the harness when it breaks a rule.
    stop: CancellationToken,
    record: Arc<Mutex<Record>>,
}

/// What an attempt leaves behind.
pub(super) struct Recorded {
    pub run: Run,
    /// The reply and the steering, in the order in which they happened.
    pub messages: Vec<Message>,
    pub saved_binding: Option<Value>,
}

struct Record {
    run: Run,
    /// The reply's current message, which is not yet part of `run.text`.
    draft: String,
    messages: Vec<Message>,
    /// The text that `steer` is deciding on. The model may get it before `steer` has returned.
    offered_steering: Option<String>,
    /// The names of the native calls that have started and not ended, by id.
    native_calls: HashMap<String, String>,
    /// The ids of the native calls that the guards have allowed.
    allowed: HashSet<String>,
    saved: Option<Value>,
    /// The first rule that the harness broke.
    fault: Option<Failure>,
    over: bool,
}

impl Record {
    fn end_message(&mut self) {
        let draft = std::mem::take(&mut self.draft);
        if draft.is_empty() {
            return;
        }
        let append = |text: &mut String| {
            text.extend([if text.is_empty() { "" } else { "\n\n" }, &draft]);
        };
        append(&mut self.run.text);
        match self.messages.last_mut().filter(|last| last.role == Role::Assistant) {
            Some(reply) => append(&mut reply.text),
            None => self.messages.push(Message::new(Role::Assistant, &draft)),
        }
    }

    fn store_steering(&mut self, text: String) {
        self.messages.push(Message::new(Role::User, &text));
        self.run.steering.push(text);
    }

    fn consume_steering(&mut self) {
        let accepted = &mut self.run.unconsumed_steering;
        let next = (!accepted.is_empty()).then(|| accepted.remove(0));
        if let Some(text) = next.or_else(|| self.offered_steering.take()) {
            self.end_message();
            self.store_steering(text);
        }
    }
}

impl Recorder {
    pub(super) fn new(
        host: &TestHost,
        attempt: &Attempt,
        harness: &HarnessInfo,
        stop: CancellationToken,
    ) -> Self {
        let record = Record {
            run: Run::ended(Ok(Outcome::Completed)),
            draft: String::new(),
            messages: Vec::new(),
            offered_steering: None,
            native_calls: HashMap::new(),
            allowed: HashSet::new(),
            saved: None,
            fault: None,
            over: false,
        };
        let (tools, session) = if attempt.is_side_completion {
            Default::default()
        } else {
            (host.tools.clone(), Arc::clone(&host.session))
        };
        Self {
            caller: Arc::new(host.caller(attempt.clone(), &harness.id)),
            reports_steering: harness.reports_steering,
            offering: Default::default(),
            tools,
            answers: host.answers.clone(),
            session,
            stop,
            record: Arc::new(Mutex::new(record)),
        }
    }

    pub(super) fn finish(&self, outcome: Result<Outcome, Failure>) -> Recorded {
        let mut record = self.record.lock();
        record.over = true;
        record.end_message();
        let outcome = record.fault.take().map_or(outcome, Err);
        let approvals = self.caller.approvals.lock().clone();
        Recorded {
            run: Run { outcome, approvals, ..record.run.clone() },
            messages: std::mem::take(&mut record.messages),
            saved_binding: record.saved.take(),
        }
    }

    /// Records a steering text if `offer`, which gives it to the harness, succeeds.
    pub(super) async fn steer(
        &self,
        text: &str,
        offer: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let _offering = self.offering.lock().await;
        self.record.lock().offered_steering = Some(text.to_owned());
        let answer = offer.await;
        let mut record = self.record.lock();
        match record.offered_steering.take().filter(|_| answer.is_ok()) {
            Some(text) if self.reports_steering => record.run.unconsumed_steering.push(text),
            Some(text) => record.store_steering(text),
            None => {}
        }
        answer
    }

    /// Waits for an open `steer`, because a harness may finish before it has said that it took the
    /// text.
    pub(super) async fn close_steering(&self) {
        // A test that does not steer needs no timers in its runtime.
        if self.offering.try_lock().is_err() {
            drop(tokio::time::timeout(CANCEL_GRACE, self.offering.lock()).await);
        }
    }

    /// Says which rule about native tools the event breaks, if any.
    fn follow_native_calls(&self, record: &mut Record, event: &Event) -> Option<String> {
        let policy = &self.caller.attempt.tool_policy;
        match event {
            Event::ToolStart(ToolCall { id, name, .. }) => {
                record.native_calls.insert(id.clone(), name.clone());
                (!policy.native_tools).then(|| {
                    format!("it ran its own tool {name:?} in a turn whose native tools must be off")
                })
            }
            Event::ToolEnd { id, result } => {
                let was_allowed = record.allowed.remove(id);
                let name = record.native_calls.remove(id)?;
                (policy.guarded && !was_allowed && !result.is_error).then(|| {
                    format!("it ran its own tool {name:?}, which the guards had not allowed")
                })
            }
            _ => None,
        }
    }

    fn serve(&self, service: Service, json: &str) -> Result<BoxFuture<'static, Reply>, Failure> {
        let argument: Value = serde_json::from_str(json)?;
        let Attempt { provider, model, .. } = &self.caller.attempt;
        let mut record = self.record.lock();
        if record.over || record.fault.is_some() {
            return Err(Failure::cancelled());
        }
        let answer = match service {
            Service::CallTool => {
                let call: ToolCall = from_value(argument)?;
                record.end_message();
                record.run.tool_calls.push(call.clone());
                let (tools, caller) = (self.tools.clone(), Arc::clone(&self.caller));
                return Ok(start(async move { tools.call(&call, &caller).await.into() }));
            }
            Service::CheckToolCall => {
                let native: NativeCall = from_value(argument)?;
                record.allowed.remove(&native.call.id);
                record.run.checks.push(native.clone());
                let (tools, caller) = (self.tools.clone(), Arc::clone(&self.caller));
                let record = Arc::clone(&self.record);
                return Ok(start(async move {
                    let check = tools.check_native(&native, &caller).await;
                    record.lock().allowed.extend(check.allowed.then_some(native.call.id));
                    Reply::json(&check)
                }));
            }
            Service::SideCompletion if self.caller.attempt.is_side_completion => {
                return Err(Failure::harness("a side completion cannot ask for another"));
            }
            Service::SideCompletion => {
                drop(record);
                return Ok(self.caller.handle.request(service, json));
            }
            Service::RequestApproval => json!(self.caller.approve(from_value(argument)?)),
            Service::AskUser => {
                let questions: Vec<Question> = from_value(argument["questions"].clone())?;
                let answer = |id: &String| (id.clone(), self.answers.get(id).cloned().flatten());
                let answers: Answers = questions.iter().map(|asked| answer(&asked.id)).collect();
                record.run.questions.extend(questions);
                json!(answers)
            }
            Service::ReadHistory => json!(self.session.lock().history(&from_value(argument)?)),
            Service::SaveBinding => {
                record.saved = Some(argument);
                json!({})
            }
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
            Service::ClassifyRunResult => {
                let has_asked = !self.caller.approvals.lock().is_empty();
                json!(classify(&from_value(argument)?, &record.run, has_asked))
            }
            Service::Observability => json!(Observability {
                resolved_ref: format!("{provider}/{model}"),
                provider: provider.clone(),
                model: model.clone(),
                harness: self.caller.runtime.clone(),
            }),
        };
        Ok(ready(Reply::json(&answer)).boxed())
    }
}

impl TurnHost for Recorder {
    fn emit(&self, event: Event) {
        let mut record = self.record.lock();
        if let Some(rule) = self.follow_native_calls(&mut record, &event) {
            record.fault.get_or_insert_with(|| Failure::harness(rule));
            self.stop.cancel();
        }
        match &event {
            Event::Notice { .. } => self.caller.handle.emit(event.clone()),
            Event::SteeringConsumed => record.consume_steering(),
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

/// A service starts when it is requested, not when it is awaited. Dropping the future withdraws it.
fn start(service: impl Future<Output = Reply> + Send + 'static) -> BoxFuture<'static, Reply> {
    let mut task = tokio::task::JoinSet::new();
    task.spawn(service);
    Box::pin(async move {
        let ended = task.join_next().await.and_then(Result::ok);
        ended.unwrap_or_else(|| Failure::harness("the test host's service broke").into())
    })
}

fn classify(end: &TerminalState, run: &Run, has_asked: bool) -> Classification {
    use FailureKind::{Billing, ModelTimeout, Overloaded, RateLimit};
    let acted = !run.tool_calls.is_empty()
        || has_asked
        || !run.checks.is_empty()
        || run.events.iter().any(|event| matches!(event, Event::Text { .. } | Event::ToolStart(_)));
    let class = classify_terminal_outcome(end);
    let passing = matches!(end.failure, Some(RateLimit | Overloaded | Billing | ModelTimeout));
    Classification { class, may_fall_back: !acted && (class.is_some() || passing) }
}
