//! The messages that Claude Code sends, as types.
//!
//! A field is required here if the plugin depends on it and Claude Code always sends it. Unknown
//! kinds and extra fields are ignored. What Claude Code passes on from the endpoint or the model
//! may have any form, so such a field counts as absent if it cannot be read.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// What kind a message is. It reads as `system/init`, for example.
#[derive(Default, Deserialize)]
pub struct Label {
    #[serde(rename = "type")]
    kind: Option<String>,
    subtype: Option<String>,
    event: Option<Box<Label>>,
    request: Option<Box<Label>>,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.as_deref().unwrap_or("a message"))?;
        let event = self.event.as_ref().and_then(|event| event.kind.as_ref());
        let request = self.request.as_ref().and_then(|request| request.subtype.as_ref());
        event.or(request).or(self.subtype.as_ref()).map_or(Ok(()), |detail| write!(f, "/{detail}"))
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    StreamEvent {
        #[serde(deserialize_with = "or_default")]
        event: StreamEvent,
    },
    Assistant {
        message: ApiMessage,
        /// Claude Code's name for the API's error, if the message reports one.
        error: Option<String>,
        uuid: Option<String>,
        /// The ids of the earlier messages that this one replaces.
        #[serde(default, deserialize_with = "or_default")]
        supersedes: Vec<String>,
    },
    User {
        message: ApiMessage,
    },
    System(System),
    Result(Box<TurnResult>),
    /// A change in the state of a user's message that was sent with an id.
    CommandLifecycle {
        command_uuid: String,
        state: String,
    },
    ControlRequest {
        request_id: String,
        request: Request,
    },
    ControlCancelRequest {
        request_id: String,
    },
    ControlResponse {
        response: Response,
    },
    RateLimitEvent {
        #[serde(default, deserialize_with = "or_default")]
        rate_limit_info: RateLimit,
    },
    KeepAlive,
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum System {
    Init {
        tools: Vec<String>,
    },
    Status {
        status: Option<String>,
    },
    CompactBoundary,
    ApiRetry(Retry),
    /// The model refused, and another one has answered in its place.
    ModelRefusalFallback {
        #[serde(default, deserialize_with = "or_default")]
        retracted_message_uuids: Vec<String>,
        content: Option<String>,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
pub struct Retry {
    pub retry_delay_ms: f64,
    pub error_status: Option<u64>,
    pub error: Option<String>,
}

/// The state of a subscription's usage limit.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RateLimit {
    pub status: String,
    pub resets_at: Option<u64>,
}

/// The end of one of Claude Code's turns.
#[derive(Deserialize)]
pub struct TurnResult {
    pub subtype: String,
    pub is_error: bool,
    pub result: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub errors: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub stop_reason: Option<String>,
    pub terminal_reason: Option<String>,
    pub api_error_status: Option<u64>,
    pub usage: Option<ApiUsage>,
    pub model_usage_since_last_result: Option<BTreeMap<String, ModelUsage>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelUsage {
    pub input_tokens: Count,
    pub cache_creation_input_tokens: Count,
    pub cache_read_input_tokens: Count,
    pub output_tokens: Count,
    pub thinking_tokens: Count,
}

/// A number of tokens. It is 0 if the endpoint reported none, or anything but a whole number.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Count(#[serde(deserialize_with = "or_default")] pub u64);

// Parts of the Messages API, which Claude Code passes on from the endpoint.

#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum StreamEvent {
    MessageStart {
        message: MessageStart,
    },
    ContentBlockDelta {
        delta: BlockDelta,
    },
    MessageDelta {
        delta: MessageDelta,
        usage: Option<ApiUsage>,
    },
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
pub struct MessageStart {
    pub usage: Option<ApiUsage>,
}

#[derive(Deserialize)]
pub struct MessageDelta {
    pub stop_reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum BlockDelta {
    TextDelta {
        text: String,
    },
    ThinkingDelta {
        thinking: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct ApiUsage {
    pub input_tokens: Count,
    pub cache_creation_input_tokens: Count,
    pub cache_read_input_tokens: Count,
    pub output_tokens: Count,
    #[serde(deserialize_with = "or_default")]
    pub output_tokens_details: OutputDetails,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct OutputDetails {
    pub thinking_tokens: Count,
}

#[derive(Deserialize)]
pub struct ApiMessage {
    pub model: Option<String>,
    #[serde(deserialize_with = "text_or_blocks")]
    pub content: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    Thinking {
        #[serde(default, deserialize_with = "or_default")]
        thinking: String,
    },
    ToolUse {
        id: String,
        name: String,
        #[serde(default)]
        input: Value,
    },
    ToolResult {
        tool_use_id: String,
        #[serde(default, deserialize_with = "text_or_blocks")]
        content: Vec<Block>,
        is_error: Option<bool>,
    },
    #[serde(rename = "image", alias = "document")]
    File {
        source: FileSource,
    },
    #[serde(other)]
    Unknown,
}

/// Both fields are absent if the file is given by its address.
#[derive(Deserialize)]
pub struct FileSource {
    pub media_type: Option<String>,
    pub data: Option<String>,
}

/// This works only for a message that is already parsed, where an error leaves no input unread.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(T::deserialize(from).unwrap_or_default())
}

/// An untagged enum would read this too, but its errors do not name the field that is wrong.
fn text_or_blocks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Block>, D::Error> {
    match Value::deserialize(from)? {
        Value::Null => Ok(Vec::new()),
        Value::String(text) => Ok(vec![Block::Text { text }]),
        blocks => Vec::deserialize(blocks).map_err(D::Error::custom),
    }
}

// The control protocol.

#[derive(Deserialize)]
pub struct Response {
    pub request_id: String,
    pub subtype: String,
    pub error: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub response: Greeting,
}

/// The answer to the handshake.
#[derive(Default, Deserialize)]
pub struct Greeting {
    pub account: Account,
}

/// Where Claude Code takes its credentials from.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub api_provider: Option<String>,
    pub token_source: Option<String>,
    pub api_key_source: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum Request {
    McpMessage {
        message: Value,
    },
    HookCallback {
        input: Hook,
    },
    CanUseTool {
        tool_name: String,
        input: Value,
        /// Only a guarded turn depends on this.
        #[serde(default)]
        tool_use_id: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
#[serde(tag = "hook_event_name")]
pub enum Hook {
    PreToolUse {
        tool_name: String,
        tool_input: Value,
    },
    PostToolUse {
        tool_response: Value,
    },
    #[serde(other)]
    Unknown,
}

// The arguments of native tools.

/// A call of a native tool that acts or reads.
#[derive(Deserialize)]
#[serde(tag = "tool", content = "input")]
pub enum NativeCall {
    Read {
        file_path: String,
    },
    Glob {
        pattern: String,
        path: Option<String>,
    },
    Grep {
        path: Option<String>,
    },
    Write {
        file_path: String,
        content: String,
    },
    Edit {
        file_path: String,
        old_string: String,
        new_string: String,
        replace_all: Option<bool>,
    },
    NotebookEdit {
        notebook_path: String,
        new_source: String,
        cell_id: Option<String>,
        edit_mode: Option<String>,
    },
    Bash {
        command: String,
    },
    WebFetch {
        url: String,
    },
    WebSearch {
        query: String,
    },
    AskUserQuestion {
        questions: Vec<UserQuestion>,
    },
}

#[derive(Deserialize)]
pub struct UserQuestion {
    pub header: String,
    pub question: String,
    pub options: Vec<Choice>,
}

#[derive(Deserialize)]
pub struct Choice {
    pub label: String,
    #[serde(default)]
    pub description: String,
}

/// The arguments of any planning tool: a new step, a step's new state, or a whole list of steps.
/// They come straight from the model, before Claude Code has checked them, so none is required.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlanStep {
    pub todos: Option<Vec<PlanStep>>,
    #[serde(alias = "content")]
    pub subject: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub task_id: String,
    #[serde(deserialize_with = "or_default")]
    pub status: String,
}

/// What `claude auth status` prints.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuthStatus {
    pub logged_in: bool,
}
