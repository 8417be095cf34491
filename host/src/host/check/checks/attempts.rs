//! Checks of `run_attempt`.

use std::collections::HashSet;
use std::time::Duration;

use tackroom_plugin_api::bridge::Service;
use tackroom_plugin_api::{Event, FailureKind, Media, Secret};

use super::targets::on_targets;
use crate::host::check::mock_turn::Scenario;
use crate::host::check::subject::{
    self, CALL_LIMIT, Step, cannot_run, check_not_mixed, fail, in_background, no_evidence,
    not_applicable,
};
use crate::host::check::target::{Ended, question};
use crate::host::check::{Job, child};
use crate::models::Auth;
use crate::plugins::abi::Function::RunAttempt;

const NO_SERVICE: &str = "it used no service; give a --prompt that makes it";
/// A PNG of one pixel.
const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

pub fn pixel() -> Vec<Media> {
    Media::from_base64("image/png", PIXEL).into_iter().collect()
}

pub fn completes(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let ended = target.begin(RunAttempt, &target.plain(), Scenario::Ordinary).finish()?;
        // Without `--model`, a failure may only mean that the harness lacks a key or its program.
        let named = job.model.is_some();
        let lacks_auth = matches!(target.model.auth, Auth::Missing { .. } | Auth::Login { .. });
        let slow = format!("an attempt took more than {} s", job.patience.as_secs());
        match ended.outcome {
            _ if ended.overdue && lacks_auth && !named => {
                cannot_run(slow + ", and has no key or login")
            }
            _ if ended.overdue => fail(slow + "; raise --timeout if that is as it should be"),
            Ok(_) => Ok(()),
            // An ACP agent has a way to say that it lacks a login, so any other failure is a fault.
            Err(failure)
                if (named || job.is_acp) && failure.kind == FailureKind::HarnessFailure =>
            {
                fail(target.describe(&failure))
            }
            Err(failure) => cannot_run(target.describe(&failure)),
        }
    })
}

/// Runs an attempt, and then waits in case a second completion or a late event comes.
pub fn late_calls(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| target.run(&target.plain(), Scenario::Ordinary).map(drop))?;
    std::thread::sleep(Duration::from_millis(500));
    Ok(())
}

pub fn streaming(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let Ended { recording, outcome, .. } = target.run(&target.plain(), Scenario::Ordinary)?;
        let mut open = HashSet::new();
        for event in &recording.events {
            match event {
                Event::ToolStart(call) => drop(open.insert(&call.id)),
                Event::ToolEnd { id, .. } if !open.remove(id) => {
                    return fail(format_args!("it sent `tool_end` for {id:?}, which was not open"));
                }
                _ => {}
            }
        }
        match outcome {
            Err(failure) => cannot_run(target.describe(&failure)),
            Ok(_) if !recording.text.is_empty() => Ok(()),
            Ok(text) if text.is_empty() => {
                no_evidence("it gave no reply; give a --prompt that gets one")
            }
            Ok(_) => fail("its reply is in the completion, where nobody reads it; use `emit_text`"),
        }
    })
}

pub fn cancel_before(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| target.run(&target.plain(), Scenario::CancelBefore).map(drop))
}

pub fn cancel_during(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let running = target.begin(RunAttempt, &target.plain(), Scenario::CancelAtOnce);
        let ended = running.cancel_after(Duration::from_secs(1))?;
        if ended.after_cancel.is_some() {
            Ok(())
        } else {
            no_evidence("the attempt ended before it could be cancelled")
        }
    })
}

pub fn cancel_in_service(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let ended = target.run(&target.calling_lookup(), Scenario::CancelInService)?;
        if ended.after_cancel.is_some() { Ok(()) } else { no_evidence(NO_SERVICE) }
    })
}

pub fn cancel_after(job: &'static Job) -> Step {
    let subject = job.start()?;
    on_targets(subject, |target| {
        let running = target.begin(RunAttempt, &target.plain(), Scenario::Ordinary);
        let id = running.id;
        running
            .finish()?
            .in_time()?
            .outcome
            .or_else(|failure| cannot_run(target.describe(&failure)))?;
        let cancels = in_background(move || [id, id, u64::MAX].map(|id| subject.plugin.cancel(id)));
        if cancels.wait("`cancel`", CALL_LIMIT)? == [false; 3] {
            return not_applicable("it has no `cancel/1` table");
        }
        target
            .run(&target.plain(), Scenario::Ordinary)?
            .succeeded("an attempt after a late cancel")
            .map(drop)
    })
}

pub fn concurrent(job: &'static Job) -> Step {
    const COUNT: usize = 4;
    on_targets(job.start()?, |target| {
        target.baseline(&target.attempt(question(COUNT)))?;
        let begin =
            |index| target.begin(RunAttempt, &target.attempt(question(index)), Scenario::Ordinary);
        let all: [_; COUNT] = std::array::from_fn(begin);
        all.into_iter().enumerate().try_for_each(|(index, running)| {
            let recording = running.finish()?.in_time()?.succeeded("an attempt beside others")?;
            check_not_mixed("a reply", &recording.text, index, COUNT)
        })
    })
}

pub fn tool_errors(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let ended = target.run(&target.calling_lookup(), Scenario::ToolErrors)?;
        let called = ended.recording.services.contains(&Service::CallTool);
        if called {
            Ok(())
        } else {
            no_evidence("it called no tool; give a --prompt that makes it call `lookup`")
        }
    })
}

pub fn service_failures(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let ended = target.run(&target.calling_lookup(), Scenario::ServicesFail)?;
        if ended.recording.services.is_empty() { no_evidence(NO_SERVICE) } else { Ok(()) }
    })
}

pub fn empty(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let mut attempt = target.attempt("");
        (attempt.images, attempt.tools) = (pixel(), Vec::new());
        target.run(&attempt, Scenario::Ordinary).map(drop)
    })
}

pub fn large(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        target.run(&target.attempt(subject::large()), Scenario::Ordinary).map(drop)
    })
}

pub fn non_ascii(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        target.baseline(&target.attempt(question(0)))?;
        (0..2).try_for_each(|shift| {
            let mut attempt = target.attempt(subject::non_ascii(shift));
            attempt.instructions = "Répondez en un mot. 一言で。".to_owned();
            target
                .run(&attempt, Scenario::Ordinary)?
                .succeeded("an attempt with non-ASCII text")
                .map(drop)
        })
    })
}

pub fn unknown_fields(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        target.baseline(&target.plain())?;
        target
            .run(&target.plain(), Scenario::NewerHost)?
            .succeeded("an attempt with unknown fields")
            .map(drop)
    })
}

/// Gives the attempt a key. The parent process then searches this process's output for that key.
pub fn key_secrecy(job: &'static Job) -> Step {
    /// A shorter key is a placeholder, such as `none`, which could appear in any text by chance.
    const MIN_KEY: usize = 12;
    on_targets(job.start()?, |target| {
        let mut attempt = target.plain();
        let own = attempt.api_key.as_ref().map(Secret::expose).filter(|key| key.len() >= MIN_KEY);
        let key = child::KEY.get_or_init(|| own.unwrap_or("made-up-key-5f1c9e07b2").to_owned());
        attempt.api_key = Some(Secret::new(key));
        target.run(&attempt, Scenario::Ordinary).map(drop)
    })
}
