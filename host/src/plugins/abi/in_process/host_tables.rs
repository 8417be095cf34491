//! The host functions that plugins call after their entry.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use serde::de::IgnoredAny;
use tackroom_abi::{self as abi, Status, Table};
use tackroom_plugin_api::Failure;
use tackroom_plugin_api::bridge::{Service, TurnHost};

use super::calls::{OpenCall, ServiceCompletion};
use super::checked::{self, Malformed};
use super::observer::{JsonKind, Rule};
use super::registering::{self, report};
use crate::plugins::abi::functions::Reach;

pub(super) unsafe extern "C" fn get_table(host: *mut c_void, name: *const c_char) -> *const c_void {
    fn if_named<T: Table>(name: &CStr, table: &'static T) -> Option<*const c_void> {
        (name == T::NAME).then(|| ptr::from_ref(table).cast())
    }
    if name.is_null() {
        return ptr::null();
    }
    // SAFETY: the plugin lends a NUL-terminated name for this call.
    let name = unsafe { CStr::from_ptr(name) };
    if_named(name, &registering::TABLE)
        .or(if_named(name, &CALL))
        .or(if_named(name, &ATTEMPT))
        .or(if_named(name, &PLAN))
        .or(if_named(name, &LOG))
        .or(if_named(name, &registering::HOOKS))
        .or(if_named(name, &registering::CATALOG))
        .or(if_named(name, &TURN))
        .or(if_named(name, &ATTEMPT_GUARD))
        .filter(|_| !registering::is_hidden(host, name))
        .unwrap_or(ptr::null())
}

static CALL: abi::CallTable = abi::CallTable { complete, state };
static LOG: abi::LogTable = abi::LogTable { max_level, log };

/// Defines the C function for one service.
macro_rules! service {
    ($name:ident, $service:expr) => {{
        unsafe extern "C" fn $name(
            host: *mut c_void,
            id: u64,
            json: abi::Str,
            to: abi::Completion,
        ) {
            // SAFETY: the plugin lends `json` for this call.
            unsafe { serve(host, id, stringify!($name), $service, json, to) }
        }
        $name
    }};
}

static ATTEMPT: abi::AttemptTable = abi::AttemptTable {
    emit_text,
    emit,
    call_tool: service!(call_tool, Service::CallTool),
    request_approval: service!(request_approval, Service::RequestApproval),
    ask_user: service!(ask_user, Service::AskUser),
    read_history: service!(read_history, Service::ReadHistory),
    save_binding: service!(save_binding, Service::SaveBinding),
    withdraw,
};

static PLAN: abi::PlanTable = abi::PlanTable {
    normalize_tools: service!(normalize_tools, Service::NormalizeTools),
    log_tool_diagnostics: service!(log_tool_diagnostics, Service::LogToolDiagnostics),
    resolve_transcript_policy: service!(
        resolve_transcript_policy,
        Service::ResolveTranscriptPolicy
    ),
    is_silent_payload: service!(is_silent_payload, Service::IsSilentPayload),
    classify_run_result: service!(classify_run_result, Service::ClassifyRunResult),
    observability: service!(observability, Service::Observability),
};

static TURN: abi::TurnTable = abi::TurnTable {
    emit: emit_in_turn,
    side_completion: service!(side_completion, Service::SideCompletion),
    withdraw,
};

static ATTEMPT_GUARD: abi::AttemptGuardTable =
    abi::AttemptGuardTable { check_tool_call: service!(check_tool_call, Service::CheckToolCall) };

/// Keeps a panic in the host, or in an embedder's code, from unwinding into the plugin.
fn catch_panic(work: impl FnOnce() -> Status) -> Status {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(abi::TACKROOM_FAILED)
}

fn malformed_argument(host: *mut c_void, function: &str, malformed: &Malformed) -> Failure {
    let failure = Failure::harness(format_args!("it passed `{function}` {malformed}"));
    report(host.addr(), Rule::WellFormed, &failure);
    failure
}

unsafe extern "C" fn complete(
    host: *mut c_void,
    id: u64,
    status: Status,
    payload: *const abi::Payload,
) -> Status {
    catch_panic(|| {
        let Some(call) = OpenCall::find(host, id) else {
            let what = "it completed a call that was over already, or was another instance's";
            report(host.addr(), Rule::OneEnd, what);
            return abi::TACKROOM_GONE;
        };
        let needs_payload = call.function.rules().needs_payload && status == abi::TACKROOM_OK;
        let reply = if needs_payload && payload.is_null() {
            Err(Malformed::Pointer(1))
        } else {
            // SAFETY: the plugin lends `payload` for this call.
            unsafe { checked::reply(status, payload) }
        };
        match reply {
            Ok(reply) => {
                if call.complete(reply) {
                    abi::TACKROOM_OK
                } else {
                    abi::TACKROOM_GONE
                }
            }
            Err(malformed) => {
                call.complete(malformed_argument(host, "complete", &malformed).into());
                abi::TACKROOM_INVALID
            }
        }
    })
}

