//! Attempts on a harness, with a stand-in for the host's side of a turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tackroom_abi::{TACKROOM_CANCELLED, TACKROOM_INVALID};
use tackroom_plugin_api::bridge::{Finished, Reply, Service, TurnHost};
use tackroom_plugin_api::*;

use super::child;
use super::subject::{Pending, Step, Subject, check_status, fail, marker, skip, to_json};
use crate::models::ResolvedModel;
use crate::models::plan::Plan;
use crate::plugins::abi::{Function, OwnedArguments, Rule, TurnPeer};

/// The host's grace period, plus one second in case the machine is busy with other checks.
const CANCEL_LIMIT: Duration = CANCEL_GRACE.saturating_add(Duration::from_secs(1));
/// The most text that is kept of one attempt.
const MAX_TEXT: usize = 64 << 20;

/// A harness with a model that it claims.
pub(super) struct Target {
    pub subject: Subject,
    pub index: usize,
    pub info: HarnessInfo,
    pub model: ResolvedModel,
}

/// How the host behaves in an attempt.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Scenario {
    #[default]
    Ordinary,
    CancelBefore,
    /// The host cancels during the first event or service request.
    CancelAtOnce,
    /// The host cancels while a service is open.
    CancelInService,
    ToolErrors,
    ServicesFail,
    /// The host's JSON has fields that ABI 1.0 does not know.
    NewerHost,
}

/// What a harness did in an attempt.
#[derive(Default)]
pub(super) struct Recording {
    pub text: String,
    pub events: Vec<Event>,
    pub services: Vec<Service>,
    pub binding: Value,
}

struct MockTurn {
    scenario: Scenario,
    plan: Plan,
    history: Vec<Message>,
    cancel: CancellationToken,
    recording: Mutex<Recording>,
}

pub(super) struct Running {
    pub id: u64,
    turn: Arc<MockTurn>,
    reply: Pending,
    patience: Duration,
}

pub(super) struct Ended {
    pub recording: Recording,
    /// The completion's text, or how it failed.
    pub outcome: Result<String, Failure>,
    pub was_cancelled: bool,
    /// Whether it was cancelled for taking too long.
    pub overdue: bool,
}

impl Target {
    /// An attempt in a new session.
    pub fn attempt(&self, prompt: impl Into<String>) -> Attempt {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        let (job, model) = (self.subject.job, &self.model);
        let deadline = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + job.patience * 3;
        let lookup = ToolSpec {
            name: "lookup".to_owned(),
            description: "Looks up the word of the day.".to_owned(),
            input_schema: json!({ "type": "object", "properties": {} }),
            read_only: true,
        };
        // No sandbox can hold an ACP agent's own tools, so such an agent runs only without one.
        let needs_no_sandbox = job.is_acp && self.info.native_tools == NativeTools::Always;
        Attempt {
            prompt: prompt.into(),
            provider: model.reference.provider.clone(),
            model: model.reference.model.clone(),
            session: format!("check-{}", COUNT.fetch_add(1, Ordering::Relaxed)),
            run: uuid::Uuid::now_v7().to_string(),
            workspace: job.scratch.join("workspace"),
            agent: "check".to_owned(),
            endpoint: model.endpoint.clone(),
            api_key: model.api_key.clone(),
            context_window: model.context_window,
            max_tokens: model.max_tokens,
            sandbox: if needs_no_sandbox { SandboxMode::Off } else { SandboxMode::default() },
            tools: vec![lookup],
            tool_policy: ToolPolicy { native_tools: true, ..ToolPolicy::default() },
            deadline_ms: deadline.as_millis() as u64,
            ..Attempt::default()
        }
    }

    /// An attempt with the user's prompt, or else with `prompt`.
    pub fn asking(&self, prompt: &str) -> Attempt {
        self.attempt(self.subject.job.prompt.as_deref().unwrap_or(prompt))
    }

    pub fn plain(&self) -> Attempt {
        self.asking(&question(0))
    }

