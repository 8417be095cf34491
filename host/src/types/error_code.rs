//! Every error code, with the HTTP status and the exit status that report it.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use tackroom_plugin_api::{FailureKind, TurnError};

macro_rules! error_codes {
    ($($variant:ident = $name:literal, $http_status:literal, $exit_status:literal;)*) => {
        /// What went wrong, in a form that stays the same from one release to the next.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum ErrorCode {
            $(#[doc = concat!("`", $name, "`")] #[serde(rename = $name)] $variant,)*
        }

        impl ErrorCode {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The code as JSON and messages spell it.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            /// The status of an HTTP response that reports it.
            pub fn http_status(self) -> u16 {
                match self { $(Self::$variant => $http_status),* }
            }

            /// The exit status of a command that ends with it.
            pub fn exit_status(self) -> u8 {
                match self { $(Self::$variant => $exit_status),* }
            }
        }
    };
}

// Each row has the variant, its spelling, its HTTP status and its exit status.
error_codes! {
    // The request or the configuration is at fault.
    InvalidRequest = "invalid_request", 400, 2;
    InvalidConfig = "invalid_config", 400, 2;
    InvalidModel = "invalid_model", 400, 2;
    InvalidSession = "invalid_session", 400, 2;
    NoModel = "no_model", 400, 2;
    UnknownAgent = "unknown_agent", 404, 2;
    UnknownProvider = "unknown_provider", 404, 2;
    UnsafeWorkspace = "unsafe_workspace", 503, 2;

    // This host cannot see the session's files.
    WorkspaceUnavailable = "workspace_unavailable", 503, 1;

    // No harness may run the turn.
    HarnessNotRegistered = "harness_not_registered", 503, 1;
    HarnessUnsupported = "harness_unsupported", 503, 1;
    PluginUnavailable = "plugin_unavailable", 503, 1;

    // A prompt hook stopped the turn.
    PromptRefused = "prompt_refused", 403, 1;
    HookFailure = "hook_failure", 503, 1;

    // The harness or its model failed.
    HarnessFailure = "harness_failure", 502, 1;
    Auth = "auth", 502, 1;
    Billing = "billing", 502, 1;
    RateLimit = "rate_limit", 429, 1;
    Overloaded = "overloaded", 503, 1;
    ModelTimeout = "model_timeout", 504, 1;
    ContextOverflow = "context_overflow", 400, 1;
    ModelError = "model_error", 502, 1;
    ToolLoop = "tool_loop", 502, 1;
    Empty = "empty", 502, 1;
    ReasoningOnly = "reasoning-only", 502, 1;
    PlanningOnly = "planning-only", 502, 1;

    // The turn was stopped, or its reply did not arrive.
    Cancelled = "cancelled", 409, 130;
    Timeout = "timeout", 504, 1;
    Interrupted = "interrupted", 502, 1;
    LeaseLost = "lease_lost", 409, 1;
    ShuttingDown = "shutting_down", 503, 1;
    TooManyTurns = "too_many_turns", 429, 1;
    CallsUnanswered = "calls_unanswered", 504, 1;
    ToolNotCalled = "tool_not_called", 502, 1;
    SessionChanged = "session_changed", 409, 1;
    ReplySuperseded = "reply_superseded", 502, 1;
    OutputLimit = "output_limit", 502, 1;
    OutputFailure = "output_failure", 502, 1;
    DeliveryFailure = "delivery_failure", 502, 1;
    HostFailure = "host_failure", 500, 1;

    // A command to a turn or a chat was refused.
    CannotCompact = "cannot_compact", 409, 1;
    CannotSteer = "cannot_steer", 409, 1;
    TurnNotFound = "turn_not_found", 404, 1;
    TurnUnreachable = "turn_unreachable", 504, 1;
    RequestNotFound = "request_not_found", 404, 1;
    InputFailure = "input_failure", 500, 1;

    // The store refused or failed.
    SessionNotFound = "session_not_found", 404, 1;
    MediaNotFound = "media_not_found", 404, 1;
    StoreTooNew = "store_too_new", 500, 1;
    StoreCorrupt = "store_corrupt", 500, 1;
    StoreFailure = "store_failure", 500, 1;
    StoreUnavailable = "store_unavailable", 503, 1;
    BadBackup = "bad_backup", 500, 1;

    // A token has reached a limit, or a command to manage tokens failed.
    BudgetExceeded = "budget_exceeded", 429, 1;
    ConcurrencyLimit = "concurrency_limit", 429, 1;
    TokenExists = "token_exists", 409, 1;
    TokenNotFound = "token_not_found", 404, 1;

    // A plugin is off.
    PluginsDisabled = "plugins_disabled", 503, 1;
    Denied = "denied", 503, 1;
    NotAllowed = "not_allowed", 503, 1;
    Disabled = "disabled", 503, 1;
    MiddlewareNotEnabled = "middleware_not_enabled", 503, 1;

    // A plugin's file is refused.
    PathMissing = "path_missing", 503, 1;
    Unreadable = "unreadable", 503, 1;
    WorldWritable = "world_writable", 503, 1;
    ForeignOwner = "foreign_owner", 503, 1;
    NotALibrary = "not_a_library", 503, 1;
    Truncated = "truncated", 503, 1;
    WrongOs = "wrong_os", 503, 1;
    WrongArchitecture = "wrong_architecture", 503, 1;
    NoManifest = "no_manifest", 503, 1;
    SeveralManifests = "several_manifests", 503, 1;
    MissingEntry = "missing_entry", 503, 1;
    BadManifest = "bad_manifest", 503, 1;
    AbiMismatch = "abi_mismatch", 503, 1;
    MissingTable = "missing_table", 503, 1;
    HostMismatch = "host_mismatch", 503, 1;
    DuplicateId = "duplicate_id", 503, 1;
    HashMismatch = "hash_mismatch", 503, 1;
    SignatureRequired = "signature_required", 503, 1;
    TooLarge = "too_large", 503, 1;
    CopyFailed = "copy_failed", 503, 1;
    FileChanged = "file_changed", 503, 1;

    // A plugin did not start.
    BadConfig = "bad_config", 503, 1;
    LoadFailed = "load_failed", 503, 1;
    StartCrashed = "start_crashed", 503, 1;
    StartTimeout = "start_timeout", 503, 1;
    WorkerUnavailable = "worker_unavailable", 503, 1;
    EntryFailed = "entry_failed", 503, 1;
    BadRegistration = "bad_registration", 503, 1;
    LayoutMismatch = "layout_mismatch", 503, 1;
    ManifestMismatch = "manifest_mismatch", 503, 1;
    ReservedName = "reserved_name", 503, 1;
    Conflict = "conflict", 503, 1;
    RestartNeeded = "restart_needed", 503, 1;

    // A command that manages plugins or starts the server failed.
    CheckFailed = "check_failed", 500, 1;
    PluginNotFound = "plugin_not_found", 404, 1;
    PluginNotInstalled = "plugin_not_installed", 404, 1;
    InstallFailure = "install_failure", 500, 1;
    ConfigWriteFailure = "config_write_failure", 500, 1;
    WriteFailure = "write_failure", 500, 1;
    ListenFailure = "listen_failure", 500, 1;

    // A package could not be made, fetched or trusted.
    UnknownSource = "unknown_source", 404, 2;
    NoFittingVersion = "no_fitting_version", 404, 1;
    DownloadFailed = "download_failed", 502, 1;
    DownloadCut = "download_cut", 502, 1;
    WrongKey = "wrong_key", 502, 1;
    BadSignature = "bad_signature", 502, 1;
    PackageMismatch = "package_mismatch", 502, 1;
    UnsafeArchive = "unsafe_archive", 502, 1;
    BadPackage = "bad_package", 502, 1;
    BadLock = "bad_lock", 500, 1;
    DiskFull = "disk_full", 507, 1;
    NoEarlierVersion = "no_earlier_version", 404, 1;
    VersionExists = "version_exists", 409, 1;

    // An HTTP request was refused.
    Unauthorized = "unauthorized", 401, 1;
    Forbidden = "forbidden", 403, 1;
    InvalidJson = "invalid_json", 400, 1;
    UnsupportedParameter = "unsupported_parameter", 400, 1;
    IdempotencyKeyReused = "idempotency_key_reused", 422, 1;
    PreviousResponseNotFound = "previous_response_not_found", 400, 1;
    ResponseNotFound = "response_not_found", 404, 1;
    NotFound = "not_found", 404, 1;
    MethodNotAllowed = "method_not_allowed", 405, 1;
    RequestTimeout = "request_timeout", 408, 1;
    BodyTooLarge = "body_too_large", 413, 1;
}

