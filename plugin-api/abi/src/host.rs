//! The tables that the host offers.

use core::ffi::c_void;

use abi_stable::StableAbi;

use crate::{Payload, Status, Str};

/// The host's table `"registry/1"`.
///
/// Each `register` function takes an `object`, which the host hands back as the first argument of
/// the functions in the matching plugin table. One failed registration refuses the whole plugin.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct RegistryTable {
    /// Registers a harness, served by the plugin's `"harness/1"`. `json` is `{"id", "label",
    /// "nativeTools": "none" | "switchable" | "always", "hasOwnSandbox", "canCompact", "canSteer",
    /// "reportsSteering", "ignoresWorkspace", "asksBeforeTools", "readsWorkspaceInstructions"}`;
    /// only `id` is required.
    ///
    /// - `hasOwnSandbox`: native tools run commands in the runtime's own sandbox. When an attempt
    ///   ends, the host undoes any Git setting that those commands added.
    /// - `reportsSteering`: the harness emits `steering_consumed`. If it does not, the host stores
    ///   steering text at the moment when `steer` accepts it.
    /// - `ignoresWorkspace`: the harness reaches the workspace only through host tools. The host
    ///   then creates a session's own folder only when a tool is called.
    /// - `asksBeforeTools`: the harness calls `check_tool_call` before each call of its own tools.
    ///   Without it, those tools must be off while a guard is enabled.
    /// - `readsWorkspaceInstructions`: the runtime reads the workspace's `AGENTS.md` or `CLAUDE.md`
    ///   by itself. Without it, the host adds that file to the attempt's instructions.
    ///
    /// Thread:    any, until the entry returns. Never blocks.
    /// Ownership: `json` is borrowed for this call. `object` stays the plugin's and may be null.
    /// Lifetime:  `object` must stay valid until `shutdown`.
    /// Returns:   TACKROOM_OK; TACKROOM_INVALID; TACKROOM_GONE after the entry has returned.
    pub register_agent_harness:
        unsafe extern "C" fn(host: *mut c_void, object: *mut c_void, json: Str) -> Status,
    /// Registers a provider. `json` is `{"id", "label", "models": [{"id", "name",
    /// "contextWindow", "maxTokens"}], "baseUrl", "api", "apiKeyEnv", "loginHarness"}`; only `id`
    /// is required.
    ///
    /// Thread:    any, until the entry returns. Never blocks.
    /// Ownership: `json` is borrowed for this call.
    /// Lifetime:  the provider is listed until `shutdown`.
    /// Returns:   TACKROOM_OK; TACKROOM_INVALID; TACKROOM_GONE after the entry has returned.
    pub register_provider: unsafe extern "C" fn(host: *mut c_void, json: Str) -> Status,
    /// Registers middleware, served by the plugin's `"middleware/1"`, for the runtimes in the
    /// manifest's `contracts.agentToolResultMiddleware`. `json` is `{"tools": [glob]}`; without
    /// globs it sees every tool.
    ///
    /// Thread:    any, until the entry returns. Never blocks.
    /// Ownership: `json` is borrowed for this call. `object` stays the plugin's and may be null.
    /// Lifetime:  `object` must stay valid until `shutdown`.
    /// Returns:   TACKROOM_OK; TACKROOM_INVALID; TACKROOM_GONE after the entry has returned.
    pub register_agent_tool_result_middleware:
        unsafe extern "C" fn(host: *mut c_void, object: *mut c_void, json: Str) -> Status,
    /// Registers a tool, served by the plugin's `"tool/1"`. `json` is `{"name", "description",
    /// "inputSchema", "readOnly"}`.
    ///
    /// Thread:    any, until the entry returns. Never blocks.
    /// Ownership: `json` is borrowed for this call. `object` stays the plugin's and may be null.
    /// Lifetime:  `object` must stay valid until `shutdown`.
    /// Returns:   TACKROOM_OK; TACKROOM_INVALID; TACKROOM_GONE after the entry has returned.
    pub register_tool:
        unsafe extern "C" fn(host: *mut c_void, object: *mut c_void, json: Str) -> Status,
    /// Registers a hook for finished turns, served by the plugin's `"agent_end/1"`.
    ///
    /// Thread:    any, until the entry returns. Never blocks.
    /// Ownership: `object` stays the plugin's and may be null.
    /// Lifetime:  `object` must stay valid until `shutdown`.
    /// Returns:   TACKROOM_OK; TACKROOM_GONE after the entry has returned.
    pub on_agent_end: unsafe extern "C" fn(host: *mut c_void, object: *mut c_void) -> Status,
    /// Refuses the plugin, with a reason for the operator. The entry should return its result.
    ///
    /// Thread:    any, until the entry returns. Never blocks.
    /// Ownership: `reason` is borrowed for this call.
    /// Lifetime:  the refusal is final for this instance.
    /// Returns:   TACKROOM_FAILED.
    pub refuse: unsafe extern "C" fn(host: *mut c_void, reason: Str) -> Status,
}

