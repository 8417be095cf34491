//! The messages that Codex sends, as types.
//!
//! A field is required here if the plugin depends on it and every supported version of Codex
//! sends it. Unknown methods, unknown kinds of item and extra fields are ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tackroom_plugin_api::agent::{Malformed, parse};

/// Any JSON-RPC message. A response has no method, and a notification has no id.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub id: Option<Value>,
    pub method: Option<String>,
    pub params: Value,
    pub result: Value,
    pub error: Option<Value>,
}

/// The thread and the turn that a notification or a request belongs to.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    pub thread_id: String,
    turn_id: Option<String>,
    turn: Option<Id>,
}

impl Scope {
    pub fn turn_id(self) -> Option<String> {
        self.turn_id.or(self.turn.map(|turn| turn.id))
    }
}

#[derive(Deserialize)]
pub struct Id {
    pub id: String,
}

pub enum Body {
    Notification(Notification),
    /// A request, with the id that its response must carry.
    Request(Value, Request),
    Unknown,
}

pub enum Notification {
    TurnStarted,
    TurnCompleted(EndedTurn),
    ItemStarted(Item),
    ItemCompleted(Item),
    MessageDelta(Delta),
    ReasoningDelta(Delta),
    ReasoningPartAdded(ItemRef),
    PlanDelta(Delta),
    PlanUpdated(Plan),
    CommandOutput(Delta),
    TokenUsage(TokenUsage),
    Error(ErrorNotice),
    RequestResolved(Resolved),
}

pub enum Request {
    ToolCall(HostToolCall),
    Questions(Questions),
    CommandApproval(CommandApproval),
    PatchApproval(PatchApproval),
    Permissions,
    Elicitation(Elicitation),
}

impl Body {
    pub fn parse(id: Option<&Value>, method: &str, params: &Value) -> Result<Self, Malformed> {
        let body = match id {
            Some(id) => Request::parse(method, params)?.map(|it| Self::Request(id.clone(), it)),
            None => Notification::parse(method, params)?.map(Self::Notification),
        };
        Ok(body.unwrap_or(Self::Unknown))
    }
}

impl Notification {
    fn parse(method: &str, params: &Value) -> Result<Option<Self>, Malformed> {
        Ok(Some(match method {
            "turn/started" => Self::TurnStarted,
            "turn/completed" => Self::TurnCompleted(parse::<WithTurn<_>>(method, params)?.turn),
            "item/started" => return Ok(Item::parse(method, params)?.map(Self::ItemStarted)),
            "item/completed" => return Ok(Item::parse(method, params)?.map(Self::ItemCompleted)),
            "item/agentMessage/delta" => Self::MessageDelta(parse(method, params)?),
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => {
                Self::ReasoningDelta(parse(method, params)?)
            }
            "item/reasoning/summaryPartAdded" => Self::ReasoningPartAdded(parse(method, params)?),
            "item/plan/delta" => Self::PlanDelta(parse(method, params)?),
            "turn/plan/updated" => Self::PlanUpdated(parse(method, params)?),
            "item/commandExecution/outputDelta" => Self::CommandOutput(parse(method, params)?),
            "thread/tokenUsage/updated" => {
                Self::TokenUsage(parse::<WithTokenUsage>(method, params)?.token_usage)
            }
            "error" => Self::Error(parse(method, params)?),
            "serverRequest/resolved" => Self::RequestResolved(parse(method, params)?),
            _ => return Ok(None),
        }))
    }
}

impl Request {
    fn parse(method: &str, params: &Value) -> Result<Option<Self>, Malformed> {
        Ok(Some(match method {
            "item/tool/call" => Self::ToolCall(parse(method, params)?),
            "item/tool/requestUserInput" => Self::Questions(parse(method, params)?),
            "item/commandExecution/requestApproval" => {
                Self::CommandApproval(parse(method, params)?)
            }
            "item/fileChange/requestApproval" => Self::PatchApproval(parse(method, params)?),
            "item/permissions/requestApproval" => Self::Permissions,
            "mcpServer/elicitation/request" => Self::Elicitation(parse(method, params)?),
            _ => return Ok(None),
        }))
    }
}

// Notifications.

#[derive(Deserialize)]
pub struct WithTurn<T> {
    pub turn: T,
}

