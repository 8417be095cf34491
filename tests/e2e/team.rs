//! One server for many people: named tokens, their sessions, their budgets and the audit record.

mod agents;
mod audit;
mod browsers;
mod budgets;
mod description;
mod retention;
mod roles;
mod sessions;
mod tokens;

use crate::support::{Room, Value, json};

/// A step that waits until the test answers the turn's next request.
fn question() -> Value {
    json!({ "ask": ["Ready?"] })
}

fn write(path: &str, content: &str) -> Value {
    json!({ "tool": "write", "args": { "path": path, "content": content }, "quiet": true })
}

fn exec(command: &str) -> Value {
    json!({ "tool": "exec", "args": { "command": command } })
}

/// One field of each item of a list.
fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

impl Room {
    /// The audit record, the oldest first, each as `actor action subject`.
    fn audit(&self) -> Vec<String> {
        let records = self.tackroom(&["audit", "--json"]).ok().json();
        let line =
            |it: &Value| ["actor", "action", "subject"].map(|f| it[f].as_str().unwrap()).join(" ");
        records.as_array().unwrap().iter().rev().map(line).collect()
    }
}
