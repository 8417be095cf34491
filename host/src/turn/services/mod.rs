//! What a harness reaches through its [`Turn`](tackroom_plugin_api::Turn): the host's side of one
//! attempt.

mod calls;
mod native;
mod plan;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tackroom_abi::{TACKROOM_GONE, TACKROOM_INVALID};
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost};
use tackroom_plugin_api::{
    Answers, CancellationToken, Event, Failure, HistoryQuery, Question, ToolResult,
};

use super::client_calls::ClientCalls;
use super::control::Control;
use super::deliver::{Delivery, Saving};
use super::handle::Handle;
use super::journal::{Journal, Sink};
use super::recorder::{Caller, Recorded, Recorder};
use crate::models::Prices;
use crate::models::plan::Plan;
use crate::secrets::Secrets;
use crate::tools::Gateway;
use crate::tools::search::OfferedTools;
use crate::types::ask::Asker;
use crate::types::registry::HarnessEntry;
use crate::types::{Entry, Error, ErrorCode, MAX_JSON_DEPTH, ModelUsage, PricedUsage, json};

/// The most bytes that a harness may send in one attempt: text, events, calls and requests.
const MAX_EMITTED_BYTES: usize = 64 << 20;
/// The most bytes of files that the tools of one attempt may return.
const MAX_MEDIA_BYTES: usize = 512 << 20;
/// What any event counts for beside its content, so that a flood of empty ones meets the limit too.
const EVENT_OVERHEAD_BYTES: usize = 16;

/// What an attempt's services are made from.
pub(super) struct ServiceInputs {
    pub control: Arc<Control>,
    pub journal: Arc<dyn Journal>,
    pub gateway: Arc<Gateway>,
    pub asker: Option<Arc<dyn Asker>>,
    pub client_calls: Option<Arc<ClientCalls>>,
    pub handle: Arc<Handle>,
    pub secrets: Secrets,
    pub run: String,
    pub model: String,
    pub harness: HarnessEntry,
    pub plan: Plan,
    pub prices: Option<Prices>,
    pub offered: OfferedTools,
    pub native_tools: bool,
    /// Whether each call of a native tool must pass the guards.
    pub is_guarded: bool,
    /// The workspace, if it is the session's own and may not exist yet.
    pub own_workspace: Option<PathBuf>,
    pub media_folder: PathBuf,
}

type AttemptRecorder = Recorder<Arc<dyn Journal>>;

pub(super) struct Services {
    me: Weak<Self>,
    pub(super) inputs: ServiceInputs,
    /// It is `None` once the attempt is over.
    recorder: Mutex<Option<AttemptRecorder>>,
    pub(super) delivery: Delivery,
    /// The script that runs holds this lock.
    script: tokio::sync::Mutex<()>,
    /// It fires when the turn is stopped, the harness breaks a rule, or the attempt is over.
    pub(super) over: CancellationToken,
    /// The first rule that the harness broke.
    fault: OnceLock<Failure>,
    saved_binding: AtomicBool,
    emitted_bytes: AtomicUsize,
    media_bytes: AtomicUsize,
}

impl Services {
    pub(super) fn new(inputs: ServiceInputs) -> Arc<Self> {
        let ServiceInputs { journal, secrets, harness, .. } = &inputs;
        let recorder =
            Recorder::new(Arc::clone(journal), secrets.clone(), harness.info.reports_steering);
        Arc::new_cyclic(|me| Self {
            me: me.clone(),
            recorder: Mutex::new(Some(recorder)),
            delivery: Delivery::new(inputs.media_folder.clone(), Arc::clone(&inputs.journal)),
            script: tokio::sync::Mutex::default(),
            over: inputs.control.stopped.child_token(),
            fault: OnceLock::new(),
            saved_binding: AtomicBool::new(false),
            emitted_bytes: AtomicUsize::new(0),
            media_bytes: AtomicUsize::new(0),
            inputs,
        })
    }

    pub(super) fn fault(&self) -> Option<Failure> {
        self.fault.get().cloned()
    }

    /// Ends the attempt. Whatever the harness sends from now on is ignored.
    pub(super) fn close(&self, completed: bool) -> Recorded {
        let recorder = self.recorder.lock().take();
        self.over.cancel();
        self.inputs.control.requests.withdraw_all();
        recorder.map(|recorder| recorder.finish(completed)).unwrap_or_default()
    }

    pub(super) fn saved_binding(&self) -> bool {
        self.saved_binding.load(Ordering::Relaxed)
    }

