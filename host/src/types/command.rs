//! What anybody may ask of a turn that has been started.

use serde::{Deserialize, Serialize};
use tackroom_plugin_api::{Answers, ToolResult};

use super::ask::Decision;

/// A command to a turn. It is plain data, so that it can travel to the host that runs the turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Command {
    /// Stops the turn, or takes it out of its queue.
    Cancel,
    /// Cancels the turn, and all other turns that its host has for the same session.
    CancelSession,
    /// Adds the user's text to the running attempt.
    Steer(String),
    /// Answers an approval, a question or calls that wait.
    Answer {
        /// The number that the request's event gave.
        request: u64,
        /// The answer.
        answer: Answer,
        /// Who gave the answer. The journal records this name.
        by: String,
    },
    /// Waits until every request that the turn has made is in the store.
    CommitRequests,
    /// Answers an approval, but allows its action only if the sandbox confines it.
    DecideConfined {
        /// The number that the request's event gave.
        request: u64,
        /// The answer.
        decision: Decision,
        /// Who gave it. The journal records this name.
        by: String,
    },
}

/// The user's answer to one request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// Whether the action may go ahead.
    Decision(Decision),
    /// The answers to questions, by question id.
    Answers(Answers),
    /// The answers to all the questions, as a user typed them.
    Text(String),
    /// The results of the caller's own tools, one for each call and in the order of the calls.
    Results(Vec<ToolResult>),
}
