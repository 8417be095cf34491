use core::ffi::c_void;

use abi_stable::StableAbi;

use crate::{Payload, Status, Str};

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct RegistryTable {
    pub register_agent_harness:
        unsafe extern "C" fn(host: *mut c_void, object: *mut c_void, json: Str) -> Status,
    pub register_provider: unsafe extern "C" fn(host: *mut c_void, json: Str) -> Status,
    pub register_agent_tool_result_middleware:
        unsafe extern "C" fn(host: *mut c_void, object: *mut c_void, json: Str) -> Status,
    pub register_tool:
        unsafe extern "C" fn(host: *mut c_void, object: *mut c_void, json: Str) -> Status,
    pub on_agent_end: unsafe extern "C" fn(host: *mut c_void, object: *mut c_void) -> Status,
    pub refuse: unsafe extern "C" fn(host: *mut c_void, reason: Str) -> Status,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct CallTable {
    pub complete: unsafe extern "C" fn(
        host: *mut c_void,
        call: u64,
        status: Status,
        payload: *const Payload,
    ) -> Status,
    pub state: unsafe extern "C" fn(host: *mut c_void, call: u64) -> Status,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Completion {
    pub ctx: *mut c_void,
    pub done:
        Option<unsafe extern "C" fn(ctx: *mut c_void, status: Status, payload: *const Payload)>,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct AttemptTable {
    pub emit_text: unsafe extern "C" fn(host: *mut c_void, attempt: u64, text: Str) -> Status,
    pub emit: unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str) -> Status,
    pub call_tool:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    pub request_approval:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    pub ask_user:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    pub read_history:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    pub save_binding:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    pub withdraw: unsafe extern "C" fn(host: *mut c_void, attempt: u64, ctx: *mut c_void),
}

pub type LogLevel = u32;

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct LogTable {
    pub max_level: unsafe extern "C" fn(host: *mut c_void) -> LogLevel,
    pub log: unsafe extern "C" fn(host: *mut c_void, level: LogLevel, target: Str, message: Str),
}