    /// Gives `None` if the attempt is over, or its harness has broken a rule.
    pub(super) fn record<T>(&self, write: impl FnOnce(&mut AttemptRecorder) -> T) -> Option<T> {
        self.recorder.lock().as_mut().filter(|_| self.fault.get().is_none()).map(write)
    }

    fn fail(&self, message: impl std::fmt::Display) {
        self.fault.get_or_init(|| Failure::harness(message));
        self.over.cancel();
    }

    fn count_emitted(&self, bytes: usize) {
        let bytes = bytes + EVENT_OVERHEAD_BYTES;
        if self.emitted_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_EMITTED_BYTES {
            let limit = MAX_EMITTED_BYTES >> 20;
            self.fail(format_args!("it emitted more than {limit} MiB in one attempt"));
        }
    }

    /// Records the result of a call, and begins to deliver its files if it has any.
    fn end_call(&self, id: &str, result: Option<&ToolResult>) -> Option<Saving> {
        let bytes: usize = result.iter().flat_map(|it| &it.media).map(|file| file.data.len()).sum();
        if self.media_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_MEDIA_BYTES
            && bytes > 0
        {
            let message =
                format!("tools returned more than {} MiB of files", MAX_MEDIA_BYTES >> 20);
            self.inputs.control.stop(Error::new(ErrorCode::OutputLimit, message));
            return self.end_call(id, None);
        }
        self.record(|recorder| {
            let files = recorder.end_call(id, result);
            (!files.is_empty()).then(|| self.delivery.save(files))
        })?
    }

    fn ask_user(self: Arc<Self>, Questions { questions }: Questions) -> BoxFuture<'static, Reply> {
        let (asker, secrets) = (self.inputs.asker.clone(), self.inputs.secrets.clone());
        self.record(|recorder| recorder.recorded.side_effects |= asker.is_some());
        self.while_running(async move {
            let mut answers = match asker {
                Some(asker) => asker.ask(&questions).await,
                None => Answers::new(),
            };
            // The harness may repeat a secret, in its reply or in a tool call.
            let hidden = questions.iter().filter(|question| question.is_secret);
            hidden
                .filter_map(|question| answers.get(&question.id)?.as_deref())
                .for_each(|answer| secrets.add_answer(answer));
            let answer =
                |question: &Question| (question.id.clone(), answers.remove(&question.id).flatten());
            Reply::json(&questions.iter().map(answer).collect::<Answers>())
        })
    }

    fn read_history(self: Arc<Self>, query: HistoryQuery) -> BoxFuture<'static, Reply> {
        Box::pin(async move {
            let ServiceInputs { journal, model, plan, offered, .. } = &self.inputs;
            let is_raw = query.raw;
            let history = Arc::clone(journal).history(query, model.clone()).await;
            self.reply_from_store(history.map(|mut history| {
                if !is_raw {
                    offered.wrap_hidden_calls(&mut history.messages);
                    plan.clean_history(&mut history.messages, |name| offered.wire_name(name));
                }
                Reply::json(&history)
            }))
        })
    }

    /// It works while a cancelled attempt winds down, so that the native thread is not lost.
    fn save_binding(self: Arc<Self>, data: Value) -> BoxFuture<'static, Reply> {
        if json::depth(&data) > MAX_JSON_DEPTH {
            self.fail(format_args!("its binding nests deeper than {MAX_JSON_DEPTH} levels"));
        }
        let (journal, harness) =
            (Arc::clone(&self.inputs.journal), self.inputs.harness.info.id.clone());
        let saved = self.record(|_| {
            self.saved_binding.store(!data.is_null(), Ordering::Relaxed);
            journal.append(Entry::BindingSaved { harness, data });
        });
        Box::pin(async move {
            match saved {
                Some(()) => {
                    self.reply_from_store(journal.commit().await.map(|()| Reply::default()))
                }
                None => Reply::status(TACKROOM_GONE),
            }
        })
    }

    /// A store that fails is no fault of the harness, so it ends the turn under its own code.
    fn reply_from_store(&self, result: Result<Reply, Error>) -> Reply {
        result.unwrap_or_else(|error| {
            self.inputs.control.stop(error.clone());
            Failure::harness(error).into()
        })
    }

    fn while_running(
        &self,
        work: impl Future<Output = Reply> + Send + 'static,
    ) -> BoxFuture<'static, Reply> {
        let work = self.over.clone().run_until_cancelled_owned(work);
        work.map(|reply| reply.unwrap_or_else(|| Failure::cancelled().into())).boxed()
    }

    fn serve<T: DeserializeOwned>(
        self: Arc<Self>,
        service: Service,
        json: &str,
        start: fn(Arc<Self>, T) -> BoxFuture<'static, Reply>,
    ) -> BoxFuture<'static, Reply> {
        match serde_json::from_str(json) {
            Ok(argument) => start(self, argument),
            Err(error) => {
                self.fail(format_args!("it made a malformed {service:?} request: {error}"));
                ready(Reply { text: error.to_string(), ..Reply::status(TACKROOM_INVALID) }).boxed()
            }
        }
    }
}

