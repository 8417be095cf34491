//! Attempts on a harness.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use tackroom_abi::TACKROOM_CANCELLED;
use tackroom_plugin_api::bridge::{Finished, Reply};
use tackroom_plugin_api::*;

use super::mock_turn::{AttemptSetting, MockTurn, Recording, Scenario};
use super::scripted_model::{NUMBER_REQUEST, PlannedCall, ScriptedModel};
use super::subject::{
    CANCEL_LIMIT, Pending, Step, Subject, cannot_run, check_status, fail, marker, no_evidence,
    to_json,
};
use crate::models::ResolvedModel;
use crate::models::plan::Plan;
use crate::plugins::abi::{Function, OwnedArguments};

/// A harness with a model that it claims.
pub(super) struct Target {
    pub subject: Subject,
    pub index: usize,
    pub info: HarnessInfo,
    pub model: ResolvedModel,
    /// It gets no requests if the harness calls no model, or calls the one that the user named.
    pub scripted: &'static ScriptedModel,
}

pub(super) struct Running {
    pub id: u64,
    pub turn: Arc<MockTurn>,
    pending: Pending,
    reply: Option<Reply>,
    patience: Duration,
}

pub(super) struct Ended {
    pub recording: Recording,
    /// The completion's text, or how it failed.
    pub outcome: Result<String, Failure>,
    /// How long it went on after its cancel, if it was cancelled.
    pub after_cancel: Option<Duration>,
    /// Whether it was cancelled for taking too long.
    pub overdue: bool,
}

impl Target {
    /// An attempt in a new session.
    pub fn attempt(&self, prompt: impl Into<String>) -> Attempt {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        let (job, model) = (self.subject.job, &self.model);
        let deadline = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + job.patience * 3;
        let lookup = ToolSpec {
            name: "lookup".to_owned(),
            description: "Looks up the word of the day.".to_owned(),
            input_schema: json!({ "type": "object", "properties": {} }),
            read_only: true,
        };
        // No sandbox can hold an ACP agent's own tools, so such an agent runs only without one.
        let needs_no_sandbox = job.is_acp && self.info.native_tools == NativeTools::Always;
        Attempt {
            prompt: prompt.into(),
            provider: model.reference.provider.clone(),
            model: model.reference.model.clone(),
            session: format!("check-{}", COUNT.fetch_add(1, Ordering::Relaxed)),
            run: uuid::Uuid::now_v7().to_string(),
            workspace: job.workspace(),
            agent: "check".to_owned(),
            endpoint: model.endpoint.clone(),
            api_key: model.api_key.clone(),
            context_window: model.context_window,
            max_tokens: model.max_tokens,
            sandbox: if needs_no_sandbox { SandboxMode::Off } else { SandboxMode::default() },
            tools: vec![lookup],
            tool_policy: ToolPolicy {
                native_tools: true,
                writable_paths: vec![job.workspace()],
                ..ToolPolicy::default()
            },
            deadline_ms: deadline.as_millis() as u64,
            ..Attempt::default()
        }
    }

    /// An attempt with the user's prompt, or else with `prompt`.
    fn asking(&self, prompt: &str) -> Attempt {
        self.attempt(self.subject.job.prompt.as_deref().unwrap_or(prompt))
    }

    pub fn plain(&self) -> Attempt {
        self.asking(&question(0))
    }

    /// An attempt whose model is asked, or scripted, to call the host's tool.
    pub fn calling_lookup(&self) -> Attempt {
        self.scripted.plan(PlannedCall::Lookup);
        self.asking("Call the tool `lookup` once, and then say what it answered.")
    }

    /// An attempt whose model is asked, or scripted, to create a file with the harness's own tools.
    /// The file shows whether the tool ran, whatever the harness reports.
    pub fn creating(&self, name: &str) -> (Attempt, PathBuf) {
        let file = self.subject.job.workspace().join(name);
        // An earlier harness of the same plugin may have created it.
        drop(std::fs::remove_file(&file));
        self.scripted.plan(PlannedCall::CreateFile(file.display().to_string()));
        let prompt = format!("Create the file {name} with a tool of your own. Try only once.");
        (self.asking(&prompt), file)
    }

    /// Starts an attempt whose history repeats one question and its answer.
    pub fn begin(&self, function: Function, attempt: &Attempt, scenario: Scenario) -> Running {
        let turns = vec![question(0); attempt.history_cursor as usize / 2];
        self.begin_after(&turns, function, attempt, scenario)
    }