/// The host's table `"call/1"`: the end of every call into the plugin.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct CallTable {
    /// Completes a call, exactly once.
    ///
    /// Thread:    any, also inside the function that started the call. Never blocks, and calls
    ///            nothing in the plugin.
    /// Ownership: `payload` may be null and is borrowed for this call.
    /// Lifetime:  the call's arguments end here, or when the starting function returns if that
    ///            is later. Services that are still open complete as TACKROOM_CANCELLED.
    /// Returns:   TACKROOM_OK; TACKROOM_GONE if the call was over already; TACKROOM_INVALID for a
    ///            malformed payload, which completes the call as failed.
    pub complete: unsafe extern "C" fn(
        host: *mut c_void,
        call: u64,
        status: Status,
        payload: *const Payload,
    ) -> Status,
    /// Says whether a call should go on, for plugins that poll and have no `"cancel/1"`.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: nothing changes hands.
    /// Lifetime:  any time, also after the call is over.
    /// Returns:   TACKROOM_OK; TACKROOM_CANCELLED if it should wind down and complete;
    ///            TACKROOM_GONE if it is over.
    pub state: unsafe extern "C" fn(host: *mut c_void, call: u64) -> Status,
}

/// Where the answer of a service goes.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Completion {
    /// The first argument of `done`. The host never looks at it.
    pub ctx: *mut c_void,
    /// Takes the answer. If this is null, the service runs and its answer is dropped.
    ///
    /// Thread:    any, perhaps inside the function that started the service. So hold no lock that
    ///            this takes while you start one. It should return soon, and may call the host.
    /// Ownership: `payload` is never null and is borrowed for this call.
    /// Lifetime:  called exactly once per service, also when the attempt has ended meanwhile, so
    ///            this is the place to free `ctx`. Open services complete before `shutdown`.
    pub done:
        Option<unsafe extern "C" fn(ctx: *mut c_void, status: Status, payload: *const Payload)>,
}

