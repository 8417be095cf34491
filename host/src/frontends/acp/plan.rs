//! Reads the steps of a plan from its text.
//!
//! A harness streams its plan as text, and repeats a step when its state changes. An editor wants
//! the whole list of steps each time.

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

/// A line of the plan.
struct Step {
    text: String,
    /// It is `None` for a step that has been removed.
    status: Option<Status>,
    is_item: bool,
}

impl Plan {
    /// Takes more text, and gives the whole plan if that has changed it.
    pub(super) fn push(&mut self, text: &str) -> Option<acp::SessionUpdate> {
        let (lines, rest) = text.split_at(text.rfind('\n').map_or(0, |end| end + 1));
        self.unfinished += lines;
        let update = if lines.is_empty() { None } else { self.flush() };
        self.unfinished += rest;
        update
    }

    /// Like [`push`](Self::push), when something else follows the plan and so ends its last line.
    pub(super) fn flush(&mut self) -> Option<acp::SessionUpdate> {
        if self.unfinished.is_empty() {
            return None;
        }
        let (text, before) = (mem::take(&mut self.unfinished), self.steps.clone());
        let mut steps: Vec<_> = text.lines().filter_map(Step::parse).take(16 * MAX_STEPS).collect();
        if steps.iter().any(|step| step.is_item) && !mem::replace(&mut self.is_list, true) {
            self.steps.clear();
        }
        steps.retain(|step| step.is_item == self.is_list);
        // Several steps of which one is known are a new version of the whole list.
        let is_known = |step: &Step| self.steps.iter().any(|known| known.content == step.text);
        if steps.len() > 1 && steps.iter().any(is_known) {
            self.steps.clear();
        }
        steps.into_iter().for_each(|step| self.apply(step));
        (self.steps != before).then(|| acp::SessionUpdate::Plan(acp::Plan::new(self.steps.clone())))
    }

    fn apply(&mut self, Step { text, status, .. }: Step) {
        // `step 2` stands for the second step, unless a step has that very text.
        let number = text.strip_prefix("step ").and_then(|number| number.parse::<usize>().ok());
        let numbered = number.and_then(|it| it.checked_sub(1)).filter(|&it| it < self.steps.len());
        let known = self.steps.iter().position(|step| step.content == text).or(numbered);
        match (known, status) {
            (Some(index), Some(status)) => self.steps[index].status = status,
            (Some(index), None) => drop(self.steps.remove(index)),
            (None, Some(status)) if self.steps.len() < MAX_STEPS => {
                self.steps.push(PlanEntry::new(text, acp::PlanEntryPriority::Medium, status));
            }
            (None, _) => {}
        }
    }
}

impl Step {
    /// Gives `None` for a line without text.
    fn parse(line: &str) -> Option<Self> {
        let line = line.trim();
        let after_number = line.trim_start_matches(|c: char| c.is_ascii_digit());
        let markers = if after_number == line { ["- ", "* "] } else { [". ", ") "] };
        let item = markers.iter().find_map(|marker| after_number.strip_prefix(marker));
        let text = item.unwrap_or(line).trim_start();
        let (status, text) = match text.split_at_checked(3) {
            Some(("[x]" | "[X]", rest)) => (Some(Status::Completed), rest),
            Some(("[>]", rest)) => (Some(Status::InProgress), rest),
            Some(("[-]", rest)) => (None, rest),
            Some(("[ ]", rest)) => (Some(Status::Pending), rest),
            _ => (Some(Status::Pending), text),
        };
        let text = one_line(text, MAX_STEP_CHARS);
        (!text.is_empty()).then_some(Self { text, status, is_item: item.is_some() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(pieces: &[&str]) -> Vec<String> {
        let mut plan = Plan::default();
        pieces.iter().for_each(|piece| drop(plan.push(piece)));
        plan.flush();
        plan.steps.iter().map(|step| format!("{:?} {}", step.status, step.content)).collect()
    }

    #[test]
    fn list_items_are_the_steps_and_prose_counts_only_without_them() {
        assert_eq!(steps(&["Why\n1. Re", "ad\n2) Fix\nDone."]), ["Pending Read", "Pending Fix"]);
        assert_eq!(
            steps(&["Look ", "first\n\n", "Then fix"]),
            ["Pending Look first", "Pending Then fix"]
        );
    }

    #[test]
    fn a_later_line_changes_its_step_and_a_later_list_replaces_all() {
        let first = "- [ ] a\n- [ ] b\n- [ ] c\n";
        assert_eq!(steps(&[first, "- [>] step 2\n", "- [-] a\n"]), ["InProgress b", "Pending c"]);
        assert_eq!(steps(&[first, "- [x] a\n- [ ] d\n"]), ["Completed a", "Pending d"]);
    }
}
