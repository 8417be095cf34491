//! The services that ABI 1.1 adds to a turn.

use core::ffi::c_void;

use abi_stable::StableAbi;

use crate::{Completion, Status, Str};

/// The host's table `"turn/1"`: what any call that belongs to a turn can do. Since ABI 1.1.
///
/// `call` is the id of an open call of `run_attempt`, `compact`, `execute`, `before_tool_call`,
/// `before_prompt` or `agent_end`. A malformed argument fails that call. Services complete as those
/// of `"attempt/1"` do.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct TurnTable {
    /// Reports `{"type": "notice", "text"}`, which the user is shown in full and which stays on the
    /// screen, or `{"type": "progress", "text"}`. Only an attempt can report other events.
    ///
    /// Thread:    any; events are kept in the order of the calls. Never blocks.
    /// Ownership: `json` is borrowed for this call.
    /// Lifetime:  until `call` is completed.
    /// Returns:   TACKROOM_OK; TACKROOM_CANCELLED; TACKROOM_INVALID; TACKROOM_GONE.
    pub emit: unsafe extern "C" fn(host: *mut c_void, call: u64, json: Str) -> Status,
    /// Asks a model once, without tools or history: `{"prompt", "instructions", "model",
    /// "maxTokens"}`. `model` is `provider/model`, and the turn's own by default. The payload's text
    /// is the answer, and its JSON is `{"model", "usage", "truncated"}`. It leaves no session and
    /// fires no hook, and its usage counts towards the turn.
    ///
    /// Thread:    any. Never blocks. Several may be open at once.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub side_completion:
        unsafe extern "C" fn(host: *mut c_void, call: u64, json: Str, completion: Completion),
    /// Withdraws the open services of this call whose completion has this `ctx`. Each still
    /// completes, as TACKROOM_CANCELLED unless its answer was already on the way.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `ctx` is only compared.
    /// Lifetime:  any time; it does nothing if no such service is open.
    pub withdraw: unsafe extern "C" fn(host: *mut c_void, call: u64, ctx: *mut c_void),
}

/// The host's table `"attempt.guard/1"`, for a harness that declares `asksBeforeTools`. Since
/// ABI 1.1.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct AttemptGuardTable {
    /// Shows the guards a call of the harness's own tool, `{"id", "name", "args", "canRewrite"}`,
    /// before it runs. `id` is that of its `tool_start` event, which may come before or after.
    /// `canRewrite` says that the harness can run the tool with other arguments. A call without
    /// a `name` or without `args` is not allowed.
    ///
    /// The payload's JSON is `{"allowed", "reason", "args", "approved"}`; any other status is a no.
    /// If `args` is there, the tool must run with those. `approved` says that a person has just
    /// approved this call, so that the harness need not ask again.
    ///
    /// The harness must use it whenever the attempt's `toolPolicy.guarded` is true. The attempt
    /// fails if a `tool_end` reports success for a call that was not allowed here.
    ///
    /// Thread:    any. Never blocks. Several may be open at once.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub check_tool_call:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
}
