//! One turn, with a file for each step:
//!
//! 1. [`resolve`] the agent, the workspace and the time limit.
//! 2. [`select`] the models and the first harness.
//! 3. [`prepare`] an attempt with its tools.
//! 4. [`run`] it on its harness, which reaches the host through [`services`].
//! 5. [`classify`] its end, and go back to step 3 for a [`fallback`].
//! 6. [`deliver`] its files, and tell the [`hooks`].
//!
//! A turn knows neither the host nor its sessions. It writes to a [`Journal`], and is stopped,
//! steered and answered through its [`Control`].

mod classify;
mod context;
mod control;
mod deliver;
mod fallback;
mod hooks;
mod journal;
mod prepare;
mod recorder;
pub(crate) mod reply;
mod requests;
mod resolve;
mod run;
mod select;
pub(crate) mod selection;
mod services;
pub(crate) mod setup;
mod steering;

pub(crate) use context::TurnContext;
pub(crate) use control::Control;
pub(crate) use hooks::Hooks;
pub(crate) use journal::{AttemptStart, Ending, Journal, Sink, ThreadUse};
pub(crate) use recorder::NOT_RUN;
pub(crate) use resolve::{TurnInputs, named_folder, real_folder, time_limit};
pub(crate) use select::Target;