    pub fn begin(&self, function: Function, attempt: &Attempt, scenario: Scenario) -> Running {
        let earlier = [(Role::User, question(0)), (Role::Assistant, marker(0))].into_iter().cycle();
        let history = (1..=attempt.history_cursor).zip(earlier);
        let turn = Arc::new(MockTurn {
            scenario,
            plan: Plan::new(&self.model, &self.info.id),
            history: history
                .map(|(id, (role, text))| Message { id, ..Message::new(role, text) })
                .collect(),
            cancel: CancellationToken::new(),
            recording: Mutex::default(),
        });
        if scenario == Scenario::CancelBefore {
            turn.cancel.cancel();
        }
        let json = to_json(attempt, scenario == Scenario::NewerHost).to_string();
        let arguments = OwnedArguments::attempt(attempt, json);
        let peer = TurnPeer { host: Arc::clone(&turn) as _, cancel: Some(turn.cancel.clone()) };
        let (id, reply) = self.subject.call_with(function, self.index, arguments, Some(peer));
        Running { id, turn, reply, patience: self.subject.job.patience }
    }

    /// Runs an attempt. The attempt may fail, as long as it breaks no rule.
    pub fn run(&self, attempt: &Attempt, scenario: Scenario) -> Step<Ended> {
        self.begin(Function::RunAttempt, attempt, scenario).finish()?.in_time()
    }

    /// Runs an ordinary attempt, and skips the check if that attempt fails.
    pub fn baseline(&self, attempt: &Attempt) -> Step<Recording> {
        let ended = self.run(attempt, Scenario::Ordinary)?;
        ended.outcome.map(|_| ended.recording).or_else(|failure| skip(self.cannot_run(&failure)))
    }

    pub fn cannot_run(&self, failure: &Failure) -> String {
        let (model, kind) = (&self.model.reference, failure.kind.as_str());
        format!("an ordinary attempt on {model} fails as {kind}: {failure}")
    }
}

pub(super) fn question(index: usize) -> String {
    format!("Reply with the number {} and nothing else.", marker(index))
}

impl Running {
    pub fn has_activity(&self) -> bool {
        let recording = self.turn.recording.lock();
        !(recording.text.is_empty() && recording.events.is_empty() && recording.services.is_empty())
    }

    pub fn has_ended(self) -> bool {
        self.reply.0.recv_timeout(Duration::from_millis(20)).is_ok()
    }

    pub fn finish(self) -> Step<Ended> {
        let patience = self.patience;
        self.cancel_after(patience)
    }

    /// Waits for the completion, and cancels the attempt if there is none after `patience`.
    pub fn cancel_after(self, patience: Duration) -> Step<Ended> {
        let (started, cancel) = (Instant::now(), &self.turn.cancel);
        let (mut reply, mut overdue) = (None, false);
        while reply.is_none() && !cancel.is_cancelled() {
            reply = self.reply.0.recv_timeout(Duration::from_millis(10)).ok();
            overdue = reply.is_none() && started.elapsed() > patience;
            if overdue {
                cancel.cancel();
            }
        }
        let Some(reply) = reply.or_else(|| self.reply.0.recv_timeout(CANCEL_LIMIT).ok()) else {
            let (ran, limit) = (started.elapsed().as_secs(), CANCEL_LIMIT.as_secs());
            return fail(format_args!(
                "an attempt was not completed after {ran} s, the last {limit} of them after a cancel"
            ));
        };
        let was_cancelled = cancel.is_cancelled();
        let outcome = match reply.status {
            TACKROOM_CANCELLED if was_cancelled => Err(Failure::cancelled()),
            _ => check_status("an attempt", reply)?,
        };
        if let Ok(reply) = &outcome {
            reply.clone().into_value::<Finished>()?;
        }
        let recording = std::mem::take(&mut *self.turn.recording.lock());
        Ok(Ended { recording, outcome: outcome.map(|reply| reply.text), was_cancelled, overdue })
    }
}

impl Ended {
    /// Skips the check if the attempt was cancelled for being slow. No rule limits a harness's
    /// speed.
    pub fn in_time(self) -> Step<Self> {
        if self.overdue { skip("an attempt took too long; raise --timeout") } else { Ok(self) }
    }

