//! The steps of an attempt: open the native session, send the prompt, and keep the process warm.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tackroom_plugin_api::agent::{
    McpOptions, McpServer, Pool, Pooled as _, mask_credentials, unseen_messages,
};
use tackroom_plugin_api::{Attempt, Failure, NativeTools, Outcome, SandboxMode, Turn, tracing};

use crate::agent::Agent;
use crate::error::Error;
use crate::exchange::Exchange;
use crate::launch::Launch;
use crate::process::{Opened, Process};
use crate::prompt;
use crate::session::NativeSession;

/// What the steps of one attempt share.
pub struct Context<'a> {
    pub agent: &'a Agent,
    pub attempt: &'a Attempt,
    pub turn: &'a Turn,
    pub mcp: McpServer,
}

pub async fn run(
    agent: &Agent,
    pool: &Pool<Process>,
    attempt: &Attempt,
    turn: &Turn,
) -> Result<Outcome, Failure> {
    let mcp = McpServer::new(attempt, turn, McpOptions::default());
    let context = Context { agent, attempt, turn, mcp };
    let mut process = context.open(pool).await?;
    let is_resumed = process.session.last_run.take().is_some();
    context.save(&process.session).await?;
    process.configure(&context.mcp).await.map_err(|it| context.explain(it, &process))?;

    let unseen = unseen_messages(attempt, turn, is_resumed).await?;
    let prompt = prompt::compose(&context, &mut process, &unseen);
    let mut exchange = Exchange::new(&context, &mut process);
    let outcome = exchange.run(prompt).await;
    let can_resume = exchange.finish(&outcome).await;
    let outcome = outcome.map_err(|error| context.explain(error, &process));
    if can_resume && attempt.is_side_completion {
        // It has no next turn, and must not push another process out of the pool.
        process.close().await;
    } else if can_resume {
        process.session.last_run = Some(attempt.run.clone());
        if context.save(&process.session).await.is_ok() {
            pool.keep(process).await;
        }
    } else {
        // The host may remove the session next, so nothing must write to it any longer.
        process.connection.child.close(Duration::ZERO).await;
    }
    outcome
}

impl Context<'_> {
    /// Uses the warm process if nothing has changed. Otherwise a new process resumes the native
    /// session or, if it cannot, starts a new one.
    async fn open(&self, pool: &Pool<Process>) -> Result<Process, Failure> {
        let Self { agent, attempt, .. } = *self;
        if agent.native_tools == NativeTools::Always && attempt.sandbox != SandboxMode::Off {
            return Err(self.failure(Error::Sandboxed, ""));
        }
        let launch = |session: &NativeSession| {
            Launch::new(agent, attempt, &session.id).map_err(|error| self.failure(error, ""))
        };
        let fresh = NativeSession::new(attempt);
        let bound = attempt.binding.as_ref().and_then(|it| NativeSession::from_binding(&it.data));
        let resumable = bound.as_ref().filter(|bound| bound.can_stand_in_for(&fresh));
        if let Some(mut warm) = pool.take(|warm| warm.belongs_to(agent, &attempt.session)) {
            let instructions = warm.system_prompt.as_ref();
            // The bindings differ if another host has run a turn of the session meanwhile.
            if resumable == Some(&warm.session)
                && warm.launch == launch(&warm.session)?
                && instructions.is_none_or(|it| *it == prompt::instructions(agent, attempt))
                && warm.discard_backlog(&self.mcp).await.is_ok()
            {
                return Ok(warm);
            }
            warm.close().await;
        }
        if let Some(bound) = resumable {
            let (mut process, opened) = self.start(launch(bound)?, bound.clone()).await?;
            let Opened::Lost(why) = opened else { return Ok(process) };
            tracing::info!("seeding a new native session of {}: {why}", agent.id);
            if !agent.has_profile() {
                // Without a private folder, the same process can start the new session.
                process.session = fresh;
                self.forget(bound).await;
                let made = process.open_session(&self.mcp).await;
                made.map_err(|error| self.explain(error, &process))?;
                return Ok(process);
            }
            process.close().await;
        }
        if let Some(bound) = &bound {
            self.forget(bound).await;
        }
        // From now on a reset can find the private folder, even after a crash.
        self.save(&fresh).await?;
        Ok(self.start(launch(&fresh)?, fresh).await?.0)
    }

    async fn start(
        &self,
        launch: Launch,
        session: NativeSession,
    ) -> Result<(Process, Opened), Failure> {
        let started = Process::start(self.agent, self.attempt, launch, session).await;
        let mut process = started.map_err(|error| self.failure(error, ""))?;
        match process.open(self.agent, self.attempt, &self.mcp).await {
            Ok(opened) => Ok((process, opened)),
            Err(error) => {
                let failure = self.explain(error, &process);
                process.close().await;
                Err(failure)
            }
        }
    }

    async fn forget(&self, session: &NativeSession) {
        if let Err(error) = session.delete(self.agent).await {
            tracing::warn!("an old session stays on disk, because {} {error}", self.agent.id);
        }
    }

    async fn save(&self, session: &NativeSession) -> Result<(), Failure> {
        self.turn.save_binding(&json!(session)).await
    }

    fn explain(&self, error: Error, process: &Process) -> Failure {
        let has_ended = matches!(error, Error::Ended(_));
        let mut failure = self.failure(error, &process.connection.last_output());
        let is_in_workspace =
            |it: &&String| Path::new(it).is_relative() && self.attempt.workspace.join(it).is_file();
        if let Some(file) = self.agent.args.iter().find(is_in_workspace).filter(|_| has_ended) {
            failure.message +=
                &format!(". It does not start in the workspace, so write `{file}` as a full path");
        }
        mask_credentials(&process.launch.env, &mut failure.message);
        failure
    }

    fn failure(&self, error: Error, last_output: &str) -> Failure {
        let uses_login = self.agent.is_own_provider(&self.attempt.provider, &self.attempt.endpoint);
        error.into_failure(self.agent, uses_login, last_output)
    }
}
