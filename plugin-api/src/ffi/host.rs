//! Calls from the plugin into the host.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use tackroom_abi::{self as abi, Status, Table};
use tokio::sync::oneshot;

use super::view::{self, lend};
use crate::bridge::{Reply, Service, TurnHost};
use crate::{Event, Failure};

/// The host's context and tables, which are valid until the process ends.
#[derive(Clone, Copy)]
pub(super) struct HostLink {
    ctx: *mut c_void,
    pub(super) registry: &'static abi::RegistryTable,
    pub(super) log: &'static abi::LogTable,
    call: &'static abi::CallTable,
    attempt: &'static abi::AttemptTable,
    plan: &'static abi::PlanTable,
    // A host of ABI 1.0 lacks the rest.
    pub(super) hooks: Option<&'static abi::HooksTable>,
    pub(super) catalog: Option<&'static abi::CatalogTable>,
    turn: Option<&'static abi::TurnTable>,
    guard: Option<&'static abi::AttemptGuardTable>,
}

// SAFETY: `ctx` is opaque, and every host function may be called from any thread.
unsafe impl Send for HostLink {}
// SAFETY: as above.
unsafe impl Sync for HostLink {}

impl HostLink {
    /// # Safety
    /// `host` is what a host passed to the entry.
    pub(super) unsafe fn new(host: &abi::Host) -> Option<Self> {
        unsafe fn table<T: Table>(host: &abi::Host) -> Option<&'static T> {
            // SAFETY: a table's name fixes its type, and the host's tables live for ever.
            unsafe { (host.get_table)(host.ctx, T::NAME.as_ptr()).cast::<T>().as_ref() }
        }
        // SAFETY: the caller's promise.
        unsafe {
            Some(Self {
                ctx: host.ctx,
                registry: table(host)?,
                log: table(host)?,
                call: table(host)?,
                attempt: table(host)?,
                plan: table(host)?,
                hooks: table(host),
                catalog: table(host),
                turn: table(host),
                guard: table(host),
            })
        }
    }

    pub(super) fn ctx(&self) -> *mut c_void {
        self.ctx
    }

    pub(super) fn complete(&self, call: u64, reply: &Reply) {
        // SAFETY: the payload is lent for the length of the call.
        view::with_payload(reply, |payload| unsafe {
            (self.call.complete)(self.ctx, call, reply.status, payload)
        });
    }

    pub(super) fn should_stop(&self, call: u64) -> bool {
        // SAFETY: `state` takes any id at any time.
        unsafe { (self.call.state)(self.ctx, call) != abi::TACKROOM_OK }
    }
}

/// The failure of something that needs a table which this host does not have.
pub(super) fn missing<T: Table>() -> Failure {
    Failure::harness(format_args!(
        "it needs the table {:?}, which this host lacks; upgrade Tackroom",
        T::NAME
    ))
}

/// The connection from one call to its turn.
pub(super) struct TurnLink {
    pub(super) host: HostLink,
    pub(super) call: u64,
}

type StartService = unsafe extern "C" fn(*mut c_void, u64, abi::Str, abi::Completion);

impl TurnLink {
    fn function(&self, service: Service) -> Result<StartService, Failure> {
        let HostLink { attempt, plan, turn, guard, .. } = self.host;
        Ok(match service {
            Service::CallTool => attempt.call_tool,
            Service::RequestApproval => attempt.request_approval,
            Service::AskUser => attempt.ask_user,
            Service::ReadHistory => attempt.read_history,
            Service::SaveBinding => attempt.save_binding,
            Service::NormalizeTools => plan.normalize_tools,
            Service::LogToolDiagnostics => plan.log_tool_diagnostics,
            Service::ResolveTranscriptPolicy => plan.resolve_transcript_policy,
            Service::IsSilentPayload => plan.is_silent_payload,
            Service::ClassifyRunResult => plan.classify_run_result,
            Service::Observability => plan.observability,
            Service::CheckToolCall => {
                guard.ok_or_else(missing::<abi::AttemptGuardTable>)?.check_tool_call
            }
            Service::SideCompletion => turn.ok_or_else(missing::<abi::TurnTable>)?.side_completion,
        })
    }
}

impl TurnHost for TurnLink {
    fn emit(&self, event: Event) {
        let (emit, event) = match (event, self.host.turn) {
            (Event::Text { text }, _) => return self.emit_text(&text),
            (event @ (Event::Notice { .. } | Event::Progress { .. }), Some(turn)) => {
                (turn.emit, event)
            }
            // A host of ABI 1.0 would ignore a notice.
            (Event::Notice { text }, None) => (self.host.attempt.emit, Event::Progress { text }),
            (event, _) => (self.host.attempt.emit, event),
        };
        let json = serde_json::json!(event).to_string();
        // SAFETY: the text is lent for the length of the call.
        unsafe { emit(self.host.ctx, self.call, lend(&json)) };
    }

    fn emit_text(&self, text: &str) {
        // SAFETY: the text is lent for the length of the call.
        unsafe { (self.host.attempt.emit_text)(self.host.ctx, self.call, lend(text)) };
    }

    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply> {
        let start = match self.function(service) {
            Ok(start) => start,
            Err(failure) => return Box::pin(ready(failure.into())),
        };
        let (sender, receiver) = oneshot::channel();
        let service_id = NEXT_SERVICE_ID.fetch_add(1, Ordering::Relaxed);
        OPEN_SERVICES.lock().insert(service_id, sender);
        let open = OpenService { host: self.host, call: self.call, service_id };
        let completion = abi::Completion { ctx: open.ctx(), done: Some(done) };
        // SAFETY: the text is lent for the length of the call, and `ctx` is only a number.
        unsafe { start(self.host.ctx, self.call, lend(json), completion) };
        Box::pin(async move {
            let _open = open;
            receiver.await.unwrap_or_else(|_| Reply::status(abi::TACKROOM_GONE))
        })
    }
}

/// A service's context is a number and not an address, because `withdraw` compares contexts and
/// an address can be reused.
static OPEN_SERVICES: Mutex<BTreeMap<usize, oneshot::Sender<Reply>>> = Mutex::new(BTreeMap::new());
static NEXT_SERVICE_ID: AtomicUsize = AtomicUsize::new(1);

/// Withdraws its service if that is still open when the future is dropped.
struct OpenService {
    host: HostLink,
    call: u64,
    service_id: usize,
}

impl OpenService {
    fn ctx(&self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.service_id)
    }
}

impl Drop for OpenService {
    fn drop(&mut self) {
        let unanswered = OPEN_SERVICES.lock().remove(&self.service_id);
        if unanswered.is_some() {
            let withdraw = self.host.turn.map_or(self.host.attempt.withdraw, |turn| turn.withdraw);
            // SAFETY: `withdraw` only compares its arguments.
            unsafe { withdraw(self.host.ctx, self.call, self.ctx()) };
        }
    }
}

unsafe extern "C" fn done(ctx: *mut c_void, status: Status, payload: *const abi::Payload) {
    let Some(sender) = OPEN_SERVICES.lock().remove(&ctx.addr()) else { return };
    // SAFETY: the host lends a valid payload for this call, and all of it is copied.
    let reply = unsafe {
        let payload = &*payload;
        Reply {
            status,
            text: view::text(payload.text).to_owned(),
            json: view::text(payload.json).to_owned(),
            media: view::copy_media(payload.media, payload.media_len),
        }
    };
    // Sending runs a waker, which an author may have written. The receiver is gone if its future
    // was dropped a moment ago.
    let _ = catch_unwind(AssertUnwindSafe(|| sender.send(reply)));
}
