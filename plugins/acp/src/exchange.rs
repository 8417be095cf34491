//! Exchanges the messages of one prompt with the agent.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tackroom_plugin_api::agent::parse;
use tackroom_plugin_api::process::IdleTimer;
use tackroom_plugin_api::tokio::task::{AbortHandle, JoinSet};
use tackroom_plugin_api::tokio::time::{Instant, sleep, sleep_until, timeout};
use tackroom_plugin_api::{CancellationToken, Event, Failure, FailureKind, Outcome, tokio};

use crate::attempt::Context;
use crate::connection::{self, Incoming};
use crate::error::Error;
use crate::log::Entry;
use crate::permission::{self, Decision};
use crate::process::Process;
use crate::stream::{self, Stream};
use crate::{acp, bridge, launch};

const PROMPT: &str = "session/prompt";
/// How long an agent has to confirm a cancel. It is less than the host's grace for a cancel.
const CANCEL_GRACE: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_millis(100);
/// How long the log may lag behind the answer to a prompt.
const LOG_LAG: Duration = Duration::from_secs(1);
const LOG_RETRY_INTERVAL: Duration = Duration::from_millis(1);
/// How long an agent's report of a call may lag behind the call itself.
const REPORT_LAG: Duration = Duration::from_millis(250);
/// How often an agent may repeat a request that was refused for good. It may be repairing it.
const MAX_REPAIRS: u32 = 2;
/// How many calls and requests may wait at once.
pub const MAX_OPEN: usize = 1000;

