//! The log of every call across the ABI, which `TACKROOM_LOG=abi=trace` shows.
//!
//! A [`TracedLink`] wraps an instance's link, so the log is the same in-process and for a worker.
//! An instance that starts while the log is off gets no wrapper, and pays nothing.

mod excerpt;

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tackroom_abi::{self as abi, Status};
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost};
use tackroom_plugin_api::{Answers, CancellationToken, Event};

use super::StartError;
use super::link::{Link, Request};
use super::masker::{Masker, secret_questions};
use super::registrations::Registrations;

type Started = Result<(Arc<dyn Link>, Registrations), StartError>;

/// The trace numbers calls itself, because each worker counts the ABI's ids from 1.
static NEXT_CALL: AtomicU64 = AtomicU64::new(1);

/// Runs a plugin's `entry`. If the trace is on, it logs that and wraps the link.
pub(super) fn start(
    plugin: &str,
    config: &Value,
    masker: &Masker,
    entry: impl FnOnce() -> Started,
) -> Started {
    if !tracing::event_enabled!(target: "abi", tracing::Level::TRACE) {
        return entry();
    }
    let tracer = Tracer { plugin: plugin.into(), masker: masker.clone() };
    let call = tracer.call("entry");
    call.begin("call", Some(excerpt::config(config)));
    match entry() {
        Ok((link, registrations)) => {
            for (function, registered) in excerpt::registrations(&registrations) {
                call.inner(function).begin("register", registered);
            }
            call.end("complete", abi::TACKROOM_OK, None);
            Ok((Arc::new(TracedLink { link, tracer }), registrations))
        }
        Err(error) => {
            call.end("complete", abi::TACKROOM_FAILED, Some(json!({ "text": error.to_string() })));
            Err(error)
        }
    }
}

/// Writes the lines of one instance.
#[derive(Clone)]
struct Tracer {
    plugin: Arc<str>,
    masker: Masker,
}

impl Tracer {
    fn call(&self, function: &'static str) -> Crossing {
        let call = NEXT_CALL.fetch_add(1, Ordering::Relaxed);
        Crossing { tracer: self.clone(), function, call, began: Instant::now() }
    }
}

/// One call of a function on the other side, in either direction.
#[derive(Clone)]
struct Crossing {
    tracer: Tracer,
    function: &'static str,
    /// The number of the call into the plugin that this is, or that this belongs to.
    call: u64,
    began: Instant,
}

impl Crossing {
    /// A call of the host's `function` that the plugin makes during this call.
    fn inner(&self, function: &'static str) -> Self {
        Self { function, began: Instant::now(), ..self.clone() }
    }

    fn begin(&self, step: &str, data: Option<Value>) {
        self.log(step, None, None, data);
    }

    fn end(&self, step: &str, status: Status, data: Option<Value>) {
        let ms = self.began.elapsed().as_micros() as f64 / 1000.0;
        self.log(step, Some(&status_name(status)), Some(ms), data);
    }

    fn log(&self, step: &str, status: Option<&str>, ms: Option<f64>, data: Option<Value>) {
        let Self { tracer: Tracer { plugin, masker }, function, call, .. } = self;
        let data = data.map(|data| excerpt::render(data, masker.secrets()));
        let (status, data) =
            (status.map(tracing::field::display), data.map(tracing::field::display));
        tracing::trace!(target: "abi", %plugin, %function, call, status, ms, data, "{step}");
    }
}

fn status_name(status: Status) -> Cow<'static, str> {
    Cow::Borrowed(match status {
        abi::TACKROOM_OK => "OK",
        abi::TACKROOM_UNCHANGED => "UNCHANGED",
        abi::TACKROOM_UNSUPPORTED => "UNSUPPORTED",
        abi::TACKROOM_CANCELLED => "CANCELLED",
        abi::TACKROOM_FAILED => "FAILED",
        abi::TACKROOM_INVALID => "INVALID",
        abi::TACKROOM_GONE => "GONE",
        unknown => return unknown.to_string().into(),
    })
}

/// A crossing that waits for its reply. If it is dropped first, it logs the step `if_dropped`.
struct Waiting {
    crossing: Crossing,
    if_dropped: Option<&'static str>,
}

impl Waiting {
    fn end(mut self, step: &str, status: Status, data: Option<Value>) {
        self.if_dropped = None;
        self.crossing.end(step, status, data);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(step) = self.if_dropped {
            self.crossing.end(step, abi::TACKROOM_GONE, None);
        }
    }
}

struct TracedLink {
    link: Arc<dyn Link>,
    tracer: Tracer,
}

