//! What a turn's entries add to the usage figures and to the audit record. Both outlive the session.

use std::collections::BTreeMap;

use super::NewTurn;
use crate::types::audit::{AuditAction, AuditEvent};
use crate::types::records::RequestOutcome;
use crate::types::token::actor;
use crate::types::usage::UsageTotals;
use crate::types::{Action, DenialReason, Entry, ModelUsage, NumberedEntry, SessionKey};

/// The most bytes that the audit record keeps of a change or a reason, and of a command.
const MAX_DETAIL_BYTES: usize = 2000;
const MAX_COMMAND_BYTES: usize = 128 << 10;
/// A larger count for one request is a harness's mistake, and would make sums overflow.
const MAX_COUNT: u64 = 1 << 40;

/// Who pays for a turn.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    pub token: String,
    pub agent: String,
}

/// What is to be added to an account, by `provider/model`.
pub(super) type Charges = BTreeMap<String, UsageTotals>;

/// Whether any of the entries may add a charge or a decision.
pub(super) fn concerns(entries: &[NumberedEntry]) -> bool {
    use Entry::{AttemptEnded, Ended, RequestClosed, Usage};
    let counts =
        |entry| matches!(entry, &Usage(_) | &Ended(_) | &RequestClosed { .. } | &AttemptEnded(_));
    entries.iter().any(|numbered| counts(&numbered.entry))
}

pub(super) fn charges_for(requests: &[ModelUsage]) -> Charges {
    let mut charges = Charges::new();
    requests.iter().for_each(|request| charge(&mut charges, request));
    charges
}

/// A turn counts when it ends, for the last model that it came to.
pub(super) fn charges(entries: &[NumberedEntry]) -> Charges {
    let mut charges = Charges::new();
    for NumberedEntry { entry, .. } in entries {
        match entry {
            Entry::Usage(request) => charge(&mut charges, request),
            Entry::Ended(end) => {
                charges.entry(end.model.clone().unwrap_or_default()).or_default().turns += 1;
            }
            _ => {}
        }
    }
    charges
}

fn charge(charges: &mut Charges, ModelUsage { model, usage }: &ModelUsage) {
    let mut usage = *usage;
    usage.tokens = usage.tokens.combine(usage.tokens, |count, _| count.min(MAX_COUNT));
    charges.entry(model.clone()).or_default().add(usage.into());
}

/// The approvals and denials among the entries of the turn `run`.
pub(super) fn decisions(key: &SessionKey, run: &str, entries: &[NumberedEntry]) -> Vec<AuditEvent> {
    let mut events = Vec::new();
    for NumberedEntry { entry, .. } in entries {
        match entry {
            Entry::RequestClosed { outcome, by: Some(by), action: Some(action), .. } => {
                let Action { tool, summary } = action;
                let decided = match outcome {
                    RequestOutcome::Approved => AuditAction::Approved,
                    _ => AuditAction::Denied,
                };
                events.push(in_turn(AuditEvent::new(by, decided, tool), summary, key, run));
            }
            Entry::AttemptEnded(end) => {
                // A person's denial has been recorded with that person's name.
                for denial in end.denied.iter().filter(|it| it.reason != DenialReason::User) {
                    let event = AuditEvent::new(actor::HOST, AuditAction::Denied, &denial.tool);
                    let details = match denial.reason {
                        DenialReason::Unattended => {
                            format!("nobody could be asked: {}", denial.summary)
                        }
                        _ => denial.summary.clone(),
                    };
                    events.push(in_turn(event, &details, key, run));
                }
            }
            _ => {}
        }
    }
    events
}

/// The approval of all of a turn's actions, if its caller gave one.
pub(super) fn advance_approval(key: &SessionKey, turn: &NewTurn) -> Option<AuditEvent> {
    turn.is_pre_approved.then(|| {
        let event = AuditEvent::new(&turn.token, AuditAction::Approved, "*");
        in_turn(event, "the turn's actions, in advance", key, &turn.run)
    })
}

fn in_turn(event: AuditEvent, details: &str, key: &SessionKey, run: &str) -> AuditEvent {
    let is_command = event.subject == "exec";
    let end =
        details.floor_char_boundary(if is_command { MAX_COMMAND_BYTES } else { MAX_DETAIL_BYTES });
    let details = format!("{}{}", &details[..end], if end < details.len() { "…" } else { "" });
    AuditEvent { session: Some(key.to_string()), run: Some(run.into()), ..event.details(details) }
}
