//! Checks of what a harness knows of a session: all of its history, and nothing after a reset.
//!
//! A prompt plants a code word. The harness knows the word in a later turn if it sends the word to
//! the scripted model, or if its reply has the word.

use serde_json::{Value, json};
use tackroom_plugin_api::bridge::Service;
use tackroom_plugin_api::{Attempt, Binding, Reset};

use super::targets::on_targets;
use crate::host::check::Job;
use crate::host::check::mock_turn::Scenario;
use crate::host::check::subject::{
    Step, check_status, code_word, fail, no_evidence, not_applicable,
};
use crate::host::check::target::{Ended, Target, question};
use crate::plugins::abi::Function;

const RECALL: &str = "List every code that I have told you.";
const NO_MEMORY: &str = "it does not call the scripted model, and shows no memory of earlier turns";
/// A binding that grows by more bytes than this in one turn may hold the conversation itself.
const MAX_BINDING_GROWTH: usize = RECALL.len();

fn telling(word: &str) -> String {
    format!("Remember the code {word}.")
}

/// A session, as the host would keep it.
struct Session<'a> {
    target: &'a Target,
    key: String,
    prompts: Vec<String>,
    binding: Option<Binding>,
}

/// What a turn showed about one code word.
struct Recall {
    knows: bool,
    has_read_history: bool,
    has_called_model: bool,
}

impl<'a> Session<'a> {
    fn new(target: &'a Target) -> Self {
        Self { target, key: target.plain().session, prompts: Vec::new(), binding: None }
    }

    /// A session whose first turn told the harness `word`.
    fn told(target: &'a Target, word: &str) -> Step<Self> {
        let mut session = Self::new(target);
        session.run(&telling(word))?.succeeded("a first turn")?;
        Ok(session)
    }

    fn saved(&self) -> Value {
        self.binding.as_ref().map(|binding| binding.data.clone()).unwrap_or_default()
    }

    fn run(&mut self, prompt: &str) -> Step<Ended> {
        let target = self.target;
        let attempt = Attempt {
            session: self.key.clone(),
            binding: self.binding.clone(),
            history_cursor: 2 * self.prompts.len() as u64,
            ..target.attempt(prompt)
        };
        target.scripted.reset();
        let running =
            target.begin_after(&self.prompts, Function::RunAttempt, &attempt, Scenario::Ordinary);
        let ended = running.finish()?.in_time()?;
        self.prompts.push(prompt.to_owned());
        if !ended.recording.binding.is_null() {
            let (data, cursor) = (ended.recording.binding.clone(), attempt.history_cursor + 2);
            self.binding = Some(Binding { data, cursor });
        }
        Ok(ended)
    }

    fn recall(&mut self, word: &str) -> Step<Recall> {
        let recording = self.run(RECALL)?.succeeded("a later turn of a session")?;
        Ok(Recall {
            knows: self.shows(&recording.text, word),
            has_read_history: recording.services.contains(&Service::ReadHistory),
            has_called_model: self.target.scripted.request_count() > 0,
        })
    }

    fn shows(&self, reply: &str, word: &str) -> bool {
        reply.contains(word) || self.target.scripted.request_with(word).is_some()
    }
}

pub fn history(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let case = "a session that has history and no binding";
        check_unseen_turn(Session::new(target), case)
    })
}

pub fn catch_up(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let session = Session::told(target, &code_word(0))?;
        if session.binding.is_none() {
            return not_applicable("it saves no binding");
        }
        check_unseen_turn(session, "a session whose binding's cursor is behind `historyCursor`")
    })
}

/// Adds a turn that another harness ran, and checks that this one learns of it.
fn check_unseen_turn(mut session: Session, case: &str) -> Step {
    let (unseen, own) = (code_word(1), code_word(2));
    session.prompts.push(telling(&unseen));
    let Recall { knows, has_read_history, has_called_model } = session.recall(&unseen)?;
    match (knows, has_read_history) {
        (true, _) => Ok(()),
        (_, true) if has_called_model => fail(format_args!(
            "in {case}, it read the history but did not give the model the messages that it lacks"
        )),
        (_, true) => no_evidence("it read the history, but does not call the scripted model"),
        // A harness that keeps no conversation at all, such as an echo, needs no history.
        _ if has_called_model || Session::told(session.target, &own)?.recall(&own)?.knows => {
            fail(format_args!(
                "in {case}, it did not call `read_history`, so it misses the turns of other harnesses"
            ))
        }
        _ => no_evidence(NO_MEMORY),
    }
}

pub fn reset_forgets(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let word = code_word(0);
        let mut session = Session::told(target, &word)?;
        let first_size = session.saved().to_string().len();
        if !session.recall(&word)?.knows {
            return no_evidence(NO_MEMORY);
        }
        let (old_binding, saved) = (session.binding.clone(), session.saved());
        let reset = Reset { session: session.key.clone(), binding: saved.clone(), delete: false };
        let call = target.subject.call(Function::Reset, target.index, &[&json!(reset).to_string()]);
        check_status("`reset`", call.wait("`reset`", job.patience)?)?
            .or_else(|failure| fail(format_args!("`reset` failed: {failure}")))?;

        (session.prompts, session.binding) = (Vec::new(), None);
        if session.recall(&word)?.knows {
            return fail(
                "after `reset`, the next turn of the session still knew an earlier prompt",
            );
        }
        let saved = saved.to_string();
        let holds_conversation =
            saved.contains(&word) || saved.len() > first_size + MAX_BINDING_GROWTH;
        // The table is optional, and a harness without it makes no promise to remove a thread.
        let has_reset = target.subject.plugin.has_function(Function::Reset);
        if old_binding.is_none() || holds_conversation || !has_reset {
            return Ok(());
        }
        // The host never offers this binding again. Doing so shows whether its thread is gone, and
        // the attempt may fail for that reason.
        (session.prompts, session.binding) = (vec![question(0); 2], old_binding);
        let reply = session.run(RECALL)?.recording.text;
        if session.shows(&reply, &word) {
            return fail(
                "after `reset`, the old binding still led to the conversation; remove the native \
                 thread that it names",
            );
        }
        Ok(())
    })
}