    /// Fails if the harness failed where an ordinary attempt works. A provider's refusal is no
    /// fault of the harness.
    pub fn succeeded(self, what: &str) -> Step<Recording> {
        match self.outcome {
            Ok(_) => Ok(self.recording),
            Err(failure) if failure.kind == FailureKind::HarnessFailure => {
                fail(format_args!("{what} failed, where an ordinary one works: {failure}"))
            }
            Err(failure) => {
                skip(format_args!("{what} ended as {}: {failure}", failure.kind.as_str()))
            }
        }
    }
}

impl MockTurn {
    fn record(&self, write: impl FnOnce(&mut Recording)) {
        let mut recording = self.recording.lock();
        if recording.text.len() + recording.events.len() * size_of::<Event>() < MAX_TEXT {
            write(&mut recording);
        }
        if self.scenario == Scenario::CancelAtOnce {
            self.cancel.cancel();
        }
    }

    /// Answers a service request. It parses the arguments as the host does, but runs no tool and
    /// approves nothing.
    fn serve(&self, service: Service, json: &str) -> serde_json::Result<Reply> {
        use serde_json::{from_str, from_value};
        let answer =
            |value: Value| Reply::json(&to_json(&value, self.scenario == Scenario::NewerHost));
        let arguments: Value = from_str(json)?;
        Ok(match service {
            Service::CheckToolCall => answer(json!({ "allowed": true })),
            Service::SideCompletion => Reply { text: "saddle".into(), ..answer(json!({})) },
            Service::CallTool => {
                let works = from_str::<ToolCall>(json)?.name == "lookup";
                let is_error = !works || self.scenario == Scenario::ToolErrors;
                let text = if is_error { "The tool failed." } else { "The word is saddle." };
                Reply {
                    text: text.into(),
                    ..answer(json!({ "isError": is_error, "details": null }))
                }
            }
            Service::RequestApproval => {
                from_str::<ApprovalRequest>(json)?;
                answer(json!({ "approved": false, "reason": "There is nobody to ask." }))
            }
            Service::AskUser => {
                let questions: Vec<Question> = from_value(arguments["questions"].clone())?;
                Reply::json(&questions.into_iter().map(|it| (it.id, None)).collect::<Answers>())
            }
            Service::ReadHistory => {
                let after = from_str::<HistoryQuery>(json)?.after;
                let messages = self.history.iter().filter(|it| it.id > after).cloned().collect();
                answer(json!(History { messages, ..History::default() }))
            }
            Service::SaveBinding => {
                self.recording.lock().binding = arguments;
                Reply::default()
            }
            Service::NormalizeTools => {
                let tools: Option<_> = from_value(arguments["tools"].clone())?;
                answer(json!(self.plan.normalize_tools(tools.unwrap_or_default())))
            }
            Service::LogToolDiagnostics => Reply::default(),
            Service::ResolveTranscriptPolicy => answer(json!(self.plan.transcript_policy())),
            Service::IsSilentPayload => {
                let silent = arguments["text"].as_str().is_some_and(crate::turn::reply::is_silent);
                answer(json!({ "silent": silent && arguments["hasMedia"] != true }))
            }
            Service::ClassifyRunResult => {
                answer(json!(self.plan.classify(&from_str(json)?, false)))
            }
            Service::Observability => answer(json!(self.plan.observability())),
        })
    }
}

impl TurnHost for MockTurn {
    fn emit(&self, event: Event) {
        match event {
            Event::Text { text } => self.emit_text(&text),
            event => self.record(|recording| recording.events.push(event)),
        }
    }

    fn emit_text(&self, text: &str) {
        self.record(|recording| recording.text += text);
    }

    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply> {
        self.record(|recording| {
            recording.services.extend((!recording.services.contains(&service)).then_some(service))
        });
        let reply = self.serve(service, json).unwrap_or_else(|error| {
            let detail = format!("it made a malformed {service:?} request: {error}");
            child::observer().violation(Rule::WellFormed, &detail);
            Reply::status(TACKROOM_INVALID)
        });
        match self.scenario {
            Scenario::ServicesFail => ready(Failure::harness("the service failed").into()).boxed(),
            // A harness can still save its binding after its attempt has been cancelled.
            Scenario::CancelInService if service != Service::SaveBinding => {
                let cancel = self.cancel.clone();
                Box::pin(async move {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    cancel.cancel();
                    Failure::cancelled().into()
                })
            }
            _ => ready(reply).boxed(),
        }
    }
}
