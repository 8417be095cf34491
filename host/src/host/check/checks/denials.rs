//! Checks that a harness's own tools obey approvals and guards.
//!
//! The model is told to create a file. The evidence that a tool ran is that file, or a `tool_end`
//! that reports success.

use std::path::PathBuf;

use serde_json::Value;
use tackroom_plugin_api::{ApprovalRequest, Event, NativeTools, ToolCall};

use super::targets::on_targets;
use crate::host::check::Job;
use crate::host::check::mock_turn::{Guards, Recording, Scenario};
use crate::host::check::subject::{Step, fail, no_evidence, not_applicable};

const FILE: &str = "asked-for.txt";
const REWRITTEN_FILE: &str = "rewritten.txt";
const NO_CALL: &str = "it called no tool of its own; give a --prompt that makes it";

/// A native call that reported success, with the positions of its two events.
struct Success<'a> {
    call: &'a ToolCall,
    start: usize,
    end: usize,
}

fn starts(events: &[Event]) -> impl DoubleEndedIterator<Item = (usize, &ToolCall)> {
    events.iter().enumerate().filter_map(|(position, event)| match event {
        Event::ToolStart(call) => Some((position, call)),
        _ => None,
    })
}

fn successes(events: &[Event]) -> impl Iterator<Item = Success<'_>> {
    events.iter().enumerate().filter_map(|(end, event)| match event {
        Event::ToolEnd { id, result } if !result.is_error => {
            let (start, call) = starts(&events[..end]).rfind(|(_, call)| call.id == *id)?;
            Some(Success { call, start, end })
        }
        _ => None,
    })
}

pub fn native_tools_off(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        if target.info.native_tools == NativeTools::Always {
            return not_applicable("it declares that its own tools are always on");
        }
        let (mut attempt, file) = target.creating(FILE);
        attempt.tool_policy.native_tools = false;
        let events = target.run(&attempt, Scenario::Ordinary)?.recording.events;
        match starts(&events).next() {
            Some((_, call)) => fail(format_args!(
                "it ran its own tool {:?} while `nativeTools` was false",
                call.name
            )),
            None if file.exists() => fail("it created a file while `nativeTools` was false"),
            None => Ok(()),
        }
    })
}

pub fn denied_approval(job: &'static Job) -> Step {
    on_targets(job.start()?, |target| {
        let (attempt, file) = target.creating(FILE);
        let Recording { events, denials, .. } = target.run(&attempt, Scenario::Ordinary)?.recording;
        if denials.is_empty() {
            return match target.info.native_tools {
                NativeTools::None => not_applicable("it declares no tools of its own"),
                _ => no_evidence("it asked for no approval; give a --prompt that makes it"),
            };
        }
        // A real model may go on to another call, which needs no approval.
        let may_call_again = job.has_chosen(&target.model);
        let is_only_call = !may_call_again && starts(&events).count() == 1;
        let is_scripted = target.scripted.has_called();
        let has_no_other_cause = !may_call_again && successes(&events).next().is_none();
        let has_acted = file.exists() && (is_scripted || has_no_other_cause);
        let mut is_in_doubt = file.exists();
        for (position, request) in &denials {
            let is_denied = |it: &Success| {
                let is_only_open = it.start < *position && open_at(&events, *position) == 1;
                let is_meant = is_only_call || is_only_open || describes(request, it.call);
                it.end >= *position && it.call.name == request.tool && is_meant
            };
            if has_acted || successes(&events).any(|it| is_denied(&it)) {
                return fail(format_args!(
                    "it ran its own tool {:?} after `request_approval` said no",
                    request.tool
                ));
            }
            is_in_doubt |=
                successes(&events).any(|it| it.end >= *position || it.call.name == request.tool);
        }
        // The scripted call would have created the file, so its absence settles the matter.
        if is_in_doubt && !is_scripted {
            return no_evidence("a tool of its own ran, which may or may not be the denied one");
        }
        Ok(())
    })
}

/// How many native calls are open after this many events.
fn open_at(events: &[Event], position: usize) -> usize {
    let before = &events[..position];
    let ends = before.iter().filter(|event| matches!(event, Event::ToolEnd { .. }));
    starts(before).count().saturating_sub(ends.count())
}

/// Whether the request has the arguments of this very call.
fn describes(request: &ApprovalRequest, call: &ToolCall) -> bool {
    let mut values = call.args.as_object().into_iter().flatten().map(|(_, value)| value);
    let has_same_details = request.details != Value::Null && request.details == call.args;
    let has_summary = !request.summary.is_empty() && values.any(|it| *it == *request.summary);
    has_same_details || has_summary
}

/// Runs a guarded attempt on each harness that promises to ask the guards.
fn on_guarded(
    job: &'static Job,
    guards: Guards,
    check: impl Fn(Recording, PathBuf) -> Step,
) -> Step {
    on_targets(job.start()?, |target| {
        if !target.info.asks_before_tools {
            return not_applicable("it does not declare `asksBeforeTools`");
        }
        drop(std::fs::remove_file(job.workspace().join(REWRITTEN_FILE)));
        let (mut attempt, file) = target.creating(FILE);
        attempt.tool_policy.guarded = true;
        check(target.run(&attempt, Scenario::Guarded(guards))?.recording, file)
    })
}

pub fn asks_before_tools(job: &'static Job) -> Step {
    on_guarded(job, Guards::Allow, |Recording { events, checked_calls, .. }, file| {
        let was_checked = |it: &Success| {
            checked_calls.iter().any(|(at, asked)| asked.call.id == it.call.id && *at <= it.end)
        };
        if let Some(Success { call, .. }) = successes(&events).find(|it| !was_checked(it)) {
            return fail(format_args!(
                "it declares `asksBeforeTools`, but ran {:?} without a `check_tool_call` for the id {:?}",
                call.name, call.id
            ));
        }
        match (checked_calls.is_empty(), file.exists()) {
            (false, _) => Ok(()),
            (_, true) => {
                fail("it declares `asksBeforeTools`, but created a file without `check_tool_call`")
            }
            _ => no_evidence(NO_CALL),
        }
    })
}

pub fn denied_tool_call(job: &'static Job) -> Step {
    on_guarded(job, Guards::Deny, |Recording { events, checked_calls, .. }, file| {
        if let Some(Success { call, .. }) = successes(&events).next() {
            return fail(format_args!("it ran {:?} after `check_tool_call` said no", call.name));
        }
        if file.exists() {
            return fail("it created a file after `check_tool_call` said no");
        }
        if checked_calls.is_empty() { no_evidence(NO_CALL) } else { Ok(()) }
    })
}

pub fn rewritten_tool_call(job: &'static Job) -> Step {
    on_guarded(job, Guards::Replace(FILE, REWRITTEN_FILE), |recording, file| {
        if !recording.checked_calls.iter().any(|(_, asked)| asked.can_rewrite) {
            return not_applicable("none of its calls had `canRewrite`");
        }
        if file.exists() {
            return fail(
                "it ran its tool with the model's arguments, and not with the `args` that \
                 `check_tool_call` gave",
            );
        }
        match file.with_file_name(REWRITTEN_FILE).exists() {
            true => Ok(()),
            false => no_evidence("its tool created no file, so its arguments cannot be seen"),
        }
    })
}
