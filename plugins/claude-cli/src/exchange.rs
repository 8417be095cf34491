//! Exchanges the messages of one attempt with its process.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Deserialize as _;
use serde_json::{Value, json};
use tackroom_plugin_api::agent::{McpServer, SteeringInbox, SteeringRequest, parse};
use tackroom_plugin_api::process::IdleTimer;
use tackroom_plugin_api::tokio::time::timeout;
use tackroom_plugin_api::{
    Attempt, CancellationToken, Event, Failure, FailureKind, Outcome, Turn, tokio,
};
use uuid::Uuid;

use crate::error;
use crate::messages::{Label, Message, System, TurnResult};
use crate::process::Process;
use crate::requests::Requests;
use crate::seed::{self, Input};
use crate::stream::Stream;

/// How long Claude Code has to confirm an interrupt. It is less than the host's grace for a cancel.
const INTERRUPT_GRACE: Duration = Duration::from_secs(1);
const HANDSHAKE_ID: &str = "start";

pub enum Handshake {
    Ready,
    /// Claude Code could not open the native session, and has exited.
    Exited(Failure),
}

pub struct Exchange<'a> {
    pub process: Process,
    attempt: &'a Attempt,
    turn: &'a Turn,
    cancel: CancellationToken,
    idle: IdleTimer,
    requests: Requests,
    stream: Stream<'a>,
    steering: Option<SteeringInbox>,
    /// The ids of the steering messages that the model has not been given yet, oldest first.
    unread_steering: VecDeque<String>,
    /// Whether one of Claude Code's turns has begun and its result has not come.
    is_busy: bool,
    /// Whether the process has ended, or cannot be trusted with another turn.
    is_broken: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(
        mut process: Process,
        attempt: &'a Attempt,
        turn: &'a Turn,
        idle_limit: Duration,
    ) -> Self {
        let (idle, native_tools) = (IdleTimer::new(idle_limit), &process.launch.native_tools);
        let mut stream = Stream::new(turn, native_tools.clone(), idle.clone());
        stream.tasks = std::mem::take(&mut process.tasks);
        Self {
            requests: Requests::new(attempt, turn, native_tools.clone(), idle.clone()),
            stream,
            cancel: turn.cancellation(),
            steering: None,
            unread_steering: VecDeque::new(),
            is_busy: false,
            is_broken: false,
            process,
            attempt,
            turn,
            idle,
        }
    }

    pub async fn handshake(&mut self) -> Result<Handshake, Failure> {
        match self.greet().await {
            Ok(Handshake::Ready) => Ok(Handshake::Ready),
            Ok(Handshake::Exited(why)) => Ok(Handshake::Exited(self.process.explain(why))),
            Err(failure) => Err(self.process.explain(failure)),
        }
    }

    async fn greet(&mut self) -> Result<Handshake, Failure> {
        self.process.request(HANDSHAKE_ID, self.process.launch.handshake());
        loop {
            match self.next().await {
                Err(ended) if self.process.child.has_ended() => {
                    return Ok(Handshake::Exited(ended));
                }
                Err(failure) => return Err(failure),
                Ok(Message::Result(result)) => {
                    self.process.child.close(INTERRUPT_GRACE).await;
                    let why = format!("Claude Code did not start: {}", error::text(&result));
                    return Ok(Handshake::Exited(Failure::harness(why)));
                }
                Ok(Message::ControlResponse { response })
                    if response.request_id == HANDSHAKE_ID =>
                {
                    if response.subtype == "success" {
                        self.process.account = response.response.account;
                        return Ok(Handshake::Ready);
                    }
                    let why = response.error.as_deref().unwrap_or("it gave no reason");
                    return Err(Failure::harness(format!(
                        "Claude Code refused the handshake: {why}"
                    )));
                }
                Ok(_) => {}
            }
        }
    }

    /// Adds messages to the native session without asking the model.
    pub async fn seed(&mut self, inputs: Vec<Input>) -> Result<(), Failure> {
        for Input { message, has_result } in inputs {
            self.process.child.send(&message);
            // Without this wait, the next assistant message would overtake the user's.
            if has_result {
                let result = loop {
                    if let Message::Result(result) = self.next().await? {
                        break result;
                    }
                };
                error::outcome(&result, None)?;
            }
        }
        Ok(())
    }

    pub async fn answer(&mut self, steering: SteeringInbox) -> Result<Outcome, Failure> {
        let Attempt { prompt, images, .. } = self.attempt;
        self.process.child.send(&seed::user(seed::content(prompt, images)));
        self.steering = Some(steering);
        self.is_busy = true;
        let mut outcome = Outcome::Completed;
        // If steering comes too late for one of Claude Code's turns, it starts another.
        while self.is_busy || !self.unread_steering.is_empty() {
            if let Some(result) = self.report_next().await? {
                outcome = self.stream.finish(&result)?;
            }
        }
        Ok(outcome)
    }

    pub async fn compact(&mut self) -> Result<Outcome, Failure> {
        // Only this message is sent as a command. The word joiner stops `@file` attaching a file.
        let command = format!("/compact {}", self.attempt.prompt.replace('@', "@\u{2060}"));
        let message = json!({ "role": "user", "content": command.trim_end() });
        self.process.child.send(&json!({ "type": "user", "message": message }));
        self.is_busy = true;
        let result = loop {
            if let Some(result) = self.report_next().await? {
                break result;
            }
        };
        self.stream.report_remaining_usage(&result);
        if self.stream.has_compacted {
            return Ok(Outcome::Completed);
        }
        error::outcome(&result, None)?;
        let why = error::text(&result);
        Err(Failure::new(FailureKind::ModelError, format!("Claude Code did not compact: {why}")))
    }

    /// Interrupts what still runs, and returns the process if its session can be resumed.
    ///
    /// The host cannot know whether Claude Code confirmed the interrupt, or whether it still holds
    /// steering text that the model never got. In both cases the process is ended.
    pub async fn finish(mut self) -> Option<Process> {
        self.steering = None;
        self.requests.withdraw_all();
        self.is_broken |= !self.unread_steering.is_empty();
        if self.is_busy && !self.is_broken {
            self.process.request("stop", json!({ "subtype": "interrupt" }));
            let reader = &mut self.process.reader;
            let confirmed = async {
                while let Ok(message) = reader.next().await {
                    if let Ok(Message::Result(_)) = Message::deserialize(message) {
                        return true;
                    }
                }
                false
            };
            self.is_broken = timeout(INTERRUPT_GRACE, confirmed).await != Ok(true);
        }
        if self.is_broken {
            self.process.child.close(Duration::ZERO).await;
        }
        self.process.tasks = std::mem::take(&mut self.stream.tasks);
        (!self.is_broken).then_some(self.process)
    }

    /// Reports Claude Code's next message to the host. If that is a result, it is returned instead.
    async fn report_next(&mut self) -> Result<Option<Box<TurnResult>>, Failure> {
        match self.next().await? {
            Message::Result(result) => {
                self.is_busy = false;
                return Ok(Some(result));
            }
            Message::CommandLifecycle { command_uuid, state } => {
                self.report_steering(&command_uuid, &state);
            }
            Message::System(System::Init { tools }) => self.check_tools(&tools)?,
            message => self.stream.handle(message)?,
        }
        Ok(None)
    }

    fn steer(&mut self, request: SteeringRequest) {
        let Some(text) = request.accept() else { return };
        let (mut message, id) = (seed::user(seed::content(&text, &[])), Uuid::new_v4().to_string());
        message["uuid"] = id.as_str().into();
        self.unread_steering.push_back(id);
        self.process.child.send(&message);
    }

    /// A steering message is `started` when Claude Code adds it to the model's input.
    fn report_steering(&mut self, id: &str, state: &str) {
        match (self.unread_steering.iter().position(|unread| unread == id), state) {
            (None, _) | (_, "queued") => {}
            (Some(0), "started") => {
                self.unread_steering.pop_front();
                self.is_busy = true;
                self.turn.emit(Event::SteeringConsumed);
            }
            // A text was dropped or overtaken. The host would take any later event for that text,
            // so the attempt reports no more steering. The host delivers the unread texts again.
            _ => {
                self.unread_steering.clear();
                (self.steering, self.is_broken) = (None, true);
            }
        }
    }

    fn check_tools(&mut self, listed: &[String]) -> Result<(), Failure> {
        match listed.iter().find(|name| !name.starts_with(McpServer::TOOL_PREFIX)) {
            Some(name) if !self.attempt.tool_policy.native_tools => Err(self.fail(format_args!(
                "kept its tool `{name}` in a turn whose native tools must be off"
            ))),
            _ => Ok(()),
        }
    }

    /// Marks the process as broken, and returns a failure that says what Claude Code did.
    fn fail(&mut self, what: impl std::fmt::Display) -> Failure {
        self.is_broken = true;
        Failure::harness(format_args!("Claude Code {what}"))
    }

    /// The next message that is not a request. Requests and steering are served meanwhile.
    async fn next(&mut self) -> Result<Message, Failure> {
        loop {
            let line = self.next_line().await?;
            let label = Label::deserialize(&line).unwrap_or_default().to_string();
            match parse(&label, &line).map_err(|malformed| self.fail(malformed))? {
                // This shows only that the process lives, so it does not restart the idle timer.
                Message::KeepAlive => continue,
                Message::ControlRequest { request_id, request } => {
                    self.requests.serve(request_id, request, &label);
                }
                Message::RateLimitEvent { rate_limit_info: limit } => {
                    let is_used_up = limit.status == "rejected";
                    self.process.limit_resets_at = limit.resets_at.filter(|_| is_used_up);
                }
                Message::ControlCancelRequest { request_id } => self.requests.withdraw(&request_id),
                message => {
                    self.idle.touch(label);
                    return Ok(message);
                }
            }
            self.idle.touch(label);
        }
    }

    async fn next_line(&mut self) -> Result<Value, Failure> {
        loop {
            let steering = async { self.steering.as_mut()?.next().await };
            tokio::select! {
                biased;
                () = self.cancel.cancelled() => return Err(Failure::cancelled()),
                Some(response) = self.requests.next_response() => self.process.child.send(&response),
                Some(request) = steering => self.steer(request),
                line = self.process.reader.next() => return line.map_err(|ended| self.fail(ended)),
                stall = self.idle.stalled() => {
                    return Err(error::stalled(&stall, &self.process.child.remarks()));
                }
            }
        }
    }
}
