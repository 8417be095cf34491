//! The types that ABI 1.1 adds.

#![allow(non_local_definitions)]

use core::ffi::{CStr, c_void};

use abi_stable::StableAbi;
use abi_stable::type_layout::TypeLayout;
use tackroom_frozen_abi::{Completion, Status, Str};

pub static LAYOUTS: &[(&CStr, &TypeLayout)] = &[
    (c"hooks/1", HooksTable::LAYOUT),
    (c"catalog/1", CatalogTable::LAYOUT),
    (c"turn/1", TurnTable::LAYOUT),
    (c"attempt.guard/1", AttemptGuardTable::LAYOUT),
    (c"before_tool_call/1", BeforeToolCallTable::LAYOUT),
    (c"before_prompt/1", BeforePromptTable::LAYOUT),
    (c"list_models/1", ListModelsTable::LAYOUT),
];

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct HooksTable {
    pub register_guard: unsafe extern "C" fn(host: *mut c_void, object: *mut c_void) -> Status,
    pub register_prompt_hook:
        unsafe extern "C" fn(host: *mut c_void, object: *mut c_void) -> Status,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct ToolCallEvent {
    pub tool: Str,
    pub runtime: Str,
    pub session: Str,
    pub agent: Str,
    pub run: Str,
    pub call_id: Str,
    pub args: Str,
    pub json: Str,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct BeforeToolCallTable {
    pub before_tool_call: Option<
        unsafe extern "C" fn(object: *mut c_void, call: u64, event: *const ToolCallEvent) -> Status,
    >,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct BeforePromptTable {
    pub before_prompt: Option<
        unsafe extern "C" fn(object: *mut c_void, call: u64, prompt: Str, json: Str) -> Status,
    >,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct CatalogTable {
    pub register_model_list:
        unsafe extern "C" fn(host: *mut c_void, object: *mut c_void, provider: Str) -> Status,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct ListModelsTable {
    pub list_models: Option<unsafe extern "C" fn(object: *mut c_void, call: u64) -> Status>,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct TurnTable {
    pub emit: unsafe extern "C" fn(host: *mut c_void, call: u64, json: Str) -> Status,
    pub side_completion:
        unsafe extern "C" fn(host: *mut c_void, call: u64, json: Str, completion: Completion),
    pub withdraw: unsafe extern "C" fn(host: *mut c_void, call: u64, ctx: *mut c_void),
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct AttemptGuardTable {
    pub check_tool_call:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
}