pub struct Exchange<'a> {
    context: &'a Context<'a>,
    process: &'a mut Process,
    cancel: CancellationToken,
    stream: Stream<'a>,
    /// The id of the prompt, until the agent answers it.
    running: Option<u64>,
    /// An MCP message that waits for the agent's report, and when it stops waiting.
    held: Option<(bridge::Message, Instant)>,
    tool_calls: JoinSet<()>,
    decisions: JoinSet<(Value, Decision)>,
    /// The permission requests that are not answered yet, by id.
    asked: HashMap<Value, AbortHandle>,
    /// The last action that the user refused, unless the agent has written anything since.
    denied: Option<String>,
    /// The model requests that have failed since the agent last made progress, and the last message.
    failures: (u32, Option<String>),
    /// Whether the model has produced anything.
    has_output: bool,
    has_logged_end: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(context: &'a Context<'a>, process: &'a mut Process) -> Self {
        let idle = IdleTimer::new(context.agent.program.idle_limit());
        idle.touch("the prompt");
        process.connection.idle = idle.clone();
        Self {
            cancel: context.turn.cancellation(),
            stream: Stream::new(context, idle),
            running: None,
            held: None,
            tool_calls: JoinSet::new(),
            decisions: JoinSet::new(),
            asked: HashMap::new(),
            denied: None,
            failures: (0, None),
            has_output: false,
            has_logged_end: false,
            context,
            process,
        }
    }

    pub async fn run(&mut self, prompt: Vec<acp::ContentBlock>) -> Result<Outcome, Error> {
        // Usage that was logged late still counts, but an earlier turn's failure does not.
        self.read_log();
        (self.failures, self.has_logged_end) = ((0, None), false);
        let params = json!({ "sessionId": self.process.session.session_id, "prompt": prompt });
        self.running = Some(self.process.connection.request(PROMPT, params)?);
        let mut log_due = Instant::now() + LOG_INTERVAL;
        loop {
            let Process { connection, bridge, log, .. } = &mut *self.process;
            let held_until = self.held.as_ref().map(|(_, until)| *until);
            tokio::select! {
                biased;
                () = self.cancel.cancelled() => return Err(Failure::cancelled().into()),
                Some(Ok((id, decision))) = self.decisions.join_next() => self.decide(&id, decision),
                message = connection.next() => match message? {
                    Incoming::Response { id, result } if id.as_u64() == self.running => {
                        self.running = None;
                        return self.conclude(connection::answer(PROMPT, result)).await;
                    }
                    message => self.handle(message)?,
                },
                Some(message) = async { bridge.as_mut()?.next().await }, if held_until.is_none() => {
                    self.held = Some((message, Instant::now() + REPORT_LAG));
                }
                () = sleep_until(held_until.unwrap_or(log_due)), if held_until.is_some() => {}
                () = sleep_until(log_due), if log.is_some() => {
                    self.read_log();
                    self.check_retries()?;
                    log_due = Instant::now() + LOG_INTERVAL;
                }
            }
            self.serve_held();
            if self.asked.len() + self.tool_calls.len() > MAX_OPEN {
                return Err(Error::Flood(MAX_OPEN, "requests at once"));
            }
        }
    }

    /// A call can overtake the text that the model wrote before it, because the two come on
    /// different streams. The report of the call follows that text, so the call waits for it.
    fn serve_held(&mut self) {
        let calls = &self.stream.calls;
        let is_due = |(message, until): &mut (bridge::Message, Instant)| {
            message.called_tool().is_none_or(|it| !calls.awaits_report(it))
                || *until <= Instant::now()
        };
        let Some((message, _)) = self.held.take_if(is_due) else { return };
        let connection = &mut self.process.connection;
        if let Some(tool) = message.called_tool() {
            self.stream.note_host_call(tool);
            connection.reset_flood_limit();
        }
        while self.tool_calls.try_join_next().is_some() {}
        self.tool_calls.spawn(message.serve(&self.context.mcp, &connection.idle));
    }

    /// Cancels what still runs, and says whether the session holds the turn as the host does.
    ///
    /// That is unknown after a failure or a turn without output, because agents differ in whether
    /// they keep the prompt.
    pub async fn finish(mut self, outcome: &Result<Outcome, Error>) -> bool {
        self.tool_calls.abort_all();
        let Process { connection, session, .. } = &mut *self.process;
        let is_cancelled = outcome.as_ref().is_err_and(|it| it.kind() == FailureKind::Cancelled);
        if is_cancelled && self.running.is_some() {
            connection.notify("session/cancel", json!({ "sessionId": session.session_id }));
        }
        for (id, decision) in self.asked.drain() {
            decision.abort();
            connection.answer_permission(&id, acp::RequestPermissionOutcome::Cancelled);
        }
        if !is_cancelled {
            return outcome.is_ok() && self.has_output;
        }
        let confirmed = async {
            loop {
                match connection.next().await {
                    Ok(Incoming::Response { id, result }) if id.as_u64() == self.running => {
                        return result.is_ok();
                    }
                    Ok(other) => connection.decline(other),
                    Err(_) => return false,
                }
            }
        };
        timeout(CANCEL_GRACE, confirmed).await == Ok(true)
            && !self.context.agent.profile.forgets_cancelled_prompt
    }

    fn handle(&mut self, message: Incoming) -> Result<(), Error> {
        match message {
            Incoming::Notification { method, params } if method == "session/update" => {
                let Process { session, connection, .. } = &mut *self.process;
                let progress = self.stream.handle(&params["update"], session)?;
                if progress.has_ended_call {
                    connection.reset_flood_limit();
                }
                if progress.has_output {
                    self.has_output = true;
                    self.failures = (0, None);
                    self.denied.take_if(|_| progress.has_text);
                }
            }
            Incoming::Notification { method, params } if method == "$/cancel_request" => {
                let id = &params["requestId"];
                self.asked.get(id).inspect(|decision| decision.abort());
                self.decide(id, Decision::cancelled());
            }
            Incoming::Request { id, method, params } if method == "session/request_permission" => {
                let request = parse(&method, &params)?;
                let asked = self.stream.calls.ask(&params["toolCall"])?;
                let decision = permission::decide(self.context, request, asked);
                let (key, pending) = (id.clone(), self.process.connection.idle.pending());
                let task = self.decisions.spawn(async move {
                    let _pending = pending;
                    (id, decision.await)
                });
                self.asked.insert(key, task);
            }
            other => self.process.connection.decline(other),
        }
        Ok(())
    }

    fn decide(&mut self, id: &Value, Decision { outcome, denied }: Decision) {
        if self.asked.remove(id).is_some() {
            self.process.connection.answer_permission(id, outcome);
            self.denied = denied.or(self.denied.take());
        }
    }

    async fn conclude(
        &mut self,
        answer: Result<acp::PromptResponse, Error>,
    ) -> Result<Outcome, Error> {
        let is_unexplained =
            answer.as_ref().is_err_and(|it| it.kind() == FailureKind::HarnessFailure);
        self.catch_up_with_log(is_unexplained).await;
        self.stream.calls.finish()?;
        let logged = self.failures.1.take().map(Error::Model);
        let response = match (answer, logged) {
            (Err(error), Some(logged)) if error.kind() == FailureKind::HarnessFailure => {
                Err(logged)
            }
            (Ok(_), Some(logged)) if self.logs_end() => Err(logged),
            (answer, _) => answer,
        }?;
        if let Some(usage) = &response.usage {
            self.stream.report_turn_usage(usage);
        }
        let (turn, stops_at_overflow) =
            (self.context.turn, self.context.agent.profile.stops_at_overflow);
        match (response.stop_reason, self.denied.take()) {
            (acp::StopReason::MaxTokens, _) if stops_at_overflow && !self.has_output => {
                Err(Error::Overflow)
            }
            (acp::StopReason::MaxTokens, _) => Ok(Outcome::Truncated),
            (acp::StopReason::MaxTurnRequests, _) => Err(Error::TooManyRequests),
            (acp::StopReason::Refusal, _) => {
                turn.emit(Event::Supersede);
                Err(Error::Refusal)
            }
            // Some agents end the turn at a refusal, without a word.
            (_, Some(action)) => {
                turn.emit(Event::MessageEnd);
                turn.emit_text(&format!(
                    "[The agent stopped, because this was not approved: {action}]"
                ));
                Ok(Outcome::Completed)
            }
            (acp::StopReason::Cancelled, None) => Err(Error::CancelledItself),
            _ => Ok(Outcome::Completed),
        }
    }

    /// An agent may log the cause of an error, or the end of the turn, after it has answered.
    async fn catch_up_with_log(&mut self, is_unexplained: bool) {
        let is_more_due = self.process.log.is_some() && (is_unexplained || self.logs_end());
        let limit = Instant::now() + LOG_LAG;
        loop {
            self.read_log();
            let is_complete = self.has_logged_end || self.failures.1.is_some();
            if !is_more_due || is_complete || limit <= Instant::now() {
                return;
            }
            sleep(LOG_RETRY_INTERVAL).await;
        }
    }

    fn logs_end(&self) -> bool {
        self.context.agent.profile.log.as_ref().is_some_and(|log| log.end.is_some())
    }

    fn read_log(&mut self) {
        for entry in self.process.log.iter_mut().flat_map(|log| log.read()) {
            match entry {
                Entry::Failure(message) => self.failures = (self.failures.0 + 1, Some(message)),
                Entry::End => self.has_logged_end = true,
                Entry::Plan(steps) => {
                    stream::plan(&steps).into_iter().for_each(|it| self.context.turn.emit(it))
                }
                Entry::Usage(usage) => {
                    self.failures = (0, None);
                    self.context.turn.emit(Event::Usage(usage));
                }
            }
        }
    }

    /// Some agents retry for minutes or for ever, and say nothing. A fallback model should not wait.
    fn check_retries(&self) -> Result<(), Error> {
        let (count, Some(message)) = &self.failures else { return Ok(()) };
        let error = Error::Model(message.clone());
        let allowed = match error.kind() {
            FailureKind::RateLimit | FailureKind::Overloaded | FailureKind::ModelTimeout => {
                launch::retries(self.context.attempt)
            }
            _ => MAX_REPAIRS,
        };
        if *count > allowed { Err(error) } else { Ok(()) }
    }
}
