//! Sessions: one runner and one journal for each.
//!
//! A [runner](runner) owns a session while it has work. It is the session's only queue, and the only
//! way to a running turn. Under the session's lease, each turn appends to the [journal]. The
//! transcript, a harness's history, the result and the event streams are [views] of that journal.

mod chat_history;
mod cleanup;
mod events;
mod followers;
mod foreign;
mod handles;
mod journal;
mod media;
mod opening;
mod parts;
mod runner;
mod sharing;
mod stored;
mod sweep;
#[cfg(test)]
mod tests;
mod threads;
mod token_watch;
mod turn_task;
mod turns;
mod views;
mod workspace_watch;

pub use handles::{RunningTurn, TurnControl};
pub use runner::QueueLimits;
pub(crate) use runner::Runners;
pub use stored::Sessions;
pub use sweep::Pruned;
pub(crate) use token_watch::TokenWatch;
pub(crate) use turns::Ended;
pub use turns::{Load, Turns};