#[derive(Deserialize)]
pub struct EndedTurn {
    pub status: String,
    pub error: Option<TurnError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnError {
    pub message: String,
    pub additional_details: Option<String>,
    pub codex_error_info: Option<ErrorInfo>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum ErrorInfo {
    Code(String),
    /// One entry, whose key is the code.
    Http(BTreeMap<String, HttpError>),
    Unknown(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HttpError {
    pub http_status_code: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorNotice {
    pub error: TurnError,
    pub will_retry: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delta {
    pub item_id: String,
    pub delta: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ItemRef {
    pub item_id: String,
}

#[derive(Deserialize)]
pub struct Plan {
    pub explanation: Option<String>,
    pub plan: Vec<PlanStep>,
}

#[derive(Deserialize)]
pub struct PlanStep {
    pub step: String,
    pub status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WithTokenUsage {
    token_usage: TokenUsage,
}

#[derive(Deserialize)]
pub struct TokenUsage {
    /// The whole thread.
    pub total: Tokens,
    /// The last model request.
    pub last: Tokens,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    #[serde(default)]
    pub cache_write_input_tokens: u64,
    pub output_tokens: u64,
    #[serde(default)]
    pub reasoning_output_tokens: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WithRateLimits {
    pub rate_limits: RateLimits,
}

/// The usage limits of a ChatGPT login, such as one for five hours and one for a week.
#[derive(Deserialize)]
pub struct RateLimits {
    primary: Option<RateLimit>,
    secondary: Option<RateLimit>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RateLimit {
    used_percent: f64,
    resets_at: Option<u64>,
}

impl RateLimits {
    /// When the last of the used-up limits resets, in seconds since 1970.
    pub fn reset_time(self) -> Option<u64> {
        let limits = self.primary.into_iter().chain(self.secondary);
        limits.filter(|limit| limit.used_percent >= 100.0).filter_map(|limit| limit.resets_at).max()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolved {
    pub request_id: Value,
}

// Items, which are the parts of a turn.

pub struct Item {
    pub id: String,
    pub kind: ItemKind,
}

impl Item {
    /// Returns `None` for an unknown kind, which need not even have an id.
    fn parse(method: &str, params: &Value) -> Result<Option<Self>, Malformed> {
        #[derive(Deserialize)]
        struct WithItem<T> {
            item: T,
        }

        Ok(match parse::<WithItem<_>>(method, params)?.item {
            ItemKind::Unknown => None,
            kind => Some(Self { id: parse::<WithItem<Id>>(method, params)?.item.id, kind }),
        })
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ItemKind {
    UserMessage {
        content: Vec<Content>,
    },
    AgentMessage {
        text: String,
        phase: Option<String>,
    },
    Reasoning {
        #[serde(default)]
        summary: Vec<String>,
        #[serde(default)]
        content: Vec<String>,
    },
    Plan {
        text: String,
    },
    ContextCompaction,
    CommandExecution {
        command: String,
        cwd: String,
        status: String,
        aggregated_output: Option<String>,
        exit_code: Option<i64>,
    },
    FileChange {
        changes: Vec<FileChange>,
        status: String,
    },
    McpToolCall {
        server: String,
        tool: String,
        arguments: Value,
        status: String,
        result: Option<McpResult>,
        error: Option<ErrorMessage>,
    },
    WebSearch {
        query: String,
    },
    ImageView {
        path: String,
    },
    ImageGeneration {
        status: String,
        revised_prompt: Option<String>,
        /// A PNG file in base64.
        result: Option<String>,
    },
    CollabAgentToolCall {
        tool: String,
        prompt: Option<String>,
        status: String,
    },
    Sleep {
        duration_ms: u64,
    },
    #[serde(other)]
    Unknown,
}

/// One part of a user's message or of an MCP result. The parts are of many kinds, so no field is
/// required.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Content {
    pub text: Option<String>,
    pub mime_type: Option<String>,
    pub data: Option<String>,
}

#[derive(Deserialize)]
pub struct McpResult {
    /// Codex passes on whatever the MCP server sent, so a part may not be a [`Content`].
    pub content: Vec<Value>,
}

#[derive(Deserialize)]
pub struct ErrorMessage {
    pub message: String,
}

/// One file of a patch. It goes on to the transcript and to approvals with its unknown fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub kind: ChangeKind,
    pub diff: String,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ChangeKind {
    /// `add`, `delete` or `update`.
    #[serde(rename = "type")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub move_path: Option<String>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

// Requests.

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostToolCall {
    pub call_id: String,
    pub tool: String,
    pub arguments: Value,
}

#[derive(Deserialize)]
pub struct Questions {
    pub questions: Vec<UserQuestion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UserQuestion {
    pub id: String,
    pub header: String,
    pub question: String,
    pub options: Option<Vec<Choice>>,
    #[serde(default)]
    pub is_other: bool,
    #[serde(default)]
    pub is_secret: bool,
}

#[derive(Deserialize)]
pub struct Choice {
    pub label: String,
    pub description: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandApproval {
    pub item_id: String,
    pub command: Option<String>,
    pub cwd: Option<String>,
    pub reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PatchApproval {
    pub item_id: String,
    pub reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Elicitation {
    pub server_name: String,
    pub message: Option<String>,
    /// Any JSON. It is a [`ToolApproval`] when Codex asks whether it may call the server's tool.
    #[serde(default, rename = "_meta")]
    pub meta: Value,
}

#[derive(Deserialize)]
pub struct ToolApproval {
    pub codex_approval_kind: String,
    #[serde(default)]
    pub tool_params: Value,
}

// Results of the plugin's requests.

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UserAgent {
    pub user_agent: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CodexHome {
    pub codex_home: PathBuf,
}

#[derive(Deserialize)]
pub struct WithThread {
    pub thread: ThreadInfo,
}

#[derive(Deserialize)]
pub struct ThreadInfo {
    pub id: String,
    /// The thread's file, which Codex calls its rollout.
    pub path: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub account: Option<IgnoredAny>,
    pub requires_openai_auth: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExitCode {
    pub exit_code: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelPage {
    pub data: Vec<Model>,
    pub next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    pub model: String,
    pub display_name: Option<String>,
    pub hidden: bool,
    pub is_default: bool,
    pub default_reasoning_effort: String,
    pub supported_reasoning_efforts: Vec<EffortOption>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EffortOption {
    pub reasoning_effort: String,
}

#[derive(Deserialize)]
pub struct WithConfig {
    pub config: OperatorConfig,
}

/// The parts of the operator's `config.toml` that a thread's settings depend on.
#[derive(Default, Deserialize)]
pub struct OperatorConfig {
    pub model: Option<String>,
    pub openai_base_url: Option<String>,
    pub model_providers: Option<BTreeMap<String, ProviderConfig>>,
    pub mcp_servers: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Deserialize)]
pub struct ProviderConfig {
    pub env_key: Option<String>,
    pub env_http_headers: Option<BTreeMap<String, String>>,
}
