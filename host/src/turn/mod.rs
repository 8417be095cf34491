//! One turn, with a file for each step:
//!
//! 1. [`resolve`] the agent, the workspace and the time limit.
//! 2. [`select`] the models and the first harness, filter the caller's [`history`], and ask the
//!    [`prompt_hooks`].
//! 3. [`prepare`] an attempt with its tools.
//! 4. [`run`] it on its harness, which reaches the host through [`services`].
//! 5. [`classify`] its end, and go back to step 3 for a [`fallback`].
//! 6. [`deliver`] its files, and tell the [`end_hooks`].
//!
//! Tools and hooks reach the turn through a [`handle`]. They and the harness can ask for a
//! [`side_completion`].
//!
//! A turn knows neither the host nor its sessions. It writes to a [`Journal`], and is stopped,
//! steered and answered through its [`Control`].

mod classify;
mod client_calls;
mod clock;
mod context;
mod control;
mod deliver;
mod end_hooks;
mod fallback;
mod grants;
mod handle;
mod history;
mod journal;
mod prepare;
mod prompt_hooks;
mod recorder;
pub(crate) mod reply;
mod requests;
mod resolve;
mod run;
mod select;
pub(crate) mod selection;
mod services;
pub(crate) mod setup;
mod side_completion;
mod steering;
pub(crate) mod token_limits;

pub(crate) use context::TurnContext;
pub(crate) use control::Control;
pub(crate) use end_hooks::EndHooks;
pub(crate) use journal::{AttemptStart, Ending, Journal, Sink, ThreadUse};
pub(crate) use recorder::NOT_RUN;
pub(crate) use resolve::{TurnInputs, named_folder, real_folder, time_limit};
pub(crate) use select::Target;
