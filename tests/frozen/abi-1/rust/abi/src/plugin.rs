use core::ffi::c_void;

use abi_stable::StableAbi;

use crate::{Attempt, ModelQuery, Status, Str, ToolResultEvent};

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct HarnessTable {
    pub supports: Option<
        unsafe extern "C" fn(object: *mut c_void, call: u64, query: *const ModelQuery) -> Status,
    >,
    pub run_attempt: Option<
        unsafe extern "C" fn(object: *mut c_void, call: u64, attempt: *const Attempt) -> Status,
    >,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct ResetTable {
    pub reset: Option<unsafe extern "C" fn(object: *mut c_void, call: u64, json: Str) -> Status>,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct CompactTable {
    pub compact: Option<
        unsafe extern "C" fn(object: *mut c_void, call: u64, attempt: *const Attempt) -> Status,
    >,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct SteerTable {
    pub steer:
        Option<unsafe extern "C" fn(object: *mut c_void, call: u64, run: Str, text: Str) -> Status>,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct DiagnoseTable {
    pub diagnose: Option<unsafe extern "C" fn(object: *mut c_void, call: u64) -> Status>,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct MiddlewareTable {
    pub transform: Option<
        unsafe extern "C" fn(
            object: *mut c_void,
            call: u64,
            event: *const ToolResultEvent,
        ) -> Status,
    >,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct ToolTable {
    pub execute: Option<
        unsafe extern "C" fn(object: *mut c_void, call: u64, args: Str, json: Str) -> Status,
    >,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct AgentEndTable {
    pub agent_end:
        Option<unsafe extern "C" fn(object: *mut c_void, call: u64, json: Str) -> Status>,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct CancelTable {
    pub cancel: Option<unsafe extern "C" fn(ctx: *mut c_void, call: u64)>,
}
