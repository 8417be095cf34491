//! Runs one Codex turn, from its start to its end or its interruption.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tackroom_plugin_api::agent::{SteeringInbox, SteeringRequest};
use tackroom_plugin_api::process::IdleTimer;
use tackroom_plugin_api::tokio::task::{AbortHandle, JoinSet};
use tackroom_plugin_api::{
    Attempt, CancellationToken, Failure, FailureKind, Outcome, Turn, tokio, tracing,
};

use crate::app_server::{AppServer, AppServers};
use crate::connection::{Inbox, Incoming};
use crate::error::{self, Error};
use crate::held_calls::HeldCalls;
use crate::messages::{Body, EndedTurn, Id, Notification, Request, WithTurn};
use crate::native_tools::NativeToolMode;
use crate::requests::Response;
use crate::stream::Stream;
use crate::thread::Thread;
use crate::{items, models, requests, seed, settings};

/// How long Codex has to confirm an interrupt. It is less than the host's grace for a cancel.
const INTERRUPT_GRACE: Duration = Duration::from_millis(1500);

pub enum Task {
    Answer(SteeringInbox),
    Compact,
}

pub async fn run(
    servers: &AppServers,
    mut task: Task,
    attempt: &Attempt,
    turn: &Turn,
) -> Result<Outcome, Failure> {
    struct PruneOnDrop<'a>(&'a AppServers);
    impl Drop for PruneOnDrop<'_> {
        fn drop(&mut self) {
            self.0.pool.prune();
        }
    }

    // A retired app-server ends only when the pool has let go of it too.
    let _prune = PruneOnDrop(servers);
    let credentials = settings::credentials(attempt);
    if let Some(server) = servers.pool.find(|server| server.credentials == credentials) {
        let received = server.connection.messages_received();
        let outcome = run_on(servers, &server, &mut task, attempt, turn).await;
        // If the app-server ended without sending anything, it had died before this turn. The turn
        // never began, so it is safe to try again.
        if !(server.connection.has_ended() && server.connection.messages_received() == received) {
            return outcome;
        }
    }
    run_on(servers, &servers.get(&credentials).await?, &mut task, attempt, turn).await
}

async fn run_on(
    servers: &AppServers,
    server: &AppServer,
    task: &mut Task,
    attempt: &Attempt,
    turn: &Turn,
) -> Result<Outcome, Failure> {
    let attempt = &*models::resolve(server, attempt).await?;
    let tools = NativeToolMode::of(server, attempt).await;
    let mut thread = Thread::open(servers, server, attempt, &tools, turn).await?;
    let rollout = server.connection.update_thread(&thread.thread_id, |loaded| {
        loaded.last_run.clone_from(&attempt.run);
        loaded.rollout.clone()
    });

    let idle = IdleTimer::new(servers.program.idle_limit());
    let mut running = RunningTurn {
        attempt,
        turn,
        cancel: turn.cancellation(),
        server,
        tools,
        rollout,
        thread_id: thread.thread_id.clone(),
        turn_id: None,
        inbox: server.connection.subscribe(&thread.thread_id),
        stream: Stream::new(turn, idle.clone(), thread.tokens),
        idle,
        held_calls: HeldCalls::default(),
        services: JoinSet::new(),
        services_by_request: HashMap::new(),
        is_steerable: false,
        has_stray_steering: false,
        has_stopped: false,
    };
    thread.run = None;
    let saved = thread.save(turn);
    if let Err(error) = running.start(task, thread.had_effort).await {
        running.has_stopped = true;
        return Err(error.into());
    }
    let (outcome, saved) = tokio::join!(running.follow(task), saved);
    running.stop().await;
    saved?;

    // The thread is not resumed if Codex did not confirm an interrupt, or if the thread may hold
    // steering text that the transcript lacks. The host cannot know either.
    let is_steering_settled =
        !running.has_stray_steering && running.stream.unread_steering.is_empty();
    if running.has_stopped && is_steering_settled {
        thread.run = Some(attempt.run.clone());
        thread.tokens = running.stream.tokens;
        thread.had_effort |= attempt.thinking.is_some();
        thread.save(turn).await?;
    }
    outcome
}