unsafe extern "C" fn state(host: *mut c_void, id: u64) -> Status {
    OpenCall::find(host, id).map_or(abi::TACKROOM_GONE, |call| call.state())
}

/// Runs `work` for an open call that has this `reach`, and fails the call if it passed something
/// malformed.
fn in_call(
    host: *mut c_void,
    id: u64,
    reach: Reach,
    function: &str,
    work: impl FnOnce(&OpenCall, &dyn TurnHost) -> Result<(), Malformed>,
) -> Status {
    catch_panic(|| {
        let Some(call) = OpenCall::find(host, id) else {
            let whose = "a call that was over, or was another instance's";
            report(host.addr(), Rule::InTime, format_args!("it called `{function}` for {whose}"));
            return abi::TACKROOM_GONE;
        };
        let turn = call.turn().filter(|_| call.function.rules().reach >= reach);
        let Some(turn) = turn else { return abi::TACKROOM_GONE };
        match work(&call, &*turn) {
            Ok(()) => call.state(),
            Err(malformed) => {
                call.fail(malformed_argument(host, function, &malformed));
                abi::TACKROOM_INVALID
            }
        }
    })
}

unsafe extern "C" fn emit_text(host: *mut c_void, id: u64, text: abi::Str) -> Status {
    in_call(host, id, Reach::Attempt, "emit_text", |_, turn| {
        // SAFETY: the plugin lends `text` for this call.
        unsafe { checked::text(text) }.map(|text| turn.emit_text(text))
    })
}

unsafe extern "C" fn emit(host: *mut c_void, id: u64, json: abi::Str) -> Status {
    // SAFETY: the plugin lends `json` for this call.
    unsafe { emit_with(Reach::Attempt, host, id, json) }
}

unsafe extern "C" fn emit_in_turn(host: *mut c_void, id: u64, json: abi::Str) -> Status {
    // SAFETY: the plugin lends `json` for this call.
    unsafe { emit_with(Reach::Turn, host, id, json) }
}

/// # Safety
/// The plugin lends `json` for this call.
unsafe fn emit_with(reach: Reach, host: *mut c_void, id: u64, json: abi::Str) -> Status {
    in_call(host, id, reach, "emit", |_, turn| {
        // SAFETY: the caller's promise.
        unsafe { registering::parse(host, JsonKind::Event, json) }.map(|event| turn.emit(event))
    })
}

/// # Safety
/// The plugin lends `json` for this call.
unsafe fn serve(
    host: *mut c_void,
    id: u64,
    function: &str,
    service: Service,
    json: abi::Str,
    completion: abi::Completion,
) {
    let mut answer = Some(ServiceCompletion::new(completion));
    let reach = if service == Service::SideCompletion { Reach::Turn } else { Reach::Attempt };
    let status = in_call(host, id, reach, function, |call, _| {
        // SAFETY: the caller's promise.
        let json = unsafe { checked::json_text(json) }?;
        serde_json::from_str::<IgnoredAny>(json)?;
        if let Some(answer) = answer.take() {
            call.serve(service, json, answer);
        }
        Ok(())
    });
    if let Some(mut unserved) = answer {
        unserved.reply.status = status;
    }
}

unsafe extern "C" fn withdraw(host: *mut c_void, id: u64, ctx: *mut c_void) {
    OpenCall::find(host, id).inspect(|call| call.withdraw(ctx));
}

unsafe extern "C" fn max_level(_host: *mut c_void) -> abi::LogLevel {
    crate::plugins::abi::log::max_level()
}

unsafe extern "C" fn log(
    host: *mut c_void,
    level: abi::LogLevel,
    target: abi::Str,
    message: abi::Str,
) {
    // SAFETY: the plugin lends both texts for this call.
    let texts = unsafe { (checked::text(target), checked::text(message)) };
    if let (Err(malformed), _) | (_, Err(malformed)) = &texts {
        report(host.addr(), Rule::WellFormed, format_args!("it passed `log` {malformed}"));
    }
    let (Some(plugin), (Ok(part), Ok(message))) = (registering::name_of(host), texts) else {
        return;
    };
    let part = (!part.is_empty()).then_some(part);
    catch_panic(|| {
        crate::plugins::abi::log::record(&plugin, level, part, message);
        abi::TACKROOM_OK
    });
}
