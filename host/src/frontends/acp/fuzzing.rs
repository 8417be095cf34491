//! Fuzzes the reading of an editor's messages, and of the diffs and plans that are shown to it.

use agent_client_protocol_schema::v1::PromptRequest;

use super::frames::{self, Incoming};
use super::plan::Plan;
use super::{diff, prompt};
use crate::types::fuzzing::fuzz;

fuzz!("requests", bytes: messages);
fuzz!("terminal", text: shown);

fn messages(bytes: &[u8]) {
    let read = frames::read_all(bytes, |message| {
        if let Incoming::Request { params, .. } = message {
            let _ = params.parse().map(|request: PromptRequest| prompt::read(request.prompt));
        }
        true
    });
    assert!(read.is_ok());
}

fn shown(text: &str) {
    let mut plan = Plan::default();
    drop((plan.push(text), plan.flush()));
    drop((diff::hunks("a".as_ref(), text), diff::remarks(text).count()));
}