impl ErrorCode {
    /// The code of a turn's error. One that only a later host knows reads as `HostFailure`.
    pub fn of(error: &TurnError) -> Self {
        Self::named(&error.code).unwrap_or(Self::HostFailure)
    }

    /// The code with this spelling.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.as_str() == name)
    }

    /// Whether the request or the configuration must change before the call can succeed.
    pub fn blames_the_caller(self) -> bool {
        self.exit_status() == 2
    }

    /// Whether the same request may succeed a little later.
    pub fn is_transient(self) -> bool {
        use ErrorCode::*;
        matches!(
            self,
            RateLimit
                | Overloaded
                | ModelTimeout
                | TooManyTurns
                | ConcurrencyLimit
                | ShuttingDown
                | StoreUnavailable
        )
    }
}

impl From<FailureKind> for ErrorCode {
    fn from(kind: FailureKind) -> Self {
        Self::named(kind.as_str()).unwrap_or(Self::HarnessFailure)
    }
}

impl JsonSchema for ErrorCode {
    fn schema_name() -> Cow<'static, str> {
        "ErrorCode".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let description = "What went wrong. A later release may add codes.";
        json_schema!({ "description": description, "type": "string", "enum": Self::ALL })
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl PartialEq<&str> for ErrorCode {
    fn eq(&self, name: &&str) -> bool {
        self.as_str() == *name
    }
}