#[derive(Deserialize)]
struct Questions {
    questions: Vec<Question>,
}

impl TurnHost for Services {
    fn emit_text(&self, text: &str) {
        self.count_emitted(text.len());
        self.record(|recorder| recorder.text(text));
    }

    fn emit(&self, event: Event) {
        self.count_emitted(match &event {
            Event::Text { text }
            | Event::Reasoning { text }
            | Event::Plan { text }
            | Event::Notice { text }
            | Event::Progress { text } => text.len(),
            // A result is cut to size, and then counts against the journal's own limit.
            Event::ToolEnd { .. } => 0,
            other => json::size(other),
        });
        let ServiceInputs { journal, handle, model, native_tools, prices, .. } = &self.inputs;
        match event {
            Event::ToolStart(call) if !native_tools => {
                self.record(|recorder| recorder.recorded.side_effects = true);
                self.fail(format_args!(
                    "it ran its own tool {:?} in a turn whose native tools must be off",
                    call.name
                ));
            }
            Event::ToolEnd { id, result } => self.end_native_call(&id, result),
            event => drop(self.record(|recorder| match event {
                Event::Text { text } => recorder.text(&text),
                Event::Supersede => recorder.supersede(),
                Event::MessageEnd => recorder.end_message(),
                Event::Reasoning { text } => recorder.reasoning(&text),
                Event::Plan { text } => recorder.plan(&text),
                Event::Progress { .. } | Event::Notice { .. } => handle.emit(event),
                Event::ToolStart(call) => drop(recorder.start_call(&call, Caller::NativeTool)),
                Event::Usage(tokens) => {
                    let cost = prices.as_ref().map(|prices| prices.cost(&tokens));
                    let (model, usage) = (model.clone(), PricedUsage { tokens, cost });
                    journal.append(Entry::Usage(ModelUsage { model, usage }));
                }
                Event::ProviderState { state } => recorder.provider_state(state),
                Event::SteeringConsumed => recorder.consume_steering(),
                Event::Compaction { summary, through } => {
                    recorder.compaction(summary, through, None);
                }
                Event::Repair(repair) => recorder.repair(repair, model),
                Event::CallsNotRun { calls, reason } => recorder.calls_not_run(&calls, &reason),
                _ => {}
            })),
        }
    }

    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply> {
        use Service::{AskUser, CallTool, CheckToolCall, RequestApproval};
        if matches!(service, CallTool | CheckToolCall | RequestApproval | AskUser) {
            self.count_emitted(json.len());
        }
        let Some(me) = self.record(|_| self.me.upgrade()).flatten() else {
            return ready(Reply::status(TACKROOM_GONE)).boxed();
        };
        match service {
            Service::CallTool => me.serve(service, json, Self::call_tool),
            Service::RequestApproval => me.serve(service, json, Self::request_approval),
            Service::AskUser => me.serve(service, json, Self::ask_user),
            Service::ReadHistory => me.serve(service, json, Self::read_history),
            Service::SaveBinding => me.serve(service, json, Self::save_binding),
            Service::CheckToolCall => me.serve(service, json, Self::check_tool_call),
            Service::SideCompletion => me.serve(service, json, |me, request| {
                me.while_running(me.inputs.handle.side_completion(request))
            }),
            Service::NormalizeTools => me.serve(service, json, Self::normalize_tools),
            Service::LogToolDiagnostics => me.serve(service, json, Self::log_tool_diagnostics),
            Service::ResolveTranscriptPolicy => {
                me.serve(service, json, Self::resolve_transcript_policy)
            }
            Service::IsSilentPayload => me.serve(service, json, Self::is_silent_payload),
            Service::ClassifyRunResult => me.serve(service, json, Self::classify_run_result),
            Service::Observability => me.serve(service, json, Self::observability),
        }
    }
}
