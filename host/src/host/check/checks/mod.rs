//! The list of all checks. Each comes after the checks that it depends on.

mod abilities;
mod additions;
mod attempts;
mod cancelling;
mod denials;
mod ending;
mod extensions;
mod features;
mod hooks;
mod loading;
mod memory;
mod steering;
mod supports;
mod targets;

use self::hooks::{Guard, PromptHook};
use super::Job;
use super::subject::Step;
use crate::plugins::abi::Rule::{self, InTime, OneEnd, WellFormed};

pub(crate) struct Check {
    pub id: &'static str,
    /// What a pass shows.
    pub promise: &'static str,
    /// The check is skipped unless these checks pass.
    pub(super) needs: &'static [&'static str],
    /// Whether the check uses every feature of the plugin whose own check has passed.
    uses_everything: bool,
    /// Whether the check runs a turn, a tool or a hook, which may cost money or change something.
    pub(super) has_effects: bool,
    /// The check fails if the plugin breaks one of these rules.
    pub(super) rules: &'static [Rule],
    pub(super) run: fn(&'static Job) -> Step,
}

impl Check {
    pub(super) fn before(&self) -> impl Iterator<Item = &'static str> {
        let features = self.uses_everything.then(features::prerequisites);
        self.needs.iter().copied().chain(features.into_iter().flatten())
    }

    /// Limits the check to these rules. Other checks report the remaining rules.
    const fn watching(self, rules: &'static [Rule]) -> Self {
        Self { rules, ..self }
    }

    const fn using_everything(self) -> Self {
        Self { uses_everything: true, ..self }
    }

    /// Marks the first check of a feature. The checks that need it are skipped along with it.
    const fn with_effects(self) -> Self {
        Self { has_effects: true, ..self }
    }
}

const fn check(
    id: &'static str,
    needs: &'static [&'static str],
    run: fn(&'static Job) -> Step,
    promise: &'static str,
) -> Check {
    let rules = &[OneEnd, InTime, WellFormed];
    Check { id, promise, needs, uses_everything: false, has_effects: false, rules, run }
}

const STARTED: &[&str] = &["registration"];
const HARNESS: &[&str] = &["supports-answers"];
const ATTEMPT: &[&str] = &["attempt-completes"];
const FILTER: &[&str] = &["middleware-verdict"];
const ASKS: &[&str] = &["asks-before-tools"];
const GUARD: &[&str] = &["guard-decision"];
const HOOK: &[&str] = &["prompt-hook-decision"];
const ENDS: &[&str] = &["shutdown"];

