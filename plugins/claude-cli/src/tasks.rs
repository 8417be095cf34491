//! Claude Code's list of tasks. Its tools change one task at a time, and a plan event has them all.

use tackroom_plugin_api::{Event, StepStatus};

use crate::messages::PlanStep;

/// The tasks that one process has been seen to create.
#[derive(Default)]
pub struct Tasks(Vec<Task>);

struct Task {
    id: String,
    subject: String,
    status: StepStatus,
}

impl Tasks {
    /// Applies a call of a planning tool that has succeeded, and gives the whole list. It gives
    /// `None` for a change to a task that an earlier process created.
    pub fn apply(&mut self, call: PlanStep, result: &str) -> Option<Event> {
        if let Some(todos) = call.todos {
            self.0 = todos.into_iter().map(|step| Task::new("", step)).collect();
        } else if call.task_id.is_empty() {
            // Only the result has the new id, as in "Task #3 created successfully".
            let id = result.split_once('#').and_then(|(_, rest)| rest.split_whitespace().next());
            self.0.push(Task::new(id.unwrap_or_default(), call));
        } else {
            let index = self.0.iter().position(|task| task.id == call.task_id)?;
            if let Some(subject) = call.subject {
                self.0[index].subject = subject;
            }
            match call.status.as_str() {
                "" => {}
                "deleted" => drop(self.0.remove(index)),
                name => self.0[index].status = StepStatus::from_name(name),
            }
        }
        Some(Event::checklist(self.0.iter().map(|task| (task.status, &task.subject))))
    }
}

impl Task {
    fn new(id: &str, step: PlanStep) -> Self {
        let status = StepStatus::from_name(&step.status);
        Self { id: id.to_owned(), subject: step.subject.unwrap_or_default(), status }
    }
}
