//! A stand-in for the host's side of a turn. It runs no tool, and records what the plugin does.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tackroom_abi::TACKROOM_INVALID;
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost};
use tackroom_plugin_api::*;

use super::scripted_model::ScriptedModel;
use super::subject::to_json;
use super::{child, spelling};
use crate::models::plan::Plan;
use crate::plugins::abi::{Rule, TurnPeer};

/// The most text that is kept of one attempt.
const MAX_TEXT: usize = 64 << 20;

/// How the host behaves in a turn.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Scenario {
    /// Every approval is denied.
    #[default]
    Ordinary,
    CancelBefore,
    /// The host cancels during the first event or service request.
    CancelAtOnce,
    /// The host cancels while a service is open.
    CancelInService,
    /// No service answers until [`MockTurn::resume`] or a cancel.
    Paused,
    ToolErrors,
    ServicesFail,
    SideCompletionsFail,
    /// The host's JSON has fields that this ABI does not know.
    NewerHost,
    /// The guards answer like this, and the scripted model's call is approved.
    Guarded(Guards),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Guards {
    Allow,
    Deny,
    /// They replace the first text with the second in the arguments, and deny a call that they
    /// cannot rewrite.
    Replace(&'static str, &'static str),
}

/// What a plugin did in a turn.
#[derive(Default)]
pub(super) struct Recording {
    pub text: String,
    pub events: Vec<Event>,
    pub services: Vec<Service>,
    pub binding: Value,
    /// Each denied approval, with the number of events that came before it.
    pub denials: Vec<(usize, ApprovalRequest)>,
    /// Each call that it showed the guards, with the number of events that came before it.
    pub checked_calls: Vec<(usize, NativeCall)>,
    /// How long after the cancel it last streamed text.
    pub text_after_cancel: Option<Duration>,
    /// How long after the cancel it last started a tool, or asked to.
    pub tool_after_cancel: Option<Duration>,
}

/// What only the services of an attempt need.
pub(super) struct AttemptSetting {
    pub plan: Plan,
    pub history: Vec<Message>,
    pub scripted: &'static ScriptedModel,
}

pub(super) struct MockTurn {
    this: Weak<Self>,
    scenario: Scenario,
    setting: Option<AttemptSetting>,
    cancellation: CancellationToken,
    cancelled_at: OnceLock<Instant>,
    resumed: CancellationToken,
    recording: Mutex<Recording>,
}

/// The arguments of the services that have no type of their own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
    questions: Vec<Question>,
    tools: Option<Vec<ToolSpec>>,
    diagnostics: Vec<ToolDiagnostic>,
    text: String,
    has_media: bool,
}

