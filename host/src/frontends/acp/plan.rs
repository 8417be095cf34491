//! Finds the checklists in a plan's text, as `Event::checklist` of the SDK writes them.
//!
//! The host may split or merge the pieces of that text, so only its lines have a meaning. The lines
//! of steps directly before a line `---` are the whole plan.

use std::mem;

use agent_client_protocol_schema::v1::{self as acp, PlanEntry, PlanEntryStatus as Status};

use super::text::one_line;

const MAX_STEPS: usize = 200;
const MAX_STEP_CHARS: usize = 1000;
const END_OF_CHECKLIST: &str = "---";

#[derive(Default)]
pub(super) struct Plan {
    /// The steps of a checklist whose end has not come.
    steps: Vec<PlanEntry>,
    /// The start of a line whose end has not come.
    line: String,
}

impl Plan {
    /// Takes more text, and gives the last checklist that ends in it.
    pub(super) fn push(&mut self, text: &str) -> Option<acp::SessionUpdate> {
        let mut last = None;
        for piece in text.split_inclusive('\n') {
            self.line += piece;
            if !piece.ends_with('\n') {
                break;
            }
            let line = mem::take(&mut self.line);
            match step(&line) {
                Some(step) if self.steps.len() < MAX_STEPS => self.steps.push(step),
                Some(_) => {}
                None if line.trim() == END_OF_CHECKLIST => last = Some(mem::take(&mut self.steps)),
                None => self.steps.clear(),
            }
        }
        last.map(|steps| acp::SessionUpdate::Plan(acp::Plan::new(steps)))
    }
}

fn step(line: &str) -> Option<PlanEntry> {
    let (mark, text) = line.split_at_checked("- [ ]".len())?;
    let status = match mark {
        "- [ ]" => Status::Pending,
        "- [>]" => Status::InProgress,
        "- [x]" => Status::Completed,
        _ => return None,
    };
    Some(PlanEntry::new(one_line(text, MAX_STEP_CHARS), acp::PlanEntryPriority::Medium, status))
}
