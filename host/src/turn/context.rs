//! What all the steps of a turn share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::control::Control;
use super::setup::Setup;
use super::side_completion::SideCompletions;
use crate::config::Agent;
use crate::types::{SessionKey, Task, TurnRequest};

/// A turn whose agent, workspace and time limit are settled.
pub(crate) struct TurnContext {
    /// The configuration and the plugins, which stay the same for the whole turn.
    pub setup: Arc<Setup>,
    pub task: Task,
    pub request: TurnRequest,
    pub control: Arc<Control>,
    pub session: SessionKey,
    pub run: String,
    pub agent: Agent,
    /// The real path of the folder that the turn works in.
    pub workspace: PathBuf,
    /// Whether that folder is the session's own, which exists only once it is needed.
    pub has_own_workspace: bool,
    pub started: Instant,
    /// The same moment, in milliseconds since the Unix epoch.
    pub started_ms: u64,
    /// The limit on its work. Time in which it waits for a person does not count.
    pub timeout: Duration,
    pub(super) side_completions: SideCompletions,
}

impl TurnContext {
    /// Whether anybody can answer its approvals and questions.
    pub(super) fn is_attended(&self) -> bool {
        self.request.asker.is_some() || self.request.waits_for_answers
    }

    /// How long it may wait for a person, in all.
    pub(crate) fn wait_timeout(&self) -> Duration {
        if self.is_attended() { self.agent.wait_timeout } else { Duration::ZERO }
    }

    /// When its time for work ends, unless it waits for a person again.
    pub(super) fn work_deadline(&self) -> Instant {
        self.started + self.timeout + self.control.clock.waited()
    }

    pub(super) fn time_left(&self) -> Duration {
        self.work_deadline().saturating_duration_since(Instant::now())
    }
}