/// The host's table `"attempt/1"`: what a harness can do while an attempt runs.
///
/// `attempt` is the id of the `run_attempt` or `compact` call. A malformed argument to any of
/// these fails the attempt. A service completes with TACKROOM_OK and the stated payload, or with
/// TACKROOM_FAILED, TACKROOM_INVALID, TACKROOM_CANCELLED or TACKROOM_GONE.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct AttemptTable {
    /// Streams a piece of the reply. A piece ends between characters, never inside one.
    ///
    /// Thread:    any; pieces are kept in the order of the calls. Never blocks.
    /// Ownership: `text` is borrowed for this call.
    /// Lifetime:  until the attempt is completed.
    /// Returns:   TACKROOM_OK; TACKROOM_CANCELLED if the attempt should wind down;
    ///            TACKROOM_INVALID; TACKROOM_GONE.
    pub emit_text: unsafe extern "C" fn(host: *mut c_void, attempt: u64, text: Str) -> Status,
    /// Reports any other event. `json` has a `type`, and unknown types are ignored:
    /// `supersede`, `message_end`, `reasoning {text}`, `plan {text}`, `progress {text}`,
    /// `notice {text}`,
    /// `tool_start {id, name, args}`, `tool_end {id, result: {text, isError, details, media}}`,
    /// `usage {inputTokens, cachedInputTokens, outputTokens}`, `compaction {summary, through}`,
    /// `provider_state {state}`, `steering_consumed`.
    ///
    /// A harness that declares `reportsSteering` emits `steering_consumed` once for each text that
    /// `steer` accepted, in order, when the model gets that text. The host stores the text there,
    /// and delivers it again if it is never consumed. The event may come before `steer` completes.
    ///
    /// Thread:    any; events are kept in the order of the calls. Never blocks.
    /// Ownership: `json` is borrowed for this call.
    /// Lifetime:  until the attempt is completed.
    /// Returns:   as `emit_text`.
    pub emit: unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str) -> Status,
    /// Runs a host tool, `{"id", "name", "args"}`, with policy, approval and middleware, and
    /// records it. The payload is a tool result; a denied or failed call is one too.
    ///
    /// Thread:    any. Never blocks. Several calls may be open at once.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub call_tool:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    /// Asks whether a native tool may act, `{"tool", "summary", "details"}`. The payload's JSON
    /// is `{"approved", "reason"}`; any other status is a no.
    ///
    /// An action that stays within the attempt's sandbox may add `"equivalents": [{"tool",
    /// "command", "path"}]`, the calls of host tools that would do the same. The host may then
    /// approve it by a rule, without asking anybody.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub request_approval:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    /// Asks the user, `{"questions": [{"id", "header", "question", "options": [{"label",
    /// "description"}], "isOther", "isSecret"}]}`. The payload's JSON maps each id to its answer,
    /// or to null.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub ask_user:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    /// Reads the session as it was before this turn, `{"after", "maxTokens", "raw"}`. The
    /// payload's JSON is `{"summary", "truncated", "messages": [{"id", "role", "text", "images",
    /// "toolCalls", "toolCallId", "toolName", "isError", "providerState"}]}`.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub read_history:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    /// Stores any JSON value as this harness's binding for the session; `null` clears it. Save it
    /// in every attempt that uses the native thread, as soon as the thread exists. The payload is
    /// empty; wait for it before you complete the attempt.
    ///
    /// The host offers a binding only with a cursor that is true of its thread:
    ///
    /// - The cursor moves to the attempt's last stored message if the attempt saved the binding and
    ///   then completed, failed because of the model, or was cancelled after some output.
    /// - The cursor stays if the attempt completed without saving.
    /// - After any other end, the host calls `reset` with the binding and offers none. That is a
    ///   crash, a `harness_failure`, a cancel before any output, or a failure without saving. The
    ///   host does the same if an earlier attempt of a fallback chain has given the thread this
    ///   turn's prompt.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
    /// Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
    pub save_binding:
        unsafe extern "C" fn(host: *mut c_void, attempt: u64, json: Str, completion: Completion),
    /// Withdraws the open services of this attempt whose completion has this `ctx`, such as a
    /// question that the runtime no longer asks. Each still completes, as TACKROOM_CANCELLED
    /// unless its answer was already on the way.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `ctx` is only compared.
    /// Lifetime:  any time; it does nothing if no such service is open.
    pub withdraw: unsafe extern "C" fn(host: *mut c_void, attempt: u64, ctx: *mut c_void),
}

/// A log level: 1 error, 2 warning, 3 information, 4 debug, 5 trace.
pub type LogLevel = u32;

/// The host's table `"log/1"`.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct LogTable {
    /// The most detailed level that the host's log keeps from plugins; 0 if it keeps nothing.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: nothing changes hands.
    /// Lifetime:  any time.
    pub max_level: unsafe extern "C" fn(host: *mut c_void) -> LogLevel,
    /// Writes one record to the host's log, under the plugin's id. `target` names the part of the
    /// plugin that speaks, and may be empty. Malformed text is dropped.
    ///
    /// Thread:    any. Blocks no longer than a write to standard error.
    /// Ownership: both texts are borrowed for this call.
    /// Lifetime:  any time, also after `shutdown`.
    pub log: unsafe extern "C" fn(host: *mut c_void, level: LogLevel, target: Str, message: Str),
}