impl Link for TracedLink {
    fn call(&self, mut request: Request) -> BoxFuture<'static, Reply> {
        let function = request.function;
        let crossing = self.tracer.call(function.names().1);
        crossing.begin("call", excerpt::arguments(function, &*request.arguments));
        let mut cancel = None;
        if let Some(peer) = &mut request.peer {
            peer.host =
                Arc::new(TracedTurn { host: Arc::clone(&peer.host), call: crossing.clone() });
            cancel.clone_from(&peer.cancel);
        }
        let waiting = Waiting { crossing, if_dropped: Some("abandon") };
        let reply = self.link.call(request);
        Box::pin(async move {
            let log_cancel = || waiting.crossing.begin("cancel", None);
            let reply = noting_cancel(reply, &cancel.unwrap_or_default(), log_cancel).await;
            waiting.end("complete", reply.status, excerpt::completion(function, &reply));
            reply
        })
    }

    fn shutdown(&self) {
        let crossing = self.tracer.call("shutdown");
        crossing.begin("call", None);
        self.link.shutdown();
        crossing.end("complete", abi::TACKROOM_OK, None);
    }

    fn restarts(&self) -> u64 {
        self.link.restarts()
    }

    fn fault(&self) -> Option<String> {
        self.link.fault()
    }

    fn revive(&self) {
        self.link.revive();
    }
}

/// Waits for `reply`. If `cancel` fires meanwhile, it calls `note` once before it returns.
async fn noting_cancel<T>(
    reply: impl Future<Output = T>,
    cancel: &CancellationToken,
    note: impl FnOnce(),
) -> T {
    let mut reply = pin!(reply);
    // Polling `reply` is what tells the plugin to stop, so the token is looked at first.
    let ready = tokio::select! {
        biased;
        () = cancel.cancelled() => None,
        ready = &mut reply => Some(ready),
    };
    // The token can also fire during that poll, and a quick plugin has then already answered.
    if cancel.is_cancelled() {
        note();
    }
    match ready {
        Some(ready) => ready,
        None => reply.await,
    }
}

impl Drop for TracedLink {
    /// Dropping the inner link shuts the instance down in the background, if it is still running.
    fn drop(&mut self) {
        self.tracer.call("shutdown").begin("release", None);
    }
}

struct TracedTurn {
    host: Arc<dyn TurnHost>,
    call: Crossing,
}

impl TurnHost for TracedTurn {
    fn emit(&self, event: Event) {
        self.call.inner("emit").begin("event", Some(excerpt::event(&event)));
        self.host.emit(event);
    }

    fn emit_text(&self, text: &str) {
        self.call.inner("emit_text").begin("event", Some(excerpt::streamed(text)));
        self.host.emit_text(text);
    }

    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply> {
        let crossing = self.call.inner(service_name(service));
        crossing.begin("request", Some(excerpt::parsed(json)));
        let secret_ids = if service == Service::AskUser { secret_questions(json) } else { vec![] };
        let waiting = Waiting { crossing, if_dropped: Some("withdraw") };
        let reply = self.host.request(service, json);
        Box::pin(async move {
            let reply = reply.await;
            if !secret_ids.is_empty() {
                // The plugin may pass an answer on, to a tool or a guard of any other plugin.
                let answers: Answers = serde_json::from_str(&reply.json).unwrap_or_default();
                let secrets = waiting.crossing.tracer.masker.secrets();
                let secret_answers = secret_ids.iter().filter_map(|id| answers.get(id)?.as_deref());
                secret_answers.for_each(|answer| secrets.add_answer(answer));
            }
            waiting.end("answer", reply.status, excerpt::answer(service, &reply));
            reply
        })
    }
}

/// The service's function, as `tackroom.h` spells it.
fn service_name(service: Service) -> &'static str {
    match service {
        Service::CallTool => "call_tool",
        Service::RequestApproval => "request_approval",
        Service::AskUser => "ask_user",
        Service::ReadHistory => "read_history",
        Service::SaveBinding => "save_binding",
        Service::NormalizeTools => "normalize_tools",
        Service::LogToolDiagnostics => "log_tool_diagnostics",
        Service::ResolveTranscriptPolicy => "resolve_transcript_policy",
        Service::IsSilentPayload => "is_silent_payload",
        Service::ClassifyRunResult => "classify_run_result",
        Service::Observability => "observability",
        Service::CheckToolCall => "check_tool_call",
        Service::SideCompletion => "side_completion",
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::future::join;

    use super::*;

    #[tokio::test]
    async fn a_cancel_is_noted_before_the_plugin_hears_of_it() {
        let (cancel, steps) = (CancellationToken::new(), RefCell::new(vec![]));
        let reply = async {
            cancel.cancelled().await;
            steps.borrow_mut().push("heard");
        };
        let traced = noting_cancel(reply, &cancel, || steps.borrow_mut().push("noted"));
        join(traced, async { cancel.cancel() }).await;
        assert_eq!(steps.into_inner(), ["noted", "heard"]);
    }

    #[tokio::test]
    async fn a_cancel_is_noted_when_it_is_answered_in_the_same_instant() {
        let (cancel, mut noted) = (CancellationToken::new(), false);
        noting_cancel(async { cancel.cancel() }, &cancel, || noted = true).await;
        assert!(noted);
    }

    #[tokio::test]
    async fn a_call_that_nobody_cancels_notes_nothing() {
        let never = || panic!("a cancel was noted");
        assert_eq!(noting_cancel(async { 7 }, &CancellationToken::new(), never).await, 7);
    }
}