#[rustfmt::skip]
pub(crate) static ALL: &[Check] = &[
    check("library", &[], loading::library, "it is a shared library for this machine"),
    check("symbols", &["library"], loading::symbols, "it exports one manifest and its entry"),
    check("manifest", &["symbols"], loading::manifest, "its manifest is valid"),
    check("versions", &["manifest"], loading::versions, "it is for this ABI and this host"),
    check("requires", &["versions"], loading::requires, "this host has every table that it requires"),
    check("files", &["versions", "requires"], loading::files, "its files are within the limits, and no stranger can change them"),
    check("config", &["versions"], loading::config, "its schema is valid, and the configuration fits it"),
    check("load", &["files"], loading::load, "the system loads it with every symbol bound"),
    check("entry", &["files", "load", "config"], loading::entry, "its entry succeeds in time").watching(&[]),
    check("layout", &["entry"], loading::layout, "its tables have the host's layout").watching(&[]),
    check("registration", &["entry"], loading::registration, "its registrations are valid, and made in its entry"),
    check("declarations", STARTED, loading::declarations, "it registers what its manifest declares, and no reserved name"),
    check("unknown-tables", STARTED, loading::unknown_tables, "`get_table` gives null for names that it does not know"),
    check("entry-unknown-fields", STARTED, loading::unknown_fields, "its entry ignores unknown JSON fields"),

    check("supports-answers", STARTED, supports::answers, "`supports` claims or declines within 5 s").watching(&[WellFormed]),
    check("supports-stable", HARNESS, supports::stable, "`supports` gives one answer to one question, also concurrently"),
    check("supports-input", HARNESS, supports::input, "`supports` takes long and non-ASCII ids, and unknown JSON fields"),

    check("attempt-completes", HARNESS, attempts::completes, "an ordinary attempt succeeds").watching(&[WellFormed]).with_effects(),
    check("completes-once", ATTEMPT, attempts::late_calls, "a call ends exactly once").watching(&[OneEnd]),
    check("no-late-calls", ATTEMPT, attempts::late_calls, "an attempt's id is not used after its end").watching(&[InTime]),
    check("streaming", ATTEMPT, attempts::streaming, "the reply comes as events, and native tool events pair up"),
    check("cancel-before", ATTEMPT, attempts::cancel_before, "an attempt that is cancelled before it arrives ends in time"),
    check("cancel-during", ATTEMPT, attempts::cancel_during, "an attempt that is cancelled while it runs ends in time"),
    check("cancel-in-service", ATTEMPT, attempts::cancel_in_service, "an attempt that is cancelled while a service is open ends in time"),
    check("cancel-after", ATTEMPT, attempts::cancel_after, "late, doubled and unknown cancels do no harm"),
    check("cancel-stops-work", &["attempt-completes", "cancel-during"], cancelling::stops_work, "a cancel stops its work"),
    check("concurrent-attempts", ATTEMPT, attempts::concurrent, "concurrent attempts succeed and do not mix"),
    check("tool-errors", ATTEMPT, attempts::tool_errors, "an attempt ends by the rules when a tool gives an error"),
    check("service-failures", ATTEMPT, attempts::service_failures, "an attempt ends by the rules when every service fails"),
    check("empty-input", ATTEMPT, attempts::empty, "an attempt with an empty prompt and an image ends by the rules"),
    check("large-input", ATTEMPT, attempts::large, "an attempt with a prompt of 1 MiB ends by the rules"),
    check("non-ascii-input", ATTEMPT, attempts::non_ascii, "non-ASCII prompts succeed, and no piece ends inside a character"),
    check("unknown-fields", ATTEMPT, attempts::unknown_fields, "an attempt ignores unknown JSON fields"),
    check("key-secrecy", ATTEMPT, attempts::key_secrecy, "the attempt's key is not logged or printed"),
    check("native-tools", ATTEMPT, denials::native_tools_off, "it runs no tool of its own when those must be off"),
    check("denied-approval", ATTEMPT, denials::denied_approval, "its own tool does not run after an approval is denied"),
    check("asks-before-tools", ATTEMPT, denials::asks_before_tools, "it shows the guards each call of its own tools"),
    check("denied-tool-call", ASKS, denials::denied_tool_call, "its own tool does not run after a guard denies it"),
    check("rewritten-tool-call", ASKS, denials::rewritten_tool_call, "its own tool runs with the arguments that a guard gives"),
    check("bindings", ATTEMPT, abilities::bindings, "a session goes on with its binding, and without it"),
    check("history", ATTEMPT, memory::history, "without a binding, it takes up the session's history"),
    check("history-catch-up", ATTEMPT, memory::catch_up, "with a binding, it takes up the turns that it has missed"),
    check("reset", ATTEMPT, abilities::reset, "`reset` succeeds for bound and unknown sessions, also twice"),
    check("reset-forgets", ATTEMPT, memory::reset_forgets, "nothing of a session is remembered after `reset`"),
    check("compact", ATTEMPT, abilities::compact, "`compact` emits a `compaction` event"),
    check("steer", HARNESS, abilities::steer, "`steer` fails for an attempt that is not running").with_effects(),
    check("steering-delivered", &["attempt-completes", "steer"], steering::delivered, "steering that it accepts reaches the model, in order"),
    check("diagnose", HARNESS, abilities::diagnose, "`diagnose` answers within 10 s"),

    check("middleware-verdict", STARTED, extensions::verdict, "middleware keeps or replaces a result within 10 s").with_effects(),
    check("middleware-input", FILTER, extensions::input, "middleware ends by the rules on empty, large, non-ASCII and failed results"),
    check("middleware-unknown-fields", FILTER, extensions::unknown_fields, "middleware ignores unknown JSON fields"),
    check("middleware-concurrent", FILTER, extensions::concurrent, "concurrent results do not mix"),
    check("tool-schemas", STARTED, extensions::tool_schemas, "its tools' schemas are valid"),
    check("tool-calls", &["tool-schemas"], extensions::tool_calls, "its read-only tools end by the rules").with_effects(),
    check("agent-end", STARTED, extensions::agent_end, "its `agent_end` hooks end by the rules").with_effects(),

    check("guard-decision", STARTED, hooks::decision::<Guard>, "guards give a valid decision in time").with_effects(),
    check("guard-input", GUARD, hooks::input::<Guard>, "guards end by the rules on empty, large and non-ASCII arguments"),
    check("guard-unknown-fields", GUARD, hooks::unknown_fields::<Guard>, "guards ignore unknown JSON fields"),
    check("guard-concurrent", GUARD, hooks::concurrent::<Guard>, "concurrent decisions succeed and do not mix"),
    check("guard-cancel", GUARD, hooks::cancel::<Guard>, "a cancelled guard ends in time"),
    check("prompt-hook-decision", STARTED, hooks::decision::<PromptHook>, "prompt hooks give a valid decision in time").with_effects(),
    check("prompt-hook-input", HOOK, hooks::input::<PromptHook>, "prompt hooks end by the rules on empty, large and non-ASCII prompts"),
    check("prompt-hook-unknown-fields", HOOK, hooks::unknown_fields::<PromptHook>, "prompt hooks ignore unknown JSON fields"),
    check("prompt-hook-concurrent", HOOK, hooks::concurrent::<PromptHook>, "concurrent calls of a prompt hook succeed"),
    check("prompt-hook-cancel", HOOK, hooks::cancel::<PromptHook>, "a cancelled prompt hook ends in time"),
    check("model-list", STARTED, additions::model_list, "its model lists are valid, and come within 10 s").with_effects(),
    check("side-completion-failures", STARTED, additions::side_completion_failures, "it ends by the rules when a side completion fails").using_everything().with_effects(),

    check("shutdown", STARTED, ending::shutdown, "after use, `shutdown` returns within 3 s").using_everything(),
    check("shutdown-busy", &["shutdown", "attempt-completes"], ending::busy, "`shutdown` returns within 3 s while an attempt is open"),
    check("older-host", ENDS, additions::older_host, "on a host of ABI 1.0 it works, or refuses to start").using_everything(),
    check("instances", ENDS, ending::instances, "instances are independent of each other").using_everything(),
    check("leaked-threads", ENDS, ending::threads, "no instance leaves a thread behind").using_everything(),
    check("leaked-descriptors", ENDS, ending::descriptors, "no instance leaves a descriptor open").using_everything(),
    check("leaked-children", ENDS, ending::children, "no child process outlives `shutdown`").using_everything(),
];

/// The checks of what an ACP plugin's author controls: the manifest, the files and the program, with
/// the steps that lead there. The other checks would only try the host's own driver.
#[rustfmt::skip]
const FOR_ACP: &[&str] = &[
    "manifest", "versions", "files", "config", "entry", "registration", "declarations",
    "supports-answers", "attempt-completes", "streaming", "cancel-during", "cancel-in-service",
    "concurrent-attempts", "tool-errors", "service-failures", "empty-input", "large-input",
    "non-ascii-input", "key-secrecy", "native-tools", "bindings", "reset", "diagnose",
    "cancel-stops-work", "denied-approval", "asks-before-tools", "denied-tool-call",
    "shutdown", "leaked-children",
];

pub(super) fn applies_to_acp(id: &str) -> bool {
    FOR_ACP.contains(&id)
}

#[test]
fn every_check_comes_after_those_that_it_builds_on() {
    for (index, check) in ALL.iter().enumerate() {
        let is_earlier = |id| ALL[..index].iter().any(|earlier| earlier.id == id);
        assert!(check.before().all(is_earlier) && !is_earlier(check.id), "{}", check.id);
    }
    assert!(FOR_ACP.iter().all(|id| ALL.iter().any(|check| check.id == *id)));
}
