//! Statuses, and the values that calls carry.

use core::ffi::c_char;

use abi_stable::StableAbi;

/// How a call went. A status that the receiver does not know is a failure.
pub type Status = u32;

/// Success. From a function that starts a call: the call is, or will be, completed.
pub const TACKROOM_OK: Status = 0;
/// Middleware, a guard or a prompt hook leaves things as they are.
pub const TACKROOM_UNCHANGED: Status = 1;
/// A harness declines a model. The payload's text may say why.
pub const TACKROOM_UNSUPPORTED: Status = 2;
/// The work was asked to stop.
pub const TACKROOM_CANCELLED: Status = 3;
/// The work failed. The payload's text says why, and its JSON may be `{"kind", "retryAfterMs"}`,
/// where `kind` is `rate_limit`, `overloaded`, `auth`, `billing`, `model_timeout`,
/// `context_overflow`, `model_error`, `tool_loop` or, by default, `harness_failure`.
pub const TACKROOM_FAILED: Status = 4;
/// An argument broke the rules: a null pointer, text that is not UTF-8, or malformed JSON.
pub const TACKROOM_INVALID: Status = 5;
/// The call is over, or never existed. Nothing was done.
pub const TACKROOM_GONE: Status = 6;

/// UTF-8 text, not terminated. When `len` is 0, `ptr` may be null or any other value.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Str {
    /// The first byte.
    pub ptr: *const c_char,
    /// The number of bytes.
    pub len: usize,
}

/// A file's content with its type.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Media {
    /// The media type, such as `image/png`.
    pub mime: Str,
    /// The first byte; may be null when `len` is 0.
    pub data: *const u8,
    /// The number of bytes.
    pub len: usize,
}

/// What a completion carries. A null payload is an empty one, and empty JSON stands for `{}`.
///
/// A tool result is a payload: its text, its media, and the JSON `{"isError", "details"}`.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Payload {
    /// Bulk text, or the message of a failure.
    pub text: Str,
    /// Structure.
    pub json: Str,
    /// Files; may be null when `media_len` is 0.
    pub media: *const Media,
    /// The number of files.
    pub media_len: usize,
}

/// The model that a harness is asked about.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct ModelQuery {
    /// The provider id, in lower case.
    pub provider: Str,
    /// The model id, without the provider.
    pub model: Str,
    /// `{"endpoint": {"baseUrl", "api", "custom"}, "hasApiKey", "explicit"}`, where `explicit`
    /// says that the operator's policy names this harness.
    pub json: Str,
}

/// One try at answering a turn, on one model and one harness.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Attempt {
    /// What the user said, after any context that prompt hooks have added.
    pub prompt: Str,
    /// The instructions for the model, with the workspace's `AGENTS.md`; empty if there are none.
    pub instructions: Str,
    /// The provider id, in lower case.
    pub provider: Str,
    /// The model id, without the provider.
    pub model: Str,
    /// The session's key.
    pub session: Str,
    /// The turn's id, unique for ever.
    pub run: Str,
    /// The absolute path of the folder that the agent works in.
    pub workspace: Str,
    /// The images that came with the prompt; may be null when `images_len` is 0.
    pub images: *const Media,
    /// The number of images.
    pub images_len: usize,
    /// Everything else: `{"agent", "endpoint": {"baseUrl", "api", "custom", "headers",
    /// "timeoutMs"}, "apiKey", "apiKeyIsAmbient", "fallbacks",
    /// "thinking", "contextWindow", "maxTokens", "sampling", "sandbox", "tools": [{"name",
    /// "description", "inputSchema", "readOnly"}], "toolPolicy": {"nativeTools", "preApproved",
    /// "protectedPaths", "keysOnDisk", "writablePaths", "readOnlyPaths", "network", "keyDigests",
    /// "guarded"}, "deadlineMs", "waitMs", "binding": {"data", "cursor"}, "historyCursor",
    /// "contextBytes", "isSideCompletion"}`. It may hold a key, so never log it.
    pub json: Str,
}

/// A tool result on its way to the model.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct ToolResultEvent {
    /// The tool's name.
    pub tool: Str,
    /// The id of the harness that runs the turn.
    pub runtime: Str,
    /// The session's key.
    pub session: Str,
    /// The turn's id.
    pub run: Str,
    /// The tool call's id within the session.
    pub call_id: Str,
    /// The arguments that the tool ran with, as JSON.
    pub args: Str,
    /// The result, whole.
    pub result: Payload,
}