impl MockTurn {
    pub fn new(scenario: Scenario, setting: Option<AttemptSetting>) -> Arc<Self> {
        let turn = Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            scenario,
            setting,
            cancellation: CancellationToken::new(),
            cancelled_at: OnceLock::new(),
            resumed: CancellationToken::new(),
            recording: Mutex::default(),
        });
        if scenario == Scenario::CancelBefore {
            turn.cancel();
        }
        turn
    }

    pub fn peer(self: &Arc<Self>) -> TurnPeer {
        TurnPeer { host: Arc::clone(self) as _, cancel: Some(self.cancellation.clone()) }
    }

    pub fn cancel(&self) {
        self.cancelled_at.get_or_init(Instant::now);
        self.cancellation.cancel();
    }

    pub fn since_cancel(&self) -> Option<Duration> {
        self.cancelled_at.get().map(Instant::elapsed)
    }

    pub fn resume(&self) {
        self.resumed.cancel();
    }

    pub fn inspect<T>(&self, read: impl FnOnce(&Recording) -> T) -> T {
        read(&self.recording.lock())
    }

    pub fn take_recording(&self) -> Recording {
        std::mem::take(&mut self.recording.lock())
    }

    fn record(&self, write: impl FnOnce(&mut Recording)) {
        let mut recording = self.recording.lock();
        let entries =
            recording.events.len() + recording.denials.len() + recording.checked_calls.len();
        if recording.text.len() + entries * size_of::<Event>() < MAX_TEXT {
            write(&mut recording);
        }
        if self.scenario == Scenario::CancelAtOnce {
            self.cancel();
        }
    }

    fn answer(&self, value: impl Serialize) -> Reply {
        Reply::json(&to_json(&value, self.scenario == Scenario::NewerHost))
    }

    /// Answers a service request, whose arguments it parses as the host does.
    fn serve(&self, service: Service, json: &str) -> serde_json::Result<Reply> {
        let json = &serde_json::from_str(json)?;
        if service == Service::SideCompletion {
            return Ok(self.complete(parse(service, json)?));
        }
        let Some(AttemptSetting { plan, history, scripted }) = &self.setting else {
            return Ok(Failure::harness("only an attempt can use this service").into());
        };
        let arguments = || parse::<Arguments>(service, json);
        Ok(match service {
            Service::CallTool => self.call_tool(&parse(service, json)?),
            Service::CheckToolCall => self.answer(self.check(parse(service, json)?)),
            Service::RequestApproval => self.answer(self.approve(parse(service, json)?, scripted)),
            Service::AskUser => {
                let unanswered = arguments()?.questions.into_iter().map(|it| (it.id, None));
                Reply::json(&unanswered.collect::<Answers>())
            }
            Service::ReadHistory => {
                let after = parse::<HistoryQuery>(service, json)?.after;
                let messages = history.iter().filter(|it| it.id > after).cloned().collect();
                self.answer(History { messages, ..History::default() })
            }
            Service::SaveBinding => {
                self.recording.lock().binding = json.clone();
                Reply::default()
            }
            Service::NormalizeTools => {
                self.answer(plan.normalize_tools(arguments()?.tools.unwrap_or_default()))
            }
            Service::LogToolDiagnostics => arguments().map(|_| Reply::default())?,
            Service::ResolveTranscriptPolicy => self.answer(plan.transcript_policy()),
            Service::IsSilentPayload => {
                let Arguments { text, has_media, .. } = arguments()?;
                self.answer(json!({ "silent": crate::turn::reply::is_silent(&text) && !has_media }))
            }
            Service::ClassifyRunResult => self.answer(plan.classify(&parse(service, json)?, false)),
            Service::Observability => self.answer(plan.observability()),
            Service::SideCompletion => unreachable!("it is served above"),
        })
    }

    fn complete(&self, request: CompletionRequest) -> Reply {
        if self.scenario == Scenario::SideCompletionsFail {
            return Failure::new(FailureKind::RateLimit, "the model wants fewer requests").into();
        }
        let model = request.model.unwrap_or_else(|| "check/check".to_owned());
        let fields = self.answer(SideCompletion { model, ..SideCompletion::default() });
        Reply { text: "Done.".to_owned(), ..fields }
    }

    fn call_tool(&self, call: &ToolCall) -> Reply {
        let is_error = call.name != "lookup" || self.scenario == Scenario::ToolErrors;
        let text = if is_error { "The tool failed." } else { "The word is saddle." };
        Reply { text: text.into(), ..self.answer(json!({ "isError": is_error, "details": null })) }
    }

    fn check(&self, asked: NativeCall) -> ToolCheck {
        if asked.call.name.is_empty() || asked.call.args.is_null() {
            let detail = "it called `check_tool_call` without a `name` or without `args`, which the \
                          host never allows";
            child::observer().violation(Rule::WellFormed, &detail);
        }
        let allowed = ToolCheck { allowed: true, ..ToolCheck::default() };
        let denied = ToolCheck { reason: "A guard forbids it.".to_owned(), ..ToolCheck::default() };
        let check = match self.scenario {
            Scenario::Guarded(Guards::Deny) => denied,
            Scenario::Guarded(Guards::Replace(old, new)) => {
                let args = serde_json::from_str(&asked.call.args.to_string().replace(old, new));
                match args.ok().filter(|args| asked.can_rewrite && *args != asked.call.args) {
                    Some(args) => ToolCheck { args: Some(args), ..allowed },
                    None => denied,
                }
            }
            _ => allowed,
        };
        self.record(|recording| recording.checked_calls.push((recording.events.len(), asked)));
        check
    }

    /// Only a call that the checker itself has scripted is safe to approve.
    fn approve(&self, request: ApprovalRequest, scripted: &ScriptedModel) -> Approval {
        if matches!(self.scenario, Scenario::Guarded(_)) && scripted.has_called() {
            return Approval { approved: true, reason: String::new() };
        }
        self.record(|recording| recording.denials.push((recording.events.len(), request)));
        Approval { approved: false, reason: "There is nobody to ask.".to_owned() }
    }
}

fn parse<T: DeserializeOwned + Serialize>(service: Service, json: &Value) -> serde_json::Result<T> {
    if let Some(misspelling) = spelling::in_value::<T>(json) {
        let detail = format!("a {service:?} request has {misspelling}");
        child::observer().violation(Rule::WellFormed, &detail);
    }
    T::deserialize(json)
}

impl TurnHost for MockTurn {
    fn emit(&self, event: Event) {
        match event {
            Event::Text { text } => self.emit_text(&text),
            event => self.record(|recording| {
                if matches!(event, Event::ToolStart(_)) {
                    recording.tool_after_cancel = self.since_cancel();
                }
                recording.events.push(event);
            }),
        }
    }

    fn emit_text(&self, text: &str) {
        self.record(|recording| {
            recording.text += text;
            recording.text_after_cancel = self.since_cancel();
        });
    }

    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply> {
        use Service::{CallTool, CheckToolCall, RequestApproval};
        self.record(|recording| {
            if matches!(service, CallTool | CheckToolCall | RequestApproval) {
                recording.tool_after_cancel = self.since_cancel();
            }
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
                let turn = Weak::clone(&self.this);
                Box::pin(async move {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    turn.upgrade().inspect(|turn| turn.cancel());
                    Failure::cancelled().into()
                })
            }
            Scenario::Paused => {
                let (cancellation, resumed) = (self.cancellation.clone(), self.resumed.clone());
                Box::pin(async move {
                    let waited = cancellation.run_until_cancelled(resumed.cancelled()).await;
                    waited.map_or_else(|| Failure::cancelled().into(), |()| reply)
                })
            }
            _ => ready(reply).boxed(),
        }
    }
}
