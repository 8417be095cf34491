use core::ffi::c_void;

use abi_stable::StableAbi;

use crate::{Completion, Str};

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct PlanTable {
    pub normalize_tools:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    pub log_tool_diagnostics:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    pub resolve_transcript_policy:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    pub is_silent_payload:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    pub classify_run_result:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    pub observability:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
}
