//! The audit record: who allowed, refused, deleted or changed what.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What happened. Stores keep these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum), value(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum AuditAction {
    /// A person approved a tool's action, or all of a turn's actions in advance.
    Approved,
    /// A person, the policy or a guard denied a tool's action, or nobody could be asked.
    Denied,
    /// A session was deleted.
    SessionDeleted,
    /// A backup took the place of the store.
    StoreRestored,
    /// A token was created.
    TokenCreated,
    /// A token's limits were changed.
    TokenUpdated,
    /// A token was revoked.
    TokenRevoked,
    /// A command installed a plugin.
    PluginInstalled,
    /// A command removed a plugin.
    PluginRemoved,
    /// A command enabled a plugin.
    PluginEnabled,
    /// A command disabled a plugin.
    PluginDisabled,
    /// A running host found that a plugin had come, gone or changed.
    PluginChanged,
    /// A client offered a token that is wrong, revoked or expired.
    LoginFailed,
}

impl fmt::Display for AuditAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One thing that somebody did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct AuditEvent {
    /// The name of the token that did it, or a name in parentheses such as `(local)`.
    pub actor: String,
    /// What happened.
    pub action: AuditAction,
    /// The tool, the session, the token, the plugin, or the address of a failed login.
    pub subject: String,
    /// More about it, such as the command that was approved. It is null once it has been erased.
    pub details: Option<String>,
    /// The session in which it happened.
    pub session: Option<String>,
    /// The id of the turn in which it happened.
    pub run: Option<String>,
}

impl AuditEvent {
    /// An event outside any turn.
    pub fn new(actor: &str, action: AuditAction, subject: impl Into<String>) -> Self {
        let (actor, subject) = (actor.to_owned(), subject.into());
        Self { actor, action, subject, details: None, session: None, run: None }
    }

    /// Sets the details.
    pub fn details(self, details: impl Into<String>) -> Self {
        Self { details: Some(details.into()), ..self }
    }
}

/// An event with its place in the record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct AuditRecord {
    /// It grows with each record. Pass it as `before` for older ones.
    pub id: u64,
    /// When it was recorded.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub event: AuditEvent,
}

/// Which records are wanted. They must match each filter that is given.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuditQuery {
    /// The most records to give; all by default.
    pub limit: Option<usize>,
    /// Only those with a lower id.
    pub before: Option<u64>,
    /// Only those from this time on.
    pub since: Option<Timestamp>,
    /// Only those of this actor.
    pub actor: Option<String>,
    /// Only those of this action.
    pub action: Option<AuditAction>,
}
