//! The host's policies as a table.

use core::ffi::c_void;

use abi_stable::StableAbi;

use crate::{Completion, Str};

/// The host's table `"plan/1"`: its own policies for an attempt's model, the same for the built-in
/// runtime and every plugin.
///
/// The host applies all of them by itself. A harness asks only when it has tools, history or
/// decisions of its own that should follow the same rules. They are services, as in `"attempt/1"`.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct PlanTable {
    /// Fits `{"tools": [{"name", "description", "inputSchema"}]}` to the provider. The payload's
    /// JSON is `{"tools", "renamed": {new: old}, "diagnostics": [{"tool", "reason"}]}`.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub normalize_tools:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    /// Writes `{"diagnostics": [{"tool", "reason"}]}` to the host's log. The payload is empty.
    ///
    /// Thread:    any. Blocks no longer than a write to standard error.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub log_tool_diagnostics:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    /// Says how `read_history` cleans history for this model. `json` is empty. The payload's JSON
    /// is `{"pairToolCalls", "maxCallIdLen", "keepImages", "providerStateOf"}`.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub resolve_transcript_policy:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    /// Says whether `{"text", "hasMedia"}` means that there is nothing to deliver. The payload's
    /// JSON is `{"silent"}`.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub is_silent_payload:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    /// Judges the end `{"turnCompleted", "promptError", "failure", "assistantTexts",
    /// "reasoningText", "planText"}`, given the side effects that the host has recorded. The
    /// payload's JSON is `{"class", "mayFallBack"}`, where `class` is `empty`, `reasoning-only`,
    /// `planning-only` or null.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub classify_run_result:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    /// Names the attempt for logs and metrics. `json` is empty. The payload's JSON is
    /// `{"resolvedRef", "provider", "model", "harness"}`.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub observability:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
}
