//! A running Claude Code, which has one native session open.

use std::time::Duration;

use serde_json::{Value, json};
use tackroom_plugin_api::agent::Pooled;
use tackroom_plugin_api::process::{LineProcess, LineReader};
use tackroom_plugin_api::{Failure, FailureKind};

use crate::error;
use crate::launch::Launch;
use crate::messages::Account;
use crate::session::NativeSession;
use crate::tasks::Tasks;

/// How long a process has to write its session and exit.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(1500);

pub struct Process {
    pub launch: Launch,
    pub session: NativeSession,
    pub child: LineProcess,
    pub reader: LineReader,
    /// The login that it named in the handshake.
    pub account: Account,
    /// When the subscription's used-up limit resets, in seconds since 1970. Claude Code reports
    /// only changes, so this outlasts a turn.
    pub limit_resets_at: Option<u64>,
    /// A later turn may change the tasks of an earlier one.
    pub tasks: Tasks,
}

impl Process {
    pub fn start(launch: Launch, session: NativeSession) -> Result<Self, Failure> {
        let command = launch.command(&session.id, session.last_run.is_some());
        let (child, reader) = LineProcess::spawn(command)
            .map_err(|error| Failure::harness(format_args!("cannot start Claude Code: {error}")))?;
        Ok(Self {
            launch,
            session,
            child,
            reader,
            account: Account::default(),
            limit_resets_at: None,
            tasks: Tasks::default(),
        })
    }

    /// Adds what to do or how long to wait, and masks the credentials.
    pub fn explain(&self, mut failure: Failure) -> Failure {
        match (failure.kind, self.limit_resets_at) {
            (FailureKind::Auth, _) => error::add_login_advice(&mut failure.message, &self.account),
            (FailureKind::RateLimit, Some(time)) => failure.set_reset_time(time),
            _ => {}
        }
        self.launch.mask(failure)
    }

    pub fn request(&self, id: &str, request: Value) {
        self.child
            .send(&json!({ "type": "control_request", "request_id": id, "request": request }));
    }
}

impl Pooled for Process {
    fn is_usable(&self) -> bool {
        !self.child.has_ended()
    }

    /// Claude Code writes its session as it exits. If another host has deleted the session
    /// meanwhile, the session must therefore be deleted again.
    async fn close(self) {
        let was_deleted = self.session.files().is_empty();
        self.child.close(SHUTDOWN_GRACE).await;
        if was_deleted {
            let _ = self.session.delete().await;
        }
    }
}