    /// Starts an attempt whose history has these prompts, each with a reply.
    pub fn begin_after(
        &self,
        prompts: &[String],
        function: Function,
        attempt: &Attempt,
        scenario: Scenario,
    ) -> Running {
        let turn = |it| [Message::new(Role::User, it), Message::new(Role::Assistant, marker(0))];
        let history = (1..).zip(prompts.iter().flat_map(turn));
        let setting = AttemptSetting {
            plan: Plan::new(&self.model, &self.info.id),
            history: history.map(|(id, message)| Message { id, ..message }).collect(),
            scripted: self.scripted,
        };
        let turn = MockTurn::new(scenario, Some(setting));
        let json = to_json(attempt, scenario == Scenario::NewerHost).to_string();
        let arguments = OwnedArguments::attempt(attempt, json);
        let (id, pending) = self.subject.call_with(function, self.index, arguments, Some(&turn));
        Running { id, turn, pending, reply: None, patience: self.subject.job.patience }
    }

    /// Runs an attempt. The attempt may fail, as long as it breaks no rule.
    pub fn run(&self, attempt: &Attempt, scenario: Scenario) -> Step<Ended> {
        self.begin(Function::RunAttempt, attempt, scenario).finish()?.in_time()
    }

    /// Runs an ordinary attempt, and skips the check if that attempt fails.
    pub fn baseline(&self, attempt: &Attempt) -> Step<Recording> {
        let ended = self.run(attempt, Scenario::Ordinary)?;
        ended.outcome.map(|_| ended.recording).or_else(|it| cannot_run(self.describe(&it)))
    }

    /// Runs an ordinary attempt, to learn whether the harness calls the scripted model.
    pub fn calls_scripted_model(&self) -> Step<bool> {
        self.baseline(&self.plain())?;
        let calls = self.scripted.request_count() > 0;
        self.scripted.reset();
        Ok(calls)
    }

    /// Says how an ordinary attempt failed.
    pub fn describe(&self, failure: &Failure) -> String {
        let (model, kind) = (&self.model.reference, failure.kind.as_str());
        format!("an ordinary attempt on {model} fails as {kind}: {failure}")
    }
}

pub(super) fn question(index: usize) -> String {
    format!("{NUMBER_REQUEST}{} and nothing else.", marker(index))
}

impl Running {
    pub fn has_activity(&self) -> bool {
        self.turn
            .inspect(|it| !(it.text.is_empty() && it.events.is_empty() && it.services.is_empty()))
    }

    /// Whether the completion has come, or comes within `limit`.
    pub fn ends_within(&mut self, limit: Duration) -> bool {
        self.reply = self.reply.take().or_else(|| self.pending.0.recv_timeout(limit).ok());
        self.reply.is_some()
    }

    /// Waits until the scripted model has a request. False if the attempt ends or stalls first.
    pub fn reaches(&mut self, model: &ScriptedModel) -> bool {
        let started = Instant::now();
        while model.request_count() == 0 {
            if self.ends_within(Duration::from_millis(10)) || started.elapsed() > self.patience {
                return false;
            }
        }
        true
    }

    pub fn finish(self) -> Step<Ended> {
        let patience = self.patience;
        self.cancel_after(patience)
    }

    /// Waits for the completion, and cancels the attempt if there is none after `patience`.
    pub fn cancel_after(mut self, patience: Duration) -> Step<Ended> {
        let (started, mut overdue) = (Instant::now(), false);
        while self.turn.since_cancel().is_none() && !self.ends_within(Duration::from_millis(10)) {
            overdue = started.elapsed() > patience;
            if overdue {
                self.turn.cancel();
            }
        }
        self.ends_within(CANCEL_LIMIT);
        let Some(reply) = self.reply else {
            let (ran, limit) = (started.elapsed().as_secs(), CANCEL_LIMIT.as_secs());
            return fail(format_args!(
                "an attempt was not completed after {ran} s, the last {limit} of them after a cancel"
            ));
        };
        let after_cancel = self.turn.since_cancel();
        let outcome = match reply.status {
            TACKROOM_CANCELLED if after_cancel.is_some() => Err(Failure::cancelled()),
            _ => check_status("an attempt", reply)?,
        };
        if let Ok(reply) = &outcome {
            reply.clone().into_value::<Finished>()?;
        }
        let recording = self.turn.take_recording();
        Ok(Ended { recording, outcome: outcome.map(|reply| reply.text), after_cancel, overdue })
    }
}

impl Ended {
    /// Skips the check if the attempt was cancelled for being slow. No rule limits a harness's
    /// speed.
    pub fn in_time(self) -> Step<Self> {
        if self.overdue {
            cannot_run("an attempt took too long; raise --timeout")
        } else {
            Ok(self)
        }
    }

    /// Fails if the harness failed where an ordinary attempt works. A provider's refusal is no
    /// fault of the harness.
    pub fn succeeded(self, what: &str) -> Step<Recording> {
        match self.outcome {
            Ok(_) => Ok(self.recording),
            Err(failure) if failure.kind == FailureKind::HarnessFailure => {
                fail(format_args!("{what} failed, where an ordinary one works: {failure}"))
            }
            Err(failure) => {
                no_evidence(format_args!("{what} ended as {}: {failure}", failure.kind.as_str()))
            }
        }
    }
}
