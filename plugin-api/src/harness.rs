//! The trait that every harness implements.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Attempt, Failure, ModelQuery, Outcome, Turn};

/// Runs prepared agent turns on some runtime.
///
/// One value serves every session, so its methods run concurrently; the host runs one turn at a
/// time within a session. A panic in any method fails that call alone.
#[async_trait]
pub trait AgentHarness: Send + Sync + 'static {
    /// Names the harness and declares what it can do. Called once, at registration.
    fn info(&self) -> HarnessInfo;

    /// Says whether the harness can run a model. It is asked before every turn, so it must be
    /// quick, contact nobody and give the same answer to the same question.
    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure>;

    /// Runs one attempt: emits events and calls tools through `turn`, then returns.
    ///
    /// On cancel the future is dropped, unless the harness took [`Turn::cancellation`].
    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure>;

    /// Forgets a session, along with any native thread that its binding names.
    ///
    /// The host also calls it for a binding that is no longer safe to resume. It repeats a failed
    /// call until one succeeds, so a thread that is already gone must count as removed.
    async fn reset(&self, _reset: &Reset) -> Result<(), Failure> {
        Ok(())
    }

    /// Shortens the session's context, and emits [`Event::Compaction`](crate::Event::Compaction).
    /// The attempt's prompt is the user's advice on what to keep, and may be empty.
    /// Called only if [`HarnessInfo::can_compact`] is set.
    async fn compact(&self, _attempt: &Attempt, _turn: &Turn) -> Result<Outcome, Failure> {
        Err(Failure::harness("this harness cannot compact a session"))
    }

    /// Adds the user's text to the running attempt whose [`Attempt::run`] is `run`.
    /// Called only if [`HarnessInfo::can_steer`] is set.
    async fn steer(&self, _run: &str, _text: &str) -> Result<(), Failure> {
        Err(Failure::harness("this harness cannot be steered"))
    }

    /// Reports on the program behind the harness, for `doctor` and `models`. It may start that
    /// program, and is never called as part of a turn.
    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        Ok(Diagnosis::default())
    }
}

/// What a harness declares at registration.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HarnessInfo {
    /// What `agentRuntime.id` calls it: letters, digits, `.`, `_` and `-`. Case is ignored.
    pub id: String,
    /// A name for people.
    pub label: String,
    /// Whether the runtime has tools of its own.
    pub native_tools: NativeTools,
    /// Whether those tools run commands in the runtime's own sandbox. A sandbox cannot stop a
    /// command from adding a Git setting that was missing, so the host undoes such changes when the
    /// attempt ends.
    pub has_own_sandbox: bool,
    /// Whether [`AgentHarness::compact`] is implemented.
    pub can_compact: bool,
    /// Whether [`AgentHarness::steer`] is implemented.
    pub can_steer: bool,
    /// Whether the harness emits [`Event::SteeringConsumed`](crate::Event::SteeringConsumed).
    /// If it does not, the host stores steering text at the moment when `steer` accepts it.
    pub reports_steering: bool,
    /// Whether the harness reaches the workspace through host tools alone. The host then creates a
    /// session's own folder only when a tool is called.
    pub ignores_workspace: bool,
    /// Whether the harness calls [`Turn::check_tool_call`] before each call of its own tools. If it
    /// does not, those tools must be off while a guard is enabled.
    pub asks_before_tools: bool,
    /// Whether the runtime reads the workspace's `AGENTS.md` or `CLAUDE.md` by itself. If it does
    /// not, the host adds that file to [`Attempt::instructions`].
    pub reads_workspace_instructions: bool,
}

impl HarnessInfo {
    /// A harness without native tools or optional abilities.
    pub fn new(id: impl Into<String>, label: impl Into<String>) -> Self {
        Self { id: id.into(), label: label.into(), ..Self::default() }
    }
}

/// Whether a runtime has tools of its own, which the host's policy and middleware cannot reach.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NativeTools {
    /// It uses the host's tools alone.
    #[default]
    None,
    /// It turns its own off when [`ToolPolicy::native_tools`](crate::ToolPolicy) says so.
    Switchable,
    /// It cannot turn them off, so the host refuses it restricted turns. A value that the host
    /// does not know reads as this one.
    #[serde(other)]
    Always,
}

/// A harness's answer to [`AgentHarness::supports`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Support {
    /// It can run the model. In auto mode the highest priority wins, then the smallest id.
    Claim {
        /// 0 unless the harness has a reason to outbid others, or to yield.
        priority: i64,
        /// Something that `status` should tell the operator; usually empty.
        note: String,
    },
    /// It cannot.
    Decline {
        /// Why, for `status` and the log.
        reason: String,
    },
}

impl Support {
    /// Claims the model at priority 0.
    pub fn claim() -> Self {
        Self::with_priority(0)
    }

    /// Claims the model at the given priority.
    pub fn with_priority(priority: i64) -> Self {
        Self::Claim { priority, note: String::new() }
    }

    /// Declines the model.
    pub fn decline(reason: impl Into<String>) -> Self {
        Self::Decline { reason: reason.into() }
    }
}

/// A session that a harness should forget.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reset {
    /// The session's key.
    pub session: String,
    /// What this harness last saved for it; null if nothing.
    pub binding: Value,
    /// Whether the session is being deleted, in which case nothing of it should stay on disk.
    pub delete: bool,
}

/// The state of the program behind a harness.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Diagnosis {
    /// The program's version.
    pub version: Option<String>,
    /// Whether it has a login of its own; absent if it needs none or could not be asked.
    pub logged_in: Option<bool>,
    /// What keeps it from running turns.
    pub problem: Option<String>,
    /// What to do about the problem or the missing login.
    pub remedy: Option<String>,
}
