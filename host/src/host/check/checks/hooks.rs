//! Checks of guards and prompt hooks. Both decide on a text, so they share their checks.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tackroom_abi::{TACKROOM_CANCELLED, TACKROOM_FAILED};
use tackroom_plugin_api::bridge::{CallFacts, Reply, Service};
use tackroom_plugin_api::{Failure, PromptEvent, ToolDecision};

use crate::host::check::Job;
use crate::host::check::mock_turn::{MockTurn, Scenario};
use crate::host::check::subject::{
    CANCEL_LIMIT, Pending, Step, Subject, cannot_run, check_not_mixed, check_status, each, fail,
    large, marker, no_evidence, non_ascii, to_json,
};
use crate::plugins::abi::{Function, OwnedArguments};
use crate::types::registry::BUILTIN;

/// How long the host waits for a decision.
const HOST_LIMIT: Duration = Duration::from_secs(30);

/// One of the two kinds of hook.
pub trait Kind {
    const FUNCTION: Function;
    const NONE: &str;

    fn count(subject: Subject) -> usize;

    /// The arguments of a call about `text`.
    fn arguments(job: &Job, text: &str, newer: bool) -> Vec<String>;

    /// Fails unless the host can act on the reply.
    fn check_decision(reply: Reply) -> Result<(), Failure>;
}

pub struct Guard;

impl Kind for Guard {
    const FUNCTION: Function = Function::BeforeToolCall;
    const NONE: &str = "it registers no guard";

    fn count(subject: Subject) -> usize {
        subject.plugin.registrations.guards
    }

    fn arguments(job: &Job, text: &str, newer: bool) -> Vec<String> {
        // An empty text stands for the barest call: a native tool without arguments.
        let (tool, args) = match text {
            "" => ("Unknown.Tool", json!({})),
            _ => ("exec", json!({ "command": text })),
        };
        let native = text.is_empty();
        let facts = CallFacts { workspace: job.workspace(), native, can_rewrite: !native };
        let [args, facts] = [args, to_json(&facts, newer)].map(|json| json.to_string());
        [tool, BUILTIN, "check", "check", "run", "call", &args, &facts].map(str::to_owned).into()
    }

    fn check_decision(reply: Reply) -> Result<(), Failure> {
        match reply.into_tool_decision()? {
            ToolDecision::Rewrite(args) if !args.is_object() => {
                Err(Failure::harness("answered with `args` that are not an object"))
            }
            _ => Ok(()),
        }
    }
}

pub struct PromptHook;

impl Kind for PromptHook {
    const FUNCTION: Function = Function::BeforePrompt;
    const NONE: &str = "it registers no prompt hook";

    fn count(subject: Subject) -> usize {
        subject.plugin.registrations.prompt_hooks
    }

    fn arguments(job: &Job, text: &str, newer: bool) -> Vec<String> {
        // A hook may remember a session's prompts, so each prompt comes in a session of its own.
        let id = uuid::Uuid::now_v7().to_string();
        let event = PromptEvent {
            session: format!("check-{id}"),
            run: id,
            agent: "check".to_owned(),
            model: "check/check".to_owned(),
            harness: BUILTIN.to_owned(),
            workspace: job.workspace(),
            ..PromptEvent::default()
        };
        vec![text.to_owned(), to_json(&event, newer).to_string()]
    }

    fn check_decision(reply: Reply) -> Result<(), Failure> {
        reply.into_prompt_decision().map(drop)
    }
}

/// One guard or prompt hook.
#[derive(Clone, Copy)]
struct Hook {
    subject: Subject,
    index: usize,
}

impl Hook {
    /// An ordinary command or prompt. The author can name one that the hook acts on.
    fn sample(self) -> &'static str {
        self.subject.job.prompt.as_deref().unwrap_or("ls -l notes")
    }

    fn begin<K: Kind>(self, text: &str, turn: &Arc<MockTurn>, newer: bool) -> Pending {
        let arguments = OwnedArguments::texts_only(K::arguments(self.subject.job, text, newer));
        self.subject.call_with(K::FUNCTION, self.index, arguments, Some(turn)).1
    }

    /// The text and JSON of a valid decision, or the failure that the hook properly reported.
    fn decision<K: Kind>(self, call: Pending) -> Step<Result<String, Failure>> {
        let what = name::<K>();
        let reply = call.wait(&what, self.subject.job.patience.min(HOST_LIMIT))?;
        if matches!(reply.status, TACKROOM_FAILED | TACKROOM_CANCELLED) {
            return Ok(check_status(&what, reply)?.map(|reply| reply.text));
        }
        let content = format!("{} {}", reply.text, reply.json);
        K::check_decision(reply)
            .or_else(|failure| fail(format_args!("{what} gave no valid decision: it {failure}")))?;
        Ok(Ok(content))
    }

    fn ask<K: Kind>(self, text: &str, scenario: Scenario) -> Step<Result<String, Failure>> {
        let turn = MockTurn::new(scenario, None);
        self.decision::<K>(self.begin::<K>(text, &turn, scenario == Scenario::NewerHost))
    }
}

