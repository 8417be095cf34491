//! The messages of one attempt, to and from its process.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};
use tackroom_plugin_api::process::IdleTimer;
use tackroom_plugin_api::tokio::sync::{mpsc, oneshot};
use tackroom_plugin_api::tokio::time::timeout;
use tackroom_plugin_api::{Attempt, CancellationToken, Failure, FailureKind, Outcome, Turn, tokio};
use uuid::Uuid;

use crate::requests::Requests;
use crate::session::Agent;
use crate::stream::Stream;
use crate::{fault, seed};

/// How long an interrupt may take, within the time that the host allows a cancel.
const INTERRUPT: Duration = Duration::from_secs(1);

/// Text that the user adds to a running turn.
pub struct Steering {
    pub text: String,
    pub taken: oneshot::Sender<()>,
}

pub struct Exchange<'a> {
    pub agent: Agent,
    attempt: &'a Attempt,
    cancel: CancellationToken,
    idle: IdleTimer,
    requests: Requests<'a>,
    stream: Stream<'a>,
    steering: Option<mpsc::UnboundedReceiver<Steering>>,
    /// The ids of steering messages that the model has not been shown yet.
    queued: HashSet<String>,
    /// Whether a message is sent whose result has not come.
    is_busy: bool,
    /// Whether the process has done something after which it cannot be used again.
    is_spoilt: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(agent: Agent, attempt: &'a Attempt, turn: &'a Turn, idle_limit: Duration) -> Self {
        let idle = IdleTimer::new(idle_limit);
        Self {
            requests: Requests::new(attempt, turn, idle.clone()),
            stream: Stream::new(turn, agent.launch.native_tools.clone(), idle.clone()),
            cancel: turn.cancellation(),
            steering: None,
            queued: HashSet::new(),
            is_busy: false,
            is_spoilt: false,
            agent,
            attempt,
            idle,
        }
    }

    /// The inner error is Claude Code's failure to open the session, in whatever words. It has
    /// then exited.
    pub async fn handshake(&mut self) -> Result<Result<(), Failure>, Failure> {
        self.agent.request("start", self.agent.launch.handshake());
        loop {
            let message = match self.next().await {
                Err(ended) if self.is_spoilt => return Ok(Err(ended)),
                message => message?,
            };
            let response = &message["response"];
            let said = if message["type"] == "result" {
                fault::text(&message)
            } else if response["request_id"] != "start" {
                continue;
            } else if response["subtype"] == "success" {
                return Ok(Ok(()));
            } else {
                let why = response["error"].as_str().unwrap_or("it gave no reason");
                return Err(Failure::harness(format!("Claude Code refused the handshake: {why}")));
            };
            self.agent.process.close(INTERRUPT).await;
            return Ok(Err(Failure::harness(format!("Claude Code did not start: {said}"))));
        }
    }

    /// Adds messages to the session without asking the model.
    pub async fn seed(&mut self, messages: Vec<Value>) -> Result<(), Failure> {
        for message in messages {
            self.agent.process.send(&message);
            // An assistant's message takes effect at once, and would overtake a user's.
            if message["type"] == "user" {
                let result = loop {
                    match self.next().await? {
                        result if result["type"] == "result" => break result,
                        _ => {}
                    }
                };
                fault::outcome(&result, None)?;
            }
        }
        Ok(())
    }

    pub async fn answer(
        &mut self,
        steering: mpsc::UnboundedReceiver<Steering>,
    ) -> Result<Outcome, Failure> {
        self.agent
            .process
            .send(&seed::user(seed::content(&self.attempt.prompt, &self.attempt.images)));
        self.steering = Some(steering);
        let outcome = loop {
            // Steering that comes too late for one of Claude Code's turns starts another.
            match self.follow().await {
                Ok(result) if self.queued.is_empty() => break self.stream.finish(&result),
                Ok(result) => match self.stream.finish(&result) {
                    Ok(_) => {}
                    failed => break failed,
                },
                Err(failure) => break Err(failure),
            }
        };
        self.steering = None;
        outcome
    }

    pub async fn compact(&mut self) -> Result<Outcome, Failure> {
        // The one message that is meant as a command. A word joiner keeps `@file` from naming one.
        let command = format!("/compact {}", self.attempt.prompt.replace('@', "@\u{2060}"));
        let message = json!({ "role": "user", "content": command.trim_end() });
        self.agent.process.send(&json!({ "type": "user", "message": message }));
        let result = self.follow().await?;
        self.stream.count_usage(&result);
        if self.stream.has_compacted {
            return Ok(Outcome::Completed);
        }
        fault::outcome(&result, None)?;
        let said = fault::text(&result);
        Err(Failure::new(FailureKind::ModelError, format!("Claude Code did not compact: {said}")))
    }

    /// Interrupts what still runs. The process is given back if its session matches the
    /// transcript, and is ended if not.
    pub async fn settle(mut self) -> Option<Agent> {
        self.requests.withdraw_all();
        self.is_spoilt |= !self.queued.is_empty();
        if self.is_busy && !self.is_spoilt {
            self.agent.request("stop", json!({ "subtype": "interrupt" }));
            let reader = &mut self.agent.reader;
            let stopped = async {
                while reader.next().await.ok()?["type"] != "result" {}
                Some(())
            };
            self.is_spoilt = !matches!(timeout(INTERRUPT, stopped).await, Ok(Some(())));
        }
        if self.is_spoilt {
            self.agent.process.close(Duration::ZERO).await;
        }
        (!self.is_spoilt).then_some(self.agent)
    }

    /// Passes on what happens until a result comes.
    async fn follow(&mut self) -> Result<Value, Failure> {
        self.is_busy = true;
        loop {
            let message = self.next().await?;
            match (message["type"].as_str(), message["subtype"].as_str()) {
                (Some("result"), _) => {
                    self.is_busy = false;
                    return Ok(message);
                }
                (Some("command_lifecycle"), _) if message["state"] != "queued" => {
                    self.queued.remove(message["command_uuid"].as_str().unwrap_or_default());
                }
                (Some("system"), Some("init")) => self.check_tools(&message["tools"])?,
                _ => self.stream.take(&message)?,
            }
        }
    }

    fn check_tools(&mut self, listed: &Value) -> Result<(), Failure> {
        let mut names = listed.as_array().into_iter().flatten().filter_map(Value::as_str);
        match names.find(|name| !name.starts_with(crate::requests::PREFIX)) {
            Some(name) if !self.attempt.tool_policy.native_tools => {
                self.is_spoilt = true;
                Err(Failure::harness(format!(
                    "Claude Code kept its tool `{name}` in a turn whose native tools must be off"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The next message that is no request. Requests and steering are served meanwhile.
    async fn next(&mut self) -> Result<Value, Failure> {
        loop {
            let steered = async { self.steering.as_mut()?.recv().await };
            let read = tokio::select! {
                biased;
                () = self.cancel.cancelled() => return Err(Failure::cancelled()),
                Some(response) = self.requests.answered() => {
                    self.agent.process.send(&response);
                    continue;
                }
                Some(Steering { text, taken }) = steered => {
                    if taken.send(()).is_ok() {
                        let (mut message, id) = (seed::user(seed::content(&text, &[])), Uuid::new_v4());
                        message["uuid"] = id.to_string().into();
                        self.queued.insert(id.to_string());
                        self.agent.process.send(&message);
                    }
                    continue;
                }
                read = self.agent.reader.next() => read,
                stall = self.idle.stalled() => {
                    return Err(fault::stalled(&stall, &self.agent.process.remarks()));
                }
            };
            let message = read.map_err(|ended| {
                self.is_spoilt = true;
                Failure::harness(format_args!("Claude Code {ended}"))
            })?;
            let kind = message["type"].as_str().unwrap_or("a message without a type");
            if kind == "keep_alive" {
                continue;
            }
            let details = [&message["event"]["type"], &message["subtype"]];
            match details.into_iter().find_map(Value::as_str) {
                Some(detail) => self.idle.touch(format!("{kind}/{detail}")),
                None => self.idle.touch(kind.to_owned()),
            }
            match kind {
                "control_request" => self.requests.serve(&self.agent.launch, &message),
                "control_cancel_request" => self.requests.withdraw(&message["request_id"]),
                _ => return Ok(message),
            }
        }
    }
}