struct RunningTurn<'a> {
    attempt: &'a Attempt,
    turn: &'a Turn,
    cancel: CancellationToken,
    server: &'a AppServer,
    tools: NativeToolMode,
    rollout: Option<PathBuf>,
    thread_id: String,
    /// Codex's id for the turn. For a compaction, only `turn/started` tells it.
    turn_id: Option<String>,
    inbox: Inbox,
    stream: Stream<'a>,
    idle: IdleTimer,
    held_calls: HeldCalls,
    /// The host's work on Codex's requests.
    services: JoinSet<()>,
    services_by_request: HashMap<String, AbortHandle>,
    /// Whether `turn/started` has come. Early versions refuse steering until then.
    is_steerable: bool,
    /// Whether Codex may have taken steering text that the host counts as refused.
    has_stray_steering: bool,
    /// Whether Codex is known to have stopped working on the turn.
    has_stopped: bool,
}

impl RunningTurn<'_> {
    /// Starts the turn. Messages that come before Codex's response wait in the inbox.
    async fn start(&mut self, task: &Task, had_effort: bool) -> Result<(), Error> {
        let Self { server, attempt, tools, thread_id, .. } = &*self;
        if matches!(task, Task::Compact) {
            let params = json!({ "threadId": thread_id });
            server.connection.request("thread/compact/start", params).await?;
        } else {
            let effort = models::effort(server, attempt, had_effort).await?;
            let params = settings::for_turn(server, attempt, tools, thread_id, effort);
            let started: WithTurn<Id> = server.connection.call("turn/start", params).await?;
            self.turn_id = Some(started.turn.id);
        }
        self.idle.touch("the start of the turn");
        Ok(())
    }

    /// Handles Codex's messages and the user's steering until the turn ends.
    async fn follow(&mut self, task: &mut Task) -> Result<Outcome, Failure> {
        let (cancel, idle) = (self.cancel.clone(), self.idle.clone());
        let ended = loop {
            let is_steerable = self.is_steerable;
            let steering = async {
                match task {
                    Task::Answer(inbox) if is_steerable => inbox.next().await,
                    _ => None,
                }
            };
            tokio::select! {
                biased;
                () = cancel.cancelled() => return Err(Failure::cancelled()),
                Some(request) = steering => self.steer(request).await,
                message = self.next() => {
                    if let Some(ended) = self.handle(message?)? {
                        break ended;
                    }
                }
                stall = idle.stalled() => return Err(Error::Stalled(stall).into()),
            }
        };
        match ended.status.as_str() {
            "completed" => Ok(Outcome::Completed),
            "failed" => Err(self.explain(&ended).await),
            status => Err(Failure::harness(format_args!("Codex ended the turn as {status:?}"))),
        }
    }

    /// The failure for a turn that Codex ended as failed.
    async fn explain(&self, ended: &EndedTurn) -> Failure {
        let Self { server, attempt, stream, cancel, .. } = self;
        let (error, retried) = (ended.error.as_ref(), stream.retried_error.as_ref());
        let mut failure = error::turn_failure(error, retried, settings::uses_login(attempt));
        if let (FailureKind::RateLimit, Some(time)) =
            (failure.kind, server.connection.limits_reset_at())
        {
            failure.set_reset_time(time);
        }
        cancel.run_until_cancelled(models::suggest(server, attempt, &mut failure)).await;
        failure
    }

    /// Passes steering text to Codex. No message is handled meanwhile, so the text is on record
    /// before Codex can report that the model got it.
    async fn steer(&mut self, request: SteeringRequest) {
        let input = [settings::text_input(&request.text)];
        let params =
            json!({ "threadId": self.thread_id, "expectedTurnId": self.turn_id, "input": input });
        let steered = self.server.connection.request("turn/steer", params);
        match self.cancel.run_until_cancelled(steered).await {
            Some(Ok(_)) => match request.accept() {
                Some(text) => self.stream.unread_steering.push_back(text),
                None => self.has_stray_steering = true,
            },
            Some(Err(error)) => {
                self.has_stray_steering |= !matches!(error, Error::Refused { .. });
                request.refuse(error.into());
            }
            None => self.has_stray_steering = true,
        }
    }

    /// The next message of this turn.
    async fn next(&mut self) -> Result<Incoming, Failure> {
        loop {
            let received = self.inbox.recv().await;
            let message =
                received.ok_or_else(|| Failure::harness("another turn took the thread"))??;
            let is_start = message.method == "turn/started";
            if is_start && self.turn_id.is_none() {
                self.turn_id.clone_from(&message.turn_id);
            }
            if message.turn_id.is_none() || message.turn_id == self.turn_id {
                self.is_steerable |= is_start;
                self.has_stopped |= message.method == "turn/completed";
                return Ok(message);
            }
            if let Some(id) = &message.id {
                self.server.connection.refuse(id, "that turn is over");
            }
        }
    }

    /// Acts on a message. If the message ends the turn, this returns how it ended.
    fn handle(&mut self, message: Incoming) -> Result<Option<EndedTurn>, Error> {
        self.idle.touch(message.method);
        let body = message.body?;
        if self.attempt.tool_policy.guarded {
            self.held_calls.follow(&body)?;
        }
        match body {
            Body::Request(id, request) => self.serve(id, request),
            Body::Notification(Notification::TurnCompleted(ended)) => return Ok(Some(ended)),
            Body::Notification(Notification::RequestResolved(resolved)) => {
                let service = self.services_by_request.remove(&resolved.request_id.to_string());
                service.inspect(|service| service.abort());
            }
            // Models that call tools from code keep these even when native tools are off or guarded.
            // They are harmless then, because all MCP servers are off too.
            Body::Notification(Notification::ItemStarted(it) | Notification::ItemCompleted(it))
                if (self.tools.is_off() || self.attempt.tool_policy.guarded)
                    && items::lists_mcp_resources(&it.kind) => {}
            Body::Notification(notification) => self.stream.handle(notification),
            Body::Unknown => {}
        }
        Ok(None)
    }

    fn serve(&mut self, id: Value, request: Request) {
        let Self { attempt, turn, tools, rollout, stream, .. } = &*self;
        let context =
            requests::Context { attempt, turn, tools, rollout: rollout.as_deref(), stream };
        let answer = context.answer(request);
        let (connection, pending, key) =
            (Arc::clone(&self.server.connection), self.idle.pending(), id.to_string());
        let thread_id = self.thread_id.clone();
        let service = self.services.spawn(async move {
            match answer.await {
                Ok(Response { result, denial }) => {
                    if let Some(reason) = denial {
                        let params =
                            json!({ "threadId": thread_id, "items": [seed::denial(&reason)] });
                        if let Err(error) = connection.request("thread/inject_items", params).await
                        {
                            tracing::debug!("the model is not told why a call was denied: {error}");
                        }
                    }
                    connection.send(&json!({ "id": id, "result": result }));
                }
                // The turn is over. Codex would pass any answer to the model and go on.
                Err(failure) if failure.kind == FailureKind::Cancelled => {}
                Err(failure) => connection.refuse(&id, &failure.message),
            }
            drop(pending);
        });
        self.services_by_request.insert(key, service);
    }

    /// Stops whatever is still running of the turn.
    async fn stop(&mut self) {
        self.services.abort_all();
        let (connection, must_interrupt) = (&self.server.connection, !self.has_stopped);
        if must_interrupt {
            let turn_id = self.turn_id.as_deref().unwrap_or_default();
            let params = json!({ "threadId": self.thread_id, "turnId": turn_id });
            connection.send_request("turn/interrupt", params);
            let confirmed = async { while !self.has_stopped && self.next().await.is_ok() {} };
            let _ = tokio::time::timeout(INTERRUPT_GRACE, confirmed).await;
        }
        // Codex lets a command run on after its turn, even after an interrupt.
        if self.stream.end_open_calls() || must_interrupt {
            let params = json!({ "threadId": self.thread_id });
            connection.send_request("thread/backgroundTerminals/clean", params);
        }
    }
}

impl Drop for RunningTurn<'_> {
    /// An app-server that did not stop this turn is ended, as soon as no other turn runs on it.
    fn drop(&mut self) {
        if !self.has_stopped {
            self.server.connection.retire();
        }
    }
}
