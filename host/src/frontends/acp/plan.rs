//! Reads the steps of a plan from its text. An editor wants the whole list of steps each time.

use std::mem;

use agent_client_protocol_schema::v1::{self as acp, PlanEntry, PlanEntryStatus as Status};

use super::text::one_line;

const MAX_STEPS: usize = 200;
const MAX_STEP_CHARS: usize = 1000;

#[derive(Default)]
pub(super) struct Plan {
    steps: Vec<PlanEntry>,
    /// Whether the steps come from list items. Until there is one, every line is a step.
    is_list: bool,
    /// The start of a line whose end has not come.
    unfinished: String,
}

impl Plan {
    /// Takes more text, and gives the whole plan if that has changed it.
    pub(super) fn push(&mut self, text: &str) -> Option<acp::SessionUpdate> {
        let Some((lines, rest)) = text.rsplit_once('\n') else {
            self.unfinished += text;
            return None;
        };
        let lines = mem::replace(&mut self.unfinished, rest.to_owned()) + lines;
        let is_checklist = lines.contains('\n') && lines.lines().all(|it| it.starts_with("- ["));
        self.read(&lines, is_checklist)
    }

    /// Like [`push`](Self::push), when something else follows the plan and so ends its last line.
    pub(super) fn flush(&mut self) -> Option<acp::SessionUpdate> {
        let line = Some(mem::take(&mut self.unfinished)).filter(|line| !line.is_empty())?;
        self.read(&line, false)
    }

    fn read(&mut self, lines: &str, replaces: bool) -> Option<acp::SessionUpdate> {
        let before = self.steps.clone();
        if replaces {
            self.steps.clear();
        }
        for (step, is_item) in lines.lines().filter_map(step) {
            if is_item && !mem::replace(&mut self.is_list, true) {
                self.steps.clear();
            }
            match self.steps.iter().position(|known| known.content == step.content) {
                _ if is_item != self.is_list => {}
                Some(index) if !replaces => self.steps[index] = step,
                _ if self.steps.len() < MAX_STEPS => self.steps.push(step),
                _ => {}
            }
        }
        (self.steps != before).then(|| acp::SessionUpdate::Plan(acp::Plan::new(self.steps.clone())))
    }
}

/// The step on a line that has text, and whether the line is an item of a list.
fn step(line: &str) -> Option<(PlanEntry, bool)> {
    let line = line.trim();
    let after_number = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let markers = if after_number == line { ["- ", "* "] } else { [". ", ") "] };
    let item = markers.iter().find_map(|marker| after_number.strip_prefix(marker));
    let text = item.unwrap_or(line);
    let (status, text) = match text.split_at_checked("[ ]".len()) {
        Some(("[x]" | "[X]", rest)) => (Status::Completed, rest),
        Some(("[>]", rest)) => (Status::InProgress, rest),
        Some(("[ ]", rest)) => (Status::Pending, rest),
        _ => (Status::Pending, text),
    };
    let text = Some(one_line(text, MAX_STEP_CHARS)).filter(|text| !text.is_empty())?;
    Some((PlanEntry::new(text, acp::PlanEntryPriority::Medium, status), item.is_some()))
}
