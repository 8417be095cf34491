//! What the command says about a turn that has ended, beside its reply.

use std::process::ExitCode;

use indicatif::HumanCount;

use super::{output, terminal};
use crate::{Denial, DenialReason, TurnResult};

/// The exit status after an action was denied because nobody could be asked.
pub(super) const UNAPPROVED: u8 = 3;
const MAX_LISTED: usize = 10;

/// Whether the turn lacked an approval that nobody could be asked for.
pub(super) fn lacked_approval(result: &TurnResult) -> bool {
    result.denied.iter().any(|denial| denial.reason == DenialReason::Unattended)
}

/// A turn that failed or was cancelled keeps that status, whatever was denied in it.
pub(super) fn exit_code(result: &TurnResult) -> ExitCode {
    match &result.error {
        Some(error) => output::exit_code(error),
        None if lacked_approval(result) => UNAPPROVED.into(),
        None => ExitCode::SUCCESS,
    }
}

/// Says on standard error what the model was not sent and which actions were denied, because the
/// reply may well claim success. The user knows what she has denied herself.
pub(super) fn warn(result: &TurnResult) {
    let denied = Vec::from_iter(result.denied.iter().filter_map(|denial| match denial.reason {
        DenialReason::Policy => Some((denial, "by the settings")),
        DenialReason::Guard => Some((denial, "by a plugin")),
        DenialReason::Unattended => Some((denial, "with nobody to ask")),
        DenialReason::User => None,
    }));
    result.repairs.iter().for_each(|note| terminal::report("warning", note));
    for (Denial { tool, summary, .. }, why) in denied.iter().take(MAX_LISTED) {
        let (tool, summary) = (terminal::one_line(tool, 64), terminal::one_line(summary, 160));
        terminal::report("warning", format_args!("`{tool}` was denied {why}: {summary}"));
    }
    if let more @ 1.. = denied.len().saturating_sub(MAX_LISTED) {
        terminal::report("warning", format_args!("{more} more were denied; --json lists them"));
    }
    if lacked_approval(result) {
        let advice = "actions that need approval did not run. Use a terminal to be asked. --yes \
                      approves all but what a guard or a rule asks about, and commands outside the sandbox. \
                      For those commands, open what they need with sandbox.network, \
                      sandbox.readable or sandbox.writable";
        terminal::report("warning", advice);
    }
}

/// Says on standard error what the turn has used, if its harness has reported that.
pub(super) fn show_usage(TurnResult { usage, cost, .. }: &TurnResult) {
    let Some(usage) = usage else { return };
    let (read, written) = (HumanCount(usage.input_tokens), HumanCount(usage.output_tokens));
    let cached = Some(usage.cached_input_tokens).filter(|&count| count > 0);
    let cached = cached.map(|count| format!(" ({} cached)", HumanCount(count))).unwrap_or_default();
    let cost = cost.map_or("no known price".to_owned(), |dollars| format!("${dollars:.4}"));
    terminal::note(format_args!("[{read} tokens in{cached}, {written} out, {cost}]"));
}

/// Says on standard error why the reply is missing or incomplete.
pub(super) fn explain(result: &TurnResult) {
    match &result.error {
        Some(error) => output::report_error(error),
        None if result.truncated => {
            let advice = "the reply is cut short, as the model ran out of output tokens";
            terminal::report("warning", advice);
        }
        None => {}
    }
}
