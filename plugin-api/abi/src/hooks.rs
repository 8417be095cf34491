//! Hooks that act before something happens: guards and prompt hooks.

use core::ffi::c_void;

use abi_stable::StableAbi;

use crate::{Status, Str};

/// The host's table `"hooks/1"`. Since ABI 1.1.
///
/// A plugin that uses it has `"hooks/1"` in its manifest's `requires`, and `"*"` in its
/// `contracts.agentToolResultMiddleware`. Its entry calls `refuse` if this table is null. A host of
/// ABI 1.0 then fails its turns, and does not run them unguarded.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct HooksTable {
    /// Registers a guard, served by the plugin's `"before_tool_call/1"`.
    ///
    /// Thread:    any, until the entry returns. Never blocks.
    /// Ownership: `object` stays the plugin's and may be null.
    /// Lifetime:  `object` must stay valid until `shutdown`.
    /// Returns:   TACKROOM_OK; TACKROOM_GONE after the entry has returned.
    pub register_guard: unsafe extern "C" fn(host: *mut c_void, object: *mut c_void) -> Status,
    /// Registers a prompt hook, served by the plugin's `"before_prompt/1"`.
    ///
    /// Thread:    any, until the entry returns. Never blocks.
    /// Ownership: `object` stays the plugin's and may be null.
    /// Lifetime:  `object` must stay valid until `shutdown`.
    /// Returns:   TACKROOM_OK; TACKROOM_GONE after the entry has returned.
    pub register_prompt_hook:
        unsafe extern "C" fn(host: *mut c_void, object: *mut c_void) -> Status,
}

/// A tool call that has not run yet. Since ABI 1.1.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct ToolCallEvent {
    /// The tool's name. A harness's own tool has the name that its runtime gives it.
    pub tool: Str,
    /// The id of the harness that runs the turn.
    pub runtime: Str,
    /// The session's key.
    pub session: Str,
    /// The agent's id.
    pub agent: Str,
    /// The turn's id.
    pub run: Str,
    /// The tool call's id.
    pub call_id: Str,
    /// The arguments, as JSON.
    pub args: Str,
    /// `{"workspace", "native", "canRewrite"}`. `native` says that the tool is the harness's own.
    pub json: Str,
}

/// The plugin's table `"before_tool_call/1"`, required if it registers a guard. Since ABI 1.1.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct BeforeToolCallTable {
    /// Starts a call that decides on one tool call. TACKROOM_UNCHANGED passes it. TACKROOM_OK
    /// carries one of these as its JSON:
    ///
    /// - `{"decision": "pass"}`: the same as TACKROOM_UNCHANGED.
    /// - `{"decision": "deny"}`: the call does not run. The payload's text tells the model why.
    /// - `{"decision": "ask"}`: a person must approve it. The payload's text tells the person why.
    /// - `{"decision": "rewrite", "args": {...}}`: it goes on with these arguments. If `canRewrite`
    ///   is false, the call is denied.
    ///
    /// With any other answer, or none within 30 seconds, the call is denied. `call` can be used
    /// with `"turn/1"`.
    ///
    /// Thread:    any, and concurrently with any other call.
    /// Ownership: `event` is the host's.
    /// Lifetime:  `event` is valid until this has returned and the call is completed.
    /// Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
    pub before_tool_call: Option<
        unsafe extern "C" fn(object: *mut c_void, call: u64, event: *const ToolCallEvent) -> Status,
    >,
}

/// The plugin's table `"before_prompt/1"`, required if it registers a prompt hook. Since ABI 1.1.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct BeforePromptTable {
    /// Starts a call that sees a turn before any model does. `json` is `{"session", "run", "agent",
    /// "model", "harness", "workspace", "imageCount", "instructions", "history"}`. The last two are
    /// what the caller brings beside the prompt, as a client of the OpenAI API does.
    ///
    /// TACKROOM_UNCHANGED lets the turn go on. TACKROOM_OK carries one of these as its JSON:
    ///
    /// - `{"decision": "pass"}`: the same as TACKROOM_UNCHANGED.
    /// - `{"decision": "add"}`: the model gets the payload's text before the prompt.
    /// - `{"decision": "refuse"}`: the turn fails. The payload's text tells the user why.
    ///
    /// With any other answer, or none within 30 seconds, the turn fails. `call` can be used with
    /// `"turn/1"`.
    ///
    /// Thread:    any, and concurrently with any other call.
    /// Ownership: both texts are the host's.
    /// Lifetime:  they are valid until this has returned and the call is completed.
    /// Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
    pub before_prompt: Option<
        unsafe extern "C" fn(object: *mut c_void, call: u64, prompt: Str, json: Str) -> Status,
    >,
}