fn name<K: Kind>() -> String {
    format!("`{}`", K::FUNCTION.names().1)
}

fn on_hooks<K: Kind>(subject: Subject, check: impl Fn(Hook) -> Step) -> Step {
    each(0..K::count(subject), K::NONE, |index| check(Hook { subject, index }))
}

/// Asks each hook once in this turn. It may fail without breaking a rule.
pub fn ask_each<K: Kind>(subject: Subject, turn: &Arc<MockTurn>) -> Step {
    on_hooks::<K>(subject, |hook| {
        hook.decision::<K>(hook.begin::<K>(hook.sample(), turn, false)).map(drop)
    })
}

pub fn decision<K: Kind>(job: &'static Job) -> Step {
    on_hooks::<K>(job.start()?, |hook| {
        let turn = MockTurn::new(Scenario::Ordinary, None);
        let Err(failure) = hook.decision::<K>(hook.begin::<K>(hook.sample(), &turn, false))? else {
            return Ok(());
        };
        // The checker cannot know what answer a hook expects of its model.
        match turn.take_recording().services.contains(&Service::SideCompletion) {
            true => no_evidence(format_args!("it fails on a made-up side completion: {failure}")),
            false => cannot_run(format_args!("{} fails on ordinary input: {failure}", name::<K>())),
        }
    })
}

/// A hook may fail on these inputs without breaking a rule. The host then denies the call or the
/// turn.
pub fn input<K: Kind>(job: &'static Job) -> Step {
    on_hooks::<K>(job.start()?, |hook| {
        let texts = [String::new(), large(), non_ascii(0), non_ascii(1), "a\0\"%s\\".to_owned()];
        texts.iter().try_for_each(|text| hook.ask::<K>(text, Scenario::Ordinary).map(drop))
    })
}

pub fn unknown_fields<K: Kind>(job: &'static Job) -> Step {
    on_hooks::<K>(job.start()?, |hook| {
        let [old, new] =
            [Scenario::Ordinary, Scenario::NewerHost].map(|it| hook.ask::<K>(hook.sample(), it));
        match (old?, new?) {
            (Err(failure), _) => cannot_run(format_args!("it fails on ordinary input: {failure}")),
            (_, Err(failure)) => fail(format_args!("unknown fields made it fail: {failure}")),
            _ => Ok(()),
        }
    })
}

pub fn concurrent<K: Kind>(job: &'static Job) -> Step {
    const COUNT: usize = 8;
    on_hooks::<K>(job.start()?, |hook| {
        hook.ask::<K>(hook.sample(), Scenario::Ordinary)?
            .or_else(|failure| cannot_run(format_args!("it fails on ordinary input: {failure}")))?;
        let turn = MockTurn::new(Scenario::Ordinary, None);
        let begin =
            |index| hook.begin::<K>(&format!("{} {}", hook.sample(), marker(index)), &turn, false);
        let all: [_; COUNT] = std::array::from_fn(begin);
        all.into_iter().enumerate().try_for_each(|(index, call)| {
            match hook.decision::<K>(call)? {
                // A prompt hook that gives a memory may well quote the prompts of other sessions.
                Ok(_) if K::FUNCTION == Function::BeforePrompt => Ok(()),
                Ok(content) => check_not_mixed("a decision", &content, index, COUNT),
                Err(failure) => fail(format_args!("it failed beside other calls: {failure}")),
            }
        })
    })
}

/// Cancels one call before it arrives, and one while it runs or waits for a side completion.
pub fn cancel<K: Kind>(job: &'static Job) -> Step {
    let what = format!("a cancelled {}", name::<K>());
    on_hooks::<K>(job.start()?, |hook| {
        [Scenario::CancelBefore, Scenario::Paused].into_iter().try_for_each(|scenario| {
            let turn = MockTurn::new(scenario, None);
            let call = hook.begin::<K>(hook.sample(), &turn, false);
            let early = call.0.recv_timeout(Duration::from_millis(100)).ok();
            turn.cancel();
            let reply = early.map_or_else(|| call.wait(&what, CANCEL_LIMIT), Ok)?;
            match reply.status {
                TACKROOM_FAILED => check_status(&what, reply).map(drop),
                _ => Ok(()),
            }
        })
    })
}
